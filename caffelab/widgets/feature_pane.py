"""What the feature views share: export, long-running jobs, change detection, and the net's input image."""

import io
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
import traitlets
from matplotlib.figure import Figure
from PIL import Image

from ..analysis.features.probe import Job
from ..analysis.features.targets import convert_to_image, find_image_input, find_main_input
from ..arrays import Array
from ..debugger.stepper import Stepper
from ..editing.inputs import is_channels_last_input
from ..errors import CaffeLabError
from ..formats.files import FilePath, expand_path, write_file
from ..formats.images.decoding import ImageSource
from ..net.net import Net
from ..plots.figures import render_figure, render_png
from ..plots.static_preview import StaticPreview
from ..plots.text import encode_data_url
from .pane import REFRESH
from .stepper_pane import StepperPane

_EXPORT_FORMATS = ("png", "pdf", "svg", "npz")
_SLICE_SECONDS = 0.15  # between updates of the view, and checks for Stop


class FeaturePane(StepperPane):
    """A view that can be exported as arrays or as a figure.

    Both come from what `refresh` last computed for the screen. So does the static preview.
    """

    def arrays(self) -> dict[str, Array]:
        """Return the displayed arrays, by name. A running job is finished first."""
        self._prepare_export()
        return self._collect_marked_arrays()

    def figure(self, **options: Any) -> Figure:
        """Return the view as a matplotlib figure. A running job is finished first."""
        self._prepare_export()
        return self.plot_view_state(**options)

    def export(self, path: FilePath) -> None:
        """Write the view to `path`: the figure for .png, .pdf or .svg, or the arrays for .npz."""
        _check_export_format(file_format := (path := expand_path(path)).suffix.lower().removeprefix("."))
        self._prepare_export()
        write_file(path, self.handle_export(file_format)["content"])

    def collect_arrays(self) -> dict[str, Array]:
        """Return the arrays behind the current `view_state`, without changing it."""
        raise NotImplementedError

    def plot_view_state(self) -> Figure:
        """Return a figure of the current `view_state`, without changing it."""
        raise NotImplementedError

    def render_static_preview(self) -> StaticPreview:
        try:
            if not self.is_visible or not self.view_state:
                self.refresh()
            return {} if self.has_refresh_failed else {"image/png": render_png(self.plot_view_state())}
        except CaffeLabError:  # There is nothing to show yet.
            return {}

    def handle_export(self, file_format: str, **options: Any) -> dict[str, bytes]:
        """Return a file of what is displayed. A running job continues afterwards, so the user can still stop it."""
        _check_export_format(file_format)
        if self.has_refresh_failed:
            raise CaffeLabError("The view is out of date after its error, so there is nothing to export.")
        if file_format != "npz":
            return {"content": render_figure(self.plot_view_state(**options), file_format)}
        np.savez(file := io.BytesIO(), **self._collect_marked_arrays())  # type: ignore[arg-type]
        return {"content": file.getvalue()}

    def _prepare_export(self) -> None:
        """Update the view, which may be hidden, or behind a change that the current notebook cell has made."""
        self.stepper.sync_with_net()
        self.refresh()
        self.clear_error(REFRESH)

    def _collect_marked_arrays(self) -> dict[str, Array]:
        return self.collect_arrays()

    def handle_select(self, **cursor: Any) -> None:
        self.stepper.select(**cursor)

    def handle_channel(self, channel: int) -> None:
        """Select a channel that was typed. The cursor accepts any index, and the view clamps it."""
        previous = self.stepper.cursor.channel
        if channel < 0:
            raise CaffeLabError(f"channel must be at least 0, got {channel}.")
        self.stepper.select(channel=channel)
        if (last := self.view_state.get("channel")) is not None and last < channel:
            self.stepper.select(channel=previous)
            raise CaffeLabError(f"channel must be in [0, {last}], got {channel}.")


def _check_export_format(file_format: str) -> None:
    if file_format not in _EXPORT_FORMATS:
        raise CaffeLabError(f"The export format must be one of {', '.join(_EXPORT_FORMATS)}, got {file_format!r}.")


