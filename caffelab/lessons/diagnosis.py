"""Recognizing how a wrong array differs from the expected one, whatever the exercise."""

import numpy as np

from ..analysis.formatting import format_number
from ..arrays import Array

AxisNames = tuple[str, str]  # plural nouns for the last two axes


def is_equal(actual: Array, expected: Array, tolerance: float) -> bool:
    """Return whether the shapes are equal and no element is in `find_mismatches`."""
    return actual.shape == np.shape(expected) and not find_mismatches(actual, expected, tolerance).any()


def find_mismatches(actual: Array, expected: Array, tolerance: float) -> Array:
    """Return a mask of the elements that differ by more than the absolute `tolerance` plus float32's rounding."""
    with np.errstate(all="ignore"):
        return np.asarray(~np.isclose(actual, expected, rtol=1e-5, atol=tolerance))


def diagnose_difference(actual: Array, expected: Array, tolerance: float, axis_names: AxisNames) -> str | None:
    """Return a hint if a simple transformation relates `actual` to `expected`, and otherwise None."""
    if actual.ndim == expected.ndim >= 2 and is_equal(actual.mT, expected, tolerance):
        return "It is transposed: its rows are the expected columns."
    if actual.shape != expected.shape:
        if not is_equal(actual.ravel(), expected.ravel(), tolerance):
            return "It looks transposed." if actual.shape == expected.shape[::-1] else None
        if actual.ndim > expected.ndim and actual.squeeze().shape == expected.squeeze().shape:
            return "The values are right, but there is an extra axis of length 1."
        return "The values are right, and in the right order: only the shape differs."
    if not np.isfinite(actual).all() and np.isfinite(expected).all():
        return (
            "It has NaN or infinite values. Look for a division by zero, an overflow or an element that is never set."
        )
    if expected.size < 2:
        return None
    if not actual.any():
        return "Every element is 0. Are the values stored in the array that is returned?"
    return _diagnose_order(actual, expected, tolerance, axis_names) or _diagnose_factor(actual, expected, tolerance)


def _diagnose_order(actual: Array, expected: Array, tolerance: float, axis_names: AxisNames) -> str | None:
    if not is_equal(np.sort(actual, None), np.sort(expected, None), tolerance):
        return None
    for axis, name in zip((-2, -1), axis_names if expected.ndim >= 2 else ()):
        actual_slices, expected_slices = (
            np.moveaxis(array, axis, 0).reshape(array.shape[axis], -1) for array in (actual, expected)
        )
        if all(any(is_equal(item, other, tolerance) for item in actual_slices) for other in expected_slices):
            return f"All the {name} are there, but in another order."
    return "All the values are there, but in another order."


def _diagnose_factor(actual: Array, expected: Array, tolerance: float) -> str | None:
    if np.count_nonzero(expected) < 2:
        return None
    index = np.abs(expected).argmax()
    with np.errstate(all="ignore"):
        factor = actual.flat[index] / expected.flat[index]
        if not factor or not is_equal(actual / factor, expected, tolerance):
            return None
    if np.isclose(factor, -1):
        return "Every sign is reversed."
    if 0 < factor < 1:
        return f"Every value is {format_number(1 / float(factor))} times too small."
    return f"Every value is {format_number(factor)} times the expected one."
