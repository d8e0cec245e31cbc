"""A dictionary in which a pass replaces all its results in constant time."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NoReturn


def _raise_key_error(key: object) -> NoReturn:
    raise KeyError(key)


class LazyDict[Key, Item](dict[Key, Item]):
    """A dictionary whose deferred entries are looked up on demand. An assignment overrides a deferred entry.

    Iterating it looks up all entries. Replacing entries changes their order.
    """

    __slots__ = ("deferred_keys", "lookup")

    def __init__(self, entries: Mapping[Key, Item] | None = None) -> None:
        super().__init__(entries or ())
        self.deferred_keys: Mapping[Key, object] = {}
        self.lookup: Callable[[Key], Item] = _raise_key_error

    def defer_entries(self, keys: Mapping[Key, object], lookup: Callable[[Key], Item]) -> None:
        """Replace the entry of each key in `keys` by `lookup(key)`, which must return the same object in each call.

        If `keys` is the same object as in the previous call, the time depends only on the number of assigned entries.
        """
        if keys is not self.deferred_keys:
            self._store_entries(keys)
        for key in dict.keys(self) & keys.keys():
            dict.__delitem__(self, key)
        self.deferred_keys, self.lookup = keys, lookup

    def get_assigned(self, keys: Mapping[Key, object] | None = None) -> dict[Key, Item]:
        """Return the entries that are not deferred, or only those of them whose keys are in `keys`."""
        return dict(dict.items(self)) if keys is None else {key: self[key] for key in dict.keys(self) & keys.keys()}

    def get_entry_or_placeholder(self, key: Key) -> Any:
        """Return the entry of `key` or, if that is deferred, its item in `deferred_keys`, which needs no lookup."""
        return dict.__getitem__(self, key) if dict.__contains__(self, key) else self.deferred_keys[key]

    def materialize(self) -> None:
        """Store all deferred entries, and release `lookup`."""
        self._store_entries({})
        self.deferred_keys, self.lookup = {}, _raise_key_error

    def _store_entries(self, skipped_keys: Mapping[Key, object]) -> None:
        lookup, is_stored = self.lookup, super().__contains__
        self.update({key: lookup(key) for key in self.deferred_keys if key not in skipped_keys and not is_stored(key)})

    def copy(self, keys: Mapping[Key, object] | None = None) -> "LazyDict[Key, Item]":
        """With `keys`, only their entries are valid in the copy, which then takes no time for the other entries."""
        other = LazyDict(self.get_assigned(keys))
        other.deferred_keys, other.lookup = self.deferred_keys, self.lookup
        return other

    def __missing__(self, key: Key) -> Item:
        if key not in self.deferred_keys:
            raise KeyError(key)
        return self.lookup(key)

    def __contains__(self, key: object) -> bool:
        return key in self.deferred_keys or super().__contains__(key)

    def get(self, key: Key, default: Any = None) -> Any:
        return self[key] if key in self else default

    def pop(self, key: Any, /, *default: Any) -> Any:
        if key in self.deferred_keys:
            self.materialize()
        return super().pop(key, *default)

    def __iter__(self) -> Iterator[Key]:
        return iter(self.keys())

    def __len__(self) -> int:
        return len(self.deferred_keys.keys() | super().keys()) if self.deferred_keys else super().__len__()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Mapping) and self.items() == other.items()

    def __ne__(self, other: object) -> bool:
        return not self == other

    def keys(self) -> Any:
        return dict.keys(self._get_all_entries())

    def values(self) -> Any:
        return dict.values(self._get_all_entries())

    def items(self) -> Any:
        return dict.items(self._get_all_entries())

    def _get_all_entries(self) -> dict[Key, Item]:
        """Readers hold no lock, so this must not change the dictionary."""
        if not self.deferred_keys:
            return self
        return {key: self[key] for key in self.deferred_keys} | dict(super().items())
