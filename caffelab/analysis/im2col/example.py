"""A sliding-window layer together with one input sample."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from math import prod

from ...arrays import Array, Shape
from ...backends.window import Window
from ...debugger.stepper import Stepper
from ...errors import CaffeLabError
from ...graph.node import Node
from ...layer_types.convolution import Convolution, Deconvolution
from ...layer_types.pooling import Pooling
from ...net.net import Net
from ..net_copies import run_copy_to_node

_MAX_COLUMN_ELEMENTS = 1 << 28


@dataclass(frozen=True)
class Example:
    layer: Convolution | Deconvolution | Pooling
    x: Array  # C×H×W
    params: list[Array]
    top_diff: Callable[[], Array]  # called only for the backward modes
    is_photo: bool = False  # whether `x` holds pixel intensities

    def __post_init__(self) -> None:
        channels = self.image_shape[0]
        if channels * self.window.taps * prod(self.grid_shape[1:]) > _MAX_COLUMN_ELEMENTS:
            raise CaffeLabError(
                f"The column matrix would have over {_MAX_COLUMN_ELEMENTS:,} elements. Use a smaller input."
            )

    @cached_property
    def window(self) -> Window:
        return self.layer.get_window((1, *self.x.shape))

    @cached_property
    def top_shape(self) -> Shape:
        return self.layer.top_shapes([(1, *self.x.shape)])[0][1:]

    @property
    def image_shape(self) -> Shape:
        """The shape of the maps that the window slides over: the input, or a deconvolution's output."""
        return self.top_shape if isinstance(self.layer, Deconvolution) else self.x.shape

    @property
    def grid_shape(self) -> Shape:
        """The shape of the maps that have one element for each window position."""
        return self.x.shape if isinstance(self.layer, Deconvolution) else self.top_shape

    @property
    def groups(self) -> int:
        return len(self.x) if isinstance(self.layer, Pooling) else self.layer.param.group


def can_explore(net: Net, node: Node) -> bool:
    """Return whether the explorer supports `node`. Subclasses are excluded, as they may compute otherwise."""
    layer = node.layer
    shapes = [net.runtime.view.data[value].shape for value in node.bottoms + node.tops]
    if not all(len(shape) == 4 and all(shape) for shape in shapes):
        return False
    if type(layer) is Pooling:
        return layer.method != "STOCHASTIC"
    return type(layer) in (Convolution, Deconvolution) and layer.param.axis % 4 == 1


def build_example(stepper: Stepper, node: Node, sample: int) -> Example:
    """Return `node` with batch index `sample` of its bottom. Missing values are computed on a copy of the net."""
    net = stepper.net
    if not can_explore(net, node):
        supported = [other.name for other in net.graph.nodes if can_explore(net, other)]
        raise CaffeLabError(
            f"{node.source_location}: the explorer shows 2-D Convolution, Deconvolution, and MAX or AVE Pooling. "
            + (f"Try {supported[0]!r}." if supported else "This net has none.")
        )
    copy_stepper, target = run_copy_to_node(net, node), stepper.target
    runtime = copy_stepper.net.runtime
    node = copy_stepper.graph.nodes[node.index]
    bottom, top = node.bottoms[0], node.tops[0]

    def select_sample(array: Array) -> Array:
        return array[min(sample, len(array) - 1)].copy()

    @cache
    def compute_top_diff() -> Array:
        if not copy_stepper.has_run(top.consumers[0] if top.consumers else node, backward=True):
            if runtime.view.stale or copy_stepper.position < copy_stepper.layer_count:
                copy_stepper.rerun(copy_stepper.layer_count)
            if copy_stepper.score_output and copy_stepper.direction == "forward":
                copy_stepper.target = target
            copy_stepper.run_to(node.index, backward=True)
        return select_sample(runtime.get_diff(top))

    assert isinstance(node.layer, Convolution | Deconvolution | Pooling)
    params = runtime.get_params(node)
    return Example(node.layer, select_sample(runtime.get_data(bottom)), params, compute_top_diff)
