"""The GEMM microkernel, which computes every matrix product of a convolution and of its two gradients."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from ..memory import CACHE_LINE_FLOATS
from .jit import inline, noinline, register_variant
from .simd import FLOATS, LANES, emit_fma, emit_pointer, emit_prefetch, emit_splat, llvm_intrinsic
from .sizes import IM2COL_PITCH, PANEL_WIDTH, TILE_ROWS

# Three panels of memory to prefetch, each as its address and its pitch.
Prefetches = tuple[int, int, int, int, int, int]
# Steps along the depth in one iteration. Where two threads share a core, the number of instructions limits the rate.
_UNROLLED_STEPS = 48 // TILE_ROWS
_MIN_UNROLLED_ROWS = 5 * TILE_ROWS // 6
_SHORT_ROWS = TILE_ROWS // 3
_NARROW_HEIGHTS = (TILE_ROWS, _SHORT_ROWS, 1)  # of a tile that is one vector wide
_MAX_PREFETCHED_LINES = 4  # of the next B, in one iteration


def _emit_tiles(builder: Any, rows: int, width: int, a_pitch_constant: int, operands: tuple[Any, ...]) -> None:
    """C = A · B + any addend, for consecutive tiles of `rows` × `width`. All of a tile of C is in registers."""
    column_count, first_row, tile_count, depth, a, a_pitch, a_step, b, b_pitch, next_b, next_step = operands[:11]
    c, addend, *prefetches = zip(operands[11::2], operands[12::2])
    int64, columns = a.type, range(0, width, LANES)
    totals = {(row, column): cgutils.alloca_once(builder, FLOATS) for row in range(rows) for column in columns}

    def emit_row(address: Any, pitch: Any, row: Any) -> Any:
        return builder.gep(emit_pointer(builder, address), [builder.mul(row, pitch)])

    def emit_rows(matrix: tuple[Any, Any], row: Any) -> list[Any]:
        pointers = [emit_row(*matrix, row)]
        while len(pointers) < rows:
            pointers.append(builder.gep(pointers[-1], [matrix[1]]))
        return pointers

    def emit_vector(pointer: Any, column: int) -> Any:
        return builder.bitcast(builder.gep(pointer, [int64(column)]), FLOATS.as_pointer())

    def emit_prefetches(pointers: list[Any], start: int, is_write: bool) -> None:
        for pointer in pointers:
            for column in range(start, start + PANEL_WIDTH, CACHE_LINE_FLOATS):
                emit_prefetch(builder, emit_vector(pointer, column), is_write)

    def emit_step(a_rows: list[Any], index: Any) -> None:
        b_row = emit_row(b, b_pitch, index)
        b_vectors = {column: builder.load(emit_vector(b_row, column), align=4) for column in columns}
        for row, a_row in enumerate(a_rows):
            a_value = emit_splat(builder, builder.load(builder.gep(a_row, [builder.mul(index, a_step)])))
            for column in columns:
                total = totals[row, column]
                builder.store(emit_fma(builder, a_value, b_vectors[column], builder.load(total)), total)

    def emit_steps(a_rows: list[Any], first_step: Any, start: Any, stop: Any, count: int) -> None:
        """Emit a loop from `start` to `stop`, with `count` steps and their share of the next B in each iteration."""
        with cgutils.for_range_slice(builder, start, stop, int64(count)) as (index, _):
            pointer = emit_row(next_b, next_step, builder.add(first_step, index))
            emit_prefetch(builder, emit_vector(pointer, 0))
            with builder.if_then(builder.icmp_signed(">", next_step, int64(CACHE_LINE_FLOATS // count)), likely=False):
                for line in range(1, min(count, _MAX_PREFETCHED_LINES)):
                    emit_prefetch(builder, emit_vector(pointer, line * CACHE_LINE_FLOATS))
            for offset in range(count):
                emit_step(a_rows, builder.add(index, int64(offset)))

    with cgutils.for_range(builder, tile_count) as tiles:
        tile_row = builder.add(first_row, builder.mul(tiles.index, int64(rows)))
        for matrix in prefetches:
            with builder.if_then(builder.icmp_signed("!=", matrix[1], int64(0))):
                emit_prefetches(emit_rows(matrix, tile_row), 0, matrix is prefetches[-1] and a_pitch_constant != 1)
        for total in totals.values():
            builder.store(FLOATS([0] * LANES), total)
        a_rows, first_step = emit_rows((a, a_pitch), tile_row), builder.mul(tiles.index, depth)
        if not a_pitch_constant:  # Otherwise, LLVM derives each row's address from the previous one's in every step.
            signature = ir.FunctionType(a_rows[0].type, [a_rows[0].type])
            a_rows = [builder.asm(signature, "", "=r,0", [pointer], side_effect=False) for pointer in a_rows]
        unrolled_depth = int64(0)
        if rows >= _MIN_UNROLLED_ROWS:  # A shorter tile occurs only in a product with few rows.
            unrolled_depth = builder.and_(depth, int64(-_UNROLLED_STEPS))
            emit_steps(a_rows, first_step, int64(0), unrolled_depth, _UNROLLED_STEPS)
        emit_steps(a_rows, first_step, unrolled_depth, depth, 1)
        with builder.if_then(builder.icmp_signed("!=", addend[0], int64(0))):
            addend_rows = emit_rows(addend, tile_row)
            for (row, column), total in totals.items():
                term = builder.load(emit_vector(addend_rows[row], column), align=4)
                builder.store(builder.fadd(builder.load(total), term), total)
        c_rows = emit_rows(c, tile_row)
        for (row, column), total in totals.items():
            builder.store(builder.load(total), emit_vector(c_rows[row], column), align=4)
        with builder.if_then(builder.icmp_signed(">", column_count, int64(PANEL_WIDTH))):
            emit_prefetches(c_rows, PANEL_WIDTH, True)  # the next panel's tile


def _emit_dispatch(builder: Any, a_pitch_constant: int, rows: Any, *operands: Any) -> None:
    """Dispatch to the unrolled code for tiles of `rows`. The first of `operands` is the number of columns."""
    builder.function.attributes.add("optsize")  # LLVM unrolls nothing further.
    with builder.if_else(builder.icmp_signed("<=", operands[0], rows.type(LANES))) as (narrow, wide):
        for branch, width, heights in ((narrow, LANES, _NARROW_HEIGHTS), (wide, PANEL_WIDTH, range(1, TILE_ROWS + 1))):
            with branch:
                for height in heights:
                    with builder.if_then(builder.icmp_signed("==", rows, rows.type(height))):
                        _emit_tiles(builder, height, width, a_pitch_constant, operands)


_multiply_pitched_tiles, _multiply_transposed_tiles, _multiply_tiles = (
    llvm_intrinsic(types.void, *[types.int64] * 22)(
        lambda builder, *operands, a_pitch=a_pitch: _emit_dispatch(builder, a_pitch, *operands)
    )
    for a_pitch in (0, 1, IM2COL_PITCH)
)


@inline
def get_addend(c: tuple[int, int], accumulate: int) -> tuple[int, int]:
    """Return the addend with which the microkernel adds to `c` or, without `accumulate`, overwrites it."""
    return (c[0], c[1]) if accumulate else (0, 0)


def _make_panel_multiplier(a_pitch: int, b_pitch: int) -> Any:
    """Return the microkernel for these constant pitches. One that is 0 is an argument instead.

    With a constant `a_pitch`, one register addresses all the rows of A. If it is 1, A is transposed, and its
    argument has the stride along the depth.
    """

    def multiply_panel(
        size: tuple[int, int, int],
        a: tuple[int, int],
        b: tuple[int, int],
        c: tuple[int, int],
        addend: tuple[int, int],
        prefetches: Prefetches,
    ) -> None:
        """C = A · B + addend for up to PANEL_WIDTH columns, where `size` is (rows, depth, columns).

        The last vector of each row of C is stored whole. Each matrix is (address, pitch), and the addend may be null.
        Each tile prefetches its own rows of `prefetches`, since a burst would exceed the memory's bandwidth and stall
        the arithmetic. If the first one is contiguous, it is the next B instead, and the tiles share it evenly.
        Unless A is transposed, the last one is prefetched for writing.
        """
        (rows, depth, columns), row = size, 0
        pitch, step = (1, a[1]) if a_pitch == 1 else (a_pitch or a[1], 1)
        right = (b[0], b_pitch or b[1])
        remaining_tiles, next_b, next_step, first_pitch = (rows + TILE_ROWS - 1) // TILE_ROWS, b[0], 0, prefetches[1]
        if first_pitch == PANEL_WIDTH:
            next_step = min((PANEL_WIDTH + remaining_tiles - 1) // remaining_tiles, CACHE_LINE_FLOATS)
            next_b, first_pitch = prefetches[0], 0
        matrices = c + addend + (prefetches[0], first_pitch) + prefetches[2:]
        while row < rows:  # The heights of wide tiles differ by at most one row, so that none is short.
            remaining_rows = rows - row
            if columns <= LANES:
                tile_rows = (
                    TILE_ROWS if remaining_rows >= TILE_ROWS else _SHORT_ROWS if remaining_rows >= _SHORT_ROWS else 1
                )
                tile_count = remaining_rows // tile_rows
            else:
                tile_rows = (remaining_rows + remaining_tiles - 1) // remaining_tiles
                tile_count = remaining_rows - remaining_tiles * (tile_rows - 1)
            operands = (tile_rows, columns, row, tile_count, depth, a[0], pitch, step, *right, next_b, next_step)
            if a_pitch == 1:
                _multiply_transposed_tiles(*(operands + matrices))
            elif a_pitch:
                _multiply_tiles(*(operands + matrices))
            else:
                _multiply_pitched_tiles(*(operands + matrices))
            row, remaining_tiles = row + tile_count * tile_rows, remaining_tiles - tile_count
            next_b += tile_count * depth * next_step

    return noinline(register_variant(multiply_panel, a_pitch, b_pitch))


multiply_im2col = _make_panel_multiplier(IM2COL_PITCH, PANEL_WIDTH)
multiply_rows = _make_panel_multiplier(0, PANEL_WIDTH)
multiply_staged = _make_panel_multiplier(IM2COL_PITCH, IM2COL_PITCH)
multiply_transposed = _make_panel_multiplier(1, 0)
