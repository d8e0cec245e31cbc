"""The CPU's implementation of `Device`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ...arrays import Array
from ...machine import check_memory
from .. import host_memory
from ..elementwise import ElementwiseCall
from ..memory import ArrayView
from ..operands import Formula
from ..protocol import Device, DeviceLookup, PackedWeights
from . import blocking, layout_conversion, packing
from .strided_program import CpuStridedProgram


class CpuDevice(Device):
    """`get_array_device` finds the device that can download an array."""

    name = "cpu"
    xp: Any = np
    transferred_bytes = 0
    packing = packing
    algorithms = blocking
    has_strided_kernels = True
    view_tensor = staticmethod(ArrayView.as_numpy)
    get_address = staticmethod(host_memory.get_address)

    def __init__(self, get_array_device: DeviceLookup) -> None:
        self._get_array_device = get_array_device

    def __enter__(self) -> None:
        pass

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        pass

    def describe(self) -> str:
        return "CPU"

    def create_program(self) -> CpuStridedProgram:
        return CpuStridedProgram()

    def create_fused_evaluator(
        self, activation: int, clip_max: float, formula: Formula | None, channel_axis: int
    ) -> layout_conversion.FusedEvaluator:
        bound = None if np.isnan(clip_max) else clip_max
        return layout_conversion.FusedEvaluator(activation, bound, formula, channel_axis)

    def check_memory(self, size: int, description: str) -> None:
        check_memory(size, description, is_total=True)

    def allocate(self, count: int, dtype: DTypeLike = np.float32) -> Array:
        return host_memory.allocate_aligned(count, dtype)

    def to_device(self, array: Array) -> Array:
        return array if type(array) is np.ndarray else self._get_array_device(array).download_cached(array)

    def copy_to_device(self, array: Array, dtype: np.dtype) -> Array:
        return self._get_array_device(array).download(array).astype(dtype, casting="same_kind")

    def download(self, array: Array) -> Array:
        return array

    def download_cached(self, array: Array) -> Array:
        return array

    def clear_copy_cache(self, uploads: bool = True) -> None:
        """Do nothing: each GPU caches its own copies."""

    def copy_into(self, destination: Array, values: Array, is_streamed: bool = False) -> None:
        layout_conversion.copy_into(destination, self.to_device(values), is_streamed)

    def prepare_constants(self, sources: Sequence[PackedWeights]) -> list[Array]:
        return [np.require(array, np.float32, ["C", "A"]) for array in sources]

    def map_elementwise(self, calls: Sequence[ElementwiseCall]) -> list[Any]:
        return [call.function(*call.arrays, *call.scalars) for call in calls]

    def synchronize(self) -> None:
        """Do nothing: CPU kernels run synchronously."""
