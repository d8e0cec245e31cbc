"""LaTeX formulas as inline SVG outlines, which need no font or script on the reader's device."""

import re
from html import escape
from xml.etree import ElementTree

from ...errors import CaffeLabError

MAX_FORMULA_LENGTH = 10_000
_FONT_SIZE = 18  # SVG units
_UNITS_PER_EM = 16  # of the surrounding text, whose letters are larger than the formula font's at one size
_TEXT_COMMAND = re.compile(r"\\text\w*\{[^{}]*\}")
_XML_CHARACTER = re.compile(r"\\?[<>&]")
_CONSECUTIVE_LIMITS = re.compile(r"(</munder(?:over)?>)(?=<munder(?:over)?><mo>&#x022(?:11|0F);)")
_MISSING_GLYPH_SUFFIX = "_0"


def render_formula(latex: str, is_inline: bool) -> str:
    """Return an <svg> element of `latex` that scales with the text, and is aligned with its baseline."""
    from ziamath import Math  # It parses its font on import, which takes 0.3 s.
    from ziamath.tex import tex2mml

    if len(latex) > MAX_FORMULA_LENGTH:
        raise CaffeLabError(f"A formula has {len(latex):,} characters; the limit is {MAX_FORMULA_LENGTH:,}. Split it.")
    try:
        mathml = tex2mml(_TEXT_COMMAND.sub(_escape_xml, latex), inline=is_inline)
        svg = Math(_add_spacing(mathml), size=_FONT_SIZE).svgxml()
    except Exception as error:  # The parser raises many types, mostly without a message.
        raise CaffeLabError(
            f"Cannot typeset the formula ${latex:.200}$ ({type(error).__name__}). Check its braces and arguments, "
            "or write \\$ for a dollar sign."
        ) from None
    if any(symbol.attrib["id"].endswith(_MISSING_GLYPH_SUFFIX) for symbol in svg.iter("symbol")):
        raise CaffeLabError(f"The formula font lacks a character of ${latex:.200}$. Move that text out of the formula.")
    _, top, width, height = (float(size) / _UNITS_PER_EM for size in svg.attrib["viewBox"].split())
    attributes = (
        f'class="cl-math" role="img" aria-label="{escape(latex.strip())}" viewBox="{svg.attrib["viewBox"]}" '
        f'style="--width: {width:.3f}em; vertical-align: {-(top + height):.3f}em"'
    )
    return f"<svg {attributes}>{''.join(ElementTree.tostring(child, encoding='unicode') for child in svg)}</svg>"


def _add_spacing(mathml: str) -> str:
    """Separate a matrix's columns, and the limits of consecutive sums, as TeX does."""
    mathml = mathml.replace("<mtable>", '<mtable columnspacing="0.9em" rowspacing="0.45em">')
    mathml = mathml.replace('rowspacing="3pt"', 'rowspacing="0.6em"')  # the lines of an aligned equation
    return _CONSECUTIVE_LIMITS.sub(r'\1<mspace width="0.3em" />', mathml)


def _escape_xml(match: re.Match[str]) -> str:
    """Return a \\text command with XML character references, since its text is copied into MathML as it is."""
    return _XML_CHARACTER.sub(lambda character: f"&#x{ord(character[0][-1]):X};", match[0])
