"""Exports a diagram's layout as SVG, PDF, PNG and GIF."""

import io
from functools import lru_cache

import numpy as np
from PIL import Image, ImageDraw

from .diagram_layout import DiagramLayout
from .diagram_shapes import Frame, Text, iterate_shapes, load_font, measure_height
from .text import encode_data_url, escape_markup

_MARGIN = 14
_MAX_DOUBLED_AREA = 2_000_000  # pixels of a layout that is rasterized at twice its size
_MAX_FRAMES, _MIN_FRAMES, _MAX_ANIMATION_PIXELS = 64, 8, 200_000_000


def render_svg(layout: DiagramLayout, frame: Frame) -> str:
    width, height = _get_size(layout, frame)
    parts = [f'<rect x="{-_MARGIN}" y="{-_MARGIN}" width="{width}" height="{height}" fill="white"/>']
    for shape in iterate_shapes(layout, frame):
        attributes = f'x="{shape.x:.1f}" y="{shape.y:.1f}"'
        if isinstance(shape, Text):
            attributes += ' text-anchor="middle"' * shape.centred + f' dy=".35em" font-size="{shape.size:.1f}"'
            attributes += f' data-key="{shape.key}"' * bool(shape.key)
            parts.append(f'<text {attributes} fill="{shape.colour}">{escape_markup(shape.text)}</text>')
            continue
        attributes += f' width="{shape.width:.1f}" height="{shape.height:.1f}"'
        if shape.pixels:
            # Upscaled here, because presentation programs would interpolate it.
            pixels = _encode_images(
                [shape.pixels.resize((round(shape.width) or 1, round(shape.height) or 1), Image.Resampling.NEAREST)],
                "png",
            )
            parts.append(
                f'<image {attributes} preserveAspectRatio="none" href="{encode_data_url("image/png", pixels)}"/>'
            )
        parts.append(
            f'<rect {attributes} rx="{shape.radius:.1f}" fill="none" '
            f'stroke="{shape.colour}" stroke-width="{shape.line_width}"/>'
        )
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        'font-family="DejaVu Sans, sans-serif" '
        f'viewBox="{-_MARGIN} {-_MARGIN} {width} {height}">{"".join(parts)}</svg>'
    )


def render_pdf(layout: DiagramLayout, frame: Frame) -> bytes:
    from matplotlib.patches import FancyBboxPatch  # Only this export needs these slow imports.

    from .figures import NotebookFigure, get_figure, render_figure

    width, height = _get_size(layout, frame)
    axes = NotebookFigure(figsize=(width / 72, height / 72)).add_axes((0, 0, 1, 1))
    for order, shape in enumerate(iterate_shapes(layout, frame)):
        if isinstance(shape, Text):
            text_style = {"ha": "center" if shape.centred else "left", "va": "center_baseline", "parse_math": False}
            axes.text(shape.x, shape.y, shape.text, text_style, size=shape.size, color=shape.colour, zorder=order)
            continue
        if shape.pixels:
            edges = (shape.x, shape.x + shape.width, shape.y + shape.height, shape.y)
            axes.imshow(shape.pixels, extent=edges, aspect="auto", interpolation="nearest", zorder=order)
        corners = f"round, pad=0, rounding_size={shape.radius}"
        box = FancyBboxPatch(
            shape[:2], *shape[2:4], corners, fill=False, ec=shape.colour, lw=shape.line_width, zorder=order
        )
        axes.add_artist(box)
    axes.set(xlim=(-_MARGIN, width - _MARGIN), ylim=(height - _MARGIN, -_MARGIN))
    axes.set_axis_off()
    return render_figure(get_figure(axes), "pdf")


def render_png(layout: DiagramLayout, frame: Frame) -> bytes:
    return _encode_images([_rasterize(layout, frame, _get_size(layout, frame))], "png")


def list_gif_positions(layout: DiagramLayout) -> list[int]:
    """Return the window positions of an animation, spread over the pass. A very large layout gets fewer."""
    pixel_count = layout.width * layout.height * _get_raster_scale(layout) ** 2
    frame_count = min(max(_MAX_ANIMATION_PIXELS // pixel_count, _MIN_FRAMES), _MAX_FRAMES)
    return np.unique(np.linspace(0, layout.diagram.position_count - 1, frame_count).round()).astype(int).tolist()


def render_gif(layout: DiagramLayout, frames: list[Frame]) -> bytes:
    size = _get_size(layout, *frames)
    images = [_rasterize(layout, frame, size).quantize(128, Image.Quantize.FASTOCTREE) for frame in frames]
    return _encode_images(images, "gif", save_all=True, duration=min(12_000 // len(frames), 700), loop=0)


def _encode_images(images: list[Image.Image], file_format: str, **options: object) -> bytes:
    file = io.BytesIO()
    images[0].save(file, file_format, append_images=images[1:], **options)
    return file.getvalue()


def _get_size(layout: DiagramLayout, *frames: Frame) -> tuple[int, int]:
    return layout.width + 2 * _MARGIN, max(measure_height(layout, frame) for frame in frames) + 2 * _MARGIN


def _get_raster_scale(layout: DiagramLayout) -> int:
    return 2 if layout.width * layout.height <= _MAX_DOUBLED_AREA else 1


@lru_cache(maxsize=1024)
def _render_text_mask(text: str, size: int, anchor: str) -> tuple[Image.Image, int, int]:
    """Return the coverage of `text`, and its offset from the anchor. The same numbers recur in every frame."""
    font = load_font(size)
    left, top, right, bottom = map(int, font.getbbox(text, anchor=anchor))
    mask = Image.new("L", (right - left, bottom - top))
    ImageDraw.Draw(mask).text((-left, -top), text, 255, font, anchor)
    return mask, left, top


def _rasterize(layout: DiagramLayout, frame: Frame, image_size: tuple[int, int]) -> Image.Image:
    scale = _get_raster_scale(layout)
    image = Image.new("RGB", (image_size[0] * scale, image_size[1] * scale), "white")
    draw = ImageDraw.Draw(image)
    for shape in iterate_shapes(layout, frame):
        x, y = (round((position + _MARGIN) * scale) for position in (shape.x, shape.y))
        if isinstance(shape, Text):
            mask, left, top = _render_text_mask(shape.text, round(shape.size * scale), "mm" if shape.centred else "lm")
            image.paste(shape.colour, (x + left, y + top), mask)
            continue
        size = (round(shape.width * scale), round(shape.height * scale))
        if shape.pixels and all(size):
            image.paste(shape.pixels.resize(size, Image.Resampling.NEAREST), (x, y))
        line = max(round(shape.line_width * scale), 1)
        corners = (x - line // 2, y - line // 2, x + size[0] + line // 2, y + size[1] + line // 2)
        draw.rounded_rectangle(corners, shape.radius * scale, outline=shape.colour, width=line)
    return image
