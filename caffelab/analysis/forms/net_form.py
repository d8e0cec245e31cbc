"""The edit form for a whole net: its input size, batch size and phase."""

from dataclasses import dataclass
from typing import Any

from ...arrays import Shape
from ...editing.inputs import InputShapes
from ...editing.transaction import EditTransaction
from ...proto.caffe_pb2 import Phase
from ...runtime.view import StateView
from .layer_form import Field, get_if_different
from .slider_values import get_integer_values

_RESIZE_NOTE = "Its image is stretched to fit."


@dataclass
class _AxisField(Field):
    """One spatial axis of an input that is not square."""

    size: Shape = ()
    axis: int = 0

    def to_settings(self, value: Any) -> dict[str, Any]:
        return {"size": [value if axis == self.axis else length for axis, length in enumerate(self.size)]}


def build_net_fields(view: StateView) -> list[Field]:
    """Return the form fields for the input size, the batch size and the phase."""
    graph, fields = view.graph, list[Field]()
    current, in_file = (
        InputShapes(EditTransaction(view).layers, graph.net_state, graph),
        InputShapes(graph.original_definition.net.layer, graph.net_state, graph),
    )
    size = current.size
    original_size = in_file.size if len(in_file.size) == len(size) else size
    if len(set(size)) == len(set(original_size)) == 1:
        fields.append(
            _build_size_field(Field, "size", size[0], original_size[0], f"The input's height and width. {_RESIZE_NOTE}")
        )
    else:
        names = [*(f"axis {2 + axis}" for axis in range(len(size) - 3)), "depth", "height", "width"]
        for axis, name in enumerate(names[len(names) - len(size) :]):
            help_text = f"The input's {name}. {_RESIZE_NOTE}"
            fields.append(
                _build_size_field(_AxisField, name, size[axis], original_size[axis], help_text, size=size, axis=axis)
            )
    if current.batch:
        fields.append(
            _build_size_field(Field, "batch", current.batch, in_file.batch or current.batch, "Samples in each pass.")
        )
    help_text = "BatchNorm and Dropout act differently in each."
    return [*fields, Field(("phase",), "choice", Phase.Name(graph.phase), help_text, options=list(Phase.keys()))]


def _build_size_field(
    field_class: type[Field], name: str, value: int, in_file: int, help_text: str, **attributes: Any
) -> Field:
    options = sorted({*get_integer_values(1, max(2 * in_file, 16)), value, in_file})
    return field_class(
        (name,), "int", value, help_text, in_file=get_if_different(in_file, value), options=options, **attributes
    )
