"""The view of attribution and its checks, ablation and activation maximisation."""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from ..analysis.features.alignment import align_attribution, compute_grids, get_maps_shape
from ..analysis.features.attention import find_attentions
from ..analysis.features.attribution import has_rectifier
from ..analysis.features.class_activation import find_last_maps
from ..analysis.features.maps import Prediction, feature_maps, input_picture, top_classes
from ..analysis.features.probe import Job, run_job
from ..analysis.features.targets import (
    Target,
    Unit,
    find_scores_value,
    get_class_label,
    get_value_reference,
    require_image_input,
    resolve_class_index,
    resolve_value,
)
from ..analysis.formatting import NAN_LABEL
from ..arrays import Array
from ..debugger.stepper import Stepper
from ..errors import CaffeLabError
from ..graph.node import Value
from ..net.net import Net
from ..plots.annotated_image import (
    AnnotatedImage,
    ViewState,
    annotate_attribution,
    build_class_rows,
    describe_scores,
    format_class_name,
    make_element_box,
)
from ..plots.evaluation_figures import CurveChart, build_curve_charts, build_randomization_panels, plot_curve_charts
from ..plots.feature_figures import plot_ablation, select_ablation_classes
from ..plots.panels import Panel, plot_panels
from ..plots.text import format_path
from .feature_pane import ChangeDetector, JobPane, get_current_sample
from .why_methods import ABLATION, CHECKS, CURVES, MAXIMIZATION, METHODS, RANDOMIZATION, ROLLOUT, MethodCall

_SELECTED = "selected"
_NO_RECTIFIER_NOTE = "This net has no ReLU to guide the gradient, so this is the plain gradient."
_OPTIONS = {
    "method": tuple(METHODS),
    "of": ("class", "channel", "cell"),
    "off": ("channel", "layer"),
    "check": tuple(CHECKS),
    "smooth": (False, True),
}


@dataclass
class _Stage:
    """The method's job or a check's, as far as it has run."""

    job: Job[Any]
    fraction: float = 0.0
    result: Any = None


