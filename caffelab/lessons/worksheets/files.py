"""Writing the worksheets of a class, and their keys to another directory."""

import json
import os
import re
import unicodedata
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice
from numbers import Integral
from pathlib import Path
from typing import Any

from ...analysis.im2col.diagram import FORWARD
from ...arrays import Array
from ...errors import CaffeLabError, CaffeLabWarning
from ...formats.files import FilePath, expand_path
from ..directories import get_sibling_directory, write_files
from .layout import PAPER_SIZES, PageLayout
from .problems import create_sandbox, generate_problems
from .wording import format_title

_MAX_COUNT = 2000
_MAX_TEXT_LENGTH = 80  # characters of a name or the title
_MAX_STEM_BYTES = 120  # File systems allow 255.


@dataclass(frozen=True)
class Worksheet:
    """One student's sheet. `arrays` holds the given `input`, `weights` or `top_diff`, and `answer` the result."""

    identifier: str
    name: str
    path: Path
    arrays: dict[str, Array] = field(repr=False)
    answer: Array = field(repr=False)


def create_worksheets(
    directory: FilePath,
    count: int | None = None,
    seed: int = 0,
    *,
    names: Iterable[str | int] | None = None,
    kind: str = "convolution",
    mode: str = FORWARD,
    im2col: bool = False,
    title: str | None = None,
    paper: str = "A4",
    overwrite: bool = False,
    **settings: Any,
) -> list[Worksheet]:
    """Write a one-page PDF for each student to `directory`, and keys.pdf and keys.json to `<directory>-keys`.

    All sheets have the same geometry and the same values, in another arrangement, and no two have the same answer.

    Args:
        directory: Gets a file for each student, and worksheets.pdf with all of them. It holds no answer.
        count: The number of sheets; by default, that of `names`. Sheets beyond `names` have a blank name.
        seed: With the other arguments, it determines each sheet. A larger `count` only adds sheets.
        names: The students' names or numbers, for the sheets and their file names.
        kind: "convolution", "deconvolution", "max pooling" or "average pooling".
        mode: "forward", "weight gradient" or "input gradient".
        im2col: Whether the student also fills in the column matrix.
        title: The heading. By default, it names `kind` and `mode`.
        paper: "A4" or "Letter".
        overwrite: Whether to replace existing files. Otherwise, any one is an error, and nothing is written.
        settings: ConvExplorer's `size`, `kernel`, `stride`, `pad`, `dilation`, `channels`, `filters`, `group` and
            `round_mode`, and `weights` to give all students the same.

    Returns:
        The sheets, in order.
    """
    from ...plots.pdf_pages import find_font_families, render_pdf_pages  # It imports matplotlib, which is slow.

    output_directory = expand_path(directory)
    key_directory = get_sibling_directory(output_directory, "keys")
    names = _parse_names(names, count)
    if not isinstance(seed, Integral) or abs(int(seed)) >= 2**128:
        raise CaffeLabError("seed must be an integer of at most 128 bits, such as 2027.")
    if (paper_size := PAPER_SIZES.get(str(paper).capitalize())) is None:
        raise CaffeLabError(f'paper must be "A4" or "Letter", got {paper!r:.60}.')
    sandbox = create_sandbox(kind, mode, settings)
    title = _parse_text("" if title is None else title, "title") or format_title(sandbox, mode)
    combined_path, keys_path = output_directory / "worksheets.pdf", key_directory / "keys.pdf"
    answers_path = keys_path.with_suffix(".json")
    sheet_paths = [output_directory / f"{_create_file_stem(number, name)}.pdf" for number, name in enumerate(names, 1)]
    _check_existing_files([combined_path, keys_path, answers_path, *sheet_paths], overwrite)
    families, missing_characters = find_font_families("".join([title, *names]))
    _check_glyphs(title, names, missing_characters)

    layout = PageLayout(sandbox, title, paper_size, bool(im2col))
    worksheets, sheet_pages, key_pages = [], [], []
    for index, problem in enumerate(islice(generate_problems(sandbox, mode, int(seed)), len(names))):
        identifier, name = f"{index + 1:03}-{problem.checksum}", names[index]
        worksheets.append(Worksheet(identifier, name, sheet_paths[index], problem.arrays, problem.answer))
        printed_name = name if missing_characters.isdisjoint(name) else ""
        sheet_pages.append(layout.create_page(problem, identifier, printed_name, is_key=False))
        key_pages.append(layout.create_page(problem, identifier, printed_name, is_key=True))
    documents = {combined_path: sheet_pages, keys_path: key_pages}
    documents |= {path: [page] for path, page in zip(sheet_paths, sheet_pages)}
    contents = {path: render_pdf_pages(pages, paper_size, families) for path, pages in documents.items()}
    write_files(contents | {answers_path: _encode_answers(worksheets)})
    return worksheets


