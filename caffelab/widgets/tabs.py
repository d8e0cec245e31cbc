"""The lab's tab registry, and the bar that shows the tabs that apply to the selected layer."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import traitlets

from ..analysis.features.attention import find_attentions
from ..analysis.features.origins import find_dense_blocks
from ..analysis.features.targets import find_image_input, find_prediction_value
from ..analysis.im2col.example import can_explore
from ..debugger.stepper import Stepper
from ..errors import CaffeLabError
from ..graph.node import Node
from ..net.net import Net
from .attention_view import AttentionView
from .blob_view import BlobView
from .conv_explorer import ConvExplorer
from .dataset_view import DatasetView
from .dense_view import DenseView
from .digit_pad import DigitPad, can_draw
from .edit_view import EditView
from .pane import Pane
from .patch_view import PatchView
from .picture_view import PictureView
from .report_view import CHECK, HEALTH, PROFILE, ReportView
from .stepper_pane import StepperPane
from .why_view import WhyView


@dataclass(frozen=True)
class Tab:
    """A tab of the lab. Its view is created when it is first opened, and is refreshed only while it is active."""

    name: str
    create_view: Callable[[Stepper], Pane]  # tabs with the same factory share one view
    applies: Callable[[Net, Node], bool] = lambda net, node: True  # to the selected layer
    on_open: Callable[[Any], None] = lambda view: None  # called each time that the tab becomes active
    is_wide: bool = False  # whether a narrow lab hides the graph for it


class _CursorExplorer(ConvExplorer):
    def __init__(self, stepper: Stepper) -> None:
        super().__init__(stepper, stepper.cursor.layer, sample=stepper.cursor.sample)

    def refresh(self) -> None:
        assert self.stepper
        self.show_layer(self.stepper.cursor.layer, self.stepper.cursor.sample)
        super().refresh()


def _has_image_input(net: Net, node: Node) -> bool:
    return find_image_input(net) is not None


def _can_classify(net: Net, node: Node) -> bool:
    """Return whether the net maps an image to class scores."""
    if not _has_image_input(net, node) or net.preprocessing is None:
        return False
    return set(net.runtime.view.data[find_prediction_value(net.runtime.graph)].shape[2:]) <= {1}


def _can_scan(net: Net, node: Node) -> bool:
    return _has_image_input(net, node) and net.preprocessing is not None and bool(node.bottoms and node.tops)


_dense_cache: WeakKeyDictionary[Net, tuple[object, bool]] = WeakKeyDictionary()


def _has_dense_block(net: Net, node: Node) -> bool:
    """Return whether `net` has a dense block. The result is cached by topology, which few edits change."""
    graph = net.runtime.graph
    wiring = [(value.producer.type, len(value.consumers), value.producer.parameters is None) for value in graph.values]
    if net not in _dense_cache or _dense_cache[net][0] != wiring:
        _dense_cache[net] = (wiring, bool(find_dense_blocks(net)))
    return _dense_cache[net][1]


MAPS = "Maps"
TABS = {
    tab.name: tab
    for tab in (
        Tab(MAPS, BlobView),
        Tab("Draw", DigitPad, lambda net, node: can_draw(net)),
        Tab("Picture", PictureView, _has_image_input),
        Tab("Why", WhyView, _has_image_input, is_wide=True),
        Tab("Attention", AttentionView, lambda net, node: bool(find_attentions(net)), is_wide=True),
        Tab("Dense", DenseView, _has_dense_block),
        Tab("Patches", PatchView, _can_scan),
        Tab("Dataset", DatasetView, _can_classify, is_wide=True),
        Tab("im2col", _CursorExplorer, can_explore, is_wide=True),
        Tab("Params", EditView, is_wide=True),
        Tab(CHECK, ReportView, lambda net, node: not node.is_input, lambda view: view.open_tab(CHECK)),
        Tab(HEALTH, ReportView, on_open=lambda view: view.open_tab(HEALTH)),
        Tab(PROFILE, ReportView, on_open=lambda view: view.open_tab(PROFILE)),
    )
}


def get_tab(name: str) -> Tab:
    if name not in TABS:
        raise CaffeLabError(f"The lab has no tab {name!r}. Its tabs are {', '.join(TABS)}.")
    return TABS[name]


class Tabs(StepperPane):
    """The tab bar. `requested` is the last tab selected, and `active` is that tab if it applies, and otherwise Maps."""

    bundle_name = "tabs"

    active = traitlets.Unicode(MAPS)
    shows_graph = traitlets.Bool(None, allow_none=True).tag(sync=True)  # None: if the lab is wide enough
    on_page = traitlets.Bool(True).tag(sync=True)  # False once the last view of the lab has been removed

    def __init__(self, stepper: Stepper) -> None:
        super().__init__(stepper)
        self.requested = MAPS
        self.refresh()

    def refresh(self) -> None:
        node = self.stepper.graph.nodes[self.stepper.cursor.layer]
        names = [name for name, tab in TABS.items() if tab.applies(self.stepper.net, node)]
        self.active = self.requested if self.requested in names else MAPS
        self.view_state = {"names": names, "active": self.active, "is_wide": TABS[self.active].is_wide}

    def handle_select_tab(self, name: str) -> None:
        self.requested = get_tab(name).name
        self.stepper.notify_observers()
