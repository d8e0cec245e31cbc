"""TIFF files of any sample format and bit depth."""

from dataclasses import replace
from math import prod
from typing import IO

import numpy as np
import tifffile
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from .raster import Raster, ValueRange, check_raster_memory, create_raster

_COLOR_COUNTS = {PHOTOMETRIC.MINISWHITE: 1, PHOTOMETRIC.MINISBLACK: 1, PHOTOMETRIC.RGB: 3, PHOTOMETRIC.SEPARATED: 4}


def decode_tiff(file: IO[bytes]) -> Raster | None:
    """Decode the first page. Return None for a palette, YCbCr or Lab image, which Pillow converts to RGB."""
    with tifffile.TiffFile(file, name="image.tif") as tiff:
        page = tiff.pages.first
        if not (color_count := _COLOR_COUNTS.get(PHOTOMETRIC(page.photometric))):
            return None
        plane_count, depth, height, width, sample_count = page.shaped
        check_raster_memory(height, width, plane_count * depth * sample_count)
        _check_segments(page, tiff.filehandle.size)
        planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]
        channels = planes.transpose(1, 2, 0, 3).reshape(height, width, plane_count * sample_count)
        extra_sample = page.extrasamples[0] if page.extrasamples else EXTRASAMPLE.UNASSALPHA
        has_alpha = extra_sample != EXTRASAMPLE.UNSPECIFIED
        if channels.shape[2] < color_count or (color_count == 1 and channels.shape[2] > 1 + has_alpha):
            raise ValueError(f"its {channels.shape[2]} channels are not gray, RGB or CMYK. Save those to use")
        bit_counts = np.resize(page.bitspersample, color_count)  # tifffile expands unequal depths to the dtype's.
        is_packed = channels.dtype.kind == "u" and np.ndim(page.bitspersample) == 0 and bit_counts[0] % 16 != 0
        maximum = 2 ** int(bit_counts[0]) - 1 if is_packed else None
        raster = create_raster(channels[..., : color_count + has_alpha], color_count, maximum)
        if extra_sample == EXTRASAMPLE.ASSOCALPHA:
            raster = _unpremultiply(raster)
        return replace(
            raster,
            declared_range=_read_declared_range(page, raster),
            is_inverted=page.photometric == PHOTOMETRIC.MINISWHITE,
            icc_profile=page.iccprofile,
            orientation=page.tags.valueof("Orientation", 1),
        )


def _check_segments(page: tifffile.TiffPage, file_size: int) -> None:
    """Raise ValueError for absent strips or tiles, which tifffile would fill with zeros."""
    segment_ends = [offset + size for offset, size in zip(page.dataoffsets, page.databytecounts)]
    if len(segment_ends) < prod(page.chunked) or max(segment_ends) > file_size:
        raise ValueError("its pixel data is truncated")


def _read_declared_range(page: tifffile.TiffPage, raster: Raster) -> ValueRange | None:
    dtype, tags = raster.samples.dtype, page.tags
    low, high = (tags.valueof(f"S{end}SampleValue") for end in ("Min", "Max"))
    if high is None and dtype.kind == "u" and page.bitspersample != 1:  # These tags hold unsigned 16-bit values.
        low, high = (tags.valueof(f"{end}SampleValue") for end in ("Min", "Max"))
    if low is None and dtype.kind == "u":
        low = 0
    if low is None or high is None:
        return raster.declared_range
    color_count = raster.samples.shape[2]
    low, high = float(np.ravel(low)[:color_count].min()), float(np.ravel(high)[:color_count].max())
    # libtiff's default for these tags is the whole range of a float, which declares nothing.
    return (low, high) if 0 < high - low < np.finfo(np.float32).max.item() else raster.declared_range


def _unpremultiply(raster: Raster) -> Raster:
    if raster.alpha is None:
        return raster
    samples = raster.samples
    colors = samples / np.where(raster.alpha > 0, raster.alpha, 1)
    if samples.dtype.kind != "f":
        colors = colors.round().clip(max=np.iinfo(samples.dtype).max)
    return replace(raster, samples=colors.astype(samples.dtype))
