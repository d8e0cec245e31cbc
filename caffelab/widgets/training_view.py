"""The view of a solver's progress."""

import io
import time
from contextlib import redirect_stderr, redirect_stdout
from typing import Any

import ipywidgets
import traitlets

from ..errors import CaffeLabError
from ..graph.node import Node
from ..plots.curves import build_chart_state, build_charts, plot_training
from ..plots.figures import render_png
from ..plots.static_preview import StaticPreview
from ..plots.text import format_label
from ..plots.training_view_state import (
    build_layer_rows,
    build_layer_thumbnails,
    build_rollback_offer,
    list_trainable_layers,
)
from ..training.solver import Solver
from .kernel_sync import call_after_each_cell, sync_steppers
from .lab import Lab
from .pane import MAX_PRINTED_CHARACTERS, Pane
from .preview_display import PaneContainer
from .time_slicing import TimeSlicer, enable_interrupts

_SLICE_SECONDS = 0.08  # of training, after which the kernel handles notebook cells and requests
_MIN_FRAME_SECONDS = 1.0  # between redraws during a run, each of which occupies a core in the browser
_MAX_RENDER_FRACTION = 0.02  # of a run's time


class TrainingView(PaneContainer):
    """Shows and controls the training of `solver`.

    Each button has a method here. The view also follows `solver.step()` and `solver.solve()` in other cells.
    """

    children: tuple[ipywidgets.Widget, ...]

    def __init__(self, solver: Solver) -> None:
        if not isinstance(solver, Solver):
            raise CaffeLabError(
                f"TrainingView takes a solver, not {type(solver).__name__}. "
                "Make one with caffe.get_solver(path) or caffe.ArraySolver(net, x, y)."
            )
        self.solver = solver
        self.lab: Lab | None = None  # set while a batch is stepped through
        self.panel = TrainingPanel(self)
        super().__init__([self.panel])
        self.add_class("cl-training-box")
        call_after_each_cell(self.update_static_preview)

    @property
    def is_running(self) -> bool:
        return self.panel.running

    def start(self) -> None:
        """Train to `max_iter`, or beyond it until paused. Training continues only while a browser displays the view."""
        self.show_curves()
        self.panel.running = True

    def roll_back(self) -> None:
        """Call `solver.roll_back()`, which undoes a divergence, and start."""
        self.solver.roll_back()
        self.start()

    def pause(self) -> None:
        """Stop training after the current iteration."""
        self.panel.running = False

    def step(self) -> None:
        """Run one iteration. After `walk`, apply that batch's update and show it in the lab."""
        self.pause()
        self.solver.step(1)
        if self.lab and (node := self.panel.selected):
            self.lab.stepper.sync_with_net()
            item = next(index for index, parameter in enumerate(node.parameters or []) if parameter.learned)
            self.lab.stepper.select(node.index, role="param", item=item, diff=True)

    def walk(self) -> Lab:
        """Pause, and return a Lab that steps through the forward and backward pass of the next batch."""
        self.pause()
        stepper = self.solver.walk()
        if self.lab is None:
            self.lab = Lab(stepper)
            stepper.add_observer(self.panel.show_stage)
            self.children = (self.panel, self.lab)
        self.panel.refresh()
        return self.lab

    def show_curves(self) -> None:
        """Close the lab that `walk` opened. The next iteration completes its batch."""
        if lab := self.lab:
            self.children, self.lab = (self.panel,), None
            lab.close()
            self.panel.refresh()

    def select(self, layer: str | int) -> None:
        """Show the weights and maps of `layer`, a name or an index."""
        node = self.solver.net.graph.get_node(layer)
        if node not in list_trainable_layers(self.solver):
            raise CaffeLabError(f"The layer {node.name!r} has no parameters of its own that the solver changes.")
        self.panel.selected_index = node.index
        self.panel.refresh()

    def close(self) -> None:
        if getattr(self, "comm", None) is not None:
            self.pause()
            self.show_curves()
            self.panel.close()
        super().close()

    def render_static_preview(self) -> StaticPreview:
        return {"image/png": render_png(plot_training(self.solver))}

    def _get_preview_key(self) -> object:
        """Return the iteration, except during a run or a walk, which drawing the curves would slow down."""
        return self._preview_key if self.is_running or self.lab else self.solver.iter


