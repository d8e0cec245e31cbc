"""The names of an imported net's layers and blobs."""

from collections import Counter
from collections.abc import Iterable

from .builder import NetBuilder
from .operands import LayerRecord, Tensor, Weight


class _NameAllocator:
    """Gives out names that differ from one another and from `reserved`, by numbering the repeats."""

    def __init__(self, reserved: Iterable[str]) -> None:
        self._taken, self._counts = set(reserved), Counter[str]()

    def allocate_name(self, stem: str) -> str:
        name = stem
        while name in self._taken:
            self._counts[stem] += 1
            name = f"{stem}_{self._counts[stem]}"
        self._taken.add(name)
        return name


def assign_names(builder: NetBuilder) -> tuple[dict[LayerRecord, str], dict[Tensor, str]]:
    """Return the name of each layer, and of each top. Each output must be a different tensor."""
    blob_names = {tensor: name for name, tensor in (*builder.outputs, *builder.inputs.items()) if name}
    layer_names = _assign_source_names(builder, {name: tensor for tensor, name in blob_names.items()})
    scope_types: dict[str, set[str]] = {}
    for record in builder.layers:
        scope_types.setdefault(record.scope, set()).add(record.type)
    # A module that is one layer keeps its path, with a number, when it is called again.
    layer_modules = {
        name for record, name in layer_names.items() if name == record.scope and len(scope_types[name]) == 1
    }
    module_paths = (path for record in builder.layers for top in record.tops for path in top.module_paths)
    allocator = _NameAllocator(
        [*layer_names.values(), *blob_names.values(), *module_paths, *scope_types, *_list_ancestors(scope_types)]
    )
    for record in builder.layers:
        if record not in layer_names:
            prefix = record.source_name or record.scope
            is_repeated_call = record.scope in layer_modules and not record.source_name
            stem = prefix if is_repeated_call else f"{prefix}.{record.operation}" if prefix else record.operation
            layer_names[record] = allocator.allocate_name(stem)
        for index, top in enumerate(record.tops):
            if top not in blob_names:
                name = layer_names[record]
                blob_names[top] = allocator.allocate_name(f"{name}:{index}") if index else name
    return layer_names, blob_names


def _assign_source_names(builder: NetBuilder, named_blobs: dict[str, Tensor]) -> dict[LayerRecord, str]:
    """Name the layers that stand for something in the source: an input, a module, a stored tensor or a node."""
    parent_scopes = _list_ancestors({record.scope for record in builder.layers})
    last_records = {record.source_name: record for record in builder.layers}
    candidates = [(tensor.producer, name) for name, tensor in builder.inputs.items()]
    candidates += [
        (record, record.scope)
        for record in builder.layers
        if record.tops and record.scope in record.tops[0].module_paths and record.scope not in parent_scopes
    ]
    candidates += [
        (record, weight.key)
        for record in builder.layers
        for weight in record.weights
        if not record.bottoms and isinstance(weight, Weight)
    ]
    candidates += [(record, name) for name, record in last_records.items() if name]
    names: dict[LayerRecord, str] = {}
    taken: set[str] = set()
    for record, name in candidates:
        # A top has its layer's name, which therefore cannot be that of another layer's blob.
        is_free = name not in taken and (name not in named_blobs or record.tops[:1] == [named_blobs[name]])
        if record not in names and is_free:
            names[record] = name
            taken.add(name)
    return names


def _list_ancestors(paths: Iterable[str]) -> set[str]:
    ancestors: set[str] = set()
    for path in paths:
        while (path := path.rpartition(".")[0]) and path not in ancestors:
            ancestors.add(path)
    return ancestors
