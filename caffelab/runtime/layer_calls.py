"""Calling the reference code of one layer on arrays, and validating its results."""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from itertools import zip_longest
from typing import Any

import numpy as np

from ..arrays import Array, Shape, format_shape
from ..backends.device import CPU, current_device
from ..backends.host_memory import is_on_gpu
from ..backends.protocol import Device
from ..compiler.memory_estimates import check_working_memory
from ..errors import CaffeLabError, prefix_errors
from ..graph.node import Node
from ..layer_types.base import ArrayLayer, Run, SharedBuffers
from ..layer_types.user_layer import LayerAdapter

_GENERIC_ERROR_TYPES = (Exception, NotImplementedError, AssertionError, RuntimeError)


class _GpuMemo(dict[str, Any]):
    """A memo whose arrays are on `device`."""

    device: Device


def run_forward(
    node: Node,
    bottoms: Sequence[Array],
    params: Sequence[Array],
    top_shapes: list[Shape],
    dtype: np.dtype,
    previous_memo: dict[str, Any] | None = None,
    device: Device = CPU,
    is_small: bool = False,
    shared: SharedBuffers | None = None,
) -> Run:
    """Run the forward of `node` in a net on `device`, and return a `Run` with its tops, parameters and memo.

    `bottoms` and `params` may be on any device. The tops, which must have `top_shapes`, and any new parameters are on
    the device where the layer ran. `previous_memo` is that of the last run. `is_small` skips the memory check.
    """
    layer = node.layer
    method, device = select_method(layer, "forward", device)
    # NaN and infinity are ordinary values here, which users inspect.
    with prefix_errors(node.source_location), device, np.errstate(all="ignore"):
        if device is CPU and not is_small:
            check_working_memory(node, [bottom.shape for bottom in bottoms], top_shapes, dtype.itemsize)
        if node.converts_bottoms:
            bottoms = _convert_arrays(bottoms, dtype, device)
        run = Run(
            _prepare_arguments(layer, bottoms, device),
            node.reshape_params(_prepare_arguments(layer, params, device)),
            earlier=previous_memo or {},
        )
        run.shared = move_buffers(shared, device)
        input_params, run.memo = list(run.params), create_memo(device)
        tops = check_result_list(method(run), len(top_shapes), "forward")
        if layer.may_reshape:
            top_shapes = [np.shape(top) for top in tops[: len(top_shapes)]]
        run.tops = [
            _check_result(layer, top, shape, dtype if value.own_dtype is None else value.own_dtype, "forward")
            if value.initial_value is None
            else np.broadcast_to(0, shape)
            for value, top, shape in zip(node.tops, tops, top_shapes)
        ]
        run.params = [
            original if new is old else _check_result(layer, new, old.shape, dtype, "forward").reshape(original.shape)
            for new, old, original in zip(run.params, input_params, params)
        ]
    return run


def run_backward(
    node: Node,
    arrays: Sequence[Array],
    memo: dict[str, Any],
    needs_gradient: list[bool],
    dtype: np.dtype,
    device: Device = CPU,
    shared: SharedBuffers | None = None,
    param_diffs: Sequence[Array] = (),
) -> list[Array | None]:
    """Run the backward of `node` in a net on `device`, and return a gradient for each bottom, then each parameter.

    `arrays` are the bottoms, parameters, tops and top diffs, in that order. `memo` is that of the forward run.
    A gradient is None if it is zero, or if its flag in `needs_gradient` is False. It is also None if a built-in layer
    has added it to its entry in `param_diffs`, which are on `device`.
    """
    layer, bottom_count, input_count = node.layer, len(node.bottoms), len(needs_gradient)
    diffs_start = input_count + len(node.tops)
    net_device, (method, device) = device, select_method(layer, "backward", device)
    with prefix_errors(node.source_location), device, np.errstate(all="ignore"):
        if node.converts_bottoms:
            arrays = [*_convert_arrays(arrays[:bottom_count], dtype, device), *arrays[bottom_count:]]
        arrays, memo = _prepare_arguments(layer, arrays, device), move_memo(memo, device)
        params = node.reshape_params(arrays[bottom_count:input_count])
        run = Run(arrays[:bottom_count], params, memo, arrays[input_count:diffs_start], needs_gradient)
        run.shared = move_buffers(shared, device)
        if layer.is_built_in and device is net_device and _have_equal_shapes(param_diffs, params):
            run.param_diffs = param_diffs
        if device is CPU:
            check_working_memory(node, [x.shape for x in run.bottoms], [y.shape for y in run.tops], dtype.itemsize)
        try:
            gradients = method(run, arrays[diffs_start:])
        except Exception as error:
            labels = [index > 0 and not bottom.producer.bottoms for index, bottom in enumerate(node.bottoms)]
            if not is_label_gradient_error(layer, error) or not any(map(operator.and_, labels, needs_gradient)):
                raise
            run.needs_gradient = needs_gradient = [
                flag and not label for flag, label in zip_longest(needs_gradient, labels)
            ]
            gradients = method(run, arrays[diffs_start:])
        gradients = check_result_list(gradients, input_count, "backward")
        return [
            _check_result(layer, gradient, source.shape, dtype, "backward")
            if is_needed and gradient is not None
            else None
            for gradient, source, is_needed in zip(gradients, run.bottoms + run.params, needs_gradient)
        ]


