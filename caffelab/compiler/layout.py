"""The part of compilation that forward and backward share: rule selection, fusion and memory planning."""

from collections.abc import Collection, Container
from functools import cached_property
from math import prod

from ..backends.protocol import Device
from ..graph.node import Node, Shapes, Value
from ..graph.span import Span
from .channel_axes import assign_channel_axes
from .fusion import plan_fusion
from .invariants import find_invariant_nodes
from .lowering import LoweringRule, select_rule
from .memory_plan import MemoryPlan
from .shared_parameters import find_sharing_conflicts


class Layout:
    """Which nodes of `span` run as kernels on `device`, which of those are fused, and where their values are stored.

    A node runs its reference code if its implementation is not in `lowered_implementations`, if it is in
    `patched_nodes`, if the kernels cannot use a parameter that it shares, or if no rule applies to it with `shapes`.
    """

    def __init__(
        self,
        span: Span,
        shapes: Shapes,
        lowered_implementations: Container[str],
        patched_nodes: Collection[Node],
        device: Device,
    ) -> None:
        self.span, self.shapes, self.device, self.patched_nodes = span, shapes, device, patched_nodes
        conflicts = find_sharing_conflicts(span.nodes)
        self.rules: dict[Node, LoweringRule] = {
            node: rule
            for node in span.nodes
            if node.implementation in lowered_implementations
            and node not in patched_nodes
            and node not in conflicts
            and (rule := select_rule(node, shapes, device))
        }
        _remove_invariant_rules(self.rules, span, patched_nodes)
        channel_axes = assign_channel_axes(self.rules, shapes)
        for node, rule in list(self.rules.items()):
            if not rule.is_worthwhile(self.rules):
                del self.rules[node]
        self.fusion = plan_fusion(span, self.rules, shapes, channel_axes)
        self.memory = MemoryPlan(self.rules, shapes, channel_axes, self.fusion)
        for rule in dict.fromkeys(self.rules.values()):
            rule.reserve_workspace(self.memory)

    @cached_property
    def kernel_inputs(self) -> set[Value]:
        """The bottoms of lowered nodes, except for those that are only packed."""
        pairs = self.rules.items()
        return {bottom for node, rule in pairs for bottom in node.bottoms if bottom not in rule.packed_bottoms}

    def get_stored_size(self) -> int:
        """Return the number of elements that a forward pass retains: the arena, and the tops of reference code."""
        reference_tops = (value for value in self.span.produced if value.producer not in self.rules)
        return self.memory.size + sum(prod(self.shapes[value]) for value in reference_tops)

    @cached_property
    def invariant_nodes(self) -> dict[Node, None]:
        """In graph order, the nodes that run reference code and whose tops depend on parameters alone."""
        return find_invariant_nodes(self.span, {*self.rules, *self.patched_nodes})

    def is_view(self, node: Node) -> bool:
        """Return whether `node` needs no kernel, because its top and its bottoms share their memory."""
        return node in self.rules and self.rules[node].is_view(self.memory)

    def find_fusion_target(self, node: Node) -> Node | None:
        """Return the first node whose kernel applies `node` on load, or None if `node` is not fused."""
        target = node
        while target.tops and target.tops[0] in self.fusion.unstored:
            target = target.tops[0].consumers[0]
        return None if target is node else target


def _remove_invariant_rules(rules: dict[Node, LoweringRule], span: Span, patched_nodes: Container[Node]) -> None:
    """Leave to reference code each invariant node whose result is packed, or is read by invariant reference code.

    Also remove each rule whose `packed_bottoms` are not known before the first kernel of the pass.
    """
    invariant_nodes, incoming, pending = find_invariant_nodes(span, patched_nodes), set(span.incoming), []
    for node, rule in list(rules.items()):
        if all(value in incoming or value.producer in invariant_nodes for value in rule.packed_bottoms):
            pending += [value.producer for value in rule.packed_bottoms]
        else:
            del rules[node]
    pending += [node for node in invariant_nodes if node not in rules]
    while pending:
        if (node := pending.pop()) in invariant_nodes:
            del invariant_nodes[node]
            rules.pop(node, None)
            pending += [bottom.producer for bottom in node.bottoms]
