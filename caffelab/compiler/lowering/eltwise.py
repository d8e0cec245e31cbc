"""Lowering Eltwise sums. In general they are scaled copies that accumulate."""

from ...backends.operands import COMBINE_ADD, RowPattern
from ...graph.node import Value
from ...layer_types.eltwise import Eltwise
from ..builders import BackwardBuilder, ForwardBuilder
from .rule import ANY_RANK, LoweringRule, register_lowering


@register_lowering(Eltwise)
class EltwiseSumLowering(LoweringRule[Eltwise]):
    supported_ranks = ANY_RANK
    shares_layout = True
    backward_reads_top = False

    def is_applicable(self) -> bool:
        return self.layer.operation == "SUM"

    def can_fuse_input(self, bottom: Value, is_formula: bool) -> bool:
        return True

    def emit_forward(self, builder: ForwardBuilder) -> None:
        if builder.device.has_strided_kernels and list(self.layer.coefficients) == [1, 1]:
            (a, b), y = map(builder.get_input, self.node.bottoms), builder.get_output(self.top)
            pattern = RowPattern(inner_rows=y.tensor.pixel_count)
            builder.strided_program.combine(COMBINE_ADD, a, b, pattern, y, is_forward=True)
            return
        for index, (bottom, factor) in enumerate(zip(self.node.bottoms, self.layer.coefficients)):
            builder.program.copy(builder.get_input(bottom), builder.get_output(self.top, accumulate=index > 0), factor)

    def emit_backward(self, builder: BackwardBuilder) -> None:
        dy = builder.get_diff(self.top)
        for bottom, factor in zip(self.node.bottoms, self.layer.coefficients):
            builder.copy_gradient(dy, bottom, factor)
