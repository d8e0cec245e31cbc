"""Lowering the layers that only move elements. A top is a view of its bottom if it can be, and otherwise a copy."""

from abc import abstractmethod
from collections.abc import Container, Mapping, Sequence
from itertools import pairwise, product
from math import prod

import numpy as np

from ...arrays import Array
from ...backends.memory import ArenaAllocator, ArrayView, create_view
from ...graph.node import Node, Value
from ...layer_types.base import ArrayLayer
from ...layer_types.batch import FixedBatch, FixedSize, RepeatBatch
from ...layer_types.constants import Constant
from ...layer_types.copying import BlockRearrangement, DepthToSpace, Identity, SpaceToDepth
from ...layer_types.dropout import Dropout
from ...layer_types.forks.rearranging import Permute, ShuffleChannel
from ...layer_types.routing import ParameterLayer, Slice, Split
from ...layer_types.shaping import Flatten, Reshape
from ...layer_types.slicing import Pad, Roll, StridedSlice
from ..builders import BackwardBuilder, ForwardBuilder
from ..constants import PackingKey
from ..memory_plan import MemoryPlan
from .rule import ANY_RANK, LoweringRule, register_lowering

Piece = tuple[ArrayView, ArrayView]  # part of the bottom, and the part of a top that has the same elements
_MAX_PAD_PIECES, _MAX_COPIED_MARGIN = 64, 1024


class StridedLowering[Layer: ArrayLayer](LoweringRule[Layer]):
    """A rule that works on its values in any layout."""

    supported_ranks = ANY_RANK
    accepts_copies = backward_reads_top = False

    def needs_strided_kernels(self) -> bool:
        return True

    def get_channel_axes(self) -> dict[Value, int]:
        return {}

    def accepts_view(self, view: ArrayView, channel_axis: int) -> bool:
        return True


@register_lowering(ParameterLayer, Constant)
class ParameterLowering(StridedLowering[ArrayLayer]):
    def is_worthwhile(self, lowered_nodes: Container[Node]) -> bool:
        return any(consumer in lowered_nodes for consumer in self.top.consumers)

    def emit_forward(self, builder: ForwardBuilder) -> None:
        source = create_view(builder.pack_parameter(self.node.slots[0]), self.top_shape)
        builder.strided_program.copy_strided(source, builder.memory.arrays[self.top])

    def emit_backward(self, builder: BackwardBuilder) -> None:
        if any(builder.get_param_gradient_flags(self.node)):
            target = create_view(builder.reserve_param_diff(self.node, self.node.slots[0]), self.top_shape)
            builder.strided_program.copy_strided(builder.get_diff_view(self.top), target, accumulate=True)


@register_lowering(RepeatBatch)
class RepeatBatchLowering(StridedLowering[RepeatBatch]):
    skips_unneeded_gradients = True

    def emit_forward(self, builder: ForwardBuilder) -> None:
        for target in self._split_copies(builder.memory.arrays[self.top]):
            builder.strided_program.copy_strided(builder.memory.arrays[self.node.bottoms[0]], target)

    def emit_backward(self, builder: BackwardBuilder) -> None:
        if builder.bottom_gradient_flags[self.node][0]:
            for source in self._split_copies(builder.get_diff_view(self.top)):
                builder.strided_program.copy_strided(source, *builder.acquire_diff(self.node.bottoms[0]))

    def _split_copies(self, top: ArrayView) -> list[ArrayView]:
        axis = self.layer.param.axis
        bounds = range(0, top.shape[axis] + 1, self.bottom_shapes[0][axis])
        return [top.slice_axis(axis, range(start, stop)) for start, stop in pairwise(bounds)]


class RearrangementLowering[Layer: ArrayLayer](StridedLowering[Layer]):
    """A layer with one bottom. If a top repeats an element of it, that top has all its elements."""

    def is_worthwhile(self, lowered_nodes: Container[Node]) -> bool:
        """After reference code, NumPy's own view costs less than a copy into the arena.

        An input that reaches a kernel is copied anyway, and a pass with no reference code repeats faster.
        """
        producer = self.node.bottoms[0].producer
        consumers = (consumer for top in self.node.tops for consumer in top.consumers)
        return producer in lowered_nodes or (producer.is_input and any(node in lowered_nodes for node in consumers))

    @abstractmethod
    def list_pieces(self, bottom: ArrayView, top: ArrayView, top_index: int) -> list[Piece]:
        """Return the pieces of the top at `top_index`, given the views of the bottom and of that top."""

    def list_copies(self, memory: MemoryPlan) -> list[tuple[Value, list[Piece]]]:
        """Return each top that has its own memory, with its pieces."""
        bottom = memory.arrays[self.node.bottoms[0]]
        return [
            (top, self.list_pieces(bottom, memory.arrays[top], index))
            for index, top in enumerate(self.node.tops)
            if top not in memory.aliases
        ]

    def is_view(self, memory: MemoryPlan) -> bool:
        return memory.aliases.keys() >= set(self.node.tops)

    def emit_forward(self, builder: ForwardBuilder) -> None:
        for _, pieces in self.list_copies(builder.memory):
            for source, target in pieces:
                builder.strided_program.copy_strided(source, target)

    def emit_backward(self, builder: BackwardBuilder) -> None:
        bottom = self.node.bottoms[0]
        for top, pieces in self.list_copies(builder.memory):
            if top in builder.reached_values:
                accumulate = builder.acquire_diff(bottom, sum(prod(source.shape) for source, _ in pieces)).accumulate
                for source, target in pieces:
                    dy, dx = builder.map_to_diff(top, target), builder.map_to_diff(bottom, source)
                    builder.strided_program.copy_strided(dy, dx, accumulate)


