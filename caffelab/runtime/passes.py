"""Runs forward and backward passes over a store: finds or compiles the plan, allocates its buffers, and runs it."""

from collections.abc import Mapping, Sequence
from math import prod

from ..arrays import Array, Shape, format_shape
from ..backends.device import CPU
from ..compiler.layout import Layout
from ..compiler.memory_estimates import estimate_forward_size
from ..compiler.memory_plan import DATA_BUFFER, DIFF_BUFFER, REUSED_DIFF_BUFFER, WORKSPACE_BUFFER
from ..errors import CaffeLabError
from ..graph.layer_classes import is_custom
from ..graph.node import Node, Shapes, Value
from ..graph.span import Span
from .backward import BackwardPlan
from .forward import ForwardPlan
from .host_mirrors import TensorKey
from .lazy_tensors import UNSHAPED, get_constant, is_placeholder, is_zero
from .repeated_forward import RepeatableForward
from .state import State
from .store import StateStore

_MAX_SHORT_POOLED_SIZE = 1 << 22  # floats. A pool retains its buffer after the pass.
MIN_REUSED_DIFF_SIZE = 1 << 25  # floats in an arena, from which a backward pass reuses the memory of its diffs


def get_span(store: StateStore, first: int, last: int) -> Span:
    """Return the cached span of the nodes from `first` to `last`, inclusive. The caller holds the store's lock."""
    return store.plans.get_or_create((first, last), Span, store.state.graph, first, last)


def get_layout(store: StateStore, span: Span, implementations: tuple[str, ...], known: Sequence[Value] = ()) -> Layout:
    """Return the cached layout of `span`, in which the nodes that have one of `implementations` run as kernels.

    Shapes are inferred from those of the span's incoming values and of the `known` ones.
    """
    state = store.state
    shapes = state.get_shapes([*span.incoming, *known])
    for value in span.incoming:
        if value not in shapes:
            unshaped = next((source for source in state.graph.inputs if state.data[source] is UNSHAPED), value)
            raise CaffeLabError(
                f"{unshaped.producer.source_location}: the blob {unshaped.name!r} has no shape yet. "
                f"Give it one with net.blobs[{unshaped.name!r}].reshape(...), then call net.reshape()."
            )
    patched_nodes = frozenset(value.producer for value in state.patches)
    key = (span, implementations, patched_nodes, *shapes.values())
    return store.plans.get_or_create(key, _create_layout, store, span, shapes, implementations, patched_nodes)


def reshape_graph(store: StateStore) -> None:
    """Give every value the shape that follows from the inputs, and create the parameters that this makes possible."""
    with store.mutate() as state:
        shapes = state.graph.infer_shapes(state.get_shapes(state.graph.sources))
        store.parameters.create_parameters(state, state.graph.nodes, shapes)
        state.resize(shapes)


def reshape_blob(store: StateStore, name: str, shape: Shape) -> None:
    """Give all versions of the blob `name` this shape. It keeps its data if the element count is unchanged."""
    with store.mutate() as state:
        versions, old = state.graph.versions[name], state.get_tensor(("data", name))
        if old.shape == shape and old is not UNSHAPED:
            return
        if versions[0] in state.graph.sources:
            state.visible_data[name] = versions[0]
        state.resize(dict.fromkeys(versions, shape))
        data = (
            store.evaluator(old).reshape(shape)
            if prod(old.shape) == prod(shape)
            else get_constant(shape, 0.0, old.dtype)
        )
        state.set_data(state.visible_data[name], data)
        state.written_data.add(name)


