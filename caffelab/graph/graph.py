"""Building a net's graph from its definition, and looking up its nodes and values."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..arrays import Shape, validate_shape
from ..errors import CaffeLabError, UnknownNameError, format_suggestion, prefix_errors
from ..formats.prototxt import Definition
from ..formats.scanner import MAX_LAYERS, format_unknown_fields
from ..formats.schema import Message, new_message
from ..layer_types.base import require
from ..layer_types.opaque import Opaque
from ..layer_types.registry import DEFAULT, get_implementations
from ..layer_types.routing import Input
from .layer_classes import InvalidLayer, create_layer, resolve_layer_class
from .node import InactiveParameters, Node, Shapes, Value
from .shape_inference import infer_top_shapes

# Later errors get no suggestions. A similar-name search for each of thousands of invalid layers would take minutes.
_MAX_DETAILED_ERRORS = 20


class EditContext(NamedTuple):
    """What an edited graph inherits from the graph before the edit. The mappings are indexed by layer key."""

    keys: Sequence[int]  # of the definition's layers
    bypassed: Mapping[int, str]  # the prototxt of each bypassed layer
    original_definition: Definition  # before any edit
    unchanged_nodes: Mapping[int, Node]
    implementations: Mapping[int, str]
    traced_definition: Definition  # the latest trace of an imported model, without the user's edits


class Graph:
    """The layers of `definition` that `net_state` includes, as nodes in execution order.

    With `partial`, an invalid layer becomes a node with an `error_message`, and raises no error.
    With `for_drawing`, no Python layer's module is imported, and shape inference records its errors in the same way.
    """

    def __init__(
        self,
        definition: Definition,
        net_state: Message,
        dtype: np.dtype,
        partial: bool = False,
        for_drawing: bool = False,
        context: EditContext | None = None,
    ) -> None:
        self.definition, self.name, self.phase = definition, definition.net.name, net_state.phase
        self.nodes: list[Node] = []
        self.values: list[Value] = []
        self.versions: dict[str, list[Value]] = {}  # the values of each blob name, in execution order
        self.net_state, self.partial, self.dtype, self._for_drawing = net_state, partial, dtype, for_drawing
        context = context or _create_initial_context(definition)
        self.keys, self.bypassed, self.original_definition = context.keys, context.bypassed, context.original_definition
        self.traced_definition = context.traced_definition
        self.inactive_parameters: dict[int, InactiveParameters] = {}  # by layer key
        self._error_count = 0
        with prefix_errors(definition.source):
            require(definition.net.layer, "it has no layers. Check that this is the net's prototxt.")
            require(len(definition.net.layer) <= MAX_LAYERS, f"it has more than the limit of {MAX_LAYERS:,} layers.")
        for index, (key, spec) in enumerate(zip(self.keys, definition.net.layer)):
            location = definition.get_location(index)
            node = Node(len(self.nodes), key, spec, location, implementation=context.implementations.get(key, DEFAULT))
            if key not in context.unchanged_nodes or not self._try_reuse_layer(node, context.unchanged_nodes[key]):
                with prefix_errors(location):
                    if is_included(spec, net_state):
                        self._add_node(node)
        require(self.nodes, f"{definition.source}: its include rules leave no layer. Try the other phase.")
        self.build_lookup_tables()

    def build_lookup_tables(self) -> None:
        """Compute the attributes that are derived from `nodes`, `values` and `versions`."""
        self.inputs = [value for value in self.values if value.producer.is_input]
        self.sources = [value for value in self.values if value.producer.is_input or value.initial_value is not None]
        self.outputs = self._find_outputs()
        self.nodes_by_key = {node.key: node for node in self.nodes}
        self.invalid_nodes = [node for node in self.nodes if node.error_message]
        self.opaque_layers = [node.layer for node in self.nodes if isinstance(node.layer, Opaque)]
        self._nodes_by_name = {node.name: node for node in self.nodes}

    def _find_outputs(self) -> list[Value]:
        """Return the declared outputs and any unread loss, or without a declaration, every unread value."""
        unread = [versions[-1] for versions in self.versions.values() if not versions[-1].consumers]
        names = dict.fromkeys(self.definition.net.output)
        if not names:
            return unread
        if missing := [name for name in names if name not in self.versions and not self.partial]:
            written = {top for spec in self.definition.net.layer for top in spec.top}  # in any phase
            for name in missing:
                if name not in written:
                    hint = format_suggestion(name, self.versions) or " Remove that line."
                    raise CaffeLabError(f"{self.definition.source}: no layer writes its `output` {name!r}.{hint}")
        declared = [self.versions[name][-1] for name in names if name in self.versions]
        for value in declared:
            value.is_declared_output = True
        return declared + [value for value in unread if value.loss_weight and not value.is_declared_output]

    @property
    def is_imported(self) -> bool:
        """Whether the definition comes from another framework, as its declared outputs show."""
        return bool(self.definition.net.output)

    def get_main_output(self) -> Value:
        """Return the first declared output that holds floats, or else the last output that a layer computes."""
        declared = (value for value in self.outputs if value.is_declared_output and value.is_differentiable)
        return next(declared, None) or max(
            self.outputs or self.values, key=lambda value: (bool(value.producer.bottoms), value.index)
        )

    def find_module_output(self, path: str) -> Node | None:
        """Return the last node whose first top is the result of the module `path`, or None."""
        return next((node for node in reversed(self.nodes) if path in node.spec.output_of), None)

    def find_parameter_owner(self, path: str) -> Node | None:
        """Return the first node that has the parameter `path`.weight, or else another of the module `path`, or None."""
        owners: dict[str, Node] = {}
        for node in self.nodes:
            for entry in node.spec.param:
                if entry.name.rpartition(".")[0] == path:
                    owners.setdefault(entry.name, node)
        return owners.get(f"{path}.weight") or next(iter(owners.values()), None)

    def get_node(self, layer: str | int) -> Node:
        """Return the node whose name or index is `layer`. Of several with one name, return the last, as Caffe does.

        The path of a module selects the node that computes its result.
        """
        if not isinstance(layer, str):
            if layer not in range(-len(self.nodes), len(self.nodes)):
                raise CaffeLabError(f"Expected a layer's name, or an index below {len(self.nodes)}, not {layer!r}.")
            return self.nodes[int(layer)]
        if layer in self._nodes_by_name:
            return self._nodes_by_name[layer]
        if node := self.find_module_output(layer):
            return node
        if layer in self.versions:
            producers = " or ".join(repr(value.producer.name) for value in self.versions[layer])
            raise UnknownNameError(f"{layer!r} is a blob, not a layer. Did you mean {producers}, which writes it?")
        names = [*self._nodes_by_name, *(path for node in self.nodes for path in node.spec.output_of)]
        raise UnknownNameError(f"The net has no layer {layer!r}.{format_suggestion(layer, dict.fromkeys(names))}")

    def get_blob_versions(self, name: str) -> list[Value]:
        """Return the values of the blob `name` in execution order, or raise UnknownName."""
        if name in self.versions:
            return self.versions[name]
        if (node := self._nodes_by_name.get(name)) and node.tops:
            raise UnknownNameError(f"{name!r} is a layer, not a blob. Its top is {node.tops[0].name!r}.")
        raise UnknownNameError(f"The net has no blob {name!r}.{format_suggestion(str(name), self.versions)}")

    def resolve_blob_name(self, name: str) -> str:
        """Return `name` if it is a blob's, or the blob that holds the result of the module `name`. Otherwise raise."""
        if name not in self.versions and (node := self.find_module_output(name)) and node.tops:
            return node.tops[0].name
        return self.get_blob_versions(name)[0].name

    def get_inactive_specs(self) -> dict[int, Message]:
        """Return the definition's layers that are bypassed or excluded by their rules, by key."""
        specs = zip(self.keys, self.definition.net.layer)
        return {key: spec for key, spec in specs if key not in self.nodes_by_key or key in self.bypassed}

    def get_declared_shapes(self) -> Shapes:
        """Return the shapes that the definition declares for its inputs."""
        shapes = {}
        for node in self.nodes:
            if not node.error_message and isinstance(node.layer, Input):
                for top, shape in zip(node.tops, node.layer.shapes):
                    with prefix_errors(node.source_location):
                        shapes[top] = validate_shape(shape, f"its top {top.name!r}")
        return shapes

    @cached_property
    def declared_input_shapes(self) -> dict[str, Shape]:
        """`get_declared_shapes` by blob name."""
        return {value.name: shape for value, shape in self.get_declared_shapes().items()}

    def infer_shapes(self, shapes: Shapes, nodes: Iterable[Node] | None = None) -> Shapes:
        """Add the top shapes of `nodes` (by default, all) to `shapes`, and return it.

        A node is skipped if the shape of one of its bottoms is unknown.
        """
        for node in self.nodes if nodes is None else nodes:
            is_known = node.is_input or (node.tops and all(top in shapes for top in node.tops))
            if node.error_message or is_known or not all(bottom in shapes for bottom in node.bottoms):
                continue
            try:
                with prefix_errors(node.source_location):
                    top_shapes = infer_top_shapes(node, [shapes[bottom] for bottom in node.bottoms])
                    for top, shape in zip(node.tops, top_shapes):
                        shapes.setdefault(top, shape)
            except CaffeLabError as error:
                if not self._for_drawing:
                    raise
                node.error_message = str(error)
        return shapes

    def _try_reuse_layer(self, node: Node, previous: Node) -> bool:
        """Add `node` with the layer object of `previous`. Return False if its bottoms or tops no longer connect."""
        versions, bottom_names = self.versions, [bottom.name for bottom in previous.bottoms]
        if not all(map(versions.__contains__, bottom_names)):
            return False
        for top in previous.tops:
            if top.name in versions and top.name not in bottom_names:
                return False
        node.layer, has_same_dtypes = previous.layer, True
        for old_bottom in previous.bottoms:
            node.bottoms.append(bottom := versions[old_bottom.name][-1])
            bottom.consumers.append(node)
            has_same_dtypes &= bottom.own_dtype is old_bottom.own_dtype
        for top in previous.tops:
            index, dtype = len(self.values), top.own_dtype
            self._add_top(Value(index, top.key, top.name, node, top.loss_weight, top.initial_value, [], dtype))
        if not has_same_dtypes:
            with prefix_errors(node.source_location):
                self._infer_dtypes(node)
        self.nodes.append(node)
        return True

    def _add_top(self, top: Value) -> None:
        top.producer.tops.append(top)
        self.values.append(top)
        self.versions.setdefault(top.name, []).append(top)

    def _add_node(self, node: Node) -> None:
        spec, default_loss_weight = node.spec, 0.0
        try:
            default_loss_weight = self._create_layer(node)
        except CaffeLabError as error:
            self._record_error(node, error)
        for name in spec.bottom:
            if name in self.versions:
                node.bottoms.append(self.versions[name][-1])
                node.bottoms[-1].consumers.append(node)
            else:
                hint = self._format_missing_bottom_hint(name)
                self._record_error(node, CaffeLabError(f"no earlier layer writes its bottom {name!r}.{hint}"))
        if not node.error_message and not self._for_drawing:
            try:
                node.layer.inspect_producers(node.bottoms)
            except CaffeLabError as error:
                self._record_error(node, error)
        bottom_names = set(spec.bottom)
        for index, name in enumerate(spec.top):
            if name in self.versions and (name not in bottom_names or self.versions[name][-1].producer is node):
                message = f"its top {name!r} is already written by {self.versions[name][-1].producer.name!r}."
                self._record_error(node, CaffeLabError(f"{message} Rename one."))
            initial_value = getattr(node.layer, "constant_tops", {}).get(index)
            self._add_top(Value(len(self.values), (node.key, index), name, node, initial_value=initial_value))
        for top, weight in zip(node.tops, spec.loss_weight or ([] if node.error_message else [default_loss_weight])):
            top.loss_weight = weight
        self._infer_dtypes(node)
        self.nodes.append(node)

    def _infer_dtypes(self, node: Node) -> None:
        try:
            node.infer_top_dtypes()
        except CaffeLabError as error:
            self._record_error(node, error)

    def _create_layer(self, node: Node) -> float:
        """Validate `node.spec` and set `node.layer`. Return the default loss weight of the first top."""
        spec, is_brief = node.spec, self._error_count > _MAX_DETAILED_ERRORS
        require(spec.type != "Python" or not self._for_drawing, "its class is not imported just for a drawing.")
        if is_brief:
            require(get_implementations(spec.type), f"the type {spec.type!r} is unknown to caffelab.")
        resolved_class = resolve_layer_class(spec, node.implementation)
        loss_weight = getattr(resolved_class, "default_loss_weight", 0.0)
        if loss_weight and not spec.top:
            spec.top.append(spec.name)  # A loss need not name its top.
        node.layer = create_layer(resolved_class, spec, self.phase, self.dtype)
        for name, blobs in (("loss_weight", spec.top), ("propagate_down", spec.bottom)):
            count = len(getattr(spec, name))
            require(count in (0, len(blobs)), f"it has {count} `{name}`. Give {len(blobs)}, or none.")
        if self.partial and (unknown := self.definition.get_unknown_fields(spec)[:3]):
            raise CaffeLabError(f"`{unknown[0].name}` is unknown." if is_brief else " ".join(map(str, unknown)))
        return loss_weight

    def _format_missing_bottom_hint(self, name: str) -> str:
        if self._error_count > _MAX_DETAILED_ERRORS:
            return ""
        producers = [spec for spec in self.definition.net.layer if name in spec.top and name not in spec.bottom]
        if later := [spec for spec in producers if is_included(spec, self.net_state)]:
            return f" {later[0].name!r} does, but comes later. Layers run in order, so there can be no cycle."
        if producers:
            return f" {producers[0].name!r} would, but its rules leave it out. Try another phase, level or stages."
        return format_suggestion(name, self.versions) or " Add an Input layer before it."

    def _record_error(self, node: Node, error: CaffeLabError) -> None:
        """Mark `node` as invalid in a partial graph. In any other, raise `error`."""
        if not self.partial:
            raise error
        self._error_count += 1
        # Truncate the list of suggestions to five, since a banner shows the message.
        message = re.sub(r"(nearest first: (?:[^,.]+, ){4}[^,.]+),[^.]*", r"\1", str(error))
        node.error_message, node.layer = node.error_message or message, InvalidLayer(node.spec, self.phase)
        node.layer.dtype = self.dtype


