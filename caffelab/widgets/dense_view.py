"""A dense block's connections, its growth, and the reuse of its features."""

import numpy as np
from matplotlib.figure import Figure

from ..analysis.features.origins import Reuse, feature_reuse
from ..analysis.formatting import format_count
from ..arrays import Array, is_valid_index
from ..debugger.stepper import Stepper
from ..errors import CaffeLabError
from ..net.net import Net
from ..plots.dense_figure import plot_dense_svg
from ..plots.dense_svg import render_dense_svg
from ..plots.feature_figures import plot_reuse
from .feature_pane import ChangeDetector, FeaturePane


class DenseView(FeaturePane):
    """Shows the dense block that contains the cursor's layer, or else the last one that was selected.

    `net` is a Net or a Stepper, and `block` is the 0-based index of the block to show first.
    """

    bundle_name = "dense"

    def __init__(self, net: Net | Stepper, block: int | None = None) -> None:
        super().__init__(net)
        self.block, self._layer = 0, -1
        self._size, self._change_detector = (580, 480), ChangeDetector()
        self._blocks: list[Reuse] = []
        self.refresh()
        if block is not None:
            self.show_block(block)

    def show_block(self, block: int) -> None:
        """Show the dense block with the 0-based index `block`."""
        if not is_valid_index(block, len(self._blocks)):
            raise CaffeLabError(f"block must be an integer in [0, {len(self._blocks) - 1}], got {block!r}.")
        self.block = block
        self.refresh()

    def refresh(self) -> None:
        if self._change_detector.has_changed(self.stepper.net):
            self._blocks = feature_reuse(self.stepper.net)
        if not self._blocks:
            raise CaffeLabError("The net has no dense block: no Concat joins a layer's input with its output.")
        if self._layer != (layer := self.stepper.cursor.layer):
            enclosing = (
                n for n, block in enumerate(self._blocks) if block.source_layers[0] <= layer <= block.target_layers[-1]
            )
            self._layer, self.block = layer, next(enclosing, self.block)
        block = self._blocks[index := min(self.block, len(self._blocks) - 1)]
        self.view_state = {
            "count": len(self._blocks),
            "block": index,
            "summary": f"{format_count(len(block.sources) - 1, 'unit')}, "
            f"{block.channels[0]} → {sum(block.channels)} channels",
            "svg": render_dense_svg(block, *self._size),
            "layer": layer,
            "code": f"caffe.feature_reuse(net)[{index}]",
        }

    def figure(self, all_blocks: bool = False) -> Figure:  # type: ignore[override]
        """Return a matplotlib figure of the displayed block, or with `all_blocks`, of every block's feature reuse."""
        return super().figure(all_blocks=all_blocks)

    def collect_arrays(self) -> dict[str, Array]:
        """Return the `weights`, `sources`, `targets` and `channels` of the displayed block."""
        block = self._blocks[self.view_state["block"]]
        return {name: np.array(getattr(block, name)) for name in ("weights", "sources", "targets", "channels")}

    def plot_view_state(self, all_blocks: bool = False) -> Figure:
        if all_blocks:
            return plot_reuse(self._blocks)
        view_state = self.view_state
        return plot_dense_svg(view_state["svg"], f"block {view_state['block'] + 1}: {view_state['summary']}")

    def handle_show(self, block: int) -> None:
        self.show_block(block)

    def handle_resize(self, width: int, height: int) -> None:
        self._size = (min(max(width, 300), 3000), min(max(height, 300), 3000))
        self.refresh()
