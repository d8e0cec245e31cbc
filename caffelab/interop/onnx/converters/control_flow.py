"""Branches and loops that do not depend on the data. A branch is chosen, and a loop unrolled."""

from collections.abc import Sequence
from itertools import repeat

import numpy as np
from onnx import GraphProto

from ....formats.scanner import MAX_LAYERS
from ....layer_types.base import require
from ...operands import Operand, get_shape
from ...operations.indexing import select
from ...operations.shaping import stack
from .registry import Expansion, NodeContext, Value, register_converter, require_supported

MAX_ITERATION_COUNT = 10_000
Result = Expansion | tuple[Value, ...]


@register_converter("If")
def convert_if(node: NodeContext, condition: Operand, *, then_branch: GraphProto, else_branch: GraphProto) -> Expansion:
    return Expansion(then_branch if node.get_number(condition, "cond") else else_branch)


@register_converter("Loop")
def convert_loop(
    node: NodeContext,
    trip_count: Operand | None = None,
    condition: Operand | None = None,
    *states: Value,
    body: GraphProto,
) -> Result:
    count = None if trip_count is None else node.get_number(trip_count, "M")
    rows: list[list[Value]] = []  # the scan outputs of each iteration

    def start_iteration(keeps_going: Operand | None, current: Sequence[Value]) -> Result:
        has_ended = condition is not None and not node.get_number(keeps_going, "cond")
        if has_ended or (count is not None and len(rows) >= count):
            require_supported(rows or len(body.output) == len(states) + 1, "with scan outputs and no iteration")
            return (*current, *(stack(node.builder, column, 0) for column in zip(*rows)))
        check_iteration_count(len(rows) + 1, len(body.node))
        return Expansion(body, [np.array(len(rows), np.int64), np.array(True), *current], finish_iteration)

    def finish_iteration(outputs: list[Value]) -> Result:
        rows.append(outputs[1 + len(states) :])
        return start_iteration(outputs[0], outputs[1 : 1 + len(states)])

    if condition is None:
        require(count is not None, "it has neither `M` nor `cond`, so it never ends.")
        check_iteration_count(count or 0, len(body.node))
    return start_iteration(condition, states)


@register_converter("Scan")
def convert_scan(
    node: NodeContext,
    *inputs: Operand,
    body: GraphProto,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> Result:
    require_supported(node.opset >= 9, "before opset 9")
    states, scanned = inputs[:-num_scan_inputs], inputs[-num_scan_inputs:]
    input_axes = scan_input_axes or [0] * len(scanned)
    count = get_shape(scanned[0])[input_axes[0]]
    require_supported(count, "with no iteration")
    check_iteration_count(count, len(body.node))
    rows: list[list[Value]] = []

    def start_iteration(current: Sequence[Value]) -> Result:
        if len(rows) == count:
            columns = zip(zip(*rows), scan_output_axes or repeat(0), scan_output_directions or repeat(0))
            return (
                *current,
                *(stack(node.builder, c[::-1] if is_reversed else c, axis) for c, axis, is_reversed in columns),
            )
        items = [
            select(node.builder, x, axis=axis, index=count - 1 - len(rows) if is_reversed else len(rows))
            for x, axis, is_reversed in zip(scanned, input_axes, scan_input_directions or repeat(0))
        ]
        return Expansion(body, [*current, *items], finish_iteration)

    def finish_iteration(outputs: list[Value]) -> Result:
        rows.append(outputs[len(states) :])
        return start_iteration(outputs[: len(states)])

    return start_iteration(states)


def check_iteration_count(count: int, layer_count: int) -> None:
    """Raise CaffeLabError unless `count` iterations of `layer_count` layers each can be unrolled."""
    limit = min(MAX_ITERATION_COUNT, MAX_LAYERS // max(layer_count, 1))
    require(
        count <= limit, f"it has more than the limit of {limit:,} iterations for a loop of its size, which is unrolled."
    )
