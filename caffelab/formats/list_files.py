"""The text files that list a data layer's samples: images, HDF5 files or windows."""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from ..errors import CaffeLabError
from .encoding import has_utf16_bom
from .files import read_file

_MAX_LIST_BYTES = 1 << 30


class ImageListEntry(NamedTuple):
    line: int
    path: str
    label: int


class WindowListEntry(NamedTuple):
    line: int
    path: str
    channels: int
    label: int
    overlap: float
    box: tuple[int, ...]  # the first and last pixels: x1, y1, x2, y2


def _read_numbered_lines(source: str) -> list[tuple[int, str]]:
    """Return the stripped lines that are not blank, with their line numbers."""
    content = read_file(source, _MAX_LIST_BYTES)
    is_utf16 = has_utf16_bom(content)
    # Names that are not UTF-8 keep their bytes.
    text = content.decode("utf-16", "replace") if is_utf16 else content.decode("utf-8-sig", "surrogateescape")
    if "\0" in text:
        raise CaffeLabError(f"{source} is not text. `source` must be a text file that lists the data's files.")
    lines = [
        (line_number, line.strip()) for line_number, line in enumerate(re.split(r"\r\n?|\n", text), 1) if line.strip()
    ]
    if not lines:
        raise CaffeLabError(f"{source} is empty. List the data's files in it.")
    return lines


def read_file_list(source: str) -> list[tuple[int, str]]:
    """Return line numbers and paths. As in Caffe, a line is split at spaces, unless all of it names a file."""
    lines = _read_numbered_lines(source)
    return [
        (line_number, path)
        for line_number, line in lines
        for path in ([line] if os.path.exists(line) else line.split())
    ]


def read_image_list(source: str) -> list[ImageListEntry]:
    """Parse lines of a path, which may contain spaces, and an integer label."""
    entries = []
    for line_number, line in _read_numbered_lines(source):
        *path, label = line.rsplit(None, 1)
        if not path or not re.fullmatch(r"[-+]?[0-9]{1,9}(\.0*)?", label):
            raise CaffeLabError(
                f"{source}, line {line_number}: expected a path, a space and an integer, not {line!r:.120}."
            )
        entries.append(ImageListEntry(line_number, path[0], int(float(label))))
    return entries


def read_window_list(source: str) -> list[WindowListEntry]:
    """Parse, for each image, `# index path channels height width count` and then `label overlap x1 y1 x2 y2` lines."""
    tokens = _TokenReader(source)
    windows = []
    while tokens.has_next:
        if tokens.read_token("`#` and an image's index", r"#[0-9]*") == "#":
            tokens.read_token("the image's index")
        path = tokens.read_token("the image's path", ".+")
        channels, _, _, count = (
            int(tokens.read_token(f"the image's {description}", r"[0-9]{1,9}")) for description in _SIZE_FIELDS
        )
        for _ in range(count):
            label = int(tokens.read_token("a window's label"))
            overlap = float(
                tokens.read_token("a window's overlap", r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
            )
            box = tuple(int(tokens.read_token("a window's corners")) for _ in range(4))
            windows.append(WindowListEntry(tokens.line, path, channels, label, overlap, box))
    return windows


_SIZE_FIELDS = ("channels", "height", "width", "number of windows")


class _TokenReader:
    def __init__(self, source: str) -> None:
        self._source, self.line = source, 0
        self._tokens: Iterator[tuple[int, str]] = (
            (line_number, token)
            for line_number, line in _read_numbered_lines(source)
            # A line that ends in a letter is a path, which may hold spaces.
            for token in ([line] if line[-1].isalpha() and line[0] != "#" else line.split())
        )
        self._next = next(self._tokens, None)

    @property
    def has_next(self) -> bool:
        return self._next is not None

    def read_token(self, description: str, pattern: str = r"[-+]?[0-9]{1,9}") -> str:
        if self._next is None:
            raise CaffeLabError(f"{self._source} ends after line {self.line}, where {description} should follow.")
        (self.line, token), self._next = self._next, next(self._tokens, None)
        if not re.fullmatch(pattern, token):
            raise CaffeLabError(f"{self._source}, line {self.line}: expected {description}, not {token!r:.120}.")
        return token
