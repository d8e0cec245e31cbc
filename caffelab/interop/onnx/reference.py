"""Running a model in ONNX Runtime, to verify an import.

It runs in a child process, so that a bad model cannot crash this one, and is given only the data files that
`TensorReader` has accepted.
"""

import os
import pickle
import subprocess
import sys
import weakref
from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import EncodeError
from onnx import TensorProto
from onnx.helper import make_tensor_value_info

from ...arrays import Array
from ...errors import CaffeLabError
from ...formats.database import stop_process
from .binding import normalize_domain
from .ordering import sort_nodes
from .reading import OnnxFile, iterate_messages
from .tensors import get_storage_dtype

_SCRIPT = Path(__file__).with_name("reference_process.py")
_ESTABLISHED_OPSET = 21
_MAX_INLINE_SIZE = 1 << 16  # bytes
_MAX_REUSE_SIZE = 1 << 20  # After a larger model, the worker ends, which returns its memory.


class ReferenceRunError(CaffeLabError):
    """ONNX Runtime cannot run the model."""


class _Worker:
    """A child process, which ends when this object is collected."""

    def __init__(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", str(_SCRIPT)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # Only the parent receives Ctrl-C.
        )
        self.stop = weakref.finalize(self, stop_process, self._process, os.getpid())

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    def send_request(self, request: object) -> Any:
        assert self._process.stdin and self._process.stdout
        try:
            pickle.dump(request, self._process.stdin, pickle.HIGHEST_PROTOCOL)
            self._process.stdin.flush()
            return pickle.load(self._process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            self.stop()
            raise ReferenceRunError("its process crashed") from None
        except BaseException:
            self.stop()
            raise


# By the id of the process that owns it. Starting a worker takes longer than running a small model.
_idle_workers: dict[int, _Worker] = {}


def start_worker() -> None:
    """Start the child process if none is idle, so that it imports ONNX Runtime while the model is converted."""
    _idle_workers[os.getpid()] = _acquire_worker()


def _acquire_worker() -> _Worker:
    worker = _idle_workers.pop(os.getpid(), None)
    return worker if worker and worker.is_running else _Worker()


def run_in_onnx_runtime(file: OnnxFile, inputs: Mapping[str, Array], output_names: Sequence[str]) -> list[Any]:
    """Return the values `output_names` of the model in `file`. Raise ReferenceRunError if ONNX Runtime fails."""
    model = onnx.ModelProto()
    model.CopyFrom(file.model)
    _select_outputs(model.graph, output_names)
    for value in model.graph.input:  # A net may have other sizes than the file declares.
        for size, length in zip(
            value.type.tensor_type.shape.dim, inputs[value.name].shape if value.name in inputs else ()
        ):
            size.dim_value = length
    messages = list(iterate_messages(model))
    nodes = [message for message in messages if isinstance(message, onnx.NodeProto)]
    for node in nodes:
        _check_conformance(node)
    _lower_opset([message for message in messages if isinstance(message, onnx.OperatorSetIdProto)], nodes)
    tensors = [message for message in messages if isinstance(message, TensorProto)]
    mappings = _remove_external_data(model.graph, tensors, file)
    try:
        content = model.SerializeToString()
    except EncodeError:
        raise ReferenceRunError("it exceeds protobuf's limit of 2 GB.") from None
    worker = _acquire_worker()
    response = worker.send_request((content, mappings, dict(inputs)))
    if len(content) <= _MAX_REUSE_SIZE and not mappings:
        _idle_workers[os.getpid()] = worker
    if isinstance(response, str):
        raise ReferenceRunError(response)
    return response


def _select_outputs(graph: onnx.GraphProto, output_names: Sequence[str]) -> None:
    """Keep only what `output_names` need, and none of the shapes that `graph` declares for its results."""
    ordered = sort_nodes(graph.node, output_names)
    read_names = {name for _, names in ordered for name in names} | set(output_names)
    nodes = [onnx.NodeProto.FromString(node.SerializeToString()) for node, _ in ordered]
    for node in nodes:
        node.ClearField("name")  # ONNX Runtime rejects repeated names.
    for field in ("node", "output", "value_info"):
        graph.ClearField(field)
    graph.node.extend(nodes)
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in output_names)
    _remove_initializers(graph, {tensor.name for tensor in graph.initializer} - read_names)


def _check_conformance(node: onnx.NodeProto) -> None:
    """Raise ReferenceRunError if ONNX Runtime departs from the standard for `node`."""
    settings = defaultdict(onnx.AttributeProto, {attribute.name: attribute for attribute in node.attribute})
    if node.op_type in ("AveragePool", "LpPool", "MaxPool") and set(settings["dilations"].ints) - {1}:
        has_overhang = settings["ceil_mode"].i and settings["count_include_pad"].i
        if has_overhang or settings["auto_pad"].s.startswith(b"SAME"):
            raise ReferenceRunError(f"it pads a dilated {node.op_type} differently from the standard.")
    if node.op_type in ("ConvInteger", "MatMulInteger", "QGemm", "QLinearConv", "QLinearMatMul"):
        raise ReferenceRunError(f"its {node.op_type} saturates on some processors.")
    if node.op_type == "Attention" and settings["is_causal"].i and any(node.output[3:]):
        raise ReferenceRunError("it gives finite scores where the standard's causal Attention gives -inf.")


def _lower_opset(imports: Sequence[onnx.OperatorSetIdProto], nodes: Sequence[onnx.NodeProto]) -> None:
    """Declare the oldest opset in which `nodes` mean the same, since ONNX Runtime may not know the newest yet."""
    operator_types = {node.op_type for node in nodes if not normalize_domain(node.domain)}
    for entry in imports:
        if not normalize_domain(entry.domain) and _ESTABLISHED_OPSET < entry.version <= onnx.defs.onnx_opset_version():
            schemas = (
                onnx.defs.get_schema(name, entry.version)
                for name in operator_types
                if onnx.defs.has(name, entry.version)
            )
            entry.version = max([_ESTABLISHED_OPSET, *(schema.since_version for schema in schemas)])


def _remove_external_data(graph: onnx.GraphProto, tensors: Sequence[TensorProto], file: OnnxFile) -> dict[str, Any]:
    """Make the large initializers of `graph` inputs, and return the arguments of numpy.memmap for each by name.

    ONNX Runtime copies initializers, but not inputs. The other external data of `tensors` is read into them.
    """
    mappings, mapped_ids, initializers = {}, set(), list(graph.initializer)
    for tensor in initializers:
        if tensor.data_location == TensorProto.EXTERNAL:
            path, offset, size = file.tensors.find_data(tensor)
            if size > _MAX_INLINE_SIZE and (dtype := get_storage_dtype(tensor.data_type)).isbuiltin == 1:
                mappings[tensor.name] = os.fspath(path), dtype, "r", offset, tuple(tensor.dims)
                mapped_ids.add(id(tensor))
    for tensor in tensors:
        if tensor.data_location == TensorProto.EXTERNAL and id(tensor) not in mapped_ids:
            tensor.raw_data = file.tensors.read_bytes(tensor).tobytes()
            tensor.ClearField("data_location")
        tensor.ClearField("external_data")
    inputs = {
        tensor.name: make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
        for tensor in initializers
        if tensor.name in mappings
    }
    _remove_initializers(graph, mappings)
    graph.input.extend(inputs.values())
    return mappings


def _remove_initializers(graph: onnx.GraphProto, names: Container[str]) -> None:
    for values in (graph.initializer, graph.input):
        for index in reversed(range(len(values))):
            if values[index].name in names:
                del values[index]
