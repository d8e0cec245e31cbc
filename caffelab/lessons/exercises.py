"""The exercises on convolution: their cases, from easy to general, and the results of the usual mistakes."""

from collections.abc import Iterator
from math import prod

import numpy as np

from ..analysis.formatting import format_number
from ..arrays import Array, Shape, format_shape
from ..backends.columns import col2im, im2col
from ..backends.window import Sizes, Window
from .checking import Case, Mistakes, check_function, read_values
from .verdict import Verdict

# The input's shape, then kernel, stride and pad. Each adds one difficulty.
_CASES = [
    ((1, 3, 3), 2, 1, 0),
    ((1, 3, 4), 2, 1, 0),
    ((2, 3, 3), 2, 1, 0),
    ((1, 5, 4), 2, 2, 0),
    ((1, 3, 3), 3, 1, 1),
    ((2, 5, 6), 3, 2, 2),
]
_POSITION_ORDER_HINT = (
    "The columns are in the wrong order. The window moves along a whole row of positions before it moves down, "
    "so the loop that moves it down is the outer one."
)
_WINDOW_ORDER_HINT = "Within each column, the window is read downward first. Read it row by row, as .ravel() does."
_CHANNEL_ORDER_HINT = "Within each column, the channels alternate. All of channel 0's window comes first."
_STRIDE_HINT = "The stride is not used: the window moves that many elements at each step."
_SWAPPED_AXES_HINT = "Height and width are swapped: x is indexed [channel, row, column]."


def check_shape(
    answer: object, shape: Shape, filters: int, kernel: Sizes, stride: Sizes = 1, pad: Sizes = 0, dilation: Sizes = 1
) -> Verdict:
    """Return a Verdict on whether `answer` is the (channels, height, width) of a convolution's output.

    `shape` is the input's (C, H, W), and `filters` is the number of output channels.
    """
    values = read_values(answer, (3,), "three numbers, (channels, height, width)")
    if isinstance(values, Verdict):
        if not isinstance(with_batch := read_values(answer, (4,), ""), Verdict) and with_batch[0] == 1:
            return Verdict(False, "Leave out the batch axis: give three numbers, (channels, height, width).")
        return values
    window = Window.from_sizes(kernel, stride, pad, dilation)
    actual, expected = tuple(values.tolist()), (filters, *window.get_output_size(tuple(shape[1:])))
    if actual == expected:
        return Verdict(True, f"Right: {format_shape(expected)}.")
    if sorted(actual) == sorted(expected):
        return Verdict(False, "Those are the right numbers, in another order. The order is (channels, height, width).")
    if actual[0] != filters:
        hint = "That is the input's number. " * (actual[0] == shape[0])
        hint += "Each filter reads all of the input's channels, and makes one map."
        return Verdict(False, f"The number of channels is not {format_number(actual[0], 8)}. {hint}")
    axis = int(actual[1] == expected[1])
    hint = _diagnose_output_size(actual[axis + 1], shape[axis + 1], window, axis)
    return Verdict(False, f"The {('height', 'width')[axis]} is not {format_number(actual[axis + 1], 8)}. {hint}")


def check_im2col(function: object) -> Verdict:
    """Return a Verdict on `function(x, kernel, stride, pad)`, which must convert C×H×W to C·kernel² × positions."""

    def generate_cases() -> Iterator[Case]:
        for shape, *sizes in _CASES:
            x = _create_sequence(shape)
            mistakes = _compute_im2col_mistakes(x, *sizes)
            yield Case(_describe_case(shape, sizes), (x, *sizes), im2col(x, *sizes), {"x": x}, mistakes)

    hint = "Each column holds one window: channel by channel, and row by row within a channel."
    return check_function(function, generate_cases(), hint)


