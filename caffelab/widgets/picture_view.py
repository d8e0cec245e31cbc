"""The view of the input image: its preprocessing, its predictions, and a comparison with a second image."""

import re
from dataclasses import replace
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from ..analysis.features.alignment import get_image_shape
from ..analysis.features.dense_predictions import DEFAULT_THRESHOLD, detections, find_segmentation_value, segmentation
from ..analysis.features.maps import ImageComparison, compare_pictures, input_picture, rank_predictions, top_classes
from ..analysis.features.targets import (
    compute_channel_means,
    find_detection_value,
    find_prediction_value,
    get_value_reference,
    require_image_input,
    require_preprocessing,
    require_shape,
    resolve_value,
)
from ..analysis.formatting import format_count, format_number
from ..arrays import Array, Shape
from ..debugger.stepper import Stepper
from ..editing.inputs import is_channels_last_input
from ..errors import CaffeLabError
from ..formats.images.decoding import ImageSource, read_raster
from ..formats.images.raster import Raster, ValueRange
from ..formats.images.value_range import AmbiguousRangeError
from ..formats.preprocessing import PRESETS, Preprocessing
from ..net.net import Net
from ..plots.annotated_image import AnnotatedImage, annotate_predictions, build_class_rows, describe_scores
from ..plots.feature_figures import annotate_comparison
from ..plots.panels import Panel, plot_panels
from ..plots.text import format_label
from ..plots.view_state import ViewState
from .feature_pane import ChangeDetector, FeaturePane, get_current_sample, set_images_and_run

_CLASS_COUNT = 10


class _PendingImage(NamedTuple):
    """An image that was chosen before the net had the preprocessing or the value_range that it needs."""

    raster: Raster
    is_other: bool = False
    range_candidates: dict[str, ValueRange] | None = None


