"""The interface of a lowering rule, and the registry of rules."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Mapping, Sequence
from typing import ClassVar, cast

from ...arrays import MAX_AXES, Array
from ...backends.memory import ArrayView
from ...backends.protocol import Device
from ...graph.node import Node, Shapes, Value
from ...layer_types.base import ArrayLayer
from ..builders import BackwardBuilder, ForwardBuilder
from ..memory_plan import MemoryPlan, TopArrangement

ANY_RANK = range(1, MAX_AXES + 1)
_BASIC_RANKS = (2, 4)  # N×C and N×C×H×W, which every device supports


class LoweringRule[Layer: ArrayLayer](ABC):
    """Emits the kernels of one node. An instance is created for each node, set of `shapes` and device.

    The layer's reference backward must work with an empty memo. It runs after these kernels if a blob is written in
    between, or if someone reads one consumer's part of a diff.
    """

    supported_ranks: ClassVar[Sequence[int]] = _BASIC_RANKS  # of the bottoms and tops
    supports_many_tops: ClassVar[bool] = False
    # Whether its bottoms and tops need only have the same channel axis. If not, `get_channel_axes` gives theirs.
    shares_layout: ClassVar[bool] = False
    has_layout_priority: ClassVar[bool] = False  # Where two rules need different channel axes, such a one gets its own.
    # Whether it can run on copies of the values that have another channel axis. If not, its reference code runs.
    accepts_copies: ClassVar[bool] = True
    adapts_to_layout: ClassVar[bool] = False  # whether it chooses last, in `adapt_channel_axes`
    # Whether `get_input` and `write_gradient` may return operands that have a fused elementwise operation.
    fuses_inputs: ClassVar[bool] = False
    # Whether `emit_backward` obeys `bottom_gradient_flags`. If not, the rule needs `propagate_down` for every bottom.
    skips_unneeded_gradients: bool = False
    # Whether the reference backward reads `run.tops`. If not, a deferred gradient need not keep the top alive.
    backward_reads_top: bool = True
    top_arrangement: TopArrangement | None = None  # if its kernels can write the top with other strides

    def __init__(self, node: Node, shapes: Shapes, device: Device) -> None:
        self.device = device
        self.node, self.layer, self.top = node, cast(Layer, node.layer), node.tops[0]
        self.bottom_shapes, self.top_shape = [shapes[bottom] for bottom in node.bottoms], shapes[self.top]

    @property
    def packed_bottoms(self) -> Sequence[Value]:
        """The bottoms that its kernels read through `Builder.pack_value`, and not from the arena."""
        return ()

    def is_applicable(self) -> bool:
        """Return whether the kernels support the layer's settings and shapes. If not, its reference code runs."""
        return True

    def needs_strided_kernels(self) -> bool:
        """Return whether it emits operations of `StridedProgram`, which not every device has."""
        return False

    def is_worthwhile(self, lowered_nodes: Container[Node]) -> bool:
        """Return whether its kernels beat the reference code, given which other nodes run as kernels."""
        return True

    def get_channel_axes(self) -> dict[Value, int]:
        """Return the axis, counted from the end, that must be contiguous in each bottom and top. By default it is 1."""
        shapes = (*self.bottom_shapes, self.top_shape)
        return {value: 1 - len(shape) for value, shape in zip((*self.node.bottoms, self.top), shapes)}

    def adapt_channel_axes(self, axes: Mapping[Value, int]) -> dict[Value, int]:
        """Return the channel axes that it requires, given the `axes` that are assigned already."""
        return self.get_channel_axes()

    def supports_axis(self, axis: int) -> bool:
        """With `shares_layout`, return whether it works with the channel axis `axis` that its values were given."""
        return True

    def is_broadcast(self, value: Value) -> bool:
        """With `shares_layout`, return whether `value` is repeated, and so too small to decide the others' axis."""
        return False

    def can_fuse_input(self, bottom: Value, is_formula: bool) -> bool:
        """Return whether `bottom` may be left unstored. A formula costs too much to apply many times to an element."""
        return self.fuses_inputs and not is_formula

    def accepts_view(self, view: ArrayView, channel_axis: int) -> bool:
        """Return whether a bottom can be `view`, which lies in another value's memory."""
        return view.as_tensor(channel_axis) is not None

    def get_top_view(self, bottom: ArrayView, top_index: int) -> ArrayView | None:
        """Return the top at `top_index` as a view of the only bottom, or None if it is not one."""
        return None

    def is_view(self, memory: MemoryPlan) -> bool:
        """Return whether it needs no kernel, because of where `memory` stores its values."""
        return False

    def create_evaluator(self, node: Node) -> Callable[..., Array] | None:
        """Return a function from the bottoms of `node` to its unstored top, if one beats the reference code."""
        return None

    def get_gated_factors(self, node: Node) -> tuple[Value, Value] | None:
        """If the unstored top of `node` is a value times a factor for each sample and channel, return the two."""
        return None

    def reserve_workspace(self, memory: MemoryPlan) -> None:  # noqa: B027 - Most rules need none.
        """Reserve what forward needs in `memory`, besides the bottoms and the top."""

    @abstractmethod
    def emit_forward(self, builder: ForwardBuilder) -> None:
        """Append the kernels that compute the top to `builder.program`."""

    @abstractmethod
    def emit_backward(self, builder: BackwardBuilder) -> None:
        """Append the kernels that compute the gradients of the bottoms and parameters to `builder.program`."""

    @classmethod
    def get_gradient_axis_order(cls, node: Node, slot: int) -> tuple[int, ...]:
        """Return the axes of the gradient of `slot` as the kernels store them, outermost first.

        Of a layer class's rules, the one that was registered last answers for all.
        """
        return tuple(range(len(node.stored_shapes[slot])))


