"""Read-only access to a net's state, for the code outside the runtime."""

from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any

from ..arrays import Array, Shape
from ..graph.graph import Graph
from ..graph.node import Node, Shapes, Value
from .host_mirrors import TensorKey
from .lazy_tensors import LazyTensor
from .patches import Patch
from .state import State


class StateView:
    """A read-only view of one `State`.

    It reflects later passes and writes, but not an edit or a layer replacement, which each replace
    the state. Tensors are immutable, so `is` detects whether one has changed.
    """

    __slots__ = ("_state",)

    def __init__(self, state: State) -> None:
        self._state = state

    @property
    def graph(self) -> Graph:
        return self._state.graph

    @property
    def data(self) -> Mapping[Value, LazyTensor]:
        """The data of each value. It is `UNSHAPED` while the value has no shape."""
        return MappingProxyType(self._state.data)

    @property
    def diff(self) -> Mapping[Value, LazyTensor]:
        return MappingProxyType(self._state.diff)

    @property
    def params(self) -> tuple[Array, ...]:
        """The parameters by slot, possibly on a GPU. Any change replaces the tuple."""
        return self._state.params

    @property
    def param_diffs(self) -> Sequence[LazyTensor]:
        return self._state.param_diffs

    @property
    def param_users(self) -> Sequence[Sequence[Node]]:
        """The nodes that use each parameter slot."""
        return self._state.param_users

    @property
    def partial_gradients(self) -> Mapping[Value, Sequence[tuple[int, LazyTensor]]]:
        """For each value with several consumers, the (node index, gradient) terms of its diff."""
        return MappingProxyType(self._state.partial_gradients)

    @property
    def patches(self) -> Mapping[Value, tuple[Patch, ...]]:
        return MappingProxyType(self._state.patches)

    @property
    def progress(self) -> int:
        """The position that the last pass reached: 0 to N in forward, then up to 2N in backward."""
        return self._state.progress

    @property
    def stale(self) -> frozenset[int]:
        """The indices of the nodes whose tops do not follow from their current bottoms and parameters."""
        return frozenset(self._state.stale)

    @property
    def has_written_diffs(self) -> bool:
        """Whether the user has written to the diff of any blob."""
        return bool(self._state.written_diff)

    def is_written(self, value: Value) -> bool:
        """Return whether `value` is the visible version of its blob and holds data that the user wrote."""
        return value.name in self._state.written_data and self._state.visible_data[value.name] is value

    def is_diff_written(self, value: Value) -> bool:
        """Return whether the diff of `value` holds what the user wrote."""
        return value in self._state.written_diff

    def is_overwritten(self, node: Node) -> bool:
        """Return whether `node` is stale only because the user wrote to one of its tops."""
        return node.index in self._state.overwritten

    def get_random_state(self, node: Node) -> Any:
        """Return the generator's state before `node` last ran, or None if none was recorded."""
        return self._state.random_states.get(node)

    def get_shapes(self, values: Iterable[Value]) -> Shapes:
        """Return the shapes of those `values` that have one."""
        return self._state.get_shapes(values)

    def list_shapes(self) -> tuple[Shape, ...]:
        """Return the shape of the data of each value, in the graph's order."""
        return self._state.list_shapes()

    def get_tensor(self, key: TensorKey) -> LazyTensor:
        """Return the tensor that `net.blobs` or `net.params` exposes for `key`."""
        return self._state.get_tensor(key)
