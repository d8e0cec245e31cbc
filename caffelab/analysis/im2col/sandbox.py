"""An explorer example with small integer values, whose sizes and values can be changed."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from math import gcd
from typing import Any

import numpy as np

from ...arrays import Array, Shape, format_shape
from ...backends.window import Window
from ...errors import CaffeLabError
from ...formats.schema import new_message
from ...layer_types.convolution import Convolution, Deconvolution
from ...layer_types.pooling import Pooling
from ...proto.caffe_pb2 import TEST
from .arguments import ARRAY_SETTINGS, MIN_PHOTO_SIDE, PAIR_SETTINGS, SLIDER_RANGES, parse_arguments
from .example import Example
from .number_text import parse_number

_POOLING_KINDS = ("max pooling", "average pooling")
KINDS = ("convolution", "deconvolution", *_POOLING_KINDS)
_MAX_ELEMENTS = 1 << 24
_RANDOM_RANGES = {"input": (0, 4), "weights": (-1, 3), "bias": (0, 2), "top_diff": (-1, 3)}  # half-open intervals

_EDGE_INPUT = [[0, 0, 0, 4, 4]] * 5
_PEAK_INPUT = [[1, 1, 1, 1, 1], [1, 1, 1, 1, 1], [1, 1, 5, 1, 1], [1, 1, 1, 1, 1], [1, 1, 1, 1, 1]]
PRESETS: dict[str, dict[str, Any]] = {
    "edge": {"input": _EDGE_INPUT, "weights": [[-1, 0, 1], [-2, 0, 2], [-1, 0, 1]]},
    "blur": {"input": np.pad([[1]], 2), "weights": [[1, 2, 1], [2, 4, 2], [1, 2, 1]]},
    "sharpen": {"input": _PEAK_INPUT, "weights": [[0, -1, 0], [-1, 5, -1], [0, -1, 0]]},
    "strided": {"size": 5, "pad": 1, "stride": 2},
    "dilated": {"size": 7, "pad": 0, "dilation": 2},
    "depthwise": {"size": 3, "channels": 3, "filters": 3, "group": 3, "kernel": 2, "pad": 0},
    "1×1": {"size": 3, "channels": 3, "kernel": 1, "pad": 0},
}
_INITIAL_SETTINGS: dict[str, dict[str, Any]] = {
    "convolution": {},
    "deconvolution": {"size": 3, "kernel": 3, "input": 1, "weights": 1, "bias": 0, "stride": 2, "pad": 0},
    "max pooling": {"size": 6, "stride": 2, "pad": 0},
    "average pooling": {"size": 6, "stride": 2, "pad": 0},
}


@dataclass(frozen=True)
class Sandbox:
    """An immutable example. Each method that changes it returns a new, validated sandbox."""

    kind: str = "convolution"
    size: Shape = (4, 4)
    channels: int = 1
    filters: int = 2
    kernel: Shape = (3, 3)
    stride: Shape = (1, 1)
    pad: Shape = (1, 1)
    dilation: Shape = (1, 1)
    group: int = 1
    round_mode: str = "CEIL"
    # The arrays passed as arguments or typed in. They persist through a change of size, so that it can be reverted.
    explicit_arrays: dict[str, Array] = field(default_factory=dict)
    has_user_input: bool = False  # whether the input was passed or typed in

    @classmethod
    def from_arguments(cls, kind: str = "convolution", preset: str | None = None, **settings: Any) -> "Sandbox":
        """Build a sandbox. With `input` or `weights`, the defaults are Caffe's: stride 1, no padding and no bias."""
        preset = preset.replace("1x1", "1×1") if isinstance(preset, str) else preset
        for argument, name, choices in (("kind", kind, KINDS), ("preset", preset or "edge", PRESETS)):
            if name not in choices:
                raise CaffeLabError(f"There is no {argument} {name!r}. Choose from {', '.join(map(repr, choices))}.")
        if preset:
            return replace(cls.from_arguments(kind, None, **PRESETS[preset]), has_user_input=False).update(**settings)
        arrays, sizes = parse_arguments(settings)
        if "input" in arrays or "weights" in arrays:
            return cls(kind, pad=(0, 0), filters=1).update(True, **({"bias": 0} | arrays | sizes))
        return replace(cls(kind).update(True, **(_INITIAL_SETTINGS[kind] | arrays | sizes)), has_user_input=False)

    def reset(self, **settings: Any) -> "Sandbox":
        """Return a sandbox with another `kind` or `preset`, keeping the user's input and weights if they fit."""
        if self.is_pooling and settings.get("kind") in _POOLING_KINDS and not settings.get("preset"):
            others = {name: value for name, value in settings.items() if name not in ("kind", "preset")}
            return replace(self, kind=settings["kind"]).update(**others)  # The two poolings have the same settings.
        initial, user_arrays = Sandbox.from_arguments(**settings), self.get_arrays()
        if not self.has_user_input or settings.keys() & {"input", "size", "channels"}:
            return initial
        preset = PRESETS.get(settings.get("preset") or "", {})
        keeps_weights = preset and initial.kind == self.kind and not {"weights", "kernel"} & {*preset, *settings}
        with suppress(CaffeLabError):
            if keeps_weights:
                return self.update(stride=initial.stride, pad=initial.pad, dilation=initial.dilation)
            if initial.channels == self.channels or "channels" not in preset:
                return initial.update(input=user_arrays["input"], kernel=initial.kernel)
        return initial

    @property
    def is_pooling(self) -> bool:
        return self.kind in _POOLING_KINDS

    def update(self, fit_input: bool = False, /, **settings: Any) -> "Sandbox":
        """Return a copy with `settings`. Arrays imply their sizes. `fit_input` grows a default input to the window."""
        arrays, sizes = parse_arguments(settings)
        sandbox = replace(self, **sizes)._infer_sizes(arrays, sizes)
        if sizes.get("pad") == "same":
            span = Window(sandbox.kernel, sandbox.stride, (0, 0), sandbox.dilation).span
            if not all(extent % 2 for extent in span):
                raise CaffeLabError('Caffe pads both sides alike, so pad="same" needs a kernel of odd size.')
            sandbox = replace(sandbox, pad=tuple(extent // 2 for extent in span))
        if fit_input and not {"input", "size"} & {*arrays, *sizes} and sandbox.kind != "deconvolution":
            span = Window(sandbox.kernel, sandbox.stride, sandbox.pad, sandbox.dilation).span
            sandbox = replace(
                sandbox,
                size=tuple(
                    max(size, extent + 1 - 2 * pad) for size, extent, pad in zip(sandbox.size, span, sandbox.pad)
                ),
            )
        sandbox.validate()
        explicit_arrays = dict(self.explicit_arrays)
        for name, array in arrays.items():
            shape = sandbox.get_shapes()[name]
            if array.size != 1 and array.squeeze().shape != np.empty(shape, []).squeeze().shape:
                raise CaffeLabError(
                    f"{name} is {format_shape(array.shape)}, but these settings need {format_shape(shape)}."
                )
            explicit_arrays[name] = np.full(shape, array.item()) if array.size == 1 else array.reshape(shape)
        return replace(
            sandbox, explicit_arrays=explicit_arrays, has_user_input=self.has_user_input or "input" in arrays
        )

    def set_element(self, name: str, index: Shape, text: str) -> "Sandbox":
        """Return a copy in which `index` of the array `name` is the number or fraction in `text`."""
        shape = np.maximum(self.get_shapes()[name], self.explicit_arrays.get(name, np.empty(())).shape or 0)
        array = self._fill_array(name, tuple(shape))
        array[index] = parse_number(text)
        return replace(
            self,
            explicit_arrays=self.explicit_arrays | {name: array},
            has_user_input=self.has_user_input or name == "input",
        )

    def validate(self) -> None:
        """Raise CaffeLabError if the sizes are inconsistent or too large."""
        window = Window(self.kernel, self.stride, self.pad, (1, 1) if self.is_pooling else self.dilation)
        if self.kind == "deconvolution":
            fits = min(window.get_input_size(self.size)) > 0
        else:
            fits = all(span <= size + 2 * pad for span, size, pad in zip(window.span, self.size, self.pad))
        if not fits:
            raise CaffeLabError(f"A window of {window} does not suit an input of {format_shape(self.size)}.")
        if self.is_pooling and any(pad >= kernel for pad, kernel in zip(self.pad, self.kernel)):
            raise CaffeLabError("In pooling, the pad must be smaller than the kernel.")
        if not self.is_pooling and gcd(self.channels, self.filters) % self.group:
            raise CaffeLabError(
                f"group={self.group} must divide both channels={self.channels} and filters={self.filters}."
            )
        extent = np.prod(
            np.multiply(self.size, self.stride if self.kind == "deconvolution" else 1) + np.multiply(self.pad, 2),
            dtype=float,
        )
        if (
            max(self.channels, self.filters) * max(extent, min(self.channels, self.filters) * window.taps)
            > _MAX_ELEMENTS
        ):
            raise CaffeLabError(f"The sandbox's arrays hold at most {_MAX_ELEMENTS:,} values. Use smaller sizes.")

    def list_sliders(self) -> list[str]:
        return [name for name in SLIDER_RANGES if not self.is_pooling or name not in ("filters", "dilation", "group")]

    def list_allowed_values(self, name: str, axes: tuple[int, ...] = (0, 1)) -> list[int]:
        """Return the valid values of the slider `name` on `axes`, with the other settings fixed."""
        low, high = SLIDER_RANGES[name]
        current = int(np.max(getattr(self, name)))
        values = []
        for value in [*range(low, high + 1), *[current] * (current > high)]:
            try:
                replace(self, **{name: self.get_slider_setting(name, axes, value)}).validate()
            except CaffeLabError:
                continue
            values.append(value)
        return values

    def get_slider_setting(self, name: str, axes: tuple[int, ...], value: int) -> Any:
        """Return the setting `name` with `value` on `axes`."""
        return (
            tuple(value if axis in axes else old for axis, old in enumerate(getattr(self, name)))
            if name in PAIR_SETTINGS
            else value
        )

    def build_layer(self) -> Convolution | Deconvolution | Pooling:
        sizes = {
            f"{name}_{axis}": size
            for name in ("kernel", "stride", "pad")
            for axis, size in zip("hw", getattr(self, name))
        }
        spec = new_message("LayerParameter", bottom=["input"], top=["output"])
        if self.is_pooling:
            method = "MAX" if self.kind == "max pooling" else "AVE"
            spec.pooling_param.MergeFrom(
                new_message("PoolingParameter", pool=method, round_mode=self.round_mode, **sizes)
            )
            return Pooling(spec, TEST)
        settings = {"num_output": self.filters, "group": self.group, "dilation": self.dilation, **sizes}
        spec.convolution_param.MergeFrom(new_message("ConvolutionParameter", **settings))
        return (Convolution if self.kind == "convolution" else Deconvolution)(spec, TEST)

    def get_shapes(self) -> dict[str, Shape]:
        layer, bottom = self.build_layer(), (1, self.channels, *self.size)
        shapes = {"weights": (1,), "bias": (1,)} | {
            parameter.name: parameter.shape for parameter in layer.parameters([bottom])
        }
        return shapes | {"input": bottom[1:], "top_diff": layer.top_shapes([bottom])[0][1:]}

    def get_arrays(self) -> dict[str, Array]:
        return {name: self._fill_array(name, shape) for name, shape in self.get_shapes().items()}

    def build_example(self) -> Example:
        arrays = self.get_arrays()
        params = [] if self.is_pooling else [arrays["weights"], arrays["bias"]]
        explicit = self.explicit_arrays.get("input")
        is_photo = explicit is not None and min(self.size) >= MIN_PHOTO_SIDE and bool(explicit.min() >= 0)
        return Example(self.build_layer(), arrays["input"], params, lambda: arrays["top_diff"], is_photo)

    def get_arguments(self, with_top_diff: bool) -> dict[str, object]:
        """Return the arguments with which `from_arguments` rebuilds this sandbox."""
        with_top_diff |= "top_diff" in self.explicit_arrays  # The other passes show it.
        names = ["input", *["weights", "bias"] * (not self.is_pooling), *["top_diff"] * with_top_diff]
        arrays = {
            name: array
            for name, array in self.get_arrays().items()
            if name in names and (name != "bias" or array.any())
        }
        arguments: dict[str, object] = {
            name: (
                arrays[name].astype(int)
                if (arrays[name] % 1 == 0).all() and abs(arrays[name]).max() < 1e15
                else arrays[name]
            ).tolist()
            for name in names
            if name in arrays
        }
        defaults = Sandbox(pad=(0, 0), kernel=(0, 0))
        others = ("kernel", "round_mode") if self.is_pooling else ("dilation", "group")
        for name in ("kind", "stride", "pad", *others):
            if (value := getattr(self, name)) != getattr(defaults, name):
                arguments[name] = value[0] if name in PAIR_SETTINGS and value[0] == value[1] else value
        return arguments

    def _fill_array(self, name: str, shape: Shape) -> Array:
        """Return the array `name`. Default values are a hash of the index, so that resizing changes none of them."""
        low, high = _RANDOM_RANGES[name]
        if self.is_pooling and name == "input":
            high = 10
        hashes = np.full(shape, 17 + ARRAY_SETTINGS.index(name), np.uint32)
        for index in np.indices(shape, np.uint32, sparse=True):
            hashes = (hashes ^ (hashes >> 15) ^ index) * np.uint32(2654435761)
        values = (hashes >> 16) % (high - low) + float(low)
        if (explicit := self.explicit_arrays.get(name)) is not None and explicit.ndim == len(shape):
            if explicit.min() == explicit.max() and (explicit.size > 1 or not explicit.any()):  # all ones, or no bias
                values[...] = explicit.flat[0]
            elif name == "input":  # Replicate the edge values.
                rows, columns = (
                    np.arange(size).clip(max=length - 1) for size, length in zip(shape[1:], explicit.shape[1:])
                )
                values[: len(explicit)] = explicit[: len(values), rows[:, None], columns]
            common = tuple(slice(size) for size in np.minimum(shape, explicit.shape))
            values[common] = explicit[common]
        return values

    def _infer_sizes(self, arrays: dict[str, Array], sizes: dict[str, Any]) -> "Sandbox":
        implied: dict[str, Any] = {}
        if (x := arrays.get("input")) is not None:
            if x.ndim > 3 and np.prod(x.shape[:-3]) > 1:
                raise CaffeLabError(f"input is {format_shape(x.shape)}, but must be one sample: H×W or C×H×W.")
            *_, implied["channels"], height, width = (1, 1, 1, *x.shape)
            implied["size"] = (height, width)
        if (weights := arrays.get("weights")) is not None:
            if self.is_pooling or weights.ndim > 4:
                raise CaffeLabError("weights are kh×kw, C×kh×kw or filters×C×kh×kw, and pooling has none.")
            first, second, *kernel = (1, 1, 1, 1, *weights.shape)[-4:]
            if weights.ndim == 3 and implied.get("channels") in (1, self.group) and self.kind == "convolution":
                first, second = second, 1  # several filters, of one channel each
            outer_name, inner_name = ("filters", "channels") if self.kind == "convolution" else ("channels", "filters")
            implied = {outer_name: first, inner_name: second * self.group, "kernel": tuple(kernel)} | implied
        elif x is not None and "kernel" not in sizes:
            implied["kernel"] = (
                tuple(np.minimum(self.kernel, implied["size"]).tolist())
                if self.kind != "deconvolution"
                else self.kernel
            )
        return replace(self, **(implied | sizes))
