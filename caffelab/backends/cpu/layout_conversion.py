"""Copies between the kernels' strided tensors and contiguous arrays, optionally through the fused operation."""

from dataclasses import dataclass
from functools import lru_cache
from math import prod

import numpy as np

from ...arrays import Array, Shape
from ..host_memory import get_address
from ..memory import ArrayView, BufferOffset, TensorView, merge_copy_axes
from ..operands import Formula, KernelInput, KernelOutput
from ..protocol import HostFusedEvaluator
from .scheduler import run_scheduler
from .strided_program import CpuStridedProgram
from .transposition import match_transposition

_MAX_NUMPY_COPY_SIZE = 4096  # elements. A larger transposition is faster in a kernel.
_MIN_PARALLEL_SIZE = 1 << 14  # elements. A smaller array takes little of the cache, and one thread copies it.
_SOURCE, _DESTINATION, _COEFFICIENTS, _GATE = map(BufferOffset, range(4))
_FLOAT32 = np.dtype(np.float32)


@dataclass(frozen=True)
class FusedEvaluator(HostFusedEvaluator):
    activation: int
    clip_max: float | None  # not NaN, which would equal no key of the programs' cache
    formula: Formula | None
    channel_axis: int

    def __call__(self, x: Array, coefficients: Array, gate: Array | None = None, out: Array | None = None) -> Array:
        is_streamed = out is not None and out.size >= _MIN_PARALLEL_SIZE
        out = np.empty(x.shape, np.float32) if out is None else out
        gate = None if gate is None else np.ascontiguousarray(gate)
        program = _build_fused_program(x.shape, x.strides, self, is_streamed, gate is not None)
        gate_address = 0 if gate is None else get_address(gate)
        program.run(np.array([get_address(x), get_address(out), get_address(coefficients), gate_address, 0]))
        return out


def copy_into(out: Array, values: Array, is_streamed: bool = False) -> None:
    """Copy `values` into `out`. To or from channels-last, this is several times as fast as `np.copyto`.

    `is_streamed` is for an `out` that is not in the cache, and that no kernel reads next.
    """
    is_float32 = values.size > _MAX_NUMPY_COPY_SIZE and values.dtype == _FLOAT32 == out.dtype
    if is_float32 and values.shape == out.shape and values.flags.aligned and out.flags.aligned:
        # A net that runs no kernel must not wait for one to be compiled.
        is_streamed = is_streamed and values.size >= _MIN_PARALLEL_SIZE and bool(run_scheduler.overloads)
        _run_copy(_build_copy_program(values.shape, values.strides, out.strides, is_streamed, is_streamed), out, values)
    else:
        np.copyto(out, values)


def copy_in_parallel(out: Array, values: Array) -> None:
    """Copy `values` into the aligned float32 array `out` of the same shape, on the kernels' threads if it is large."""
    program = None
    if values.size >= _MIN_PARALLEL_SIZE:
        values = values.astype(np.float32, copy=not values.flags.aligned)
        program = _build_copy_program(values.shape, values.strides, out.strides, True, False)
    _run_copy(program, out, values)


def _run_copy(program: CpuStridedProgram | None, out: Array, values: Array) -> None:
    if program:
        program.run(np.array([get_address(values), get_address(out), 0]))
    else:
        np.copyto(out, values)


def _create_view(start: BufferOffset, shape: Shape, byte_strides: Shape) -> ArrayView:
    return ArrayView(start, shape, tuple([stride // 4 for stride in byte_strides]))


@lru_cache(1024)
def _build_copy_program(
    shape: Shape, source_strides: Shape, target_strides: Shape, is_required: bool, is_non_temporal: bool
) -> CpuStridedProgram | None:
    """Return the program for a copy between arrays with these strides in bytes.

    Unless it `is_required`, return None for any copy but a transposition, since NumPy is as fast on one thread.
    """
    source, target = _create_view(_SOURCE, shape, source_strides), _create_view(_DESTINATION, shape, target_strides)
    if not is_required and not match_transposition(*merge_copy_axes(source, target)):
        return None
    program = CpuStridedProgram()
    program.copy_strided(source, target, is_non_temporal=is_non_temporal)
    return program


@lru_cache(1024)
def _build_fused_program(
    shape: Shape, strides: Shape, evaluator: FusedEvaluator, is_streamed: bool, has_gate: bool
) -> CpuStridedProgram:
    axis, program = evaluator.channel_axis % len(shape), CpuStridedProgram()
    matrix = _create_view(_SOURCE, shape, strides).as_tensor(axis)
    assert matrix
    channels, area = shape[axis], prod(shape[axis + 1 :])
    tensor = matrix._replace(shape=(prod(shape[:axis]), channels, area, 1))
    clip_max = np.nan if evaluator.clip_max is None else evaluator.clip_max
    x = KernelInput(tensor, _COEFFICIENTS, channels, evaluator.activation, clip_max, evaluator.formula)
    if has_gate:
        x = x._replace(gate=TensorView(_GATE, (tensor.shape[0], channels, 1, 1), channels))
    if area > 1:
        program.copy_to_nchw(x, _DESTINATION, is_non_temporal=is_streamed)
    else:
        program.copy(x, KernelOutput(TensorView(_DESTINATION, tensor.shape, channels)))
    return program