class PictureView(FeaturePane):
    """Shows the input image of `net`, a Net or a Stepper, and the predictions for it.

    With a second image, `other`, it compares the cursor's channel for the two. `threshold` is the minimum score of a
    detection.
    """

    bundle_name = "image"

    def __init__(
        self, net: Net | Stepper, other: ImageSource | None = None, threshold: float = DEFAULT_THRESHOLD
    ) -> None:
        super().__init__(net)
        require_image_input(self.stepper.net)
        self.threshold = threshold
        self._images: list[AnnotatedImage] = []  # those of `view_state`
        self._other: Raster | None = None
        self._pending: _PendingImage | None = None
        self._change_detector = ChangeDetector()
        self.compare(other)

    def set_image(self, image: ImageSource) -> None:
        """Write `image` to the input, and run the net. If it needs preprocessing or a value_range, it is held until
        then.
        """
        raster, self._pending = self._read_raster(image), None
        if self.stepper.net.preprocessing is None:
            self._pending = _PendingImage(raster)
            self.refresh()
        else:
            self._check_value_range(raster, is_other=False)
            set_images_and_run(self.stepper, [(get_current_sample(self.stepper), raster)])

    def compare(self, other: ImageSource | None) -> None:
        """Compare the net's input with the image `other`, or stop comparing if it is None."""
        raster, self._pending = None if other is None else self._read_raster(other), None
        if raster:
            self._check_value_range(raster, is_other=True)
        self._other, self._change_detector = raster, ChangeDetector()
        self.refresh()

    def prepare(self, preprocessing: Preprocessing | str) -> None:
        """Set `preprocessing`, a Preprocessing or a preset's name, and reprocess the inputs.

        A preset's name keeps the current value_range.
        """
        net, pending = self.stepper.net, self._pending
        if not isinstance(preprocessing, Preprocessing):
            value_range = net.preprocessing.value_range if net.preprocessing else None
            preprocessing = replace(Preprocessing.preset(preprocessing), value_range=value_range)
        net.runtime.read(run_pending=False)
        preprocessing.apply(np.zeros((1, 1)), self._get_input_shape()[1:])  # Raise before anything changes.
        for sample, values in self._reprocess_samples(preprocessing).items():
            net.blobs[net.inputs[0]].data[sample] = values
        net.preprocessing, self._pending = preprocessing, None
        set_images_and_run(self.stepper, [])
        if pending:
            (self.compare if pending.is_other else self.set_image)(pending.raster)

    def refresh(self) -> None:
        net, cursor, sample = self.stepper.net, self.stepper.cursor, get_current_sample(self.stepper)
        is_comparing = self._other is not None and net.preprocessing is not None
        source = require_image_input(net)
        view_state = {"form": self._create_form(), "can_open": source.producer.is_input, "is_comparing": is_comparing}
        try:
            if self._change_detector.has_changed(net, sample, self.threshold, is_comparing and cursor.layer):
                self._result = self._compute_comparison() if is_comparing else self._build_single_state(sample)
            view_state |= (
                self._build_comparison_state(self._result)
                if isinstance(self._result, ImageComparison)
                else self._result
            )
        except CaffeLabError as error:  # The image must remain changeable even if the net fails.
            self._change_detector = ChangeDetector()
            view_state |= {"images": [], "error_text": str(error)}
        self.view_state = view_state

    def collect_arrays(self) -> dict[str, Array]:
        """Return the input image and the predictions, or the arrays of the comparison, by name."""
        net, sample = self.stepper.net, get_current_sample(self.stepper)
        if self._other is not None:
            return dict(vars(self._compute_comparison()))
        if find_detection_value(net.graph):
            result = {"detections": detections(net, self.threshold, sample)}
        elif find_segmentation_value(net):
            result = {"segmentation": segmentation(net, sample)}
        else:
            result = {
                "probabilities": np.array(
                    [guess.probability for guess in sorted(top_classes(net, 2**30, None, sample))]
                )
            }
        return {"picture": input_picture(net, sample), **result}

    def plot_view_state(self) -> Figure:
        view_state, images = self.view_state, self._images
        if error_text := view_state.get("error_text"):
            raise CaffeLabError(error_text)
        classes = view_state["classes"]
        if view_state["is_comparing"]:
            return plot_panels(list(map(Panel, ("input", "other picture"), images, classes)), view_state["title"])
        if not classes:
            return plot_panels([Panel(view_state["title"], images[0])])
        panels = [Panel("input", images[0]), Panel(view_state["title"], None, classes[0])]
        return plot_panels(panels, note=view_state["classes_note"])

    def handle_upload(self, content: bytes, name: str, other: bool = False) -> None:
        (self.compare if other else self.set_image)(self._read_raster(content, name))
        if other and not self.stepper.cursor.channel:  # No channel is selected, and channel 0 may be dead.
            self.stepper.select(channel=int(self._compute_comparison().most_different[0]))

    def handle_path(self, path: str) -> None:
        self.set_image(Path(path.strip().strip("\"'")).expanduser())

    def handle_stop_comparing(self) -> None:
        self.compare(None)

    def handle_prepare(self, preset: str = "", bgr: bool = False, **field_texts: str) -> None:
        """`field_texts` has the form's mean, scale and value_range. An empty one means the default."""
        preprocessing, form = self.stepper.net.preprocessing or Preprocessing(), self._create_form()
        changes: dict[str, Any] = {"bgr": bgr, "is_tied_to_weights": False}
        if preset:
            changes = vars(Preprocessing.preset(preset)) | {"value_range": preprocessing.value_range}
        for name, text in field_texts.items():
            if text != form[name]:  # The text of an unedited field is rounded.
                changes[name] = _parse_numbers(text, name) if text.strip() else getattr(Preprocessing(), name)
        self.prepare(replace(preprocessing, **changes))

    def handle_threshold(self, threshold: float) -> None:
        self.threshold = threshold
        self.refresh()

    def _get_input_shape(self) -> Shape:
        return get_image_shape(self.stepper.net)

    def _read_raster(self, image: ImageSource, name: str = "") -> Raster:
        source = image.copy() if isinstance(image, np.ndarray) else image  # The view keeps the result.
        return read_raster(source, max(self._get_input_shape()[2:]), name)

    def _check_value_range(self, raster: Raster, is_other: bool) -> None:
        """If the range of `raster` is ambiguous, hold it, offer the likely ranges in the form, and raise."""
        try:
            require_preprocessing(self.stepper.net).apply(raster, self._get_input_shape()[1:])
        except AmbiguousRangeError as error:
            self._pending = _PendingImage(raster, is_other, error.candidates)
            self.refresh()
            raise

    def _reprocess_samples(self, preprocessing: Preprocessing) -> dict[int, Array]:
        """Return the input values under `preprocessing` of each sample that holds an image."""
        net, input_value = self.stepper.net, require_image_input(self.stepper.net)
        batch, previous = net.runtime.get_data(input_value), net.preprocessing
        is_channels_last = is_channels_last_input(input_value, batch.shape)
        batch = np.moveaxis(batch, -1, 1) if is_channels_last else batch
        if not previous or not previous.accepts_shape(batch.shape) or not input_value.producer.is_input:
            return {}
        results = {}
        for sample, values in enumerate(batch):
            source = net._image_sources.get(sample) if preprocessing.value_range != previous.value_range else None
            if source is not None and _is_source_of(values, source, previous):
                results[sample] = preprocessing.apply(source, values.shape)
            elif values.any():
                results[sample] = preprocessing.normalize_pixels(previous.recover_pixels(values))
        return {sample: np.moveaxis(x, 0, -1) if is_channels_last else x for sample, x in results.items()}

    def _compute_comparison(self) -> ImageComparison:
        stepper = self.stepper
        return compare_pictures(stepper.net, stepper.cursor.layer, None, self._other, get_current_sample(stepper))

    def _get_channel(self, result: ImageComparison) -> int:
        return min(self.stepper.cursor.channel, len(result.most_different) - 1)

    def _build_single_state(self, sample: int) -> ViewState:
        net = self.stepper.net
        image, is_detector = annotate_predictions(net, sample, self.threshold), bool(find_detection_value(net.graph))
        has_classes = prod(require_shape(net, find_prediction_value(net.graph))[2:]) == 1
        title = "top classes" if has_classes else "classes, by area" * bool(image.legend)
        if is_detector:
            title = f"{format_count(len(image.boxes), 'object')} scoring {self.threshold:g} or more"
        call = "segmentation(net" if image.legend else f"top_classes(net, {_CLASS_COUNT}"
        call = f"detections(net, threshold={self.threshold!r}" if is_detector else call
        self._images = [image]
        return {
            "title": title,
            "images": [image.to_view_state()],
            "classes": [build_class_rows(top_classes(net, _CLASS_COUNT, sample=sample))] if has_classes else [],
            "classes_note": describe_scores(net),
            "detector": is_detector
            and {"threshold": self.threshold, "count": format_count(len(image.boxes), "object")},
            "code": f"caffe.{call}{_format_sample_argument(sample)})",
        }

    def _build_comparison_state(self, result: ImageComparison) -> ViewState:
        net, layer, channel = self.stepper.net, self.stepper.cursor.layer, self._get_channel(result)
        means, name = compute_channel_means(result.maps), resolve_value(net, layer).producer.name
        sample_argument = _format_sample_argument(get_current_sample(self.stepper))
        reference = get_value_reference(net.graph, resolve_value(net, layer))
        self._images = annotate_comparison(net, layer, result, channel)
        return {
            "images": [image.to_view_state() for image in self._images],
            "classes": [
                build_class_rows(rank_predictions(net, probabilities, 3)) for probabilities in result.probabilities
            ],
            "inputs": [AnnotatedImage(image).to_view_state() for image in result.pictures],
            "title": f"{format_label(name, 30)}, channel {channel}",
            "channel": channel,
            "most_different": [
                (c, " and ".join(map(format_number, means[:, c]))) for c in result.most_different[:10].tolist()
            ],
            "code": f"caffe.compare_pictures(net, {reference!r}, None, other{sample_argument})",
            "classes_note": describe_scores(net),
        }

    def _create_form(self) -> ViewState:
        preprocessing, shape = self.stepper.net.preprocessing, self._get_input_shape()
        form: ViewState = {"presets": [name for name, preset in PRESETS.items() if preset.accepts_shape(shape)]}
        if preprocessing is None:
            start = "Your picture goes in once you choose" if self._pending else "To open a picture, first choose"
            hint = f"{start} how the net's were prepared in training."
            return form | {"mean": "", "scale": "", "bgr": False, "value_range": "", "hint": hint}
        form |= {name: _format_numbers(getattr(preprocessing, name), 6) for name in ("mean", "scale")}
        form["value_range"] = _format_numbers(preprocessing.value_range or (), 9)
        if self._pending and self._pending.range_candidates is not None:
            form["hint"] = f"{format_label(Path(self._pending.raster.name).name, 40)} goes in once you set value_range."
            candidates = self._pending.range_candidates.items()
            form["range_candidates"] = [(name, _format_numbers(ends, 9)) for name, ends in candidates]
        preset = next((name for name in PRESETS if PRESETS[name] == replace(preprocessing, value_range=None)), "")
        return form | {"bgr": preprocessing.bgr, "preset": preset}


