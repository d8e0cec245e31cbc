"""Parsing Caffe's text files into messages of the current schema."""

import os
import re

from google.protobuf import text_format

from ..errors import CaffeLabError
from .encoding import decode_text, has_utf16_bom
from .files import BACKSLASH_ADVICE, HEADER_SIZE, FilePath, check_not_archive, read_file
from .hdf5 import HDF5_SIGNATURE
from .scanner import ParsedText, Scanner
from .schema import new_message

MAX_PROTOTXT_BYTES = 64 << 20
HIDDEN_FIELD_PREFIX = "# caffelab-field: "  # Caffe skips such a line, and caffelab reads the field in it.
_SYNTAX_HINTS = {
    r"(^|\s)/[/*]": "Start each line of a comment with #",
    r"[“”‘’]": "Use straight quotes",
    r":\s*(\$|%|\{\{)": "Fill in this template's values",
}


def read_text(path: FilePath, message_name: str) -> ParsedText:
    """Parse the file at `path` as `message_name`, such as "SolverParameter". Unknown fields are only recorded."""
    content, source = read_file(path, None, MAX_PROTOTXT_BYTES + 1), os.fspath(path)
    check_not_archive(path, content)
    if message_name == "NetParameter" and _is_binary(content):  # before the size limit, which weights often exceed
        raise CaffeLabError(
            f"{source} has binary bytes, so it is not a prototxt. If it holds weights, the arguments look swapped: "
            "use Net(prototxt, phase, weights=caffemodel)."
        )
    if len(content) > MAX_PROTOTXT_BYTES:
        raise CaffeLabError(f"{source} is larger than the limit of {MAX_PROTOTXT_BYTES >> 20} MB for a prototxt.")
    return parse_text(_decode_file(content), message_name, source)


def is_binary_file(path: FilePath) -> bool:
    return _is_binary(read_file(path, None, HEADER_SIZE))


def _is_binary(content: bytes) -> bool:
    return content.startswith(HDF5_SIGNATURE) or _find_binary_line(_decode_file(content[:200])) > 0


def _decode_file(content: bytes) -> str:
    """Real files have non-UTF-8 bytes in comments and strings, and PowerShell's `>` writes UTF-16."""
    return content.decode("utf-16", errors="replace") if has_utf16_bom(content) else decode_text(content)


def _find_binary_line(text: str) -> int:
    """Return the number of the first line with a control byte outside a comment, or 0."""
    control = re.search(r"[\x00-\x08\x12]", uncommented := re.sub(r"#.*", "", text))
    return uncommented.count("\n", 0, control.start()) + 1 if control else 0


def parse_text(text: str, message_name: str, source: str = "<text>") -> ParsedText:
    """Parse `text` as `message_name`. `source` names it in error messages."""
    # Concatenated files have one byte order mark each.
    text = re.sub(r"(?m)^\ufeff", "", re.sub(r"\r\n?", "\n", text))
    text = text.replace(f"\n  {HIDDEN_FIELD_PREFIX}", "\n  ")
    if line_number := _find_binary_line(text):
        raise CaffeLabError(f"{source} has a binary byte on line {line_number}, so it is not a prototxt.")
    result = ParsedText(new_message(message_name), source)
    parsable = Scanner(result).scan(text)
    try:
        text_format.Parse(parsable, result.message, allow_unknown_field=True)
    except (text_format.ParseError, ValueError) as error:
        reason = re.sub(r"^\d+:\d+ : ('.*': )?", "", str(error))
        reason = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in reason[:200]).rstrip(".")
        if not isinstance(error, text_format.ParseError) or not (line := error.GetLine()):
            raise CaffeLabError(f"{source}: {reason}. Correct that value.") from None
        line_text, column = text.split("\n")[line - 1], error.GetColumn() or 1
        context = line_text[max(column - 25, 0) : column + 40].strip()
        reason = f"a backslash starts an escape here, so {BACKSLASH_ADVICE}" if "codec can't" in reason else reason
        advice = next(
            (hint for pattern, hint in _SYNTAX_HINTS.items() if re.search(pattern, context)), "Correct the text"
        )
        raise CaffeLabError(f"{result.get_line_location(line)}: {reason}. {advice} near {context!r}.") from None
    return result
