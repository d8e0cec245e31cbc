"""The view of a layer's bottoms, parameters and tops, down to single elements."""

from dataclasses import replace
from typing import Any

import numpy as np
import traitlets
from matplotlib.figure import Figure

from ..analysis.features.maps import CHANNEL_ORDERS
from ..arrays import Array
from ..debugger.stepper import Stepper
from ..errors import CaffeLabError
from ..net.net import Net
from ..plots.blob_figures import plot_gallery, plot_selected_map
from ..plots.blob_maps import PLACEHOLDER_VIEWPORT, build_gallery, build_placeholder_gallery
from ..plots.blob_view_state import build_view_state
from ..plots.figures import check_scale
from ..plots.selected_tensor import DisplayOptions, SelectedTensor
from .feature_pane import ChangeDetector, FeaturePane, encode_input_thumbnail, get_current_sample
from .stepper_pane import get_started_stepper


class BlobView(FeaturePane):
    """Shows the maps of one layer's blobs and parameters.

    `net` is a Net or a Stepper. Without `layer`, the view follows the cursor that the net's views share. With `layer`,
    a name or an index, it has its own cursor and stays on that layer. `options` are those of `set`.
    """

    bundle_name = "blob"

    gallery = traitlets.Dict().tag(sync=True)
    input_image = traitlets.Unicode().tag(sync=True)

    def __init__(self, net: Net | Stepper, layer: str | int | None = None, **options: Any) -> None:
        self.options = _update_options(DisplayOptions(), options)
        super().__init__(net if layer is None else Stepper(get_started_stepper(net).net))
        self._viewport_size: tuple[int, int] | None = None  # None until the browser reports it
        self._scroll: int | None = None
        self._state: SelectedTensor | None = None
        self._change_detector = ChangeDetector()
        self.stepper.select(layer)

    def set(self, **options: Any) -> None:
        """Change the display options.

        `order` is "index", "strength", "contrast", "sparsity" or "class". `scale` is "map", "layer" or a fixed limit.
        `overlay` draws the selected map over the input image, and `colour` shows a first layer's filters in RGB.
        """
        previous, self.options = self.options, _update_options(self.options, options)
        try:
            self.refresh()
        except BaseException:
            self.options = previous
            raise
        if self.options.order != previous.order and self._state and self._state.tiles:
            self._scroll = None
            self.stepper.select(channel=int(self._state.order[0]))

    def refresh(self) -> None:
        previous, state = self._state, SelectedTensor(self.stepper, self.options)
        if not previous or previous.cursor.channel != state.cursor.channel:
            self._scroll = None
        elif state.tiles and state.sort_keys is not None:  # The selected channel moves as the ranking changes.
            is_same_ranking = previous.tiles and np.array_equal(previous.order, state.order)
            self._scroll = self._scroll if is_same_ranking else 0
        elif previous.tensor.shape != state.tensor.shape:
            self._scroll = None
        self._state = state
        with self.hold_sync():
            if self._change_detector.has_changed(
                self.stepper.net, get_current_sample(self.stepper), include_weights=False
            ):
                self.input_image = encode_input_thumbnail(self.stepper, 448)
            self.view_state = build_view_state(state)
            self.gallery = (
                build_gallery(state, *self._viewport_size, self._scroll)
                if self._viewport_size
                else build_placeholder_gallery(state)
            )

    def figure(self, chosen: bool = False, max_columns: int = 2048) -> Figure:  # type: ignore[override]
        """Return a matplotlib figure of the maps in view, or with `chosen`, of the selected map.

        The gallery is subsampled to about `max_columns` elements across.
        """
        return super().figure(chosen=chosen, max_columns=max_columns)

    def collect_arrays(self) -> dict[str, Array]:
        """Return the sample's `values`, the gallery's `order`, and the `receptive_field` of any selected element."""
        state = _require_values(self._state)
        assert state.tiles
        receptive_field = {} if (mask := state.compute_receptive_field()) is None else {"receptive_field": mask}
        return {"values": np.array(state.tiles.values), "order": state.order.copy(), **receptive_field}

    def plot_view_state(self, chosen: bool = False, max_columns: int = 2048) -> Figure:
        state = _require_values(self._state)
        if chosen:
            return plot_selected_map(state, self.view_state)
        height = (self._viewport_size or PLACEHOLDER_VIEWPORT)[1]
        return plot_gallery(state, self.view_state, self.gallery | {"height": height}, max_columns)

    def handle_viewport(self, width: int, height: int, scroll: int | None = None) -> None:
        self._viewport_size, self._scroll = (min(max(width, 40), 4000), min(max(height, 40), 4000)), scroll
        if self._state:
            self.gallery = build_gallery(self._state, *self._viewport_size, scroll)

    def handle_pick_channel(self, channel: int) -> None:
        """Select `channel` without scrolling the gallery."""
        assert self._state
        self._state.cursor = replace(self._state.cursor, channel=channel)
        self._scroll = self.gallery["scroll"]
        self.stepper.select(channel=channel)

    def handle_move(self, offset: int) -> None:
        """Select the map that is `offset` positions further on in the gallery."""
        self.stepper.select(channel=self._compute_state().find_channel_at_offset(offset))

    def handle_set(self, **options: Any) -> None:
        self.set(**options)

    def handle_run_here(self) -> None:
        cursor = self.stepper.cursor
        self.stepper.run_to(cursor.layer, cursor.diff)
        self.stepper.select(**vars(cursor))

    def handle_target(self, index: int) -> None:
        self.stepper.target = index

    def _compute_state(self) -> SelectedTensor:
        """Return an up-to-date state, even if the view is hidden."""
        self.stepper.sync_with_net()
        return _require_values(SelectedTensor(self.stepper, self.options))


def _require_values(state: SelectedTensor | None) -> SelectedTensor:
    if state is None or state.tiles is None:
        raise CaffeLabError(
            f"{state.title if state else 'The blob'} has no values yet. Run the net as far as this layer."
        )
    return state


def _update_options(options: DisplayOptions, changes: dict[str, Any]) -> DisplayOptions:
    if unknown := changes.keys() - vars(options).keys():
        raise CaffeLabError(f"Unknown option {unknown.pop()!r}. The options are {', '.join(vars(options))}.")
    options = replace(options, **changes)
    if options.order not in CHANNEL_ORDERS:
        raise CaffeLabError(f"order must be one of {', '.join(map(repr, CHANNEL_ORDERS))}, got {options.order!r}.")
    check_scale(options.scale)
    return replace(options, scale=options.scale if isinstance(options.scale, str) else float(options.scale))
