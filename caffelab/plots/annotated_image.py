"""An image with a heatmap, boxes or a mask over it, rendered for the browser or with matplotlib."""

import io
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import Colormap, Normalize, to_rgba_array
from matplotlib.image import AxesImage
from matplotlib.patches import Patch, Rectangle
from PIL import Image

from ..analysis.features.alignment import MapGrid
from ..analysis.features.dense_predictions import DEFAULT_THRESHOLD, detections, find_segmentation_value, segmentation
from ..analysis.features.maps import Prediction, input_picture
from ..analysis.features.scores import has_logits
from ..analysis.features.targets import find_detection_value, get_class_label
from ..analysis.formatting import NAN_LABEL, format_class_score, format_number
from ..arrays import Array, Shape
from ..net.net import Net
from .text import encode_data_url, format_label
from .tiles import get_colour_map_name
from .view_state import ViewState

_HEATMAP_OPACITY = 0.66
_MAX_BOXES = 100
# The colorblind-safe palettes of Okabe and Ito, then of Paul Tol.
_COLORS = ["#56b4e9", "#e69f00", "#009e73", "#f0e442", "#cc79a7", "#d55e00", "#0072b2", "#99ddff", "#bbcc33", "#ffaabb"]


class LabeledBox(NamedTuple):
    text: str
    color: str
    edges: tuple[float, ...]  # left, top, right and bottom, in pixels


@dataclass
class AnnotatedImage:
    pixels: Array  # H×W×3 bytes
    heatmap: Array | None = None
    grid: MapGrid | None = None  # of `heatmap`; None if it has a value for each pixel
    limit: float | None = None  # the end of the color scale; by default the maximum absolute value
    signed: bool | None = None  # by default, whether any value is below zero
    opacity: float = _HEATMAP_OPACITY
    boxes: list[LabeledBox] = field(default_factory=list)
    overlay: Array | None = None  # H×W×4 bytes
    legend: list[tuple[str, str]] = field(default_factory=list)  # text and color
    is_smooth: bool = False  # whether `heatmap` is interpolated bilinearly
    fades: bool = False  # whether the opacity falls to zero with the absolute value, so that the image stays legible
    color_map: str | Colormap | None = None  # by default viridis, or a diverging one for signed values
    hides_image: bool = False  # in a figure: draw `heatmap` without `pixels`

    def to_view_state(self) -> ViewState:
        size, layers, bar = self.pixels.shape[:2], [], None
        if self.heatmap is not None:
            (color_map, norm), (heatmap, grid, opacity) = self._get_color_scale(), self._get_heatmap_layer()
            rgba = color_map(norm(np.ma.masked_invalid(heatmap)), opacity, bytes=True)
            layers.append({"source": encode_image_url(rgba), "bounds": get_grid_bounds(grid, size)})
            stops = ", ".join(f"rgb{tuple(c[:3])}" for c in color_map(np.linspace(0, 1, 13), bytes=True).tolist())
            bar = {"stops": stops, "ends": [format_number(norm.vmin or 0), format_number(norm.vmax or 0)]}
        if self.overlay is not None:
            layers.append({"source": encode_image_url(self.overlay), "bounds": get_grid_bounds(None, size)})
        boxes = [
            {"text": text, "colour": color, "bounds": _convert_to_percent(edges, size)}
            for text, color, edges in self.boxes
        ]
        return {
            "image": encode_image_url(self._get_background()),
            "size": size,
            "layers": layers,
            "bar": bar,
            "boxes": boxes,
            "legend": self.legend,
        }

    def draw(self, axes: Axes, title: str = "") -> AxesImage | None:
        """Draw into `axes`, and return the heatmap's artist for a colorbar, or None if there is no heatmap."""
        (height, width), image = self.pixels.shape[:2], None
        axes.set_title(title, fontsize=9, parse_math=False)
        axes.set_axis_off()
        if self.heatmap is not None and self.hides_image:
            return axes.imshow(self.heatmap, *self._get_color_scale(), aspect="auto", interpolation="nearest")
        axes.imshow(self._get_background(), interpolation="nearest")
        if self.heatmap is not None:
            heatmap, grid, opacity = self._get_heatmap_layer()
            extent = grid.extent if grid else None
            image = axes.imshow(
                heatmap, *self._get_color_scale(), alpha=opacity, extent=extent, interpolation="nearest"
            )
        if self.overlay is not None:
            axes.imshow(self.overlay, interpolation="nearest")
        for text, color, (left, top, right, bottom) in self.boxes:
            axes.add_patch(Rectangle((left - 0.5, top - 0.5), right - left, bottom - top, fill=False, ec=color, lw=1.5))
            label_style = {"facecolor": color, "pad": 1, "linewidth": 0}
            axes.text(left, top, text, va="top", size=7, bbox=label_style, parse_math=False, clip_on=True)
        if self.legend:
            handles = [Patch(color=color, label=text.replace("$", r"\$")) for text, color in self.legend]
            axes.legend(handles=handles, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=8)
        axes.set(xlim=(-0.5, width - 0.5), ylim=(height - 0.5, -0.5))
        return image

    def _get_background(self) -> Array:
        """Return the image, in grayscale under a heatmap or mask so that all color comes from the scale or legend."""
        if self.heatmap is None and not self.legend:
            return self.pixels
        return np.asarray(Image.fromarray(self.pixels).convert("L").convert("RGB"))

    def _get_heatmap_layer(self) -> tuple[Array, MapGrid | None, Any]:
        """Return the values that are drawn, their grid, and their opacity, which is a number or an array."""
        assert self.heatmap is not None
        heatmap, grid = self.heatmap, self.grid
        if self.is_smooth and grid:
            heatmap, grid = grid.resample_bilinear(heatmap, self.pixels.shape[:2]), None
        if not self.fades:
            return heatmap, grid, self.opacity
        fractions = np.nan_to_num(abs(heatmap) / (self._get_color_scale()[1].vmax or np.nan), posinf=0)
        return heatmap, grid, self.opacity * np.minimum(fractions, 1)

    def _get_color_scale(self) -> tuple[Colormap, Normalize]:
        assert self.heatmap is not None
        signed = bool((self.heatmap < 0).any()) if self.signed is None else self.signed
        limit = self.limit or compute_color_limit(self.heatmap)
        return colormaps.get_cmap(self.color_map or get_colour_map_name(signed)), Normalize(-limit * signed, limit)


