"""Differences between states, by which the stepper undoes a step in time that does not depend on the net's size."""

from collections.abc import Hashable
from itertools import compress, repeat
from operator import is_not
from typing import Any

from ..graph.span import Span
from .state import State

_MISSING = object()


class _StateDelta:
    """Earlier values of some of a state's fields and container entries, by field name."""

    def __init__(self) -> None:
        self.fields: dict[str, Any] = {}
        self.entries: dict[str, dict[Any, Any]] = {}  # of dictionaries and lists; _MISSING for an absent key
        self.memberships: dict[str, dict[Hashable, bool]] = {}  # of sets

    def revert(self, state: State) -> None:
        vars(state).update(self.fields)
        for name, memberships in self.memberships.items():
            members = getattr(state, name)
            members.difference_update(memberships)
            members.update(compress(memberships, memberships.values()))
        for name, entries in self.entries.items():
            container = getattr(state, name)
            for key, value in entries.items():
                if value is _MISSING:
                    container.pop(key, None)
                else:
                    container[key] = value


class Checkpoint:
    """Undoes a sequence of mutations, and returns to the position `progress`.

    A backward pass of built-in layers changes only its span's entries, so only those are saved. Any other mutation
    needs a copy of the whole state, which `finish_recording` reduces to the entries that changed.
    """

    def __init__(self, progress: int) -> None:
        self.progress = progress
        self._deltas: list[_StateDelta] = []
        self._earlier_state: State | None = None

    def record_before_mutation(self, state: State, backward_span: Span | None) -> None:
        """Save what a backward pass over `backward_span` can change in `state`, or without a span, all of it."""
        state.materialize()
        if self._earlier_state is None and backward_span:
            self._deltas.append(_save_backward_entries(state, backward_span))
        elif self._earlier_state is None:
            self._earlier_state = state.copy()

    def finish_recording(self, state: State) -> None:
        state.materialize()
        if self._earlier_state is not None:
            self._deltas.append(_compare_states(self._earlier_state, state))
            self._earlier_state = None

    def revert(self, state: State) -> None:
        """Change the state after the mutations into the one before them, in place."""
        state.materialize()
        for delta in reversed(self._deltas):
            delta.revert(state)
        state.progress = self.progress


def _save_backward_entries(state: State, span: Span) -> _StateDelta:
    delta, values = _StateDelta(), span.incoming + span.produced
    delta.entries = {
        "diff": {value: state.diff[value] for value in values},
        "partial_gradients": {value: state.partial_gradients.get(value, _MISSING) for value in values},
        "visible_diff": {name: state.visible_diff[name] for name in span.first_versions},
        "param_diffs": {slot: state.param_diffs[slot] for node in span.nodes for slot in node.slots},
    }
    delta.memberships = {
        "written_diff": {value: value in state.written_diff for value in values},
        "transient_diffs": {value: value in state.transient_diffs for value in values},
    }
    return delta


def _compare_states(earlier: State, later: State) -> _StateDelta:
    delta = _StateDelta()
    for name, old in vars(earlier).items():
        new = getattr(later, name)
        if isinstance(old, set):
            if old != new:
                delta.memberships[name] = dict.fromkeys(old - new, True) | dict.fromkeys(new - old, False)
        elif isinstance(old, dict):
            if entries := _get_changed_entries(old, new):
                delta.entries[name] = entries
        elif isinstance(old, list) and len(old) == len(new):
            if indices := list(compress(range(len(old)), map(is_not, old, new))):
                delta.entries[name] = {index: old[index] for index in indices}
        elif old is not new:
            delta.fields[name] = old
    return delta


def _get_changed_entries(old: dict[Any, Any], new: dict[Any, Any]) -> dict[Any, Any]:
    """Return the entries of `old` that `new` lacks or has replaced, and _MISSING for those that it has added."""
    if list(old) == list(new):  # The usual case, which needs no lookups.
        return {key: old[key] for key in compress(old, map(is_not, old.values(), new.values()))}
    changed_keys = compress(old, map(is_not, old.values(), map(dict.get, repeat(new), old, repeat(_MISSING))))
    return {key: old[key] for key in changed_keys} | dict.fromkeys(new.keys() - old.keys(), _MISSING)
