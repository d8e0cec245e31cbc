"""Decoding files, PIL images and arrays into rasters, without loss of precision."""

import io
import os
from dataclasses import replace
from typing import IO

import numpy as np
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from ...arrays import Array, format_shape
from ...errors import CaffeLabError
from ...machine import check_memory
from ..files import FilePath
from ..tensors import unwrap_tensor
from .heif import decode_heif, is_heif
from .netpbm import decode_netpbm
from .png import apply_png_chunks, decode_16_bit_png, read_png_chunks
from .profiles import create_cicp_profile
from .raster import Raster, check_raster_memory, create_raster

ImageSource = FilePath | bytes | Image.Image | Array | Raster
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_PILLOW_BYTES_PER_PIXEL = 20
# A large JPEG is decoded at a fraction of its size, but at no less than this multiple of the target size.
_DRAFT_MARGIN = 3


def read_raster(source: ImageSource, target_side: int | None = None, name: str = "") -> Raster:
    """Decode any image source, or raise CaffeLabError.

    `target_side` is the size that the image will be shrunk to, and `name` replaces the default name in errors.
    """
    if isinstance(source, Raster):
        return source
    source = unwrap_tensor(source)
    name = name or _describe_source(source)
    try:
        if isinstance(source, np.ndarray):
            raster = _convert_array(source)
        elif isinstance(source, Image.Image):
            raster = _convert_user_image(source)
        else:
            with io.BytesIO(source) if isinstance(source, bytes) else open(os.fspath(source), "rb") as file:
                raster = decode_file(file, target_side)
    except Exception as error:  # The decoders raise many types for a damaged file.
        is_unknown = isinstance(error, UnidentifiedImageError)
        reason = "its format is unknown" if is_unknown else getattr(error, "strerror", None) or str(error).rstrip(".")
        raise CaffeLabError(
            f"Cannot read {name} as an image: {reason}. "
            "Give a file such as a JPEG or PNG, a PIL image or an H×W×3 array."
        ) from None
    return replace(raster, name=name)


def decode_file(file: IO[bytes], target_side: int | None = None, prefers_gray: bool = False) -> Raster:
    """Decode a seekable file. Raise UnidentifiedImageError for an unknown format, and any type for a damaged file.

    With `prefers_gray`, only the luma of a JPEG is decoded.
    """
    file.seek(0)
    if file.read(4) in _TIFF_SIGNATURES:
        from .tiff import decode_tiff  # tifffile is slow to import.

        file.seek(0)
        if raster := decode_tiff(file):
            return replace(raster, file_format="TIFF")
    if is_heif(file):
        return decode_heif(file)
    with Image.open(file) as image:
        if image.format == "EPS":  # It is a program, which Pillow would have Ghostscript run.
            raise UnidentifiedImageError("EPS is not supported")
        image.draft("L" if prefers_gray else None, (_DRAFT_MARGIN * target_side,) * 2 if target_side else None)
        check_memory(image.width * image.height * _PILLOW_BYTES_PER_PIXEL, f"its {image.height}×{image.width} pixels")
        return _decode_open_image(image, file)


def _decode_open_image(image: Image.Image, file: IO[bytes]) -> Raster:
    """Pillow reads the metadata, and the samples too unless it would alter them."""
    if image.format not in ("PNG", "PPM", "JPEG2000", "AVIF"):
        return _convert_pillow_image(image)
    file.seek(0)
    content = file.read()
    if image.format == "PNG":
        chunks = read_png_chunks(content)
        return apply_png_chunks(_convert_pillow_image(image, decode_16_bit_png(content, chunks)), chunks)
    if image.format == "PPM":
        return _convert_pillow_image(image, decode_netpbm(content))
    return _decode_avif_or_jpeg2000(image, content)


