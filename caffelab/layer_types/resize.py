"""Resize: nearest-neighbor, linear and cubic interpolation along any axes, with ONNX's settings."""

from collections.abc import Callable, Sequence
from math import ceil, isfinite
from typing import Literal, NamedTuple

import numpy as np

from ..arrays import Array, Shape, format_shape, validate_shape
from ..formats.schema import Double
from .axis_filters import AxisFilter, apply_adjoints, apply_filters, broadcast_setting, create_filter, resolve_axes
from .base import ArrayLayer, Gradients, Run, cache_last_shapes, require
from .choices import get_choice
from .mappings import CoordinateMap
from .registry import register_layer

_KERNEL_RADII = {"NEAREST": 0.5, "LINEAR": 1, "CUBIC": 2}
_ROUNDING_FUNCTIONS: dict[str, Callable[[Array], Array]] = {
    "ROUND_PREFER_FLOOR": lambda positions: np.ceil(positions - 0.5),
    "ROUND_PREFER_CEIL": lambda positions: np.floor(positions + 0.5),
    "FLOOR": np.floor,
    "CEIL": np.ceil,
}


class ResizedAxis(NamedTuple):
    length: int
    size: int  # of the output
    scale: float
    region: tuple[float, float]  # for TF_CROP_AND_RESIZE, as fractions of the axis


def get_scaled_size(length: int, scale: float) -> int:
    """Return the output size for a `scale` setting."""
    return int(min(length * scale, 2.0**40))


def compute_cubic_weights(distances: Array, coefficient: float) -> Array:
    """Return Keys' cubic kernel at non-negative `distances`."""
    inner = ((coefficient + 2) * distances - (coefficient + 3)) * distances * distances + 1
    outer = coefficient * (distances - 1) * (distances - 2) ** 2
    return inner * (distances <= 1) + outer * ((distances > 1) & (distances < 2))


