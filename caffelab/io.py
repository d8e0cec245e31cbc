"""pycaffe's `io`: images as H×W×C floats in [0, 1], their preprocessing for a net, and message converters."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import IO, Any

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import ArrayLike

from .arrays import Array, format_shape, validate_shape
from .errors import CaffeLabError, UnknownNameError, format_suggestion
from .formats.blobs import (
    InvalidValueError,
    array_to_blobproto,
    array_to_datum,
    blobproto_to_array,
    datum_to_array,
    read_mean,
)
from .formats.files import FilePath
from .formats.images.color import composite_on_white, convert_to_srgb
from .formats.images.decoding import read_raster
from .formats.images.raster import Raster, ValueRange, check_raster_memory
from .formats.images.value_range import scale_samples, select_value_range, validate_value_range
from .formats.tensors import unwrap_tensor
from .machine import check_array
from .proto import caffe_pb2

__all__ = [
    "Transformer",
    "array_to_blobproto",
    "array_to_datum",
    "arraylist_to_blobprotovector_str",
    "blobproto_to_array",
    "blobprotovector_str_to_arraylist",
    "datum_to_array",
    "load_image",
    "oversample",
    "read_mean",
    "resize_image",
]

_LUMINANCE = np.array([0.2125, 0.7154, 0.0721], np.float32)  # scikit-image's, which pycaffe reads images with


class UnreadableImageError(CaffeLabError, OSError):
    """An image cannot be read. It is also an OSError, which scripts catch to skip a bad file."""


def arraylist_to_blobprotovector_str(arraylist: Iterable[ArrayLike]) -> bytes:
    """Return a serialized BlobProtoVector with one float32 blob for each array of `arraylist`."""
    return caffe_pb2.BlobProtoVector(blobs=list(map(array_to_blobproto, arraylist))).SerializeToString()


def blobprotovector_str_to_arraylist(content: bytes) -> list[Array]:
    """Return the float64 arrays in `content`, a serialized BlobProtoVector."""
    try:
        return list(map(blobproto_to_array, caffe_pb2.BlobProtoVector.FromString(content).blobs))
    except DecodeError:
        raise InvalidValueError("These bytes are not a BlobProtoVector, or they are truncated.") from None


def load_image(filename: FilePath | IO[bytes], color: bool = True, value_range: Sequence[float] | None = None) -> Array:
    """Read an image from a path or binary file. As in pycaffe, orientation and color profile are ignored.

    Return float32 values: H×W×3 RGB if `color` is true, and otherwise H×W×1 gray.

    `value_range`, or else the range that the file declares, is mapped to [0, 1]. With neither, values are pycaffe's:
    integers are divided by the maximum of their type, and floats are unchanged.
    """
    checked_range = validate_value_range(value_range)
    try:
        raster = read_raster(filename.read() if hasattr(filename, "read") else filename, name=f"{filename!s:.200}")
        check_raster_memory(raster.samples.shape[0], raster.samples.shape[1], 3)
        values = _normalize_samples(raster, checked_range)
    except (CaffeLabError, OSError) as error:
        raise UnreadableImageError(str(error)) from None
    if color:
        return np.array(np.broadcast_to(values, (*values.shape[:2], 3)), np.float32, order="C")
    if raster.alpha is not None:
        values = composite_on_white(values * 255, raster.alpha) / 255
    return np.asarray(values if values.shape[2] == 1 else values @ _LUMINANCE[:, None], np.float32)


@np.errstate(over="ignore", invalid="ignore")  # As in pycaffe, a float file's infinities and NaNs pass through.
def _normalize_samples(raster: Raster, value_range: ValueRange | None) -> Array:
    samples = raster.samples
    if resolved_range := select_value_range(raster, value_range):
        values = scale_samples(raster, resolved_range) / np.float32(255)
    else:
        values = samples.astype(np.float32) / (1 if samples.dtype.kind == "f" else np.iinfo(samples.dtype).max)
        values = 1 - values if raster.is_inverted else values
    return convert_to_srgb(values * 255, None) / 255 if samples.shape[2] == 4 else values


def resize_image(im: ArrayLike, new_dims: Sequence[int] | Array, interp_order: int = 1) -> Array:
    """Return the H×W×C array `im` as float32, resized to `new_dims` (H, W) by a spline of order `interp_order`.

    With 1 or 3 channels, the image is antialiased and padded with its minimum value. Otherwise the corner pixels are
    aligned. Both match what pycaffe gets from scikit-image and SciPy.
    """
    from scipy import ndimage

    image = _convert_to_float32(im)
    if image.ndim not in (2, 3) or not image.size:
        raise InvalidValueError(f"Cannot resize a {format_shape(image.shape)} array. Give H×W×C.")
    if interp_order not in range(6):
        raise InvalidValueError(f"interp_order must be an integer in [0, 5], got {interp_order!r}.")
    planes = np.atleast_3d(image).transpose(2, 0, 1)
    size = validate_shape((len(planes), *_validate_size(new_dims)), "The resized image")
    check_array((2, *size), np.float32, "The resized image")
    resized, zoom = np.empty(size, np.float32), np.divide(size[1:], image.shape[:2])
    low, high = float(image.min()), float(image.max())
    for plane, result in zip(planes, resized):
        if len(planes) in (1, 3):
            smoothed = ndimage.gaussian_filter(plane, np.maximum(1 / zoom - 1, 0) / 2, mode="constant", cval=low)
            ndimage.zoom(smoothed, zoom, result, interp_order, "grid-constant", low, grid_mode=True)
            result.clip(low, high, out=result)
        else:
            ndimage.zoom(plane, zoom, result, interp_order, "mirror")
    return np.ascontiguousarray(resized.transpose(1, 2, 0)).reshape(*size[1:], *image.shape[2:])


def oversample(images: Iterable[ArrayLike], crop_dims: Sequence[int] | Array) -> Array:
    """Return ten crops of size `crop_dims` (H, W) from each of the H×W×C `images`, in one float32 array.

    They are the four corners and the center, followed by the mirror images of those.
    """
    height, width = _validate_size(crop_dims)
    crops: list[Array] = []
    for image in map(_convert_to_float32, images):
        if image.ndim != 3 or image.shape[0] < height or image.shape[1] < width:
            raise InvalidValueError(
                f"Cannot crop {height}×{width} from {format_shape(image.shape)}. Give larger H×W×C arrays."
            )
        max_y, max_x = image.shape[0] - height, image.shape[1] - width
        corners = [(0, 0), (0, max_x), (max_y, 0), (max_y, max_x), (max_y // 2, max_x // 2)]
        region_crops = [image[y : y + height, x : x + width] for y, x in corners]
        crops += region_crops + [crop[:, ::-1] for crop in region_crops]
    return np.array(crops, np.float32)


def _convert_to_float32(image: ArrayLike) -> Array:
    with suppress(TypeError, ValueError):
        if image is not None:  # OpenCV returns None for a file that it cannot read
            return np.asarray(unwrap_tensor(image), np.float32)
    raise InvalidValueError(f"An image must be an array, not {image!r:.60}. Read a file with caffe.io.load_image.")


def _validate_size(sizes: Sequence[int] | Array) -> tuple[int, int]:
    with suppress(TypeError, ValueError, OverflowError):
        height, width = map(int, sizes[:2])
        if min(height, width) > 0:
            return height, width
    raise InvalidValueError(f"A size must be (H, W), with both positive, got {sizes!r:.60}.")


class Transformer:
    """Preprocesses images for a net. `inputs` maps each input blob's name to its N×C×H×W shape.

    The steps are: resize, transpose, swap channels, multiply by the raw scale, subtract the mean, and multiply by
    the input scale.
    """

    def __init__(self, inputs: Mapping[str, Sequence[int]]) -> None:
        self.inputs = inputs
        self.transpose: dict[str, Sequence[int]] = {}
        self.channel_swap: dict[str, Sequence[int]] = {}
        self.raw_scale: dict[str, float] = {}
        self.mean: dict[str, Array] = {}
        self.input_scale: dict[str, float] = {}

    def preprocess(self, in_: str, data: ArrayLike) -> Array:
        """Return the H×W×C image `data` as one sample of the input `in_`. `data` is not modified."""
        size, sample = self._get_input_shape(in_)[2:], _convert_to_float32(data).copy(order="K")
        shape_text = format_shape(sample.shape)
        if sample.shape[:2] != size:
            sample = resize_image(sample, size)
        try:
            if in_ in self.transpose:
                sample = np.atleast_3d(sample).transpose(self.transpose[in_])
            if in_ in self.channel_swap:
                sample = sample[list(self.channel_swap[in_])]
            sample *= self.raw_scale.get(in_, 1)
            sample -= self.mean.get(in_, 0)
        except (IndexError, ValueError):
            raise InvalidValueError(
                f"A {shape_text} image does not match {in_!r}, which is {format_shape(self._get_input_shape(in_))}. "
                f"Check its number of channels, and call set_transpose({in_!r}, (2, 0, 1))."
            ) from None
        sample *= self.input_scale.get(in_, 1)
        return sample

    def deprocess(self, in_: str, data: ArrayLike) -> Array:
        """Return the sample `data` of the input `in_` as an image: `preprocess` inverted, except for resizing."""
        shape = format_shape(self._get_input_shape(in_))
        data = unwrap_tensor(data)
        sample: Any = np.array(data, np.result_type(np.asarray(data), np.float32), ndmin=3)
        if sample.size != np.prod(sample.shape[-3:]):
            raise InvalidValueError(
                f"deprocess takes one sample, not {format_shape(sample.shape)}. Pick one, as in data[0]."
            )
        sample = sample.reshape(sample.shape[-3:])
        try:
            sample /= self.input_scale.get(in_, 1)
            sample += self.mean.get(in_, 0)
            sample /= self.raw_scale.get(in_, 1)
            if in_ in self.channel_swap:
                sample = sample[np.argsort(self.channel_swap[in_])]
        except (IndexError, ValueError):
            raise InvalidValueError(
                f"A {format_shape(sample.shape)} array is not a sample of {in_!r}, which is {shape}."
            ) from None
        return sample.transpose(np.argsort(self.transpose[in_])) if in_ in self.transpose else sample.squeeze()

    def set_transpose(self, in_: str, order: Sequence[int]) -> None:
        """Set the axis `order` for the input `in_`. (2, 0, 1) converts H×W×C to C×H×W."""
        if sorted(order) != list(range(axes := len(self._get_input_shape(in_)) - 1)):
            raise InvalidValueError(f"The order must name each of a sample's {axes} axes once, but it is {order}.")
        self.transpose[in_] = order

    def set_channel_swap(self, in_: str, order: Sequence[int]) -> None:
        """Set the channel `order` for the input `in_`. (2, 1, 0) converts RGB to BGR."""
        if len(order) != (channels := self._get_input_shape(in_)[1]) or not all(
            -channels <= i < channels for i in order
        ):
            raise InvalidValueError(
                f"The order must pick one of the {channels} channels for each of them, not {order}."
            )
        self.channel_swap[in_] = order

    def set_raw_scale(self, in_: str, scale: float) -> None:
        """Set the factor that is applied before mean subtraction: 255 for a net trained on 8-bit pixels."""
        self._get_input_shape(in_)
        self.raw_scale[in_] = scale

    def set_mean(self, in_: str, mean: ArrayLike) -> None:
        """Set the `mean` to subtract: a value for each channel, or a C×H×W image that is resized to the input."""
        shape, values = self._get_input_shape(in_), np.asarray(unwrap_tensor(mean))
        shape_text = format_shape(values.shape)
        values = values[:, None, None] if values.ndim == 1 else values[0] if values.shape[:-3] == (1,) else values
        values = values[None] if values.ndim == 2 else values
        if values.ndim != 3 or len(values) != shape[1]:
            raise InvalidValueError(
                f"A {shape_text} mean does not match {in_!r}, which is {format_shape(shape)}. Give C or C×H×W."
            )
        if values.shape[1:] not in ((1, 1), shape[2:]):
            values = resize_image(values.transpose(1, 2, 0), shape[2:]).transpose(2, 0, 1)
        self.mean[in_] = values

    def set_input_scale(self, in_: str, scale: float) -> None:
        """Set the factor that is applied to the input `in_` after mean subtraction."""
        self._get_input_shape(in_)
        self.input_scale[in_] = scale

    def _get_input_shape(self, name: str) -> tuple[int, ...]:
        if name not in self.inputs:
            raise UnknownNameError(f"The Transformer has no input {name!r}.{format_suggestion(str(name), self.inputs)}")
        return tuple(self.inputs[name])
