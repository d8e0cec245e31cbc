"""Reading the records of an LMDB or a LevelDB in a child process.

The LMDB library aborts its process on a damaged file. It also cannot open a database that the process already has
open, as is common in a script that has just written one.
"""

import os
import pickle
import subprocess
import sys
import threading
import weakref
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import CaffeLabError
from .files import read_file

_READER_SCRIPT = Path(__file__).with_name("database_process.py")
_MARKER_FILES = {"LMDB": "data.mdb", "LEVELDB": "CURRENT"}  # a file that identifies each backend
# A LevelDB can be open in only one process, so layers share a reader. The key identifies its lock file.
_open_leveldbs: "weakref.WeakValueDictionary[tuple[int, int], Database]" = weakref.WeakValueDictionary()


class Record(NamedTuple):
    record_index: int
    key: bytes
    value: bytes

    def __str__(self) -> str:
        return f"record {self.record_index} (key {self.key.decode(errors='backslashreplace')!r:.120})"


class Database:
    def __init__(self, source: str, backend: str) -> None:
        self.source, self._backend, self._path = source, backend, os.path.abspath(source)
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._owner_pid = os.getpid()

    def read_records(self, indices: list[int]) -> list[Record]:
        """Return the records at `indices`, which wrap around after the last record."""
        return list(map(Record._make, self._send_request(indices, f"the records from {indices[0]} on")))

    def count_records(self) -> int:
        return self._send_request(None, "its keys")

    def _send_request(self, request: list[int] | None, description: str) -> Any:
        if self._owner_pid != os.getpid():  # After a fork, the process and the lock are the parent's.
            self._lock, self._process, self._owner_pid = threading.Lock(), None, os.getpid()
        with self._lock:
            # Restore `_process` only after a complete response, so that an interrupted one is never read from again.
            process, self._process = self._process or self._start_process(), None
            assert process.stdin and process.stdout
            try:
                pickle.dump(request, process.stdin)
                process.stdin.flush()
                response = pickle.load(process.stdout)
            except (OSError, EOFError, pickle.UnpicklingError):
                response = "it is damaged or truncated"
            except BaseException:
                stop_process(process, self._owner_pid)
                raise
            if isinstance(response, str):
                stop_process(process, self._owner_pid)
                advice = "Close it wherever else it is open." if "LOCK" in response else "Build it again."
                raise CaffeLabError(f"cannot read {description} in the database {self.source!r}: {response}. {advice}")
            self._process = process
            return response

    def _start_process(self) -> "subprocess.Popen[bytes]":
        process = subprocess.Popen(
            [sys.executable, "-P", str(_READER_SCRIPT), self._backend, self._path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # Only the parent receives Ctrl-C.
        )
        weakref.finalize(self, stop_process, process, self._owner_pid)
        return process


def open_database(source: str, backend: str) -> Database:
    """Open the database at `source`, or raise CaffeLabError. `backend` is "LMDB" or "LEVELDB"."""
    detected = [name for name, marker in _MARKER_FILES.items() if os.path.isfile(os.path.join(source, marker))]
    if detected and backend not in detected:
        raise CaffeLabError(
            f"{source!r} is not in the format {backend}. Write `backend: {detected[0]}` in `data_param`."
        )
    if not detected and os.path.isdir(source):
        raise CaffeLabError(
            f"the directory {source!r} has no file {_MARKER_FILES[backend]}. Check that it is the database."
        )
    if not detected:
        read_file(source, None, 200)  # Raises an error for an invalid path. An LMDB may be a single file.
    if backend == "LMDB":
        return Database(source, backend)
    if not find_spec("plyvel"):
        raise CaffeLabError(
            "reading a LevelDB needs plyvel. Install LevelDB's headers (libleveldb-dev on Debian), "
            "then run: pip install plyvel"
        )
    with suppress(OSError, KeyError):
        return _open_leveldbs[_get_lock_file_id(source)]
    database = Database(source, backend)
    database.read_records([0])
    _open_leveldbs[_get_lock_file_id(source)] = database
    return database


def _get_lock_file_id(source: str) -> tuple[int, int]:
    status = Path(source, "LOCK").stat()
    return status.st_dev, status.st_ino


def stop_process(process: "subprocess.Popen[bytes]", owner_pid: int) -> None:
    if owner_pid == os.getpid():
        process.kill()
        with suppress(OSError), process:  # Leaving the block closes its pipes and waits for it.
            pass
