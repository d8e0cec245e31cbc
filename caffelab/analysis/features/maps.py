"""Feature maps, the ranking of their channels, and the top classes."""

from dataclasses import dataclass
from math import prod
from typing import NamedTuple

import numpy as np

from ...arrays import Array, is_valid_index
from ...backends.summation import compute_mean
from ...errors import CaffeLabError
from ...formats.images.decoding import ImageSource
from ...net.net import Net
from ..formatting import NAN_LABEL
from .probe import Objective, Probe, copy_with_picture
from .scores import compute_softmax, has_logits
from .targets import (
    LayerReference,
    Target,
    compute_channel_means,
    convert_to_image,
    count_classes,
    find_detection_value,
    find_prediction_value,
    get_class_label,
    get_graph,
    require_image_input,
    resolve_value,
)
from .untrained import warn_if_untrained

CHANNEL_ORDERS = ("index", "strength", "contrast", "sparsity", "class")


class Prediction(NamedTuple):
    number: int
    label: str
    probability: float


@dataclass(frozen=True)
class ImageComparison:
    """The result of `compare_pictures`. The first axis of each field indexes the two images."""

    pictures: Array  # 2×H×W×3 bytes, after resizing
    maps: Array  # 2×C×h×w
    probabilities: Array  # 2×classes

    @property
    def most_different(self) -> Array:
        """The channel indices, by descending difference between the two images' channel means."""
        return np.argsort(-abs(np.subtract(*compute_channel_means(self.maps))), kind="stable")


def input_picture(net: Net, sample: int = 0, *, picture: ImageSource | None = None) -> Array:
    """Return batch index `sample` of the net's input as an image of H×W×3 bytes."""
    net = copy_with_picture(net, picture, sample)
    return convert_to_image(net, Probe(net, require_image_input(net), sample).x)


def feature_maps(net: Net, layer: LayerReference, picture: ImageSource | None = None, sample: int = 0) -> Array:
    """Return a layer's top for one sample, computed on a copy of the net.

    Args:
        net: The net.
        layer: The name or index of a layer, or the name of a blob or block.
        picture: An image to use instead of the sample: a path, a file's bytes, a PIL image or an array.
        sample: The batch index.

    Returns:
        An array without the batch axis: C×h×w for maps of the image, also if the top is channels-last or tokens.
    """
    probe = Probe(net, layer, sample)
    probe.run(probe.preprocess(picture))
    return np.array(probe.get_data(probe.goal)[0])


def class_weights(
    net: Net, layer: LayerReference, target: Target = None, sample: int = 0, *, picture: ImageSource | None = None
) -> Array:
    """Return the gradient of a class score, summed over each map of a layer.

    At the maps before global pooling and the classifier, these are the classifier's weights.

    Args:
        net: The net.
        layer: The name or index of a layer, or the name of a blob or block.
        target: A class index or label. By default, the top class.
        sample: The batch index.
        picture: An image to use instead of the sample.

    Returns:
        One weight for each channel.
    """
    net = copy_with_picture(net, picture, sample)
    objective = Objective(net, target, sample)
    value = resolve_value(objective.net, layer)
    if value.producer.index > objective.goal.producer.index:
        raise CaffeLabError(
            f"{value.producer.source_location}: it comes after the class scores. Choose an earlier layer."
        )
    gradient = objective.compute_score_gradient(value)
    return compute_channel_means(gradient)[0] * prod(gradient.shape[2:])


def channel_order(
    net: Net,
    layer: LayerReference,
    by: str = "strength",
    target: Target = None,
    sample: int = 0,
    *,
    picture: ImageSource | None = None,
) -> Array:
    """Rank the channels of a layer's top.

    Args:
        net: The net.
        layer: The name or index of a layer, or the name of a blob or block.
        by: "index", "strength" (mean absolute value), "contrast" (mean absolute deviation), "sparsity" (fraction of
            values at or below zero) or "class" (`class_weights`).
        target: The class for `by="class"`. By default, the top class.
        sample: The batch index.
        picture: An image to use instead of the sample.

    Returns:
        The channel indices, by descending measure.
    """
    net = copy_with_picture(net, picture, sample)
    if by == "class":
        return argsort_descending(class_weights(net, layer, target, sample))
    return argsort_descending(measure_channels(feature_maps(net, layer, sample=sample), by))


