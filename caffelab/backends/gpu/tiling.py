"""Choosing a GEMM's tile and split count. The choice depends only on shapes and the card, so results repeat."""

from math import ceil
from typing import NamedTuple

from ...arrays import Shape
from ..window import Window

STAGE_DEPTH = 16  # terms that a block multiplies between two barriers
_RESIDENT_BLOCKS = 3  # on one multiprocessor, as its registers allow
_MIN_SPLIT_SIZE = 4 * STAGE_DEPTH
_MAX_SPLIT_SIZE = 1 << 14  # A block adds its 512-term chunks in float32.
_MAX_PACKED_WEIGHTS = 1 << 21


class Tile(NamedTuple):
    """The part of a product that a block of 128 threads computes, and the part of that for each thread."""

    rows: int
    columns: int
    thread_rows: int
    thread_columns: int

    def count_blocks(self, rows: int, columns: int) -> int:
        return ceil(rows / self.rows) * ceil(columns / self.columns)


DEFAULT_TILE, NARROW_TILE, SMALL_TILE = TILES = Tile(128, 64, 8, 8), Tile(256, 32, 8, 8), Tile(64, 32, 4, 4)


class Tiling(NamedTuple):
    tile: Tile
    split_count: int  # Each sum is split into this many parts, to occupy all the multiprocessors.
    split_size: int  # terms


def choose_tiling(rows: int, columns: int, terms: int, groups: int, is_vectorized: bool, sm_count: int) -> Tiling:
    tile = (
        min(DEFAULT_TILE, NARROW_TILE, key=lambda tile: tile.count_blocks(rows, columns))
        if is_vectorized
        else DEFAULT_TILE
    )
    max_split_count = max(terms // _MIN_SPLIT_SIZE, 1)
    if is_vectorized and (
        tile.count_blocks(rows, columns) * groups * max_split_count < sm_count or 2 * rows <= tile.rows
    ):
        tile = SMALL_TILE
    split_count = max(
        min(_RESIDENT_BLOCKS * sm_count // (tile.count_blocks(rows, columns) * groups), max_split_count), 1
    )
    split_size = min(ceil(terms / split_count / STAGE_DEPTH) * STAGE_DEPTH, _MAX_SPLIT_SIZE)
    return Tiling(tile, ceil(terms / split_size), split_size)


def prefers_winograd(window: Window, groups: int, channels: int, result: Shape) -> bool:
    """The GPU has no Winograd kernels."""
    return False


def prefers_narrow_groups(window: Window, group_size: int) -> bool:
    """The GPU has no kernels for narrow groups."""
    return False


def prefers_wide_groups(window: Window, group_size: int, is_gradient: bool) -> bool:
    """Nor does it stage wide ones."""
    return False


def prefers_col2im(window: Window, groups: int, bottom: Shape, top: Shape) -> bool:
    """A convolution with very few outputs would leave most of each tile empty."""
    return window.taps > 1 and bottom[1] // groups < 16


def prefers_packed_product(row_count: int, weight_count: int) -> bool:
    """cuBLAS computes the large ones."""
    return weight_count <= _MAX_PACKED_WEIGHTS
