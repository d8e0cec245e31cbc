"""Everything about a net that changes as it runs. Private to the runtime; other packages use `StateView`."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ..arrays import Array, Shape
from ..graph.graph import Graph
from ..graph.node import Node, Shapes, Value
from ..graph.span import Span
from .forward_results import ForwardResults
from .host_mirrors import TensorKey
from .lazy_dict import LazyDict
from .lazy_tensors import UNSHAPED, ConstantTensor, LazyTensor, get_constant
from .patches import Patch


@dataclass
class State:
    """It holds only immutable tensors, so a shallow copy is exact."""

    graph: Graph
    data: LazyDict[Value, LazyTensor]  # Its `deferred_keys` map to placeholders that have the entries' shapes.
    diff: LazyDict[Value, LazyTensor]
    # By blob name, the version that `net.blobs` exposes.
    visible_data: dict[str, Value]
    visible_diff: dict[str, Value]
    stale: set[int]  # the indices of nodes whose tops do not follow from their current bottoms and parameters
    progress: int = 0  # the position of the last pass: one for each node forward, then one for each backward
    params: tuple[Array, ...] = ()  # by slot; a tuple, so that `is` detects any change
    param_diffs: list[LazyTensor] = field(default_factory=list)
    param_users: list[list[Node]] = field(default_factory=list)
    memos: dict[Node, dict[str, Any]] = field(default_factory=dict)
    # For a value with several consumers, the term of its diff from each, with that consumer's index.
    # A partial backward pass replaces its own terms, so repeating it does not count them twice.
    partial_gradients: LazyDict[Value, list[tuple[int, LazyTensor]]] = field(default_factory=LazyDict)
    random_states: dict[Node, Any] = field(default_factory=dict)  # the generator's state before each node ran
    patches: dict[Value, tuple[Patch, ...]] = field(default_factory=dict)
    unpatched: dict[Value, Array] = field(default_factory=dict)  # the tops before patching, which backward needs
    overwritten: set[int] = field(default_factory=set)  # nodes that are stale only because a top was written to
    rerun_count: int = 0  # by edits, since all values were last stored in one arena
    written_data: set[str] = field(default_factory=set)  # the blobs that the user has written to
    written_diff: set[Value] = field(default_factory=set)
    transient_diffs: set[Value] = field(default_factory=set)  # those that the next forward pass clears
    # The `lookup` of `diff` once its transient entries are cleared. It does not refer to the forward pass's data.
    cleared_diff_lookup: Callable[[Value], LazyTensor] | None = None
    # The layout and the results of the last forward pass, while backward can use their arena unchanged.
    arena: tuple[object, ForwardResults] | None = None

    @classmethod
    def create_unshaped(cls, graph: Graph) -> "State":
        """Return the state of `graph` before any value has a shape."""
        tensors: dict[Value, LazyTensor] = dict.fromkeys(graph.values, UNSHAPED)
        last_versions = {name: versions[-1] for name, versions in graph.versions.items()}
        visible_data = last_versions | {value.name: value for value in graph.sources}
        stale = {node.index for node in graph.nodes if not node.is_input}
        return cls(graph, LazyDict(tensors), LazyDict(tensors), visible_data, last_versions, stale)

    def copy(self) -> "State":
        containers = {name: item.copy() for name, item in vars(self).items() if isinstance(item, dict | list | set)}
        return replace(self, **containers)  # type: ignore[arg-type]

    def materialize(self) -> None:
        """Store all deferred entries, so that the containers can be compared and changed entry by entry."""
        for entries in (self.data, self.diff, self.partial_gradients):
            entries.materialize()
        self.cleared_diff_lookup = None

    def copy_to_graph(self, graph: Graph, keeps_diffs: bool = False) -> "State":
        """Return this state on `graph`, matching nodes by key.

        Without `keeps_diffs`, all diffs are cleared except those that the user wrote to outputs.
        """
        nodes = {node: graph.nodes_by_key[node.key] for node in self.graph.nodes if node.key in graph.nodes_by_key}
        values = {old: new for old_node, new_node in nodes.items() for old, new in zip(old_node.tops, new_node.tops)}

        def map_visible(visible: dict[str, Value]) -> dict[str, Value]:
            return {name: values[old] for name, old in visible.items() if old in values and values[old].name == name}

        new = State.create_unshaped(graph)
        new.progress, new.rerun_count = self.progress, self.rerun_count
        new.params, new.param_diffs = self.params, list(self.param_diffs)
        new.param_users = [[nodes[node] for node in users if node in nodes] for users in self.param_users]
        new.stale -= {node.index for old, node in nodes.items() if old.index not in self.stale}
        new.overwritten = {node.index for old, node in nodes.items() if old.index in self.overwritten}
        new.memos, new.random_states = _map_keys(self.memos, nodes), _map_keys(self.random_states, nodes)
        new.patches, new.unpatched = _map_keys(self.patches, values), _map_keys(self.unpatched, values)
        new.data.update(_map_keys(self.data, values))
        new.visible_data |= map_visible(self.visible_data)
        new.written_data = self.written_data & graph.versions.keys()
        if keeps_diffs:
            new.diff, new.visible_diff = LazyDict(_map_keys(self.diff, values)), map_visible(self.visible_diff)
            new.partial_gradients = LazyDict(_map_keys(self.partial_gradients, values))
            new.written_diff = {values[value] for value in self.written_diff}
            new.transient_diffs = {values[value] for value in self.transient_diffs}
            return new
        new.diff |= {
            value: get_constant(data.shape, value.loss_weight)
            for value, data in new.data.items()
            if data is not UNSHAPED
        }
        for value in (self.written_diff | set(self.graph.outputs)) & values.keys():
            is_output = values[value].is_declared_output or not values[value].consumers
            if is_output and (seed := self.get_output_seed(value)) is not None:
                new.set_diff(values[value], seed)  # type: ignore[arg-type]
        return new

    def get_shapes(self, values: Iterable[Value]) -> Shapes:
        """Return the shapes of those `values` that have one."""
        get_tensor = self.data.get_entry_or_placeholder
        return {value: tensor.shape for value in values if (tensor := get_tensor(value)) is not UNSHAPED}

    def list_shapes(self) -> tuple[Shape, ...]:
        """Return the shape of the data of each value, in the graph's order."""
        tensors: dict[Value, Any] = {**self.data.deferred_keys, **self.data.get_assigned()}
        return tuple([tensors[value].shape for value in self.graph.values])

    def get_tensor(self, key: TensorKey) -> LazyTensor:
        """Return the tensor that `net.blobs` or `net.params` exposes for `key`."""
        tensor_kind, name = key
        if isinstance(name, str):
            return self.data[self.visible_data[name]] if tensor_kind == "data" else self.diff[self.visible_diff[name]]
        return (self.params if tensor_kind == "param" else self.param_diffs)[name]

    def write(self, key: TensorKey, array: Array) -> None:
        """Store `array` as a user's write to the tensor `key`."""
        match key:
            case "data", str(name):
                producer_index = self.visible_data[name].producer.index
                was_current = producer_index not in self.stale or producer_index in self.overwritten
                self.set_data(self.visible_data[name], array)
                if was_current:
                    self.overwritten.add(producer_index)
                self.written_data.add(name)
            case "diff", str(name):
                # Backward may start from any version, and overwrites the others.
                for value in self.graph.versions[name]:
                    if self.diff[value].shape == array.shape:
                        self.set_diff(value, array)
            case "param", slot:
                self.set_params({int(slot): array})
            case _, slot:
                self.param_diffs[int(slot)] = array

    def set_data(self, value: Value, tensor: LazyTensor) -> None:
        self.data[value], self.arena = tensor, None
        self.mark_stale([value.producer, *value.consumers])

    def mark_stale(self, nodes: Iterable[Node]) -> None:
        indices = {node.index for node in nodes if not node.is_input}
        self.stale |= indices
        self.overwritten -= indices

    def set_patches(self, value: Value, patches: tuple[Patch, ...]) -> None:
        if patches != self.patches.get(value, ()):
            self.patches[value] = patches
            self.mark_stale([value.producer])
        if not patches:
            self.patches.pop(value, None)

    def set_diff(self, value: Value, array: Array) -> None:
        self.diff[value] = array
        self.written_diff.add(value)
        self.transient_diffs.discard(value)
        if value.use_count > 1:  # It replaces the terms of the consumers that backward has already run.
            # A declared output has a further consumer, past the last node, whose term every backward pass keeps.
            index = len(self.graph.nodes) if value.is_declared_output else value.consumers[-1].index
            self.partial_gradients[value] = [(index, array - value.loss_weight)]

    def get_output_seed(self, value: Value) -> LazyTensor | None:
        """Return the gradient that the user gave the output `value`, without its consumers' terms, or None."""
        if not value.consumers:
            return self.diff[value] if value in self.written_diff else None
        terms = self.partial_gradients.get(value, ()) if value.is_declared_output else ()
        return next((term for index, term in terms if index == len(self.graph.nodes)), None)

    def set_params(self, arrays: Mapping[int, Array]) -> None:
        params = list(self.params)
        for slot, array in arrays.items():
            params[slot] = array
        self.mark_stale(user for slot in arrays for user in self.param_users[slot])
        self.params = tuple(params)

    def clear_diff(self, value: Value, shape: Shape) -> None:
        self.diff[value] = get_constant(shape, value.loss_weight)
        self.partial_gradients.pop(value, None)
        self.written_diff.discard(value)

    def clear_param_diffs(self) -> None:
        self.param_diffs = [get_constant(array.shape) for array in self.params]

    def resize(self, shapes: Shapes) -> None:
        """Reset the data and the diff of each value whose shape differs from that in `shapes`."""
        for value, shape in shapes.items():
            if (tensor := self.data.get_entry_or_placeholder(value)).shape != shape or tensor is UNSHAPED:
                self.set_data(value, get_constant(shape, value.initial_value or 0.0, value.own_dtype))
                self.clear_diff(value, shape)
                self.visible_diff[value.name] = value  # A partial pass leaves later versions in their old shape.

    def propagate_written_inputs(self, span: Span) -> None:
        """Copy each user's write to a blob into the version of that blob that `span` reads."""
        for value in span.incoming:
            visible = self.visible_data[value.name]
            if value.name in self.written_data and self.data[value] is not self.data[visible]:
                self.resize({value: self.data[visible].shape})
                self.set_data(value, self.data[visible])

    def drop_unpinned_patches(self, span: Span) -> None:
        for value in [value for value in self.patches if value.producer.index in span.indices]:
            self.set_patches(value, tuple(patch for patch in self.patches[value] if patch.pinned))

    def clear_transient_diffs(self) -> None:
        """Clear the diffs that were derived from the last forward pass, which releases their references to it."""
        if not self.transient_diffs and not self.cleared_diff_lookup and not self.partial_gradients:
            return
        kept_terms = {
            value: self.partial_gradients[value][:1]
            for value in self.graph.outputs
            if value.is_declared_output and value in self.partial_gradients and self.get_output_seed(value) is not None
        }
        self.written_diff = self.written_diff - self.transient_diffs
        kept_terms |= {
            value: self.partial_gradients[value] for value in self.written_diff if value in self.partial_gradients
        }
        self.partial_gradients = LazyDict(kept_terms)
        for value in self.transient_diffs.intersection(self.diff.get_assigned()):
            self.diff[value] = get_constant(self.diff[value].shape, value.loss_weight)
        if self.cleared_diff_lookup:
            self.diff.lookup, self.cleared_diff_lookup = self.cleared_diff_lookup, None
        self.transient_diffs = set()

    def get_incoming_gradients(self, span: Span) -> dict[Value, list[LazyTensor]]:
        """Return the terms of each diff that come from outside `span`: loss weights, later nodes and the user."""
        gradients: dict[Value, list[LazyTensor]] = {}
        for value in span.outgoing:
            terms = self.partial_gradients.get(value)
            # If all terms come from later nodes, the diff is their sum, unless a failed pass has cleared it.
            is_summed = terms and terms[-1][0] > span.last and type(self.diff[value]) is not ConstantTensor
            if (
                (is_summed and not value.is_declared_output)
                or not value.consumers
                or value.consumers[0].index > span.last
            ):
                gradients[value] = [self.diff[value]]
            else:
                later_terms = [term for index, term in terms or [] if index > span.last]
                gradients[value] = [get_constant(self.data[value].shape, value.loss_weight), *later_terms]
        return gradients


def _map_keys[Key, T](entries: dict[Key, T], new_keys: dict[Key, Key]) -> dict[Key, T]:
    """Return the `entries` whose keys are in `new_keys`, under their new keys."""
    return {new_keys[key]: entry for key, entry in entries.items() if key in new_keys}
