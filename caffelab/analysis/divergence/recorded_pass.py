"""One forward pass of a net, with the means to run parts of it again on other values."""

import copy
from collections.abc import Container, Iterable, Mapping, Sequence
from functools import cached_property

import numpy as np

from ...arrays import Array
from ...errors import CaffeLabError
from ...graph.layer_classes import is_custom
from ...graph.node import Node, Value
from ...layer_types.base import Run
from ...layer_types.data.stream import Stream
from ...layer_types.randomness import use_fixed_seed
from ...net.net import Net
from ...runtime.layer_calls import run_forward
from ...runtime.patches import apply_patches
from .distances import compute_error

_FLOAT64: np.dtype = np.dtype(np.float64)
_MAX_ROUNDING_NODES = 16  # the number of layers before a value whose rounding errors are measured
_STRUCTURE_FIELDS = ("name", "bottom", "top", "scope", "output_of", "param", "loss_weight", "propagate_down")


class _DataCache(dict[Value, Array]):
    """The data of each value, read on first use. Some values are computed by that read."""

    def __init__(self, net: Net) -> None:
        self._net = net

    def __missing__(self, value: Value) -> Array:
        return self.setdefault(value, self._net.runtime.get_data(value))


class Boundary:
    """The values in `paired`, with some `added` and some `excluded`, without a copy of `paired`."""

    def __init__(self, paired: Container[Value], added: Iterable[Value] = (), excluded: Iterable[Value] = ()) -> None:
        self._paired, self._added, self.excluded = paired, set(added), set(excluded)

    def __contains__(self, value: object) -> bool:
        return value in self._added or (value in self._paired and value not in self.excluded)


class RecordedPass:
    """Runs `net`, which it takes ownership of, on its current inputs."""

    def __init__(self, net: Net) -> None:
        self.net, self.graph = net, net.runtime.read().graph
        self._params = {node: net.runtime.get_params(node) for node in self.graph.nodes if node.slots}
        with use_fixed_seed():
            net.runtime.forward(0, len(self.graph.nodes) - 1)
        self._patches, self.data = dict(net.runtime.view.patches), _DataCache(net)
        self.nodes_by_name = {node.name: node for node in self.graph.nodes}
        self.variables: set[Value] = set()  # the values that depend on an input or a data layer
        for node in self.graph.nodes:
            if node.is_input or isinstance(node.layer, Stream) or not self.variables.isdisjoint(node.bottoms):
                self.variables.update(node.tops)

    def get_params(self, node: Node) -> list[Array]:
        if node not in self._params:
            self._params[node] = self.net.runtime.get_params(node)
        return self._params[node]

    def is_standard(self, node: Node) -> bool:
        """Return whether the settings and the parameters of `node` determine its result."""
        layer = node.layer
        return not (is_custom(layer) or layer.is_opaque or any(top in self._patches for top in node.tops))

    def apply_pins(self, value: Value, array: Array, is_gradient: bool = False) -> Array:
        return apply_patches(array, self._patches[value], is_gradient=is_gradient) if value in self._patches else array

    def call_layer(self, node: Node, bottoms: Sequence[Array], params: Sequence[Array] | None = None) -> Run:
        """Run the reference code of `node`, which may be a modified copy of one of the graph's nodes."""
        params = self.get_params(self.graph.nodes[node.index]) if params is None else params
        if not node.bottoms and not node.slots:
            return Run([], [], tops=[self.data[top] for top in node.tops])
        shapes = [bottom.shape for bottom in bottoms]
        top_shapes = list(node.layer.top_shapes(shapes))[: len(node.tops)]
        if [item.shape for item in node.layer.parameters(shapes)] != [item.shape for item in node.parameters or []]:
            raise CaffeLabError(f"{node.source_location}: its parameters do not fit these bottoms.")
        with use_fixed_seed():
            return run_forward(node, bottoms, params, top_shapes, node.layer.dtype)

    def run_node(
        self, node: Node, bottoms: Sequence[Array], params: Sequence[Array] | None = None
    ) -> list[Array] | None:
        """Return the tops of `node` for `bottoms`, or None if it rejects them."""
        try:
            tops = self.call_layer(node, bottoms, params).tops
            return [
                self.apply_pins(top, array) if top.initial_value is None else self.data[top]
                for top, array in zip(node.tops, tops)
            ]
        except Exception:  # A user's layer may reject the other model's values with any exception.
            return None

    def run_nodes(
        self, nodes: Iterable[Node], inputs: Mapping[Value, Array], params: Mapping[Node, Sequence[Array]] | None = None
    ) -> dict[Value, Array] | None:
        """Return `inputs` and the tops of `nodes`, or None if one of them fails. `params` replaces parameters."""
        arrays = dict(inputs)
        for node in nodes:
            tops = self.run_node(node, [arrays[bottom] for bottom in node.bottoms], (params or {}).get(node))
            if tops is None:
                return None
            arrays.update(zip(node.tops, tops))
        return arrays

    def measure_rounding(self, value: Value, arrays: Mapping[Value, Array], boundary: Container[Value]) -> float:
        """Return the error of `arrays[value]` against float64 arithmetic that starts from the `boundary` values."""
        nodes, inputs = find_segment(value, boundary, _MAX_ROUNDING_NODES)
        precise_nodes = [_copy_in_float64(node) if self.is_standard(node) else node for node in nodes]
        params = {
            precise: list(map(_widen_floats, self.get_params(node)))
            for node, precise in zip(nodes, precise_nodes)
            if precise is not node
        }
        results = self.run_nodes(precise_nodes, {x: _widen_floats(arrays[x]) for x in inputs}, params)
        error = compute_error(arrays[value], results[value]) if results else 0.0
        is_random = any(node.layer.is_stochastic for node in nodes)
        return error if np.isfinite(error) and not is_random else 0.0

    @cached_property
    def settings(self) -> dict[Node, tuple[type, bytes]]:
        """For each node, a key that is equal for layers that compute the same function of their inputs."""
        keys = {}
        for node in self.graph.nodes:
            spec = copy.deepcopy(node.spec)
            for name in _STRUCTURE_FIELDS:
                spec.ClearField(name)
            spec.phase = node.layer.phase
            keys[node] = (type(node.layer), spec.SerializePartialToString())
        return keys


def find_segment(value: Value, boundary: Container[Value], limit: int | None = None) -> tuple[list[Node], list[Value]]:
    """Return the nodes that compute `value` from values in `boundary`, in order, and the values that they read.

    With `limit`, at most that many of the nearest nodes are returned.
    """
    nodes, inputs = {value.producer: None}, dict[Value, None]()
    queue = list(value.producer.bottoms)
    for bottom in queue:
        if bottom in boundary or (len(nodes) == limit and bottom.producer not in nodes):
            inputs[bottom] = None
        elif bottom.producer not in nodes:
            nodes[bottom.producer] = None
            queue += bottom.producer.bottoms
    return sorted(nodes, key=lambda node: node.index), list(inputs)


def count_multiply_adds(node: Node, arrays: Mapping[Value, Array]) -> int:
    return node.layer.count_multiply_adds([arrays[x].shape for x in node.bottoms], [arrays[y].shape for y in node.tops])


def _copy_in_float64(node: Node) -> Node:
    precise = copy.copy(node)
    precise.layer = copy.copy(node.layer)
    precise.layer.dtype = _FLOAT64
    return precise


def _widen_floats(array: Array) -> Array:
    return array.astype(_FLOAT64, copy=False) if array.dtype.kind == "f" else array
