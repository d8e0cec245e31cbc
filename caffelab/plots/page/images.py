"""Figures, images and image files as <img> elements with data URLs."""

import io
from html import escape
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from ...errors import CaffeLabError
from ...formats.images.conversion import render_raster
from ...formats.images.decoding import ImageSource, read_raster
from ...formats.images.resizing import shrink_to_fit
from ...formats.images.value_range import AmbiguousRangeError
from ..static_preview import SVG
from ..text import encode_data_url

MAX_IMAGE_SIDE = 2400  # pixels; a larger image is shrunk
MAX_VERBATIM_BYTES = 32 << 20
# A vector image or an animation would not survive decoding.
_VERBATIM_TYPES = {".svg": SVG, ".gif": "image/gif"}
_MAX_LOSSLESS_BYTES = 300_000
_CSS_PIXELS_PER_INCH, _PIXEL_RATIO = 100, 2
_MIN_DISPLAYED_SIDE = 160  # CSS pixels


def render_image_element(url: str, description: str, attributes: str = "") -> str:
    return f'<img src="{escape(url)}" alt="{escape(description)}"{attributes}>'


def render_figure_image(figure: Figure, description: str) -> str:
    """Return `figure` at the size that a notebook shows, with the resolution for a high-density screen."""
    dpi = min(_CSS_PIXELS_PER_INCH * _PIXEL_RATIO, MAX_IMAGE_SIDE / max(figure.get_size_inches()))
    figure.savefig(file := io.BytesIO(), format="png", dpi=dpi, bbox_inches="tight")
    image = Image.open(file)
    width = round(image.width / dpi * _CSS_PIXELS_PER_INCH)
    return render_image_element(_encode_webp_url(image), description, f' width="{width}"')


def render_raster_image(source: ImageSource, description: str) -> str:
    """Return `source` at its own size. A small image, such as a digit, is enlarged by an integer factor."""
    image = _decode_image(source)
    factor = -(-_MIN_DISPLAYED_SIDE // max(image.size))
    attributes = f' width="{factor * image.width}" class="cl-pixelated"' if factor > 1 else ""
    return render_image_element(_encode_webp_url(image), description, attributes)


def encode_file_url(path: Path) -> str:
    """Return a data URL of the image file `path`. A photo's metadata, such as its location, is left out."""
    if (mime_type := _VERBATIM_TYPES.get(path.suffix.lower())) is None:
        return _encode_webp_url(_decode_image(path))
    if path.stat().st_size > MAX_VERBATIM_BYTES:
        raise CaffeLabError(f"{path} is larger than the limit of {MAX_VERBATIM_BYTES >> 20} MB. Save it as a PNG.")
    return encode_data_url(mime_type, path.read_bytes())


def _decode_image(source: ImageSource) -> Image.Image:
    raster = read_raster(source, MAX_IMAGE_SIDE)
    try:
        pixels = render_raster(raster, None, syntax="")
    except AmbiguousRangeError:
        raise CaffeLabError(
            f"Cannot tell which {raster.samples.dtype} values of {raster.name} are black and white. Convert it to "
            "uint8 or to floats in [0, 1], or give a figure of it, such as caffe.plot_maps(array)."
        ) from None
    pixels = np.round(shrink_to_fit(pixels, MAX_IMAGE_SIDE)).clip(0, 255).astype(np.uint8)
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def _encode_webp_url(image: Image.Image) -> str:
    """Encode without loss, unless that exceeds _MAX_LOSSLESS_BYTES, as a photo does."""
    image.save(file := io.BytesIO(), "webp", lossless=True, method=1)
    if file.tell() > _MAX_LOSSLESS_BYTES:
        image.save(file := io.BytesIO(), "webp", quality=90)
    return encode_data_url("image/webp", file.getvalue())
