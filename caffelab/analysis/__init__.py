"""Functions that analyze a net without modifying it."""
