"""The entry point of the ONNX importer."""

import warnings
from collections.abc import Collection, Iterator, Mapping
from importlib.util import find_spec
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike

from ...arrays import Array
from ...errors import CaffeLabError, CaffeLabWarning, prefix_errors
from ...formats.files import FilePath
from ...layer_types.base import require
from ...machine import check_memory
from ..builder import NetBuilder
from ..examples import Example
from ..operands import get_dtype
from ..verification import compute_outputs
from . import converters  # noqa: F401
from .binding import Variable, normalize_domain, read_opsets
from .conversion import GraphConverter
from .inputs import bind_inputs, find_dimensions, fit_fixed_batch, get_interface_dtype, read_inputs
from .reading import read_onnx
from .reference import ReferenceRunError, run_in_onnx_runtime, start_worker
from .unsupported import UnsupportedOperatorsError, format_unsupported

MIN_OPSET = 7
_LIVE_VALUE_COUNT = 3  # a node's inputs and output


class OnnxSource:
    """An ONNX file or ModelProto. With `partial`, unsupported nodes become layers that cannot run."""

    def __init__(self, source: FilePath | onnx.ModelProto, partial: bool = False) -> None:
        self._file, self._partial = read_onnx(source), partial
        self._is_complete, self._largest_value_size = True, 0
        graph = self._file.model.graph
        self.name = str(graph.name) if source is self._file.model else Path(self._file.name).stem
        with prefix_errors(self._file.name):
            _check_opset(self._file.model)
            self._inputs = read_inputs(graph)
        element_types = {value.type.tensor_type.elem_type for value in (*graph.input, *graph.output)}
        is_double = onnx.TensorProto.DOUBLE in element_types and onnx.TensorProto.FLOAT not in element_types
        self.default_dtype: DTypeLike = np.float64 if is_double else np.float32

    def bind_example(self, example: Example | None) -> dict[str, Array]:
        if not self._partial and find_spec("onnxruntime"):
            start_worker()
        with prefix_errors(self._file.name):
            return bind_inputs(self._inputs, example, guesses_sizes=self._partial)

    def add_layers(self, builder: NetBuilder, inputs: Mapping[str, Array]) -> None:
        with prefix_errors(self._file.name):
            traced_inputs, variables = fit_fixed_batch(self._inputs, inputs), {}
            for name, element_type, *_ in self._inputs:
                tensor = builder.add_input(name, traced_inputs[name], keeps_dtype=True)
                builder.inputs[name].producer.spec.input_param.shape[0].dim[:] = inputs[name].shape
                variables[name] = Variable(name, tensor, element_type=element_type)
            converter = GraphConverter(self._file, builder, find_dimensions(self._inputs, traced_inputs))
            outputs = converter.convert_model(variables)
            self._is_complete = not converter.unsupported
            if not (self._is_complete or self._partial):
                raise UnsupportedOperatorsError(format_unsupported(converter.unsupported))
            tops = (top for record in builder.layers for top in record.tops)
            self._largest_value_size = max((prod(top.shape) * top.dtype.itemsize for top in tops), default=0)
            if onnx.TensorProto.FLOAT16 in converter.element_types:
                builder.source_epsilon = max(builder.source_epsilon, float(np.finfo(np.float16).eps))
            for variable, declared in dict(zip(outputs, self._file.model.graph.output)).items():
                element_type = declared.type.tensor_type.elem_type
                for name, operand in _iterate_tensors(variable.name, variable.value):
                    is_float = element_type and get_dtype(operand).kind == "f"
                    builder.add_output(name, operand, get_interface_dtype(element_type) if is_float else None)

    def run_reference(
        self, inputs: Mapping[str, Array], keys: Collection[str]
    ) -> tuple[list[Array], dict[str, Array]] | None:
        if not self._is_complete or not find_spec("onnxruntime"):
            return None
        check_memory(_LIVE_VALUE_COUNT * self._largest_value_size, "Running it")
        graph = self._file.model.graph
        output_names = list(dict.fromkeys(value.name for value in graph.output))
        value_names = [name for node in graph.node for name in node.output if name in keys] if keys else []
        names = list(dict.fromkeys([*output_names, *value_names]))
        try:
            values = dict(zip(names, run_in_onnx_runtime(self._file, inputs, names)))
        except ReferenceRunError as error:
            message = f"{self._file.name} was not verified, since ONNX Runtime cannot run it: {error!s:.300}"
            warnings.warn(message, CaffeLabWarning, skip_file_prefixes=(str(Path(__file__).parents[2]),))
            return None
        outputs = [array for name in output_names for _, array in _iterate_tensors(name, values[name])]
        return outputs, {name: values[name] for name in value_names}

    def run_resized(self, inputs: Mapping[str, Array]) -> list[Array]:
        """Another trace needs no ONNX Runtime, and does not insist on the sizes that the file declares."""
        self.add_layers(builder := NetBuilder(self.name, self.default_dtype), inputs)
        require(all(x.shape == inputs[name].shape for name, x in builder.inputs.items()), "its batch size is fixed.")
        return compute_outputs(builder, inputs)


def _check_opset(model: onnx.ModelProto) -> None:
    opsets, newest = read_opsets(model.opset_import), onnx.defs.onnx_opset_version()
    has_standard_nodes = any(not normalize_domain(node.domain) for node in model.graph.node)
    require(
        "" in opsets or not has_standard_nodes, "it declares no opset. The file is damaged, or older than ONNX 1.0."
    )
    version = opsets.get("", newest)
    if version < MIN_OPSET:
        raise CaffeLabError(
            f"it uses opset {version}, and the oldest supported is {MIN_OPSET}. Upgrade it with onnx.version_converter."
        )
    require(version <= newest, f"it uses opset {version}, and the newest known is {newest}. Upgrade the onnx package.")


def _iterate_tensors(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Yield the output `name`, or, if it is a sequence, its elements as `name.0`, `name.1` and so on."""
    if isinstance(value, list):
        yield from ((f"{name}.{index}", item) for index, item in enumerate(value))
    elif value is not None:
        yield name, value
