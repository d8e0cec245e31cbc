"""Turning a converted graph into the files of an ONNX model."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ....arrays import Array
from ....graph.node import Value
from .batch_axis import SymbolicShape
from .conversion import ConvertedGraph
from .writer import create_node_protos

OPSET = 20
_IR_VERSION = 9  # the one that was released with that opset
MAX_EMBEDDED_BYTES = 2**31 - 2**26  # Protobuf's limit, less room for the nodes.
_MIN_EXTERNAL_BYTES = 1024  # Shape inference reads the smaller constants.
_EXTERNAL_ALIGNMENT = 4096  # so that a runtime can map each tensor


def write_model(path: Path, name: str, converted: ConvertedGraph, shapes: Mapping[Value, SymbolicShape]) -> list[Path]:
    """Write the model to `path`, with its weights in `path`.data if they are too large. Return the files written."""
    inputs, outputs = (
        [
            helper.make_tensor_value_info(value_name, helper.np_dtype_to_tensor_dtype(value.dtype), shapes[value])
            for value_name, value in values.items()
        ]
        for values in (converted.inputs, converted.outputs)
    )
    graph, constants = converted.graph, converted.graph.constants
    model = helper.make_model(
        helper.make_graph(create_node_protos(graph.nodes, graph.final_names), name or "net", inputs, outputs),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=_IR_VERSION,
        producer_name="caffelab",
    )
    paths, external = [path], {}
    if sum(values.nbytes for values in constants.values()) > MAX_EMBEDDED_BYTES:
        external = {key: values for key, values in constants.items() if values.nbytes >= _MIN_EXTERNAL_BYTES}
        paths.insert(0, path.with_name(f"{path.name}.data"))
        model.graph.initializer.extend(_write_external_data(paths[0], external))
    for key, values in constants.items():
        if key not in external:
            model.graph.initializer.append(numpy_helper.from_array(values, key))
    path.write_bytes(model.SerializeToString())
    return paths


def _write_external_data(path: Path, constants: Mapping[str, Array]) -> list[onnx.TensorProto]:
    """Write `constants` to `path`, and return the initializers that refer to them."""
    tensors = []
    with path.open("wb") as file:
        for name, values in constants.items():
            file.write(bytes(-file.tell() % _EXTERNAL_ALIGNMENT))
            tensor = onnx.TensorProto(name=name, dims=values.shape, data_location=onnx.TensorProto.EXTERNAL)
            tensor.data_type = helper.np_dtype_to_tensor_dtype(values.dtype)
            for key, value in {"location": path.name, "offset": file.tell(), "length": values.nbytes}.items():
                tensor.external_data.add(key=key, value=str(value))
            file.write(np.ascontiguousarray(values).data)
            tensors.append(tensor)
    return tensors
