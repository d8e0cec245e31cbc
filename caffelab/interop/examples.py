"""Example inputs: the forms in which users give them, and seeded arrays for those given only as shapes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..arrays import Array, Shape, validate_shape
from ..errors import CaffeLabError
from ..machine import check_memory

MAX_EXAMPLE_DEPTH = 16


@dataclass(frozen=True)
class Placeholder:
    """An input of which the user gave only the shape. `seed` differs between the inputs of one example."""

    shape: Shape
    seed: int = 0


@dataclass
class Example:
    """The arguments of one call. Their leaves are arrays, Placeholders and other Python values."""

    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)


def create_example_array(shape: Shape, dtype: DTypeLike = np.float32, seed: int = 0) -> Array:
    """Return standard normal values. Integers are 0 or 1, which are valid as indices and as masks."""
    dtype, generator = np.dtype(dtype), np.random.default_rng(seed)
    shape = validate_shape(tuple(shape), "the example input")
    check_memory(int(np.prod(shape)) * max(dtype.itemsize, 4), "the example input")
    if dtype.kind not in "biu":
        return np.asarray(generator.standard_normal(shape, np.float32), dtype)
    values = np.asarray(generator.integers(0, 2, shape, np.uint8), dtype)
    values[(..., slice(1)) if shape else ()] = 1  # No row of a mask is empty.
    return values


def resolve_leaf(leaf: Any, dtype: DTypeLike | None = None) -> Any:
    """Return an array of `dtype` for a Placeholder, and any other `leaf` unchanged."""
    if isinstance(leaf, Placeholder):
        return create_example_array(leaf.shape, np.float32 if dtype is None else dtype, leaf.seed)
    return leaf


def parse_example(example_input: object) -> Example | None:
    """Return the Example for an array, a tensor, a shape, or a tuple or dictionary of them."""
    if example_input is None:
        return None
    placeholders: list[Placeholder] = []

    def convert_value(value: Any, depth: int) -> Any:
        if depth > MAX_EXAMPLE_DEPTH:
            raise CaffeLabError(f"example_input is nested deeper than the limit of {MAX_EXAMPLE_DEPTH} levels.")
        if _is_shape(value):
            placeholders.append(Placeholder(validate_shape(tuple(map(int, value)), "example_input"), len(placeholders)))
            return placeholders[-1]
        if isinstance(value, Mapping):
            return {key: convert_value(item, depth + 1) for key, item in value.items()}
        if isinstance(value, tuple | list):
            items = [convert_value(item, depth + 1) for item in value]
            return value._make(items) if hasattr(value, "_make") else type(value)(items)
        return _convert_array(value) if hasattr(value, "__array__") else value

    converted = convert_value(example_input, 0)
    if isinstance(converted, dict):
        return Example(kwargs=converted)
    if isinstance(converted, tuple | list):
        return Example(tuple(converted))
    if not isinstance(converted, np.ndarray | Placeholder):
        raise CaffeLabError(
            "example_input must be an array, a tensor, a shape such as (1, 3, 224, 224), or a tuple or dictionary of "
            f"them, not {type(example_input).__name__}. For an image, also pass preprocessing=, such as "
            '"pytorch-imagenet".'
        )
    return Example((converted,))


def _is_shape(value: object) -> bool:
    return (
        isinstance(value, tuple | list)
        and len(value) > 0
        and all(isinstance(size, Integral) and not isinstance(size, bool) for size in value)
    )


def _convert_array(value: Any) -> Array:
    if hasattr(value, "detach"):  # a PyTorch tensor; NumPy lacks some of its floating-point types
        value = value.detach().cpu()
        value = value.float() if value.is_floating_point() and value.itemsize < 4 else value
    elif not hasattr(value, "dtype"):
        return value
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise CaffeLabError(f"example_input has an array of {array.dtype}. Give real numbers or booleans.")
    return array
