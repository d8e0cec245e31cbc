"""Replacing the input values that hide errors: zeros hide most, ones a missing factor, and an identity a transpose."""

from math import prod

import numpy as np

from ...arrays import Array

# The second interval is for layers that accept positive values only.
REPLACEMENT_INTERVALS = ((-1.0, 1.5), (0.5, 1.5))


def is_degenerate(x: Array, index: int, bottom_count: int) -> bool:
    """`index` counts a layer's bottoms, then its parameters. A constant bottom after the first may hold labels."""
    if index >= bottom_count:
        nonzero = x[x != 0]
        return bool((nonzero == nonzero[:1]).all())
    if index or x.size <= 1:
        return not x.any()
    # Zero weights and a bias give each channel its own constant.
    rows = x.reshape(-1, size if (size := prod(x.shape[2:])) > 1 else x.size)
    return bool((rows == rows[:, :1]).all())


def vary_values(x: Array, interval: tuple[float, float], random: np.random.Generator) -> Array:
    """Scale each nonzero element by a random factor below 1, and draw the others from `interval`."""
    return np.where(x, x * random.uniform(0.6, 0.9, x.shape), random.uniform(*interval, x.shape)).astype(x.dtype)


def is_integer_valued(x: Array) -> bool:
    return bool((x == x.round()).all())
