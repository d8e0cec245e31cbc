"""Transferring diffs and parameters between a net's state and a pycaffe layer, which shares them with it in Caffe."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from ..arrays import Array
from ..errors import prefix_errors
from ..graph.node import Node
from ..layer_types.base import SharedBuffers, require
from ..layer_types.user_layer import LayerAdapter, get_forward_diff
from .plan import Frame
from .state import State

_NO_SHARED_BUFFERS = nullcontext()


def share_buffers(node: Node, frame: Frame) -> AbstractContextManager[SharedBuffers | None]:
    """Yield the buffers for one forward or backward call of `node`, and store its writes if it succeeds."""
    return _exchange_buffers(node, frame) if isinstance(node.layer, LayerAdapter) else _NO_SHARED_BUFFERS


def uses_param_diffs_in_forward(node: Node) -> bool:
    return isinstance(node.layer, LayerAdapter) and any(
        tensor_kind == "param_diff" for tensor_kind, _ in node.layer.forward_diffs
    )


def reset_param_diffs(state: State) -> None:
    """Set each parameter's diff to zeros, or to the values that the last forward pass left in it."""
    state.clear_param_diffs()
    for node in filter(uses_param_diffs_in_forward, state.graph.nodes):
        for index, slot in enumerate(node.slots):
            diff = get_forward_diff(state.memos.get(node, {}), ("param_diff", index))
            if diff is not None and diff.size == state.params[slot].size:
                state.param_diffs[slot] = diff.reshape(state.params[slot].shape)


@contextmanager
def _exchange_buffers(node: Node, frame: Frame) -> Iterator[SharedBuffers]:
    state, evaluate, shared = frame.state, frame.evaluate.evaluate_on_device, SharedBuffers()
    for index, diff in enumerate(node.reshape_params(evaluate(state.param_diffs[slot]) for slot in node.slots)):
        # Copies on other devices are cached by identity, and backward passes modify this array in place.
        shared.current["param_diff", index] = diff[...]
    for index, top in enumerate(node.tops):
        if not top.consumers:  # Otherwise its consumers' backward overwrites it.
            shared.current["top_diff", index] = evaluate(state.diff[top])
    yield shared
    for (tensor_kind, index), array in shared.written.items():
        if tensor_kind in ("param", "param_diff"):
            _store_parameter(node, frame, index, array, is_diff=tensor_kind == "param_diff")
            continue
        value, consumers = (node.tops[index], []) if tensor_kind == "top_diff" else (node.bottoms[index], [node])
        if value.consumers == consumers and array.shape == state.diff[value].shape:
            state.diff[value] = array
            state.transient_diffs.discard(value)


def _store_parameter(node: Node, frame: Frame, index: int, array: Array, is_diff: bool) -> None:
    state, slot = frame.state, node.slots[index]
    with prefix_errors(node.source_location):
        require(array.size == state.params[slot].size, f"it reshapes `blobs[{index}]` in a pass. Shape it in `setup`.")
    array = array.reshape(state.params[slot].shape)
    if not is_diff:  # Only backward writes parameters this way. As after forward's writes, the tops stay current.
        is_current = node.index not in state.stale
        state.set_params({slot: array})
        if is_current:
            state.stale.discard(node.index)
    elif slot in frame.param_diffs:  # The backward pass accumulates in this memory.
        frame.param_diffs[slot][...] = frame.device.to_device(array)
    elif not frame.is_replay:
        state.param_diffs[slot] = array
