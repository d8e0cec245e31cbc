"""Resizing H×W×C pixels in [0, 255]. uint8 stays uint8, and floats are never rounded."""

from collections.abc import Callable
from math import floor
from typing import Literal

import numpy as np
from PIL import Image, ImageOps

from ...arrays import Array
from ...machine import check_array

CropMode = Literal["center", "squash", "border"]
Interpolation = Literal["nearest", "bilinear", "bicubic", "box", "hamming", "lanczos"]


def crop_and_resize(pixels: Array, height: int, width: int, interpolation: Interpolation = "bicubic") -> Array:
    """Resize the largest central region with this aspect ratio, by one of Pillow's antialiased filters."""
    if pixels.shape[:2] == (height, width):
        return pixels
    method = Image.Resampling[interpolation.upper()]
    return _apply_to_channels(pixels, lambda image: ImageOps.fit(image, (width, height), method))


def resize_and_crop(
    pixels: Array, size: tuple[int, int], fraction: float, mode: CropMode, interpolation: Interpolation, fill: Array
) -> Array:
    """Resize `pixels` to `size` / `fraction` and return the central `size`, rounding as timm's evaluation does.

    "center" covers that area and "border" fits inside it, with `fill` around. "squash" changes the aspect ratio.
    """
    height, width = _get_resized_size(pixels.shape[:2], [floor(side / fraction) for side in size], mode)
    check_array((height, width, 2 * pixels.shape[2]), np.float32, "Resizing the image")
    method = Image.Resampling[interpolation.upper()]
    resized = _apply_to_channels(pixels, lambda image: image.resize((width, height), method))
    result = np.full((*size, max(pixels.shape[2], fill.size)), fill, resized.dtype)
    # Negative where the resized image is the smaller
    starts = [round((old - new) / 2) if old > new else -((new - old) // 2) for old, new in zip((height, width), size)]
    region = resized[tuple(slice(max(start, 0), start + side) for start, side in zip(starts, size))]
    result[tuple(slice(max(-start, 0), max(-start, 0) + side) for start, side in zip(starts, region.shape))] = region
    return result


def _get_resized_size(size: tuple[int, ...], target: list[int], mode: CropMode) -> list[int]:
    if mode == "squash":
        return target
    if mode == "center" and target[0] == target[1]:
        return [target[0] * side // min(size) for side in size]
    ratio = (max if mode == "border" else min)(side / target_side for side, target_side in zip(size, target))
    return [max(round(side / ratio), 1) for side in size]


def shrink_to_fit(pixels: Array, maximum_side: int) -> Array:
    """Keep the aspect ratio, and shrink only if a side exceeds `maximum_side`."""

    def shrink_channel(image: Image.Image) -> Image.Image:
        image.thumbnail((maximum_side, maximum_side))
        return image

    return _apply_to_channels(pixels, shrink_channel)


def resize_bilinear(pixels: Array, height: int, width: int) -> Array:
    """Resize C×H×W pixels as OpenCV does, without antialiasing. Nets that were trained in Caffe saw such pixels."""
    values = pixels
    for axis, size in ((1, height), (2, width)):
        if size != (old_size := values.shape[axis]):
            coordinates = ((np.arange(size) + 0.5) * old_size / size - 0.5).clip(0, old_size - 1)
            indices = coordinates.astype(int)
            weights = (coordinates - indices).astype(np.float32).reshape(-1, *[1] * (2 - axis))
            values = values.take(indices, axis) * (1 - weights) + values.take(indices + 1, axis, mode="clip") * weights
    return (values + 0.5).astype(np.uint8) if values.dtype != pixels.dtype == np.uint8 else values


def _apply_to_channels(pixels: Array, resize: Callable[[Image.Image], Image.Image]) -> Array:
    if pixels.dtype == np.uint8 and pixels.shape[2] == 3:
        return np.array(resize(Image.fromarray(pixels)))
    dtype = np.uint8 if pixels.dtype == np.uint8 else np.float32  # Pillow has no float mode with several channels.
    channels = (Image.fromarray(np.ascontiguousarray(channel, dtype)) for channel in pixels.transpose(2, 0, 1))
    return np.stack([np.asarray(resize(channel)) for channel in channels], axis=-1).clip(0, 255)
