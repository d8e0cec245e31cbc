"""The layers of MobileNet and SENet."""

from collections.abc import Sequence
from functools import cache

from ...arrays import Array, Shape
from ...backends.summation import compute_sum
from ...proto.caffe_pb2 import ReLUParameter
from ..activations import Elementwise
from ..base import ArrayLayer, BottomMismatchError, Gradients, Parameter, Run, require, require_nchw
from ..convolution import Convolution
from ..mappings import SAME_POSITION, CoordinateMap, FilterLayout
from ..registry import register_layer


@register_layer("DepthwiseConvolution")
class DepthwiseConvolution(Convolution):
    """Convolution under another name. `group` and `num_output` count."""


@register_layer("ConvolutionDepthwise")
class ConvolutionDepthwise(Convolution):
    """One filter for each channel, whatever `group` and `num_output` say."""

    bottom_count = top_count = (1, 1)

    def setup(self) -> None:
        self._get_cached_convolution = cache(self._create_convolution)

    def get_group_count(self, weights: Shape) -> int:
        return weights[0]

    def get_equivalent_convolution(self, shape: Shape) -> Convolution:
        """Return the Convolution that is equivalent for a bottom of this shape."""
        return self._get_cached_convolution(self.split_axes(shape)[1])

    def get_filter_layout(self, bottoms: list[Shape]) -> FilterLayout | None:
        return self.get_equivalent_convolution(bottoms[0]).get_filter_layout(bottoms)

    def _create_convolution(self, channels: int) -> Convolution:
        require(channels, "its bottom has no channels.")
        spec = type(self.spec)()
        spec.CopyFrom(self.spec)
        spec.convolution_param.group = spec.convolution_param.num_output = channels
        return Convolution(spec, self.phase)

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        return self.get_equivalent_convolution(bottoms[0]).top_shapes(bottoms)

    def parameters(self, bottoms: list[Shape]) -> list[Parameter]:
        return self.get_equivalent_convolution(bottoms[0]).parameters(bottoms)

    def forward(self, run: Run) -> list[Array]:
        return self.get_equivalent_convolution(run.bottoms[0].shape).forward(run)

    def backward(self, run: Run, top_diffs: list[Array]) -> Gradients:
        return self.get_equivalent_convolution(run.bottoms[0].shape).backward(run, top_diffs)

    def describe(self, bottoms: list[Shape]) -> str:
        return str(self.get_window(bottoms[0]))


@register_layer("ReLU6")
class ReLU6(Elementwise):
    """ReLU clamped to at most 6."""

    is_deferrable = True
    clip_max = 6.0
    Param = ReLUParameter
    is_rectifier = True

    def compute_value(self, x: Array) -> Array:
        if negative_slope := self.param.negative_slope:
            return self.xp.minimum(self.xp.where(x > 0, x, negative_slope * x), self.clip_max)
        return self.xp.clip(x, 0, self.clip_max)

    def compute_derivative(self, x: Array, y: Array) -> Array:
        negative_slope = self.param.negative_slope
        return (self.xp.where(x > 0, 1, x.dtype.type(negative_slope)) if negative_slope else x > 0) * (
            y < self.clip_max
        )


@register_layer("AxpyFast")  # waifu2x's name for it
@register_layer("Axpy")
class Axpy(ArrayLayer):
    """a · x + y, where a has one value for each map."""

    family = "routing"
    bottom_count = 3

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        a, x, y = bottoms
        require_nchw(x)
        if a not in (x[:2], (*x[:2], 1, 1)):
            raise BottomMismatchError(0, 1, "its first bottom must have one value for each map of the second")
        if x != y:
            raise BottomMismatchError(1, 2, "its last two bottoms must have one shape")
        return [x]

    def forward(self, run: Run) -> list[Array]:
        a, x, y = run.bottoms
        total = x * a.reshape(*x.shape[:2], 1, 1)
        total += y
        return [total]

    def backward(self, run: Run, top_diffs: list[Array]) -> Gradients:
        (a, x, _), (dy,) = run.bottoms, top_diffs
        return [compute_sum(dy * x, (2, 3)).reshape(a.shape), dy * a.reshape(*x.shape[:2], 1, 1), dy]

    def map_coordinates(self, bottoms: list[Shape]) -> Sequence[CoordinateMap | None]:
        return [None, SAME_POSITION, SAME_POSITION]
