"""Feature maps and attribution. Each function runs a copy of the net, and does not modify the original."""