def check_col2im(function: object) -> Verdict:
    """Return a Verdict on `function(columns, shape, kernel, stride, pad)`, which must sum columns into C×H×W."""

    def generate_cases() -> Iterator[Case]:
        for shape, *sizes in _CASES:
            columns = _create_sequence(im2col(np.zeros(shape), *sizes).shape)
            expected, mistakes = col2im(columns, shape, *sizes), _compute_col2im_mistakes(columns, shape, *sizes)
            yield Case(_describe_case(shape, sizes), (columns, shape, *sizes), expected, {"columns": columns}, mistakes)

    hint = "Where windows overlap, their values add up. What lands on padding is dropped."
    return check_function(function, generate_cases(), hint)


def check_weight_gradient(function: object) -> Verdict:
    """Return a Verdict on `function(columns, top_diff)`, which must return filters × rows.

    `columns` is rows × positions, and `top_diff` is filters × positions.
    """

    def generate_cases() -> Iterator[Case]:
        for filters, rows, positions in ((1, 2, 3), (2, 4, 3), (3, 3, 3)):
            columns, dy = _create_sequence((rows, positions)), _create_sequence((filters, positions)) ** 2 % 7 - 3
            expected = dy @ columns.T
            mistakes = {
                "That is the mean over the positions. The gradient is their sum.": expected / positions,
                "That is the bias's gradient. For a weight, multiply each top diff by what it read.": dy.sum(1),
                "* multiplies element by element. @ also adds up over the positions.": dy[:1] * columns,
                "The filters are added together, but each has a gradient of its own.": expected.sum(0),
            }
            description = f"{rows}×{positions} columns and a {filters}×{positions} top diff"
            yield Case(description, (columns, dy), expected, {"columns": columns, "top diff": dy}, mistakes)

    hint = "A weight's gradient adds up, over all positions, the top diff times what it read."
    return check_function(function, generate_cases(), hint)


def _create_sequence(shape: Shape) -> Array:
    return np.arange(1.0, prod(shape) + 1).reshape(shape)


def _describe_case(shape: Shape, sizes: list[int]) -> str:
    return f"a {format_shape(shape)} input with kernel {sizes[0]}, stride {sizes[1]} and pad {sizes[2]}"


