"""DummyData: tops that come from fillers."""

from ...arrays import Array, Shape
from ..base import Run, require
from ..fillers import fill
from ..randomness import use_generator
from ..registry import register_layer
from .stream import RandomPurpose, Stream, create_generator


@register_layer("DummyData")
class DummyData(Stream):
    """Random tops are sampled for each batch. Constant ones are filled once, so writes to them persist."""

    param_field = "dummy_data_param"

    def setup(self) -> None:
        super().setup()
        param = self.param
        axes = ("num", "channels", "height", "width")
        if any(getattr(param, axis) for axis in axes):
            require(not param.shape, "give `shape`, or `num`, `channels`, `height` and `width`, but not both.")
            self.shapes = list(zip(*map(self._broadcast_to_tops, axes)))
        else:
            self.shapes = [tuple(shape.dim) for shape in self._broadcast_to_tops("shape")]
        self.fillers = self._broadcast_to_tops("data_filler") if param.data_filler else [0.0] * len(self.spec.top)
        self.constant_tops = {
            index: getattr(filler, "value", 0.0)
            for index, filler in enumerate(self.fillers)
            if getattr(filler, "type", "constant") == "constant"
        }

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        return self.shapes

    def forward(self, run: Run) -> list[Array]:
        with use_generator(create_generator(self.seed, RandomPurpose.LAYERS, self.batch)):
            return [fill(filler, shape, self.dtype) for filler, shape in zip(self.fillers, self.shapes)]

    def _broadcast_to_tops(self, name: str) -> list:
        values, tops = list(getattr(self.param, name)), len(self.spec.top)
        require(len(values) in (1, tops), f"it has {len(values)} `{name}` for {tops} tops. Give one, or one for each.")
        return values * tops if len(values) == 1 else values
