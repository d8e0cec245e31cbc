"""Reading and writing whole files, with errors that name the cause and the fix."""

import os
import re
import stat
from codecs import BOM_UTF8
from pathlib import Path

from ..errors import CaffeLabError
from ..machine import check_memory
from .atomic import write_chunks

FilePath = str | os.PathLike[str]
BACKSLASH_ADVICE = "write / or \\\\ between directories"
HEADER_SIZE = 1024  # bytes; enough to detect a file's format
_PARSER_COPY_COUNT = 3  # the number of copies of a file's bytes that parsing makes
_WEB_PAGE = re.compile(rb"<(!doctype|!--|html|head|\?xml)|(40\d: )?not found\s*$")
_ARCHIVE = re.compile(rb"PK\x03\x04|\x1f\x8b\x08|BZh\d1AY|\xfd7zXZ|7z\xbc\xaf|Rar!\x1a|.{257}ustar[ \0]", re.DOTALL)


def read_file(path: FilePath, limit: int | None, size: int = -1) -> bytes:
    """Return the content of `path`, or its first `size` bytes. Raise CaffeLabError if it exceeds `limit` bytes."""
    name = get_path_string(path)
    try:
        if not stat.S_ISREG((status := os.stat(name)).st_mode):  # A pipe or a device may never end.
            raise OSError(None, "it is a directory" if stat.S_ISDIR(status.st_mode) else "it is not a regular file")
        if limit and status.st_size > limit:
            raise CaffeLabError(f"{name} is larger than the limit of {limit >> 20} MB for its format.")
        size = status.st_size if size < 0 else min(size, status.st_size)
        check_memory(_PARSER_COPY_COUNT * size, f"Reading {name}")
        with open(name, "rb") as file:
            content = file.read(size)
    except (OSError, ValueError) as error:
        if "{" in name and '"' in name:
            raise CaffeLabError("Net takes the path of a prototxt. For the text itself, use Net.from_text.") from None
        reason = getattr(error, "strerror", None) or error
        raise CaffeLabError(f"Cannot read {name!r:.300}: {reason}. {_get_path_advice(name)}") from None
    header = content[:HEADER_SIZE].removeprefix(BOM_UTF8).lstrip().lower()
    if header.startswith(b"version https://git-lfs"):
        raise CaffeLabError(f"{name} is a Git LFS pointer, not the file itself. Run `git lfs pull`.")
    if _WEB_PAGE.match(header):
        raise CaffeLabError(f"{name} is a web page, not a model. Download the raw file.")
    return content


def check_not_archive(path: FilePath, content: bytes) -> None:
    if _ARCHIVE.match(content):
        raise CaffeLabError(f"{os.fspath(path)} is an archive, or is compressed. Unpack it, and open the file inside.")


def write_file(path: FilePath, *chunks: bytes | memoryview) -> None:
    """Replace `path` atomically with the concatenation of `chunks`."""
    write_chunks(get_path_string(path), chunks)


def get_path_string(path: FilePath) -> str:
    if not isinstance(path, str | os.PathLike):
        raise CaffeLabError(f"Expected the path of a file, but got {type(path).__name__} {path!r:.60}.")
    return os.fspath(path)


def expand_path(path: FilePath) -> Path:
    """Return `path` with a leading ~ replaced by the home directory."""
    return Path(os.path.expanduser(get_path_string(path)))


def _get_path_advice(name: str) -> str:
    if not name.isprintable():
        return f"A backslash in it was read as an escape: {BACKSLASH_ADVICE}."
    if "\\" in name and os.sep == "/":
        return "On this system, write / between directories."
    return f"Check the path; relative ones start at {Path.cwd()}."
