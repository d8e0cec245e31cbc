"""y = softmax(scale · q · kᵀ + biases) · v and its gradients. The scores exist one tile at a time, in scratch.

Forward keeps a running maximum and sum for each query, and saves both. Backward recomputes the probabilities from them.
"""

from typing import NamedTuple

import numpy as np

from ..operands import RowPattern
from .arguments import Matrix, TaskGrid
from .broadcasting import map_row
from .indexing import get_block
from .jit import inline, noinline
from .records import Address
from .row_batches import (
    BATCH_ROWS,
    Batch,
    exp_batch,
    find_batch_maxima,
    fma_batch,
    load_batch,
    maximum_batch,
    splat_batch,
    store_batch,
    sum_batch_lanes,
)
from .simd import LANES, fill_from, load, load_scalar, splat, store, store_scalar
from .tiles import (
    TILE_PITCH,
    TILE_SIZE,
    Matrices,
    get_element,
    get_prefetch,
    load_tile,
    multiply_tiles,
    store_tile,
    transpose_tile,
)

# The offsets of the tiles in scratch. _ROW_VECTORS has a few vectors in the row of each query.
(
    _ROW_VECTORS,
    _QUERIES,
    _KEYS,
    _TRANSPOSED_KEYS,
    _VALUES,
    _TRANSPOSED_VALUES,
    _SCORES,
    _OUTPUT,  # or its gradient
    _SCORE_GRADIENT,
    _KEY_GRADIENT,
    _VALUE_GRADIENT,
) = range(0, 11 * TILE_SIZE, TILE_SIZE)
_MAXIMUM, _NEW_MAXIMUM, _SUM, _PROJECTION = range(0, 4 * LANES, LANES)
_LOWEST = float(np.finfo(np.float32).min)  # A maximum of -inf would turn a block of masked scores into NaN.


class Bias(NamedTuple):
    matrix: Matrix = Matrix()  # null if there is none
    pattern: RowPattern = RowPattern()  # over the queries of all matrices


class AttentionOperands(NamedTuple):
    query_count: int
    key_count: int
    key_features: int
    value_features: int
    block_queries: int
    block_keys: int  # a multiple of PANEL_WIDTH
    scale: float
    queries: Matrices
    keys: Matrices
    values: Matrices
    first_bias: Bias
    second_bias: Bias
    y: Matrices
    statistics: Address  # for each query of each matrix, its largest score and the inverse sum of its exponentials


@noinline
def _add_bias(bias: Bias, first_row: int, rows: int, first_key: int, keys: int, scores: int) -> None:
    row, stop = first_row, first_row + rows
    while row < stop:
        mapped, step, count = map_row(bias.pattern, row)
        count, source = min(count, stop - row), bias.matrix.address + mapped * bias.matrix.pitch + first_key
        for _ in range(count):
            for i in range(0, keys, LANES):
                store(scores + i, LANES, load(scores + i, LANES) + load(source + i, keys - i))
            source, scores = source + step * bias.matrix.pitch, scores + TILE_PITCH
        row += count


@noinline
def _add_biases(
    operands: AttentionOperands, first_row: int, rows: int, first_key: int, keys: int, scratch: int
) -> None:
    """Add the biases to _SCORES, and fill each row's last vector up with -inf."""
    scores, last = scratch + _SCORES, (keys - 1) // LANES * LANES
    if operands.first_bias.matrix.address:
        _add_bias(operands.first_bias, first_row, rows, first_key, keys, scores)
    if operands.second_bias.matrix.address:
        _add_bias(operands.second_bias, first_row, rows, first_key, keys, scores)
    for address in range(scores + last, scores + rows * TILE_PITCH, TILE_PITCH):
        store(address, LANES, fill_from(load(address, LANES), keys - last, splat(-np.inf)))


@noinline
def _load_transposed(matrices: Matrices, matrix: int, first_row: int, size: tuple[int, int], tile: int) -> None:
    """Load a tile, and put its transpose in the next one."""
    load_tile(matrices, matrix, first_row, size, 1.0, tile)
    transpose_tile(tile, size[0], size[1], tile + TILE_SIZE)


