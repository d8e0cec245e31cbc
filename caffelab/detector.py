"""pycaffe's Detector, which scores windows of images as R-CNN does."""

import os
from collections.abc import Iterable, Sequence
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from . import io
from .arrays import Array, format_shape
from .classifier import TransformerNet
from .formats.blobs import InvalidValueError
from .formats.files import FilePath


class Detector(TransformerNet):
    """A TEST net that scores windows of images. It takes the arguments of `Classifier`, except `image_dims`.

    `context_pad` is the number of pixels at each edge of the input that show the window's surroundings.
    """

    def __init__(
        self,
        model_file: FilePath,
        pretrained_file: FilePath,
        mean: ArrayLike | None = None,
        input_scale: float | None = None,
        raw_scale: float | None = None,
        channel_swap: Sequence[int] | None = None,
        context_pad: int | None = None,
    ) -> None:
        super().__init__(model_file, pretrained_file, mean, input_scale, raw_scale, channel_swap)
        self.configure_crop(context_pad)

    def configure_crop(self, context_pad: int | None) -> None:
        """Set `context_pad`, and compute the crop's dimensions and fill values."""
        name = self.inputs[0]
        channels, height, width = self.blobs[name].shape[1:]
        if not 0 <= 2 * (context_pad or 0) < min(height, width):
            raise InvalidValueError(f"A context_pad of {context_pad} leaves no room in a {height}×{width} input.")
        self.context_pad, self.crop_dims = context_pad, np.array([height, width, channels])
        # The image that preprocesses to zeros. It fills the part of a crop that is outside the source image.
        self.crop_mean = self.transformer.deprocess(name, np.zeros((channels, height, width), np.float32))

    def detect_windows(self, images_windows: Iterable[tuple[FilePath, Iterable[ArrayLike]]]) -> list[dict[str, Any]]:
        """Return a dict of `filename`, `window` and `prediction` for each window.

        `images_windows` has pairs of an image's path and its windows, each (ymin, xmin, ymax, xmax).
        """
        detections, crops = [], []
        for filename, windows in images_windows:
            image = io.load_image(filename, color=self.crop_dims[2] != 1)
            for window in windows:
                detections.append({"filename": filename, "window": window})
                crops.append(self.crop(image, window))
        scores = self._compute_scores(crops) if crops else ()
        return [detection | {"prediction": row} for detection, row in zip(detections, scores)]

    def detect_selective_search(self, image_fnames: Iterable[FilePath]) -> list[dict[str, Any]]:
        """Return `detect_windows` of the selective search proposals for each path in `image_fnames`.

        As in pycaffe, it requires the package selective_search_ijcv_with_python, which requires MATLAB.
        """
        paths = [os.path.abspath(name) for name in image_fnames]
        windows = import_module("selective_search_ijcv_with_python").get_windows(paths, cmd="selective_search_rcnn")
        return self.detect_windows(zip(paths, windows))

    def crop(self, im: Array, window: ArrayLike) -> Array:
        """Return the pixels of `im` in `window`. With `context_pad`, they are warped to the input's size."""
        corners = np.asarray(window, float).reshape(-1)
        start, stop = corners[:2], corners[2:]
        if not self.context_pad or len(corners) != 4:
            return _crop_window(im, start, stop, window)
        size = self.crop_dims[:2]
        half_size = (stop - start + 1) / 2
        center, half_size = start + half_size, half_size * size / (size - 2 * self.context_pad)
        start, stop = (center - half_size).round(), (center + half_size).round()
        zoom = size / (stop - start + 1)
        margin = (np.maximum(-start, 0) * zoom).round().astype(int)
        start, stop = start.clip(0, im.shape[:2]), stop.clip(0, im.shape[:2])
        region = _crop_window(im, start, stop, window)
        height, width = np.minimum(((stop - start + 1) * zoom).round().astype(int), size - margin)
        result = self.crop_mean.copy()
        result[margin[0] :, margin[1] :][:height, :width] = io.resize_image(region, (height, width))
        return result


def _crop_window(image: Array, start: Array, stop: Array, window: ArrayLike) -> Array:
    region = image[tuple(slice(max(int(first), 0), max(int(last), 0)) for first, last in zip(start, stop))]
    if len(stop) != 2 or not region.size:
        raise InvalidValueError(
            f"The window {window!s} lies outside a {format_shape(image.shape)} image. Give ymin, xmin, ymax, xmax."
        )
    return region
