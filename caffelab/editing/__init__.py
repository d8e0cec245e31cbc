"""Edits of a running net: transactions, the undo history and weight transfer."""
