"""A solver's state in Caffe's two formats, .solverstate and .solverstate.h5."""

import os
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from ..arrays import Array
from ..errors import CaffeLabError, prefix_errors
from ..proto import caffe_pb2
from .blobs import MAX_MESSAGE_BYTES, SavedBlob, decode_blob, fill_blob
from .files import FilePath, read_file, write_file
from .hdf5 import HDF5_SIGNATURE, create_hdf5, open_hdf5, read_dataset
from .wire import encode_delimited_field

# The seed is caffelab's extension: a protobuf field, or an HDF5 attribute, that Caffe ignores.
_SEED_FIELD, _SEED_TAG = 20_000, b"\x81\xe2\x09"  # The tag encodes that field number with wire type fixed64.
_CHANGES_FIELD = 20_001  # `setting_changes`, a length-delimited field that Caffe also ignores
_NOT_A_STATE = "it is not a solver state, or it is empty or truncated. Pass the .solverstate, not the .caffemodel."


class SolverState(NamedTuple):
    iter: int
    learned_net: str  # the path of the weights file
    current_step: int
    history: list[SavedBlob]
    seed: int | None
    setting_changes: bytes = b""  # opaque here; empty in a state that Caffe wrote


def read_solver_state(path: FilePath) -> SolverState:
    """Read the solver state at `path`. The format is detected from the content."""
    if read_file(path, None, len(HDF5_SIGNATURE)) == HDF5_SIGNATURE:
        return _read_hdf5_solver_state(path)
    content = read_file(path, MAX_MESSAGE_BYTES)
    with prefix_errors(os.fspath(path)):
        try:
            state = caffe_pb2.SolverState.FromString(content)
        except DecodeError:
            raise CaffeLabError(_NOT_A_STATE) from None
        if not state.HasField("iter") or state.iter < 0:
            raise CaffeLabError(_NOT_A_STATE)
        unknown_fields: Any = UnknownFieldSet(state)
        seeds = (f.data for f in unknown_fields if f.field_number == _SEED_FIELD and isinstance(f.data, int))
        history = list(map(decode_blob, state.history))
        changes = (f.data for f in unknown_fields if f.field_number == _CHANGES_FIELD and isinstance(f.data, bytes))
        weights_path = os.fsdecode(state.learned_net)
        return SolverState(state.iter, weights_path, state.current_step, history, next(seeds, None), next(changes, b""))


def write_solver_state(path: FilePath, state: SolverState) -> None:
    if sum(blob.values.nbytes for blob in state.history) > MAX_MESSAGE_BYTES:
        raise CaffeLabError("A .solverstate holds at most 2 GB, and this one is larger. Use `snapshot_format: HDF5`.")
    if state.iter >= 2**31:
        raise CaffeLabError(f"A .solverstate counts up to 2³¹ − 1 iterations, and this is number {state.iter:,}.")
    message = caffe_pb2.SolverState(iter=state.iter, learned_net=state.learned_net, current_step=state.current_step)
    for blob in state.history:
        fill_blob(message.history.add(), blob.values)
    seed = b"" if state.seed is None else _SEED_TAG + state.seed.to_bytes(8, "little")
    changes = encode_delimited_field(_CHANGES_FIELD, [state.setting_changes]) if state.setting_changes else []
    write_file(path, message.SerializeToString(), seed, *changes)


def write_hdf5_solver_state(path: FilePath, state: SolverState) -> None:
    with create_hdf5(path, sum(blob.values.nbytes for blob in state.history)) as file:
        file["iter"], file["current_step"] = np.array([[state.iter], [state.current_step]], np.int32)
        name = os.fsencode(state.learned_net)
        file["learned_net"] = np.array(name, f"S{len(name) + 1}")  # Caffe reads up to a zero byte.
        history = file.create_group("history")
        for index, blob in enumerate(state.history):
            history[str(index)] = blob.values
        if state.seed is not None:
            file.attrs["seed"] = np.uint64(state.seed)
        if state.setting_changes:
            file.attrs["setting_changes"] = np.bytes_(state.setting_changes)


def _read_hdf5_solver_state(path: FilePath) -> SolverState:
    with open_hdf5(path) as file:
        if not {"iter", "history"} <= file.keys() or not 0 <= _read_integer(file["iter"]) < 2**31:
            raise CaffeLabError(_NOT_A_STATE)
        name = read_dataset(file["learned_net"], "SO").item() if "learned_net" in file else ""
        history = [SavedBlob(read_dataset(file["history"][str(index)])) for index in range(len(file["history"]))]
        step = _read_integer(file["current_step"]) if "current_step" in file else 0
        seed = int(file.attrs["seed"]) % 2**64 if "seed" in file.attrs else None
        changes = bytes(file.attrs.get("setting_changes", b""))
        return SolverState(_read_integer(file["iter"]), os.fsdecode(name), step, history, seed, changes)


def _read_integer(dataset: Array) -> int:
    return int(read_dataset(dataset).item())
