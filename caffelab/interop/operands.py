"""The operands of an imported model's operations, and the layers that compute them."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..arrays import Array, Shape
from ..formats.schema import Message


@dataclass(eq=False, repr=False)
class Weight:
    """A state-dict entry or an initializer. Layers that use the same `key` share it."""

    key: str
    values: Array
    trainable: bool = True

    @property
    def shape(self) -> Shape:
        return self.values.shape

    @property
    def dtype(self) -> np.dtype:
        return self.values.dtype

    @property
    def ndim(self) -> int:
        return self.values.ndim


@dataclass(eq=False, repr=False)
class Tensor:
    """One top of one layer, with its shape for the example input."""

    producer: "LayerRecord"
    shape: Shape
    dtype: np.dtype
    depends_on_input: bool
    depth: int  # greater than that of each of its layer's bottoms
    module_paths: list[str] = field(default_factory=list)  # the modules whose result it is, innermost first
    reference_keys: list[str] = field(default_factory=list)  # its names in the source, for verification

    @property
    def ndim(self) -> int:
        return len(self.shape)


@dataclass(eq=False, repr=False)
class LayerRecord:
    """A layer of the net under construction. It gets its name, and its blobs' names, when the net is assembled."""

    type: str
    spec: Message
    layer: Any  # an instance of the ArrayLayer subclass for `type`
    settings: dict[str, Any]
    bottoms: list[Tensor]
    weights: list[Weight | Array]
    scope: str
    operation: str
    source_name: str = ""  # of the source's node that it belongs to
    tops: list[Tensor] = field(default_factory=list)
    # For a reshape: the top's axis for each of the bottom's, where the operation determines it.
    axis_map: dict[int, int] = field(default_factory=dict)


type Operand = Tensor | Weight | Array | np.generic | bool | int | float


def is_constant(operand: object) -> bool:
    """Return whether `operand` is a NumPy or Python value. A Weight is not, since training changes it."""
    return not isinstance(operand, Tensor | Weight)


def get_shape(operand: Operand) -> Shape:
    return operand.shape if isinstance(operand, Tensor | Weight) else np.shape(operand)


def get_dtype(operand: Operand) -> np.dtype:
    return operand.dtype if isinstance(operand, Tensor | Weight) else np.asarray(operand).dtype


def get_values(operand: Operand) -> Array | None:
    """Return the values of a constant or a Weight, or None for a Tensor."""
    if isinstance(operand, Tensor):
        return None
    return operand.values if isinstance(operand, Weight) else np.asarray(operand)


def get_scalar(operand: Operand) -> Any:
    """Return the Python number in a constant that has one element, or None for any other operand."""
    return np.asarray(operand).item() if is_constant(operand) and np.asarray(operand).size == 1 else None
