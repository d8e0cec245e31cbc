"""Batch normalisation: each channel by its statistics over many samples."""

from collections.abc import Mapping
from math import prod
from typing import Any

import numpy as np

from ..arrays import Array, Shape
from ..backends.summation import compute_mean
from ..formats.blobs import SavedBlob
from ..formats.schema import Message
from ..proto.caffe_pb2 import TEST, FillerParameter
from .base import ArrayLayer, Gradients, Parameter, Run, require, sum_per_channel
from .registry import register_layer


class ChannelNorm(ArrayLayer):
    """y = (x - mean) / sqrt(variance + eps) for each channel, and then any scale and bias."""

    family = "normalization"
    affine = slice(0)  # the indices of the scale and the bias among its parameters
    uses_stored_statistics: bool  # whether it uses the stored statistics, and not the batch's
    eps: float
    preserves_positions = True
    channel_relation = "preserved"

    # These two must be elementwise in the sense of `ElementwiseCall`, since a GPU traces them.
    def get_stored_statistics(self, params: list[Array]) -> tuple[Array, Array]:
        raise NotImplementedError

    def update_running_statistics(self, params: list[Array], mean: Array, variance: Array, sample_count: int) -> None:
        raise NotImplementedError

    def get_channel_count(self, shape: Shape) -> int:
        require(shape, "it cannot normalise a scalar.")
        return prod(shape[1:2])

    def compute_statistics(self, run: Run) -> tuple[Array, Array]:
        if self.uses_stored_statistics:
            return self.get_stored_statistics(run.params)
        x = _flatten_spatial(run.bottoms[0])
        mean = _compute_channel_mean(x)
        return mean, _compute_channel_mean((x - mean[:, None]) ** 2)

    def forward(self, run: Run) -> list[Array]:
        x, (mean, variance) = _flatten_spatial(run.bottoms[0]), self.compute_statistics(run)
        if not self.uses_stored_statistics:
            self.update_running_statistics(run.params, mean, variance, sample_count=x.size // max(len(mean), 1))
        y, std = x - mean[:, None], self.xp.sqrt(variance + self.eps)[:, None]
        if affine := run.params[self.affine]:
            y *= affine[0].reshape(-1, 1) / std
            y += affine[1].reshape(-1, 1)
        else:
            y /= std
        return [y.reshape(run.bottoms[0].shape)]

    def backward(self, run: Run, top_diffs: list[Array]) -> Gradients:
        x, dy, (mean, variance) = (
            _flatten_spatial(run.bottoms[0]),
            _flatten_spatial(top_diffs[0]),
            self.compute_statistics(run),
        )
        std, affine = self.xp.sqrt(variance + self.eps)[:, None], run.params[self.affine]
        param_diffs: list[Array | None] = [None] * len(run.params)
        if affine or not self.uses_stored_statistics:
            normalized = (x - mean[:, None]) / std
        if affine:
            param_diffs[self.affine] = (sum_per_channel(terms, affine[0].shape) for terms in (dy * normalized, dy))
            std = std / affine[0].reshape(-1, 1)
        if not self.uses_stored_statistics:  # the statistics depend on x too
            dy = dy - _compute_channel_mean(dy)[:, None] - normalized * _compute_channel_mean(dy * normalized)[:, None]
        return [(dy / std).reshape(run.bottoms[0].shape), *param_diffs]

    def updates_statistics(self) -> bool:
        return self.uses_batch_statistics

    def select_statistics(self, uses_stored_statistics: bool) -> None:
        """Choose between the stored statistics and the batch's, and set the traits that depend on it."""
        self.uses_stored_statistics = self.is_deferrable = uses_stored_statistics
        self.is_elementwise = uses_stored_statistics and self.is_built_in
        self.uses_batch_statistics = not uses_stored_statistics

    def get_implied_settings(self, bottoms: list[Shape]) -> dict[str, Any]:
        return {"use_global_stats": self.uses_stored_statistics}


def remove_variance_bias(variance: Array, sample_count: int) -> Array:
    """Return the unbiased estimate, given the mean squared deviation of `sample_count` values."""
    return variance * (sample_count / (sample_count - 1) if sample_count > 1 else 1)


def _flatten_spatial(x: Array) -> Array:
    return x.reshape(len(x), prod(x.shape[1:2]), prod(x.shape[2:]))


def _compute_channel_mean(x: Array) -> Array:
    return compute_mean(x, (0, 2))


@register_layer("BatchNorm")
class BatchNorm(ChannelNorm):
    """y = (x - mean) / sqrt(variance + eps), for each channel.

    The first two parameters are running sums, and the third is their total weight. With NVCaffe's
    `scale_bias` they are plain averages, the third is unused, and a scale and a bias follow.
    """

    param_field = "batch_norm_param"
    affine = slice(3, 5)

    class BatchNormParameter:  # NVCaffe's additions
        scale_bias: bool = False
        scale_filler: FillerParameter
        bias_filler: FillerParameter

    def setup(self) -> None:
        param = self.param
        self.scale_bias = param.scale_bias or param.HasField("scale_filler") or param.HasField("bias_filler")
        self.eps = max(param.eps, 1e-5) if self.scale_bias else param.eps
        is_explicit = param.HasField("use_global_stats") and not self.scale_bias
        self.select_statistics(param.use_global_stats if is_explicit else self.phase == TEST)

    def parameters(self, bottoms: list[Shape]) -> list[Parameter]:
        channels = (self.get_channel_count(bottoms[0]),)
        parameters = [
            Parameter("mean", channels, learned=False),
            Parameter("variance", channels, learned=False),
            Parameter("factor", (1,), float(self.scale_bias), learned=False),
        ]
        if self.scale_bias:
            scale = self.param.scale_filler if self.param.HasField("scale_filler") else 1.0
            parameters += [Parameter("scale", channels, scale), Parameter("bias", channels, self.param.bias_filler)]
        return parameters

    def get_stored_statistics(self, params: list[Array]) -> tuple[Array, Array]:
        if self.scale_bias:
            return params[0], params[1]
        inverse_weight = 1 / np.where(params[2] != 0, params[2], np.inf)
        return params[0] * inverse_weight, params[1] * inverse_weight

    def update_running_statistics(self, params: list[Array], mean: Array, variance: Array, sample_count: int) -> None:
        momentum = self.param.moving_average_fraction
        unbiased = remove_variance_bias(variance, sample_count)
        if not self.scale_bias:
            params[:3] = momentum * params[0] + mean, momentum * params[1] + unbiased, momentum * params[2] + 1
        else:
            is_started = params[1] != 0  # The first batch starts a channel's averages.
            pairs = zip(params[:2], (mean, unbiased))
            params[:2] = [np.where(is_started, momentum * old + (1 - momentum) * new, new) for old, new in pairs]

    def convert_saved_blobs(self, blobs: list[SavedBlob]) -> list[SavedBlob]:
        require(
            self.scale_bias or len(blobs) != 5,
            "it has 3 parameters, but the weights hold 5, as NVCaffe's do with a scale and a bias. "
            "Add `scale_bias: true` to its `batch_norm_param`.",
        )
        if len(blobs) != 5:
            return blobs
        if blobs[4].values.size == 1 < blobs[2].values.size:  # an older order, with scale and bias first
            blobs = blobs[2:] + blobs[:2]
        return [SavedBlob(blob.values.ravel()) for blob in blobs]

    def lacks_statistics(self, params: list[Array]) -> bool:
        return self.uses_stored_statistics and not params[1].any()

    def set_statistics_momentum(self, spec: Message, momentum: float) -> None:
        spec.batch_norm_param.moving_average_fraction = momentum

    def get_resize_filler(self, name: str, old_params: Mapping[str, Array]) -> float | None:
        """New channels get a variance of 1. Caffe's variance of 0 would multiply them by 316."""
        if name not in ("variance", "factor"):
            return None
        return 1.0 if self.scale_bias or "factor" not in old_params else float(old_params["factor"].sum())