@inline
def _load_rows(address: int) -> Batch:
    """Tiles are processed in whole batches. The rows past the last hold arbitrary values, which nothing uses."""
    return load_batch(address, TILE_PITCH, BATCH_ROWS, LANES)


@inline
def _store_rows(address: int, batch: Batch) -> None:
    store_batch(address, TILE_PITCH, BATCH_ROWS, LANES, batch)


@inline
def _scale_rows(address: int, columns: int, factors: Batch) -> None:
    for i in range(address, address + columns, LANES):
        _store_rows(i, _load_rows(i) * factors)


@noinline
def _exponentiate_scores(rows: int, keys: int, rescaled_columns: int, scratch: int) -> None:
    """Replace each score by exp(score - the new maximum), and bring the sums and the outputs so far to that maximum."""
    for row in range(0, rows, BATCH_ROWS):
        scores, vectors = scratch + _SCORES + row * TILE_PITCH, scratch + _ROW_VECTORS + row * TILE_PITCH
        largest = _load_rows(vectors + _MAXIMUM)
        for i in range(scores, scores + keys, LANES):
            largest = maximum_batch(largest, _load_rows(i))
        _store_rows(vectors + _NEW_MAXIMUM, find_batch_maxima(largest))
    for row in range(0, rows, BATCH_ROWS):
        scores, vectors = scratch + _SCORES + row * TILE_PITCH, scratch + _ROW_VECTORS + row * TILE_PITCH
        total = splat_batch(0)
        for i in range(scores, scores + keys, LANES):
            value = exp_batch(_load_rows(i) - _load_rows(vectors + _NEW_MAXIMUM))
            _store_rows(i, value)
            total = total + value
        largest = _load_rows(vectors + _NEW_MAXIMUM)
        if rescaled_columns:
            correction = exp_batch(_load_rows(vectors + _MAXIMUM) - largest)
            total = fma_batch(_load_rows(vectors + _SUM), correction, total)
            _scale_rows(scratch + _OUTPUT + row * TILE_PITCH, rescaled_columns, correction)
        _store_rows(vectors + _MAXIMUM, largest)
        _store_rows(vectors + _SUM, total)


class AttentionArguments(NamedTuple):
    grid: TaskGrid  # matrices × queries
    operands: AttentionOperands


def compute_attention(args: AttentionArguments, task: int, scratch: int) -> None:
    first_matrix, matrix_count, first_query, rows = get_block(args.grid, task)
    for matrix in range(first_matrix, first_matrix + matrix_count):
        _attend(args.operands, matrix, first_query, rows, scratch)


@inline
def _attend(operands: AttentionOperands, matrix: int, first_query: int, rows: int, scratch: int) -> None:
    """Compute `y` and `statistics` for a block of queries. Each product prefetches what follows it."""
    key_features, features = operands.key_features, operands.value_features
    first_row, row_vectors = matrix * operands.query_count + first_query, scratch + _ROW_VECTORS
    load_tile(operands.queries, matrix, first_query, (rows, key_features), operands.scale, scratch + _QUERIES)
    for row in range(rows):
        store(row_vectors + row * TILE_PITCH + _MAXIMUM, LANES, splat(_LOWEST))
    for first_key in range(0, operands.key_count, operands.block_keys):
        keys = min(operands.block_keys, operands.key_count - first_key)
        is_last = first_key + keys == operands.key_count
        _load_transposed(operands.keys, matrix, first_key, (keys, key_features), scratch + _KEYS)
        multiply_tiles(
            (rows, key_features, keys),
            (scratch + _QUERIES, scratch + _TRANSPOSED_KEYS, scratch + _SCORES),
            False,
            False,
            get_prefetch(operands.values, matrix, first_key, features),
            get_prefetch(operands.y, matrix, first_query, features * is_last),
        )
        _add_biases(operands, first_row, rows, first_key, keys, scratch)
        _exponentiate_scores(rows, keys, features if first_key else 0, scratch)
        load_tile(operands.values, matrix, first_key, (keys, features), 1.0, scratch + _VALUES)
        multiply_tiles(
            (rows, keys, features),
            (scratch + _SCORES, scratch + _VALUES, scratch + _OUTPUT),
            False,
            first_key,
            get_prefetch(operands.keys, matrix + is_last, 0 if is_last else first_key + keys, key_features),
            get_prefetch(operands.queries, matrix + 1, first_query, key_features * is_last),
        )
    for row in range(0, rows, BATCH_ROWS):
        sums = row_vectors + row * TILE_PITCH + _SUM
        inverse_sums = splat_batch(1) / sum_batch_lanes(_load_rows(sums))
        _scale_rows(scratch + _OUTPUT + row * TILE_PITCH, features, inverse_sums)
        _store_rows(sums, inverse_sums)
    for row in range(rows):
        vectors, statistics = row_vectors + row * TILE_PITCH, operands.statistics + 2 * (first_row + row)
        store_scalar(statistics, load_scalar(vectors + _MAXIMUM))
        store_scalar(statistics + 1, load_scalar(vectors + _SUM))
    store_tile(operands.y, matrix, first_query, (rows, features), 1.0, scratch + _OUTPUT, False)


