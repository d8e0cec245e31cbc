"""Naming the cause of a difference, by experiments that remove it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from math import isfinite
from typing import NamedTuple

import numpy as np

from ...arrays import format_shape
from ...graph.node import Node
from ..formatting import format_number
from .blame import has_other_weights, list_effective_nodes, select_faulty_node
from .distances import compute_error, fit_factor, is_channel_affine
from .segments import Mismatch, Segment
from .variants import create_variant, format_setting, list_setting_changes, list_weight_changes

# By a part of the name of the setting that differs, or else of its message.
_SETTING_CAUSES = {
    "ceil_mode": "ceil against floor",
    "round_mode": "ceil against floor",
    "eps": "epsilon",
    "align_corners": "align_corners",
    "coordinates": "align_corners",
    "pad": "padding",
    "axis": "axis",
    "scale": "scale",
}
_MAX_TESTED_NODES = 8  # A longer segment is not one operation in two forms.


class Fault(NamedTuple):
    """A layer of the candidate that differs from the reference on equal inputs."""

    layer: str
    cause: str
    explanation: str
    error: float  # relative, on the reference's inputs
    is_in_gradient: bool = False  # whether only its backward differs
    suspects: tuple[str, ...] = ()  # the layers that could be at fault, if there are several

    def __str__(self) -> str:
        return f"{self.layer!r}, {self.cause}: {self.explanation}"


Finding = tuple[Node, str, str]  # the candidate's layer, the cause and its explanation


def find_cause(mismatch: Mismatch) -> Fault | None:
    """Return the fault, if one of the usual causes explains the whole difference."""
    if max(len(mismatch.candidate.nodes), len(mismatch.reference.nodes)) > _MAX_TESTED_NODES:
        return None
    for experiment in (_test_training_mode, _test_input, _test_weights, _test_settings, _test_bypasses):
        for node, cause, explanation in experiment(mismatch):
            return Fault(node.name, cause, explanation, mismatch.error)
    return None


def describe_difference(mismatch: Mismatch, node: Node) -> Fault:
    """Return a fault at `node` that states what differs, when no experiment has removed the difference."""
    suspects = tuple(member.name for member in list_effective_nodes(mismatch.candidate))
    cause, explanation = next(_list_observations(mismatch, node))
    return Fault(node.name, cause, explanation, mismatch.error, suspects=suspects if len(suspects) > 1 else ())


def _test_training_mode(mismatch: Mismatch) -> Iterator[Finding]:
    own, others = (
        [node for node in segment.nodes if node.layer.is_stochastic or node.layer.uses_batch_statistics]
        for segment in (mismatch.candidate, mismatch.reference)
    )
    if bool(own) != bool(others):
        active = (own or others)[0]
        behavior = "draws random numbers" if active.layer.is_stochastic else "normalizes by the batch's statistics"
        subject = "it" if own else f"the reference's {active.name!r}"
        node = active if own else _find_similar_node(mismatch, active)
        yield node, "training mode", f"{subject} {behavior}. Call eval(), or open the net in the TEST phase."


def _test_input(mismatch: Mismatch) -> Iterator[Finding]:
    """Test the layers that prepare the input, and the first layer that reads it."""
    segment, actual, expected = mismatch.candidate, mismatch.actual, mismatch.expected
    sources = [value for value in segment.inputs if value.producer.is_input]
    nodes = list_effective_nodes(segment)
    if not nodes or not (sources or nodes[0].is_input):
        return
    node, order_note = nodes[0], "the input's channels are in reverse order, as BGR is to RGB."
    if not any(member.slots for member in mismatch.reference.nodes) and actual.shape == expected.shape:
        if any(compute_error(np.flip(actual, axis), expected) < 2e-5 for axis in _list_color_axes(actual.shape)):
            yield node, "channel order", order_note
        if is_channel_affine(actual, expected):
            spread = format_number(float(actual.std() / (expected.std() or 1)))
            note = f"the input has another scale or mean. Its standard deviation is {spread} times the reference's."
            yield node, "input scale", note
    for source in sources:
        x = segment.arrays[source]
        for axis in _list_color_axes(x.shape):
            if mismatch.is_explained(segment, segment.run({source: np.flip(x, axis)})):
                yield node, "channel order", order_note
        if (offset := segment.run({source: np.zeros_like(x)})) is not None and offset.shape == expected.shape:
            factor = fit_factor(actual - offset.astype(float), expected - offset.astype(float))
            is_scaled = x.dtype.kind == "f" and factor and abs(factor - 1) > 1e-2
            if is_scaled and mismatch.is_explained(segment, segment.run({source: x / factor})):
                yield node, "input scale", f"it acts as if its input were {format_number(factor)} times as large."


def _list_color_axes(shape: Sequence[int]) -> list[int]:
    return [axis for axis in (1, len(shape) - 1) if len(shape) > 2 and shape[axis] == 3]


def _test_settings(mismatch: Mismatch) -> Iterator[Finding]:
    """Change the candidate's settings, or else the reference's, since the candidate may have folded the layer."""
    for segment, other in ((mismatch.candidate, mismatch.reference), (mismatch.reference, mismatch.candidate)):
        for node in filter(segment.model.is_standard, segment.nodes if other.nodes else ()):
            for changes in list_setting_changes(node, other.nodes):
                variant = create_variant(node, changes)
                if variant and mismatch.is_explained(segment, segment.run(replacement=variant)):
                    own, theirs = (node, variant) if segment is mismatch.candidate else (variant, node)
                    differences = (
                        f"`{name}` is {format_setting(own.layer.param, name)}, and the reference's is "
                        f"{format_setting(theirs.layer.param, name)}."
                        for name in changes
                    )
                    blamed = node if own is node else _find_similar_node(mismatch, node)
                    yield (
                        blamed,
                        _name_setting_cause([*changes, node.layer.param.DESCRIPTOR.name.lower()]),
                        " ".join(differences),
                    )


def _name_setting_cause(names: list[str]) -> str:
    causes = (cause for name in names for part, cause in _SETTING_CAUSES.items() if part in name)
    return next(causes, "setting")


def _test_weights(mismatch: Mismatch) -> Iterator[Finding]:
    segment = mismatch.candidate
    for node in segment.nodes:
        for cause, description, params in list_weight_changes(node, segment.model.get_params(node)):
            if mismatch.is_explained(segment, segment.run(params={node: params})):
                yield node, cause, f"{description}."


def _test_bypasses(mismatch: Mismatch) -> Iterator[Finding]:
    for segment in (mismatch.candidate, mismatch.reference):
        for node in list_effective_nodes(segment):
            for bottom in (value for value in node.bottoms if value in segment.model.variables and len(node.tops) == 1):
                if not mismatch.is_explained(segment, segment.run_without(node, bottom)):
                    continue
                if segment is mismatch.candidate:
                    yield node, "extra layer", f"the reference has no {node.type} layer here."
                else:
                    own = list_effective_nodes(mismatch.candidate) or [mismatch.candidate.top.producer]
                    is_first = node is list_effective_nodes(segment)[0]
                    blamed = own[0] if is_first else own[-1]
                    yield blamed, "missing layer", f"the reference also has {node.name!r} ({node.type}) here."


def _find_similar_node(mismatch: Mismatch, other: Node) -> Node:
    """Return the candidate's layer that stands for the reference's `other`."""
    similar = (node for node in mismatch.candidate.nodes if node.layer.family == other.layer.family)
    return next(similar, None) or select_faulty_node(mismatch)


def _list_observations(mismatch: Mismatch, node: Node) -> Iterator[tuple[str, str]]:
    """Yield causes with their explanations, the most specific first."""
    actual, expected = mismatch.actual, mismatch.expected
    own, others = list_effective_nodes(mismatch.candidate), list_effective_nodes(mismatch.reference)
    if own and not others:
        yield "extra layer", f"the reference has no {node.type} layer here."
    if isfinite(mismatch.error) and _differs_only_at_border(mismatch):
        yield "padding", "only the elements at the border of its maps differ."
    if actual.shape == expected.shape and np.isfinite(expected).all() > np.isfinite(actual).all():
        yield "not finite", "it gives NaN or infinity."
    has_other = has_other_weights(mismatch, node)
    if has_other and mismatch.error < 1e-2 and _is_16_bit(mismatch.candidate) != _is_16_bit(mismatch.reference):
        yield "16-bit weights", "one model's weights are rounded to 16 bits. To accept that, raise the tolerance."
    if (
        actual.shape == expected.shape
        and compute_error((factor := fit_factor(actual, expected)) * expected, actual) < 2e-6
    ):
        yield (
            "scale",
            f"its values are {format_number(factor, 7 if abs(factor - 1) < 0.01 else 4)} times the reference's.",
        )
    if not has_other:
        yield from _compare_structure(own, others)
    if actual.shape != expected.shape:
        yield (
            "shape",
            f"its top is {format_shape(actual.shape)}, and the reference's is {format_shape(expected.shape)}.",
        )
    if compute_error(np.sort(actual, None), np.sort(expected, None)) < 2e-5:
        yield "element order", "it has the reference's values in another order. Check its axes, channels or heads."
    if has_other:
        yield "weights", f"its parameters are not equivalent to those of the reference's {_format_names(others)}."
    yield "values", f"it computes something else than the reference's {_format_names(others)}."


def _compare_structure(own: list[Node], others: list[Node]) -> Iterator[tuple[str, str]]:
    own, others = ([node for node in nodes if not node.layer.rearranges_values] for nodes in (own, others))
    own_families, other_families = ([node.layer.family for node in nodes] for nodes in (own, others))
    if len(own) < len(others):
        missing_families = Counter(other_families) - Counter(own_families)
        missing = [node for node in others if node.layer.family in missing_families]
        yield "missing layer", f"the reference also has {_format_names(missing)} here."
    if own_families != other_families and Counter(own_families) == Counter(other_families):
        yield "layer order", f"the reference runs {_format_names(others)} in that order."
    if len(own) == len(others) == 1 and own[0].type != others[0].type:
        yield "layer type", f"it is {own[0].type}, and the reference's {others[0].name!r} is {others[0].type}."


def _differs_only_at_border(mismatch: Mismatch) -> bool:
    shape = mismatch.actual.shape
    margins = [min(3, (size - 1) // 2) for size in shape[2:]]
    has_window = any(node.layer.family in ("convolution", "pooling") for node in mismatch.reference.nodes)
    if len(shape) < 4 or not all(margins) or not has_window:
        return False
    interior = (*[slice(None)] * (len(shape) - len(margins)), *(slice(margin, -margin) for margin in margins))
    return compute_error(mismatch.actual[interior], mismatch.expected[interior]) < min(2e-5, 0.01 * mismatch.error)


def _is_16_bit(segment: Segment) -> bool:
    """Return whether every parameter is exactly a float16, or a bfloat16. Both leave 13 bits of a float32 zero."""
    params = [array for node in segment.nodes for array in segment.model.get_params(node)]
    return not any((array.astype(np.float32).view(np.uint32) & 0x1FFF).any() for array in params)


def _format_names(nodes: list[Node]) -> str:
    names = ", ".join(repr(node.name) for node in nodes[:4]) or "layers"
    return names + f" and {len(nodes) - 4} more" * (len(nodes) > 4)
