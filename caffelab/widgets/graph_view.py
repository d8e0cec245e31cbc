"""The view of a net's graph, with collapsible blocks and the stepper's position."""

from math import prod
from typing import Any

import traitlets

from ..analysis.blocks import find_enclosing_blocks, fold_graph, get_initially_open_ids, iterate_visible_blocks
from ..analysis.changes import find_edited_layers
from ..analysis.folding.block import Block, create_leaf, iterate_blocks
from ..analysis.search import search_graph
from ..analysis.timing import measure_layer_times
from ..debugger.stepper import Stepper
from ..errors import CaffeLabError
from ..formats.files import FilePath
from ..formats.prototxt import read_definition
from ..graph.graph import Graph, build_drawable_graph
from ..graph.input_substitution import infer_implied_shapes
from ..graph.node import Node, Shapes
from ..interop.loading import import_definition, is_onnx_model
from ..net.net import Net
from ..plots.graph_labels import list_details
from ..plots.graph_layout import STATIC_WIDTH, Drawing, lay_out_graph
from ..plots.graph_svg import MARGIN, STYLE, Measure, build_tooltip, get_arrow_id, render_graph_svg
from ..plots.static_preview import StaticPreview
from ..plots.text import format_byte_count, format_duration, format_label
from ..proto.caffe_pb2 import TEST
from .pane import Pane
from .stepper_pane import get_started_stepper

_MAX_MATCHES = 200  # that are listed
_MIN_WIDTH = 160


