"""The view state of an edit's effects: the maps, scores and sizes before and after it."""

from typing import Any

import numpy as np

from ..analysis.changes import Changes, format_score
from ..analysis.features.alignment import get_layout
from ..analysis.features.layouts import ImageLayout
from ..analysis.formatting import format_number
from ..arrays import Array
from .text import format_label, format_sample_shape, format_si_count
from .tiles import NON_FINITE_COLOUR, Tiles, get_palette, subsample_maps
from .view_state import ViewState

_MAX_MAP_SIZE = 112
_CHANNEL_COUNT = 2
_RELATIVE_TOLERANCE = 1e-5  # as a fraction of the largest magnitude


def apply_palette(values: Array, limit: float, signed: bool) -> Array:
    """Return the RGBA colour of each of `values`, on a scale that ends at `limit`. Non-finite values are magenta."""
    colours, is_finite = np.frombuffer(get_palette(signed), np.uint8).reshape(-1, 4), np.isfinite(values)
    fractions = (np.where(is_finite, values, 0).astype(float) / (limit or 1)).clip(-1, 1)
    indices = ((fractions + 1) / 2 if signed else fractions.clip(0)) * (len(colours) - 1)
    pixels = colours.take(indices.round().astype(int), 0)
    pixels[~is_finite] = NON_FINITE_COLOUR
    return pixels


def compute_max_magnitude(*arrays: Array | None) -> float:
    return max((float(abs(a[np.isfinite(a)]).max(initial=0)) for a in arrays if a is not None), default=0.0)


def build_change_state(changes: Changes, layer: int, sample: int, channel: int) -> ViewState:
    """Return the comparison of `changes` at `layer`, for `sample` and the channels from `channel` on."""
    arrays = changes.values(layer)
    before, after = (
        None if array is None or not array.size else _read_maps(changes, layer, array, sample) for array in arrays
    )
    classes = changes.classes(4, sample)
    max_score = max((abs(score) for row in classes for score in row[2:] if score and np.isfinite(score)), default=1)
    return _compare_maps(arrays, before, after, channel) | {
        "classes": [
            {
                "name": format_label(row.name.split(",")[0], 40),
                "scores": list(map(format_score, row[2:])),
                "fractions": [float(np.nan_to_num((score or 0) / max_score).clip(0, 1)) for score in row[2:]],
                "change": _format_change(row.after - row.before, "{:.3f}".format)
                if row.after is not None and row.before is not None
                else "",
            }
            for row in classes
        ],
        "totals": [
            [name, format_si_count(old), format_si_count(new), _format_change(new - old, format_si_count)]
            for name, (old, new) in (("Parameters", changes.parameters), ("Multiply-adds", changes.multiply_adds))
        ],
    }


def build_change_preview(
    before: Array, after: Array, layout: ImageLayout | None, sample: int, channel: int
) -> ViewState | None:
    """Return the maps of a top `before` and `after` an uncommitted edit, or None unless both fit its `layout`."""
    fits_layout = (
        before.shape == after.shape == layout.shape if layout and not layout.is_nchw else before.ndim == after.ndim
    )
    if not (before.size and after.size and fits_layout):
        return None
    maps = [_arrange_maps(array, layout, sample) for array in (before, after)]
    return _compare_maps((before, after), maps[0], maps[1], channel)


def _compare_maps(
    arrays: tuple[Array | None, Array | None], before: Array | None, after: Array | None, channel: int
) -> ViewState:
    """Return the shapes of `arrays`, and the tiles of their maps `before` and `after`, from `channel` on."""
    count = max((len(maps) for maps in (before, after) if maps is not None), default=0)
    first = min(channel, max(count - 1, 0))
    # All rows share a palette. Otherwise an all-zero channel would be dark among signed ones.
    signed = any(bool((maps[first : first + _CHANNEL_COUNT] < 0).any()) for maps in (before, after) if maps is not None)
    return {
        "shapes": [format_sample_shape(None if array is None else array.shape) for array in arrays],
        "channels": count,
        "channel": first,
        "maps": [
            _compare_channel(before, after, index, signed) for index in range(first, min(first + _CHANNEL_COUNT, count))
        ],
    }


def _arrange_maps(array: Array, layout: ImageLayout | None, sample: int) -> Array:
    if layout and not layout.is_nchw:
        return Tiles.from_layout(array, layout, sample).maps
    return Tiles.from_array(array, sample).maps


def _read_maps(changes: Changes, layer: int, array: Array, sample: int) -> Array:
    """Return the maps of `array`, which is the top of `layer` before or after the edits."""
    node = changes.after.graph.nodes[layer]
    candidates = [(changes.after, node), (changes.before, changes.before.graph.nodes_by_key.get(node.key))]
    for net, producer in candidates:
        layout = get_layout(net, producer.tops[0]) if producer and producer.tops and array.ndim > 1 else None
        if layout and layout.shape == array.shape:
            return _arrange_maps(array, layout, sample)
    return _arrange_maps(array, None, sample)


def _compare_channel(before: Array | None, after: Array | None, index: int, signed: bool) -> ViewState:
    """Before and after share a colour scale. The difference has its own, with a floor that hides rounding errors."""
    old, new = (maps[index] if maps is not None and index < len(maps) else None for maps in (before, after))
    limit = compute_max_magnitude(old, new)
    tiles = [{"note": "none"} if values is None else _render_tile(values, limit, signed) for values in (old, new)]
    if old is None or new is None or old.shape != new.shape:
        return {
            "channel": index,
            "tiles": [*tiles, {"note": "sizes differ" if old is not None and new is not None else ""}],
        }
    with np.errstate(all="ignore"):
        size = compute_max_magnitude(difference := new - old)
    is_same = size <= limit * _RELATIVE_TOLERANCE and np.array_equal(np.isfinite(old), np.isfinite(new))
    note = "same" if is_same else f"±{format_number(size, 2)}"
    return {
        "channel": index,
        "tiles": [*tiles, _render_tile(difference, max(size, limit / 1000), True) | {"note": note}],
    }


def _render_tile(values: Array, limit: float, signed: bool) -> ViewState:
    sampled, _ = subsample_maps(values, _MAX_MAP_SIZE)
    return {"size": sampled.shape, "pixels": apply_palette(sampled, limit, signed).tobytes()}


def _format_change(change: float, text: Any) -> str:
    size = text(abs(change))
    return f"{'+' if change > 0 else '−'}{size}" if size.strip("0.") else ""
