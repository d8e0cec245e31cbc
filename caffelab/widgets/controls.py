"""The lab's header: the net's name and prediction, and the buttons and sliders that step it."""

from typing import Any

import numpy as np
import traitlets

from ..analysis.features.alignment import get_image_shape
from ..analysis.features.dense_predictions import DEFAULT_THRESHOLD
from ..analysis.features.scores import compute_softmax, has_logits
from ..analysis.features.targets import find_detection_value, find_image_input
from ..analysis.formatting import NAN_LABEL, format_class_score, format_count, format_number
from ..debugger.seed_description import describe_seed, find_gradient_barrier
from ..debugger.stepper import Stepper
from ..formats.images.decoding import read_raster
from ..net.net import Net
from ..plots.annotated_image import describe_scores, format_class_name
from ..plots.selected_tensor import DisplayOptions, SelectedTensor
from ..plots.static_preview import StaticPreview, render_controls_preview
from ..plots.text import format_label
from ..proto.caffe_pb2 import Phase
from ..runtime.lazy_tensors import ConstantTensor
from .blob_view import BlobView
from .cell_runs import NetVariables
from .feature_pane import ChangeDetector, encode_input_thumbnail, get_current_sample, set_images_and_run
from .kernel_sync import call_after_each_cell
from .pane import format_error
from .stepper_pane import StepperPane

_MAX_LISTED_CLASSES = 5000


