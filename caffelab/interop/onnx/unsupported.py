"""The nodes that cannot be converted: their error message, and their placeholders in a partial net."""

from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from ...arrays import Shape, validate_shape
from ...errors import CaffeLabError
from ..builder import NetBuilder
from ..operands import Tensor, Weight
from .binding import BoundNode, Variable
from .tensors import get_working_dtype

_MAX_LISTED_COUNT = 100


class UnsupportedOperatorsError(CaffeLabError):
    """A model has nodes that no layer expresses."""


def format_unsupported(nodes: Mapping[str, list[str]]) -> str:
    """Return the message for `nodes`, which has the names of the nodes for each unsupported use of an operator."""
    lines = [
        f"  {use}: {len(names)} node{'s, such as' if len(names) > 1 else ','} {names[0]!r:.100}"
        for use, names in sorted(nodes.items())
    ]
    if len(lines) > _MAX_LISTED_COUNT:
        lines[_MAX_LISTED_COUNT:] = [f"  and {len(lines) - _MAX_LISTED_COUNT} more"]
    advice = "Pass partial=True to draw the model and run the layers that do not depend on them."
    return "\n".join(["these operators are not supported.", *lines, advice])


def add_placeholder(builder: NetBuilder, node: BoundNode, dimensions: Mapping[str, int]) -> None:
    """Add a layer that cannot run for `node`. `dimensions` has the size of each symbolic dimension.

    An output whose shape the file does not declare gets that of the first input, so that the later nodes can be drawn
    as their layers.
    """
    values = [variable.value for variable in node.dependencies]
    operands = [item for value in values for item in (value if isinstance(value, list) else [value])]
    bottoms = [operand for operand in operands if isinstance(operand, Tensor | Weight)]
    shapes, dtypes = [], []
    for output in node.outputs:
        shape, dtype = _read_declaration(output, dimensions)
        output.has_guessed_shape = shape is None
        shapes.append((bottoms[0].shape if bottoms else ()) if shape is None else shape)
        dtypes.append(builder.dtype if dtype.kind == "f" else dtype)
    layer_type = node.operator if node.domain else f"onnx.{node.operator}"
    for output, top in zip(node.outputs, builder.add_unsupported_layer(layer_type, bottoms, shapes, dtypes)):
        output.value = top


def _read_declaration(variable: Variable, dimensions: Mapping[str, int]) -> tuple[Shape | None, np.dtype]:
    shape, dtype = None, np.dtype(np.float32)
    if variable.declaration:
        declared = variable.declaration.type.tensor_type
        sizes = tuple(size.dim_value or dimensions.get(size.dim_param, 0) for size in declared.shape.dim)
        with suppress(CaffeLabError):
            dtype = get_working_dtype(declared.elem_type)
            shape = validate_shape(sizes, "it") if declared.HasField("shape") and all(sizes) else None
    return shape, dtype
