"""SSD's Normalize and PriorBox."""

from math import isfinite, sqrt

import numpy as np

from ...arrays import Array, Shape, format_shape
from ...backends.summation import compute_sum
from ...formats.schema import Unsigned
from ...proto.caffe_pb2 import FillerParameter
from ..base import (
    ArrayLayer,
    Gradients,
    Parameter,
    Run,
    broadcast_per_channel,
    cache_last_shapes,
    require,
    require_nchw,
    sum_per_channel,
)
from ..registry import register_layer


@register_layer("Normalize")
class Normalize(ArrayLayer):
    """Each position's channels, or each whole sample, scaled to length 1 and then by a learned factor."""

    family = "normalization"
    param_field = "norm_param"
    preserves_positions = True
    channel_relation = "preserved"

    class Param:
        across_spatial: bool = True
        scale_filler: FillerParameter
        channel_shared: bool = True
        eps: float = 1e-10

    def parameters(self, bottoms: list[Shape]) -> list[Parameter]:
        require(len(bottoms[0]) >= 2, f"it needs a bottom with a channel axis, not {format_shape(bottoms[0])}.")
        filler = self.param.scale_filler if self.param.HasField("scale_filler") else 1.0
        return [Parameter("scale", () if self.param.channel_shared else bottoms[0][1:2], filler)]

    def forward(self, run: Run) -> list[Array]:
        (x,), (scale,) = run.bottoms, run.params
        y = x / self._compute_norm(x)
        y *= broadcast_per_channel(scale, x)
        return [y]

    def backward(self, run: Run, top_diffs: list[Array]) -> Gradients:
        (x,), (scale,), (dy,) = run.bottoms, run.params, top_diffs
        norm = self._compute_norm(x)
        unit, unit_diff = x / norm, dy * broadcast_per_channel(scale, x)
        return [(unit_diff - unit * self._compute_dot(unit_diff, unit)) / norm, sum_per_channel(dy * unit, scale.shape)]

    def _compute_dot(self, a: Array, b: Array) -> Array:
        return compute_sum(a * b, tuple(range(1, a.ndim)) if self.param.across_spatial else 1, keepdims=True)

    def _compute_norm(self, x: Array) -> Array:
        return self.xp.sqrt(self._compute_dot(x, x) + self.param.eps)


@register_layer("PriorBox")
class PriorBox(ArrayLayer):
    """The corners of boxes around each position of a map, as fractions of the image, and then their variances."""

    bottom_count = 2

    class Param:
        min_size: list[float]
        max_size: list[float]
        aspect_ratio: list[float]
        flip: bool = True
        clip: bool = False
        variance: list[float]
        img_size: Unsigned
        img_h: Unsigned
        img_w: Unsigned
        step: float
        step_h: float
        step_w: float
        offset: float = 0.5

    def setup(self) -> None:
        param, ratios = self.param, [1.0]
        for name in ("min_size", "max_size", "aspect_ratio", "variance"):
            require(all(isfinite(v) and v > 0 for v in getattr(param, name)), f"each `{name}` must be positive.")
        require(param.min_size, "it has no `min_size`. Give one or more in `prior_box_param`.")
        require(len(param.max_size) in (0, len(param.min_size)), "give one `max_size` for each `min_size`, or none.")
        require(all(a < b for a, b in zip(param.min_size, param.max_size)), "`max_size` must be above `min_size`.")
        require(len(param.variance) in (0, 1, 4), f"it has {len(param.variance)} `variance`. Give one or four.")
        for ratio in param.aspect_ratio:
            if all(abs(ratio - other) >= 1e-6 for other in ratios):
                ratios += [ratio, 1 / ratio] if param.flip else [ratio]
        self.sizes: list[tuple[float, float]] = []  # width and height
        for index, min_size in enumerate(map(int, param.min_size)):  # The fork keeps sizes in integers.
            sides = [min_size, *(sqrt(min_size * int(max_size)) for max_size in param.max_size[index : index + 1])]
            self.sizes += [(side, side) for side in sides] + [
                (min_size * sqrt(r), min_size / sqrt(r)) for r in ratios[1:]
            ]
        self.image, self.steps = (
            self._read_size_pair("img_size", "img_w", "img_h"),
            self._read_size_pair("step", "step_w", "step_h"),
        )

    def _read_size_pair(self, single: str, *pair: str) -> tuple[float, ...]:
        """Return the width and height that these fields set, or () if they follow from the bottoms."""
        set_fields = tuple(filter(self.param.HasField, (single, *pair)))
        require(set_fields in ((), (single,), pair), f"give `{single}`, or both `{pair[1]}` and `{pair[0]}`.")
        values = tuple(getattr(self.param, name) for name in set_fields)
        require(all(value > 0 for value in values), f"`{'` and `'.join(set_fields)}` must be positive.")
        return (values * 2)[:2]

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        for shape in bottoms:
            require_nchw(shape)
        return [(1, 2, bottoms[0][2] * bottoms[0][3] * len(self.sizes) * 4)]

    def has_gradient(self, bottom: int) -> bool:
        return False

    def forward(self, run: Run) -> list[Array]:
        return [self._compute_priors(run.bottoms[0].shape[2:], run.bottoms[1].shape[2:])]

    @cache_last_shapes
    def _compute_priors(self, map_size: Shape, image_size: Shape) -> Array:
        xp, param = np, self.param  # They are computed once, for any device.
        image = xp.array(self.image or image_size[::-1], self.dtype)
        steps = xp.array(self.steps, self.dtype) if self.steps else image / xp.array(map_size[::-1], self.dtype)
        positions = xp.indices(map_size, self.dtype)[::-1].transpose(1, 2, 0)[:, :, None]  # H × W × 1 × (x, y)
        centers, half_sizes = ((positions + param.offset) * steps).astype(float), xp.array(self.sizes, self.dtype) / 2
        boxes = xp.concatenate([(centers - half_sizes) / image, (centers + half_sizes) / image], axis=-1)
        variances = xp.broadcast_to(xp.array(param.variance or [0.1]), boxes.shape)
        return xp.stack([boxes.clip(0, 1) if param.clip else boxes, variances]).astype(self.dtype).reshape(1, 2, -1)

    def describe(self, bottoms: list[Shape]) -> str:
        return f"{len(self.sizes)} per position"
