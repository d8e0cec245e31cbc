"""Locating the first NaN or infinity of a diverged iteration."""

from collections.abc import Iterator

import numpy as np

from ..debugger.masks import holds_mask
from ..errors import CaffeLabError
from ..graph.node import Node
from ..runtime.lazy_tensors import LazyTensor
from ..runtime.runtime import Runtime

_DATA_ADVICE = "Check the data."
_RATE_ADVICE = "Lower the learning rate, or set `clip_gradients`."


class DivergenceError(CaffeLabError):
    """An iteration would have made the weights NaN or infinite, and was rolled back."""

    layer: str | None = None  # the first layer with a non-finite value
    is_caused_by_data = False  # whether that layer is an input or a data layer


def create_divergence_error(
    runtime: Runtime, iteration: int, symptom: str, updated_node: Node | None = None
) -> DivergenceError:
    """The error names the first non-finite tensor in the order of computation, or else `updated_node`."""
    node, cause = updated_node, f"its update overflows. {_RATE_ADVICE}"
    for candidate, description, tensor, advice in _iterate_tensors(runtime):
        if not np.isfinite(array := runtime.get_array(tensor)).all():
            node, cause = candidate, f"{description} holds {'NaN' if np.isnan(array).any() else 'infinity'}. {advice}"
            break
    details = f"The first bad layer is {node.name!r} ({node.type}): {cause}" if node else _RATE_ADVICE
    error = DivergenceError(f"Training stopped at iteration {iteration}, where {symptom}. {details}")
    error.layer, error.is_caused_by_data = node.name if node else None, cause.endswith(_DATA_ADVICE)
    return error


def _iterate_tensors(runtime: Runtime) -> Iterator[tuple[Node, str, LazyTensor, str]]:
    """Yield the node, a description, the tensor and advice for each tensor, in the order of computation."""
    view = runtime.view
    for node in view.graph.nodes:
        for slot, parameter in zip(node.slots, node.parameters or []):
            if parameter.learned:  # Running statistics already include this pass.
                yield node, f"its parameter {parameter.name!r}", view.params[slot], "Start from finite weights."
        advice = f"If its input is valid, the updates are too large. {_RATE_ADVICE}"
        for top in (top for top in node.tops if not holds_mask(runtime, top)):
            yield node, f"its top {top.name!r}", view.data[top], advice if node.bottoms else _DATA_ADVICE
    advice = f"Its forward pass was finite, so check its backward. {_RATE_ADVICE}"
    for node in reversed(view.graph.nodes):
        for bottom in node.bottoms:
            # If several consumers add to a diff, only this node's term is evidence about this node.
            is_sum = bottom.use_count > 1
            terms = view.partial_gradients.get(bottom, []) if is_sum else [(node.index, view.diff[bottom])]
            for consumer_index, tensor in terms:
                if consumer_index == node.index:
                    yield node, f"its gradient for {bottom.name!r}", tensor, advice
        for slot, parameter in zip(node.slots, node.parameters or []):
            yield node, f"the gradient of its {parameter.name}", view.param_diffs[slot], advice
