"""A list of observers that does not keep them alive."""

import weakref
from collections.abc import Callable


class WeakObservers:
    """Bound methods, each held for as long as its object lives."""

    def __init__(self) -> None:
        self._entries: list[tuple[bool, weakref.WeakMethod[Callable[..., None]]]] = []

    def add_observer(self, method: Callable[..., None], is_deferred: bool = False) -> None:
        """Observers are called in the order of addition, the deferred ones after all the others."""
        self._entries = sorted([*self._entries, (is_deferred, weakref.WeakMethod(method))], key=lambda entry: entry[0])

    def call_observers(self, *arguments: object) -> None:
        """Call every observer, even after one has raised. Then raise the first exception."""
        self._entries = [entry for entry in self._entries if entry[1]()]
        first_error = None
        for _, reference in self._entries:
            if method := reference():
                try:
                    method(*arguments)
                except Exception as error:
                    first_error = first_error or error
        if first_error:
            raise first_error
