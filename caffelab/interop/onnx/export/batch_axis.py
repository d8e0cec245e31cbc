"""Making the batch size symbolic, by comparing the graphs for two batch sizes."""

from contextlib import suppress

import numpy as np

from ....arrays import Array
from ....errors import CaffeLabError
from ....graph.node import Value
from .conversion import ConvertedGraph, Subnet, convert_subnet
from .writer import OnnxGraph

type SymbolicShape = list[int | str | None]


def generalize_batch(subnet: Subnet, converted: ConvertedGraph) -> dict[Value, SymbolicShape]:
    """Leave the batch size open in the Reshapes of `converted`, if nothing else depends on it.

    Return the shapes to declare for the inputs and outputs. The batch is axis 0 of the first input, and of each
    input that has as many samples.
    """
    shapes = doubled_shapes = converted.shapes
    batch_size = next((shapes[value][0] for value in subnet.inputs if shapes[value]), 0)
    input_shapes = {
        value: (2 * batch_size, *shapes[value][1:]) if shapes[value][:1] == (batch_size,) else shapes[value]
        for value in subnet.graph.inputs
        if value in shapes
    }
    with suppress(CaffeLabError):  # The net accepts no other batch size.
        doubled = convert_subnet(subnet, input_shapes)
        if (targets := _merge_reshape_targets(converted.graph, doubled.graph)) is not None:
            converted.graph.constants.update(targets)
            doubled_shapes = doubled.shapes
    has_data_dependent_shapes = any(node.layer.may_reshape for node in subnet.nodes)

    def get_dimension(value: Value, size: int, doubled_size: int) -> int | str | None:
        if size == doubled_size:
            return size
        is_batch = (size, doubled_size) == (batch_size, 2 * batch_size)
        return "batch" if is_batch and (value.producer.is_input or not has_data_dependent_shapes) else None

    return {
        value: [get_dimension(value, *sizes) for sizes in zip(shapes[value], doubled_shapes[value])]
        for value in subnet.inputs + subnet.outputs
    }


def _merge_reshape_targets(first: OnnxGraph, second: OnnxGraph) -> dict[str, Array] | None:
    """Return the Reshape targets that fit both graphs, or None if they differ in more than one size of each."""
    if first.nodes != second.nodes or first.constants.keys() != second.constants.keys():
        return None
    targets = {}
    for name in first.constants.keys() - first.parameter_names.values():
        values, other = first.constants[name], second.constants[name]
        if not np.array_equal(values, other, equal_nan=True):
            if name not in first.reshape_targets or values.shape != other.shape or (values != other).sum() > 1:
                return None
            targets[name] = np.where(values == other, values, -1)
    return targets
