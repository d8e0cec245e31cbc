"""`transform_param`: the mean, scale, crop and mirror that are applied to samples."""

from collections.abc import Callable, Sequence

import numpy as np

from ...arrays import Array, Shape, format_shape
from ...errors import CaffeLabError
from ...formats.blobs import read_mean
from ...formats.images.value_range import validate_value_range
from ...formats.schema import Message
from ...proto.caffe_pb2 import TRAIN
from ..base import require
from .stream import RandomPurpose, Seed, create_generator


class Transform:
    """(sample - mean) * scale. The crop is random in TRAIN and central in TEST; the mirror is random in both."""

    def __init__(self, param: Message, phase: int, dtype: np.dtype) -> None:
        require(not (param.mean_file and param.mean_value), "give `mean_file` or `mean_value`, but not both.")
        require(not (param.force_color and param.force_gray), "give `force_color` or `force_gray`, but not both.")
        self.param, self._dtype, self._is_training = param, dtype, phase == TRAIN
        self.is_color = True if param.force_color else False if param.force_gray else None
        self.value_range = validate_value_range(list(param.value_range) or None)
        mean = read_mean(param.mean_file) if param.mean_file else np.reshape(param.mean_value or [0], (-1, 1, 1))
        require(
            all(size == 1 for size in mean.shape[:-3]),
            f"the mean in {param.mean_file} is {format_shape(mean.shape)}, not one image. Compute it again.",
        )
        self.mean = mean.reshape((1, 1, 1, *mean.shape)[-3:]).astype(dtype)

    def get_output_shape(self, sample: Shape) -> Shape:
        """Return the shape of a C×H×W sample after the transform."""
        param, crop = self.param, self.param.crop_size
        if param.mean_file and self.mean.shape != sample:
            raise CaffeLabError(
                f"it is {format_shape(sample)}, but the mean in {param.mean_file} is {format_shape(self.mean.shape)}. "
                "Compute the mean from this data, or use `mean_value`."
            )
        self.check_channels(sample[0])
        require(crop <= min(sample[1:]), f"it is {format_shape(sample)}, which is too small for `crop_size: {crop}`.")
        return (sample[0], crop, crop) if crop else sample

    def check_channels(self, channels: int) -> None:
        count = len(self.mean)
        require(count in (1, channels), f"it has {channels} channels, but the mean has {count}. Give 1 or {channels}.")

    def __call__(
        self, samples: Sequence[Array], describe_sample: Callable[[int], str], batch_index: int, seed: Seed
    ) -> Array:
        """Return the transformed batch. `describe_sample` gives the source location of a sample index, for errors."""
        shape = self._get_common_shape(samples, describe_sample)
        if not self.param.crop_size and not self.param.mirror:
            batch = np.array(samples, self._dtype)
            batch -= self.mean
        else:
            batch = np.empty((len(samples), *shape), self._dtype)
            for sample, out, draws in zip(
                samples, batch, create_generator(seed, RandomPurpose.CROPS, batch_index).random((len(batch), 3))
            ):
                margins = (sample.shape[1] - shape[1], sample.shape[2] - shape[2])
                top, left = (int(d * (n + 1)) if self._is_training else n // 2 for d, n in zip(draws, margins))
                region = np.s_[:, top : top + shape[1], left : left + shape[2]]
                out = out[..., ::-1] if self.param.mirror and draws[2] < 0.5 else out
                np.subtract(
                    sample[region], self.mean[region] if self.param.mean_file else self.mean, out, casting="unsafe"
                )
        batch *= self.param.scale
        return batch

    def _get_common_shape(self, samples: Sequence[Array], describe_sample: Callable[[int], str]) -> Shape:
        results: dict[Shape, Shape] = {}
        for index, sample in enumerate(samples):
            if sample.shape not in results:
                try:
                    results[sample.shape] = self.get_output_shape(sample.shape)
                    require(
                        results[sample.shape] == results[samples[0].shape],
                        f"it is {format_shape(sample.shape)}, but its batch began with "
                        f"{format_shape(samples[0].shape)}. "
                        "Resize the samples alike, crop them, or use `batch_size: 1`.",
                    )
                except CaffeLabError as error:
                    raise CaffeLabError(f"{describe_sample(index)}: {error}") from None
        return results[samples[0].shape]
