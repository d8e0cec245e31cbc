"""The kernel that converts a channels-last tensor to N×C×H×W order."""

from math import prod
from typing import NamedTuple

from ..memory import CACHE_LINE_FLOATS, ArrayView, TensorView
from .arguments import Input, Matrix, TaskGrid
from .im2col import load_im2col_block
from .indexing import get_block
from .jit import inline
from .simd import LANES, load, store, store_non_temporal, store_transposed

_MAX_RUN = 384  # pixels of one channel that are written consecutively
_BLOCK_SIZE = 64 * _MAX_RUN  # elements of one task
_MAX_BLOCK_COLUMNS = 2048
_MIN_MATRIX_SIZE = 512  # elements. A strided copy transposes a smaller matrix faster.
_TRANSPOSED_OFFSET = 1 << 16  # in scratch, after the staged block and the rows that pad it to whole vectors


class CopyToNchwArguments(NamedTuple):
    grid: TaskGrid  # pixels × channels
    x: Input
    y: Matrix  # (N · C) × (H · W)
    is_non_temporal: int  # whether the stores bypass the cache


def match_transposition(source: ArrayView, target: ArrayView) -> tuple[TensorView, int] | None:
    """If this kernel should copy `source` to `target`, return `source` as a tensor and the pitch of `target`.

    With their axes merged, they must be one large matrix or a batch of them, in column-major and in row-major order.
    """
    if len(source.shape) not in (2, 3) or source.strides[-2] != 1 or target.strides[-1] != 1:
        return None
    *batch, channels, area = source.shape
    if channels * area < _MIN_MATRIX_SIZE or source.strides[-1] < channels:
        return None
    if batch and (source.strides[0], target.strides[0]) != (area * source.strides[-1], channels * target.strides[-2]):
        return None
    return TensorView(source.start, (prod(batch), channels, area, 1), source.strides[-1]), target.strides[-2]


def make_transposition_grid(batch: int, channels: int, area: int) -> TaskGrid:
    """Return the grid for `batch` samples of `area` pixels. With few pixels, a task takes more channels or samples."""
    run = min(area, _MAX_RUN)
    block_columns = min(channels, 64 * (_MAX_RUN // run), _MAX_BLOCK_COLUMNS)
    return TaskGrid(batch * area, channels, run * max(1, _BLOCK_SIZE // (run * block_columns)), block_columns)


@inline
def _copy_run(source: int, target: int, count: int, is_non_temporal: int) -> None:
    """Copy `count` floats from scratch. With `is_non_temporal`, the whole cache lines of `target` are not fetched."""
    start = stop = 0
    if is_non_temporal:
        start = min(-target & (CACHE_LINE_FLOATS - 1), count)
        stop = count - ((count - start) & (CACHE_LINE_FLOATS - 1))
        for i in range(0, start, LANES):
            store(target + i, start - i, load(source + i, LANES))
        for i in range(start, stop, LANES):
            store_non_temporal(target + i, load(source + i, LANES))
    for i in range(stop, count, LANES):
        store(target + i, count - i, load(source + i, LANES))


def copy_to_nchw(args: CopyToNchwArguments, task: int, scratch: int) -> None:
    """y = x, through the fused operation, in N×C×H×W order.

    It transposes in scratch, and then writes each channel's run of pixels sequentially.
    """
    x, transposed = args.x, scratch + _TRANSPOSED_OFFSET
    row, block_rows, first_channel, channels = get_block(args.grid, task)
    area, pitch, stop = x.geometry.height * x.geometry.width, args.y.pitch, row + block_rows
    staged_pitch = (channels + CACHE_LINE_FLOATS - 1) // CACHE_LINE_FLOATS * CACHE_LINE_FLOATS | CACHE_LINE_FLOATS
    while row < stop:
        rows = min(stop - row, area - row % area, _MAX_RUN)
        load_im2col_block(x, row, rows, first_channel, channels, scratch, staged_pitch)
        dst = args.y.address + (row // area * x.channels + first_channel) * pitch + row % area
        group_size = _MAX_RUN // rows * LANES  # channels, whose runs stay in the L1 cache
        for group in range(0, channels, group_size):
            count = min(group_size, channels - group)
            for channel in range(0, count, LANES):
                # The last vector of a run overlaps the start of the next run, so it is stored first.
                for pixel in range((rows - 1) // LANES * LANES, -1, -LANES):
                    source = scratch + pixel * staged_pitch + group + channel
                    store_transposed(source, staged_pitch, transposed + channel * rows + pixel, rows, LANES, LANES)
            run_count, run_size = (1, count * rows) if rows == pitch else (count, rows)
            for index in range(run_count):
                _copy_run(transposed + index * rows, dst + (group + index) * pitch, run_size, args.is_non_temporal)
        row += rows
