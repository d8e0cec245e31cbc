"""The maps that BlobView sends to the browser: those in the gallery's viewport, and the selected one in detail."""

import numpy as np

from ..analysis.features.alignment import get_image_shape
from ..analysis.features.receptive_fields import get_bounding_box
from ..analysis.formatting import format_count, format_number
from .annotated_image import encode_image_url, get_grid_bounds, make_field_overlay
from .gallery import GAP, ChannelGroup, get_source_color, lay_out_page
from .selected_tensor import SelectedTensor
from .text import format_extra_token, format_label
from .tiles import Tiles, compute_colour_limits, subsample_maps
from .view_state import ViewState

_MAX_MAP_SIZE = 448  # larger maps are subsampled to this height and width
PLACEHOLDER_VIEWPORT, _PLACEHOLDER_MAP_SIZE = (360, 410), 28
_MAX_LISTED_TOKENS = 16


def build_placeholder_gallery(selection: SelectedTensor) -> ViewState:
    """Return a low-resolution gallery for a viewport of unknown size. It keeps saved widget state small."""
    return build_gallery(selection, *PLACEHOLDER_VIEWPORT, None, _PLACEHOLDER_MAP_SIZE)


def build_gallery(
    selection: SelectedTensor, width: int, height: int, scroll: int | None, max_size: int = _MAX_MAP_SIZE
) -> ViewState:
    """Return the maps in a `width` × `height` viewport at `scroll`, or by default at the selected channel."""
    if not selection.tiles:
        return {}
    rows, columns = selection.tiles.maps.shape[1:] if selection.colours is None else selection.colours.shape[1:3]
    aspect = min(max(rows / max(columns, 1), 1 / 16), 8)
    groups, is_concatenated = (
        [ChannelGroup(selection.order)],
        selection.has_channels and len(selection.channel_spans) > 1,
    )
    if is_concatenated and selection.sort_keys is None:
        parts = np.split(selection.order, np.cumsum([span.size for span in selection.channel_spans[:-1]]))
        groups = [
            ChannelGroup(
                part, _describe_origin(selection, int(part[0])) | {"count": format_count(len(part), "channel")}
            )
            for part in parts
            if len(part)
        ]
    page = lay_out_page(groups, aspect, (width, height), scroll, selection.channel)
    origins = [_describe_origin(selection, channel) for channel in page.channels] if is_concatenated else []
    names = map(selection.tiles.format_index if selection.colours is None else str, page.channels)
    return (
        _serialize_maps(selection, selection.tiles, page.channels, min(max(page.pitch), max_size))
        | {name: getattr(page, name) for name in ("headings", "pitch", "total", "scroll")}
        | {"positions": page.places, "names": list(names), "origins": origins, "gap": GAP}
    )


def build_detail(selection: SelectedTensor) -> ViewState:
    assert selection.tiles
    detail = _serialize_maps(selection, selection.tiles, [selection.channel], _MAX_MAP_SIZE)
    name = selection.tiles.format_index(selection.channel)
    if selection.colours is not None:
        return detail | {"title": f"filter {selection.channel}"}
    detail["ends"] = list(map(format_number, detail["limits"][0]))
    noun = "channel" if selection.tensor.value else "kernel"
    detail["title"] = f"{noun} {name or 0}" if name or selection.has_channels else "colour scale"
    counterpart = selection.find_in_place_counterpart(selection.tensor)
    if counterpart and counterpart.shape == selection.tensor.shape and (tiles := selection.read_tiles(counterpart)):
        values = _serialize_maps(selection, tiles, [selection.channel], _MAX_MAP_SIZE)["values"]
        detail["counterpart"] = {"values": values, "stage": selection.get_in_place_stage(counterpart)}
    if selection.has_channels and len(selection.channel_spans) > 1:
        detail["origin"] = _describe_origin(selection, selection.channel)
    if selection.sort_keys is not None:
        label = "weight in the class" if selection.options.order == "class" else selection.options.order
        detail["measure"] = [label, format_number(selection.sort_keys[selection.channel])]
    if selection.tiles.tokens is not None:
        detail["tokens"] = _list_extra_tokens(selection)
    if selection.grid:
        size = get_image_shape(selection.net)[2:]
        detail["on_image"] = {"size": size, "bounds": get_grid_bounds(selection.grid, size)}
    if (mask := selection.compute_receptive_field()) is not None:
        top, left, bottom, right = get_bounding_box(mask)
        extent = "everything" if mask.all() else f"{bottom - top}×{right - left} px"
        detail["field"] = {
            "element": selection.element,
            "tint": encode_image_url(make_field_overlay(mask)),
            "extent": extent,
        }
    return detail


def _serialize_maps(selection: SelectedTensor, tiles: Tiles, channels: list[int], max_size: int) -> ViewState:
    if selection.colours is not None:
        pixels = np.pad(selection.colours[channels], [(0, 0)] * 3 + [(0, 1)], constant_values=255)
        return {"channels": channels, "pixels": pixels.tobytes(), "sampled_shape": pixels.shape[1:3]}
    maps, scale = tiles.maps[channels], selection.options.scale
    sampled, steps = subsample_maps(maps, max_size)
    shared = [selection.statistics.minimum, selection.statistics.maximum] if isinstance(scale, str) else [scale]
    with np.errstate(over="ignore"):
        values = sampled.astype("<f4").tobytes()
    ends = compute_colour_limits(maps if scale == "map" else np.tile(shared, (len(maps), 1, 1)), selection.is_signed)
    shapes = {"sampled_shape": sampled.shape[1:], "full_shape": maps.shape[1:], "steps": steps}
    result = {"channels": channels, "values": values, "limits": ends.tolist(), **shapes}
    if tiles.map_offsets is not None and tiles.position_offsets is not None:
        result["map_offsets"] = tiles.map_offsets[channels].tolist()
        result["position_offsets"] = subsample_maps(tiles.position_offsets, max_size)[0].astype("<u4").tobytes()
    return result


def _describe_origin(selection: SelectedTensor, channel: int) -> ViewState:
    for position, (source, first, size) in enumerate(selection.channel_spans):
        if channel < size:
            node = source.producer
            cursor = {"layer": node.index, "item": node.tops.index(source), "channel": first + channel}
            return {
                "name": format_label(node.name, 30),
                "colour": get_source_color(position, len(selection.channel_spans)),
                "cursor": cursor,
            }
        channel -= size
    return {}


def _list_extra_tokens(selection: SelectedTensor) -> list[ViewState]:
    """Return the name, the index and the value in the selected channel of the tokens that are not patches."""
    tiles = selection.tiles
    assert tiles and tiles.tokens is not None and tiles.map_offsets is not None and tiles.token_offsets is not None
    offsets = tiles.map_offsets[selection.channel] + tiles.token_offsets[:_MAX_LISTED_TOKENS]
    return [
        {
            "name": format_extra_token(index, len(tiles.token_offsets)),
            "index": str(list(map(int, np.unravel_index(offset, tiles.shape)))),
            "value": format_number(value),
            "number": float(value) if np.isfinite(value) else None,
        }
        for index, (offset, value) in enumerate(zip(offsets, tiles.tokens[selection.channel]))
    ]
