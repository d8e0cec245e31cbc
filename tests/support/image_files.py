"""Image files that Pillow cannot write, and an independent model of color conversion."""

import io
import struct
import zlib

import numpy as np
import tifffile
from PIL import Image

# Linear Display P3 to linear sRGB, from the two sets of primaries.
P3_TO_SRGB = np.array([[1.22494, -0.22494, 0], [-0.04206, 1.04206, 0], [-0.01964, -0.07864, 1.09827]])


def encode_png(samples, **chunks):
    """Encode H×W or H×W×C uint8 or uint16 samples, with extra chunks by type."""
    height, width, channel_count = np.atleast_3d(samples).shape
    color_type = {1: 0, 2: 4, 3: 2, 4: 6}[channel_count]
    header = struct.pack(">IIBB3x", width, height, 8 * samples.itemsize, color_type)
    rows = b"".join(b"\0" + row.astype(samples.dtype.newbyteorder(">")).tobytes() for row in samples)
    content = b"\x89PNG\r\n\x1a\n"
    for chunk_type, data in {"IHDR": header, **chunks, "IDAT": zlib.compress(rows), "IEND": b""}.items():
        body = chunk_type.encode() + data
        content += struct.pack(">I", len(data)) + body + struct.pack(">I", zlib.crc32(body))
    return content


def encode_tiff(samples, **options):
    options.setdefault("photometric", "rgb" if samples.ndim == 3 else "minisblack")
    tifffile.imwrite(file := io.BytesIO(), samples, **options)
    return file.getvalue()


def encode_with_pillow(image, file_format, orientation=None, **options):
    if orientation:
        options["exif"] = Image.Exif()
        options["exif"][0x0112] = orientation
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(
        file := io.BytesIO(), file_format, **options
    )
    return file.getvalue()


def create_samples(shape, maximum, dtype=np.uint16):
    """Return seeded random samples that include 0 and `maximum`."""
    samples = np.random.default_rng(0).integers(maximum + 1, size=shape).astype(dtype)
    samples.flat[:2] = 0, maximum
    return samples


def encode_srgb(linear):
    linear = np.clip(linear, 0, 1)
    return np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)


def convert_p3_to_srgb(values):
    linear = np.where(values <= 0.04045, values / 12.92, ((values + 0.055) / 1.055) ** 2.4)
    return encode_srgb(linear @ P3_TO_SRGB.T)
