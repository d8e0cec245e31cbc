"""Sums without the rounding error of binary floats, so that 0.1 + 0.2 − 0.3 is 0, as it is on paper."""

from collections.abc import Callable

import numpy as np

from ...arrays import Array

_MAX_ELEMENTS = 25_000
_RELATIVE_ERROR = 4 * np.finfo(np.float64).eps  # of the sum of the terms' magnitudes
_MAX_ERROR = 1e-6  # Above it, a fractional part could be mistaken for an error.
_GUARD_DIGITS = 4  # between a decimal's last digit and the error, so that few values match by chance


def compute_decimal_sums(compute_sums: Callable[..., Array], *operands: Array) -> Array:
    """Return `compute_sums(*operands)`, with each element that is within rounding error of a short decimal set to it.

    `compute_sums` must add up products of its operands. Large results and float32 results are returned unchanged.
    """
    with np.errstate(all="ignore"):
        sums = compute_sums(*operands)
        if sums.dtype != np.float64 or sums.size > _MAX_ELEMENTS or (sums == np.trunc(sums)).all():
            return sums
        errors = _RELATIVE_ERROR * compute_sums(*map(abs, operands))
    is_candidate = (errors > 0) & (errors < _MAX_ERROR)
    values, errors = sums[is_candidate], errors[is_candidate]
    digit_counts = np.floor(-np.log10(errors)).astype(int) - _GUARD_DIGITS
    decimals = np.array([round(value, count) for value, count in zip(values.tolist(), digit_counts.tolist())])
    sums = sums.copy()
    sums[is_candidate] = np.where(abs(decimals - values) <= errors, decimals, values)
    return sums
