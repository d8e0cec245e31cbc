"""Comparison of a net before and after its edits."""

import copy
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..arrays import Array, Shape, format_shape, is_valid_index
from ..debugger.stepper import Stepper
from ..errors import CaffeLabError
from ..graph.node import Value
from ..net.net import Net
from ..net.summary import count_multiply_adds, count_parameters
from ..runtime.lazy_tensors import UNSHAPED
from .features.scores import compute_softmax, has_logits
from .formatting import format_number
from .report import Report

_MAX_LISTED_SHAPES = 8


class ClassChange(NamedTuple):
    index: int  # type: ignore[assignment]
    name: str
    before: float | None  # None if the net has no such class
    after: float | None


@dataclass(repr=False)
class Changes(Report):
    """Two versions of a net, both of which have run on the current input."""

    before: Net
    after: Net

    @property
    def shapes(self) -> dict[str, tuple[Shape | None, Shape | None]]:
        """The (before, after) shapes of each blob whose shape differs. None marks a blob that a net lacks."""
        old, new = ({name: blob.shape for name, blob in net.blobs.items()} for net in (self.before, self.after))
        return {name: (old.get(name), new.get(name)) for name in new | old if old.get(name) != new.get(name)}

    @property
    def parameters(self) -> tuple[int, int]:
        """The parameter counts before and after."""
        return count_parameters(self.before.runtime.view), count_parameters(self.after.runtime.view)

    @property
    def multiply_adds(self) -> tuple[int, int]:
        """The multiply-adds of one forward pass, before and after."""
        return self._multiply_adds_before, sum(count_multiply_adds(self.after.runtime.view))

    @cached_property
    def _multiply_adds_before(self) -> int:
        return sum(count_multiply_adds(self.before.runtime.view))

    def classes(self, count: int = 5, sample: int = 0) -> list[ClassChange]:
        """Return `count` top classes of the two nets for batch index `sample`, by descending current score."""
        old, new = (_get_class_scores(net, sample) for net in (self.before, self.after))
        tops = [np.argsort(-scores, kind="stable")[:count].tolist() for scores in (new, old)]
        indices = list(dict.fromkeys(index for rank in range(count) for top in tops for index in top[rank : rank + 1]))
        labels = self.after.labels or []
        rows = [
            ClassChange(
                i,
                labels[i] if i < len(labels) else f"class {i}",
                *(float(s[i]) if i < len(s) else None for s in (old, new)),
            )
            for i in indices[:count]
        ]
        return sorted(rows, key=lambda row: np.inf if row.after is None else -row.after)

    def values(self, layer: str | int) -> tuple[Array | None, Array | None]:
        """Return the first top of `layer` before and after. For a new layer, the first is the top that now feeds it."""
        node = self.after.graph.get_node(layer)
        previous = self.before.graph.nodes_by_key.get(node.key)
        if previous is None and node.bottoms:
            previous = self.before.graph.nodes_by_key.get(node.bottoms[0].producer.key)
        return _get_first_data(self.before, previous.tops if previous else []), _get_first_data(self.after, node.tops)

    def difference(self, layer: str | int) -> Array:
        """Return the first top of `layer` after the edits minus the same top before them."""
        before, after = self.values(layer)
        if before is None or after is None or before.shape != after.shape:
            shapes = " and ".join(format_shape(None if array is None else array.shape) for array in (before, after))
            raise CaffeLabError(f"The tops of {layer!r} are {shapes}, so they have no difference. Use `values`.")
        return after - before

    def __str__(self) -> str:
        totals = {"Parameters": self.parameters, "Multiply-adds": self.multiply_adds}
        shapes = [f"{name}: {format_shape(old)} → {format_shape(new)}" for name, (old, new) in self.shapes.items()]
        omitted_count = len(shapes) - _MAX_LISTED_SHAPES
        return "\n".join(
            [
                *(f"{name}: {old:,} → {new:,}" for name, (old, new) in totals.items()),
                *(
                    f"{row.name.split(',')[0]}: {format_score(row.before)} → {format_score(row.after)}"
                    for row in self.classes()
                ),
                *shapes[:_MAX_LISTED_SHAPES],
                *[f"... and {omitted_count} more blobs changed shape"] * (omitted_count > 0),
            ]
        )

    def _repr_html_(self) -> None:  # type: ignore[override]
        """Return None, so that a notebook displays the text form."""


