"""Receptive fields: the input pixels on which an element of a feature map depends.

A boolean mask is propagated backward through the graph. It has its value's shape, except for size 1 on the batch
axis, and on the channel axis if all channels are equal. Those of a Concat differ, as they come from several depths.
"""

import copy
from collections.abc import Sequence

import numpy as np

from ...arrays import Array, Shape
from ...errors import CaffeLabError
from ...graph.geometry import project_mask
from ...graph.node import Node, Shapes, Value
from ...layer_types.randomness import use_fixed_seed
from ...net.net import Net
from ...runtime import layer_calls
from .alignment import cache_by_shapes, get_image_shape, infer_current_shapes, trace_layouts
from .attention import covers_image, find_attentions
from .layouts import ImageLayout
from .targets import LayerReference, check_channel, check_element, find_main_input, require_shape, resolve_value


def receptive_field(net: Net, layer: LayerReference, cell: tuple[int, ...], channel: int | None = None) -> Array:
    """Return the input pixels on which one element of a layer's top can depend.

    This follows from the graph alone. For a particular image, ReLUs and MAX pooling may use fewer.

    Args:
        net: The net.
        layer: The name or index of a layer, or the name of a blob or block.
        cell: The element's spatial index, such as (row, column).
        channel: The element's channel. By default, the result is the union over all channels.

    Returns:
        A boolean mask of the input's height and width.
    """
    value, source, shapes = resolve_value(net, layer), find_main_input(net), infer_current_shapes(net)
    shape = shapes.get(value) or require_shape(net, value)
    if len(shape) < 2:
        raise CaffeLabError(f"{value.producer.source_location}: its top has no channel axis. Choose another layer.")
    layouts = trace_layouts(net).layouts
    layout = layouts.get(value)
    check_element(value, layout.maps_shape if layout else shape, cell)
    check_channel(value, layout.maps_shape if layout else shape, channel or 0)
    if _has_global_attention(net, value):
        return np.ones(get_image_shape(net)[2:], bool)
    cache, key, is_declared = _get_field_cache(net), (value, tuple(cell), channel), True
    if (cached := cache.get(key)) is not None:
        return cached.copy()
    if layout and not layout.is_nchw:
        masks = {value: np.zeros(shape, bool)}
        indices = layout.get_flat_indices(slice(1))[0, slice(None) if channel is None else channel]
        np.put(masks[value], indices[..., np.ravel_multi_index(cell, layout.grid.size)], True)
    else:
        masks = {value: np.zeros((1, 1 if channel is None else shape[1], *shape[2:]), bool)}
        masks[value][(0, channel or 0, *cell)] = True
    for node in net.graph.nodes[value.producer.index :: -1]:
        top_masks = [masks.pop(top, None) if node.bottoms else None for top in node.tops]
        if any(top is not None for top in top_masks):
            bottom_masks: Sequence[Array | None] | None = _project_declared_masks(node, top_masks, shapes, layouts)
            if bottom_masks is None:
                bottom_masks, is_declared = _project_with_backward(net, node, top_masks, shapes), False
            for bottom, mask in zip(node.bottoms, bottom_masks):
                if mask is not None:
                    masks[bottom] = masks[bottom] | mask if bottom in masks else mask
    input_mask = np.broadcast_to(masks.get(source, False), shapes[source])
    if image_layout := layouts.get(source):
        input_mask = image_layout.gather_maps(input_mask)
    field = np.asarray(input_mask.any(axis=(0, 1) if input_mask.ndim > 2 else 0))
    if is_declared:  # A layer's backward may depend on its parameters and on integer bottoms.
        cache.clear()
        cache[key] = field.copy()
    return field


@cache_by_shapes
def _get_field_cache(net: Net) -> dict[object, Array]:
    """Return the latest field, by its element. A view shows it again after each new image and each step."""
    return {}


def get_bounding_box(mask: Array) -> tuple[int, int, int, int]:
    """Return (top, left, bottom, right) of the true elements of `mask`. The last two are exclusive."""
    rows, columns = np.flatnonzero(mask.any(axis=1)), np.flatnonzero(mask.any(axis=0))
    return (int(rows[0]), int(columns[0]), int(rows[-1]) + 1, int(columns[-1]) + 1) if len(rows) else (0, 0, 0, 0)


def _has_global_attention(net: Net, value: Value) -> bool:
    """Return whether `value` follows an attention over patches that tile the image, so that it depends on them all."""
    attentions = {attention.weighted_sum: attention for attention in find_attentions(net)}
    pending, visited = [value.producer] if attentions else [], set[Node]()
    while pending:
        if (node := pending.pop()) in attentions and covers_image(net, attentions[node]):
            return True
        producers = {bottom.producer for bottom in node.bottoms} - visited
        visited.update(producers)
        pending += producers
    return False


def _project_declared_masks(
    node: Node, top_masks: list[Array | None], shapes: Shapes, layouts: dict[Value, ImageLayout]
) -> list[Array | None] | None:
    """Return a mask for each bottom, or None unless the layer's declared maps determine them."""
    first, *others = top_masks
    if first is not None and (layout := layouts.get(node.tops[0])) and layout.is_nchw:
        first = np.asarray(first.any(axis=0, keepdims=True))
    is_declared = first is not None and (len(first) == 1 or node.layer.is_elementwise)
    if first is not None and is_declared and all(mask is None for mask in others):
        return project_mask(node, first, shapes)
    return None


def _project_with_backward(
    net: Net, node: Node, top_masks: list[Array | None], shapes: Shapes
) -> Sequence[Array | None]:
    """Return the elements that get a nonzero gradient from the layer's backward, on random positive values."""
    random, runtime, node = np.random.default_rng(0), net.runtime, copy.copy(node)
    node.layer = node.layer.fork()

    def draw_random(shape: Shape) -> Array:
        return random.random(shape, net.dtype) + 0.5

    has_gradient = [
        node.layer.has_gradient(index) and bottom.is_differentiable for index, bottom in enumerate(node.bottoms)
    ]
    bottoms = [
        draw_random(shapes[bottom]) if is_differentiable else runtime.get_data(bottom)
        for bottom, is_differentiable in zip(node.bottoms, has_gradient)
    ]
    params = runtime.get_params(node)
    with use_fixed_seed():
        run = layer_calls.run_forward(node, bottoms, params, [shapes[top] for top in node.tops], net.dtype)
        diffs = [draw_random(top.shape) * (False if mask is None else mask) for top, mask in zip(run.tops, top_masks)]
        needs_gradient = has_gradient + [False] * len(params)
        gradients = layer_calls.run_backward(
            node, [*bottoms, *params, *run.tops, *diffs], run.memo, needs_gradient, net.dtype
        )
    return [None if gradient is None else gradient != 0 for gradient in gradients]
