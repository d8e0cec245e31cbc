"""Applying elementwise functions to many arrays, with one launch for each distinct function.

A training step updates and repacks hundreds of small parameters. A launch for each would take longer than the step.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

from ...arrays import Array, Shape
from ..elementwise import ElementwiseCall
from .context import GpuContext
from .kernels import FOREACH_BLOCK_SIZE, THREADS, get_foreach_kernel
from .tracing import Trace, trace_function

_MAX_STRIDED_AXES = 4
_ALIGNMENT = 4  # elements; kernels read constants as float4


def map_elementwise(gpu: GpuContext, calls: Sequence[ElementwiseCall]) -> list[Array]:
    """Return the result of each call. All arrays must be on `gpu`."""
    traces = [trace_function(call.function, len(call.arrays), len(call.scalars)) for call in calls]
    groups = defaultdict(list)
    for index, (call, trace) in enumerate(zip(calls, traces)):
        groups[trace.statements, len(call.arrays)].append(index)
    results: dict[int, Array] = {}
    for indices in groups.values():
        launch = _Launch(gpu, [calls[index] for index in indices], [traces[index] for index in indices], 0)
        results.update(zip(indices, launch.results))
    return [results[index] for index in range(len(calls))]


def map_and_sum(gpu: GpuContext, calls: Sequence[ElementwiseCall], summed_count: int) -> tuple[list[Array], Array]:
    """Run calls of one function, whose last `summed_count` outputs are summed and not stored.

    Return the stored results, and a float64 NumPy array with a row of sums for each call.
    """
    trace = trace_function(calls[0].function, len(calls[0].arrays), len(calls[0].scalars))
    launch = _Launch(gpu, calls, [trace] * len(calls), summed_count)
    return launch.results, np.add.reduceat(gpu.download(launch.block_sums), launch.first_blocks)


class _Launch:
    """Construction launches the kernel. The results are views of one allocation."""

    def __init__(
        self, gpu: GpuContext, calls: Sequence[ElementwiseCall], traces: list[Trace], summed_count: int
    ) -> None:
        xp, dtype, stored_count = gpu.xp, calls[0].arrays[0].dtype, traces[0].output_count - summed_count
        rows, outputs, operands, block_count, output_size = [], [], [], 0, 0
        with gpu:
            for _, (first, *others), _, row_length, row_padding in calls:
                first = first if first.ndim <= _MAX_STRIDED_AXES else _make_contiguous(xp, first)
                arrays: list[Any] = [first, *[_make_contiguous(xp, array) for array in others]]
                operands.append(arrays)  # A temporary copy must live until the launch.
                layout = _get_layout(first.shape, first.strides, dtype.itemsize)
                addresses, sizes = [array.data.ptr for array in arrays], [array.size for array in arrays]
                rows.append([block_count, output_size, *layout, row_length, row_padding, *addresses, *sizes])
                padded_size = sizes[0] + sizes[0] // row_length * row_padding
                outputs.append((output_size, (padded_size,) if row_padding else (stored_count, *first.shape)))
                output_size += -(-stored_count * padded_size // _ALIGNMENT) * _ALIGNMENT
                block_count += -(-sizes[0] // FOREACH_BLOCK_SIZE) or 1
            # The trailing zero keeps the C array from being empty.
            scalars = np.array([(*call.scalars, *trace.constants, 0) for call, trace in zip(calls, traces)], np.float64)
            table = np.hstack([np.array(rows, np.int64), scalars.view(np.int64)])
            device_table = xp.empty(table.shape, np.int64)
            device_table.set(table)
            output = (xp.zeros if any(call.row_padding for call in calls) else xp.empty)(output_size, dtype)
            self.block_sums, self.first_blocks = xp.empty((block_count, summed_count), np.float64), table[:, 0]
            counts = (len(calls[0].arrays), scalars.shape[1], stored_count, summed_count)
            kernel = gpu.compile_kernel(get_foreach_kernel(traces[0].statements, dtype, *counts))
            kernel((block_count,), (THREADS,), (device_table, np.int32(len(calls)), output, self.block_sums))
            memory, item_size = output.data, dtype.itemsize
            self.results = [xp.ndarray(shape, dtype, memory + offset * item_size) for offset, shape in outputs]


def _make_contiguous(xp: Any, array: Array) -> Any:
    return array if array.flags.c_contiguous else xp.ascontiguousarray(array)


@lru_cache(4096)
def _get_layout(shape: Shape, strides: Shape, item_size: int) -> Shape:
    """Return the fields `element_count`, `sizes` and `strides` of a `Call`. More than four axes must be contiguous."""
    if len(shape) > _MAX_STRIDED_AXES:
        shape, strides = (prod(shape),), (item_size,)
    missing_count = _MAX_STRIDED_AXES - len(shape)
    shape, strides = (*shape, *[1] * missing_count), (*strides, *[0] * missing_count)
    return prod(shape), *shape[1:], *(stride // item_size for stride in strides)
