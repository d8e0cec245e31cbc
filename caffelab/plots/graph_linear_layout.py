"""A linear-time layout for nets that are too large for Graphviz's dot: one line of boxes, with arcs."""

import re
from html import unescape
from math import log2

import pygraphviz

from .text import estimate_text_width

_GAP, _ARROWHEAD_LENGTH = 18, 6  # points between boxes, and of an arrow's head


def lay_out_linearly(dot: pygraphviz.AGraph, direction: str) -> None:
    """Set `pos` on each node and edge of `dot`, for Graphviz's "nop2" program."""
    is_vertical, sign = direction in ("TB", "BT"), -1 if direction in ("TB", "RL") else 1

    def format_point(along: float, across: float) -> str:
        return "{:.1f},{:.1f}".format(*((across, sign * along) if is_vertical else (sign * along, across)))

    boxes, start = {}, 0.0
    for number, node in enumerate(dot.nodes_iter()):
        lines = [unescape(re.sub("<[^<>]*>", "", line)) for line in node.attr["label"].split("<BR/>")]
        width, height = max(100, max(estimate_text_width(line, 11) for line in lines) + 24), 12 * len(lines) + 12
        length, breadth = (height, width) if is_vertical else (width, height)
        node.attr.update(pos=format_point(start + length / 2, 0), width=width / 72, height=height / 72)
        boxes[str(node)] = (number, start, start + length, breadth / 2)
        start += length + _GAP
    widest = max(box[3] for box in boxes.values())
    for edge in dot.edges_iter():
        (first, top, bottom, side), (last, next_top, next_bottom, next_side) = boxes[edge[0]], boxes[edge[1]]
        if last == first + 1:
            points = [
                (next_top, 0.0),
                (bottom, 0.0),
                (bottom, 0.0),
                (next_top - _ARROWHEAD_LENGTH, 0.0),
                (next_top - _ARROWHEAD_LENGTH, 0.0),
            ]
        else:
            out, back, reach = (top + bottom) / 2, (next_top + next_bottom) / 2, widest + 16 * log2(last - first + 1)
            points = [
                (back, next_side),
                (out, side),
                (out, reach),
                (back, reach),
                (back, next_side + _ARROWHEAD_LENGTH),
            ]
        edge.attr.update(pos="e," + " ".join(format_point(*entry) for entry in points), xlabel="")
