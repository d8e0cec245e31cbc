"""Unique names for blocks, derived from the names of their layers."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import count, takewhile

from .block import Block, get_family, iterate_blocks

_TOKEN = re.compile(r"\d+|[^\W\d_]+|.", re.DOTALL)


def assign_names(blocks: list[Block]) -> None:
    """Name each group in the tree of `blocks`, unlike every other group and every layer outside it."""
    everything = list(iterate_blocks(blocks))
    layer_counts = Counter(block.name for block in everything if not block.children)
    stem_counts = Counter(stem for block in blocks for name in _list_member_names(block) for stem in _list_stems(name))
    candidates = {block: _list_candidates(block, stem_counts) for block in everything if block.block_type}
    taken: set[str] = set()
    suffix_numbers: dict[str, Iterator[int]] = {}

    def assign_name(block: Block, ambiguous: set[str]) -> None:
        for name in candidates[block]:
            is_layer_outside = name in layer_counts and layer_counts[name] > sum(n.name == name for n in block.nodes)
            if not (name in taken or name in ambiguous or is_layer_outside):
                break
        else:
            numbers = suffix_numbers.setdefault(stem := name, count(2))
            while name in taken or name in layer_counts:
                name = f"{stem} ({next(numbers)})"
        taken.add(name)
        block.name = name

    for block in candidates:
        if block.block_type == "module":
            assign_name(block, set())
    while level := [block for block in blocks if block.children]:
        groups = [block for block in level if block.block_type not in ("", "module")]
        counts = Counter(name for block in groups for name in set(candidates[block]))
        ambiguous = {name for name, total in counts.items() if total > 1}
        for block in groups:
            assign_name(block, ambiguous)
        blocks = [child for block in level for child in block.children]


def _list_candidates(block: Block, stem_counts: Counter[str]) -> list[str]:
    """Return names for `block`, the most concise first. `stem_counts` counts the `_list_stems` of the whole net."""
    if block.block_type == "module":
        return [block.name]
    names = _list_member_names(block) or [block.main_node.name]
    if len(names) == 1 and any(child.block_type == "module" for child in iterate_blocks(block.children)):
        names = _list_member_names(block, any_layer=True)  # That module has its name already.
    shared = _list_shared_tokens(names)
    following = ["".join(_TOKEN.findall(name)[len(shared) : len(shared) + 1]) for name in names]
    is_numbered = all(map(str.isdigit, following))
    is_ascending = is_numbered and following == sorted(following, key=lambda n: (len(n), n))
    span = f"{''.join(shared)}{following[0]}–{following[-1]}" if is_ascending else ""
    # A prefix ends before a separator or after a number, so never within a word or a number.
    ends_word = [not token.isalnum() for token in shared[1:]] + [not any(map(str.isalnum, following))]
    ends = [n + 1 for n, token in enumerate(shared) if token.isdigit() or (token.isalnum() and ends_word[n])]
    prefix = "".join(shared[: max(ends, default=0)])
    is_partial = stem_counts[prefix] > sum(prefix in _list_stems(name) for name in names)
    if names[1:] and (block.nodes[-1].scope or (is_numbered and (is_partial or not re.search(r"\d", prefix)))):
        prefix = ""  # It describes other layers too.
    join = block.children[-1].main_node
    join_name = join.name if block.block_type == "branches" and len(join.bottoms) >= block.repeat_count else ""
    return [*filter(None, (join_name, prefix, span)), _format_range(names[0], names[-1]) if names[1:] else names[0]]


def _format_range(first: str, last: str) -> str:
    """Return a name for the range from `first` to `last`, such as "Mixed_5b–5d", in which no prefix is repeated."""
    shared = re.sub(r"[^\W_]*$", "", "".join(_list_shared_tokens([first, last])))
    rest = last[len(shared) :] or last
    return f"{first}–{rest}" if shared and rest[:1].isdigit() else f"{first} – {rest if shared[-1:] == '.' else last}"


def _list_shared_tokens(names: list[str]) -> list[str]:
    """Return the words, numbers and separators with which all `names` begin."""
    columns = zip(*map(_TOKEN.findall, names))
    return [column[0] for column in takewhile(lambda column: len(set(column)) == 1, columns)]


def _list_stems(name: str) -> list[str]:
    """Return each prefix of `name` that a separator and a number follow."""
    return [name[: match.start()] for match in re.finditer(r"[\W_]\d", name)]


def _list_member_names(block: Block, any_layer: bool = False) -> list[str]:
    """Return the names of the outermost modules in `block`, and of its other layers: all, or those with filters."""
    if block.block_type == "module":
        return [block.name]
    if not block.children:
        return [block.name] if any_layer or get_family(block.main_node) == "convolution" else []
    return [name for child in block.children for name in _list_member_names(child, any_layer)]
