"""Substituting Input layers for data layers, so that a training net opens without its data."""

import operator
from collections.abc import Mapping, Sequence
from contextlib import suppress
from types import SimpleNamespace

import numpy as np

from ..arrays import Shape, validate_shape
from ..errors import CaffeLabError, format_suggestion, prefix_errors
from ..formats.blobs import read_mean
from ..formats.preprocessing import Preprocessing
from ..formats.prototxt import Definition
from ..formats.schema import Message
from .graph import Graph, create_net_state
from .node import Shapes, Value

# The shape of each top by name, or the shape of the first top.
InputShapes = Mapping[str, Sequence[int]] | Sequence[int]

_CLASS_LABEL_TYPES = ("SoftmaxWithLoss", "Accuracy", "HingeLoss", "InfogainLoss", "MultinomialLogisticLoss")
_ELEMENTWISE_LABEL_TYPES = ("EuclideanLoss", "SigmoidCrossEntropyLoss", "SmoothL1Loss")


class UnknownShapeError(CaffeLabError):
    """The shape of a data layer's top is neither an argument nor implied by the definition."""

    unshaped_definition: Definition  # the net with Input layers that declare no shape


def is_data_layer(spec: Message) -> bool:
    """Return whether the layer `spec` reads external data. A Python layer with no bottoms is assumed to."""
    return not spec.bottom and bool(spec.top) and spec.type not in ("Input", "DummyData", "Parameter", "Constant")


def substitute_inputs(
    definition: Definition, inputs: InputShapes, phase: int, level: int = 0, stages: Sequence[str] = ()
) -> Definition:
    """Return a copy of `definition` with an Input for each data layer that `phase`, `level` and `stages` include.

    A top takes its shape from `inputs`, or else from the definition. If neither has it, raise UnknownShapeError.
    """
    net = type(definition.net)()
    net.CopyFrom(definition.net)
    result = Definition(net, definition.source, definition.lines, definition.unknown_fields)
    net_state = create_net_state(result, phase, level, stages)
    graph = Graph(result, net_state, np.dtype(np.float32), partial=True, for_drawing=True)
    sources = [top for node in graph.nodes if not node.spec.bottom for top in node.tops]
    shapes = infer_implied_shapes(graph, _parse_input_shapes(inputs, sources, definition.source))
    names = set(inputs) if isinstance(inputs, Mapping) else {value.name for value in sources[:1]}
    replaced = [
        node
        for node in graph.nodes
        if is_data_layer(node.spec) or (not node.spec.bottom and names.intersection(node.spec.top))
    ]
    missing = [top for node in replaced for top in node.tops if top not in shapes]
    for node in replaced:
        has_shapes = all(top in shapes for top in node.tops)
        _convert_to_input(node.spec, [shapes[top] for top in node.tops] if has_shapes else [])
    # Ignore the unknown fields of data layers, whether the layer was replaced or belongs to another phase.
    data_specs = [spec for spec in net.layer if spec.type == "Input" or is_data_layer(spec)]
    ignored = {field for spec in data_specs for field in result.get_unknown_fields(spec)}
    result.unknown_fields = [field for field in result.unknown_fields if field not in ignored]
    if missing:
        name = missing[0].name
        error = UnknownShapeError(
            f"{missing[0].producer.source_location}: the file does not tell the shape of {name!r}. Give it, as in "
            f"inputs={{{name!r}: (1, 3, 32, 32)}}, or on the command line, --input {name}=1,3,32,32."
        )
        error.unshaped_definition = result
        raise error
    return result


def infer_implied_shapes(graph: Graph, known_shapes: Shapes | None = None) -> Shapes:
    """Return the shapes of a drawable `graph`, assuming a batch of one from each data layer. No database is opened."""
    shapes = {**graph.get_declared_shapes(), **(known_shapes or {})}
    data_nodes = [node for node in graph.nodes if is_data_layer(node.spec)]
    for node in data_nodes:
        if shape := _infer_image_shape(node.spec, graph.definition):
            shapes.setdefault(node.tops[0], shape)
    other_nodes = [node for node in graph.nodes if not is_data_layer(node.spec)]
    graph.infer_shapes(shapes, other_nodes)
    for node in data_nodes:
        for top in node.tops[1:]:
            if node.tops[0] in shapes and top not in shapes:
                shapes[top] = _infer_label_shape(top, shapes, shapes[node.tops[0]][:1])
    return graph.infer_shapes(shapes, other_nodes)


