"""Type aliases for arrays and shapes, and the limits on them."""

from math import prod
from numbers import Integral
from typing import Any

from numpy.typing import NDArray

from .errors import CaffeLabError

Array = NDArray[Any]
Shape = tuple[int, ...]

# Both are Caffe's own limits.
MAX_AXES = 32
MAX_ELEMENT_COUNT = 2**31 - 1


def format_shape(shape: Shape | None) -> str:
    """Return `shape` as "1×3×224×224", as "scalar" if it is empty, or as "?" if it is None."""
    if shape is None:
        return "?"
    return "×".join(map(str, shape)) or "scalar"


def is_valid_index(value: object, length: int) -> bool:
    """Return whether `value` is an integer in [0, `length`)."""
    return isinstance(value, Integral) and 0 <= int(value) < length


def validate_shape(shape: Shape, description: str) -> Shape:
    """Return `shape`, or raise a CaffeLabError that starts with `description` if it exceeds Caffe's limits."""
    if len(shape) > MAX_AXES:
        raise CaffeLabError(f"{description} has {len(shape)} axes, and the limit is {MAX_AXES}.")
    if any(size < 0 for size in shape):
        raise CaffeLabError(f"{description} has the shape {format_shape(shape)}, but sizes cannot be negative.")
    if prod(max(size, 1) for size in shape) > MAX_ELEMENT_COUNT:
        raise CaffeLabError(
            f"{description} would be {format_shape(shape)}, which is more than the limit of "
            f"{MAX_ELEMENT_COUNT:,} values. Use a smaller batch, size or padding."
        )
    return shape
