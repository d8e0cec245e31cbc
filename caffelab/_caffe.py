"""The containers and small functions of pycaffe's compiled module. Its other names are the package's own."""

import sys
import time
from typing import Any, NoReturn

from .backends.device import mode
from .errors import CaffeLabError
from .layer_types.work_blobs import BlobVec, BoolVec, RawBlobVec  # noqa: F401
from .proto import caffe_pb2


class LayerVec(list[Any]):
    """pycaffe's vector of layers."""


class NetVec(list[Any]):
    """pycaffe's vector of nets."""


class StringVec(list[str]):
    """pycaffe's vector of strings."""


class IntVec(list[int]):
    """pycaffe's vector of integers."""


class DtypeVec(list[float]):
    """pycaffe's vector of floats."""


class Timer:
    """A wall-clock timer that synchronizes the device. Call `start()` and `stop()`, then read `ms`."""

    def __init__(self) -> None:
        self._start_time: float | None = None
        self._elapsed_seconds = 0.0

    def start(self) -> None:
        if self._start_time is None:
            mode.device.synchronize()
            self._start_time = time.perf_counter()

    def stop(self) -> None:
        if self._start_time is not None:
            mode.device.synchronize()
            self._elapsed_seconds, self._start_time = time.perf_counter() - self._start_time, None

    @property
    def ms(self) -> float:
        self.stop()
        return self._elapsed_seconds * 1000


class NCCL:
    """pycaffe's multi-GPU trainer, which is not supported: using it raises CaffeLabError."""

    def __init__(self, *arguments: object) -> None:
        _raise_parallel_training_error()

    @staticmethod
    def new_uid() -> NoReturn:
        _raise_parallel_training_error()


def has_nccl() -> bool:
    """Return False: multi-GPU training is not supported."""
    return False


def solver_count() -> int:
    """Return the number of parallel solvers, which is always 1."""
    return 1


def solver_rank() -> int:
    """Return this solver's rank, which is always 0."""
    return 0


def set_solver_count(count: int) -> None:
    """Raise CaffeLabError unless `count` is 1."""
    if count != 1:
        _raise_parallel_training_error()


def set_solver_rank(rank: int) -> None:
    """Raise CaffeLabError unless `rank` is 0."""
    if rank != 0:
        _raise_parallel_training_error()


def set_multiprocess(enabled: bool) -> None:
    """Do nothing: `enabled` has no effect on a single solver."""


def _raise_parallel_training_error() -> NoReturn:
    raise CaffeLabError("caffelab trains with one solver. For a larger batch, use the solver's `iter_size`.")


def __getattr__(name: str) -> Any:
    if name.startswith("__") and name != "__version__":
        raise AttributeError(name)
    if name in ("LayerParameter", "SolverParameter"):
        return getattr(caffe_pb2, name)
    return getattr(sys.modules[__package__], name)
