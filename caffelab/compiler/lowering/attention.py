"""Lowering attention: a MatMul, any scalar factors and biases, a Softmax and a second MatMul, as one kernel."""

from collections.abc import Mapping
from itertools import combinations
from math import prod
from typing import NamedTuple, cast

from ...backends.memory import ArrayView, TensorView, create_view, may_overlap
from ...backends.operands import (
    MAX_ATTENTION_BIASES,
    MAX_ATTENTION_FEATURES,
    MAX_ATTENTION_RANK,
    MAX_ROW_LENGTH,
    Attention,
    KernelInput,
    RowPattern,
    find_row_pattern,
)
from ...backends.protocol import StridedProgram
from ...graph.node import Node, Value
from ...graph.span import Span
from ...layer_types.arithmetic import Add, Div, Mul
from ..builders import BackwardBuilder, Builder, ForwardBuilder
from ..fusion_plan import FusionPlan
from ..memory_plan import MemoryPlan, TopArrangement
from ..steps import DiffDestination
from .broadcasting import BinaryLowering
from .elementwise import ScalarLowering
from .eltwise import EltwiseSumLowering
from .group import FusedGroup, find_sole_consumer
from .matmul import MatMulLowering
from .rearranging import IdentityLowering, PermuteLowering, ReshapeLowering
from .rows import SoftmaxLowering
from .rule import LoweringRule

_SCORE_ROW_ALIGNMENT = 16  # The kernel writes whole vectors of the scores' gradient.


class _Bottom(NamedTuple):
    node: Node
    position: int

    @property
    def value(self) -> Value:
        return self.node.bottoms[self.position]


class AttentionGroup(FusedGroup):
    """`members` start and end with a MatMul. `scale` multiplies the first one's product, before `biases` are added."""

    def __init__(
        self, members: list[LoweringRule], plan: FusionPlan, scale: float, biases: dict[_Bottom, RowPattern]
    ) -> None:
        super().__init__(members, plan.shapes)
        self._scale, self._biases, self._first = scale, biases, members[0]
        self._bias_shapes = [plan.shapes[bias.value] for bias in biases]
        self._operands = [_Bottom(self._first.node, 0), _Bottom(self._first.node, 1), _Bottom(self.node, 1)]
        # Whether each of the queries, keys and values has its tokens along its last axis.
        first = self._first.layer.param
        self._is_transposed = [first.transpose_a, not first.transpose_b, self.layer.param.transpose_b]

    def accepts_view(self, view: ArrayView, channel_axis: int) -> bool:
        is_bias = view.shape in self._bias_shapes  # An operand of the same shape is merely copied more often.
        return super().accepts_view(view, channel_axis) if is_bias else self._first.accepts_view(view, channel_axis)

    def reserve_workspace(self, memory: MemoryPlan) -> None:
        self._statistics = memory.allocator.reserve(2 * prod(self.top_shape[:-1]))

    def emit_forward(self, builder: ForwardBuilder) -> None:
        builder.strided_program.compute_attention(self._get_attention(builder))

    def emit_backward(self, builder: BackwardBuilder) -> None:
        attention, program = self._get_attention(builder), builder.strided_program
        unused_y = create_view(builder.workspace.reserve(prod(self.top_shape)), self.top_shape)
        cast(StridedProgram, builder.saved_data_program).compute_attention(attention._replace(y=unused_y))
        builder.release_workspace()
        dy, biases = builder.get_diff_view(self.top), [bias for bias in self._biases if builder.needs_gradient(*bias)]
        values = {
            index: operand.value for index, operand in enumerate(self._operands) if builder.needs_gradient(*operand)
        }
        # Concurrent tasks must not write to the same element, so overlapping gradients pass through the workspace.
        is_staged = any(
            may_overlap(a, b) for a, b in combinations(map(builder.memory.arrays.__getitem__, values.values()), 2)
        )
        destinations = dict(zip(values, _acquire_diffs(builder, list(values.values()), are_disjoint=not is_staged)))
        gradients = {index: (view, accumulate) for index, (view, accumulate) in destinations.items()}
        if is_staged:
            for index, (view, _) in destinations.items():
                gradients[index] = create_view(builder.workspace.reserve(prod(view.shape)), view.shape), False
        oriented = {index: (self._orient(view, index), accumulate) for index, (view, accumulate) in gradients.items()}
        score_gradient = self._reserve_score_gradient(builder) if biases else None
        program.compute_attention_backward(
            attention, dy, [oriented.get(index) for index in range(3)], score_gradient, builder.workspace
        )
        for index, destination in destinations.items() if is_staged else ():
            program.copy_strided(gradients[index][0], *destination)
        for bias in biases:  # Neither kernel uses the workspace, which `write_gradient` releases.
            assert score_gradient
            with builder.write_gradient(bias.value) as dx:
                if dx.tensor.pixel_count == score_gradient.pixel_count:
                    program.copy(KernelInput(score_gradient), dx)
                else:
                    program.sum_repeats(KernelInput(score_gradient), None, self._biases[bias], dx)

    def _reserve_score_gradient(self, builder: BackwardBuilder) -> TensorView:
        row_count, key_count = prod(self.top_shape[:-1]), self._first.top_shape[-1]
        pitch = key_count + -key_count % _SCORE_ROW_ALIGNMENT
        return TensorView(builder.workspace.reserve(row_count * pitch), (row_count, key_count, 1, 1), pitch)

    def _orient(self, view: ArrayView, operand_index: int) -> ArrayView:
        return view.transpose() if self._is_transposed[operand_index] else view

    def _get_attention(self, builder: Builder) -> Attention:
        memory = builder.memory
        q, k, v = (self._orient(memory.arrays[operand.value], index) for index, operand in enumerate(self._operands))
        biases = tuple((memory.tensors[bias.value], pattern) for bias, pattern in self._biases.items())
        return Attention(q, k, v, self._scale, biases, memory.arrays[self.top], self._statistics)


