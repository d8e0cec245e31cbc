"""Importing a PyTorch module or an ONNX model as a Net."""

import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..arrays import Array, Shape
from ..editing.gc_pause import pause_gc
from ..errors import CaffeLabError, prefix_errors
from ..formats.blobs import SavedLayer
from ..formats.prototxt import Definition
from ..formats.schema import Message
from ..formats.suffixes import get_suffix_format
from ..graph.layer_classes import InvalidLayer
from ..layer_types.registry import load_plugins
from ..net.arguments import parse_float_dtype
from ..net.net import Net
from .assembly import assemble_net, remove_dead_layers
from .batching import generalize_batch
from .builder import NetBuilder
from .canonical import rewrite_canonical_forms
from .examples import create_example_array, parse_example
from .size_guards import FIXED_BATCH, add_guard, find_guard_types
from .source import ModelSource
from .verification import verify_import


def is_torch_model(source: object) -> bool:
    """Return whether `source` is an nn.Module or an ExportedProgram, without importing PyTorch."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(source, torch.nn.Module | torch.export.ExportedProgram)


def is_onnx_model(source: object) -> bool:
    """Return whether `source` is a ModelProto, or a path with the suffix of an ONNX file."""
    if isinstance(source, str | os.PathLike):
        return get_suffix_format(source) == "ONNX"
    return getattr(getattr(source, "DESCRIPTOR", None), "full_name", "") == "onnx.ModelProto"


def open_source(source: Any, opaque: Any = (), partial: bool = False) -> ModelSource:
    """Return the importer for `source`, a PyTorch model or else an ONNX model."""
    load_plugins()
    if is_torch_model(source):
        from .pytorch.importer import TorchSource

        return TorchSource(source, opaque)
    if opaque:
        raise CaffeLabError("opaque= applies to PyTorch modules. To open an ONNX model in part, pass partial=True.")
    from .onnx.importer import OnnxSource

    return OnnxSource(source, partial)


def import_model(
    source: Any, example_input: object = None, *, opaque: Any = (), partial: bool = False, **options: Any
) -> Net:
    """Return the verified Net for `source`, with `example_input` in its inputs. `options` are those of Net."""
    return create_net(open_source(source, opaque, partial), example_input, partial=partial, **options)


def import_definition(source: Any, example_input: object = None, partial: bool = True) -> Definition:
    """Return the layers of `source`, without weights or verification, for drawing."""
    model = open_source(source, partial=partial)
    builder = trace_source(model, model.bind_example(parse_example(example_input)), np.float32)
    return Definition(assemble_net(builder).definition, model.name)


def create_net(source: ModelSource, example_input: object = None, **options: Any) -> Net:
    """Return the Net for the importer `source`, as `import_model` does."""
    inputs = source.bind_example(parse_example(example_input))
    builder = trace_source(source, inputs, parse_float_dtype(options.setdefault("dtype", source.default_dtype)))
    with prefix_errors(source.name):
        definition, weights, layer_names = assemble_net(builder)
        guard_types: list[str] = []
        if not any(isinstance(record.layer, InvalidLayer) for record in builder.layers):
            # A source whose batch size is fixed has been traced, and runs, only at that size.
            traced_inputs = {name: np.resize(inputs[name], x.shape) for name, x in builder.inputs.items()}
            verify_import(builder, source, traced_inputs, layer_names)
            if guard_types := find_guard_types(builder, source, traced_inputs):
                definition, weights = _assemble_guarded_net(builder, guard_types)
    saved_weights = options.pop("weights", None)
    options.setdefault("phase", builder.phase)
    net = Net(Definition(definition, source.name), weights=weights or None, **options)
    if saved_weights is not None:
        net.copy_from(saved_weights)
    for name, array in inputs.items():
        net.blobs[name].data[...] = array
    net.source = _Retracer(source, {name: array.dtype for name, array in inputs.items()}, builder.dtype, guard_types)
    held_keys = {entry.name for spec in definition.layer for entry in spec.param}
    net.state_dict_template = {key: None if key in held_keys else value for key, value in builder.state_dict.items()}
    return net


def trace_source(source: ModelSource, inputs: Mapping[str, Array], dtype: DTypeLike) -> NetBuilder:
    """Return a builder with the layers of `source` for `inputs`, in their canonical forms."""
    builder = NetBuilder(source.name, dtype)
    with pause_gc():  # With PyTorch imported, full collections take a tenth of the time.
        source.add_layers(builder, inputs)
    with prefix_errors(source.name):
        for rewrite_layers in (rewrite_canonical_forms, generalize_batch):
            remove_dead_layers(builder)
            rewrite_layers(builder)
    remove_dead_layers(builder)
    if builder.holds_batch_size:
        add_guard(builder, FIXED_BATCH)
    return builder


def _assemble_guarded_net(builder: NetBuilder, guard_types: Sequence[str]) -> tuple[Message, list[SavedLayer]]:
    for guard_type in guard_types:
        add_guard(builder, guard_type)
    return assemble_net(builder)[:2]


@dataclass(frozen=True)
class _Retracer:
    """Traces `source` again when the net's inputs get shapes that its layers' settings do not fit."""

    source: ModelSource
    input_dtypes: Mapping[str, np.dtype]
    dtype: np.dtype
    guard_types: Sequence[str]

    def retrace(self, input_shapes: Mapping[str, Shape]) -> tuple[Message, list[SavedLayer]]:
        inputs = {name: create_example_array(input_shapes[name], dtype) for name, dtype in self.input_dtypes.items()}
        return _assemble_guarded_net(trace_source(self.source, inputs, self.dtype), self.guard_types)