def run_forward(
    store: StateStore,
    span: Span,
    inputs: Mapping[Value, Array] | None = None,
    is_replay: bool = False,
    keeps_shapes: bool = False,
) -> None:
    """Write `inputs`, then run `span`. It stops after a layer that reshapes a top, which `state.progress` shows.

    With `is_replay`, it reuses the last pass's random numbers and patches. With `keeps_shapes`, the current shapes of
    the span's tops are used, and not inferred.
    """
    overwritten = store.plans.get_or_create((span, "overwritten"), _find_overwritten_blobs, span)
    with store.mutate(("data", "diff"), overwritten) as state:
        for value, array in (inputs or {}).items():
            state.resize({value: array.shape})
            state.visible_data[value.name] = value
            state.write(("data", value.name), array)
        if not is_replay:
            state.propagate_written_inputs(span)
            state.drop_unpinned_patches(span)
        layout = get_layout(store, span, store.kernel_implementations, span.produced if keeps_shapes else ())
        plan = store.plans.get_or_create((layout, "forward"), ForwardPlan, layout, store.plans.packed_weights)
        plan.release_data(state)
        plan.run(state, store.evaluator, _acquire_buffer(store, DATA_BUFFER, layout.memory.size, span), is_replay)
        if plan.has_only_kernels and plan.device is CPU and _is_long(store, span) and not (is_replay or keeps_shapes):
            shapes = {value: array.shape for value, array in (inputs or {}).items()}
            pool = store.buffer_pools[DATA_BUFFER, True]
            store.last_forward = RepeatableForward(plan, shapes, pool, store.change_count + 1)  # `mutate` adds 1.


def run_backward(
    store: StateStore,
    first: int,
    last: int,
    seeds: Mapping[str, Array] | None = None,
    param_slots: frozenset[int] | None = None,
    needs_input_gradients: bool = True,
) -> None:
    """Write `seeds` to the diffs of those blobs, then run the nodes from `last` back to `first`."""
    if faulty := next((node for node in store.state.graph.invalid_nodes if node.index <= last), None):
        raise CaffeLabError(f"{faulty.source_location}: {faulty.error_message}")
    local_span = _get_local_span(store, first, last) if store.open_checkpoint and not seeds else None
    with store.mutate(("diff", "param_diff"), (), local_span) as state:
        span, graph, plans = get_span(store, first, last), state.graph, store.plans
        # Kernels recompute the fused values from the stored ones, which is wrong after a write.
        implementations = store.kernel_implementations if state.stale.isdisjoint(span.indices) else ()
        layout = get_layout(store, span, implementations)
        if any(state.data[top].shape != layout.shapes[top] for top in span.dynamic_tops):
            layout = get_layout(store, span, implementations, span.dynamic_tops)
        if not (state.arena and state.arena[0] is layout):
            _check_forward_results(state, span, layout.shapes)
        for name, array in (seeds or {}).items():
            state.write(("diff", name), array)
        gradients = state.get_incoming_gradients(span)
        # As in Caffe, `force_backward` calls a custom backward even with zero diffs, since its result may be nonzero.
        is_forced = graph.definition.net.force_backward and plans.get_or_create(
            (span, "custom"), _has_custom_layer, span
        )
        seeded = tuple(value for value, terms in gradients.items() if is_forced or not all(map(is_zero, terms)))
        options = (seeded, param_slots, needs_input_gradients, _should_reuse_diffs(store, layout))
        plan = plans.get_or_create((layout, *options), BackwardPlan, layout, plans.packed_weights, *options)
        if store.gradient_accumulator is None or store.gradient_accumulator[0] is not plan:
            size = 2 * layout.get_stored_size() - layout.memory.size + sum(plan.buffer_sizes.values())
            _check_memory(store, size, "the blobs and their diffs")
            store.gradient_accumulator = (plan, *plan.allocate_param_diffs(store.dtype))
        _, accumulator, accumulator_views = store.gradient_accumulator
        plan.binder.release_diffs(state)
        diffs, workspace, reused_diffs = (
            _acquire_buffer(store, buffer, plan.buffer_sizes[buffer], span)
            for buffer in (DIFF_BUFFER, WORKSPACE_BUFFER, REUSED_DIFF_BUFFER)
        )
        buffers = [_get_forward_arena(store, layout), diffs, accumulator, workspace, reused_diffs]
        plan.run(state, store.evaluator, buffers, accumulator_views, gradients)
        state.progress = 2 * len(graph.nodes) - first


