"""Assigning offsets to the diffs of a backward pass: either all are kept, or their memory is reused."""

from bisect import insort
from collections.abc import Iterable
from math import inf

from ..backends.memory import ArenaAllocator, BufferOffset, TensorView
from ..graph.node import Value
from ..graph.span import Span
from .memory_plan import DIFF_BUFFER, REUSED_DIFF_BUFFER, MemoryPlan


class DiffMemory:
    """Gives each diff the offset in DIFF_BUFFER that its value has in the data arena."""

    def __init__(self, memory: MemoryPlan) -> None:
        self._memory = memory
        self.initialized_owners: set[Value] = set()  # those whose diff holds at least one gradient

    def get_tensor(self, owner: Value) -> TensorView:
        """Return the memory of the diffs of all the values that lie in `owner`."""
        block = self._memory.blocks[owner]
        return block._replace(start=BufferOffset(DIFF_BUFFER, block.start.offset))


class ReusedDiffMemory(DiffMemory):
    """Allocates a diff in REUSED_DIFF_BUFFER when it is first addressed. `size` is the size that the buffer needs."""

    def __init__(self, memory: MemoryPlan, span: Span) -> None:
        super().__init__(memory)
        self.size = self.live_size = self.allocated_size = 0  # The last is the total of all allocations.
        self.live_tensors: dict[Value, TensorView] = {}
        self._live_ranges: list[tuple[int, int]] = []  # sorted
        # For each owner, the index of the last node of the pass that reads its diff.
        self._last_readers: dict[Value, float] = {}
        for value, owner in memory.owners.items():
            index = value.producer.index if value.producer.index in span.indices else -inf
            self._last_readers[owner] = min(index, self._last_readers.get(owner, inf))
        self._freed_owners: set[Value] = set()

    def get_tensor(self, owner: Value) -> TensorView:
        if owner not in self.live_tensors:
            assert owner not in self._freed_owners, f"The diff of {owner.name!r} is addressed after its producer."
            block, offset = self._memory.blocks[owner], 0
            size = _get_aligned_size(block)
            for start, stop in self._live_ranges:  # First fit.
                if offset + size <= start:
                    break
                offset = stop
            insort(self._live_ranges, (offset, offset + size))
            self.live_tensors[owner] = block._replace(start=BufferOffset(REUSED_DIFF_BUFFER, offset))
            self.size = max(self.size, offset + size)
            self.live_size, self.allocated_size = self.live_size + size, self.allocated_size + size
        return self.live_tensors[owner]

    def free_dead_diffs(self, node_index: int) -> Iterable[Value]:
        """Free the diffs that no node before `node_index` reads, and return their owners."""
        owners = [owner for owner in self.live_tensors if self._last_readers[owner] >= node_index]
        for owner in owners:
            tensor = self.live_tensors.pop(owner)
            offset, size = tensor.start.offset, _get_aligned_size(tensor)
            self._live_ranges.remove((offset, offset + size))
            self.live_size -= size
        self._freed_owners.update(owners)
        return owners


def _get_aligned_size(tensor: TensorView) -> int:
    allocator = ArenaAllocator(REUSED_DIFF_BUFFER)
    allocator.reserve(tensor.pixel_count * tensor.pitch)
    return allocator.size
