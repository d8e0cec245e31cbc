"""Attribution: the input pixels and the channels on which a target depends.

A target is a class index or label, None for the top class, (layer, channel), or (layer, channel, cell).
A class means its score before the softmax, a channel the mean of its map, and `cell` one element of that map.
"""

import copy
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from itertools import product
from math import ceil

import numpy as np
from numpy.typing import ArrayLike

from ...arrays import Array, format_shape, is_valid_index
from ...errors import CaffeLabError
from ...formats.images.decoding import ImageSource
from ...formats.tensors import unwrap_tensor
from ...graph.node import Node
from ...layer_types.base import ArrayLayer, Gradients, Run
from ...net.net import Net
from .maps import compute_probabilities
from .probe import Job, Objective, Probe, copy_with_picture, run_job
from .targets import (
    LayerReference,
    Target,
    check_channel,
    find_prediction_value,
    get_graph,
    require_image_input,
    resolve_value,
)

_MAX_STEPS = 100_000


@dataclass(frozen=True)
class Ablation:
    """The probability of each class, before and after some channels are set to zero."""

    before: Array
    after: Array


def input_gradient(net: Net, target: Target = None, sample: int = 0, *, picture: ImageSource | None = None) -> Array:
    """Return the gradient of a target with respect to the input.

    Args:
        net: The net. It is not modified.
        target: A class index or label, (layer, channel) or (layer, channel, cell). By default, the top class.
        sample: The batch index.
        picture: An image to use instead of the sample.

    Returns:
        An array of one sample's shape. `abs(gradient).max(axis=0)` is the saliency map.
    """
    net = copy_with_picture(net, picture, sample)
    objective = Objective(net, target, sample)
    return np.array(objective.compute_score_gradient(objective.source)[0])


def guided_backprop(net: Net, target: Target = None, sample: int = 0, *, picture: ImageSource | None = None) -> Array:
    """Return the input gradient with each rectifier propagating only positive gradients (arXiv 1412.6806).

    For a net without a rectifier, such as one with only GELUs, this is the plain gradient.

    Args:
        net: The net. It is not modified.
        target: As for `input_gradient`.
        sample: The batch index.
        picture: An image to use instead of the sample.

    Returns:
        An array of one sample's shape.
    """
    net = copy_with_picture(net, picture, sample)
    objective = Objective(net, target, sample, replace=_make_guided_layer)
    return np.array(objective.compute_score_gradient(objective.source)[0])


def has_rectifier(net: Net) -> bool:
    """Return whether guided backpropagation differs from the plain gradient for `net`."""
    return any(node.layer.is_rectifier for node in net.runtime.graph.nodes)


def smooth_grad(
    net: Net,
    target: Target = None,
    count: int = 32,
    noise: float = 0.15,
    seed: int = 0,
    sample: int = 0,
    *,
    picture: ImageSource | None = None,
) -> Array:
    """Return the mean input gradient over copies of the input with Gaussian noise (SmoothGrad, arXiv 1706.03825).

    Args:
        net: The net. It is not modified.
        target: As for `input_gradient`. The top class is that of the input without noise.
        count: The number of copies.
        noise: The standard deviation, as a fraction of the sample's maximum minus its minimum.
        seed: The seed of the noise.
        sample: The batch index.
        picture: An image to use instead of the sample.

    Returns:
        An array of one sample's shape.
    """
    net = copy_with_picture(net, picture, sample)
    return run_job(iterate_smooth_grad(net, target, count, noise, seed, sample))


def iterate_smooth_grad(
    net: Net, target: Target, count: int = 32, noise: float = 0.15, seed: int = 0, sample: int = 0
) -> Job[Array]:
    """Compute `smooth_grad` one batch at a time."""
    check_steps(count, "count")
    if not (isinstance(noise, int | float | np.number) and 0 <= noise < np.inf):
        raise CaffeLabError(f"noise must be a non-negative number, got {noise!r}.")
    objective, random = Objective(net, target, sample, needs_sample=False), create_generator(seed)
    x = objective.x
    total, deviation = np.zeros(x.shape), noise * float(np.ptp(x))
    for first in range(0, count, objective.batch_size):
        stop = min(first + objective.batch_size, count)
        objective.run(x + deviation * random.standard_normal((stop - first, *x.shape)))
        total += objective.compute_score_gradient(objective.source).sum(axis=0)
        yield stop / count, (total / stop).astype(net.dtype)


