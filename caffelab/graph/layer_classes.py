"""Resolving a layer's class from its spec, and instantiating it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..arrays import Array, Shape
from ..formats.schema import Message
from ..layer_types.base import UNLIMITED, ArrayLayer, Parameter, Run
from ..layer_types.opaque import Opaque
from ..layer_types.python_layer import Python
from ..layer_types.registry import DEFAULT, get_layer_class
from ..layer_types.user_layer import Layer, LayerAdapter

# The public names of the two engines: compiled kernels, and each layer's reference code.
TUNED, PLAIN = "tuned", "plain"


class InvalidLayer(ArrayLayer):
    """A placeholder for a layer that could not be created. Passes stop before it."""

    family = "problem"
    bottom_count = top_count = (0, UNLIMITED)


class FailedReload(ArrayLayer):
    """A placeholder for `previous`, whose new `layer_class` raised `error` while it was set up.

    It keeps the previous shapes and parameters, so the net can still be inspected and edited. Its forward raises.
    """

    family = "custom"

    def __init__(self, previous: ArrayLayer, layer_class: type, spec: Message, error: Exception) -> None:
        self.previous: ArrayLayer = get_working_layer(previous)
        self.layer_class, self.spec = layer_class, spec
        self.phase, self.param, self.dtype = previous.phase, previous.param, previous.dtype
        self._error, self._traceback = error, error.__traceback__
        self._arguments, self._notes = error.args, tuple(getattr(error, "__notes__", ()))

    def top_shapes(self, bottoms: list[Shape]) -> Sequence[Shape]:
        return self.previous.top_shapes(bottoms)

    def top_dtypes(self, bottoms: list[np.dtype]) -> Sequence[np.dtype]:
        return self.previous.top_dtypes(bottoms)

    def parameters(self, bottoms: list[Shape]) -> list[Parameter]:
        return self.previous.parameters(bottoms)

    def forward(self, run: Run) -> list[Array]:
        # Each raise adds the layer's location to the exception, so the original is restored first.
        self._error.args, self._error.__notes__ = self._arguments, list(self._notes)
        raise self._error.with_traceback(self._traceback)


def get_working_layer(layer: ArrayLayer) -> ArrayLayer:
    """Return `layer`, or the one that it replaced if it is a FailedReload."""
    return layer.previous if isinstance(layer, FailedReload) else layer


def resolve_layer_class(spec: Message, implementation: str = DEFAULT) -> type:
    """Return the class registered for `spec.type` and `implementation`, or the one that a Python layer names."""
    registered = get_layer_class(spec.type, implementation)
    return Python.import_class(spec) if registered is Python else registered


def create_layer(resolved_class: Any, spec: Message, phase: int, dtype: np.dtype) -> ArrayLayer:
    """Return an instance of `resolved_class` for `spec`. A pycaffe-style class is wrapped in an `Adapter`."""
    is_pycaffe_style = issubclass(resolved_class, Layer)
    layer: ArrayLayer = LayerAdapter(resolved_class, spec, phase) if is_pycaffe_style else resolved_class(spec, phase)
    layer.dtype = dtype
    return layer


def get_implementation_class(layer: ArrayLayer) -> type:
    """Return the class that `create_layer` was given for `layer`."""
    if isinstance(layer, FailedReload):
        return layer.layer_class
    return type(layer.user if isinstance(layer, LayerAdapter) else layer)


def is_custom(layer: ArrayLayer) -> bool:
    """Return whether the class of `layer` is defined outside the built-in layer types."""
    package = ArrayLayer.__module__.rpartition(".")[0]
    return not isinstance(layer, InvalidLayer) and not get_implementation_class(layer).__module__.startswith(package)


def runs_user_code(layer: ArrayLayer) -> bool:
    """Return whether `layer` is custom, or calls a PyTorch module. It may then have state, or draw random numbers."""
    return is_custom(layer) or isinstance(layer, Opaque | FailedReload)
