"""The contract between the engine and a layer, and the checks that layers share."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, ClassVar, Literal, NamedTuple, Protocol

import numpy as np

from ..arrays import Array, Shape, format_shape
from ..backends.device import current_device
from ..backends.window import Window
from ..errors import CaffeLabError
from ..formats.blobs import SavedBlob
from ..formats.schema import Message
from ..proto.caffe_pb2 import TRAIN
from .semantics import IMPLEMENTATION_TRAITS, TYPE_TRAITS, LayerSemantics

UNLIMITED = 1 << 30
CountRange = int | tuple[int, int]  # an exact count, or (minimum, maximum)
Gradients = Sequence[Array | None]


class Parameter(NamedTuple):
    """The declaration of a layer's parameter: its name, shape, filler, and whether a solver updates it."""

    name: str
    shape: Shape
    filler: Message | float | Array = 0.0  # a FillerParameter, a constant, or the values
    learned: bool = True
    initial_diff: Array | None = None  # None means zeros
    dtype: np.dtype | None = None  # None means the net's; only a parameter that is not learned can have another

    def get_dtype(self, net_dtype: np.dtype) -> np.dtype:
        """Return the dtype of its values in a net of `net_dtype`."""
        return net_dtype if self.dtype is None else self.dtype


BufferKey = tuple[
    Literal["param", "param_diff", "top_diff", "bottom_diff"], int
]  # a buffer type, and an index in the layer


@dataclass
class SharedBuffers:
    """The arrays that a pycaffe layer shares with its net in Caffe, and so can read or write in any of its methods."""

    current: dict[BufferKey, Array] = field(default_factory=dict)  # the net's values before the call
    written: dict[BufferKey, Array] = field(default_factory=dict)  # the values that the net must store after it


@dataclass
class Run:
    """The arguments of one call of forward or backward. The arrays are read-only: a layer returns new ones."""

    bottoms: list[Array]
    params: list[Array]  # forward may replace an entry, to update running statistics
    memo: dict[str, Any] = field(default_factory=dict)  # the values that forward saves for backward
    tops: list[Array] = field(default_factory=list)  # in backward only
    needs_gradient: Sequence[bool] = ()  # in backward: a flag for each bottom, then for each parameter
    earlier: dict[str, Any] = field(default_factory=dict)  # in forward: the memo of the previous pass
    # In backward, if not empty: each parameter's diff. A layer may add to one, and return None as that gradient.
    param_diffs: Sequence[Array] = ()
    shared: SharedBuffers | None = None  # for a pycaffe layer only


class BottomMismatchError(CaffeLabError):
    """The shapes of two bottoms are incompatible. The engine adds the names of their producers."""

    def __init__(self, first: int, second: int, rule: str) -> None:
        super().__init__(rule)
        self.pair = (first, second)


def is_built_in_module(module_name: str) -> bool:
    return module_name.partition(".")[0] == __name__.partition(".")[0]


built_in_classes: dict[tuple[str, str], type] = {}  # by type and implementation; `register_layer` fills it
DEFAULT = "default"  # the name of a type's first implementation


