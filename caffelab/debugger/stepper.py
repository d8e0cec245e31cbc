"""Stepper: the facade over stepwise execution, breakpoints, the class target and the cursor."""

import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, Literal

from ..arrays import Array, is_valid_index
from ..errors import CaffeLabError, get_error_locations
from ..graph.failures import find_failed_node
from ..graph.graph import Graph
from ..graph.node import Node, Value
from ..interrupts import defer_interrupts
from ..net.net import Net
from .breakpoints import CONDITION_LOCATION, Breakpoints, Condition
from .class_target import ClassTarget
from .execution import StepExecutor, get_node_before, get_position_after
from .observers import WeakObservers
from .selection import Cursor

_shared_steppers: "weakref.WeakKeyDictionary[Net, weakref.ref[Stepper]]" = weakref.WeakKeyDictionary()


class Stepper:
    """Runs `net` one layer at a time. Views observe it, and it does not depend on them.

    A net of N layers has 2N + 1 positions: 0 before the first layer, N after forward, and 2N after backward.
    """

    def __init__(self, net: Net) -> None:
        if not isinstance(net, Net):
            raise CaffeLabError(f"Expected a Net, not {type(net).__name__}. Make one with Net(...) or zoo.load(...).")
        self.net = net
        self.cursor = Cursor()
        self.breakpoints = Breakpoints()
        self.failure: Exception | None = None  # what the latest move raised
        self.stopped = ""  # why a breakpoint ended the latest move, if one did
        self._failed_key = -1  # of `failed_node`
        self._indexed_graph = net.graph  # the graph that the layer indices of the cursor and the breakpoints refer to
        self._class_target = ClassTarget(net)
        self._executor = StepExecutor(net, self._class_target.create_seed_diffs)
        self._observers = WeakObservers()
        self._notified_metadata = self._get_metadata()

    @classmethod
    def get_shared(cls, source: "Net | Stepper") -> "Stepper":
        """Return the stepper that all views of the net `source` share, or `source` if it is a stepper."""
        if isinstance(source, Stepper):
            return source
        stepper = _shared_steppers[source]() if isinstance(source, Net) and source in _shared_steppers else None
        if stepper is None:
            stepper = cls(source)
            _shared_steppers[source] = weakref.ref(stepper)
        return stepper

    # Execution

    @property
    def graph(self) -> Graph:
        """The current graph. Unlike `net.graph`, it does not reload layer classes, so it cannot raise."""
        return self.net.runtime.graph

    @property
    def layer_count(self) -> int:
        return len(self.graph.nodes)

    @property
    def position(self) -> int:
        """The number of steps that have run, from 0 to twice the number of layers."""
        return self._executor.position

    @property
    def node(self) -> Node | None:
        """The node that ran last, or None at position 0."""
        return get_node_before(self.graph, self.position) if self.position else None

    @property
    def layer(self) -> str | None:
        """The name of the layer that ran last, or None at position 0."""
        return self.node.name if self.node else None

    @property
    def direction(self) -> Literal["forward", "backward"]:
        """The direction of the step that ran last."""
        return "backward" if self.position > self.layer_count else "forward"

    @property
    def is_outdated(self) -> bool:
        """Whether an input, blob or parameter was written after the layers that depend on it ran."""
        return min(self.net.runtime.view.stale, default=self.layer_count) < min(self.position, self.layer_count)

    @property
    def failed_node(self) -> Node | None:
        """The node that raised `failure`, or at which the `break_when` condition did. None if no layer caused it."""
        return self.graph.nodes_by_key.get(self._failed_key) if self.failure else None

    def has_run(self, node: Node, backward: bool = False) -> bool:
        """Return whether the forward or `backward` step of `node` has run."""
        return self.position >= get_position_after(self.graph, node.index, backward)

    def forward(self) -> None:
        """Run the next layer. During backward, undo the last step; after the last layer, continue from the cursor."""
        self.sync_with_net()
        if self.position == self.layer_count:
            self.go_to((self.cursor.layer + 1) % self.layer_count + 1)
        else:
            self.go_to(self.position + (1 if self.direction == "forward" else -1))

    def backward(self) -> None:
        """Run the next layer's backward step, after completing forward if necessary."""
        self.sync_with_net()
        self.go_to(min(max(self.position, self.layer_count) + 1, 2 * self.layer_count))

    def undo(self) -> None:
        """Revert the last step."""
        self.sync_with_net()
        self.go_to(max(self.position - 1, 0))

    def reset(self) -> None:
        """Return to position 0."""
        self.go_to(0)

    def run_to(self, layer: str | int, backward: bool = False) -> None:
        """Run through the forward or `backward` step of `layer`, a name or an index, or to an earlier breakpoint."""
        self.go_to(get_position_after(self.graph, self.graph.get_node(layer).index, backward), stop_at_breakpoints=True)

    def run(self, steps: int | None = None) -> None:
        """Run to a breakpoint or the end of this direction, for at most `steps`. At the end, restart that direction."""
        self.sync_with_net()
        position, layer_count = self.position, self.layer_count
        if position and position % layer_count == 0 and not self.failure:
            self.go_to(position := position - layer_count)
        end = min(position // layer_count + 1, 2) * layer_count
        self.go_to(end if steps is None else min(position + steps, end), stop_at_breakpoints=True)

    def rerun(self, position: int | None = None) -> None:
        """Run from the first layer to `position`, by default the current one, with the current inputs and weights."""
        with self._track_move():
            self._executor.restart_run(self.position if position is None else position)

    def run_preview(self) -> None:
        """Run all of forward without changing any parameter, such as BatchNorm's running statistics."""
        with self._track_move():
            params = self.net.runtime.view.params
            self._executor.restart_run(self.layer_count)
            with self.net.runtime.write() as writer:
                writer.restore_params(params)

    def go_to(self, position: int, stop_at_breakpoints: bool = False) -> None:
        """Run or revert steps until `position` is reached, or with `stop_at_breakpoints` until one triggers."""
        if not is_valid_index(position, 2 * self.layer_count + 1):
            raise CaffeLabError(f"position must be an integer in [0, {2 * self.layer_count}], got {position!r}.")
        with self._track_move():
            executor, breakpoints = self._executor, self.breakpoints
            if position < self.position:
                executor.return_to_position(position)
            while stop_at_breakpoints and self.position < position and not self.stopped:
                executor.run_steps(self.position, breakpoints.find_next_check(self.graph, self.position, position))
                self.stopped = self._check_breakpoints()
            if not self.stopped:
                executor.run_steps(self.position, position)
            node = self.node or self.graph.nodes[0]
            self.cursor = self.cursor.select_step_result(node.index, bool(node.bottoms), self.direction == "backward")

    def sync_with_net(self) -> None:
        """Take in the changes that were made to the net directly. An exception is stored in `failure`."""
        if self._executor.has_external_changes():
            failure, version = self.failure, self._executor.recorded_version
            with suppress(Exception), self._track_move():
                if self.net.runtime.version[0] == version[0]:  # Only classes that the net does not use have changed.
                    self.failure = failure
                if self.cursor.diff and self.direction == "forward":
                    self.cursor = replace(self.cursor, diff=False)
        elif self._notified_metadata != self._get_metadata():
            self.notify_observers()

    # Breakpoints

    def break_at(self, layer: str | int, backward: bool = False, on: bool = True) -> None:
        """Stop after the forward or `backward` step of `layer`. `on=False` removes that breakpoint."""
        self._remap_after_edit()
        key = (self.graph.get_node(layer).index, bool(backward))
        self.breakpoints.layers = self.breakpoints.layers | {key} if on else self.breakpoints.layers - {key}
        self.notify_observers()

    def break_on_nan(self, on: bool = True) -> None:
        """Stop at the first layer that produces NaN or infinity, in data or in a diff. `on=False` disables this."""
        self.breakpoints.on_nan = on
        self.notify_observers()

    def break_when(self, condition: Condition | None) -> None:
        """Stop when `condition(layer_name, array)` is true for a top, or in backward for a gradient. None clears it."""
        self.breakpoints.condition = condition
        self._clear_condition_failure()
        self.notify_observers()

    def clear_breakpoints(self) -> None:
        """Remove the breakpoints of every kind."""
        self.breakpoints = Breakpoints()
        self._clear_condition_failure()
        self.notify_observers()

    def _check_breakpoints(self) -> str:
        """Return why the run stops after the last step, or "". If the condition raises, that step is undone."""
        assert self.node
        try:
            return self.breakpoints.get_stop_reason(self.net.runtime, self.node, self.direction == "backward")
        except Exception:
            self._executor.return_to_position(self.position - 1)
            raise

    def _clear_condition_failure(self) -> None:
        if self.failure and CONDITION_LOCATION in get_error_locations(self.failure):
            self.failure = None

    # The class target

    @property
    def target(self) -> int | None:
        """The class index that backward starts from, or None for each sample's top class. A label can be assigned."""
        return self._class_target.index

    @target.setter
    def target(self, target: int | str | None) -> None:
        index = None if target is None else self._class_target.resolve_index(target)
        with self._track_move():
            self._class_target.index = index
            self._executor.rerun_backward()

    @property
    def score_output(self) -> Value | None:
        """The output that backward starts from, or None if the net has a loss."""
        return self._class_target.find_score_output()

    def compute_scores(self) -> Array:
        """Return an N×C array: the mean of each channel of `score_output`, for each sample."""
        return self._class_target.compute_scores()

    # The selection, and its observers

    def select(self, layer: str | int | None = None, **cursor: Any) -> None:
        """Select the top of `layer`, without running anything.

        Keywords set the cursor's other fields: `role`, `item`, `diff`, `sample`, `channel` and `cell`.
        """
        self._remap_after_edit()
        if layer is not None:
            cursor = {"layer": self.graph.get_node(layer).index, "role": "top", "item": 0, "cell": -1} | cursor
        self.cursor = self.cursor.select_fields(cursor)
        self.notify_observers()

    def add_observer(self, method: Callable[[], None], is_deferred: bool = False) -> None:
        """Call the bound `method` after each change, while its object lives. Deferred observers are called last."""
        self._observers.add_observer(method, is_deferred)

    def notify_observers(self) -> None:
        self._remap_after_edit()
        self._notified_metadata = self._get_metadata()
        self._observers.call_observers()

    def _get_metadata(self) -> tuple[object, ...]:
        """Return the attributes of the net that views display, but that are not part of its runtime's state."""
        labels = self.net.labels
        return self.net.preprocessing, self.net.name, None if labels is None else list(labels)

    def _remap_after_edit(self) -> None:
        """Keep the cursor and the breakpoints on their layers, and the target valid, if the graph was replaced."""
        old, new = self._indexed_graph, self.graph
        if old is not new:
            new_indices = {
                node.index: new.nodes_by_key[node.key].index for node in old.nodes if node.key in new.nodes_by_key
            }
            self.cursor, self._indexed_graph = self.cursor.remap_layer(new_indices), new
            self.breakpoints.remap_layers(new_indices)
            self._class_target.reset_if_invalid()

    @contextmanager
    def _track_move(self) -> Iterator[None]:
        """Apply external changes before the block. After it, record its failure, if any, and notify the observers."""
        try:
            with defer_interrupts(), self.net.runtime.lock:
                self.failure, self.stopped = None, ""
                try:
                    self.net.editor.retrace_reshaped_inputs()
                    self._executor.apply_external_changes()
                    self._remap_after_edit()
                    self._executor.resume_backward()
                    yield
                except Exception as error:
                    node = find_failed_node(self.graph, error)
                    self.failure, self._failed_key = error, node.key if node else -1
                    self._remap_after_edit()
                    if node:
                        self.cursor = self.cursor.select_step_input(node.index, self.position >= self.layer_count)
                    raise
                finally:
                    self._executor.record_state()
        finally:
            self.notify_observers()
