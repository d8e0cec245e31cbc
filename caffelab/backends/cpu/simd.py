"""Vectors of float32 for Numba, as wide as the processor's registers.

Addresses are plain integers that count floats, so `address + 1` is the next value.
"""

import operator
from collections.abc import Callable, Sequence
from itertools import batched
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

_features = (get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES).split(",")
LANES = 16 if "+avx512f" in _features else 8 if "+avx" in _features else 4
IS_X86 = "+sse2" in _features
REGISTER_COUNT = 16 if IS_X86 and LANES < 16 else 32

Vector = Any
FLOAT, INT = ir.FloatType(), ir.IntType(32)
FLOATS, INTS = ir.VectorType(FLOAT, LANES), ir.VectorType(INT, LANES)
DOUBLES = ir.VectorType(ir.DoubleType(), LANES)  # In memory, one takes 2 * LANES addresses.


class _VectorType(types.Type):
    pass


VECTOR = _VectorType("Vector")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, FLOATS)


def llvm_intrinsic(return_type: Any, *parameter_types: Any) -> Callable[[Callable[..., Any]], Any]:
    """Return a decorator that turns `emit(builder, *values)`, which emits LLVM IR, into a function for kernels."""

    def create_intrinsic(emit: Callable[..., Any]) -> Any:
        def resolve_types(context: Any, *actual_types: Any) -> Any:
            def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
                arguments = zip(cgutils.unpack_tuple(builder, values[0]), actual_types, parameter_types)
                result = emit(builder, *(context.cast(builder, *argument) for argument in arguments))
                return context.get_dummy_value() if return_type is types.void else result

            return return_type(types.StarArgTuple.from_types(actual_types)), generate_code

        resolve_types.__name__ = emit.__name__
        return intrinsic(resolve_types)

    return create_intrinsic


def emit_pointer(builder: Any, address: Any, pointee_type: Any = FLOAT) -> Any:
    return builder.inttoptr(builder.shl(address, address.type(2)), pointee_type.as_pointer())


