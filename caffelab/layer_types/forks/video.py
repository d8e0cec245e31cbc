"""video-caffe's convolution and pooling over any number of axes, as C3D uses them."""

from ...arrays import Shape, format_shape
from ...backends.window import Window
from ...formats.schema import Message
from ...proto.caffe_pb2 import BlobShape
from ..base import cache_last_shapes, require
from ..convolution import Convolution
from ..pooling import Pooling
from ..registry import add_fields, register_layer
from ..window_settings import SHAPE_FIELDS

_UNSUPPORTED_FIELDS = ("kernel", "stride", "pad", "dilation", "hole", "round_mode", "ceil_mode", "axis")


@add_fields
class ConvolutionParameter:
    kernel_shape: BlobShape
    stride_shape: BlobShape
    pad_shape: BlobShape


@add_fields
class PoolingParameter(ConvolutionParameter):
    pass


class _PerAxisWindow(Window):
    """One axis's padding does not change how another is rounded."""

    def get_output_size(self, size: Shape) -> Shape:
        axes = zip(size, self.kernel, self.stride, self.pad)
        return tuple(Window((k,), (step,), (pad,), (1,), True).get_output_size((n,))[0] for n, k, step, pad in axes)


def _read_window_sizes(param: Message, size: Shape, kernel: Shape = ()) -> tuple[Shape, Shape, Shape, Shape]:
    """Return the kernel, stride, pad and dilation."""
    for field, _ in param.ListFields():
        require(
            field.name in SHAPE_FIELDS or not field.name.startswith(_UNSUPPORTED_FIELDS),
            f"it does not read `{field.name}`. Use `kernel_shape`, `stride_shape` and `pad_shape`.",
        )
    sizes = []
    for name, default in zip(SHAPE_FIELDS, (kernel, (1,) * len(size), (0,) * len(size))):
        sizes.append(tuple(getattr(param, name).dim) or default)
        require(
            size and len(sizes[-1]) == len(size),
            f"its `{name}` needs one `dim` for each spatial axis of its input, which are {format_shape(size)}.",
        )
    return sizes[0], sizes[1], sizes[2], (1,) * len(size)


@register_layer("NdConvolution")
class NdConvolution(Convolution):
    """Convolution with its window in three shapes. Spatial axes that come out as 1 are left out of its top."""

    def get_window(self, shape: Shape) -> Window:
        return Window(*_read_window_sizes(self.param, self.split_axes(shape)[2]))

    def get_output_size(self, window: Window, size: Shape) -> Shape:
        return tuple(length for length in window.get_output_size(size) if length != 1)


@register_layer("NdPooling")
class NdPooling(Pooling):
    """MAX or AVE pooling with its window in three shapes."""

    top_count = (1, 1)

    @cache_last_shapes
    def get_window(self, shape: Shape) -> Window:
        param = self.param
        require(self.method != "STOCHASTIC", "it pools by MAX or AVE only.")
        window = _PerAxisWindow(
            *_read_window_sizes(param, shape[2:], shape[2:] if param.global_pooling else ()), round_up=True
        )
        require(
            not param.global_pooling or (window.kernel == shape[2:] and max(window.stride) == 1 > max(window.pad)),
            "`global_pooling` takes no kernel, stride or pad. Remove them.",
        )
        require(all(pad < size for pad, size in zip(window.pad, window.kernel)), "its pad must be below its kernel.")
        return window
