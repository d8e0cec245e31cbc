"""Reading a CSV file of image paths and labels, as spreadsheets save it."""

import csv
import io
import re
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from ..errors import CaffeLabError, prefix_errors
from .files import read_file
from .image_paths import PathResolver, has_image_suffix
from .label_columns import read_labels

_MAX_TABLE_BYTES = 256 << 20
_SAMPLE_ROW_COUNT = 200  # from which the delimiter and the path column are chosen
_DELIMITERS = ",;\t| "
_INVISIBLE_CHARACTERS = re.compile("[\ufeff\u200b\x1a]")


class LabelTable(NamedTuple):
    paths: list[str]
    labels: list[list[str]]  # of each path
    ignored: list[str]  # the rows after the header that name no image


class _Row(NamedTuple):
    line: int
    cells: list[str]

    def get_cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


def read_label_table(
    path: Path, root: Path, label_column: str | Sequence[str] | None, separator: str | None
) -> LabelTable:
    """Read the table at `path`, whose relative paths start at `root`. The other arguments are `ImageDataset`'s."""
    from bs4 import UnicodeDammit

    content, resolver = read_file(path, _MAX_TABLE_BYTES), PathResolver(root)
    text = UnicodeDammit(content or b"\n", user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
    if "\0" in text:
        raise CaffeLabError(
            f"{path} is not a CSV file. Save the sheet as CSV, or give a directory or a list of images."
        )
    text = _INVISIBLE_CHARACTERS.sub("", text)
    with prefix_errors(str(path)):
        delimiter, column = _choose_layout(text, resolver)
        rows = _parse_rows(text, delimiter)
        names = [row.get_cell(column) for row in rows]
        files = [resolver.find_file(name) for name in names]
        if not any(files):
            files = [resolver.search_file(name) for name in names]
        indices = [index for index, name in enumerate(names) if files[index] or has_image_suffix(name)]
        if not indices:
            raise CaffeLabError(f"no column names images under {root}. Give their directory as root=.")
        first = indices[0]
        header = _find_header(rows[:first], rows[first], column)
        if not any(has_image_suffix(names[index]) for index in indices):  # An identifier without a file is missing.
            indices = [i for i in range(first, len(rows)) if files[i] or (names[i] and rows[i].cells != header)]
        width = max(len(header), *(len(rows[index].cells) for index in indices))
        columns = [
            (_Row(0, header).get_cell(other), [rows[index].get_cell(other) for index in indices])
            for other in range(width)
            if other != column
        ]
        labels = read_labels(columns, label_column, separator)
    used = set(indices)
    ignored = [rows[i] for i in range(first, len(rows)) if i not in used and rows[i].cells != header]
    return LabelTable(
        [files[index] or resolver.get_literal_path(names[index]) for index in indices],
        labels,
        [f"{path}, line {row.line}" for row in ignored],
    )


def _parse_rows(text: str, delimiter: str, count: int | None = None) -> list[_Row]:
    """Return the first `count` rows that are not empty, with stripped cells and without trailing empty ones."""
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    rows, line = [], 1
    try:
        for cells in islice((cells for cells in reader if "".join(cells).strip()), count):
            cells = [re.sub(r'^="(.*)"$', r"\1", cell.strip()) for cell in cells]  # Excel's way to keep text as text
            while cells and not cells[-1]:
                cells.pop()
            line = reader.line_num
            if count is None and any(has_image_suffix(part) for cell in cells for part in _split_lost_rows(cell)):
                raise csv.Error("a quoted cell contains other rows")
            rows.append(_Row(line, cells))
    except csv.Error as error:
        if count is None:
            raise CaffeLabError(f"near line {line}, {error}. Close its quotation mark.") from None
    return rows


def _split_lost_rows(cell: str) -> list[str]:
    """Return the fields after the first line of `cell`, which holds the following rows if a quote is not closed."""
    return re.split(r"[,;\t\n]", cell.partition("\n")[2]) if "\n" in cell else []


def _choose_layout(text: str, resolver: PathResolver) -> tuple[str, int]:
    """Return the delimiter and the column for which the most cells are files, or failing that, look like images."""
    samples = {delimiter: _parse_rows(text, delimiter, _SAMPLE_ROW_COUNT) for delimiter in _DELIMITERS}
    columns = {
        (delimiter, column): [row.get_cell(column) for row in rows]
        for delimiter, rows in samples.items()
        for column in range(min(max((len(row.cells) for row in rows), default=0), _SAMPLE_ROW_COUNT))
    }
    if not columns:
        raise CaffeLabError("it is empty. List an image's path and its label in each row.")
    for find in (resolver.find_file, resolver.search_file):
        files = {key: {cell for cell in set(cells) if find(cell)} for key, cells in columns.items()}
        if any(files.values()):
            break

    def get_score(key: tuple[str, int]) -> tuple[int, ...]:
        is_split = key[0] != " " and any(len(row.cells) > 1 for row in samples[key[0]])
        return len(files[key]), sum(map(has_image_suffix, columns[key])), is_split

    return max(columns, key=get_score)


def _find_header(preamble: list[_Row], first_row: _Row, column: int) -> list[str]:
    """Return the last row before the data that names the path column and another. A title fills only one cell."""
    rows = [row for row in preamble if sum(map(bool, row.cells)) > 1 and row.get_cell(column)]
    candidates = [row for row in rows if len(row.cells) >= len(first_row.cells)]
    return candidates[-1].cells if candidates else []
