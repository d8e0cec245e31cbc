"""Running any number of samples through a net, one batch at a time, so that padding affects no result."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Array
from ..backends.device import as_array, to_host
from ..errors import CaffeLabError
from ..formats.tensors import unwrap_tensor
from ..graph.node import Node
from ..runtime.runtime import Runtime
from ..runtime.view import StateView
from .blob import Blob
from .callbacks import LayerCallbacks
from .containers import ContainerCache
from .passes import list_input_names

Arrays = dict[str, Array]  # by blob name
RunBatch = Callable[[Arrays], list[Arrays]]  # returns forward's results, then backward's if it runs backward
RunPass = Callable[..., Arrays]  # Net.forward or Net.backward


@dataclass
class BatchRunner:
    """Implements `Net.forward_all` and `Net.forward_backward_all`."""

    runtime: Runtime
    containers: ContainerCache
    callbacks: LayerCallbacks
    use_runtime: Callable[[Runtime], AbstractContextManager[None]]  # redirects the net's passes to a fork

    def run_forward(self, forward: RunPass, blobs: Iterable[str] | None, arrays: Mapping[str, ArrayLike]) -> Arrays:
        blobs = _materialize_names(blobs)
        (results,) = self._run_batches(arrays, lambda batch: [forward(blobs, **batch)])
        return results

    def run_forward_backward(
        self,
        forward: RunPass,
        backward: RunPass,
        blobs: Iterable[str] | None,
        diffs: Iterable[str] | None,
        arrays: Mapping[str, ArrayLike],
    ) -> tuple[Arrays, Arrays]:
        blobs, diffs = _materialize_names(blobs), _materialize_names(diffs)
        input_names = set(list_input_names(self.runtime.read_graph()))

        def run_batch(batch: Arrays) -> list[Arrays]:
            return [
                forward(blobs, **{name: batch[name] for name in batch if name in input_names}),
                backward(diffs, **{name: batch[name] for name in batch if name not in input_names}),
            ]

        results, gradients = self._run_batches(arrays, run_batch)
        return results, gradients

    def _run_batches(self, arrays: Mapping[str, ArrayLike], run_batch: RunBatch) -> list[Arrays]:
        """Concatenate the results of `run_batch` for each batch of `arrays`. With no arrays, it runs once."""
        samples = {name: to_host(as_array(unwrap_tensor(values))) for name, values in arrays.items()}
        sample_count = _get_common_length("arrays", {name: array.shape[:1] for name, array in samples.items()})
        blobs = self.containers.get_blobs()
        batch_size = _get_common_length("blobs", {name: blobs[name].shape[:1] for name in arrays})
        results = []
        for start in range(0, sample_count, batch_size):
            batch = {name: array[start : start + batch_size] for name, array in samples.items()}
            if start + batch_size <= sample_count:
                results.append(run_batch(batch))
            else:
                with self.runtime.lock:
                    results.append(_PartialBatch(self, batch, batch_size, run_batch).compute_results())
        return [_concatenate_results(batches) for batches in zip(*results)]


class _PartialBatch:
    """A batch of fewer than `batch_size` samples. Afterwards the net's blobs hold it, padded with zeros."""

    def __init__(self, runner: BatchRunner, batch: Arrays, batch_size: int, run_batch: RunBatch) -> None:
        self._runner, self._runtime = runner, runner.runtime
        self._batch, self._batch_size, self._run_batch = batch, batch_size, run_batch
        self._sample_count = len(next(iter(batch.values())))

    def compute_results(self) -> list[Arrays]:
        runtime = self._runtime
        runtime.reshape()
        if not any(map(self._mixes_samples, runtime.graph.nodes)):
            return list(map(self._trim_padding, self._run_padded()))
        input_names = list_input_names(runtime.graph)
        # The inputs that the caller did not pass shrink too only if the net needs that.
        for names in (self._batch, input_names):
            fork = runtime.fork()
            if not self._try_shrinking(fork, [name for name in names if name in input_names]):
                continue
            with self._runner.use_runtime(fork):
                results = self._run_batch(self._batch)
            self._fill_blobs(fork.read(run_pending=False))
            return results
        return self._run_fixed_batch_size()

    def _mixes_samples(self, node: Node) -> bool:
        """Whether padding could reach a result or a parameter through `node`."""
        data = self._runtime.view.data
        return node.layer.mixes_samples([data[bottom].shape for bottom in node.bottoms]) or any(
            top.loss_weight or data[top].shape[:1] != (self._batch_size,) for top in node.tops
        )

    def _try_shrinking(self, fork: Runtime, input_names: list[str]) -> bool:
        """Reshape these inputs of `fork` to the sample count. Return whether its layers accept that."""
        blobs = ContainerCache(fork).get_blobs()
        shapes = {name: blob.shape for name, blob in blobs.items() if blob.shape[:1] == (self._batch_size,)}
        try:
            for name in shapes.keys() & input_names:
                self._shrink_blob(blobs[name])
            fork.reshape()
        except CaffeLabError:
            return False
        return all(blobs[name].shape[1:] == shape[1:] for name, shape in shapes.items()) and all(
            blobs[name].shape[0] == self._sample_count for name in self._batch
        )

    def _shrink_blob(self, blob: Blob) -> None:
        values = np.array(blob.data[: self._sample_count])
        blob.reshape(*values.shape)
        blob.data[...] = values

    def _fill_blobs(self, unpadded: StateView) -> None:
        """Run the padded batch without callbacks, then take the parameters and their gradients from `unpadded`."""
        try:
            with self._runner.callbacks.suspend_callbacks():
                self._run_padded()
        finally:
            with self._runtime.write() as writer:
                pairs = enumerate(zip(unpadded.params, writer.params))
                writer.set_params({slot: exact for slot, (exact, padded) in pairs if exact is not padded})
                writer.set_param_diffs(dict(enumerate(unpadded.param_diffs)))

    def _run_fixed_batch_size(self) -> list[Arrays]:
        """For a net that cannot shrink: run the padded batch, and recompute each batch-level output without padding."""
        graph = self._runtime.graph
        if node := next((node for node in graph.nodes if node.layer.uses_batch_statistics), None):
            raise self._create_padding_error(node)
        outputs, *gradients = self._run_padded()
        if gradients and (loss := next((value for value in graph.values if value.loss_weight), None)):
            raise self._create_padding_error(loss.producer)
        results = self._trim_padding(outputs)
        for name, array in outputs.items():
            node = graph.versions[name][-1].producer
            if node.bottoms and array.shape[:1] != (self._batch_size,):
                results[name] = self._rerun_unpadded(node)[name]
        return [results, *map(self._trim_padding, gradients)]

    def _rerun_unpadded(self, node: Node) -> Arrays:
        fork = self._runtime.fork()
        blobs = ContainerCache(fork).get_blobs()
        names = {value.name for value in node.bottoms if blobs[value.name].shape[:1] == (self._batch_size,)}
        if node.bottoms[0].name not in names:
            raise self._create_padding_error(node)
        for name in names:
            self._shrink_blob(blobs[name])
        fork.forward(node.index, node.index)
        return {top.name: blobs[top.name].data.copy() for top in node.tops}

    def _run_padded(self) -> list[Arrays]:
        padding = (0, self._batch_size - self._sample_count)
        return self._run_batch(
            {name: np.pad(array, [padding] + [(0, 0)] * (array.ndim - 1)) for name, array in self._batch.items()}
        )

    def _trim_padding(self, results: Arrays) -> Arrays:
        return {
            name: array[: self._sample_count] if array.shape[:1] == (self._batch_size,) else array
            for name, array in results.items()
        }

    def _create_padding_error(self, node: Node) -> CaffeLabError:
        return CaffeLabError(
            f"{node.source_location}: it would count the padding of the last batch, which has {self._sample_count} "
            f"samples, because the net only runs at batch size {self._batch_size}. Give a multiple of "
            f"{self._batch_size} samples, or remove the fixed batch size, as with `dim: 0` in a Reshape."
        )


def _materialize_names(names: Iterable[str] | None) -> Iterable[str] | None:
    """Convert an iterator to a list, since each batch iterates over `names`."""
    return list(names) if isinstance(names, Iterator) else names


def _get_common_length(description: str, lengths: Mapping[str, tuple[int, ...]]) -> int:
    """`lengths` holds `shape[:1]` by name. The result is 1 if it is empty."""
    if len(set(lengths.values())) > 1 or not all(map(sum, lengths.values())):
        listed = ", ".join(f"{name!r} has {sum(length)}" for name, length in lengths.items())
        raise CaffeLabError(f"The {description} need the same number of samples, and at least one, but {listed}.")
    return next(iter(lengths.values()), (1,))[0]


def _concatenate_results(batches: tuple[Arrays, ...]) -> Arrays:
    for name in batches[0]:
        if len({batch[name].shape[1:] for batch in batches}) > 1:
            raise CaffeLabError(f"{name!r} changes its shape from batch to batch. Call forward for each batch.")
    return {name: np.concatenate([np.atleast_1d(batch[name]) for batch in batches]) for name in batches[0]}
