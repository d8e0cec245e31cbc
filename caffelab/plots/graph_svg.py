"""Renders a laid-out graph as SVG, for both the live view and the static preview."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

from ..analysis.blocks import fold_graph, get_initially_open_ids
from ..analysis.folding.block import Block, get_family
from ..arrays import format_shape
from ..graph.node import Node, Shapes, Value
from ..net.net import Net
from .graph_labels import elide_name, list_details
from .graph_layout import SPINE_OFFSET, TITLE_HEIGHT, Arrow, Box, Drawing, lay_out_graph
from .text import escape_markup, format_sample_shape

STYLE = Path(__file__).with_name("graph.css")
MARGIN = 6
_CORNER_RADIUS, _ARROWHEAD_LENGTH, _ARROWHEAD_HALF_WIDTH = 5, 4.5, 2.6
_MAX_LISTED_VALUES = 6  # in a tooltip
_LEGEND_HEIGHT = 16
_LEGEND = f'<text class="legend" x="0" y="{-_LEGEND_HEIGHT // 2}">Dashed: no weights loaded</text>'


@dataclass(frozen=True)
class Measure:
    """A quantity per layer, by which boxes are coloured instead of by type."""

    amounts: list[float]
    text: Callable[[float], str]

    def get_total(self, block: Block) -> float:
        return sum(self.amounts[node.index] for node in block.nodes)

    def format_total(self, block: Block) -> list[str]:
        return [self.text(self.get_total(block))]


def render_net_svg(net: Net) -> str:
    """Return a standalone SVG of the folded graph of `net`."""
    shapes = net.runtime.view.get_shapes(net.graph.values)
    blocks = fold_graph(net.graph, shapes)
    drawing = lay_out_graph(blocks, get_initially_open_ids(blocks))
    return render_graph_svg(drawing, shapes, net.unloaded, standalone=True)


def render_graph_svg(
    drawing: Drawing,
    shapes: Shapes,
    unloaded: Collection[Node] = (),
    measure: Measure | None = None,
    standalone: bool = False,
) -> str:
    """Return `drawing` as SVG, with `shapes` below its boxes and the `unloaded` layers outlined.

    `measure` colours the boxes. A `standalone` SVG includes its style sheet and background.
    """
    width, height, unloaded_nodes = round(drawing.width + 2 * MARGIN), round(drawing.height + 2 * MARGIN), set(unloaded)
    top = MARGIN + _LEGEND_HEIGHT * bool(unloaded)
    height += top - MARGIN
    max_amount = max(map(measure.get_total, (box.block for box in drawing.boxes))) if measure else 0
    paper = f'<rect class="paper" x="{-MARGIN}" y="{-top}" width="100%" height="100%"/>'
    parts = [
        f"<style>{STYLE.read_text()}</style>{paper}" if standalone else "",
        _LEGEND if unloaded else "",
        *map(_render_frame, drawing.frames),
        *map(_render_arrow, drawing.arrows),
        *(_render_shapes(box, shapes) for box in drawing.boxes),
        *(_render_box(box, shapes, unloaded_nodes, measure, max_amount) for box in drawing.boxes),
    ]
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" class="cl-net" width="{width}" height="{height}" '
        f'viewBox="{-MARGIN} {-top} {width} {height}">{"".join(parts)}</svg>'
    )


def get_arrow_id(arrow: Arrow) -> str:
    return f"{arrow.source.id}:{arrow.target.id}"


def get_colour_class(block: Block) -> str:
    """Return the class in graph.css that gives `block` its colour."""
    if any(node.error_message for node in block.nodes):
        return "problem"
    if block.block_type and any(node.bottoms[1:] for node in block.nodes):
        return "block"
    families = list(map(get_family, block.nodes))
    return "convolution" if "convolution" in families else get_family(block.main_node)


def list_results(block: Block) -> list[Value]:
    """Return the outputs of `block`, except for the constants that it shares with other blocks."""
    return [value for value in block.outputs if value.producer.bottoms or not block.children] or block.outputs


def format_dtype_suffix(value: Value) -> str:
    """Return a space and the dtype of `value`, or nothing if that is the net's dtype."""
    return "" if value.own_dtype is None else f" {value.own_dtype}"


def build_tooltip(block: Block, shapes: Shapes, is_unloaded: bool) -> list[str]:
    errors = [node.error_message for node in block.nodes if node.error_message]
    opaque_names = [node.name for node in block.nodes if get_family(node) == "opaque"]
    return [
        *_describe_block(block, shapes),
        *errors[:1],
        *(f"PyTorch runs {name} as one opaque layer." for name in opaque_names[:_MAX_LISTED_VALUES]),
        *["No saved weights were loaded here."] * is_unloaded,
    ]


def _render_shapes(box: Box, shapes: Shapes) -> str:
    """Return the label below `box`: the distinct shapes of its results, as many as fit."""
    values = list_results(box.block)
    labels = list(
        dict.fromkeys(format_sample_shape(shapes.get(value)) + format_dtype_suffix(value) for value in values)
    )
    text, room = ", ".join(labels), box.width - SPINE_OFFSET - 4
    if labels[1:] and elide_name(text, room, {}) != text:
        text = f"{labels[-1]} and {len(values) - 1} more"
    x, y = box.x + SPINE_OFFSET + 7, box.y + box.height + 10.5
    return f'<text class="shape" x="{x:.1f}" y="{y:.1f}">{text}</text>' if text else ""