class ViewLowering[Layer: ArrayLayer](RearrangementLowering[Layer]):
    """A layer whose tops are strided views. One is copied only if a consumer cannot work with its strides."""

    supports_many_tops = True

    def list_pieces(self, bottom: ArrayView, top: ArrayView, top_index: int) -> list[Piece]:
        source = self.get_top_view(bottom, top_index)
        assert source
        return [(source, top)]


@register_lowering(Dropout, FixedBatch, FixedSize, Identity, Split)
class IdentityLowering(ViewLowering[ArrayLayer]):
    shares_layout = True

    def is_applicable(self) -> bool:
        return not isinstance(self.layer, Dropout) or (self.layer.param.scale_train and not self.layer.is_stochastic)

    def get_top_view(self, bottom: ArrayView, top_index: int) -> ArrayView:
        return bottom


@register_lowering(Permute)
class PermuteLowering(ViewLowering[Permute]):
    def get_top_view(self, bottom: ArrayView, top_index: int) -> ArrayView:
        return bottom.permute(self.layer.get_axis_order(bottom.shape))


@register_lowering(Slice)
class SliceLowering(ViewLowering[Slice]):
    def get_top_view(self, bottom: ArrayView, top_index: int) -> ArrayView:
        return bottom.slice_axis(self.layer.axis, range(*self.layer.get_bounds(bottom.shape)[top_index:][:2]))


@register_lowering(StridedSlice)
class StridedSliceLowering(ViewLowering[StridedSlice]):
    def is_applicable(self) -> bool:
        return all(part.step > 0 for part in self.layer.param.range)

    def get_top_view(self, bottom: ArrayView, top_index: int) -> ArrayView:
        for axis, part in reversed(list(enumerate(self.layer.get_index(bottom.shape)))):
            indices = range(bottom.shape[axis])[part]
            bottom = bottom.slice_axis(axis, indices) if isinstance(indices, range) else bottom.select(axis, indices)
        return bottom


@register_lowering(Reshape, Flatten)
class ReshapeLowering(ViewLowering[ArrayLayer]):
    """If neither value's strides fit the other's shape, the elements pass through a contiguous array."""

    def get_top_view(self, bottom: ArrayView, top_index: int) -> ArrayView | None:
        return bottom.reshape(self.top_shape)

    def list_pieces(self, bottom: ArrayView, top: ArrayView, top_index: int) -> list[Piece]:
        source, target = bottom.reshape(top.shape), top.reshape(bottom.shape)
        return [(source, top)] if source else [(bottom, target)] if target else []

    def reserve_workspace(self, memory: MemoryPlan) -> None:
        self._needs_intermediate = self.top in memory.arrays and self.list_copies(memory) == [(self.top, [])]
        if self._needs_intermediate:
            memory.request_scratch(prod(self.top_shape))

    def emit_forward(self, builder: ForwardBuilder) -> None:
        super().emit_forward(builder)
        if self._needs_intermediate:
            source, target = (builder.memory.arrays[value] for value in (self.node.bottoms[0], self.top))
            _copy_reshaped(builder, source, target, False, builder.memory.create_scratch_allocator())

    def emit_backward(self, builder: BackwardBuilder) -> None:
        if self._needs_intermediate:
            target, accumulate = builder.acquire_diff(self.node.bottoms[0])
            _copy_reshaped(builder, builder.get_diff_view(self.top), target, accumulate, builder.workspace)
        else:
            super().emit_backward(builder)


def _copy_reshaped(
    builder: ForwardBuilder | BackwardBuilder,
    source: ArrayView,
    target: ArrayView,
    accumulate: bool,
    allocator: ArenaAllocator,
) -> None:
    start = allocator.reserve(prod(source.shape))
    builder.strided_program.copy_strided(source, create_view(start, source.shape))
    builder.strided_program.copy_strided(create_view(start, target.shape), target, accumulate)


