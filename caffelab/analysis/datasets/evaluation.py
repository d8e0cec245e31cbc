"""Predictions for a dataset, with their metrics and mistakes."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from ...arrays import Array
from ...net.net import Net
from .class_matching import NO_MATCH, ClassMatch
from .extraction import Features

THRESHOLD = 0.5  # the probability above which a multi-label prediction includes a class


class Mistake(NamedTuple):
    """For a multi-label dataset, `label` and `predicted` list the classes, separated by semicolons."""

    path: str
    label: str
    predicted: str
    confidence: float  # the probability of the wrong answer
    row: int  # of the predictions' arrays


class DatasetPredictions:
    """The result of `predict_dataset`. Its arrays have a row for each image that was read, and use the net's classes.

    The metrics count the images whose class matches one of the net's. They are NaN if there is none.
    """

    def __init__(self, rows: Features, classes: list[str], match: ClassMatch, net: Net) -> None:
        self.rows, self.classes, self.match, self.net = rows, classes, match, net
        self.dataset, self.probabilities, self.unreadable = rows.dataset, rows.values, rows.unreadable
        self.is_multi_label = rows.dataset.is_multi_label

    @property
    def paths(self) -> list[str]:
        return self.rows.paths

    @property
    def notes(self) -> list[str]:
        """What was assumed to match the classes, and which have no match."""
        return [note for note in (self.match.assumption, self.match.mismatch) if note]

    @cached_property
    def predicted(self) -> Array:
        """The most probable class, or for a multi-label dataset, whether each class is above `THRESHOLD`."""
        return self.probabilities > THRESHOLD if self.is_multi_label else self.probabilities.argmax(axis=1)

    @cached_property
    def labels(self) -> Array:
        """The true classes, in the form of `predicted`. It is -1 for an image whose class is absent or unmatched."""
        if not self.is_multi_label:
            return np.append(self.match.indices, NO_MATCH)[self.rows.labels]
        labels = np.zeros(self.probabilities.shape, bool)
        for column, index in zip(self.rows.labels.T, self.match.indices):
            if index != NO_MATCH:
                labels[:, index] |= column
        return labels

    @cached_property
    def scored_classes(self) -> Array:
        """The indices of the net's classes that the dataset has."""
        return np.setdiff1d(self.match.indices, [NO_MATCH])

    @cached_property
    def is_scored(self) -> Array:
        """Whether each image counts in the metrics."""
        return np.full(len(self.labels), len(self.scored_classes) > 0) if self.is_multi_label else self.labels >= 0

    @cached_property
    def is_mistake(self) -> Array:
        """Whether each image is scored and has a wrong class. NaN probabilities are always wrong."""
        is_wrong = self.labels != self.predicted
        is_wrong = is_wrong[:, self.scored_classes].any(axis=1) if self.is_multi_label else is_wrong
        return self.is_scored & (is_wrong | np.isnan(self.confidences))

    @cached_property
    def confidences(self) -> Array:
        """The highest probability, or for a multi-label dataset, the largest error in any class's."""
        if not self.is_multi_label:
            return self.probabilities.max(axis=1)
        return abs(self.probabilities - self.labels)[:, self.scored_classes].max(axis=1, initial=0)

    @property
    def accuracy(self) -> float:
        """The fraction of images whose class is right, or for a multi-label dataset, whose classes all are."""
        return float(_divide((self.is_scored & ~self.is_mistake).sum(), self.is_scored.sum()))

    def compute_top_k_accuracy(self, k: int = 5) -> float:
        """Return the fraction of images that have a true class among the `k` most probable."""
        truth = self.labels if self.is_multi_label else self.labels[:, None] == np.arange(len(self.classes))
        best = self.probabilities.max(axis=1, where=truth, initial=-np.inf, keepdims=True)
        ranks = (~(self.probabilities < best) & ~truth).sum(axis=1)
        return float(_divide((truth.any(axis=1) & (ranks < k)).sum(), truth.any(axis=1).sum()))

    @cached_property
    def confusion(self) -> Array:
        """Image counts by true class and predicted class. For a multi-label dataset, a 2×2 matrix for each class."""
        if self.is_multi_label:
            outcomes = 2 * self.labels.astype(np.uint8) + self.predicted
            counts = np.stack([(outcomes == outcome).sum(axis=0) for outcome in range(4)], axis=1)
            return counts.reshape(-1, 2, 2) * np.isin(range(len(counts)), self.scored_classes)[:, None, None]
        counts = np.zeros((len(self.classes),) * 2, int)
        np.add.at(counts, (self.labels[self.is_scored], self.predicted[self.is_scored]), 1)
        return counts

    @property
    def precision(self) -> Array:
        """For each class, the fraction of its predictions that are right; NaN if it has none."""
        return self._compute_correct_fraction(self.predicted)

    @property
    def recall(self) -> Array:
        """For each class, the fraction of its images that are found; NaN if it has none."""
        return self._compute_correct_fraction(self.labels)

    @cached_property
    def average_precision(self) -> Array:
        """For each class, the mean of the precisions at the probabilities of its images; NaN if it has none."""
        result, labels = np.full(len(self.classes), np.nan), self.labels[self.is_scored]
        for index in self.scored_classes:
            scores = -self.probabilities[self.is_scored, index]
            positives = np.sort(scores[labels[:, index] if self.is_multi_label else labels == index])
            found, selected = (np.searchsorted(array, positives, "right") for array in (positives, np.sort(scores)))
            result[index] = _divide((found / selected).sum(), len(positives))
        return result

    @property
    def mean_average_precision(self) -> float:
        return float(_divide(np.nansum(self.average_precision), np.isfinite(self.average_precision).sum()))

    @cached_property
    def mistakes(self) -> list[Mistake]:
        """The wrong predictions, the most confident first."""
        rows = np.flatnonzero(self.is_mistake)
        return [self.describe_row(row) for row in rows[np.argsort(-self.confidences[rows], kind="stable")].tolist()]

    def describe_row(self, row: int) -> Mistake:
        """Return the path, the classes and the confidence of the image at `row`, whether or not it is a mistake."""
        index = self.rows.indices[row]
        label, predicted = self.dataset.labels[index], self.predicted[row]
        if self.is_multi_label:
            true_indices, predicted_indices = np.flatnonzero(label), np.flatnonzero(predicted)
        else:
            true_indices, predicted_indices = np.array([label] * int(label >= 0)), np.array([predicted])
        return Mistake(
            self.dataset.paths[index],
            "; ".join(self.dataset.classes[i] for i in true_indices),
            "; ".join(self.classes[i] for i in predicted_indices),
            float(self.confidences[row]),
            row,
        )

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return self.rows.__array__(dtype, copy)

    def __repr__(self) -> str:
        summary = f"{len(self.probabilities):,} images"
        if len(self.probabilities) and self.is_scored.any():
            summary += f", accuracy {self.accuracy:.1%} on {self.is_scored.sum():,}"
            summary += f", mAP {self.mean_average_precision:.3f}" if self.is_multi_label else ""
        return "\n".join([f"<DatasetPredictions: {summary}, {len(self.unreadable):,} unreadable files>", *self.notes])

    def _compute_correct_fraction(self, classes: Array) -> Array:
        if self.is_multi_label:
            is_scored = np.isin(range(len(self.classes)), self.scored_classes)
            return _divide((self.labels & self.predicted).sum(axis=0), classes.sum(axis=0) * is_scored)
        masks = (self.is_scored & ~self.is_mistake, self.is_scored)
        return _divide(*(np.bincount(classes[mask], minlength=len(self.classes)) for mask in masks))


def _divide(numerator: Any, denominator: Any) -> Array:
    """Return the quotient, which is NaN for 0 / 0."""
    with np.errstate(all="ignore"):
        return np.divide(numerator, denominator)
