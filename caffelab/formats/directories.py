"""Iterating over the files of a directory tree, in bounded memory."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from ..errors import CaffeLabError
from .files import FilePath

# What operating systems, archivers and file servers add to a directory, in lower case
_METADATA_NAMES = {"__macosx", "thumbs.db", "ehthumbs.db", "desktop.ini", "icon\r", "@eadir", "$recycle.bin"}


class FileCollection:
    """The absolute paths in `source`, which is a directory or an iterable of paths.

    A directory is walked in sorted order on each iteration, holding one directory's entries at a time.
    """

    def __init__(self, source: FilePath | Iterable[FilePath]) -> None:
        self._directory, self._paths = None, []
        if isinstance(source, str | os.PathLike):
            self._directory = Path(source).expanduser().absolute()
            if not os.fspath(source) or not os.path.isdir(self._directory):
                raise CaffeLabError(f"{os.fspath(source)!r} is not a directory. Relative paths start at {Path.cwd()}.")
        else:
            paths = list(source) if isinstance(source, Iterable) else [source]
            if not all(isinstance(path, str | os.PathLike) for path in paths):
                raise CaffeLabError("Expected the path of a directory, or a list of image paths.")
            self._paths = list(map(os.path.abspath, paths))
        self.count = sum(1 for _ in self)
        if not self.count:
            raise CaffeLabError(f"There are no files in {self._directory or 'the list'}. Choose a directory of images.")

    def __iter__(self) -> Iterator[str]:
        return iter(self._paths) if self._directory is None else walk_directory(self._directory)


def walk_directory(root: Path) -> Iterator[str]:
    """Yield the visible files under `root` in sorted order, and then the directories that cannot be listed.

    Links are followed, except to an ancestor of `root` and to a directory that is listed under another name.
    """
    errors: list[OSError] = []
    visited, real_root = set(), root.resolve()

    def is_redundant_link(path: str) -> bool:
        if not os.path.islink(path):
            return False
        target = Path(os.path.realpath(path))
        is_listed = target.is_relative_to(real_root) and all(map(_is_visible, target.relative_to(real_root).parts))
        return is_listed or real_root.is_relative_to(target)

    for directory, subdirectories, names in os.walk(root, onerror=errors.append, followlinks=True):
        if (real_path := os.path.realpath(directory)) in visited:
            subdirectories.clear()
            continue
        visited.add(real_path)
        subdirectories[:] = sorted(
            name for name in filter(_is_visible, subdirectories) if not is_redundant_link(os.path.join(directory, name))
        )
        yield from (os.path.join(directory, name) for name in sorted(filter(_is_visible, names)))
    yield from (error.filename for error in errors)


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name.lower() not in _METADATA_NAMES
