"""Matching a dataset's class names to a net's classes."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np

from ...arrays import Array, is_valid_index
from ...errors import CaffeLabError

NO_MATCH = -1
ClassMap = Mapping[str, int | str]
_SYNSET_ID = r"n\d{8}"  # WordNet's, which name ImageNet's directories
_IMAGENET_CLASS_COUNT = 1000


class ClassMatch(NamedTuple):
    indices: Array  # the net's class for each of the dataset's, or NO_MATCH
    assumption: str  # how they were matched, if not by name
    mismatch: str  # the classes without a match, and the fix


def match_classes(
    names: Sequence[str], labels: Sequence[str] | None, class_count: int, class_map: ClassMap | None = None
) -> ClassMatch:
    """Match the dataset's `names` to the `labels` of a net's `class_count` classes. `class_map` takes precedence."""
    find_label = _create_label_finder([] if labels is None else list(map(str, labels))[:class_count])
    indices, assumption = [find_label(name) for name in names], ""
    if class_count == _IMAGENET_CLASS_COUNT and NO_MATCH in indices and (synsets := _find_synset_indices(names)):
        indices, assumption = synsets, "The class names are read as ImageNet's WordNet IDs."
    elif names and set(indices) == {NO_MATCH} and not class_map:
        if all(re.fullmatch("[0-9]{1,9}", name) and int(name) < class_count for name in names):
            indices, assumption = list(map(int, names)), "The class names are read as the net's class indices."
        elif labels is None and len(names) == class_count:
            indices = list(range(class_count))
            assumption = "The net has no labels, so its classes are assumed to be the dataset's, in sorted order."
    for name, target in (class_map or {}).items():
        index = find_label(target) if isinstance(target, str) else target
        if str(name) not in names:
            raise CaffeLabError(f"class_map names {name!r}, but the dataset's classes are {_list_names(names)}.")
        if not is_valid_index(index, class_count):
            raise CaffeLabError(
                f"class_map[{name!r}] must be the label of one class or an index below {class_count}, got {target!r}."
            )
        indices[names.index(str(name))] = int(index)
    unmatched = [name for name, index in zip(names, indices) if index == NO_MATCH]
    mismatch = (
        f"Not scored: {len(unmatched):,} of the dataset's {len(names):,} classes ({_list_names(unmatched)}) match no "
        f"single label of the net's {class_count:,} classes. Give class_map, set net.labels, or fine-tune the net."
    )
    return ClassMatch(np.array(indices, int), assumption, mismatch if unmatched else "")


def _create_label_finder(labels: list[str]) -> Callable[[str], int]:
    """Return a function that looks a name up: among the labels and then their synonyms, first as it is."""
    get_keys: list[Callable[[str], Iterable[str]]] = [
        lambda label: [label],
        _split_synonyms,
        lambda label: [_normalize_name(label)],
        lambda label: set(map(_normalize_name, _split_synonyms(label))),
    ]
    tables: list[dict[str, list[int]]] = [defaultdict(list) for _ in get_keys]
    for table, get_label_keys in zip(tables, get_keys):
        for index, label in enumerate(labels):
            for key in get_label_keys(label):
                table[key].append(index)

    def find_label(name: str) -> int:
        keys = (name, name, _normalize_name(name), _normalize_name(name))
        matches = next(filter(None, (table.get(key) for table, key in zip(tables, keys))), [])
        return matches[0] if len(matches) == 1 else NO_MATCH

    return find_label


def _split_synonyms(label: str) -> set[str]:
    return {part.strip() for part in re.split(f",|(?<=^{_SYNSET_ID})", label)} - {""}


def _normalize_name(name: str) -> str:
    return " ".join(re.sub(r"_|(?<=\w)-", " ", unicodedata.normalize("NFC", name)).casefold().split())


def _find_synset_indices(names: Sequence[str]) -> list[int]:
    """Return the ImageNet index of each name, or nothing unless they all start with a WordNet ID."""
    if not all(re.match(_SYNSET_ID, name) for name in names):
        return []
    if find_spec("timm"):
        from timm.data import ImageNetInfo

        indices = {synset: index for index, synset in enumerate(ImageNetInfo().label_names())}
        return [indices.get(name[:9], NO_MATCH) for name in names]
    return list(range(len(names))) if len(names) == _IMAGENET_CLASS_COUNT else []


def _list_names(names: Sequence[str]) -> str:
    return ", ".join(f"{name!r:.40}" for name in names[:4]) + ", …" * (len(names) > 4)
