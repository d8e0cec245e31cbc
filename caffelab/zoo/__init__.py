"""Ready-made nets. The trained ones come with their preprocessing, their labels and a sample image as input."""

import inspect
import os
import warnings
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ..analysis.features.targets import count_classes
from ..errors import CaffeLabError, CaffeLabWarning, prefix_errors, sort_by_similarity
from ..formats.encoding import has_utf16_bom
from ..formats.files import FilePath, read_file
from ..formats.preprocessing import PRESETS, Preprocessing
from ..interop.loading import is_onnx_model, is_torch_model
from ..net.net import Net
from ..proto.caffe_pb2 import TEST
from . import densenet, hub, module_checkpoints, resnet, timm_models, vit
from .builder import CIFAR_STRIDES, HEAD, NORM_EPSILON, format_keys
from .checkpoints import is_checkpoint, read_checkpoint
from .filters import build_filter_net
from .lenet import build_lenet
from .lenet import digits as digits
from .selection import require_unambiguous_output, select_model
from .transfer import adapt_tensors

# "Chelsea the cat", by Stefan van der Walt, who released it as CC0. It comes from scikit-image.
SAMPLE_PICTURE = Path(__file__).with_name("cat.png")

_CONVERSION_OPTIONS = ("classes", "channels", "size", "output", "stem_strides")
_IMAGENET_MODELS = {
    "densenet121": densenet.load_densenet121,
    "resnet18": resnet.load_resnet18,
    "vit_tiny": vit.load_vit_tiny,
}
_BUILDERS: dict[str, Callable[..., Net]] = {
    **_IMAGENET_MODELS,
    **{f"densenet{depth}": partial(densenet.build_for_imagenet, depth) for depth in (161, 169, 201, 264)},
    "densenet_bc": densenet.build_for_cifar,
    "filters": build_filter_net,
    "lenet": build_lenet,
}
# The options beside Net's, for the nets that do not take exactly _CONVERSION_OPTIONS.
_OPTIONS = {
    **dict.fromkeys(_IMAGENET_MODELS, (*_CONVERSION_OPTIONS, "trained")),
    "densenet_bc": (*_CONVERSION_OPTIONS, "depth", "growth"),
    "filters": (),
    "lenet": ("trained",),
    "vit_tiny": vit.OPTIONS,
}
_ARCHITECTURES = {architecture.FIRST_KEY: architecture for architecture in (densenet, resnet)}


def names() -> list[str]:
    """Return the names that `load` accepts, in sorted order. It also accepts "timm/NAME"."""
    return sorted(_BUILDERS)


def load(
    name: FilePath,
    phase: int = TEST,
    *,
    labels: Iterable[str] | FilePath | None = None,
    preprocessing: Preprocessing | str | None = None,
    **options: Any,
) -> Net:
    """Return the Net called `name`, timm's model "timm/NAME", or the PyTorch checkpoint at that path, in `phase`.

    A checkpoint needs its `architecture`, of torchvision or timm, unless it holds a DenseNet or ResNet-18.
    `labels` is a list, a file with one on each line, or "imagenet". `preprocessing` may be a preset's name.
    `classes` and `channels` adapt a trained model. `output`, `stem_strides` and `prefix` resolve an ambiguous
    checkpoint. Net's options, such as `weights`, `dtype` and `engine`, are passed on. Weights other than the zoo's get
    no preprocessing unless `preprocessing` is passed, since weights do not record it.
    """
    if not isinstance(preprocessing, Preprocessing | None):
        preprocessing = Preprocessing.preset(preprocessing)
    weights = options.get("weights")
    if is_checkpoint(name):
        net = _load_checkpoint(name, phase=phase, **options)
    elif timm_models.is_timm_name(name) and is_checkpoint(weights):
        net = _load_checkpoint(options.pop("weights"), phase=phase, **options | {"architecture": name})
    elif timm_models.is_timm_name(name):
        _check_options(str(name), options, timm_models.OPTIONS)
        net = timm_models.load_timm_model(str(name), phase=phase, **options)
    elif not isinstance(name, str) or name not in _BUILDERS:
        raise CaffeLabError(_describe_unknown_model(name))
    elif is_checkpoint(weights):
        if name == "densenet_bc":
            options.setdefault("stem_strides", CIFAR_STRIDES)
        net = _load_checkpoint(options.pop("weights"), phase=phase, **options)
        if not net.name.lower().replace("-", "").startswith(name.replace("_", "")):
            raise CaffeLabError(f"{weights} holds a {net.name}, not a {name}. Give zoo.load its path alone.")
    else:
        _check_options(name, options, _OPTIONS.get(name, _CONVERSION_OPTIONS))
        if name in _IMAGENET_MODELS:
            options["needs_labels"] = labels is None
        net = _BUILDERS[name](phase=phase, **options)
    if weights and preprocessing is None:
        warnings.warn(
            "These weights may need other preprocessing than the zoo's, so the net has none, and no sample image. "
            f"Give zoo.load preprocessing=, as a Preprocessing or one of {', '.join(map(repr, PRESETS))}.",
            CaffeLabWarning,
            stacklevel=2,
        )
    default = None if weights or not net.preprocessing else replace(net.preprocessing, is_tied_to_weights=True)
    net.preprocessing = preprocessing or default
    if labels is not None:
        net.labels = resolve_labels(labels, count_classes(net))
    if net.preprocessing and not net.peek(0).any():  # unless the builder has set its own input
        net.set_picture(SAMPLE_PICTURE)
    return net


