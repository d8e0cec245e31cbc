"""Recognizing image files by name, and resolving paths that were written on another machine."""

import os
import re
import unicodedata
from collections import defaultdict
from contextlib import suppress
from functools import cached_property
from itertools import islice
from pathlib import Path, PurePosixPath, PureWindowsPath

from .directories import walk_directory

# It includes formats that cannot be decoded, so that such files are reported as unreadable.
_IMAGE_SUFFIX = re.compile(
    r"\.(jpe?g|jpe|jfif|mpo|a?png|bmp|dib|gif|tiff?|webp|avif|hei[cf]|jxl|jp2|j2k|jpx|p[bgnpf]m|tga|pcx|qoi|ico|psd|"
    r"dcm|dng|cr2|nef|arw|exr)$",
    re.IGNORECASE,
)
_MAX_INDEXED_FILES = 2_000_000


def has_image_suffix(name: str) -> bool:
    return bool(_IMAGE_SUFFIX.search(name))


class PathResolver:
    """Finds the files that a table names under `root`, whatever their separators, letter case or omitted suffix."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._listings: dict[str, dict[str, list[str]]] = {}

    def get_literal_path(self, text: str) -> str:
        """Return the absolute path that `text` spells, whether or not it exists."""
        return os.path.normpath(os.path.join(self._root, os.path.expanduser(text.replace("\\", "/"))))

    def find_file(self, text: str) -> str | None:
        """Return the file at `text`, or None. Of an absolute path, the longest tail that exists under `root` counts."""
        if not text or os.path.isfile(path := self.get_literal_path(text)):
            return path if text else None
        parts = _split_path(text)
        is_absolute = bool(PureWindowsPath(text).anchor)
        starts = [
            start for start in range(len(parts)) if is_absolute or not start or parts[start - 1] == self._root.name
        ]
        return next(filter(None, (self._follow_parts(parts[start:]) for start in starts)), None)

    def search_file(self, text: str) -> str | None:
        """Return the only image at any depth under `root` whose path ends in `text`, or None."""
        *directories, name = [_fold_name(part) for part in _split_path(text)] or [""]
        matches = [
            path
            for path in self._paths_by_name.get(name, ())
            if not directories or list(map(_fold_name, Path(path).parts[-len(directories) - 1 : -1])) == directories
        ]
        return matches[0] if len(matches) == 1 else None

    @cached_property
    def _paths_by_name(self) -> dict[str, list[str]]:
        index = defaultdict(list)
        for path in filter(has_image_suffix, islice(walk_directory(self._root), _MAX_INDEXED_FILES)):
            for key in _get_keys(os.path.basename(path)):
                index[key].append(path)
        return index

    def _follow_parts(self, parts: tuple[str, ...]) -> str | None:
        path = os.fspath(self._root)
        for part in parts:
            names = self._list_directory(path).get(_fold_name(part), [])
            if part not in names and len(names) != 1:
                return None
            path = os.path.join(path, part if part in names else names[0])
        return path if os.path.isfile(path) else None

    def _list_directory(self, directory: str) -> dict[str, list[str]]:
        if directory not in self._listings:
            listing = self._listings[directory] = defaultdict(list)
            with suppress(OSError):
                for name in os.listdir(directory):
                    for key in _get_keys(name):
                        listing[key].append(name)
        return self._listings[directory]


def _split_path(text: str) -> tuple[str, ...]:
    return PurePosixPath(text.replace("\\", "/")).parts


def _fold_name(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _get_keys(name: str) -> set[str]:
    """A table may omit an image's suffix, and a spreadsheet then drops the leading zeros of a numeric name."""
    stem = _IMAGE_SUFFIX.sub("", name := _fold_name(name))
    return {name, stem, (stem.lstrip("0") or "0") if stem != name and stem.isdecimal() else name}
