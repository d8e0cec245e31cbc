"""Convolution and its gradients as products with the im2col matrix, of which a task loads one block at a time."""

from typing import NamedTuple

from .arguments import Geometry, Input, Matrix, Output, TaskGrid
from .epilogue import reset_partial_sums, store_block, store_rows
from .im2col import is_pointwise, load_im2col_block
from .indexing import get_block
from .jit import inline, noinline
from .microkernel import get_addend, multiply_im2col, multiply_rows
from .records import Address
from .simd import LANES, load, prefetch_for_write
from .sizes import BLOCK_DEPTH, BLOCK_ROWS, CAN_READ_IN_PLACE, IM2COL_PITCH, PANEL_WIDTH, RESULT_OFFSET, RESULT_PITCH
from .sparse_microkernel import choose_sparse_width, mark_nonzeros, multiply_sparse
from .spilling import begin_term, end_sum
from .vector_microkernel import VECTOR_PRODUCT_WIDTH, multiply_vector
from .vector_ops import add_to, store_zeros

# The address and the pitch of the matrix that the epilogue reads, and of the one that it writes. Each may be null.
NextMatrices = tuple[int, int, int, int]


class ConvolveArguments(NamedTuple):
    grid: TaskGrid  # output pixels × filters
    x: Input
    weights: Address  # [panel of filters][im2col column][PANEL_WIDTH]
    y: Output
    is_direct: int = False  # whether `y` needs no epilogue, so that the microkernel can write whole vectors of it
    is_in_place: int = False  # the result of `can_read_in_place`


def can_read_in_place(x: Input) -> bool:
    """Return whether `x` is its own im2col matrix, in a form that the microkernel can read."""
    geometry = x.geometry
    is_plain = not (x.fusion.pitch or x.gate.pitch or geometry.pad_h or geometry.pad_w)
    return CAN_READ_IN_PLACE and is_plain and is_pointwise.py_func(geometry)


