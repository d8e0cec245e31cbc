"""Color conversion of H×W×C pixels in [0, 255]. uint8 stays uint8, and floats are never rounded."""

import io
from functools import lru_cache

import numpy as np
from PIL import Image, ImageCms

from ...arrays import Array

_COLOR_SPACES = {1: "gray", 3: "rgb", 4: "cmyk"}  # by channel count
_PILLOW_MODES = {1: "L", 3: "RGB", 4: "CMYK"}
_LUMA_WEIGHTS = np.array([[0.299], [0.587], [0.114]], np.float32)  # BT.601, as in Pillow and OpenCV


def convert_to_srgb(pixels: Array, icc_profile: bytes | None) -> Array:
    """Convert gray, RGB or CMYK pixels to sRGB. Gray pixels keep their one channel."""
    channel_count = pixels.shape[2]
    if icc_profile and _needs_transform(icc_profile, channel_count):
        transform_pixels = _transform_8_bit_pixels if pixels.dtype == np.uint8 else _transform_float_pixels
        return transform_pixels(pixels, icc_profile)
    if channel_count != 4:
        return pixels
    return round_like((255 - pixels[..., :3]) * (1 - pixels[..., 3:] / np.float32(255)), pixels)


def convert_to_gray(pixels: Array) -> Array:
    if pixels.shape[2] == 1:
        return pixels
    if pixels.dtype == np.uint8:
        return np.asarray(Image.fromarray(pixels).convert("L"))[..., None]
    return pixels @ _LUMA_WEIGHTS


def composite_on_white(pixels: Array, alpha: Array | None) -> Array:
    return pixels if alpha is None else round_like(pixels * alpha + 255 * (1 - alpha), pixels)


def round_like(values: Array, template: Array) -> Array:
    """Round `values` to uint8 if `template` is uint8."""
    return values.round().astype(np.uint8) if template.dtype == np.uint8 else values


def _transform_8_bit_pixels(pixels: Array, icc_profile: bytes) -> Array:
    is_gray = pixels.shape[2] == 1
    image = Image.frombytes(_PILLOW_MODES[pixels.shape[2]], pixels.shape[1::-1], pixels.tobytes())
    flags = ImageCms.Flags.NOOPTIMIZE if is_gray else ImageCms.Flags.NONE  # The gray table is too coarse near black.
    transform = ImageCms.buildTransform(
        io.BytesIO(icc_profile), ImageCms.createProfile("sRGB"), image.mode, "RGB", flags=flags
    )
    return np.asarray(transform.apply(image))[..., : 1 if is_gray else 3]


def _transform_float_pixels(pixels: Array, icc_profile: bytes) -> Array:
    import imagecodecs

    color_space = _COLOR_SPACES[pixels.shape[2]]
    is_gray = color_space == "gray"
    samples = pixels.astype(np.float32) / (2.55 if color_space == "cmyk" else 255)  # LittleCMS takes inks in percent.
    result = imagecodecs.cms_transform(
        samples[..., 0] if is_gray else samples,
        icc_profile,
        imagecodecs.cms_profile("sgray" if is_gray else "srgb"),
        colorspace=color_space,
        outcolorspace="gray" if is_gray else "rgb",
        planar=False,
    )
    return np.atleast_3d(np.nan_to_num(result).clip(0, 1) * 255)


@lru_cache(maxsize=16)
def _needs_transform(icc_profile: bytes, channel_count: int) -> bool:
    """False for a variant of sRGB. Also false, as in browsers, for a damaged profile or another color space's."""
    levels = np.linspace(0, 255, 256 if channel_count == 1 else 9).astype(np.uint8)
    grid = np.stack(np.meshgrid(*[levels] * channel_count), axis=-1).reshape(1, -1, channel_count)
    try:
        result = _transform_8_bit_pixels(grid, icc_profile)
    except ImageCms.PyCMSError:
        return False
    return channel_count == 4 or bool(abs(result.astype(int) - grid).max() > 1)
