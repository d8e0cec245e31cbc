"""Scale and Bias: factors and offsets that are broadcast over the other axes."""

from ..arrays import Array, Shape, format_shape
from ..errors import CaffeLabError
from .base import ArrayLayer, BottomMismatchError, Gradients, Parameter, Run, normalize_axis
from .registry import register_layer


class BaseBroadcast(ArrayLayer):
    """Its operand is learned, or is a second bottom."""

    family = "normalization"
    bottom_count = (1, 2)
    is_deferrable = True
    is_elementwise = preserves_positions = True
    channel_relation = "preserved"

    def get_operand_axes(self, bottoms: list[Shape]) -> range:
        """Return the axes of the first bottom along which the operand varies."""
        shape = bottoms[0]
        count = len(bottoms[1]) if len(bottoms) == 2 else self.param.num_axes
        if count == 0:
            return range(0)
        first = normalize_axis(shape, self.param.axis)
        axes = range(first, len(shape) if count == -1 else first + count)
        if len(bottoms) == 2 and shape[axes.start : axes.stop] != bottoms[1]:
            raise BottomMismatchError(0, 1, f"the second bottom must match the first from axis {first} on")
        if count < -1 or axes.stop > len(shape):
            raise CaffeLabError(f"`num_axes: {count}` from axis {first} does not fit its {format_shape(shape)} bottom.")
        return axes

    def get_broadcast_axes(self, run: Run) -> tuple[int, ...]:
        operand_axes = self.get_operand_axes([bottom.shape for bottom in run.bottoms])
        return tuple(axis for axis in range(run.bottoms[0].ndim) if axis not in operand_axes)

    def align_operands(self, run: Run) -> list[Array]:
        """Return x, then the operands shaped to broadcast against it."""
        x, *others = *run.bottoms, *run.params
        trailing = (1,) * (x.ndim - self.get_operand_axes([bottom.shape for bottom in run.bottoms]).stop)
        return [x, *(other.reshape(other.shape + trailing) for other in others)]


@register_layer("Bias")
class Bias(BaseBroadcast):
    """y = x + bias."""

    def parameters(self, bottoms: list[Shape]) -> list[Parameter]:
        shape = tuple(bottoms[0][axis] for axis in self.get_operand_axes(bottoms))
        return [Parameter("bias", shape, self.param.filler)] * (len(bottoms) == 1)

    def forward(self, run: Run) -> list[Array]:
        x, bias = self.align_operands(run)
        return [x + bias]

    def backward(self, run: Run, top_diffs: list[Array]) -> Gradients:
        (dy,) = top_diffs
        return [dy, dy.sum(axis=self.get_broadcast_axes(run), dtype=float) if run.needs_gradient[1] else None]


@register_layer("Scale")
class Scale(BaseBroadcast):
    """y = x * factor + bias."""

    def parameters(self, bottoms: list[Shape]) -> list[Parameter]:
        shape = tuple(bottoms[0][axis] for axis in self.get_operand_axes(bottoms))
        factor = Parameter("scale", shape, self.param.filler if self.param.HasField("filler") else 1.0)
        bias = Parameter("bias", shape, self.param.bias_filler)
        return [factor] * (len(bottoms) == 1) + [bias] * self.param.bias_term

    def forward(self, run: Run) -> list[Array]:
        x, factor, *bias = self.align_operands(run)
        y = x * factor
        if bias:
            y += bias[0]
        return [y]

    def backward(self, run: Run, top_diffs: list[Array]) -> Gradients:
        (x, factor, *bias), (dy,), broadcast_axes = self.align_operands(run), top_diffs, self.get_broadcast_axes(run)
        gradients = [dy * factor, (dy * x).sum(axis=broadcast_axes, dtype=float) if run.needs_gradient[1] else None]
        if bias:
            gradients.append(dy.sum(axis=broadcast_axes, dtype=float) if run.needs_gradient[2] else None)
        return gradients
