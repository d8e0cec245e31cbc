"""The checks on which every exercise is built. None of them raises an exception for a student's answer."""

import copy
import linecache
import re
import textwrap
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..analysis.formatting import format_count, format_number
from ..arrays import Array, format_shape
from .answers import UNANSWERED, MalformedAnswerError, convert_answer, describe_shape
from .diagnosis import AxisNames, diagnose_difference, find_mismatches, is_equal
from .verdict import Verdict, count_distinguishing_digits

Mistakes = Mapping[str, ArrayLike]  # from a hint to the result of the mistake that it explains

_TOLERANCE = 1e-6
_AXIS_NAMES = ("rows", "columns")
_BROADCAST_ERROR = re.compile(r"broadcast together with shapes (\([\d,]*\)) (\([\d,]*\))")
# From a part of an exception's message to its usual cause in an exercise.
_EXCEPTION_HINTS = {
    "matmul": "In `a @ b`, `a` must have as many columns as `b` has rows. Does one of them need `.T`?",
    "not aligned": "In `a.dot(b)`, `a` must have as many columns as `b` has rows. Does one of them need `.T`?",
    "broadcast": "Two arrays have different shapes. Print both. A slice that passes the end of an axis is cut short.",
    "same shape": "The arrays differ in shape. A slice that passes the end of an axis is cut short.",
    "inhomogeneous": "The items differ in shape. A slice that passes the end of an axis is cut short.",
    "out of bounds": "An index is past the end of its axis. Check where each loop stops.",
    "interpreted as an integer": "Sizes must be integers: use // instead of /.",
    "must be integers": "Indices must be integers: use // instead of /.",
}


@dataclass(frozen=True)
class Case:
    """One call of a student's function."""

    description: str  # It follows "For", as in "a 1×3×3 input with kernel 2".
    arguments: tuple[object, ...]
    expected: ArrayLike
    inputs: dict[str, Array] = field(default_factory=dict)  # to display, by caption
    mistakes: Mistakes = field(default_factory=dict)


def check_values(
    answer: object,
    expected: ArrayLike,
    *,
    description: str,
    hint: str,
    mistakes: Mistakes | None = None,
    tolerance: float = _TOLERANCE,
    explanation: str = "",
    element_names: Sequence[str] = (),
) -> Verdict:
    """Return a Verdict on a number or an array that a student typed. It never reveals `expected`.

    `description` follows "Give". `hint` is for a wrong value that is not in `mistakes`. `tolerance` is absolute.
    `explanation` is shown for a correct answer. `element_names` has a noun phrase for each element of a vector.
    """
    expected = np.asarray(expected, float)
    actual = read_values(answer, expected.shape, description)
    if isinstance(actual, Verdict):
        return actual
    if is_equal(actual, expected, tolerance):
        return Verdict(True, f"Right. {explanation}".strip())
    index = _find_first_mismatch(actual, expected, tolerance)
    location = element_names[index[0]] if element_names else f"Element {list(index)}" if index else "It"
    hints = _match_mistakes(actual, mistakes or {}, tolerance)
    diagnosis = hints[0] if hints else diagnose_difference(actual, expected, tolerance, _AXIS_NAMES) or hint
    return Verdict(False, f"{location} is not {format_number(actual[index], 8)}. {diagnosis}")


def read_values(answer: object, shape: tuple[int, ...], description: str) -> Array | Verdict:
    """Return `answer` as a finite array of `shape`, or a Verdict that says why it is none."""
    if answer is ... or answer is None:
        return Verdict(False, UNANSWERED)
    try:
        actual = convert_answer(answer)
    except MalformedAnswerError as error:
        return Verdict(False, f"Give {description}. Yours {error}")
    if actual.shape != shape:
        return Verdict(False, f"Give {description}. Yours is {describe_shape(actual)}.")
    if not np.isfinite(actual).all():
        return Verdict(False, f"Give {description}. Yours has a NaN or an infinity.")
    return actual


def check_choice(answer: object, expected: str, hints: Mapping[str, str], *, explanation: str = "") -> Verdict:
    """Return a Verdict on whether the string `answer` is `expected`. `hints` has each wrong choice's hint."""
    if answer is ... or answer is None:
        return Verdict(False, UNANSWERED)
    verdicts = {choice: Verdict(False, f'It is not "{choice}". {hint}') for choice, hint in hints.items()}
    verdicts[expected] = Verdict(True, f"Right. {explanation}".strip())
    for choice, verdict in verdicts.items():
        if isinstance(answer, str) and answer.strip().casefold() == choice.casefold():
            return verdict
    choices = ", ".join(f'"{choice}"' for choice in sorted(verdicts))
    advice = "" if isinstance(answer, str) else ", with its quotation marks"
    return Verdict(False, f"Give one of these{advice}: {choices}.")


