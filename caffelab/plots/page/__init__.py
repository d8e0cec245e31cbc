"""The static parts of a standalone HTML page: Markdown, formulas and images, with no reference to another file."""
