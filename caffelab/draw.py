"""pycaffe's `draw`: rendering a net's graph with Graphviz."""

from importlib import import_module
from pathlib import Path
from typing import Any

from .errors import CaffeLabError
from .formats.files import FilePath, write_file
from .formats.prototxt import Definition, create_definition, read_definition
from .formats.schema import Message
from .layer_types.registry import load_plugins
from .net.net import Net
from .plots.graph_dot import build_dot_graph, render_graph


def draw_net(
    caffe_net: Message,
    rankdir: str = "LR",
    ext: str = "png",
    phase: int | None = None,
    display_lrm: bool = False,
    *,
    fold: bool | None = None,
) -> bytes:
    """Render a net's graph, and return the content of the image file.

    `caffe_net` is a NetParameter, a Net or a prototxt's path. `rankdir` is Graphviz's direction, such as "LR" or "TB",
    and `ext` is the file format. `phase` selects layers; by default all are drawn. `display_lrm` shows each `lr_mult`.
    `fold` draws the blocks that the lab first shows instead of each layer. By default, only imported nets are folded.
    """
    return render_graph(_load_definition(caffe_net), ext, rankdir, phase, display_lrm, fold)


def draw_net_to_file(
    caffe_net: Message,
    filename: FilePath,
    rankdir: str = "LR",
    phase: int | None = None,
    display_lrm: bool = False,
    *,
    fold: bool | None = None,
) -> None:
    """Write the result of `draw_net` to `filename`, whose suffix selects the format. `.dot` is Graphviz source."""
    write_file(filename, draw_net(caffe_net, rankdir, Path(filename).suffix[1:], phase, display_lrm, fold=fold))


def get_pydot_graph(
    caffe_net: Message, rankdir: str, label_edges: bool = True, phase: int | None = None, display_lrm: bool = False
) -> Any:
    """Return the graph of `draw_net` as a `pydot.Dot`, with blob labels if `label_edges`. It requires pydot."""
    dot = build_dot_graph(_load_definition(caffe_net), rankdir, phase, display_lrm)
    for edge in () if label_edges else dot.edges():
        edge.attr["xlabel"] = ""
    return import_module("pydot").graph_from_dot_data(dot.string())[0]


def _load_definition(net: Any) -> Definition:
    load_plugins()
    if isinstance(net, Net):
        return net.graph.definition
    if not hasattr(net, "DESCRIPTOR"):
        return read_definition(net)
    if net.DESCRIPTOR.name != "NetParameter":
        raise CaffeLabError(f"Only a NetParameter can be drawn, not a {net.DESCRIPTOR.name}.")
    stripped = type(net).FromString(net.SerializePartialToString())
    for layer in [*stripped.layer, *stripped.layers, *(old.layer for old in stripped.layers if old.HasField("layer"))]:
        layer.ClearField("blobs")  # It may have been read from a caffemodel.
    return create_definition(stripped)
