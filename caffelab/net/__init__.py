"""The public facade: Net and Blob."""