class Gradient(NamedTuple):
    matrices: Matrices  # null if it is not needed
    accumulate: int


class AttentionBackwardArguments(NamedTuple):
    grid: TaskGrid  # matrices × keys, with a multiple of `block_keys` in a block
    operands: AttentionOperands
    dy: Matrices
    dq: Gradient  # for the first block of the grid's keys
    partial_dq: Matrices  # for each further block, all matrices
    dk: Gradient
    dv: Gradient
    score_gradient: Matrix  # null, or a row for each query of each matrix, padded to whole vectors


@noinline
def _differentiate_softmax(
    args: AttentionBackwardArguments, matrix: int, first_query: int, rows: int, first_key: int, keys: int, scratch: int
) -> None:
    """Replace _SCORES by the probabilities, and their gradient in _SCORE_GRADIENT by that of the scores."""
    operands, saved = args.operands, args.score_gradient
    first_row, features = matrix * operands.query_count + first_query, operands.value_features
    y, y_pitch = get_element(operands.y, matrix, first_query, 0), operands.y.row_stride
    for row in range(rows):
        vectors, statistics = scratch + _ROW_VECTORS + row * TILE_PITCH, operands.statistics + 2 * (first_row + row)
        store(vectors + _MAXIMUM, LANES, splat(load_scalar(statistics)))
        store(vectors + _SUM, LANES, splat(load_scalar(statistics + 1)))
    for row in range(0, rows, BATCH_ROWS):  # The sum over all keys of a probability times its gradient equals dy · y.
        dy, total = scratch + _OUTPUT + row * TILE_PITCH, splat_batch(0)
        for i in range(0, features, LANES):
            total = fma_batch(
                _load_rows(dy + i), load_batch(y + row * y_pitch + i, y_pitch, rows - row, features - i), total
            )
        _store_rows(scratch + _ROW_VECTORS + row * TILE_PITCH + _PROJECTION, sum_batch_lanes(total))
    for tile in range(scratch, scratch + rows * TILE_PITCH, BATCH_ROWS * TILE_PITCH):
        vectors = tile + _ROW_VECTORS
        for i in range(tile, tile + keys, LANES):
            exponential = exp_batch(_load_rows(i + _SCORES) - _load_rows(vectors + _MAXIMUM))
            probability = exponential * _load_rows(vectors + _SUM)
            _store_rows(i + _SCORES, probability)
            gradient = _load_rows(i + _SCORE_GRADIENT) - _load_rows(vectors + _PROJECTION)
            _store_rows(i + _SCORE_GRADIENT, probability * gradient)
    for row in range(rows if saved.address else 0):
        target = saved.address + (first_row + row) * saved.pitch + first_key
        for i in range(0, keys, LANES):
            store(target + i, LANES, load(scratch + _SCORE_GRADIENT + row * TILE_PITCH + i, LANES))


