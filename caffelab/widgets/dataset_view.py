"""The view of a net's predictions for a dataset: its accuracy, its confusion matrix and its mistakes."""

from concurrent.futures import Executor
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from ..analysis.datasets.class_matching import ClassMap
from ..analysis.datasets.evaluation import DatasetPredictions
from ..analysis.datasets.prediction import start_prediction
from ..analysis.features.targets import require_image_input
from ..analysis.formatting import format_count
from ..arrays import Array
from ..debugger.stepper import Stepper
from ..errors import CaffeLabError
from ..formats.image_dataset import DatasetSource, ImageDataset
from ..net.net import Net
from ..plots.annotated_image import encode_image_url
from ..plots.confusion_table import (
    ConfusionTable,
    Selection,
    build_confusion_table,
    describe_counts,
    describe_metrics,
    get_label_name,
    select_rows,
)
from ..plots.dataset_figures import PAGE_SIZE, Thumbnail, compute_opacities, draw_predictions, load_thumbnails
from ..plots.text import format_label
from ..plots.view_state import ViewState
from .feature_pane import JobPane, get_current_sample, set_images_and_run

_MAX_LISTED_ERRORS = 200
_REDRAW_GROWTH = 1.2  # During a scan, metrics are recomputed when the image count has grown by this factor.
_STALE_NOTE = "Out of date: the net has changed since this scan. Scan again."


class _Page(NamedTuple):
    """What is displayed, and what it was computed from."""

    result: DatasetPredictions
    arguments: tuple[Selection, int]
    table: ConfusionTable
    thumbnails: list[Thumbnail]
    view_state: ViewState


