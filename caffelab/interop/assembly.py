"""Turning a builder's graph into a NetParameter and its weights."""

from collections.abc import Mapping
from typing import NamedTuple

from ..arrays import Shape
from ..formats.blobs import SavedBlob, SavedLayer
from ..formats.schema import Message, new_message
from ..graph.layer_classes import InvalidLayer
from ..layer_types.base import require
from .builder import NetBuilder
from .evaluation import get_parameter_arrays
from .naming import assign_names
from .operands import LayerRecord, Tensor, Weight


class AssembledNet(NamedTuple):
    definition: Message
    weights: list[SavedLayer]
    layer_names: dict[LayerRecord, str]


def remove_dead_layers(builder: NetBuilder) -> None:
    """Remove the layers on which no output and no module's result depends. Inputs and unsupported layers stay."""
    live = {tensor for _, tensor in (*builder.outputs, *builder.inputs.items())}
    kept = []
    for record in reversed(builder.layers):
        if isinstance(record.layer, InvalidLayer) or any(top in live or top.module_paths for top in record.tops):
            live.update(record.bottoms)
            kept.append(record)
    builder.layers = kept[::-1]


def separate_outputs(builder: NetBuilder) -> None:
    """Add an Identity layer wherever one top would need two names, or a module's result is not a first top."""
    records, builder.layers = builder.layers, []
    for record in records:
        builder.layers.append(record)
        for top in record.tops[1:]:
            if top.module_paths:
                with builder.enter_scope(record.scope):
                    alias = builder.to_tensor(builder.add_layer("Identity", [top]))
                alias.module_paths, top.module_paths = top.module_paths, []
    names = {tensor: name for name, tensor in builder.inputs.items()}
    declared: set[Tensor] = set()
    tensors_by_name: dict[str, Tensor] = {}
    for index, (name, tensor) in enumerate(builder.outputs):
        if name in tensors_by_name:
            tensor = tensors_by_name[name]
        elif tensor in declared or (name and names.get(tensor, name) != name):
            tensor = builder.to_tensor(builder.add_layer("Identity", [tensor]))
        require(builder.inputs.get(name, tensor) is tensor, f"an input and an output are both named {name!r}.")
        builder.outputs[index] = name, tensor
        declared.add(tensor)
        if name:
            tensors_by_name[name] = tensor


def assemble_net(builder: NetBuilder) -> AssembledNet:
    """Return the definition and the weights of the layers in `builder`."""
    require(builder.outputs, "the model has no tensor among its outputs.")
    separate_outputs(builder)
    layer_names, blob_names = assign_names(builder)
    outputs = dict.fromkeys(blob_names[tensor] for _, tensor in builder.outputs)
    net = new_message("NetParameter", name=builder.name, output=outputs)
    arrays = {record: get_parameter_arrays(record, _get_bottom_shapes(record)) for record in builder.layers}
    shapes_by_key: dict[str, set[Shape]] = {}
    for record in builder.layers:
        for weight, array in zip(record.weights, arrays[record]):
            if isinstance(weight, Weight):
                shapes_by_key.setdefault(weight.key, set()).add(array.shape)
    for record in builder.layers:
        spec = net.layer.add()
        spec.CopyFrom(record.spec)
        spec.name = layer_names[record]
        spec.bottom[:], spec.top[:] = ([blob_names[x] for x in tensors] for tensors in (record.bottoms, record.tops))
        if record.scope:
            spec.scope = record.scope
        spec.output_of.extend(record.tops[0].module_paths if record.tops else ())
        _declare_parameters(spec, record, shapes_by_key)
    weights = [SavedLayer(layer_names[r], list(map(SavedBlob, values))) for r, values in arrays.items() if values]
    return AssembledNet(net, weights, layer_names)


def _get_bottom_shapes(record: LayerRecord) -> list[Shape]:
    return [bottom.shape for bottom in record.bottoms]


def _declare_parameters(spec: Message, record: LayerRecord, shapes_by_key: Mapping[str, set[Shape]]) -> None:
    if not record.weights:
        return
    for weight, parameter in zip(record.weights, record.layer.parameters(_get_bottom_shapes(record))):
        entry = spec.param.add()
        if isinstance(weight, Weight):
            entry.name = weight.key
            if len(shapes_by_key[weight.key]) > 1:
                entry.share_mode = entry.PERMISSIVE
        if parameter.learned and not (isinstance(weight, Weight) and weight.trainable):
            entry.lr_mult = 0
    while spec.param and not spec.param[-1].ListFields():
        del spec.param[-1]
