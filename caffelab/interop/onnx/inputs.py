"""A model's declared inputs, and the example's arrays for them."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from onnx import GraphProto, ValueInfoProto

from ...arrays import Array, Shape, format_shape, validate_shape
from ...errors import CaffeLabError, format_suggestion, prefix_errors
from ...layer_types.base import require
from ...machine import check_array
from ..examples import Example, Placeholder, create_example_array, resolve_leaf
from .tensors import get_storage_dtype, get_working_dtype


class DeclaredInput(NamedTuple):
    """An input. A size is a name, which may be empty, where the file leaves it open."""

    name: str
    element_type: int
    dtype: np.dtype
    sizes: tuple[int | str, ...] | None  # None if even the number of axes is open

    def format_sizes(self) -> str:
        return "×".join(str(size or "?") for size in self.sizes or ())[:200] or (
            "unknown" if self.sizes is None else "scalar"
        )


def read_inputs(graph: GraphProto) -> list[DeclaredInput]:
    """Return the inputs of `graph` that have no initializer."""
    stored_names = {tensor.name for tensor in graph.initializer} | {t.values.name for t in graph.sparse_initializer}
    return [_read_input(value) for value in graph.input if value.name not in stored_names]


def get_interface_dtype(element_type: int) -> np.dtype:
    """Return the dtype of an input or output of `element_type`: its own, if NumPy has that."""
    working_dtype, dtype = get_working_dtype(element_type), get_storage_dtype(element_type)
    return dtype if dtype.isbuiltin == 1 else working_dtype


def bind_inputs(inputs: Sequence[DeclaredInput], example: Example | None, guesses_sizes: bool) -> dict[str, Array]:
    """Return an array for each of `inputs`: from `example`, or else seeded values of the declared shape."""
    example, names = example or Example(), [declared.name for declared in inputs]
    if len(example.args) > len(inputs):
        raise CaffeLabError(f"example_input has {len(example.args)} values, but the inputs are {names!r:.300}.")
    for name in example.kwargs:
        require(
            name in names, f"it has no input {name!r}.{'' if name in names else format_suggestion(str(name), names)}"
        )
    leaves = dict(zip(names, example.args)) | example.kwargs
    arrays = {each.name: _convert_leaf(each, leaves[each.name]) for each in inputs if leaves.get(each.name) is not None}
    dimensions = find_dimensions(inputs, arrays)
    for seed, declared in enumerate(inputs):
        if declared.name not in arrays:
            with prefix_errors(f"input {declared.name!r:.100}"):
                shape = _complete_shape(declared, dimensions, guesses_sizes)
                arrays[declared.name] = create_example_array(shape, declared.dtype, seed)
    return {name: arrays[name] for name in names}


def fit_fixed_batch(inputs: Sequence[DeclaredInput], arrays: Mapping[str, Array]) -> dict[str, Array]:
    """Return `arrays` with the first size that the file fixes, since its shape constants hold only for that."""
    result = dict(arrays)
    for name, _, _, sizes in inputs:
        if sizes and isinstance(sizes[0], int) and arrays[name].shape[:1] != sizes[:1]:
            shape = validate_shape((sizes[0], *arrays[name].shape[1:]), f"the input {name!r:.100}")
            check_array(shape, arrays[name].dtype, f"the input {name!r:.100}")
            result[name] = np.broadcast_to(np.zeros((), arrays[name].dtype), shape)
    return result


def find_dimensions(inputs: Sequence[DeclaredInput], arrays: Mapping[str, Array]) -> dict[str, int]:
    """Return the size that `arrays` give to each named dimension of `inputs`."""
    pairs = (zip(each.sizes or (), arrays[each.name].shape) for each in inputs if each.name in arrays)
    return {name: size for pair in pairs for name, size in pair if name and isinstance(name, str)}


def _read_input(value: ValueInfoProto) -> DeclaredInput:
    with prefix_errors(f"input {value.name!r:.100}"):
        require(
            value.type.HasField("tensor_type"), "it is not a tensor. Sequences, maps and optionals are not supported."
        )
        declared = value.type.tensor_type
        sizes = tuple(size.dim_value if size.dim_value > 0 else size.dim_param for size in declared.shape.dim)
        dtype = get_interface_dtype(declared.elem_type)
        return DeclaredInput(value.name, declared.elem_type, dtype, sizes if declared.HasField("shape") else None)


def _convert_leaf(declared: DeclaredInput, leaf: Any) -> Array:
    with prefix_errors(f"input {declared.name!r:.100}"):
        is_array = isinstance(leaf, np.ndarray | Placeholder | int | float)
        require(is_array, f"its example must be an array or a shape, not {type(leaf).__name__}.")
        given = np.asarray(resolve_leaf(leaf, declared.dtype))
        if declared.sizes is not None and given.ndim != len(declared.sizes):
            raise CaffeLabError(f"it is {declared.format_sizes()}, but its example is {format_shape(given.shape)}.")
        with np.errstate(all="ignore"):
            array = given.astype(declared.dtype, copy=False)
        is_exact = declared.dtype.kind == "f" or np.array_equal(array, given)
        require(is_exact, f"it is {declared.dtype}, which cannot hold its example's {given.dtype} values.")
        return array


def _complete_shape(declared: DeclaredInput, dimensions: Mapping[str, int], guesses_sizes: bool) -> Shape:
    """Return the declared shape, with a batch of one where the first size is open."""
    sizes = [dimensions.get(size, 0) if isinstance(size, str) else size for size in declared.sizes or ()]
    sizes[:1] = [size or 1 for size in sizes[:1]]
    if declared.sizes is not None and all(sizes):
        return tuple(sizes)
    defaults = [1, 3, *[224] * (len(sizes) - 2)] if len(sizes) > 3 else [1, 16, 16]
    if len(sizes) > 3 and sizes[-1] in (1, 3):  # channels last
        defaults[1] = 224
    shape = tuple(size or default for size, default in zip(sizes, defaults)) or (1, 3, 224, 224)
    require(
        guesses_sizes,
        f"its shape is {declared.format_sizes()}. Pass example_input, as an array or a shape such as {shape}.",
    )
    return shape
