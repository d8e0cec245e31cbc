"""Inferring the shapes of one node's tops, and explaining a mismatch in terms of the graph."""

from collections.abc import Sequence

from ..arrays import Shape, format_shape, validate_shape
from ..errors import CaffeLabError
from ..layer_types.base import BottomMismatchError, require
from .layer_cache import LayerCache
from .node import Node, Value

_top_shapes = LayerCache[tuple[Shape, ...]]()


def infer_top_shapes(node: Node, bottom_shapes: list[Shape]) -> Sequence[Shape]:
    """Return the shapes of `node.tops`. Raise CaffeLabError if the layer or its weights reject `bottom_shapes`."""
    key = (tuple(bottom_shapes), [parameter.shape for parameter in node.parameters or []])
    return _top_shapes.get_or_compute(node.layer, key, lambda: _compute_top_shapes(node, bottom_shapes))


def _compute_top_shapes(node: Node, bottom_shapes: list[Shape]) -> tuple[Shape, ...]:
    try:
        top_shapes = node.layer.top_shapes(bottom_shapes)
        required_parameters = node.layer.parameters(bottom_shapes)
    except BottomMismatchError as error:
        raise CaffeLabError(_describe_mismatch(node, bottom_shapes, error)) from None
    for required, existing in zip(required_parameters, node.parameters or []):
        if required.shape != existing.shape:
            raise CaffeLabError(
                f"a {format_shape(bottom_shapes[0])} bottom needs {required.name} of {format_shape(required.shape)}, "
                f"but it has {format_shape(existing.shape)}. "
                "Give the input a shape that suits this layer, or use net.edit."
            )
    count = len(top_shapes)
    require(count >= len(node.tops), f"its `top_shapes` gave {count} shapes for {len(node.tops)} tops.")
    return tuple(validate_shape(tuple(shape), f"its top {top.name!r}") for top, shape in zip(node.tops, top_shapes))


def _describe_mismatch(node: Node, bottom_shapes: list[Shape], error: BottomMismatchError) -> str:
    bottoms = [node.bottoms[index] for index in error.pair]
    origins = [_find_shape_origin(bottom) for bottom in bottoms]
    first, second = (
        f"{bottom.name!r} from {origin.type} {origin.name!r} is {format_shape(bottom_shapes[index])}"
        for bottom, origin, index in zip(bottoms, origins, error.pair)
    )
    message = f"{error}, but {first} and {second}."
    differences = [abs(a - b) for a, b in zip(*(bottom_shapes[index][2:] for index in error.pair))]
    if {origin.type for origin in origins} == {"Convolution", "Pooling"} and max(differences, default=0) == 1:
        return f"{message} Convolution rounds sizes down and pooling rounds up: try `round_mode: FLOOR`."
    return f"{message} Change one of those layers."


def _find_shape_origin(value: Value) -> Node:
    """Return the node that determined the shape of `value`, skipping activations and normalizations."""
    node = value.producer
    while node.bottoms and node.layer.family in ("activation", "normalization"):
        node = node.bottoms[0].producer
    return node