def integrated_gradients(
    net: Net,
    target: Target = None,
    steps: int = 32,
    baseline: ArrayLike = 0.0,
    sample: int = 0,
    *,
    picture: ImageSource | None = None,
) -> Array:
    """Attribute a target's change from a baseline to the input elements (arXiv 1703.01365).

    Args:
        net: The net. It is not modified.
        target: As for `input_gradient`.
        steps: The number of points of the midpoint rule.
        baseline: A number or an array in the input's units, where 0 is usually the mean color.
        sample: The batch index.
        picture: An image to use instead of the sample.

    Returns:
        An array of one sample's shape, whose sum approximates that change.
    """
    net = copy_with_picture(net, picture, sample)
    return run_job(iterate_integrated_gradients(net, target, steps, baseline, sample))


def iterate_integrated_gradients(
    net: Net, target: Target, steps: int = 32, baseline: ArrayLike = 0.0, sample: int = 0
) -> Job[Array]:
    """Compute `integrated_gradients` one batch at a time. A partial result integrates the start of the path."""
    check_steps(steps)
    objective = Objective(net, target, sample, needs_sample=False)
    start = broadcast_to_input(objective, baseline, "baseline")
    path, total, batch = objective.x - start, np.zeros(start.shape), min(objective.batch_size, steps)
    for first in range(0, steps, batch):
        step_count = min(first + batch, steps)
        points = np.multiply.outer(((np.arange(first, step_count) + 0.5) / steps).astype(path.dtype), path)
        points += start
        objective.run(points)
        total += objective.compute_score_gradient(objective.source).sum(axis=0)
        yield step_count / steps, (total * path / steps).astype(net.dtype)


def occlusion(
    net: Net,
    target: Target = None,
    size: int | None = None,
    stride: int | None = None,
    fill: ArrayLike = 0.0,
    sample: int = 0,
    *,
    picture: ImageSource | None = None,
) -> Array:
    """Measure the decrease in a target as a square mask slides over the image (arXiv 1311.2901).

    Args:
        net: The net. It is not modified.
        target: As for `input_gradient`.
        size: The square's side. By default, a fifth of the image's shorter side, rounded up to an even number.
        stride: The distance between squares. By default, half of `size`. The last square touches the edge.
        fill: The square's value: a number or an array in the input's units.
        sample: The batch index.
        picture: An image to use instead of the sample.

    Returns:
        For each pixel, the mean decrease over the squares that cover it. Edges of squares that are less than a quarter
        of `stride` apart count as one edge.
    """
    net = copy_with_picture(net, picture, sample)
    return run_job(iterate_occlusion(net, target, size, stride, fill, sample))


