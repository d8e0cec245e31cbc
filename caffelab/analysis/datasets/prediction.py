"""A net's class probabilities for each image of a dataset."""

import warnings
from concurrent.futures import Executor
from functools import partial

import numpy as np
from scipy.special import expit

from ...arrays import Array
from ...errors import CaffeLabWarning
from ...formats.image_dataset import DatasetSource, ImageDataset
from ...net.net import Net
from ..features.maps import compute_probabilities
from ..features.probe import Job, Probe
from ..features.scanning import Scan, run_with_progress
from ..features.scores import compute_softmax, has_logits, trace_normalization
from ..features.targets import (
    compute_channel_means,
    count_classes,
    find_detection_value,
    find_prediction_value,
    get_graph,
)
from .class_matching import ClassMap, match_classes
from .evaluation import DatasetPredictions
from .extraction import iterate_rows


def predict_dataset(
    net: Net,
    dataset: DatasetSource,
    class_map: ClassMap | None = None,
    executor: Executor | None = None,
    progress: bool = True,
) -> DatasetPredictions:
    """Classify each image, and evaluate the predictions if the dataset has labels.

    Args:
        net: The net, which needs `preprocessing`. It is not modified.
        dataset: An ImageDataset, or its source.
        class_map: The net's label or class index for those of the dataset's classes whose names do not match.
        executor: A `concurrent.futures` executor, such as Dask's `client.get_executor()`, whose workers read the files.
        progress: Whether to show a progress bar.

    Returns:
        The `probabilities` and `paths` of the images, in the dataset's order, with their `accuracy`, `confusion`
        and `mistakes`, and the `unreadable` files.
    """
    dataset = ImageDataset(dataset)
    result = run_with_progress(start_prediction(net, dataset, class_map, executor), len(dataset), progress)
    if result.match.mismatch:
        warnings.warn(result.match.mismatch, CaffeLabWarning, stacklevel=2)
    return result


def start_prediction(
    net: Net, dataset: ImageDataset, class_map: ClassMap | None = None, executor: Executor | None = None
) -> Job[DatasetPredictions]:
    """Check the arguments, and return the job that computes `predict_dataset` on the net as it is now."""
    scan = Scan(net, find_prediction_value(get_graph(net)), executor)
    count, labels = count_classes(net), None if net.labels is None else list(map(str, net.labels))
    is_binary = count == 1 and len(dataset.classes) == 2 and not dataset.is_multi_label
    if is_binary:  # The one output is the probability of the second class, or of the one that its label names.
        others = [name for name in dataset.classes if labels and name.casefold() != labels[0].casefold()]
        count, labels = 2, [*others, *labels] if labels and len(others) == 1 else None
    match = match_classes(dataset.classes, labels, count, class_map)
    classes = [labels[index] if labels and index < len(labels) else f"class {index}" for index in range(count)]
    if labels is None:
        for name, index in zip(dataset.classes, match.indices):
            if index >= 0:
                classes[index] = name
    reduce = partial(_compute_probabilities, _choose_normalization(net, dataset.is_multi_label), is_binary)
    return (
        (fraction, DatasetPredictions(rows, classes, match, scan.net))
        for fraction, rows in iterate_rows(scan, dataset, reduce)
    )


def _choose_normalization(net: Net, is_multi_label: bool) -> str:
    """Return what turns the prediction into probabilities: "softmax", "sigmoid", "boxes" or ""."""
    value = find_prediction_value(net.graph)
    if find_detection_value(net.graph):
        return "boxes"
    if loss := next(filter(None, (node.layer.loss_normalization for node in value.consumers)), None):
        return loss
    if (is_multi_label or count_classes(net) == 1) and not trace_normalization(net, value):
        return "sigmoid"
    return "softmax" if has_logits(net) else ""


def _compute_probabilities(normalization: str, is_binary: bool, probe: Probe, rows: list[int]) -> Array:
    if normalization == "boxes":  # A detector runs one image at a time.
        return compute_probabilities(probe)[None]
    values = probe.get_data(probe.goal)[rows]
    normalize = {"softmax": compute_softmax, "sigmoid": expit}.get(normalization, np.asarray)
    probabilities = compute_channel_means(normalize(values))
    return np.hstack([1 - probabilities, probabilities]) if is_binary else probabilities
