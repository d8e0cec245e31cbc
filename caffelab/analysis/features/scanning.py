"""Running a net over image files as far as one value, in this process or on an executor."""

import threading
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from itertools import batched, islice
from typing import Any

from ...errors import CaffeLabError
from ...formats.image_loading import load_images
from ...formats.images.value_range import AmbiguousRangeError
from ...graph.node import Value
from ...net.net import Net
from .probe import Job, Probe
from .serialized_net import SerializedNet
from .targets import require_preprocessing

_BATCHES_PER_TASK = 4
_MIN_CHUNK_SIZE = 8  # so that images are decoded in parallel even if the net runs one at a time
_MAX_PENDING_TASKS = 256

# Reduces the given rows of the batch that a probe has run. It must be picklable.
type Reducer[T] = Callable[[Probe, list[int]], T]
Chunk = tuple[tuple[int, str], ...]  # each file's index in the scan, and its path


@dataclass
class ScannedBatch[T]:
    file_indices: list[int]  # of the files that were read
    paths: list[str]
    value: T | None  # None if no file was read
    unreadable: dict[str, str]  # the reason, by path
    range_error: str  # the message for the first file whose value range is ambiguous
    end: int  # the index after that of the batch's last file


class Scan:
    """A scan of the layers that `goal` depends on. Its `net` and `goal` are a snapshot of them."""

    def __init__(self, net: Net, goal: Value, executor: Executor | None = None) -> None:
        if executor is not None and not isinstance(executor, Executor):
            raise CaffeLabError(
                "executor must be a concurrent.futures executor. For Dask, that is client.get_executor()."
            )
        self._serialized_net, self._executor = SerializedNet.from_net(net, goal), executor
        self._scanner = _Scanner(self._serialized_net)
        self.net, self.goal = self._scanner.net, self._scanner.goal
        opaque_names = [node.name for node in self.net.graph.nodes if node.layer.is_opaque]
        if opaque_names and not isinstance(executor, ThreadPoolExecutor | None):
            raise CaffeLabError(
                f"Layer {opaque_names[0]!r} is opaque, so its code exists only in this process. Leave executor out."
            )

    def iterate_batches[T](self, paths: Iterable[str], count: int, reduce: Reducer[T]) -> Job[ScannedBatch[T]]:
        """Yield the batches of the `count` `paths` in order. They are the same with and without an executor."""
        batch_size, executor = self._scanner.get_probe().batch_size, self._executor
        chunk_size = batch_size * -(-_MIN_CHUNK_SIZE // batch_size) * (_BATCHES_PER_TASK if executor else 1)
        chunks = batched(enumerate(paths), chunk_size)
        results = (
            _scan_with_executor(executor, self._serialized_net, chunks, reduce)
            if executor
            else (self._scanner.scan_chunk(chunk, reduce) for chunk in chunks)
        )
        has_image, range_error = False, ""
        for batches in results:
            for batch in batches:
                has_image, range_error = has_image or bool(batch.paths), range_error or batch.range_error
                if range_error and not has_image and batch.end >= count:
                    raise AmbiguousRangeError(range_error)
                yield min(batch.end / count, 1), batch


def run_with_progress[T](job: Job[T], file_count: int, progress: bool) -> T:
    """Run `job` to completion, with a progress bar if `progress`, and return its final result."""
    from tqdm.auto import tqdm

    with tqdm(total=file_count, unit="file", disable=not progress) as bar:
        for fraction, result in job:  # noqa: B007
            bar.update(round(fraction * file_count) - bar.n)
    return result


class _Scanner:
    def __init__(self, serialized_net: SerializedNet) -> None:
        self.net = serialized_net.build()
        self.goal = self.net.graph.nodes[-1].tops[serialized_net.top]
        self._local = threading.local()

    def get_probe(self) -> Probe:
        """Return this thread's probe."""
        if not hasattr(self._local, "probe"):
            self._local.probe = Probe(self.net, self.goal)
        return self._local.probe

    def scan_chunk[T](self, chunk: Chunk, reduce: Reducer[T]) -> list[ScannedBatch[T]]:
        """Decoding alternates with passes, because each of the two uses all cores."""
        probe, batches = self.get_probe(), []
        paths, size = [path for _, path in chunk], probe.batch_size
        inputs, errors = load_images(paths, require_preprocessing(self.net), probe.x.shape, probe.x.dtype)
        for start in range(0, len(chunk), size):
            indices = range(start, min(start + size, len(chunk)))
            loaded, failed = [i for i in indices if i not in errors], [i for i in indices if i in errors]
            value = None
            if loaded:
                probe.run(inputs.take(range(start, start + size), axis=0, mode="clip"))  # A fixed size reuses one plan.
                value = reduce(probe, [index - start for index in loaded])
            batches.append(
                ScannedBatch(
                    [chunk[index][0] for index in loaded],
                    [paths[index] for index in loaded],
                    value,
                    {paths[index]: str(errors[index]) for index in failed},
                    next((str(errors[i]) for i in failed if isinstance(errors[i], AmbiguousRangeError)), ""),
                    chunk[indices[-1]][0] + 1,
                )
            )
        return batches


_scanners: dict[str, _Scanner] = {}  # in a worker: the scanner of the latest scan, by token


def _scan_in_worker[T](
    token: str, serialized_net: SerializedNet | None, chunk: Chunk, reduce: Reducer[T]
) -> list[ScannedBatch[T]] | None:
    """Return None to request `serialized_net`, which is therefore sent only to workers that lack it."""
    scanner = _scanners.get(token)
    if scanner is None and serialized_net:
        _scanners.clear()
        scanner = _scanners[token] = _Scanner(serialized_net)
    return scanner.scan_chunk(chunk, reduce) if scanner else None


def _scan_with_executor[T](
    executor: Executor, serialized_net: SerializedNet, chunks: Iterator[Chunk], reduce: Reducer[T]
) -> Iterator[list[ScannedBatch[T]]]:
    token, max_pending, next_index = uuid.uuid4().hex, 2, 0
    submit: Callable[..., Future[Any]] = executor.submit
    pending: dict[Future[Any], Chunk] = {}
    finished: dict[int, list[ScannedBatch[T]]] = {}  # the results that came early, by the index of their first file
    try:
        while True:
            for chunk in islice(chunks, max_pending - len(pending) - len(finished)):
                pending[submit(_scan_in_worker, token, None, chunk, reduce)] = chunk
            if not pending:
                return
            for future in wait(pending, return_when=FIRST_COMPLETED).done:
                chunk, batches = pending.pop(future), future.result()
                if batches is None:
                    pending[submit(_scan_in_worker, token, serialized_net, chunk, reduce)] = chunk
                else:  # Raise the limit gradually, or the first tasks would all request the net at once.
                    max_pending = min(max_pending + 1, _MAX_PENDING_TASKS)
                    finished[chunk[0][0]] = batches
            while batches := finished.pop(next_index, None):
                next_index = batches[-1].end
                yield batches
    finally:
        _scanners.pop(token, None)
        for future in pending:
            future.cancel()
