"""Writable copies of tensors for users, kept consistent with the state in both directions.

The runtime's own arrays are private and immutable. A mirror is compared with its source tensor before a pass, to detect
writes, and refreshed after it if a user still refers to it.
"""

import weakref
from collections import deque
from collections.abc import Callable, Container
from dataclasses import dataclass
from math import prod
from typing import Any, Literal, SupportsIndex

import numpy as np

from ..arrays import Array, Shape
from ..backends.device import CPU, to_host
from ..backends.host_memory import get_address
from ..backends.protocol import Device
from ..machine import check_array
from .lazy_tensors import Evaluator, LazyTensor

TensorKind = Literal["data", "diff", "param", "param_diff"]
TensorKey = tuple[TensorKind, str | int]  # with a blob's name, or a parameter's slot
_CACHE_LINE_BYTES = 64
_Memory = tuple[bytearray, int]  # a buffer, and the offset of its first cache line


class WriteTrackingArray(np.ndarray):
    """A mirror that records assignments, also those that leave its values unchanged.

    They matter if a pass reads another version of the blob than the mirrored one, as with in-place layers.
    """

    is_assigned = False

    def __setitem__(self, key: Any, values: Any) -> None:
        super().__setitem__(key, values)
        self._mark_assigned()

    def fill(self, value: Any) -> None:
        self[...] = value

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function is np.copyto and args and args[0] is self:
            self._mark_assigned()
        return super().__array_function__(function, types, args, kwargs)

    # Results, pickles and representations are those of a plain ndarray.
    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else array

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        return np.asarray(self).__reduce_ex__(protocol)

    def __repr__(self) -> str:
        return repr(np.asarray(self))

    def _mark_assigned(self) -> None:
        (self.base if isinstance(self.base, WriteTrackingArray) else self).is_assigned = True


@dataclass(slots=True)
class _Mirror:
    array: Array
    memory: _Memory | None  # None on a GPU, and in an alias
    source: LazyTensor | None = None  # the tensor that it is a copy of; None while a pass replaces that
    downloaded: Array | None = None  # the host copy of a GPU source, so that a comparison needs no transfer


