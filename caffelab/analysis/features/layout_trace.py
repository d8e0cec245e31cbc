"""Tracing samples and image positions through a graph, from what its layers declare and how they move values.

N×C×H×W maps follow the layers' coordinate maps. Any other value has a `Placement`, from which its layout is inferred.
"""

from collections.abc import Sequence
from contextlib import suppress
from math import prod

import numpy as np

from ...arrays import Array, Shape
from ...editing.inputs import is_channels_last_input
from ...errors import CaffeLabError
from ...graph.geometry import get_coordinate_maps
from ...graph.layer_cache import LayerCache
from ...graph.node import Node, Shapes, Value
from ...layer_types.base import ArrayLayer
from ...runtime.runtime import Runtime
from .grids import MapGrid
from .layouts import ImageLayout, infer_layout
from .placements import (
    AxisMap,
    Placement,
    get_varying_axes,
    invert_rearrangement,
    move_axes,
    rearrange_placements,
    run_layer,
)

_top_grids = LayerCache[MapGrid | None]()


def only_moves_values(layer: ArrayLayer) -> bool:
    """Return whether the tops of `layer` hold only its bottoms' elements, at other indices, and fill values."""
    return not layer.is_elementwise and (layer.rearranges_values or (layer.is_built_in and layer.family == "routing"))


def is_pointwise(layer: ArrayLayer) -> bool:
    """Return whether each top element depends only on the same element of the bottoms, after broadcasting."""
    return layer.is_elementwise or layer.merge_mode == "elementwise"


class LayoutTrace:
    """The `layouts` and `grids` of the values that are maps of `image`, and the placement of any value."""

    def __init__(self, runtime: Runtime, shapes: Shapes, image: Value | None) -> None:
        self.shapes, self.layouts = shapes, dict[Value, ImageLayout]()
        self._placements: dict[Value, Placement] = {}
        graph = runtime.graph
        source = image or next(iter(graph.inputs), None)
        self.batch_size, self.image_size = prod(shapes.get(source, ())[:1]) if source else 1, tuple[int, ...]()
        for value in graph.inputs:
            if value is not image and shapes.get(value, ())[:1] == (self.batch_size,):
                self._placements[value] = Placement(self._get_sample_indices(len(shapes[value])))
        if image:
            self._add_image(image)
        for node in graph.nodes:
            if not node.error_message and any(map(self.is_traced, node.bottoms)):
                self._trace_node(node, runtime)
        for node in reversed(graph.nodes):
            self._align_bottoms(node)
        self.grids = {value: self.layouts[value].grid for value in graph.values if value in self.layouts}

    def is_traced(self, value: Value) -> bool:
        """Return whether `value` is computed from a batched input."""
        return value in self._placements or value in self.layouts

    def get_placement(self, value: Value) -> Placement | None:
        """Return the placement of `value`, or None if it is not traced."""
        if value not in self._placements and (layout := self.layouts.get(value)):
            samples = self._get_sample_indices(4) if layout.shape[0] == self.batch_size else None
            return Placement(samples, layout.grid.get_centers()[None, None] if max(layout.grid.size) > 1 else None)
        return self._placements.get(value)

    def find_batch_axis(self, value: Value) -> int | None:
        """Return the axis of `value` that indexes the samples, or None if it is a constant without one."""
        shape, placement = self.shapes.get(value, ()), self._placements.get(value)
        if value.producer.slots and not value.producer.bottoms and shape[:1] != (1,):
            return None
        if placement and len(shape) == 3 and shape[1] == self.batch_size:
            is_second = get_varying_axes(placement.samples) == [1] if self.batch_size > 1 else shape[0] > 1
            return int(is_second)
        return 0

    def _get_sample_indices(self, rank: int) -> Array | None:
        return np.arange(self.batch_size, dtype=float).reshape(-1, *[1] * (rank - 1)) if self.batch_size > 1 else None

    def _add_image(self, image: Value) -> None:
        shape = self.shapes[image]
        is_channels_last = is_channels_last_input(image, shape)
        self.image_size = shape[1:3] if is_channels_last else shape[2:]
        grid = MapGrid((0, 0), (1, 1), self.image_size)
        if is_channels_last:
            self._set_placement(image, Placement(self._get_sample_indices(4), grid.get_centers()[None, ..., None]))
        else:
            self.layouts[image] = ImageLayout(shape, grid)

    def _trace_node(self, node: Node, runtime: Runtime) -> None:
        if not all(value in self.shapes and all(self.shapes[value]) for value in node.bottoms):
            return
        bottoms = [self.shapes[value] for value in node.bottoms]
        tops = [top for top in node.tops if top in self.shapes and all(self.shapes[top])]
        axis_maps = node.layer.map_axes(bottoms)
        for top in tops if axis_maps is None else ():
            if len(self.shapes[top]) == 4 and (layout := self._get_nchw_layout(top, bottoms)):
                self.layouts[top] = layout
        if not (tops := [top for top in tops if top not in self.layouts]):
            return
        placements = list(map(self.get_placement, node.bottoms))
        moved = self._rearrange(node, placements, runtime) if only_moves_values(node.layer) else None
        if only_moves_values(node.layer) and not moved:  # Its top may have the bottom's shape, in another order.
            placements = [placement and Placement(placement.samples) for placement in placements]
        for top in tops:
            shape = self.shapes[top]
            placement = moved[node.tops.index(top)] if moved else _combine(node, placements, bottoms, shape, axis_maps)
            self._set_placement(top, placement)

    def _set_placement(self, value: Value, placement: Placement) -> None:
        shape, self._placements[value] = self.shapes[value], placement
        for bottom in value.producer.bottoms:  # Most layers keep a bottom's placement, and so its layout.
            if self._placements.get(bottom) is placement and self.shapes[bottom] == shape:
                layout = self.layouts.get(bottom)
                break
        else:
            layout = infer_layout(placement, shape, self.batch_size, self.image_size)
        if layout:
            self.layouts[value] = layout

    def _get_nchw_layout(self, top: Value, bottoms: list[Shape]) -> ImageLayout | None:
        """Return the layout that `top` has if it is N×C×H×W maps, as one of its producer's bottoms is."""
        layer, shape = top.producer.layer, self.shapes[top]
        layouts = [self.layouts.get(bottom) for bottom in top.producer.bottoms]
        grids = [layout.grid if layout and layout.is_nchw else None for layout in layouts]
        if layer.is_elementwise and layer.is_built_in and grids[0] and bottoms[0] == shape:
            return layouts[0]
        if not any(grids):
            return None
        grid = _top_grids.get_or_compute(
            layer, (grids, bottoms, shape), lambda: self._compose_grid(top, bottoms, grids)
        )
        return ImageLayout(shape, grid) if grid else None

    def _compose_grid(self, top: Value, bottoms: list[Shape], grids: list[MapGrid | None]) -> MapGrid | None:
        """Compose the producer's coordinate map with the grid of the first bottom that has both."""
        node, layer = top.producer, top.producer.layer
        is_undeclared = layer.is_built_in and only_moves_values(layer) and not layer.map_coordinates(bottoms)
        if is_undeclared and (bottoms[0] != self.shapes[top] or not layer.is_reshape):
            return None  # It may keep the size and yet move positions, as a roll does.
        for grid, mapping in zip(grids, get_coordinate_maps(node, top, self.shapes)):
            if mapping and grid:
                scale, offset = (part[2:] for part in mapping.get_coefficients(4))
                first, step = grid.first + offset * grid.step, scale * grid.step
                return MapGrid(tuple(first.tolist()), tuple(step.tolist()), self.shapes[top][2:])
        return None

    def _rearrange(self, node: Node, placements: list[Placement | None], runtime: Runtime) -> list[Placement] | None:
        """Return the placements of the tops, or None if the layer moves values by indices that depend on the input."""
        index_bottoms = {}
        with suppress(CaffeLabError):
            for index, bottom in enumerate(node.bottoms):
                if index and not node.layer.has_gradient(index) and not bottom.is_differentiable:
                    if bottom.producer.bottoms or not bottom.producer.slots:
                        return None
                    index_bottoms[index] = run_layer(bottom.producer, [], runtime.get_params(bottom.producer))[0]
            return rearrange_placements(node, placements, [self.shapes[v] for v in node.bottoms], index_bottoms)
        return None

    def _align_bottoms(self, node: Node) -> None:
        """Give the positions of the top to bottoms that have lost theirs, as in the branch of a token-mixing block."""
        if len(node.tops) != 1 or not (layout := self.layouts.get(node.tops[0])):
            return
        for bottom in node.bottoms:
            known, shape = self._placements.get(bottom), self.shapes.get(bottom, ())
            if not known or known.has_patches or bottom in self.layouts or prod(shape) != prod(layout.shape):
                continue
            positions = (self.get_placement(node.tops[0]) or known).positions
            if positions is not None and len(node.bottoms) == 1 and only_moves_values(node.layer):
                positions = invert_rearrangement(node, positions, shape)
            elif not is_pointwise(node.layer) or shape != layout.shape:
                continue
            self._set_placement(bottom, Placement(known.samples, positions))


