"""LayerNorm and GroupNorm: normalization by the statistics of one sample."""

from math import prod
from typing import Any

from ..arrays import Array, Shape, format_shape
from ..backends.primitives import make_contiguous
from ..backends.summation import compute_mean, compute_sum
from .base import ArrayLayer, Gradients, Parameter, Run, normalize_axis, require
from .registry import register_layer


class SampleNorm(ArrayLayer):
    """y = (x - mean) / sqrt(variance + eps) * weight + bias."""

    family = "normalization"
    preserves_positions = True
    channel_relation = "preserved"
    subtracts_mean = True

    def setup(self) -> None:
        require(self.param.eps >= 0, f"`eps` must be at least 0, got {self.param.eps:g}.")

    def get_parameter_axes(self, shape: Shape) -> range:
        """Return the axes of the bottom along which the weight and the bias vary."""
        raise NotImplementedError

    def get_statistics_shape(self, shape: Shape) -> Shape:
        """Return three sizes for a reshaped bottom, such that the statistics are taken along the second."""
        raise NotImplementedError

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        self.get_statistics_shape(bottoms[0])
        return bottoms

    def parameters(self, bottoms: list[Shape]) -> list[Parameter]:
        shape = tuple(bottoms[0][axis] for axis in self.get_parameter_axes(bottoms[0]))
        weight, bias = Parameter("weight", shape, 1.0), Parameter("bias", shape)
        return [weight] * self.param.scale_term + [bias] * self.param.bias_term

    def forward(self, run: Run) -> list[Array]:
        (x,) = run.bottoms
        y = self._normalize(x)[0].reshape(self._get_affine_shape(x.shape))
        if self.param.scale_term:
            y *= run.params[0].reshape(-1, 1)
        if self.param.bias_term:
            y += run.params[-1].reshape(-1, 1)
        return [y.reshape(x.shape)]

    def backward(self, run: Run, top_diffs: list[Array]) -> Gradients:
        (x,), gradients = run.bottoms, list[Array | None]([None] * len(run.needs_gradient))
        normalized, inverse_std = self._normalize(x)
        dy = make_contiguous(top_diffs[0]).reshape(self._get_affine_shape(x.shape))
        if self.param.scale_term and run.needs_gradient[1]:
            gradients[1] = compute_sum(dy * normalized.reshape(dy.shape), (0, 2)).reshape(run.params[0].shape)
        if self.param.bias_term and run.needs_gradient[-1]:
            gradients[-1] = compute_sum(dy, (0, 2)).reshape(run.params[-1].shape)
        if run.needs_gradient[0]:
            dy = (dy * run.params[0].reshape(-1, 1) if self.param.scale_term else dy).reshape(normalized.shape)
            dx = normalized
            dx *= -compute_mean(dy * normalized, 1, keepdims=True)
            dx += dy
            if self.subtracts_mean:
                dx -= compute_mean(dy, 1, keepdims=True)
            dx *= inverse_std
            gradients[0] = dx.reshape(x.shape)
        return gradients

    def _get_affine_shape(self, shape: Shape) -> Shape:
        return _merge_axes(shape, self.get_parameter_axes(shape))

    def _normalize(self, x: Array) -> tuple[Array, Array]:
        """Return a new array of the normalized values in the statistics' shape, and the inverse deviations."""
        x = make_contiguous(x).reshape(self.get_statistics_shape(x.shape))
        centered = x - compute_mean(x, 1, keepdims=True) if self.subtracts_mean else x
        squares = centered * centered
        inverse_std = 1 / self.xp.sqrt(compute_mean(squares, 1, keepdims=True) + self.param.eps)
        return self.xp.multiply(centered, inverse_std, out=squares), inverse_std


def _merge_axes(shape: Shape, axes: range) -> Shape:
    """Return the numbers of elements before, in and after `axes`."""
    return prod(shape[: axes.start]), prod(shape[axes.start : axes.stop]), prod(shape[axes.stop :])


@register_layer("LayerNorm")
class LayerNorm(SampleNorm):
    """y = (x - mean) / sqrt(variance + eps) * weight + bias, with statistics and parameters over a run of axes."""

    class Param:
        axis: int  # the first normalized axis; if unset, only the channels of maps, or the last axis of fewer than 4
        num_axes: int = -1  # the number of normalized axes from `axis` on; -1 means all
        eps: float = 1e-5  # added to the variance
        scale_term: bool = True  # whether it has a weight
        bias_term: bool = True  # whether it has a bias
        rms: bool = False  # RMS normalization: the mean is taken as 0

    def setup(self) -> None:
        super().setup()
        self.subtracts_mean = not self.param.rms

    def get_parameter_axes(self, shape: Shape) -> range:
        has_axis, count = self.param.HasField("axis"), self.param.num_axes
        first = normalize_axis(shape, self.param.axis if has_axis else 1 if len(shape) > 3 else -1)
        stop = first + count if count != -1 else len(shape) if has_axis else first + 1
        require(
            first < stop <= len(shape),
            f"`num_axes: {count}` from axis {first} does not fit its {format_shape(shape)} bottom.",
        )
        return range(first, stop)

    def get_statistics_shape(self, shape: Shape) -> Shape:
        return self._get_affine_shape(shape)

    def get_implied_settings(self, bottoms: list[Shape]) -> dict[str, Any]:
        axes = self.get_parameter_axes(bottoms[0])
        return {"axis": axes.start, "num_axes": len(axes)}

    def mixes_samples(self, bottoms: list[Shape]) -> bool:
        return not self.is_built_in or self.get_parameter_axes(bottoms[0]).start == 0

    def describe(self, bottoms: list[Shape]) -> str:
        return "RMS" if self.param.rms else ""


@register_layer("GroupNorm")
class GroupNorm(SampleNorm):
    """y = (x - mean) / sqrt(variance + eps) * weight + bias, with statistics over each group of a sample's channels."""

    class Param:
        group: int = 1  # the number of groups; 0 means one for each channel, which is instance normalization
        eps: float = 1e-5  # added to the variance
        scale_term: bool = True  # whether it has a weight for each channel
        bias_term: bool = True  # whether it has a bias for each channel

    def get_parameter_axes(self, shape: Shape) -> range:
        return range(1, 2)

    def get_statistics_shape(self, shape: Shape) -> Shape:
        require(len(shape) >= 2, f"it needs a bottom with a channel axis, not {format_shape(shape)}.")
        group_count = self.param.group or max(shape[1], 1)
        require(
            group_count > 0 and shape[1] % group_count == 0,
            f"`group` must be a positive divisor of its {shape[1]} channels, or 0 for one group per channel, "
            f"got {group_count}.",
        )
        return shape[0] * group_count, prod(shape[1:]) // group_count, 1

    def describe(self, bottoms: list[Shape]) -> str:
        return {0: "instance", 1: "1 group"}.get(self.param.group, f"{self.param.group} groups")
