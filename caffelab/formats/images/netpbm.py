"""PGM and PPM files, whose samples Pillow rescales and rounds unless maxval is 255."""

import re

import numpy as np

from .raster import Raster, check_raster_memory, create_raster

_COMMENT = rb"#[^\r\n]*+"
_HEADER = re.compile(rb"P([2356])" + 3 * (rb"(?:\s|" + _COMMENT + rb")++(\d++)") + rb"\s")


def decode_netpbm(content: bytes) -> Raster | None:
    """Return None for the other members of the family: bitmaps and float maps."""
    if not (header := _HEADER.match(content)):
        return None
    variant, width, height, maxval = map(int, header.groups())
    channel_count = 3 if variant in (3, 6) else 1
    check_raster_memory(height, width, channel_count)
    sample_count, dtype = height * width * channel_count, np.dtype(">u2" if maxval > 255 else "u1")
    if variant in (5, 6):
        samples = np.frombuffer(content, dtype, sample_count, header.end())
    else:
        tokens = re.sub(_COMMENT, b"", content[header.end() :]).split()
        samples = np.fromiter(map(int, tokens), dtype, sample_count)
    # Encoders write 65535 for any 16-bit array, so that value says no more than the bit depth does.
    return create_raster(samples.reshape(height, width, -1), maximum=None if maxval == 65535 else maxval)
