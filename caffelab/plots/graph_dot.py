"""Draws a net with Graphviz, in any of its file formats: one box per layer, or folded as the lab opens it."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress

import pygraphviz

from ..analysis.blocks import fold_graph
from ..analysis.folding.block import Block, get_family
from ..arrays import Shape, format_shape
from ..errors import CaffeLabError
from ..formats.prototxt import Definition
from ..formats.schema import Message
from ..graph.graph import MAX_LAYERS, Graph, build_drawable_graph
from ..graph.input_substitution import infer_implied_shapes
from ..graph.node import Node, Shapes, Value
from ..proto.caffe_pb2 import TEST, TRAIN, Phase
from .graph_labels import list_details
from .graph_linear_layout import lay_out_linearly
from .graph_svg import STYLE, format_dtype_suffix, get_colour_class, list_results
from .text import escape_markup, format_label

DIRECTIONS = ("TB", "LR", "BT", "RL")
FORMATS = ("svg", "png", "pdf", "jpg", "jpeg", "gif", "eps", "ps", "dot", "gv", "raw")
_MAX_DOT_NODES, _MAX_RANKS_CROSSED = 1500, 3000  # Graphviz takes about a second at these limits.
_MAX_PRODUCERS = 16  # of one blob, that get an edge to its consumer
_MAX_SHAPE_LINES = 4  # of a folded block
_MAX_SIZE_INCHES = 330  # A bitmap has at most 32,767 pixels a side.
_HUES = dict(re.findall(r"\.(\w+) \{ --hue: (#\w+)", STYLE.read_text()))  # the lab's own colours


def render_graph(
    definition: Definition,
    file_format: str,
    direction: str,
    phase: int | None,
    rates: bool = False,
    fold: bool | None = None,
) -> bytes:
    """Return the drawing of `definition` in `file_format`, laid out in `direction`.

    If `phase` is None, all layers are drawn. `rates` adds each layer's lr_mult.
    If `fold` is None, only a net whose layers have scopes is folded.
    """
    if file_format.lower() not in FORMATS:
        raise CaffeLabError(f"Cannot draw a {file_format!r} file. End its name in one of: {', '.join(FORMATS)}.")
    dot = build_dot_graph(definition, direction, phase, rates, fold)
    if file_format.lower() in ("dot", "gv", "raw"):
        return dot.string().encode()
    if file_format.lower() != "svg":
        dot.graph_attr["size"] = _MAX_SIZE_INCHES if file_format.lower() != "pdf" else 200  # which is PDF's limit
    edges = sorted({(int(edge[0]), int(edge[1])) for edge in dot.edges_iter()}, key=lambda edge: edge[1])
    if len(dot) <= _MAX_DOT_NODES and _count_crossed_ranks(edges) <= _MAX_RANKS_CROSSED:
        return dot.draw(format=file_format.lower(), prog="dot")
    lay_out_linearly(dot, direction)
    dot.has_layout = True
    return dot.draw(format=file_format.lower())


def build_dot_graph(
    definition: Definition, direction: str, phase: int | None, rates: bool = False, fold: bool | None = None
) -> pygraphviz.AGraph:
    if direction not in DIRECTIONS or phase not in (None, TRAIN, TEST):
        raise CaffeLabError(
            f"Give a direction out of {', '.join(DIRECTIONS)}, and caffe.TRAIN, caffe.TEST or None as the phase."
        )
    if not 0 < len(definition.net.layer) <= MAX_LAYERS:
        raise CaffeLabError(f"{definition.source} has {len(definition.net.layer)} layers. Give 1 to {MAX_LAYERS:,}.")
    dot = pygraphviz.AGraph(directed=True, strict=False, rankdir=direction, ranksep=0.2, nodesep=0.25, pad=0.15)
    dot.graph_attr.update(nslimit=8, mclimit=0.5, fontname="Helvetica", labelloc="t")
    if definition.net.name:
        dot.graph_attr["label"] = f"<{_escape_label(definition.net.name)}>"
    dot.node_attr.update(shape="box", style="rounded,filled", fontname="Helvetica", fontsize=11, height=0.3)
    dot.node_attr.update(width=1.4, margin="0.14,0.06")
    dot.edge_attr.update(color=_HUES["box"], arrowsize=0.6, fontname="Helvetica", fontsize=9, fontcolor="#555555")
    if any(spec.scope for spec in definition.net.layer) if fold is None else fold:
        _add_blocks(dot, build_drawable_graph(definition, TEST if phase is None else phase), rates)
    else:
        _add_layers(dot, definition, phase, rates)
    return dot


def _add_blocks(dot: pygraphviz.AGraph, graph: Graph, rates: bool) -> None:
    shapes = infer_implied_shapes(graph)
    blocks, numbers = fold_graph(graph, shapes), dict[Value, int]()

    def add_children(parent: pygraphviz.AGraph, children: Iterable[Block]) -> None:
        for block in children:
            if block.is_initially_open:
                label = f"<{_escape_label(block.name)}>"
                style = {"style": "rounded", "color": _HUES["box"], "fontsize": 10, "labeljust": "l"}
                add_children(parent.add_subgraph(name=f"cluster{block.id}", label=label, **style), block.children)
                continue
            if block.children:
                results = (format_shape(shapes.get(v)) + format_dtype_suffix(v) for v in list_results(block))
                lines = [list_details(block)[0], *list(dict.fromkeys(results))[:_MAX_SHAPE_LINES]]
            else:
                unknown = _list_unknown_fields(graph.definition, block.main_node.spec)
                lines = _build_label_lines(block.main_node.spec, block.main_node, shapes, unknown, rates)
            _add_box(parent, number := len(dot), block.name, lines, get_colour_class(block))
            numbers.update(dict.fromkeys(list_results(block), number))
            for source in dict.fromkeys(numbers[value] for value in block.inputs if value in numbers):
                dot.add_edge(source, number, weight=20 if source == number - 1 else 1)

    add_children(dot, blocks)


def _add_box(parent: pygraphviz.AGraph, number: int, name: str, lines: list[str], colour_class: str) -> None:
    hue = _HUES.get(colour_class, _HUES["box"])
    small = "".join(f'<BR/><FONT POINT-SIZE="9" COLOR="#444444">{_escape_label(line)}</FONT>' for line in lines if line)
    parent.add_node(number, label=f"<<B>{_escape_label(name)}</B>{small}>", color=hue, fillcolor=f"{hue}30")


def _list_unknown_fields(definition: Definition, spec: Message) -> list[str]:
    return [field.enum_value or field.name for field in definition.get_unknown_fields(spec)]


def _add_layers(dot: pygraphviz.AGraph, definition: Definition, phase: int | None, rates: bool) -> None:
    specs = list(definition.net.layer)
    nodes = dict(_infer_nodes(definition, phase))
    phases = [{candidate for candidate in (TRAIN, TEST) if _is_in_phase(spec, candidate)} for spec in specs]
    producers: dict[str, list[int]] = {}  # several, where phases or stages have one each
    for index, spec in enumerate(specs):
        node, shapes = nodes.get(id(spec), (None, {}))
        if phase is not None and phase not in phases[index]:
            continue
        lines = _build_label_lines(spec, node, shapes, _list_unknown_fields(definition, spec), rates)
        _add_box(dot, index, spec.name, lines, "custom" if spec.type == "Python" else get_family(node) if node else "")
        for name in spec.bottom:
            for producer in producers.get(name, []):
                if phases[index] & phases[producer]:
                    # A plain `label` would take part in the layout, and make that of a long net take a minute.
                    label = {"xlabel": f"< {_escape_label(name)} >"} if name != specs[producer].top[0] else {}
                    dot.add_edge(producer, index, weight=20 if producer == index - 1 else 1, **label)
        for name in spec.top:
            producers[name] = [index] if name in spec.bottom else [*producers.get(name, [])[-_MAX_PRODUCERS:], index]


def _count_crossed_ranks(edges: list[tuple[int, int]]) -> int:
    """Return the number of ranks that `edges`, which are sorted by target, cross together.

    Graphviz adds a virtual node for each, and takes minutes for a few thousand.
    """
    ranks: defaultdict[int, int] = defaultdict(int)
    for source, target in edges:
        ranks[target] = max(ranks[target], ranks[source] + 1)
    # A node with no inputs can be ranked just above its first consumer.
    source_ranks = {source: ranks[target] - 1 for source, target in sorted(edges, key=lambda edge: -ranks[edge[1]])}
    return sum(ranks[target] - (ranks[source] or source_ranks[source]) - 1 for source, target in edges)


def _infer_nodes(definition: Definition, phase: int | None) -> Iterator[tuple[int, tuple[Node, Shapes]]]:
    """Yield (id of its message, (node, shapes)) for each layer, except those that only a stage or level includes."""
    for candidate in (TRAIN, TEST) if phase is None else (phase,):
        with suppress(CaffeLabError):
            graph = build_drawable_graph(definition, candidate)
            shapes = infer_implied_shapes(graph)
            has_source = any(not node.spec.bottom for node in graph.nodes)
            yield from ((id(node.spec), (node, shapes)) for node in graph.nodes if has_source or phase is not None)


def _is_in_phase(spec: Message, phase: int) -> bool:
    """Return whether `spec` is included in `phase` at some stage and level."""
    return (not spec.include or any(not rule.HasField("phase") or rule.phase == phase for rule in spec.include)) and (
        not any(
            [field.name for field, _ in rule.ListFields()] == ["phase"] and rule.phase == phase for rule in spec.exclude
        )
    )


def _build_label_lines(spec: Message, node: Node | None, shapes: Shapes, unknown: list[str], rates: bool) -> list[str]:
    is_shaped = node and not node.error_message and all(bottom in shapes for bottom in node.bottoms)
    settings = node.layer.describe([shapes[bottom] for bottom in node.bottoms]) if node and is_shaped else ""
    is_python = spec.type == "Python"
    rules = [" ".join([Phase.Name(rule.phase)] * rule.HasField("phase") + list(rule.stage)) for rule in spec.include]
    return [
        f"{spec.type} {spec.python_param.layer if is_python else settings}".strip(),
        *(
            _format_top(top.name, shapes.get(top), spec) + format_dtype_suffix(top)
            for top in (node.tops if node else ())
        ),
        " or ".join(filter(None, rules)),
        " ".join(["lr_mult", *(f"{entry.lr_mult:g}" for entry in spec.param)]) if rates and spec.param else "",
        _summarize_error(node.error_message, unknown) if node and node.error_message and not is_python else "",
    ]


def _format_top(name: str, shape: Shape | None, spec: Message) -> str:
    is_name_implied = len(spec.top) == 1 and name in (spec.name, *spec.bottom)
    return ("" if is_name_implied else f"{name}  ") + format_shape(shape)


def _summarize_error(error_message: str, unknown: list[str]) -> str:
    if "is unknown to caffelab" in error_message:
        return "unknown type"
    return f"unknown: {', '.join(unknown)}" if unknown else error_message.rpartition("': ")[2].partition(". ")[0]


def _escape_label(text: str) -> str:
    """Escape `text` for an HTML-like label. Graphviz treats a backslash as an escape, and rejects an empty tag."""
    return escape_markup(format_label(text, 60)).replace("\\", "\\\\") or " "