class WhyView(JobPane):
    """Explains the selected class, channel or element of `net`, a Net or a Stepper. `options` are those of `set`."""

    bundle_name = "why"

    def __init__(self, net: Net | Stepper, **options: Any) -> None:
        super().__init__(net)
        require_image_input(self.stepper.net)
        self.method, self.of, self.off, self.smooth = "grad_cam", "class", "channel", False
        self.at: str | int | None = None
        self.check: str | None = None
        self._class_index: int | None = None  # for a net with a loss, whose stepper has no target
        self._stages: dict[str | None, _Stage] = {}  # by check; the method's own is under None
        self._displayed_check: str | None = None
        self._change_detector = ChangeDetector()
        self.set(**options)

    def set(self, **options: Any) -> None:
        """Change the method or its target.

        `method` is a function's name, such as "grad_cam". `of` is "class", "channel" or "cell". `at` is the layer of a
        class activation map: a name, "selected", or None for the last maps. `off` is "channel" or "layer". `check` is
        "curves", "randomization", or None for the map. `smooth` interpolates a layer's map.
        """
        for name, value in options.items():
            if name == "at" and value not in (None, _SELECTED):
                options[name] = self.stepper.graph.get_node(value).index
            elif name != "at" and value not in _OPTIONS.get(name, ()):
                choices = ", ".join(map(repr, _OPTIONS.get(name) or [*_OPTIONS, "at"]))
                raise CaffeLabError(f"Invalid option {name}={value!r}. Choose from {choices}.")
        for name, value in options.items():
            setattr(self, name, value)
        self.refresh()

    @property
    def check_result(self) -> Any:
        """The result of `evaluate_attribution` or `check_weight_randomization`, as far as the check has run."""
        stage = self._stages.get(self._displayed_check) if self._displayed_check else None
        return stage and stage.result

    def resume(self) -> None:
        """Continue a job that was stopped."""
        if not self._error_text:
            self._continue_job()
        self._update_view_state()

    def refresh(self) -> None:
        self._sample, self._error_text = get_current_sample(self.stepper), ""
        previous_check, self._displayed_check = self._displayed_check, self.check if self._has_map else None
        try:
            self._call = self._build_call()
            if self._change_detector.has_changed(self.stepper.net, self._call):
                self._start_method()
            elif self._displayed_check != previous_check:
                self._continue_job()
        except BaseException as error:
            self._change_detector = ChangeDetector()
            self._start_job(None)
            if not isinstance(error, CaffeLabError):
                raise
            self._error_text = str(error)  # It concerns this layer, so the view stays usable for others.
        self._update_view_state()

    def collect_arrays(self) -> dict[str, Array]:
        """Return the result under the method's name, the input image as "picture", and the fields of any check."""
        self._require_result()
        arrays = dict(vars(self.result)) if self.method == ABLATION else {self.method: self.result}
        if check := self.check_result:
            arrays |= {field.name: np.array(getattr(check, field.name)) for field in fields(check)}
        return arrays | {"picture": self._image}

    def plot_view_state(self) -> Figure:
        self._require_result()
        view_state = self.view_state
        if self.method == ABLATION:
            return plot_ablation(self.stepper.net, self.result, f"{view_state['subject']} switched off")
        title = " · ".join(filter(None, (view_state["title"], view_state["status"])))
        note = f"{view_state['note']} {view_state['classes_note']}".strip()
        return plot_curve_charts(self._charts, title, note) if self._charts else plot_panels(self._panels, title, note)

    def _update_view_state(self) -> None:
        net, check, has_attention = self.stepper.net, self._displayed_check, bool(find_attentions(self.stepper.net))
        grids = compute_grids(net) if METHODS[self.method].has_layer else {}
        layers = dict.fromkeys(value.producer for value, grid in grids.items() if max(grid.size) > 1)
        view_state: ViewState = {name: getattr(self, name) for name in (*_OPTIONS, "at")} | {
            "methods": [(name, method.label) for name, method in METHODS.items() if name != ROLLOUT or has_attention],
            "checks": [(name, label) for name, (label, _) in CHECKS.items() if self._has_map],
            "layers": [(node.index, format_path(node.name, 48)) for node in layers],
            "has_layer": METHODS[self.method].has_layer,
            "can_smooth": (METHODS[self.method].has_layer or self.method == ROLLOUT) and check != CURVES,
            "error_text": self._error_text,
        }
        if not self._error_text:
            self._panels, self._charts = self._build_panels(), self._build_charts()
            view_state |= {
                "subject": self._describe_target(),
                "title": self._describe_result() if check else "",
                "note": self._describe_method(),
                "classes_note": describe_scores(net) if self._predictions and not check else "",
                "panels": [panel.to_view_state() for panel in self._panels],
                "charts": [chart.to_view_state() for chart in self._charts],
                "channel": unit.channel if (unit := self._get_unit()) else None,
                "selected_class": self._get_selected_class(),
                "score_changes": self._list_score_changes() if self.method == ABLATION else [],
                "status": self.describe_progress(),
                "stopped": not self._job and self.completed_fraction < 1,
                "code": self._call.format_expression(check),
            }
        self.view_state = view_state

    def handle_set(self, **options: Any) -> None:
        self.set(**options)

    def handle_resume(self) -> None:
        self.resume()

    def handle_target(self, index: int) -> None:
        if self.stepper.score_output is None:
            self._class_index = resolve_class_index(self.stepper.net, index)
            self.refresh()
        else:
            self.stepper.target = index

    def handle_point(self, down: float, across: float) -> None:
        """Select the layer's element nearest to a point, given as fractions of the image's height and width."""
        if grid := compute_grids(self.stepper.net).get(self._get_selected_value()):
            row, column = grid.find_nearest_element(*(np.multiply((down, across), self._image.shape[:2]) - 0.5))
            self.of = "cell"
            self.stepper.select(cell=row * grid.size[1] + column)

    @property
    def _has_map(self) -> bool:
        return self.method not in (MAXIMIZATION, ABLATION)

    def _start_method(self) -> None:
        net = self.stepper.net
        self._image, self._predictions = input_picture(net, self._sample), self._compute_top_classes()
        self._stages = {}
        if not METHODS[self.method].is_iterative:
            self._stages[None] = _Stage(iter(()), 1.0, run_job(self._call.start_job(net)))
        self._continue_job()

    def _continue_job(self) -> None:
        """Schedule what remains of the method and of the displayed check."""
        names = list(dict.fromkeys([None, self._displayed_check]))[not METHODS[self.method].is_iterative :]
        fraction = self._measure_progress(names)
        self._start_job(self._iterate_stages(names) if fraction < 1 else None)
        self.result, self.completed_fraction = self._stages[None].result if None in self._stages else None, fraction
        self.progress = fraction if self._job else None

    def _measure_progress(self, names: list[str | None]) -> float:
        return sum(self._stages[name].fraction for name in names if name in self._stages) / len(names) if names else 1.0

    def _iterate_stages(self, names: list[str | None]) -> Job[Any]:
        net, call, stages = self.stepper.net, self._call, self._stages
        for name in names:
            if name not in stages:
                stages[name] = _Stage(call.start_check(net, name, stages[None].result) if name else call.start_job(net))
            while (stage := stages[name]).fraction < 1:
                del stages[name]  # If the job raises, it cannot continue, and `resume` restarts it.
                stages[name] = _Stage(stage.job, *next(stage.job))
                yield self._measure_progress(names), stages[None].result

    def _get_selected_value(self) -> Value:
        cursor = self.stepper.cursor
        node = self.stepper.graph.nodes[cursor.layer]
        values = {"bottom": node.bottoms, "top": node.tops}.get(cursor.role, [])
        return values[cursor.item] if cursor.item < len(values) else resolve_value(self.stepper.net, node.index)

    def _compute_top_classes(self) -> list[Prediction]:
        is_needed = (self.of == "class" or self.method == ROLLOUT) and self.method != ABLATION
        return top_classes(self.stepper.net, sample=self._sample) if is_needed else []

    def _get_selected_class(self) -> int | None:
        target = self._class_index if self.stepper.score_output is None else self.stepper.target
        return target if target is not None or not self._predictions else self._predictions[0].number

    def _build_call(self) -> MethodCall:
        net, cursor, layer = self.stepper.net, self.stepper.cursor, None
        target: Target = self._class_index if self.stepper.score_output is None else self.stepper.target
        if (self.of != "class" and self.method != ROLLOUT) or self.method == ABLATION:
            shape = get_maps_shape(net, value := self._get_selected_value())
            channel, element = min(cursor.channel, int(np.prod(shape[1:2])) - 1), None
            if self.method != ABLATION and self.of == "cell" and len(shape) > 2:
                is_selected = 0 <= cursor.cell < np.prod(shape[2:])
                flat = cursor.cell if is_selected else feature_maps(net, value, sample=self._sample)[channel].argmax()
                element = tuple(map(int, np.unravel_index(flat, shape[2:])))
            is_whole_layer = self.method == ABLATION and self.off == "layer"
            target = (self._get_reference(value), None if is_whole_layer else channel, *[element] * bool(element))
        if METHODS[self.method].has_layer:
            layer = self._get_reference(self._find_maps(Unit(*target) if isinstance(target, tuple) else None))
        return MethodCall(self.method, target, layer, 0 if self.method == MAXIMIZATION else self._sample)

    def _find_maps(self, unit: Unit | None) -> Value:
        """Return the value whose maps a class activation method weights."""
        net = self.stepper.net
        if self.at is not None:
            return self._get_selected_value() if self.at == _SELECTED else resolve_value(net, self.at)
        goal = resolve_value(net, unit.layer) if unit else find_scores_value(net.graph)
        return find_last_maps(net, goal, bool(unit and unit.cell))

    def _get_reference(self, value: Value) -> str | int:
        return get_value_reference(self.stepper.graph, value)

    def _format_layer_name(self, layer: str | int) -> str:
        return format_path(layer if isinstance(layer, str) else self.stepper.graph.nodes[layer].name, 30)

    def _get_unit(self) -> Unit | None:
        return Unit(*self._call.target) if isinstance(self._call.target, tuple) else None

    def _describe_target(self) -> str:
        if self.method == ROLLOUT and self._displayed_check != CURVES:
            return "the same for every class"
        if not (unit := self._get_unit()):
            if self._predictions and self._predictions[0].label == NAN_LABEL:
                return NAN_LABEL
            return format_class_name(get_class_label(self.stepper.net, self._get_selected_class() or 0))
        parts = [f"channel {unit.channel}"] * (unit.channel is not None) + [f"cell {unit.cell}"] * bool(unit.cell)
        return ", ".join([self._format_layer_name(unit.layer), *parts])  # type: ignore[arg-type]

    def _describe_result(self) -> str:
        if self.method == ROLLOUT and self._displayed_check != CURVES:
            return "Attention rollout"
        at = "" if self._call.layer is None else f" at {self._format_layer_name(self._call.layer)}"
        return f"{METHODS[self.method].label}{at}: {self._describe_target()}"

    def _describe_method(self) -> str:
        if self._displayed_check:
            return CHECKS[self._displayed_check][1]
        if self._has_map and self.completed_fraction == 1 and not self.result.any():
            return "The map is zero everywhere. Choose another target or layer."
        is_unguided = self.method == "guided_backprop" and not has_rectifier(self.stepper.net)
        return _NO_RECTIFIER_NOTE if is_unguided else METHODS[self.method].note

    def _build_charts(self) -> list[CurveChart]:
        has_curves = self._displayed_check == CURVES and self.check_result
        return build_curve_charts(self.check_result, METHODS[self.method].label) if has_curves else []

    def _build_panels(self) -> list[Panel]:
        net, image, result, unit = self.stepper.net, self._image, self.result, self._get_unit()
        if self._displayed_check == RANDOMIZATION and self.check_result:
            return build_randomization_panels(net, image, self.check_result, self._call.layer, self.smooth)
        if self._displayed_check or self.method == ABLATION:
            return []
        input_image = AnnotatedImage(image)
        if unit and unit.cell and (grid := compute_grids(net).get(resolve_value(net, unit.layer))):
            input_image.boxes.append(make_element_box(grid, unit.cell, len(image) / 50))
        if result is None or self.method == MAXIMIZATION:
            result_image = AnnotatedImage(np.full_like(image, 128) if result is None else result)
        else:
            result_image = self._annotate_map(result)
        return [
            Panel("input", input_image, build_class_rows(self._predictions)),
            Panel(self._describe_result(), result_image),
        ]

    def _annotate_map(self, result: Array) -> AnnotatedImage:
        net, layer = self.stepper.net, self._call.layer
        if layer is not None:  # A layer's maps may have no alignment, or other than two axes.
            heatmap, grid = result.reshape(-1, result.shape[-1]), compute_grids(net).get(resolve_value(net, layer))
        else:
            is_saliency = self.method in ("input_gradient", "smooth_grad")
            heatmap, grid = align_attribution(net, abs(result).max(0) if is_saliency else result)
        image = annotate_attribution(self._image, heatmap, grid, layer is None and result.ndim > 2)
        return replace(image, is_smooth=self.smooth, signed=self.method == "occlusion" or None)

    def _list_score_changes(self) -> list[Any]:
        net, classes = self.stepper.net, select_ablation_classes(self.result)
        sides = [
            Prediction(i, get_class_label(net, i), float(side[i]))
            for side in vars(self.result).values()
            for i in classes
        ]
        rows = build_class_rows(sides, 3)
        return list(zip(rows, rows[len(classes) :]))

    def _require_result(self) -> None:
        if self._error_text or (self.check_result if self._displayed_check else self.result) is None:
            raise CaffeLabError(self._error_text or "The job has no result yet. Let it run, or resume it.")