class HostMirrors:
    """The mirrors of one net. A tensor can have one on the CPU and one on a GPU, and a write to either updates both."""

    def __init__(self, evaluator: Evaluator) -> None:
        self._evaluator = evaluator
        self._mirrors: dict[tuple[TensorKey, Device], _Mirror] = {}
        self._devices = {CPU}
        # The buffers of dropped mirrors by byte count, for the current forward pass and the previous one.
        self._free_buffers: deque[dict[int, list[_Memory]]] = deque([{}], maxlen=2)

    def __len__(self) -> int:
        return len(self._mirrors)

    def list_keys(self) -> list[TensorKey]:
        return [key for key, _ in self._mirrors]

    def get_mirror(self, key: TensorKey, source: LazyTensor, tracks_writes: bool, device: Device = CPU) -> Array:
        """Return the mirror of `key` on `device`. If there is none, create one as a copy of `source`."""
        if (mirror := self._mirrors.get((key, device))) is None:
            dtype = self._evaluator.get_dtype(source)
            mirror = self._allocate_mirror(key, source.shape, dtype, tracks_writes, device)
            self._copy_source(mirror, source, device)
            self._mirrors[key, device] = mirror
            self._devices.add(device)
        # A view, so that setting its shape or flags does not affect the mirror.
        return mirror.array[...]

    def add_alias(self, key: TensorKey, source: LazyTensor, other: "HostMirrors", other_key: TensorKey) -> None:
        """Use the CPU mirror of `other_key` in `other`, if there is one, for `key`. It must hold `source`'s values."""
        if (mirror := other._mirrors.get((other_key, CPU))) and mirror.array.shape == source.shape:
            self._mirrors.setdefault((key, CPU), _Mirror(mirror.array, None, source))

    def get_other_devices(self, key: TensorKey, device: Device) -> list[Device]:
        """Return the devices, except for `device`, on which `key` has a mirror."""
        if len(self._devices) == 1 and device is CPU:
            return []
        return [other for other in self._devices if other is not device and (key, other) in self._mirrors]

    def collect_writes(self, write: Callable[[TensorKey, Array], None], ignored: Container[TensorKey] = ()) -> None:
        """Call `write` with a copy of each modified mirror whose key is not in `ignored`."""
        for (key, device), mirror in self._mirrors.items():
            is_assigned = getattr(mirror.array, "is_assigned", False) and vars(mirror.array).pop("is_assigned")
            if key not in ignored and mirror.source is not None and (is_assigned or self._is_modified(mirror, device)):
                self._collect_write(key, device, write)

    @staticmethod
    def drop_unreferenced(group: "list[HostMirrors]") -> None:
        """Remove the mirrors whose arrays no user refers to. `group` has all the nets that may alias an array."""
        entries = [
            (owner, key, device, weakref.ref(mirror.array), mirror.memory, mirror.source, mirror.downloaded)
            for owner in group
            for (key, device), mirror in owner._mirrors.items()
        ]
        for owner in group:
            owner._mirrors.clear()
        for owner, key, device, reference, memory, source, downloaded in entries:
            if (array := reference()) is not None:
                owner._mirrors[key, device] = _Mirror(array, memory, source, downloaded)
            elif key[0] in ("data", "diff") and memory:
                owner._free_buffers[-1].setdefault(len(memory[0]), []).append(memory)

    def release_sources(self, tensor_kinds: Container[TensorKind]) -> None:
        """Drop the references to the sources of these `tensor_kinds`, whose memory a pass is about to reuse."""
        for ((tensor_kind, _), _), mirror in self._mirrors.items():
            if tensor_kind in tensor_kinds:
                mirror.source = mirror.downloaded = None
        if "data" in tensor_kinds:
            self.expire_free_buffers()

    def expire_free_buffers(self) -> None:
        """Free the buffers that no mirror has reused since the previous call. Each forward pass calls it."""
        self._free_buffers.append({})

    def refresh(self, get_tensor: Callable[[TensorKey], LazyTensor], blob_names: Container[str]) -> None:
        """Update each mirror whose tensor has changed. Drop it if its shape or dtype has, or its blob is gone."""
        for (key, device), mirror in list(self._mirrors.items()):
            source = None if isinstance(key[1], str) and key[1] not in blob_names else get_tensor(key)
            if (
                source is None
                or source.shape != mirror.array.shape
                or self._evaluator.get_dtype(source) != mirror.array.dtype
            ):
                del self._mirrors[key, device]
            elif source is not mirror.source:
                self._copy_source(mirror, source, device)

    def rebase(self, key: TensorKey, source: Array) -> None:
        """Update the mirrors of `key` to `source`, except for the elements with writes that are not yet collected."""
        for device in self._devices:
            if (mirror := self._mirrors.get((key, device))) and mirror.source is not None:
                with device:
                    device.xp.copyto(
                        mirror.array, device.to_device(source), where=self._get_unmodified_mask(mirror, device)
                    )
                mirror.source, mirror.downloaded = source, None

    def _allocate_mirror(
        self, key: TensorKey, shape: Shape, dtype: np.dtype, tracks_writes: bool, device: Any
    ) -> _Mirror:
        if device is not CPU:
            return _Mirror(device.allocate_mirror(shape, dtype, tracks_writes), None)
        size = prod(shape) * dtype.itemsize + _CACHE_LINE_BYTES
        for free_buffers in self._free_buffers:  # A reused buffer avoids a page fault for each 4 kB.
            if candidates := free_buffers.get(size):
                memory = candidates.pop()
                break
        else:
            check_array(shape, dtype, f"The {key[0]} of {key[1]!r}")
            buffer = bytearray(size)
            memory = buffer, -4 * get_address(np.frombuffer(buffer, np.uint8)) % _CACHE_LINE_BYTES
        # NumPy makes an array on a bytearray the base of all its views, so any view keeps the mirror alive.
        return _Mirror((WriteTrackingArray if tracks_writes else np.ndarray)(shape, dtype, *memory), memory)

    def _copy_source(self, mirror: _Mirror, source: LazyTensor, device: Device) -> None:
        mirror.source = mirror.downloaded = None  # so that an interrupted copy is not mistaken for a user's write
        if device is CPU:
            self._evaluator.evaluate_into(np.asarray(mirror.array), source)
            mirror.downloaded = self._evaluator.get_downloaded(source)
        else:
            with device:
                device.xp.copyto(mirror.array, device.to_device(self._evaluator.evaluate_on_device(source)))
        mirror.source = source

    def _collect_write(self, key: TensorKey, device: Device, write: Callable[[TensorKey, Array], None]) -> None:
        """Call `write` with the mirror's values, merged with the writes to the mirrors of `key` on other devices."""
        mirror, other_devices = self._mirrors[key, device], self.get_other_devices(key, device)
        if device is CPU:
            check_array(mirror.array.shape, mirror.array.dtype, f"What was written to {key[1]!r}")
        written = np.array(mirror.array) if device is CPU else device.copy_to_device(mirror.array, mirror.array.dtype)
        for other_device in other_devices:
            other = self._mirrors[key, other_device]
            if other.source is not None and self._is_modified(other, other_device):
                is_unmodified = to_host(self._get_unmodified_mask(other, other_device))
                written = np.where(is_unmodified, to_host(written), to_host(other.array))
        write(key, written)
        mirror.source, mirror.downloaded = written, None
        for target_device in [device, *other_devices] if other_devices else ():
            self._copy_source(self._mirrors[key, target_device], written, target_device)

    def _is_modified(self, mirror: _Mirror, device: Device) -> bool:
        with device:
            return not self._get_unmodified_mask(mirror, device).all()

    def _get_unmodified_mask(self, mirror: _Mirror, device: Device) -> Array:
        """Compare the mirror with its source bitwise. Unlike with ==, NaN equals itself and -0 differs from 0."""
        assert mirror.source is not None
        bits = f"u{mirror.array.itemsize}"
        if device is CPU:
            original = mirror.source if mirror.downloaded is None else mirror.downloaded
            original = self._evaluator.evaluate_contiguous(original)  # A strided comparison is several times slower.
            return np.asarray(mirror.array).view(bits) == original.view(bits)
        with device:
            return mirror.array.view(bits) == device.to_device(self._evaluator.evaluate_on_device(mirror.source)).view(
                bits
            )
