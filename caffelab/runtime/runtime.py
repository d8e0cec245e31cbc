"""The interface through which all other packages read and change a net's state."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from copy import copy

import numpy as np

from ..arrays import Array, Shape
from ..backends.device import CPU, mode, to_host
from ..backends.host_memory import is_on_gpu
from ..backends.protocol import Device
from ..compiler.layout import Layout
from ..errors import CaffeLabError
from ..formats.blobs import SavedBlob, SavedLayer
from ..formats.schema import Message
from ..graph.graph import Graph
from ..graph.node import Node, Value
from ..graph.span import Span
from ..layer_types.base import ArrayLayer
from ..layer_types.registry import DEFAULT
from ..machine import check_array
from . import passes
from .checkpoints import Checkpoint
from .host_mirrors import TensorKey
from .layer_calls import create_read_only_view
from .layer_replacement import (
    LayerReplacements,
    create_implementation_layers,
    create_reloaded_layers,
    fork_layers,
    mark_reloads_failed,
    replace_layers,
)
from .lazy_tensors import LazyTensor
from .store import StateStore
from .transaction import Snapshot, StateTransaction, copy_store
from .view import StateView
from .writer import StateWriter

_MIN_STREAMED_SIZE = 1 << 18  # elements, which exceed a core's cache
_MAX_SMALL_ARRAY_SIZE = 4096  # elements, for which neither a memory check nor a kernel is worth its call


class Runtime:
    """The only writer of a net's state: it reads, writes, runs, forks and edits it.

    Three kinds of change are applied lazily: layer classes that were registered again, the pending nodes that must
    rerun after a layer was replaced, and users' writes to mirrors. The `read*` methods and the passes apply those that
    they depend on. `view` and the `get_*` methods for tensors report the state as it is.
    """

    def __init__(self, graph: Graph, dtype: np.dtype, is_tuned: bool, device: Device | None = None) -> None:
        self.dtype = dtype
        self._store = StateStore(graph, dtype, is_tuned, device)
        self._registry_version = ArrayLayer.registry_version
        self._pending_nodes = range(0)

    @property
    def graph(self) -> Graph:
        return self._store.state.graph

    @property
    def view(self) -> StateView:
        return StateView(self._store.state)

    @property
    def version(self) -> tuple[int, int]:
        """A token that changes whenever the state or the registry of layer classes does."""
        return self._store.change_count, ArrayLayer.registry_version

    @property
    def lock(self) -> AbstractContextManager[bool]:
        """A reentrant lock. Hold it to make several calls atomic with respect to other threads."""
        return self._store.lock

    @property
    def device(self) -> Device:
        return self._store.device_override or mode.device

    @property
    def device_override(self) -> Device | None:
        """The net's own device, or None if it follows the global mode."""
        return self._store.device_override

    @property
    def is_tuned(self) -> bool:
        """Whether layers run as kernels by default."""
        return DEFAULT in self._store.kernel_implementations

    # Read

    def read(self, run_pending: bool = True) -> StateView:
        """Return a view of the up-to-date state. Without `run_pending`, no layer runs, so blobs may be stale."""
        with self._store.lock:
            if run_pending:
                self._run_pending_nodes()
            else:
                self._reload_layer_classes()
            self._store.collect_writes()
            return StateView(self._store.state)

    def read_graph(self) -> Graph:
        """Return the graph, with the latest registered class for each layer."""
        self._reload_layer_classes()
        return self._store.state.graph

    def read_version(self) -> tuple[int, int]:
        """Return `version`, after collecting the users' writes."""
        for layer in self._store.state.graph.opaque_layers:
            layer.poll_definitions()
        self._store.collect_writes()
        return self.version

    def get_mirror(self, key: TensorKey, device: Device = CPU) -> Array:
        """Return a writable array on `device` that stays synchronised with the tensor `key` in both directions."""
        if key[0] in ("data", "diff"):
            self._reload_layer_classes()
            if self._pending_nodes:
                self._run_pending_nodes()
        return self._store.get_mirror(key, device)

    def get_array(self, tensor: LazyTensor, sample: int | None = None) -> Array:
        """Return `tensor` as a read-only NumPy array. With `sample`, return a batch of only that sample."""
        with self._store.lock, np.errstate(all="ignore"):
            return create_read_only_view(self._store.evaluator(tensor, sample))

    def get_data(self, value: Value, sample: int | None = None) -> Array:
        """Return the data of `value`, as `get_array` does."""
        return self.get_array(self._store.state.data[value], sample)

    def get_diff(self, value: Value, sample: int | None = None) -> Array:
        """Return the diff of `value`, as `get_array` does."""
        return self.get_array(self._store.state.diff[value], sample)

    def get_params(self, node: Node) -> list[Array]:
        """Return the parameters of `node` as read-only NumPy arrays, also if they are stored on a GPU."""
        return node.reshape_params(
            create_read_only_view(CPU.to_device(self._store.state.params[slot])) for slot in node.slots
        )

    def get_device_array(self, tensor: LazyTensor) -> Array:
        """Return `tensor` as an array on the device that holds it. The caller must not modify it."""
        with self._store.lock, np.errstate(all="ignore"):
            return self._store.evaluator.evaluate_on_device(tensor)

    def copy_array(self, tensor: LazyTensor) -> Array:
        """Return `tensor` as a new, writable NumPy array."""
        if type(tensor) is np.ndarray and tensor.size <= _MAX_SMALL_ARRAY_SIZE:
            return tensor.copy()
        check_array(tensor.shape, dtype := self._store.evaluator.get_dtype(tensor), "A copy of a blob")
        if type(tensor) is not np.ndarray and is_on_gpu(tensor):
            return to_host(tensor)  # type: ignore[arg-type]
        array = np.empty(tensor.shape, dtype)
        if type(tensor) is np.ndarray:
            CPU.copy_into(array, tensor, is_streamed=tensor.size >= _MIN_STREAMED_SIZE)
        else:
            with self._store.lock, np.errstate(all="ignore"):
                self._store.evaluator.evaluate_into(array, tensor)
        return array

    def get_pending_blobs(self, key: int, spec: Message) -> list[SavedBlob]:
        """Return the weights that were loaded for the layer `key`, which has no parameters to hold them."""
        return self._store.parameters.get_pending_blobs(self._store.state, key, spec)

    def get_span(self, first: int, last: int) -> Span:
        """Return the span of the nodes from index `first` to `last`, inclusive."""
        with self._store.lock:
            return passes.get_span(self._store, first, last)

    def get_layout(self) -> Layout:
        """Return the layout of a whole pass on the current device."""
        with (store := self._store).lock:
            store.update_device()
            return passes.get_layout(store, self.get_span(0, len(self.graph.nodes) - 1), store.kernel_implementations)

    # Write

    @contextmanager
    def write(self) -> Iterator[StateWriter]:
        """Yield a writer. When the block ends, mirrors and the nets that share parameters are updated."""
        with self._store.mutate() as state:
            yield StateWriter(state)

    def set_device(self, device: Device | None) -> None:
        """Run later passes on `device`. None follows the global mode."""
        if device is not self._store.device_override:
            with self._store.mutate():
                self._store.device_override = device

    def reshape(self) -> None:
        """Give every value the shape that follows from the inputs' shapes."""
        self._reload_layer_classes()
        passes.reshape_graph(self._store)

    def reshape_blob(self, name: str, shape: Shape) -> None:
        """Give the blob `name` this shape. Later layers follow at the next `reshape` or `forward`."""
        passes.reshape_blob(self._store, name, shape)

    def clear_param_diffs(self) -> None:
        with self._store.mutate() as state:
            state.clear_param_diffs()

    def load_weights(self, source: str, saved: list[SavedLayer]) -> list[str]:
        """Load `saved` by layer name, and return the unused names. `source` names the file in errors."""
        with self._store.mutate() as state:
            return self._store.parameters.load_weights(state, source, saved)

    def share_parameters(self, source: "Runtime") -> None:
        """Tie each parameter to that of the layer of the same name in `source`."""
        with source.lock, self.lock:
            self.read(run_pending=False)
            source.read(run_pending=False)
            self._store.share_parameters(source._store)

    def select_implementation(self, name: str, layer: str | int | None = None) -> list[Node]:
        """Switch `layer`, or every layer that supports it, to the implementation `name`. Return those nodes."""
        with self.lock:
            node = None if layer is None else self.read_graph().get_node(layer)
            self._run_pending_nodes()
            replacements = create_implementation_layers(self._store.state, name, node)
            self.replace_layers(replacements)
            self._run_pending_nodes()
            return list(replacements)

    def replace_layers(self, replacements: LayerReplacements) -> None:
        """Give nodes other layer objects, atomically. The nodes that had run, from the first of these, are pending."""
        if not replacements:
            return
        with self._store.mutate() as old:
            state = replace_layers(old, replacements)
            first, completed = min(node.index for node in replacements), min(old.progress, len(state.graph.nodes))
            self._pending_nodes = range(min(first, completed), max(completed, self._pending_nodes.stop))
            state.progress = self._pending_nodes.start
            self._store.replace_state(state, self._store.parameters)

    # Run

    def forward(self, first: int, last: int, inputs: Mapping[Value, Array] | None = None) -> None:
        """Write `inputs`, then run the nodes from index `first` to `last`, inclusive."""
        with (store := self._store).lock:
            self._reload_layer_classes()
            if self._pending_nodes.stop:
                self._run_pending_nodes(before=first)
            if store.try_repeat_forward(first, last, inputs or {}):
                return
            faulty = next((node for node in store.state.graph.invalid_nodes if first <= node.index <= last), None)
            last = faulty.index - 1 if faulty else last
            passes.run_forward(store, passes.get_span(store, first, last), inputs)
            while store.state.progress <= last:  # A layer has reshaped its top, so the rest needs another plan.
                passes.run_forward(store, passes.get_span(store, store.state.progress, last))
            if faulty:
                raise CaffeLabError(f"{faulty.source_location}: {faulty.error_message}")

    def backward(
        self,
        first: int,
        last: int,
        seeds: Mapping[str, Array] | None = None,
        params: frozenset[int] | None = None,
        inputs: bool = True,
    ) -> None:
        """Write `seeds` to the diffs of those blobs, then run the nodes from index `last` back to `first`.

        With `params`, only those slots get gradients. Without `inputs`, blobs get only the diffs that those need.
        """
        self._run_pending_nodes()
        passes.run_backward(self._store, first, last, seeds, params, inputs)

    def rewind(self, progress: int) -> None:
        """Set the position that the last pass reached. No tensor changes."""
        with self._store.mutate() as state:
            state.progress = progress
            if not progress:
                state.visible_data.update((value.name, value) for value in state.graph.sources)

    @contextmanager
    def record_checkpoint(self, checkpoints: list[Checkpoint], progress: int) -> Iterator[None]:
        """Append to `checkpoints` one that undoes the block, also if it fails, and returns to position `progress`."""
        with (store := self._store).lock:
            store.freeze_tensors()
            checkpoint = store.open_checkpoint = Checkpoint(progress)
            try:
                yield
            finally:
                store.open_checkpoint = None
                checkpoint.finish_recording(store.state)
                checkpoints.append(checkpoint)

    def revert(self, checkpoints: Iterable[Checkpoint]) -> None:
        """Undo consecutive steps. `checkpoints` starts with the latest."""
        with self._store.mutate() as state:
            for checkpoint in checkpoints:
                checkpoint.revert(state)
            self._store.gradient_accumulator = None

    # Fork and transaction

    def fork(self) -> "Runtime":
        """Return an independent runtime that starts with the same tensors."""
        with self.lock:
            self._run_pending_nodes()
            fork = copy(self)
            fork._store = copy_store(self._store)
            if (state := fork_layers(fork._store.state)) is not None:
                fork._store.replace_state(state, fork._store.parameters)
            return fork

    def create_snapshot(self) -> Snapshot:
        """Return the up-to-date state, as the base of later transactions."""
        with self.lock:
            self._run_pending_nodes()
            return Snapshot(self._store)

    @contextmanager
    def transaction(self, base: Snapshot) -> Iterator[StateTransaction]:
        """Yield a private copy of `base` to edit. It replaces this runtime's state only if the block succeeds."""
        with self.lock:
            transaction = base.begin_transaction()
            yield transaction
            transaction.commit(self._store)
            self._pending_nodes = transaction.pending_nodes

    def reset_to(self, snapshot: Snapshot) -> None:
        """Replace the state by that of `snapshot`."""
        snapshot.begin_transaction().commit(self._store)

    def _reload_layer_classes(self) -> None:
        """Replace the layers whose classes were registered again. It is lazy, so that their module has run whole."""
        for layer in self._store.state.graph.opaque_layers:
            layer.poll_definitions()
        if self._registry_version != ArrayLayer.registry_version:
            with self.lock:
                registry_version = ArrayLayer.registry_version
                replacements = create_reloaded_layers(self._store.state)
                try:
                    self.replace_layers(replacements)
                except Exception as error:
                    self.replace_layers(mark_reloads_failed(replacements, error))
                self._registry_version = registry_version

    def _run_pending_nodes(self, before: int | None = None) -> None:
        """Run the pending nodes, or those whose index is below `before`. The others are no longer pending."""
        with self._store.lock:
            self._reload_layer_classes()
            if not self._pending_nodes and before is None:
                return
            pending, self._pending_nodes = self._pending_nodes, range(0)
            if pending := pending if before is None else range(pending.start, min(pending.stop, before)):
                try:
                    self.forward(pending.start, pending[-1])
                except BaseException:
                    # No node is pending now, but the next replacement reruns up to the same index.
                    self._pending_nodes = range(pending.stop, pending.stop)
                    raise
