"""Convolution as im2col and a matrix product, and the layers that share its geometry."""

from collections.abc import Sequence
from math import prod

from ..arrays import Array, Shape, format_shape
from ..backends.columns import col2im, im2col
from ..backends.summation import compute_sum, get_accumulator_dtype, matmul
from ..backends.window import Window
from ..errors import CaffeLabError
from ..formats.schema import Unsigned
from .base import (
    UNLIMITED,
    ArrayLayer,
    Gradients,
    Parameter,
    Run,
    cache_last_shapes,
    normalize_axis,
    require,
    require_equal_shapes,
)
from .mappings import ChannelMap, CoordinateMap, FilterLayout, WindowMap, count_channels
from .registry import register_layer
from .window_settings import AutoPad, apply_padding_settings, check_padded_size, read_window_sizes, reject_shape_fields


class ConvolutionWindowLayer(ArrayLayer):
    """A layer whose window is set by `convolution_param`."""

    family = "convolution"
    param_field = "convolution_param"
    channel_relation = None
    is_transposed = False  # whether its window slides over its top, and not its bottom

    class ConvolutionParameter:
        hole: Unsigned = 1  # DeepLab v1's names for `dilation`
        hole_h: Unsigned = 1
        hole_w: Unsigned = 1
        pad_end: list[Unsigned]
        auto_pad: AutoPad
        output_pad: list[Unsigned]

    def split_axes(self, shape: Shape) -> tuple[Shape, int, Shape]:
        """Return the batch axes, the number of channels and the spatial axes."""
        axis = normalize_axis(shape, self.param.axis)
        return shape[:axis], shape[axis], shape[axis + 1 :]

    @cache_last_shapes
    def get_window(self, shape: Shape) -> Window:
        axes = len(size := self.split_axes(shape)[2])
        reject_shape_fields(self.param, "Convolution")
        has_hole_fields = any(map(self.param.HasField, ("hole", "hole_h", "hole_w")))
        require(not (has_hole_fields and self.param.dilation), "give `dilation` or `hole`, but not both.")
        defaults = {"kernel_size": None, "stride": 1, "pad": 0, "hole" if has_hole_fields else "dilation": 1}
        window = Window(*(read_window_sizes(self.param, name, axes, value) for name, value in defaults.items()))  # type: ignore[arg-type]
        return apply_padding_settings(window, self.param, size, self.is_transposed)

    def map_coordinates(self, bottoms: list[Shape]) -> Sequence[CoordinateMap | None]:
        first_spatial_axis = normalize_axis(bottoms[0], self.param.axis) + 1
        return [WindowMap.from_window(self.get_window(bottoms[0]), first_spatial_axis, self.is_transposed)]

    def describe(self, bottoms: list[Shape]) -> str:
        return f"{self.get_window(bottoms[0])}" + (f", {self.param.group} groups" if self.param.group > 1 else "")


@register_layer("Im2col")
class Im2col(ConvolutionWindowLayer):
    """Each window's elements, stacked along the channel axis."""

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        batch, channels, size = self.split_axes(bottoms[0])
        window = self.get_window(bottoms[0])
        check_padded_size(window, channels, size)
        return [(*batch, channels * window.taps, *window.get_output_size(size))]

    def forward(self, run: Run) -> list[Array]:
        (x,) = run.bottoms
        return [im2col(x, self.get_window(x.shape)).reshape(self.top_shapes([x.shape])[0])]

    def backward(self, run: Run, top_diffs: list[Array]) -> Gradients:
        (x,), (dy,) = run.bottoms, top_diffs
        batch, rows, size = self.split_axes(dy.shape)
        return [col2im(dy.reshape(*batch, rows, prod(size)), x.shape, self.get_window(x.shape))]


