"""Small memory operations for kernels."""

from .jit import inline
from .simd import LANES, Vector, load, splat, store


@inline
def fill(dst: int, count: int, value: float) -> None:
    for i in range(0, count, LANES):
        store(dst + i, count - i, splat(value))


@inline
def store_zeros(dst: int, count: int) -> None:
    fill(dst, count, 0.0)


@inline
def add_to(dst: int, lanes: int, value: Vector) -> None:
    """Add up to `lanes` lanes of `value` to the floats at `dst`."""
    store(dst, lanes, value + load(dst, lanes))


@inline
def store_or_add(dst: int, lanes: int, value: Vector, accumulate: int) -> None:
    if accumulate:
        add_to(dst, lanes, value)
    else:
        store(dst, lanes, value)
