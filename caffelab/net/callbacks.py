"""pycaffe's callbacks before and after each layer of a pass."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Literal

from ..arrays import Array
from ..errors import CaffeLabError
from ..graph.span import Span

Callback = Callable[[int], object]
Direction = Literal["forward", "backward"]
Timing = Literal["before", "after"]
RunLayers = Callable[[int, int, dict[Any, Array]], None]  # Runtime.forward or Runtime.backward


class LayerCallbacks:
    """The callbacks of one net. `copy.copy` gives an independent list."""

    def __init__(self) -> None:
        self._entries: tuple[tuple[Timing, Direction, Callback], ...] = ()

    def add_callback(self, timing: Timing, direction: Direction, callback: Callback) -> None:
        if not callable(callback):
            raise CaffeLabError(f"A callback must be a function of the layer's index, not {callback!r:.60}.")
        self._entries += ((timing, direction, callback),)

    @contextmanager
    def suspend_callbacks(self) -> Iterator[None]:
        entries = self._entries
        try:
            self._entries = ()
            yield
        finally:
            self._entries = entries

    def run_span(self, run_layers: RunLayers, direction: Direction, span: Span, arrays: dict[Any, Array]) -> None:
        """Run `span` with one call of `run_layers`, or with one for each layer if `direction` has callbacks."""
        if not self._entries or not any(entry[1] == direction for entry in self._entries):
            run_layers(span.first, span.last, arrays)
            return
        for index in range(span.first, span.last + 1)[:: 1 if direction == "forward" else -1]:
            self._invoke_callbacks("before", direction, index)
            run_layers(index, index, arrays)
            self._invoke_callbacks("after", direction, index)
            arrays = {}

    def _invoke_callbacks(self, timing: Timing, direction: Direction, layer_index: int) -> None:
        for entry in self._entries:
            if entry[:2] == (timing, direction):
                entry[2](layer_index)
