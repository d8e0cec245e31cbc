"""Lowering a gate, as in squeeze-excitation, into the loads of the pointwise convolution that follows it."""

from collections.abc import Mapping

from ...backends.operands import KernelInput, KernelOutput
from ...graph.node import Node, Shapes, Value
from ...graph.span import Span
from ..builders import BackwardBuilder, Builder, ForwardBuilder
from .broadcasting import BinaryLowering
from .convolution import ConvolutionLowering
from .group import FusedGroup, find_sole_consumer
from .linear import get_group_count
from .reductions import SumLowering
from .rule import LoweringRule


class GatedConvolution(FusedGroup):
    """`product` multiplies each channel of each sample by its bottom at `gate_index`. Its top is not stored.

    `pooling` is any earlier node that pools the other bottom. Its kernel stores both terms of that bottom's gradient,
    which then pass through the fused operation once.
    """

    def __init__(
        self,
        product: BinaryLowering,
        gate_index: int,
        convolution: ConvolutionLowering,
        pooling: Node | None,
        shapes: Shapes,
    ) -> None:
        super().__init__([product, convolution], shapes)
        self._product, self._convolution, self._pooling = product, convolution, pooling
        self._x_index = 1 - gate_index
        self._gate, self._x = product.node.bottoms[gate_index], product.node.bottoms[self._x_index]

    def can_fuse_input(self, bottom: Value, is_formula: bool) -> bool:
        return bottom is self._x and self._convolution.can_fuse_input(bottom, is_formula)

    def get_gated_factors(self, node: Node) -> tuple[Value, Value] | None:
        return (self._x, self._gate) if node is self._product.node else None

    def emit_forward(self, builder: ForwardBuilder) -> None:
        x, y = self._get_gated_input(builder), builder.get_output(self.top)
        self._convolution.create_emitter(builder).emit_forward(builder, x, y, self._convolution.pack_bias(builder))

    def emit_backward(self, builder: BackwardBuilder) -> None:
        x, dy, convolution = self._get_gated_input(builder), builder.get_diff(self.top), self._convolution
        emitter = convolution.create_emitter(builder)
        convolution.emit_parameter_gradients(builder, dy, lambda dst: emitter.emit_weight_gradient(builder, x, dy, dst))
        if builder.needs_gradient(self.node, 0) and self._product.node in builder.bottom_gradient_flags:
            with builder.hold_tensor(x.tensor.shape) as product_diff:
                emitter.emit_input_gradient(builder, dy, KernelOutput(product_diff))
                if pooling := self._find_deferral_node(builder):
                    builder.deferred_terms[pooling] = KernelInput(product_diff, gate=x.gate)
                self._product.emit_bottom_gradients(builder, product_diff, self._x_index if pooling else None)

    def _find_deferral_node(self, builder: BackwardBuilder) -> Node | None:
        """Return the pooling node, if the pass runs it and it can store this term of the gradient."""
        node = self._pooling
        if (
            node is None
            or node in builder.deferred_terms
            or not builder.needs_gradient(self._product.node, self._x_index)
        ):
            return None
        return node if builder.needs_gradient(node, 0) and node.tops[0] in builder.reached_values else None

    def _get_gated_input(self, builder: Builder) -> KernelInput:
        return builder.get_input(self._x)._replace(gate=builder.memory.tensors[self._gate])


def match_gated_convolution(
    product: LoweringRule, span: Span, rules: Mapping[Node, LoweringRule], shapes: Shapes
) -> GatedConvolution | None:
    """Return the group that starts with `product`, or None if that is not a gate before a pointwise convolution."""
    if not isinstance(product, BinaryLowering) or (gate_index := product.find_gate()) is None:
        return None
    user = find_sole_consumer(product.top, span, rules)
    if type(user) is not ConvolutionLowering or not user.get_window().is_pointwise or get_group_count(user.node) > 1:
        return None
    earlier = (node for node in product.node.bottoms[1 - gate_index].consumers if node.index < product.node.index)
    pooling = next((node for node in earlier if _is_global_pooling(rules.get(node))), None)
    return GatedConvolution(product, gate_index, user, pooling, shapes)


def _is_global_pooling(rule: LoweringRule | None) -> bool:
    return isinstance(rule, SumLowering) and rule.is_global_pooling()
