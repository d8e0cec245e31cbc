"""The nets and the checks of the lesson on why deep nets train."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Array, format_shape, is_valid_index
from ..errors import CaffeLabError
from ..formats.prototxt import Definition
from ..formats.schema import new_message
from ..layer_types.randomness import use_generator
from ..net.net import Net
from ..proto.caffe_pb2 import TRAIN
from .checking import Case, check_choice, check_function, check_values
from .verdict import Verdict

_CONNECTIONS = ("plain", "residual", "dense")
_MAX_DEPTH = 200
_WIDTH, _GROWTH, _CLASS_COUNT, _STEM_SIZE = 16, 4, 10, 7
_EPSILON = 1e-5


def build_deep_net(
    x: ArrayLike,
    y: ArrayLike,
    connection: str = "plain",
    batch_norm: bool = False,
    depth: int = 30,
    filler: str = "xavier",
    seed: int = 0,
) -> Net:
    """Build an untrained classifier of ten classes in TRAIN phase, with a loss, and with one batch in its inputs.

    A 7×7 convolution with stride 7 makes 16 maps. Then come `depth` units, each of BatchNorm, Scale, ReLU and a 3×3
    convolution. A last BatchNorm, Scale and ReLU, and an InnerProduct, give the scores.

    Args:
        x: The batch, N×C×H×W.
        y: Its N labels.
        connection: Whether a unit's result replaces its input ("plain"), is added to it ("residual"), or is
            appended to it as 4 new channels ("dense").
        batch_norm: Whether the net has its BatchNorm and Scale layers.
        depth: The number of units.
        filler: The type of the weights' filler, such as "xavier" or "msra".
        seed: The seed of the weights. Nets that differ only in `batch_norm` get the same weights.
    """
    if not isinstance(connection, str) or connection not in _CONNECTIONS:
        raise CaffeLabError(f'connection must be "plain", "residual" or "dense", got {connection!r:.60}.')
    if not is_valid_index(depth, _MAX_DEPTH + 1):
        raise CaffeLabError(f"depth must be an integer from 0 to {_MAX_DEPTH}, got {depth!r:.60}.")
    if np.ndim(x) != 4 or np.shape(y) != np.shape(x)[:1]:
        raise CaffeLabError(f"x must be N×C×H×W and y must have N labels, got shapes {np.shape(x)} and {np.shape(y)}.")
    message = new_message("NetParameter", name=f"{connection}{' + BatchNorm' * bool(batch_norm)}, depth {depth}")
    weight_filler = {"type": filler}

    def add_layer(name: str, layer_type: str, *bottoms: str, **settings: Any) -> str:
        message.layer.add(name=name, type=layer_type, bottom=bottoms, top=[name], **settings)
        return name

    def add_convolution(index: int, bottom: str, channel_count: int, **sizes: list[int]) -> str:
        settings = {"num_output": channel_count, "bias_term": False, "weight_filler": weight_filler, **sizes}
        return add_layer(f"conv{index}", "Convolution", bottom, convolution_param=settings)

    def add_activation(index: int, top: str) -> str:
        if batch_norm:
            top = add_layer(f"bn{index}", "BatchNorm", top)
            top = add_layer(f"scale{index}", "Scale", top, scale_param={"bias_term": True})
        return add_layer(f"relu{index}", "ReLU", top)

    for name, array in (("data", x), ("label", y)):
        add_layer(name, "Input", input_param={"shape": [{"dim": np.shape(array)}]})
    top = add_convolution(0, "data", _WIDTH, kernel_size=[_STEM_SIZE], stride=[_STEM_SIZE])
    for index in range(1, depth + 1):
        channel_count = _GROWTH if connection == "dense" else _WIDTH
        branch = add_convolution(index, add_activation(index, top), channel_count, kernel_size=[3], pad=[1])
        if connection == "residual":
            top = add_layer(f"sum{index}", "Eltwise", top, branch)
        elif connection == "dense":
            top = add_layer(f"concat{index}", "Concat", top, branch)
        else:
            top = branch
    settings = {"num_output": _CLASS_COUNT, "weight_filler": weight_filler}
    scores = add_layer("scores", "InnerProduct", add_activation(depth + 1, top), inner_product_param=settings)
    add_layer("loss", "SoftmaxWithLoss", scores, "label")
    with use_generator(np.random.default_rng(seed)):
        net = Net(Definition(message, message.name), TRAIN)
    net.blobs["data"].data[...], net.blobs["label"].data[...] = x, y
    return net


def check_batch_norm(function: Callable[[Array], Array]) -> Verdict:
    """Return a Verdict on `function(x)`, which must normalize each channel of N×C×H×W, with an epsilon of 1e-5."""

    def normalize(x: Array, axes: tuple[int, ...] = (0, 2, 3), ddof: int = 0, epsilon: float = _EPSILON) -> Array:
        return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, ddof=ddof, keepdims=True) + epsilon)

    def generate_cases() -> Iterator[Case]:
        random = np.random.default_rng(0)
        batches = [random.integers(0, 10, shape).astype(float) for shape in ((2, 1, 2, 2), (2, 3, 2, 2), (3, 2, 1, 4))]
        constant = np.concatenate([batches[0], np.zeros_like(batches[0])], axis=1)
        for x, note in [*((x, "") for x in batches), (constant, " whose channel 1 is constant")]:
            mean, variance = x.mean((0, 2, 3), keepdims=True), x.var((0, 2, 3), keepdims=True)
            mistakes = {
                "Each channel has its own mean and variance: use axis=(0, 2, 3).": normalize(x, (0, 1, 2, 3)),
                "A channel's mean also runs over its rows and columns: use axis=(0, 2, 3).": normalize(x, (0,)),
                "That is InstanceNorm. A channel's mean also runs over the batch, axis 0.": normalize(x, (2, 3)),
                "That is LayerNorm. Average over the batch, and keep the channels apart.": normalize(x, (1, 2, 3)),
                "`axis` names the axes to average over, which are all but the channels'.": normalize(x, (1,)),
                "Divide the squared deviations by their count n, not by n − 1.": normalize(x, ddof=1),
                "Divide by the square root of the variance.": (x - mean) / (variance + _EPSILON),
                "Subtract the mean too.": x / np.sqrt(variance + _EPSILON),
                "Divide by the standard deviation too.": x - mean,
            }
            yield Case(f"a {format_shape(x.shape)} batch{note}", (x,), normalize(x), {"x": x}, mistakes)

    hint = "Subtract each channel's mean, then divide by the square root of its variance + 1e-5."
    with np.errstate(all="ignore"):  # Without the epsilon, the constant channel gives 0 / 0.
        return check_function(function, generate_cases(), hint)


def check_gradient_trend(answer: object) -> Verdict:
    """Return a Verdict on a prediction of what the gradients of a deep plain net with BatchNorm do."""
    hints = {
        "vanish": "BatchNorm divides the values by their deviation, which is below 1 here. "
        "Backward, it divides the gradient by the same number.",
        "stay level": "The values do. But BatchNorm subtracts the mean that the ReLU made, and then scales up what is "
        "left. The gradient lost nothing to that subtraction, and is scaled up too.",
    }
    return check_choice(answer, "grow", hints, explanation="The next figure shows by how much.")


def check_residual_gradient(function: Callable[[Array, Array, Array], Array]) -> Verdict:
    """Return a Verdict on `function(x, weights, top_diff)`: the gradient at x of x + weights @ relu(x)."""
    cases = [
        ([2], [[3]], [5]),
        ([-2], [[3]], [5]),
        ([1, 2], [[1, 2], [3, 4]], [1, 10]),
        ([2, -1, 3], [[1, 2, 0], [3, -1, 4], [-2, 5, 1]], [-1, 10, 100]),
    ]

    def generate_cases() -> Iterator[Case]:
        for case in cases:
            x, weights, top_diff = (np.array(values, float) for values in case)
            linear, is_active = weights.T @ top_diff, x > 0
            branch = linear * is_active
            mistakes = {
                "That is the branch alone. x was used twice, so add what comes back along the shortcut.": branch,
                "That is the shortcut alone. Add what comes back through the weights and the ReLU.": top_diff,
                "The shortcut passes back top_diff, not 1.": 1 + branch,
                "The shortcut passes back top_diff, not x.": x + branch,
                "The ReLU passes no gradient where x is negative.": top_diff + linear,
                "The shortcut goes around the ReLU: mask only the branch.": (top_diff + linear) * is_active,
                "Backward uses the transposed weights.": top_diff + weights @ top_diff * is_active,
                "Backward reverses the order: first the weights, then the ReLU's mask.": top_diff
                + weights.T @ (top_diff * is_active),
                "The ReLU's derivative is the mask x > 0, not relu(x).": top_diff + linear * np.maximum(x, 0),
                "The ReLU's mask depends on the sign of x, not on that of the gradient.": top_diff
                + np.maximum(linear, 0),
            }
            inputs = {"x": x, "weights": weights, "top diff": top_diff}
            yield Case(f"x = {case[0]}", (x, weights, top_diff), top_diff + branch, inputs, mistakes)

    return check_function(function, generate_cases(), "Add the gradients of the two uses of x: shortcut and branch.")


def check_dense_channels(answer: object, input_channels: int, growth: int, unit: int) -> Verdict:
    """Return a Verdict on whether `answer` is the number of channels that a dense block's `unit` reads, from 1."""
    mistakes = {
        "That counts its own new channels, which it writes but does not read.": input_channels + unit * growth,
        "It reads the block's input too.": (unit - 1) * growth,
        "It reads the block's input too, but not its own new channels.": unit * growth,
        "It reads the channels of all earlier units, not only those of the last one.": growth,
        "It reads the channels of all earlier units, besides the block's input.": input_channels + growth,
        "A residual sum keeps the number of channels, but a concatenation grows it.": input_channels,
    }
    return check_values(
        answer,
        expected := input_channels + (unit - 1) * growth,
        description="one number of channels",
        hint="Count the block's input, and the new channels of each earlier unit.",
        mistakes=mistakes,
        explanation=f"{input_channels} + {unit - 1} × {growth} = {expected}.",
    )