class BaseConvolution(ConvolutionWindowLayer):
    """What Convolution and Deconvolution share: filters in groups, a bias, and one sample at a time.

    Each bottom gives its own top, through the same filters.
    """

    bottom_count = top_count = (1, UNLIMITED)

    def forward_sample(self, x: Array, weights: Array, window: Window, top_shape: Shape) -> Array:
        raise NotImplementedError

    def compute_weight_gradient(self, x: Array, dy: Array, window: Window) -> Array:
        raise NotImplementedError

    def compute_input_gradient(self, x: Array, dy: Array, weights: Array, window: Window) -> Array:
        raise NotImplementedError

    def get_weight_channel_shape(self, channels: int) -> tuple[int, int]:
        raise NotImplementedError

    def setup(self) -> None:
        filter_count, group_count = self.param.num_output, self.param.group
        require(filter_count, "it has no `num_output`. Give the number of filters in `convolution_param`.")
        require(
            group_count and filter_count % group_count == 0,
            f"`group: {group_count}` must divide `num_output: {filter_count}`.",
        )
        require(len(self.spec.bottom) == len(self.spec.top), "it needs one `top` for each `bottom`.")

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        require_equal_shapes(bottoms)
        batch, channels, size = self.split_axes(bottoms[0])
        group_count = self.param.group
        if not channels or channels % group_count:
            raise CaffeLabError(f"`group: {group_count}` must divide its {channels} channels.")
        window = self.get_window(bottoms[0])
        output = self.get_output_size(window, size)
        check_padded_size(window, *((self.param.num_output, output) if self.is_transposed else (channels, size)))
        return [(*batch, self.param.num_output, *output)] * len(bottoms)

    def parameters(self, bottoms: list[Shape]) -> list[Parameter]:
        shape = self.get_weight_channel_shape(self.split_axes(bottoms[0])[1]) + self.get_window(bottoms[0]).kernel
        weights = Parameter("weights", shape, self.param.weight_filler)
        bias = Parameter("bias", (self.param.num_output,), self.param.bias_filler)
        return [weights, bias] if self.param.bias_term else [weights]

    def get_group_count(self, weights: Shape) -> int:
        """Return the number of channel groups, given the shape of its weights."""
        return self.param.group

    def split_groups(self, matrix: Array) -> Array:
        """Split `matrix` along its first axis into one matrix for each group."""
        return matrix.reshape(self.param.group, len(matrix) // self.param.group, -1)

    def add_bias(self, y: Array, bias: Array) -> None:
        y += bias.reshape(-1, *[1] * (y.ndim - 1))

    def compute_bias_gradient(self, dy: Array) -> Array:
        return compute_sum(dy.reshape(len(dy), -1), axis=1)

    def forward(self, run: Run) -> list[Array]:
        shapes = [x.shape for x in run.bottoms]
        window, weights = self.get_window(shapes[0]), self.split_groups(run.params[0])
        tops = [self.xp.empty(shape, weights.dtype) for shape in self.top_shapes(shapes)]
        for x, y in zip(run.bottoms, tops):
            for sample in self.xp.ndindex(self.split_axes(x.shape)[0]):
                y[sample] = self.forward_sample(x[sample], weights, window, y[sample].shape)
                if self.param.bias_term:
                    self.add_bias(y[sample], run.params[1])
        return tops

    def backward(self, run: Run, top_diffs: list[Array]) -> Gradients:
        window, weights = self.get_window(run.bottoms[0].shape), self.split_groups(run.params[0])
        bottom_diffs = [self.xp.zeros(x.shape, x.dtype) for x in run.bottoms]
        sample_count = sum(prod(self.split_axes(x.shape)[0]) for x in run.bottoms)
        param_diffs = [self.xp.zeros(p.shape, get_accumulator_dtype(sample_count, p.dtype)) for p in run.params]
        for x, dy, dx, needs_gradient in zip(run.bottoms, top_diffs, bottom_diffs, run.needs_gradient):
            for sample in self.xp.ndindex(self.split_axes(x.shape)[0]):
                if needs_gradient:
                    dx[sample] = self.compute_input_gradient(x[sample], dy[sample], weights, window)
                if any(run.needs_gradient[len(run.bottoms) :]):
                    gradient = self.compute_weight_gradient(x[sample], dy[sample], window)
                    param_diffs[0] += gradient.reshape(param_diffs[0].shape)
                    if self.param.bias_term:
                        param_diffs[1] += self.compute_bias_gradient(dy[sample])
        return bottom_diffs + param_diffs

    def get_filter_layout(self, bottoms: list[Shape]) -> FilterLayout | None:
        return FilterLayout(self.param.group, self.param.axis, self.is_transposed)

    def map_channels(self, bottoms: list[Shape], tops: list[Shape]) -> Sequence[ChannelMap | None]:
        count, layout = count_channels(bottoms[0]), self.get_filter_layout(bottoms)
        is_depthwise = layout and layout.group_count == count == count_channels(tops[0]) and len(tops[0]) > 2
        return [ChannelMap(range(count), "derived") if is_depthwise else None] * len(tops)


@register_layer("Convolution")
class Convolution(BaseConvolution):
    """Each output is one window of the input times one filter, which is not flipped."""

    def forward_sample(self, x: Array, weights: Array, window: Window, top_shape: Shape) -> Array:
        columns = im2col(x, window)
        product = matmul(weights, self.split_groups(columns))
        return product.reshape(top_shape)

    def compute_weight_gradient(self, x: Array, dy: Array, window: Window) -> Array:
        columns = im2col(x, window)
        return matmul(self.split_groups(dy), self.split_groups(columns).mT)

    def compute_input_gradient(self, x: Array, dy: Array, weights: Array, window: Window) -> Array:
        column_diff = matmul(weights.mT, self.split_groups(dy))
        return col2im(column_diff.reshape(len(x) * window.taps, -1), x.shape, window)

    def get_weight_channel_shape(self, channels: int) -> tuple[int, int]:
        return self.param.num_output, channels // self.param.group

    def count_multiply_adds(self, bottoms: list[Shape], tops: list[Shape]) -> int:
        return sum(map(prod, tops)) * prod(self.parameters(bottoms)[0].shape[1:])


@register_layer("Deconvolution")
class Deconvolution(BaseConvolution):
    """Transposed convolution: each input element adds its scaled filters to a window of the output."""

    is_transposed = True

    def forward_sample(self, x: Array, weights: Array, window: Window, top_shape: Shape) -> Array:
        columns = matmul(weights.mT, self.split_groups(x))
        return col2im(columns.reshape(top_shape[0] * window.taps, -1), top_shape, window)

    def compute_weight_gradient(self, x: Array, dy: Array, window: Window) -> Array:
        column_diff = im2col(dy, window)
        return matmul(self.split_groups(x), self.split_groups(column_diff).mT)

    def compute_input_gradient(self, x: Array, dy: Array, weights: Array, window: Window) -> Array:
        column_diff = im2col(dy, window)
        product = matmul(weights, self.split_groups(column_diff))
        return product.reshape(x.shape)

    def get_output_size(self, window: Window, size: Shape) -> Shape:
        output = window.get_input_size(size)
        if min(output + size, default=1) < 1:
            raise CaffeLabError(
                f"its {format_shape(size)} input would give a {format_shape(output)} output. Use less padding."
            )
        return output

    def get_weight_channel_shape(self, channels: int) -> tuple[int, int]:
        return channels, self.param.num_output // self.param.group

    def count_multiply_adds(self, bottoms: list[Shape], tops: list[Shape]) -> int:
        return sum(map(prod, bottoms)) * prod(self.parameters(bottoms)[0].shape[1:])
