"""A decoded image: its stored samples, and what its file declares about them."""

from dataclasses import dataclass

import numpy as np

from ...arrays import Array
from ...machine import check_memory

ValueRange = tuple[float, float]
_WORKING_BYTES_PER_SAMPLE = 16  # The decoder's array and the float copies that conversion makes.


@dataclass(frozen=True, eq=False)
class Raster:
    samples: Array  # H×W×C, as stored: gray, RGB or CMYK
    alpha: Array | None = None  # H×W×1, float32 in [0, 1]; `samples` are not premultiplied
    is_color_keyed: bool = False  # True if `alpha` comes from a PNG's transparent color, not from a channel.
    # The values of black and white, if the file or the sample type gives them.
    declared_range: ValueRange | None = None
    # The values that the encoding can hold, if it fixes them: (0, 255) at 8 bits, or (0, maxval) in a PGM.
    sample_limits: ValueRange | None = None
    is_inverted: bool = False  # True if the minimum is white.
    icc_profile: bytes | None = None
    orientation: int = 1  # the value of the EXIF tag
    file_format: str | None = None  # Pillow's name for it
    name: str = "the image"  # for error messages


def create_raster(channels: Array, color_count: int | None = None, maximum: float | None = None) -> Raster:
    """Split an H×W or H×W×C array into color samples and alpha.

    The channel after the first `color_count` is alpha; by default, the last of 2 or 4. `maximum` is the largest value
    that the encoding can hold, if that differs from the dtype's.
    """
    if channels.ndim not in (2, 3) or channels.shape[2:] > ((color_count or 3) + 1,):
        raise ValueError("its axes must be height, width and up to four channels")
    if not channels.size:
        raise ValueError("it has no pixels")
    if channels.dtype.kind not in "buif":
        raise ValueError(f"its dtype must be boolean, integer or floating-point, not {channels.dtype}")
    channels = np.atleast_3d(channels.astype(channels.dtype.newbyteorder("="), copy=False))
    if channels.dtype == bool:
        channels, maximum = channels * np.uint8(255), 255
    if maximum is None and channels.dtype == np.uint8:
        maximum = 255
    color_count = color_count or (1 if channels.shape[2] < 3 else 3)
    alpha = _normalize_alpha(channels[..., color_count:], maximum) if channels.shape[2] > color_count else None
    limits = None if maximum is None else (0, maximum)
    return Raster(channels[..., :color_count], alpha, declared_range=limits, sample_limits=limits)


def check_raster_memory(height: int, width: int, channel_count: int) -> None:
    """Raise CaffeLabError if converting an image of this size as floats would exceed the available memory."""
    check_memory(height * width * channel_count * _WORKING_BYTES_PER_SAMPLE, f"its {height}×{width} pixels")


def apply_orientation(pixels: Array, orientation: int) -> Array:
    """Return an upright view of an H×W×C array. An `orientation` outside EXIF's 1 to 8 has no effect."""
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    return pixels[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


def _normalize_alpha(alpha: Array, maximum: float | None) -> Array:
    if maximum is None:
        maximum = 1 if alpha.dtype.kind == "f" else np.iinfo(alpha.dtype).max
    if not 0 <= alpha.min() <= alpha.max() <= maximum:
        raise ValueError(f"its alpha channel must lie in [0, {maximum:g}], not [{alpha.min():g}, {alpha.max():g}]")
    return alpha.astype(np.float32) / maximum
