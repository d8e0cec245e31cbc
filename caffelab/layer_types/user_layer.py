"""pycaffe's Layer, and the adapter that runs it under the engine's contract."""

import copy
import random
from collections import deque
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from ..arrays import Array, Shape
from ..backends.device import CPU, current_device, to_host
from ..backends.host_memory import is_on_gpu
from ..errors import CaffeLabError
from ..formats.schema import Message
from ..proto.caffe_pb2 import Phase
from .base import UNLIMITED, ArrayLayer, BufferKey, Gradients, Parameter, Run, SharedBuffers, get_settings, require
from .mappings import ChannelMap, CoordinateMap, FilterLayout
from .semantics import TRAITS, LayerSemantics
from .work_blobs import BlobVec, BoolVec, RawBlobVec, WorkBlob


class _NamedPhase(int):
    def __str__(self) -> str:
        return Phase.Name(self)


class Layer(LayerSemantics):
    """Subclass this and write pycaffe's four methods. `backward` may be left out, and then no gradient passes.

    On a GPU, `forward_gpu` and `backward_gpu` run instead, if it has them. They use `gpu_data` and `gpu_diff`.
    """

    bottom_count: ClassVar[int | tuple[int, int]] = (0, UNLIMITED)  # an exact count, or (minimum, maximum)
    top_count: ClassVar[int | tuple[int, int]] = (0, UNLIMITED)
    default_loss_weight: ClassVar[float] = 0.0  # of the first top; 1 in a loss

    blobs: BlobVec  # its parameters: `self.blobs.add_blob(*shape)` in setup makes one
    phase: int
    param_str: str
    param: Message  # the message that its class `Param` declares, or else Caffe's own for its type
    spec: Message  # its whole LayerParameter

    @cached_property
    def param_str_(self) -> str:
        """Faster R-CNN's name for it. A layer that uses it was written for that fork, where `str(phase)` is a name."""
        self.phase = _NamedPhase(self.phase)
        return self.param_str

    def __init_subclass__(cls) -> None:
        ArrayLayer.registry_version += 1  # A module that a Python layer names may have been reloaded.

    def setup(self, bottom: list[WorkBlob], top: list[WorkBlob]) -> None:
        """Read the settings and create the parameters. It is called once, with the lists of bottom and top blobs."""

    def reshape(self, bottom: list[WorkBlob], top: list[WorkBlob]) -> None:
        """Set the shape of each blob in `top`. It is called before each forward."""

    def forward(self, bottom: list[WorkBlob], top: list[WorkBlob]) -> None:
        """Write the `data` of each blob in `top`, from those in `bottom`."""

    def backward(self, top: list[WorkBlob], propagate_down: list[bool], bottom: list[WorkBlob]) -> None:
        """Write the diff of each bottom that `propagate_down` asks for, and add to those of `self.blobs`."""


