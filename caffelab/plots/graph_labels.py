"""The text in the boxes of a graph, shortened to fit them."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from itertools import accumulate

from ..analysis.folding.block import Block
from .text import estimate_text_width, format_label

NAME_SIZE, DETAIL_SIZE = 12.3, 11.0  # for width estimates, a little above the font sizes, since fonts differ
_MAX_NAME_LENGTH = 160
_WORD = re.compile(r"\d+|[^\W\d_]+|.")

Describe = Callable[[Block], list[str]]  # returns the descriptions of a block, the longest first


def get_relative_name(block: Block, module: str) -> str:
    """Return the name of `block` without the path of the `module` that is drawn around it."""
    name, parent = block.name, module.rpartition(".")[2]
    if module and name == module:
        return "result"  # A module's path names the layer that gives its result.
    if module and name.startswith(f"{module}_"):
        name = parent + name.removeprefix(module)
    elif module and name.startswith(f"{module}."):
        name = name.removeprefix(f"{module}.")
        if block.block_type and name[:1].isdigit() and not parent.isdigit():
            name = f"{parent}.{name}"  # A bare index says too little once the module's title has scrolled away.
    return format_label(name, _MAX_NAME_LENGTH)


def list_details(block: Block) -> list[str]:
    """Return the descriptions of `block`, the longest first."""
    count, repeat_count, block_type = len(block.nodes), block.repeat_count, format_label(block.block_type, 24)
    if not block_type:
        layer_type, suffix = format_label(block.main_node.type, 24), f" +{count - 1}" * (count > 1)
        return [layer_type + suffix, _abbreviate_type(layer_type) + suffix, suffix.strip()]
    if block_type == "branches":
        return [f"{repeat_count} branches", f"×{repeat_count}"]
    if block_type in ("module", "block") and repeat_count > 1:
        return [f"{repeat_count} blocks", f"×{repeat_count}"]
    if block_type in ("module", "sequence", "block") or (block_type, repeat_count) == ("dense block", 1):
        return [f"{count} layers", ""]
    suffix = f" ×{repeat_count}" * (repeat_count > 1)
    return [block_type + suffix, _abbreviate_type(block_type.removesuffix(" block")) + suffix, suffix.strip()]


def measure_box_width(block: Block, name: str, describe: Describe) -> float:
    """Return the width of a box that shows `name` and the longest description of `block`."""
    detail_width = estimate_text_width(describe(block)[0], DETAIL_SIZE)
    return estimate_text_width(name, NAME_SIZE) + detail_width + _get_padding(block) + 1


def count_words(names: Iterable[str]) -> Counter[str]:
    """Return the number of `names` that contain each word and number."""
    return Counter(word for name in names for word in set(_list_word_keys(_WORD.findall(name))))


def fit_label(
    block: Block, name: str, width: float, describe: Describe, word_counts: Mapping[str, int]
) -> tuple[str, str]:
    """Return the name and the description to draw in a box of `width`. The description is shortened first."""
    room, name_width = width - _get_padding(block), estimate_text_width(name, NAME_SIZE)
    details = describe(block)
    detail = next((d for d in details if estimate_text_width(d, DETAIL_SIZE) + name_width <= room), details[-1])
    room -= estimate_text_width(detail, DETAIL_SIZE) if detail else -6
    return elide_name(name, room, word_counts), detail


def shorten_names(names: list[str], max_width: float) -> list[str]:
    """Return `names`, each elided to `max_width` pixels so that it keeps what tells it from the others."""
    names = [format_label(name, _MAX_NAME_LENGTH) for name in names]
    word_counts = count_words(names)
    return [elide_name(name, max_width, word_counts) for name in names]


def elide_name(name: str, max_width: float, word_counts: Mapping[str, int]) -> str:
    """Return `name` within `max_width` pixels, with an ellipsis for the part that tells it from other names least.

    `word_counts` is the number of names that contain each word. A number is never split.
    """
    if estimate_text_width(name, NAME_SIZE) <= max_width:
        return name
    pieces, costs, is_word_start = [], [], []
    words = _WORD.findall(name)
    for position, (word, key) in enumerate(zip(words, _list_word_keys(words))):
        weight = (1 + 2 * word.isdigit() + (position == len(words) - 1)) * word.isalnum() / word_counts.get(key, 1)
        for offset, piece in enumerate([word] if word.isdigit() else word):
            pieces.append(piece)
            costs.append(len(piece) * (0.1 + weight) * (1 if offset < 3 else 0.5))
            is_word_start.append(not offset)
    widths = [0, *accumulate(estimate_text_width(piece, NAME_SIZE) for piece in pieces)]
    totals, is_boundary = [0, *accumulate(costs)], [*is_word_start, True]
    excess = min(widths[-1] + estimate_text_width("…", NAME_SIZE) - max_width, widths[-1])
    options, stop = [], 0
    for start in range(len(pieces)):
        while stop < len(widths) and widths[stop] - widths[start] < excess:
            stop += 1
        if stop < len(widths):
            for end in (stop, is_boundary.index(True, stop)):
                cuts_off_number = pieces[end - 1].isalpha() and "".join(pieces[end : end + 1]).isdigit()
                penalty = 0.5 * (not is_boundary[start]) + 3 * (not is_boundary[end]) + cuts_off_number
                options.append((totals[end] - totals[start] + penalty, start, end))
    _, start, end = min(options)
    return f"{''.join(pieces[:start])}…{''.join(pieces[end:])}"


def _list_word_keys(words: list[str]) -> list[str]:
    """Return the key by which each of `words` is counted. That of a number includes the word that it numbers."""
    return ["".join(words[max(n - 1, 0) : n + 1]) if word.isdigit() else word for n, word in enumerate(words)]


def _abbreviate_type(layer_type: str) -> str:
    """Return `layer_type` with the customary abbreviations, as in "Deconv" and "BatchNorm"."""
    return re.sub(r"(?<=[Cc]onv)olution|(?<=Norm)alization|(?<=Pool)ing", "", layer_type)


def _get_padding(block: Block) -> int:
    return 31 if block.children else 20
