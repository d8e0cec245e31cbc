"""Laying out a worksheet, or its key, as the shapes of one page. Lengths are in points."""

from collections.abc import Iterator
from dataclasses import dataclass
from textwrap import wrap
from typing import NamedTuple

import numpy as np

from ...analysis.im2col.number_text import ROUNDED_PREFIX, format_element, format_fraction
from ...analysis.im2col.panel import ElementFlag
from ...analysis.im2col.sandbox import Sandbox
from ...arrays import Array, format_shape
from ...errors import CaffeLabError
from ...plots.diagram_shapes import Box, Text
from ...plots.text import estimate_text_width
from . import wording
from .problems import SIZE_ADVICE, Problem

PAPER_SIZES = {"A4": (595.28, 841.89), "Letter": (612.0, 792.0)}
_MARGIN, _GAP, _LINE_HEIGHT, _LABEL_HEIGHT = 48, 20, 15, 15
_ELEMENT_SIZES = range(38, 21, -2)  # of an element that the student fills in: from 13 mm down to 8 mm
_GIVEN_SCALE = 0.74  # of a given element, relative to that
_MIN_WORKING_HEIGHT, _WORKING_LINE_HEIGHT = 100, 24
_BLACK, _GRAY, _LIGHT_GRAY = "#000000", "#555555", "#aaaaaa"

Shapes = list[Box | Text]


class Grid(NamedTuple):
    """One matrix. An element that is NaN has no value."""

    label: str
    values: Array


class Group(NamedTuple):
    """The matrices of one array."""

    title: str
    grids: list[Grid]
    is_answer: bool


