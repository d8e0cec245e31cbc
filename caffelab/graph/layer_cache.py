"""Caches what a built-in layer derives from its settings. An edit or a reload keeps most layer objects."""

from collections.abc import Callable
from weakref import WeakKeyDictionary

from ..layer_types.base import ArrayLayer
from .layer_classes import runs_user_code


class LayerCache[T]:
    """The latest result for each layer object. A result must not refer to its layer, and nobody may modify it."""

    def __init__(self) -> None:
        self._entries: WeakKeyDictionary[ArrayLayer, tuple[object, T]] = WeakKeyDictionary()

    def get_or_compute(self, layer: ArrayLayer, key: object, compute: Callable[[], T]) -> T:
        """Return `compute()`, which may depend only on `key` and on the settings of `layer`.

        It is called each time for a user's layer, which may have state, and for a layer without bottoms, which may
        read files.
        """
        if (entry := self._entries.get(layer)) is None or entry[0] != key:
            entry = (key, compute())
            if layer.spec.bottom and not runs_user_code(layer):
                self._entries[layer] = entry
        return entry[1]
