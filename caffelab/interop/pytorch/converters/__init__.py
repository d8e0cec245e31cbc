"""The converters from ATen operators to layers."""

# Importing a family registers it.
from . import activations, indexing, matrices, normalization, pointwise, reductions, shaping, windows  # noqa: F401
from .table import convert_call, has_converter

__all__ = ["convert_call", "has_converter"]
