"""Moving a forward pass into a small arena, in which each block's memory is reused after its last kernel.

Lifetimes come from the addresses in the compiled program, so they hold for any fusion.
"""

from typing import cast

import numpy as np

from ..arrays import Array
from ..backends.memory import ArrayView, BufferOffset
from ..backends.protocol import StridedProgram
from .kernel_pass import KernelPass
from .layout import Layout
from .memory_plan import DATA_BUFFER

MIN_SAVED_SIZE = 1 << 19  # floats. A smaller saving makes no difference to the cache.


def compact_kernel_pass(layout: Layout, original: KernelPass) -> KernelPass | None:
    """Return a pass that computes the same bits but keeps only its outputs, or None if that saves little memory."""
    if original.arena_size < MIN_SAVED_SIZE:
        return None
    (starts, sizes), program = _list_blocks(layout), cast(StridedProgram, original.program)

    def find_block(offset: Array | int) -> Array:
        return np.asarray(starts.searchsorted(offset, "right") - 1)

    output_blocks = find_block(np.array([view.start.offset for view in original.outputs.values()]))
    reference_counts = np.bincount(find_block(program.list_references(DATA_BUFFER)[0]), minlength=len(starts))
    reference_counts[output_blocks] = 0
    program = program.fuse_temporaries(lambda start: int(reference_counts[find_block(start.offset)]))
    offsets, stages = program.list_references(DATA_BUFFER)
    blocks, end_stage = find_block(offsets), stages.max(initial=0) + 1
    first_stages, last_stages = np.full(len(starts), end_stage), np.full(len(starts), -1)
    np.minimum.at(first_stages, blocks, stages)
    np.maximum.at(last_stages, blocks, stages)
    last_stages[output_blocks] = end_stage
    new_starts, size = _assign_offsets(sizes, first_stages, last_stages)
    if original.arena_size - size < MIN_SAVED_SIZE:
        return None
    shifts = new_starts - starts

    def relocate(view: ArrayView) -> ArrayView:
        offset = view.start.offset
        return view._replace(start=BufferOffset(DATA_BUFFER, offset + int(shifts[find_block(offset)])))

    outputs = {value: relocate(view) for value, view in original.outputs.items()}
    return KernelPass(program.relocate(DATA_BUFFER, offsets + shifts[blocks]), original.sources, size, outputs)


def _list_blocks(layout: Layout) -> tuple[Array, Array]:
    """Return the start and the size of each reservation in the arena, and of the scratch region after them."""
    starts = np.unique([*layout.memory.allocator.starts, layout.memory.allocator.size])
    return starts, np.diff(starts, append=layout.memory.size)


def _assign_offsets(sizes: Array, first_stages: Array, last_stages: Array) -> tuple[Array, int]:
    """Give each used block the lowest offset that is free from its first to its last stage. Return the total too."""
    offsets, total = np.zeros_like(sizes), 0
    live_ranges: list[tuple[int, int, int]] = []  # the start, the stop and the last stage
    for block in np.argsort(first_stages, kind="stable"):
        if first_stages[block] > last_stages[block]:
            continue
        live_ranges, offset = sorted(entry for entry in live_ranges if entry[2] >= first_stages[block]), 0
        for start, stop, _ in live_ranges:
            if start - offset >= sizes[block]:
                break
            offset = stop
        live_ranges.append((offset, offset + int(sizes[block]), int(last_stages[block])))
        offsets[block], total = offset, max(total, offset + int(sizes[block]))
    return offsets, total
