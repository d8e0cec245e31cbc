"""export_onnx: selecting the layers, and replacing the file once the model is checked."""

import os
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from ....errors import prefix_errors
from ....formats.atomic import check_writable, translate_write_errors, write_chunks, write_transaction
from ....graph.graph import Graph
from ....graph.node import Value
from ....layer_types.base import require
from ....net.net import Net
from .batch_axis import generalize_batch
from .conversion import Subnet, convert_subnet, list_required_nodes
from .serialization import write_model
from .validation import check_model_file, verify_outputs

_COPY_CHUNK_BYTES = 1 << 24


def export_onnx(
    net: Net,
    path: str | os.PathLike[str],
    *,
    end: str | int | None = None,
    outputs: str | Iterable[str] | None = None,
    verify: bool = True,
) -> None:
    """Write `net` as an ONNX model.

    Args:
        net: The net, with its present input shapes, weights, edits and pins.
        path: The file to create or replace. Weights of over 2 GB go in a second file, `path`.data.
        end: A layer whose tops are the model's outputs, in place of the net's.
        outputs: The blobs, layers or modules that are the model's outputs, in place of the net's.
        verify: Whether to compare ONNX Runtime's outputs with the net's first, if it is installed.
    """
    require(isinstance(path, str | os.PathLike), f"export_onnx takes the path of the file to write, not {path!r:.80}.")
    with translate_write_errors(path := os.fspath(path)):
        check_writable(path)
    with net.runtime.lock:
        view = net.runtime.read(run_pending=False)
        graph, is_whole = view.graph, end is None and outputs is None
        selected = graph.outputs if is_whole else _select_outputs(graph, end, outputs)
        require(selected, "There is nothing to export. Name the model's outputs with outputs=[...].")
        nodes = list_required_nodes(graph, selected + graph.inputs * is_whole)
        used = {*selected, *(bottom for node in nodes for bottom in node.bottoms)}
        inputs = [value for value in graph.inputs if is_whole or value in used]
        pins = {
            value: pinned for value, patches in view.patches.items() if (pinned := [p for p in patches if p.pinned])
        }
        subnet = Subnet(graph, nodes, inputs, selected, {node: net.runtime.get_params(node) for node in nodes}, pins)
        input_shapes = view.get_shapes(graph.inputs)
        for value in (top for node in nodes if node.is_input for top in node.tops):
            require(value in input_shapes, f"The input {value.name!r} has no shape. Reshape its blob, then export.")
        converted = convert_subnet(subnet, input_shapes)
        shapes = generalize_batch(subnet, converted)
        target = Path(path)
        # The model names its data file, so both are checked under their final names, in another directory.
        with translate_write_errors(path), TemporaryDirectory(prefix=".", dir=target.parent) as directory:
            files = write_model(Path(directory, target.name), graph.name, converted, shapes)
            with prefix_errors(f"Cannot export {path!r}"):
                check_model_file(files[-1])
                if verify:
                    verify_outputs(files[-1], subnet, converted, {v: net.runtime.get_data(v) for v in inputs})
            with write_transaction():
                for file in files:
                    with file.open("rb") as stream:
                        write_chunks(
                            str(target.with_name(file.name)), iter(partial(stream.read, _COPY_CHUNK_BYTES), b"")
                        )


def _select_outputs(graph: Graph, end: str | int | None, outputs: str | Iterable[str] | None) -> list[Value]:
    require(end is None or outputs is None, "Pass end= or outputs=, but not both.")
    if end is not None:
        return list(graph.get_node(end).tops)
    require(isinstance(outputs, Iterable), f"outputs= takes a list of blob or layer names, not {outputs!r:.80}.")
    values: list[Value] = []
    for name in [outputs] if isinstance(outputs, str) else outputs or ():
        values += (
            graph.versions[name][-1:] if isinstance(name, str) and name in graph.versions else graph.get_node(name).tops
        )
    return list(dict.fromkeys(values))