def build_graph(
    definition: Definition,
    phase: int,
    level: int,
    stages: Sequence[str],
    dtype: np.dtype,
    partial: bool = False,
    bypassed: Mapping[int, str] | None = None,
) -> Graph:
    """Return the validated graph of an unedited `definition`. `bypassed` maps layer indices to their prototxt."""
    net_state = create_net_state(definition, phase, level, stages)
    return build_checked_graph(definition, net_state, dtype, partial, _create_initial_context(definition, bypassed))


def build_checked_graph(
    definition: Definition, net_state: Message, dtype: np.dtype, partial: bool, context: EditContext | None = None
) -> Graph:
    """Return a Graph, or raise CaffeLabError. The error also lists unknown fields, which often cause other errors."""
    unknown = [field for field in definition.unknown_fields if not partial or field.layer is None]
    messages = format_unknown_fields(definition.source, unknown)
    try:
        graph = Graph(definition, net_state, dtype, partial, context=context)
    except CaffeLabError as error:
        messages.insert(0, str(error))
    if messages:
        raise CaffeLabError("\n".join(messages))
    return graph


def build_drawable_graph(definition: Definition, phase: int) -> Graph:
    """Return a graph of `definition` in `phase` that keeps invalid layers and imports no user code."""
    return Graph(definition, new_message("NetState", phase=phase), np.dtype(np.float32), partial=True, for_drawing=True)


