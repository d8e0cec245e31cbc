"""Writing a net as an ONNX model."""

# Importing a family registers its converters.
from . import activations, arithmetic, indexing, losses, normalization, recurrent, resampling, routing, windows  # noqa: F401
from .exporting import export_onnx

__all__ = ["export_onnx"]