def _diagnose_output_size(actual: float, length: int, window: Window, axis: int) -> str:
    """Return a hint for the wrong output size `actual`, where the input has `length` elements on `axis`."""
    kernel, stride, pad, dilation, span = (
        sizes[axis] for sizes in (window.kernel, window.stride, window.pad, window.dilation, window.span)
    )
    padded = length + 2 * pad
    if actual % 1:
        return "It counts positions of the window, so it is an integer. A last, partial step does not count."
    mistakes = {
        f"The window moves {stride} elements at each step.": padded - span + 1,
        f"With dilation {dilation}, the window spans {span} elements, not {kernel}.": (padded - kernel) // stride + 1,
        "Did you round up? A window that does not fit whole has no output.": -((span - padded) // stride) + 1,
        "Did you count only the steps? The window's first position has an output too.": (padded - span) // stride,
        f"The padding adds {pad} on both sides.": (length + pad - span) // stride + 1,
        f"Did you leave out the padding? It adds {pad} on each side.": (length - span) // stride + 1,
    }
    hints = [hint for hint, size in mistakes.items() if size == actual]
    if len(hints) == 1:
        return hints[0]
    return (
        f"{'Padded on both sides, the' if pad else 'The'} input has {padded} elements on that axis, and the window "
        f"spans {span}. Count its first position, and each whole step of {stride}."
    )


def _get_order_mistakes(channel_count: int, kernel: int, output_size: Shape) -> dict[str, Array]:
    """Return, by hint, the flat indices into the column matrix with which each wrong order fills that matrix."""
    indices = np.arange(channel_count * kernel**2 * prod(output_size)).reshape(-1, kernel, kernel, *output_size)
    permutations = {
        _POSITION_ORDER_HINT: (0, 1, 2, 4, 3),
        _WINDOW_ORDER_HINT: (0, 2, 1, 3, 4),
        _CHANNEL_ORDER_HINT: (1, 2, 0, 3, 4),
        _SWAPPED_AXES_HINT: (0, 2, 1, 4, 3),
        "Each window is one column, not one row. A reshape does not transpose: use .T.": (3, 4, 0, 1, 2),
    }
    mistakes = {hint: indices.transpose(axes) for hint, axes in permutations.items()}
    mistakes["Each window is flipped. Use it as it is."] = indices[:, ::-1, ::-1]
    return {hint: order.reshape(-1, prod(output_size)) for hint, order in mistakes.items()}


def _compute_im2col_mistakes(x: Array, kernel: int, stride: int, pad: int) -> Mistakes:
    expected = im2col(x, kernel, stride, pad)
    output_size = Window.from_sizes(kernel, stride, pad).get_output_size(x.shape[1:])
    orders = _get_order_mistakes(len(x), kernel, output_size)
    by_position = expected.reshape(-1, *output_size)
    side = min(output_size)
    truncated, square = (
        part.reshape(len(expected), -1) for part in (by_position[:, :-1, :-1], by_position[:, :side, :side])
    )
    padded_channels = im2col(np.pad(x, pad), kernel, stride)

    def pad_and_unfold(before: int, after: int) -> Array:
        return im2col(np.pad(x, [(0, 0), (before, after), (before, after)]), kernel, stride)

    return {hint: expected.ravel()[order] for hint, order in orders.items()} | {
        _STRIDE_HINT: im2col(x, kernel, 1, pad),
        "The padding is missing: surround each channel with zeros first.": pad_and_unfold(0, 0),
        "The padding belongs on all four sides.": pad_and_unfold(pad, 0),
        "The padding belongs on all four sides, also above and on the left.": pad_and_unfold(0, pad),
        "np.pad(x, pad) also pads the channel axis. Give it (0, 0) for that one.": padded_channels,
        "The padding must be zeros.": im2col(np.pad(x, [(0, 0), (pad, pad), (pad, pad)], "edge"), kernel, stride),
        "Only the first channel is there. Each column holds the window of every channel.": expected[: kernel**2],
        "The last position on each axis is missing: range() stops before its end.": truncated,
        "The input is not square: count the positions on each axis separately.": square,
    }


def _compute_col2im_mistakes(columns: Array, shape: Shape, kernel: int, stride: int, pad: int) -> Mistakes:
    channel_count, height, width = shape
    padded_shape = (channel_count, height + 2 * pad, width + 2 * pad)
    padded = col2im(columns, padded_shape, kernel, stride)
    coverage = col2im(np.ones_like(columns), padded_shape, kernel, stride)
    overwritten = np.zeros(padded_shape)
    for indices, column in zip(im2col(_create_sequence(padded_shape) - 1, kernel, stride).T, columns.T):
        overwritten.flat[indices.astype(int)] = column
    interior = np.s_[:, pad : pad + height, pad : pad + width]
    output_size = Window.from_sizes(kernel, stride, pad).get_output_size(shape[1:])
    mistakes = {
        "Each window overwrites the earlier ones. Their values must add up: use +=.": overwritten[interior],
        "Overlapping values are averaged, but must add up.": (padded / np.maximum(coverage, 1))[interior],
        "The padding is still there. Cut it off at the end.": padded,
        "The padding must be cut from all four sides, also above and on the left.": padded[:, :height, :width],
        "With pad 0, the slice pad:-pad is empty. Use pad : pad + height.": padded[:, pad:-pad, pad:-pad],
    }
    unstrided = im2col(np.zeros(shape), kernel, 1, pad)
    unstrided[:, : columns.shape[1]] = columns
    mistakes[_STRIDE_HINT] = col2im(unstrided, shape, kernel, 1, pad)
    for hint, order in _get_order_mistakes(channel_count, kernel, output_size).items():
        reordered = columns.ravel()[order.argsort(None)].reshape(columns.shape)
        mistakes[hint] = col2im(reordered, shape, kernel, stride, pad)
    return mistakes
