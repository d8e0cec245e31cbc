"""pycaffe's containers of a net's blobs, layers and parameters."""

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn, TypeVar

from ..errors import CaffeLabError, UnknownNameError
from ..graph.graph import Graph
from ..graph.node import Node
from ..runtime.runtime import Runtime
from .blob import Blob

T = TypeVar("T")


@dataclass
class LayerView:
    """An entry of `net.layers`."""

    name: str
    type: str
    instance: object  # of the user's Layer class, whose attributes can also be read here; or None
    blobs: tuple[Blob, ...]

    def __getattr__(self, name: str) -> Any:
        if (instance := vars(self).get("instance")) is None:
            raise AttributeError(f"A built-in layer has `name`, `type` and `blobs`, but no {name!r}.")
        return getattr(instance, name)


class NameDict(OrderedDict[str, T]):
    """A dictionary whose entries cannot be replaced. `resolve_alias(name)` returns the key for a name, or raises."""

    def __init__(self, entries: dict[str, T], resolve_alias: Callable[[str], str]) -> None:
        for name, entry in entries.items():
            super().__setitem__(name, entry)
        self._resolve_alias = resolve_alias

    def __missing__(self, name: str) -> T:
        return self[self._resolve_alias(name)]

    def __setitem__(self, name: str, entry: T) -> NoReturn:
        raise CaffeLabError(
            f"The net would not use a new entry for {name!r}. Write into its array: .data[...] = values."
        )

    # for scripts written for Python 2
    iterkeys, itervalues, iteritems = OrderedDict.keys, OrderedDict.values, OrderedDict.items
    has_key = OrderedDict.__contains__

    def copy(self) -> OrderedDict[str, T]:  # type: ignore[override]
        return OrderedDict(self)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return OrderedDict, (list(self.items()),)


class LayerContainers(NamedTuple):
    layers: list[LayerView]
    layer_dict: NameDict[LayerView]
    params: NameDict[tuple[Blob, ...]]


class ContainerCache:
    """Builds the containers for one runtime on first use, and again when its graph changes."""

    _blobs: NameDict[Blob]
    _layer_containers: LayerContainers

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._blobs_key: Graph | None = None
        self._layers_key: tuple[Graph, int] | None = None

    def get_blobs(self) -> NameDict[Blob]:
        graph = self._runtime.read_graph()
        if self._blobs_key is not graph:
            blobs = {name: Blob(self._runtime, ("data", name), ("diff", name)) for name in graph.versions}
            self._blobs, self._blobs_key = NameDict(blobs, graph.resolve_blob_name), graph
        return self._blobs

    def get_layer_containers(self) -> LayerContainers:
        """The key includes the parameter count, since a layer gets its parameters only once its bottoms have shapes."""
        graph = self._runtime.read_graph()
        if self._layers_key != (key := (graph, len(self._runtime.view.params))):
            self._layer_containers, self._layers_key = self._build_layer_containers(graph), key
        return self._layer_containers

    def _build_layer_containers(self, graph: Graph) -> LayerContainers:
        def resolve_parameter_owner(name: str) -> str:
            node = graph.find_parameter_owner(name) or graph.get_node(str(name))
            if not node.slots:
                raise UnknownNameError(f"{node.source_location}: it has no parameters.")
            return node.name

        def resolve_layer_name(name: str) -> str:
            return graph.get_node(str(name)).name

        layers = list(map(self._build_layer_view, graph.nodes))
        layer_dict = NameDict({layer.name: layer for layer in layers}, resolve_layer_name)
        params = NameDict({layer.name: layer.blobs for layer in layers if layer.blobs}, resolve_parameter_owner)
        return LayerContainers(layers, layer_dict, params)

    def _build_layer_view(self, node: Node) -> LayerView:
        blobs = tuple(
            Blob(self._runtime, ("param", slot), ("param_diff", slot), parameter.shape)
            for slot, parameter in zip(node.slots, node.parameters or [])
        )
        return LayerView(node.name, node.type, getattr(node.layer, "user", None), blobs)
