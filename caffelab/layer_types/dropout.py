"""Dropout."""

import numpy as np

from ..arrays import Array, Shape
from ..proto.caffe_pb2 import TRAIN
from .base import ArrayLayer, Gradients, Run, normalize_axis, require
from .randomness import get_generator
from .registry import register_layer


@register_layer("Dropout")
class Dropout(ArrayLayer):
    """In TRAIN, zeroes random elements and scales up the rest to keep the mean. In TEST, y = x."""

    family = "activation"
    param_field = "dropout_param"
    is_elementwise = preserves_positions = runs_in_place = preserves_scores = True
    channel_relation = "preserved"

    class DropoutParameter:
        scale_train: bool = True  # Faster R-CNN's: if false, TEST scales down and TRAIN does not scale
        sample_weights_test: bool = False  # SegNet's: drop values in TEST too
        random_seed: int = -1  # NVCaffe's: draw from a sequence of its own
        shared_axis: list[int]  # the axes along which the mask is constant: 2 and 3 to drop whole feature maps

    def setup(self) -> None:
        self.ratio = self.param.dropout_ratio
        require(0 <= self.ratio < 1, f"`dropout_ratio` must be at least 0 and below 1, not {self.ratio:g}.")
        self.is_stochastic = self.phase == TRAIN or self.param.sample_weights_test

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        self._get_mask_shape(bottoms[0])
        return bottoms

    def _get_mask_shape(self, shape: Shape) -> Shape:
        shared_axes = {normalize_axis(shape, axis) for axis in self.param.shared_axis}
        return tuple(1 if axis in shared_axes else size for axis, size in enumerate(shape))

    def forward(self, run: Run) -> list[Array]:
        (x,), random = run.bottoms, get_generator()
        if self.is_stochastic and self.param.random_seed >= 0:
            passes = run.earlier.get("passes", 0)
            run.memo.update(earlier={"passes": passes}, passes=passes + 1)
            random = np.random.default_rng([self.param.random_seed, passes])
        if self.is_stochastic:
            run.memo["mask"] = self.xp.asarray(random.random(self._get_mask_shape(x.shape)) >= self.ratio)
        return [self._apply_mask(x, run)]

    def backward(self, run: Run, top_diffs: list[Array]) -> Gradients:
        return [self._apply_mask(top_diffs[0], run)]

    def _apply_mask(self, values: Array, run: Run) -> Array:
        if run.memo:
            return values * run.memo["mask"] / (1 - self.ratio if self.param.scale_train else 1)
        return values if self.param.scale_train else values * (1 - self.ratio)

    def describe(self, bottoms: list[Shape]) -> str:
        return f"ratio {self.ratio:g}"
