"""Preprocessing: converting an image to a net's input, and back."""

from dataclasses import dataclass, field, fields
from typing import get_args

import numpy as np

from ..arrays import Array, Shape, format_shape
from ..errors import CaffeLabError, sort_by_similarity
from .images.color import convert_to_gray
from .images.conversion import render_raster
from .images.decoding import ImageSource, read_raster
from .images.raster import ValueRange
from .images.resizing import CropMode, Interpolation, crop_and_resize, resize_and_crop
from .images.value_range import validate_value_range
from .tensors import unwrap_tensor

_VALUE_RANGE_SYNTAX = "the Picture tab, or in the net's caffe.Preprocessing(..., value_range=({:.9g}, {:.9g}))"


def is_channels_last_shape(shape: Shape) -> bool:
    """Return whether `shape` fits N×H×W×C images with 1 or 3 channels, and not N×C×H×W ones."""
    return len(shape) == 4 and shape[3] in (1, 3) and min(shape[1:3]) > 4


@dataclass(frozen=True)
class Preprocessing:
    """input = (pixel - mean) * scale, for pixels from 0 to 255, with channels in the net's order.

    `value_range` gives the image's values that become pixels 0 and 255, such as (0, 4095). Values outside it are
    clipped. By default, it is what the file declares or its sample type implies.

    Without `crop_fraction`, the largest central region of an image fills the input. With it, the image is resized to
    the input's size divided by that, and its center is cropped, as timm and torchvision do. Then `crop_mode` says
    whether the resized image covers that size ("center"), fits inside it ("border") or is stretched to it ("squash").
    """

    mean: float | tuple[float, ...] = 0.0
    scale: float | tuple[float, ...] = 1.0
    bgr: bool = False
    value_range: ValueRange | None = None
    crop_fraction: float | None = field(default=None, kw_only=True)
    crop_mode: CropMode = field(default="center", kw_only=True)
    interpolation: Interpolation = field(default="bicubic", kw_only=True)
    # True if the zoo chose it for its own weights. Loading other weights then clears it.
    is_tied_to_weights: bool = field(default=False, compare=False, repr=False, kw_only=True)

    def __post_init__(self) -> None:
        for name in ("mean", "scale"):
            values = np.asarray(unwrap_tensor(getattr(self, name)), object)
            is_numeric = all(isinstance(number, int | float | np.number) for number in values.flat)
            if values.ndim > 1 or not values.size or not is_numeric or not np.isfinite(values.astype(float)).all():
                raise CaffeLabError(
                    f"The {name} must be a finite number, or one for each channel, got {getattr(self, name)!r:.60}."
                )
            object.__setattr__(self, name, tuple(map(float, values)) if values.size > 1 else float(values.item()))
        if not np.all(self.scale):
            raise CaffeLabError("A scale of 0 would erase the image. Use 1 to leave the values as they are.")
        object.__setattr__(self, "value_range", validate_value_range(self.value_range))
        if not (
            self.crop_fraction is None
            or (isinstance(self.crop_fraction, int | float) and 0.1 <= self.crop_fraction <= 10)
        ):
            raise CaffeLabError(f"crop_fraction must be None or a number in [0.1, 10], got {self.crop_fraction!r:.60}.")
        for name, choices in (("crop_mode", get_args(CropMode)), ("interpolation", get_args(Interpolation))):
            if getattr(self, name) not in choices:
                raise CaffeLabError(f"{name} must be one of {choices}, got {getattr(self, name)!r:.60}.")

    def __repr__(self) -> str:
        return f"Preprocessing({', '.join(f'{name}={value!r}' for name, value in self.get_arguments().items())})"

    def get_arguments(self) -> dict[str, object]:
        """Return the arguments that create an equal object, without the keyword-only ones that have their defaults."""
        values = {each: getattr(self, each.name) for each in fields(self) if each.compare}
        return {each.name: value for each, value in values.items() if not each.kw_only or value != each.default}

    @staticmethod
    def preset(name: str) -> "Preprocessing":
        """Return the preset called `name`, such as "pytorch-imagenet", "caffe-imagenet" or "0 to 1"."""
        if not isinstance(name, str) or name not in PRESETS:
            preset_names = ", ".join(map(repr, sort_by_similarity(str(name), PRESETS)))
            raise CaffeLabError(f"There is no preset {name!r}. The presets are {preset_names}.")
        return PRESETS[name]

    def accepts_shape(self, shape: Shape) -> bool:
        """Return whether an image can be converted for an N×C×H×W input of this `shape`."""
        sizes = {np.size(self.mean), np.size(self.scale)}
        return len(shape) == 4 and all(shape) and shape[1] in (1, 3) and sizes <= {1, shape[1]}

    def apply(self, image: ImageSource, shape: Shape) -> Array:
        """Return C×H×W input values for the center of `image`, resized to fill `shape`.

        For a channels-last `shape`, the result is H×W×C.
        """
        if is_channels_last_shape((1, *shape)):
            return np.moveaxis(self.apply(image, (shape[2], *shape[:2])), 0, -1)
        if not self.accepts_shape((1, *shape)):
            raise CaffeLabError(
                "An image needs an input of 1 or 3 channels, with one mean and scale for all or for each. "
                f"This input is {format_shape(shape)}, with {self}."
            )
        channel_count, height, width = shape
        is_exact = self.crop_fraction is not None or self.crop_mode != "center"  # Then a JPEG is decoded at full size.
        raster = read_raster(image, None if is_exact else max(height, width))
        pixels = render_raster(raster, self.value_range, _VALUE_RANGE_SYNTAX)
        if is_exact:
            fill = np.round(np.atleast_1d(self.mean)[:: -1 if self.bgr else 1]).clip(0, 255)
            pixels = resize_and_crop(
                pixels, (height, width), self.crop_fraction or 1, self.crop_mode, self.interpolation, fill
            )
        else:
            pixels = crop_and_resize(pixels, height, width, self.interpolation)
        pixels = convert_to_gray(pixels) if channel_count == 1 else np.broadcast_to(pixels, (height, width, 3))
        return self.normalize_pixels(pixels)

    def normalize_pixels(self, pixels: Array) -> Array:
        """Convert H×W×C gray or RGB pixels in [0, 255] to C×H×W input values."""
        planes = np.array(pixels.transpose(2, 0, 1)[:: -1 if self.bgr else 1], float, order="C")
        values = planes - np.reshape(self.mean, (-1, 1, 1))  # Broadcasting over a last axis of 3 is far slower.
        return values * np.reshape(self.scale, (-1, 1, 1))

    def recover_pixels(self, values: Array) -> Array:
        """Invert `normalize_pixels`, without rounding or clipping."""
        return (values.transpose(1, 2, 0) / self.scale + self.mean)[..., :: -1 if self.bgr else 1]

    def undo(self, values: Array) -> Array:
        """Convert C×H×W input values to H×W×3 uint8 pixels, for display."""
        pixels = np.nan_to_num(self.recover_pixels(values)).clip(0, 255).round()
        return np.broadcast_to(pixels, (*pixels.shape[:2], 3)).astype(np.uint8)


PRESETS = {
    "pytorch-imagenet": Preprocessing(
        mean=tuple(255 * mean for mean in (0.485, 0.456, 0.406)),
        scale=tuple(1 / (255 * deviation) for deviation in (0.229, 0.224, 0.225)),
    ),
    "caffe-densenet": Preprocessing(mean=(103.94, 116.78, 123.68), scale=0.017, bgr=True),
    "caffe-imagenet": Preprocessing(mean=(104, 117, 123), bgr=True),
    "0 to 1": Preprocessing(scale=1 / 255),
    "-1 to 1": Preprocessing(mean=127.5, scale=1 / 127.5),
    "0 to 255": Preprocessing(),
}
