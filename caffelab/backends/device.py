"""Device selection: pycaffe's mode switches, and finding the device that holds an array.

An array stays on the device that created it until another device needs it, so changing device copies nothing at first.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from contextvars import ContextVar
from functools import cache
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from ..arrays import Array
from ..errors import CaffeLabError
from .cpu.device import CpuDevice
from .host_memory import is_on_gpu
from .protocol import Device

if TYPE_CHECKING:  # The GPU backend is imported on first use.
    from .gpu.device import Gpu

_DLPACK_CUDA = 2  # kDLCUDA


@cache
def get_gpu(device_id: int) -> "Gpu":
    """Return the GPU with index `device_id`. Raise CaffeLabError if it cannot be used."""
    from .gpu.opening import open_gpu

    return open_gpu(device_id, get_array_device, lambda: mode.tf32)


def get_array_device(array: Any) -> Device:
    """Return the device that holds `array`."""
    return get_gpu(array.device.id) if is_on_gpu(array) else CPU


CPU: Device = CpuDevice(get_array_device)
current_device = ContextVar("current_device", default=CPU)  # holds the arrays of the layer that is running


class mode:
    """The process-wide settings. A net uses `device` unless it was given its own."""

    device = CPU
    device_id = 0
    tf32 = False


def set_mode_cpu() -> None:
    """Run all nets on the CPU, including existing ones. A net that was given a device keeps it."""
    mode.device = CPU


def set_mode_gpu() -> None:
    """Run all nets on the GPU, including existing ones. A net that was given a device keeps it."""
    mode.device = get_gpu(mode.device_id)


def set_device(device_id: int) -> None:
    """Select the GPU with index `device_id`. If the machine has no GPU, the error is deferred to `set_mode_gpu`."""
    from .gpu.opening import count_devices

    if not isinstance(device_id, Integral) or device_id < 0:
        raise CaffeLabError(f"set_device takes a GPU's number, counted from 0, not {device_id!r}.")
    device_count = 0
    with suppress(CaffeLabError):
        device_count = count_devices()
    if device_count:
        device = get_gpu(int(device_id))
        device.xp.cuda.Device(int(device_id)).use()  # for the caller's own CuPy arrays
        mode.device = CPU if mode.device is CPU else device
    mode.device_id = int(device_id)


def set_tf32(allowed: bool) -> None:
    """If `allowed`, GPU convolutions round their operands to 10 bits of mantissa and use the tensor cores."""
    if not isinstance(allowed, bool):
        raise CaffeLabError(f"set_tf32 takes True or False, not {allowed!r}.")
    mode.tf32 = allowed


def parse_device(name: str) -> Device:
    """Return the device for `name`, which is "cpu", "gpu" or "gpu:<index>"."""
    if not isinstance(name, str) or not (match := re.fullmatch(r"cpu|gpu(?::(\d{1,6}))?", name.lower())):
        raise CaffeLabError(f'The device must be "cpu", "gpu" or a numbered one such as "gpu:1", not {name!r}.')
    return CPU if match[0] == "cpu" else get_gpu(int(match[1] or mode.device_id))


def as_array(values: Any) -> Array:
    """Return `values` as a NumPy array or, with no copy, as a CuPy array if they are a CUDA tensor of any library."""
    if is_on_gpu(values):
        return values
    if hasattr(values, "__dlpack_device__") and (location := values.__dlpack_device__())[0] == _DLPACK_CUDA:
        with (device := get_gpu(location[1])):
            # PyTorch exports no tensor that requires a gradient.
            return device.xp.from_dlpack(values.detach() if hasattr(values, "detach") else values)
    return np.asarray(values)


def select_device(arrays: Sequence[Array]) -> Device:
    """Return the device on which to combine `arrays`: the first GPU that holds one of them, or else the CPU."""
    return next(
        (get_array_device(array) for array in arrays if type(array) is not np.ndarray and is_on_gpu(array)), CPU
    )


def to_host(array: Array) -> Array:
    """Return `array` if it is on the host, or else a new NumPy copy of it."""
    return get_array_device(array).download(array) if is_on_gpu(array) else array
