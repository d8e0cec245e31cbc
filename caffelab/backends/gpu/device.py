"""The `Device` protocol for one GPU."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...arrays import Array, Shape
from ...errors import CaffeLabError
from ..elementwise import ElementwiseCall
from ..host_memory import is_on_gpu
from ..operands import Formula
from ..protocol import Device, DeviceLookup, PackedWeights
from ..window import Window
from . import columns, foreach, packing, tiling
from .context import CPU_ADVICE, GpuContext
from .program import FusedEvaluator, GpuProgram


class _CopyCache:
    """Holds a copy of each immutable array for as long as that array lives."""

    def __init__(self, copy_array: Callable[[Array], Array]) -> None:
        self._copy_array = copy_array
        self.entries: dict[int, tuple[weakref.ref[Array], Array]] = {}

    def get_copy(self, array: Array) -> Array:
        key, entries = id(array), self.entries
        if (entry := entries.get(key)) is None:
            entry = entries[key] = (weakref.ref(array, lambda _: entries.pop(key, None)), self._copy_array(array))
        return entry[1]


class Gpu(GpuContext, Device):
    packing = packing
    algorithms = tiling
    has_strided_kernels = False

    def __init__(
        self, cupy: Any, device_id: int, get_array_device: DeviceLookup, allows_tf32: Callable[[], bool]
    ) -> None:
        super().__init__(cupy, device_id, allows_tf32)
        self.name, self._get_array_device = f"gpu:{device_id}", get_array_device
        self._downloads, self._uploads = _CopyCache(self.download), _CopyCache(self._upload)
        self._write_tracking_class = _define_write_tracking_class(cupy)

    def create_program(self) -> GpuProgram:
        return GpuProgram(self)

    def create_fused_evaluator(
        self, activation: int, clip_max: float, formula: Formula | None, channel_axis: int
    ) -> FusedEvaluator:
        return FusedEvaluator(self, activation, clip_max)

    def check_memory(self, size: int, description: str, /) -> None:
        if size > (total := self.properties["totalGlobalMem"]):
            raise CaffeLabError(
                f"{description} would take {size / 1e9:.1f} GB, and {self.describe()} has {total / 1e9:.1f} GB. "
                f"Use a smaller batch or input, {CPU_ADVICE}."
            )

    def to_device(self, array: Array) -> Array:
        if not is_on_gpu(array):
            return self._uploads.get_copy(array)
        source = self._get_array_device(array)
        return array if source is self else self._uploads.get_copy(source.download_cached(array))

    def copy_to_device(self, array: Array, dtype: np.dtype) -> Array:
        if not np.can_cast(array.dtype, dtype, "same_kind"):
            raise TypeError(f"they are {array.dtype}")
        with self:
            if (source := self._get_array_device(array)) is self:
                return array.view(type=self.xp.ndarray).astype(dtype, order="C")
            self.transferred_bytes += array.size * dtype.itemsize
            # The copy blocks, since `array` may be pinned memory that its owner overwrites next.
            return self.xp.array(source.download(array), dtype, order="C", blocking=True)

    def download_cached(self, array: Array, /) -> Array:
        return self._downloads.get_copy(array)

    def clear_copy_cache(self, uploads: bool = True) -> None:
        self._downloads.entries.clear()
        if uploads:
            self._uploads.entries.clear()

    def copy_into(self, destination: Array, values: Array, /, is_streamed: bool = False) -> None:
        destination[...] = self.to_device(values)

    def allocate_mirror(self, shape: Shape, dtype: np.dtype, tracks_writes: bool) -> Array:
        """Return an uninitialised array for `blob.gpu_data` or `blob.gpu_diff`."""
        with self:
            return (self._write_tracking_class if tracks_writes else self.xp.ndarray)(shape, dtype)

    def prepare_constants(self, sources: Sequence[PackedWeights]) -> list[Array]:
        results = iter(self.map_elementwise([source for source in sources if isinstance(source, ElementwiseCall)]))
        return [
            next(results)
            if isinstance(source, ElementwiseCall)
            else self.xp.ascontiguousarray(source if is_on_gpu(source) else self._upload(source), np.float32)
            for source in sources
        ]

    def map_elementwise(self, calls: Sequence[ElementwiseCall]) -> list[Any]:
        return foreach.map_elementwise(self, calls)

    def map_and_sum(self, calls: Sequence[ElementwiseCall], summed_count: int) -> tuple[list[Array], Array]:
        return foreach.map_and_sum(self, calls, summed_count)

    def unfold(self, x: Array, window: Window, size: Shape, fill: float) -> Array:
        return columns.unfold(self, x, window, size, fill)

    def fold(self, matrix: Array, window: Window, size: Shape) -> Array:
        return columns.fold(self, matrix, window, size)

    def synchronize(self) -> None:
        with self:
            self.xp.cuda.get_current_stream().synchronize()

    def _upload(self, array: Array) -> Array:
        with self:
            if array.size and not any(array.strides):  # A broadcast constant stays one element.
                return self.xp.broadcast_to(self.xp.full((), array.flat[0], array.dtype), array.shape)
            self.transferred_bytes += array.nbytes
            return self.xp.array(array, order="C")


def _define_write_tracking_class(cupy: Any) -> type:
    class WriteTrackingArray(cupy.ndarray):
        """Records an assignment, even one of the values that the array already holds."""

        is_assigned = False

        def __setitem__(self, key: Any, values: Any) -> None:
            super().__setitem__(key, values)
            self._record_write()

        def fill(self, value: Any) -> None:
            super().fill(value)
            self._record_write()

        def _record_write(self) -> None:
            (self.base if isinstance(self.base, WriteTrackingArray) else self).is_assigned = True

    return WriteTrackingArray
