"""The layer types that the edit form offers, and the initial settings of each."""

from typing import Any

from ...editing.settings import get_settings_messages, is_set
from ...graph.node import Node, Value
from ...layer_types.base import CountRange
from ...layer_types.registry import get_layer_class, layer_type_list
from ...runtime.view import StateView


def list_compatible_types(bottom_count: int, top_count: int) -> list[str]:
    """Return the registered layer types that accept these numbers of bottoms and tops."""
    classes: dict[str, Any] = {name: get_layer_class(name) for name in layer_type_list() if name != "Python"}
    return [
        name
        for name, implementation in classes.items()
        if not implementation.is_opaque
        and _allows_count(implementation.bottom_count, bottom_count)
        and _allows_count(implementation.top_count, top_count)
    ]


def get_insert_settings(view: StateView, after: Node, layer_type: str) -> dict[str, Any]:
    """Return the initial settings of a `layer_type` layer that is inserted after the node `after`."""
    return _get_initial_settings(view, layer_type, next(iter(after.tops), None))


def get_retype_settings(view: StateView, node: Node, layer_type: str) -> dict[str, Any]:
    """Return the settings that `layer_type` requires and that `node` does not have."""
    bottom_shape = view.data[node.bottoms[0]].shape if node.bottoms else ()
    settings, messages = (
        _get_initial_settings(view, layer_type, next(iter(node.bottoms), None)),
        get_settings_messages(node.spec),
    )
    existing = {name for message in messages for name in message.DESCRIPTOR.fields_by_name if is_set(message, name)}
    if existing & {"kernel_size", "kernel_h"}:
        existing |= {"kernel_size", "pad"}
    # This kernel size makes the convolution equivalent to the InnerProduct.
    if node.type == "InnerProduct" and layer_type == "Convolution" and len(bottom_shape) > 2:
        settings |= {"kernel_size": list(bottom_shape[2:]), "pad": 0}
    return {name: value for name, value in settings.items() if name not in existing}


def _get_initial_settings(view: StateView, layer_type: str, bottom: Value | None) -> dict[str, Any]:
    bottom_shape = view.data[bottom].shape if bottom else ()
    weights = {"num_output": (*bottom_shape, 1, 1)[1], "weight_filler": {"type": "msra"}}
    window: dict[str, Any] = {"kernel_size": 3, "pad": 1}
    settings = {
        "Convolution": weights | window,
        "ConvolutionDepthwise": weights | window,
        "Deconvolution": weights | window,
        "InnerProduct": weights,
        "Im2col": window,
        "Pooling": window,
    }
    if bottom and _is_channels_last(view, bottom):
        settings |= {"InnerProduct": weights | {"num_output": bottom_shape[-1], "axis": -1}, "LayerNorm": {"axis": -1}}
    return settings.get(layer_type, {})


def _is_channels_last(view: StateView, value: Value) -> bool:
    """Return whether the last axis of `value` holds channels, according to a nearby layer that has filters."""
    shape = view.data[value].shape
    values, visited = [value] * (len(shape) > 2), set[Node]()
    while values:
        value = values.pop()
        for node in [node for node in (value.producer, *value.consumers) if node not in visited]:
            visited.add(node)
            bottoms = [view.data[bottom].shape for bottom in node.bottoms]
            if bottoms and len(bottoms[0]) == len(shape) and (layout := node.layer.get_filter_layout(bottoms)):
                return layout.channel_axis % len(shape) == len(shape) - 1
            values += [other for other in node.bottoms + node.tops if view.data[other].shape == shape]
    return False


def _allows_count(count: CountRange, actual: int) -> bool:
    return count == actual if isinstance(count, int) else count[0] <= actual <= count[1]
