"""Formatting of numbers for messages and labels."""

NAN_LABEL = "the output is NaN"  # instead of the name of a top class


def format_number(value: float, digits: int = 3) -> str:
    """Return `value` with `digits` significant digits and a Unicode minus sign. Integers below 1e6 are exact."""
    if abs(value) < 1e6 and value == int(value):
        return str(int(value)).replace("-", "−")
    return f"{value:.{digits}g}".replace("e-0", "e-").replace("e+0", "e").replace("e+", "e").replace("-", "−")


def format_class_score(value: float, digits: int = 2) -> str:
    """Like `format_number`, but a probability that rounds to 0 or 1 keeps decimals, so that it reads as no index."""
    text = format_number(value, digits)
    return f"{value:.2f}" if text in ("0", "1") else text.replace("nan", "NaN")


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by `noun`, pluralized with "s" unless `count` is 1."""
    return f"{count:,} {noun}{'s' * (count != 1)}"
