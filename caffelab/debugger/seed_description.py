"""Describes what backward starts from, where that is not simply the net's only output or loss."""

from ..graph.graph import Graph
from ..graph.node import Node, Value
from ..runtime.weight_matching import format_names


def describe_seed(graph: Graph, score_output: Value | None) -> str:
    """Return which outputs or losses get a gradient, or why none reaches a layer. Return "" if that is evident."""
    if score_output is None:
        terms = [f"{value.loss_weight:g} × {value.name!r}" for value in graph.values if value.loss_weight]
        listed = " + ".join(terms[:5] + ["…"] * (len(terms) > 5))
        return f"Backward starts from the loss {listed}." if len(terms) > 1 else ""
    name = score_output.name
    if barrier := find_gradient_barrier(score_output):
        is_detector = barrier.layer.scores_bottom is not None
        advice = " The Why tab follows the class score of a box instead." * is_detector
        cause = f"{barrier.name!r} ({barrier.type}) passes no gradient"
        return f"Backward starts from {name!r}, but {cause}, so the diffs before it are zero.{advice}"
    other_names = [value.name for value in graph.outputs if value is not score_output and value.producer.bottoms]
    return f"Backward starts from {name!r}. No gradient enters at {format_names(other_names, 5)}." * bool(other_names)


def find_gradient_barrier(output: Value) -> Node | None:
    """If no gradient of `output` can reach a parameter or an input, return the last layer that stops it."""
    pending, visited, barriers = [output.producer], {output.producer}, []
    while pending:
        node = pending.pop()
        producers = {bottom.producer for bottom, flag in zip(node.bottoms, node.propagate_down) if flag}
        if node.slots or not node.bottoms or node.error_message:
            return None
        barriers += [node] * (not producers)
        pending += producers - visited
        visited |= producers
    return max(barriers, key=lambda node: node.index)
