"""The GEMM microkernel for a left operand with many zeros, such as a ReLU's output or its gradient.

It visits the nonzero elements of one row of A at a time, with a block of B in the L1 cache. The terms are added in the
dense microkernel's order, so both give the same bits, and the choice between them never shows in a result.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from ..memory import CACHE_LINE_FLOATS
from .formulas import Rows
from .jit import inline, noinline, register_variant
from .microkernel import Prefetches
from .simd import FLOATS, INTS, LANES, VECTOR, emit_fma, emit_pointer, emit_prefetch, emit_splat, llvm_intrinsic, load
from .sizes import BLOCK_COLUMNS, MAX_SPARSE_PANELS, PANEL_WIDTH, RESULT_PITCH, SPARSE_MASK_OFFSET, SPARSE_SUM_OFFSET

_WORD_BITS, _MASK_BITS = 32, 64  # A mask covers half a block's depth. It is stored as two words.
_WORD_PITCH = BLOCK_COLUMNS  # The words are [quarter of the depth][row].
_MIN_PANELS = 3  # With fewer accumulators, a multiply-add's latency limits the rate.
_MIN_ROWS, _MIN_DEPTH = 16, 32  # over which the costs for each block and for each row are amortized
_SAMPLED_ROWS = 4
# The share of nonzeros, in percent, up to which skipping the zeros pays. It is measured for 8 lanes.
_MAX_DENSITY = 68 if LANES == 8 else 60
_WORD, _MASK = ir.IntType(_WORD_BITS), ir.IntType(_MASK_BITS)


def _emit_is_nonzero(builder: Any, vector: Any) -> Any:
    return builder.fcmp_unordered("!=", vector, FLOATS([0] * LANES))


def _emit_nonzero_bits(builder: Any, vector: Any) -> Any:
    return builder.zext(builder.bitcast(_emit_is_nonzero(builder, vector), ir.IntType(LANES)), _MASK)


@llvm_intrinsic(types.int64, VECTOR)
def _get_nonzero_bits(builder: Any, vector: Any) -> Any:
    return _emit_nonzero_bits(builder, vector)


@llvm_intrinsic(types.int64, types.int64)
def _count_bits(builder: Any, word: Any) -> Any:
    return builder.ctpop(word)


@llvm_intrinsic(types.void, types.int64, types.int64)
def _store_word(builder: Any, address: Any, word: Any) -> None:
    builder.store(builder.trunc(word, _WORD), emit_pointer(builder, address, _WORD))


@inline
def _load_word(address: int, count: int) -> int:
    """Return a bit for each of `count` floats, up to `_WORD_BITS`, which is set if that float is not zero."""
    word = 0
    for bit in range(0, _WORD_BITS, LANES):
        word |= _get_nonzero_bits(load(address + bit, count - bit)) << bit
    return word


@llvm_intrinsic(types.void, *[types.int64] * 4)
def _store_column_words(builder: Any, source: Any, pitch: Any, count: Any, target: Any) -> None:
    """For each lane, store a bit for each of `count` vectors that are `pitch` apart."""
    words = cgutils.alloca_once_value(builder, INTS([0] * LANES))
    with cgutils.for_range(builder, count) as loop:
        index = builder.sub(builder.sub(count, loop.index), _MASK(1))
        vector = builder.load(emit_pointer(builder, builder.add(source, builder.mul(index, pitch)), FLOATS), align=4)
        doubled = builder.add(builder.load(words), builder.load(words))
        builder.store(builder.sub(doubled, builder.sext(_emit_is_nonzero(builder, vector), INTS)), words)
    builder.store(builder.load(words), emit_pointer(builder, target, INTS), align=4)


@inline
def _is_sparse(address: int, pitch: int, rows: int, columns: int) -> bool:
    """Estimate the density of a row-major matrix from a few of its rows."""
    nonzero_count = count = 0
    for sample in range(_SAMPLED_ROWS):
        row = (2 * sample + 1) * rows // (2 * _SAMPLED_ROWS)
        for column in range(0, columns - _WORD_BITS + 1, _WORD_BITS):
            nonzero_count += _count_bits(_load_word(address + row * pitch + column, _WORD_BITS))
            count += _WORD_BITS
    return 100 * nonzero_count < _MAX_DENSITY * count


@noinline
def mark_nonzeros(size: tuple[int, int, int], a: tuple[int, int, int], scratch: int) -> bool:
    """Return whether `multiply_sparse` suits a product of `size`, (rows, depth, columns). If so, write its masks.

    `a` is an address, and the strides along the rows and along the depth. One of them is 1.
    """
    (rows, depth, columns), (address, pitch, step), words = size, a, scratch + SPARSE_MASK_OFFSET
    if rows < _MIN_ROWS or depth < _MIN_DEPTH or columns <= (_MIN_PANELS - 1) * PANEL_WIDTH:
        return False
    if not (_is_sparse(address, pitch, rows, depth) if step == 1 else _is_sparse(address, step, depth, rows)):
        return False
    for start in range(0, depth, _WORD_BITS):
        if step == 1 and depth - start >= _WORD_BITS:
            for row in range(rows):
                _store_word(words + row, _load_word(address + row * pitch + start, _WORD_BITS))
        elif step == 1:
            for row in range(rows):
                _store_word(words + row, _load_word(address + row * pitch + start, depth - start))
        else:
            for next_row in range(0, rows, LANES):
                row = min(next_row, rows - LANES)
                _store_column_words(address + start * step + row, step, min(_WORD_BITS, depth - start), words + row)
        words += _WORD_PITCH
    return True


def _emit_vectors(builder: Any, address: Any, offset: Any, count: int) -> list[Any]:
    """Return pointers to `count` consecutive vectors, from `offset` floats after `address`."""
    start = builder.bitcast(builder.gep(emit_pointer(builder, address), [offset]), FLOATS.as_pointer())
    return [builder.gep(start, [_MASK(index)]) for index in range(count)]


def _emit_rows(builder: Any, panel_count: int, is_transposed: bool, operands: tuple[Any, ...]) -> Any:
    """C = (initial + A · B) + addend, for up to `_MASK_BITS` of the depth. Return False at once unless B is finite."""
    rows, depth, words, a, a_pitch, a_step, b, b_pitch, panel_step, next_b, *matrices = operands
    initial, addend, c, *prefetches = zip(matrices[::2], matrices[1::2])
    panel_offsets = [builder.mul(panel_step, _MASK(panel)) for panel in range(panel_count)]
    panels, vector_count = [builder.add(b, offset) for offset in panel_offsets], panel_count * PANEL_WIDTH // LANES
    totals = [cgutils.alloca_once_value(builder, FLOATS([0] * LANES)) for _ in range(vector_count)]

    def add_products(factor: Any, index: Any) -> None:
        offset = builder.mul(index, b_pitch)
        pointers = [p for panel in panels for p in _emit_vectors(builder, panel, offset, PANEL_WIDTH // LANES)]
        for total, pointer in zip(totals, pointers):
            builder.store(emit_fma(builder, factor, builder.load(pointer, align=4), builder.load(total)), total)

    def get_row(matrix: tuple[Any, Any], row: Any) -> list[Any]:
        return _emit_vectors(builder, matrix[0], builder.mul(row, matrix[1]), vector_count)

    # A skipped zero would hide a NaN or an infinity in B. This row of zeros finds them, and loads B into the cache.
    with cgutils.for_range(builder, depth) as loop:
        add_products(FLOATS([0] * LANES), loop.index)
    flags = builder.load(totals[0])
    for total in totals[1:]:
        flags = builder.fadd(flags, builder.load(total))
    is_finite = builder.icmp_unsigned("==", _emit_nonzero_bits(builder, flags), _MASK(0))
    valid_bits = builder.lshr(_MASK(-1), builder.sub(_MASK(_MASK_BITS), depth))
    with cgutils.for_range(builder, builder.select(is_finite, rows, _MASK(0))) as loop:
        row = loop.index
        with builder.if_then(builder.icmp_signed("<", row, _MASK(_MASK_BITS // 2))):
            for panel_offset in panel_offsets:
                offset = builder.add(panel_offset, builder.mul(row, _MASK(2 * PANEL_WIDTH)))
                for pointer in _emit_vectors(builder, next_b, offset, 4)[:: CACHE_LINE_FLOATS // LANES]:
                    emit_prefetch(builder, pointer)
        for matrix in prefetches:
            with builder.if_then(builder.icmp_signed("!=", matrix[1], _MASK(0))):
                for pointer in get_row(matrix, row)[:: CACHE_LINE_FLOATS // LANES]:
                    emit_prefetch(builder, pointer, matrix is prefetches[-1] and not is_transposed)
        for total in totals:
            builder.store(FLOATS([0] * LANES), total)
        with builder.if_then(builder.icmp_signed("!=", initial[0], _MASK(0))):
            for total, pointer in zip(totals, get_row(initial, row)):
                builder.store(builder.load(pointer, align=4), total)
        low, high = (
            builder.zext(builder.load(emit_pointer(builder, builder.add(start, row), _WORD)), _MASK)
            for start in (words, builder.add(words, _MASK(_WORD_PITCH)))
        )
        mask = builder.and_(builder.or_(low, builder.shl(high, _MASK(_WORD_BITS))), valid_bits)
        a_row = emit_pointer(builder, builder.add(a, builder.mul(row, a_pitch)))
        for index in _emit_bit_loop(builder, mask):
            add_products(emit_splat(builder, builder.load(builder.gep(a_row, [builder.mul(index, a_step)]))), index)
        with builder.if_then(builder.icmp_signed("!=", addend[0], _MASK(0))):
            for total, pointer in zip(totals, get_row(addend, row)):
                builder.store(builder.fadd(builder.load(total), builder.load(pointer, align=4)), total)
        for total, pointer in zip(totals, get_row(c, row)):
            builder.store(builder.load(total), pointer, align=4)
    return is_finite


def _emit_bit_loop(builder: Any, mask: Any) -> Any:
    """Yield once, inside a loop over the set bits of `mask`, the index of the current bit."""
    remaining = cgutils.alloca_once_value(builder, mask)
    with cgutils.for_range(builder, builder.ctpop(mask)):  # A counter resolves the loop's exit sooner than the mask.
        bits = builder.load(remaining)
        builder.store(builder.and_(bits, builder.sub(bits, _MASK(1))), remaining)
        yield builder.cttz(bits, cgutils.true_bit)


def _emit_dispatch(builder: Any, is_transposed: bool, panel_count: Any, *operands: Any) -> Any:
    """Dispatch to the unrolled code for `panel_count` panels."""
    builder.function.attributes.add("optsize")
    is_finite = cgutils.alloca_once_value(builder, cgutils.false_bit)
    for count in range(_MIN_PANELS, MAX_SPARSE_PANELS + 1):
        with builder.if_then(builder.icmp_signed("==", panel_count, _MASK(count))):
            builder.store(_emit_rows(builder, count, is_transposed, operands), is_finite)
    return builder.load(is_finite)


_multiply_rows, _multiply_transposed_rows = (
    llvm_intrinsic(types.boolean, *[types.int64] * 21)(
        lambda builder, *operands, is_transposed=is_transposed: _emit_dispatch(builder, is_transposed, *operands)
    )
    for is_transposed in (False, True)
)


@inline
def choose_sparse_width(columns: int) -> int:
    """Return how many of `columns` the next `multiply_sparse` should compute, in whole panels, or 0."""
    panel_count = (columns + PANEL_WIDTH - 1) // PANEL_WIDTH
    if panel_count < _MIN_PANELS:
        return 0
    call_count = max(panel_count // 4, (panel_count + MAX_SPARSE_PANELS - 1) // MAX_SPARSE_PANELS)
    return panel_count // call_count * PANEL_WIDTH


def _make_sparse_multiplier(is_transposed: bool, b_pitch: int) -> Any:
    """Return the microkernel for a constant `b_pitch`.

    If A `is_transposed`, its rows and the panels of B are adjacent. Otherwise, its stride along the depth is 1.
    """

    def multiply_nonzeros(
        size: tuple[int, int, int],
        a: tuple[int, int, int],
        b: tuple[int, int, int],
        c: Rows,
        addend: Rows,
        prefetches: Prefetches,
        scratch: int,
    ) -> bool:
        """C = A · B + addend, after `mark_nonzeros`. If B is not finite, return False and leave C unchanged.

        `b` is an address, the step from panel to panel, and the address of the next call's B. Each row issues
        `prefetches` that are as wide as C. The other arguments are those of `mark_nonzeros` and the dense microkernel.
        """
        (rows, depth, columns), partial_sums, null = size, (scratch + SPARSE_SUM_OFFSET, size[2]), (0, 0)
        pitch, step, panel_step = (1, a[2], PANEL_WIDTH) if is_transposed else (a[1], 1, b[1])
        for start in range(0, depth, _MASK_BITS):
            is_last, part = start + _MASK_BITS >= depth, b[0] + start * b_pitch
            words = scratch + SPARSE_MASK_OFFSET + start // _WORD_BITS * _WORD_PITCH
            left = (rows, min(depth - start, _MASK_BITS), words, a[0] + start * step, pitch, step)
            right = (part, b_pitch, panel_step, b[2] if is_last else part + _MASK_BITS * b_pitch)
            initial = partial_sums if start else null
            targets = addend + c + prefetches[2:] if is_last else null + partial_sums + prefetches[:2] + c
            operands = (columns // PANEL_WIDTH, *left, *right, *initial, *targets)
            if not (_multiply_transposed_rows(*operands) if is_transposed else _multiply_rows(*operands)):
                return False
        return True

    return noinline(register_variant(multiply_nonzeros, b_pitch))


multiply_sparse = _make_sparse_multiplier(False, PANEL_WIDTH)
multiply_sparse_transposed = _make_sparse_multiplier(True, RESULT_PITCH)
