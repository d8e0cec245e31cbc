"""The sample and the image position that each element of a value belongs to, and how layers change them.

Both are arrays that broadcast to the value's shape, with size 1 on each axis along which they are constant. A position
is the complex number y + xj, in input pixels. Negative sentinels mark the elements that have no position or sample.
"""

from collections.abc import Mapping, Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from ...arrays import Array, Shape
from ...backends.device import CPU
from ...graph.node import Node
from ...layer_types.base import Run

EXTRA_TOKEN = -1e9  # an element that was joined to the image's, such as a class token
PADDING = -2e9
_FIRST_CODE = 1 << 30  # Codes are large, so that none equals a layer's fill value.
_MAX_TRACED_SIZE = 1 << 26  # elements

AxisMap = Sequence[int | None]  # for each bottom axis, the top axis that it becomes, or None if it is reduced


class Placement(NamedTuple):
    """Where the elements of one value come from."""

    samples: Array | None = None  # None if the batch has one sample
    positions: Array | None = None  # None if they are unrelated to positions in the image
    is_pairwise: bool = False  # whether each element relates its position to another, as attention scores do

    @property
    def has_patches(self) -> bool:
        """Whether its elements lie at several positions in the image."""
        return self.positions is not None and bool(np.count_nonzero(is_known(self.positions)) > 1)

    @property
    def has_only_extra_tokens(self) -> bool:
        return self.positions is not None and bool((self.positions == EXTRA_TOKEN).all())


def is_known(array: Array) -> Array:
    """Return whether each position or sample index of `array` is not a sentinel."""
    return array.real > EXTRA_TOKEN / 2


def get_varying_axes(array: Array | None) -> list[int]:
    return [] if array is None else [axis for axis, size in enumerate(array.shape) if size > 1]


def collapse_axes(array: Array, ignores_sentinels: bool = True) -> Array:
    """Reduce to size 1 each axis along which `array` is constant, by default apart from its sentinels."""
    array = array[tuple(slice(None) if stride else slice(1) for stride in array.strides) or ...]
    for axis in sorted(get_varying_axes(array), key=lambda axis: -array.shape[axis]):
        if ignores_sentinels:
            common = array.max(axis, keepdims=True)
            is_constant = ((array == common) | ~is_known(array)).all()
        else:
            common = array.take([0], axis)
            is_constant = np.array_equal(common, array.take([-1], axis)) and (array == common).all()
        array = common if is_constant else array
    return array


def average_positions(positions: Array, axes: Sequence[int]) -> Array:
    """Return the mean of the known `positions` along `axes`, or the sentinel where none is known."""
    if not (reduced := tuple(axis for axis in axes if positions.shape[axis] > 1)):
        return positions
    known = is_known(positions)
    counts, sums = known.sum(reduced, keepdims=True), np.where(known, positions, 0).sum(reduced, keepdims=True)
    means = np.where(counts > 0, sums / np.maximum(counts, 1), positions.max(reduced, keepdims=True))
    return collapse_axes(means.round(6))


def move_axes(placement: Placement, axis_map: AxisMap, top_rank: int) -> Placement:
    """Return the placement of a top whose axes follow from the bottom's by `axis_map`.

    An element that is computed from several positions lies at their mean, as after patch merging.
    """
    reduced = tuple(axis for axis, target in enumerate(axis_map) if target is None)

    def arrange(array: Array) -> Array | None:
        sizes = {axis_map[axis]: array.shape[axis] for axis in get_varying_axes(array)}
        if prod(sizes.values()) != array.size:  # a diagonal
            return None
        order = sorted(range(array.ndim), key=lambda axis: axis_map[axis] or 0)
        return array.transpose(order).reshape([sizes.get(axis, 1) for axis in range(top_rank)])

    samples, positions, is_pairwise = placement
    if positions is not None:
        positions = average_positions(positions, reduced)
        positions = None if positions.size == 1 and is_known(positions).all() else arrange(positions)  # global pooling
    return Placement(
        None if samples is None else arrange(samples.max(reduced, keepdims=True)),
        positions,
        is_pairwise and not reduced,
    )


def rearrange_placements(
    node: Node, placements: Sequence[Placement | None], bottoms: Sequence[Shape], index_bottoms: Mapping[int, Array]
) -> list[Placement]:
    """Return a placement for each top of a layer that only moves values, by running it on codes for its elements.

    `index_bottoms` has the values of the bottoms that are indices, by bottom index.
    """
    known = [placement for placement in placements if placement]
    has_samples, has_positions = (any(placement[field] is not None for placement in known) for field in (0, 1))
    if not (has_samples or has_positions) or max(map(prod, bottoms)) > _MAX_TRACED_SIZE:
        return [Placement()] * len(node.tops)
    samples, positions, arrays = [np.array([PADDING])], [np.array([PADDING], complex)], list[Array]()
    for index, (placement, shape) in enumerate(zip(placements, bottoms)):
        parts = np.broadcast_arrays(
            *(np.array(EXTRA_TOKEN) if part is None else part for part in (placement or Placement())[:2])
        )
        first = _FIRST_CODE + sum(map(len, samples))
        codes = np.arange(first, first + parts[0].size, dtype=np.int32).reshape(parts[0].shape)
        arrays.append(index_bottoms.get(index, np.broadcast_to(codes, shape)))
        samples.append(parts[0].ravel())
        positions.append(parts[1].ravel())
    results, sample_table, position_table = [], np.concatenate(samples), np.concatenate(positions)
    for top in run_layer(node, arrays):
        codes = np.nan_to_num(collapse_axes(top, ignores_sentinels=False) - float(_FIRST_CODE))
        indices = np.where((codes > 0) & (codes < len(sample_table)), codes, 0).astype(int)
        results.append(
            Placement(
                collapse_axes(sample_table[indices]) if has_samples else None,
                collapse_axes(position_table[indices]) if has_positions else None,
                any(placement.is_pairwise for placement in known),
            )
        )
    return results


def invert_rearrangement(node: Node, positions: Array, bottom: Shape) -> Array | None:
    """Return the positions of the only bottom of a layer that permutes its elements, given those of its top."""
    if prod(bottom) > _MAX_TRACED_SIZE:
        return None
    (sources,) = run_layer(node, [np.arange(prod(bottom), dtype=np.int32).reshape(bottom)])
    codes = np.zeros(prod(bottom), np.int32)
    codes[sources.astype(int)] = np.arange(positions.size).reshape(positions.shape)
    return collapse_axes(positions.ravel()[collapse_axes(codes.reshape(bottom), ignores_sentinels=False)])


def run_layer(node: Node, bottoms: list[Array], params: Sequence[Array] = ()) -> list[Array]:
    """Return the tops of the reference code of `node`, without the engine's conversion of dtypes."""
    with CPU, np.errstate(all="ignore"):
        return [np.asarray(top) for top in node.layer.forward(Run(bottoms, list(params)))[: len(node.tops)]]