def emit_call(builder: Any, name: str, return_type: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(return_type, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def emit_shuffle(builder: Any, first: Any, second: Any, lanes: Sequence[int]) -> Any:
    """Return the `lanes` of the concatenation of `first` and `second`."""
    return builder.shuffle_vector(first, second, ir.VectorType(INT, len(lanes))(list(lanes)))


def emit_concatenation(builder: Any, vectors: Sequence[Any]) -> Any:
    """The number of `vectors` must be a power of 2."""
    if len(vectors) == 1:
        return vectors[0]
    low, high = (emit_concatenation(builder, half) for half in batched(vectors, len(vectors) // 2))
    return emit_shuffle(builder, low, high, range(2 * low.type.count))


def emit_splat(builder: Any, value: Any) -> Any:
    vector_type = ir.VectorType(value.type, LANES)
    first = builder.insert_element(vector_type(ir.Undefined), value, INT(0))
    return builder.shuffle_vector(first, vector_type(ir.Undefined), INTS([0] * LANES))


def emit_fma(builder: Any, a: Any, b: Any, c: Any) -> Any:
    return emit_call(builder, f"llvm.fmuladd.v{a.type.count}f32", a.type, a, b, c)


def _emit_lane_mask(builder: Any, count: Any) -> Any:
    return builder.icmp_signed("<", INTS(list(range(LANES))), emit_splat(builder, builder.trunc(count, INT)))


def _emit_is_full_vector(builder: Any, count: Any) -> Any:
    """With AVX-512, a mask costs nothing, so it is always used."""
    return cgutils.false_bit if LANES == 16 else builder.icmp_signed(">=", count, count.type(LANES))


@llvm_intrinsic(VECTOR, types.int64, types.int64)
def load(builder: Any, address: Any, count: Any) -> Any:
    """Load up to `count` floats from `address`. The remaining lanes are zero."""
    source, result = emit_pointer(builder, address, FLOATS), cgutils.alloca_once(builder, FLOATS)
    with builder.if_else(_emit_is_full_vector(builder, count), likely=True) as (unmasked, masked):
        with unmasked:
            builder.store(builder.load(source, align=4), result)
        with masked:
            arguments = (source, INT(4), _emit_lane_mask(builder, count), FLOATS([0] * LANES))
            builder.store(emit_call(builder, f"llvm.masked.load.v{LANES}f32.p0", FLOATS, *arguments), result)
    return builder.load(result)


def _emit_partial_store(builder: Any, target: Any, count: Any, vector: Any) -> None:
    """Store the first `count` lanes, which are fewer than LANES, with one plain store for each bit of `count`.

    AVX's masked store takes about 25 cycles on AMD processors.
    """
    count = builder.select(builder.icmp_signed("<", count, count.type(0)), count.type(0), count)
    floats, width = builder.bitcast(target, FLOAT.as_pointer()), LANES
    while width := width // 2:
        low, high = (emit_shuffle(builder, vector, vector, range(start, start + width)) for start in (0, width))
        step = builder.and_(count, count.type(width))
        is_stored = builder.icmp_signed("!=", step, step.type(0))
        with builder.if_then(is_stored):
            builder.store(low, builder.bitcast(floats, low.type.as_pointer()), align=4)
        floats, vector = builder.gep(floats, [step]), builder.select(is_stored, high, low)


def _emit_store(builder: Any, target: Any, count: Any, vector: Any) -> None:
    if LANES == 16:
        arguments = (vector, target, INT(4), _emit_lane_mask(builder, count))
        emit_call(builder, f"llvm.masked.store.v{LANES}f32.p0", ir.VoidType(), *arguments)
        return
    with builder.if_else(_emit_is_full_vector(builder, count), likely=True) as (whole, partial):
        with whole:
            builder.store(vector, target, align=4)
        with partial:
            _emit_partial_store(builder, target, count, vector)


@llvm_intrinsic(types.void, types.int64, types.int64, VECTOR)
def store(builder: Any, address: Any, count: Any, vector: Any) -> None:
    """Store up to `count` lanes of `vector` at `address`."""
    # Loops over channels and taps are short, and unrolled ones spend longer in their prologue than in their body.
    builder.function.attributes.add("optsize")
    _emit_store(builder, emit_pointer(builder, address, FLOATS), count, vector)


@llvm_intrinsic(types.void, types.int64, VECTOR)
def store_non_temporal(builder: Any, address: Any, vector: Any) -> None:
    """Store `vector` at the aligned `address`, bypassing the cache. The scheduler's atomic operations publish it."""
    instruction = builder.store(vector, emit_pointer(builder, address, FLOATS), align=4 * LANES)
    instruction.set_metadata("nontemporal", builder.module.add_metadata([INT(1)]))


def _emit_transposition(builder: Any, vectors: list[Any], item_size: int) -> list[Any]:
    """Transpose each square of len(`vectors`)² items, where an item is `item_size` adjacent lanes."""
    count, masks = len(vectors), []
    for start in (0, count // 2):
        items = [divmod(lane // item_size, count) for lane in range(LANES)]
        sources = [(square * count + start + item // 2) * item_size + item % 2 * LANES for square, item in items]
        masks.append(INTS([source + lane % item_size for lane, source in enumerate(sources)]))
    for _ in range(count.bit_length() - 1):
        pairs = zip(vectors[: count // 2], vectors[count // 2 :])
        vectors = [builder.shuffle_vector(a, b, mask) for a, b in pairs for mask in masks]
    return vectors


@llvm_intrinsic(types.void, *[types.int64] * 6)
def store_transposed(
    builder: Any, source: Any, source_pitch: Any, target: Any, pitch: Any, rows: Any, count: Any
) -> None:
    """Transpose the LANES × LANES matrix at `source`, and store up to `rows` × `count` of it at `target`."""

    def emit_row_pointer(start: Any, row_pitch: Any, index: int) -> Any:
        return emit_pointer(builder, builder.add(start, builder.mul(row_pitch, start.type(index))), FLOATS)

    vectors = [builder.load(emit_row_pointer(source, source_pitch, index), align=4) for index in range(LANES)]
    for start in range(0, LANES, 4):  # Shuffles within 128 bits are the fastest, so the 4 × 4 squares come first.
        vectors[start : start + 4] = _emit_transposition(builder, vectors[start : start + 4], 1)
    for start in range(4 if LANES > 4 else 0):
        vectors[start::4] = _emit_transposition(builder, vectors[start::4], 4)
    for index, vector in enumerate(vectors):
        with builder.if_then(builder.icmp_signed(">", rows, rows.type(index)), likely=True):
            _emit_store(builder, emit_row_pointer(target, pitch, index), count, vector)


@llvm_intrinsic(types.void, types.int64)
def clear_float64(builder: Any, address: Any) -> None:
    builder.store(DOUBLES([0] * LANES), emit_pointer(builder, address, DOUBLES), align=4)


@llvm_intrinsic(types.void, types.int64, VECTOR)
def add_float64(builder: Any, address: Any, vector: Any) -> None:
    """Add `vector` to the float64 vector at `address`."""
    target = emit_pointer(builder, address, DOUBLES)
    builder.store(builder.fadd(builder.load(target, align=4), builder.fpext(vector, DOUBLES)), target, align=4)


@llvm_intrinsic(VECTOR, types.int64)
def load_float64(builder: Any, address: Any) -> Any:
    """Return the float64 vector at `address`, rounded to float32."""
    return builder.fptrunc(builder.load(emit_pointer(builder, address, DOUBLES), align=4), FLOATS)


@llvm_intrinsic(types.float32, types.int64)
def load_scalar(builder: Any, address: Any) -> Any:
    return builder.load(emit_pointer(builder, address))


@llvm_intrinsic(types.void, types.int64, types.float32)
def store_scalar(builder: Any, address: Any, value: Any) -> None:
    builder.store(value, emit_pointer(builder, address))


@llvm_intrinsic(types.void, *[types.int64] * 5)
def copy_scalars(builder: Any, source: Any, source_step: Any, target: Any, target_step: Any, count: Any) -> None:
    """Copy `count` floats that are not adjacent, four at a time."""
    last, pointers = builder.sub(count, count.type(1)), [emit_pointer(builder, source), emit_pointer(builder, target)]

    def emit_copy(index: Any) -> None:
        value = builder.load(builder.gep(pointers[0], [builder.mul(index, source_step)]))
        builder.store(value, builder.gep(pointers[1], [builder.mul(index, target_step)]))

    with cgutils.for_range(builder, builder.lshr(count, count.type(2))) as loop:
        for offset in range(4):
            emit_copy(builder.add(builder.mul(loop.index, count.type(4)), count.type(offset)))
    with cgutils.for_range(builder, builder.and_(count, count.type(3))) as loop:
        emit_copy(builder.sub(last, loop.index))


@llvm_intrinsic(VECTOR, VECTOR, types.int64, VECTOR)
def fill_from(builder: Any, vector: Any, count: Any, filler: Any) -> Any:
    """Return the first `count` lanes of `vector`, and the remaining lanes of `filler`."""
    result = cgutils.alloca_once_value(builder, vector)
    with builder.if_then(builder.not_(_emit_is_full_vector(builder, count)), likely=False):
        builder.store(builder.select(_emit_lane_mask(builder, count), vector, filler), result)
    return builder.load(result)


def emit_sqrt(builder: Any, vector: Any) -> Any:
    return emit_call(builder, f"llvm.sqrt.v{vector.type.count}f32", vector.type, vector)


@llvm_intrinsic(types.boolean, VECTOR)
def any_nonzero(builder: Any, vector: Any) -> Any:
    """Return whether any lane is nonzero or NaN."""
    bits = builder.bitcast(builder.fcmp_unordered("!=", vector, FLOATS([0] * LANES)), ir.IntType(LANES))
    return builder.icmp_unsigned("!=", bits, bits.type(0))


def emit_prefetch(builder: Any, source: Any, is_write: bool = False) -> None:
    """Prefetch the cache line at `source`, which need not be a valid address.

    With `is_write`, other cores give up their copies. A store would otherwise wait for that, which is slow where cores
    share no cache.
    """
    emit_call(builder, "llvm.prefetch.p0", ir.VoidType(), source, INT(int(is_write)), INT(2), INT(1))


@llvm_intrinsic(types.void, types.int64)
def prefetch_for_write(builder: Any, address: Any) -> None:
    emit_prefetch(builder, emit_pointer(builder, address), is_write=True)


splat = llvm_intrinsic(VECTOR, types.float32)(emit_splat)
sqrt = llvm_intrinsic(VECTOR, VECTOR)(emit_sqrt)
fma = llvm_intrinsic(VECTOR, VECTOR, VECTOR, VECTOR)(emit_fma)


def _make_select(comparison: str) -> Any:
    def emit_select(builder: Any, left: Any, right: Any, if_true: Any, if_false: Any) -> Any:
        return builder.select(builder.fcmp_ordered(comparison, left, right), if_true, if_false)

    return llvm_intrinsic(VECTOR, VECTOR, VECTOR, VECTOR, VECTOR)(emit_select)


# where_less(a, b, if_true, if_false) is np.where(a < b, if_true, if_false), and so on. NaN compares false.
where_less, where_at_most, where_equal = map(_make_select, ("<", "<=", "=="))


def _define_operator(vector_type: Any, symbol: Any, instruction: str) -> None:
    type_callable(symbol)(lambda context: lambda a, b: vector_type if a == b == vector_type else None)
    lower_builtin(symbol, vector_type, vector_type)(
        lambda context, builder, signature, values: getattr(builder, instruction)(*values)
    )


def define_operators(vector_type: Any) -> None:
    """Give the Numba type `vector_type`, which is an LLVM vector of floats, the operators +, -, * and /."""
    instructions = {operator.add: "fadd", operator.sub: "fsub", operator.mul: "fmul", operator.truediv: "fdiv"}
    for symbol, instruction in instructions.items():
        _define_operator(vector_type, symbol, instruction)


define_operators(VECTOR)
