"""The predictions of detection and segmentation nets."""

import numpy as np

from ...arrays import Array
from ...errors import CaffeLabError
from ...formats.images.decoding import ImageSource
from ...graph.node import Value
from ...net.net import Net
from .alignment import compute_grids
from .probe import Probe, copy_with_picture
from .scores import trace_normalization
from .targets import find_detection_value, find_prediction_value, get_graph, require_image_input
from .untrained import warn_if_untrained

DEFAULT_THRESHOLD = 0.5


def find_segmentation_value(net: Net) -> Value | None:
    """Return the net's prediction if it consists of class maps that are aligned with the input image."""
    value, grids = find_prediction_value(net.runtime.graph), compute_grids(net)
    is_segmentation = (
        not find_detection_value(net.runtime.graph)
        and value in grids
        and min(grids[value].size) > 1
        and value.producer.bottoms
    )
    return value if is_segmentation else None


def detections(
    net: Net, threshold: float = DEFAULT_THRESHOLD, sample: int = 0, *, picture: ImageSource | None = None
) -> Array:
    """Return a detector's boxes for one sample.

    Args:
        net: A net with a DetectionOutput or YoloDetectionOutput layer. It is not modified.
        threshold: The minimum score.
        sample: The batch index.
        picture: An image to use instead of the sample.

    Returns:
        A row for each box, by descending score: class, score, left, top, right and bottom, in input pixels.
    """
    net = copy_with_picture(net, picture, sample)
    if not (value := find_detection_value(get_graph(net))):
        raise CaffeLabError("The net has no DetectionOutput layer, so it gives no boxes.")
    require_image_input(net)
    probe = Probe(net, value, sample)
    probe.run()
    warn_if_untrained(net)
    rows = probe.get_detections()
    rows = rows[rows[:, 1] >= threshold]
    height, width = probe.x.shape[1:]
    return rows[np.argsort(-rows[:, 1], kind="stable")] * (1, 1, width, height, width, height)


def segmentation(net: Net, sample: int = 0, *, picture: ImageSource | None = None) -> Array:
    """Return the predicted class of each pixel of one sample.

    Args:
        net: A net whose output is a map for each class. A single map gives class 1 where its probability exceeds 0.5.
        sample: The batch index.
        picture: An image to use instead of the sample.

    Returns:
        An integer array of the input's height and width.
    """
    net = copy_with_picture(net, picture, sample)
    require_image_input(net)
    if not (value := find_segmentation_value(net)):
        raise CaffeLabError("The net's output is not a map for each class, so it gives no mask.")
    probe = Probe(net, value, sample)
    probe.run()
    warn_if_untrained(net)
    maps = probe.get_data(probe.goal)[0]
    threshold = (
        0.5 if any(node.layer.score_normalization == "sigmoid" for node in trace_normalization(net, value)) else 0
    )
    classes = maps.argmax(axis=0) if len(maps) > 1 else (maps[0] > threshold).astype(int)
    return compute_grids(net)[value].resample_nearest(classes, probe.x.shape[1:])