class GraphView(Pane):
    """Draws the graph of `net`: a Net, a Stepper, or the path of a prototxt or an ONNX file.

    A file is only parsed, for `phase`, so it may contain layers that cannot run.
    """

    bundle_name = "graph"
    extra_css = STYLE.read_text()

    svg = traitlets.Unicode().tag(sync=True)

    def __init__(self, net: Net | Stepper | FilePath, phase: int = TEST) -> None:
        self.stepper = get_started_stepper(net) if isinstance(net, Net | Stepper) else None
        self._file_graph = None if self.stepper else _read_graph(net, phase)  # type: ignore[arg-type]
        super().__init__()
        self._colour_by = "type"
        self._opened: set[str] = set()  # initially, or by the user
        self._revealed: set[str] = set()  # opened automatically while the cursor is inside
        self._folded_graph = self._latest_graph = self.graph  # the blocks refer to the former
        self._topology = _get_topology(self.graph)
        self._shapes: Shapes = {}  # of the folded graph's values
        self._known_count = -1  # of values that have shapes
        self._times: list[float] | None = None
        self._width = STATIC_WIDTH
        self._svg_key: object = None
        self._blocks: list[Block] = []
        self._blocks_by_id: dict[str, Block] = {}
        self._selected = self._revealed_layer = self.stepper.cursor.layer if self.stepper else -1
        if self.stepper:
            self.stepper.add_observer(self._on_stepper_change, is_deferred=True)  # The active tab is refreshed first.
        self.refresh()

    @property
    def graph(self) -> Graph:
        return self.stepper.graph if self.stepper else self._file_graph  # type: ignore[return-value]

    @property
    def visible(self) -> list[str]:
        """The full names of the boxes that are drawn, from top to bottom."""
        return [block.name for block in self._list_visible_blocks()]

    def unfold(self, layer: str | int) -> None:
        """Open the outermost folded block that contains `layer`, a name or an index."""
        enclosing = find_enclosing_blocks(self._blocks, self.graph.get_node(layer).index)
        self._opened.update([block.id for block in enclosing if block.id not in self._opened | self._revealed][:1])
        self.refresh()

    def fold_all(self) -> None:
        """Fold every block that was folded initially."""
        self._opened, self._revealed = get_initially_open_ids(self._blocks), set()
        self.refresh()

    def colour_by(self, measure: str) -> None:
        """Colour the boxes by `measure`: "type", the "size" of their tops, or their standalone forward "time"."""
        if measure not in self._list_colourings():
            raise CaffeLabError(f"Boxes can be coloured by {' or '.join(self._list_colourings())}, not by {measure!r}.")
        self._colour_by = measure
        self.refresh()

    def refresh(self) -> None:
        if not self.is_visible:
            return
        stepper = self.stepper
        self._sync_with_net()
        if stepper:
            self._selected = stepper.cursor.layer
        if self._selected not in (self._revealed_layer, -1):
            self._revealed = {block.id for block in find_enclosing_blocks(self._blocks, self._selected)}
            self._revealed_layer = self._selected
        measure, unloaded = self._compute_measure(), self._list_unloaded_nodes()
        key = (self._blocks, self._opened | self._revealed, self._width, self._shapes, measure, unloaded)
        with self.hold_sync():
            if self._svg_key != key:
                self._svg_key, self._drawing = key, self._lay_out(self._width)
                self.svg = render_graph_svg(self._drawing, self._shapes, unloaded, measure)
            self.view_state = {
                "marks": self._compute_marks(self._drawing),
                "tooltips": self._build_edited_tooltips(self._drawing, unloaded),
                "colour_by": self._colour_by,
                "colourings": self._list_colourings(),
            }

    def render_static_preview(self) -> StaticPreview:
        self._sync_with_net(refold=self._folded_graph is not self.graph)
        drawing, measure = self._lay_out(STATIC_WIDTH), self._compute_measure()
        svg = render_graph_svg(drawing, self._shapes, self._list_unloaded_nodes(), measure, standalone=True)
        return {"image/svg+xml": svg}

    def handle_click(self, block: str) -> None:
        """Select a layer; or open a block, and select the layer that gives its result."""
        clicked = self._find_block(block)
        if clicked.children:
            self._opened.add(block)
        self._select_block(clicked)

    def handle_toggle(self, block: str) -> None:
        if block in self._opened | self._revealed:
            inside = {inner.id for inner in iterate_blocks([self._find_block(block)])}
            self._opened, self._revealed = self._opened - inside, self._revealed - inside
        else:
            self._opened.add(block)
        self.refresh()

    def handle_move(self, offset: int) -> None:
        """Select the box that is `offset` boxes from the selected one, without opening it."""
        blocks = self._list_visible_blocks()
        position = next((index for index, block in enumerate(blocks) if block.contains(self._selected)), -1)
        self._select_block(blocks[min(max(position + offset, 0), len(blocks) - 1)])

    def handle_enter(self) -> None:
        """Open the selected block, or run to the selected layer. The kernel's selection is used, as the browser's may
        lag.
        """
        for block in [block for block in self._list_visible_blocks() if block.contains(self._selected)]:
            (self.handle_toggle if block.children else self.handle_run_to)(block.id)

    def handle_fold_around(self) -> None:
        """Fold the innermost open block around the selected layer."""
        enclosing = [block.id for block in find_enclosing_blocks(self._blocks, self._selected)]
        for block in [block for block in enclosing if block in self._opened | self._revealed][-1:]:
            self.handle_toggle(block)

    def handle_run_to(self, block: str) -> None:
        if self.stepper and not self._find_block(block).children:
            self.stepper.run_to(self._find_block(block).main_node.index, self.stepper.cursor.diff)

    def handle_search(self, text: str) -> dict[str, Any]:
        matches = search_graph(self.graph, self._blocks, text)
        count = len(matches)
        summary = f"The first {_MAX_MATCHES} of {count:,} matches" if count > _MAX_MATCHES else f"{count} matches"
        return {
            "text": text,
            "rows": [[format_label(m.name, 200), format_label(m.type, 24)] for m in matches[:_MAX_MATCHES]],
            "summary": {0: "No layer, type or module matches", 1: "1 match"}.get(count, summary),
        }

    def handle_find(self, text: str, position: int = 0) -> None:
        """Select the last layer of the match of `text` at `position`, and open the blocks around that match."""
        matches = search_graph(self.graph, self._blocks, text)[position:]
        indices = matches[0].indices if matches else [self.graph.get_node(text).index]
        enclosing = find_enclosing_blocks(self._blocks, indices[-1])
        self._revealed = {block.id for block in enclosing if not block.indices.issubset(indices)}
        self._revealed_layer = indices[-1]
        self._select(indices[-1])

    def handle_resize(self, width: int) -> None:
        self._width = min(max(width - 2 * MARGIN, _MIN_WIDTH), STATIC_WIDTH)
        self.refresh()

    handle_fold_all = fold_all
    handle_colour_by = colour_by

    def _select_block(self, block: Block) -> None:
        self._opened |= self._revealed
        self._revealed_layer = block.nodes[-1].index if block.block_type else block.main_node.index
        self._select(self._revealed_layer)

    def _select(self, layer: int) -> None:
        self._selected = layer
        if self.stepper:
            self.stepper.select(layer)
        else:
            self.refresh()

    def _sync_with_net(self, refold: bool = False) -> None:
        """Update the graph and its shapes. The blocks and their layout are reused unless the topology has changed."""
        graph = self.graph
        if graph is not self._latest_graph:
            topology = _get_topology(graph)
            refold = refold or topology != self._topology
            self._latest_graph, self._topology, self._times = graph, topology, None
        known = self.stepper.net.runtime.view.get_shapes(graph.values) if self.stepper else {}
        if refold or len(known) != self._known_count:
            self._known_count = len(known)
            self._folded_graph, self._shapes = graph, known or _infer_shapes(graph)
            self._replace_blocks(fold_graph(graph, self._shapes))
        elif known and list(known.values()) != list(self._shapes.values()):
            self._shapes = {self._folded_graph.values[value.index]: shape for value, shape in known.items()}
            self._times = None

    def _list_unloaded_nodes(self) -> list[Node]:
        return [self._folded_graph.nodes[node.index] for node in self.stepper.net.unloaded] if self.stepper else []

    def _build_edited_tooltips(self, drawing: Drawing, unloaded: list[Node]) -> dict[str, str]:
        """Return the tooltips of the visible layers that an edit has replaced since the graph was folded."""
        tooltips, graph = {}, self.graph
        for block in (box.block for box in drawing.boxes if not box.block.children):
            old = block.nodes[0]
            if (node := graph.nodes[old.index]).layer is not old.layer:
                pairs = zip(node.bottoms + node.tops, old.bottoms + old.tops)
                shapes = {value: self._shapes[former] for value, former in pairs if former in self._shapes}
                tooltips[block.id] = "\n".join(
                    map(format_label, build_tooltip(create_leaf(node), shapes, old in unloaded))
                )
        return tooltips

    def _replace_blocks(self, blocks: list[Block]) -> None:
        """Adopt `blocks`. One is open or folded as before if it has the same name, or the same first and last layer."""

        def list_keys(block: Block) -> list[object]:
            return [(block.nodes[0].key, block.nodes[-1].key, block.block_type), (block.name, block.block_type)]

        groups = [block for block in self._blocks_by_id.values() if block.children]
        was_open = {key: block.id in self._opened for block in groups for key in list_keys(block)}
        # An edit that moves the selected layer must leave it visible.
        has_moved = [n.key for b in self._blocks for n in b.nodes] != [n.key for b in blocks for n in b.nodes]
        if self._revealed or (self._blocks and has_moved):
            self._revealed_layer = -1
        self._blocks, self._blocks_by_id = blocks, {block.id: block for block in iterate_blocks(blocks)}
        self._opened, self._revealed = set(), set()
        for block in (block for block in self._blocks_by_id.values() if block.children):
            if next((was_open[key] for key in list_keys(block) if key in was_open), block.is_initially_open):
                self._opened.add(block.id)

    def _list_visible_blocks(self) -> list[Block]:
        return list(iterate_visible_blocks(self._blocks, self._opened | self._revealed))

    def _lay_out(self, width: int) -> Drawing:
        describe = measure.format_total if (measure := self._compute_measure()) else list_details
        return lay_out_graph(self._blocks, self._opened | self._revealed, width, describe)

    def _find_block(self, block_id: str) -> Block:
        if block_id not in self._blocks_by_id:
            raise CaffeLabError("The graph changed before that click arrived. Click again.")
        return self._blocks_by_id[block_id]

    def _list_colourings(self) -> list[str]:
        return ["type", "size", *["time"] * bool(self.stepper)]

    def _compute_measure(self) -> Measure | None:
        if self._colour_by == "size":
            shapes, itemsize = self._shapes, self.stepper.net.dtype.itemsize if self.stepper else 4
            sizes = [sum(prod(shapes.get(top, (0,))) for top in node.tops) for node in self._folded_graph.nodes]
            return Measure([size * itemsize for size in sizes], format_byte_count)
        if self._colour_by == "time" and self.stepper:
            if self._times is None:
                self._colour_by = "type"  # retained if the measurement raises
                self._times, self._colour_by = measure_layer_times(self.stepper.net), "time"
            return Measure(self._times, format_duration)
        return None

    def _compute_marks(self, drawing: Drawing) -> dict[str, str]:
        """Return the state flags of each box and arrow that has any, by ID."""
        marks, stepper = {}, self.stepper
        edited = find_edited_layers(stepper.net) if stepper else {}
        edit_result = stepper.net.editor.last_result if stepper and stepper.net.history else None
        for block in (box.block for box in drawing.boxes):
            states = {"selected": block.contains(self._selected)}
            if stepper:
                states["waiting"] = not stepper.has_run(_get_first_node(block))
                states["current"] = bool(
                    stepper.node and stepper.position % stepper.layer_count and block.contains(stepper.node.index)
                )
                states["returned"] = stepper.has_run(block.nodes[-1], backward=True)
                states["break"] = any(block.contains(index) for index, _ in stepper.breakpoints.layers)
                states["failed"] = bool(stepper.failed_node and block.contains(stepper.failed_node.index))
            states["edited"] = any(map(block.contains, edited))
            states["bypassed"] = not block.children and "bypassed" in edited.get(block.main_node.index, "")
            states["reshaped"] = bool(
                edit_result and any(top.name in edit_result.shapes for top in block.nodes[-1].tops)
            )
            marks[block.id] = " ".join(name for name, is_set in states.items() if is_set)
        for arrow in drawing.arrows:
            touches = arrow.source.contains(self._selected) or arrow.target.contains(self._selected)
            returned = bool(stepper and stepper.has_run(_get_first_node(arrow.target), backward=True))
            marks[get_arrow_id(arrow)] = " ".join(["selected"] * touches + ["returned"] * returned)
        return {name: classes for name, classes in marks.items() if classes}


def _read_graph(path: FilePath, phase: int) -> Graph:
    return build_drawable_graph(import_definition(path) if is_onnx_model(path) else read_definition(path), phase)


def _get_first_node(block: Block) -> Node:
    """Return the node at which `block` starts to run. Its constants may run much earlier."""
    while block.children:
        block = next(child for child in block.children if not child.is_constant)
    return block.nodes[0]


def _infer_shapes(graph: Graph) -> Shapes:
    try:
        return infer_implied_shapes(graph)
    except CaffeLabError:  # A layer rejects the implied shapes. The net reports that once it has real shapes.
        return {}


def _get_topology(graph: Graph) -> list[object]:
    """Return everything in `graph` that the blocks and their layout depend on."""
    return [
        [
            (node.key, node.name, node.type, node.spec.scope, node.error_message, node.layer.family)
            for node in graph.nodes
        ],
        [(value.name, value.producer.index, value.own_dtype) for value in graph.values],
        [bottom.index for node in graph.nodes for bottom in node.bottoms],
    ]