def compute_attention_backward(args: AttentionBackwardArguments, task: int, scratch: int) -> None:
    """Compute `dk` and `dv` for a range of keys, and those keys' terms of `dq`."""
    operands, dk, dv = args.operands, args.dk, args.dv
    first_matrix, matrix_count, start, key_count = get_block(args.grid, task)
    for matrix in range(first_matrix, first_matrix + matrix_count):
        for first_key in range(start, start + key_count, operands.block_keys):
            keys = min(operands.block_keys, start + key_count - first_key)
            key_size, value_size = (keys, operands.key_features), (keys, operands.value_features)
            _load_transposed(operands.keys, matrix, first_key, key_size, scratch + _KEYS)
            _load_transposed(operands.values, matrix, first_key, value_size, scratch + _VALUES)
            for query in range(0, operands.query_count, operands.block_queries):
                _backpropagate_tile(args, matrix, query, first_key, keys, scratch)
            if dv.matrices.address:
                store_tile(dv.matrices, matrix, first_key, value_size, 1.0, scratch + _VALUE_GRADIENT, dv.accumulate)
            if dk.matrices.address:
                store_tile(dk.matrices, matrix, first_key, key_size, 1.0, scratch + _KEY_GRADIENT, dk.accumulate)


@inline
def _backpropagate_tile(
    args: AttentionBackwardArguments, matrix: int, query: int, first_key: int, keys: int, scratch: int
) -> None:
    """Add the terms of a block of queries and keys to _KEY_GRADIENT, _VALUE_GRADIENT and `dq`."""
    operands, (part, part_key) = args.operands, divmod(first_key, args.grid.block_columns)
    features, value_features = operands.key_features, operands.value_features
    rows = min(operands.block_queries, operands.query_count - query)
    queries, dy, scores, gradient = scratch + _QUERIES, scratch + _OUTPUT, scratch + _SCORES, scratch + _SCORE_GRADIENT
    dq, dq_index = (args.partial_dq, (part - 1) * args.grid.row_count + matrix) if part else (args.dq.matrices, matrix)
    # Each product prefetches what later ones need. The blocks of queries divide the rows of the keys among them.
    is_last, key, has_keys = query + rows == operands.query_count, first_key + query, query < keys
    load_tile(operands.queries, matrix, query, (rows, features), operands.scale, queries)
    first = get_prefetch(args.dy, matrix, query, value_features)
    second = get_prefetch(operands.y, matrix, query, value_features)
    multiply_tiles((rows, features, keys), (queries, scratch + _TRANSPOSED_KEYS, scores), False, False, first, second)
    _add_biases(operands, matrix * operands.query_count + query, rows, first_key, keys, scratch)
    load_tile(args.dy, matrix, query, (rows, value_features), 1.0, dy)
    first = get_prefetch(dq, dq_index, query, features)
    second = get_prefetch(operands.queries, matrix + is_last, 0 if is_last else query + rows, features)
    tiles = (dy, scratch + _TRANSPOSED_VALUES, gradient)
    multiply_tiles((rows, value_features, keys), tiles, False, False, first, second)
    _differentiate_softmax(args, matrix, query, rows, first_key, keys, scratch)
    if args.dv.matrices.address:
        first = get_prefetch(args.dv.matrices, matrix, key, value_features * has_keys)
        second = get_prefetch(operands.values, matrix + 1, key, value_features * has_keys)
        tiles = (scores, dy, scratch + _VALUE_GRADIENT)
        multiply_tiles((keys, rows, value_features), tiles, True, query, first, second)
    if args.dk.matrices.address:
        first = get_prefetch(args.dk.matrices, matrix, key, features * has_keys)
        second = get_prefetch(operands.keys, matrix + 1, key, features * has_keys)
        multiply_tiles((keys, rows, features), (gradient, queries, scratch + _KEY_GRADIENT), True, query, first, second)
    if args.dq.matrices.address:
        result, accumulate = scratch + _VALUES, part_key > 0 or (part == 0 and args.dq.accumulate != 0)
        multiply_tiles((rows, keys, features), (gradient, scratch + _KEYS, result), False, False, (0, 0, 0), (0, 0, 0))
        store_tile(dq, dq_index, query, (rows, features), operands.scale, result, accumulate)
