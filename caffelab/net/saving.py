"""Writing a net's weights and definition to files."""

import os
from collections.abc import Sequence

from ..backends.device import CPU
from ..editing.transaction import EditTransaction
from ..errors import CaffeLabError
from ..formats.atomic import write_transaction
from ..formats.blobs import OutputLayer
from ..formats.caffemodel import write_weights
from ..formats.encoding import encode_text
from ..formats.files import FilePath, write_file
from ..formats.hdf5 import write_hdf5_weights
from ..formats.preprocessing import Preprocessing
from ..formats.prototxt_writer import format_net
from ..formats.schema import Message, new_message
from ..formats.suffixes import check_suffix, get_suffix_format
from ..formats.text import MAX_PROTOTXT_BYTES
from ..graph.node import InactiveParameters, Node
from ..layer_types.constants import encode_exactly
from ..runtime.runtime import Runtime
from ..runtime.view import StateView
from ..runtime.weight_matching import INACTIVE_SUFFIX
from .metadata import format_with_metadata


class OutputExistsError(CaffeLabError, FileExistsError):
    """`save_model` would overwrite a file."""


def build_net_parameter(view: StateView) -> Message:
    """Return a copy of the net's definition with its current input shapes, stages and level."""
    net, net_state = EditTransaction(view).definition.net, view.graph.net_state
    if net_state.stage:
        net.state.stage[:] = dict.fromkeys(net_state.stage)
    if net_state.level != net.state.level:
        net.state.level = net_state.level
    return net


def format_prototxt(runtime: Runtime) -> str:
    with runtime.lock:
        runtime.read_graph()
        return format_net(build_net_parameter(runtime.view))


def save_weights(runtime: Runtime, path: FilePath, net_name: str, diffs: bool, as_hdf5: bool = False) -> None:
    """Write HDF5 if `as_hdf5` is true or the suffix of `path` selects it, and a caffemodel otherwise."""
    check_suffix(path, "caffemodel", "HDF5")
    layers = _collect_layers(runtime, diffs)
    if as_hdf5 or get_suffix_format(path) == "HDF5":
        write_hdf5_weights(path, layers)
    else:
        write_weights(path, net_name, layers)


def get_model_paths(prototxt: FilePath, caffemodel: FilePath | None, overwrite: bool) -> list[str]:
    """Validate the arguments of `Net.save_model`, and return the paths of the prototxt and the weights."""
    if not isinstance(prototxt, str | os.PathLike) or not isinstance(caffemodel, str | os.PathLike | None):
        raise CaffeLabError(f"save_model takes paths, not {prototxt!r:.60} and {caffemodel!r:.60}.")
    paths = [os.fspath(prototxt), os.fspath(caffemodel or f"{os.path.splitext(prototxt)[0]}.caffemodel")]
    if len(set(map(os.path.realpath, paths))) == 1 or any(map(os.path.isdir, paths)):
        raise CaffeLabError(f"Give the names of two different files, not {paths[0]!r} and {paths[1]!r}.")
    check_suffix(paths[0], "prototxt")
    if not overwrite and (existing := list(filter(os.path.lexists, paths))):
        raise OutputExistsError(
            f"{' and '.join(existing)} would be overwritten. Choose another name, or pass overwrite=True."
        )
    return paths


def save_model_files(
    runtime: Runtime, paths: list[str], net_name: str, preprocessing: Preprocessing | None, labels: Sequence[str] | None
) -> None:
    """Write the prototxt and the weights to `paths`, or neither."""
    with runtime.lock, write_transaction():
        if unknown_fields := runtime.read_graph().definition.unknown_fields:
            raise CaffeLabError(f"The prototxt would lose fields that caffelab does not know: {unknown_fields[0]}")
        net = build_net_parameter(runtime.view)
        content = encode_text(format_with_metadata(net, runtime.view, preprocessing, labels))
        if len(content) > MAX_PROTOTXT_BYTES:
            raise CaffeLabError(
                f"Cannot write {paths[0]!r}: it would exceed the {MAX_PROTOTXT_BYTES >> 20} MB limit for a prototxt. "
                "Pinned values are stored in it: unpin the largest blob, or reduce the batch size."
            )
        write_file(paths[0], content)
        save_weights(runtime, paths[1], net_name, diffs=False)


def _collect_layers(runtime: Runtime, diffs: bool) -> list[OutputLayer]:
    """Return the graph's layers in order, then each inactive layer that has weights."""
    with runtime.lock:
        graph = runtime.read(run_pending=False).graph
        layers = [
            _collect_layer(runtime, node.key, node.spec, None if node.parameters is None else node, diffs)
            if node.key not in graph.bypassed
            else OutputLayer(node.spec, [], [])
            for node in graph.nodes
        ]
        active_shapes = {layer.spec.name: _get_shapes(layer) for layer in layers}
        for key, spec in graph.get_inactive_specs().items():
            layer = _collect_layer(runtime, key, spec, graph.inactive_parameters.get(key), diffs)
            # As in Caffe, layers of one name in different phases are one set of weights.
            if not layer.blobs or (key not in graph.bypassed and active_shapes.get(spec.name) == _get_shapes(layer)):
                continue
            if spec.name in active_shapes or key in graph.bypassed:  # Caffe would abort on these blobs.
                layer = layer._replace(spec=new_message("LayerParameter", name=spec.name + INACTIVE_SUFFIX))
            layers.append(layer)
        return layers


def _collect_layer(
    runtime: Runtime, key: int, spec: Message, owner: Node | InactiveParameters | None, diffs: bool
) -> OutputLayer:
    """Return the parameters of `owner`, or without one, the weights that were loaded for the layer `key`."""
    view = runtime.view
    if owner is None:
        return OutputLayer(spec, runtime.get_pending_blobs(key, spec), [])
    shapes = [(slot, parameter.shape) for slot, parameter in zip(owner.slots, owner.parameters or [])]
    blobs = [blob for slot, shape in shapes for blob in encode_exactly(CPU.to_device(view.params[slot]).reshape(shape))]
    gradients = [runtime.get_array(view.param_diffs[slot]).reshape(shape).copy() for slot, shape in shapes if diffs]
    return OutputLayer(spec, blobs, gradients)


def _get_shapes(layer: OutputLayer) -> list[tuple[int, ...]]:
    return [blob.values.shape for blob in layer.blobs]
