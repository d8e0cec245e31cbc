"""Build a Caffe net, layer by layer, from a PyTorch model's tensors."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array, format_shape, is_valid_index
from ..errors import CaffeLabError
from ..formats.blobs import SavedBlob, SavedLayer
from ..formats.prototxt import Definition
from ..formats.schema import new_message
from ..layer_types.randomness import get_generator
from ..net.net import Net

type Tensors = dict[str, Array]
type StemStrides = tuple[int, int]  # of the first convolution, and of the max pooling after it; 1 means no pooling

HEAD = "classifier"
IMAGENET_STRIDES, CIFAR_STRIDES = (2, 2), (1, 1)
NORM_EPSILON = 1e-5
_NORM_PARAMETERS = ("running_mean", "running_var", "weight", "bias")
_OUTPUT_TYPES = {"softmax": "Softmax", "sigmoid": "Sigmoid", "logits": None}
ARCHITECTURE_ADVICE = (
    'For another model of torchvision or timm, name it, as in architecture="resnet50". For a model of your own, '
    "call its load_state_dict, and pass it to caffe.load_model."
)


class ModulePaths(NamedTuple):
    """How a checkpoint names the modules that the builders know by torchvision's paths."""

    root: str  # the prefix of its backbone
    own_paths: Mapping[str, str]  # of the modules that have tensors

    def list_aliases(self, path: str) -> list[str]:
        own_path = self.own_paths.get(path, self.root + path)
        return [path, own_path.removeprefix(self.root), own_path]


