"""Running a rule's kernels on host arrays, outside any pass, to compute a top that was not stored."""

from collections.abc import Callable
from math import prod

import numpy as np

from ...arrays import Array, Shape
from ...backends.memory import ArrayView, BufferOffset
from ...backends.protocol import Device, Program


class KernelEvaluator:
    """Returns the array of `shape` that `emit(program, *bottoms, top)` writes, which gets each as an `ArrayView`.

    With `accepts_strides`, a bottom is used in place if one of its last two axes is contiguous. Otherwise all must be.
    """

    def __init__(self, device: Device, emit: Callable[..., None], shape: Shape, accepts_strides: bool) -> None:
        self._device, self._emit, self._shape, self._accepts_strides = device, emit, shape, accepts_strides
        self._programs: dict[tuple[Shape, ...], Program] = {}  # by the arrays' strides

    def __call__(self, *bottoms: Array) -> Array:
        device = self._device
        arrays = [x if self._is_usable(x) else x.copy() for x in bottoms]
        arrays.append(device.allocate(prod(self._shape)).reshape(self._shape))
        key = tuple([array.strides for array in arrays])
        if key not in self._programs:
            program = device.create_program()
            self._emit(program, *map(_create_view, range(len(arrays)), arrays))
            self._programs[key] = program
        self._programs[key].run(np.array([*map(device.get_address, arrays), 0]))
        return arrays[-1]

    def _is_usable(self, x: Array) -> bool:
        return x.flags.aligned and (x.itemsize in x.strides[-2:] if self._accepts_strides else x.flags.c_contiguous)


def _create_view(buffer: int, array: Array) -> ArrayView:
    return ArrayView(BufferOffset(buffer), array.shape, tuple(stride // array.itemsize for stride in array.strides))
