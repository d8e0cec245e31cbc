"""Text descriptions of a net: Caffe's setup log, and the summary table."""

import logging
from math import prod

from ..arrays import Shape, format_shape
from ..graph.node import Node
from ..layer_types.base import ArrayLayer, cache_last_shapes
from ..runtime.lazy_tensors import UNSHAPED
from ..runtime.view import StateView
from .glog import logger


def log_setup(view: StateView, itemsize: int) -> None:
    """Log the lines that Caffe does, verbatim, since scripts parse them."""
    if not logger.isEnabledFor(logging.INFO):
        return
    shapes, byte_count = view.get_shapes(view.graph.values), 0
    for node in view.graph.nodes:
        logger.info("Creating Layer %s", node.name)
        for bottom in node.bottoms:
            logger.info("%s <- %s", node.name, bottom.name)
        for top in node.tops:
            logger.info("%s -> %s%s", node.name, top.name, " (in-place)" * (top.name in node.spec.bottom))
        logger.info("Setting up %s", node.name)
        for top in node.tops:
            shape = shapes.get(top, (0,))
            logger.info("Top shape: %s(%d)", "".join(f"{size} " for size in shape), prod(shape))
            if top.loss_weight:
                logger.info("    with loss weight %g", top.loss_weight)
            byte_count += prod(shape) * itemsize
        logger.info("Memory required for data: %d", byte_count)
    for output in view.graph.outputs:
        logger.info("This network produces output %s", output.name)
    logger.info("Network initialization done.")


class Summary(str):
    """A string whose repr has no quotes."""

    def __repr__(self) -> str:
        return str(self)


def count_parameters(view: StateView) -> int:
    return sum(array.size for array, users in zip(view.params, view.param_users) if users)


def count_multiply_adds(view: StateView) -> list[int]:
    """Return the count for each layer, or 0 where its shapes are unknown."""
    return [
        0
        if type(node.layer).count_multiply_adds is ArrayLayer.count_multiply_adds
        else _count_node_multiply_adds(node, view)
        for node in view.graph.nodes
    ]


def _count_node_multiply_adds(node: Node, view: StateView) -> int:
    bottoms, tops = ([view.data[value].shape for value in values] for values in (node.bottoms, node.tops))
    is_shaped = all(view.data[value] is not UNSHAPED for value in node.bottoms + node.tops)
    return _count_for_shapes(node.layer, bottoms, tops) if is_shaped else 0


@cache_last_shapes
def _count_for_shapes(layer: ArrayLayer, bottoms: list[Shape], tops: list[Shape]) -> int:
    return layer.count_multiply_adds(bottoms, tops)


def format_summary(view: StateView) -> str:
    shapes, multiply_add_counts = view.get_shapes(view.graph.values), count_multiply_adds(view)
    rows = [("Layer", "Type", "Top shape", "Parameters", "Multiply-adds")]
    for node, multiply_adds in zip(view.graph.nodes, multiply_add_counts):
        description = node.type
        if all(value in shapes for value in node.bottoms + node.tops):
            description = f"{description} {node.layer.describe([shapes[bottom] for bottom in node.bottoms])}".strip()
        parameter_count = sum(view.params[slot].size for slot in node.slots)
        tops = ", ".join(
            format_shape(shapes.get(top)) + f" {top.own_dtype}" * (top.own_dtype is not None) for top in node.tops
        )
        rows.append(
            (
                node.name,
                description,
                tops,
                f"{parameter_count:,}" if parameter_count else "",
                f"{multiply_adds:,}" if multiply_adds else "",
            )
        )
    rows.append(
        ("Total", f"{len(view.graph.nodes)} layers", "", f"{count_parameters(view):,}", f"{sum(multiply_add_counts):,}")
    )
    widths = [max(map(len, column)) for column in zip(*rows)]
    lines = ["  ".join(f"{text:{align}{width}}" for text, align, width in zip(row, "<<<>>", widths)) for row in rows]
    separator = "─" * len(lines[0])
    return "\n".join(line.rstrip() for line in [lines[0], separator, *lines[1:-1], separator, lines[-1]])
