"""Guarding the sizes that a trace holds as constants, so that another size is an error and not a wrong result.

The layers run beside their source at another batch size, and at another sample size. A size at which either one
fails needs no guard.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

import numpy as np

from ..arrays import Array, Shape
from ..layer_types.base import require
from ..machine import check_array
from .builder import NetBuilder
from .operands import Tensor
from .source import ModelSource
from .verification import compute_outputs, get_magnitude, replace_constant_inputs

FIXED_BATCH, FIXED_SIZE = "FixedBatch", "FixedSize"
_TOLERANCE = 3e-3  # relative to an output's largest magnitude
_MAX_DIFFERENT_FRACTION = 0.01  # Rounding can break a tie differently.
_SIZE_STEP = 32  # the total stride of most nets

type Shapes = Mapping[str, Shape]


def find_guard_types(builder: NetBuilder, source: ModelSource, inputs: Mapping[str, Array]) -> list[str]:
    """Return the types of the guards that the layers in `builder` need. They were traced for `inputs`."""
    shapes = {name: array.shape for name, array in inputs.items()}
    if not builder.may_hold_sizes or not (first := next(filter(None, shapes.values()), ())):
        return []
    inputs = {**inputs, **replace_constant_inputs(inputs)}
    candidates = {
        FIXED_BATCH: [_resize_axes(shapes, first, {0: 3 if first[0] == 2 else 2})],
        FIXED_SIZE: [_resize_axes(shapes, first, sizes) for sizes in _iterate_sample_sizes(first)],
    }
    types = [type for type, others in candidates.items() if _has_other_results(builder, source, inputs, others)]
    # Results that differ at the example's size too are random, or dominated by rounding.
    return types if types and not _has_other_results(builder, source, inputs, [shapes]) else []


def add_guard(builder: NetBuilder, type: str) -> None:
    """Make the consumers of the first input that has a batch axis read it through a layer of `type`."""
    x = next(tensor for tensor in builder.inputs.values() if tensor.shape)
    settings = {"axis": 0, "size": x.shape[0]} if type == FIXED_BATCH else {"dim": x.shape[1:]}
    guard = builder.to_tensor(builder.add_layer(type, [x], settings))
    builder.layers.pop()
    for record in builder.layers:
        record.bottoms = [guard if bottom is x else bottom for bottom in record.bottoms]
    builder.layers.insert(builder.layers.index(x.producer) + 1, guard.producer)


def _iterate_sample_sizes(shape: Shape) -> Iterator[dict[int, int]]:
    """Yield new sizes by axis, for a channels-first input, a channels-last one and a sequence of indices."""
    rank = len(shape)
    for axes in filter(None, (range(2, rank), range(1, rank - 1), range(1, rank) if rank == 2 else ())):
        for remainder in (1, 0):
            yield {axis: shape[axis] + min(shape[axis], _SIZE_STEP) + remainder for axis in axes}
        # Strided layers may absorb this change, where they reject a larger one.
        yield {axis: max(shape[axis] - 1, 1) for axis in axes}


def _resize_axes(shapes: Shapes, first: Shape, sizes: Mapping[int, int]) -> Shapes:
    """Return `shapes`, with `sizes` in each one that equals `first` on those axes."""
    return {
        name: tuple(sizes.get(axis, size) for axis, size in enumerate(shape))
        if all(shape[axis : axis + 1] == (first[axis],) for axis in sizes)
        else shape
        for name, shape in shapes.items()
    }


def _has_other_results(
    builder: NetBuilder, source: ModelSource, inputs: Mapping[str, Array], candidates: Iterable[Shapes]
) -> bool:
    """Return whether the layers and `source` disagree, for the first of `candidates` that both can run."""
    for shapes in candidates:
        with suppress(Exception):  # The model's own code may raise anything.
            _check_shapes(builder, shapes)
            arrays = {name: _resize_array(inputs[name], shape) for name, shape in shapes.items()}
            expected = source.run_resized(arrays)
            actual = compute_outputs(builder, arrays)
            return len(actual) != len(expected) or not all(map(_are_close, actual, expected))
    return False


def _check_shapes(builder: NetBuilder, input_shapes: Shapes) -> None:
    """Raise CaffeLabError unless the layers and their weights fit `input_shapes`."""
    shapes: dict[Tensor, Shape] = {x: input_shapes[name] for name, x in builder.inputs.items()}
    for record in builder.layers:
        if shapes.keys().isdisjoint(record.tops):
            bottoms, traced = [shapes[x] for x in record.bottoms], [x.shape for x in record.bottoms]
            shapes.update(zip(record.tops, map(tuple, record.layer.top_shapes(bottoms))))
            parameters = [[p.shape for p in record.layer.parameters(x)] for x in (bottoms, traced) if record.weights]
            require(parameters[:1] == parameters[1:], "its weights do not fit.")
        for top in record.tops:
            check_array(shapes[top], top.dtype, "its top")


def _resize_array(array: Array, shape: Shape) -> Array:
    """Return the elements of `array` repeated to fill `shape`. Repeated floats are shifted, so that samples differ."""
    if array.dtype.kind == "f":
        return np.resize(np.append(array, array.ravel()[:1]), shape)
    return array[np.ix_(*(np.arange(new) % old for old, new in zip(array.shape, shape)))]


def _are_close(actual: Array, expected: Array) -> bool:
    """The shapes may differ in axes of size 1 and in how the batch is merged, as after `squeeze()` on one sample."""
    if actual.size != np.size(expected):
        return False
    first, second = (np.asarray(x, float).ravel() for x in (actual, expected))
    is_close = np.isclose(first, second, 0, _TOLERANCE * get_magnitude(second), equal_nan=True)
    return int(np.count_nonzero(~is_close)) <= _MAX_DIFFERENT_FRACTION * actual.size
