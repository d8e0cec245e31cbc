"""Making one GPU current, translating its errors, and compiling and feeding its kernels."""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ...arrays import Array
from ...errors import CaffeLabError
from ..memory import ArrayView
from .kernels import Kernel

CPU_ADVICE = 'or continue on the CPU with net.device = "cpu"'


class _DeviceStack(threading.local):
    def __init__(self) -> None:
        self.device_ids: list[int] = []  # those that were current before each `with`


class GpuContext:
    """The part of `Gpu` that kernel launches need."""

    def __init__(self, cupy: Any, device_id: int, allows_tf32: Callable[[], bool]) -> None:
        self.xp, self.device_id, self.allows_tf32 = cupy, device_id, allows_tf32
        self.properties = cupy.cuda.runtime.getDeviceProperties(device_id)
        self.sm_count: int = self.properties["multiProcessorCount"]
        self.launch_lock = threading.Lock()
        self.transferred_bytes = 0
        self._kernels: dict[Kernel, Any] = {}
        self._stack = _DeviceStack()

    def __enter__(self) -> None:
        runtime = self.xp.cuda.runtime
        if (previous_id := runtime.getDevice()) != self.device_id:
            runtime.setDevice(self.device_id)
        self._stack.device_ids.append(previous_id)

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object, /) -> None:
        cuda = self.xp.cuda
        if (previous_id := self._stack.device_ids.pop()) != self.device_id:
            cuda.runtime.setDevice(previous_id)
        if error is None:
            return
        is_cuda_error = isinstance(error, cuda.runtime.CUDARuntimeError | cuda.driver.CUDADriverError)
        if isinstance(error, cuda.memory.OutOfMemoryError) or (is_cuda_error and "out of memory" in str(error)):
            raise CaffeLabError(
                f"{self.describe()} has too little memory. {error} Use a smaller batch or input, {CPU_ADVICE}."
            ) from None
        if isinstance(error, cuda.compiler.CompileException):
            raise CaffeLabError(f"a CUDA kernel does not compile. The compiler says:\n{error}") from error
        if is_cuda_error:
            raise CaffeLabError(
                f"{self.describe()} failed ({error}). After a kernel's illegal access it stays unusable, and its blobs "
                f"and the weights trained on it are lost. Restart Python, {CPU_ADVICE} and a new input."
            ) from error

    def describe(self) -> str:
        return f"GPU {self.device_id} ({self.properties['name'].decode()})"

    def compile_kernel(self, kernel: Kernel) -> Any:
        """Return the `cupy.RawKernel`, compiled on first use. CuPy caches the machine code on disk."""
        if (compiled := self._kernels.get(kernel)) is None:
            compiled = self.xp.RawKernel(kernel.get_source(), kernel.name, ("--std=c++17",))
            compiled.compile()
            self._kernels[kernel] = compiled
        return compiled

    def allocate(self, count: int, dtype: DTypeLike = np.float32) -> Array:
        return self.xp.empty(count, dtype)

    def view_tensor(self, view: ArrayView, buffer: Any, /) -> Array:
        strides = tuple(4 * stride for stride in view.strides)
        return self.xp.ndarray(view.shape, np.float32, buffer.data + 4 * view.start.offset, strides)

    def get_address(self, array: Any, /) -> int:
        return array.data.ptr // 4

    def download(self, array: Any, /) -> Array:
        with self:
            self.transferred_bytes += array.nbytes
            return array.get()
