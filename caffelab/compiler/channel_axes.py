"""Choosing the axis of each value that is contiguous in memory. Axes count from the end, as in broadcasting."""

from collections import defaultdict
from collections.abc import Mapping
from math import prod

from ..arrays import Shape
from ..backends.memory import NULL_OFFSET, create_view
from ..graph.node import Node, Shapes, Value
from .lowering import ConvertingRule, LoweringRule, ViewLowering


def assign_channel_axes(rules: dict[Node, LoweringRule], shapes: Shapes) -> dict[Value, int]:
    """Return the channel axis of each bottom and top in `rules`, and wrap or delete the rules that need other ones."""
    originals, assignment = list(rules.values()), _Assignment(rules, shapes)
    for rule in originals:
        if rule.has_layout_priority:
            assignment.apply_requirements(rule)
    assignment.propagate_axes()
    for rule in originals:
        if not (rule.has_layout_priority or rule.adapts_to_layout):
            assignment.apply_requirements(rule)
            assignment.propagate_axes()
    for rule in originals:
        if rule.adapts_to_layout:
            assignment.apply_requirements(rule)
        elif isinstance(rule, ViewLowering):
            assignment.keep_contiguous_axis(rule)
        assignment.propagate_axes()
    for rule in originals:
        if rule.node in rules:
            assignment.complete_rule(rule)
    return assignment.axes


class _Assignment:
    """The `axes` that have been chosen so far. None changes afterwards."""

    def __init__(self, rules: dict[Node, LoweringRule], shapes: Shapes) -> None:
        self._rules, self._shapes = rules, shapes
        self.axes: dict[Value, int] = {}
        self._pending: list[Value] = []  # those whose axis has yet to be propagated
        # For each value, the nodes with `shares_layout` that pass its axis to their other values.
        self._neighbors: dict[Value, list[Node]] = defaultdict(list)
        for node, rule in rules.items():
            for value in node.tops + node.bottoms if rule.shares_layout else ():
                if not rule.is_broadcast(value):
                    self._neighbors[value].append(node)

    def apply_requirements(self, rule: LoweringRule) -> None:
        required = {} if rule.shares_layout else rule.adapt_channel_axes(self.axes)
        if self._resolve_conflicts(rule, required):
            for value, axis in required.items():
                self._set_default(value, axis)

    def keep_contiguous_axis(self, rule: ViewLowering) -> None:
        """Give each top that has no axis the one that is contiguous in its view of the bottom."""
        if (bottom_axis := self.axes.get(rule.node.bottoms[0])) is None:
            return
        bottom = create_view(NULL_OFFSET, rule.bottom_shapes[0], bottom_axis)
        minimum_size = min(bottom.shape[bottom_axis], 2)
        for index, top in enumerate(rule.node.tops):
            if top not in self.axes and (view := rule.get_top_view(bottom, index)):
                unit_axes = [axis for axis in range(-len(view.shape), 0) if view.strides[axis] == 1]
                if axis := max((axis for axis in unit_axes if view.shape[axis] >= minimum_size), default=None):
                    self._set_default(top, axis)

    def complete_rule(self, rule: LoweringRule) -> None:
        """Give the remaining values of `rule` the default axis. With `shares_layout`, it must support the top's."""
        values = rule.node.tops + rule.node.bottoms
        for value in values:
            self._set_default(value, _get_default_axis(self._shapes[value]))
            self.propagate_axes()
        if rule.shares_layout and rule.supports_axis(axis := self.axes[rule.top]):
            # A value of one element has the same layout with any axis.
            self._resolve_conflicts(rule, {value: axis for value in values if prod(self._shapes[value]) > 1})
        elif rule.shares_layout:
            del self._rules[rule.node]

    def propagate_axes(self) -> None:
        """Give each new axis to all the values that rules with `shares_layout` connect to its value."""
        visited: set[Node] = set()
        while self._pending:
            axis = self.axes[value := self._pending.pop()]
            for node in self._neighbors.get(value, ()):
                if node not in visited and node in self._rules:
                    visited.add(node)
                    for other in node.bottoms + node.tops:
                        if len(self._shapes[other]) >= -axis:
                            self._set_default(other, axis)

    def _set_default(self, value: Value, axis: int) -> None:
        if value not in self.axes:
            self.axes[value] = axis
            self._pending.append(value)

    def _resolve_conflicts(self, rule: LoweringRule, required: Mapping[Value, int]) -> bool:
        """Make `rule` run on copies of the values that lack their `required` axis. If it cannot, delete it.

        Return whether the node still has a rule.
        """
        conflicts = {value: axis for value, axis in required.items() if self.axes.get(value, axis) != axis}
        if conflicts:
            has_axes = all(len(self._shapes[value]) >= -axis for value, axis in conflicts.items())
            if has_axes and rule.accepts_copies and rule.device.has_strided_kernels and len(rule.node.tops) == 1:
                self._rules[rule.node] = ConvertingRule(rule, conflicts, self._shapes)
            else:
                del self._rules[rule.node]
        return rule.node in self._rules


def _get_default_axis(shape: Shape) -> int:
    return 1 - len(shape) if len(shape) > 3 else -1
