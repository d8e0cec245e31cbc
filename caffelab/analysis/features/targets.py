"""Resolving the subject of an analysis: the input image, a layer's top, the class scores, a channel or an element."""

from math import prod
from typing import NamedTuple

import numpy as np

from ...arrays import Array, Shape, format_shape, is_valid_index
from ...backends.summation import compute_mean
from ...editing.inputs import is_channels_last_input
from ...editing.labels import find_label_index
from ...errors import CaffeLabError, UnknownNameError
from ...formats.preprocessing import Preprocessing
from ...graph.graph import Graph
from ...graph.node import Value
from ...net.net import Net
from ...runtime.lazy_tensors import UNSHAPED
from ..blocks import fold_graph
from ..folding.block import iterate_blocks

LayerReference = str | int | Value  # a layer's name or index, or else the name of a blob or of a block


class Unit(NamedTuple):
    """An attribution target: the mean of one channel of a layer's top, or its element at the spatial index `cell`."""

    layer: LayerReference
    channel: int
    cell: tuple[int, ...] | None = None  # row, column


Target = int | str | tuple | None  # a class by index or label, a Unit, or None for the top class


def get_graph(net: Net) -> Graph:
    """Return the graph of `net`, or raise CaffeLabError if it is not a Net."""
    if not isinstance(net, Net):
        raise CaffeLabError(f"Expected a Net, not {type(net).__name__}. Make one with Net(...) or zoo.load(...).")
    return net.graph


def resolve_value(net: Net, layer: LayerReference) -> Value:
    """Return the first top of `layer` itself, even if a later layer overwrites that blob in place."""
    graph = get_graph(net)
    if isinstance(layer, Value):
        return graph.values[layer.index]
    if isinstance(layer, str) and layer in graph.versions and all(node.name != layer for node in graph.nodes):
        return graph.versions[layer][-1]
    try:
        node = graph.get_node(layer)
    except UnknownNameError:
        if any(layer in str(label).split(", ") for label in (() if net.labels is None else net.labels)):
            raise UnknownNameError(f"{layer!r} is a class, not a layer. Write target={layer!r}.") from None
        blocks = fold_graph(graph, net.runtime.view.get_shapes(graph.values))  # The lab's graph shows their names.
        if not (
            candidates := [
                block.nodes[-1] for block in iterate_blocks(blocks) if block.block_type and block.name == layer
            ]
        ):
            raise
        node = candidates[0]
    if not node.tops:
        raise CaffeLabError(f"{node.source_location}: it has no top. Choose another layer.")
    return node.tops[0]


def get_value_reference(graph: Graph, value: Value) -> str | int:
    """Return a name or an index that `resolve_value` resolves to `value`."""
    node = value.producer
    if value is not node.tops[0]:
        return value.name
    return node.name if graph.get_node(node.name) is node else node.index


def require_shape(net: Net, value: Value) -> Shape:
    """Return the shape of `value`, or raise CaffeLabError if it has none."""
    tensor = net.runtime.view.data[value]
    if tensor is UNSHAPED:
        raise CaffeLabError(
            f"{value.producer.source_location}: its top has no shape. "
            "Every input needs one, and every layer before it must run."
        )
    return tensor.shape


def find_image_input(net: Net) -> Value | None:
    """Return the first N×C×H×W or N×H×W×C top of an input or data layer, or None."""
    data = net.runtime.view.data
    for node in net.runtime.graph.nodes:
        for top in node.tops if not (node.bottoms or node.slots) and node.layer.family in ("input", "custom") else ():
            shape = data[top].shape
            if len(shape) == 4 and all(shape) and (min(shape[2:]) > 1 or is_channels_last_input(top, shape)):
                return top
    return None


def find_main_input(net: Net) -> Value:
    """Return the image input, or else the first value of the graph."""
    return find_image_input(net) or get_graph(net).values[0]


def require_image_input(net: Net) -> Value:
    get_graph(net)
    if value := find_image_input(net):
        return value
    raise CaffeLabError("This needs a net whose input is N×C×H×W images.")


def require_preprocessing(net: Net) -> Preprocessing:
    if net.preprocessing is None:
        raise CaffeLabError(
            "The net has no preprocessing for images. Set net.preprocessing = caffe.Preprocessing(mean, scale, "
            'bgr), or a preset such as caffe.Preprocessing.preset("pytorch-imagenet").'
        )
    return net.preprocessing


