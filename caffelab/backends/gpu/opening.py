"""Opening a GPU, with an error that names the cause if that fails."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

from ...errors import CaffeLabError
from ..protocol import DeviceLookup
from .device import Gpu

_INSTALL_COMMAND = 'pip install "cupy-cuda13x[ctk]" (or cupy-cuda12x[ctk], if nvidia-smi shows CUDA 12)'
_CPU_ADVICE = 'To run on the CPU, use caffe.set_mode_cpu() or net.device = "cpu".'


def count_devices() -> int:
    cupy = _import_cupy()
    try:
        return cupy.cuda.runtime.getDeviceCount()
    except (RuntimeError, OSError) as error:
        raise CaffeLabError(
            f"CuPy finds no GPU ({error}). It needs an NVIDIA card, and a driver for its own version of CUDA: see "
            f"whether nvidia-smi runs, and whether CUDA_VISIBLE_DEVICES hides the card. {_CPU_ADVICE}"
        ) from None


def open_gpu(device_id: int, get_array_device: DeviceLookup, allows_tf32: Callable[[], bool]) -> Gpu:
    if device_id >= (count := count_devices()):
        raise CaffeLabError(
            f"There is no GPU {device_id}: this machine has {count}, counted from 0. "
            f"Choose one with caffe.set_device. {_CPU_ADVICE}"
        )
    cupy = _import_cupy()
    try:
        with cupy.cuda.Device(device_id):
            # CuPy loads the compiler and cuBLAS on first use, so a missing library must fail here and not in a pass.
            ones = cupy.ones((2, 2), cupy.float32)
            (ones @ ones).get()
            return Gpu(cupy, device_id, get_array_device, allows_tf32)
    except Exception as error:
        raise CaffeLabError(
            f"GPU {device_id} cannot be used ({type(error).__name__}: {error}). "
            "If it is full, stop the other processes on it. "
            f"If a CUDA library is missing, run {_INSTALL_COMMAND}. {_CPU_ADVICE}"
        ) from None


def _import_cupy() -> Any:
    try:
        cupy = import_module("cupy")
    except ImportError as error:
        cause = "is not installed" if error.name == "cupy" else f"does not load ({error})"
        raise CaffeLabError(f"The GPU needs CuPy, which {cause}. Run {_INSTALL_COMMAND}. {_CPU_ADVICE}") from None
    if int(cupy.__version__.partition(".")[0]) < 14:
        raise CaffeLabError(f"The GPU needs CuPy 14 or later, not {cupy.__version__}. Upgrade it. {_CPU_ADVICE}")
    return cupy
