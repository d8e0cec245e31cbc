"""The checks of the lesson that leads from convolution to attention."""

from collections.abc import Callable, Iterator
from math import prod

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Array, Shape, format_shape
from ..backends.columns import im2col
from .checking import Case, check_choice, check_function, check_values
from .verdict import Verdict

_TWO_DECIMALS = 0.011  # A calculation by hand also rounds its intermediate results.
_UNSCALED_HINT = "Divide the dot products by √d before the softmax, where d is the length of a query."
_SCALE_HINT = "Divide the dot products by √d, not by d."


def check_token_shape(answer: object, shape: Shape, patch: int) -> Verdict:
    """Return a Verdict on whether `answer` is the (number of patches, values in each) of a C×H×W image."""
    channels, height, width = shape
    rows, columns, length = height // patch, width // patch, channels * patch**2
    mistakes = {
        "Give the number of patches first.": (length, rows * columns),
        f"A patch holds all {channels} channels.": (rows * columns, patch**2),
        "That is the number along one side. Count the whole grid.": (columns, length),
        "Count the whole grid of patches, and all the channels in each.": (columns, patch**2),
        "The channels are inside each patch: they do not make more patches.": (channels * rows * columns, patch**2),
        "A patch is a square: count its rows and its columns.": (rows * columns, channels * patch),
        "Count only the patches. The class token is added later.": (rows * columns + 1, length),
        "Patches do not overlap: the stride equals the kernel.": ((height - patch + 1) * (width - patch + 1), length),
    }
    return check_values(
        answer,
        (rows * columns, length),
        description="two numbers, (patches, values in each)",
        hint="The patches hold every value of the image exactly once, so your two numbers multiply to C·H·W.",
        mistakes=mistakes,
        explanation=f"{rows}×{columns} patches, each of {channels}×{patch}×{patch} values.",
        element_names=("The number of patches", "The number of values in a patch"),
    )


