"""The identity layer that stands in for a bypassed layer, and the text from which the original is restored."""

from collections.abc import Collection, Sequence

from google.protobuf import text_format

from ..errors import CaffeLabError
from ..formats.schema import Message, new_message

IDENTITY_TYPE = "Power"  # With no settings, it is the identity in any Caffe, also in place.
_RETAINED_FIELDS = ("name", "top", "bottom", "include", "exclude", "loss_weight", "scope", "output_of")
# Starts the text of a layer whose identity reads the input of a whole module, and not the layer's own first bottom.
_MODULE_MARKER = "# module\n"


def parse_layer(text: str) -> Message:
    """Return the LayerParameter for `text`, which was formatted before its class may have changed."""
    try:
        return text_format.Parse(text, new_message("LayerParameter"))
    except text_format.ParseError as error:
        raise CaffeLabError(f"A layer's earlier settings are invalid for its current class: {error}") from None


def replace_by_identity(spec: Message, module_input: str | None) -> str:
    """Make `spec` the identity of `module_input`, or else of its first bottom. Return the text that restores it."""
    text = _MODULE_MARKER * bool(module_input) + text_format.MessageToString(spec)
    for field, _ in spec.ListFields():
        if field.name not in _RETAINED_FIELDS:
            spec.ClearField(field.name)
    spec.type = IDENTITY_TYPE
    spec.bottom[:] = [module_input or spec.bottom[0]]
    return text


def restore_layer(spec: Message, text: str) -> None:
    """Turn the identity `spec` back into the layer in `text`, with the names that later edits gave it."""
    original = parse_layer(text)
    original.name, original.top[0], original.output_of[:] = spec.name, spec.top[0], spec.output_of
    if not text.startswith(_MODULE_MARKER):
        original.bottom[0] = spec.bottom[0]
    spec.CopyFrom(original)


def replace_bypassed_spec(text: str, spec_text: str) -> str:
    """Return the text that restores `spec_text` in the way that `text` restores its layer."""
    return _MODULE_MARKER * text.startswith(_MODULE_MARKER) + spec_text


def rename_bypassed_bottoms(text: str, old_names: Collection[str], new_name: str) -> str:
    """Return `text` with `new_name` for each bottom in `old_names`."""
    spec = parse_layer(text)
    if not any(name in old_names for name in spec.bottom):
        return text
    spec.bottom[:] = replace_names(spec.bottom, old_names, new_name)
    return replace_bypassed_spec(text, text_format.MessageToString(spec))


def replace_names(names: Sequence[str], old_names: Collection[str], new_name: str) -> list[str]:
    return [new_name if name in old_names else name for name in names]
