"""The kernel that filters a tensor along one axis, by a table of source indices and weights."""

from typing import NamedTuple

from .arguments import Matrix, TaskGrid
from .indexing import get_block
from .records import Address
from .simd import LANES, fma, load, load_scalar, splat, store
from .vector_ops import store_or_add


class ResampleArguments(NamedTuple):
    grid: TaskGrid  # the shape of `y`, whose rows run over (outer axes, the filtered axis, inner axes)
    x: Matrix
    input_length: int
    output_length: int
    inner_rows: int
    table: Address  # for each output index and tap, an input index and a weight
    tap_count: int
    y: Matrix
    accumulate: int


def resample(args: ResampleArguments, task: int, scratch: int) -> None:
    """y[i] (+)= the sum over the taps of weight[i, tap] · x[index[i, tap]]."""
    first_row, rows, first_column, columns = get_block(args.grid, task)
    line, inner = divmod(first_row, args.inner_rows)
    outer, index = divmod(line, args.output_length)
    step, table_pitch, accumulate = args.inner_rows * args.x.pitch, 2 * args.tap_count, args.accumulate
    for row in range(first_row, first_row + rows):
        source = args.x.address + outer * args.input_length * step + inner * args.x.pitch + first_column
        target, taps = args.y.address + row * args.y.pitch + first_column, args.table + index * table_pitch
        first = 0
        if args.tap_count == 2 and not accumulate:  # Linear interpolation keeps its taps in registers.
            a, b = source + int(load_scalar(taps)) * step, source + int(load_scalar(taps + 2)) * step
            a_weight, b_weight, first = splat(load_scalar(taps + 1)), splat(load_scalar(taps + 3)), columns & -LANES
            for i in range(0, first, LANES):
                store(target + i, LANES, fma(load(b + i, LANES), b_weight, load(a + i, LANES) * a_weight))
        for i in range(first, columns, LANES):
            total = splat(0)
            for tap in range(taps, taps + table_pitch, 2):
                value = load(source + int(load_scalar(tap)) * step + i, columns - i)
                total = fma(value, splat(load_scalar(tap + 1)), total)
            store_or_add(target + i, columns - i, total, accumulate)
        inner += 1
        if inner == args.inner_rows:
            outer, index, inner = (outer, index + 1, 0) if index + 1 < args.output_length else (outer + 1, 0, 0)
