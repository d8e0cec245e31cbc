"""How positions in one of a NetSpec's tops relate to those in another, as fully convolutional nets need for Crop.

A map is (axis, scale, shift): position u corresponds to scale * u + shift, on the axes after `axis`. A map that
moves nothing has the axis None.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ._net_spec import create_layer_function
from .arrays import Array
from .errors import CaffeLabError
from .formats.schema import new_message
from .graph.layer_classes import create_layer, resolve_layer_class
from .layer_types.base import get_settings
from .layer_types.mappings import SAME_POSITION, CoordinateMap, PerAxis, WindowMap
from .layer_types.registry import get_layer_class, layer_type_list
from .layer_types.semantics import map_coordinates_without_shapes
from .net_spec import Function, Top
from .proto.caffe_pb2 import TEST

Map = tuple[int | None, Any, Any]

# As in pycaffe, a type's name can be appended to declare that it keeps positions.
PASS_THROUGH_LAYERS = [name for name in layer_type_list() if get_layer_class(name).preserves_positions]
_IDENTITY: Map = (None, 1, 0)


class UndefinedMapException(CaffeLabError):
    """The layer has no coordinate map."""


class AxisMismatchException(CaffeLabError):
    """Two maps have different channel axes."""


class NoCommonAncestorError(CaffeLabError, RuntimeError):
    """Two tops have no common ancestor. It is a RuntimeError too, as in pycaffe."""


class CropAlignmentError(CaffeLabError, AssertionError):
    """No crop aligns two tops. It is an AssertionError too, as in pycaffe."""


def conv_params(fn: Function) -> tuple[int, Array, Array, Array]:
    """Return the channel axis, the stride, the dilated kernel size and the padding of the layer `fn`."""
    mapping = _get_first_map(fn)
    if not isinstance(mapping, WindowMap) or mapping.axis is None:
        raise UndefinedMapException(f"{fn.type_name} has no sliding window.")
    stride, span, pad = _collapse_axes(mapping.window.stride, mapping.window.span, mapping.window.pad)
    return mapping.axis - 1, stride, span, pad


def crop_params(fn: Function) -> tuple[int | None, Array]:
    """Return the first axis that the Crop layer `fn` crops, and its offsets."""
    mapping = _get_first_map(fn)
    return mapping.axis, _collapse_axes(mapping.offset)[0]


def coord_map(fn: Function) -> Map:
    """Return the map from a position in the first bottom of the layer `fn` to the position in its top."""
    return _convert_map(_get_first_map(fn))


def compose(base_map: Map, next_map: Map) -> Map:
    """Return the map that applies `next_map`, and then `base_map`."""
    (axis, scale, shift), (next_axis, next_scale, next_shift) = base_map, next_map
    if None not in (axis, next_axis) and axis != next_axis:
        raise AxisMismatchException(f"One layer has its channels on axis {axis}, and another on axis {next_axis}.")
    return next_axis if axis is None else axis, scale * next_scale, scale * next_shift + shift


def inverse(coord_map: Map) -> Map:
    """Return the inverse of `coord_map`."""
    axis, scale, shift = coord_map
    return axis, 1 / scale, -shift / scale


def coord_map_from_to(top_from: Top, top_to: Top) -> Map:
    """Return the map from a position in `top_from` to the position in `top_to`, through a common ancestor."""
    sources = dict(_iterate_ancestors(top_from))
    for top, to_top in _iterate_ancestors(top_to):
        if top in sources:
            return compose(to_top, inverse(sources[top]))
    raise NoCommonAncestorError("These tops do not come from one blob through layers that have a coordinate map.")


def crop(top_from: Top, top_to: Top) -> Top:
    """Return the top of a Crop layer that takes from `top_from` the region that is aligned with `top_to`."""
    axis, scale, shift = coord_map_from_to(top_from, top_to)
    offset = -np.atleast_1d(shift)
    if not np.allclose(scale, 1):
        raise CropAlignmentError(f"The tops differ in scale by {scale}. Change a stride.")
    if not np.allclose(offset, offset.round()) or (offset.round() < 0).any():
        raise CropAlignmentError(
            f"The offset would be {offset}, but must be a non-negative whole number. Change a pad or kernel."
        )
    settings = {"axis": 2 if axis is None else axis + 1, "offset": offset.round().astype(int).tolist()}
    return create_layer_function("Crop")(top_from, top_to, crop_param=settings)


def _iterate_ancestors(start: Top) -> Iterator[tuple[Top, Map]]:
    """Yield `start` and the tops that it depends on, nearest first, each with its map to `start`."""
    queue, visited = deque([(start, _IDENTITY)]), {start}
    while queue:
        top, to_start = queue.popleft()
        yield top, to_start
        for bottom, mapping in zip(top.fn.inputs, _get_layer_maps(top.fn)):
            if mapping and bottom not in visited:
                visited.add(bottom)
                queue.append((bottom, compose(to_start, _convert_map(mapping))))


def _get_layer_maps(fn: Function) -> Sequence[CoordinateMap | None]:
    """Return the map that the layer declares for each bottom."""
    if not fn.inputs or fn.type_name in PASS_THROUGH_LAYERS:
        return [SAME_POSITION] * len(fn.inputs)
    try:
        # With placeholder bottoms, only this layer is serialized.
        bottoms = [create_layer_function("Input")() for _ in fn.inputs]
        serialized = Function(fn.type_name, bottoms, fn.params | {"ntop": max(fn.ntop, 1)}).tops[0].to_proto().layer[-1]
        spec = new_message("LayerParameter")
        spec.ParseFromString(serialized.SerializeToString())
        implementation = resolve_layer_class(spec)
        settings = get_settings(spec, implementation)
        if getattr(settings, "num_output", None) == 0:  # pycaffe does not require it, and no map depends on it.
            settings.num_output = getattr(settings, "group", 1)
        layer = create_layer(implementation, spec, TEST, np.dtype(np.float32))
    except (CaffeLabError, ImportError):
        return [None] * len(fn.inputs)
    return map_coordinates_without_shapes(layer, len(fn.inputs))


def _get_first_map(fn: Function) -> CoordinateMap:
    if mapping := next(iter(_get_layer_maps(fn)), None):
        return mapping
    raise UndefinedMapException(f"{fn.type_name} has no coordinate map that follows from these settings alone.")


def _convert_map(mapping: CoordinateMap) -> Map:
    """Convert a layer's map, from top to bottom, to pycaffe's, from bottom to top."""
    if mapping.axis is None:
        return _IDENTITY
    scale, offset = _collapse_axes(mapping.scale, mapping.offset)
    return inverse((mapping.axis - 1, scale, offset))


def _collapse_axes(*values: PerAxis) -> Array:
    """Return a row for each of `values`, with one column if all axes are alike, so that it suits any rank."""
    rows = np.array(np.broadcast_arrays(*map(np.atleast_1d, values)))
    return rows[:, :1] if (rows == rows[:, :1]).all() else rows
