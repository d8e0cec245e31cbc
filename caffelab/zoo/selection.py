"""Select one model's tensors from a checkpoint, under torchvision's keys."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from ..errors import CaffeLabError
from .builder import ARCHITECTURE_ADVICE, HEAD, ModulePaths, Tensors, format_keys
from .checkpoints import Checkpoint

# The conventional paths of the model's state_dict, in order of precedence.
_PRIMARY_PATHS = ("state_dict.", "model_state_dict.", "model.", "net.", "")
_WRAPPER = re.compile(r"\b(module|_orig_mod|_fsdp_wrapped_module|_checkpoint_wrapped_module)\.")
_RENAMINGS = (
    (re.compile(r"(denselayer\d+\.(?:norm|conv))\.([12]\.)"), r"\1\2"),  # torchvision before 0.2.1
    (re.compile(r"(denselayer\d+\.)layers\."), r"\1"),  # MONAI
    (re.compile(r"^class_layers\.out\."), f"{HEAD}."),  # MONAI
    (re.compile(r"^(layer\d+\.\d+\.)shortcut\."), r"\1downsample."),  # ResNets for CIFAR
)
_AVERAGE_WORDS = {"ema", "swa", "averaged", "avg", "shadow"}
# Matches the words of a key that inference does not use.
_TRAINING_STATE = re.compile(
    r"\b(crit(erion|eria)?|loss(es)?|bce|metrics?|optim(izer)?|scheduler|ema|swa|shadow"
    r"|(pos|class|sample) weights?|total (ops|params))\b"
)
# A tensor whose key ends in one of these probably takes part in the forward pass.
_INFERENCE_WORDS = {"weight", "bias", "gamma", "beta", "scale", "temperature", "temp", "mean", "std", "p"}


class Model(NamedTuple):
    first_key: str  # identifies the architecture
    tensors: Tensors  # with the classifier under HEAD
    prefix: str  # of the backbone's keys, including the path of its state_dict
    sequential_key: str | None  # the classifier's key, if a container may apply an activation after it
    ignored: list[str]  # the prefixes of other models, and the keys of unused tensors
    module_paths: ModulePaths


class Backbone(NamedTuple):
    path: str  # of its state_dict
    root: str  # the prefix of its keys there
    first_key: str

    @property
    def prefix(self) -> str:
        return self.path + self.root


def select_model(checkpoint: Checkpoint, first_keys: Sequence[str], prefix: str | None = None) -> Model:
    """Select the model at `prefix`, or else the only one. Each architecture has one of `first_keys`."""
    backbones = [
        Backbone(path, key[: key.rindex(first_key.partition(".")[0])], first_key)
        for path, tensors in checkpoint.state_dicts.items()
        for key in tensors
        for first_key in first_keys
        if _WRAPPER.sub("", key).endswith(first_key)
    ]
    require_state_dict(checkpoint, bool(backbones))
    if not backbones:
        keys = [path + key for path, tensors in checkpoint.state_dicts.items() for key in tensors]
        raise CaffeLabError(
            f"The checkpoint holds no DenseNet or ResNet-18: no key ends in {' or '.join(map(repr, first_keys))}. "
            f"Its tensors: {format_keys(keys)}. {ARCHITECTURE_ADVICE}"
        )
    backbone, scope = choose_backbone(backbones, prefix)
    model = _extract_model(backbone, get_model_state(checkpoint, backbone, backbones), scope)
    return model._replace(ignored=[other.prefix for other in backbones if other != backbone] + model.ignored)


def require_state_dict(checkpoint: Checkpoint, has_backbone: bool) -> None:
    if not has_backbone and checkpoint.has_module:
        raise CaffeLabError(
            "The checkpoint holds a whole pickled model, and loading it could run its code. "
            "Save it with torch.save(model.state_dict(), path). If you trust the file, "
            "caffe.load_model(torch.load(path, weights_only=False), example_input) opens it."
        )


def require_unambiguous_output(sequential_key: str | None, multi_label_key: str | None) -> None:
    if multi_label_key:
        cause = f"{multi_label_key!r} suggests a multi-label loss"
    elif sequential_key:
        cause = f"the classifier {sequential_key!r} is in a container, which may apply an activation after it"
    else:
        return
    raise CaffeLabError(
        f'The output is ambiguous: {cause}. Pass output="sigmoid" for independent labels, '
        'output="softmax" for one class of several, or output="logits" for no activation.'
    )


def get_model_state(checkpoint: Checkpoint, backbone: Backbone, backbones: list[Backbone]) -> Tensors:
    """Return the state_dict that holds `backbone`, without the modules that hold the other `backbones`."""
    others = [other for other in backbones if other != backbone and other.path == backbone.path]
    branches = tuple(filter(None, (_get_branch(other.root, backbone.root) for other in others)))
    return {key: value for key, value in checkpoint.state_dicts[backbone.path].items() if not key.startswith(branches)}


def affects_inference(key: str, state: Tensors, class_shape: tuple[int, ...]) -> bool:
    """Return whether the tensor `key`, which has no layer in the net, probably takes part in the forward pass."""
    if _is_training_state(key) or _is_class_weight(key, state, class_shape):
        return False
    return bool(_INFERENCE_WORDS.intersection(_split_words(key.rpartition(".")[2])[-1:]))


def _is_training_state(key: str) -> bool:
    return bool(_TRAINING_STATE.search(" ".join(_split_words(key))))


def _is_class_weight(key: str, state: Tensors, class_shape: tuple[int, ...]) -> bool:
    """Return whether `key` holds the class weights of a loss, which may have any name."""
    module, _, parameter = key.rpartition(".")
    return parameter == "weight" and state[key].shape == class_shape and f"{module}.bias" not in state


def choose_backbone(backbones: list[Backbone], prefix: str | None) -> tuple[Backbone, str]:
    """Return the backbone, and the part of its root that `prefix` covers."""
    options = " or ".join(f"prefix={backbone.prefix!r}" for backbone in backbones[:8])
    if not isinstance(prefix, str | None):
        raise CaffeLabError(f"prefix must be a string, got {prefix!r:.60}. Pass {options}.")
    scopes = {each: scope for each in backbones if (scope := _match_prefix(each, prefix or "")) is not None}
    if not scopes:
        raise CaffeLabError(f"No model in the checkpoint has the prefix {prefix!r}. Pass {options}.")
    candidates = [each for each in scopes if prefix in (each.prefix, each.root)] or list(scopes)
    candidates = [each for each in candidates if not _AVERAGE_WORDS & set(_split_words(each.prefix))] or candidates
    primary_path = next((path for path in _PRIMARY_PATHS if any(each.path == path for each in candidates)), None)
    candidates = [each for each in candidates if primary_path in (None, each.path)]
    if len(candidates) > 1:
        raise CaffeLabError(f"The checkpoint holds {len(backbones)} models. Choose one with {options}.")
    return candidates[0], scopes[candidates[0]]


def _match_prefix(backbone: Backbone, prefix: str) -> str | None:
    """Return the part of the backbone's root that `prefix` covers, or None. Paths and wrappers may be omitted."""
    prefix = prefix and prefix.removesuffix(".") + "."
    if backbone.path.startswith(prefix):
        return ""
    for scope in list_module_prefixes(backbone.root):
        if any(prefix in (name, _WRAPPER.sub("", name)) for name in (scope, backbone.path + scope)):
            return scope
    return None


