"""What Pillow omits from a PNG: 16-bit color, significant bits, and the color chunks other than iCCP."""

import struct
from dataclasses import replace
from typing import Any

import numpy as np

from ...arrays import Array
from .profiles import create_cicp_profile, create_profile
from .raster import Raster, check_raster_memory, create_raster

_SIGNATURE_SIZE = 8


def read_png_chunks(content: bytes) -> dict[bytes, bytes]:
    """Return the data of the chunks that precede the pixels, by chunk type."""
    chunks: dict[bytes, bytes] = {}
    offset = _SIGNATURE_SIZE
    while (header := struct.unpack_from(">I4s", content, offset))[1] != b"IDAT":
        chunks.setdefault(header[1], content[offset + 8 : offset + 8 + header[0]])
        offset += header[0] + 12
    return chunks


def decode_16_bit_png(content: bytes, chunks: dict[bytes, bytes]) -> Raster | None:
    """Return None at other bit depths, which Pillow decodes without loss."""
    width, height, bit_depth, color_type = struct.unpack_from(">IIBB", chunks[b"IHDR"])
    if bit_depth != 16:
        return None
    import imagecodecs

    check_raster_memory(height, width, 4 if color_type & 2 else 2)
    return create_raster(imagecodecs.png_decode(content))


def apply_png_chunks(raster: Raster, chunks: dict[bytes, bytes]) -> Raster:
    is_gray = raster.samples.shape[2] == 1
    icc_profile = raster.icc_profile or _create_png_profile(chunks, is_gray)
    raster = replace(raster, icc_profile=icc_profile, is_color_keyed=b"tRNS" in chunks)
    bit_counts = np.array(list(chunks.get(b"sBIT", b"")[: 1 if is_gray else 3]))
    bit_depth = 8 * raster.samples.itemsize
    if len(bit_counts) != raster.samples.shape[2] or not 0 < bit_counts.min() <= bit_counts.max() <= bit_depth:
        return raster
    samples, maximum = raster.samples, 2 ** int(bit_counts.max()) - 1
    if bit_counts.min() < bit_depth and _is_scaled(samples, bit_counts, bit_depth):
        samples = samples >> (bit_depth - bit_counts).astype(samples.dtype)
    if bit_counts.min() != bit_counts.max():
        samples = samples * (maximum / (2**bit_counts - 1)).astype(np.float32)
    return replace(raster, samples=samples, declared_range=(0, maximum), sample_limits=(0, maximum))


def _is_scaled(samples: Array, bit_counts: Array, bit_depth: int) -> bool:
    """Whether the significant bits are the high ones, as the standard requires. Some encoders use the low ones."""
    if (samples.max(axis=(0, 1)) >= 2**bit_counts).any():
        return True
    # A dark image fits in the low bits too. Its other bits are then zeros, or the result of linear scaling.
    shifts = (bit_depth - bit_counts).astype(samples.dtype)
    originals = samples >> shifts
    if np.array_equal(originals << shifts, samples):
        return True
    return bool((abs(originals * ((2**bit_depth - 1) / (2**bit_counts - 1)) - samples) < 1).all() and originals.any())


def _create_png_profile(chunks: dict[bytes, bytes], is_gray: bool) -> bytes | None:
    """Return the ICC profile that cICP, or else gAMA and cHRM, describe."""
    if len(codes := chunks.get(b"cICP", b"")) == 4:
        return create_cicp_profile(codes[0], codes[1], is_gray)
    if b"sRGB" in chunks or not chunks.keys() & {b"gAMA", b"cHRM"}:
        return None
    parameters: dict[str, Any] = {"transferfunction": "srgb"}
    exponent = int.from_bytes(chunks.get(b"gAMA", b"")) / 100_000
    if exponent and abs(exponent - 1 / 2.2) > 0.01:  # Encoders write 1 / 2.2 to mean sRGB.
        parameters = {"gamma": 1 / exponent}
    if len(chunks.get(b"cHRM", b"")) == 32:
        coordinates = (np.frombuffer(chunks[b"cHRM"], ">u4") / 100_000).tolist()
        parameters |= {"whitepoint": coordinates[:2], "primaries": coordinates[2:]}
    return create_profile(is_gray, **parameters)
