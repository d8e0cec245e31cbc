"""Einsum: sums of products in Einstein's notation."""

import re
from collections import Counter
from math import prod
from string import ascii_letters
from typing import NamedTuple

import numpy as np

from ..arrays import Array, Shape, format_shape
from ..errors import CaffeLabError
from .arithmetic import get_numeric_dtype
from .base import ArrayLayer, BottomMismatchError, Gradients, Run, cache_last_shapes, require
from .broadcasting import get_result_dtype
from .registry import register_layer

_MAX_BOTTOM_COUNT = 16
_TERM = re.compile(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*")


class Contraction(NamedTuple):
    """An equation with no ellipsis and no broadcasting: each letter has one size."""

    inputs: list[str]
    output: str
    sizes: dict[str, int]


@register_layer("Einsum")
class Einsum(ArrayLayer):
    """A sum of products of its bottoms, as in `numpy.einsum`."""

    family = "convolution"
    bottom_count = (1, _MAX_BOTTOM_COUNT)
    channel_relation = None

    class Param:
        equation: str = "...->..."  # a term for each bottom, then one for the top, as in "bij,bjk->bik"

    def setup(self) -> None:
        inputs, arrow, self.output_term = "".join(self.param.equation.split()).partition("->")
        self.input_terms = inputs.split(",")
        require(
            all(map(_TERM.fullmatch, [*self.input_terms, self.output_term])),
            f"`equation` must have the form 'bij,bjk->bik', with letters and at most one '...' in each term, got "
            f"{self.param.equation!r}.",
        )
        require(
            len(self.input_terms) == len(self.spec.bottom),
            f"`equation` has {len(self.input_terms)} input terms, but the layer has {len(self.spec.bottom)} `bottom`.",
        )
        counts = Counter(filter(str.isalpha, inputs))
        if not arrow:
            self.output_term = "..." + "".join(sorted(letter for letter, count in counts.items() if count == 1))
        letters = self.output_term.replace("...", "")
        require(
            len(set(letters)) == len(letters) and set(letters) <= counts.keys(),
            f"each letter of the output term {self.output_term!r} must occur once there, and in an input term.",
        )

    @cache_last_shapes
    def get_contraction(self, bottoms: list[Shape]) -> Contraction:
        """Return the explicit equation for bottoms of these shapes."""
        ellipsis_ranks = []
        for term, shape in zip(self.input_terms, bottoms):
            ellipsis_ranks.append(rank := len(shape) - len(term.replace("...", "")))
            require(
                rank >= 0 if "..." in term else rank == 0,
                f"the term {term!r} of `equation` does not match the axes of its {format_shape(shape)} bottom.",
            )
        used = set(self.param.equation)
        ellipsis = "".join(_allocate_letter(used) for _ in range(max(ellipsis_ranks)))
        inputs = [
            term.replace("...", ellipsis[len(ellipsis) - rank :])
            for term, rank in zip(self.input_terms, ellipsis_ranks)
        ]
        sizes, owners = dict[str, int](), dict[str, int]()
        for index, (term, shape) in enumerate(zip(inputs, bottoms)):
            for letter, size in zip(term, shape):
                if sizes.get(letter, 1) == 1:
                    sizes[letter], owners[letter] = size, index
                elif size not in (1, sizes[letter]):
                    name = "..." if letter in ellipsis else letter
                    raise BottomMismatchError(owners[letter], index, f"the axes named {name!r} must have equal sizes")
        # A broadcast axis gets a letter of its own, which is summed over its one element.
        inputs = [
            "".join(letter if size == sizes[letter] else _allocate_letter(used) for letter, size in zip(term, shape))
            for term, shape in zip(inputs, bottoms)
        ]
        sizes |= {letter: size for term, shape in zip(inputs, bottoms) for letter, size in zip(term, shape)}
        return Contraction(inputs, self.output_term.replace("...", ellipsis), sizes)

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        contraction = self.get_contraction(bottoms)
        return [tuple(contraction.sizes[letter] for letter in contraction.output)]

    def top_dtypes(self, bottoms: list[np.dtype]) -> list[np.dtype]:
        return [get_numeric_dtype(get_result_dtype(bottoms, self.dtype))]

    def forward(self, run: Run) -> list[Array]:
        inputs, output, _ = self.get_contraction([bottom.shape for bottom in run.bottoms])
        return [self._contract(list(zip(inputs, self._convert_bottoms(run))), output)]

    def backward(self, run: Run, top_diffs: list[Array]) -> Gradients:
        inputs, output, sizes = self.get_contraction([bottom.shape for bottom in run.bottoms])
        operands, (dy,) = list(zip(inputs, self._convert_bottoms(run))), top_diffs

        def compute_gradient(index: int) -> Array:
            factors, used, target = [(output, dy), *operands[:index], *operands[index + 1 :]], set(sizes), ""
            for letter in inputs[index]:
                if letter in target:  # Only the diagonal was read.
                    target += _allocate_letter(used)
                    factors.append((letter + target[-1], self.xp.eye(sizes[letter], dtype=dy.dtype)))
                    continue
                target += letter
                if not any(letter in term for term, _ in factors):  # Only this bottom was summed along the axis.
                    factors.append((letter, self.xp.ones(sizes[letter], dy.dtype)))
            return self._contract(factors, target)

        return [compute_gradient(index) if is_needed else None for index, is_needed in enumerate(run.needs_gradient)]

    def count_multiply_adds(self, bottoms: list[Shape], tops: list[Shape]) -> int:
        """Count the products when the bottoms are contracted in pairs, from left to right."""
        inputs, output, sizes = self.get_contraction(bottoms)
        count, letters = 0, set(inputs[0])
        for index in range(1, len(inputs)):
            letters = letters & set("".join([*inputs[index:], output])) | set(inputs[index])
            count += prod(sizes[letter] for letter in letters)
        return count

    def map_axes(self, bottoms: list[Shape]) -> list[list[int | None]]:
        inputs, output, _ = self.get_contraction(bottoms)
        return [[output.index(letter) if letter in output else None for letter in term] for term in inputs]

    def mixes_samples(self, bottoms: list[Shape]) -> bool:
        inputs, output, _ = self.get_contraction(bottoms)
        batch = output[:1]
        is_separate = batch and any(term[:1] == batch for term in inputs) and not any(batch in t[1:] for t in inputs)
        return not self.is_built_in or not is_separate

    def describe(self, bottoms: list[Shape]) -> str:
        return self.param.equation

    def _convert_bottoms(self, run: Run) -> list[Array]:
        (dtype,) = self.top_dtypes([bottom.dtype for bottom in run.bottoms])
        return [bottom.astype(dtype, copy=False) for bottom in run.bottoms]

    def _contract(self, operands: list[tuple[str, Array]], output: str) -> Array:
        terms, arrays = zip(*operands)
        return self.xp.einsum(f"{','.join(terms)}->{output}", *arrays, optimize=True)


def _allocate_letter(used: set[str]) -> str:
    """Return a letter that is not in `used`, and add it."""
    letter = next((letter for letter in ascii_letters if letter not in used), None)
    if letter is None:
        raise CaffeLabError(f"`equation` needs more than the limit of {len(ascii_letters)} different axes.")
    used.add(letter)
    return letter
