"""The contents of the edit form: a layer's fields, their help and slider values, and a window into its weights."""