def convert_to_image(net: Net, values: Array) -> Array:
    """Convert C×H×W input values to H×W×3 bytes. Without preprocessing, they are min-max scaled and read as BGR."""
    if net.preprocessing and net.preprocessing.accepts_shape((1, *values.shape)):
        return net.preprocessing.undo(values)
    values = np.nan_to_num(values.astype(float), posinf=0, neginf=0)
    values = values if len(values) == 3 else values.mean(axis=0, keepdims=True)
    minimum, maximum = float(values.min()), float(values.max())
    scale = (maximum - minimum) / 255 or 1
    return Preprocessing(mean=-minimum / scale, scale=scale, bgr=True).undo(values)


def find_detection_value(graph: Graph) -> Value | None:
    """Return the detector's top that is an output or that an output layer evaluates, or None."""
    candidates = (value for output in graph.outputs[::-1] for value in (output, *output.producer.bottoms))
    return next((value for value in candidates if value.producer.layer.get_detection_class_count() is not None), None)


def find_prediction_value(graph: Graph) -> Value:
    """Return a detector's boxes, or else the first bottom of the main loss, or else the main output."""
    if boxes := find_detection_value(graph):
        return boxes
    losses = [value for value in graph.values if value.loss_weight and value.producer.bottoms]
    if losses:
        return max(losses, key=lambda value: (value.loss_weight, value.index)).producer.bottoms[0]
    value = graph.get_main_output()
    return value.producer.bottoms[0] if value.producer.layer.summarizes_scores else value


def find_scores_value(graph: Graph) -> Value:
    """Return the class scores before any softmax or sigmoid, whose gradients vanish as they saturate."""
    value = find_prediction_value(graph)
    if (index := value.producer.layer.scores_bottom) is not None:
        return value.producer.bottoms[index]  # each class's score for each prior box
    return value.producer.bottoms[0] if value.producer.layer.score_normalization else value


def count_classes(net: Net) -> int:
    if boxes := find_detection_value(net.graph):
        return boxes.producer.layer.get_detection_class_count() or 0
    return prod(require_shape(net, find_scores_value(net.graph))[1:2])


def get_class_label(net: Net, index: int) -> str:
    return str(net.labels[index]) if net.labels is not None and index < len(net.labels) else f"class {index}"


def resolve_class_index(net: Net, target: int | str) -> int:
    """Return the index of the class `target`, which is an index or a label."""
    if isinstance(target, str):
        target = find_label_index(net.labels, target)
    if not is_valid_index(target, count := count_classes(net)):
        raise CaffeLabError(f"There is no class {target!r}: the net has {count}, indexed from 0.")
    return int(target)


def find_score_index(net: Net, scores: Array, target: int | str | None) -> int:
    """Return the index in `scores` of class `target`, or of the top class. For a detector, use its best box."""
    class_index = None if target is None else resolve_class_index(net, target)
    if not (boxes := find_detection_value(net.graph)):
        return int(scores.argmax()) if class_index is None else class_index
    if boxes.producer.layer.scores_bottom is None:
        raise CaffeLabError(
            f"{boxes.producer.source_location}: its class scores have no gradient. "
            "Use a channel or an element as the target."
        )
    classes = np.arange(len(scores)) % count_classes(net)
    is_candidate = (
        classes != boxes.producer.layer.param.background_label_id if class_index is None else classes == class_index
    )
    return int(np.where(is_candidate, scores, -np.inf).argmax())


def compute_channel_means(values: Array) -> Array:
    """Average `values` over all axes after the second, which gives N × C."""
    with np.errstate(all="ignore"):
        return compute_mean(values.reshape(len(values), prod(values.shape[1:2]), prod(values.shape[2:])), 2)


def check_channel(value: Value, shape: Shape, channel: int) -> None:
    """Raise CaffeLabError unless `channel` is a valid index for `value`, whose shape is `shape`."""
    if not is_valid_index(channel, count := prod(shape[1:2])):
        raise CaffeLabError(
            f"{value.producer.source_location}: it has {count} channels, indexed from 0, got channel {channel!r}."
        )


def check_element(value: Value, shape: Shape, index: tuple[int, ...]) -> None:
    """Raise CaffeLabError unless `index` is a valid spatial index for `value`, whose shape is `shape`."""
    if np.shape(index) != (len(shape[2:]),) or not all(map(is_valid_index, index, shape[2:])):
        raise CaffeLabError(
            f"{value.producer.source_location}: its maps are {format_shape(shape[2:])}, indexed from 0, "
            f"so it has no element at cell={index!r}."
        )