def check_patches(function: Callable[[Array, int], Array]) -> Verdict:
    """Return a Verdict on `function(x, patch)`, which must convert C×H×W to patches × C·patch²."""

    def generate_cases() -> Iterator[Case]:
        for shape, patch in (((1, 2, 6), 2), ((1, 4, 6), 2), ((2, 4, 6), 2), ((3, 6, 3), 3)):
            x = np.arange(1.0, prod(shape) + 1).reshape(shape)
            expected = im2col(x, patch, patch).T
            blocks = expected.reshape(shape[1] // patch, shape[2] // patch, shape[0], patch, patch)
            reordered = {
                "A reshape alone cuts the image into strips. Move the grid's two axes to the front first.": x,
                "The patches go along each row of the grid first.": blocks.transpose(1, 0, 2, 3, 4),
                "Within a patch, the channel changes slowest, as in a filter.": blocks.transpose(0, 1, 3, 4, 2),
                "Within a patch, go along each row of pixels first.": blocks.transpose(0, 1, 2, 4, 3),
                "A patch holds all channels: move the channel axis behind the grid's two.": np.moveaxis(blocks, 2, 0),
            }
            mistakes = {hint: array.reshape(expected.shape) for hint, array in reordered.items()} | {
                "im2col makes each patch a column, but a token is a row.": expected.T,
                "Patches do not overlap: the stride must equal the patch size.": im2col(x, patch).T,
                "Set the stride to the patch size, and make each patch a row.": im2col(x, patch),
            }
            yield Case(f"a {format_shape(shape)} image with patch {patch}", (x, patch), expected, {"x": x}, mistakes)

    return check_function(function, generate_cases(), "A row runs over channel, then patch row, then patch column.")


def check_attention_weights(answer: object, query: ArrayLike, keys: ArrayLike) -> Verdict:
    """Return a Verdict on whether `answer` has the weight of each of `keys` for `query`, to two decimals."""
    products, length = np.asarray(keys, float) @ np.asarray(query, float), np.size(query)
    scores = products / np.sqrt(length)
    mistakes = {
        "Those are the dot products. Divide them by √d, and take the softmax.": products,
        "Those are the scores. The softmax turns them into weights that add up to 1.": scores,
        "Divide those exponentials by their sum.": np.exp(scores),
        "Take the exponential of each score before you divide by the sum.": scores / (scores.sum() or 1),
        _UNSCALED_HINT: _compute_softmax(products),
        _SCALE_HINT: _compute_softmax(products / length),
        "e⁰ is 1, so a score of 0 has a weight too.": _compute_softmax(np.where(scores == 0, -1e9, scores)),
    }
    return check_values(
        answer,
        _compute_softmax(scores),
        description=f"a list of {len(scores)} weights, one for each key",
        hint="Take the query's dot product with each key, divide by √d, exponentiate, and divide by the sum.",
        mistakes=mistakes,
        tolerance=_TWO_DECIMALS,
        explanation="The best match weighs most, but every key gets some weight.",
        element_names=[f"The weight of key {index}" for index in range(len(scores))],
    )


def check_attention(function: Callable[[Array, Array, Array], Array]) -> Verdict:
    """Return a Verdict on `function(queries, keys, values)`, which must return one head's output, a row per query."""

    def generate_cases() -> Iterator[Case]:
        random = np.random.default_rng(1)
        # The numbers of queries and keys, and the lengths of a query and a value. In the square case, a missing
        # transpose gives wrong values that can be recognized, and no exception.
        for query_count, key_count, length, value_length in ((3, 3, 3, 3), (3, 3, 4, 2), (2, 5, 9, 4)):
            shapes = ((query_count, length), (key_count, length), (key_count, value_length))
            queries, keys, values = (random.integers(-2, 3, shape).astype(float) for shape in shapes)
            products = queries @ keys.T
            scores, exponentials = products / np.sqrt(length), np.exp(products / np.sqrt(length))
            weights, shifted = _compute_softmax(scores), np.exp(scores - scores.max(axis=1, keepdims=True))
            wrong_weights = {
                _UNSCALED_HINT: _compute_softmax(products),
                _SCALE_HINT: _compute_softmax(products / length),
                "d is the length of a query, not the number of tokens.": _compute_softmax(products / key_count**0.5),
                "d is the length of a query, not of a value.": _compute_softmax(products / value_length**0.5),
                "Divide by √d before the softmax, not after it.": _compute_softmax(products) / np.sqrt(length),
                "Take the softmax of the scores before you mix the values.": scores,
                "Divide each row of exponentials by its sum.": exponentials,
                "Each query's weights add up to 1, so sum along each row: axis=1.": _compute_softmax(scores.T).T,
                "Each row has its own sum: use axis=1, keepdims=True.": exponentials / exponentials.sum(),
                "Divide each row of shifted exponentials by its sum.": shifted,
                "Sum along each row, as you did for the maximum: axis=1.": shifted / shifted.sum(axis=0),
                "Each row has its own sum, like its maximum: use axis=1, keepdims=True.": shifted / shifted.sum(),
            }
            if query_count == key_count == length:
                wrong_weights |= {
                    "Without keepdims=True, the rows' sums divide the columns.": exponentials / exponentials.sum(1),
                    "The sum needs keepdims=True, as the maximum does.": shifted / shifted.sum(axis=1),
                    "A row of scores belongs to a query: queries @ keys.T.": _compute_softmax(scores.T),
                    "Each key is a row, so transpose the keys.": _compute_softmax(queries @ keys / np.sqrt(length)),
                }
            mistakes = {hint: wrong @ values for hint, wrong in wrong_weights.items()}
            mistakes["Those are the weights. Use them to mix the values."] = weights
            mistakes["The weights mix the values, not the keys."] = weights @ keys
            inputs = {"queries": queries, "keys": keys, "values": values}
            description = f"{query_count} queries and {key_count} keys of length {length}"
            yield Case(description, (queries, keys, values), weights @ values, inputs, mistakes)

    return check_function(function, generate_cases(), "It is softmax(queries · keysᵀ / √d) · values, row by row.")


def check_shuffle_prediction(answer: object) -> Verdict:
    """Return a Verdict on a prediction of how shuffled patches affect a ViT that has no position embedding."""
    hints = {
        "similar": "Which step could tell the two apart? A weighted sum does not depend on the order of its terms.",
        "unrelated": "Both images give the same set of tokens. Does any step of a head use a token's index?",
    }
    explanation = "Shuffling the tokens only shuffles the outputs, and the class token stays first."
    return check_choice(answer, "equal", hints, explanation=explanation)


def _compute_softmax(scores: Array) -> Array:
    exponentials = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return exponentials / exponentials.sum(axis=-1, keepdims=True)
