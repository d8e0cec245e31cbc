"""The subgraph that one pass runs."""

from collections.abc import Container

from ..layer_types.data.stream import Stream
from .graph import Graph
from .node import Value


class Span:
    """The nodes with indices in [`first`, `last`], and the values at their boundary. `only` filters the indices."""

    def __init__(self, graph: Graph, first: int, last: int, only: Container[int] | None = None) -> None:
        self.first, self.last = first, last
        self.nodes = [
            node for node in graph.nodes[first : last + 1] if not node.is_input and (only is None or node.index in only)
        ]
        self.indices = {node.index for node in self.nodes}
        self.streams = [node.layer for node in self.nodes if isinstance(node.layer, Stream)]
        self.produced = [top for node in self.nodes for top in node.tops if top.initial_value is None]
        self.consumed = list(dict.fromkeys(bottom for node in self.nodes for bottom in node.bottoms))
        self.incoming = [value for value in self.consumed if value.producer.index not in self.indices]
        self.incoming += [top for node in self.nodes for top in node.tops if top.initial_value is not None]
        self.dynamic_tops = [top for top in self.produced if top.producer.layer.may_reshape]  # shapes depend on data
        # The values through which gradients enter a backward pass.
        self.outgoing = [value for value in self.incoming + self.produced if self.is_live_out(value)]
        # What `net.blobs` shows after a pass: the data of the last version, and the diff of the first.
        self.last_versions = {value.name: value for value in self.produced}
        self.first_versions = {value.name: value for value in reversed(self.incoming + self.produced)}

    def contains_last_consumer(self, value: Value) -> bool:
        """Return whether `value` has consumers, and the span contains all of those from `first` on."""
        for node in value.consumers:
            if node.index >= self.first and node.index not in self.indices:
                return False
        return bool(value.consumers)

    def is_live_out(self, value: Value) -> bool:
        """Return whether `value` is used after the span: as an output, as a loss, or by another node."""
        return not self.contains_last_consumer(value) or value.loss_weight != 0 or value.is_declared_output
