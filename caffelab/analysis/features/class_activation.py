"""Class activation maps: a layer's maps, weighted by the gradient of a target and summed over the channels."""

from collections.abc import Iterator

import numpy as np

from ...arrays import Array
from ...backends.summation import compute_mean
from ...errors import CaffeLabError
from ...formats.images.decoding import ImageSource
from ...graph.node import Value
from ...net.net import Net
from .alignment import trace_layouts
from .attention import find_attentions
from .layout_trace import only_moves_values
from .probe import Objective, copy_with_picture
from .targets import LayerReference, Target, resolve_value


def grad_cam(
    net: Net,
    layer: LayerReference | None = None,
    target: Target = None,
    sample: int = 0,
    *,
    picture: ImageSource | None = None,
) -> Array:
    """Return the rectified sum of a layer's maps, each weighted by its mean gradient (arXiv 1610.02391).

    For a target that is one element, the result is zero at the positions from which that element gets no gradient.

    Args:
        net: The net. It is not modified.
        layer: The layer. By default, the last one with maps that every path to the target crosses. If only the class
            token of that one is read, it is the input of the last attention. For one element, it is the last such
            layer of which the element reads several positions.
        target: As for `input_gradient`.
        sample: The batch index.
        picture: An image to use instead of the sample.

    Returns:
        One map of that layer's size, not normalized.
    """
    maps, gradient, is_element = _compute_maps_and_gradient(
        copy_with_picture(net, picture, sample), layer, target, sample
    )
    weights = compute_mean(gradient.reshape(len(maps), -1), 1)
    result = np.maximum(np.einsum("c,c...->...", weights, maps), 0)
    return result * gradient.any(axis=0) if is_element else result  # The means have lost the element's position.


def hires_cam(
    net: Net,
    layer: LayerReference | None = None,
    target: Target = None,
    sample: int = 0,
    *,
    picture: ImageSource | None = None,
) -> Array:
    """Return the rectified sum over channels of a layer's maps times their gradient (HiResCAM, arXiv 2011.08891).

    Args:
        net: The net. It is not modified.
        layer: As for `grad_cam`.
        target: As for `input_gradient`.
        sample: The batch index.
        picture: An image to use instead of the sample.

    Returns:
        One map of that layer's size, not normalized.
    """
    maps, gradient, _ = _compute_maps_and_gradient(copy_with_picture(net, picture, sample), layer, target, sample)
    return np.maximum((gradient * maps).sum(axis=0), 0)


def layer_cam(
    net: Net,
    layer: LayerReference | None = None,
    target: Target = None,
    sample: int = 0,
    *,
    picture: ImageSource | None = None,
) -> Array:
    """Return the rectified sum over channels of a layer's maps times their positive gradient (LayerCAM).

    Args:
        net: The net. It is not modified.
        layer: As for `grad_cam`.
        target: As for `input_gradient`.
        sample: The batch index.
        picture: An image to use instead of the sample.

    Returns:
        One map of that layer's size, not normalized.
    """
    maps, gradient, _ = _compute_maps_and_gradient(copy_with_picture(net, picture, sample), layer, target, sample)
    return np.maximum((np.maximum(gradient, 0) * maps).sum(axis=0), 0)


def _compute_maps_and_gradient(
    net: Net, layer: LayerReference | None, target: Target, sample: int
) -> tuple[Array, Array, bool]:
    """Return the maps of `layer`, the gradient of `target` there, and whether `target` is one element."""
    objective = Objective(net, target, sample)
    is_element = bool(objective.unit.cell)
    value = (
        find_last_maps(objective.net, objective.goal, is_element)
        if layer is None
        else resolve_value(objective.net, layer)
    )
    if value.producer.index > objective.goal.producer.index:
        raise CaffeLabError(f"{value.producer.source_location}: it comes after the target. Choose an earlier layer.")
    if (maps := objective.get_data(value)[0]).ndim < 2:
        raise CaffeLabError(f"{value.producer.source_location}: its top has no maps. Choose an earlier layer.")
    return maps, objective.compute_score_gradient(value)[0], is_element


def find_last_maps(net: Net, goal: Value, is_element: bool = False) -> Value:
    """Return the last value with maps larger than 1×1 that every path from the image to `goal` crosses.

    If only its extra tokens are read, its maps have no gradient, so return the input of the last attention before it.
    With `is_element`, prefer a value of which one element of `goal` reads several positions.
    """
    trace, ancestors, later = trace_layouts(net), set[Value](), set[Value]()
    earlier_maps = _iterate_crossed_maps(net, goal, later) if is_element else ()
    goal = next((value for value in earlier_maps if _mixes_positions(net, later)), goal)
    value = next(_iterate_crossed_maps(net, goal, ancestors), None)
    if value is None:
        raise CaffeLabError(
            f"{goal.producer.source_location}: no layer before it has maps of an image. Give Grad-CAM a `layer`."
        )
    readers = [trace.get_placement(top) for node in value.consumers for top in node.tops if top in ancestors]
    attentions = [a for a in find_attentions(net) if a.weighted_sum.index <= value.producer.index]
    if attentions and readers and all(placement and placement.has_only_extra_tokens for placement in readers):
        channel_count = trace.layouts[value].maps_shape[1]
        for earlier in _iterate_crossed_maps(net, attentions[-1].weighted_sum.tops[0], set()):
            node = earlier.producer
            is_input = node.index < attentions[-1].scores.index and not only_moves_values(node.layer)
            if is_input and trace.layouts[earlier].maps_shape[1] <= channel_count:  # not a fused projection
                return earlier
    while only_moves_values(value.producer.layer) and len(value.producer.bottoms) == 1:  # Prefer the computing layer.
        layout = trace.layouts.get(value.producer.bottoms[0])
        if not layout or layout.maps_shape != trace.layouts[value].maps_shape:
            break
        value = value.producer.bottoms[0]
    return value


def _iterate_crossed_maps(net: Net, goal: Value, visited: set[Value]) -> Iterator[Value]:
    """Yield, last first, the values with maps that every path to `goal` crosses. Add those passed to `visited`."""
    trace, pending = trace_layouts(net), {goal}
    while pending:
        pending.remove(value := max(pending, key=lambda value: value.index))
        if not pending and value in trace.grids and max(trace.grids[value].size) > 1:
            yield value
        visited.add(value)
        pending.update(filter(trace.is_traced, value.producer.bottoms))


def _mixes_positions(net: Net, values: set[Value]) -> bool:
    """Return whether a producer of `values` is an attention, or has a window of several elements."""
    shapes, weighted_sums = trace_layouts(net).shapes, {attention.weighted_sum for attention in find_attentions(net)}
    nodes = {value.producer for value in values if value.producer.bottoms}
    windows = (node.layer.get_window(shapes[node.bottoms[0]]) for node in nodes)
    return bool(nodes & weighted_sums) or any(window and max(window.kernel) > 1 for window in windows)
