"""The view state of BlobView: the heading, tensor boxes, statistics and notes around its maps."""

from math import log2, prod

import numpy as np

from ..analysis.features.dense_predictions import find_segmentation_value
from ..analysis.features.targets import find_detection_value, find_image_input
from ..analysis.formatting import format_class_score, format_number
from ..arrays import format_shape
from .annotated_image import annotate_predictions, format_class_name
from .blob_maps import build_detail
from .layer_tensors import LayerTensor, get_layer_reference
from .selected_tensor import SelectedTensor
from .text import format_label, format_path, format_sample_shape
from .tiles import get_palette
from .view_state import ViewState


def build_view_state(selection: SelectedTensor) -> ViewState:
    """Return the view state, which excludes the gallery's maps."""
    node, cursor = selection.node, selection.cursor
    shapes = [tensor.shape for tensor in selection.tensors if tensor.role == "bottom"]
    batch = selection.sample_count
    view_state = {
        "layer": format_path(node.name, 40) if node.scope else format_label(node.name),
        "description": f"{node.type} {node.layer.describe(shapes) if None not in shapes else ''}",  # type: ignore[arg-type]
        "boxes": [_describe_box(selection, tensor) for tensor in selection.tensors],
        "diff": cursor.diff,
        "options": vars(selection.options),
        "sample_count": batch,
        "sample": min(cursor.sample, max(batch - 1, 0)),
        "code": _format_expression(selection),
    }
    if not selection.tiles:
        return view_state | {"missing": _explain_missing_values(selection)}
    statistics = selection.statistics
    click_target = (
        "element" if selection.has_channels else "unit" if selection.tensor.value and selection.tiles.is_vector else ""
    )
    return view_state | {
        "palette": get_palette(selection.is_signed),
        "array": {
            "shape": selection.tiles.shape,
            "offset": selection.tiles.offset,
            "size": selection.tiles.values.size,
        },
        "channel": selection.channel,
        "detail": build_detail(selection),
        "histogram": {
            "heights": np.sqrt(np.divide(statistics.histogram, max(*statistics.histogram, 1))).round(3).tolist(),
            "ends": [format_number(statistics.minimum), format_number(statistics.maximum)],
        },
        "summary": [
            ("mean", format_number(statistics.mean)),
            ("zeros", f"{statistics.zero_fraction:.0%}"),
            *[("NaN or ∞", f"{statistics.non_finite_count:,}")] * bool(statistics.non_finite_count),
        ],
        "hint": _explain_zeros(selection),
        "classes": _list_top_classes(selection),
        "is_sortable": selection.has_channels and selection.count > 1,
        "has_colour": selection.has_colour,
        "click_target": click_target,
        "max_magnitude": float(f"{max(statistics.maximum, -statistics.minimum) or 1:.3g}"),
        "predictions": _build_predictions(selection),
    }


def _build_predictions(selection: SelectedTensor) -> ViewState | None:
    outputs = (find_detection_value(selection.stepper.graph), find_segmentation_value(selection.net))
    value = selection.tensor.value
    if selection.cursor.diff or not value or value not in outputs or not find_image_input(selection.net):
        return None
    sample = selection.cursor.sample if value is outputs[0] else selection.sample
    return annotate_predictions(selection.net, sample).to_view_state()


def _describe_box(selection: SelectedTensor, tensor: LayerTensor) -> ViewState:
    dimensions = (tensor.shape or ())[1:] if tensor.value and len(tensor.shape or ()) > 1 else tensor.shape or ()
    if (layout := selection.trace.layouts.get(tensor.value) if tensor.value else None) and not layout.is_nchw:
        dimensions = layout.maps_shape[1:]
    dtype = (
        f" {tensor.value.own_dtype}" if tensor.value and tensor.value.own_dtype and not selection.cursor.diff else ""
    )
    depth, height, width = (
        (prod(dimensions[:-2]), *dimensions[-2:]) if len(dimensions) > 1 else (1, 1, prod(dimensions))
    )
    return {
        "role": tensor.role,
        "item": tensor.index,
        "name": format_path(tensor.name, 22),
        "stage": selection.get_in_place_stage(tensor),
        "shape": (format_sample_shape if tensor.value else format_shape)(tensor.shape) + dtype,
        # Logarithmic, because one layer's sizes can differ by a factor of 1000.
        "size": [min(round(4 + 3.2 * log2(max(n, 1))), 32) for n in (width, height)],
        "depth": min(round(1.9 * log2(max(depth, 1))), 22),
        "selected": tensor is selection.tensor,
        "is_computed": tensor.storage is not None,
    }


def _format_expression(selection: SelectedTensor) -> str:
    tensor, part = selection.tensor, "diff" if selection.cursor.diff else "data"
    if not tensor.value:
        return f"net.params[{selection.node.name!r}][{tensor.index}].{part}"
    graph, producer = selection.stepper.graph, tensor.value.producer
    if len(graph.versions[tensor.name]) == 1:
        return f"net.blobs[{tensor.name!r}].{part}"
    layer = get_layer_reference(graph, producer)
    top = producer.tops.index(tensor.value)
    return f"net.peek({layer!r}{f', {top}' * bool(top)}{', diff=True' * selection.cursor.diff})"


def _explain_missing_values(selection: SelectedTensor) -> ViewState:
    if selection.tensor.shape is None:
        return {"text": "This blob has no shape yet. Give the input one with net.blobs[name].reshape(...)."}
    if selection.tensor.storage is not None:
        return {"text": "This blob is empty."}
    if selection.cursor.diff:
        return {"text": "Backward has not got here yet.", "button": "Run backward to here"}
    return {"text": "Forward has not got here yet.", "button": "Run to here"}


def _explain_zeros(selection: SelectedTensor) -> str:
    if selection.statistics.zero_fraction < 1 or selection.cursor.diff:
        return ""
    for value in selection.stepper.graph.inputs[:1]:
        if not selection.net.runtime.get_data(value).any():
            advice = "Use the Picture tab, or fill" if find_image_input(selection.net) else "Fill"
            return f"The input is all zeros. {advice} net.blobs[{value.name!r}].data."
    if selection.node.slots and not selection.net.runtime.get_params(selection.node)[0].any():
        return "This layer's weights are all zeros. Load weights, or give it a filler."
    return ""


def _list_top_classes(selection: SelectedTensor) -> list[ViewState]:
    """Return the five largest scores with their labels, if the tensor has one value per class."""
    labels, tiles, output = selection.stepper.net.labels, selection.tiles, selection.stepper.score_output
    is_score = output and selection.tensor.value in (output, *output.producer.bottoms)
    if not (labels and tiles and tiles.is_vector and is_score and tiles.values.size == len(labels)):
        return []
    if np.isnan(tiles.values).any() or selection.net.get_weight_status().is_untrained:
        return []
    values = np.nan_to_num(tiles.values.ravel())
    order = np.argsort(-abs(values) if selection.cursor.diff else -values, kind="stable")[:5].tolist()
    max_magnitude = float(abs(values).max()) or 1
    return [
        {
            "index": i,
            "name": format_class_name(labels[i]),
            "value": format_number(values[i]) if selection.cursor.diff else format_class_score(values[i], 3),
            "fraction": abs(float(values[i])) / max_magnitude,
        }
        for i in order
    ]
