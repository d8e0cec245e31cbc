"""Figures of what BlobView displays: the visible part of its gallery, and the selected map."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from ..analysis.features.maps import input_picture
from ..analysis.formatting import format_number
from ..arrays import Array
from ..errors import CaffeLabError
from .annotated_image import AnnotatedImage, annotate_predictions, make_element_box, make_field_overlay
from .figures import NotebookFigure, add_colorbar_axes, draw_colorbar, draw_tile_label
from .gallery import GAP, HEADING
from .panels import Panel, draw_class_rows, plot_panels
from .selected_tensor import SelectedTensor
from .text import format_label
from .tiles import NON_FINITE_COLOUR, get_colour_map_name, get_palette, subsample_maps
from .view_state import ViewState

_GALLERY_INCHES, _SIDE_INCHES = 5.0, 2.4
_MIN_NUMBERED_SIZE = (16, 30)  # the height and width in screen pixels from which an element shows its value
_DETAIL_WIDTH = 250  # of the selected map on screen


def plot_gallery(state: SelectedTensor, view_state: ViewState, gallery: ViewState, max_columns: int) -> Figure:
    """Return a figure of the tiles of `gallery` that are in its viewport, with their arrangement and colors."""
    (width, height), scroll, positions = gallery["pitch"], gallery["scroll"], gallery["positions"]
    visible = [index for index, (_, y) in enumerate(positions) if scroll - height < y < scroll + gallery["height"]]
    top, bottom = positions[visible[0]][1], positions[visible[-1]][1] + height
    right = max(positions[index][0] for index in visible) + width
    headings = [(max(entry["top"], top - HEADING), entry) for entry in gallery["headings"]]
    headings = [(y, entry) for y, entry in headings if y + HEADING < min(bottom, entry["top"] + entry["height"])]
    top -= HEADING * bool(headings)
    inches = _GALLERY_INCHES / max(right, bottom - top)  # for each screen pixel
    has_side = bool(view_state["classes"] or view_state["predictions"])
    size = (_GALLERY_INCHES + 1 + _SIDE_INCHES * has_side, max(inches * (bottom - top), 1.3) + 0.55)
    figure = NotebookFigure(figsize=size)
    axes = figure.add_axes((0.1 / size[0], 0.1 / size[1], _GALLERY_INCHES / size[0], 1 - 0.55 / size[1]))
    for index in visible:
        channel, (x, y) = gallery["channels"][index], np.add(positions[index], GAP / 2)
        box, limits = (x, y, width - GAP, height - GAP), gallery["limits"][index] if "limits" in gallery else None
        _draw_tile(axes, state, channel, box, limits, max(max_columns * width // right, 1), 72 * inches)
        if name := gallery["names"][index]:
            draw_tile_label(axes, name, (x, y))
            if channel == view_state["channel"]:
                axes.add_patch(Rectangle((x - 1, y - 1), box[2] + 2, box[3] + 2, fill=False, lw=1.2, clip_on=False))
    for y, entry in headings:
        text = f"■ {entry['name']}, {entry['count']}"
        axes.text(GAP / 2, y + HEADING / 2, text, color=entry["colour"], size=8, va="center", parse_math=False)
    axes.set(xlim=(0, right), ylim=(bottom, top))
    axes.set_axis_off()
    notes = [format_label(state.title, 50), *_describe_sample(state)]
    notes += [f"by {state.options.order}"] * (state.sort_keys is not None)
    notes += [f"{len(visible)} of {state.count} maps"] * (len(visible) < state.count)
    figure.suptitle(", ".join(notes), y=1 - 0.15 / size[1], fontsize=10, parse_math=False)
    if "limits" in gallery:
        is_per_map = state.options.scale == "map" and state.count > 1
        limits = (-int(state.is_signed), 1) if is_per_map else gallery["limits"][0]
        _draw_scale(axes, state, limits, "of each map's largest" * is_per_map)
    if has_side:
        side = figure.add_axes((1 - _SIDE_INCHES / size[0], 0.1 / size[1], 2.3 / size[0], 1 - 0.75 / size[1]))
        if view_state["predictions"]:
            annotate_predictions(state.net, state.cursor.sample).draw(side, "on the picture")
        else:
            side.set_title("top classes", fontsize=9)
            draw_class_rows(side, view_state["classes"], size[1] - 0.75)
    return figure


def plot_selected_map(state: SelectedTensor, view_state: ViewState) -> Figure:
    """Return a figure of the selected map: alone, or with the overlay on, over the input image and next to it."""
    assert state.tiles
    detail = view_state["detail"]
    if state.tiles.is_vector:
        raise CaffeLabError(f"{state.title} has no maps. Export the gallery instead.")
    name = format_label(state.name, 40) + " diff" * view_state["diff"]
    title = ", ".join([name, *[detail["title"]] * (state.count > 1 or state.has_channels), *_describe_sample(state)])
    note = ", ".join(f"{token['name']} {token['value']}" for token in detail.get("tokens", ()))
    limits = detail["limits"][0] if "limits" in detail else None
    if state.grid and state.options.overlay and limits:
        image, mask = input_picture(state.net, state.sample), state.compute_receptive_field()
        field = None if mask is None else make_field_overlay(mask)
        boxes = [make_element_box(state.grid, state.element)] if state.element else []
        heatmap = state.tiles.maps[state.channel]
        overlaid = AnnotatedImage(image, heatmap, state.grid, limits[1], state.is_signed, boxes=boxes)
        left_title = "input" if mask is None else f"receptive field of cell {state.element}"
        return plot_panels([Panel(left_title, AnnotatedImage(image, overlay=field)), Panel(title, overlaid)], note=note)
    rows, columns = detail.get("full_shape", detail["sampled_shape"])
    aspect = min(max(rows / columns, 1 / 8), 8)
    width = _DETAIL_WIDTH / max(aspect, 1)
    figure = NotebookFigure(figsize=(5, 4 * min(aspect, 1) + 0.7), layout="constrained")
    axes = figure.subplots()
    _draw_tile(axes, state, state.channel, (0, 0, width, width * aspect), limits, 2048, 1.1)
    if state.element:
        size = (width / columns, width * aspect / rows)
        axes.add_patch(
            Rectangle(tuple(np.multiply(state.element[::-1], size)), *size, fill=False, ec="#f0e442", lw=1.5)
        )
    axes.set(xlim=(0, width), ylim=(width * aspect, 0))
    axes.set_axis_off()
    axes.set_title(f"{title}\n{note}".strip(), fontsize=9, parse_math=False)
    if limits:
        _draw_scale(axes, state, limits)
    return figure


def _describe_sample(state: SelectedTensor) -> list[str]:
    return [f"sample {state.sample}"] * (state.sample_count > 1)


def _draw_tile(
    axes: Axes,
    state: SelectedTensor,
    channel: int,
    box: tuple[float, ...],
    limits: list[float] | None,
    max_size: int,
    points_per_pixel: float,
) -> None:
    """Draw one map in `box`, its left, top, width and height in screen pixels. A color filter has no `limits`."""
    assert state.tiles
    left, top, width, height = box
    extent = (left, left + width, top + height, top)
    if limits is None:
        assert state.colours is not None
        axes.imshow(state.colours[channel], extent=extent, interpolation="nearest")
        return
    values = (
        state.tiles.maps[channel] if state.tiles.is_vector else subsample_maps(state.tiles.maps[channel], max_size)[0]
    )
    pixels = _apply_palette(values, limits, state.is_signed)
    pixels.reshape(-1, 4)[state.tiles.values.size :] = 0  # the padding of a wrapped vector
    axes.imshow(pixels, extent=extent, interpolation="nearest")
    step = np.divide((height, width), values.shape)
    for (row, column), value in np.ndenumerate(values) if (step >= _MIN_NUMBERED_SIZE).all() else ():
        if (pixel := pixels[row, column])[3]:
            color = "black" if pixel[:3] @ (0.3, 0.59, 0.11) > 140 else "white"
            position = (left + (column + 0.5) * step[1], top + (row + 0.5) * step[0])
            size, text = (
                min(14, step[1] / 3.6) * points_per_pixel,
                format_number(float(value), 3 if step[1] > 56 else 2),
            )
            axes.text(*position, text, color=color, size=size, ha="center", va="center")


def _apply_palette(values: Array, limits: list[float], is_signed: bool) -> Array:
    palette, (low, high) = np.frombuffer(get_palette(is_signed), np.uint8).reshape(-1, 4), limits
    fractions = np.nan_to_num((values.astype(float) - low) / (high - low)).clip(0, 1)
    pixels = palette[np.floor(fractions * (len(palette) - 1) + 0.5).astype(int)]
    pixels[~np.isfinite(values)] = NON_FINITE_COLOUR
    return pixels


def _draw_scale(
    axes: Axes, state: SelectedTensor, limits: "list[float] | tuple[float, float]", label: str = ""
) -> None:
    scale = ScalarMappable(Normalize(limits[0], limits[1]), get_colour_map_name(state.is_signed))
    is_fixed = not isinstance(state.options.scale, str)  # Only then can values exceed the scale.
    scale.set_array([state.statistics.minimum, state.statistics.maximum] if is_fixed else limits)
    draw_colorbar(scale, add_colorbar_axes(axes), label)
