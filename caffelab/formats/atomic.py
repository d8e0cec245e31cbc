"""Atomic file output: each destination keeps its old content or gets all of the new."""

import os
import shutil
import stat
import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import NamedTuple

from ..errors import CaffeLabError
from ..interrupts import defer_interrupts


class _StagedFile(NamedTuple):
    path: str  # as the caller passed it, for error messages
    target: Path  # with symbolic links resolved
    temporary: Path


_staged_files: ContextVar[list[_StagedFile] | None] = ContextVar("staged_files", default=None)


@contextmanager
def write_transaction() -> Iterator[list[_StagedFile]]:
    """Commit every file written inside the block when it ends, or none if it raises. A nested block joins the outer."""
    if (staged_files := _staged_files.get()) is not None:
        yield staged_files
        return
    with defer_interrupts():
        token = _staged_files.set(staged_files := [])
        try:
            yield staged_files
            _commit_files(staged_files)
        finally:
            _staged_files.reset(token)
            for staged in staged_files:
                with suppress(OSError):
                    staged.temporary.unlink()


def write_chunks(path: str, chunks: Iterable[bytes | memoryview]) -> None:
    """Write `chunks` to a temporary file, flush it to the disk, and rename it to `path`."""
    with write_transaction() as staged_files, translate_write_errors(path):
        target = Path(os.path.realpath(path))
        check_writable(path)
        staged_files.append(staged := _StagedFile(path, target, _make_temporary_path(target)))
        with staged.temporary.open("xb") as file:
            with suppress(OSError):  # The target may not exist, and some file systems have no permissions.
                shutil.copymode(target, staged.temporary)
            file.writelines(chunks)
            file.flush()
            os.fsync(file.fileno())


def check_writable(path: str) -> None:
    """Raise CaffeLabError if `path` exists and must not be replaced. A rename ignores the file's own permissions."""
    if path.endswith(("/", os.sep)) or os.path.isdir(path or "."):
        raise CaffeLabError(f"Cannot write {path!r:.300}: it is a directory. Add a file name.")
    if not os.path.exists(path):
        return
    if not stat.S_ISREG(mode := os.stat(path).st_mode):
        raise CaffeLabError(f"Cannot write {path!r:.300}: it is not a regular file. Choose another path.")
    if not mode & 0o222 or not os.access(path, os.W_OK):  # os.access is always true for root.
        raise CaffeLabError(f"Cannot write {path!r:.300}: it is read-only. Choose another path, or make it writable.")


@contextmanager
def translate_write_errors(path: str) -> Iterator[None]:
    """Convert an operating system error inside the block to a CaffeLabError that names `path`."""
    try:
        yield
    except CaffeLabError:
        raise
    except (OSError, ValueError) as error:
        raise CaffeLabError(
            f"Cannot write {path!r:.300}: {getattr(error, 'strerror', None) or error}. Choose a writable directory "
            "with enough free space, and a file that no other program has open."
        ) from None


def _commit_files(staged_files: list[_StagedFile]) -> None:
    """Rename each temporary file to its target. If one rename fails, roll the earlier ones back."""
    backups = []
    with ExitStack() as rollback:
        for staged in staged_files:
            with translate_write_errors(staged.path):
                is_new = not staged.target.exists()
                if not is_new and staged is not staged_files[-1]:
                    backups.append(staged.target.replace(_make_temporary_path(staged.target)))
                    rollback.callback(backups[-1].replace, staged.target)
                staged.temporary.replace(staged.target)
                if is_new:
                    rollback.callback(staged.target.unlink)
        rollback.pop_all()
    for backup in backups:
        backup.unlink()
    for directory in {staged.target.parent for staged in staged_files}:
        with suppress(OSError), ExitStack() as stack:  # Windows cannot open a directory.
            stack.callback(os.close, descriptor := os.open(directory, os.O_RDONLY))
            os.fsync(descriptor)


def _make_temporary_path(target: Path) -> Path:
    return target.with_name(f".{uuid.uuid4().hex}.partial")
