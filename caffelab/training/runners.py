"""Running a solver's net on successive batches."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

from ..arrays import Array, Shape
from ..errors import CaffeLabWarning
from ..formats.prototxt import Definition
from ..graph.graph import Graph
from ..graph.node import Value
from ..graph.span import Span
from ..layer_types.data.memory import MemoryData
from ..layer_types.data.stream import BatchCursor, Seed, Stream
from ..net.net import Net
from .outputs import OutputAverager, compute_loss, find_losses, read_outputs
from .settings import NetConfig


class Runner:
    """Owns the net that `definition` and the `options` of `Net` give, and the positions of its data layers."""

    def __init__(self, definition: Definition, **options: Any) -> None:
        self.net, self._options = Net(definition, **options), options
        self._source_definition, self._initial_definition = definition, self.net.graph.definition
        self._followed_definition: Definition | None = None  # the training net's, once that has been edited
        self._losses: tuple[Graph, list[Value]] | None = None

    @classmethod
    def from_config(cls, config: NetConfig, inputs: dict[str, Shape] | None) -> Self:
        state = config.state
        return cls(config.definition, phase=state.phase, level=state.level, stages=list(state.stage), inputs=inputs)

    @property
    def streams(self) -> list[BatchCursor]:
        return list(self._get_full_span().streams)

    def run_forward(self) -> int:
        """Run the next batch. Return its weight in a mean over batches."""
        with self.net.runtime.lock:
            self.net.runtime.forward(0, self._get_full_span().last, self._advance_batch())
        return 1

    def evaluate_batches(self, batch_count: int) -> OutputAverager:
        averager = OutputAverager()
        with self.rewind_on_error():
            for _ in range(batch_count):
                weight = self.run_forward()
                averager.add(self.compute_loss(), read_outputs(self.net.runtime), weight)
        return averager

    def load_batch(self) -> None:
        """Advance to the next batch and write its inputs, without running any layer."""
        self.net.runtime.rewind(0)
        with self.net.runtime.write() as writer:
            for value, array in self._advance_batch().items():
                writer.write_input(value, array)

    def run_backward(self, slots: frozenset[int]) -> None:
        runtime = self.net.runtime
        if not self._get_losses() and not runtime.view.has_written_diffs:
            message = "The net has no loss, so there is nothing to learn from. Add a loss layer, or a `loss_weight`."
            warnings.warn(message, CaffeLabWarning, stacklevel=5)
        runtime.backward(
            0, self._get_full_span().last, params=slots, inputs=runtime.graph.definition.net.force_backward
        )

    def compute_loss(self) -> float:
        return compute_loss(self.net.runtime, self._get_losses())

    def select_curve_values(self, scalars: dict[str, float], loss: float) -> dict[str, float]:
        """Return the total loss as "loss", and the other `scalars`. A loss term is listed only if there are several."""
        loss_names = [value.name for value in self._get_losses()]
        others = {name: scalar for name, scalar in scalars.items() if name != "loss" and [name] != loss_names}
        return {"loss": loss} | others if loss_names else scalars

    def seek_batch(self, batch_index: int, seed: Seed) -> None:
        for index, stream in enumerate(self.streams):
            if not isinstance(stream, MemoryData):  # `set_input_arrays` determines its position.
                stream.seed = (*seed, index)
                stream.seek(batch_index)

    @contextmanager
    def rewind_on_error(self, always: bool = False) -> Iterator[None]:
        """If the block raises, or `always`, restore the data layers' positions after it."""
        positions, is_done = [(stream, stream.next_batch) for stream in self.streams], False
        try:
            yield
            is_done = not always
        finally:
            for stream, batch_index in positions * (not is_done):
                if stream.next_batch != batch_index:
                    stream.seek(batch_index)

    def has_own_parameters(self, other: Net) -> bool:
        return any(node.slots and node.name not in other.params for node in self.net.graph.nodes)

    def sync_with(self, train: "Runner") -> None:
        """Adopt the parameters and the device of `train`, and its edits if both nets came from one definition."""
        edited, follows_edits = train.net.graph.definition, self._source_definition is train._source_definition
        if follows_edits and edited is not (self._followed_definition or train._initial_definition):
            net, streams = Net(edited, **self._options), {node.name: node.layer for node in self.net.graph.nodes}
            for node in net.graph.nodes:
                if isinstance(node.layer, Stream) and isinstance(old := streams.get(node.name), Stream):
                    node.layer.copy_position(old)
            self.net, self._followed_definition = net, edited
        if follows_edits:
            copy_overrides(train.net, self.net)
        copy_device(train.net, self.net)
        self.net.share_with(train.net)

    def _advance_batch(self) -> dict[Value, Array]:
        """Advance to the next batch. Return the arrays of it that go into Input layers."""
        for stream in self.streams:
            stream.advance()
        return {}

    def _get_full_span(self) -> Span:
        return self.net.runtime.get_span(0, len(self.net.graph.nodes) - 1)

    def _get_losses(self) -> list[Value]:
        if self._losses is None or self._losses[0] is not self.net.runtime.graph:
            self._losses = (self.net.runtime.graph, find_losses(self.net.runtime.graph))
        return self._losses[1]


def copy_device(source: Net, target: Net) -> None:
    if target.runtime.device_override is not source.runtime.device_override:
        target.runtime.set_device(source.runtime.device_override)


def copy_overrides(source: Net, target: Net) -> None:
    """Copy what a definition omits, the implementations and the pins, between the layers of the same names."""
    source_nodes = {node.name: node for node in source.graph.nodes}
    pairs = [(source_nodes[node.name], node.index) for node in target.graph.nodes if node.name in source_nodes]
    for source_node, index in pairs:
        node = target.graph.nodes[index]
        if node.type == source_node.type and node.implementation != source_node.implementation:
            target.use(source_node.implementation, index)
    patches = source.runtime.view.patches
    with target.runtime.write() as writer:
        for source_node, index in pairs:
            for source_top, top in zip(source_node.tops, writer.graph.nodes[index].tops):
                if top not in writer.graph.sources:
                    writer.set_patches(top, tuple(patch for patch in patches.get(source_top, ()) if patch.pinned))