def compute_color_limit(values: Array, percentile: float = 100) -> float:
    """Return `percentile` of the finite absolute values; if that is zero, their maximum; and failing that, 1."""
    sizes = abs(values[np.isfinite(values)])
    return (float(np.percentile(sizes, percentile)) or float(sizes.max()) or 1.0) if sizes.size else 1.0


def annotate_gradient(pixels: Array, heatmap: Array) -> AnnotatedImage:
    """Overlay a gradient. Its color scale ends at the 99.5th percentile, since a few pixels are always outliers."""
    return AnnotatedImage(pixels, heatmap, limit=compute_color_limit(heatmap, 99.5), opacity=0.88)


def annotate_attribution(pixels: Array, heatmap: Array, grid: MapGrid | None, is_gradient: bool) -> AnnotatedImage:
    """Overlay an attribution, which is transparent where it is zero."""
    image = annotate_gradient(pixels, heatmap) if is_gradient else AnnotatedImage(pixels, heatmap, grid)
    return replace(image, fades=True)


def make_element_box(grid: MapGrid, element: tuple[int, ...], min_size: float = 0) -> LabeledBox:
    """Return a box around the `element` of `grid`, at least `min_size` pixels a side."""
    center, half = np.add(grid.get_center(*element), 0.5)[::-1], np.maximum(grid.step, min_size)[::-1] / 2
    return LabeledBox("", "#f0e442", (*(center - half), *(center + half)))


def make_field_overlay(mask: Array) -> Array:
    """Return an RGBA overlay that darkens the pixels outside `mask`."""
    return np.dstack([np.zeros((*mask.shape, 3), np.uint8), np.where(mask, 0, 140).astype(np.uint8)])


def annotate_predictions(net: Net, sample: int = 0, threshold: float = DEFAULT_THRESHOLD) -> AnnotatedImage:
    """Return the input image with a detector's boxes or a segmentation mask."""
    annotated = AnnotatedImage(input_picture(net, sample))
    if find_detection_value(net.graph):
        for index, score, *edges in np.nan_to_num(detections(net, threshold, sample)[:_MAX_BOXES]).tolist():
            text = f"{format_class_name(get_class_label(net, int(index)))}: {score:.2f}"
            annotated.boxes.insert(
                0, LabeledBox(text, _COLORS[int(index) % len(_COLORS)], tuple(edges))
            )  # highest score on top
    elif find_segmentation_value(net):
        classes, inverse, counts = np.unique(segmentation(net, sample), return_inverse=True, return_counts=True)
        order = np.argsort(-counts, kind="stable")
        colors = [_COLORS[rank % len(_COLORS)] for rank in np.argsort(order)]
        annotated.overlay = (to_rgba_array(colors, 0.55) * 255).astype(np.uint8)[
            inverse.reshape(annotated.pixels.shape[:2])
        ]
        annotated.legend = [
            (f"{format_class_name(get_class_label(net, classes[i]))} {counts[i] / counts.sum():.0%}", colors[i])
            for i in order[: len(_COLORS)]
        ]
    return annotated


def describe_scores(net: Net) -> str:
    """Return a note on how the displayed class scores were derived, and on any missing weights. It may be empty."""
    derivation = "The class scores are the softmax of the net's logits." * has_logits(net)
    return f"{net.get_weight_status().explanation} {derivation}".strip()


def format_class_name(label: str) -> str:
    return format_label(str(label).split(",")[0], 40)


def build_class_rows(predictions: list[Prediction], digits: int = 2) -> list[ViewState]:
    """Return the view state of a bar for each class. A full bar is 1, or the largest score if that is greater."""
    limit = max(compute_color_limit(np.array([prediction.probability for prediction in predictions])), 1)
    return [
        {
            "index": index,
            "name": format_class_name(label),
            "value": "" if label == NAN_LABEL else format_class_score(value, digits),
            "fraction": float(np.nan_to_num(abs(value) / limit)),
        }
        for index, label, value in predictions
    ]


def get_grid_bounds(grid: MapGrid | None, size: Shape) -> list[float]:
    """Return the left, top, width and height of `grid`, in percent of an image of `size`."""
    left, right, bottom, top = np.add(grid.extent, 0.5) if grid else (0, size[1], size[0], 0)
    return _convert_to_percent((left, top, right, bottom), size)


def encode_image_url(pixels: Array) -> str:
    file = io.BytesIO()
    Image.fromarray(np.ascontiguousarray(pixels)).save(file, "png", compress_level=1)
    return encode_data_url("image/png", file.getvalue())


def _convert_to_percent(edges: tuple[float, ...], size: Shape) -> list[float]:
    left, top, right, bottom = (float(100 * edge / length) for edge, length in zip(edges, size[::-1] * 2))
    return [left, top, right - left, bottom - top]
