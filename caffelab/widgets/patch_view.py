"""The view of the image patches with the highest activations of the cursor's channel."""

import copy
from concurrent.futures import Executor
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from ..analysis.features.patches import Patches, iterate_scan
from ..analysis.features.targets import require_image_input
from ..analysis.formatting import format_count, format_number
from ..arrays import Array
from ..debugger.stepper import Stepper
from ..errors import CaffeLabError
from ..formats.directories import FileCollection
from ..formats.files import FilePath
from ..net.net import Net
from ..plots.annotated_image import AnnotatedImage, LabeledBox
from ..plots.panels import Panel, plot_panels
from ..plots.text import format_label
from ..plots.view_state import ViewState
from .feature_pane import ChangeDetector, JobPane

_PATCH_COUNT, _MAX_LISTED_ERRORS = 9, 200


class PatchView(JobPane):
    """Shows the top patches of the selected layer. One scan covers all its channels.

    `net` is a Net or a Stepper. `directory` starts a scan, which runs on `executor` if one is given. The attribute
    `result` is what `top_patches` returns.
    """

    bundle_name = "patches"

    def __init__(self, net: Net | Stepper, directory: FilePath | None = None, executor: Executor | None = None) -> None:
        super().__init__(net)
        require_image_input(self.stepper.net)
        self.executor, self._directory = executor, ""
        self._change_detector, self._scanned_layer = ChangeDetector(), -1
        self._patch_images: list[AnnotatedImage] = []
        self._patch_cache: tuple[object, list[ViewState]] = (None, [])
        self._update_view_state()
        if directory is not None:
            self.scan(directory)

    def scan(self, directory: FilePath) -> None:
        """Start scanning the images in `directory` for the selected layer. `finish()` waits for the result."""
        net, files = self.stepper.net, FileCollection(directory)
        self.stepper.sync_with_net()
        self._change_detector.has_changed(net, include_inputs=False)
        self._directory, self._scanned_layer = str(directory), self.stepper.cursor.layer
        self._start_job(iterate_scan(copy.copy(net), self.stepper.cursor.layer, files, _PATCH_COUNT, self.executor))
        self._update_view_state()

    def refresh(self) -> None:
        """Discard the scan if the layers, the weights or the preprocessing have changed since it started."""
        if self._change_detector.has_changed(self.stepper.net, include_inputs=False):
            self._start_job(None)
            self._patch_cache = (None, [])
        self._update_view_state()

    def collect_arrays(self) -> dict[str, Array]:
        """Return the scan's `values`, `cells` and `paths`."""
        result = self._require_result()
        return {"values": result.values, "cells": result.cells, "paths": result.paths.astype(str)}

    def plot_view_state(self) -> Figure:
        self._require_result()
        view_state = self.view_state
        titles = [f"{patch['value']}  {format_label(patch['name'], 26)}" for patch in view_state["patches"]]
        if not titles:
            raise CaffeLabError("The scan has found no readable image. Scan a directory that contains images.")
        title = f"{view_state['scanned']}, channel {view_state['channel']}: {view_state['summary']}"
        return plot_panels(list(map(Panel, titles, self._patch_images)), title)

    def _update_view_state(self) -> None:
        result: Patches | None = self.result
        name = self.stepper.graph.nodes[self.stepper.cursor.layer].name
        view_state: ViewState = {"directory": self._directory, "layer": format_label(name, 30)}
        view_state["code"] = (
            f"caffe.top_patches(net, {result.layer if result else name!r}, {self._directory or 'directory'!r})"
        )
        view_state["is_stale"] = bool(self._directory) and not result and not self._job  # The scan was discarded.
        if result:
            unreadable = result.unreadable
            view_state |= {
                "scanned": format_label(result.layer, 30),
                "is_stale": self._scanned_layer != self.stepper.cursor.layer,
                "summary": format_count(result.scanned, "picture")
                + (f", {status}" if (status := self.describe_progress()) else ""),
                "channel": self._get_channel(),
                "channels": len(result.values),
                "patches": self._render_patches(result),
                "unreadable": [format_label(reason, 300) for reason in list(unreadable.values())[:_MAX_LISTED_ERRORS]],
                "unreadable_count": format_count(len(unreadable), "unreadable file"),
            }
        self.view_state = view_state

    def handle_scan(self, directory: str) -> None:
        self.scan(directory.strip().strip("\"'"))

    def _get_channel(self) -> int:
        return min(self.stepper.cursor.channel, len(self.result.values) - 1)

    def _render_patches(self, result: Patches) -> list[ViewState]:
        channel = self._get_channel()
        paths, values = result.paths[channel].tolist(), result.values[channel].tolist()
        if self._patch_cache[0] != (
            key := (result.layer, channel, paths, values)
        ):  # They rarely change late in a scan.
            images = self._patch_images = list(map(AnnotatedImage, result.pictures(channel)))
            for image, peak in zip(images, result.get_peaks(channel)):
                centre, half = np.add(peak, 0.5)[::-1], max(image.pixels.shape) / 24
                image.boxes += [LabeledBox("", "#f0e442", (*(centre - half), *(centre + half)))] * (half > 2)
            names = [{"path": path, "name": format_label(Path(path).name, 60)} for path in paths]
            self._patch_cache = (
                key,
                [p.to_view_state() | n | {"value": format_number(v)} for p, n, v in zip(images, names, values)],
            )
        return self._patch_cache[1]

    def _require_result(self) -> Patches:
        if self.result is None:
            raise CaffeLabError("No directory has been scanned with the net as it is now. Call scan(directory).")
        return self.result