def measure_channels(maps: Array, by: str) -> Array:
    """Return the measure `by` of each map, as defined by `channel_order`. "class" is not supported."""
    axes = tuple(range(1, maps.ndim))
    if by not in CHANNEL_ORDERS[:-1]:
        raise CaffeLabError(f"Channels are sorted by {', '.join(map(repr, CHANNEL_ORDERS))}, not by {by!r}.")
    if by == "index":
        return -np.arange(len(maps))
    with np.errstate(all="ignore"):
        if by == "contrast":
            # Zero padding makes the border differ for any image.
            interior = maps[:, *(slice(1, -1) if size > 4 else slice(None) for size in maps.shape[1:])]
            return compute_mean(abs(interior - compute_mean(interior, axes, keepdims=True)), axes)
        return compute_mean(abs(maps), axes) if by == "strength" else (maps <= 0).mean(axis=axes)


def argsort_descending(values: Array) -> Array:
    return np.argsort(-values, kind="stable")


def compute_probabilities(probe: Probe) -> Array:
    """Return the class probabilities for the first image of `probe`, whose goal is the net's prediction."""
    return compute_batch_probabilities(probe)[0]


def compute_batch_probabilities(probe: Probe) -> Array:
    """Return a row of class probabilities for each image of the last run of `probe`.

    Class maps are averaged. For a detector, each class has the score of its best box.
    """
    if probe.goal is find_detection_value(probe.net.graph):
        rows, best_scores = probe.get_detections(), np.zeros(count_classes(probe.net), probe.net.dtype)
        np.maximum.at(best_scores, rows[:, 0].astype(int), rows[:, 1])
        return best_scores[None]
    values, normalizations = (
        probe.get_data(probe.goal),
        {node.layer.loss_normalization for node in probe.goal.consumers},
    )
    with np.errstate(all="ignore"):
        if ("softmax" in normalizations and values.ndim > 1) or has_logits(probe.net):
            values = compute_softmax(values)
        elif "sigmoid" in normalizations:
            values = 1 / (1 + np.exp(-values))
        return compute_channel_means(values)


def rank_predictions(net: Net, probabilities: Array, count: int = 5) -> list[Prediction]:
    """Return the `count` classes with the highest `probabilities`. If all are NaN, return one NAN_LABEL row."""
    if count and len(probabilities) and np.isnan(probabilities).all():
        return [Prediction(0, NAN_LABEL, float("nan"))]
    return [
        Prediction(i, get_class_label(net, i), float(probabilities[i]))
        for i in argsort_descending(probabilities)[:count].tolist()
    ]


def top_classes(net: Net, count: int = 5, picture: ImageSource | None = None, sample: int = 0) -> list[Prediction]:
    """Return the most probable classes for one sample.

    Args:
        net: The net. An imported net's logits go through a softmax. Other nets without one give raw scores.
        count: The number of classes.
        picture: An image to use instead of the sample.
        sample: The batch index.

    Returns:
        A (number, label, probability) for each class, by descending probability. If every score is NaN, one row that
        says so. A net without loaded weights gives a CaffeLabWarning.
    """
    if not is_valid_index(count, 2**31):
        raise CaffeLabError(f"count must be a non-negative integer, got {count!r}. For an image, write picture=.")
    probe = Probe(net, find_prediction_value(get_graph(net)), sample)
    probe.run(probe.preprocess(picture))
    warn_if_untrained(net)
    return rank_predictions(net, compute_probabilities(probe), count)


def compare_pictures(
    net: Net, layer: LayerReference, first: ImageSource | None, second: ImageSource | None, sample: int = 0
) -> ImageComparison:
    """Run two images through a copy of the net.

    Args:
        net: The net.
        layer: The layer whose maps are compared.
        first: An image, or None for the net's current input.
        second: Another image, or None.
        sample: The batch index that the images replace.

    Returns:
        Both `pictures`, their `maps` and `probabilities`, and the `most_different` channels.
    """
    value, prediction = resolve_value(net, layer), find_prediction_value(get_graph(net))
    results = []
    for image in (first, second):
        probe = Probe(net, max(value, prediction, key=lambda value: value.index), sample)
        probe.run(probe.preprocess(image))
        maps = probe.get_data(resolve_value(probe.net, value))[0]
        probe.goal = resolve_value(probe.net, prediction)
        results.append((convert_to_image(net, probe.get_data(probe.source)[0]), maps, compute_probabilities(probe)))
    return ImageComparison(*map(np.stack, zip(*results)))
