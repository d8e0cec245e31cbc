"""Tensors that may not have been computed yet.

A lazy tensor is immutable. It is an array on any device, a constant, or a deferred function of other lazy tensors,
which runs on the device of its inputs. So a late read still returns the result of the pass that created the tensor,
and a copy of a state copies no array.
"""

from collections import Counter, deque
from collections.abc import Callable
from functools import lru_cache

import numpy as np

from ..arrays import Array, Shape
from ..backends.device import CPU, select_device, to_host
from ..backends.host_memory import is_on_gpu
from ..backends.primitives import make_contiguous
from ..backends.protocol import HostFusedEvaluator


class ConstantTensor:
    """A tensor in which every element is `value`. A `dtype` of None means the net's."""

    __slots__ = ("dtype", "shape", "value")

    def __init__(self, shape: Shape, value: float, dtype: np.dtype | None = None) -> None:
        self.shape, self.value, self.dtype = shape, value, dtype


class DeferredTensor:
    """The result of `function(*inputs)`, computed when it is read. It has the net's dtype."""

    __slots__ = ("function", "inputs", "shape")
    dtype = None

    def __init__(self, shape: Shape, function: Callable[..., Array], inputs: "list[LazyTensor]") -> None:
        self.shape, self.function, self.inputs = shape, function, inputs


class DeferredInputsTensor(DeferredTensor):
    """A deferred tensor whose inputs, `get_inputs(*arguments)`, are deferred too, since most tensors are never read."""

    __slots__ = ("_arguments", "_get_inputs")

    def __init__(
        self,
        shape: Shape,
        function: Callable[..., Array],
        get_inputs: "Callable[..., list[LazyTensor]]",
        *arguments: object,
    ) -> None:
        self.shape, self.function, self._get_inputs, self._arguments = shape, function, get_inputs, arguments

    def __getattr__(self, name: str) -> "list[LazyTensor]":
        if name != "inputs":
            raise AttributeError(name)
        self.inputs = self._get_inputs(*self._arguments)
        return self.inputs


LazyTensor = Array | ConstantTensor | DeferredTensor
UNSHAPED = ConstantTensor((0,), 0.0)  # for an input that has no shape yet, and all that depends on it


@lru_cache(4096, typed=True)  # NumPy's float64 dtype equals None.
def get_constant(shape: Shape, value: float = 0.0, dtype: np.dtype | None = None) -> ConstantTensor:
    return ConstantTensor(shape, value, dtype)


def is_zero(tensor: LazyTensor) -> bool:
    """Return whether `tensor` is the constant 0. Arrays are not inspected."""
    return type(tensor) is ConstantTensor and tensor.value == 0


def is_placeholder(tensor: LazyTensor) -> bool:
    """Return whether `tensor` is the constant NaN, which marks a value that a failed pass did not compute."""
    return type(tensor) is ConstantTensor and tensor.value != tensor.value


