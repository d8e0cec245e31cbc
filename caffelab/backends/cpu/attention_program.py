"""The CPU's implementation of attention in `StridedProgram`, which builds the arguments of its two kernels."""

from collections.abc import Sequence
from math import ceil, prod

from ..memory import NULL_OFFSET, ArenaAllocator, ArrayView, TensorView, create_view
from ..operands import Attention
from . import attention
from .arguments import TaskGrid, make_matrix
from .instruction_table import InstructionTable
from .sizes import BLOCK_DEPTH, BLOCK_ROWS, PANEL_WIDTH
from .tiles import make_matrices

_TARGET_TASK_COUNT = 8
_MAX_BLOCK_MATRICES = 6
_MIN_BLOCK_QUERIES = 32  # Each task transposes all the keys.
_EXPONENTIAL_COST = 16  # in multiply-adds
_NULL_VIEW = ArrayView(NULL_OFFSET, (1, 1), (1, 1))


def append_attention(table: InstructionTable, operands: Attention) -> None:
    matrix_count, query_count = prod(operands.y.shape[:-2]), operands.y.shape[-2]
    block_count = ceil(query_count / BLOCK_DEPTH)
    if matrix_count * block_count < _TARGET_TASK_COUNT and query_count >= 2 * _MIN_BLOCK_QUERIES:
        block_count += matrix_count * block_count % 2  # Two threads get equal shares.
    record = _make_operands(operands, ceil(query_count / block_count))
    grid = TaskGrid(matrix_count, query_count, _choose_block_matrices(matrix_count), record.block_queries)
    table.append(attention.compute_attention, attention.AttentionArguments(grid, record), _estimate_work(operands))


def append_attention_backward(
    table: InstructionTable,
    operands: Attention,
    dy: ArrayView,
    gradients: Sequence[tuple[ArrayView, bool] | None],
    score_gradient: TensorView | None,
    workspace: ArenaAllocator,
) -> list[ArrayView]:
    """Append the kernel, and return the terms that remain to be added to the gradient of the queries."""
    shape, key_count = operands.queries.shape, operands.keys.shape[-2]
    matrix_count, record = prod(shape[:-2]), _make_operands(operands, _divide_evenly(shape[-2], BLOCK_ROWS))
    block_count = ceil(key_count / record.block_keys)
    task_keys = record.block_keys * ceil(block_count / min(block_count, ceil(_TARGET_TASK_COUNT / matrix_count)))
    partial_count = ceil(key_count / task_keys) - 1 if gradients[0] else 0
    start = workspace.reserve(partial_count * prod(shape))
    dq, dk, dv = (
        attention.Gradient(make_matrices(view), accumulate)
        for view, accumulate in (gradient or (_NULL_VIEW, False) for gradient in gradients)
    )
    arguments = attention.AttentionBackwardArguments(
        TaskGrid(matrix_count, key_count, _choose_block_matrices(matrix_count), task_keys),
        record,
        make_matrices(dy),
        dq,
        make_matrices(create_view(start, (partial_count * matrix_count, 1, 1, *shape[-2:]))),
        dk,
        dv,
        make_matrix(score_gradient),
    )
    table.append(attention.compute_attention_backward, arguments, 2 * _estimate_work(operands))
    return [create_view(start.offset_by(index * prod(shape)), shape) for index in range(partial_count)]


def _choose_block_matrices(matrix_count: int) -> int:
    """A task prefetches the next matrix, which helps most if that is its own."""
    return min(max(matrix_count // (2 * _TARGET_TASK_COUNT), 1), _MAX_BLOCK_MATRICES)


def _divide_evenly(count: int, maximum: int) -> int:
    return ceil(count / ceil(count / maximum))


def _make_operands(operands: Attention, block_queries: int) -> attention.AttentionOperands:
    (query_count, key_features), (key_count, value_features) = operands.queries.shape[-2:], operands.values.shape[-2:]
    biases = [attention.Bias(make_matrix(tensor), pattern) for tensor, pattern in operands.biases]
    first_bias, second_bias = (*biases, attention.Bias(), attention.Bias())[:2]
    return attention.AttentionOperands(
        query_count,
        key_count,
        key_features,
        value_features,
        block_queries,
        PANEL_WIDTH * ceil(_divide_evenly(key_count, BLOCK_DEPTH) / PANEL_WIDTH),
        operands.scale,
        make_matrices(operands.queries),
        make_matrices(operands.keys),
        make_matrices(operands.values),
        first_bias,
        second_bias,
        make_matrices(operands.y),
        operands.statistics,
    )


def _estimate_work(operands: Attention) -> int:
    score_count = prod(operands.y.shape[:-1]) * operands.keys.shape[-2]
    return score_count * (operands.keys.shape[-1] + operands.values.shape[-1] + _EXPONENTIAL_COST)
