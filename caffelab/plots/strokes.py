"""Converts pen strokes to an image like those in handwritten digit datasets."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from ..errors import CaffeLabError

MAX_POINTS = 20_000
_IMAGE_SIZE = 224  # before it is resized to the net's input
# As fractions of _IMAGE_SIZE:
_EXTENT, _PEN, _BLUR = 0.7, 0.13, 0.03

Strokes = Sequence[Sequence[Sequence[float]]]


def rasterize_strokes(strokes: Strokes) -> Image.Image:
    """Return `strokes` as a white-on-black image, centred, and normalised in size and pen width."""
    try:
        lines = [np.array(stroke, float).reshape(len(stroke), 2) for stroke in strokes if len(stroke)]
        points = np.concatenate([np.empty((0, 2)), *lines])
    except (TypeError, ValueError):
        points = np.full((1, 2), np.nan)
    if not (abs(points) < 1e9).all() or len(points) > MAX_POINTS:
        raise CaffeLabError(f"Give a list of strokes, each a list of (x, y) points, and {MAX_POINTS:,} points at most.")
    image = Image.new("L", (_IMAGE_SIZE, _IMAGE_SIZE))
    if lines:
        low, high = points.min(axis=0), points.max(axis=0)
        scale, pen, draw = (
            _EXTENT * _IMAGE_SIZE / max((high - low).max(), 1e-9),
            _PEN * _IMAGE_SIZE,
            ImageDraw.Draw(image),
        )
        for line in lines:
            scaled = (line - (low + high) / 2) * scale + _IMAGE_SIZE / 2
            draw.line(scaled.ravel().tolist(), 255, round(pen))
            for point in scaled.tolist():
                draw.circle(point, pen / 2, 255)
    return image.filter(ImageFilter.GaussianBlur(_BLUR * _IMAGE_SIZE))