def _parse_names(names: Iterable[str | int] | None, count: int | None) -> list[str]:
    """Return a name for each sheet, which is "" for one that has none."""
    if isinstance(names, str | bytes | set | frozenset) or not isinstance(names, Iterable | None):
        raise CaffeLabError(f'names must be a list, such as ["Ada", "Alan"], got {names!r:.60}.')
    parsed = [
        _parse_text(str(name) if isinstance(name, Integral) else name, "Each name")
        for name in islice(() if names is None else names, _MAX_COUNT + 1)
    ]
    if isinstance(count, list | tuple):
        raise CaffeLabError("count must be the number of sheets, got a list. Pass the students as names=[...].")
    count = len(parsed) if count is None and parsed else count
    if not isinstance(count, Integral) or isinstance(count, bool) or not 1 <= count <= _MAX_COUNT:
        raise CaffeLabError(f"count must be the number of sheets, from 1 to {_MAX_COUNT:,}, got {count!r:.60}.")
    if count < len(parsed):
        raise CaffeLabError(f"count is {count}, but there are {len(parsed)} names. Leave count out.")
    return parsed + [""] * (int(count) - len(parsed))


def _parse_text(text: object, description: str) -> str:
    """Return `text` on one line, composed, and without control characters or a byte order mark."""
    if not isinstance(text, str) or len(text := " ".join(text.split())) > _MAX_TEXT_LENGTH:
        raise CaffeLabError(f"{description} must be text of at most {_MAX_TEXT_LENGTH} characters, got {text!r:.100}.")
    return unicodedata.normalize("NFC", re.sub("[\0-\x1f\x7f-\x9f\ud800-\udfff\ufeff]", "", text)).strip()


def _create_file_stem(number: int, name: str) -> str:
    """Return `number` and the words of `name`, in any script. The number keeps equal and reserved names apart."""
    words = "".join(char if unicodedata.category(char)[0] in "LMN" else " " for char in name).split()
    return "-".join([f"{number:03}", *words]).encode()[:_MAX_STEM_BYTES].decode(errors="ignore")


def _check_existing_files(paths: list[Path], overwrite: bool) -> None:
    """Raise CaffeLabError if writing `paths` would replace a file, or leave an earlier sheet without its key."""
    if not overwrite and (existing := next(filter(os.path.lexists, paths), None)):
        raise CaffeLabError(f"{existing} exists, and may be in use. Choose another directory, or pass overwrite=True.")
    file_names = {path.name for path in paths}
    for path in sorted(paths[0].parent.glob("*.pdf")) if paths[0].exists() else ():
        if re.fullmatch(r"\d{3,4}(-.*)?", path.stem) and unicodedata.normalize("NFC", path.name) not in file_names:
            raise CaffeLabError(f"{path} is not among the new sheets, and would have no key. Delete it first.")


def _check_glyphs(title: str, names: list[str], missing_characters: set[str]) -> None:
    advice = "Install a font for that script, such as Noto Sans CJK for Chinese, Japanese and Korean."
    if missing := missing_characters.intersection(title):
        raise CaffeLabError(f"No installed font has {min(missing)!r}, which is in the title. {advice}")
    if affected := [name for name in names if missing_characters.intersection(name)]:
        warnings.warn(
            f"No installed font can print {', '.join(affected):.200}. On their sheets, the name is left for the "
            f"student to write; it is in the file's name and in keys.json. {advice}",
            CaffeLabWarning,
            stacklevel=3,
        )


def _encode_answers(worksheets: list[Worksheet]) -> bytes:
    """Return a JSON list with one line for each sheet."""
    records = (
        {"identifier": sheet.identifier, "name": sheet.name, "file": sheet.path.name}
        | {name: array.tolist() for name, array in (sheet.arrays | {"answer": sheet.answer}).items()}
        for sheet in worksheets
    )
    lines = ",\n".join(json.dumps(record, ensure_ascii=False) for record in records)
    return f"[\n{lines}\n]\n".encode()
