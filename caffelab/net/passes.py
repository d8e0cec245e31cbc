"""Translating pycaffe's forward and backward calls, which name layers and blobs, into passes of the runtime."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Array, format_shape, is_valid_index, validate_shape
from ..backends.device import CPU, as_array, to_host
from ..backends.protocol import Device
from ..errors import CaffeLabError
from ..formats.tensors import unwrap_tensor
from ..graph.graph import Graph
from ..graph.node import Value
from ..graph.span import Span
from ..layer_types.dtypes import convert_exactly
from ..machine import check_array
from ..runtime.host_mirrors import TensorKind
from ..runtime.lazy_tensors import UNSHAPED, LazyTensor
from ..runtime.runtime import Runtime
from .callbacks import LayerCallbacks

LayerReference = str | int  # a layer's name or index


class _ForwardRange(NamedTuple):
    """What the `start` and `end` of a forward call select in `graph`."""

    graph: Graph
    span: Span
    result_names: list[str]
    sources: dict[str, Value]  # the values that the call may write, by blob name


class PassRunner:
    """Implements the methods of `Net` that run passes and read their results."""

    def __init__(self, runtime: Runtime, callbacks: LayerCallbacks) -> None:
        self._runtime, self._callbacks = runtime, callbacks
        self._whole_range: _ForwardRange | None = None

    def run_forward(
        self,
        extra_names: Iterable[str] | None,
        start: LayerReference | None,
        end: LayerReference | None,
        arrays: Mapping[str, ArrayLike],
    ) -> dict[str, Array]:
        runtime = self._runtime
        with runtime.lock:
            graph = runtime.read_graph()
            _, span, result_names, sources = self._resolve_forward_range(graph, start, end)
            if extra_names is not None:
                result_names = _get_result_names(graph, result_names, extra_names)
            input_arrays, data, device = {}, runtime.view.data, runtime.device
            for name, values in arrays.items():
                if (source := sources.get(name)) is None:
                    graph.get_blob_versions(name)
                    raise CaffeLabError(
                        f"This pass does not read {name!r} before writing it. It reads {list(sources)}."
                    )
                input_arrays[source] = self._convert_input(name, values, data[source], source.dtype, device)
            for stream in span.streams:
                stream.advance()
            self._callbacks.run_span(runtime.forward, "forward", span, input_arrays)
            return self._copy_results("data", result_names)

    def run_backward(
        self,
        extra_names: Iterable[str] | None,
        start: LayerReference | None,
        end: LayerReference | None,
        arrays: Mapping[str, ArrayLike],
    ) -> dict[str, Array]:
        runtime = self._runtime
        with runtime.lock:
            graph = runtime.read_graph()
            span = self._resolve_span(graph, end, start, "end", "start")
            default_names = list_input_names(graph) if end is None else graph.get_node(end).spec.bottom
            result_names = _get_result_names(graph, default_names, extra_names)
            seeds = {
                value.name: value
                for value in graph.outputs + span.outgoing
                if value.is_declared_output or not span.contains_last_consumer(value)
            }
            input_arrays = {}
            for name, values in arrays.items():
                versions = graph.get_blob_versions(name)
                if name not in seeds:
                    raise CaffeLabError(
                        f"This pass would overwrite the diff of {name!r}. To start from there, "
                        f"add start={versions[-1].producer.name!r}."
                    )
                input_arrays[name] = self._convert_input(name, values, runtime.view.diff[seeds[name]], runtime.dtype)
            self._callbacks.run_span(runtime.backward, "backward", span, input_arrays)
            return self._copy_results("diff", result_names)

    def compute_span_loss(self, start: LayerReference, end: LayerReference) -> float:
        """Return the weighted loss that the layers from `start` to `end` computed in the latest pass."""
        graph = self._runtime.read_graph()
        nodes = graph.nodes[graph.get_node(start).index : graph.get_node(end).index + 1]
        losses = [top for node in nodes for top in node.tops if top.loss_weight]
        return float(sum(top.loss_weight * self._runtime.get_data(top).sum() for top in losses))

    def read_top(self, layer: LayerReference, top_index: int, diff: bool) -> Array:
        runtime = self._runtime
        with runtime.lock:
            node = runtime.read().graph.get_node(layer)
            if not is_valid_index(top_index, len(node.tops)):
                raise CaffeLabError(f"{node.source_location}: it has {len(node.tops)} tops, so no top {top_index!r}.")
            return (runtime.get_diff if diff else runtime.get_data)(node.tops[top_index])

    def _resolve_forward_range(
        self, graph: Graph, start: LayerReference | None, end: LayerReference | None
    ) -> _ForwardRange:
        is_whole = start is None and end is None
        if is_whole and self._whole_range and self._whole_range.graph is graph:
            return self._whole_range
        span = self._resolve_span(graph, start, end, "start", "end")
        names = list_output_names(graph) if end is None else list(graph.get_node(end).spec.top)
        result = _ForwardRange(graph, span, names, {value.name: value for value in graph.inputs + span.incoming})
        if is_whole:
            self._whole_range = result
        return result

    def _resolve_span(
        self, graph: Graph, first: LayerReference | None, last: LayerReference | None, first_name: str, last_name: str
    ) -> Span:
        """`first_name` and `last_name` are the caller's parameter names, for the error message."""
        low, high = graph.get_node(0 if first is None else first), graph.get_node(-1 if last is None else last)
        if low.index > high.index:
            raise CaffeLabError(
                f"{first_name}={low.name!r} comes after {last_name}={high.name!r} in the net. Swap them."
            )
        return self._runtime.get_span(low.index, high.index)

    def _copy_results(self, kind: TensorKind, names: list[str]) -> dict[str, Array]:
        runtime, view = self._runtime, self._runtime.view
        return {name: runtime.copy_array(view.get_tensor((kind, name))) for name in names}

    def _convert_input(
        self, name: str, values: ArrayLike, tensor: LazyTensor, dtype: np.dtype, device: Device = CPU
    ) -> Array:
        """Return a copy of `values` in `dtype` and in the shape of `tensor`."""
        is_host_array = type(values) is np.ndarray and device is CPU and tensor is not UNSHAPED
        if is_host_array and values.dtype == dtype and values.shape == tensor.shape:  # type: ignore[union-attr]
            return np.array(values)
        try:
            array = as_array(unwrap_tensor(values, keeps_cuda=True))
            array = device.copy_to_device(array, dtype) if dtype.kind == "f" else convert_exactly(to_host(array), dtype)
        except (TypeError, ValueError) as error:
            expected = "numbers" if dtype.kind == "f" else dtype
            raise CaffeLabError(f"The values for {name!r} are not an array of {expected}: {error}") from None
        if array.shape == tensor.shape and tensor is not UNSHAPED:
            return array
        shape = validate_shape(array.shape, name) if tensor is UNSHAPED else tensor.shape
        check_array(shape if array.ndim == 0 else (), dtype, f"The blob {name!r}")
        if array.ndim == 0 or [size for size in array.shape if size != 1] == [size for size in shape if size != 1]:
            return array.reshape(shape) if array.ndim else np.full(shape, to_host(array))
        raise CaffeLabError(
            f"The array for {name!r} is {format_shape(array.shape)}, but the blob is {format_shape(shape)}. "
            f"To change an input's shape, first call net.blobs[{name!r}].reshape{array.shape}."
        )


def list_input_names(graph: Graph) -> list[str]:
    return [value.name for value in graph.inputs]


def list_output_names(graph: Graph) -> list[str]:
    """Return the names in the declared order, or else in Caffe's, which is alphabetical."""
    names = [value.name for value in graph.outputs]
    return names if graph.is_imported else sorted(names)


def _get_result_names(graph: Graph, default_names: Iterable[str], extra_names: Iterable[str] | None) -> list[str]:
    if extra_names is None:
        return list(default_names)
    if isinstance(unwrap_tensor(extra_names), np.ndarray | Mapping) or not isinstance(extra_names, Iterable):
        raise CaffeLabError(
            f"Pass each array by its blob's name, as in forward({[*list_input_names(graph), 'data'][0]}=array) and "
            f"backward({[*list_output_names(graph), 'prob'][0]}=array), or a dictionary of them with **."
        )
    names = [*default_names, *([extra_names] if isinstance(extra_names, str) else extra_names)]
    for name in names:
        graph.get_blob_versions(str(name))
    return names
