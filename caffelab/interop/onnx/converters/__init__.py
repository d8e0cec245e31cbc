"""The operator converters, one family per file. Importing a file registers its converters."""

from . import (
    attention,
    constants,
    control_flow,
    indexing,
    matrices,
    normalization,
    pointwise,
    quantization,
    recurrent,
    reductions,
    resampling,
    sequences,
    shaping,
    windows,
)

__all__ = [
    "attention",
    "constants",
    "control_flow",
    "indexing",
    "matrices",
    "normalization",
    "pointwise",
    "quantization",
    "recurrent",
    "reductions",
    "resampling",
    "sequences",
    "shaping",
    "windows",
]
