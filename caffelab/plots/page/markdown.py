"""Markdown as HTML, with its formulas typeset, its code highlighted and its images embedded."""

import html
import os
import re
import textwrap
from collections import Counter
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import mistune
from mistune.plugins.math import math_in_list, math_in_quote
from mistune.plugins.table import table_in_list, table_in_quote
from mistune.util import striptags
from pygments import highlight
from pygments.formatters.html import HtmlFormatter
from pygments.lexers import get_lexer_by_name
from pygments.util import ClassNotFound

from ...errors import CaffeLabError
from .formulas import render_formula
from .images import encode_file_url, render_image_element

_PLUGINS = ["table", "strikethrough", "url", "task_lists", "math"]
_NESTING_PLUGINS = [table_in_list, table_in_quote, math_in_list, math_in_quote]
_REMOTE_URL = re.compile(r"(\w{2,}:)?//")
# Pandoc's rule, so that prices stay text: no space inside either dollar sign, and no digit after the second.
_INLINE_FORMULA = r"\$\$(?:[^$`\\]|\\[\s\S])+\$\$|\$(?!\s)(?:[^$`\\]|\\.)+(?<!\s)\$(?!\d)"
# What Python makes of \alpha, \begin, \frac, \vec, \right, \nabla and \times in a string that is not raw.
_PYTHON_ESCAPE = re.compile(r"[\a\b\f\v][a-z]|\right|\nabla\b|(?<![\t\n])\t(?:imes|ext\{|heta|anh|ilde)")


class MarkdownRenderer(mistune.HTMLRenderer):
    """Renders the Markdown of one page. Raw HTML is displayed as text."""

    def __init__(self) -> None:
        super().__init__(escape=True)
        self.headings: list[str] = []  # as plain text
        self._anchor_counts = Counter[str]()
        self._image_directory = Path()
        self._parser = mistune.create_markdown(renderer=self, plugins=[*_PLUGINS, *_NESTING_PLUGINS])
        self._parser.inline.register("inline_math", _INLINE_FORMULA, _parse_inline_formula, before="codespan")

    def render_markdown(self, text: str, image_directory: Path = Path()) -> str:
        """Return the HTML of `text`, without its common indentation. Image paths are relative to `image_directory`."""
        if match := _PYTHON_ESCAPE.search(text):
            excerpt = text[match.start() : match.end() + 20]
            raise CaffeLabError(f'Python read the backslash of {excerpt!r} as an escape. Write r"..." strings.')
        self._image_directory = image_directory
        return str(self._parser(textwrap.dedent(text)))

    # mistune calls the methods below by the names of its tokens.

    def text(self, text: str) -> str:
        return html.escape(re.sub(r"&#?\w+;", lambda entity: html.unescape(entity[0]), text))

    def heading(self, text: str, level: int, **attrs: Any) -> str:
        """Give the heading GitHub's anchor, so that `[above](#padding)` links to it."""
        self.headings.append(plain_text := html.unescape(striptags(text)))
        anchor = re.sub(r"[^\w -]", "", plain_text.lower()).replace(" ", "-")
        count = self._anchor_counts[anchor]
        self._anchor_counts[anchor] += 1
        return super().heading(text, level, id=f"{anchor}-{count}" if count else anchor)

    def link(self, text: str, url: str, title: str | None = None) -> str:
        """Open another site in a new tab, since most refuse to load in a course page's iframe."""
        element = super().link(text, url, title)
        return element.replace("<a", '<a target="_blank" rel="noopener"', 1) if _REMOTE_URL.match(url) else element

    def image(self, text: str, url: str, title: str | None = None) -> str:
        if _REMOTE_URL.match(url):
            raise CaffeLabError(
                f"The page works offline, so it cannot show {url:.200}. Download it, and give its path."
            )
        if not url.startswith("data:image/"):
            path = self._image_directory / os.path.expanduser(unquote(url))
            if not os.path.isfile(path):
                raise CaffeLabError(f"The image {str(path.absolute())!r:.300} does not exist. Check its path.")
            url = encode_file_url(path)
        attributes = f' title="{html.escape(title)}"' if title else ""
        return render_image_element(url, html.unescape(striptags(text)), attributes)

    def block_code(self, code: str, info: str | None = None) -> str:
        try:
            lexer = get_lexer_by_name(next(iter((info or "").split()), "text"))
        except ClassNotFound:
            lexer = get_lexer_by_name("text")
        return f"<pre><code>{highlight(code, lexer, HtmlFormatter(nowrap=True))}</code></pre>\n"

    def block_math(self, text: str) -> str:
        return f'<span class="cl-display-math">{render_formula(text, is_inline=False)}</span>\n'

    def inline_math(self, text: str) -> str:
        return render_formula(text, is_inline=True)


def _parse_inline_formula(parser: mistune.InlineParser, match: re.Match[str], state: mistune.InlineState) -> int:
    is_display = match[0].startswith("$$")
    size = 2 if is_display else 1
    state.append_token({"type": "block_math" if is_display else "inline_math", "raw": match[0][size:-size]})
    return match.end()
