"""Loading a checkpoint into a named architecture of torchvision or timm."""

import os
from collections import defaultdict
from collections.abc import Mapping
from math import prod
from typing import Any, NamedTuple

import numpy as np

from ..arrays import format_shape
from ..errors import CaffeLabError, prefix_errors
from ..formats.files import FilePath
from ..net.net import Net
from .builder import HEAD, Tensors, format_keys, require_counts
from .checkpoints import Checkpoint, read_checkpoint
from .modules import (
    Architecture,
    create_module,
    get_input_shape,
    import_classifier,
    import_library,
    iterate_architectures,
)
from .selection import (
    Backbone,
    affects_inference,
    choose_backbone,
    get_model_state,
    list_module_prefixes,
    normalize_key,
    require_state_dict,
    require_unambiguous_output,
)
from .transfer import adapt_tensors

OPTIONS = ("architecture", "architecture_options", "classes", "channels", "size", "output", "prefix")


class _Match(NamedTuple):
    """A checkpoint's tensors for one module."""

    tensors: Tensors  # under the module's keys
    prefix: str
    sequential_key: str | None  # the classifier's key, if it was moved to a container that may apply an activation
    ignored: list[str]


class _MismatchError(CaffeLabError):
    def __init__(self, message: str, matched_count: int) -> None:
        super().__init__(message)
        self.matched_count = matched_count


def load_module_checkpoint(
    path: FilePath,
    architecture: str,
    architecture_options: Mapping[str, Any] | None = None,
    prefix: str | None = None,
    classes: int | None = None,
    channels: int | None = None,
    size: int | None = None,
    output: str | None = None,
    **options: Any,
) -> Net:
    """Return the first architecture of that name whose keys the checkpoint has, with the checkpoint's weights."""
    require_counts(classes=classes, channels=channels, size=size, allows_none=True)
    checkpoint, errors = read_checkpoint(path), list[_MismatchError]()
    with prefix_errors(os.fspath(path)):
        for candidate in iterate_architectures(architecture):
            module = create_module(candidate, size, architecture_options or {})
            try:
                match = _match_tensors(checkpoint, candidate, module, prefix, classes)
                break
            except _MismatchError as error:
                errors.append(error)
        else:
            raise max(errors, key=lambda error: error.matched_count)
        stem, head = _find_stem_and_head(module)
        tensors, notes, classifiers = match.tensors, list[str](), _list_classifiers(module)
        for classifier in filter(lambda path: f"{path}.weight" in match.tensors, classifiers):
            tensors, new_notes = _adapt_tensors(tensors, stem, classifier, classes, channels)
            notes = list(dict.fromkeys(notes + new_notes))
        _assign_tensors(module, tensors, [stem, *classifiers])
        class_count = len(tensors[f"{head}.weight"]) if _returns_scores(candidate, module) else 0
        if output is None and class_count > 1:
            require_unambiguous_output(match.sequential_key, checkpoint.multi_label_key)
    shape = get_input_shape(candidate, module, _count_input_channels(module.get_submodule(stem)), size)
    net = import_classifier(module, str(candidate), shape, class_count, output, **options)
    activation = net.graph.get_node("prob").type.lower() if hasattr(module, "prob") else "logits"
    notes += [f"Loaded the model with prefix {match.prefix!r}."] * bool(match.prefix)
    notes += [f"Ignored: {format_keys(match.ignored)}."] * bool(match.ignored)
    assumptions = [
        f"Assumed architecture: {candidate}, with the options {architecture_options or {}} (architecture_options=).",
        f"Assumed output: {activation} (output=).",
    ]
    net.load_note = "\n".join(assumptions + notes)
    return net