@register_layer("Resize")
class Resize(ArrayLayer):
    """Its bottom resampled to `size`, or by `scale`, which is 2 by default. With both, `scale` sets the coordinates."""

    family = "pooling"
    channel_relation = "resampled"

    class Param:
        axis: list[int]
        size: list[int]
        scale: list[Double]
        mode: Literal["NEAREST", "LINEAR", "CUBIC"]
        coordinates: Literal[
            "HALF_PIXEL",
            "ALIGN_CORNERS",
            "ASYMMETRIC",
            "PYTORCH_HALF_PIXEL",
            "HALF_PIXEL_SYMMETRIC",
            "TF_HALF_PIXEL_FOR_NN",
            "TF_CROP_AND_RESIZE",
        ]
        rounding: Literal["ROUND_PREFER_FLOOR", "ROUND_PREFER_CEIL", "FLOOR", "CEIL", "PYTORCH"]
        cubic_coefficient: float = -0.75
        antialias: bool = False
        exclude_outside: bool = False
        roi_start: list[float]
        roi_end: list[float]
        extrapolation_value: float = 0

    def setup(self) -> None:
        param = self.param
        self.mode, self.coordinates, self.rounding = (
            get_choice(param, field) for field in ("mode", "coordinates", "rounding")
        )
        require(
            all(0 < value < np.inf for value in (*param.size, *param.scale)), "`size` and `scale` must be positive."
        )
        require(all(map(isfinite, (*param.roi_start, *param.roi_end))), "`roi_start` and `roi_end` must be finite.")
        require(
            self.rounding != "PYTORCH" or self.coordinates in ("HALF_PIXEL", "ASYMMETRIC"),
            "`rounding: PYTORCH` needs HALF_PIXEL or ASYMMETRIC `coordinates`.",
        )

    @cache_last_shapes
    def get_resized_axes(self, shape: Shape) -> dict[int, ResizedAxis]:
        param, resized = self.param, {}
        axes = resolve_axes(shape, param.axis, max(len(param.size), len(param.scale)))
        defaults = {"size": 0, "scale": 0 if param.size else 2, "roi_start": 0, "roi_end": 1}
        settings = (
            broadcast_setting(getattr(param, field) or [default], field, len(axes))
            for field, default in defaults.items()
        )
        for axis, size, scale, start, end in zip(axes, *settings):
            size = size or get_scaled_size(shape[axis], scale)
            require(size and shape[axis], f"axis {axis} would go from {shape[axis]} to {size}, but cannot be empty.")
            resized[axis] = ResizedAxis(shape[axis], size, scale or size / shape[axis], (start, end))
        return resized

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        resized = self.get_resized_axes(bottoms[0])
        return [tuple(resized[axis].size if axis in resized else length for axis, length in enumerate(bottoms[0]))]

    def top_dtypes(self, bottoms: list[np.dtype]) -> list[np.dtype]:
        return [bottoms[0] if self.mode == "NEAREST" else self.dtype]

    def compute_positions(self, axis: ResizedAxis, outputs: Array) -> Array:
        """Return the input coordinate of each of the indices `outputs`, computed in their floating-point dtype."""
        length, size, scale, (start, end) = axis
        match self.coordinates:
            case "ASYMMETRIC":
                return outputs / scale
            case "TF_HALF_PIXEL_FOR_NN":
                return (outputs + 0.5) / scale
            case "ALIGN_CORNERS":
                return outputs * (length - 1) / max(size - 1, 1)
            case "TF_CROP_AND_RESIZE" if size == 1:
                return 0 * outputs + (start + end) * (length - 1) / 2
            case "TF_CROP_AND_RESIZE":
                return start * (length - 1) + outputs * (end - start) * (length - 1) / (size - 1)
            case "PYTORCH_HALF_PIXEL" if size == 1:
                return 0 * outputs
            case "HALF_PIXEL_SYMMETRIC":
                factor = outputs.dtype.type(scale)
                offset = length / 2 * (1 - size / (factor * length))
                return (offset + (outputs.astype(float) + 0.5) / factor - 0.5).astype(outputs.dtype)
        return (outputs + 0.5) / scale - 0.5

    def find_nearest_indices(self, axis: ResizedAxis) -> Array:
        """The arithmetic is float32, as in PyTorch and ONNX Runtime, since its rounding breaks the ties."""
        outputs: Array = np.arange(axis.size, dtype=np.float32 if axis.size < 2**23 else np.float64)
        if self.rounding == "PYTORCH":
            indices = np.floor((outputs + (self.coordinates == "HALF_PIXEL") / 2) * (1 / axis.scale))
        else:
            indices = _ROUNDING_FUNCTIONS[self.rounding](self.compute_positions(axis, outputs))
        return indices.clip(0, axis.length - 1).astype(int)

    @cache_last_shapes
    def get_filters(self, shape: Shape) -> dict[int, AxisFilter]:
        return {index: self._create_filter(axis) for index, axis in self.get_resized_axes(shape).items()}

    def _create_filter(self, axis: ResizedAxis) -> AxisFilter:
        if self.mode == "NEAREST":
            return AxisFilter(self.find_nearest_indices(axis)[:, None], np.ones((axis.size, 1)), axis.length)
        positions = self.compute_positions(axis, np.arange(axis.size, dtype=float))[:, None].clip(-1e15, 1e15)
        radius = self._get_radius(axis)
        validate_shape((axis.size, 2 * ceil(radius)), "the table of its filter taps")
        indices = np.floor(positions).astype(int) + np.arange(1 - ceil(radius), 1 + ceil(radius))
        distances = abs(indices - positions) * (_KERNEL_RADII[self.mode] / radius)
        if self.mode == "LINEAR":
            weights = (1 - distances).clip(0)
        else:
            weights = compute_cubic_weights(distances, self.param.cubic_coefficient)
        if self.param.exclude_outside:
            weights *= (indices >= 0) & (indices < axis.length)
        totals = weights.sum(1, keepdims=True)
        return create_filter(indices, weights / np.where(totals == 0, 1, totals), axis.length)

    def _get_radius(self, axis: ResizedAxis) -> float:
        is_stretched = self.param.antialias and self.mode != "NEAREST"
        return _KERNEL_RADII[self.mode] / (min(axis.scale, 1) if is_stretched else 1)

    def list_outside_masks(self, shape: Shape) -> list[Array]:
        """Return for each axis the mask of the top's elements whose region of interest lies outside `shape`."""
        masks = []
        if self.coordinates == "TF_CROP_AND_RESIZE":
            for index, axis in self.get_resized_axes(shape).items():
                positions = self.compute_positions(axis, np.arange(axis.size, dtype=np.float32))
                is_outside = (positions < 0) | (positions > axis.length - 1)
                masks.append(is_outside.reshape(-1, *[1] * (len(shape) - 1 - index)))
        return masks

    def _fill_outside(self, y: Array, shape: Shape, value: float) -> Array:
        for is_outside in self.list_outside_masks(shape):
            y = self.xp.where(self.xp.asarray(is_outside), y.dtype.type(value), y)
        return y

    def forward(self, run: Run) -> list[Array]:
        (x,) = run.bottoms
        y = apply_filters(self.xp, x.astype(self.top_dtypes([x.dtype])[0], copy=False), self.get_filters(x.shape))
        return [self._fill_outside(y, x.shape, self.param.extrapolation_value)]

    def backward(self, run: Run, top_diffs: list[Array]) -> Gradients:
        shape = run.bottoms[0].shape
        return [apply_adjoints(self.xp, self._fill_outside(top_diffs[0], shape, 0), self.get_filters(shape))]

    def map_coordinates(self, bottoms: list[Shape]) -> Sequence[CoordinateMap | None]:
        scales, offsets = np.ones(len(bottoms[0])), np.zeros(len(bottoms[0]))
        is_floored = self.mode == "NEAREST" and self.rounding in ("FLOOR", "PYTORCH")
        for index, axis in self.get_resized_axes(bottoms[0]).items():
            first, second = self.compute_positions(axis, np.arange(2.0))
            scales[index], offsets[index] = second - first or axis.length, first
            if is_floored and self.coordinates == "ASYMMETRIC" and axis.scale > 1:  # blocks of copies
                offsets[index] = (scales[index] - 1) / 2
        return [CoordinateMap(scales[2:], offsets[2:])]

    def mixes_samples(self, bottoms: list[Shape]) -> bool:
        return not self.is_built_in or 0 in self.get_resized_axes(bottoms[0])

    def describe(self, bottoms: list[Shape]) -> str:
        axes = self.get_resized_axes(bottoms[0]).values()
        if self.param.size:
            return f"{self.mode.lower()} to {format_shape(tuple(axis.size for axis in axes))}"
        return f"{self.mode.lower()} {' '.join(dict.fromkeys(f'×{axis.scale:g}' for axis in axes))}"
