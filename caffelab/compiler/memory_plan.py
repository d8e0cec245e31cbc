"""Assigning arena offsets to the values that kernels load and store."""

from collections import ChainMap
from collections.abc import Mapping, MutableMapping
from copy import copy
from math import ceil
from typing import NamedTuple, Protocol

from ..arrays import Shape
from ..backends.memory import ArenaAllocator, ArrayView, BufferOffset, TensorView, create_view, get_tensor_shape
from ..backends.operands import COEFFICIENT_ROW_COUNT, MOMENT_BLOCK_ROWS
from ..graph.node import Node, Shapes, Value
from .fusion_plan import FusionPlan

# The indices of the buffers that programs address. Each constant is a further buffer.
DATA_BUFFER, DIFF_BUFFER, PARAM_DIFF_BUFFER, WORKSPACE_BUFFER, REUSED_DIFF_BUFFER, FIRST_CONSTANT_BUFFER = range(6)


class TopArrangement(NamedTuple):
    """A top is stored so that permuting it by `axis_order`, and reshaping that, gives the rows of `shape`."""

    axis_order: tuple[int, ...]
    shape: Shape


class ValueCopy(NamedTuple):
    """A second copy of a value in the arena, as a matrix and in the value's own shape."""

    tensor: TensorView
    view: ArrayView


class AliasingRule(Protocol):
    """What memory planning asks of a lowering rule."""

    top_arrangement: TopArrangement | None

    def get_top_view(self, bottom: ArrayView, top_index: int) -> ArrayView | None: ...

    def accepts_view(self, view: ArrayView, channel_axis: int) -> bool: ...


class MemoryPlan:
    """The contents of the data arena for the nodes in `rules`.

    Rules reserve memory that must last from forward to backward with `allocator`, and other memory with
    `request_scratch`.
    """

    def __init__(
        self, rules: Mapping[Node, AliasingRule], shapes: Shapes, channel_axes: Mapping[Value, int], fusion: FusionPlan
    ) -> None:
        self._shapes, self.channel_axes = shapes, channel_axes
        self._scratch = ArenaAllocator(DATA_BUFFER)
        self.allocator = ArenaAllocator(DATA_BUFFER)
        self.arrays: MutableMapping[Value, ArrayView] = {}  # every stored value
        self.tensors: MutableMapping[Value, TensorView] = {}  # the same as matrices, except for views that are not one
        self.owners: dict[Value, Value] = {}  # the outermost value that each one lies in, or itself
        self.blocks: dict[Value, TensorView] = {}  # the memory of each owner
        self.aliases: dict[Value, Value] = {}  # the tops that are views, each with its bottom, in graph order
        for value, (parent, first_channel) in fusion.slices.items():
            self._reserve_value(parent)
            tensor = self.tensors[parent].slice_channels(first_channel, shapes[value][channel_axes[value]])
            self._add_tensor(value, tensor, self.owners[parent])
        for node in rules:
            for value in node.bottoms:
                if value not in fusion.unstored:
                    self._reserve_value(value)
            for index, value in enumerate(node.tops):
                if value in fusion.unstored or self._try_alias(node, index, rules):
                    continue
                if (arrangement := rules[node].top_arrangement) and value not in self.arrays:
                    self._reserve_arranged(value, arrangement)
                self._reserve_value(value)
        # The coefficients of each fused operation that depends on the batch's statistics, by its last node.
        self.batch_statistics = {
            node: self._reserve_statistics(self.tensors[fused.source])
            for node, fused in fusion.elementwise.items()
            if fused.batch_norm
        }

    @property
    def size(self) -> int:
        """The arena's size in floats."""
        return self.allocator.size + self._scratch.size

    def request_scratch(self, count: int) -> None:
        """Make the scratch region hold at least `count` floats. All nodes share it in a forward pass."""
        with self._scratch.reuse_memory():
            self._scratch.reserve(count)

    def create_scratch_allocator(self) -> ArenaAllocator:
        """Return an allocator at the start of the scratch region, which follows all reservations."""
        return ArenaAllocator(DATA_BUFFER, self.allocator.size)

    def substitute_copies(self, copies: Mapping[Value, ValueCopy]) -> "MemoryPlan":
        """Return a plan in which values are stored in their `copies`. It shares this one's reservations."""
        other = copy(self)
        other.tensors = ChainMap({value: entry.tensor for value, entry in copies.items()}, self.tensors)
        other.arrays = ChainMap({value: entry.view for value, entry in copies.items()}, self.arrays)
        return other

    def relocate[View: (ArrayView, TensorView)](self, value: Value, part: View, block: TensorView) -> View:
        """Return where `part` of `value` lies in `block`, which has the arrangement of the memory of its owner."""
        offset = part.start.offset - self.blocks[self.owners[value]].start.offset
        return part._replace(start=block.start.offset_by(offset))

    def _try_alias(self, node: Node, top_index: int, rules: Mapping[Node, AliasingRule]) -> bool:
        """Make the top a view of the bottom, if it is one, and if each consumer accepts that."""
        top, bottom = node.tops[top_index], node.bottoms[0] if node.bottoms else None
        if top in self.arrays or bottom is None or bottom not in self.arrays:
            return False
        view, axis = rules[node].get_top_view(self.arrays[bottom], top_index), self.channel_axes[top]
        if not view or not all(rules[user].accepts_view(view, axis) for user in top.consumers if user in rules):
            return False
        self.arrays[top], self.owners[top], self.aliases[top] = view, self.owners[bottom], bottom
        if tensor := view.as_tensor(axis):
            self.tensors[top] = tensor
        return True

    def _reserve_value(self, value: Value) -> None:
        if value not in self.arrays:
            shape = get_tensor_shape(self._shapes[value], self.channel_axes[value])
            self.blocks[value] = self.allocator.reserve_tensor(shape)
            self._add_tensor(value, self.blocks[value], value)

    def _reserve_arranged(self, value: Value, arrangement: TopArrangement) -> None:
        (order, shape), own_shape = arrangement, self._shapes[value]
        block = self.blocks[value] = self.allocator.reserve_tensor(get_tensor_shape(shape, -1))
        permuted_shape = tuple(own_shape[axis] for axis in order)
        view = create_view(block.start, shape, -1, block.pitch).reshape(permuted_shape)
        if view is None:  # The padding of the rows does not fit the permuted shape.
            block = self.blocks[value] = block._replace(pitch=block.channels)
            view = create_view(block.start, permuted_shape)
        self.arrays[value] = view.permute([order.index(axis) for axis in range(len(order))])
        self.owners[value] = value

    def _add_tensor(self, value: Value, tensor: TensorView, owner: Value) -> None:
        self.tensors[value], self.owners[value] = tensor, owner
        self.arrays[value] = create_view(tensor.start, self._shapes[value], self.channel_axes[value], tensor.pitch)

    def _reserve_statistics(self, x: TensorView) -> BufferOffset:
        block_count = ceil(x.pixel_count / MOMENT_BLOCK_ROWS)
        return self.allocator.reserve(x.channels * (COEFFICIENT_ROW_COUNT + 2 * block_count))