class DatasetView(JobPane):
    """Shows the accuracy, the confusion matrix and the mistakes of `net`, a Net or a Stepper.

    `dataset` starts a scan, which runs on `executor` if one is given. The attribute `result` is what
    `predict_dataset` returns.
    """

    bundle_name = "dataset"

    def __init__(
        self, net: Net | Stepper, dataset: DatasetSource | None = None, executor: Executor | None = None
    ) -> None:
        super().__init__(net)
        require_image_input(self.stepper.net)
        self.executor = executor
        self._dataset: ImageDataset | None = None
        self._class_map: ClassMap | None = None
        self._page: _Page | None = None
        self._selection, self._page_index = Selection(), 0
        self._scanned_state: tuple[object, object] = (None, None)
        self._opened: tuple[str, object] = ("", None)  # the path, and the input tensor that it became
        self._update_view_state()
        if dataset is not None:
            self.scan(dataset)

    def scan(self, dataset: DatasetSource, class_map: ClassMap | None = None) -> None:
        """Start classifying `dataset`, with `predict_dataset`'s `class_map`. `finish()` waits for the result."""
        dataset = ImageDataset(dataset)
        self._start_job(start_prediction(self.stepper.net, dataset, class_map, self.executor))
        self._dataset, self._class_map, self._scanned_state = dataset, class_map, self._get_net_state()
        self._page, self._selection, self._page_index = None, Selection(), 0
        self._update_view_state()

    def select(self, label: str | None = None, predicted: str | None = None) -> None:
        """Finish the scan, and show the images of the class `label` in the column `predicted`, or else the mistakes."""
        self.finish()
        result = self._require_page().result
        labels = {name: index for index, name in enumerate(result.dataset.classes)}
        if label is not None and label not in labels:
            raise CaffeLabError(f"label must be one of the dataset's classes, {list(labels)!r:.200}, got {label!r}.")
        row = None if label is None else labels[label]
        columns = {name: column for column, name in build_confusion_table(result, row).columns.items()}
        if predicted is not None and (label is None or predicted not in columns):
            raise CaffeLabError(f"predicted needs a label, and must be one of {list(columns)}, got {predicted!r}.")
        self.handle_filter(row, None if predicted is None else columns[predicted])

    def open_image(self, path: str) -> None:
        """Write the image at `path` to the net's input, and run the net."""
        set_images_and_run(self.stepper, [(get_current_sample(self.stepper), path)])
        self._opened = (path, self._get_input_tensor())
        self._update_view_state()

    def refresh(self) -> None:
        self._update_view_state()

    def collect_arrays(self) -> dict[str, Array]:
        result = self._require_page().result
        arrays = {name: np.asarray(getattr(result, name)) for name in ("paths", "classes", "labels", "predicted")}
        return arrays | {"probabilities": result.probabilities, "confusion": result.confusion}

    def plot_view_state(self) -> Figure:
        page = self._require_page()
        return draw_predictions(
            page.result, page.table, page.thumbnails, page.view_state["title"], self.view_state["notes"]
        )

    def handle_scan(self, source: str) -> None:
        """Scan the path `source`. If it is empty or unchanged, a dataset that came from Python is scanned again."""
        source, dataset = source.strip().strip("\"'"), self._dataset
        is_same = dataset is not None and source == dataset.source
        self.scan(
            dataset if dataset is not None and is_same and not source else source, self._class_map if is_same else None
        )

    def handle_filter(self, label: int | None = None, column: int | None = None) -> None:
        self._selection, self._page_index = Selection(label, column), 0
        self._update_view_state()

    def handle_page(self, index: int) -> None:
        self._page_index = index
        self._update_view_state()

    def handle_open(self, path: str) -> None:
        self.open_image(path)

    def _update_view_state(self) -> None:
        dataset, result = self._dataset, self.result
        source = dataset.source if dataset else ""
        arguments = (repr(source) if source else "dataset") + f", {self._class_map!r}" * bool(self._class_map)
        view_state: ViewState = {"source": source, "code": f"caffe.predict_dataset(net, {arguments})"}
        view_state["placeholder"] = (
            f"{format_count(len(dataset), 'image')} from Python" if dataset and not source else ""
        )
        if result and len(result.probabilities):
            page = self._page
            if page and self._job and len(result.probabilities) < _REDRAW_GROWTH * len(page.result.probabilities):
                result = page.result
            if not page or (page.result, page.arguments) != (result, (self._selection, self._page_index)):
                page = self._page = self._build_page(result)
            settings, params = self._get_net_state()
            is_stale = settings != self._scanned_state[0] or params is not self._scanned_state[1]
            progress = self.describe_progress()
            view_state |= page.view_state | {
                "is_stale": is_stale,
                "notes": [*[_STALE_NOTE] * is_stale, *[f"{progress.capitalize()}."] * bool(progress), *result.notes],
                "opened": self._opened[0] if self._opened[1] is self._get_input_tensor() else "",
            }
        if result:
            reasons = islice(result.unreadable.values(), _MAX_LISTED_ERRORS)
            view_state["unreadable"] = [format_label(reason, 300) for reason in reasons]
            view_state["unreadable_count"] = format_count(len(result.unreadable), "unreadable file")
        self.view_state = view_state

    def _build_page(self, result: DatasetPredictions) -> _Page:
        selection = self._selection
        table = build_confusion_table(result)
        if self._page and (selection.column is not None or selection.label in self._page.table.rows):
            table = self._page.table if self._page.result is result else table  # A click does not move the rows.
        if selection.label is not None and selection.label not in table.rows:
            table = build_confusion_table(result, selection.label)
        rows, title = select_rows(result, table, selection)
        page_count = max(-(-len(rows) // PAGE_SIZE), 1)
        self._page_index = index = min(max(self._page_index, 0), page_count - 1)
        start = index * PAGE_SIZE
        thumbnails = load_thumbnails(result, rows[start : start + PAGE_SIZE].tolist())
        view_state = {
            "metrics": describe_metrics(result),
            "counts": describe_counts(result),
            "table": _format_table(table, result.is_multi_label),
            "classes": _list_classes(result),
            "selection": selection._asdict(),
            "title": title,
            "page": {
                "index": index,
                "count": page_count,
                "text": f"{start + 1}–{start + len(thumbnails)} of {len(rows):,}",
            },
            "images": list(map(_format_thumbnail, thumbnails)),
        }
        return _Page(result, (selection, index), table, thumbnails, view_state)

    def _get_net_state(self) -> tuple[object, object]:
        """Return what the predictions depend on: the part that is compared by value, and by identity."""
        net = self.stepper.net
        view, labels = net.runtime.view, None if net.labels is None else list(net.labels)
        pins = [patch for patches in view.patches.values() for patch in patches if patch.pinned]
        return (view.graph, net.preprocessing, labels, pins), view.params

    def _get_input_tensor(self) -> object:
        return self.stepper.net.runtime.view.data[require_image_input(self.stepper.net)]

    def _require_page(self) -> _Page:
        if self._page is None:
            raise CaffeLabError("No image has been classified yet. Call scan(dataset).")
        return self._page


def _format_table(table: ConfusionTable, is_multi_label: bool) -> ViewState:
    opacities, fractions = compute_opacities(table), table.fractions
    rows = [
        {
            "label": label,
            "name": format_label(name, 60),
            "entries": [
                {
                    "text": f"{count}"
                    if count < 1000
                    else f"{count / 1000:.2g}k"
                    if count < 99500
                    else f"{count // 1000}k",
                    "title": f"{name} → {column}: {format_count(count, 'image')}, {fractions[i, j]:.0%} of the row",
                    "opacity": round(float(opacities[i, j]), 3),
                    "correctness": int(table.correctness[i, j]),
                }
                if count
                else None
                for j, (column, count) in enumerate(zip(table.columns.values(), table.counts[i].tolist()))
            ],
        }
        for i, (label, name) in enumerate(table.rows.items())
    ]
    return {
        "rows": rows,
        "columns": [(column, format_label(name, 60)) for column, name in table.columns.items()],
        "is_rotated": max(map(len, table.columns.values())) * len(table.columns) > 26,
        "heading": "Labels by outcome" if is_multi_label else "True class ↓, predicted →",
        "caption": table.caption,
    }


def _list_classes(result: DatasetPredictions) -> list[tuple[int, str]]:
    """Return the dataset's classes with their recall or average precision, the worst first."""
    scores = np.append(result.average_precision if result.is_multi_label else result.recall, np.nan)[
        result.match.indices
    ]
    template = ": AP {:.2f}" if result.is_multi_label else ": {:.0%} right"
    return [
        (
            label,
            format_label(get_label_name(result, label), 40) + template.format(scores[label]) * bool(scores[label] >= 0),
        )
        for label in np.argsort(scores, kind="stable").tolist()
    ]


def _format_thumbnail(thumbnail: Thumbnail) -> ViewState:
    fields = thumbnail._asdict() | {"name": format_label(Path(thumbnail.path).name, 60)}
    return fields | {"pixels": encode_image_url(thumbnail.pixels)}