def select_method(layer: ArrayLayer, direction: str, device: Device) -> tuple[Callable[..., Any], Device]:
    """Return the `direction` ("forward" or "backward") method for a net on `device`, and the device that it runs on."""
    if device is CPU or (method := layer.get_gpu_method(direction)) is None:
        return getattr(layer, direction), CPU
    return partial(_call_on_device, device, method), device


def _have_equal_shapes(first: Sequence[Array], second: Sequence[Array]) -> bool:
    return [array.shape for array in first] == [array.shape for array in second]


def _prepare_arguments(layer: ArrayLayer, arrays: Sequence[Array], device: Device) -> list[Array]:
    """Return `arrays` on `device`, write-protected. CuPy has no read-only flag, so user code gets contiguous copies."""
    if device is CPU:
        return [create_read_only_view(CPU.to_device(array)) for array in arrays]
    return [device.to_device(array) if layer.is_built_in else device.to_device(array).copy() for array in arrays]


def _convert_arrays(arrays: Sequence[Array], dtype: np.dtype, device: Device) -> list[Array]:
    return [device.to_device(array).astype(dtype, copy=False) for array in arrays]


def move_buffers(shared: SharedBuffers | None, device: Device) -> SharedBuffers | None:
    """Return `shared` with its current values on `device`. Both objects have the same `written` dictionary."""
    return shared and SharedBuffers(
        {key: device.to_device(array) for key, array in shared.current.items()}, shared.written
    )


def move_memo_for_forward(memo: dict[str, Any], device: Device, node: Node) -> dict[str, Any]:
    """Return `memo` with its arrays on the device where the forward of `node` runs in a net on `device`."""
    return move_memo(memo, select_method(node.layer, "forward", device)[1]) if memo else memo


def move_memo(memo: dict[str, Any], device: Device) -> dict[str, Any]:
    """Return `memo` with its numeric arrays on `device`."""

    def move_entry(entry: Any) -> Any:
        if type(entry) in (list, tuple):
            return type(entry)(map(move_entry, entry))
        if isinstance(entry, dict):
            return {name: move_entry(part) for name, part in entry.items()}
        is_numeric = isinstance(entry, np.ndarray) and entry.dtype.kind in "biuf"
        return device.to_device(entry[...]) if is_numeric or is_on_gpu(entry) else entry

    return memo if getattr(memo, "device", CPU) is device else move_entry(memo)


def create_memo(device: Device) -> dict[str, Any]:
    """Return an empty memo for a layer that runs on `device`."""
    if device is CPU:
        return {}
    memo = _GpuMemo()
    memo.device = device
    return memo


def _call_on_device[T](device: Device, method: Callable[..., T], *arguments: Any, **options: Any) -> T:
    token = current_device.set(device)
    try:
        return method(*arguments, **options)
    finally:
        current_device.reset(token)


def is_label_gradient_error(layer: ArrayLayer, error: Exception) -> bool:
    """Return whether `error` may be a Python loss rejecting a request for its labels' gradient. Caffe makes none."""
    return isinstance(layer, LayerAdapter) and type(error) in _GENERIC_ERROR_TYPES


def check_result_list[T](results: Sequence[T], count: int, method: str) -> Sequence[T]:
    """Return `results` of `method`, or raise CaffeLabError unless it is a list or tuple of at least `count` items."""
    if not isinstance(results, list | tuple) or len(results) < count:
        item = "top" if method == "forward" else "bottom and parameter"
        raise CaffeLabError(f"its {method} must return a list of {count}, one for each {item}, not {results!r:.60}.")
    return results


def create_read_only_view(array: Array) -> Array:
    """Return a view of the NumPy `array` that rejects writes."""
    view = array[...]
    view.flags.writeable = False
    return view


def _check_result(layer: ArrayLayer, result: Array, shape: Shape, dtype: np.dtype, method: str) -> Array:
    if type(result) is not np.ndarray and is_on_gpu(result):
        array = result.astype(dtype, copy=False)
    else:
        array = np.asarray(result, dtype)
    if array.shape != shape:
        raise CaffeLabError(
            f"its {method} returned a {format_shape(array.shape)} array in place of {format_shape(shape)}."
        )
    # Copies on other devices are cached by identity, and user code may return the same array with other values.
    return array if layer.is_built_in else array[...]
