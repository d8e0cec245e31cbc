"""pycaffe's Classifier."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from . import io
from .arrays import Array
from .errors import CaffeLabError
from .formats.blobs import InvalidValueError
from .formats.files import FilePath
from .net.net import Net


class TransformerNet(Net):
    """A TEST net with a `transformer` for its first input."""

    def __init__(
        self,
        model_file: FilePath,
        pretrained_file: FilePath,
        mean: ArrayLike | None = None,
        input_scale: float | None = None,
        raw_scale: float | None = None,
        channel_swap: Sequence[int] | None = None,
    ) -> None:
        super().__init__(model_file, weights=pretrained_file)
        if not self.inputs or len(self.blobs[self.inputs[0]].shape) != 4:
            raise CaffeLabError(f"{model_file} has no N×C×H×W input. Use the model's deploy prototxt.")
        name = self.inputs[0]
        self.transformer = io.Transformer({name: self.blobs[name].shape})
        self.transformer.set_transpose(name, (2, 0, 1))
        steps = {"mean": mean, "input_scale": input_scale, "raw_scale": raw_scale, "channel_swap": channel_swap}
        for step, setting in steps.items():
            if setting is not None:
                getattr(self.transformer, f"set_{step}")(name, setting)

    def _compute_scores(self, images: Iterable[Array]) -> Array:
        """Return the first output for each of `images`."""
        name = self.inputs[0]
        samples = [self.transformer.preprocess(name, image) for image in images]
        return self.forward_all(None, **{name: samples})[self.outputs[0]]


class Classifier(TransformerNet):
    """A TEST net that computes class scores for images.

    `model_file` is a deploy prototxt and `pretrained_file` its weights. Images are resized to `image_dims` (H, W), by
    default the input's size. `mean`, `input_scale`, `raw_scale` and `channel_swap` configure its `io.Transformer`.
    """

    def __init__(
        self,
        model_file: FilePath,
        pretrained_file: FilePath,
        image_dims: Sequence[int] | None = None,
        mean: ArrayLike | None = None,
        input_scale: float | None = None,
        raw_scale: float | None = None,
        channel_swap: Sequence[int] | None = None,
    ) -> None:
        super().__init__(model_file, pretrained_file, mean, input_scale, raw_scale, channel_swap)
        self.crop_dims = np.array(self.blobs[self.inputs[0]].shape[2:])
        self.image_dims = self.crop_dims if image_dims is None or not len(image_dims) else image_dims

    def predict(self, inputs: Iterable[ArrayLike], oversample: bool = True) -> Array:
        """Return N×K scores for the H×W×C images in `inputs`.

        They are the mean over ten crops if `oversample` is true, and otherwise those of the center crop.
        """
        if isinstance(inputs, np.ndarray) and inputs.ndim == 3:
            raise InvalidValueError("predict takes a list of H×W×C images. For one, use predict([image]).")
        resized = (np.atleast_3d(io.resize_image(image, self.image_dims)) for image in inputs)
        crop_sets = (io.oversample([image], self.crop_dims) for image in resized)
        scores = self._compute_scores(crop for crops in crop_sets for crop in (crops if oversample else crops[4:5]))
        return scores.reshape(len(scores) // 10, 10, -1).mean(axis=1) if oversample else scores
