"""Decoding HEIC and other HEIF files, which phones save."""

from dataclasses import replace
from typing import IO

import numpy as np

from .profiles import create_cicp_profile
from .raster import Raster, check_raster_memory, create_raster

_BRANDS = {b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"hevm", b"hevs"}
_MAX_FILE_TYPE_BYTES = 256


def is_heif(file: IO[bytes]) -> bool:
    """Return whether the `ftyp` box of `file` has an HEVC brand. AVIF has the same container, with other brands."""
    file.seek(0)
    header = file.read(_MAX_FILE_TYPE_BYTES)
    box = header[: int.from_bytes(header[:4])]
    return box[4:8] == b"ftyp" and any(box[start : start + 4] in _BRANDS for start in range(8, len(box), 4))


def decode_heif(file: IO[bytes]) -> Raster:
    """Decode the primary image at its own bit depth.

    The decoder applies the container's rotation and mirroring. EXIF only repeats them, so it is ignored.
    """
    import pillow_heif

    images = pillow_heif.open_heif(file, convert_hdr_to_8bit=False, hdr_to_16bit=False)
    image = images[images.primary_index]
    check_raster_memory(image.size[1], image.size[0], 4)
    raster = create_raster(np.asarray(image)[:, : image.size[0]], maximum=2 ** image.info["bit_depth"] - 1)
    if image.premultiplied_alpha and raster.alpha is not None and raster.sample_limits:
        samples = (raster.samples / np.maximum(raster.alpha, 1e-6)).round().clip(*raster.sample_limits)
        raster = replace(raster, samples=samples.astype(raster.samples.dtype))
    icc_profile, codes = image.info.get("icc_profile"), image.info.get("nclx_profile")
    if codes and not icc_profile:
        is_gray = raster.samples.shape[2] == 1
        icc_profile = create_cicp_profile(codes["color_primaries"], codes["transfer_characteristics"], is_gray)
    return replace(raster, icc_profile=icc_profile, file_format="HEIF")
