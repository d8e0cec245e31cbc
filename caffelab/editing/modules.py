"""Keeps an imported model's structure true through edits: `scope`, `output_of` and the declared outputs."""

from collections.abc import Collection, Sequence

from ..formats.schema import Message
from ..layer_types.base import require
from .bypassing import replace_names


def is_within(scope: str, path: str) -> bool:
    """Return whether the dotted `scope` is the module `path` or one of its submodules."""
    return scope == path or scope.startswith(f"{path}.")


def adopt_scope(spec: Message, source: Message, after: str | int, takes_over: bool) -> None:
    """Put the new layer `spec` beside `source`, which the user named `after`, in the module hierarchy.

    With `takes_over`, the consumers of `source` read `spec`, so it now computes the results of the modules it is in.
    """
    if not spec.HasField("scope"):
        # A layer that is a module of its own, or a module that is named as a whole, gets a sibling.
        path = after if isinstance(after, str) and after in source.output_of else source.name
        if scope := path.rpartition(".")[0] if is_within(source.scope, path) else source.scope:
            spec.scope = scope
    if takes_over:
        spec.output_of.extend(path for path in source.output_of if is_within(spec.scope, path))
        source.output_of[:] = [path for path in source.output_of if path not in spec.output_of]


def transfer_module_outputs(removed: Message, earlier_layers: Sequence[Message], blob: str) -> None:
    """Make the producer of `blob`, which replaces the layer `removed`, the result of the modules that contain both."""
    producer = next((spec for spec in reversed(earlier_layers) if blob in spec.top), None)
    if producer is not None and producer.top[0] == blob:
        producer.output_of.extend(
            path for path in removed.output_of if is_within(producer.scope, path) and path not in producer.output_of
        )


def rename_outputs(net: Message, old_names: Collection[str], new_name: str | None) -> None:
    """Replace the declared outputs in `old_names` by `new_name`, or with None, remove them."""
    net.output[:] = dict.fromkeys(filter(None, replace_names(net.output, old_names, new_name or "")))


def list_module_layers(layers: Sequence[Message], last_index: int, path: str) -> list[int]:
    """Return the indices of the layers in the module `path` that the one at `last_index` depends on, and that one.

    If the module is called several times, they are those of the last call.
    """
    indices, needed = [last_index], set(layers[last_index].bottom)
    for index in reversed(range(last_index)):
        spec = layers[index]
        if needed.intersection(spec.top) and is_within(spec.scope, path) and path not in spec.output_of:
            indices.append(index)
            needed.update(spec.bottom)
    return indices[::-1]


def find_module_input(layers: Sequence[Message], indices: Sequence[int], path: str) -> str:
    """Return the first blob that the layers at `indices` read from outside the module `path`, except for weights."""
    specs = [layers[index] for index in indices]
    excluded = {top for spec in specs for top in spec.top if top not in spec.bottom}
    excluded.update(top for spec in layers if not spec.bottom and not spec.input_param.shape for top in spec.top)
    inputs = [bottom for spec in specs for bottom in spec.bottom if bottom not in excluded]
    require(inputs, f"The module {path!r} reads no blob that could replace its result.")
    return inputs[0]
