"""HDF5 files, and Caffe's layout of weights in them: /data/LAYER/0, /data/LAYER/1, ..."""

import io
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate
from math import prod
from typing import Any

import numpy as np

from ..arrays import Array, validate_shape
from ..errors import CaffeLabError, prefix_errors
from ..machine import check_memory
from .blobs import OutputLayer, SavedBlob, SavedLayer
from .encoding import decode_text
from .files import FilePath, read_file, write_file
from .staged_update import update_file

HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
MAX_DEPTH = 32  # of nested groups, which slashes in a layer's name create
_LEGACY_ATTRIBUTE = "legacy_shape"  # marks a dataset whose leading axes of size 1 may be padding


def import_h5py(path: FilePath) -> Any:
    """Import h5py, which is not installed on every Python version. `path` names the file that needs it."""
    try:
        import h5py
    except ImportError as error:
        raise CaffeLabError(
            f"{os.fspath(path)}: HDF5 files need h5py, which cannot be imported ({error}). Run `pip install h5py`. "
            "If it has no build for this Python version yet, install caffelab on Python 3.14, where it is included."
        ) from None
    return h5py


@contextmanager
def open_hdf5(path: FilePath) -> Iterator[Any]:
    """Yield a read-only h5py.File. Errors inside the block name `path`, and h5py's become CaffeLabError."""
    read_file(path, None, 200)  # Raises an error for a missing file or a web page.
    h5py = import_h5py(path)
    with prefix_errors(os.fspath(path)):
        try:
            # A different driver and no lock let the user's script keep the same file open, or rewrite it.
            with h5py.File(path, "r", driver="stdio", locking=False) as file:
                yield file
        except (OSError, KeyError, ArithmeticError, AttributeError, RuntimeError, TypeError, ValueError) as error:
            if isinstance(error, CaffeLabError):
                raise
            raise CaffeLabError(f"it is not the HDF5 file expected, or it is damaged or truncated: {error}") from None


@contextmanager
def create_hdf5(path: FilePath, byte_count: int = 0) -> Iterator[Any]:
    """Yield a new h5py.File for about `byte_count` bytes, which replaces `path` unless the block raises.

    It is built in memory, because the HDF5 library crashes the process after a failed write.
    """
    h5py = import_h5py(path)
    check_memory(byte_count, f"Writing {os.fspath(path)}")
    with h5py.File(buffer := io.BytesIO(), "w") as file:
        yield file
    write_file(path, buffer.getvalue())


@contextmanager
def update_hdf5(path: str) -> Iterator[Any]:
    """Yield the existing h5py.File at `path`. Its changes are written completely or not at all."""
    with update_file(path) as update, import_h5py(path).File(update, "r+") as file:
        yield file


def read_dataset(dataset: Any, dtype_kinds: str = "fiu") -> Array:
    """Return all of `dataset`. Raise CaffeLabError unless its `dtype.kind` is in `dtype_kinds`."""
    if getattr(dataset, "shape", None) is None or dataset.dtype.kind not in dtype_kinds:
        raise CaffeLabError(f"{dataset.name} is not an array of numbers.")
    validate_shape(dataset.shape, dataset.name)
    # The library keeps a few kB for each chunk that it reads.
    chunk_count = prod(-(-size // max(step, 1)) for size, step in zip(dataset.shape, dataset.chunks or ()))
    check_memory(
        dataset.nbytes + 4096 * chunk_count + prod(dataset.chunks or ()) * dataset.dtype.itemsize, dataset.name
    )
    return np.asarray(dataset[()])


def read_hdf5_weights(path: FilePath) -> list[SavedLayer]:
    with open_hdf5(path) as file:
        if not hasattr(file.get("data"), "keys"):
            raise CaffeLabError("it has no group /data, so it does not hold a Caffe net's weights.")
        return list(_iterate_layers(file["data"], [], set()))


def _iterate_layers(group: Any, names: list[str], visited_ids: set[Any]) -> Iterator[SavedLayer]:
    if len(names) > MAX_DEPTH or group.id in visited_ids:
        raise CaffeLabError(f"its groups form a loop, or are nested deeper than the limit of {MAX_DEPTH}.")
    visited_ids.add(group.id)
    members = {decode_text(name) if isinstance(name, bytes) else name: group[name] for name in group}
    blobs = {int(name): member for name, member in members.items() if name.isdecimal() and not hasattr(member, "keys")}
    if blobs:
        yield SavedLayer("/".join(names), [_read_blob(blobs[index], index) for index in sorted(blobs)])
    for name, member in members.items():
        if hasattr(member, "keys"):
            yield from _iterate_layers(member, [*names, name], visited_ids)


def _read_blob(dataset: Any, index: int) -> SavedBlob:
    values = read_dataset(dataset)
    return SavedBlob(values, values.ndim in (4, 5) and _LEGACY_ATTRIBUTE in dataset.attrs, index)


def write_hdf5_weights(path: FilePath, layers: Sequence[OutputLayer]) -> None:
    """Write each layer's blobs under /data, and its diffs under /diff."""
    counts = Counter(layer.spec.name for layer in layers if layer.blobs)
    datasets = {f"{layer.spec.name}/{index}" for layer in layers for index in range(len(layer.blobs))}

    def is_group_path(name: str) -> bool:
        parts = name.split("/")
        return (
            "\0" not in name
            and len(parts) <= MAX_DEPTH
            and {"", "."}.isdisjoint(parts)
            and datasets.isdisjoint(accumulate(parts, "{}/{}".format))
        )

    for name, count in counts.items():
        if count > 1 or not is_group_path(name):
            raise CaffeLabError(
                f"HDF5 stores weights by layer name, and {name!r} is repeated or cannot name a group. "
                "Rename the layer, or save a caffemodel."
            )
    byte_count = sum(blob.values.nbytes * (2 if layer.diffs else 1) for layer in layers for blob in layer.blobs)
    has_diffs = any(layer.diffs for layer in layers)
    with create_hdf5(path, byte_count) as file:
        file.create_group("data")
        for spec, blobs, diffs in layers:
            if not is_group_path(spec.name):
                continue
            diff_blobs = list(map(SavedBlob, diffs))
            for root, members in [("data", blobs), ("diff", diff_blobs)][: 1 + has_diffs]:
                group = file.require_group(f"{root}/{spec.name}")
                for index, blob in enumerate(members):
                    group[str(index)] = blob.values
                    if blob.legacy:
                        group[str(index)].attrs[_LEGACY_ATTRIBUTE] = 1
