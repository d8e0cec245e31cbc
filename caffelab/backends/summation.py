"""Sums of NumPy or CuPy arrays whose rounding error does not grow with the number of terms.

Adding n similar float32 terms in sequence has a relative error of up to about n × 1e-8. NumPy does that along any
axis that is not contiguous, and BLAS does it along the inner dimension of some products.
"""

from math import prod

import numpy as np

from ..arrays import Array

MAX_FLOAT32_TERMS = 128  # in one sequential sum
# BLAS's general kernel sums by blocks, and its dot products by vector lanes. Its other kernels sum in sequence.
_MAX_BLOCKED_DEPTH, _MAX_DOT_DEPTH, _MAX_SEQUENTIAL_DEPTH = 8192, 2048, 512
_MAX_SMALL_RESULT_SIZE = 2048

Axes = int | tuple[int, ...] | None


def get_accumulator_dtype(term_count: int, dtype: np.dtype) -> np.dtype:
    """Return the dtype in which to add `term_count` terms of `dtype`."""
    return np.dtype(np.float64) if term_count > MAX_FLOAT32_TERMS and dtype == np.float32 else dtype


def compute_sum(x: Array, axis: Axes = None, keepdims: bool = False) -> Array:
    """Return `x.sum(axis)` for floating-point `x`, in its dtype."""
    dtype = get_accumulator_dtype(_count_terms(x, axis), x.dtype)
    return x.sum(axis=axis, dtype=dtype, keepdims=keepdims).astype(x.dtype, copy=False)  # type: ignore[call-overload]


def compute_mean(x: Array, axis: Axes = None, keepdims: bool = False) -> Array:
    """Return the mean along `axis`, or 0 for no terms. It is rounded once, so a constant minus its mean is 0."""
    total = x.sum(axis=axis, dtype=np.float64, keepdims=keepdims)  # type: ignore[call-overload]
    return (total / max(_count_terms(x, axis), 1)).astype(x.dtype, copy=False)


def matmul(a: Array, b: Array, out: Array | None = None) -> Array:
    """Return `a @ b` for matrices or stacks of them, summing a long inner dimension in chunks. `out` needs NumPy."""
    depth, chunk_size = a.shape[-1], _get_chunk_size(a, b)
    if depth <= chunk_size or a.dtype != np.float32:
        return a @ b if out is None else np.matmul(a, b, out=out)
    starts = range(0, depth, chunk_size)
    chunks = (a[..., start : start + chunk_size] @ b[..., start : start + chunk_size, :] for start in starts)
    first_chunk = next(chunks)
    total = first_chunk.astype(get_accumulator_dtype(len(starts), first_chunk.dtype), copy=False)
    for chunk in chunks:
        total += chunk
    if out is None:
        return total.astype(first_chunk.dtype, copy=False)
    out[...] = total
    return out


def _get_chunk_size(a: Array, b: Array) -> int:
    """The inner dimension that one BLAS call sums precisely."""
    row_count, column_count = a.shape[-2], b.shape[-1]
    has_vector = min(row_count, column_count) == 1
    if not isinstance(a, np.ndarray) or (not has_vector and row_count * column_count > _MAX_SMALL_RESULT_SIZE):
        return _MAX_BLOCKED_DEPTH
    is_contiguous = a.strides[-1] == b.strides[-2] == a.itemsize
    return _MAX_DOT_DEPTH if has_vector and is_contiguous else _MAX_SEQUENTIAL_DEPTH


def _count_terms(x: Array, axis: Axes) -> int:
    if axis is None:
        return x.size
    return prod(x.shape[index] for index in axis) if isinstance(axis, tuple) else x.shape[axis]