@noinline
def multiply_block(
    args: ConvolveArguments,
    row: int,
    rows: int,
    first_filter: int,
    filters: int,
    target: tuple[int, int, int],
    next_matrices: NextMatrices,
    scratch: int,
) -> None:
    """Compute a rows × filters block of im2col(x) · weights, and prefetch that block of `next_matrices`.

    `target` is the address and the pitch of the result, and the number of leading columns that go to `args.y`
    instead, with its bias or added to it.
    """
    x, y, (results, pitch, direct_filters) = args.x, args.y, target
    length, accumulators = x.geometry.kernel_h * x.geometry.kernel_w * x.channels, (results, rows, pitch, filters)
    direct_results = y.address + row * y.pitch + first_filter
    for start in range(0, length, BLOCK_DEPTH):
        begin_term(start // BLOCK_DEPTH, accumulators, scratch)
        depth, is_last = min(BLOCK_DEPTH, length - start), start + BLOCK_DEPTH >= length
        a = (x.address + row * x.pitch + start, x.pitch, 1) if args.is_in_place else (scratch, IM2COL_PITCH, 1)
        if not args.is_in_place:
            load_im2col_block(x, row, rows, start, depth, scratch, IM2COL_PITCH)
        weights = args.weights + first_filter * length + start * PANEL_WIDTH
        next_read = x.address + row * x.pitch + start + BLOCK_DEPTH
        read_pitch = x.pitch * is_pointwise(x.geometry)
        next_write = write_pitch = 0
        if is_last:
            next_read, read_pitch, next_write, write_pitch = next_matrices
            next_read += row * read_pitch + first_filter
            next_write += row * write_pitch + first_filter
            if not read_pitch and first_filter + filters == args.grid.column_count:  # the next task's first block
                next_read, read_pitch = x.address + (row + rows) * x.pitch, x.pitch * is_pointwise(x.geometry)
        # The sparse microkernel stores whole panels.
        panel, sparse_filters = 0, direct_filters // PANEL_WIDTH * PANEL_WIDTH if direct_filters else filters
        sparse_filters *= mark_nonzeros((rows, depth, sparse_filters), a, scratch)
        while panel < filters:
            b, width = weights + panel * length, choose_sparse_width(sparse_filters - panel) or PANEL_WIDTH
            next_b = b + width * length if panel + width < filters else weights + BLOCK_DEPTH * PANEL_WIDTH
            c = (direct_results + panel, y.pitch) if panel < direct_filters else (results + panel, pitch)
            addend = get_addend(c, start or (y.accumulate and panel < direct_filters))
            if panel < direct_filters and y.bias and not start:
                addend = (y.bias + first_filter + panel, 0)
            if rows == 1 and panel + VECTOR_PRODUCT_WIDTH <= (direct_filters or filters):
                width = VECTOR_PRODUCT_WIDTH
                multiply_vector(depth, a[0], b, PANEL_WIDTH * length, c[0], addend[0])
            elif width == PANEL_WIDTH:
                prefetches = (next_b, PANEL_WIDTH, next_read + panel, read_pitch, next_write + panel, write_pitch)
                size = (rows, depth, filters - panel)
                if args.is_in_place:
                    multiply_rows(size, a[:2], (b, PANEL_WIDTH), c, addend, prefetches)
                else:
                    multiply_im2col(size, a[:2], (b, PANEL_WIDTH), c, addend, prefetches)
            else:
                panels = (b, PANEL_WIDTH * length, next_b)
                prefetches = (0, 0, next_read + panel, read_pitch, next_write + panel, write_pitch)
                if not multiply_sparse((rows, depth, width), a, panels, c, addend, prefetches, scratch):
                    sparse_filters = width = 0
            panel += width
    end_sum((length + BLOCK_DEPTH - 1) // BLOCK_DEPTH, accumulators, scratch)


@inline
def convolve_block(args: ConvolveArguments, task: int, next_matrices: NextMatrices, scratch: int) -> None:
    """Compute and store the block of `task`."""
    results = scratch + RESULT_OFFSET
    row, rows, first_filter, filters = get_block(args.grid, task)
    y, direct = args.y, (filters // PANEL_WIDTH * PANEL_WIDTH if filters % LANES else filters) * args.is_direct
    for pixel in range(row, row + rows if direct else row):
        prefetch_for_write(y.address + pixel * y.pitch + first_filter)
    multiply_block(args, row, rows, first_filter, filters, (results, RESULT_PITCH, direct), next_matrices, scratch)
    if direct < filters:
        store_block(y, args.grid, results + direct, row, rows, first_filter + direct, filters - direct)


def convolve(args: ConvolveArguments, task: int, scratch: int) -> None:
    """y = im2col(x) · weights."""
    y, forward_input = args.y, args.y.forward_input
    next_matrices = (forward_input.address, forward_input.pitch, y.address, 0 if args.is_direct else y.pitch)
    convolve_block(args, task, next_matrices, scratch)


class Col2imLinesArguments(NamedTuple):
    grid: TaskGrid  # lines of input pixels (N · H) × channels, with all channels in one block
    columns: Matrix  # the gradient of the im2col matrix
    geometry: Geometry  # `dilation_w` must be 1
    dx: Output


@noinline
def _sum_lines(args: Col2imLinesArguments, task: int, columns: int, line_buffer: int) -> None:
    """Compute the lines of `task` from the matrix at `columns`, each in `line_buffer` with its padding."""
    geometry = args.geometry
    first_line, line_count, _, channels = get_block(args.grid, task)
    segment_size, step = geometry.kernel_w * channels, geometry.stride_w * channels
    sums = reset_partial_sums(args.dx, args.grid, first_line, 0, channels)
    # Overlapping windows are added in separate phases, since a load stalls on a recent store that it partly overlaps.
    phase_count, window_count, pitch = (segment_size + LANES - 1) // step + 1, geometry.output_width, args.columns.pitch
    for line in range(first_line, first_line + line_count):
        sample, y = line // geometry.height, line % geometry.height
        line_size = max((window_count - 1) * step + segment_size, (geometry.pad_w + geometry.width) * channels)
        store_zeros(line_buffer, line_size)
        for phase in range(min(phase_count, window_count)):
            for ky in range(geometry.kernel_h):
                out_y, remainder = divmod(y + geometry.pad_h - ky * geometry.dilation_h, geometry.stride_h)
                source = columns + (sample * geometry.output_height + out_y) * window_count * pitch + ky * segment_size
                stop = window_count if remainder == 0 and 0 <= out_y < geometry.output_height else 0
                for out_x in range(phase, stop, phase_count):
                    target, segment = line_buffer + out_x * step, source + out_x * pitch
                    for i in range(0, segment_size, LANES):
                        add_to(target + i, LANES, load(segment + i, segment_size - i))
        results = line_buffer + geometry.pad_w * channels
        store_rows(args.dx, results, channels, line * geometry.width, geometry.width, 0, channels, sums)


def compute_col2im_lines(args: Col2imLinesArguments, task: int, scratch: int) -> None:
    """dx = col2im(columns), by whole lines of pixels. Each row of a window is one contiguous segment."""
    _sum_lines(args, task, args.columns.address, scratch)


class ConvolveTransposedArguments(NamedTuple):
    product: ConvolveArguments  # dy · transposed weights, with a null `y`
    col2im: Col2imLinesArguments  # one task for each sample, with a null `columns.address`

    @property
    def grid(self) -> TaskGrid:
        return self.col2im.grid


def convolve_transposed(args: ConvolveTransposedArguments, task: int, scratch: int) -> None:
    """dx = col2im(dy · transposed weights) for the sample `task`. The product stays in scratch, and so in the cache."""
    product, col2im, columns = args.product, args.col2im, scratch + RESULT_OFFSET
    area, pitch = col2im.geometry.output_height * col2im.geometry.output_width, col2im.columns.pitch
    for row in range(0, area, BLOCK_ROWS):
        rows, results = min(BLOCK_ROWS, area - row), columns + row * pitch
        multiply_block(
            product, task * area + row, rows, 0, product.grid.column_count, (results, pitch, 0), (0, 0, 0, 0), scratch
        )
    _sum_lines(col2im, task, columns - task * area * pitch, columns + area * pitch)