def check_function(
    function: object, cases: Iterable[Case], hint: str, *, axis_names: AxisNames = _AXIS_NAMES
) -> Verdict:
    """Call `function` on each case, and return a Verdict on the first that fails.

    `hint` is for wrong values that match no known mistake. `axis_names` names the results' last two axes.
    """
    if function is ... or function is None:
        return Verdict(False, UNANSWERED)
    if not callable(function):
        name = type(function).__name__
        return Verdict(False, f"Pass the function itself, without calling it. This is of type {name}.")
    cases = list(cases)
    for case_index, case in enumerate(cases):
        actual, expected = _run_case(function, case), np.asarray(case.expected, float)
        if isinstance(actual, Verdict):
            return actual
        if is_equal(actual, expected, _TOLERANCE):
            continue
        diagnosis = _identify_mistake(function, actual, cases[case_index:]) or diagnose_difference(
            actual, expected, _TOLERANCE, axis_names
        )
        if actual.shape != expected.shape:
            shapes = f"yours is {format_shape(actual.shape)}, not {format_shape(expected.shape)}"
            default = "Earlier cases passed: what is new in this one?" if case_index else hint
            return Verdict(False, f"For {case.description}, {shapes}. {diagnosis or default}", case.inputs)
        index = _find_first_mismatch(actual, expected, _TOLERANCE)
        location = f"the first wrong element is {list(index)}:" if index else "yours is"
        digits = count_distinguishing_digits(actual[index], expected[index])
        values = f"{format_number(actual[index], digits)}, not {format_number(expected[index], digits)}"
        message = f"For {case.description}, {location} {values}. {diagnosis or hint}"
        if not index:
            return Verdict(False, message, case.inputs)
        return Verdict(False, message, case.inputs | {"yours": actual, "expected": expected}, index)
    return Verdict(True, f"Right in all {len(cases)} cases.")


def _run_case(function: Callable[..., Any], case: Case) -> Array | Verdict:
    """Return the result of `function`, or a Verdict that says why it has none."""
    arguments = copy.deepcopy(case.arguments)
    try:
        result = function(*arguments)
    except (Exception, SystemExit) as error:
        if isinstance(error, NotImplementedError) and not error.args:
            return Verdict(False, UNANSWERED)
        return Verdict(False, _describe_exception(error, case), case.inputs)
    if result is ...:
        return Verdict(False, UNANSWERED)
    if result is None:
        return Verdict(False, f"For {case.description}, it returned nothing. End it with a `return`.")
    try:
        return convert_answer(result)
    except MalformedAnswerError as error:
        return Verdict(False, f"For {case.description}, the result {error}", case.inputs)


def _describe_exception(error: BaseException, case: Case) -> str:
    """Return one paragraph on `error`, with the innermost line of the student's own code."""
    frames = list(traceback.walk_tb(error.__traceback__))[1:]
    text = textwrap.shorten(traceback.format_exception_only(error)[0], 300, placeholder=" …").rstrip(".")
    if not frames:
        count = format_count(len(case.arguments), "argument")
        return f"It must accept {count}, as in the exercise's `def` line. {text}."
    frame, line_number = [item for item in frames if item[0].f_globals is frames[0][0].f_globals][-1]
    source = linecache.getline(frame.f_code.co_filename, line_number)
    source = textwrap.shorten(source, 120, placeholder=" …")
    location = f"line {line_number}, `{source}`," if source else f"line {line_number}"
    hint = next((hint for pattern, hint in _EXCEPTION_HINTS.items() if pattern in text), "")
    if _lacks_keepdims(text):
        hint = "A sum, mean or maximum drops the axes that it runs over. Pass keepdims=True, so that the rest line up."
    if hint and "gufunc" in text:  # That message describes NumPy's internals.
        text = type(error).__name__
    return f"For {case.description}, {location} raised {text}. {hint}".strip()


def _lacks_keepdims(message: str) -> bool:
    """Return whether `message` is a broadcast error between an array and the same with some axes removed."""
    if not (match := _BROADCAST_ERROR.search(message)):
        return False
    reduced, full = sorted((re.findall(r"\d+", shape) for shape in match.groups()), key=len)
    sizes = iter(full)
    return len(reduced) < len(full) and all(size in sizes for size in reduced)


def _find_first_mismatch(actual: Array, expected: Array, tolerance: float) -> tuple[int, ...]:
    return tuple(np.argwhere(find_mismatches(actual, expected, tolerance))[0].tolist())


def _match_mistakes(actual: Array, mistakes: Mistakes, tolerance: float = _TOLERANCE) -> list[str]:
    return [hint for hint, result in mistakes.items() if is_equal(actual, np.asarray(result, float), tolerance)]


def _identify_mistake(function: Callable[..., Any], actual: Array, cases: list[Case]) -> str | None:
    """Return the hint of the mistake that gives `actual` in the first of `cases`. The others break a tie."""
    hints = _match_mistakes(actual, cases[0].mistakes)
    for case in cases[1:]:
        if len(hints) > 1 and not isinstance(result := _run_case(function, case), Verdict):
            hints = [hint for hint in _match_mistakes(result, case.mistakes) if hint in hints] or hints
    return hints[0] if hints else None
