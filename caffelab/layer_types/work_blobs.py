"""The blobs that a pycaffe-style Layer works on."""

import operator
from copy import deepcopy
from math import prod
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Array, Shape, validate_shape
from ..backends.device import CPU, current_device, to_host
from ..backends.host_memory import is_on_gpu
from ..backends.protocol import Device
from ..errors import CaffeLabError
from ..formats.tensors import unwrap_tensor


def parse_shape_arguments(sizes: tuple[Any, ...]) -> Shape:
    """Return the shape that the arguments of a blob's `reshape` give: the sizes, or one sequence of them."""
    try:
        return tuple(map(operator.index, sizes[0] if sizes and hasattr(sizes[0], "__len__") else sizes))
    except TypeError:
        raise CaffeLabError(
            f"A shape is whole numbers, such as (1, 3, 224, 224), not {sizes}. Divide with //."
        ) from None


class SyncedArray:
    """An array with a copy on each device that requests it. As in Caffe, the copy requested last is authoritative."""

    def __init__(self, shape: Shape, dtype: Any) -> None:
        self.shape, self.dtype = shape, np.dtype(dtype)
        self._arrays: dict[Device, Array] = {}
        self._head: Device | None = None  # the device of the authoritative copy; None until one is allocated

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """The default method is several times slower, and a gradient check forks a layer for each pass."""
        other = type(self)(self.shape, self.dtype)
        other._arrays, other._head = {device: deepcopy(x, memo) for device, x in self._arrays.items()}, self._head
        return other

    def get_array(self, device: Device) -> Array:
        if (head := self._head) is not device:
            if head is None:
                self._move_head(device)
            else:
                self.write(self._arrays[head], device)
        return self._arrays[device]

    def write(self, values: Any, device: Device) -> None:
        values = unwrap_tensor(values)
        if device is CPU:
            self._move_head(CPU)[...] = to_host(values)
        elif is_on_gpu(values) or np.ndim(values):
            source = values if is_on_gpu(values) else np.asarray(values)
            self._move_head(device)[...] = device.copy_to_device(source, self.dtype)
        else:
            self._move_head(device).fill(values)

    def reshape(self, shape: Shape) -> None:
        """Keep the leading elements if `shape` has no more than the present shape, and otherwise reset to zeros."""
        element_count = prod(shape)
        if element_count > prod(self.shape):
            self._arrays, self._head = {}, None
        self._arrays = {device: x.reshape(-1)[:element_count].reshape(shape) for device, x in self._arrays.items()}
        self.shape = shape

    def _move_head(self, device: Device) -> Array:
        if device not in self._arrays:
            self._arrays[device] = device.xp.zeros(self.shape, self.dtype)
        self._head = device
        return self._arrays[device]


def _get_running_gpu() -> Device:
    if (device := current_device.get()) is CPU:
        raise CaffeLabError("`gpu_data` and `gpu_diff` are for `forward_gpu` and `backward_gpu`. Use `data` or `diff`.")
    return device


class WorkBlob:
    """The blob that a Layer's methods receive. The adapter loads and reads its arrays around each call."""

    def __init__(self, shape: Shape | None, dtype: Any = np.float32) -> None:
        self.has_shape = shape is not None
        self._data, self._diff = (SyncedArray((0,) if shape is None else shape, dtype) for _ in range(2))
        self.is_diff_accessed = False  # set when the layer uses `diff` or `gpu_diff`, and reset by the adapter
        self.clears_diff_on_access = False

    data = property(lambda self: self._data.get_array(CPU), lambda self, values: self._data.write(values, CPU))
    diff = property(
        lambda self: self._access_diff().get_array(CPU), lambda self, values: self._access_diff().write(values, CPU)
    )
    gpu_data = property(
        lambda self: self._data.get_array(_get_running_gpu()),
        lambda self, values: self._data.write(values, _get_running_gpu()),
    )
    gpu_diff = property(
        lambda self: self._access_diff().get_array(_get_running_gpu()),
        lambda self, values: self._access_diff().write(values, _get_running_gpu()),
    )
    shape = property(lambda self: self._data.shape)
    count = property(lambda self: prod(self.shape))
    num = property(lambda self: (*self.shape, 1)[0])
    channels = property(lambda self: (*self.shape, 1, 1)[1])
    height = property(lambda self: (*self.shape, 1, 1, 1)[2])
    width = property(lambda self: (*self.shape, 1, 1, 1, 1)[3])

    def reshape(self, *sizes: Any) -> None:
        if (shape := validate_shape(parse_shape_arguments(sizes), "a blob")) != self.shape:
            if prod(shape) == self.count:
                self._data.reshape(shape)
            else:
                self._data = SyncedArray(shape, self._data.dtype)
            self._diff.reshape(shape)
        self.has_shape = True

    # The adapter's interface, on the device that the layer is running on.
    def load_data(self, values: ArrayLike) -> None:
        self.reshape(np.shape(values))
        self._data.write(values, current_device.get())

    def load_diff(self, values: ArrayLike) -> None:
        self._diff.write(values, current_device.get())

    def read_data(self) -> Array:
        return self._data.get_array(current_device.get())

    def read_diff(self) -> Array:
        return self._diff.get_array(current_device.get())

    def _access_diff(self) -> SyncedArray:
        if self.clears_diff_on_access:
            self.load_diff(0)
        self.is_diff_accessed, self.clears_diff_on_access = True, False
        return self._diff


class BlobVec(list[WorkBlob]):
    """The type of `Layer.blobs`."""

    dtype: Any = np.float32

    def add_blob(self, *shape: int) -> None:
        self.append(WorkBlob(None, self.dtype))
        self[-1].reshape(*shape)


class RawBlobVec(list[WorkBlob]):
    """The type of the `bottom` and `top` arguments."""


class BoolVec(list[bool]):
    """The type of the `propagate_down` argument."""
