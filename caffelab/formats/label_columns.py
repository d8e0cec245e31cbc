"""Choosing the label columns of a table, and parsing their cells."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

from ..errors import CaffeLabError

Column = tuple[str, list[str]]  # the name, which is "" without a header, and the cells

_LABEL_NAME = re.compile(
    r"(.* )?(labels?|class(es)?|categor(y|ies)|tags?|targets?|breed|species|diagnosis|ground truth)( name| id| ?\d+)?"
)
_PLURAL_NAME = re.compile(r"(.* )?(labels|classes|categories|tags|targets)")
_METADATA_NAME = re.compile(r"id|index|no\.?|#|unnamed: \d+|split|fold|notes?|comments?|width|height")
_TRUE_CELLS = {"1", "true", "yes", "y", "x", "✓", "wahr", "vrai", "verdadero"}
_FALSE_CELLS = {"", "0", "-1", "false", "no", "n", "falsch", "faux", "falso"}
_MISSING_CELLS = {"#N/A", "N/A", "n/a", "NA", "NaN", "nan", "NULL", "null", "-"}


def read_labels(
    columns: list[Column], label_column: str | Sequence[str] | None, separator: str | None
) -> list[list[str]]:
    """Return the labels of each row, or an empty list if the table has none. `columns` excludes the paths."""
    columns = [(name, list(map(_normalize_cell, cells))) for name, cells in columns]
    columns = _choose_columns(columns) if label_column is None else _get_named_columns(columns, label_column)
    if len(columns) > 1 and all(map(_is_indicator, columns)):
        labels = [[[name] * (cell.casefold() in _TRUE_CELLS) for cell in cells] for name, cells in columns]
    else:
        labels = [_split_cells(column, separator) for column in columns]
    return _unify_case([[label for part in row for label in part] for row in zip(*labels)])


def _unify_case(rows: list[list[str]]) -> list[list[str]]:
    """Give each label its most common spelling, since spreadsheets capitalize. Single letters keep their case."""
    counts = Counter(label for row in rows for label in row if len(label) > 1)
    spellings = {label.casefold(): label for label, _ in reversed(counts.most_common())}
    return [[spellings.get(label.casefold(), label) for label in row] for row in rows]


def _normalize_cell(cell: str) -> str:
    cell = " ".join(unicodedata.normalize("NFC", cell).split())
    return "" if cell in _MISSING_CELLS else re.sub(r"^(-?\d+)\.0+$", r"\1", cell)


def _normalize_name(name: str) -> str:
    return " ".join(re.sub(r"[_-]", " ", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)).casefold().split())


def _is_indicator(column: Column) -> bool:
    return bool(column[0]) and {cell.casefold() for cell in column[1]} <= _TRUE_CELLS | _FALSE_CELLS


def _is_row_number(cells: list[str]) -> bool:
    return cells in ([str(start + index) for index in range(len(cells))] for start in (0, 1))


def _get_named_columns(columns: list[Column], label_column: str | Sequence[str]) -> list[Column]:
    by_name = {_normalize_name(column[0]): column for column in columns if column[0]}
    names = [str(name) for name in (label_column if isinstance(label_column, list | tuple) else [label_column])]
    if unknown := [name for name in names if _normalize_name(name) not in by_name]:
        raise CaffeLabError(f"label_column must be among {[name for name, _ in by_name.values()]}, got {unknown[0]!r}.")
    return [by_name[_normalize_name(name)] for name in names]


def _choose_columns(columns: list[Column]) -> list[Column]:
    columns = [column for column in columns if any(column[1])]
    named = [column for column in columns if _LABEL_NAME.fullmatch(_normalize_name(column[0]))]
    if named and not all(map(_is_indicator, columns)):
        textual = [column for column in named if not all(cell.isdecimal() for cell in column[1] if cell)]
        columns = textual or named  # A class's name is preferred to its number.
    else:
        columns = [column for column in columns if not _METADATA_NAME.fullmatch(_normalize_name(column[0]))]
        if len(columns) > 1:
            columns = [column for column in columns if column[0] or not _is_row_number(column[1])]
    # "label 1", "label 2" and the unnamed columns after them form one list.
    stems = {re.sub(r" ?\d+$", "", _normalize_name(name)) for name, _ in columns if name}
    if len(stems) > 1 and not all(map(_is_indicator, columns)):
        names = [name for name, _ in columns if name]
        raise CaffeLabError(
            f"any of the columns {names!r:.300} could hold the labels. Choose one, as in "
            f"ImageDataset(path, label_column={names[0]!r}), or name it 'label'."
        )
    return columns


def _split_cells(column: Column, separator: str | None) -> list[list[str]]:
    name, cells = column
    if all(cell[:1] + cell[-1:] in ("[]", "") for cell in cells):  # as pandas writes lists
        cells, separator = [re.sub(r"""^.|.$|(?<!\w)['"]|['"](?!\w)""", "", cell) for cell in cells], separator or ","
    pattern = _infer_separator(name, set(cells)) if separator is None else re.escape(separator)
    return [
        [part.strip() for part in (re.split(pattern, cell) if pattern else [cell]) if part.strip()] for cell in cells
    ]


def _infer_separator(name: str, cells: set[str]) -> str:
    """Return a pattern. A comma or a space can be part of a name, so it counts only if the parts recur."""
    if any(";" in cell or "|" in cell for cell in cells):
        return "[;|]"
    is_plural = bool(_PLURAL_NAME.fullmatch(_normalize_name(name)))
    lists = [[part.strip() for part in cell.split(",")] for cell in cells]
    counts = Counter(part for parts in lists for part in set(parts))
    recurs = [any(counts[part] > 1 for part in parts) for parts in lists if len(parts) > 1]
    if recurs and (is_plural or 2 * sum(recurs) >= len(recurs)):
        return ","
    phrases = [cell.split() for cell in cells if " " in cell]
    has_known_words = [all(word in cells for word in words) for words in phrases]
    is_list = _normalize_name(name) == "tags" or (any if is_plural else all)(has_known_words)
    return " " if phrases and is_list else ""
