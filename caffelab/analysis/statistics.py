"""Summary statistics of an array."""

from dataclasses import dataclass
from math import gcd

import numpy as np

from ..arrays import Array

_HISTOGRAM_SAMPLE_SIZE = 1 << 18


@dataclass(frozen=True)
class ArrayStatistics:
    """Statistics of the finite elements of an array, and the count of the others."""

    minimum: float
    maximum: float
    mean: float
    zero_fraction: float
    non_finite_count: int
    histogram: list[int]  # from `minimum` to `maximum`; of a strided sample if the array is large


def compute_statistics(array: Array, bins: int = 48) -> ArrayStatistics:
    """Return the statistics of `array`, with a histogram of `bins` bins."""
    values = array.ravel("K")
    finite = np.isfinite(values)
    if not finite.all():
        values = values[finite]
    if not values.size:
        return ArrayStatistics(0, 0, 0, 0, array.size, [0] * bins)
    minimum, maximum = float(values.min()), float(values.max())
    step = 1 + values.size // _HISTOGRAM_SAMPLE_SIZE
    while gcd(step, values.size) > 1:  # A common factor would restrict the sample to a few channels or columns.
        step += 1
    with np.errstate(all="ignore"):
        bin_indices = np.nan_to_num((values[::step].astype(float) - minimum) / ((maximum - minimum) or 1) * bins)
        mean = float(values.mean(dtype=float))
    histogram = np.bincount(bin_indices.clip(0, bins - 1).astype(np.intp), minlength=bins)
    zero_fraction = np.count_nonzero(values == 0) / array.size
    return ArrayStatistics(minimum, maximum, mean, float(zero_fraction), array.size - values.size, histogram.tolist())