# By exact layer class, because a subclass may compute anything. The latest registration is tried first.
LOWERING_RULES: dict[type, list[type[LoweringRule]]] = {}


def register_lowering[Rule: type[LoweringRule]](*layer_classes: type[ArrayLayer]) -> Callable[[Rule], Rule]:
    """Return a decorator that makes a `LoweringRule` subclass a rule for exactly the `layer_classes`."""

    def register_rule(rule_class: Rule) -> Rule:
        for layer_class in layer_classes:
            LOWERING_RULES.setdefault(layer_class, []).insert(0, rule_class)
        return rule_class

    return register_rule


def has_lowering(layer_class: type | None) -> bool:
    """Return whether a rule is registered for `layer_class`. It may still not apply to a particular layer."""
    return layer_class in LOWERING_RULES


def find_gradient_axis_order(node: Node, slot: int) -> tuple[int, ...]:
    """Ask the rule even if it does not apply to `node`, since a lowered node may share `slot`."""
    return LOWERING_RULES.get(type(node.layer), [LoweringRule])[0].get_gradient_axis_order(node, slot)


def select_rule(node: Node, shapes: Shapes, device: Device) -> LoweringRule | None:
    """Return the rule that lowers `node` with `shapes` on `device`, or None if its reference code must run."""
    for rule_class in LOWERING_RULES.get(type(node.layer), ()):
        if rule := _try_rule(rule_class, node, shapes, device):
            return rule
    return None


def _try_rule(rule_class: type[LoweringRule], node: Node, shapes: Shapes, device: Device) -> LoweringRule | None:
    if not node.tops or (len(node.tops) > 1 and not rule_class.supports_many_tops):
        return None
    if not (rule_class.skips_unneeded_gradients or all(node.propagate_down)):
        return None
    for value in node.bottoms + node.tops:
        if len(shapes[value]) not in rule_class.supported_ranks or 0 in shapes[value] or value.own_dtype is not None:
            return None
        if len(shapes[value]) not in _BASIC_RANKS and not device.has_strided_kernels:
            return None
    rule = rule_class(node, shapes, device)
    return rule if rule.is_applicable() and (device.has_strided_kernels or not rule.needs_strided_kernels()) else None
