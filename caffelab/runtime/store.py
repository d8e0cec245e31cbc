"""The owner of a net's state. It keeps the users' mirrors and the nets that share parameters consistent with it."""

from collections import defaultdict
from collections.abc import Container, Iterator, Mapping
from contextlib import contextmanager
from copy import copy

import numpy as np

from ..arrays import Array
from ..backends.device import CPU, mode
from ..backends.host_memory import BufferPool
from ..backends.protocol import Device
from ..errors import CaffeLabError
from ..graph.graph import Graph
from ..graph.layer_classes import TUNED
from ..graph.node import Value
from ..graph.span import Span
from ..interrupts import defer_interrupts
from ..layer_types.registry import DEFAULT
from .checkpoints import Checkpoint
from .host_mirrors import HostMirrors, TensorKey, TensorKind
from .lazy_tensors import Evaluator
from .locks import create_lock
from .parameters import ParameterRegistry
from .plan_cache import PlanCache
from .repeated_forward import RepeatableForward
from .sharing import SharingGroup, match_shared_slots
from .state import State


class StateStore:
    """A net's `State` and all that is derived from it. Every change to the state is made inside `mutate`."""

    def __init__(self, graph: Graph, dtype: np.dtype, is_tuned: bool, device_override: Device | None) -> None:
        self.dtype = dtype
        self.device_override = device_override
        # The names of the implementations that run as kernels.
        self.kernel_implementations = () if dtype != np.float32 else (TUNED, DEFAULT) if is_tuned else (TUNED,)
        self.state = State.create_unshaped(graph)
        self.parameters = ParameterRegistry(dtype)
        self.change_count = 0
        self.last_forward: RepeatableForward | None = None
        self.open_checkpoint: Checkpoint | None = None
        self.lock = create_lock()
        self.sharing_group: SharingGroup[StateStore] | None = None
        self.evaluator = Evaluator(dtype)
        self.mirrors = HostMirrors(self.evaluator)
        self.plans = PlanCache(device_override or mode.device)
        # By buffer index, and by whether the pass runs most of the net.
        self.buffer_pools: dict[tuple[int, bool], BufferPool] = defaultdict(BufferPool)
        # The only memory that passes modify in place: a backward plan, the buffer in which it accumulates
        # parameter gradients, and that buffer's views by slot.
        self.gradient_accumulator: tuple[object, Array, dict[int, Array]] | None = None

    @contextmanager
    def mutate(
        self,
        reused: Container[TensorKind] = (),
        overwritten: Container[TensorKey] = (),
        backward_span: Span | None = None,
    ) -> Iterator[State]:
        """Yield the state for modification. Writes to mirrors are collected before, and mirrors are refreshed after.

        `reused` has the kinds of tensor whose memory the block may reuse. `overwritten` has the tensors that it
        replaces without reading, whose mirrors need not be checked for writes. With `backward_span`, it changes only
        the diffs of that span's values and parameters.
        """
        with defer_interrupts(), self.lock, np.errstate(all="ignore"):
            self.collect_writes(overwritten)
            if self.open_checkpoint:
                self.open_checkpoint.record_before_mutation(self.state, backward_span)
            self.mirrors.release_sources(reused)
            self.evaluator.clear_cache()
            device = self.update_device()
            previous_params = self.state.params
            try:
                with device:
                    yield self.state
            except MemoryError as error:
                raise _convert_memory_error(error) from None
            finally:
                self.change_count += 1
                if self.mirrors:
                    self.mirrors.refresh(self.state.get_tensor, self.state.graph.versions)
                if self.sharing_group:
                    self.sharing_group.broadcast(self, previous_params)

    def try_repeat_forward(self, first: int, last: int, inputs: Mapping[Value, Array]) -> bool:
        """If the last change was this forward pass, run it again by the short path. The caller holds the lock."""
        previous = self.last_forward
        if not previous or previous.change_count != self.change_count or not previous.matches(first, last, inputs):
            return False
        if (
            self.mirrors
            or self.sharing_group
            or self.open_checkpoint
            or (self.device_override or mode.device) is not CPU
        ):
            return False
        with defer_interrupts():
            self.change_count += 1
            self.evaluator.clear_cache()
            self.mirrors.expire_free_buffers()
            try:
                previous.run(self.state, self.evaluator, inputs)
            except MemoryError as error:
                raise _convert_memory_error(error) from None
        return True

    def collect_writes(self, ignored: Container[TensorKey] = ()) -> None:
        """Copy into the state what users have written to their mirrors, except for the tensors in `ignored`."""
        group = self.sharing_group
        if not group and not self.mirrors:
            return
        with defer_interrupts(), self.lock:
            members = list(group.ties) if group else [self]
            for member in members:
                previous_params = member.state.params
                member.mirrors.collect_writes(member._apply_write, ignored if member is self else ())
                if group:
                    group.broadcast(member, previous_params)
            HostMirrors.drop_unreferenced([member.mirrors for member in members])

    def get_mirror(self, key: TensorKey, device: Device) -> Array:
        """Return the writable copy of the tensor `key` on `device`."""
        tensor_kind, name = key
        if self.sharing_group and tensor_kind == "param":
            self.collect_writes()
        versions = self.state.graph.versions[name] if isinstance(name, str) else []
        tracks_writes = len(versions) > 1 or (tensor_kind == "diff" and versions[0].use_count > 1)
        with self.lock:
            if self.mirrors.get_other_devices(key, device):
                self.collect_writes()
            self.update_device()
            tensor = self.state.get_tensor(key)
            if (
                self.sharing_group and tensor_kind == "param" and device is CPU
            ):  # As in Caffe, these nets expose one buffer.
                for member, slot in self.sharing_group.get_tied_slots(self, int(name)):
                    self.mirrors.add_alias(key, tensor, member.mirrors, (tensor_kind, slot))
            return self.mirrors.get_mirror(key, tensor, tracks_writes, device)

    def update_device(self) -> Device:
        """Return the selected device. If it has changed, drop the plans for the previous one. No tensor is moved."""
        if (device := self.device_override or mode.device) is not self.plans.device:
            self.plans.device.clear_copy_cache()
            self.plans, self.gradient_accumulator, self.last_forward = PlanCache(device), None, None
        return device

    def replace_state(self, state: State, parameters: ParameterRegistry, plans: PlanCache | None = None) -> None:
        """Replace `state` and `parameters`. Unless `plans` for them are given, invalidate the cached plans."""
        self.state, self.parameters, self.gradient_accumulator = state, parameters, None
        self.plans, self.last_forward = plans or self.plans.create_for_state(state), None

    def freeze_tensors(self) -> None:
        """Collect the users' writes, and ensure that no later pass modifies a tensor of the current state in place."""
        self.collect_writes()
        self.gradient_accumulator = None

    def copy(self) -> "StateStore":
        """Return an independent store with the same tensors, which shares the plan cache and the lock."""
        self.freeze_tensors()
        other = copy(self)
        other.state, other.parameters = self.state.copy(), self.parameters.copy()
        other.evaluator, other.open_checkpoint, other.sharing_group = Evaluator(self.dtype), None, None
        other.mirrors, other.last_forward = HostMirrors(other.evaluator), None
        return other

    @defer_interrupts()
    def share_parameters(self, source: "StateStore") -> None:
        """Tie each parameter to that of the layer of the same name in `source`. On an error, nothing changes."""
        slot_pairs = match_shared_slots(self.state.graph, source.state.graph)
        group = source.sharing_group = source.sharing_group or SharingGroup()
        for member, arrays in group.join(self, self.sharing_group, source, slot_pairs).items():
            member.sharing_group, member.lock = group, source.lock
            member.receive_params(arrays)

    def receive_params(self, arrays: dict[int, Array]) -> None:
        """Store parameters from a net that shares them, except those whose shape an edit has changed."""
        state, params = self.state, self.state.params
        compatible = {
            slot: array.reshape(params[slot].shape)
            for slot, array in arrays.items()
            if array.shape == params[slot].shape
            # Layers that share permissively may store a parameter in another shape.
            or (array.size == params[slot].size and len(state.param_users[slot]) > 1)
        }
        state.set_params(compatible)
        self.change_count += 1
        for slot, array in compatible.items():
            self.mirrors.rebase(("param", slot), array)

    def _apply_write(self, key: TensorKey, array: Array) -> None:
        self.state.write(key, array)
        self.change_count += 1


def _convert_memory_error(error: MemoryError) -> CaffeLabError:
    notes = "".join(f" {note}." for note in getattr(error, "__notes__", ()))
    return CaffeLabError(f"Out of memory ({error}).{notes} Use a smaller batch, input or padding.")
