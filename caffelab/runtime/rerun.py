"""Brings the blobs up to date after an edit, by repeating part of the last pass."""

from ..arrays import Array
from ..compiler.lowering import has_lowering, is_fusable
from ..graph.graph import Graph
from ..graph.node import Node, Value
from ..graph.span import Span
from .lazy_tensors import UNSHAPED, LazyTensor
from .parameters import ParameterRegistry
from .passes import run_backward, run_forward
from .plan_cache import PlanCache
from .slots import SlotTable
from .state import State
from .store import StateStore
from .view import StateView

# Each rerun stores its results in a new arena, and one live value retains a whole arena. After this many reruns,
# all kernel layers rerun into a single arena.
_MAX_RERUNS_BEFORE_COMPACTION = 6
_MIN_NODES_SKIPPED_BY_PREVIEW = 32
_OVERHEAD_PER_NODE = 1 / 8  # to commit an edit and refresh the views, relative to the cost of rerunning a node


def rerun_stale_nodes(store: StateStore) -> list[Node]:
    """Run the stale nodes and all that depend on them. Return those nodes."""
    state, graph = store.state, store.state.graph
    outdated = _find_outdated_nodes(state)
    nodes = set(outdated)
    # Upstream elementwise layers are fused into their consumers again, which is free and rounds as a whole pass does.
    worklist = [bottom for node in outdated for bottom in node.bottoms]
    while worklist:
        node = worklist.pop().producer
        if is_fusable(type(node.layer)) and node.index not in state.stale and node not in nodes:
            nodes.add(node)
            worklist += node.bottoms
    state.rerun_count += 1
    if outdated and state.rerun_count > _MAX_RERUNS_BEFORE_COMPACTION:
        nodes.update(node for node in graph.nodes if has_lowering(type(node.layer)) and node.index not in state.stale)
        state.rerun_count = 0
    _replay_nodes(store, sorted(nodes, key=lambda node: node.index))
    if state.data[graph.values[-1]] is not UNSHAPED:
        state.visible_data.update(
            (name, versions[-1]) for name, versions in graph.versions.items() if name not in state.written_data
        )
    return outdated


def compute_preview(store: StateStore, value: Value) -> Array | None:
    """Return the data that `rerun_stale_nodes` will give `value`, from a copy of `store` that runs only up to it.

    Return None if that skips too little work to be sooner, or would run a layer that may have side effects.
    """
    outdated = _find_outdated_nodes(store.state)
    nodes = [node for node in outdated if node.index <= value.producer.index]
    if not can_preview(store.state.graph, nodes, len(outdated) - len(nodes)):
        return None
    _replay_nodes(fork := store.copy(), nodes)
    return None if (tensor := fork.state.data[value]) is UNSHAPED else fork.evaluator(tensor)


def can_preview(graph: Graph, nodes: list[Node], skipped_count: int) -> bool:
    """Return whether `nodes` have no side effects, and are few enough compared with the `skipped_count` later ones."""
    if skipped_count + _OVERHEAD_PER_NODE * len(graph.nodes) < max(len(nodes), _MIN_NODES_SKIPPED_BY_PREVIEW):
        return False
    return all(has_lowering(type(node.layer)) and not node.layer.is_stochastic for node in nodes)


def run_isolated_node(store: StateStore, graph: Graph, bottoms: list[LazyTensor], params: list[Array]) -> Array | None:
    """Run the last node of `graph` as `store` would, without changing `store`. Return its top, unless it is random."""
    node, state, slots = graph.nodes[-1], State.create_unshaped(graph), SlotTable(())
    if node.layer.is_stochastic:
        return None
    node.slots = list(map(slots.append, params))
    slots.commit(state, [node])
    state.data.update(zip(node.bottoms, bottoms))
    fork = store.copy()
    fork.replace_state(state, ParameterRegistry(store.dtype), PlanCache(store.plans.device))
    run_forward(fork, Span(graph, node.index, node.index), is_replay=True)
    return fork.evaluator(state.data[node.tops[0]])


def restore_progress(store: StateStore, old: StateView) -> None:
    """Move to the position of `old`, the state before the edit. If that is in backward, run backward to there."""
    state, graph, old_node_count = store.state, store.state.graph, len(old.graph.nodes)
    end = graph.invalid_nodes[0].index if graph.invalid_nodes else len(graph.nodes)
    if any(state.data[value] is UNSHAPED for value in graph.inputs):
        end = 0
    preceding = old.graph.nodes[: min(old.progress, 2 * old_node_count - old.progress)]
    index = max(
        (graph.nodes_by_key[node.key].index + 1 for node in preceding if node.key in graph.nodes_by_key), default=0
    )
    state.progress = min(index, end) if 0 < old.progress < old_node_count and not old.graph.invalid_nodes else end
    if old.progress > old_node_count and index < end == len(graph.nodes):
        state.clear_param_diffs()
        run_backward(store, index, end - 1)


def _find_outdated_nodes(state: State) -> list[Node]:
    """Return the nodes that can run, and that are stale or downstream of a stale node."""
    graph, outdated = state.graph, dict[Node, None]()
    first, end = (
        min(state.stale, default=len(graph.nodes)),
        graph.invalid_nodes[0].index if graph.invalid_nodes else None,
    )
    for node in graph.nodes[first:end]:
        has_changed = node.index in state.stale and node.index not in state.overwritten
        can_run = not node.is_input and all(state.data[bottom] is not UNSHAPED for bottom in node.bottoms)
        if can_run and (has_changed or any(bottom.producer in outdated for bottom in node.bottoms)):
            outdated[node] = None
    return list(outdated)


def _replay_nodes(store: StateStore, nodes: list[Node]) -> None:
    """Run `nodes` with the random numbers of the last pass, and leave the running statistics unchanged."""
    state = store.state
    params, is_first_span = state.params, True
    while nodes:
        span = Span(state.graph, nodes[0].index, nodes[-1].index, {node.index for node in nodes})
        stale, overwritten = state.stale - span.indices, state.overwritten - span.indices
        run_forward(store, span, is_replay=True, keeps_shapes=is_first_span)
        if state.progress <= span.last:  # A layer has reshaped its top. All its consumers are among `nodes`.
            stale |= span.indices.difference(range(state.progress))
        state.stale, state.overwritten = stale, overwritten
        nodes, is_first_span = [node for node in nodes if node.index >= state.progress], False
    state.params = params
