"""Merging the loads and the programs of a forward pass into one program, for a pass that runs no reference code."""

from collections.abc import Sequence
from typing import NamedTuple, cast

from ..backends.memory import NULL_OFFSET, ArrayView, BufferOffset, create_view
from ..backends.protocol import Program, StridedProgram
from ..graph.node import Value
from .layout import Layout
from .steps import ForwardStep, LoadValue, RunProgram


class KernelPass(NamedTuple):
    """`program` reads each of `sources` from a C-contiguous array. Their addresses come just before the final 0."""

    program: Program
    sources: list[Value]
    arena_size: int
    outputs: dict[Value, ArrayView]  # the stored tops that leave the span


def merge_kernel_steps(layout: Layout, steps: Sequence[ForwardStep]) -> KernelPass:
    """Return the pass that fills an arena as `steps` do, given the values that they load."""
    program = cast(StridedProgram, layout.device.create_program())
    sources = [step.value for step in steps if isinstance(step, LoadValue)]
    buffers = iter(range(NULL_OFFSET.buffer - len(sources), NULL_OFFSET.buffer))
    for step in steps:
        if isinstance(step, LoadValue):
            program.copy_strided(create_view(BufferOffset(next(buffers)), step.view.shape), step.view)
        elif isinstance(step, RunProgram):
            program.extend(step.program)
    arrays = layout.memory.arrays
    outputs = {value: arrays[value] for value in layout.span.outgoing if value in arrays and value not in sources}
    return KernelPass(program, sources, layout.memory.size, outputs)