class ArrayLayer(LayerSemantics):
    """A layer as functions of arrays. It holds its settings and no other state."""

    family: ClassVar[str] = "other"  # its category, which sets its color in drawings
    param_field: ClassVar[str] = ""  # the field of LayerParameter that `self.param` is, if not its type's
    bottom_count: ClassVar[CountRange] = 1
    top_count: ClassVar[CountRange] = 1
    default_loss_weight: ClassVar[float] = 0.0  # of the first top
    # Whether it is cheap and deterministic, so that the engine may defer its top until that is read.
    is_deferrable = False
    may_reshape = False  # whether forward may give tops of other shapes than `top_shapes` did
    dtype = np.dtype(np.float32)  # the net's float dtype
    runs_on_gpu: ClassVar[bool] = True  # whether it is written on `self.xp`; a user's class must say so itself
    is_built_in: ClassVar[bool] = True
    registry_version: ClassVar[int] = 0  # incremented by each registration, so that nets reload their classes
    gate_count: ClassVar[int] = 1  # the number of equal blocks of rows in each parameter, as in an LSTM
    sequence_marker_bottom: ClassVar[int | None] = None  # the index of the bottom that is steps × streams
    scores_bottom: ClassVar[int | None] = None  # the index of a detector's bottom with differentiable class scores

    def __init_subclass__(cls) -> None:
        if not is_built_in_module(cls.__module__):
            for name in ("runs_on_gpu", *IMPLEMENTATION_TRAITS):
                if cls.is_built_in and name not in vars(cls):
                    setattr(cls, name, False)
            cls.is_built_in = False

    def __init__(self, spec: Message, phase: int) -> None:
        self.spec = spec
        self.phase = spec.phase if spec.HasField("phase") else phase
        self.param: Message = get_settings(spec, type(self))
        _check_count(spec.type, "bottom", len(spec.bottom), self.bottom_count)
        _check_count(spec.type, "top", len(spec.top), self.top_count)
        if (built_in := built_in_classes.get((spec.type, DEFAULT))) and not isinstance(self, built_in):
            vars(self).update({name: getattr(self, name) or getattr(built_in, name) for name in TYPE_TRAITS})
        self.setup()

    @property
    def xp(self) -> Any:
        """CuPy while the layer runs on a GPU, and otherwise NumPy."""
        return current_device.get().xp

    def get_gpu_method(self, direction: str) -> Callable[..., Any] | None:
        """Return the method that runs "forward" or "backward" on CuPy arrays, or None to run on host copies."""
        return getattr(self, f"{direction}_gpu", getattr(self, direction) if self.runs_on_gpu else None)

    def setup(self) -> None:
        """Read and check the settings."""

    def inspect_producers(self, bottoms: Sequence["BottomValue"]) -> None:
        """Inspect the upstream layers once, while the net is built. Store any result in `self.spec`, which is saved."""

    def top_shapes(self, bottoms: list[Shape]) -> Sequence[Shape]:
        """Return a shape for each top, given the bottoms' shapes. Entries beyond the number of tops are ignored."""
        return bottoms[:1]

    def top_dtypes(self, bottoms: list[np.dtype]) -> Sequence[np.dtype]:
        """Return a dtype for each top, given the bottoms' dtypes. The last entry also serves any further tops.

        A layer that overrides this, or that has `rearranges_values`, receives its bottoms in their own dtypes. Any
        other receives them converted to `self.dtype`. Gradients always have `self.dtype`.
        """
        return bottoms[:1] if self.rearranges_values and bottoms else [self.dtype]

    @classmethod
    def accepts_any_dtype(cls) -> bool:
        """Whether it receives its bottoms in their own dtypes."""
        return cls.rearranges_values or cls.top_dtypes is not ArrayLayer.top_dtypes

    def parameters(self, bottoms: list[Shape]) -> list[Parameter]:
        """Return the declarations of its parameters, given the bottoms' shapes."""
        return []

    def forward(self, run: Run) -> Sequence[Array]:
        """Return an array for each top, computed from `run.bottoms` and `run.params`."""
        raise NotImplementedError

    def backward(self, run: Run, top_diffs: list[Array]) -> Gradients:
        """Return the gradient of each bottom, then of each parameter, given `top_diffs`. None means zeros."""
        return [None] * len(run.needs_gradient)

    def fork(self) -> "ArrayLayer":
        """Return the layer for a copy of the net. A stateless layer returns itself."""
        return self

    def has_gradient(self, bottom: int) -> bool:
        """Whether backward gives a gradient for the bottom with this index. It is False for labels."""
        return True

    def configure_from_saved(self, blobs: list[SavedBlob]) -> None:
        """Adjust its settings to the saved `blobs`, before `parameters` is called, if the net is built with weights."""

    def convert_saved_blobs(self, blobs: list[SavedBlob]) -> list[SavedBlob]:
        """Return `blobs` in this layer's format, if another version of the layer saved them."""
        return blobs

    def count_multiply_adds(self, bottoms: list[Shape], tops: list[Shape]) -> int:
        """Return the number of multiply-adds in one forward pass over these shapes."""
        return 0

    def get_window(self, shape: Shape) -> Window | None:
        """Return the sliding window for a bottom of this shape, or None if it has none."""
        return None

    def get_output_size(self, window: Window, size: Shape) -> Shape:
        """Return the top's spatial size for `window` and a bottom of spatial size `size`."""
        return window.get_output_size(size)

    def mixes_samples(self, bottoms: list[Shape]) -> bool:
        """Whether a sample's result may depend on the batch's other samples. A user's layer counts as doing so."""
        is_along_batch = bool(bottoms) and getattr(self.param, "axis", 1) in (0, -len(bottoms[0]))
        return not self.is_built_in or self.uses_batch_statistics or is_along_batch

    def get_detection_class_count(self) -> int | None:
        """Return the number of labels if its top is 1×1×K×7 detection rows, and otherwise None."""
        return None

    def updates_statistics(self) -> bool:
        """Whether forward may update the parameters that are not learned."""
        return self.phase == TRAIN

    def lacks_statistics(self, params: list[Array]) -> bool:
        """Whether it normalizes by stored statistics that were never accumulated."""
        return False

    def set_statistics_momentum(self, spec: Message, momentum: float) -> None:
        """Set in `spec`, a copy of its settings, the weight that its running statistics give to earlier batches."""

    def get_resize_filler(self, name: str, old_params: Mapping[str, Array]) -> float | None:
        """Return the value for the entries that an edit adds to parameter `name`, or None to use its filler."""
        return None

    def resets_parameters(self, previous: "ArrayLayer") -> bool:
        """Whether its parameters start from their fillers again, when an edit makes it replace the layer `previous`."""
        return False

    def get_implied_settings(self, bottoms: list[Shape]) -> dict[str, Any]:
        """Return the values in effect for those settings whose default depends on the phase or the shapes."""
        return {}

    def describe(self, bottoms: list[Shape]) -> str:
        """Return a short summary of its main settings, for drawings."""
        return ""


