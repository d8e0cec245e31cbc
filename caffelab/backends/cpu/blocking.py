"""The choice of task grids and of convolution algorithms.

Each sum's terms are grouped by shapes alone, so they are rounded in the same order with any number of threads.
"""

from functools import lru_cache
from math import ceil

from ...arrays import Shape
from ..operands import REDUCE_MAX, REDUCE_MEAN, REDUCE_UNBOUNDED_MAX
from ..summation import MAX_FLOAT32_TERMS
from ..window import Window
from .arguments import BatchGrid, TaskGrid
from .group_microkernels import can_unroll
from .narrow_groups import Tiling
from .simd import LANES
from .sizes import (
    BLOCK_COLUMNS,
    BLOCK_DEPTH,
    BLOCK_ROWS,
    GRADIENT_COLUMNS,
    GROUP_BLOCK_CHANNELS,
    MAX_GRADIENT_FILTERS,
    MAX_RUN_LENGTH,
    MAX_STREAMING_COLUMNS,
    MAX_WINOGRAD_TILES,
    PANEL_WIDTH,
    TILE_ROWS,
    WINOGRAD_COMPONENTS,
)
from .thread_pool import THREAD_COUNT

_TARGET_TASK_COUNT = 8
_MIN_TASK_FILTERS = 4 * PANEL_WIDTH
_IN_PLACE_TASKS_PER_THREAD = 4  # Narrow tasks balance the load, and cost little if they copy no input.
_TAIL_FRACTION = 0.24  # A core that shares its execution units is about a third slower.
_MAX_DIRECT_FILTERS = 512  # A result that bypasses scratch is limited only by the cache.
_MAX_CACHED_WEIGHTS = 1 << 17  # floats that stay in a core's private cache from task to task
_MAX_STAGED_SIZE = 1 << 16  # floats of a staged tile, unless one line of outputs needs more
_MAX_TILE_WIDTH = 64
_MIN_RANGE_PIXELS = 384  # over which storing and adding a partial weight gradient is amortized
_MAX_STAGED_TERMS, _MAX_STAGED_SPAN = 400, 48
_MAX_WIDE_SPAN = 9  # lines, which fit in scratch with GROUP_BLOCK_CHANNELS each
_MAX_SINGLE_ROW_WEIGHTS = 1 << 24
_COL2IM_COST = 24  # of storing one element of the im2col matrix and adding it back, in multiply-adds


def choose_block_rows(row_count: int, maximum: int = BLOCK_ROWS) -> int:
    """Return a task's rows, up to `maximum`: enough to reuse each weight, for an even number of tasks."""
    return max(TILE_ROWS, ceil(row_count / (2 * ceil(row_count / maximum / 2))))


def _choose_block_columns(column_count: int, maximum: int = BLOCK_COLUMNS) -> int:
    return PANEL_WIDTH * ceil(column_count / ceil(column_count / maximum) / PANEL_WIDTH)


@lru_cache(1024)
def make_pixel_grid(pixel_count: int, channels: int) -> TaskGrid:
    """Return the default grid for a result of `pixel_count` × `channels`."""
    return TaskGrid(pixel_count, channels, choose_block_rows(pixel_count), _choose_block_columns(channels))


def make_streaming_grid(pixel_count: int, channels: int) -> TaskGrid:
    """Return the grid of a kernel that memory limits. Whole rows are contiguous, so tasks take them if many remain."""
    grid, block_columns = make_pixel_grid(pixel_count, channels), _choose_block_columns(channels, MAX_STREAMING_COLUMNS)
    return grid if grid.row_block_count < _TARGET_TASK_COUNT else grid._replace(block_columns=block_columns)