def _should_reuse_diffs(store: StateStore, layout: Layout) -> bool:
    """Return whether the diffs are large, and unlikely to be read: by a stepper, or to refresh a user's mirror."""
    state = store.state
    if layout.memory.size < MIN_REUSED_DIFF_SIZE or layout.device is not CPU or store.open_checkpoint:
        return False
    mirrored = (state.visible_diff[str(name)] for kind, name in store.mirrors.list_keys() if kind == "diff")
    is_inner_diff_held = any(value.consumers and value.producer.index in layout.span.indices for value in mirrored)
    return state.arena is not None and state.arena[0] is layout and not is_inner_diff_held


def _has_custom_layer(span: Span) -> bool:
    return any(is_custom(node.layer) for node in span.nodes)


def _get_local_span(store: StateStore, first: int, last: int) -> Span | None:
    """Return the span, unless its backward pass may write outside it: by a user's code, or by creating parameters."""
    span = get_span(store, first, last)
    return None if any(is_custom(node.layer) or node.parameters is None for node in span.nodes) else span


def _create_layout(
    store: StateStore, span: Span, shapes: Shapes, implementations: tuple[str, ...], patched_nodes: frozenset[Node]
) -> Layout:
    store.state.graph.infer_shapes(shapes, span.nodes)
    store.parameters.create_parameters(store.state, span.nodes, shapes)
    layout = Layout(span, shapes, implementations, patched_nodes, store.plans.device)
    _check_memory(store, estimate_forward_size(layout), "the blobs")
    return layout


def _check_forward_results(state: State, span: Span, shapes: Shapes) -> None:
    """Raise CaffeLabError unless every top in `span` holds the result of a forward pass with these `shapes`."""
    for value in span.produced:
        data = state.data[value]
        if is_placeholder(data):
            raise CaffeLabError(
                f"{value.producer.source_location}: the last forward pass failed before its end. Run it again."
            )
        if data.shape != shapes[value] or data is UNSHAPED:
            raise CaffeLabError(
                f"{value.producer.source_location}: its top is {format_shape(data.shape)}, but an input "
                "has been reshaped since. Run forward before backward."
            )


def _check_memory(store: StateStore, element_count: int, description: str) -> None:
    """Raise CaffeLabError if `element_count` elements and the parameters exceed the device's available memory.

    It is called before a pass begins, so that the results of the previous pass survive the error.
    """
    params, source = store.state.params, store.state.graph.definition.source
    # Cached, since each step of a deep net checks its memory. A slot changes its size only with the graph.
    element_count += store.plans.get_or_create(("parameter count", len(params)), sum, (array.size for array in params))
    store.plans.device.check_memory(element_count * store.dtype.itemsize, f"{source}: {description}")


def _get_forward_arena(store: StateStore, layout: Layout) -> Array:
    """Return a buffer with the data in `layout`'s arrangement: that of the last forward pass, or else a new copy."""
    state = store.state
    if state.arena and state.arena[0] is layout:
        return state.arena[1].get_arena()
    device, size = layout.device, layout.memory.size
    is_long = _is_long(store, layout.span)
    arena = device.allocate(size) if is_long else _acquire_buffer(store, DATA_BUFFER, size, layout.span)
    for value in set(layout.memory.owners.values()):
        device.copy_into(
            device.view_tensor(layout.memory.arrays[value], arena),
            store.evaluator.evaluate_on_device(state.data[value]),
        )
    return arena


def _acquire_buffer(store: StateStore, buffer: int, element_count: int, span: Span) -> Array:
    device, is_long = store.plans.device, _is_long(store, span)
    if device is CPU and (is_long or element_count <= _MAX_SHORT_POOLED_SIZE):
        # Short spans have their own pools, so that a single step does not evict the buffers of whole passes.
        return store.buffer_pools[buffer, is_long].acquire(element_count)
    return device.allocate(element_count)


def _is_long(store: StateStore, span: Span) -> bool:
    return 2 * (span.last - span.first + 1) > len(store.state.graph.nodes)


def _find_overwritten_blobs(span: Span) -> set[TensorKey]:
    """Return the blobs that a forward pass over `span` replaces without reading."""
    input_names = {value.name for value in span.incoming}
    return {("data", name) for name in span.last_versions if name not in input_names}
