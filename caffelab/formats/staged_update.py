"""In-place file updates for libraries that do not survive a failed write, such as HDF5."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ..interrupts import defer_interrupts
from .atomic import check_writable, translate_write_errors


class StagedUpdate(io.RawIOBase):
    """A view of `file` that holds all writes in memory until `commit`."""

    def __init__(self, file: io.FileIO) -> None:
        self._file, self._position = file, 0
        self._size = self._original_size = file.seek(0, os.SEEK_END)
        self._writes: list[tuple[int, bytes]] = []  # (offset, content), oldest first

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def truncate(self, size: int | None = None) -> int:
        self._size = self._position if size is None else size
        return self._size

    def write(self, buffer: Any) -> int:
        self._writes.append((self._position, content := bytes(buffer)))
        self._position += len(content)
        self._size = max(self._size, self._position)
        return len(content)

    def readinto(self, buffer: Any) -> int:
        view, start = memoryview(buffer).cast("B"), self._position
        count = max(min(len(view), self._size - start), 0)
        view[:count] = self._read_range(start, count).ljust(count, b"\0")
        for offset, content in self._writes:
            low, high = max(offset, start), min(offset + len(content), start + count)
            if low < high:
                view[low - start : high - start] = content[low - offset : high - offset]
        self._position += count
        return count

    def commit(self) -> None:
        """Apply the writes to the file. If one fails, restore the file's original content and raise the error."""
        undo_log = [(offset, self._read_range(offset, len(content))) for offset, content in self._writes]
        try:
            self._file.truncate(max(self._size, self._original_size))
            for offset, content in self._writes:
                self._write_range(offset, content)
            self._file.truncate(self._size)
        except OSError:
            self._file.truncate(self._original_size)
            for offset, content in undo_log:
                if self._read_range(offset, len(content)) != content:
                    self._write_range(offset, content)
            raise

    def _read_range(self, offset: int, count: int) -> bytes:
        self._file.seek(offset)
        return self._file.read(count)

    def _write_range(self, offset: int, content: bytes) -> None:
        self._file.seek(offset)
        remainder = memoryview(content)
        while remainder:
            remainder = remainder[self._file.write(remainder) :]


@contextmanager
def update_file(path: str) -> Iterator[StagedUpdate]:
    """Open `path` for an update that is applied completely when the block ends, or not at all."""
    with defer_interrupts(), translate_write_errors(path):
        check_writable(path)
        with io.FileIO(path, "r+") as file:
            yield (update := StagedUpdate(file))
            update.commit()