class Controls(StepperPane):
    """Buttons, sliders and keys that step `net`, a Net or a Stepper."""

    bundle_name = "controls"

    playing = traitlets.Bool(False).tag(sync=True)
    classes = traitlets.List(traitlets.Unicode()).tag(sync=True)
    input_image = traitlets.Unicode().tag(sync=True)
    replacement_notice = traitlets.Unicode().tag(sync=True)  # if the net's variable now refers to another net

    _dismissed_failure: Exception | None = None  # Its layer stays marked, and the next move displays it again.

    def __init__(self, net: Net | Stepper) -> None:
        super().__init__(net, is_deferred=True)
        self.maps_view: BlobView | None = None  # while it is visible, the channel keys follow its order
        self._change_detector, self._labels = ChangeDetector(), list[str]()
        self._prediction_change_detector, self._last_prediction = ChangeDetector(), dict[str, Any]()
        self._net_variables = NetVariables(self.stepper.net)
        call_after_each_cell(self._update_replacement_notice)
        self.refresh()

    def refresh(self) -> None:
        stepper, net = self.stepper, self.stepper.net
        if self._labels != (labels := list(net.labels or [])[:_MAX_LISTED_CLASSES]):
            self._labels, self.classes = labels, [format_label(str(label), 80) for label in labels]
        self._update_input_image()
        target, output, weights = stepper.target, stepper.score_output, net.get_weight_status()
        failure = stepper.failure
        self.view_state = {
            "name": format_label(net.name or "Unnamed net", 40),
            "summary": Phase.Name(net.phase) + (" · float64" if net.dtype == np.float64 else ""),
            "device": net.device.partition(":")[0],
            "layer_count": stepper.layer_count,
            "position": stepper.position,
            "layer": format_label(stepper.layer, 40) if stepper.layer is not None else "not started",
            "prediction": None if weights.is_untrained and output else self._get_prediction(),
            "weights": {"label": weights.label, "explanation": weights.explanation},
            "picks_class": output is not None and not find_gradient_barrier(output),
            "seed": describe_seed(stepper.graph, output) if stepper.direction == "backward" else "",
            "target": "" if target is None else self._get_class_name(target),
            "stopped": stepper.stopped,
            "breakpoints": self._describe_breakpoints(),
            "outdated": stepper.is_outdated,
            "failure": format_error(failure) if failure and failure is not self._dismissed_failure else "",
            # Milliseconds per playback step, chosen so that a pass takes at most about 30 seconds.
            "interval": min(max(30_000 // stepper.layer_count, 60), 700),
        }

    def _get_prediction(self) -> dict[str, Any] | None:
        """Return the prediction. Before the output's layer, it is an earlier pass's, if the net and input are equal."""
        stepper = self.stepper
        if self._prediction_change_detector.has_changed(stepper.net, stepper.cursor.sample) or stepper.is_outdated:
            self._last_prediction = {}
        if prediction := self._compute_prediction():
            patches = stepper.net.runtime.view.patches.values()  # The next pass drops those that are not pinned.
            self._last_prediction = prediction if all(patch.pinned for group in patches for patch in group) else {}
            return {"is_current": True} | prediction
        return self._last_prediction | {"is_current": False} if self._last_prediction else None

    def _compute_prediction(self) -> dict[str, Any] | None:
        """Return the top class or the loss, or None if the current pass has not computed it."""
        stepper, runtime = self.stepper, self.stepper.net.runtime
        data, output = runtime.view.data, stepper.score_output
        losses = [value for value in runtime.graph.values if value.loss_weight] if output is None else []
        if not (outputs := [output] if output else losses) or any(isinstance(data[v], ConstantTensor) for v in outputs):
            return None
        if stepper.is_outdated or not all(stepper.has_run(value.producer) for value in outputs):
            return None
        if output is None:
            loss = sum(value.loss_weight * float(runtime.get_array(data[value]).sum()) for value in losses)
            return {"name": "loss", "value": format_number(loss, 4).replace("nan", "NaN")}
        if output is find_detection_value(runtime.graph):
            rows = runtime.get_array(data[output]).reshape(-1, 7)
            count = np.count_nonzero((rows[:, 0] == get_current_sample(stepper)) & (rows[:, 2] >= DEFAULT_THRESHOLD))
            return {"name": NAN_LABEL if np.isnan(rows).any() else format_count(int(count), "object"), "value": ""}
        scores = stepper.compute_scores()
        if not scores.size or scores.size != np.prod(data[output].shape):
            return None  # The output is spatial, not one score per class.
        row = scores[min(stepper.cursor.sample, len(scores) - 1)]
        if len(row) > 1 and row.min() == row.max():
            return {"name": "all classes tie", "value": "", "is_current": False}
        row = compute_softmax(row[None])[0] if has_logits(stepper.net) else row
        if np.isnan(row).any():
            return {"name": NAN_LABEL, "value": "", "note": "Break at the first NaN to find its layer."}
        value = format_class_score(row.max(), 4 if 0.99 < row.max() < 1 else 2)
        return {"name": self._get_class_name(int(row.argmax())), "value": value, "note": describe_scores(stepper.net)}

    def _update_replacement_notice(self) -> None:
        name = self._net_variables.find_reassigned_name()
        self.replacement_notice = name and (
            f"The variable {name} now refers to another net. This is still the previous one: run caffe.Lab({name})."
        )

    def render_static_preview(self) -> StaticPreview:
        return render_controls_preview(self.view_state)

    def show_error(self, error: Exception, action: str, arguments: dict[str, Any] | None = None) -> None:
        self.playing = False
        if error is not self.stepper.failure:
            super().show_error(error, action, arguments)
        elif error is self._dismissed_failure:  # A class that failed to load raises the same object each time.
            self._dismissed_failure = None
            self._on_stepper_change()

    def handle_dismiss_failure(self) -> None:
        self._dismissed_failure = self.stepper.failure
        self.refresh()

    def handle_step(self, move: str) -> None:
        stepper = self.stepper
        moves = {"forward": stepper.forward, "backward": stepper.backward, "undo": stepper.undo}
        (moves | {"reset": stepper.reset, "rerun": stepper.rerun, "run": stepper.run})[move]()

    def handle_scrub(self, position: int) -> None:
        self.stepper.go_to(position)

    def handle_play(self) -> None:
        """Run one step. The browser requests each step, so the kernel is free in between."""
        self.stepper.run(steps=1)
        if self.stepper.stopped or self.stepper.position % self.stepper.layer_count == 0:
            self.playing = False

    def handle_breakpoint(self, kind: str, on: bool) -> None:
        if kind == "nan":
            self.stepper.break_on_nan(on)
        elif kind == "none":
            self.stepper.clear_breakpoints()
        else:
            self.stepper.break_at(self.stepper.cursor.layer, kind == "backward", on)

    def handle_device(self, name: str) -> None:
        self.stepper.net.device = name
        self.stepper.notify_observers()

    def handle_target(self, text: str) -> None:
        text = text.strip().removeprefix("class ")
        self.stepper.target = int(text) if text.isdecimal() else text or None

    def handle_move_cursor(self, layers: int = 0, channels: int = 0, flip: bool = False) -> None:
        stepper, cursor = self.stepper, self.stepper.cursor
        layer = min(max(cursor.layer + layers, 0), stepper.layer_count - 1) if layers else None
        options = self.maps_view.options if self.maps_view and self.maps_view.is_visible else DisplayOptions()
        channel = SelectedTensor(stepper, options).find_channel_at_offset(channels) if channels else cursor.channel
        stepper.select(layer, channel=channel, diff=cursor.diff != flip)

    def handle_upload(self, content: bytes, name: str) -> None:
        net = self.stepper.net
        image = read_raster(content, max(get_image_shape(net)[2:]), name)
        set_images_and_run(self.stepper, [(get_current_sample(self.stepper), image)])

    def _describe_breakpoints(self) -> dict[str, Any]:
        breakpoints, layer = self.stepper.breakpoints, self.stepper.cursor.layer
        name = format_label(self.stepper.graph.nodes[layer].name, 30)
        choices = [("nan", "at the first NaN or infinity", breakpoints.on_nan)]
        choices += [
            (direction, f"after {name} {direction}", (layer, direction == "backward") in breakpoints.layers)
            for direction in ("forward", "backward")
        ]
        return {
            "choices": choices,
            "count": len(breakpoints.layers) + breakpoints.on_nan + (breakpoints.condition is not None),
        }

    def _get_class_name(self, index: int) -> str:
        labels = self.stepper.net.labels or []
        return format_class_name(labels[index]) if index < len(labels) else f"class {index}"

    def _update_input_image(self) -> None:
        net, source = self.stepper.net, find_image_input(self.stepper.net)
        if self._change_detector.has_changed(net, get_current_sample(self.stepper), include_weights=False):
            accepts_images = net.preprocessing and source and source.producer.is_input
            self.input_image = encode_input_thumbnail(self.stepper, 224) if accepts_images else ""