class TrainingPanel(Pane):
    bundle_name = "training"

    running = traitlets.Bool(False).tag(sync=True)
    stage = traitlets.Unicode().tag(sync=True)  # of a walk: forward, backward, update or done

    def __init__(self, view: TrainingView) -> None:
        super().__init__()
        self._view, self._solver = view, view.solver
        self.selected_index: int | None = None
        self._listed_graph: object = None
        self._next_frame_time = 0.0
        self._time_slicer, self._captured_output = TimeSlicer(self._train_slice), io.StringIO()
        self._solver.add_observer(self._on_solver_step)
        self.refresh()

    @property
    def selected(self) -> Node | None:
        if self._listed_graph is not (graph := self._solver.net.graph):
            self._listed_graph, self._layers = graph, list_trainable_layers(self._solver)
        return next(
            (node for node in self._layers if node.index == self.selected_index), next(iter(self._layers), None)
        )

    def refresh(self, sync_other_views: bool = False) -> None:
        """Recompute `view_state`. `sync_other_views` also updates the views of nets that share the solver's weights."""
        start, solver, node = time.thread_time(), self._solver, self.selected
        with self.hold_sync():
            self.view_state = {
                "name": format_label(solver.net.name or "Unnamed net", 40),
                "summary": f"{solver.param.type} · {solver.net.device[:3].upper()}",
                "iteration": solver.iter,
                "end": (end := solver.param.max_iter),
                "iteration_text": f"{solver.iter:,}",
                "end_text": f" of {end:,}" if solver.iter <= end and end > 0 else "",
                "rate": f"{solver.learning_rate:.4g}",
                "policy": solver.param.lr_policy,
                "rollback": build_rollback_offer(solver),
                "charts": [build_chart_state(chart, solver.iter) for chart in build_charts(solver.curves)],
                "layers": build_layer_rows(solver, self._layers),
                "selected": node.index if node else None,
                "thumbnail_grids": build_layer_thumbnails(solver, node) if node else [],
            }
            self.show_stage()
            if printed := self._captured_output.getvalue():
                self.printed = printed[-MAX_PRINTED_CHARACTERS:]
                self._captured_output.truncate(self._captured_output.seek(0))
        if sync_other_views:
            sync_steppers()
        self._next_frame_time = time.perf_counter() + max(
            _MIN_FRAME_SECONDS, (time.thread_time() - start) / _MAX_RENDER_FRACTION
        )

    def show_stage(self) -> None:
        stepper = self._solver.active_stepper
        if self._view.lab is None or stepper is None:
            self.stage = "done" if self._view.lab else ""
        else:
            self.stage = ("forward", "backward", "update")[stepper.position // stepper.layer_count]

    def get_error_context(self, action: str) -> object:
        return None if action == "rate" else (self._solver.iter, self._solver.learning_rate)

    def handle_heartbeat(self) -> None:
        """Continue training. The browser sends this periodically while it displays a run."""
        if self.running:
            self._time_slicer.extend_budget()
            self.refresh()  # Colab may drop what is sent outside a request.

    def handle_step(self) -> None:
        self._view.step()

    def handle_roll_back(self) -> None:
        self._view.roll_back()
        self.refresh(sync_other_views=True)

    def handle_walk(self) -> None:
        self._view.walk()

    def handle_curves(self) -> None:
        self._view.show_curves()

    def handle_select(self, index: int) -> None:
        self._view.select(index)

    def handle_rate(self, text: str) -> None:
        try:
            rate = float(text.replace(",", ".").replace("−", "-"))
        except ValueError:
            raise CaffeLabError(f"The learning rate must be a number, such as 0.01, not {text!r:.40}.") from None
        self._solver.learning_rate = rate
        self.refresh()

    @traitlets.observe("running")
    def _on_running_change(self, change: dict[str, Any]) -> None:
        if self.running:
            self.clear_error("train")
        self._refresh_all_views()

    def _train_slice(self) -> bool:
        solver, remaining = self._solver, self._solver.param.max_iter - self._solver.iter
        try:
            with enable_interrupts(), redirect_stdout(self._captured_output), redirect_stderr(self._captured_output):
                if self.running:
                    self._view.show_curves()
                    solver.step(remaining if remaining > 0 else 10**6, _SLICE_SECONDS)
                    if solver.iter == solver.param.max_iter:
                        solver.finish_run()
                    self.running = self.running and not solver.is_stopped and solver.iter != solver.param.max_iter
                    self._view.update_static_preview()
        except (Exception, KeyboardInterrupt) as error:
            self.running = False
            if isinstance(error, Exception):
                self.show_error(error, "train")
        return self.running

    def _on_solver_step(self, is_idle: bool) -> None:
        if self.is_visible and (time.perf_counter() > self._next_frame_time or (is_idle and not self.running)):
            self._refresh_all_views()

    def _refresh_all_views(self) -> None:
        with self.isolate_errors():
            self.refresh(sync_other_views=True)
        self._remove_resolved_errors()
