"""The lab's Check, Health and Profile tabs."""

from collections.abc import Callable

from ..analysis.checking.check import check_gradient
from ..analysis.comparison import compare
from ..analysis.health import health
from ..analysis.timing import profile
from ..debugger.stepper import Stepper
from ..graph.layer_classes import TUNED, is_custom
from ..layer_types.registry import DEFAULT
from ..plots import reports
from ..plots.layer_tensors import get_layer_reference
from ..plots.text import format_label
from ..runtime.layer_replacement import list_implementations
from .pane import format_error
from .stepper_pane import StepperPane

CHECK, HEALTH, PROFILE = "Check", "Health", "Profile"


class ReportView(StepperPane):
    """A report runs layers, so it is computed only on request. A later change to the net marks it as stale."""

    bundle_name = "report"
    extra_css = reports.STYLE.read_text()

    def __init__(self, stepper: Stepper) -> None:
        super().__init__(stepper)
        self.tab = CHECK
        # By tab: the report's dependencies, HTML and Python expression.
        self._reports: dict[str, tuple[list[object], str, str]] = {}

    def open_tab(self, tab: str) -> None:
        self.tab = tab
        if not self._is_current():
            self.handle_run_report()
        self.refresh()

    def refresh(self) -> None:
        node = self.stepper.graph.nodes[self.stepper.cursor.layer]
        _, html, code = self._reports.get(self.tab, (None, "", ""))
        implementations = list_implementations(node) if self.tab == CHECK else []
        default = next((name for name in implementations if name != TUNED or self.stepper.net.runtime.is_tuned), "")
        fallback = default if node.implementation == DEFAULT else ""
        layer_title = f"{format_label(node.name, 40)}{' (custom)' * is_custom(node.layer)}"
        self.view_state = {
            "title": layer_title if self.tab == CHECK else self.tab,
            "button": {CHECK: "Check its gradient", HEALTH: "Check again", PROFILE: "Time again"}[self.tab],
            "html": html,
            "is_stale": not self._is_current(),
            "code": code,
            "implementations": implementations if len(implementations) > 1 else [],
            "implementation": node.implementation if node.implementation in implementations else fallback,
        }

    def handle_run_report(self) -> None:
        layer = self.stepper.cursor.layer
        if self.tab == CHECK:
            self._store_report(
                f"check_gradient(net, {self._format_layer_argument()})", lambda: check_gradient(self.stepper.net, layer)
            )
        else:
            function = health if self.tab == HEALTH else profile
            self._store_report(f"{function.__name__}(net)", lambda: function(self.stepper.net))

    def handle_use(self, implementation: str) -> None:
        self.stepper.net.use(implementation, self.stepper.cursor.layer)

    def handle_compare(self, implementation: str) -> None:
        layer = self.stepper.cursor.layer
        self._store_report(
            f"compare(net, {self._format_layer_argument()}, {implementation!r})",
            lambda: compare(self.stepper.net, layer, implementation),
        )

    def handle_select(self, layer: int) -> None:
        self.stepper.select(layer)

    def _get_dependencies(self) -> list[object]:
        """Return the objects whose replacement makes a report stale."""
        view = self.stepper.net.runtime.view
        layer = view.graph.nodes[self.stepper.cursor.layer] if self.tab == CHECK else None
        return [
            view.graph,
            view.params,
            self.stepper.net.runtime.device,
            layer,
            *(view.data[value] for value in view.graph.inputs),
            *view.patches.values(),
        ]

    def _is_current(self) -> bool:
        stored = self._reports[self.tab][0] if self.tab in self._reports else []
        return list(map(id, stored)) == list(map(id, self._get_dependencies()))

    def _format_layer_argument(self) -> str:
        graph = self.stepper.graph
        return repr(get_layer_reference(graph, graph.nodes[self.stepper.cursor.layer]))

    def _store_report(self, code: str, run_report: Callable[[], object]) -> None:
        try:
            html = reports.render_report(run_report())
        except Exception as error:  # The layer's error is displayed instead of the report.
            html = reports.render_failure(format_error(error))
        self._reports[self.tab] = (self._get_dependencies(), html, f"caffe.{code}")
        self.refresh()
