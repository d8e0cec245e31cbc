"""The CPU's implementation of `WeightPacking`. Filters are packed in panels of PANEL_WIDTH outputs."""

from math import ceil

import numpy as np

from ...arrays import Array
from ..host_memory import allocate_aligned
from .layout_conversion import copy_in_parallel
from .simd import LANES
from .sizes import PANEL_WIDTH
from .winograd_weights import transform_packed_filters


def pack_forward(groups: int, weights: Array) -> Array:
    return _pack_panels(_split_groups(groups, weights).transpose(0, 3, 2, 1))


def pack_matmul(groups: int, weights: Array) -> Array:
    return pack_forward(groups, weights)


def pack_flipped(groups: int, weights: Array) -> Array:
    return _pack_panels(_split_groups(groups, weights)[..., ::-1].transpose(0, 3, 1, 2))


def pack_transposed(groups: int, weights: Array) -> Array:
    grouped = _split_groups(groups, weights).transpose(0, 1, 3, 2)
    return _pack_panels(grouped.reshape(groups, 1, grouped.shape[1], -1))


def pack_depthwise(groups: int, weights: Array) -> Array:
    return weights.reshape(groups, -1).T


def pack_narrow_groups(groups: int, weights: Array) -> Array:
    return _pack_vectors(_split_groups(groups, weights))


def pack_flipped_narrow_groups(groups: int, weights: Array) -> Array:
    return _pack_vectors(_split_groups(groups, weights)[..., ::-1].swapaxes(1, 2))


def _pack_vectors(weights: Array) -> Array:
    """Reorder groups × filters × channels × taps as vectors of filters × taps × channels × LANES, padded with zeros."""
    filters = weights.reshape(-1, *weights.shape[2:])
    padded = np.zeros((ceil(len(filters) / LANES) * LANES, *filters.shape[1:]), np.float32)
    padded[: len(filters)] = filters
    vectors = padded.reshape(-1, LANES, *filters.shape[1:]).transpose(0, 3, 2, 1)
    packed = allocate_aligned(vectors.size)
    packed.reshape(vectors.shape)[...] = vectors
    return packed


def pack_winograd(groups: int, weights: Array) -> Array:
    return transform_packed_filters(pack_forward(groups, weights), weights.shape[1])


def pack_flipped_winograd(groups: int, weights: Array) -> Array:
    return transform_packed_filters(pack_flipped(groups, weights), weights.shape[0])


def _split_groups(groups: int, weights: Array) -> Array:
    """Return a view of shape groups × filters × channels × taps."""
    return weights.reshape(groups, len(weights) // groups, weights.shape[1], -1)


def _pack_panels(matrices: Array) -> Array:
    """Reorder groups × taps × inputs × outputs as groups × panels × taps × inputs × PANEL_WIDTH, padded with zeros."""
    groups, taps, inputs, outputs = matrices.shape
    full_panels, remainder = divmod(outputs, PANEL_WIDTH)
    packed = allocate_aligned(groups * ceil(outputs / PANEL_WIDTH) * taps * inputs * PANEL_WIDTH)
    panels = packed.reshape(groups, -1, taps, inputs, PANEL_WIDTH)
    source = matrices[..., : full_panels * PANEL_WIDTH].reshape(groups, taps, inputs, full_panels, PANEL_WIDTH)
    copy_in_parallel(panels[:, :full_panels], source.transpose(0, 3, 1, 2, 4))
    if remainder:
        panels[:, full_panels] = 0
        panels[:, full_panels, ..., :remainder] = matrices[..., full_panels * PANEL_WIDTH :]
    return packed