def iterate_occlusion(
    net: Net, target: Target, size: int | None = None, stride: int | None = None, fill: ArrayLike = 0.0, sample: int = 0
) -> Job[Array]:
    """Compute `occlusion` one batch at a time. A partial result has NaN for the pixels that are not finished."""
    require_image_input(net)
    objective = Objective(net, target, sample)
    x, fill_values, base_score = (
        objective.x,
        broadcast_to_input(objective, fill, "fill"),
        objective.compute_scores()[0],
    )
    size = min(2 * ceil(min(x.shape[1:]) / 10), *x.shape[1:]) if size is None else size
    if not is_valid_index(size, min(x.shape[1:]) + 1) or not size:
        raise CaffeLabError(f"size must be an integer from 1 to the image's side of {min(x.shape[1:])}, got {size!r}.")
    stride = -(-size // 2) if stride is None else stride
    if not is_valid_index(stride, size + 1) or not stride:
        raise CaffeLabError(f"stride must be an integer from 1 to size={size}, got {stride!r}.")
    rows, columns = (_list_mask_spans(length, size, stride) for length in x.shape[1:])
    squares = [(np.s_[..., row[0], column[0]], (row[1], column[1])) for row, column in product(rows, columns)]
    total, count, final_count = np.zeros((3, *x.shape[1:]))
    for _, region in squares:
        final_count[region] += 1
    for first in range(0, len(squares), objective.batch_size):
        batch = squares[first : first + objective.batch_size]
        inputs = np.repeat(x[None], len(batch), axis=0)
        for occluded, (square, _) in zip(inputs, batch):
            occluded[square] = fill_values[square]
        objective.run(inputs)
        for score, (_, region) in zip(objective.compute_scores(), batch):
            total[region] += base_score - score
            count[region] += 1
        result = np.where(count == final_count, total / final_count, np.nan)
        yield (first + len(batch)) / len(squares), result.astype(net.dtype)


def _list_mask_spans(length: int, size: int, stride: int) -> list[tuple[slice, slice]]:
    """Return, for each mask along an axis, the pixels that it hides and those that its score is assigned to.

    The latter have nearby edges merged. A thin band between two edges would average a different set of masks than its
    neighbors, and so appear as a line that the net did not cause.
    """
    starts, merged, previous = [*range(0, length - size, stride), length - size], dict[int, int](), 0
    for edge in sorted({*starts, *(start + size for start in starts)}):
        if 4 * (length - edge) < stride:
            previous = length
        elif 4 * (edge - previous) >= stride:
            previous = edge
        merged[edge] = previous
    return [(slice(start, start + size), slice(merged[start], merged[start + size])) for start in starts]


def switch_off(
    net: Net,
    layer: LayerReference,
    channels: int | Iterable[int] | None = None,
    sample: int = 0,
    *,
    picture: ImageSource | None = None,
) -> Ablation:
    """Measure the effect on the prediction of setting channels of a layer's top to zero.

    Args:
        net: The net. It is not modified.
        layer: The name or index of a layer, or the name of a blob or block.
        channels: One channel index or several. By default, all.
        sample: The batch index.
        picture: An image to use instead of the sample.

    Returns:
        The class probabilities `before` and `after`.
    """
    net = copy_with_picture(net, picture, sample)
    probe = Probe(net, find_prediction_value(get_graph(net)), sample)
    probe.run()
    value, before = resolve_value(probe.net, layer), compute_probabilities(probe)
    if value.producer.index > probe.goal.producer.index:
        raise CaffeLabError(
            f"{value.producer.source_location}: it comes after the prediction. Choose an earlier layer."
        )
    indices = None if channels is None else list(channels) if isinstance(channels, Iterable) else [channels]
    for channel in indices or ():
        check_channel(value, probe.get_data(value).shape, channel)
    probe.run_with_zeros(value, indices)
    return Ablation(before, compute_probabilities(probe))


def check_steps(steps: int, name: str = "steps") -> None:
    if not is_valid_index(steps, _MAX_STEPS + 1) or not steps:
        raise CaffeLabError(f"{name} must be an integer from 1 to {_MAX_STEPS:,}, got {steps!r}.")


def create_generator(seed: int) -> np.random.Generator:
    if not is_valid_index(seed, 2**63):
        raise CaffeLabError(f"seed must be a non-negative integer, got {seed!r}.")
    return np.random.default_rng(seed)


def broadcast_to_input(probe: Probe, values: ArrayLike, name: str) -> Array:
    try:
        return np.broadcast_to(np.asarray(unwrap_tensor(values), probe.net.dtype), probe.x.shape)
    except (TypeError, ValueError):
        raise CaffeLabError(f"{name} must be a number, or broadcast to {format_shape(probe.x.shape)}.") from None


def _make_guided_layer(node: Node) -> ArrayLayer | None:
    if not node.layer.is_rectifier:
        return None
    layer = copy.copy(node.layer)
    layer.__class__ = _make_guided_class(layer.__class__)  # type: ignore[arg-type]
    return layer


@cache
def _make_guided_class(rectifier: type[ArrayLayer]) -> type:
    def backward(self: ArrayLayer, run: Run, top_diffs: list[Array]) -> Gradients:
        return rectifier.backward(self, run, [self.xp.maximum(top_diffs[0], 0)])

    return type(rectifier.__name__, (rectifier,), {"backward": backward, "__module__": rectifier.__module__})
