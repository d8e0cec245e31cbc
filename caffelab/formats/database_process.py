"""The child process that reads an LMDB or a LevelDB for `database.Database`. It does not import caffelab.

Requests and responses are pickled. A list of indices requests those records, and None requests the record count.
A `str` response is an error message.
"""

import os
import pickle
import sys
from collections.abc import Callable, Iterator
from itertools import islice

Reader = tuple[Iterator[bytes], Callable[..., object]]  # the keys in order, and a function from key to value


def open_lmdb(path: str) -> Reader:
    import lmdb

    is_directory = os.path.isdir(path)
    # Without a lock file, so that the data can be on a read-only file system.
    transaction = lmdb.open(path, subdir=is_directory, readonly=True, lock=False).begin()
    return transaction.cursor().iternext(values=False), transaction.get


def open_leveldb(path: str) -> Reader:
    import plyvel

    database = plyvel.DB(path, max_open_files=100)
    keys = database.iterator(include_value=False, verify_checksums=True)
    return keys, lambda key: database.get(key, verify_checksums=True)


def serve_requests(backend: str, path: str) -> Iterator[object]:
    unread_keys, get_value = {"LMDB": open_lmdb, "LEVELDB": open_leveldb}[backend](path)
    keys: list[bytes] = []  # up to the highest requested index, since listing a large LevelDB reads all of it
    while True:
        requested = pickle.load(sys.stdin.buffer)
        keys += islice(unread_keys, None if requested is None else max(max(requested) + 1 - len(keys), 0))
        if not keys:
            raise ValueError("it has no records")
        if requested is None:
            yield len(keys)
        else:
            indices = [index % len(keys) for index in requested]
            yield [(index, keys[index], get_value(keys[index])) for index in indices]


def send_response(response: object) -> None:
    pickle.dump(response, sys.stdout.buffer, pickle.HIGHEST_PROTOCOL)
    sys.stdout.buffer.flush()


if __name__ == "__main__":
    try:
        for response in serve_requests(*sys.argv[1:]):
            send_response(response)
    except Exception as error:
        send_response(str(error) or type(error).__name__)
