"""Small RGBA images of a layer's filters and maps, for views that redraw often."""

from math import prod
from typing import Any

import numpy as np

from ..arrays import Array, format_shape
from ..graph.node import Node, Value
from ..net.net import Net
from ..runtime.runtime import Runtime
from .text import format_label
from .tiles import NON_FINITE_COLOUR, Tiles, compute_colour_limits, get_palette, subsample_maps

_MAX_MAP_SIZE = 56  # larger maps are subsampled to this height and width

Thumbnails = dict[str, Any]  # a `title`, and `count` images of `height` × `width` RGBA `pixels`


def build_map_thumbnails(net: Net, value: Value, max_count: int, sample: int = 0) -> Thumbnails:
    """Return the first `max_count` maps of one `sample` of `value`."""
    tiles = Tiles.from_value(net, value, net.runtime.view.data[value], sample)
    title = f"{format_label(value.name, 30)} {format_shape(tiles.values.shape)}"
    is_image = not value.producer.bottoms and len(tiles.maps) == 1
    thumbnails = _render_maps(title, tiles.maps, max_count, grey=is_image)
    if tiles.is_vector and thumbnails["count"] and max(tiles.maps.shape) <= _MAX_MAP_SIZE:  # Padding is transparent.
        thumbnails["pixels"] = thumbnails["pixels"][: 4 * tiles.values.size].ljust(len(thumbnails["pixels"]), b"\0")
    return thumbnails


def build_weight_thumbnails(runtime: Runtime, node: Node, max_count: int) -> Thumbnails:
    """Return channel 0 of the first `max_count` filters of `node`, or as RGB if they read a colour image."""
    weights = next(array for array, parameter in _pair_parameters(runtime, node) if parameter.learned)
    title = f"Weights {format_shape(weights.shape)}"
    bottom_shape = runtime.view.data[node.bottoms[0]].shape[1:] if node.bottoms else ()
    if (
        weights.ndim == 2
        and len(bottom_shape) == 3
        and prod(bottom_shape) == weights.shape[1]
        and prod(bottom_shape[1:]) > 1
    ):
        weights = weights.reshape(len(weights), *bottom_shape)  # Each output has a weight for each pixel.
    if weights.ndim != 4 or prod(weights.shape[2:]) == 1 or not weights.size:
        return _render_maps(
            title,
            Tiles.from_array(
                weights.reshape(weights.shape[:2]) if weights.size == prod(weights.shape[:2]) else weights
            ).maps,
            max_count,
        )
    if weights.shape[1] == 3 and not node.bottoms[0].producer.bottoms:
        sampled = subsample_maps(weights[:max_count], _MAX_MAP_SIZE)[0]
        levels = 127.5 + 127.5 * np.nan_to_num(
            sampled / compute_colour_limits(sampled.reshape(len(sampled), 1, -1), True)[:, 1:, None, None]
        )
        pixels = np.pad(levels.clip(0, 255).transpose(0, 2, 3, 1), [(0, 0)] * 3 + [(0, 1)], constant_values=255)
        return _serialize_thumbnails(title, pixels.astype(np.uint8), len(weights))
    return _render_maps(title + ", input channel 0" * (weights.shape[1] > 1), weights[:, 0], max_count)


def _pair_parameters(runtime: Runtime, node: Node) -> "zip[tuple[Array, Any]]":
    return zip(runtime.get_params(node), node.parameters or [])


def _render_maps(title: str, maps: Array, max_count: int, grey: bool = False) -> Thumbnails:
    """Each map has its own scale."""
    sampled = subsample_maps(maps[:max_count], _MAX_MAP_SIZE)[0]
    signed = bool((sampled < 0).any())
    low, high = compute_colour_limits(sampled, signed).T[:, :, None, None]
    with np.errstate(all="ignore"):
        shades = np.nan_to_num((sampled - low) / (high - low) * 254 + 0.5).clip(0, 254).astype(np.uint8)
    colours = np.frombuffer(get_palette(signed), np.uint8).reshape(-1, 4)
    pixels = np.stack([shades] * 3 + [np.full_like(shades, 255)], axis=-1) if grey else colours.take(shades, axis=0)
    pixels[~np.isfinite(sampled)] = NON_FINITE_COLOUR
    return _serialize_thumbnails(title, pixels, len(maps))


def _serialize_thumbnails(title: str, pixels: Array, total_count: int) -> Thumbnails:
    count, height, width, _ = pixels.shape
    title += f", first {count}" * (count < total_count)
    return {
        "title": title,
        "count": count * bool(pixels.size),
        "height": height,
        "width": width,
        "pixels": pixels.tobytes(),
    }
