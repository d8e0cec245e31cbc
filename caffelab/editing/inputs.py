"""Reads and changes the batch size and spatial size of a net's inputs, and resamples their data."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from math import prod

import numpy as np

from ..arrays import Array, Shape, validate_shape
from ..errors import CaffeLabError
from ..formats.preprocessing import is_channels_last_shape
from ..formats.schema import Message
from ..graph.graph import Graph, is_included
from ..graph.node import Value
from ..layer_types.base import require
from ..layer_types.registry import get_layer_class
from ..machine import check_memory
from .settings import apply_settings

_FULL_SHAPE_ADVICE = "Give an input its whole shape: net.edit(layer, shape=...)."


class InputShapes:
    """The shapes in a definition. A change applies to the first input, and to the others with its batch or size."""

    def __init__(self, layers: Iterable[Message], net_state: Message, graph: Graph) -> None:
        """`graph` tells which inputs are channels-last."""
        layers, declared = list(layers), graph.declared_input_shapes
        channels_last = {x.name for x in graph.inputs if is_channels_last_input(x, declared.get(x.name, ()))}
        sources = [spec for spec in layers if not spec.bottom and is_included(spec, net_state)]
        dims_by_name = {
            top: shape.dim
            for spec in sources
            for top, shape in zip(spec.top, spec.input_param.shape or spec.dummy_data_param.shape)
            if shape.dim
        }
        # A recurrent layer's sequence marker is steps × streams, and its batch is the streams.
        markers = filter(None, map(_find_sequence_marker, layers))
        marker = next((dims_by_name[name] for name in markers if len(dims_by_name.get(name, ())) == 2), None)

        def get_batch_axis(dims: Sequence[int]) -> int:
            return int(marker is not None and tuple(dims[:2]) in (tuple(marker), (1, marker[1])))

        self._batch_axes = [(dims, get_batch_axis(dims)) for dims in dims_by_name.values()]
        self._batch_axes.sort(key=lambda entry: -entry[1])
        self._spatial_axes = [
            (dims, slice(1, 3) if name in channels_last else slice(2, None))
            for name, dims in dims_by_name.items()
            if len(dims) > 2 and not get_batch_axis(dims)
        ]
        self._data_params = [
            message for spec in sources for _, message in spec.ListFields() if hasattr(message, "batch_size")
        ]

    @property
    def batch(self) -> int | None:
        sizes = [dims[axis] for dims, axis in self._batch_axes] + [
            data_param.batch_size for data_param in self._data_params
        ]
        return sizes[0] if sizes else None

    @property
    def size(self) -> Shape:
        return next((tuple(dims[axes]) for dims, axes in self._spatial_axes), ())

    def set_batch(self, batch: object) -> None:
        (batch_size,), current = _validate_sizes("batch", [batch]), self.batch
        require(current is not None, f"No layer sets a batch size. {_FULL_SHAPE_ADVICE}")
        for dims, axis in self._batch_axes:
            if dims[axis] == current:
                dims[axis] = batch_size
        for data_param in self._data_params:
            data_param.batch_size = batch_size

    def set_size(self, size: object) -> None:
        sizes, current = _validate_sizes("size", size if isinstance(size, list) else [size]), self.size
        require(current, f"No input has a height and width. {_FULL_SHAPE_ADVICE}")
        sizes = sizes * len(current) if len(sizes) == 1 else sizes
        require(len(sizes) == len(current), f"The input has {len(current)} spatial axes, not {len(sizes)}.")
        for dims, axes in self._spatial_axes:
            if tuple(dims[axes]) == current:
                dims[axes] = sizes


def is_channels_last_input(value: Value, shape: Shape) -> bool:
    """Return whether the input `value` is N×H×W×C: its `shape` suggests that, and no window slides over it as is."""
    return is_channels_last_shape(shape) and not any(node.layer.get_window(shape) for node in value.consumers)


def declares_shapes(spec: Message, shapes: list[Shape]) -> bool:
    """Return whether the Input layer `spec` gives its tops `shapes`."""
    declared = [tuple(shape.dim) for shape in spec.input_param.shape]
    return shapes == (declared * len(shapes) if len(declared) == 1 else declared)


def declare_shapes(spec: Message, shapes: list[Shape]) -> None:
    """Write `shapes` into the Input layer `spec`, unless it declares them already."""
    if not declares_shapes(spec, shapes):
        apply_settings(spec, {"shape": [{"dim": shape} for shape in shapes]})


def resample_input(array: Array, shape: Shape) -> Array:
    """Return `array` in `shape`. Samples and channels repeat, and the spatial axes are interpolated."""
    max_size = max(prod(shape), prod(map(max, array.shape, shape)))  # It is resized along one axis at a time.
    check_memory(4 * array.itemsize * max_size + 32 * sum(shape), "The input")
    if array.ndim != len(shape) or not array.size:
        return np.resize(array, shape)
    repeated_axes = (0, 3) if is_channels_last_shape(array.shape) and array.shape[3] == shape[3] else (0, 1)
    for axis, (old, new) in enumerate(zip(array.shape, shape)):
        if old != new and axis in repeated_axes:
            array = array.take(np.arange(new) % old, axis)
        elif old != new:
            coordinates = ((np.arange(new) + 0.5) * old / max(new, 1) - 0.5).clip(0, old - 1)
            if array.dtype.kind != "f":
                array = array.take(coordinates.round().astype(int), axis)
                continue
            if np.array_equal(array, array.round()):  # Integers may be labels, which cannot be interpolated.
                coordinates = coordinates.round()
            lower = coordinates.astype(int)
            weight = (coordinates % 1).astype(array.dtype).reshape(-1, *[1] * (len(shape) - axis - 1))
            with np.errstate(all="ignore"):
                array = array.take(lower, axis) * (1 - weight) + array.take(lower + 1, axis, mode="clip") * weight
    return array


def _find_sequence_marker(spec: Message) -> str | None:
    """Return the name of the bottom that marks where the layer's sequences begin, or None if it has none."""
    if len(spec.bottom) > 1:
        with suppress(CaffeLabError):
            index = getattr(get_layer_class(spec.type), "sequence_marker_bottom", None)
            if index is not None and index < len(spec.bottom):
                return spec.bottom[index]
    return None


def _validate_sizes(name: str, values: list[object]) -> Shape:
    for value in values:
        if type(value) is not int or value < 1:
            raise CaffeLabError(f"The {name} must be an integer of at least 1, got {value!r:.60}.")
    return validate_shape(tuple(values), f"The {name}")  # type: ignore[arg-type]
