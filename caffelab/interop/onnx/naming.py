"""Layer names and scopes, from whatever an exporter has left in the file."""

import re
from collections.abc import Collection, Sequence
from itertools import takewhile
from typing import NamedTuple

from onnx import NodeProto

from ..operands import Tensor

MAX_SCOPE_DEPTH = 32
_GENERATED_NAME = re.compile(r"(node_?|n|val_|onnx::\w+?_)?\d*")
_PARAMETER_NAME = re.compile(r"(.+)\.(weight|bias|gamma|beta)")
_TENSORFLOW_WRAPPER = re.compile(r"(Stateful)?PartitionedCall(_\d+)?")


class Label(NamedTuple):
    """The scope of a node's layers. If that is a module, they are named after it, and `name` is empty."""

    path: str = ""
    name: str = ""
    is_module: bool = False
    is_traced: bool = False  # whether the exporter has recorded the module of every node
    merged_path: str = ""  # of a module whose weights the exporter has merged with those of this one


class ModuleResults:
    """Finds the result of each module: the last tensor that its first run of consecutive nodes computes."""

    def __init__(self) -> None:
        self.results: dict[str, Tensor] = {}  # by path, inner modules first
        self._running: list[str] = []

    def add_tensor(self, label: Label, tensor: Tensor) -> None:
        """Record that a node with `label` has computed `tensor`."""
        parts = label.path.split(".") if label.path else []
        paths = [".".join(parts[:count]) for count in range(len(parts), 0, -1)]
        paths += [label.merged_path] * bool(label.merged_path)
        # A weight's name tells which module ran a node, but not where the modules around that one end.
        known_paths = paths if label.is_traced else paths[: label.is_module]
        self._running = [p for p in paths if p in self._running or (p in known_paths and p not in self.results)]
        for path in self._running:
            self.results.pop(path, None)
            self.results[path] = tensor


def create_labels(nodes: Sequence[NodeProto], initializer_names: Collection[str]) -> list[Label]:
    """Return a label for each of `nodes`, which are in execution order."""
    labels = [_read_label(node, initializer_names) for node in nodes]
    # A node with no scope of its own belongs to the innermost scope that contains both of its neighbors.
    following, next_paths = "", []
    for label in reversed(labels):
        next_paths.append(following := label.path if label else following)
    result, previous = [], ""
    for node, label, following in zip(nodes, labels, reversed(next_paths)):
        if label:
            previous = label.path
        else:
            pairs = zip(previous.split("."), following.split("."))
            shared = [part for part, _ in takewhile(lambda pair: pair[0] == pair[1], pairs)]
            names = (name for name in (node.name, *node.output[:1]) if not _GENERATED_NAME.fullmatch(name))
            label = Label(".".join(shared), next(names, ""))
        result.append(label)
    return result


def _read_label(node: NodeProto, initializer_names: Collection[str]) -> Label | None:
    matches = (_PARAMETER_NAME.fullmatch(name) for name in node.input[:3] if name in initializer_names)
    owner = _truncate_path(next((match[1] for match in matches if match), ""))
    for entry in node.metadata_props:
        if entry.key == "pkg.torch.onnx.name_scopes":  # "['', 'layer1', 'layer1.0', 'relu_2']"
            path = _truncate_path(["", "", *entry.value.split("'")[1::2]][-2])
            is_merged = owner and node.op_type in ("Conv", "ConvTranspose", "Gemm") and "batch_norm" in entry.value
            return Label(owner, "", True, True, path) if is_merged else Label(path, "", True, True)
    if node.name.startswith("/"):
        return Label(_parse_torchscript_path(node.name), "", True, True)
    if "/" in node.name:  # A node that a converter has fused lists its parts, separated by semicolons.
        parts = node.name.partition(";")[0].split("/")[:-1]
        return Label(
            _truncate_path(".".join(p for p in parts if p and not _TENSORFLOW_WRAPPER.fullmatch(p))), node.name
        )
    is_generated = _GENERATED_NAME.fullmatch(node.name.removeprefix(node.op_type).removeprefix("_"))
    return Label(owner, "" if is_generated else node.name, bool(is_generated)) if owner else None


def _parse_torchscript_path(name: str) -> str:
    """Return "layer1.0.conv1" for "/layer1/layer1.0/conv1/Conv", in which an element repeats its container's name."""
    parts = [part for part in name.split("/")[:-1] if part]
    return _truncate_path(".".join(part.removeprefix(f"{parent}.") for parent, part in zip(["", *parts], parts)))


def _truncate_path(path: str) -> str:
    return ".".join(path.split(".", MAX_SCOPE_DEPTH)[:MAX_SCOPE_DEPTH])