def _extract_model(backbone: Backbone, state: Tensors, scope: str) -> Model:
    root = backbone.root
    # Each key, relative to the innermost module that contains both it and the backbone.
    names = {key: normalize_key(key.removeprefix(_get_common_prefix(key, root))) for key in state}
    keys = [key for key, tensor in state.items() if tensor.dtype.kind == "f" and not _is_training_state(names[key])]
    heads = [key for key in keys if key.endswith(".weight") and state[key].ndim == 2]
    if any(key.startswith(scope) for key in heads):
        keys, heads = ([key for key in group if key.startswith(scope)] for group in (keys, heads))
    if len(heads) != 1:
        raise CaffeLabError(
            f"The model must have one linear layer as its classifier, but has {format_keys(heads)}. "
            f"A state_dict does not record the operations between several. {ARCHITECTURE_ADVICE}"
        )
    head = heads[0].removesuffix("weight")
    tensors, unsupported, used = {}, [], set()
    for key in keys:
        parameter = key.rpartition(".")[2]
        if key in (f"{head}weight", f"{head}bias"):
            tensors[f"{HEAD}.{parameter}"] = state[key]
        elif _is_class_weight(key, state, state[heads[0]].shape[:1]):
            continue
        elif key.startswith(root) and "." in names[key] and not names[key].startswith(f"{HEAD}."):
            tensors[names[key]] = state[key]
        elif _INFERENCE_WORDS.intersection(_split_words(parameter)[-1:]):
            unsupported.append(key)
        else:
            continue
        used.add(key)
    if unsupported:
        advice = "If inference does not use them, remove them from the state_dict."
        if head.startswith(root) and not any(key.startswith(root) for key in unsupported):
            advice = f"To load the backbone and its classifier alone, pass prefix={backbone.prefix!r}."
        raise CaffeLabError(
            f"The model also has {format_keys(unsupported)}, for which the net has no layer, "
            f"so its output would differ. {advice}"
        )
    is_sequential = names[heads[0]].count(".") > 1 or any(map(str.isdecimal, root.removeprefix(scope).split(".")))
    ignored = [key for key in state if key not in used and state[key].dtype.kind == "f"]
    own_paths = {names[key].rpartition(".")[0]: _WRAPPER.sub("", key).rpartition(".")[0] for key in used}
    paths = ModulePaths(_WRAPPER.sub("", root), own_paths | {HEAD: _WRAPPER.sub("", head).removesuffix(".")})
    return Model(backbone.first_key, tensors, backbone.prefix, heads[0] if is_sequential else None, ignored, paths)


def normalize_key(key: str) -> str:
    key = _WRAPPER.sub("", key)
    for pattern, replacement in _RENAMINGS:
        key = pattern.sub(replacement, key)
    return key


def _get_common_prefix(key: str, root: str) -> str:
    """Return `root` if `key` starts with it, or else the leading modules that they share."""
    return next(prefix for prefix in (root, *reversed(list_module_prefixes(root)), "") if key.startswith(prefix))


def list_module_prefixes(key: str) -> list[str]:
    """Return "a." and "a.b." for "a.b.c"."""
    return [key[: separator.end()] for separator in re.finditer(r"\.", key)]


def _get_branch(root: str, other_root: str) -> str:
    """Return the outermost module of `root` that does not contain `other_root`; empty if there is none."""
    shared = _get_common_prefix(root, other_root)
    module, separator, _ = root.removeprefix(shared).partition(".")
    return module and shared + module + separator


def _split_words(key: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", key)]