class Builder:
    """Each `add_` method returns the name of its top. `source` is the name of a PyTorch module."""

    def __init__(self, tensors: Tensors, name: str, module_paths: ModulePaths | None = None) -> None:
        self.tensors, self._module_paths = tensors, module_paths or ModulePaths("", {})
        self.net = new_message("NetParameter", name=name)
        self._weights: list[SavedLayer] = []
        self._unused_keys = {key for key, tensor in tensors.items() if tensor.dtype.kind == "f"}

    def resolve_stem_strides(self, stem: str, strides: Sequence[int] | None, ambiguity: str = "") -> StemStrides:
        """Validate `strides`. Only a 7×7 stem has a default, and only if there is no other `ambiguity`."""
        kernel = self.get_tensor(f"{stem}.weight", 4).shape[2:]
        advice = (
            "Pass stem_strides=(convolution, max pooling): (1, 1) for stride 1 and no pooling, as for CIFAR; "
            "(2, 2) as in torchvision; or (1, 2) if only the pooling halves the image."
        )
        if strides is None:
            if ambiguity := ambiguity or f"has a {format_shape(kernel)} stem" * (kernel != (7, 7)):
                raise CaffeLabError(
                    f"The model {ambiguity}, so its strides are ambiguous: a state_dict does not record them. {advice}"
                )
            return IMAGENET_STRIDES
        if not isinstance(strides, tuple | list) or len(strides) != 2 or not all(map(_is_count, strides)):
            raise CaffeLabError(f"stem_strides must be two positive integers, got {strides!r:.60}. {advice}")
        return int(strides[0]), int(strides[1])

    def add_layer(
        self, name: str, layer_type: str, *bottoms: str, top: str = "", sources: Sequence[str] = (), **settings: object
    ) -> str:
        self.net.layer.add(name=name, type=layer_type, bottom=bottoms, top=[top or name], **settings)
        self.mark_output(*sources)
        return top or name

    def mark_output(self, *sources: str) -> None:
        """Make the paths `sources` further names of the last layer, whose top is the result of those modules."""
        aliases = (alias for source in sources for alias in self._module_paths.list_aliases(source))
        layer = self.net.layer[-1]
        layer.output_of[:] = [path for path in dict.fromkeys([*layer.output_of, *aliases]) if path != layer.name]

    def add_input(self, stem: str, size: int | None, strides: StemStrides) -> str:
        if size is None:
            size = 32 if strides == CIFAR_STRIDES else 224
        require_counts(size=size)
        shape = [1, self.get_tensor(f"{stem}.weight", 4).shape[1], size, size]
        return self.add_layer("data", "Input", input_param={"shape": [{"dim": shape}]})

    def add_pooling(self, name: str, bottom: str, *sources: str, **settings: object) -> str:
        rounding = {"round_mode": "FLOOR"} if "kernel_size" in settings else {}  # as in PyTorch
        return self.add_layer(name, "Pooling", bottom, sources=sources, pooling_param=settings | rounding)

    def add_stem_pooling(self, bottom: str, stride: int, source: str) -> str:
        if stride == 1:
            return bottom
        return self.add_pooling("pool1", bottom, source, pool="MAX", kernel_size=3, stride=stride, pad=1)

    def add_convolution(self, name: str, bottom: str, source: str, stride: int = 1) -> str:
        weights = self.get_tensor(f"{source}.weight", 2, 4)
        bias = [self.get_tensor(f"{source}.bias", 1)] if f"{source}.bias" in self.tensors else []
        weights = weights.reshape((*weights.shape, 1, 1)[:4])
        self._add_weights(name, weights, *bias)
        size = weights.shape[2]
        settings: dict[str, object] = {"num_output": len(weights), "bias_term": bool(bias), "kernel_size": [size]}
        settings |= {
            "pad": [size // 2] * (size > 1),
            "stride": [stride] * (stride > 1),
            "weight_filler": {"type": "msra"},
        }
        return self.add_layer(name, "Convolution", bottom, sources=[source], convolution_param=settings)

    def add_batch_norm(self, name: str, scale_name: str, bottom: str, source: str, in_place: bool = False) -> str:
        """Add a BatchNorm layer, and an in-place Scale layer."""
        mean, variance, scale, bias = (self.get_tensor(f"{source}.{part}", 1) for part in _NORM_PARAMETERS)
        top = self.add_layer(name, "BatchNorm", bottom, top=bottom * in_place, batch_norm_param={"eps": NORM_EPSILON})
        self._add_weights(name, mean, variance, np.ones(1, np.float32))
        self._add_weights(scale_name, scale, bias)
        return self.add_layer(scale_name, "Scale", top, top=top, sources=[source], scale_param={"bias_term": True})

    def add_relu(self, name: str, blob: str, *sources: str) -> str:
        return self.add_layer(name, "ReLU", blob, top=blob, sources=sources)

    def build_classifier(self, scores: str, output: str | None = None, **options: Any) -> Net:
        """Add the `output` activation of the classifier's `scores`, and build the net."""
        if self._unused_keys:
            raise CaffeLabError(
                f"The model also has {format_keys(self._unused_keys)}, for which a {self.net.name} has no layer. "
                + ARCHITECTURE_ADVICE
            )
        if layer_type := resolve_output(output, len(self.tensors[f"{HEAD}.weight"])):
            self.add_layer("prob", layer_type, scores)
        options["weights"] = options.get("weights") or self._weights
        return Net(Definition(self.net, self.net.name), **options)

    def get_tensor(self, key: str, *ranks: int) -> Array:
        if key not in self.tensors:
            raise CaffeLabError(f"The model is not a {self.net.name}: it has no tensor {key!r}. {ARCHITECTURE_ADVICE}")
        if (tensor := self.tensors[key]).ndim not in ranks:
            raise CaffeLabError(
                f"The model is not a 2D {self.net.name}: {key!r} has {tensor.ndim} axes, expected {ranks[-1]}."
            )
        self._unused_keys.discard(key)
        return tensor

    def _add_weights(self, name: str, *arrays: Array) -> None:
        self._weights.append(SavedLayer(name, [SavedBlob(array) for array in arrays]))


def resolve_output(output: str | None, class_count: int) -> str | None:
    """Return the layer type of the activation `output`, or None for logits."""
    if output is None:
        output = "softmax" if class_count > 1 else "sigmoid"
    if not isinstance(output, str) or output not in _OUTPUT_TYPES:
        raise CaffeLabError(f'output must be "softmax", "sigmoid" or "logits", got {output!r:.60}.')
    return _OUTPUT_TYPES[output]


def initialize_weights(source: str, *shape: int) -> Tensors:
    """Draw random weights with He et al.'s variance. A linear layer also gets a zero bias."""
    deviation = np.float32(np.sqrt(2 / np.prod(shape[1:])))
    weights = {f"{source}.weight": get_generator().standard_normal(shape, np.float32) * deviation}
    return weights | ({f"{source}.bias": np.zeros(shape[0], np.float32)} if len(shape) == 2 else {})


def initialize_batch_norm(source: str, channels: int) -> Tensors:
    values = zip(_NORM_PARAMETERS, (0, 1, 1, 0))
    return {f"{source}.{parameter}": np.full(channels, value, np.float32) for parameter, value in values}


def require_counts(allows_none: bool = False, **counts: int | None) -> None:
    for name, count in counts.items():
        if not _is_count(count) and not (allows_none and count is None):
            raise CaffeLabError(f"{name} must be an integer from 1 to 100,000, got {count!r:.60}.")


def format_keys(keys: Iterable[str]) -> str:
    """List the first three keys, and count the others."""
    ordered = sorted(keys)
    return (", ".join(map(repr, ordered[:3])) or "none") + f" and {len(ordered) - 3} more" * (len(ordered) > 3)


def _is_count(value: object) -> bool:
    return is_valid_index(value, 100_001) and bool(value)
