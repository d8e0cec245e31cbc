"""The compact images that views leave in a saved notebook."""

import base64
import io
import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

from PIL import Image

from .text import encode_data_url, escape_markup, estimate_text_width, format_label

PNG, SVG = "image/png", "image/svg+xml"
StaticPreview = dict[str, Any]  # by MIME type

_WIDTH, _HEADER_HEIGHT, _GRAPH_WIDTH, _BODY_HEIGHT = 900, 44, 310, 556
_LARGE_PNG = re.compile(r"data:image/png;base64,([\w+/=]{20000,})")
_TEXT_COLOUR, _FAINT_COLOUR, _BORDER_COLOUR = "#111", "#666", "#dbdbdb"
_FORWARD_COLOUR, _BACKWARD_COLOUR = "#0d6db8", "#bb5202"


def render_controls_preview(view_state: dict[str, Any]) -> StaticPreview:
    return _wrap_in_svg(_HEADER_HEIGHT, _render_header(view_state))


def render_lab_preview(controls: dict[str, Any], graph: StaticPreview, page: StaticPreview) -> StaticPreview:
    """Return the previews `graph` and `page` side by side, below a header for the view state `controls`."""
    vertical_bounds = f'y="{_HEADER_HEIGHT + 8}" height="{_BODY_HEIGHT - 16}"'
    graph_area = f'x="6" width="{_GRAPH_WIDTH - 12}" {vertical_bounds} preserveAspectRatio="xMidYMin"'
    parts = [
        _render_header(controls),
        re.sub(r'width="\d+" height="\d+"', graph_area, graph[SVG], count=1),
        f'<path d="M0 {_HEADER_HEIGHT}H{_WIDTH}M{_GRAPH_WIDTH} {_HEADER_HEIGHT}v{_BODY_HEIGHT}" '
        f'fill="none" stroke="{_BORDER_COLOUR}"/>',
    ]
    for mime_type, content in page.items():
        area = f'x="{_GRAPH_WIDTH + 10}" width="{_WIDTH - _GRAPH_WIDTH - 20}" {vertical_bounds}'
        parts.append(f'<image {area} href="{encode_compact_url(mime_type, content)}"/>')
    return _wrap_in_svg(_HEADER_HEIGHT + _BODY_HEIGHT, "".join(parts))


def render_table_preview(title: str, rows: Sequence[tuple[str, str]]) -> StaticPreview:
    parts = [_render_text(14, 26, format_label(title, 80), bold=True)]
    for y, (name, value) in zip(range(52, 10_000, 21), rows):
        parts += [
            _render_text(14, y, format_label(name, 34), _FAINT_COLOUR),
            _render_text(280, y, format_label(value, 70)),
        ]
    return _wrap_in_svg(44 + 21 * len(rows), "".join(parts))


def compress_svg(svg: str) -> str:
    """Return `svg` with each large embedded PNG converted to JPEG, if that is smaller."""
    return _LARGE_PNG.sub(lambda match: _encode_smallest(base64.b64decode(match[1])), svg)


def encode_compact_url(mime_type: str, content: Any) -> str:
    """Return a short data URL of the image `content`, for a double-quoted attribute."""
    if mime_type == SVG:  # Base64 would add a third.
        return f"data:{SVG}," + quote(compress_svg(content), safe=" /:=,;+()'*@")
    return _encode_smallest(content)


def _encode_smallest(png: bytes) -> str:
    image, file = Image.open(io.BytesIO(png)).convert("RGBA"), io.BytesIO()
    opaque = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
    opaque.save(file, "jpeg", quality=70, optimize=True)
    return min(encode_data_url(PNG, png), encode_data_url("image/jpeg", file.getvalue()), key=len)


def _render_header(view_state: dict[str, Any]) -> str:
    prediction, position, layer_count = view_state["prediction"], view_state["position"], view_state["layer_count"]
    name = format_label(view_state["name"], 28)
    summary_x = 26 + estimate_text_width(name, 14)
    parts = [_render_text(14, 27, name, bold=True), _render_text(summary_x, 27, view_state["summary"], _FAINT_COLOUR)]
    prediction_text = prediction and f"{format_label(prediction['name'], 24)} {prediction['value']}"
    if text := " · ".join(filter(None, [prediction_text, view_state["weights"]["label"]])):
        left, width = (
            summary_x + estimate_text_width(view_state["summary"], 13) + 12,
            estimate_text_width(text, 13) + 22,
        )
        parts += [f'<rect x="{left:.0f}" y="11" width="{width:.0f}" height="23" rx="11.5" fill="#d8e8f4"/>']
        parts += [_render_text(left + width / 2, 27, text, anchor="middle")]
    direction, colour = ("backward", _BACKWARD_COLOUR) if position > layer_count else ("forward", _FORWARD_COLOUR)
    step = position - layer_count * (position > layer_count)
    count = f"{format_label(view_state['layer'], 20)} · {direction} {step}/{layer_count}"
    return "".join([*parts, _render_text(_WIDTH - 14, 27, count, colour, anchor="end")])


def _render_text(
    x: float, y: float, text: str, colour: str = _TEXT_COLOUR, bold: bool = False, anchor: str = "start"
) -> str:
    weight = ' font-weight="600"' * bold
    return f'<text x="{x:.0f}" y="{y}" fill="{colour}" text-anchor="{anchor}"{weight}>{escape_markup(text)}</text>'


def _wrap_in_svg(height: int, content: str) -> StaticPreview:
    frame = f'x="0.5" y="0.5" width="{_WIDTH - 1}" height="{height - 1}" rx="8" fill="white" stroke="{_BORDER_COLOUR}"'
    return {
        SVG: f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" '
        f'viewBox="0 0 {_WIDTH} {height}" font-family="sans-serif" font-size="13"><rect {frame}/>{content}</svg>'
    }