def _acquire_diffs(builder: BackwardBuilder, values: list[Value], are_disjoint: bool) -> list[DiffDestination]:
    """Disjoint parts that fill one buffer, as the slices of a packed projection do, need no zeroing."""
    memory = builder.memory
    if not are_disjoint or len({memory.owners[value] for value in values}) != 1:
        return [builder.acquire_diff(value) for value in values]
    accumulate = builder.acquire_diff(values[0], sum(prod(memory.arrays[value].shape) for value in values)).accumulate
    return [DiffDestination(builder.get_diff_view(value), accumulate) for value in values]


def match_attention(
    first: LoweringRule, span: Span, rules: Mapping[Node, LoweringRule], plan: FusionPlan
) -> AttentionGroup | None:
    """Return the group whose scores `first` computes, or None if it starts no attention that the kernel supports."""
    if not isinstance(first, MatMulLowering):
        return None
    members: list[LoweringRule] = [first]
    biases: dict[_Bottom, RowPattern] = {}
    scale, is_normalized = first.layer.param.scale, False
    while rule := find_sole_consumer(scores := members[-1].top, span, rules):
        members.append(rule)
        if is_normalized and isinstance(rule, MatMulLowering):
            if not _is_supported(first, rule, scores):
                return None
            group = AttentionGroup(members, plan, scale, biases)
            group.top_arrangement = _find_merged_heads(rule.top, span, rules)
            return group
        if rule.top_shape[-2:] != first.top_shape[-2:] or prod(rule.top_shape) != prod(first.top_shape):
            return None
        if isinstance(rule, IdentityLowering | ReshapeLowering):
            continue
        if is_normalized:
            return None
        if isinstance(rule, SoftmaxLowering) and rule.get_axis() == -1 and not rule.is_log:
            is_normalized = True
        elif isinstance(rule, ScalarLowering) and isinstance(rule.layer, Mul | Div) and not biases:
            scale *= rule.layer.scalar if isinstance(rule.layer, Mul) else 1 / rule.layer.scalar
        elif _is_sum(rule) and len(biases) < MAX_ATTENTION_BIASES:
            bias = _Bottom(rule.node, 1 - rule.node.bottoms.index(scores))
            pattern = find_row_pattern(plan.shapes[bias.value], rule.top_shape, -1)
            if not pattern or plan.channel_axes[bias.value] != -1:
                return None
            biases[bias] = pattern
        else:
            return None
    return None


def _is_sum(rule: LoweringRule) -> bool:
    if isinstance(rule, EltwiseSumLowering):
        return list(rule.layer.coefficients) == [1, 1]
    return isinstance(rule, BinaryLowering) and isinstance(rule.layer, Add)


def _is_supported(first: MatMulLowering, last: MatMulLowering, probabilities: Value) -> bool:
    param, key_features = last.layer.param, first.bottom_shapes[0][-2 if first.layer.param.transpose_a else -1]
    return (
        last.node.bottoms[0] is probabilities
        and not param.transpose_a
        and param.scale == 1
        and max(key_features, last.top_shape[-1]) <= MAX_ATTENTION_FEATURES
        and max(first.top_shape[-2:]) <= MAX_ROW_LENGTH
        and max(len(first.top_shape), len(last.top_shape)) <= MAX_ATTENTION_RANK
    )


def _find_merged_heads(y: Value, span: Span, rules: Mapping[Node, LoweringRule]) -> TopArrangement | None:
    """If a Permute and a Reshape follow `y`, return the arrangement in which both are views."""
    permute = find_sole_consumer(y, span, rules)
    if not isinstance(permute, PermuteLowering):
        return None
    reshape, order = find_sole_consumer(permute.top, span, rules), permute.layer.get_axis_order(permute.top_shape)
    if not isinstance(reshape, ReshapeLowering) or order[-1] != len(order) - 1:
        return None
    return TopArrangement(tuple(order), reshape.top_shape)
