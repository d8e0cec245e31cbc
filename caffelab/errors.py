"""The exceptions and warnings for invalid user input, and helpers for their messages."""

import linecache
import traceback
from collections.abc import Iterable
from difflib import SequenceMatcher
from itertools import pairwise

_MAX_COMPARED_NAMES = 1000
_LOCATIONS = "_caffelab_locations"  # an attribute of exceptions


class CaffeLabError(Exception):
    """An invalid file, net or argument. The message gives the location, the cause and the fix."""

    def _render_traceback_(self) -> list[str]:
        """Return the traceback that IPython shows: the caller's frames only. %debug still has every frame."""
        lines = []
        for frame, line_number in traceback.walk_tb(self.__traceback__):
            if frame.f_globals.get("__name__", "").split(".")[0] not in ("caffelab", "IPython", "contextlib"):
                code = frame.f_code
                source = linecache.getline(code.co_filename, line_number).strip()
                scope = "the cell" if code.co_name == "<module>" else code.co_name
                lines.append(f"Line {line_number} of {scope}:  {source}")
        return [*lines[-10:], "\n".join([f"CaffeLabError: {self}", *getattr(self, "__notes__", ())])]


class UnknownNameError(CaffeLabError, KeyError):
    """The net has no blob or layer of this name. It is also a KeyError, as in pycaffe."""

    __str__ = Exception.__str__


class CaffeLabWarning(UserWarning):
    """Input that is valid, but is often a mistake."""


class prefix_errors:
    """A context manager that prefixes the message of a CaffeLabError with `location`.

    A MemoryError becomes a CaffeLabError. Any other exception keeps its type, and gets `location` as a note.
    `get_error_locations` returns it in either case.
    """

    def __init__(self, location: str) -> None:
        self._location = location

    def __enter__(self) -> None:
        pass

    def __exit__(self, error_type: object, error: BaseException | None, trace: object) -> None:
        if error is None:
            return
        vars(error)[_LOCATIONS] = (self._location, *get_error_locations(error))
        if isinstance(error, CaffeLabError):
            error.args = (f"{self._location}: {error}",)
        elif isinstance(error, MemoryError):
            advice = "Use a smaller batch, input or padding."
            raise CaffeLabError(f"{self._location}: Out of memory ({error}). {advice}") from error
        elif isinstance(error, Exception):
            error.add_note(f"In {self._location}")


def get_error_locations(error: BaseException) -> tuple[str, ...]:
    """Return the location of each `prefix_errors` that `error` has passed through, the outermost first."""
    return vars(error).get(_LOCATIONS, ())


def sort_by_similarity(name: str, candidates: Iterable[str]) -> list[str]:
    """Return `candidates`, the most similar to `name` first.

    SequenceMatcher is slow, so it ranks only the `_MAX_COMPARED_NAMES` that share the most bigrams with `name`.
    """
    names, bigrams = list(candidates), set(pairwise(name[:100].lower()))
    if len(names) > _MAX_COMPARED_NAMES:
        names.sort(key=lambda other: len(bigrams.symmetric_difference(pairwise(other[:100].lower()))))
    ranked = sorted(names[:_MAX_COMPARED_NAMES], key=lambda other: -_compute_similarity(name, other))
    return ranked + names[_MAX_COMPARED_NAMES:]


def format_suggestion(name: str, candidates: Iterable[str]) -> str:
    """Return a sentence to append to an error about the misspelt `name`, or "" if there are no `candidates`."""
    nearest = sort_by_similarity(name, candidates)[:3]
    similar = [other for other in nearest if _compute_similarity(name, other) > 0.5]
    if similar:
        return f" Did you mean {' or '.join(map(repr, similar))}?"
    return f" The names include {', '.join(map(repr, nearest))}." if nearest else ""


def _compute_similarity(name: str, other: str) -> float:
    name, other = name[:100].lower(), other[:100].lower()
    is_word = name in other.replace("_", " ").split()  # as "lr" is of "base_lr"
    return max(SequenceMatcher(None, name, other).ratio(), is_word * (0.7 + 0.1 * other.endswith(name)))
