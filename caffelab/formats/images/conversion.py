"""Rasters as pixels in [0, 255]: as a viewer shows them, and as Caffe's data layers get them from OpenCV."""

import io
from dataclasses import replace

import numpy as np
from PIL import UnidentifiedImageError

from ...arrays import Array
from ...errors import CaffeLabError
from .color import composite_on_white, convert_to_gray, convert_to_srgb, round_like
from .decoding import decode_file
from .raster import Raster, ValueRange, apply_orientation
from .value_range import resolve_value_range, scale_samples

_TRANSFORM_SYNTAX = "the layer's transform_param {{ value_range: [{:.9g}, {:.9g}] }}"


def render_raster(raster: Raster, value_range: ValueRange | None, syntax: str) -> Array:
    """Return upright H×W×1 gray or H×W×3 sRGB pixels, composited on white. See `resolve_value_range`."""
    pixels = scale_samples(raster, resolve_value_range(raster, value_range, syntax))
    pixels = composite_on_white(convert_to_srgb(pixels, raster.icc_profile), raster.alpha)
    return apply_orientation(pixels, raster.orientation)


def decode_like_opencv(content: bytes, is_color: bool | None, value_range: ValueRange | None) -> Array:
    """Return C×H×W pixels: gray, BGR or BGRA. Color profiles are ignored, as in OpenCV, but deep samples stay exact.

    `is_color=None` is IMREAD_UNCHANGED, which keeps the file's channels and ignores its EXIF orientation.
    """
    try:
        raster = replace(decode_file(io.BytesIO(content), prefers_gray=is_color is False), name="it")
    except UnidentifiedImageError:
        raise CaffeLabError("it is not an image in a known format. Replace it, or leave it out.") from None
    except CaffeLabError:
        raise
    except Exception as error:  # The decoders raise many types for a damaged file.
        raise CaffeLabError(f"the image is damaged ({error}). Replace it, or leave it out.") from None
    pixels = convert_to_srgb(scale_samples(raster, resolve_value_range(raster, value_range, _TRANSFORM_SYNTAX)), None)
    is_tiff = raster.file_format == "TIFF"
    if is_tiff and raster.alpha is not None and pixels.dtype == np.uint8 and pixels.shape[2] == 3:
        pixels = round_like(pixels * raster.alpha, pixels)  # OpenCV uses libtiff's RGBA interface, which premultiplies.
    alpha = raster.alpha if is_color is None and not (raster.is_color_keyed and pixels.shape[2] == 1) else None
    if is_color is False:
        pixels = convert_to_gray(pixels)
    elif is_color or alpha is not None:
        pixels = np.broadcast_to(pixels, (*pixels.shape[:2], 3))[..., ::-1]
    else:
        pixels = pixels[..., ::-1]
    if alpha is not None:
        pixels = np.dstack([pixels, round_like(alpha * 255, pixels)])
    if is_color is not None or is_tiff:  # OpenCV's TIFF decoder always applies the orientation.
        pixels = apply_orientation(pixels, raster.orientation)
    return pixels.transpose(2, 0, 1)
