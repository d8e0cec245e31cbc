"""Running a rule on copies of those bottoms and tops that have another channel axis than it requires."""

from collections.abc import Sequence
from contextlib import ExitStack
from itertools import compress
from typing import cast

from ...backends.memory import ArrayView, create_view, get_tensor_shape
from ...backends.protocol import StridedProgram
from ...graph.node import Shapes, Value
from ..builders import BackwardBuilder, ForwardBuilder
from ..memory_plan import MemoryPlan, ValueCopy
from .rule import LoweringRule


class ConvertingRule(LoweringRule):
    """Wraps `rule`, which sees each value in `axes` as a copy with that channel axis."""

    def __init__(self, rule: LoweringRule, axes: dict[Value, int], shapes: Shapes) -> None:
        super().__init__(rule.node, shapes, rule.device)
        self._rule, self._axes, self._shapes = rule, axes, shapes
        self.backward_reads_top, self.skips_unneeded_gradients = rule.backward_reads_top, rule.skips_unneeded_gradients

    @property
    def packed_bottoms(self) -> Sequence[Value]:
        return self._rule.packed_bottoms

    def can_fuse_input(self, bottom: Value, is_formula: bool) -> bool:
        return bottom not in self._axes and self._rule.can_fuse_input(bottom, is_formula)

    def accepts_view(self, view: ArrayView, channel_axis: int) -> bool:
        return self._rule.accepts_view(view, channel_axis)

    def reserve_workspace(self, memory: MemoryPlan) -> None:
        self._copies: dict[Value, ValueCopy] = {}
        for value, axis in self._axes.items():
            tensor = memory.allocator.reserve_tensor(get_tensor_shape(self._shapes[value], axis))
            self._copies[value] = ValueCopy(tensor, create_view(tensor.start, self._shapes[value], axis, tensor.pitch))
        self._rule.reserve_workspace(memory.substitute_copies(self._copies))

    def emit_forward(self, builder: ForwardBuilder) -> None:
        arrays, program = builder.memory.arrays, builder.strided_program
        for value, copy in self._copies.items():
            if value is not self.top:
                program.copy_strided(arrays[value], copy.view)
        with builder.substitute_copies(self._copies):
            self._rule.emit_forward(builder)
        if self.top in self._copies:
            program.copy_strided(self._copies[self.top].view, arrays[self.top])

    def emit_backward(self, builder: BackwardBuilder) -> None:
        program, diffs = builder.strided_program, dict[Value, ArrayView]()
        with ExitStack() as stack:
            for value, (tensor, view) in self._copies.items():
                cast(StridedProgram, builder.saved_data_program).copy_strided(builder.memory.arrays[value], view)
                diff = stack.enter_context(builder.hold_tensor(tensor.shape))
                diffs[value] = view._replace(start=diff.start)
                if value is self.top:
                    program.copy_strided(builder.get_diff_view(value), diffs[value])
                else:
                    program.fill_zeros(diff)
            with builder.substitute_copies(self._copies), builder.substitute_diffs(diffs):
                self._rule.emit_backward(builder)
            for bottom in dict.fromkeys(compress(self.node.bottoms, builder.bottom_gradient_flags[self.node])):
                if bottom in diffs:
                    program.copy_strided(diffs[bottom], *builder.acquire_diff(bottom))
