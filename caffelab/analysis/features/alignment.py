"""The alignment of feature maps with the input image."""

from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from weakref import WeakKeyDictionary

import numpy as np

from ...arrays import Array, Shape, format_shape
from ...errors import CaffeLabError
from ...formats.tensors import unwrap_tensor
from ...graph.graph import Graph
from ...graph.node import Shapes, Value
from ...net.net import Net
from .grids import MapGrid
from .layout_trace import LayoutTrace
from .layouts import ImageLayout
from .targets import LayerReference, find_image_input, require_image_input, require_shape, resolve_value

_CACHED_SHAPE_COUNT = 3  # A net and its copies share a graph, and can have different batch sizes.


def infer_current_shapes(net: Net) -> Shapes:
    """Return the shapes that the next forward pass will produce, also just after an input was reshaped."""
    view = net.runtime.view
    shapes = view.get_shapes(view.graph.values)
    with suppress(CaffeLabError):  # The next pass reports an invalid input shape.
        shapes.update(view.graph.infer_shapes(view.get_shapes(view.graph.sources)) if view.stale else {})
    return shapes


def cache_by_shapes[T](function: Callable[[Net], T]) -> Callable[[Net], T]:
    """Cache the results of `function` for each graph's latest shapes, since views call it at every step."""
    cache: WeakKeyDictionary[Graph, dict[tuple[Shape, ...], T]] = WeakKeyDictionary()

    @wraps(function)
    def wrapper(net: Net) -> T:
        view = net.runtime.view
        shapes, results = view.list_shapes(), cache.setdefault(view.graph, {})
        result = results.pop(shapes) if shapes in results else function(net)
        results[shapes] = result
        for key in list(results)[:-_CACHED_SHAPE_COUNT]:
            results.pop(key, None)
        return result

    return wrapper


@cache_by_shapes
def trace_layouts(net: Net) -> LayoutTrace:
    """Return the sample and the image position of the elements of each value."""
    return LayoutTrace(net.runtime, infer_current_shapes(net), find_image_input(net))


def get_layout(net: Net, value: Value) -> ImageLayout | None:
    """Return the arrangement of `value` as maps of the input image, or None if it has no image layout."""
    return trace_layouts(net).layouts.get(value)


def compute_grids(net: Net) -> dict[Value, MapGrid]:
    """Return the grid of each value whose maps are aligned with the input image."""
    return trace_layouts(net).grids


def get_maps_shape(net: Net, value: Value) -> Shape:
    """Return N×C×h×w for a value with an image layout, and otherwise its own shape."""
    layout = get_layout(net, value)
    return layout.maps_shape if layout else require_shape(net, value)


def get_image_shape(net: Net) -> Shape:
    """Return N×C×H×W for the input image, also if the input is channels-last."""
    return get_maps_shape(net, require_image_input(net))


def map_grid(net: Net, layer: LayerReference) -> MapGrid:
    """Return the alignment of a layer's maps with the input image, through every stride, padding and crop.

    Args:
        net: The net.
        layer: The name or index of a layer, or the name of a blob or block.

    Returns:
        The center of the `first` element, the `step` between elements, and the `extent` for imshow, in pixels.
    """
    require_image_input(net)
    value = resolve_value(net, layer)
    if grid := compute_grids(net).get(value):
        return grid
    raise CaffeLabError(
        f"{value.producer.source_location}: its top is not a set of maps of the image. Choose another layer."
    )


def align_attribution(net: Net, values: Array, layer: LayerReference | None = None) -> tuple[Array, MapGrid | None]:
    """Return an attribution as one map, and its grid or None if it has a value for each pixel. Channels are summed.

    Without `layer`, a map has the alignment of the last layer of its size.
    """
    values, image_size = np.asarray(unwrap_tensor(values)), get_image_shape(net)[2:]
    if values.dtype.kind not in "fiub":
        raise CaffeLabError(f"An attribution must be an array of numbers, got the dtype {values.dtype}.")
    values = values[0] if values.ndim == 4 and len(values) == 1 else values
    grids = [grid for grid in compute_grids(net).values() if grid.size == values.shape != image_size]
    grid = map_grid(net, layer) if layer is not None else grids[-1] if grids else None
    size = grid.size if grid else image_size
    if values.shape[-2:] != size or values.ndim > (2 if grid else 3):
        raise CaffeLabError(
            f"Expected one map of {format_shape(size)}, not {format_shape(values.shape)}. "
            "For a layer's map, give `layer`."
        )
    return values.sum(axis=0) if values.ndim == 3 else values.astype(np.result_type(values, np.float32)), grid


def over_picture(net: Net, layer: LayerReference, maps: Array, smooth: bool = False) -> Array:
    """Resample a layer's maps to the size of the input image.

    Args:
        net: The net.
        layer: The layer whose alignment the maps have.
        maps: An array whose last two axes have the size of that layer's maps.
        smooth: Whether to interpolate bilinearly, instead of taking the nearest element.

    Returns:
        An array whose last two axes have the image's height and width.
    """
    grid, maps = map_grid(net, layer), np.asarray(unwrap_tensor(maps))
    if maps.shape[-2:] != grid.size:
        raise CaffeLabError(
            f"That layer's maps are {format_shape(grid.size)}, but these are {format_shape(maps.shape)}."
        )
    size = get_image_shape(net)[2:]
    return grid.resample_bilinear(maps, size) if smooth else grid.resample_nearest(maps, size)
