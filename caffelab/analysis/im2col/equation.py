"""The equation that gives one element its value, and its text."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from ...arrays import Array
from ..formatting import format_count
from .number_text import ROUNDED_PREFIX, format_element, format_fraction, format_in_full

_MAX_INTEGER_TERMS, _MAX_FRACTIONAL_TERMS = 27, 9
_LARGEST_TERM_COUNT = 6  # of a longer sum, which lists no others


class Caption(NamedTuple):
    """An equation as the view shows it."""

    subject: str
    expansion: str  # the steps after " = " or " ≈ ", or ""
    result: str
    remark: str

    def __str__(self) -> str:
        relation = " " if self.result.startswith(ROUNDED_PREFIX) else " = " * bool(self.result)
        return f"{self.subject}{self.expansion}{relation}{self.result}. {self.remark}".strip()


class Stage(NamedTuple):
    """The text of a sum while playback is before `end_position`, which adds its next term."""

    end_position: int
    expansion: str
    remark: str


@dataclass
class Derivation:
    """The equation `subject` = sum(product of `factors`) / `divisor` + `bias` = `value`."""

    subject: str
    value: float | None
    factors: list[Array] = field(default_factory=list)  # one array for each factor of the terms
    bias: float | None = None
    divisor: int = 1
    is_maximum: bool = False
    remark: str = ""
    is_float32: bool = field(default=False, repr=False)
    # For a sum that playback accumulates: the window position of each term, in ascending order.
    term_positions: list[int] = field(default_factory=list, repr=False)
    partial_expansion: str | None = field(default=None, repr=False)  # replaces the expansion of the whole sum

    @property
    def steps(self) -> str:
        """The sum as text. In a long sum, only the largest terms are listed, followed by the total of the others."""
        return self._format_expansion()[len(" = ") :]

    @property
    def result(self) -> str:
        return "" if self.value is None else format_element(self.value, self.is_float32)

    @property
    def full_result(self) -> str:
        """The unrounded value, if `result` is rounded."""
        if self.value is None or not self.result.startswith(ROUNDED_PREFIX):
            return ""
        return format_in_full(self.value, self.is_float32)

    @property
    def caption(self) -> Caption:
        full_result = self.full_result if self.partial_expansion is None else ""
        remark = f"{self.remark} In full, {full_result}.".strip() if full_result else self.remark
        return Caption(self.subject, self._format_expansion(), self.result, remark)

    def __str__(self) -> str:
        return str(self.caption)

    def iterate_stages(self) -> Iterator[Stage]:
        """Yield the text of the sum with none, one and so on of its terms, up to all but the last."""
        if not self.term_positions:
            return
        terms, noun = self._compute_terms(), "term" if self.factors else "window"
        texts, totals = self._format_terms(range(len(terms))), list(accumulate(terms.tolist()))
        max_count, all_terms = _get_max_term_count(terms), format_count(len(self.term_positions), noun)
        for count, position in enumerate(self.term_positions):
            parts = texts[:count]
            if len(parts) > max_count:
                parts = [f"{self._format_factor(totals[count - 2])} ({count - 1:,} earlier terms)", parts[-1]]
            yield Stage(position, self._join_terms(parts), f"So far, {count:,} of its {all_terms}.")

    def truncate(self, position: int, partial_sum: float) -> "Derivation":
        """Return the derivation of `partial_sum`, the value that playback has accumulated at `position`."""
        for count, stage in enumerate(self.iterate_stages()):
            if position < stage.end_position:
                return replace(
                    self,
                    value=None if self.value is None else partial_sum,
                    factors=[factor[:count] for factor in self.factors],
                    term_positions=self.term_positions[:count],
                    partial_expansion=stage.expansion,
                    remark=stage.remark,
                )
        return self

    def _compute_terms(self) -> Array:
        with np.errstate(all="ignore"):
            return np.prod(self.factors, axis=0, dtype=float) if self.factors else np.zeros(0)

    def _format_expansion(self) -> str:
        if self.partial_expansion is not None:
            return self.partial_expansion
        if not self.factors:
            return ""
        terms = self._compute_terms()
        if len(terms) <= _get_max_term_count(terms):
            return self._join_terms(self._format_terms(range(len(terms))))
        indices = np.sort(np.argsort(-(terms if self.is_maximum else abs(terms)), kind="stable")[:_LARGEST_TERM_COUNT])
        others = f"{len(terms) - len(indices):,} smaller"
        if not self.is_maximum:
            with np.errstate(all="ignore"):
                others = f"{self._format_factor(np.delete(terms, indices).sum())} ({others} terms)"
        return self._join_terms([*self._format_terms(indices), others])

    def _format_terms(self, indices: Iterable[int]) -> list[str]:
        return ["×".join([self._format_factor(factor[index]) for factor in self.factors]) for index in indices]

    def _format_factor(self, value: float) -> str:
        """Return the text of the element, or an exact fraction in place of a rounded decimal."""
        text = format_element(value := float(value), self.is_float32)
        if not self.is_float32 and text.startswith(ROUNDED_PREFIX):
            text = format_fraction(value) or text
        return f"({text})" if (value < 0 or "/" in text) and not self.is_maximum else text

    def _join_terms(self, parts: list[str]) -> str:
        """Return the expansion of `parts`. If one is rounded, the relation says so instead of each prefix."""
        if self.bias is not None:
            parts = [*parts, f"{self._format_factor(self.bias)} (bias)"]
        if not parts:
            return ""
        text = f"max({', '.join(parts)})" if self.is_maximum else " + ".join(parts)
        if self.divisor != 1:
            text = f"({text}) / {self.divisor}"
        return f" ≈ {text.replace(ROUNDED_PREFIX, '')}" if ROUNDED_PREFIX in text else f" = {text}"


def _get_max_term_count(terms: Array) -> int:
    return _MAX_FRACTIONAL_TERMS if (terms != np.trunc(terms)).any() else _MAX_INTEGER_TERMS
