"""The checks and the path-counting figure of the lesson on receptive fields."""

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from math import prod
from operator import add, mul

import numpy as np
from matplotlib.figure import Figure

from ..analysis.formatting import format_count
from ..arrays import Array, is_valid_index
from ..errors import CaffeLabError
from ..plots.figures import NotebookFigure
from .checking import Case, Mistakes, check_function, check_values
from .verdict import Verdict

type Stack = Sequence[tuple[int, int, int]]  # each layer's kernel, stride and dilation, from the input onward

_MAX_LAYERS, _MAX_FIELD_SIZE, _MAX_STACKS = 100, 2048, 6
_DIGIT_WIDTH = 0.1  # inches, with a margin. Counts are drawn if the largest fits in a pixel.
_MAX_LABELED_SIZE, _MAX_GRID_SIZE = 10, 20
_FIELD_HINT = "Start from 1. Each layer adds (kernel − 1) × dilation × the product of the strides before it."
_STACKS: list[Stack] = [  # Each adds one difficulty.
    [(5, 1, 1)],
    [(3, 1, 1), (5, 1, 1)],
    [(3, 2, 1), (5, 1, 1)],
    [(7, 2, 1), (3, 3, 1), (3, 1, 1), (2, 1, 1)],
    [(3, 1, 4)],
    [(5, 2, 1), (3, 1, 2), (2, 2, 1), (3, 3, 3)],
]


def check_field_size(answer: object, layers: Stack) -> Verdict:
    """Return a Verdict on whether `answer` is the width of the receptive field after `layers`."""
    _validate_stack(layers)
    increments = [(kernel - 1) * dilation * step for (kernel, _, dilation), step in zip(layers, _list_steps(layers))]
    return check_values(
        answer,
        size := _compute_size(layers),
        description="one number, the field's width in pixels",
        hint=_FIELD_HINT,
        mistakes=_list_size_mistakes(layers),
        explanation=f"{' + '.join(map(str, [1, *increments]))} = {size}.",
    )


def check_field_formula(function: Callable[[Stack], int]) -> Verdict:
    """Return a Verdict on `function(layers)`, which must return the width of the receptive field."""

    def generate_cases() -> Iterator[Case]:
        for layers in _STACKS:
            yield Case(f"the layers {layers}", (layers,), _compute_size(layers), mistakes=_list_size_mistakes(layers))

    return check_function(function, generate_cases(), _FIELD_HINT)


def check_dilations(answer: object, removed_strides: Sequence[int]) -> Verdict:
    """Return a Verdict on the dilations that keep the field, one for the layers after each of `removed_strides`."""
    expected = list(accumulate(removed_strides, mul))
    mistakes = {
        "The last stage has lost every stride before it, not only its own.": removed_strides,
        "Strides multiply, so the dilations that replace them do too.": [
            1 + total for total in accumulate(stride - 1 for stride in removed_strides)
        ],
        "A stride spreads the layers after it, so the later stage needs the larger dilation.": expected[::-1],
        "The layers after the first removed stride need a dilation too.": [1, *expected[:-1]],
    }
    return check_values(
        answer,
        expected,
        description=f"{format_count(len(expected), 'number')}, one dilation for each stage",
        hint="A layer's step × dilation must stay the same. By what factor has each stage's step shrunk?",
        mistakes=mistakes,
        explanation="Each dilation is the product of the strides that were removed before it.",
        element_names=[f"Dilation {index + 1} of {len(expected)}" for index in range(len(expected))],
    )


def check_path_counts(answer: object, layers: Stack) -> Verdict:
    """Return a Verdict on whether `answer` has the number of paths from each pixel of a row to one output."""
    expected = _count_row_paths(layers)
    size = len(expected)
    mistakes: Mistakes = {
        "Every pixel has a path, but those in the middle have several.": np.ones(size),
        "Only two layers give a triangle. Each count is the sum of a window of the counts of one layer fewer.": [
            min(index + 1, size - index) for index in range(size)
        ],
        "That is Pascal's triangle, which adds two neighbors. Add as many as the kernel has elements.": (
            _count_row_paths([(2, 1, 1)] * (size - 1)) if size <= _MAX_LAYERS else []
        ),
    }
    return check_values(
        answer,
        expected,
        description=f"a list of {size} numbers, one for each pixel across the field",
        hint="Take the counts of one layer fewer, slide the window along them, and add what it covers.",
        mistakes=mistakes,
        explanation=f"They add up to {expected.sum():.0f}, the product of the kernel sizes.",
    )


def count_paths(layers: Stack) -> Array:
    """Return the number of paths from each pixel of a receptive field to its element, as a square float array.

    It is the input gradient of that element if the layers are convolutions whose weights are all 1.
    """
    return np.outer(row := _count_row_paths(layers), row)


