"""A layer's weights as filters, arranged by the layout that the layer declares."""

import numpy as np

from ...arrays import Array
from ...errors import CaffeLabError
from ...graph.node import Node
from ...layer_types.mappings import FilterLayout
from ...net.net import Net
from .targets import find_image_input, get_graph


def get_filter_layout(net: Net, node: Node) -> FilterLayout | None:
    """Return the layout of the node's first parameter, or None if it has no filters."""
    if not node.slots:
        return None
    data = net.runtime.view.data
    return node.layer.get_filter_layout([data[bottom].shape for bottom in node.bottoms])


def filters(net: Net, layer: str | int) -> Array:
    """Return a copy of a layer's weights, arranged as filters.

    Args:
        net: The net.
        layer: The name or index of a convolution, a deconvolution or an InnerProduct.

    Returns:
        An array of filters × channels × kernel. An InnerProduct's filters have the shape of its bottom.
    """
    node = get_graph(net).get_node(layer)
    if not (layout := get_filter_layout(net, node)):
        raise CaffeLabError(f"{node.source_location}: it has no filters. Choose a convolution or an InnerProduct.")
    view = net.runtime.read(run_pending=False)
    weights = net.runtime.get_params(node)[0]
    if layout.is_dense:
        weights = weights.T if layout.is_transposed else weights
        return weights.reshape(len(weights), *view.data[node.bottoms[0]].shape[layout.channel_axis :]).copy()
    if layout.is_transposed:
        grouped = weights.reshape(layout.group_count, -1, *weights.shape[1:]).swapaxes(1, 2)
        weights = grouped.reshape(-1, *grouped.shape[2:])
    return weights.copy()


def get_weights_by_input_channel(net: Net, node: Node, channel_count: int) -> Array:
    """Return a row for each of the `channel_count` channels of the node's bottom, with the weights that read it."""
    weights, layout = net.runtime.get_params(node)[0], get_filter_layout(net, node)
    assert layout is not None
    if not layout.is_transposed:
        groups = layout.group_count
        weights = weights.reshape(groups, len(weights) // groups, channel_count // groups, -1).swapaxes(1, 2)
    return weights.reshape(channel_count, -1)


def reads_color_image(net: Net, node: Node) -> bool:
    """Return whether each filter of `node` reads all three channels of the input image."""
    layout = get_filter_layout(net, node)
    if not layout or layout.channel_axis != 1 or layout.group_count != 1:
        return False
    value = node.bottoms[0]
    while value.producer.bottoms and value.producer.layer.family in ("activation", "normalization", "pooling"):
        value = value.producer.bottoms[0]
    return value is find_image_input(net) and net.runtime.view.data[value].shape[1] == 3


def colour_filters(net: Net, layer: str | int) -> Array:
    """Return the filters of a layer that reads a color image, as RGB images.

    Args:
        net: The net.
        layer: The layer's name or index.

    Returns:
        Filters × height × width × 3 bytes. Each filter is scaled by its largest absolute weight, and zero is gray.
    """
    weights, node = filters(net, layer), net.graph.get_node(layer)
    if not reads_color_image(net, node):
        raise CaffeLabError(f"{node.source_location}: it does not read a color image. `filters` gives its weights.")
    weights = np.nan_to_num(np.moveaxis(weights, 1, -1), posinf=0, neginf=0)
    limits = abs(weights).max(axis=(1, 2, 3), keepdims=True)
    pixels = (127.5 + 127.5 * weights / np.where(limits > 0, limits, 1)).round().astype(np.uint8)
    return pixels[..., :: 1 if net.preprocessing and not net.preprocessing.bgr else -1]