def _match_tensors(
    checkpoint: Checkpoint, architecture: Architecture, module: Any, prefix: str | None, classes: int | None
) -> _Match:
    """Return the tensors for `module`. Raise _MismatchError if one is missing, or is left over and has an effect."""
    expected = {key: tuple(tensor.shape) for key, tensor in module.state_dict().items() if tensor.is_floating_point()}
    backbones = _find_backbones(checkpoint, expected)
    require_state_dict(checkpoint, bool(backbones))
    if not backbones:
        found_keys = [path + key for path, tensors in checkpoint.state_dicts.items() for key in tensors]
        raise _MismatchError(
            f"The checkpoint holds no {architecture}, whose keys are {format_keys(expected)}. "
            f"Its tensors: {format_keys(found_keys)}. Check architecture=.",
            0,
        )
    backbone, scope = choose_backbone(backbones, prefix)
    state = {
        key: value for key, value in get_model_state(checkpoint, backbone, backbones).items() if key.startswith(scope)
    }
    own_keys = {normalize_key(key.removeprefix(backbone.root)): key for key in state if key.startswith(backbone.root)}
    keys = {key: own_keys[name] for key in expected if (name := normalize_key(key)) in own_keys}
    unused = [key for key in state.keys() - keys.values() if state[key].dtype.kind == "f"]
    stem, head = _find_stem_and_head(module)
    head_key = None
    if f"{head}.weight" not in keys:  # People put it in a Sequential, or beside the backbone.
        renamed = [key for key in unused if key.endswith(".weight") and state[key].ndim == 2]
        if len(renamed) == 1:
            head_key = renamed[0]
            pairs = ((f"{head}.{name}", head_key.removesuffix("weight") + name) for name in ("weight", "bias"))
            keys |= {key: own_key for key, own_key in pairs if own_key in state and key in expected}
    tensors = {key: state[own_key] for key, own_key in keys.items()}
    if f"{head}.weight" not in tensors and classes:
        tensors[f"{head}.weight"] = np.empty((0, *expected[f"{head}.weight"][1:]), np.float32)  # `classes` replaces it.
    if f"{head}.weight" in tensors and f"{head}.bias" in expected:
        tensors.setdefault(f"{head}.bias", np.zeros(len(tensors[f"{head}.weight"]), np.float32))
    unused = sorted(set(unused) - set(keys.values()))
    class_shape = tensors.get(f"{head}.weight", np.empty(0)).shape[:1]
    unsupported = [key for key in unused if not _is_auxiliary(key) and affects_inference(key, state, class_shape)]
    if problem := _describe_mismatch(expected, tensors, unsupported, stem, _list_classifiers(module)):
        raise _MismatchError(f"The checkpoint does not fit {architecture}: {problem}", len(tensors))
    others = [other.prefix for other in backbones if other != backbone]
    is_sequential = any(map(str.isdecimal, (head_key or "").removeprefix(scope).split(".")))
    return _Match(tensors, backbone.prefix, head_key if is_sequential else None, others + unused)


def _find_backbones(checkpoint: Checkpoint, expected: Mapping[str, object]) -> list[Backbone]:
    """Return each prefix under which the checkpoint has over half of the `expected` keys."""
    names, roots = set(map(normalize_key, expected)), defaultdict[tuple[str, str], set[str]](set)
    for path, tensors in checkpoint.state_dicts.items():
        for key in tensors:
            # The longest root, since `normalize_key` would also remove a wrapper that belongs to the root.
            matches = {normalize_key(key[len(root) :]): root for root in ["", *list_module_prefixes(key)[:32]]}
            for name in matches.keys() & names:
                roots[path, matches[name]].add(name)
    return [Backbone(path, root, "") for (path, root), matched in roots.items() if 2 * len(matched) > len(names)]


