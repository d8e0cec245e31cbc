"""Filters in the orders in which the kernels read them: a matrix for each group, with a column for each output."""

from ...arrays import Array
from ..elementwise import ElementwiseCall


def pad_to_vector(length: int) -> int:
    """Round a row's length up, since kernels read it four elements at a time."""
    return -(-length // 4) * 4


def pack_forward(groups: int, weights: Array) -> ElementwiseCall:
    return _pack(_split_groups(groups, weights).transpose(0, 3, 2, 1), len(weights) // groups)


pack_matmul = pack_winograd = pack_narrow_groups = pack_forward


def pack_flipped(groups: int, weights: Array) -> ElementwiseCall:
    """With stride 1, the input's gradient is a convolution of the top diff with these."""
    return _pack(_split_groups(groups, weights)[..., ::-1].transpose(0, 3, 1, 2), weights.shape[1])


pack_flipped_winograd = pack_flipped_narrow_groups = pack_flipped


def pack_transposed(groups: int, weights: Array) -> ElementwiseCall:
    """These turn the top diff into the gradient of the column matrix."""
    return _pack(_split_groups(groups, weights).transpose(0, 1, 3, 2), weights.size // len(weights))


def pack_depthwise(groups: int, weights: Array) -> ElementwiseCall:
    return ElementwiseCall(_identity, [weights.reshape(groups, -1).T])


def _split_groups(groups: int, weights: Array) -> Array:
    """Return a view of shape groups × filters × channels × taps."""
    return weights.reshape(groups, len(weights) // groups, weights.shape[1], -1)


def _pack(matrices: Array, row_length: int) -> ElementwiseCall:
    return ElementwiseCall(_identity, [matrices], (), row_length, pad_to_vector(row_length) - row_length)


def _identity(weights: Array) -> list[Array]:
    return [weights]
