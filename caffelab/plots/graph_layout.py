"""Lays out a folded graph as one column of boxes, so that a graph of any shape fits a narrow pane.

An arrow between adjacent boxes is straight. The others share vertical lanes beside the column.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from ..analysis.folding.block import Block, is_stored_operand
from ..graph.node import Value
from .graph_labels import (
    Describe,
    count_words,
    elide_name,
    fit_label,
    get_relative_name,
    list_details,
    measure_box_width,
)

BOX_HEIGHT, TITLE_HEIGHT = 20, 18
SPINE_OFFSET = 17  # of the straight arrows, from the left edge of the boxes
STATIC_WIDTH = 460
_GAP = 14
_FRAME_PADDING = 5
_CONSTANT_INDENT = 30
_MIN_BOX_WIDTH = 150
_FIRST_LANE_OFFSET, _LANE_SPACING = 12, 6
_MAX_LANE_FRACTION = 0.3  # of the width. More lanes move closer together.

Point = tuple[float, float]


@dataclass
class Box:
    block: Block
    name: str  # as drawn: relative to its module, and elided to fit
    detail: str = ""
    x: float = 0  # of the top left corner
    y: float = 0
    width: float = 0
    height: float = BOX_HEIGHT
    indent: float = 0  # of the column from the left edge of a frame


@dataclass
class Arrow:
    source: Block
    target: Block
    value: Value
    points: list[Point] = field(default_factory=list)  # its corners, from the source to the tip

    @property
    def is_long(self) -> bool:
        return len(self.points) > 2


@dataclass
class Drawing:
    boxes: list[Box]  # from top to bottom
    frames: list[Box]  # the opened blocks, each before those inside it
    arrows: list[Arrow]
    width: float
    height: float


@dataclass
class _Lane:
    """A line beside the column. Each box that enters it feeds each box that it exits to further down."""

    entry_rows: list[int]
    exit_rows: set[int]
    side: int = 1  # 0 is left
    offset: float = 0  # from the column


@dataclass
class _Frame:
    box: Box
    first_row: int
    last_row: int = 0
    offsets: tuple[float, float] = (0, 0)  # of its left and right edges, from the column


def lay_out_graph(
    blocks: list[Block],
    opened: Collection[str] = (),
    max_width: float = STATIC_WIDTH,
    describe: Describe = list_details,
) -> Drawing:
    """Return `blocks` and their arrows, within `max_width`. Blocks whose ID is in `opened` show their children.

    `describe` gives the text beside a box's name.
    """
    boxes: list[Box] = []
    frames: list[_Frame] = []

    def add_rows(children: Iterable[Block], module: str, y: float) -> float:
        for block in children:
            box = Box(block, get_relative_name(block, module), y=y)
            if block.children and block.id in opened:
                frames.append(frame := _Frame(box, len(boxes)))
                inner_module = block.name.partition(" (")[0] if block.block_type == "module" else module
                y = add_rows(block.children, inner_module, y + TITLE_HEIGHT + 2) + _FRAME_PADDING
                frame.last_row, box.height = len(boxes) - 1, y - box.y - _FRAME_PADDING
            else:
                boxes.append(box)
                y += BOX_HEIGHT + _GAP
        return y

    height = add_rows(blocks, "", 0)
    arrows = _collect_arrows(boxes)
    straight = _find_straight_edges(boxes, arrows)
    lanes = _bundle_edges(arrows, straight)
    left, right = _assign_offsets(list({id(lane): lane for lane in lanes.values()}.values()), frames, len(boxes))
    scale = min(1, _MAX_LANE_FRACTION * max_width / max(left + right, 1))
    left, right = round(left * scale), round(right * scale)
    needed = max(measure_box_width(b.block, b.name, describe) + _CONSTANT_INDENT * b.block.is_constant for b in boxes)
    width = int(min(max(needed, _MIN_BOX_WIDTH), max_width - left - right))
    for box in boxes:
        indent = _CONSTANT_INDENT * box.block.is_constant
        box.x, box.width = left + indent, width - indent
    for frame in frames:
        frame.box.indent, frame.box.width = frame.offsets[0] * scale, width + sum(frame.offsets) * scale
        frame.box.x = left - frame.box.indent
    for (source, target), arrow in arrows.items():
        start, end = boxes[source], boxes[target]
        if (source, target) in straight:
            x = max(start.x, end.x) + SPINE_OFFSET
            arrow.points = [(x, start.y + BOX_HEIGHT), (x, end.y)]
        else:
            lane = lanes[source]
            x = left + width + lane.offset * scale if lane.side else left - lane.offset * scale
            start_x, end_x = (box.x + lane.side * box.width for box in (start, end))
            arrow.points = [(start_x, start.y + 14), (x, start.y + 14), (x, end.y + 6), (end_x, end.y + 6)]
    word_counts = count_words(box.name for box in boxes)
    for box in boxes:
        box.name, box.detail = fit_label(box.block, box.name, box.width, describe, word_counts)
    for frame in frames:
        frame.box.name = elide_name(frame.box.name, (width - SPINE_OFFSET - 7), word_counts)
    return Drawing(boxes, [frame.box for frame in frames], list(arrows.values()), left + width + right, height)


def _collect_arrows(boxes: list[Box]) -> dict[tuple[int, int], Arrow]:
    """Return the arrows by source row and target row. A shared constant has arrows only if its own box is drawn."""
    rows = {value: row for row, box in enumerate(boxes) for value in box.block.outputs}
    arrows: dict[tuple[int, int], Arrow] = {}
    for row, box in enumerate(boxes):
        for value in box.block.inputs:
            source = boxes[rows[value]].block
            if not source.children or not is_stored_operand(value.producer):
                arrows.setdefault((rows[value], row), Arrow(source, box.block, value))
    return arrows


def _find_straight_edges(boxes: list[Box], edges: Collection[tuple[int, int]]) -> set[tuple[int, int]]:
    """Return the `edges` between adjacent rows, and those that pass only constants, which are indented."""
    rows = [row for row, box in enumerate(boxes) if not box.block.is_constant]
    return {edge for edge in [*pairwise(rows), *((row, row + 1) for row in range(len(boxes)))] if edge in edges}


def _bundle_edges(edges: Iterable[tuple[int, int]], straight: set[tuple[int, int]]) -> dict[int, _Lane]:
    """Return the lane of each source row. A fan-out, a fan-in and a dense block take one lane each."""
    targets: defaultdict[int, set[int]] = defaultdict(set)
    for source, target in edges:
        targets[source].add(target)
    lanes: dict[int, _Lane] = {}
    by_last_exit: defaultdict[int, list[_Lane]] = defaultdict(list)
    for source in sorted(targets):
        if exits := {target for target in targets[source] if (source, target) not in straight}:
            candidates = by_last_exit[max(exits)]
            for lane in candidates:
                if exits <= {row for row in lane.exit_rows if row > source} <= targets[source]:
                    lane.entry_rows.append(source)
                    break
            else:
                candidates.append(lane := _Lane([source], exits))
            lanes[source] = lane
    return lanes


def _assign_offsets(lanes: list[_Lane], frames: list[_Frame], row_count: int) -> tuple[float, float]:
    """Position `lanes` and `frames` from the column outward, and return the widths that they take on each side."""
    # Each row has two slots, since an arrow enters a box above the point where another leaves it.
    extents, lane_counts = np.zeros((2, 2 * row_count)), np.zeros((2, 2 * row_count), int)

    def get_rank(item: _Lane | _Frame) -> tuple[int, int, int]:
        """A frame follows the lanes inside it, and precedes those that leave it."""
        is_lane = isinstance(item, _Lane)
        first, last = (
            (item.entry_rows[0], max(item.exit_rows)) if isinstance(item, _Lane) else (item.first_row, item.last_row)
        )
        depth = sum(frame.first_row <= first and last <= frame.last_row for frame in frames)
        return -depth, not is_lane, last - first

    items: list[_Lane | _Frame] = [*lanes, *reversed(frames)]
    for item in sorted(items, key=get_rank):
        if isinstance(item, _Frame):
            span = slice(2 * item.first_row, 2 * item.last_row + 2)
            extents[:, span] = (offsets := extents[:, span].max(axis=1, keepdims=True) + _FRAME_PADDING)
            item.offsets = (offsets.item(0), offsets.item(1))
            continue
        slots = [2 * row + 1 for row in item.entry_rows] + [2 * row for row in item.exit_rows]
        span, crossings = slice(min(slots), max(slots) + 1), lane_counts[:, slots].sum(axis=1)
        # A fork is on the left and a join on the right, so that parallel branches read from left to right.
        item.side = int(len(item.exit_rows) == 1 if crossings[0] == crossings[1] else crossings.argmin())
        item.offset = max(float(extents[item.side, span].max()) + _LANE_SPACING, _FIRST_LANE_OFFSET)
        extents[item.side, span] = item.offset
        lane_counts[item.side, span] += 1
    return float(extents[0].max()), float(extents[1].max())
