"""Running a net up to a position, and returning to an earlier one by checkpoints.

A net of N layers has 2N + 1 positions: 0 before the first layer, N after forward, and 2N after backward.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from ..arrays import Array
from ..graph.failures import find_failed_node
from ..graph.graph import Graph
from ..graph.layer_classes import is_custom
from ..graph.node import Node
from ..net.net import Net
from ..runtime.checkpoints import Checkpoint
from ..runtime.shared_buffers import uses_param_diffs_in_forward

_CHECKPOINT_INTERVAL = 16  # layers, in the replay that follows a move to a lower position


def get_position_after(graph: Graph, layer_index: int, backward: bool) -> int:
    """Return the position at which this layer's forward or `backward` step has just run."""
    return 2 * len(graph.nodes) - layer_index if backward else layer_index + 1


def get_node_before(graph: Graph, position: int) -> Node:
    """Return the layer whose step ends at `position`, which is at least 1."""
    return graph.nodes[min(position - 1, 2 * len(graph.nodes) - position)]


class StepExecutor:
    """`create_seed_diffs` returns the diffs, by blob name, that backward starts from."""

    def __init__(self, net: Net, create_seed_diffs: Callable[[], dict[str, Array]]) -> None:
        self._net, self._create_seed_diffs = net, create_seed_diffs
        self._checkpoints: list[Checkpoint] = []  # one for each pass that led to the current state
        self.record_state()

    @property
    def position(self) -> int:
        return self._net.runtime.view.progress

    @property
    def layer_count(self) -> int:
        return len(self._net.runtime.graph.nodes)

    def record_state(self) -> None:
        """Record the net's version, graph and position, against which external changes are detected."""
        runtime = self._net.runtime
        self.recorded_version, self._recorded_graph = runtime.version, runtime.graph
        self._recorded_position = self.position

    def has_external_changes(self) -> bool:
        return self._net.runtime.read_version() != self.recorded_version

    def apply_external_changes(self) -> None:
        """Bring the runtime up to date. If the net has changed, drop the checkpoints, which would revert that."""
        try:
            self._net.runtime.read()
        finally:
            if self._net.runtime.version != self.recorded_version:
                self._checkpoints = []

    def resume_backward(self) -> None:
        """If the graph was replaced during backward, rerun the backward steps that this invalidated."""
        runtime, layer_count, previous_count = self._net.runtime, self.layer_count, len(self._recorded_graph.nodes)
        if self._recorded_graph is runtime.graph or self._recorded_position <= previous_count:
            return
        if self.position == layer_count == previous_count:  # A layer class was replaced.
            self.run_steps(layer_count, self._recorded_position)
        elif self.position > layer_count:  # An edit may have changed the top-scoring class.
            versions, seeds = runtime.graph.versions, self._create_seed_diffs()
            if not all(np.array_equal(runtime.get_diff(versions[name][-1]), seed) for name, seed in seeds.items()):
                self.run_steps(layer_count, self.position)

    def restart_run(self, position: int) -> None:
        """Drop the checkpoints, and run from the first layer up to `position`."""
        self._checkpoints = []
        self.run_steps(0, position)

    def rerun_backward(self) -> None:
        """Repeat the backward steps that have run, with new seed diffs."""
        if (position := self.position) > self.layer_count:
            self._revert_to_checkpoint(self.layer_count)
            self.run_steps(self.position, position)

    def return_to_position(self, position: int) -> None:
        """Replay from a checkpoint, and leave enough new ones that undoing every step runs each layer at most twice."""
        is_undo = position == self.position - 1
        self._revert_to_checkpoint(position)
        while self.position + _CHECKPOINT_INTERVAL <= position:
            self.run_steps(self.position, self.position + _CHECKPOINT_INTERVAL)
        while self.position < position:
            self.run_steps(self.position, self.position + 1 if is_undo else position)

    def run_steps(self, start: int, stop: int) -> None:
        """Run the steps between the positions `start` and `stop`, with a checkpoint for each pass.

        If a layer raises, the position is the one before its step.
        """
        runtime, layer_count = self._net.runtime, self.layer_count
        if start < min(stop, layer_count):
            with self._stop_before_failure(start, backward=False), runtime.record_checkpoint(self._checkpoints, start):
                if not start and any(map(uses_param_diffs_in_forward, runtime.graph.nodes)):
                    runtime.clear_param_diffs()
                runtime.forward(start, min(stop, layer_count) - 1)
        start = max(start, layer_count)
        while start < stop:
            # A custom layer may raise, so it gets a pass of its own, and the run can stop just before it.
            custom_positions = (
                position
                for position in range(start, stop)
                if is_custom(get_node_before(runtime.graph, position + 1).layer)
            )
            end = max(next(custom_positions, stop), start + 1)
            with self._stop_before_failure(start, backward=True):
                self._run_backward_pass(start, end)
            start = end

    @contextmanager
    def _stop_before_failure(self, start: int, backward: bool) -> Iterator[None]:
        """If a layer raises in the block's pass from `start`, go to the position before its step.

        A pass can fail before any layer runs, as in shape inference, and a failed backward pass is reverted whole.
        """
        try:
            yield
        except Exception as error:
            graph = self._net.runtime.graph
            if node := find_failed_node(graph, error):
                position = get_position_after(graph, node.index, backward) - 1
                if start <= position != self.position:
                    self._net.runtime.rewind(start)
                    self.run_steps(start, position)
            raise

    def _run_backward_pass(self, start: int, stop: int) -> None:
        """Run the backward steps between these positions, or none of them."""
        runtime, layer_count, checkpoint_count = self._net.runtime, self.layer_count, len(self._checkpoints)
        try:
            with runtime.record_checkpoint(self._checkpoints, start):
                seeds = None
                if start == layer_count:
                    with runtime.write() as writer:
                        writer.reset_param_diffs()
                    seeds = self._create_seed_diffs()
                runtime.backward(2 * layer_count - stop, 2 * layer_count - start - 1, seeds)
        except BaseException:
            runtime.revert(self._checkpoints[checkpoint_count:])
            del self._checkpoints[checkpoint_count:]
            raise

    def _revert_to_checkpoint(self, position: int) -> None:
        """Revert to the latest checkpoint at or before `position`, or without one, to the start of that direction."""
        later_checkpoints = []
        while self._checkpoints and self._checkpoints[-1].progress > position:
            later_checkpoints.append(self._checkpoints.pop())
        if self._checkpoints:
            self._net.runtime.revert([*later_checkpoints, self._checkpoints.pop()])
        else:
            self._net.runtime.rewind(self.layer_count if position >= self.layer_count else 0)
