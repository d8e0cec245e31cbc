"""The base class of the views that observe a stepper."""

from ..debugger.selection import Cursor
from ..debugger.stepper import Stepper
from ..net.net import Net
from .kernel_sync import get_synced_stepper
from .pane import Pane

_NET_ACTIONS = ("upload", "path", "prepare", "target", "device", "save")  # These do not depend on the selection.


def get_started_stepper(source: Net | Stepper) -> Stepper:
    """Return the stepper of `source`. A net that has not run, or has changed, first runs forward to fill its blobs."""
    stepper = get_synced_stepper(source)
    if isinstance(source, Net):
        try:
            if stepper.is_outdated or not stepper.position:
                stepper.run_preview()
        except Exception as error:
            if error is not stepper.failure:  # The views display a layer's failure themselves.
                raise
        if stepper.cursor == Cursor():
            stepper.select(next((node.index for node in source.graph.nodes if not node.is_input), 0))
    return stepper


class StepperPane(Pane):
    def __init__(self, source: Net | Stepper, is_deferred: bool = False) -> None:
        stepper = get_started_stepper(source)
        super().__init__()
        self.stepper = stepper
        stepper.add_observer(self._on_stepper_change, is_deferred)

    def get_error_context(self, action: str) -> object:
        stepper, net, cursor = self.stepper, self.stepper.net, self.stepper.cursor
        net_state = (stepper.graph, net.editor.epoch, net.preprocessing)
        if action in _NET_ACTIONS:
            return net_state
        return (*net_state, stepper.failure, cursor.layer, cursor.role, cursor.item, cursor.diff)