def _is_source_of(values: Array, source: ImageSource, preprocessing: Preprocessing) -> bool:
    """False if the input was overwritten, or `source` was changed or deleted, since `set_picture`."""
    tolerance = 0.01 * np.abs(preprocessing.scale).max()  # in pixel levels; mean and scale may have changed since
    try:
        return np.allclose(preprocessing.apply(source, values.shape), values, rtol=0, atol=tolerance)
    except CaffeLabError:
        return False


def _format_sample_argument(sample: int) -> str:
    return f", sample={sample}" if sample else ""


def _format_numbers(values: float | tuple[float, ...], digit_count: int) -> str:
    return ", ".join(f"{value:.{digit_count}g}" for value in np.ravel(values))


def _parse_numbers(text: str, field_name: str) -> Any:
    """Parse forms such as 104 117 123, [104, 117, 123], 0 to 4095 and 1/255."""
    try:
        parts = re.split(r"\s*(?:[,;]|to)\s*|\s+", re.sub(r"\s*/\s*", "/", text.replace("−", "-")).strip(" []()"))
        fractions = (part.partition("/") for part in parts)
        return tuple(float(numerator) / float(denominator or 1) for numerator, _, denominator in fractions)
    except (ValueError, ZeroDivisionError):
        raise CaffeLabError(
            f"{field_name} must be numbers such as 0.017 or 1/255, separated by commas, not {text!r}."
        ) from None