class JobPane(FeaturePane):
    """A view with a long-running job. The browser requests each time slice, so the kernel is free in between."""

    progress = traitlets.Float(None, allow_none=True).tag(sync=True)  # None unless a job is running

    _job: Job[Any] | None = None
    result: Any = None  # partial while the job is running
    completed_fraction = 0.0  # of the job, as of `result`

    def stop(self) -> None:
        """Stop the job, and keep its partial `result`."""
        self._job, self.progress = None, None
        self._update_view_state()

    def finish(self) -> None:
        """Run the job to completion before returning."""
        while self._job:
            self.handle_advance()

    def describe_progress(self) -> str:
        """Return a note that marks `result` as partial, or "" if the job is complete."""
        if self.completed_fraction >= 1:
            return ""
        return f"incomplete: {'running,' if self._job else 'stopped at'} {int(100 * self.completed_fraction)}%"

    def _prepare_export(self) -> None:
        super()._prepare_export()
        self.finish()

    def _collect_marked_arrays(self) -> dict[str, Array]:
        mark = {"completed_fraction": np.array(self.completed_fraction)} if self.completed_fraction < 1 else {}
        return self.collect_arrays() | mark

    def _update_view_state(self) -> None:
        raise NotImplementedError

    def handle_stop(self) -> None:
        self.stop()

    def handle_advance(self) -> None:
        job, end = self._job, time.monotonic() + _SLICE_SECONDS
        try:
            while job and self.completed_fraction < 1 and time.monotonic() < end:
                self.completed_fraction, self.result = next(job, (1.0, self.result))
        except BaseException:
            self.stop()
            raise
        with self.hold_sync():
            self._job, self.progress = (
                (job, self.completed_fraction) if job and self.completed_fraction < 1 else (None, None)
            )
            self._update_view_state()

    def _start_job(self, job: Job[Any] | None) -> None:
        self._job, self.result, self.completed_fraction, self.progress = job, None, 0.0, 0.0 if job else None


class ChangeDetector:
    """Detects changes to what a net's outputs depend on: its graph, parameters, patches, labels and inputs."""

    def __init__(self) -> None:
        self._objects: Sequence[object] = []
        self._arguments: object = None

    def has_changed(
        self, net: Net, *arguments: object, include_weights: bool = True, include_inputs: bool = True
    ) -> bool:
        """Return whether `net` or `arguments` differ from the last call.

        Without `include_weights`, only the net's inputs and preprocessing are compared. `include_inputs=False` is
        for a result that is computed from other images.
        """
        view, source = net.runtime.view, find_image_input(net)
        inputs = [view.data[value] for value in [source, *view.graph.inputs] if value and include_inputs]
        objects = [view.graph, view.params, *inputs] if include_weights else inputs
        arguments += (net.preprocessing, include_weights and list(view.patches.values()))
        arguments += (include_weights and include_inputs and net.labels is not None and list(net.labels),)
        is_same = arguments == self._arguments and list(map(id, objects)) == list(map(id, self._objects))
        self._objects, self._arguments = objects, arguments
        return not is_same


def get_current_sample(stepper: Stepper) -> int:
    """Return the cursor's sample index, clamped to the batch size of the main input."""
    batch_size = (*stepper.net.runtime.view.data[find_main_input(stepper.net)].shape, 1)[0]
    return min(stepper.cursor.sample, max(batch_size - 1, 0))


def encode_input_thumbnail(stepper: Stepper, max_size: int) -> str:
    """Return the net's input as a data URL, at most `max_size` pixels a side, or "" if it is not an image."""
    net = stepper.net
    if not (source := find_image_input(net)):
        return ""
    values = net.runtime.get_data(source)[get_current_sample(stepper)]
    values = np.moveaxis(values, -1, 0) if is_channels_last_input(source, (1, *values.shape)) else values
    image, file = Image.fromarray(convert_to_image(net, values)), io.BytesIO()
    image.thumbnail((max_size, max_size))
    is_small = max(image.size) < 100  # JPEG artifacts would be visible
    image.save(file, image_format := "png" if is_small else "jpeg", quality=88)
    return encode_data_url(f"image/{image_format}", file.getvalue())


def set_images_and_run(stepper: Stepper, images: Sequence[tuple[int, ImageSource]]) -> None:
    """Write each (sample, image) pair of `images` into the net's input, and rerun at least the forward pass."""
    for sample, image in images:
        stepper.net.set_picture(image, sample)
    stepper.rerun(max(stepper.position, stepper.layer_count))
