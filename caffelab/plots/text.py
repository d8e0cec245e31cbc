"""Formatting of labels and quantities for plots and views."""

import base64
import html
import unicodedata

from ..arrays import Shape, format_shape


def format_label(text: str, max_length: int = 10_000) -> str:
    """Return `text` on one line, with control characters escaped and its middle elided beyond `max_length`."""
    if not text.isprintable():
        text = "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
    return text if len(text) <= max_length else f"{text[: max_length // 2]}…{text[-(max_length // 2 - 1) :]}"


def format_path(name: str, max_length: int) -> str:
    """Return `format_label(name)`, but elide leading components of a dotted path, since its end says the most."""
    text = format_label(name)
    if len(text) > max_length and (tail := text[-max_length:].partition(".")[2]):
        return f"…{tail}"
    return format_label(text, max_length)


def escape_markup(text: str) -> str:
    """Return `text` escaped for SVG and HTML."""
    return html.escape(format_label(text))


def encode_data_url(mime_type: str, content: bytes | str) -> str:
    data = content.encode() if isinstance(content, str) else content
    return f"data:{mime_type};base64,{base64.b64encode(data).decode()}"


def estimate_text_width(text: str, size: float) -> float:
    """Return the approximate width in pixels of `text` in a sans-serif font of `size` pixels."""
    return size * sum(map(_estimate_char_width, text))


def _estimate_char_width(char: str) -> float:
    if char in "mwMW…" or unicodedata.east_asian_width(char) == "W":
        return 1.0
    return 0.34 if char in "ijlt/.,:;| " else 0.58 if char.islower() else 0.69


def format_sample_shape(shape: Shape | None) -> str:
    """Return `shape` as text, without a batch axis of size 1."""
    return format_shape(shape[1:] if shape and len(shape) > 1 and shape[0] == 1 else shape)


def format_extra_token(index: int, count: int) -> str:
    """Return the name of one of `count` tokens that are not patches. The graph does not tell the roles of several."""
    return "class token" if count == 1 else f"extra token {index}"


def format_byte_count(count: float) -> str:
    unit, name = next(
        (unit, name) for unit, name in ((1e9, "GB"), (1e6, "MB"), (1e3, "kB"), (1, "B")) if count >= unit or unit == 1
    )
    return f"{count / unit:.{1 if count < 10 * unit and unit > 1 else 0}f} {name}"


def format_duration(seconds: float) -> str:
    return f"{seconds * 1000:.{2 if seconds < 0.01 else 0}f} ms"


def format_si_count(count: float) -> str:
    """Return `count` to three digits with the suffix k, M or G, or in full below 10,000."""
    unit, name = next(
        ((unit, name) for unit, name in ((1e9, " G"), (1e6, " M"), (1e4, " k")) if count >= unit), (1, "")
    )
    return f"{count / (1e3 if unit == 1e4 else unit):.3g}{name}" if name else f"{count:,.0f}"