@lru_cache(1024)
def make_convolution_grid(pixel_count: int, filters: int, is_direct: bool, is_in_place: bool) -> TaskGrid:
    """With few pixels, the tasks divide the filters, so that each weight is read once.

    How the filters are divided changes no sum, so it can suit the number of threads.
    """
    is_short = pixel_count <= BLOCK_ROWS and filters >= _MIN_TASK_FILTERS
    block_rows = pixel_count if is_short else choose_block_rows(pixel_count)
    maximum = _MAX_DIRECT_FILTERS if is_direct and filters % PANEL_WIDTH == 0 else BLOCK_COLUMNS
    thread_share = ceil(
        THREAD_COUNT * (_IN_PLACE_TASKS_PER_THREAD if is_in_place else 1) / ceil(pixel_count / block_rows)
    )
    block_count = max(ceil(filters / maximum), min(thread_share, filters // _MIN_TASK_FILTERS))
    block_count += is_short and block_count % 2
    return TaskGrid(pixel_count, filters, block_rows, PANEL_WIDTH * ceil(filters / block_count / PANEL_WIDTH))


def split_tails(grid: TaskGrid) -> TaskGrid:
    """If each thread has few tasks, split a short one from each, which a thread on a faster core can steal."""
    tail_rows = TILE_ROWS * round(grid.block_rows * _TAIL_FRACTION / TILE_ROWS)
    last_rows = grid.row_count - (grid.row_block_count - 1) * grid.block_rows
    has_few_tasks = THREAD_COUNT > 1 and grid.task_count <= _IN_PLACE_TASKS_PER_THREAD * THREAD_COUNT
    return grid._replace(tail_rows=tail_rows) if has_few_tasks and 2 * TILE_ROWS <= tail_rows < last_rows else grid


def make_channel_grid(channels: int) -> TaskGrid:
    """Return the grid for a result with one value for each of `channels`."""
    return TaskGrid(1, channels, 1, 64)


def make_reduction_grid(row_count: int, column_count: int, block_rows: int) -> TaskGrid:
    """Return the grid of a result whose rows are long sums. If there are few rows, the columns make the tasks."""
    block_count = 4 if row_count < 4 * block_rows else 1
    maximum = min(BLOCK_COLUMNS, PANEL_WIDTH * ceil(column_count / block_count / PANEL_WIDTH))
    return TaskGrid(row_count, column_count, block_rows, _choose_block_columns(column_count, maximum))


def make_product_grid(row_count: int, column_count: int, batch_size: int) -> TaskGrid:
    """Return the grid of each of `batch_size` matrix products. Every task packs the right operand anew."""
    if batch_size < _TARGET_TASK_COUNT:
        return make_pixel_grid(row_count, column_count)
    block_rows = ceil(row_count / ceil(row_count / BLOCK_ROWS))
    return TaskGrid(row_count, column_count, block_rows, _choose_block_columns(column_count))


def _choose_run_length(width: int) -> int:
    """Return the pixels of a run for lines of `width`. One fewer than the maximum suits widths such as 7, 14 and 28."""
    shorter = MAX_RUN_LENGTH - 1
    return shorter if width % shorter == 0 or ceil(width / shorter) == ceil(width / MAX_RUN_LENGTH) else MAX_RUN_LENGTH


def make_group_tiling(window: Window, output_shape: Shape, group_size: int = 1) -> tuple[TaskGrid, Tiling]:
    """Return the grid of tiles × channels, and the tiles. Large tiles stage fewer lines twice."""
    (batch, channels, height, width), (span_h, span_w), (stride_h, stride_w) = output_shape, window.span, window.stride
    run_length = _choose_run_length(width)
    maximum_width = max(_MAX_TILE_WIDTH // stride_w // run_length, 1) * run_length
    tile_width = run_length * ceil(width / ceil(width / maximum_width) / run_length)
    staged_width = ((tile_width - 1) * stride_w + span_w) | 1  # An odd width spreads the planes over the cache's sets.
    maximum_channels = min(GROUP_BLOCK_CHANNELS, _MAX_STAGED_SIZE // (span_h * staged_width))
    block_channels = _choose_block_columns(channels, max(maximum_channels // PANEL_WIDTH, 1) * PANEL_WIDTH)
    block_channels = block_channels if maximum_channels >= PANEL_WIDTH else LANES
    if group_size > LANES:  # A task has whole groups.
        block_channels = max(block_channels // group_size, 1) * group_size
    horizontal_count = ceil(width / tile_width)
    maximum_height = max((_MAX_STAGED_SIZE // (staged_width * block_channels) - span_h) // stride_h + 1, 1)
    other_task_count = batch * horizontal_count * ceil(channels / block_channels)
    band_count = max(ceil(height / min(maximum_height, 32)), min(ceil(4 / other_task_count), ceil(height / 4)))
    # Two threads get equal shares, and the same halves of the image as in the other kernels.
    band_count += batch * band_count % 2 and band_count < height and (height * width > BLOCK_ROWS or band_count > 1)
    tile_height = ceil(height / band_count)
    vertical_count = ceil(height / tile_height)
    tiling = Tiling(tile_height, tile_width, vertical_count, horizontal_count, staged_width * LANES, run_length)
    return TaskGrid(batch * vertical_count * horizontal_count, channels, 1, block_channels), tiling


def make_weight_gradient_grid(row_count: int, column_count: int, pixel_count: int, repeat_count: int) -> TaskGrid:
    """Return a grid whose row blocks each sum part of `pixel_count` pixels into a partial gradient.

    The columns are processed `repeat_count` times: once for each group, or for each tap of a depthwise filter.
    """
    column_blocks = ceil(column_count * repeat_count / GRADIENT_COLUMNS)
    row_blocks = max(1, min(ceil(2 * _TARGET_TASK_COUNT / column_blocks), pixel_count // _MIN_RANGE_PIXELS))
    return TaskGrid(row_count, column_count, ceil(row_count / row_blocks), GRADIENT_COLUMNS)


@lru_cache(1024)
def make_filter_grid(filters: int, columns: int, pixel_count: int, groups: int) -> tuple[BatchGrid, int]:
    """Return the grid of one group's weight gradient, and the number of pixels that each partial gradient sums.

    How the filters and the columns are divided changes no sum, so it can suit the number of threads.
    """
    filter_blocks, column_blocks = ceil(filters / MAX_GRADIENT_FILTERS), ceil(columns / BLOCK_COLUMNS)
    block_count = groups * filter_blocks * column_blocks
    range_count = min(ceil(_TARGET_TASK_COUNT / block_count), pixel_count // _MIN_RANGE_PIXELS)
    range_count = max(range_count, ceil(pixel_count / (MAX_FLOAT32_TERMS * BLOCK_DEPTH)))  # The kernel does not spill.
    pixels_per_range = ceil(pixel_count / range_count)
    range_count = ceil(pixel_count / pixels_per_range)

    def is_unbalanced() -> bool:
        task_count = groups * range_count * filter_blocks * column_blocks
        return task_count < 2 * THREAD_COUNT or (task_count < 8 * THREAD_COUNT and task_count % THREAD_COUNT > 0)

    while is_unbalanced() and columns // (column_blocks + 1) >= GRADIENT_COLUMNS:
        column_blocks += 1
    while is_unbalanced() and filters // (filter_blocks + 1) >= _MIN_TASK_FILTERS:
        filter_blocks += 1
    block_columns = PANEL_WIDTH * ceil(columns / column_blocks / PANEL_WIDTH)
    block = TaskGrid(filters, columns, ceil(filters / filter_blocks), block_columns)
    return BatchGrid(block, range_count), pixels_per_range


def make_winograd_grid(output_shape: Shape, channels: int) -> TaskGrid:
    """Return the grid of tiles × filters for a convolution of `channels` input channels."""
    tile_count, filters = _count_winograd_tiles(output_shape), output_shape[1]
    if WINOGRAD_COMPONENTS * channels * filters <= _MAX_CACHED_WEIGHTS and channels <= BLOCK_DEPTH:
        block_rows = choose_block_rows(tile_count, 25) if tile_count < 200 else 24
    else:
        block_rows = ceil(tile_count / ceil(tile_count / MAX_WINOGRAD_TILES))
        block_rows = min(block_rows, 48) if tile_count > 500 else block_rows
    block_columns = _choose_block_columns(filters, 128 if channels <= BLOCK_DEPTH else 64)
    return TaskGrid(tile_count, filters, block_rows, block_columns)


def prefers_winograd(window: Window, groups: int, channels: int, output_shape: Shape) -> bool:
    """The transforms are amortised over the channels, and the larger weights over the tiles."""
    (batch, filters, height, width), tile_count = output_shape, _count_winograd_tiles(output_shape)
    is_supported = window.kernel == (3, 3) and window.stride == window.dilation == (1, 1) and groups == 1
    is_supported &= channels <= MAX_FLOAT32_TERMS * BLOCK_DEPTH  # The sum over channels does not spill.
    has_few_partial_tiles = 3 * tile_count < batch * height * width
    return is_supported and has_few_partial_tiles and min(channels, filters) >= 12 and tile_count >= 32


def prefers_narrow_groups(window: Window, group_size: int) -> bool:
    """Whole groups must fill a vector, and the lines under a window must fit in scratch."""
    is_small = window.taps * group_size <= _MAX_STAGED_TERMS and max(*window.span, *window.stride) <= _MAX_STAGED_SPAN
    return is_small and LANES % group_size == 0


def prefers_wide_groups(window: Window, group_size: int, is_gradient: bool) -> bool:
    """Groups of a few whole vectors are staged too, since their im2col matrix takes as long to load as to multiply."""
    is_small = window.taps * group_size <= _MAX_STAGED_TERMS and max(window.span[0], *window.stride) <= _MAX_WIDE_SPAN
    is_faster = window.taps > 1 and group_size <= 2 * PANEL_WIDTH - LANES * is_gradient
    return group_size % LANES == 0 and can_unroll(window) and is_small and is_faster


def prefers_staged_pooling(window: Window, reduction: int, input_shape: Shape, output_shape: Shape) -> bool:
    """Staging pays if windows overlap. A mean's divisor must be constant, so no window may pass the padding."""
    axes = zip(output_shape[2:], window.stride, window.span, input_shape[2:], window.pad)
    is_whole = all((count - 1) * stride + span <= size + 2 * pad for count, stride, span, size, pad in axes)
    is_supported = reduction in (REDUCE_MAX, REDUCE_UNBOUNDED_MAX) or (reduction == REDUCE_MEAN and is_whole)
    is_supported = is_supported and can_unroll(window) and window.taps <= MAX_FLOAT32_TERMS
    return (
        is_supported
        and prefers_narrow_groups(window, 1)
        and window.max_overlap > 1
        and output_shape[3] >= MAX_RUN_LENGTH
    )


def prefers_col2im(window: Window, groups: int, input_shape: Shape, output_shape: Shape) -> bool:
    """Compare the multiply-adds of the two algorithms, with the columns of each padded to whole panels."""
    channels, filters = input_shape[1] // groups, output_shape[1] // groups
    flipped_cost = input_shape[2] * input_shape[3] * window.taps * filters * ceil(channels / PANEL_WIDTH)
    col2im_cost = (
        output_shape[2] * output_shape[3] * (filters + _COL2IM_COST) * ceil(window.taps * channels / PANEL_WIDTH)
    )
    return col2im_cost < flipped_cost


def prefers_packed_product(row_count: int, weight_count: int) -> bool:
    """For one row, BLAS reads large weights nearly as fast, and their packed copy would cost much memory."""
    return row_count > 1 or weight_count <= _MAX_SINGLE_ROW_WEIGHTS


def _count_winograd_tiles(shape: Shape) -> int:
    return shape[0] * ceil(shape[2] / 2) * ceil(shape[3] / 2)