def create_net_state(definition: Definition, phase: int, level: int, stages: Sequence[str]) -> Message:
    """Return a NetState with the definition's stages and `stages`. A `level` of 0 selects the definition's level."""
    declared = definition.net.state
    stages = [*declared.stage, *([stages] if isinstance(stages, str) else stages)]
    return new_message("NetState", phase=phase, level=level or declared.level, stage=stages)


def is_included(spec: Message, net_state: Message) -> bool:
    """Return whether the `include` or `exclude` rules of the layer `spec` admit it in `net_state`."""

    def matches_rule(rule: Message) -> bool:
        return (
            (not rule.HasField("phase") or rule.phase == net_state.phase)
            and (not rule.HasField("min_level") or net_state.level >= rule.min_level)
            and (not rule.HasField("max_level") or net_state.level <= rule.max_level)
            and set(rule.stage) <= set(net_state.stage)
            and set(rule.not_stage).isdisjoint(net_state.stage)
        )

    require(not (spec.include and spec.exclude), "give `include` rules or `exclude` rules, but not both.")
    return any(map(matches_rule, spec.include)) if spec.include else not any(map(matches_rule, spec.exclude))


def _create_initial_context(definition: Definition, bypassed: Mapping[int, str] | None = None) -> EditContext:
    return EditContext(range(len(definition.net.layer)), bypassed or {}, definition, {}, {}, definition)
