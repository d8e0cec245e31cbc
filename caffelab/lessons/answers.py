"""Converting whatever a student supplies as an answer to an array of numbers."""

import reprlib
from collections.abc import Iterator
from decimal import Decimal
from numbers import Real

import numpy as np

from ..arrays import MAX_AXES, Array, format_shape
from ..formats.tensors import unwrap_tensor

UNANSWERED = "There is no answer here yet."
_MAX_ELEMENT_COUNT = 1_000_000  # The exercises' answers have at most a few thousand.
_MAX_CONTAINER_COUNT = 100_000


class MalformedAnswerError(Exception):
    """The answer is no rectangular array of real numbers. The message continues "Yours ..." or "The result ..."."""


def convert_answer(answer: object) -> Array:
    """Return a number, an array, a tensor or nested sequences of them as float64, or raise MalformedAnswerError."""
    element_count = container_count = 0

    def convert(value: object, depth: int) -> Array:
        nonlocal element_count, container_count
        verb = "contains" if depth else "is"
        if not isinstance(value, list | tuple | type):
            value = unwrap_tensor(value)
        if isinstance(value, np.ndarray) and value.dtype.kind in "iuf":
            element_count += value.size
        elif isinstance(value, Real | Decimal) and not isinstance(value, bool):
            element_count += 1
        elif isinstance(value, list | tuple | range) or (isinstance(value, np.ndarray) and value.dtype == object):
            container_count += 1
            if depth >= MAX_AXES or container_count > _MAX_CONTAINER_COUNT:
                raise MalformedAnswerError("has too many nested lists.")
            if isinstance(value, np.ndarray) and not value.ndim:
                return convert(value.item(), depth + 1)
            return _stack_items([convert(item, depth + 1) for item in value])
        else:
            raise MalformedAnswerError(f"{verb} {_describe_non_number(value)}")
        if element_count > _MAX_ELEMENT_COUNT:
            raise MalformedAnswerError(f"has more than {_MAX_ELEMENT_COUNT:,} numbers.")
        return np.array(value, float)

    try:
        return convert(answer, 0)
    except (ArithmeticError, RuntimeError, TypeError, ValueError) as error:  # such as an integer above 1e308
        raise MalformedAnswerError(f"cannot be converted to floating-point numbers: {error}.") from error


def describe_shape(array: Array) -> str:
    """Return a noun phrase for the shape of `array`, such as "a list of 3 numbers"."""
    if not array.size:
        return "empty"
    if not array.ndim:
        return "a single number"
    if array.ndim == 1:
        return f"a list of {array.size} number{'s' * (array.size > 1)}"
    return f"a {format_shape(array.shape)} array"


def _stack_items(items: list[Array]) -> Array:
    if other := [item for item in items if item.shape != items[0].shape][:1]:
        first, second = describe_shape(items[0]), describe_shape(other[0])
        message = f"has one item that is {first}, and another that is {second}."
        if not items[0].ndim or not other[0].ndim:
            message += " Remove the inner brackets."
        raise MalformedAnswerError(message)
    return np.array(items, float)


def _describe_non_number(value: object) -> str:
    if value is ... or value is None:
        return f"{'...' if value is ... else None} where a number belongs."
    if isinstance(value, str | bytes):
        return f"the text {reprlib.repr(value)}. Write numbers without quotation marks."
    if isinstance(value, bool | np.bool_):
        return f"{value}, which is a truth value and not a number."
    if isinstance(value, np.ndarray):
        return f"an array of {value.dtype.name}, not of real numbers."
    if isinstance(value, set | frozenset):
        return "a set, which has no order. Use ( ) or [ ] instead of { }."
    if isinstance(value, Iterator):
        return "an iterator, whose values are not computed yet. Put list(...) around it."
    if callable(value):
        return "a function, not its result. Are the parentheses of a call missing?"
    return f"of type {type(value).__name__}, not a real number."
