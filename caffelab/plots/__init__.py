"""The view states that the widgets draw, and the same content as figures and files."""
