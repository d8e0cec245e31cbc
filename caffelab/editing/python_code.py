"""Formats edits as lines of Python."""

import re
from typing import Any

import numpy as np

from .settings import to_builtin_types

_MAX_INLINE_ELEMENTS = 10_000


class SourceCode(str):
    """An expression that is formatted verbatim."""

    def __repr__(self) -> str:
        return str(self)


def format_call(method: str, *arguments: Any, **options: Any) -> str:
    """Return the code that calls `net.method(*arguments, **options)`."""
    parts = [*map(_format_value, arguments), *(f"{name}={_format_value(value)}" for name, value in options.items())]
    return f"net.{method}({', '.join(parts)})"


def format_index_option(at: Any) -> dict[str, SourceCode]:
    """Return the `at=` option for the index `at`, or no option if it selects everything."""
    if at is ...:
        return {}
    return {"at": SourceCode(f"np.s_[{', '.join(map(_format_index, at if isinstance(at, tuple) and at else [at]))}]")}


def format_text_replacement(old: str, new: str) -> SourceCode:
    """Return an expression for the text `new`, in terms of a net whose text is `old`."""
    before, after = old.splitlines(True), new.splitlines(True)
    common_length = min(len(before), len(after))
    start = next((n for n in range(common_length) if before[n] != after[n]), common_length)
    end = next((n for n in range(common_length - start) if before[-1 - n] != after[-1 - n]), common_length - start)
    while (original := "".join(before[start : len(before) - end])) != old and old.find(original) != old.rfind(original):
        start, end = (start - 1, end) if start else (start, end - 1)
    return SourceCode(f"net.to_text().replace({original!r}, {''.join(after[start : len(after) - end])!r})")


def _format_value(value: Any) -> str:
    if isinstance(value, np.ndarray) and value.size > _MAX_INLINE_ELEMENTS:
        return f"np.load({'your ' + '×'.join(map(str, value.shape)) + ' array.npy'!r})"
    if isinstance(value, np.ndarray) and value.dtype == np.float32:  # 0.1, and not 0.10000000149011612
        value = value.astype(str).astype(float)
    if isinstance(value := to_builtin_types(value), list):
        return f"[{', '.join(map(_format_value, value))}]"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{name!r}: {_format_value(item)}' for name, item in value.items())}}}"
    return re.sub("nan|inf", r"np.\g<0>", repr(value)) if isinstance(value, float) else repr(value)


def _format_index(index: Any) -> str:
    if isinstance(index, slice):
        parts = ["" if part is None else str(part) for part in (index.start, index.stop, index.step)]
        return ":".join(parts).removesuffix(":")
    return "..." if index is ... else _format_value(index)