def _render_arrow(arrow: Arrow) -> str:
    (x, y), (tip_x, tip_y), half_width = arrow.points[0], arrow.points[-1], _ARROWHEAD_HALF_WIDTH
    if arrow.is_long:
        lane_x = arrow.points[1][0]
        outward = 1 if lane_x > x else -1
        corner_x = lane_x - outward * min(_CORNER_RADIUS, abs(lane_x - x) / 2)
        base_x = tip_x + outward * _ARROWHEAD_LENGTH
        path = (
            f"H{corner_x:.1f}Q{lane_x:.1f} {y:.1f} {lane_x:.1f} {y + _CORNER_RADIUS:.1f}V{tip_y - _CORNER_RADIUS:.1f}"
            f"Q{lane_x:.1f} {tip_y:.1f} {corner_x:.1f} {tip_y:.1f}H{base_x:.1f}"
        )
        base = f"{base_x:.1f},{tip_y - half_width:.1f} {base_x:.1f},{tip_y + half_width:.1f}"
    else:
        base_y = tip_y - _ARROWHEAD_LENGTH
        path, base = f"V{base_y:.1f}", f"{x - half_width:.1f},{base_y:.1f} {x + half_width:.1f},{base_y:.1f}"
    return (
        f'<g class="arrow" data-id="{get_arrow_id(arrow)}"><path d="M{x:.1f} {y:.1f}{path}"/>'
        f'<polygon points="{tip_x:.1f},{tip_y:.1f} {base}"/></g>'
    )


def _render_frame(box: Box) -> str:
    title = f"Fold {escape_markup(box.block.name)}: {escape_markup(list_details(box.block)[0])}"
    return (
        f'<g class="frame" data-id="{box.block.id}" transform="translate({box.x:.1f} {box.y:.1f})">'
        f'<rect class="outline" width="{box.width:.1f}" height="{box.height:.1f}" rx="7"/>'
        f'<g class="toggle"><title>{title}</title><rect width="{box.width:.1f}" height="{TITLE_HEIGHT}" rx="7"/>'
        f'<g transform="translate({box.indent:.1f})"><path d="M3 8l3.5 4 3.5-4"/>'
        f'<text x="{SPINE_OFFSET + 7}" y="13.5">{escape_markup(box.name)}</text></g></g></g>'
    )


def _render_box(box: Box, shapes: Shapes, unloaded: set[Node], measure: Measure | None, max_amount: float) -> str:
    block, width, height = box.block, box.width, box.height
    is_unloaded = not unloaded.isdisjoint(block.nodes)
    has_opaque_layer = any(get_family(node) == "opaque" for node in block.nodes)
    css_class = "measured" if measure else get_colour_class(block)
    css_class += " unloaded" * is_unloaded + " constant" * block.is_constant
    tint = f' style="--fraction:{(measure.get_total(block) / (max_amount or 1)) ** 0.5:.2f}"' if measure else ""
    notes = build_tooltip(block, shapes, is_unloaded)
    radius = height / 2 if block.is_constant else 5
    toggle = f'<g class="toggle"><rect width="20" height="{height}"/><path d="M8 6.5l4 3.5-4 3.5"/></g>'
    return (
        f'<g class="box {css_class}" data-id="{block.id}" '
        f'transform="translate({box.x:.1f} {box.y:.1f})"{tint}><title>{"&#10;".join(map(escape_markup, notes))}</title>'
        f'<rect class="base" width="{width}" height="{height}" rx="{radius}"/>'
        f'<rect class="face" width="{width}" height="{height}" rx="{radius}"/>'
        + f'<path class="opaque-mark" d="M{width - 11} {height}h6q5 0 5-5v-6z"/>' * has_opaque_layer
        + f'<circle class="stop" cy="{height / 2}" r="4"/><circle class="edit" cx="{width}" cy="1" r="4.5"/>'
        + toggle * bool(block.children)
        + f'<text class="name" x="{19 if block.children else 8}" y="14">{escape_markup(box.name)}</text>'
        f'<text class="detail" x="{width - 7}" y="14">{escape_markup(box.detail)}</text></g>'
    )


def _describe_block(block: Block, shapes: Shapes) -> list[str]:
    first, last = block.nodes[0], block.nodes[-1]
    results = [
        f"→ {value.name} {format_shape(shapes.get(value))}{format_dtype_suffix(value)}"
        for value in list_results(block)[:_MAX_LISTED_VALUES]
    ]
    if block.block_type:
        summary = ", ".join(dict.fromkeys([list_details(block)[0], f"{len(block.nodes)} layers"]))
        return [block.name, summary, f"{first.name} to {last.name}", *results]
    if block.children:
        return [block.name, ", ".join(node.type for node in block.nodes[:_MAX_LISTED_VALUES]), *results]
    has_shapes = not first.error_message and all(bottom in shapes for bottom in first.bottoms)
    settings = first.layer.describe([shapes[bottom] for bottom in first.bottoms]) if has_shapes else ""
    return [first.name, f"{first.type} {settings}", *results]