def _describe_mismatch(
    expected: Mapping[str, tuple[int, ...]], tensors: Tensors, unsupported: list[str], stem: str, classifiers: list[str]
) -> str:
    advice = "Check architecture=, and give any other settings of its constructor as architecture_options=."
    if missing := [key for key in expected if key not in tensors and not _is_auxiliary(key)]:
        is_headless = not unsupported and all(key.rpartition(".")[0] in classifiers for key in missing)
        extra = f", and has {format_keys(unsupported)}" * bool(unsupported)
        advice = "Pass classes= for a new classifier." if is_headless else advice
        return f"it lacks {format_keys(missing)}{extra}. {advice}"
    for key, tensor in tensors.items():
        module_path, actual, shape = key.rpartition(".")[0], list(tensor.shape), list(expected[key])
        free_axis = 0 if module_path in classifiers else 1 if module_path == stem else len(shape)
        if len(actual) != len(shape) or any(
            a != b for axis, (a, b) in enumerate(zip(actual, shape)) if axis != free_axis
        ):
            sizes = f"{key!r} is {format_shape(tensor.shape)}, expected {format_shape(expected[key])}"
            return f"{sizes}. If it was trained on another image size, pass size=. {advice}"
    if unsupported:
        return (
            f"it also has {format_keys(unsupported)}, for which the net has no layer, so its output would differ. "
            f"{advice} To load only a part of the model, pass that part's prefix=."
        )
    return ""


def _is_auxiliary(key: str) -> bool:
    """Return whether `key` belongs to an auxiliary classifier, which only training uses."""
    return any(part.lower().startswith("aux") for part in key.split("."))


def _list_filter_modules(module: Any) -> dict[str, Any]:
    nn = import_library("torch").nn
    return {
        path: child for path, child in module.named_modules() if isinstance(child, nn.Linear | nn.Conv2d | nn.Conv3d)
    }


def _find_stem_and_head(module: Any) -> tuple[str, str]:
    paths = [path for path in _list_filter_modules(module) if not _is_auxiliary(path)]
    return paths[0], paths[-1]


def _list_classifiers(module: Any) -> list[str]:
    """Return the last filter module, and the auxiliary and distillation heads: those with as many outputs."""
    modules, head = _list_filter_modules(module), _find_stem_and_head(module)[1]
    return [path for path, child in modules.items() if len(child.weight) == len(modules[head].weight)]


def _count_input_channels(stem: Any) -> int:
    return stem.weight.shape[1] * stem.groups if hasattr(stem, "groups") else 3  # A Linear stem reads flat patches.


def _returns_scores(architecture: Architecture, module: Any) -> bool:
    if architecture.library == "timm":
        return module.num_classes > 0
    return not {"segmentation", "detection", "optical_flow"} & set(type(module).__module__.split("."))


def _adapt_tensors(
    tensors: Tensors, stem: str, head: str, classes: int | None, channels: int | None
) -> tuple[Tensors, list[str]]:
    """Apply `adapt_tensors`, which expects the classifier under HEAD as a matrix."""
    weight = tensors[f"{head}.weight"]
    ends = {
        f"{stem}.weight": tensors[f"{stem}.weight"],
        f"{HEAD}.weight": weight.reshape(len(weight), prod(weight.shape[1:])),
    }
    adapted, notes = adapt_tensors(ends, stem, classes, channels)
    changes = {f"{stem}.weight": adapted[f"{stem}.weight"]}
    if f"{HEAD}.bias" in adapted:
        changes[f"{head}.weight"] = adapted[f"{HEAD}.weight"].reshape(-1, *weight.shape[1:])
        changes |= {f"{head}.bias": adapted[f"{HEAD}.bias"]} if f"{head}.bias" in tensors else {}
    return tensors | changes, notes


def _assign_tensors(module: Any, tensors: Tensors, resizable_paths: list[str]) -> None:
    """Load `tensors` into `module`, giving the modules at `resizable_paths` their shapes."""
    torch = import_library("torch")
    for key, parameter in module.named_parameters():
        if key in tensors and key.rpartition(".")[0] in resizable_paths:
            parameter.data = torch.empty(tensors[key].shape)
    for key, tensor in module.state_dict().items():
        if key in tensors:
            tensor.copy_(torch.tensor(tensors[key]))
