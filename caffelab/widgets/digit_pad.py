"""A pad for drawing a digit, with the net's activations and scores."""

import numpy as np
import traitlets
from matplotlib.figure import Figure

from ..analysis.formatting import format_class_score
from ..arrays import Array
from ..debugger.stepper import Stepper
from ..errors import CaffeLabError
from ..formats.preprocessing import Preprocessing
from ..graph.node import Value
from ..net.net import Net
from ..plots.figures import render_png
from ..plots.static_preview import StaticPreview
from ..plots.strokes import Strokes, rasterize_strokes
from ..plots.text import format_label
from ..plots.thumbnails import build_map_thumbnails
from ..training.inference import create_inference_net
from ..training.solver import Solver
from .stepper_pane import StepperPane

_MAX_BLOBS, _MAX_CLASSES, _MAX_MAPS = 6, 10, 20


def can_draw(net: Net) -> bool:
    """Return whether `net` has one greyscale image input, preprocessing, and no loss."""
    graph, data = net.runtime.graph, net.runtime.view.data
    shape = data[graph.inputs[0]].shape if len(graph.inputs) == 1 else ()
    return bool(net.preprocessing and net.preprocessing.accepts_shape(shape)) and shape[1] == 1 and not _has_loss(net)


def _has_loss(net: Net) -> bool:
    return any(value.loss_weight for value in net.runtime.graph.values)


def _create_drawing_net(training_net: Net) -> Net:
    """Return an inference net. Without a `preprocessing`, it gets one for the range of the latest training batch."""
    net = create_inference_net(training_net)
    if net.preprocessing is None and net.inputs:
        batch = training_net.runtime.get_data(training_net.graph.get_blob_versions(net.inputs[0])[0])
        background, ink = float(batch.min(initial=np.inf)), float(batch.max(initial=-np.inf))
        if not 0 < ink - background < np.inf:
            raise CaffeLabError(
                "The pad needs the range of the net's input. Run a training step first, or set the net's "
                "`preprocessing`, such as caffe.Preprocessing(scale=1 / 255)."
            )
        if np.median(batch) > (background + ink) / 2:  # dark strokes on a light background
            background, ink = ink, background
        scale = (ink - background) / 255
        net.preprocessing = Preprocessing(mean=-background / scale, scale=scale)
    return net


class DigitPad(StepperPane):
    """A drawing pad that writes each stroke to the input of `net`, a Net or a Stepper, as white on black.

    For a solver, or a net with a loss, it runs a net of its own that shares the weights, and so follows the training.
    """

    bundle_name = "digits"

    strokes = traitlets.List(traitlets.List()).tag(sync=True)

    def __init__(self, net: Net | Stepper | Solver) -> None:
        source = net.net if isinstance(net, Solver) else Stepper.get_shared(net).net
        self._owns_net = isinstance(net, Solver) or _has_loss(source)
        self._drawn_input: Array = np.empty(0)  # the sample that `strokes` gave
        net = _create_drawing_net(source) if self._owns_net or isinstance(net, Solver) else net
        if not can_draw(Stepper.get_shared(net).net):
            raise CaffeLabError(
                "A DigitPad needs a net with one N×1×H×W input and a `preprocessing`, such as "
                'caffe.Preprocessing(scale=1 / 255). caffe.zoo.load("lenet") is one.'
            )
        super().__init__(net)
        self.refresh()

    def draw(self, strokes: Strokes) -> None:
        """Replace the drawing with `strokes`, and run the net. A stroke is a list of (x, y) points in [0, 1]."""
        stepper = self.stepper
        stepper.net.set_picture(rasterize_strokes(strokes), self._sample)
        self.strokes = [np.array(stroke, float).tolist() for stroke in strokes if len(stroke)]
        self._drawn_input = self._read_input()
        stepper.rerun(max(stepper.position, stepper.layer_count) if self.strokes else 0)

    def clear(self) -> None:
        """Erase the drawing. The net returns to its first layer, since there is nothing to classify."""
        self.draw([])

    def refresh(self) -> None:
        if self.strokes and not np.array_equal(self._read_input(), self._drawn_input):  # Another view replaced it.
            self.strokes = []
        if self.strokes and self._owns_net and self.stepper.is_outdated:
            self.stepper.rerun()
        values = self._select_blobs() if self.strokes else []
        has_run = [self.stepper.has_run(value.producer) or value.producer.is_input for value in values]
        self.view_state = {
            "classes": [
                {"name": name, "value": format_class_score(score), "fraction": fraction}
                for name, score, fraction in self._list_classes()
            ],
            "thumbnail_grids": [
                build_map_thumbnails(self.stepper.net, value, _MAX_MAPS, self._sample)
                for value, is_computed in zip(values, has_run)
                if is_computed
            ],
        }

    def render_static_preview(self) -> StaticPreview:
        """Return an image of the input and the scores."""
        figure, classes = Figure(figsize=(5.5, 2.4), layout="constrained"), self._list_classes()
        image, bars = figure.subplots(1, 2, width_ratios=(2, 3))
        image.imshow(rasterize_strokes(self.strokes), cmap="gray", vmin=0, vmax=255)
        image.set_axis_off()
        bars.bar(range(len(classes)), [score for _, score, _ in classes], color="#0f7fd6")
        bars.set_xticks(range(len(classes)), [name for name, _, _ in classes], parse_math=False)
        bars.spines[["top", "right"]].set_visible(False)
        return {"image/png": render_png(figure)}

    def handle_draw(self, strokes: Strokes) -> None:
        self.draw(strokes)

    @property
    def _sample(self) -> int:
        batch = self.stepper.net.runtime.view.data[self.stepper.graph.inputs[0]].shape[0]
        return min(self.stepper.cursor.sample, batch - 1)

    def _read_input(self) -> Array:
        runtime = self.stepper.net.runtime
        runtime.read(run_pending=False)
        return runtime.get_data(self.stepper.graph.inputs[0])[self._sample].copy()

    def _select_blobs(self) -> list[Value]:
        """Return at most _MAX_BLOBS evenly spaced blobs between the input and the scores."""
        output = self.stepper.score_output
        scores = output.producer.bottoms if output and output.producer.layer.score_normalization == "softmax" else []
        values = [versions[-1] for versions in self.stepper.graph.versions.values()]
        values = [value for value in values if value is not output and value not in scores]
        indices = np.linspace(0, len(values) - 1, min(len(values), _MAX_BLOBS)).round().astype(int)
        return [values[index] for index in indices]

    def _list_classes(self) -> list[tuple[str, float, float]]:
        """Return the name, score and bar length of the top classes, in index order. An empty pad has none."""
        stepper = self.stepper
        if not self.strokes or stepper.score_output is None or not stepper.has_run(stepper.score_output.producer):
            return []
        scores, labels = stepper.compute_scores(), stepper.net.labels or []
        if stepper.is_outdated or np.isnan(row := scores[min(self._sample, len(scores) - 1)]).any():
            return []
        row = np.nan_to_num(row).astype(float)
        low, high = row.min(initial=0), row.max(initial=1)
        return [
            (
                format_label(str(labels[index]) if index < len(labels) else str(index), 12),
                row[index],
                (row[index] - low) / (high - low),
            )
            for index in sorted(np.argsort(-row)[:_MAX_CLASSES].tolist())
        ]
