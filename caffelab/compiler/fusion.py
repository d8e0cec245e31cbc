"""The registry of fusion patterns, and the built-in patterns."""

from collections.abc import Callable, Mapping

from ..graph.node import Node, Shapes, Value
from ..graph.span import Span
from .fusion_plan import ChannelSlice, FusedElementwise, FusedOp, FusionPlan
from .lowering import (
    ConcatLowering,
    ElementwiseLowering,
    IdentityLowering,
    LoweringRule,
    ViewLowering,
    install_group,
    match_attention,
    match_gated_convolution,
)

Rules = dict[Node, LoweringRule]  # of the nodes that run as kernels, in graph order. A pattern may replace some.
FusionPattern = Callable[[Span, Rules, FusionPlan], None]

FUSION_PATTERNS: list[FusionPattern] = []


def register_fusion(pattern: FusionPattern) -> FusionPattern:
    """Decorate a function that records its matches among a span's rules in the plan. Patterns run in this order."""
    FUSION_PATTERNS.append(pattern)
    return pattern


def plan_fusion(span: Span, rules: Rules, shapes: Shapes, channel_axes: Mapping[Value, int]) -> FusionPlan:
    """Return the decisions of every registered pattern for the lowered nodes of `span`."""
    plan = FusionPlan(shapes, channel_axes)
    for pattern in FUSION_PATTERNS:
        pattern(span, rules, plan)
    return plan


@register_fusion
def fuse_attention(span: Span, rules: Rules, plan: FusionPlan) -> None:
    """Leave the scores and the probabilities of attention unstored."""
    for node in rules:
        if group := match_attention(rules[node], span, rules, plan):
            install_group(group, rules, plan)


@register_fusion
def fuse_gates(span: Span, rules: Rules, plan: FusionPlan) -> None:
    """Leave a gate's product unstored if a pointwise convolution can apply the gate on load."""
    for node in rules:
        if group := match_gated_convolution(rules[node], span, rules, plan.shapes):
            install_group(group, rules, plan)


@register_fusion
def fuse_elementwise_into_consumers(span: Span, rules: Rules, plan: FusionPlan) -> None:
    """Leave the top of a normalization, scale or activation unstored if all its consumers can apply it on load."""
    ops = {node: rule.create_fused_op() for node, rule in rules.items() if isinstance(rule, ElementwiseLowering)}
    identities = {node for node, rule in rules.items() if isinstance(rule, IdentityLowering) and len(node.tops) == 1}

    def can_stay_unstored(op: FusedOp) -> bool:
        pending = [op.node.tops[0]]
        while pending:
            value = pending.pop()
            if span.is_live_out(value):
                return False
            for consumer in value.consumers:
                if consumer in identities:
                    pending.append(consumer.tops[0])
                elif consumer in ops:
                    if ops[consumer].first_stage <= op.last_stage:
                        return False
                elif consumer not in rules or not rules[consumer].can_fuse_input(value, op.formula is not None):
                    return False
        return True

    for node in rules:
        if op := ops.get(node):
            source, earlier_ops = plan.get_source(node.bottoms[0])
            plan.elementwise[node] = FusedElementwise(source, (*earlier_ops, op))
            if can_stay_unstored(op):
                plan.unstored.add(node.tops[0])
        elif node in identities and node.bottoms[0] in plan.unstored:
            plan.elementwise[node] = plan.get_source(node.bottoms[0])
            plan.unstored.add(node.tops[0])


@register_fusion
def store_concat_bottoms_in_top(span: Span, rules: Rules, plan: FusionPlan) -> None:
    """Make each bottom of a channel Concat a slice of the top, unless it is a slice of another top already.

    The last Concat goes first, so that the Concats of a dense block nest in one buffer. One whose bottoms already lie
    in order in another top, as when each layer of a block concatenates all earlier features, is a slice of that top.
    """
    for rule in reversed(list(rules.values())):
        if not isinstance(rule, ConcatLowering) or not (slices := rule.list_slices()):
            continue
        plan.concatenations.add(rule.top)
        parent, start = plan.slices.get(slices[0][0], (None, 0))
        is_in_order = all(plan.slices.get(bottom) == (parent, start + part.first_channel) for bottom, part in slices)
        if parent and is_in_order and rule.top not in plan.slices:
            plan.slices[rule.top] = ChannelSlice(parent, start)
        for bottom, channel_slice in slices:
            if not isinstance(rules.get(bottom.producer), ViewLowering):
                plan.slices.setdefault(bottom, channel_slice)