def _decode_avif_or_jpeg2000(image: Image.Image, content: bytes) -> Raster:
    import imagecodecs

    is_avif, deep_raster = image.format == "AVIF", None
    header = imagecodecs.avif_info(content) if is_avif else imagecodecs.jpeg2k_info(content)
    bit_depth, is_unsigned = header["bitspersample"], header["dtype"].kind == "u"
    if bit_depth != 8 or not is_unsigned:
        check_raster_memory(image.height, image.width, len(image.getbands()))
        if is_avif:
            channels = imagecodecs.avif_decode(content, 0)
        else:
            channels = imagecodecs.jpeg2k_decode(content, planar=False, applyicc=False)
        maximum = 2**bit_depth - 1 if is_unsigned and bit_depth != 16 else None
        deep_raster = create_raster(channels, 4 if image.mode == "CMYK" else None, maximum)
    raster, icc_profile = _convert_pillow_image(image, deep_raster), header["iccprofile"]
    if is_avif and not icc_profile:
        icc_profile = create_cicp_profile(header["primaries"], header["transfer"], raster.samples.shape[2] == 1)
    return replace(raster, icc_profile=icc_profile)


def _convert_pillow_image(image: Image.Image, raster: Raster | None = None) -> Raster:
    """Combine the metadata of `image` with its own samples, or with those of `raster`."""
    raster = raster or _extract_samples(image)
    exif, icc_profile = image.getexif(), image.info.get("icc_profile")  # after loading, which can rotate a TIFF
    if not icc_profile and image.format in ("JPEG", "MPO") and _declares_adobe_rgb(exif):
        import imagecodecs

        icc_profile = imagecodecs.cms_profile("adobergb")
    orientation = exif.get(ExifTags.Base.Orientation, 1)
    return replace(raster, icc_profile=icc_profile, orientation=orientation, file_format=image.format)


def _declares_adobe_rgb(exif: Image.Exif) -> bool:
    """Cameras embed no profile for Adobe RGB, but set the interoperability index to R03."""
    has_index = ExifTags.IFD.Interop in exif.get_ifd(ExifTags.IFD.Exif)
    return has_index and exif.get_ifd(ExifTags.IFD.Interop).get(ExifTags.Interop.InteropIndex) == "R03"


def _extract_samples(image: Image.Image) -> Raster:
    if image.mode == "CMYK":
        return create_raster(np.asarray(image), color_count=4)
    if image.mode.startswith(("I", "F")):
        samples = np.asarray(image)
        if image.mode == "I" and samples.size and 0 <= samples.min() <= samples.max() <= 65535:
            samples = samples.astype(np.uint16)  # Pillow widens some 16-bit formats to this mode.
        raster, transparent_value = create_raster(samples), image.info.get("transparency")
        if transparent_value is None:
            return raster
        return replace(raster, alpha=(raster.samples != transparent_value).astype(np.float32))
    mode = ("L" if image.mode in ("1", "L", "LA", "La") else "RGB") + "A" * image.has_transparency_data
    return create_raster(np.asarray(image if image.mode == mode else image.convert(mode)))


def _convert_user_image(image: Image.Image) -> Raster:
    # An image that was opened but not loaded still has its file, whose depth and declarations Pillow would drop.
    is_unloaded = isinstance(image, ImageFile.ImageFile) and image.tile and not image.tell()
    if is_unloaded and image.format in ("PNG", "TIFF", "PPM") and (file := getattr(image, "fp", None)):
        return decode_file(file)
    return _convert_pillow_image(image)


def _convert_array(array: Array) -> Raster:
    # NumPy's default integer type says nothing about depth, so such arrays are 8-bit if their values allow it.
    if (
        array.dtype.kind in "iu"
        and array.dtype.str[1:] != "u2"
        and array.size
        and 0 <= array.min() <= array.max() < 256
    ):
        return replace(create_raster(array.astype(np.uint8)), sample_limits=(0, 255) if array.itemsize == 1 else None)
    return create_raster(array)


def _describe_source(source: object) -> str:
    if isinstance(source, np.ndarray):
        return f"a {format_shape(source.shape)} array"
    if isinstance(source, Image.Image):
        return str(getattr(source, "filename", "") or "the PIL image")
    return "the data" if isinstance(source, bytes) else f"{source!s:.200}"