class BottomValue(Protocol):
    """A bottom, as `inspect_producers` receives it. Its producer has `layer`, `bottoms` and `problem`."""

    @property
    def producer(self) -> Any: ...


def cache_last_shapes[Method: Callable[..., Any]](method: Method) -> Method:
    """Cache a method's result for its most recent shapes, since reading protobuf settings in each pass is slow."""
    key = f"_last {method.__qualname__}"

    @wraps(method)
    def cached_method(layer: ArrayLayer, *shapes: object) -> object:
        cached = layer.__dict__.get(key)
        if cached is None or cached[0] != shapes:
            cached = layer.__dict__[key] = (shapes, method(layer, *shapes))
        return cached[1]

    return cached_method  # type: ignore[return-value]


def get_settings_field(layer_type: str) -> str:
    """Return the settings field of a type: my_type_param for MyType, and roi_pool_param for ROIPool."""
    return (
        re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z0-9])(?=[A-Z][a-z])|\W", "_", layer_type.replace("ReLU", "Relu")).lower()
        + "_param"
    )


def get_settings(spec: Message, layer_class: type) -> Message:
    """Return the message in `spec` that holds the settings of `layer_class`, or None if it has none."""
    names = (getattr(layer_class, "param_field", ""), get_settings_field(spec.type), f"{spec.type.lower()}_param")
    return next((getattr(spec, name) for name in names if name in spec.DESCRIPTOR.fields_by_name), None)


def _check_count(layer_type: str, role: str, count: int, limits: CountRange) -> None:
    minimum, maximum = (limits, limits) if isinstance(limits, int) else limits
    if not minimum <= count <= maximum:
        expected = (
            f"{minimum}"
            if minimum == maximum
            else f"at least {minimum}"
            if maximum == UNLIMITED
            else f"{minimum} to {maximum}"
        )
        raise CaffeLabError(f"{layer_type} takes {expected} `{role}`, but has {count}.")


def normalize_axis(shape: Shape, axis: int) -> int:
    """Return `axis` as a non-negative index into `shape`. Raise CaffeLabError if it is out of range."""
    if not -len(shape) <= axis < len(shape):
        raise CaffeLabError(
            f"it works on axis {axis}, which its {format_shape(shape)} bottom does not have. "
            "Change `axis`, or the bottom's shape."
        )
    return axis % len(shape)


def require(condition: object, message: str) -> None:
    """Raise CaffeLabError with `message` if `condition` is false."""
    if not condition:
        raise CaffeLabError(message)


def require_nchw(shape: Shape) -> None:
    if len(shape) != 4:
        raise CaffeLabError(f"it needs a bottom with 4 axes (N×C×H×W), not {format_shape(shape)}.")


def require_equal_shapes(bottoms: Sequence[Shape]) -> None:
    for index, shape in enumerate(bottoms):
        if shape != bottoms[0]:
            raise BottomMismatchError(0, index, "all its bottoms must have one shape")


def broadcast_per_channel(values: Array, x: Array) -> Array:
    """Reshape `values`, one for each channel or one for all, to broadcast against `x`."""
    return values.reshape(values.size, *[1] * (x.ndim - 2))


def sum_per_channel(x: Array, shape: Shape) -> Array:
    """The adjoint of `broadcast_per_channel`, for values of this shape. It sums in float64, for accuracy."""
    return x.sum(axis=(0, *range(2, x.ndim)) if shape else None, dtype=float).astype(x.dtype).reshape(shape)
