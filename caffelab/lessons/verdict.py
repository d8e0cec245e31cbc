"""The result of checking a student's answer."""

import re
from dataclasses import dataclass, field

import numpy as np

from ..analysis.formatting import format_number
from ..arrays import Array
from ..plots.text import escape_markup

_MAX_TABLE_SIDE = 20  # rows or columns
_MIN_DIGITS, _MAX_DIGITS = 3, 7
_HIGHLIGHT_STYLE = "; background: #d55e00; color: white; font-weight: bold"


@dataclass(repr=False)
class Verdict:
    """Whether an answer is correct, and why. It is true if `ok`, and displays itself in a notebook."""

    ok: bool
    message: str
    arrays: dict[str, Array] = field(default_factory=dict)  # to display, by caption
    mismatch_index: tuple[int, ...] | None = None  # of the first element that differs between the last two arrays

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        return f"{'✓' if self.ok else '✗'} {self.message}"

    def _repr_html_(self) -> str:
        highlights = dict.fromkeys(list(self.arrays)[-2:], self.mismatch_index)
        digits = _MIN_DIGITS
        if self.mismatch_index is not None:
            digits = count_distinguishing_digits(*(self.arrays[name][self.mismatch_index] for name in highlights))
        tables = "".join(
            f"<div>{escape_markup(caption)}{_render_tables(array, highlights.get(caption), digits)}</div>"
            for caption, array in self.arrays.items()
        )
        message = re.sub("`([^`]+)`", r"<code>\1</code>", escape_markup(repr(self)))
        return (
            f'<div style="border-left: 4px solid {"#009e73" if self.ok else "#d55e00"}; padding: 2px 10px">'
            f'<p style="margin: 4px 0">{message}</p>'
            f'<div style="display: flex; flex-wrap: wrap; gap: 20px">{tables}</div></div>'
        )


def count_distinguishing_digits(first: float, second: float) -> int:
    """Return the fewest significant digits, from 3 up, that show both integer parts and make the texts differ."""
    for digits in range(_MIN_DIGITS, _MAX_DIGITS):
        if max(abs(first), abs(second)) < 10**digits and format_number(first, digits) != format_number(second, digits):
            return digits
    return _MAX_DIGITS


def _render_tables(array: Array, highlighted_index: tuple[int, ...] | None, digits: int) -> str:
    """Return an HTML table for each 2D slice of `array`, cropped so that it includes `highlighted_index`."""
    array = np.atleast_2d(array)
    if highlighted_index is not None:
        highlighted_index = (0, 0, *highlighted_index)[-array.ndim :]
    top, left = (max(index + 1 - _MAX_TABLE_SIDE, 0) for index in (highlighted_index or (0, 0))[-2:])

    def render_element(*index: int) -> str:
        text = format_number(array[index], digits)
        style = _HIGHLIGHT_STYLE * (index == highlighted_index)
        return f'<td style="padding: 1px 6px; border: 1px solid #8886{style}">{text}</td>'

    tables = []
    for slice_index in np.ndindex(array.shape[:-2]):
        rows = []
        for y in range(top, array.shape[-2])[:_MAX_TABLE_SIDE]:
            elements = (render_element(*slice_index, y, x) for x in range(left, array.shape[-1])[:_MAX_TABLE_SIDE])
            rows.append(f'<tr style="background: none">{"".join(elements)}</tr>')
        tables.append(f'<table style="margin: 4px 0; border-collapse: collapse">{"".join(rows)}</table>')
    return "".join(tables)