def _combine(
    node: Node,
    placements: Sequence[Placement | None],
    bottoms: list[Shape],
    top: Shape,
    axis_maps: Sequence[AxisMap] | None,
) -> Placement:
    """Return the placement of a computed top: that of the first bottom whose positions survive."""
    moved = []
    for index, (placement, shape) in enumerate(zip(placements, bottoms)):
        if not placement:
            continue
        axis_map = axis_maps[index] if axis_maps else _infer_axis_map(node.layer, bottoms, shape, top)
        samples, positions = (part if _fits_top(part, axis_map, top) else None for part in placement[:2])
        if samples is not placement.samples or positions is not placement.positions:
            placement = Placement(samples, positions, placement.is_pairwise)
        is_same = list(axis_map) == list(range(len(top)))
        moved.append(placement if is_same else move_axes(placement, axis_map, len(top)))
    with_patches = [placement for placement in moved if placement.has_patches]
    result = (with_patches or moved or [Placement()])[0]
    if axis_maps and len({tuple(get_varying_axes(placement.positions)) for placement in with_patches}) > 1:
        return result._replace(is_pairwise=True)
    if axis_maps and with_patches and moved[0].has_only_extra_tokens:  # class tokens as the queries
        return moved[0]
    return result


def _fits_top(array: Array | None, axis_map: AxisMap, top: Shape) -> bool:
    """Return whether each axis along which `array` varies is reduced, or keeps its size in `top`."""
    targets = [(axis_map[axis], array.shape[axis]) for axis in get_varying_axes(array)] if array is not None else []
    return all(target is None or top[target] == size for target, size in targets)


def _infer_axis_map(layer: ArrayLayer, bottoms: list[Shape], shape: Shape, top: Shape) -> AxisMap:
    """Return the axis map of a layer that declares none. It keeps each axis, unless its filters or size 1 reduce it."""
    if is_pointwise(layer) and len(shape) < len(top):
        return range(len(top) - len(shape), len(top))
    reduced = {axis for axis, size in enumerate(shape) if axis >= len(top) or top[axis] == 1 < size}
    if filters := layer.get_filter_layout(bottoms):
        first = filters.channel_axis % len(shape)
        reduced.update(range(first, len(shape) if filters.is_dense else first + 1))
    return [None if axis in reduced else axis for axis in range(len(shape))]
