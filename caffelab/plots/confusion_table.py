"""The part of a confusion matrix that is displayed, and the images behind each of its entries."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..analysis.datasets.class_matching import NO_MATCH
from ..analysis.datasets.evaluation import DatasetPredictions
from ..analysis.formatting import format_count
from ..arrays import Array
from .annotated_image import format_class_name

OTHER = -1  # the column of the predictions that have none of their own
OUTCOMES = ("found", "missed", "false")  # the columns for a multi-label dataset
_MAX_CLASS_COUNT = 12


class Selection(NamedTuple):
    label: int | None = None  # a class of the dataset, or -1 for the unlabeled images
    column: int | None = None  # a class of the net or OTHER; for a multi-label dataset, an index of OUTCOMES


@dataclass(frozen=True)
class ConfusionTable:
    """Its rows are classes of the dataset. With many classes, it has those that are confused most."""

    rows: dict[int, str]  # names, by `Selection.label`
    columns: dict[int, str]  # names, by `Selection.column`
    counts: Array
    correctness: Array  # for each entry: 1 if its images are right, -1 if they are wrong, and 0 if they are not scored
    caption: str

    @property
    def fractions(self) -> Array:
        return self.counts / np.maximum(self.counts.sum(axis=1, keepdims=True), 1)


def build_confusion_table(
    result: DatasetPredictions, first_label: int | None = None, max_count: int = _MAX_CLASS_COUNT
) -> ConfusionTable:
    """Return a table of at most `max_count` classes, which include `first_label`."""
    if result.is_multi_label:
        return _build_outcome_table(result, first_label, max_count)
    pairs = Counter(zip(result.rows.labels.tolist(), result.predicted.tolist()))
    targets = [*result.match.indices.tolist(), NO_MATCH]  # The last is for the label -1.
    labels_by_target = {target: label for label, target in enumerate(targets) if target != NO_MATCH}
    # The most frequent confusions come first, each with both of its classes.
    ranked = sorted(pairs, key=lambda pair: (pair[0] != first_label, targets[pair[0]] == pair[1], -pairs[pair], pair))
    present = {label for label, _ in pairs}
    candidates = [label for pair in ranked for label in (pair[0], labels_by_target.get(pair[1])) if label in present]
    rows = list(dict.fromkeys(label for label in candidates if label is not None))
    is_complete = len(rows) <= max_count
    rows = sorted(rows) if is_complete else rows[: max_count - 2]
    columns = dict.fromkeys(targets[label] for label in rows if targets[label] != NO_MATCH)
    for label, predicted in ranked:
        if label in rows and len(columns) < max_count:
            columns[predicted] = None
    shown = Counter[tuple[int, int]]()
    for (label, predicted), count in pairs.items():
        if label in rows:
            shown[label, predicted if predicted in columns else OTHER] += count
    names = {column: format_class_name(result.classes[column]) for column in columns}
    names |= {OTHER: "others"} if any(column == OTHER for _, column in shown) else {}
    return ConfusionTable(
        {label: get_label_name(result, label) for label in rows},
        names,
        np.array([[shown[label, column] for column in names] for label in rows]),
        np.array(
            [[(targets[label] != NO_MATCH) * (1 if targets[label] == c else -1) for c in names] for label in rows]
        ),
        "" if is_complete else f"The {len(rows)} most confused of {len(present):,} classes",
    )


def select_rows(result: DatasetPredictions, table: ConfusionTable, selection: Selection) -> tuple[Array, str]:
    """Return the rows of the images of `selection`, the most confident first, and their title."""
    label, column = selection
    name, keys = "" if label is None else get_label_name(result, label), result.confidences
    if label is None:
        is_scored = result.is_scored.any()
        mask, title = result.is_mistake | ~is_scored, "Most confident " + ("mistakes" if is_scored else "predictions")
    elif result.is_multi_label:
        outcomes, target = _get_outcomes(result, label), result.match.indices[label]
        mask = outcomes[1] | outcomes[2] if column is None else outcomes[column]
        title = f"{name}: {'mistakes' if column is None else OUTCOMES[column]}"
        keys = keys if target == NO_MATCH else abs(result.probabilities[:, target] - 0.5)
    elif column is None:
        mask, title = result.rows.labels == label, name
        keys = keys + result.is_mistake * (np.ptp(np.nan_to_num(keys)) + 1)  # The mistakes come first.
    else:
        is_listed = np.isin(result.predicted, list(table.columns))
        mask = (result.rows.labels == label) & (~is_listed if column == OTHER else result.predicted == column)
        title = f"{name} → {'others' if column == OTHER else format_class_name(result.classes[column])}"
    rows = np.flatnonzero(mask)
    return rows[np.argsort(-keys[rows], kind="stable")], title


def get_label_name(result: DatasetPredictions, label: int) -> str:
    """Return the name of a class of the dataset. A number or an ID is shown as the net's label."""
    if label < 0:
        return "unlabeled"
    target = result.match.indices[label]
    is_coded = result.match.assumption and target != NO_MATCH
    return format_class_name(result.classes[target]) if is_coded else result.dataset.classes[label]


def describe_metrics(result: DatasetPredictions) -> list[tuple[str, str]]:
    """Return the headline figures, each as a value and its name."""
    if not result.is_scored.any():
        return []
    if result.is_multi_label:
        (_, false), (missed, found) = result.confusion.sum(axis=0)
        return [
            (f"{result.mean_average_precision:.3f}", "mean average precision"),
            (f"{2 * found / max(2 * found + false + missed, 1):.3f}", "micro F1"),
            (f"{result.accuracy:.1%}", "entirely right"),
        ]
    metrics = [(f"{result.accuracy:.1%}", "accuracy")]
    if len(result.classes) > _MAX_CLASS_COUNT:
        metrics.append((f"{result.compute_top_k_accuracy(5):.1%}", "top-5"))
    if abs((balanced := np.nanmean(result.recall)) - result.accuracy) > 0.02:
        metrics.append((f"{balanced:.1%}", "mean over classes"))
    return metrics


def describe_counts(result: DatasetPredictions) -> str:
    count, scored_count = len(result.probabilities), int(result.is_scored.sum())
    if not scored_count:
        return format_count(count, "image") + ", with no labels" * (not result.dataset.classes)
    unscored = f", {count - scored_count:,} more not scored" * (count > scored_count)
    return f"{format_count(int(result.is_mistake.sum()), 'mistake')} in {format_count(scored_count, 'image')}{unscored}"


def _get_outcomes(result: DatasetPredictions, label: int) -> list[Array]:
    """Return a mask of the images for each of OUTCOMES. All are empty for a class without a match."""
    target = result.match.indices[label]
    truth, predicted = (array[:, target] & (target != NO_MATCH) for array in (result.labels, result.predicted))
    return [truth & predicted, truth & ~predicted, ~truth & predicted]


def _build_outcome_table(result: DatasetPredictions, first_label: int | None, max_count: int) -> ConfusionTable:
    indices = result.match.indices
    counts = result.confusion.reshape(-1, 4)[indices][:, [3, 2, 1]] * (indices != NO_MATCH)[:, None]
    rows = sorted(range(len(indices)), key=lambda label: (label != first_label, -counts[label, 1:].sum()))[:max_count]
    rows = sorted(rows) if (is_complete := len(rows) == len(indices)) else rows
    return ConfusionTable(
        {label: get_label_name(result, label) for label in rows},
        dict(enumerate(OUTCOMES)),
        counts[rows],
        np.outer(indices[rows] != NO_MATCH, [1, -1, -1]),
        "" if is_complete else f"The {len(rows)} of {len(indices):,} classes with the most mistakes",
    )