def _describe_unknown_model(name: object) -> str:
    if is_torch_model(name) or is_onnx_model(name):
        return "zoo.load takes a name or a checkpoint. Open a PyTorch module or an ONNX model with caffe.load_model."
    known_names = ", ".join(sort_by_similarity(str(name), _BUILDERS))
    return (
        f"The zoo has no net {name!r:.200}. It has {known_names}, and each model "
        'of timm, as in "timm/resnet50.a1_in1k". It also takes the path of a .safetensors or .pth file, with its '
        'architecture, as in architecture="resnet50".'
    )


def _check_options(subject: str, options: Iterable[str], accepted: Iterable[str]) -> None:
    parameters = inspect.signature(Net).parameters.values()
    known = [*accepted, *(parameter.name for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY)]
    if unknown := [option for option in options if option not in known]:
        raise CaffeLabError(
            f"zoo.load has no option {unknown[0]!r} for {subject}. "
            f"It takes {', '.join(sort_by_similarity(unknown[0], [*known, 'labels', 'preprocessing']))}."
        )


def _load_checkpoint(path: FilePath, **options: Any) -> Net:
    if options.get("architecture") is None:
        options.pop("architecture", None)
        return _convert_checkpoint(path, **options)
    _check_options("a checkpoint with an architecture", options, module_checkpoints.OPTIONS)
    return module_checkpoints.load_module_checkpoint(path, **options)


def _convert_checkpoint(
    path: FilePath, prefix: str | None = None, classes: int | None = None, channels: int | None = None, **options: Any
) -> Net:
    """Return the DenseNet or ResNet-18 at `path` as a net of Caffe's own layers, which needs no torchvision."""
    _check_options("a checkpoint", options, (*_CONVERSION_OPTIONS, "prefix", "architecture"))
    checkpoint = read_checkpoint(path)
    with prefix_errors(os.fspath(path)):
        model = select_model(checkpoint, list(_ARCHITECTURES), prefix)
        architecture = _ARCHITECTURES[model.first_key]
        tensors, notes = adapt_tensors(model.tensors, architecture.STEM, classes, channels)
        net = architecture.convert_tensors(tensors, module_paths=model.module_paths, **options)
        if options.get("output") is None and len(tensors[f"{HEAD}.weight"]) > 1:
            require_unambiguous_output(model.sequential_key, checkpoint.multi_label_key)
    notes += [f"Loaded the model with prefix {model.prefix!r}."] * bool(model.prefix)
    notes += [f"Ignored: {format_keys(model.ignored)}."] * bool(model.ignored)
    net.load_note = "\n".join([_describe_assumptions(net), *notes])
    return net


def _describe_assumptions(net: Net) -> str:
    """Describe the parts of a converted net that a state_dict does not record."""
    specs = {node.name: node.spec for node in net.graph.nodes}
    stem = specs["conv1"].convolution_param
    size = stem.kernel_size[0]
    pooling = f"3×3 max pooling with stride {specs['pool1'].pooling_param.stride}" if "pool1" in specs else "no pooling"
    output = specs["prob"].type.lower() if "prob" in specs else "logits"
    return (
        f"Assumed architecture: {net.name}, with ReLU and BatchNorm eps {NORM_EPSILON:g}.\n"
        f"Assumed stem: {size}×{size} convolution with stride {max(stem.stride, default=1)} and pad {size // 2}, "
        f"then {pooling} (stem_strides=).\nAssumed output: {output} (output=)."
    )


def resolve_labels(labels: Iterable[str] | FilePath, classes: int) -> list[str]:
    if isinstance(labels, str) and labels == "imagenet":
        labels = hub.fetch_imagenet_labels()
    elif isinstance(labels, str | os.PathLike):
        labels = _read_lines(labels)
    elif isinstance(labels, dict | set) or not isinstance(labels, Iterable):
        raise CaffeLabError(f"Give the labels as a list in the order of the classes, not as a {type(labels).__name__}.")
    label_list = list(map(str, labels))
    if len(label_list) != classes:
        raise CaffeLabError(f"The net has {classes} classes, but there are {len(label_list)} labels. Give one each.")
    return label_list


def _read_lines(path: FilePath) -> list[str]:
    content = read_file(path, 16 << 20)
    is_utf16 = has_utf16_bom(content)
    try:
        text = content.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        raise CaffeLabError(f"{path} is not UTF-8 text (at byte {error.start}). Save it as UTF-8.") from None
    return [line.strip() for line in text.splitlines() if line.strip()]