@dataclass(frozen=True)
class PageLayout:
    """What all pages of a class share. `has_columns` adds the column matrix to the task."""

    sandbox: Sandbox
    title: str
    paper_size: tuple[float, float]
    has_columns: bool

    def create_page(self, problem: Problem, identifier: str, name: str, is_key: bool) -> Shapes:
        """Return the shapes of a page. Unless `is_key`, none of them depends on the answer's values."""
        right, bottom = (length - _MARGIN for length in self.paper_size)
        shapes = list(self._iterate_header(identifier, name, is_key))
        task = list(self._iterate_lines(wording.format_task(self.sandbox, problem, self.has_columns), _MARGIN + 68))
        groups = self._list_groups(problem)
        for element_size in _ELEMENT_SIZES:
            grids, y = self._arrange_groups(groups, task[-1].y + _GAP + 8, element_size, is_key)
            if y <= bottom - _MIN_WORKING_HEIGHT:
                break
        else:
            advice = SIZE_ADVICE + " Or leave out im2col." * self.has_columns
            raise CaffeLabError(f"The exercise does not fit a page with room to write. {advice}")
        shapes += [*task, *grids, Text(_MARGIN, y, "Worked example" if is_key else "Your work", 12, _BLACK)]
        if is_key:
            return [*shapes, *self._iterate_lines(wording.format_worked_example(problem), y + _GAP)]
        rules = np.arange(y + _WORKING_LINE_HEIGHT + 6, bottom, _WORKING_LINE_HEIGHT)
        return [*shapes, *(Box(_MARGIN, rule, right - _MARGIN, 0, _LIGHT_GRAY, 0.4) for rule in rules)]

    def _iterate_header(self, identifier: str, name: str, is_key: bool) -> Iterator[Box | Text]:
        right, label = self.paper_size[0] - _MARGIN, f"{'KEY to sheet' if is_key else 'Sheet'} {identifier}"
        label_width = 170
        yield _fit_text(Text(_MARGIN, _MARGIN + 4, self.title, 17, _BLACK), right - _MARGIN)
        yield Text(_MARGIN, _MARGIN + 36, "Name", 10, _GRAY)
        name_x, name_width = _MARGIN + 38, right - _MARGIN - 38 - label_width - _GAP
        yield Box(name_x, _MARGIN + 46, name_width, 0, _BLACK, 0.6)
        if name:
            yield _fit_text(Text(name_x + 2, _MARGIN + 35, name, 13, _BLACK), name_width)
        yield Box(right - label_width, _MARGIN + 24, label_width, 22, _BLACK, 2.5 if is_key else 0.6)
        yield Text(right - label_width / 2, _MARGIN + 35, label, 12, _BLACK, centred=True)

    def _iterate_lines(self, paragraph: str, y: float) -> Iterator[Text]:
        lines = wrap(paragraph, int((self.paper_size[0] - 2 * _MARGIN) / 5.7))
        return (Text(_MARGIN, y + index * _LINE_HEIGHT, line, 11, _BLACK) for index, line in enumerate(lines))

    def _list_groups(self, problem: Problem) -> list[Group]:
        groups = [self._create_group(name.replace("_", " "), array, False) for name, array in problem.arrays.items()]
        if self.has_columns:
            panel = problem.diagram.panels_by_type["columns"]
            is_blank = False if panel.flags is None else panel.flags[0] & ElementFlag.BLANK != 0
            values = np.where(is_blank, np.nan, panel.values[0])
            groups.append(self._create_group(panel.name, values.T if panel.transposed else values, True))
        return [*groups, self._create_group(wording.RESULT_NAMES[problem.diagram.mode], problem.answer, True)]

    def _create_group(self, name: str, array: Array, is_answer: bool) -> Group:
        """Split `array` into matrices, and label each by the axes that have several."""
        sandbox = self.sandbox
        axis_names = ["channel"] * (array.ndim - 2)
        if array.ndim == 4:
            axis_names = ["in", "out"] if sandbox.kind == "deconvolution" else ["out", "in"]
        grids = []
        for index in np.ndindex(array.shape[:-2]):
            numbers, counts = list(index), list(array.shape[:-2])
            if array.ndim == 4:  # The second axis counts within a group.
                numbers[1] += index[0] // (len(array) // sandbox.group) * counts[1]
                counts[1] *= sandbox.group
            labels = [f"{axis} {number}" for axis, number, count in zip(axis_names, numbers, counts) if count > 1]
            grids.append(Grid(", ".join(labels), array[index]))
        shape = format_shape(array.shape if len(grids) > 1 else array.shape[-2:])
        return Group(f"{name.capitalize()}, {shape}", grids, is_answer)

    def _arrange_groups(self, groups: list[Group], y: float, element_size: int, is_key: bool) -> tuple[Shapes, float]:
        """Flow the grids into rows, with the answers below the given arrays. Return the shapes and the next free y."""
        shapes: Shapes = []
        x, right, row_height = float(_MARGIN), self.paper_size[0] - _MARGIN, 0.0
        for group, previous in zip(groups, [groups[0], *groups]):
            size = element_size * (1 if group.is_answer else _GIVEN_SCALE)
            height, width = (length * size for length in group.grids[0].values.shape)
            pitch = max(width, *(estimate_text_width(grid.label, 9) for grid in group.grids)) + _GAP * 0.6
            header_height = _LABEL_HEIGHT * (1 + (len(group.grids) > 1))
            title_width = estimate_text_width(group.title, 12)
            if width > right - _MARGIN:
                return [], np.inf
            is_overflowing = x + max(pitch * (len(group.grids) - 1) + width, title_width) > right
            if x > _MARGIN and (is_overflowing or group.is_answer != previous.is_answer):
                x, y, row_height = _MARGIN, y + row_height + _GAP + 4, 0
            shapes.append(Text(x, y, group.title, 12, _BLACK))
            title_end = x + title_width
            for grid in group.grids:
                if x + width > right:
                    x, y, row_height = _MARGIN, y + row_height, 0
                top = y + header_height - 3
                shapes += [Text(x, top - 8, grid.label, 9, _GRAY)] * bool(grid.label)
                shapes += _iterate_grid_shapes(grid.values, x, top, size, is_key or not group.is_answer)
                x, row_height = x + pitch, max(row_height, header_height + height)
            x = max(x, title_end) + _GAP
        return shapes, y + row_height + _GAP + 4


def _iterate_grid_shapes(values: Array, x: float, y: float, size: float, is_filled: bool) -> Iterator[Box | Text]:
    row_count, column_count = values.shape
    width, height = column_count * size, row_count * size
    yield from (Box(x, y + row * size, width, 0, _GRAY, 0.5) for row in range(1, row_count))
    yield from (Box(x + column * size, y, 0, height, _GRAY, 0.5) for column in range(1, column_count))
    yield Box(x, y, width, height, _BLACK, 1.2)
    for (row, column), value in np.ndenumerate(values):
        if is_filled or np.isnan(value):
            text = "/" if np.isnan(value) else format_element(float(value))
            if text.startswith(ROUNDED_PREFIX):  # such as a weight of 1/9, which the teacher chose
                text = format_fraction(float(value)) or text
            center = (x + (column + 0.5) * size, y + (row + 0.5) * size)
            yield _fit_text(Text(*center, text, min(size * 0.58, 14), _BLACK, centred=True), size - 2)


def _fit_text(text: Text, width: float) -> Text:
    """Return `text`, with a smaller font if it is wider than `width`."""
    return text._replace(size=min(text.size, width / estimate_text_width(text.text, 1)))
