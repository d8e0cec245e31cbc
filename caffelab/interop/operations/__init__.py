"""Tensor operations that both importers use. Each adds its layers to a NetBuilder."""
