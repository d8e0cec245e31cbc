"""Lowering resizing and separable averaging to one filter for each spatial axis."""

from math import prod

import numpy as np

from ...arrays import Array, Shape
from ...backends.memory import CACHE_LINE_FLOATS, ArenaAllocator, TensorView, create_view, get_tensor_shape
from ...backends.operands import AxisTable, KernelOutput
from ...backends.summation import MAX_FLOAT32_TERMS
from ...graph.node import Value
from ...layer_types.axis_filters import AxisFilter
from ...layer_types.nd_pooling import AdaptivePool, AveragePool, SeparablePooling
from ...layer_types.resize import Resize
from ..builders import BackwardBuilder, Builder, ForwardBuilder
from ..constants import PackingKey
from ..memory_plan import MemoryPlan
from .rule import LoweringRule, register_lowering

_MAX_LENGTH = 1 << 24  # Indices are stored as float32.


def _decode_table(table: bytes) -> Array:
    return np.frombuffer(table, np.float32)


@register_lowering(Resize, AdaptivePool, AveragePool)
class ResamplingLowering(LoweringRule[Resize | SeparablePooling]):
    supported_ranks = (3, 4, 5)
    backward_reads_top = False

    def needs_strided_kernels(self) -> bool:
        return True

    def is_applicable(self) -> bool:
        layer, bottom, top = self.layer, self.bottom_shapes[0], self.top_shape
        if layer.coordinates == "TF_CROP_AND_RESIZE" if isinstance(layer, Resize) else layer.method != "AVE":
            return False
        filters = layer.get_filters(bottom)
        # The last axis goes first, so that the largest pass works on whole lines.
        self._filters = sorted(filters.items(), reverse=True)
        tap_counts = (part.weights.shape[1] for item in filters.values() for part in (item, item.adjoint))
        is_small = max(tap_counts, default=0) <= MAX_FLOAT32_TERMS and max(bottom + top) < _MAX_LENGTH
        return is_small and min(filters, default=0) >= 2

    def get_channel_axes(self) -> dict[Value, int]:
        return {self.node.bottoms[0]: 1 - len(self.top_shape), self.top: self._get_top_axis()}

    def reserve_workspace(self, memory: MemoryPlan) -> None:
        batch, channels, *size = map(max, self.bottom_shapes[0], self.top_shape)
        row_count = batch * prod(size[:-1]) * max(size[-1], channels) + 1  # in either layout
        memory.request_scratch(len(self._filters) * (batch * channels * prod(size) + row_count * CACHE_LINE_FLOATS))

    def emit_forward(self, builder: ForwardBuilder) -> None:
        x, y = builder.memory.tensors[self.node.bottoms[0]], builder.get_output(self.top)
        passes = list(zip(self._filters, self._list_channel_axes()))
        _emit_filters(builder, passes, x, self.bottom_shapes[0], y, builder.memory.create_scratch_allocator())

    def emit_backward(self, builder: BackwardBuilder) -> None:
        adjoints = [(axis, axis_filter.adjoint) for axis, axis_filter in self._filters]
        passes = list(zip(adjoints, self._list_channel_axes()))[::-1]
        with builder.write_gradient(self.node.bottoms[0]) as dx:
            _emit_filters(builder, passes, builder.get_diff(self.top), self.top_shape, dx, builder.workspace)

    def _get_top_axis(self) -> int:
        """An enlarged output of the net is stored in the order in which it is returned, so less is transposed."""
        is_enlarged = len(self._filters) > 1 and self._filters[-1][1].input_length < len(self._filters[-1][1].indices)
        return -1 if is_enlarged and not self.top.consumers else 1 - len(self.top_shape)

    def _list_channel_axes(self) -> list[int]:
        """Return the contiguous axis of each filter's input and output."""
        return [1 - len(self.top_shape)] * (len(self._filters) - 1) + [self._get_top_axis()]


def _emit_filters(
    builder: Builder,
    passes: list[tuple[tuple[int, AxisFilter], int]],
    x: TensorView,
    shape: Shape,
    y: KernelOutput,
    allocator: ArenaAllocator,
) -> None:
    """Apply each filter of `passes` along its axis to `x`, whose own shape is `shape`. The last one writes `y`."""
    program, x_axis = builder.strided_program, passes[0][1]
    for count, ((axis, axis_filter), channel_axis) in enumerate(passes, 1):
        if channel_axis != x_axis:
            source, x_axis = create_view(x.start, shape, x_axis, x.pitch), channel_axis
            x = allocator.reserve_tensor(get_tensor_shape(shape, x_axis))
            program.copy_strided(source, create_view(x.start, shape, x_axis, x.pitch))
        shape = (*shape[:axis], len(axis_filter.indices), *shape[axis + 1 :])
        output = y if count == len(passes) else KernelOutput(allocator.reserve_tensor(get_tensor_shape(shape, x_axis)))
        entries = np.stack([axis_filter.indices, axis_filter.weights], axis=-1).astype(np.float32)
        start = builder.constants.add_constant(PackingKey(_decode_table, (entries.tobytes(),), (), builder.device))
        table = AxisTable(start, axis_filter.input_length, *entries.shape[:2])
        program.resample(x, table, prod(shape[axis + 1 : -1 if x_axis == -1 else None]), output)
        x = output.tensor
