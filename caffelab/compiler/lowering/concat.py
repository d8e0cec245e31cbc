"""Lowering Concat. Along the channel axis, only the bottoms that are not stored inside the top are copied."""

from functools import cached_property
from itertools import accumulate, pairwise

from ...backends.memory import ArrayView
from ...backends.operands import KernelInput, KernelOutput
from ...graph.node import Value
from ...layer_types.routing import Concat
from ..builders import BackwardBuilder, Builder, ForwardBuilder
from ..fusion_plan import ChannelSlice
from ..memory_plan import MemoryPlan
from .rule import ANY_RANK, LoweringRule, register_lowering


@register_lowering(Concat)
class ConcatLowering(LoweringRule[Concat]):
    supported_ranks = ANY_RANK
    shares_layout = True
    accepts_copies = backward_reads_top = False

    def needs_strided_kernels(self) -> bool:
        return self.layer.axis % len(self.top_shape) != 1

    @cached_property
    def _axis(self) -> int:
        return self.layer.axis % len(self.top_shape) - len(self.top_shape)

    def supports_axis(self, axis: int) -> bool:
        self._is_along_channels = axis == self._axis
        return True

    def accepts_view(self, view: ArrayView, channel_axis: int) -> bool:
        return True

    def list_slices(self) -> list[tuple[Value, ChannelSlice]]:
        """Return each bottom with its slice of the top, or nothing if the axis is not that of the channels."""
        pairs = zip(self.node.bottoms, self._list_ranges()) if self._is_along_channels else ()
        return [(bottom, ChannelSlice(self.top, indices.start)) for bottom, indices in pairs]

    def is_view(self, memory: MemoryPlan) -> bool:
        return not self._list_copies(memory)

    def emit_forward(self, builder: ForwardBuilder) -> None:
        for bottom, target in self._list_copies(builder.memory):
            self._emit_copy(builder, builder.memory.arrays[bottom], target, False)

    def emit_backward(self, builder: BackwardBuilder) -> None:
        for bottom, target in self._list_copies(builder.memory):
            self._emit_copy(builder, builder.map_to_diff(self.top, target), *builder.acquire_diff(bottom))

    def _list_ranges(self) -> list[range]:
        bounds = accumulate((shape[self._axis] for shape in self.bottom_shapes), initial=0)
        return [range(start, stop) for start, stop in pairwise(bounds)]

    def _list_copies(self, memory: MemoryPlan) -> list[tuple[Value, ArrayView]]:
        """Return each bottom that `memory` stores outside its part of the top, with that part."""
        top = memory.arrays[self.top]
        parts = zip(self.node.bottoms, (top.slice_axis(self._axis, indices) for indices in self._list_ranges()))
        return [(bottom, part) for bottom, part in parts if part != memory.arrays[bottom]]

    def _emit_copy(self, builder: Builder, source: ArrayView, target: ArrayView, accumulate: bool) -> None:
        if builder.device.has_strided_kernels:
            builder.strided_program.copy_strided(source, target, accumulate)
        else:
            x, y = source.as_tensor(self._axis), target.as_tensor(self._axis)
            assert x and y
            builder.program.copy(KernelInput(x), KernelOutput(y, accumulate))