class LayerAdapter(ArrayLayer):
    """Runs a Layer on work blobs, and transfers its writes to diffs and parameters through `run.shared`.

    A work blob keeps its diff between calls, as in Caffe. Each backward starts from the bottom diffs that the last
    forward left, so a repeated step gives the same gradient. A diff that only backward uses starts from zeros.
    """

    family = "custom"
    may_reshape = True

    def __init__(self, user_class: type[Layer], spec: Message, phase: int) -> None:
        self.bottom_count, self.top_count = user_class.bottom_count, user_class.top_count  # type: ignore[misc]
        super().__init__(spec, phase)
        _check_spelling(user_class)
        self.user = user = user_class()
        user.blobs, user.phase, user.spec, user.param = BlobVec(), self.phase, spec, get_settings(spec, user_class)
        user.param_str = spec.python_param.param_str
        self._copy_traits()
        self.bottom: list[WorkBlob] = []
        self.top: list[WorkBlob] = []
        self.keeps_previous_gradients = False  # as Caffe does; the gradient check sets it
        self.forward_diffs: frozenset[BufferKey] = frozenset()  # the diffs that setup, reshape or forward has used
        self._parameters: list[Parameter] | None = None
        self._has_reshape_failed = False  # if so, the tops' shapes do not follow from the bottoms'
        # The values before and after each write that setup or reshape made outside a pass.
        self._pending_writes: dict[BufferKey, tuple[Array, Array]] = {}
        self.in_place_pairs = [  # the index of a top, and that of the bottom with the same name
            (index, list(spec.bottom).index(name)) for index, name in enumerate(spec.top) if name in spec.bottom
        ]

    def fork(self) -> "LayerAdapter":
        other = copy.copy(self)
        mutable_types = (np.ndarray, WorkBlob, BlobVec, np.random.Generator, np.random.RandomState, random.Random)
        attributes = {k: v for k, v in vars(self.user).items() if isinstance(v, mutable_types) or is_on_gpu(v)}
        # One deepcopy, so that an attribute that aliases a blob's array aliases the copy's.
        other.bottom, other.top, attributes = copy.deepcopy((self.bottom, self.top, attributes))
        other.user = copy.copy(self.user)
        vars(other.user).update(attributes)
        containers = (list, dict, set, deque)  # One level only, since they may hold a whole data set.
        vars(other.user).update({k: v.copy() for k, v in vars(self.user).items() if type(v) in containers})
        return other

    def has_gradient(self, bottom: int) -> bool:
        return type(self.user).backward is not Layer.backward or hasattr(self.user, "backward_gpu")

    def get_gpu_method(self, direction: str) -> Callable[..., Any] | None:
        return getattr(self, direction) if hasattr(self.user, f"{direction}_gpu") else None

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        if self._parameters is None:
            self._run_setup(bottoms)
        elif self._has_reshape_failed or [blob.shape for blob in self.bottom] != bottoms:
            for blob, shape in zip(self.bottom, bottoms):
                blob.reshape(shape)
            self._has_reshape_failed = True
            self._reshape_outside_pass()
            self._has_reshape_failed = False
        return [blob.shape for blob in self.top]

    def parameters(self, bottoms: list[Shape]) -> list[Parameter]:
        if self._parameters is None:
            self.top_shapes(bottoms)
        return self._parameters or []

    def forward(self, run: Run) -> list[Array]:
        shared = run.shared or SharedBuffers()
        loaded = self._load_inputs(run, shared)
        self._apply_pending_writes(loaded)
        self._reshape()
        for top, bottom in self.in_place_pairs:
            if self.top[top].shape == run.bottoms[bottom].shape:
                self.top[top].load_data(run.bottoms[bottom])
        self._call(self._get_method("forward"), self.bottom, self.top)
        self._record_forward_diffs()
        self._pending_writes = {}
        for key, array in self._collect_writes(loaded).items():
            if key[0] == "param":
                run.params[key[1]] = array
            else:
                shared.written[key] = array
        for key in self.forward_diffs:
            run.memo[_get_memo_name(key)] = diff = self._read(key).copy()
            if key[0] == "bottom_diff":
                shared.written[key] = diff
        tops = [blob.read_data().copy() for blob in self.top]
        for top, bottom in self.in_place_pairs:  # In Caffe these are one blob, so a class may write to either.
            if _is_equal(tops[top], run.bottoms[bottom]):
                tops[top] = self.bottom[bottom].read_data().copy()
        return tops

    def backward(self, run: Run, top_diffs: list[Array]) -> Gradients:
        """A parameter's gradient is None if `run.shared` has its diff: the new diff is in `run.shared.written`."""
        shared = run.shared or SharedBuffers()
        loaded = self._load_inputs(run, shared)
        for index, (blob, data, diff) in enumerate(zip(self.top, run.tops, top_diffs)):
            blob.load_data(data)
            blob.load_diff(diff)
            loaded["top_diff", index] = diff
        aliases = {
            bottom: top for top, bottom in self.in_place_pairs if self.top[top].shape == self.bottom[bottom].shape
        }
        for index, blob in enumerate(self.bottom):
            initial_diff = (
                top_diffs[aliases[index]] if index in aliases else get_forward_diff(run.memo, ("bottom_diff", index))
            )
            if initial_diff is not None and initial_diff.shape == blob.shape:
                blob.load_diff(initial_diff)
            else:
                blob.clears_diff_on_access = not self.keeps_previous_gradients
        try:
            self._call(
                self._get_method("backward"), self.top, BoolVec(run.needs_gradient[: len(self.bottom)]), self.bottom
            )
        finally:
            for blob in self._get_diff_blobs().values():
                blob.is_diff_accessed = blob.clears_diff_on_access = False
        gradients: list[Array | None] = [blob.read_diff().copy() for blob in self.bottom]
        for bottom, top in aliases.items():  # In Caffe these are one blob, so a class may write to either.
            if _is_equal(self.bottom[bottom].read_diff(), top_diffs[top]):
                gradients[bottom] = self.top[top].read_diff().copy()
        writes = self._collect_writes(loaded)
        for index in range(len(run.params)):
            key: BufferKey = ("param_diff", index)
            gradients.append(None if key in shared.current else writes.pop(key, None))
        shared.written |= writes
        return gradients

    def map_channels(self, bottoms: list[Shape], tops: list[Shape]) -> Sequence[ChannelMap | None]:
        return self.user.map_channels(bottoms, tops)

    def map_coordinates(self, bottoms: list[Shape]) -> Sequence[CoordinateMap | None]:
        if self._parameters is None and type(self.user).map_coordinates is not Layer.map_coordinates:
            scratch = self.fork()  # The method may need `setup`, but `bottoms` may be placeholders.
            scratch.top_shapes(bottoms)
            return scratch.user.map_coordinates(bottoms)
        return self.user.map_coordinates(bottoms)

    def get_filter_layout(self, bottoms: list[Shape]) -> FilterLayout | None:
        return self.user.get_filter_layout(bottoms)

    def mixes_samples(self, bottoms: list[Shape]) -> bool:
        return True

    def _copy_traits(self) -> None:
        traits = {name: getattr(self.user, name) for name in TRAITS}
        vars(self).update({name: value for name, value in traits.items() if value is not getattr(Layer, name)})

    def describe(self, bottoms: list[Shape]) -> str:
        return type(self.user).__name__ * (type(self.user).__name__ != self.spec.type)

    def _get_method(self, direction: str) -> Callable[..., None]:
        if current_device.get() is not CPU:
            return getattr(self.user, f"{direction}_gpu")
        require(
            getattr(type(self.user), direction) is not getattr(Layer, direction)
            or not hasattr(self.user, f"{direction}_gpu"),
            f'it has `{direction}_gpu`, but no `{direction}` for the CPU. Add that, or set net.device = "gpu".',
        )
        return getattr(self.user, direction)

    def _call(self, method: Callable[..., None], *lists: list[Any]) -> None:
        """`method` receives copies of `lists`, so that replacing an entry does not affect later calls."""
        arguments = [BoolVec(entries) if isinstance(entries, BoolVec) else RawBlobVec(entries) for entries in lists]
        method(*arguments)
        for before, after in zip(lists, arguments):
            if any(isinstance(old, WorkBlob) and new is not old for old, new in zip(before, after)):
                raise CaffeLabError("it replaces a blob. Write into it: `top[0].data[...] =`, `bottom[0].diff[...] =`.")
        if not all(isinstance(blob, WorkBlob) for blob in self.user.blobs):
            raise CaffeLabError("`self.blobs` holds blobs: use `add_blob(*shape)`, then `self.blobs[0].data[...] =`.")

    def _run_setup(self, bottoms: list[Shape]) -> None:
        self.bottom = [WorkBlob(shape, self.dtype) for shape in bottoms]
        self.top = [WorkBlob(None, self.dtype) for _ in self.spec.top]
        self.user.blobs = BlobVec()
        self.user.blobs.dtype = self.dtype
        self._call(self.user.setup, self.bottom, self.top)
        self._copy_traits()
        for blob, shape in zip(self.bottom, bottoms):
            blob.reshape(shape)
        self._reshape()
        self._pending_writes = {
            ("top_diff", index): (np.zeros(blob.shape, self.dtype), blob.diff.copy())
            for index, blob in enumerate(self.top)
            if blob.is_diff_accessed
        }
        self._parameters = [
            Parameter(
                f"blobs[{index}]",
                blob.shape,
                blob.data.copy(),
                True,
                blob.diff.copy() if blob.is_diff_accessed else None,
            )
            for index, blob in enumerate(self.user.blobs)
        ]
        self._record_forward_diffs()

    def _reshape_outside_pass(self) -> None:
        """Call reshape for new bottom shapes, and keep its writes to the parameters for the next forward."""
        keys: list[BufferKey] = [
            (buffer_type, i) for buffer_type in ("param", "param_diff") for i in range(len(self.user.blobs))
        ]
        before = {key: self._read(key).copy() for key in keys}
        self._reshape()
        self._record_forward_diffs()
        self._pending_writes = self._pending_writes | {
            key: (self._pending_writes.get(key, (before[key],))[0], after)
            for key, after in self._collect_writes(before).items()
        }

    def _apply_pending_writes(self, loaded: dict[BufferKey, Array]) -> None:
        """A write is dropped if the net's values are not those that it was computed from, such as newer weights."""
        for (buffer_type, index), (before, after) in self._pending_writes.items():
            if (buffer_type, index) in loaded and _is_equal(to_host(loaded[buffer_type, index]), before):
                blob = self.top[index] if buffer_type == "top_diff" else self.user.blobs[index]
                (blob.load_data if buffer_type == "param" else blob.load_diff)(after)

    def _load_inputs(self, run: Run, shared: SharedBuffers) -> dict[BufferKey, Array]:
        """Load the bottoms and the shared buffers into the work blobs, and return the latter's values."""
        require(len(self.user.blobs) == len(run.params), "it changed its number of `blobs`. Add them all in `setup`.")
        loaded: dict[BufferKey, Array] = {}
        for blob, data in zip(self.bottom, run.bottoms):
            blob.load_data(data)
        for index, (blob, data) in enumerate(zip(self.user.blobs, run.params)):
            blob.load_data(data)
            blob.load_diff(shared.current.get(("param_diff", index), 0))
            loaded["param", index] = data
            loaded["param_diff", index] = shared.current.get(
                ("param_diff", index), self.xp.zeros(data.shape, self.dtype)
            )
        for index, blob in enumerate(self.top):
            if (diff := shared.current.get(("top_diff", index))) is not None and diff.shape == blob.shape:
                blob.load_diff(diff)
                loaded["top_diff", index] = diff
        return loaded

    def _collect_writes(self, loaded: dict[BufferKey, Array]) -> dict[BufferKey, Array]:
        """Return copies of the buffers whose values differ from `loaded`."""
        return {key: self._read(key).copy() for key, array in loaded.items() if not _is_equal(self._read(key), array)}

    def _read(self, key: BufferKey) -> Array:
        return self.user.blobs[key[1]].read_data() if key[0] == "param" else self._get_diff_blobs()[key].read_diff()

    def _get_diff_blobs(self) -> dict[BufferKey, WorkBlob]:
        groups = {"bottom_diff": self.bottom, "top_diff": self.top, "param_diff": self.user.blobs}
        return {(buffer_type, index): blob for buffer_type, blobs in groups.items() for index, blob in enumerate(blobs)}  # type: ignore[misc]

    def _record_forward_diffs(self) -> None:
        self.forward_diffs |= {key for key, blob in self._get_diff_blobs().items() if blob.is_diff_accessed}

    def _reshape(self) -> None:
        for top, bottom in self.in_place_pairs:
            self.top[top].reshape(self.bottom[bottom].shape)
        self._call(self.user.reshape, self.bottom, self.top)
        for blob, name in zip(self.top, self.spec.top):
            if not blob.has_shape:
                raise MissingTopShapeError(
                    f"its `reshape` leaves the top {name!r} with no shape. "
                    "Give it one there, as in top[0].reshape(*bottom[0].shape)."
                )


class MissingTopShapeError(CaffeLabError):
    pass


def get_forward_diff(memo: dict[str, Any], key: BufferKey) -> Array | None:
    """Return a diff as the forward that made `memo` left it, or None if only backward uses that diff."""
    return memo.get(_get_memo_name(key))


def _get_memo_name(key: BufferKey) -> str:
    return f"{key[0]} {key[1]}"


def _check_spelling(user_class: type[Layer]) -> None:
    """Raise CaffeLabError for a misspelt method, since Layer's empty method would run instead."""
    for name in ("setup", "reshape", "forward", "backward"):
        variants = {name, f"{name}s", f"{name}cpu", f"layer{name}"}
        matches = [other for other in dir(user_class) if other[0] != "_" and other.lower().replace("_", "") in variants]
        matches = [other for other in matches if other != name and callable(getattr(user_class, other))]
        if matches and getattr(user_class, name) is getattr(Layer, name):
            raise CaffeLabError(f"{user_class.__name__}.{matches[0]} would never be called. Name it `{name}`.")


def _is_equal(first: Array, second: Array) -> bool:
    return bool(np.array_equal(first, second, equal_nan=True))
