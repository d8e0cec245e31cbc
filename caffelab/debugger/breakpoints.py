"""The conditions that stop a run."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from ..arrays import Array
from ..errors import prefix_errors
from ..graph.graph import Graph
from ..graph.node import Node, Value
from ..runtime.runtime import Runtime
from .execution import get_position_after
from .masks import holds_mask

Condition = Callable[[str, Array], object]
CONDITION_LOCATION = "the condition of break_when"  # in errors


@dataclass
class Breakpoints:
    layers: frozenset[tuple[int, bool]] = frozenset()  # each layer's index, and whether it is for backward
    on_nan: bool = False
    condition: Condition | None = None

    @property
    def inspects_values(self) -> bool:
        return self.on_nan or self.condition is not None

    def find_next_check(self, graph: Graph, position: int, end: int) -> int:
        """Return the first position after `position` at which a breakpoint can trigger, or `end` if that is earlier."""
        if self.inspects_values:
            return position + 1
        candidates = (get_position_after(graph, index, backward) for index, backward in self.layers)
        return min([end, *(candidate for candidate in candidates if candidate > position)])

    def get_stop_reason(self, runtime: Runtime, node: Node, backward: bool) -> str:
        """Return why the run stops after this step of `node`, or "" if it continues."""
        for description, array, top in _iterate_step_results(runtime, node, backward) if self.inspects_values else ():
            indices = np.argwhere(~np.isfinite(array)) if self.on_nan else np.empty(0)
            if len(indices) and not (top and holds_mask(runtime, top)):
                first = tuple(indices[0].tolist())
                return (
                    f"{node.name!r} is the first layer with a value that is not finite: {description} has "
                    f"{len(indices):,}, and the first is {array[first]} at {list(first)}."
                )
            with prefix_errors(node.source_location), prefix_errors(CONDITION_LOCATION):
                if self.condition and np.any(self.condition(node.name, array)):  # type: ignore[call-overload]
                    return f"The condition holds at {node.name!r}, for {description}."
        if (node.index, backward) in self.layers:
            return f"Stopped at the breakpoint after {node.name!r} ran {'backward' if backward else 'forward'}."
        return ""

    def remap_layers(self, new_indices: dict[int, int]) -> None:
        """Keep each breakpoint on its layer after an edit, and drop those of removed layers."""
        self.layers = frozenset(
            (new_indices[index], backward) for index, backward in self.layers if index in new_indices
        )


def _iterate_step_results(runtime: Runtime, node: Node, backward: bool) -> Iterator[tuple[str, Array, Value | None]]:
    """Yield a description of each result, its array, and its value if it is a top."""
    if not backward:
        yield from ((f"its top {top.name!r}", runtime.get_data(top), top) for top in node.tops)
        return
    yield from ((f"the diff of {bottom.name!r}", runtime.get_diff(bottom), None) for bottom in node.bottoms)
    for slot, parameter in zip(node.slots, node.parameters or []):
        yield f"the diff of its {parameter.name}", runtime.get_array(runtime.view.param_diffs[slot]), None
