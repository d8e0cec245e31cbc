"""The preview of an edit: one layer's new top, before the later layers rerun."""

from collections.abc import Callable
from typing import NamedTuple

from ..arrays import Array
from ..graph.node import Node
from ..runtime.transaction import StateTransaction
from .isolated_preview import compute_isolated_preview
from .transaction import EditTransaction


class PreviewRequest(NamedTuple):
    """`on_preview` receives the first top of the layer `layer_key` before and after an uncommitted edit."""

    layer_key: int
    on_preview: Callable[[Array, Array], None]

    def try_send_before_rebuild(self, state: StateTransaction, edit: EditTransaction) -> bool:
        """Call `on_preview` if the layer alone gives its new top. Return whether it did."""
        return self._try_send(state, lambda node: compute_isolated_preview(state, edit, node))

    def try_send_before_rerun(self, state: StateTransaction) -> bool:
        """Call `on_preview` if running up to the layer is much faster than the rerun. Return whether it did."""
        return self._try_send(state, lambda node: state.compute_preview(node.tops[0]))

    def _try_send(self, state: StateTransaction, compute_data: Callable[[Node], Array | None]) -> bool:
        old_node, node = (graph.nodes_by_key.get(self.layer_key) for graph in (state.base.graph, state.graph))
        if not (old_node and node and old_node.tops and node.tops):
            return False
        if any(index <= old_node.index for index in state.base.stale) or (data := compute_data(node)) is None:
            return False
        self.on_preview(state.get_array(state.base.data[old_node.tops[0]]), data)
        return True
