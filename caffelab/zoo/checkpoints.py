"""Read the state_dicts of a PyTorch or safetensors file."""

import os
import re
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..errors import CaffeLabError, prefix_errors
from ..formats.blobs import MAX_MESSAGE_BYTES
from ..formats.files import FilePath, read_file
from .builder import Tensors
from .unpickling import Placeholder, load_archive

_SUFFIXES = (".safetensors", ".pth", ".pt", ".tar", ".ckpt", ".bin")
_DTYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2", "I64": "<i8"}
_LEGACY_MAGIC = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")
_MAX_DEPTH = 16
_MULTI_LABEL = re.compile(
    r"(?<![a-z0-9])(pos_weights?|bce(withlogits)?(loss)?|binary_cross_?entropy|multi[-_ ]?label)(?![a-z0-9])", re.I
)


class Checkpoint(NamedTuple):
    state_dicts: dict[str, Tensors]  # by path in the file: "" for the top level, else such as "state_dict."
    multi_label_key: str | None  # an entry, such as a pos_weight, that suggests a sigmoid output
    has_module: bool = False  # whether a whole torch.nn.Module was pickled


def is_checkpoint(path: object) -> bool:
    return isinstance(path, str | os.PathLike) and os.fspath(path).lower().endswith(_SUFFIXES)


def read_checkpoint(path: FilePath) -> Checkpoint:
    content = read_file(path, MAX_MESSAGE_BYTES)
    with prefix_errors(os.fspath(path)):
        if content.startswith(b"PK\x03\x04") and content[8:9] != b"{":
            return _collect_entries(load_archive(content))
        if (content.startswith(b"\x80") and _LEGACY_MAGIC in content[:32]) or content[257:262] == b"ustar":
            raise CaffeLabError(
                "The file has the legacy format from before PyTorch 1.6 (or _use_new_zipfile_serialization=False), "
                "which PyTorch does not read safely. If you trust its source, convert it with "
                f'torch.save(torch.load({os.fspath(path)!r}, map_location="cpu", weights_only=False), "converted.pth").'
            )
        tensors = _parse_safetensors(content)
    return Checkpoint({"": tensors}, next(filter(_MULTI_LABEL.search, tensors), None))


def _parse_safetensors(content: bytes) -> Tensors:
    from safetensors import SafetensorError, deserialize

    try:
        entries = deserialize(content)
    except SafetensorError as error:
        raise CaffeLabError(f"The file is damaged, or is no checkpoint ({error}). Get or save it again.") from None
    tensors = {}
    for key, entry in sorted(entries, key=lambda pair: pair[0]):
        if entry["dtype"] in _DTYPES:
            values = np.frombuffer(entry["data"], _DTYPES[entry["dtype"]])
            if entry["dtype"] == "BF16":  # NumPy lacks bfloat16, which is the upper half of a float32.
                values = (values.astype(np.uint32) << 16).view(np.float32)
            tensors[key] = values.reshape(entry["shape"])
    return tensors


def _collect_entries(root: object) -> Checkpoint:
    import torch

    state_dicts: dict[str, Tensors] = {}
    multi_label_key, has_module = None, False
    for path, key, value in _walk_entries(root):
        has_module |= key == "_modules" and bool(value)
        if multi_label_key is None and _suggests_multi_label(key, value):
            multi_label_key = path + key
        is_dense = torch.is_tensor(value) and value.layout == torch.strided and not (value.is_meta or value.is_nested)
        if is_dense and value.is_floating_point():
            tensor = value if value.dtype == torch.float64 else value.float()
            state_dicts.setdefault(path, {})[key] = tensor.numpy(force=True)
    return Checkpoint(state_dicts, multi_label_key, has_module)


def _walk_entries(root: object) -> Iterator[tuple[str, str, Any]]:
    """Yield each entry's container path, key and value, breadth first. Each container is visited once."""
    pending, visited = deque([("", root, 0)]), set()
    while pending:
        path, container, depth = pending.popleft()
        container = container.state if isinstance(container, Placeholder) else container
        if isinstance(container, Mapping | list | tuple) and id(container) not in visited and depth < _MAX_DEPTH:
            visited.add(id(container))
            for key, value in container.items() if isinstance(container, Mapping) else enumerate(container):
                yield path, str(key), value
                pending.append((f"{path}{key}.", value, depth + 1))


def _suggests_multi_label(key: str, value: object) -> bool:
    """Whether an entry names or configures a binary cross-entropy loss."""
    if value is None or value is False:
        return False
    description = value if isinstance(value, str) and len(value) < 100 and "/" not in value else type(value).__name__
    return bool(_MULTI_LABEL.search(f"{key} {description}"))