def plot_paths(*stacks: Stack) -> Figure:
    """Plot `count_paths` of each stack of (kernel, stride, dilation), with pixels of one size in all panels.

    A pixel with no path is white, and each panel has its own color scale.
    """
    if not 1 <= len(stacks) <= _MAX_STACKS:
        raise CaffeLabError(f"plot_paths takes 1 to {_MAX_STACKS} lists of layers, got {len(stacks)}.")
    all_counts = [count_paths(layers) for layers in stacks]
    max_size, side = max(map(len, all_counts)), min(9 / len(stacks), 3.6)
    figure = NotebookFigure(figsize=(side * len(stacks), side + 0.5), layout="constrained")
    for axes, layers, counts in zip(figure.subplots(1, len(stacks), squeeze=False)[0], stacks, all_counts):
        size, used_count = len(counts), np.count_nonzero(counts)
        axes.imshow(np.ma.masked_equal(counts, 0), "viridis", vmin=0, interpolation="nearest")
        title = f"{format_count(len(layers), 'layer')}: field {size}×{size}"
        axes.set_title(f"{title}\n{used_count:,} of {size**2:,} pixels have a path", fontsize=9)
        edges = np.linspace(-0.5, size - 0.5, size + 1 if max_size <= _MAX_GRID_SIZE else 2)
        for draw_lines in (axes.hlines, axes.vlines):
            draw_lines(edges, edges[0], edges[-1], color="#cccccc", linewidth=0.6, clip_on=False)
        limits = ((size - 1 - max_size) / 2, (size - 1 + max_size) / 2)
        axes.set(xlim=limits, ylim=limits[::-1], xticks=[], yticks=[], frame_on=False)
        if max_size <= _MAX_LABELED_SIZE and _DIGIT_WIDTH * len(f"{counts.max():.0f}") <= side / max_size:
            for row, column in np.argwhere(counts):
                color = "black" if counts[row, column] > counts.max() / 2 else "white"
                axes.text(column, row, f"{counts[row, column]:.0f}", ha="center", va="center", size=9, color=color)
    return figure


def _validate_stack(layers: Stack) -> None:
    def is_layer(layer: object) -> bool:
        sizes = layer if isinstance(layer, list | tuple) else ()
        return len(sizes) == 3 and all(is_valid_index(size, _MAX_FIELD_SIZE) and size for size in sizes)

    if not isinstance(layers, list | tuple) or len(layers) > _MAX_LAYERS or not all(map(is_layer, layers)):
        raise CaffeLabError(
            f"layers must be a list of at most {_MAX_LAYERS} (kernel, stride, dilation), each a positive integer, "
            f"as in [(3, 1, 1), (2, 2, 1)], got {layers!r:.60}."
        )
    if (size := _compute_size(layers)) > _MAX_FIELD_SIZE:
        raise CaffeLabError(f"The field is {size} pixels wide, and the limit is {_MAX_FIELD_SIZE}. Use fewer strides.")


def _list_steps(layers: Stack, combine: Callable[[int, int], int] = mul) -> list[int]:
    """Return the distance in pixels between neighboring elements of the input, and of each layer's output."""
    return list(accumulate((int(stride) for _, stride, _ in layers), combine, initial=1))


def _compute_size(layers: Stack, steps: Sequence[int] | None = None) -> int:
    steps = _list_steps(layers) if steps is None else steps
    return 1 + sum(int((kernel - 1) * dilation) * step for (kernel, _, dilation), step in zip(layers, steps))


def _count_row_paths(layers: Stack) -> Array:
    _validate_stack(layers)
    counts = np.ones(1)
    for (kernel, _, dilation), step in zip(layers, _list_steps(layers)):
        window = np.zeros((kernel - 1) * dilation * step + 1)
        window[:: min(dilation * step, len(window))] = 1
        counts = np.convolve(counts, window)
    return counts


def _list_size_mistakes(layers: Stack) -> dict[str, int]:
    size, steps = _compute_size(layers), _list_steps(layers)
    without_overlap = _compute_size([(kernel + 1, stride, dilation) for kernel, stride, dilation in layers])
    kernels = [kernel for kernel, _, _ in layers]
    return {
        "Before any layer, the field is already 1 pixel wide.": size - 1,
        "Give the width of the field, not its area.": size**2,
        "A stride spreads the elements apart, so each later layer adds that many times as much.": _compute_size(
            layers, [1] * len(layers)
        ),
        "A layer's own stride does not widen its window. It counts from the next layer on.": _compute_size(
            layers, steps[1:]
        ),
        "A stride goes on counting in all later layers, not only in the next one.": _compute_size(
            layers, _list_steps(layers, lambda _, stride: stride)
        ),
        "Strides multiply: they do not add up.": _compute_size(layers, _list_steps(layers, add)),
        "Dilation spreads the window: each of its kernel − 1 gaps is that many elements long.": _compute_size(
            [(kernel, stride, 1) for kernel, stride, _ in layers]
        ),
        "A dilated window spans (kernel − 1) × dilation + 1 elements, not kernel × dilation.": _compute_size(
            [(kernel * dilation, stride, 1) for kernel, stride, dilation in layers]
        ),
        "The first element of a window is in the field already, so a layer adds kernel − 1 steps.": without_overlap,
        "Neighboring windows overlap, so a layer adds kernel − 1 steps, not kernel.": without_overlap - 1,
        "Kernel sizes do not add up: a layer adds kernel − 1 steps, and strides lengthen the step.": sum(kernels),
        "Kernel sizes multiply only if windows do not overlap. A layer adds kernel − 1 steps.": prod(kernels),
        "The first layer of the list reads the input. Its stride affects the later ones.": _compute_size(layers[::-1]),
    }