@register_lowering(Roll)
class RollLowering(RearrangementLowering[Roll]):
    shares_layout = True

    def list_pieces(self, bottom: ArrayView, top: ArrayView, top_index: int) -> list[Piece]:
        shifts = self.layer.get_shifts(bottom.shape)
        return _slice_pieces(
            bottom, top, {axis: _split_rolled_axis(bottom.shape[axis], shifts[axis]) for axis in shifts}
        )


def _slice_pieces(bottom: ArrayView, top: ArrayView, runs: Mapping[int, Sequence[tuple[range, range]]]) -> list[Piece]:
    """Return a piece for each choice of one of the `runs` of each axis. A run is its source and target indices."""
    pieces = []
    for choices in product(*runs.values()):
        source, target = bottom, top
        for axis, (source_range, target_range) in zip(runs, choices):
            source, target = source.slice_axis(axis, source_range), target.slice_axis(axis, target_range)
        pieces.append((source, target))
    return pieces


def _split_rolled_axis(length: int, shift: int) -> Sequence[tuple[range, range]]:
    """Return the source and the target indices of each part of an axis that moves as one."""
    ranges = [range(*bounds) for bounds in pairwise([0, -shift % length, length]) if bounds[0] < bounds[1]]
    return [(part, range(start := (part.start + shift) % length, start + len(part))) for part in ranges]


@register_lowering(Pad)
class PadLowering(RearrangementLowering[Pad]):
    """Padding with a constant, or with runs of the bottom's own elements."""

    shares_layout = True

    def is_applicable(self) -> bool:
        layer, shape = self.layer, self.bottom_shapes[0]
        is_constant, is_cropped = layer.mode == "constant", min(map(min, layer.get_pads(shape))) < 0
        if is_cropped and not is_constant:
            return False
        self._runs = []
        for length, crop, (begin, end) in zip(shape, *layer.split_pads(shape)):
            kept = range(length)[crop]
            if is_constant or not begin + end:
                self._runs.append([(kept, range(begin, begin + len(kept)))] if kept else [])
            elif begin + end > _MAX_COPIED_MARGIN:
                return False
            else:
                self._runs.append(_split_runs(layer.find_source_indices(len(kept), (begin, end))))
        return 0 < prod(map(len, self._runs)) <= _MAX_PAD_PIECES

    def list_pieces(self, bottom: ArrayView, top: ArrayView, top_index: int) -> list[Piece]:
        return _slice_pieces(bottom, top, dict(enumerate(self._runs)))

    def emit_forward(self, builder: ForwardBuilder) -> None:
        if self.layer.mode == "constant" and self.layer.param.value:
            key = PackingKey(np.array, ((self.layer.param.value,),), (), builder.device)
            source = create_view(builder.constants.add_constant(key), (1,)).broadcast_to(self.top_shape)
            builder.strided_program.copy_strided(source, builder.memory.arrays[self.top])
        elif self.layer.mode == "constant":
            builder.program.fill_zeros(builder.memory.tensors[self.top])
        super().emit_forward(builder)


def _split_runs(source_indices: Array) -> list[tuple[range, range]]:
    """Return the source and the target indices of each run of adjacent sources, ascending or descending."""
    sources, runs, start = source_indices.tolist(), [], 0
    while start < len(sources):
        step, stop = -1 if sources[start + 1 : start + 2] == [sources[start] - 1] else 1, start + 1
        while stop < len(sources) and sources[stop] == sources[stop - 1] + step:
            stop += 1
        runs.append((range(sources[start], sources[stop - 1] + step, step), range(start, stop)))
        start = stop
    return runs


@register_lowering(ShuffleChannel)
class ShuffleChannelLowering(RearrangementLowering[ShuffleChannel]):
    shares_layout = True

    def list_pieces(self, bottom: ArrayView, top: ArrayView, top_index: int) -> list[Piece]:
        groups, channels = self.layer.param.group, bottom.shape[1]
        group_size = channels // groups
        return [
            (
                bottom.slice_axis(1, range(group * group_size, (group + 1) * group_size)),
                top.slice_axis(1, range(group, channels, groups)),
            )
            for group in range(groups)
        ]


@register_lowering(DepthToSpace, SpaceToDepth)
class BlockRearrangementLowering(RearrangementLowering[BlockRearrangement]):
    supported_ranks = range(4, 5)
    shares_layout = True

    def list_pieces(self, bottom: ArrayView, top: ArrayView, top_index: int) -> list[Piece]:
        shape, order = self.layer.get_permutation(bottom.shape, self.layer.is_to_space)
        source, target = bottom.reshape(shape), top.reshape(tuple(shape[axis] for axis in order))
        assert source and target  # Both only split axes.
        return [(source.permute(order), target)]
