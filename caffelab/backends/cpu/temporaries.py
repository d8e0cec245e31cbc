"""Rewriting the calls of a pass that keeps only its outputs, so that they store less. The results keep their bits."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from ..memory import BufferOffset
from . import fused_expansion, narrow_groups
from .arguments import Input
from .convolution import ConvolveArguments, can_read_in_place
from .fused_combination import ConvolveAndCombineArguments, ConvolveAndCombineTwiceArguments
from .fusion import Fusion
from .instruction_table import Call
from .records import encode_record
from .simd import LANES

ReferenceCounter = Callable[[BufferOffset], int]  # See `StridedProgram.fuse_temporaries`.


def rewrite_calls(calls: list[Call], count_references: ReferenceCounter) -> list[Call]:
    result: list[Call] = []
    for call in _move_fusions_to_producers(calls, count_references):
        arguments = call.arguments
        product: Any = result[-1].arguments if result and not (call.concurrent or result[-1].concurrent) else None
        if fused_expansion.can_fuse(product, arguments) and count_references(arguments.x.address) == 2:
            arguments = fused_expansion.fuse_calls(product, arguments)
            call = call._replace(work=call.work + result.pop().work)
        elif isinstance(arguments, ConvolveAndCombineArguments | ConvolveAndCombineTwiceArguments):
            arguments = _combine_in_place(arguments, count_references)
        result.append(call._replace(arguments=arguments))
    return result


def _combine_in_place(arguments: Any, count_references: ReferenceCounter) -> Any:
    """Store each stage's result, if only the next stage reads it, where that stage then stores its own."""
    stages = list(arguments)
    for index in reversed(range(len(stages) - 1)):
        stage, reader = stages[index : index + 2]
        if count_references(stage.y.address) == 2 and not (stage.y.accumulate or reader.y.accumulate):
            location = {"address": reader.y.address, "pitch": reader.y.pitch}
            term = "x" if reader.x.address == stage.y.address else "operand"
            stages[index] = stage._replace(y=stage.y._replace(**location))
            stages[index + 1] = reader._replace(**{term: getattr(reader, term)._replace(**location)})
    return arguments._make(stages)


def _move_fusions_to_producers(calls: list[Call], count_references: ReferenceCounter) -> list[Call]:
    """If all the readers of a narrow-group convolution apply one fused operation, store its result instead.

    A squeeze-excitation block then evaluates its activation once, and a 1×1 convolution need not copy its input.
    """
    readers: dict[BufferOffset, list[Input]] = defaultdict(list)
    for call in calls:
        for x in _list_inputs(call.arguments):
            readers[x.address].append(x)
    result, fused_addresses = [], set[BufferOffset]()
    for call in calls:
        arguments = _remove_fusions(call.arguments, fused_addresses)
        if isinstance(arguments, narrow_groups.ConvolveArguments):
            inputs = readers[arguments.y.address]
            if len(inputs) == count_references(arguments.y.address) - 1 and _can_store_fused(arguments, inputs):
                arguments = arguments._replace(output_fusion=inputs[0].fusion)
                fused_addresses.add(arguments.y.address)
        result.append(call._replace(arguments=arguments))
    return result


def _can_store_fused(producer: narrow_groups.ConvolveArguments, readers: list[Input]) -> bool:
    y, channels = producer.y, producer.grid.column_count
    if not readers or not readers[0].fusion.pitch or y.accumulate or y.factor != 1 or channels % LANES:
        return False
    fusion = encode_record(readers[0].fusion)  # Bytes compare equal even if `clip_max` is NaN.
    return all((x.pitch, x.channels, encode_record(x.fusion)) == (y.pitch, channels, fusion) for x in readers)


def _list_inputs(record: Any) -> Iterator[Input]:
    if isinstance(record, Input):
        yield record
    elif isinstance(record, tuple):
        for field in record:
            yield from _list_inputs(field)


def _remove_fusions(record: Any, addresses: set[BufferOffset]) -> Any:
    """Return `record` with no fused operation on the inputs at `addresses`."""
    if not any(x.address in addresses for x in _list_inputs(record)):
        return record
    if isinstance(record, Input):
        return record._replace(fusion=Fusion())
    record = record._make(_remove_fusions(field, addresses) for field in record)
    return record._replace(is_in_place=can_read_in_place(record.x)) if isinstance(record, ConvolveArguments) else record
