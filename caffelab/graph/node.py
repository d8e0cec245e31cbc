"""The elements of a graph: a node for each layer, and a value for each top, even one that is written in place."""

from collections.abc import Iterable, MutableMapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..arrays import Array, Shape
from ..formats.schema import Message
from ..layer_types.base import ArrayLayer, Parameter
from ..layer_types.registry import DEFAULT
from ..layer_types.routing import Input


@dataclass(eq=False, repr=False)
class Value:
    """One top of one layer. The versions of an in-place blob are distinct values with the same `name`."""

    index: int
    key: tuple[int, int]  # the producer's key, and the index among its tops
    name: str
    producer: "Node"
    loss_weight: float = 0.0
    # Set if the producer never writes this top, so that users can assign it like an input.
    initial_value: float | None = None
    consumers: "list[Node]" = field(default_factory=list)  # in graph order, one entry for each use as a bottom
    # The dtype of its data, if that is not the net's. Its diff always has the net's.
    own_dtype: np.dtype | None = None
    is_declared_output: bool = False  # whether the definition's `output` names it

    @property
    def dtype(self) -> np.dtype:
        """The dtype of its data."""
        return self.producer.layer.dtype if self.own_dtype is None else self.own_dtype

    @property
    def use_count(self) -> int:
        """The number of terms in its diff: one for each consumer, and one if it is a declared output."""
        return len(self.consumers) + self.is_declared_output

    @property
    def is_differentiable(self) -> bool:
        """Whether it holds floats. Integers and booleans have no gradient."""
        return self.own_dtype is None or self.own_dtype.kind == "f"


@dataclass(eq=False, repr=False)
class Node:
    """One layer of a graph, with its bottoms, tops and parameter slots."""

    index: int
    key: int  # identifies the layer across edits, which change `index`
    spec: Message
    source_location: str  # the file, line and layer name that prefix error messages
    layer: ArrayLayer = field(init=False)
    error_message: str = ""  # why the layer cannot run; empty if it is valid
    implementation: str = DEFAULT
    bottoms: list[Value] = field(default_factory=list)
    tops: list[Value] = field(default_factory=list)
    parameters: list[Parameter] | None = None  # None until the bottoms have shapes
    slots: list[int] = field(default_factory=list)  # the index of each parameter in the net's parameter list
    # The slots that earlier classes of this layer used, by parameter index and shape.
    # Reloading a class with a wrong parameter shape must not discard the weights.
    previous_slots: dict[tuple[int, Shape], int] = field(default_factory=dict)
    # By slot. With permissive sharing, it can differ from the shape in `parameters`.
    stored_shapes: dict[int, Shape] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.name: str = self.spec.name
        self.type: str = self.spec.type

    @property
    def is_input(self) -> bool:
        return isinstance(self.layer, Input)

    @cached_property
    def scope(self) -> tuple[str, ...]:
        """The path of the innermost module that ran the layer. It is empty at the top level."""
        return tuple(self.spec.scope.split(".")) if self.spec.scope else ()

    @cached_property
    def converts_bottoms(self) -> bool:
        """Whether a bottom must be converted to the net's dtype before the layer receives it."""
        return any(bottom.own_dtype is not None for bottom in self.bottoms) and not self.layer.accepts_any_dtype()

    def infer_top_dtypes(self) -> None:
        """Set the dtype of each top from those of the bottoms. Raise CaffeLabError if the layer rejects those."""
        dtypes = self.layer.top_dtypes([bottom.dtype for bottom in self.bottoms])
        for index, top in enumerate(self.tops):
            dtype = dtypes[min(index, len(dtypes) - 1)]
            top.own_dtype = None if dtype == self.layer.dtype else np.dtype(dtype)

    @cached_property
    def propagate_down(self) -> list[bool]:
        """For each bottom, whether the layer has a gradient for it and the spec allows that gradient."""
        allowed = self.spec.propagate_down or [True] * len(self.bottoms)
        has_float_top = not self.tops or any(top.is_differentiable for top in self.tops)
        return [
            flag and has_float_top and bottom.is_differentiable and self.layer.has_gradient(index)
            for index, (flag, bottom) in enumerate(zip(allowed, self.bottoms))
        ]

    def reshape_params(self, params: Iterable[Array]) -> list[Array]:
        """Return `params` in the shapes that this layer declares, which permissive sharing may not store them in."""
        return [array.reshape(parameter.shape) for array, parameter in zip(params, self.parameters or [])]


Shapes = MutableMapping[Value, Shape]


class InactiveParameters(NamedTuple):
    """The parameters of a layer that is bypassed, or that belongs to another phase."""

    key: int
    parameters: list[Parameter]
    slots: list[int]
