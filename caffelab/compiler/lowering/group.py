"""A rule that lowers several nodes together, and stores only the top of the last."""

from collections.abc import Callable, Mapping, Sequence

from ...arrays import Array
from ...graph.node import Node, Shapes, Value
from ...graph.span import Span
from ..fusion_plan import FusionPlan
from .rule import LoweringRule


class FusedGroup(LoweringRule):
    """Replaces the rules `members`, which are in graph order. Its `node` is the last one's, where it emits kernels.

    The tops of the other members have no memory. They and their diffs are computed when they are read.
    """

    def __init__(self, members: Sequence[LoweringRule], shapes: Shapes) -> None:
        super().__init__(members[-1].node, shapes, members[-1].device)
        self.members = members
        self.backward_reads_top = any(member.backward_reads_top for member in members)

    def create_evaluator(self, node: Node) -> Callable[..., Array] | None:
        return next(member for member in self.members if member.node is node).create_evaluator(node)


def install_group(group: FusedGroup, rules: dict[Node, LoweringRule], plan: FusionPlan) -> None:
    """Make `group` the rule of each of its members' nodes."""
    rules.update((member.node, group) for member in group.members)
    plan.unstored.update(member.top for member in group.members[:-1])


def find_sole_consumer(value: Value, span: Span, rules: Mapping[Node, LoweringRule]) -> LoweringRule | None:
    """Return the rule of the only user of `value`, if it has one top, is in no group and propagates the gradient."""
    if value.use_count != 1 or span.is_live_out(value):
        return None
    node = value.consumers[0]
    rule = rules.get(node)
    is_eligible = len(node.tops) == 1 and node.propagate_down[node.bottoms.index(value)]
    return rule if is_eligible and not isinstance(rule, FusedGroup) else None