class Evaluator:
    """Turns lazy tensors into arrays. It caches recent results, since users tend to read neighbouring layers."""

    MAX_CACHED_BYTES = 48 << 20
    MAX_CACHED_DOWNLOADS = 6

    def __init__(self, dtype: np.dtype) -> None:
        self.dtype = dtype
        self._results: dict[DeferredTensor, Array] = {}
        self._cached_bytes = 0
        self._downloads: deque[tuple[LazyTensor, int | None, Array]] = deque(maxlen=self.MAX_CACHED_DOWNLOADS)

    def get_dtype(self, tensor: LazyTensor) -> np.dtype:
        """Return the dtype of the array that `tensor` evaluates to."""
        return self.dtype if tensor.dtype is None else tensor.dtype

    def clear_cache(self) -> None:
        self._results, self._cached_bytes = {}, 0
        self._downloads.clear()

    def __call__(self, tensor: LazyTensor, sample: int | None = None) -> Array:
        """Return a NumPy array. With `sample`, return a batch of that sample, and download no other from a GPU."""
        if type(tensor) is np.ndarray and sample is None:
            return tensor
        if self._downloads and (downloaded := self.get_downloaded(tensor, sample)) is not None:
            return downloaded
        array = self.evaluate_on_device(tensor)
        if sample is not None:
            array = array[sample : sample + 1]
        if type(array) is not np.ndarray and is_on_gpu(array):
            self._downloads.append((tensor, sample, array := to_host(array)))
        return array

    def get_downloaded(self, tensor: LazyTensor, sample: int | None = None) -> Array | None:
        """Return the cached host copy of a GPU tensor, or of one `sample` of it. Return None if there is none."""
        for source, index, array in self._downloads:
            if source is tensor and index == sample:
                return array
        return None

    def evaluate_on_device(self, tensor: LazyTensor) -> Array:
        """Return an array on the device that needs no transfer."""
        if isinstance(tensor, ConstantTensor):
            dtype = self.get_dtype(tensor)
            element = dtype.type(0 if dtype.kind != "f" and is_placeholder(tensor) else tensor.value).tobytes()
            return np.ndarray(tensor.shape, dtype, element, 0, (0,) * len(tensor.shape))
        if not isinstance(tensor, DeferredTensor):
            return tensor
        order, use_counts, results = self._schedule_dependencies(tensor)
        for step in order:
            inputs = [results[x] if isinstance(x, DeferredTensor) else self.evaluate_on_device(x) for x in step.inputs]
            with (device := select_device(inputs)):
                results[step] = step.function(*(inputs if device is CPU else map(device.to_device, inputs)))
            self._cache_result(step, results[step])
            for used in step.inputs:
                if isinstance(used, DeferredTensor):
                    use_counts[used] -= 1
                    if not use_counts[used]:
                        del results[used]
        return results[tensor]

    def evaluate_contiguous(self, tensor: LazyTensor) -> Array:
        """Return `tensor` as a NumPy array that is contiguous, unless it repeats one element."""
        array = self(tensor)
        return array if isinstance(tensor, ConstantTensor) else make_contiguous(array)

    def evaluate_into(self, out: Array, tensor: LazyTensor) -> None:
        """Write `tensor` to the contiguous NumPy array `out`, without an intermediate array if possible."""
        if type(tensor) is np.ndarray:
            CPU.copy_into(out, tensor, is_streamed=True)
        elif isinstance(tensor, DeferredTensor) and isinstance(tensor.function, HostFusedEvaluator):
            source, coefficients, *gate = map(self, tensor.inputs)
            tensor.function(source, coefficients, gate[0] if gate else None, out)
        else:
            CPU.copy_into(out, self(tensor), is_streamed=True)

    def _schedule_dependencies(
        self, target: DeferredTensor
    ) -> tuple[list[DeferredTensor], Counter[DeferredTensor], dict[DeferredTensor, Array]]:
        """Return the tensors to compute in topological order, the use count of each, and the cached results."""
        order: list[DeferredTensor] = []
        use_counts: Counter[DeferredTensor] = Counter()
        results: dict[DeferredTensor, Array] = {}
        visited, stack = set(), [(target, False)]  # not recursive, because the depth can be in the thousands
        while stack:
            tensor, are_inputs_scheduled = stack.pop()
            if are_inputs_scheduled:
                order.append(tensor)
            elif tensor in self._results:
                results[tensor] = self._results[tensor]
            elif tensor not in visited:
                visited.add(tensor)
                inputs = [x for x in reversed(tensor.inputs) if isinstance(x, DeferredTensor)]
                use_counts.update(inputs)
                stack += [(tensor, True), *((x, False) for x in inputs)]
        return order, use_counts, results

    def _cache_result(self, tensor: DeferredTensor, array: Array) -> None:
        self._results[tensor] = array
        self._cached_bytes += array.nbytes
        while self._cached_bytes > self.MAX_CACHED_BYTES:
            self._cached_bytes -= self._results.pop(next(iter(self._results))).nbytes
