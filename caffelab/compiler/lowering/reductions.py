"""Lowering sums, means and Euclidean norms along any axes, such as global average pooling."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from math import prod

from ...backends.memory import CACHE_LINE_FLOATS, ArenaAllocator, ArrayView, TensorView, create_view, get_tensor_shape
from ...backends.operands import COMBINE_ADD, COMBINE_MULTIPLY, COMBINE_REPLACE, KernelInput, KernelOutput, RowPattern
from ...graph.node import Value
from ...layer_types import formulas
from ...layer_types.axis_reductions import Reduce, get_reduced_shape, map_remaining_axes
from ...layer_types.base import ArrayLayer
from ...layer_types.nd_pooling import AdaptivePool
from ...layer_types.pooling import Pooling
from ..builders import BackwardBuilder, Builder, ForwardBuilder
from ..memory_plan import MemoryPlan
from . import pooling, resampling  # noqa: F401  Their general rules are registered first, so they are tried last.
from .broadcast_emitter import find_broadcast
from .rule import ANY_RANK, LoweringRule, register_lowering

_BAND_COUNT, _MIN_BAND_SIZE = 4, 48


class SumLowering[Layer: ArrayLayer](LoweringRule[Layer]):
    """It takes the bottom in the layout that it has, if any. The top is copied if it has another one."""

    supported_ranks = ANY_RANK
    adapts_to_layout = True
    backward_reads_top = False

    @abstractmethod
    def get_reduced_axes(self) -> Sequence[int]:
        """Return the axes that the layer sums or averages, or nothing if it computes something else."""

    def is_mean(self) -> bool:
        return True

    def needs_strided_kernels(self) -> bool:
        return True

    def is_applicable(self) -> bool:
        shape, reduced = self.bottom_shapes[0], self.get_reduced_axes()
        self._kept_shape = get_reduced_shape(shape, reduced, True)
        self._factor = prod(self._kept_shape) / prod(shape) if self.is_mean() else 1.0
        kept_axes = [axis - len(shape) for axis in range(1, len(shape)) if axis not in reduced]
        return bool(reduced) and self._try_axis(max(kept_axes, default=-1))

    def adapt_channel_axes(self, axes: Mapping[Value, int]) -> dict[Value, int]:
        bottom, shape = self.node.bottoms[0], self.bottom_shapes[0]
        self._try_axis(axes.get(bottom, self._axis))
        keeps_axes = len(self.top_shape) == len(shape)
        top_axis = self._axis if keeps_axes else map_remaining_axes(shape, self.get_reduced_axes(), False)[self._axis]
        if top_axis is None or self.top in axes:
            return {bottom: self._axis}
        return {bottom: self._axis, self.top: top_axis % len(self.top_shape) - len(self.top_shape)}

    def can_fuse_input(self, bottom: Value, is_formula: bool) -> bool:
        return True

    def reserve_workspace(self, memory: MemoryPlan) -> None:
        channels = self._kept_shape[self._axis]
        row_count = _BAND_COUNT + 2 * (prod(self._kept_shape) // channels + 1)
        memory.request_scratch(row_count * (channels + CACHE_LINE_FLOATS) + self._broadcast.get_scratch_size())

    def emit_forward(self, builder: ForwardBuilder) -> None:
        allocator, top = builder.memory.create_scratch_allocator(), self._keep_axes(builder.memory.arrays[self.top])
        if y := top.as_tensor(self._axis):
            self._emit_result(builder, y, allocator)
        else:
            y, view = self._reserve_result(allocator)
            self._emit_result(builder, y, allocator)
            builder.strided_program.copy_strided(view, top)

    def emit_backward(self, builder: BackwardBuilder) -> None:
        program, pattern, workspace = builder.strided_program, self._broadcast.pattern, builder.workspace
        dy = KernelInput(self._emit_top_matrix(builder, builder.get_diff_view(self.top)))
        dy = self._broadcast.emit_widening(builder, dy, workspace)
        with builder.write_gradient(self.node.bottoms[0]) as dx:
            if term := builder.take_deferred_term(self.node):
                scaled = workspace.reserve_tensor(dy.tensor.shape)
                program.copy(dy, KernelOutput(scaled), self._factor)
                program.combine(COMBINE_ADD, term, KernelInput(scaled), pattern, dx)
            else:
                program.combine(COMBINE_REPLACE, dy, dy, pattern, dx, self._factor)

    def is_global_pooling(self) -> bool:
        """Return whether it reduces N×C×H×W to a row for each sample. It then takes a deferred term with a gate."""
        return len(self.bottom_shapes[0]) == 4 and sorted(self.get_reduced_axes()) == [2, 3] and self._axis == -3

    def _try_axis(self, axis: int) -> bool:
        if broadcast := find_broadcast(self._kept_shape, self.bottom_shapes[0], axis):
            self._axis, self._broadcast = axis, broadcast
        return broadcast is not None

    def _emit_result(self, builder: Builder, y: TensorView, allocator: ArenaAllocator) -> None:
        x, broadcast = builder.get_input(self.node.bottoms[0]), self._broadcast
        band_size, remainder = divmod(x.tensor.pixel_count, _BAND_COUNT)
        # For a single image, each thread first sums the band that it has in its cache.
        if y.pixel_count == broadcast.column_repeats == 1 and band_size >= _MIN_BAND_SIZE and not remainder:
            sums = allocator.reserve_tensor((_BAND_COUNT, x.tensor.channels, 1, 1))
            bands = RowPattern(inner_rows=_BAND_COUNT, inner_repeats=band_size)
            builder.strided_program.sum_repeats(x, None, bands, KernelOutput(sums))
            x, broadcast = KernelInput(sums), broadcast._replace(pattern=RowPattern(inner_repeats=_BAND_COUNT))
        broadcast.emit_sum(builder, x, None, KernelOutput(y), self._factor, allocator)

    def _emit_top_matrix(self, builder: BackwardBuilder, top: ArrayView) -> TensorView:
        """Return the top's data or diff in the bottom's layout, as a copy if necessary."""
        if tensor := self._keep_axes(top).as_tensor(self._axis):
            return tensor
        tensor, view = self._reserve_result(builder.workspace)
        builder.strided_program.copy_strided(self._keep_axes(top), view)
        return tensor

    def _reserve_result(self, allocator: ArenaAllocator) -> tuple[TensorView, ArrayView]:
        tensor = allocator.reserve_tensor(get_tensor_shape(self._kept_shape, self._axis))
        return tensor, create_view(tensor.start, self._kept_shape, self._axis, tensor.pitch)

    def _keep_axes(self, top: ArrayView) -> ArrayView:
        view = top.reshape(self._kept_shape)
        assert view
        return view


@register_lowering(Reduce)
class ReduceLowering(SumLowering[Reduce]):
    backward_reads_top = True

    def get_reduced_axes(self) -> Sequence[int]:
        return self.layer.get_axes(self.bottom_shapes[0]) if self.layer.operation in ("SUM", "MEAN") else ()

    def is_mean(self) -> bool:
        return self.layer.operation == "MEAN"


@register_lowering(Reduce)
class NormLowering(ReduceLowering):
    def get_reduced_axes(self) -> Sequence[int]:
        return self.layer.get_axes(self.bottom_shapes[0]) if self.layer.operation == "L2" else ()

    def can_fuse_input(self, bottom: Value, is_formula: bool) -> bool:
        return False

    def is_global_pooling(self) -> bool:
        return False

    def emit_backward(self, builder: BackwardBuilder) -> None:
        program, bottom, workspace = builder.strided_program, self.node.bottoms[0], builder.workspace
        y = self._emit_top_matrix(builder, builder.memory.arrays[self.top])
        dy = KernelInput(self._emit_top_matrix(builder, builder.get_diff_view(self.top)))
        derivative, sum_diff = builder.apply_formula(y, formulas.differentiate_root), workspace.reserve_tensor(y.shape)
        program.combine(COMBINE_MULTIPLY, derivative, dy, RowPattern(inner_rows=y.pixel_count), KernelOutput(sum_diff))
        factors = self._broadcast.emit_widening(builder, KernelInput(sum_diff), workspace)
        with builder.write_gradient(bottom) as dx:
            program.combine(COMBINE_MULTIPLY, builder.get_input(bottom), factors, self._broadcast.pattern, dx, 2.0)

    def _emit_result(self, builder: Builder, y: TensorView, allocator: ArenaAllocator) -> None:
        x, sums = builder.get_input(self.node.bottoms[0]), allocator.reserve_tensor(y.shape)
        self._broadcast.emit_sum(builder, x, x.tensor, KernelOutput(sums), 1.0, allocator)
        builder.program.copy(builder.apply_formula(sums, formulas.compute_sqrt), KernelOutput(y))


@register_lowering(Pooling)
class GlobalPoolingLowering(SumLowering[Pooling]):
    def get_reduced_axes(self) -> Sequence[int]:
        window = self.layer.get_window(self.bottom_shapes[0])
        is_global = window.kernel == self.bottom_shapes[0][2:] and not window.has_padding
        return (2, 3) if self.layer.method == "AVE" and is_global else ()


@register_lowering(AdaptivePool)
class AdaptivePoolLowering(SumLowering[AdaptivePool]):
    def get_reduced_axes(self) -> Sequence[int]:
        return range(2, len(self.top_shape)) if self.layer.method == "AVE" and prod(self.top_shape[2:]) == 1 else ()
