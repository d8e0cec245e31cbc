"""Nested arguments and results: tuples, lists, dictionaries and dataclasses, with tensors as leaves."""

import copy
import dataclasses
from collections.abc import Callable, Iterable
from typing import Any

KeyPath = tuple[str | int, ...]
LeafType = type | tuple[type, ...]


def map_leaves(tree: Any, leaf_type: LeafType, function: Callable[[KeyPath, Any], Any], path: KeyPath = ()) -> Any:
    """Return a copy of `tree` in which each instance of `leaf_type` is replaced by `function(path, leaf)`."""
    if isinstance(tree, leaf_type):
        return function(path, tree)
    if isinstance(tree, dict):
        mapping = dict(tree) if type(tree).__name__ == "immutable_dict" else copy.copy(tree)
        for key, item in tree.items():
            mapping[key] = map_leaves(item, leaf_type, function, (*path, str(key)))
        return mapping
    if isinstance(tree, tuple | list):
        keys = getattr(tree, "_fields", None) or getattr(tree, "__match_args__", None) or range(len(tree))
        items = [map_leaves(item, leaf_type, function, (*path, key)) for key, item in zip(keys, tree)]
        return tree._make(items) if hasattr(tree, "_make") else type(tree)(items)
    if dataclasses.is_dataclass(tree) and not isinstance(tree, type):
        instance = copy.copy(tree)
        for name, item in ((field.name, getattr(tree, field.name, None)) for field in dataclasses.fields(tree)):
            object.__setattr__(instance, name, map_leaves(item, leaf_type, function, (*path, name)))
        return instance
    return tree


def list_leaves_with_paths(tree: Any, leaf_type: LeafType) -> list[tuple[KeyPath, Any]]:
    leaves = []

    def append_leaf(path: KeyPath, leaf: Any) -> Any:
        leaves.append((path, leaf))
        return leaf

    map_leaves(tree, leaf_type, append_leaf)
    return leaves


def list_leaves(tree: Any, leaf_type: LeafType) -> list[Any]:
    return [leaf for _, leaf in list_leaves_with_paths(tree, leaf_type)]


def replace_leaves(tree: Any, leaf_type: LeafType, replacements: Iterable[Any]) -> Any:
    """Return a copy of `tree` with `replacements` in place of its instances of `leaf_type`, in order."""
    iterator = iter(replacements)
    return map_leaves(tree, leaf_type, lambda path, leaf: next(iterator))


class Template:
    """A tree without its leaves."""

    class _Slot:
        pass

    def __init__(self, tree: Any, leaf_type: LeafType) -> None:
        self._tree = map_leaves(tree, leaf_type, lambda path, leaf: self._Slot())
        self.paths = [path for path, _ in list_leaves_with_paths(self._tree, self._Slot)]

    def fill(self, leaves: Iterable[Any]) -> Any:
        return replace_leaves(self._tree, self._Slot, leaves)
