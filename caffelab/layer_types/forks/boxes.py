"""The base classes of detectors: ranking boxes, and non-maximum suppression."""

from collections.abc import Sequence

import numba
import numpy as np

from ...arrays import Array, Shape
from ...backends.cpu.jit import jit_with_cache
from ..base import ArrayLayer
from ..mappings import CoordinateMap


class BaseDetector(ArrayLayer):
    """Its top has a row for each box that it finds. No gradient passes."""

    family = "output"
    may_reshape = True
    runs_on_gpu = False  # Suppression is sequential.

    def has_gradient(self, bottom: int) -> bool:
        return False

    def compute_corners(self, centers: Array, sizes: Array) -> Array:
        return self.xp.concatenate([centers - sizes / 2, centers + sizes / 2], axis=-1)

    def get_inclusive_threshold(self, threshold: float) -> float:
        """Return the float just below `threshold`, for forks in which an equal overlap suppresses too."""
        return float(self.xp.nextafter(threshold, -1, dtype=self.dtype))

    def sort_by_score(self, scores: Array) -> Array:
        """Return the indices in descending order of score. The sort is stable."""
        return self.xp.argsort(-scores, stable=True)

    def suppress_overlaps(
        self,
        boxes: Array,
        threshold: float,
        max_count: int = -1,
        labels: Array | None = None,
        top_k: int = -1,
        eta: float = 1,
    ) -> Array:
        """Return the indices of up to `max_count` sorted `boxes` that remain after suppression at IoU `threshold`.

        Each label is handled separately, and only its first `top_k` boxes are candidates. -1 means no limit.
        """
        labels = self.xp.zeros(len(boxes), int) if labels is None else labels
        thresholds = self.xp.full(labels.max(initial=0) + 1, threshold, boxes.dtype)
        return _run_nms(self.xp.ascontiguousarray(boxes), labels, thresholds, eta, top_k, max_count)

    def map_coordinates(self, bottoms: list[Shape]) -> Sequence[CoordinateMap | None]:
        return [None] * len(bottoms)


class BaseDetectionOutput(BaseDetector):
    """Its top is 1×1×K×7, with rows of image, label, score, left, top, right and bottom."""

    initial_top_shape: Shape = (1, 1, 1, 7)

    def create_rows(self, image: int, labels: Array, scores: Array, boxes: Array) -> Array:
        rows = self.xp.empty((len(boxes), 7), boxes.dtype)
        rows[:, 0], rows[:, 1], rows[:, 2], rows[:, 3:] = image, labels, scores, boxes
        return rows

    def assemble_top(self, batch: int, rows: list[Array]) -> list[Array]:
        """With no box at all, each image gets one row of -1."""
        if any(map(len, rows)):
            return [self.xp.concatenate(rows)[None, None]]
        return [self.xp.column_stack([self.xp.arange(batch), self.xp.full((batch, 6), -1)])[None, None]]

    def get_detection_class_count(self) -> int:
        return self.param.num_classes

    def describe(self, bottoms: list[Shape]) -> str:
        return f"{self.param.num_classes} classes"


@jit_with_cache(numba.njit, nogil=True, error_model="numpy")
def _run_nms(boxes: Array, labels: Array, thresholds: Array, eta: float, top_k: int, max_count: int) -> Array:
    selected, count = np.empty(len(boxes), np.int64), 0
    candidate_counts, last = np.zeros(len(thresholds), np.int64), np.full(len(thresholds), -1)
    previous = np.empty(len(boxes), np.int64)  # for each selected box, the previous one with its label
    for index in range(len(boxes)):
        if count == max_count:
            break
        label = labels[index]
        if candidate_counts[label] == top_k:
            continue
        candidate_counts[label] += 1
        other = last[label]
        while other >= 0 and not _compute_iou(boxes, index, other) > thresholds[label]:
            other = previous[other]
        if other < 0:
            selected[count], previous[index], last[label] = index, last[label], index
            count += 1
            if thresholds[label] > 0.5:
                thresholds[label] *= eta
    return selected[:count]


@numba.njit(inline="always")
def _compute_iou(boxes: Array, a: int, b: int) -> float:
    """Return the intersection over union of the boxes with indices `a` and `b`."""
    width = min(boxes[a, 2], boxes[b, 2]) - max(boxes[a, 0], boxes[b, 0])
    height = min(boxes[a, 3], boxes[b, 3]) - max(boxes[a, 1], boxes[b, 1])
    if not (width > 0 and height > 0):
        return 0.0
    first = (boxes[a, 2] - boxes[a, 0]) * (boxes[a, 3] - boxes[a, 1])
    second = (boxes[b, 2] - boxes[b, 0]) * (boxes[b, 3] - boxes[b, 1])
    return width * height / (first + second - width * height)
