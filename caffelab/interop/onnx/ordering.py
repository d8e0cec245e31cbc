"""The execution order of a graph's nodes."""

from collections.abc import Iterable, Iterator, Sequence
from heapq import heapify, heappop, heappush

from onnx import GraphProto, NodeProto

from ...errors import CaffeLabError
from ...layer_types.base import require
from .reading import MAX_NESTING


def sort_nodes(nodes: Sequence[NodeProto], output_names: Iterable[str]) -> list[tuple[NodeProto, list[str]]]:
    """Return the nodes that `output_names` depend on, in execution order, each with the names that it reads.

    Nodes that are already in such an order keep it.
    """
    producers: dict[str, int] = {}
    for index, node in enumerate(nodes):
        for name in filter(None, node.output):
            require(name not in producers, f"two nodes write {name!r:.100}. The file is damaged.")
            producers[name] = index
    dependencies: dict[int, list[str]] = {}
    pending = [producers[name] for name in output_names if name in producers]
    while pending:
        if (index := pending.pop()) not in dependencies:
            dependencies[index] = list(_iterate_dependencies(nodes[index], 0))
            pending += [producers[name] for name in dependencies[index] if name in producers]
    consumers: dict[int, list[int]] = {index: [] for index in dependencies}
    missing_counts = dict.fromkeys(dependencies, 0)
    for index, names in dependencies.items():
        for name in filter(producers.__contains__, names):
            consumers[producers[name]].append(index)
            missing_counts[index] += 1
    heapify(ready := [index for index, count in missing_counts.items() if not count])
    result = []
    while ready:
        index = heappop(ready)
        result.append((nodes[index], dependencies[index]))
        for consumer in consumers[index]:
            missing_counts[consumer] -= 1
            if not missing_counts[consumer]:
                heappush(ready, consumer)
    if len(result) < len(dependencies):
        name = nodes[min(index for index, count in missing_counts.items() if count)].output[0]
        raise CaffeLabError(f"its graph has a cycle, on which {name!r:.100} depends. The file is damaged.")
    return result


def list_subgraphs(node: NodeProto) -> list[GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def _iterate_dependencies(node: NodeProto, depth: int) -> Iterator[str]:
    """Yield the inputs of `node`, and the names that its subgraphs read from enclosing graphs."""
    require(depth <= MAX_NESTING, f"its subgraphs are nested deeper than the limit of {MAX_NESTING}.")
    yield from filter(None, node.input)
    for graph in list_subgraphs(node):
        local_names = {name for child in graph.node for name in child.output}
        local_names |= {value.name for values in (graph.input, graph.initializer) for value in values}
        names = [name for child in graph.node for name in _iterate_dependencies(child, depth + 1)]
        yield from (name for name in (*names, *(value.name for value in graph.output)) if name not in local_names)
