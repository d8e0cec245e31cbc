"""The view state of EditView's pages, for the selected layer."""

import numpy as np

from ..analysis.formatting import format_number
from ..analysis.forms.layer_form import Field
from ..analysis.forms.type_choices import list_compatible_types
from ..analysis.forms.weight_window import WeightWindow
from ..arrays import Shape, format_shape
from ..editing.bypassing import parse_layer
from ..graph.graph import Graph
from ..graph.node import Node, Value
from ..net.net import Net
from .change_view_state import apply_palette, compute_max_magnitude
from .view_state import ViewState

_FILTER_AXES = ("filter", "channel", "row", "column")


def build_form_state(fields: list[Field]) -> ViewState:
    return {"fields": list(map(vars, fields))}


def build_wiring_state(graph: Graph, node: Node) -> ViewState:
    """Return the state of the menus and buttons above the form of `node`."""
    bypassed_spec = graph.bypassed.get(node.key)
    layer_type = parse_layer(bypassed_spec).type if bypassed_spec else node.type
    return {
        "type": layer_type,
        "types": sorted({layer_type, *list_compatible_types(len(node.bottoms), len(node.tops))}),
        "insertable": list_compatible_types(1, 1) if node.tops else [],
        "can_bypass": bool(node.bottoms) and len(node.tops) == 1,
        "bypassed": bool(bypassed_spec),
    }


def build_weights_state(node: Node, param: int, window: WeightWindow, bottom_shapes: list[Shape]) -> ViewState:
    elements, shape = window.get_elements(), window.array.shape
    layout = node.layer.get_filter_layout(bottom_shapes)
    names = [f"axis {axis}" for axis in range(len(shape))]
    if layout and not layout.is_dense and 1 < len(shape) <= len(_FILTER_AXES):
        names = list(_FILTER_AXES)
        if layout.is_transposed:
            names[:2] = names[1::-1]
    return {
        "params": [f"{parameter.name} {format_shape(parameter.shape)}" for parameter in node.parameters or []],
        "param": param,
        "axes": [
            {"name": name, "index": start, "max_index": size - length}
            for name, start, size, length in zip(names, window.corner, shape, window.lengths)
        ],
        "columns": window.column_count,
        "texts": [format_number(value, 2) for value in elements.tolist()],
        "exact": [str(value) for value in elements],
        "colours": apply_palette(elements, compute_max_magnitude(elements), True)[:, :3].tolist(),
    }


def build_channel_state(net: Net, top: Value, channel: int) -> ViewState:
    view = net.runtime.view
    patches, is_input = view.patches.get(top, ()), top in view.graph.sources
    factors = [patch.factor for patch in patches if patch.channel == channel]
    if is_input:
        factors = [net.editor.input_scaling.find_factor(top, net.runtime.get_data(top), channel)]
    return {
        "index": channel,
        "max_index": view.data[top].shape[1] - 1,
        "factor": round(float(np.prod(factors)), 4),
        "is_input": is_input,
        "patch_count": len(patches),
    }


def find_layer_line(node: Node, text: str) -> int:
    """Return the 0-based line of the name of `node` in the prototxt `text`. The net itself may have the same name."""
    name = f'name: "{node.name}"'
    return text.count("\n", 0, max(text.find(f" {name}"), 0) or max(text.find(name), 0))
