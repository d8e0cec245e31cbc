"""The text of the explorer's numbers. The view, the exports and the derivations all show these strings."""

import math
import re
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache

import numpy as np

from ...arrays import Array
from ...errors import CaffeLabError

ROUNDED_PREFIX = "≈"
# MAX pooling gives the lowest float for an empty window, in place of −∞. Its digits would triple a panel's width.
LOWEST_FLOAT_TEXT = f"{ROUNDED_PREFIX}−∞"
_LOWEST_FLOAT32, _LOWEST_FLOAT64 = (float(np.finfo(dtype).min) for dtype in (np.float32, np.float64))
_MAX_EXACT_LENGTH = 12  # characters, without the sign
_MAX_DENOMINATOR = 1000
_AMBIGUOUS_COMMA = re.compile(r"^[+-]?[1-9]\d{0,2},\d{3}$")


@lru_cache(maxsize=1 << 14)
def format_element(value: float, is_float32: bool = False) -> str:
    """Return `value` exactly if that takes at most 12 characters, and otherwise rounded, after `ROUNDED_PREFIX`."""
    if value == (_LOWEST_FLOAT32 if is_float32 else _LOWEST_FLOAT64):
        return LOWEST_FLOAT_TEXT
    magnitude = abs(value)
    if not math.isfinite(value):
        text = str(magnitude)
    else:
        text = _format_exactly(magnitude, is_float32)
        if not text or len(text) > _MAX_EXACT_LENGTH:
            return ROUNDED_PREFIX + "−" * (value < 0) + _format_rounded(magnitude)
    return "−" * (value < 0) + text


def format_elements(values: Array) -> list[str]:
    """Return the text of each element of `values`, in row-major order."""
    is_float32 = values.dtype == np.float32
    return [format_element(value, is_float32) for value in values.ravel().tolist()]


@lru_cache(maxsize=1 << 12)
def format_fraction(value: float) -> str:
    """Return `value` as a fraction with a denominator from 2 to 1000, or "" if it equals none."""
    if not 0 < abs(value) < 1e6:
        return ""
    fraction = Fraction(value).limit_denominator(_MAX_DENOMINATOR)
    is_equal = fraction.denominator > 1 and math.isclose(fraction, value, rel_tol=1e-14)
    return str(fraction).replace("-", "−") if is_equal else ""


def format_in_full(value: float, is_float32: bool) -> str:
    """Return `value` as a fraction, or else with all the digits that identify it."""
    if is_float32:
        return _normalize_signs(str(np.float32(value)))
    return format_fraction(value) or _normalize_signs(repr(value).removesuffix(".0"))


def get_rounding_interval(text: str) -> tuple[str, str]:
    """Return the bounds of the numbers that round to `text`. They are strings, as they may overflow a float."""
    if text == LOWEST_FLOAT_TEXT:
        return "-Infinity", "-3.4e38"
    number = Decimal(text.removeprefix(ROUNDED_PREFIX).replace("−", "-"))
    half_unit = Decimal("0.5").scaleb(int(number.as_tuple().exponent))
    return str(number - half_unit), str(number + half_unit)


def parse_number(text: str) -> float:
    """Return the finite number or fraction in `text`. Raise CaffeLabError if it is neither."""
    number = text.strip().removeprefix(ROUNDED_PREFIX).replace("−", "-")
    if _AMBIGUOUS_COMMA.search(number):
        advice = f"{number.replace(',', '')[:40]} or {number.replace(',', '.', 1)[:40]}"
        raise CaffeLabError(f"The comma in {text[:40]!r} may separate thousands or decimals. Type {advice}.")
    numerator, slash, denominator = number.replace(",", ".").partition("/")
    with suppress(ArithmeticError, ValueError):
        if math.isfinite(value := float(numerator) / (float(denominator) if slash else 1)):
            return value
    raise CaffeLabError(f"{text[:40]!r} is not a number. Type one such as 3, -0.5 or 1/9.")


def _format_exactly(magnitude: float, is_float32: bool) -> str:
    """Return a decimal of at most 12 digits that equals `magnitude` in its precision, or "" if there is none."""
    text = f"{magnitude:.12g}"
    # One unit in the last place is the error of a product such as 3 × 0.1.
    if abs(float(text) - magnitude) <= (0 if is_float32 or magnitude.is_integer() else math.ulp(magnitude)):
        return _normalize_signs(text)
    if is_float32 and magnitude < 3.4e38 and np.float32(text := f"{magnitude:.4g}") == np.float32(magnitude):
        return _normalize_signs(text)
    return ""


def _format_rounded(magnitude: float) -> str:
    """Return four significant digits from 1 up, or all those of a longer integer part, and three otherwise."""
    if 1 <= magnitude < 1e7:
        return f"{magnitude:.{max(4 - len(str(int(magnitude))), 0)}f}"
    return f"{magnitude:#.3g}" if 1e-3 <= magnitude < 1 else _normalize_signs(f"{magnitude:.2e}")


def _normalize_signs(text: str) -> str:
    return (re.sub(r"e\+?(-?)0*(?=\d)", r"e\1", text) if "e" in text else text).replace("-", "−")
