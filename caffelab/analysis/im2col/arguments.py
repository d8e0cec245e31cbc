"""Parsing and validation of the sandbox's arguments."""

import os
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from ...arrays import Array
from ...errors import CaffeLabError, format_suggestion
from ...formats.images.color import convert_to_gray
from ...formats.images.conversion import render_raster
from ...formats.images.decoding import ImageSource, read_raster
from ...formats.images.raster import ValueRange
from ...formats.images.resizing import crop_and_resize, shrink_to_fit
from ...formats.images.value_range import validate_value_range
from ...formats.tensors import unwrap_tensor

# The sliders' ranges. Arguments from Python may exceed the upper limits.
SLIDER_RANGES = {
    "size": (1, 9),
    "channels": (1, 4),
    "filters": (1, 4),
    "kernel": (1, 5),
    "stride": (1, 4),
    "pad": (0, 3),
    "dilation": (1, 3),
    "group": (1, 4),
}
PAIR_SETTINGS = ("size", "kernel", "stride", "pad", "dilation")
ARRAY_SETTINGS = ("input", "weights", "bias", "top_diff")
MIN_PHOTO_SIDE = 17  # pixels of its shorter side
_MAX_PHOTO_SIDE = 128
_MAX_SETTING = 4096
_VALUE_RANGE_SYNTAX = "caffe.ConvExplorer(input=..., value_range=({:.9g}, {:.9g}))"
# The names that Caffe and PyTorch use.
_ALIASES = {
    "kernel_size": "kernel",
    "padding": "pad",
    "groups": "group",
    "in_channels": "channels",
    "out_channels": "filters",
    "num_output": "filters",
}


def parse_arguments(arguments: dict[str, Any]) -> tuple[dict[str, Array], dict[str, Any]]:
    """Return the arrays and the validated sizes. pad="same" remains a string, since it depends on the kernel."""
    settings = {_ALIASES.get(name, name): value for name, value in arguments.items()}
    if "kernel" in settings and "weights" not in settings and _parse_array("kernel", settings["kernel"]).ndim > 1:
        settings["weights"] = settings.pop("kernel")
    if _is_photo(settings.get("input")):
        size = _parse_setting("size", settings.pop("size")) if "size" in settings else None
        is_color = _parse_setting("channels", settings.pop("channels", 1)) == 3
        value_range = validate_value_range(settings.pop("value_range", None))
        settings["input"] = _load_photo(settings["input"], size, is_color, value_range)
    arrays = {name: _parse_array(name, settings.pop(name)) for name in ARRAY_SETTINGS if name in settings}
    return arrays, {name: _parse_setting(name, value) for name, value in settings.items()}


def _is_photo(x: object) -> bool:
    if isinstance(x, np.ndarray):
        return x.ndim == 3 and x.shape[2] in (3, 4) and min(x.shape[:2]) >= MIN_PHOTO_SIDE
    return isinstance(x, str | bytes | os.PathLike | Image.Image)


def _load_photo(
    source: ImageSource, size: tuple[int, int] | None, is_color: bool, value_range: ValueRange | None
) -> Array:
    pixels = render_raster(read_raster(source), value_range, _VALUE_RANGE_SYNTAX)
    if np.allclose(pixels, rounded := pixels.round(), rtol=0, atol=1e-4):  # An 8-bit photo in any dtype gives integers.
        pixels = rounded.astype(np.uint8)
    pixels = np.broadcast_to(pixels, (*pixels.shape[:2], 3)) if is_color else convert_to_gray(pixels)
    return (crop_and_resize(pixels, *size) if size else shrink_to_fit(pixels, _MAX_PHOTO_SIDE)).transpose(2, 0, 1)


def _parse_array(name: str, values: ArrayLike) -> Array:
    try:
        array = np.asarray(unwrap_tensor(values)).astype(float)
    except (TypeError, ValueError):
        raise CaffeLabError(f"{name} must be numbers, in rows of equal length, not {values!r:.60}.") from None
    if not array.size or not np.isfinite(array).all():
        raise CaffeLabError(f"{name} must hold at least one number, and no NaN or infinity.")
    return array


def _parse_setting(name: str, value: Any) -> Any:
    if name == "round_mode":
        if value not in ("CEIL", "FLOOR"):
            raise CaffeLabError(f'round_mode must be "CEIL" or "FLOOR", not {value!r}.')
        return value
    if name == "pad" and isinstance(value, str) and value in ("same", "valid"):
        return value if value == "same" else (0, 0)
    if name not in SLIDER_RANGES:
        suggestion = format_suggestion(name, [*SLIDER_RANGES, *ARRAY_SETTINGS, "round_mode"])
        raise CaffeLabError(f"The sandbox has no setting {name!r}.{suggestion}")
    array, minimum = _parse_array(name, value), SLIDER_RANGES[name][0]
    if (
        array.size > 1 + (name in PAIR_SETTINGS)
        or (array % 1).any()
        or not minimum <= array.min() <= array.max() <= _MAX_SETTING
    ):
        pair = ", or two for height and width" * (name in PAIR_SETTINGS)
        raise CaffeLabError(f"{name} must be an integer from {minimum} to {_MAX_SETTING}{pair}, got {value!r}.")
    return tuple(np.resize(array, 2).astype(int).tolist()) if name in PAIR_SETTINGS else int(array.item())
