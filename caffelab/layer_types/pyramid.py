"""SPP: spatial pyramid pooling, which gives as many values for an input of any size."""

from itertools import accumulate
from math import prod

from ..arrays import Array, Shape, format_shape
from ..backends.window import Window
from ..formats.schema import new_message
from .base import ArrayLayer, Gradients, Run, cache_last_shapes, require, require_nchw
from .losses import flatten_samples
from .pooling import Pooling
from .registry import register_layer

_MAX_LEVELS = 16


class _PyramidLevel(Pooling):
    bin_count = 1  # along each axis

    @cache_last_shapes
    def get_window(self, shape: Shape) -> Window:
        require_nchw(shape)
        kernel = tuple(-(-length // self.bin_count) for length in shape[2:])
        pad = tuple((size * self.bin_count - length + 1) // 2 for size, length in zip(kernel, shape[2:]))
        require(
            all(margin < size for margin, size in zip(pad, kernel)),
            f"its {format_shape(shape[2:])} input is too small for {self.bin_count}×{self.bin_count} bins. "
            "Lower `pyramid_height`.",
        )
        return Window(kernel, kernel, pad, (1, 1), round_up=True)


@register_layer("SPP")
class SPP(ArrayLayer):
    """Each map pooled into 1, 2×2, 4×4 and so on bins, all in one row for each sample."""

    family = "pooling"
    channel_relation = "resampled"

    def setup(self) -> None:
        height = self.param.pyramid_height
        require(0 < height <= _MAX_LEVELS, f"it needs a `pyramid_height` from 1 to {_MAX_LEVELS} in `spp_param`.")
        spec = new_message("LayerParameter", type="Pooling", bottom=["x"], top=["y"])
        spec.pooling_param.pool = self.param.pool
        self.levels = [_PyramidLevel(spec, self.phase) for _ in range(height)]
        for index, level in enumerate(self.levels):
            level.bin_count = 2**index

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        shapes = [level.top_shapes(bottoms)[0] for level in self.levels]
        return shapes if len(shapes) == 1 else [(bottoms[0][0], sum(prod(shape[1:]) for shape in shapes))]

    def forward(self, run: Run) -> list[Array]:
        memos = run.memo["levels"] = [{} for _ in self.levels]
        tops = [level.forward(Run(run.bottoms, [], memo))[0] for level, memo in zip(self.levels, memos)]
        return tops if len(tops) == 1 else [self.xp.concatenate(list(map(flatten_samples, tops)), axis=1)]

    def backward(self, run: Run, top_diffs: list[Array]) -> Gradients:
        (x,), memos = run.bottoms, run.memo.get("levels") or [{} for _ in self.levels]
        shapes = [level.top_shapes([x.shape])[0] for level in self.levels]
        split_points = list(accumulate(prod(shape[1:]) for shape in shapes[:-1]))
        ys, dys = (self.xp.split(flatten_samples(array), split_points, axis=1) for array in (run.tops[0], top_diffs[0]))
        dx = self.xp.zeros_like(x)
        for level, shape, memo, y, dy in zip(self.levels, shapes, memos, ys, dys):
            dx += level.backward(Run([x], [], memo, [y.reshape(shape)]), [dy.reshape(shape)])[0]
        return [dx]

    def describe(self, bottoms: list[Shape]) -> str:
        return f"{self.levels[0].method.lower()}, {len(self.levels)} levels"