def infer_preprocessing(definition: Definition) -> Preprocessing | None:
    """Return the preprocessing of the last data layer with a `transform_param`, or None if it cannot be determined."""
    for spec in reversed(definition.net.layer):
        if is_data_layer(spec) and spec.HasField("transform_param"):
            transform, mean = spec.transform_param, _read_mean_image(spec)
            if transform.mean_file and mean is None:
                return None
            means = list(transform.mean_value) if mean is None else mean.mean(axis=(1, 2))
            rounded_means = tuple(float(f"{value:.6g}") for value in means) or 0.0
            scale, value_range = float(f"{transform.scale:.7g}"), tuple(transform.value_range) or None
            return Preprocessing(rounded_means, scale, bgr=True, value_range=value_range)  # Caffe reads with OpenCV.
    return None


def _parse_input_shapes(inputs: InputShapes, sources: list[Value], location: str) -> Shapes:
    by_name, shapes = {value.name: value for value in sources}, {}
    with prefix_errors(location):
        if not sources:
            raise CaffeLabError("no data layer or input belongs to this phase. Try another phase, level or stages.")
        for name, sizes in (inputs if isinstance(inputs, Mapping) else {sources[0].name: inputs}).items():
            if name not in by_name:
                raise CaffeLabError(f"no data layer or input writes {name!r}.{format_suggestion(str(name), by_name)}")
            try:
                shapes[by_name[name]] = validate_shape(tuple(map(operator.index, sizes)), repr(name))
            except TypeError:
                raise CaffeLabError(f"{name!r} needs a shape such as (1, 3, 32, 32), not {sizes!r:.60}.") from None
    return shapes


def _infer_image_shape(spec: Message, definition: Definition) -> Shape | None:
    """Use the size fields of BVLC's data layers, whose names the forks' data layers share."""
    transform, mean = spec.transform_param, _read_mean_image(spec)
    messages = [transform, *(value for field, value in spec.ListFields() if field.name.endswith("data_param"))]
    messages += [SimpleNamespace(**field.integer_values) for field in definition.get_unknown_fields(spec)]

    def get_size(*field_names: str) -> int:
        sizes = (getattr(message, name, 0) for name in field_names for message in messages)
        return next((size for size in sizes if size and isinstance(size, int)), 0)

    height = get_size("crop_size", "crop_h", "crop_height", "new_height", "height")
    width = get_size("crop_size", "crop_w", "crop_width", "new_width", "width")
    if not (height and width):
        return None if mean is None else (1, *mean.shape)
    is_grayscale = transform.force_gray or not all(getattr(message, "is_color", True) for message in messages)
    mean_count = len(transform.mean_value) if mean is None else len(mean)
    channels = get_size("channels") or (1 if is_grayscale else mean_count if mean_count > 1 or mean is not None else 3)
    return (1, channels, *filter(None, [get_size("new_length")]), height, width)


def _read_mean_image(spec: Message) -> np.ndarray | None:
    with suppress(CaffeLabError):  # Published nets often name a `mean_file` that is not distributed with them.
        if spec.transform_param.mean_file and (mean := read_mean(spec.transform_param.mean_file)).ndim in (3, 4):
            return mean.reshape(-1, *mean.shape[-2:]) if mean.size else None
    return None


def _infer_label_shape(label: Value, shapes: Shapes, batch_shape: Shape) -> Shape:
    """Return the shape that a loss requires of `label`, or else `batch_shape`."""
    for node in label.consumers:
        score_shape = next((shapes[bottom] for bottom in node.bottoms if bottom in shapes), ())
        if node.type in _ELEMENTWISE_LABEL_TYPES and score_shape:
            return score_shape
        if node.type in _CLASS_LABEL_TYPES and np.prod(score_shape[2:]) > 1:
            return (score_shape[0], 1, *score_shape[2:])
    return batch_shape


def _convert_to_input(spec: Message, shapes: list[Shape]) -> None:
    for field, _ in spec.ListFields():
        if field.name not in ("name", "top", "include", "exclude"):
            spec.ClearField(field.name)
    spec.type = "Input"
    for shape in shapes:
        spec.input_param.shape.add(dim=shape)
