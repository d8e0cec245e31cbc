"""Initial values for parameters."""

from collections.abc import Callable
from math import ceil, isfinite, prod, sqrt

import numpy as np
from numpy.typing import DTypeLike

from ..arrays import Array, Shape, format_shape
from ..errors import CaffeLabError, format_suggestion
from ..formats.schema import Message
from ..machine import check_memory
from .base import require
from .randomness import get_generator


def fill(filler: Message | float | Array, shape: Shape, dtype: DTypeLike, indices: Array | None = None) -> Array:
    """Return an array of `shape` from `filler`, or only its elements at the flat `indices`, which edits need."""
    is_constant = getattr(filler, "type", "constant") == "constant"  # The others draw float64 first.
    check_memory(
        prod(shape if indices is None else indices.shape) * (np.dtype(dtype).itemsize + 12 * (not is_constant)),
        "filling it",
    )
    if isinstance(filler, int | float | np.ndarray):
        values = np.full(shape, filler, dtype)
        return values if indices is None else values.take(indices)
    if filler.type not in FILLERS:
        raise CaffeLabError(f"the filler type {filler.type!r} is unknown.{format_suggestion(filler.type, FILLERS)}")
    require(filler.sparse == -1 or filler.type == "gaussian", "only the gaussian filler can be `sparse`.")
    size = shape if indices is None else indices.shape
    if prod(size) == 0:
        return np.empty(size, dtype)
    if filler.type in _INDEPENDENT:
        return np.asarray(_INDEPENDENT[filler.type](filler, shape, size), dtype)
    values = np.asarray(_PATTERNED[filler.type](filler, shape), dtype)
    return values if indices is None else values.take(indices)


def _fill_uniform(filler: Message, shape: Shape, size: Shape) -> Array:
    width = filler.max - filler.min
    require(isfinite(width) and width >= 0, "the uniform filler needs finite bounds, with `min` ≤ `max`.")
    return get_generator().uniform(filler.min, filler.max, size)


def _fill_gaussian(filler: Message, shape: Shape, size: Shape) -> Array:
    require(filler.std >= 0, "the gaussian filler's `std` cannot be negative.")
    require(filler.sparse >= -1, "`sparse` must be -1 or more.")
    values = get_generator().normal(filler.mean, filler.std, size)
    if filler.sparse >= 0:
        values *= get_generator().random(size) < filler.sparse / prod(shape[:1])
    return values


def _fill_positive_unitball(filler: Message, shape: Shape) -> Array:
    values = get_generator().random(shape)
    return values / values.sum(tuple(range(1, len(shape))), keepdims=True)


def _compute_fan(filler: Message, shape: Shape) -> float:
    fan_in, fan_out = prod(shape[1:]), prod(shape[:1] + shape[2:])
    counts = {filler.FAN_IN: fan_in, filler.FAN_OUT: fan_out, filler.AVERAGE: (fan_in + fan_out) / 2}
    return counts[filler.variance_norm]


def _fill_xavier(filler: Message, shape: Shape, size: Shape) -> Array:
    bound = sqrt(3 / _compute_fan(filler, shape))
    return get_generator().uniform(-bound, bound, size)


def _fill_msra(filler: Message, shape: Shape, size: Shape) -> Array:
    return get_generator().normal(0, sqrt(2 / _compute_fan(filler, shape)), size)


def _fill_bilinear(filler: Message, shape: Shape) -> Array:
    require(
        len(shape) == 4 and shape[2] == shape[3],
        f"the bilinear filler needs square 2-D kernels, and this parameter is {format_shape(shape)}.",
    )
    size = shape[3]
    ramp = 1 - abs(np.arange(size) - (size - 1) / 2) / ceil(size / 2)
    return np.tile(np.outer(ramp, ramp), (*shape[:2], 1, 1))


# These sample each element independently, and so can return any `size` for a parameter's `shape`.
_INDEPENDENT: dict[str, Callable[[Message, Shape, Shape], Array]] = {
    "constant": lambda filler, shape, size: np.full(size, filler.value, np.float32),
    "uniform": _fill_uniform,
    "gaussian": _fill_gaussian,
    "xavier": _fill_xavier,
    "msra": _fill_msra,
}
_PATTERNED = {"positive_unitball": _fill_positive_unitball, "bilinear": _fill_bilinear}
FILLERS = [*_INDEPENDENT, *_PATTERNED]