def changes(net: Net, steps: int | None = 1) -> Changes:
    """Compare a net with an earlier version of itself.

    Args:
        net: The edited net. It is not modified.
        steps: The number of edits to go back, or None for all that can be undone.

    Returns:
        The nets `before` and `after`, with their `shapes`, `parameters`, `multiply_adds`, `classes()`,
        `values(layer)` and `difference(layer)`.
    """
    if not isinstance(net, Net):
        raise CaffeLabError(f"changes takes a Net, not {type(net).__name__}.")
    return Changes(_copy_earlier_net(net, steps), copy.copy(net))


def _copy_earlier_net(net: Net, steps: int | None) -> Net:
    count = len(net.history)
    if steps is not None and not is_valid_index(steps, count + 1):
        raise CaffeLabError(f"The history has {count} edits, so it cannot go back by steps={steps!r}.")
    net_copy, steps = copy.copy(net), count if steps is None else steps
    if steps == 1 and (start := net.editor.get_gesture_snapshot()):
        net_copy.runtime.reset_to(start)
    elif steps:
        net_copy.editor.roll_back(steps)
    return net_copy


class ChangeTracker:
    """Caches the earlier net while only the latest edit changes, as it does during a slider drag."""

    def __init__(self, net: Net) -> None:
        self._net, self._changes = net, Changes(net, net)
        self._cache_key: object = None

    def get_changes(self, all_edits: bool) -> Changes:
        """Return the changes made by the latest edit, or by all of them."""
        editor = self._net.editor
        done = editor.history.undo_stack
        if not done:
            self._changes, self._cache_key = Changes(self._net, self._net), None
            return self._changes
        cache_key = (editor.epoch, len(editor.history.evicted_code), [] if all_edits else done[:-1])
        if self._cache_key != cache_key:
            before = _copy_earlier_net(self._net, None if all_edits else 1)
            self._changes, self._cache_key = Changes(before, self._net), cache_key
        return self._changes


def find_edited_layers(net: Net) -> dict[int, str]:
    """Return "edited" or "edited bypassed", by node index, for each layer that differs from the original net."""
    graph, history = net.runtime.graph, net.editor.history
    original = graph.original_definition.net.layer
    statuses = {value.producer.index: "edited" for value in net.runtime.view.patches}
    subjects = history.evicted_targets.union(*(step.edit_targets for step in history.undo_stack))
    keys = {key for _, key in subjects}
    for key in keys.union(key for key in graph.nodes_by_key if key >= len(original)).intersection(graph.nodes_by_key):
        node = graph.nodes_by_key[key]
        if key >= len(original) or ("param", key) in subjects or node.spec != original[key]:
            statuses[node.index] = "edited bypassed" if key in graph.bypassed else "edited"
    return statuses


def format_score(score: float | None) -> str:
    return "–" if score is None else f"{score:.3f}" if 0 <= score <= 1 else format_number(score)


def _get_first_data(net: Net, values: list[Value]) -> Array | None:
    tensor = net.runtime.view.data[values[0]] if values else UNSHAPED
    return None if tensor is UNSHAPED else net.runtime.get_array(tensor)


def _get_class_scores(net: Net, sample: int) -> Array:
    output = Stepper(net).score_output
    scores = _get_first_data(net, [output] if output else [])
    if scores is None or scores.ndim < 2 or not len(scores) or scores[0].size != scores.shape[1]:
        return np.empty(0)
    return (compute_softmax(scores) if has_logits(net) else scores)[min(sample, len(scores) - 1)].ravel()
