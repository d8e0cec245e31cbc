"""Saving a solver's weights and state, and reading them back."""

import os
import tempfile
from math import prod
from pathlib import Path, PureWindowsPath

import numpy as np

from ..arrays import format_shape
from ..errors import CaffeLabError
from ..formats.atomic import write_transaction
from ..formats.blobs import SavedBlob
from ..formats.files import FilePath
from ..formats.hdf5 import import_h5py
from ..formats.scanner import ParsedText
from ..formats.solverstate import SolverState, write_hdf5_solver_state, write_solver_state
from ..net.glog import logger
from ..net.net import Net
from ..runtime.weight_matching import NoMatchingLayerError
from .optimizer import History, Optimizer
from .runners import Runner
from .settings import resolve_path


def get_prefix(text: ParsedText) -> str:
    """As in Caffe, the solver's own file gives the name if `snapshot_prefix` is missing or is a directory."""
    prefix, source = text.message.snapshot_prefix, Path(text.source)
    default_prefix = source.with_suffix("") if source.is_file() else Path("solver")
    if os.path.isdir(prefix) or prefix.endswith("/"):
        return os.path.join(prefix, default_prefix.name)
    return prefix or str(default_prefix)


def prepare_directory(text: ParsedText) -> None:
    """Raise CaffeLabError if snapshots cannot be written. It is called before a run too, so that it fails early."""
    if text.message.snapshot_format == text.message.HDF5:
        import_h5py(text.get_location("snapshot_format"))
    directory = Path(get_prefix(text)).parent
    try:
        directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
    except (OSError, ValueError) as error:
        raise CaffeLabError(
            f"{text.get_location('snapshot_prefix')}: cannot write snapshots in {str(directory)!r}: "
            f"{getattr(error, 'strerror', error)}. Choose another `snapshot_prefix`."
        ) from None


def save_snapshot(text: ParsedText, net: Net, state: SolverState) -> str:
    """Write both files or neither, the weights before the `state` that names them. Return the state's path."""
    param = text.message
    prepare_directory(text)
    is_hdf5 = param.snapshot_format == param.HDF5
    stem = f"{get_prefix(text)}_iter_{state.iter}"
    suffix, format_name = (".h5", "HDF5") if is_hdf5 else ("", "binary proto")
    weights, path = f"{stem}.caffemodel{suffix}", f"{stem}.solverstate{suffix}"
    with write_transaction():
        logger.info("Snapshotting to %s file %s", format_name, weights)
        (net.save_hdf5 if is_hdf5 else net.save)(weights, diffs=param.snapshot_diff)
        logger.info("Snapshotting solver state to %s file %s", format_name, path)
        (write_hdf5_solver_state if is_hdf5 else write_solver_state)(path, state._replace(learned_net=weights))
    return path


def get_history_blobs(optimizer: Optimizer) -> list[SavedBlob]:
    """Return the optimizer's history in the order of Caffe's solver states."""
    return [
        SavedBlob(optimizer.get_history(learnable)[row].reshape(learnable.shape))
        for row in range(optimizer.rule.history_count)
        for learnable in optimizer.learnables
    ]


def convert_history(path: FilePath, state: SolverState, optimizer: Optimizer) -> History:
    learnables, row_count = optimizer.learnables, optimizer.rule.history_count
    if len(state.history) != row_count * len(learnables):
        raise CaffeLabError(
            f"{path} holds {len(state.history)} arrays of history, but {optimizer.solver_type} needs "
            f"{row_count * len(learnables)} for this net. Use the net and the solver type that saved it, or start "
            "from its weights alone."
        )
    history = {}
    for index, learnable in enumerate(learnables):
        blobs = state.history[index :: len(learnables)]
        for blob in blobs:
            if not blob.matches_shape(learnable.shape):
                raise CaffeLabError(
                    f"{learnable.node.source_location}: its {learnable.name} is {format_shape(learnable.shape)}, but "
                    f"the history in {path} is {format_shape(blob.values.shape)}. Use the net that saved it."
                )
        values = np.array([blob.values for blob in blobs], optimizer.runtime.dtype)
        history[learnable.key] = values.reshape(row_count, prod(learnable.shape))
    return history


def find_weights_file(path: FilePath, state: SolverState) -> str:
    """Prefer the file beside the state: the pair may have been moved, and another run may use their old path."""
    named = Path(path).with_name(PureWindowsPath(state.learned_net).name or ".caffemodel")
    renamed = Path(path).with_name(Path(path).name.replace(".solverstate", ".caffemodel"))
    candidates = [named, *[renamed] * (renamed != Path(path)), Path(state.learned_net)]
    if weights_path := next(filter(os.path.isfile, candidates), None):
        return os.fspath(weights_path)
    raise CaffeLabError(f"{path} needs its weights, {state.learned_net!r}, which are missing. Put them beside it.")


def load_initial_weights(settings: ParsedText, train_runner: Runner, test_runners: list[Runner]) -> None:
    """Load each file in `weights` into the nets that have their own parameters. It must match a layer of one."""
    train_net = train_runner.net
    for path in filter(None, map(str.strip, ",".join(settings.message.weights).split(","))):
        logger.info("Finetuning from %s", path)
        nets = [train_net, *(runner.net for runner in test_runners if runner.has_own_parameters(train_net))]
        errors = []
        for net in nets:
            try:
                net.copy_from(resolve_path(settings, path))
            except NoMatchingLayerError as error:
                errors.append(error)
        if len(errors) == len(nets):
            raise errors[0]
