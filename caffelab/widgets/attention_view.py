"""The view of an attention's heads, and of what one query attends to."""

from contextlib import suppress
from typing import Any

import numpy as np
import traitlets
from matplotlib.figure import Figure

from ..analysis.features.attention import (
    Attention,
    TokenSet,
    find_attentions,
    find_nearest_attention,
    read_attention,
    require_attentions,
    resolve_attention,
)
from ..analysis.features.maps import input_picture
from ..analysis.features.targets import get_value_reference
from ..arrays import Array, is_valid_index
from ..debugger.stepper import Stepper
from ..errors import CaffeLabError
from ..net.net import Net
from ..plots.attention_maps import AttentionMaps
from ..plots.text import format_label
from .feature_pane import ChangeDetector, FeaturePane, encode_input_thumbnail, get_current_sample


class AttentionView(FeaturePane):
    """Shows the attention of `net`, a Net or a Stepper, that is nearest to the cursor.

    `layer`, as for `get_attention`, moves the cursor first. `options` are those of `set`.
    """

    bundle_name = "attention"

    attention = traitlets.Dict().tag(sync=True)  # apart from `view_state`, since it is large and changes less often
    input_image = traitlets.Unicode().tag(sync=True)

    def __init__(self, net: Net | Stepper, layer: str | int | None = None, **options: Any) -> None:
        self.head: int | None = None
        self._row = 0  # the query, as a flat index into windows × queries
        self._maps: AttentionMaps | None = None
        self._change_detector, self._image_change_detector = ChangeDetector(), ChangeDetector()
        require_attentions(Stepper.get_shared(net).net)
        super().__init__(net)
        if layer is not None:
            self.stepper.select(resolve_attention(self.stepper.net, layer).softmax.index)
        self.set(**options)

    def set(self, **options: Any) -> None:
        """Change the selection.

        `head` is an index, or None for the mean of the heads. `query` is the (row, column) of a patch, or the index of
        a row of the matrix, counted through all windows.
        """
        if unknown := options.keys() - {"head", "query"}:
            raise CaffeLabError(f"Unknown option {unknown.pop()!r}. The options are head and query.")
        maps = self._read_maps()[1]
        head, row = options.get("head", self.head), _find_row(maps.geometry.queries, options.get("query", self._row))
        if head is not None and not is_valid_index(head, maps.head_count):
            raise CaffeLabError(f"head must be None or an integer below {maps.head_count}, got {head!r}.")
        self.head, self._row = None if head is None else int(head), row
        self.refresh()

    def refresh(self) -> None:
        net = self.stepper.net
        with self.hold_sync():
            attention, maps = self._read_maps()
            sample, reference = (get_current_sample(self.stepper), _get_reference(net, attention))
            call = f"caffe.get_attention(net, {reference!r}{f', sample={sample}' * bool(sample)})"
            self.view_state = {
                "layers": [(other.softmax.index, _format_name(other)) for other in find_attentions(net)],
                "layer": attention.softmax.index,
                "summary": maps.describe_shape(),
                "head": self.head,
                "row": self._row,
                "row_weights": maps.get_rows(self._row).tobytes(),
                "matrix": maps.render_matrix(self.head, self._row),
                "code": call + maps.format_index(self.head, self._row),
            }

    def collect_arrays(self) -> dict[str, Array]:
        """Return the `attention` as `get_attention` does, and for patches the query's `maps` and the `picture`."""
        maps = self._read_maps()[1]
        arrays = {"attention": maps.weights[0] if len(maps.weights) == 1 else maps.weights}
        if maps.image is not None and maps.geometry.keys.grid:
            arrays |= {"maps": maps.get_maps(self._row)[:-1], "picture": maps.image}
        return {name: array.copy() for name, array in arrays.items()}

    def plot_view_state(self) -> Figure:
        attention, maps = self._read_maps()
        return maps.plot(self.head, self._row, f"{_format_name(attention)}: {maps.describe_shape()}")

    def handle_set(self, **options: Any) -> None:
        self.set(**options)

    def handle_row(self, row: int) -> dict[str, bytes]:
        """Return the weights of one query, for an attention that is too large to send whole."""
        maps = self._read_maps()[1]
        return {"weights": maps.get_rows(min(row, maps.geometry.queries.ids.size - 1)).tobytes()}

    def _read_maps(self) -> tuple[Attention, AttentionMaps]:
        """Return the cursor's attention. Read and send its weights again only if they may have changed."""
        net, sample = self.stepper.net, get_current_sample(self.stepper)
        require_attentions(net)
        attention, previous = find_nearest_attention(net, net.graph.nodes[self.stepper.cursor.layer]), self._maps
        if self._change_detector.has_changed(net, attention.softmax.index, sample) or not previous:
            self._maps = None  # so that a failure is not cached
            weights, geometry = read_attention(net, attention, sample)
            image = input_picture(net, sample) if geometry.queries.grid or geometry.keys.grid else None
            self._maps = AttentionMaps(weights, geometry, image)
            self._row = _convert_row(self._row, previous.geometry.queries if previous else None, geometry.queries)
            self.head = self.head if (self.head or 0) < self._maps.head_count else None
            if self._image_change_detector.has_changed(net, sample, include_weights=False):
                self.input_image = encode_input_thumbnail(self.stepper, 448)
            self.attention = self._maps.serialize()
        assert self._maps
        return attention, self._maps


def _format_name(attention: Attention) -> str:
    return format_label(attention.softmax.name.removesuffix(".probabilities"), 60)


def _get_reference(net: Net, attention: Attention) -> str | int:
    """Return the shortest name by which `get_attention` finds `attention`."""
    with suppress(CaffeLabError):
        if resolve_attention(net, name := attention.softmax.name.removesuffix(".probabilities")) == attention:
            return name
    return get_value_reference(net.graph, attention.probabilities)


def _find_row(queries: TokenSet, query: Any) -> int:
    """Return the row of `query`, which is a row already or the (row, column) of a patch."""
    grid = queries.grid
    if is_valid_index(query, queries.ids.size):
        return int(query)
    if grid and isinstance(query, tuple) and len(query) == 2 and all(map(is_valid_index, query, grid.size)):
        return int(np.argmax(queries.ids == np.ravel_multi_index(query, grid.size)))
    patches = f", or a (row, column) below {grid.size}" if grid else ""
    raise CaffeLabError(f"query must be an integer below {queries.ids.size}{patches}, got {query!r}.")


def _convert_row(row: int, source: TokenSet | None, target: TokenSet) -> int:
    """Return the row of `target` for the same token or position. The default is the class token, or the center."""
    if not target.grid:
        return row if source and row < target.ids.size else 0
    token = int(source.ids.flat[row]) if source else -1
    if source and source.grid and 0 <= token < source.patch_count:
        token = int(target.grid.find_nearest_indices(source.grid.get_centers().ravel()[token]))
    elif target.count > target.patch_count:
        extra_index = token - source.patch_count if source and source.grid else 0
        token = int(np.clip(target.patch_count + extra_index, target.patch_count, target.count - 1))
    else:
        token = target.grid.size[0] // 2 * target.grid.size[1] + target.grid.size[1] // 2
    return int(np.argmax(target.ids == token))
