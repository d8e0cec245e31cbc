"""Batches of strided matrices, and their tiles in scratch. Any tile can be either operand of the microkernel."""

from typing import NamedTuple

from ..memory import ArrayView
from .jit import inline, noinline
from .microkernel import get_addend, multiply_staged, multiply_transposed
from .records import Address
from .simd import LANES, load, load_scalar, splat, store, store_scalar, store_transposed
from .sizes import BLOCK_DEPTH, IM2COL_PITCH, PANEL_WIDTH
from .vector_ops import store_or_add, store_zeros

MATRIX_RANK = 5  # three batch axes, the rows and the columns
TILE_PITCH = IM2COL_PITCH
TILE_SIZE = BLOCK_DEPTH * TILE_PITCH  # A tile has up to BLOCK_DEPTH rows and columns.

Prefetch = tuple[int, int, int]  # an address, a pitch and a column count


class Matrices(NamedTuple):
    """The strides of three batch axes, the rows and the columns. One of the last two is 1."""

    address: Address
    second_size: int
    third_size: int
    first_stride: int
    second_stride: int
    third_stride: int
    row_stride: int
    column_stride: int


def make_matrices(view: ArrayView) -> Matrices:
    """Return the record for `view`, which has up to MATRIX_RANK axes."""
    padding = MATRIX_RANK - len(view.shape)
    _, second_size, third_size, _, _ = (1,) * padding + view.shape
    first, second, third, row_stride, column_stride = (0,) * padding + view.strides
    matrix_strides = (row_stride, 1) if view.has_unit_stride(-1) else (1, column_stride)
    return Matrices(view.start, second_size, third_size, first, second, third, *matrix_strides)


@inline
def get_element(matrices: Matrices, matrix: int, row: int, column: int) -> int:
    """Return the address of an element of the matrix with the flat index `matrix`."""
    rest, k = divmod(matrix, matrices.third_size)
    i, j = divmod(rest, matrices.second_size)
    start = matrices.address + i * matrices.first_stride + j * matrices.second_stride + k * matrices.third_stride
    return start + row * matrices.row_stride + column * matrices.column_stride


@noinline
def load_tile(matrices: Matrices, matrix: int, first_row: int, size: tuple[int, int], factor: float, tile: int) -> None:
    """tile = factor · whole rows of a matrix, with zeros up to the end of each row's last vector."""
    (rows, columns), source = size, get_element(matrices, matrix, first_row, 0)
    pitch, step, factors = matrices.row_stride, matrices.column_stride, splat(factor)
    for target in range(tile, tile + rows * TILE_PITCH, TILE_PITCH):
        if step == 1:
            for i in range(0, columns, LANES):
                store(target + i, LANES, load(source + i, columns - i) * factors)
        else:
            store(target + (columns - 1) // LANES * LANES, LANES, splat(0))
            for i in range(columns):
                store_scalar(target + i, load_scalar(source + i * step) * factor)
        source += pitch


@noinline
def store_tile(
    matrices: Matrices, matrix: int, first_row: int, size: tuple[int, int], factor: float, tile: int, accumulate: int
) -> None:
    """Whole rows of a matrix (+)= factor · tile."""
    (rows, columns), target = size, get_element(matrices, matrix, first_row, 0)
    pitch, step, factors = matrices.row_stride, matrices.column_stride, splat(factor)
    for source in range(tile, tile + rows * TILE_PITCH, TILE_PITCH):
        if step == 1:
            for i in range(0, columns, LANES):
                store_or_add(target + i, columns - i, load(source + i, LANES) * factors, accumulate)
        else:
            for i in range(columns):
                value, address = load_scalar(source + i) * factor, target + i * step
                store_scalar(address, value + load_scalar(address) if accumulate else value)
        target += pitch


@noinline
def transpose_tile(tile: int, rows: int, columns: int, target: int) -> None:
    """target = tileᵀ, with zeros up to the end of each row's last panel."""
    padded_rows = (rows + PANEL_WIDTH - 1) // PANEL_WIDTH * PANEL_WIDTH
    for row in range(rows, padded_rows):
        store_zeros(tile + row * TILE_PITCH, (columns + LANES - 1) // LANES * LANES)
    for row in range(0, padded_rows, LANES):
        for column in range(0, columns, LANES):
            source = tile + row * TILE_PITCH + column
            store_transposed(source, TILE_PITCH, target + column * TILE_PITCH + row, TILE_PITCH, LANES, LANES)


@inline
def get_prefetch(matrices: Matrices, matrix: int, first_row: int, columns: int) -> Prefetch:
    """Return the rows of a matrix from `first_row` on. They need not exist, and `matrices` may be null."""
    return get_element(matrices, matrix, first_row, 0), matrices.row_stride, columns if matrices.address else 0


@noinline
def multiply_tiles(
    size: tuple[int, int, int],
    tiles: tuple[int, int, int],
    transposes_a: int,
    accumulate: int,
    first: Prefetch,
    second: Prefetch,
) -> None:
    """c (+)= a · b or aᵀ · b, where `size` is (rows, depth, columns) and `tiles` is (a, b, c).

    It writes whole vectors of `c`. Meanwhile it prefetches as many rows of `first` and `second` as `a` has.
    """
    (rows, depth, columns), (a, b, c) = size, tiles
    for i in range(0, columns, PANEL_WIDTH):
        panel_size, panel, result = (rows, depth, columns - i), (b + i, TILE_PITCH), (c + i, TILE_PITCH)
        prefetches = (first[0] + i, first[1] * (i < first[2]), second[0] + i, second[1] * (i < second[2]), a, 0)
        if transposes_a:
            multiply_transposed(panel_size, (a, TILE_PITCH), panel, result, get_addend(result, accumulate), prefetches)
        else:
            multiply_staged(panel_size, (a, TILE_PITCH), panel, result, get_addend(result, accumulate), prefetches)
