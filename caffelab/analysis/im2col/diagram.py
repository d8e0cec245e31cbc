"""The arrays of one pass through a layer, computed with the layer's own primitives.

Three products cover every pass. The image is what the window slides over, and the grid has an element for
each window position. `matrix` is the grid with each map flattened into a row.

    unfold   matrix = weights · im2col(image)      convolution forward, deconvolution's input gradient
    fold     image = col2im(weightsᵀ · matrix)     convolution's input gradient, deconvolution forward
    outer    weights = matrix · im2col(image)ᵀ     the weight gradient of both
"""

from dataclasses import replace
from functools import cached_property, partial
from math import prod

import numpy as np

from ...arrays import Array
from ...backends.columns import col2im, im2col
from ...errors import CaffeLabError, format_suggestion
from ...layer_types.convolution import Deconvolution
from ...layer_types.pooling import Pooling
from .decimal_sums import compute_decimal_sums
from .example import Example
from .panel import ElementFlag, Panel, PanelType, Slot

FORWARD, WEIGHT_GRADIENT, INPUT_GRADIENT = MODES = ("forward", "weight gradient", "input gradient")

MAX_SMALL_ELEMENTS = 25_000  # of a diagram whose every element is described without a request to the kernel
_MAX_PARTIAL_SUM_ELEMENTS = 2048  # of a panel whose partial sums playback shows
_MAX_KERNELS = 3
# The names of a pass's source, column matrix and result.
_FORWARD_NAMES = ("input", "columns", "output")
_BACKWARD_NAMES = ("top diff", "column gradient", "input gradient")
_PIXEL_PANEL_TYPES = ("image", "columns", "matrix", "grid", "rounded")


def list_modes(example: Example) -> list[str]:
    """Return the passes that `example` supports."""
    return [mode for mode in MODES if mode != WEIGHT_GRADIENT or example.params]


def _pool(layer: Pooling, x: Array) -> Array:
    return layer.compute_max(x) if layer.method == "MAX" else compute_decimal_sums(layer.compute_average, x)


def _sum_maps(maps: Array) -> Array:
    return compute_decimal_sums(lambda rows: rows.sum(axis=1), maps.reshape(len(maps), -1))


class Diagram:
    """The panels of one pass. Unless `unfolded` is set, the matrices are computed but left out of `panels`."""

    def __init__(self, example: Example, mode: str = FORWARD, unfolded: bool = True) -> None:
        if mode not in list_modes(example):
            raise CaffeLabError(f"This layer has the modes {list_modes(example)}, and no {mode!r}.")
        self.example, self.mode, self.window = example, mode, example.window
        self.unfolded = unfolded
        self.is_deconvolution = isinstance(example.layer, Deconvolution)
        self.pooling = example.layer if isinstance(example.layer, Pooling) else None
        self.flow = (
            "outer" if mode == WEIGHT_GRADIENT else "unfold" if (mode == FORWARD) != self.is_deconvolution else "fold"
        )
        self.position_count = prod(example.grid_shape[1:])
        self.margins = self.window.get_margins(example.image_shape[1:])
        self._padded_window = replace(self.window, pad=(0, 0), round_up=False, extra_pad=())
        self._image_flags = self._compute_margin_flags(mode)
        self.panels_by_type: dict[PanelType, Panel] = {}
        self.argmax_indices: Array | None = None  # for MAX pooling: the argmax of each channel's windows
        with np.errstate(all="ignore"):
            if self.pooling:
                self._build_pooling(self.pooling)
            else:
                {"unfold": self._build_unfold, "fold": self._build_fold, "outer": self._build_outer}[self.flow]()
                self._add_kernels()

    @property
    def panels(self) -> list[Panel]:
        return [panel for panel_type, panel in self.panels_by_type.items() if self.is_shown(panel_type)]

    @cached_property
    def element_count(self) -> int:
        return sum(panel.values.size for panel in self.panels)

    @cached_property
    def shows_partial_sums(self) -> bool:
        """Whether playback accumulates the sums over window positions, instead of showing them complete."""
        sums = [panel for panel in self.panels if panel.is_result and not panel.fill_axis]
        is_small = self.element_count <= MAX_SMALL_ELEMENTS
        return is_small and all(panel.values.size <= _MAX_PARTIAL_SUM_ELEMENTS for panel in sums)

    def is_shown(self, panel_type: PanelType) -> bool:
        return panel_type in self.panels_by_type and (
            self.unfolded or panel_type not in ("columns", "weights", "matrix")
        )

    def is_intensity(self, panel: Panel) -> bool:
        """Return whether `panel` holds a photo's pixels, filtered or not, with no negative value."""
        holds_pixels = self.example.is_photo and self.mode == FORWARD and panel.panel_type in _PIXEL_PANEL_TYPES
        return holds_pixels and bool(panel.values.min() >= 0)

    def get_panel(self, name: str) -> Panel:
        panels_by_name = {panel.name: panel for panel in self.panels}
        if name not in panels_by_name:
            raise CaffeLabError(
                f"There is no array {name!r} in this mode.{format_suggestion(str(name), panels_by_name)}"
            )
        return panels_by_name[name]

    def get_matrix(self, panel_type: PanelType) -> Array:
        """Return a panel's 2-D array, undoing the transposition with which it is displayed."""
        panel = self.panels_by_type[panel_type]
        return panel.values[0].T if panel.transposed else panel.values[0]

    def compute_partial_sums(self, position_count: int) -> dict[str, Array]:
        """Return, by name, the panels that sum over window positions, with only the first `position_count` terms."""
        if self.flow == "unfold" or not self.shows_partial_sums:
            return {}
        if self.flow == "outer":
            panel = self.panels_by_type["weights" if self.unfolded else "kernels"]
            grid, columns = (self.get_matrix(name)[:, :position_count] for name in ("matrix", "columns"))
            sums = {panel.name: self._compute_weight_gradient(grid, columns).reshape(panel.values.shape)}
            if (bias := self.panels_by_type.get("bias")) and not self.is_deconvolution:
                sums[bias.name] = _sum_maps(grid).reshape(bias.values.shape)
            return sums
        is_included = np.arange(self.position_count) < position_count
        columns = np.where(is_included, self.get_matrix("columns"), 0)  # A product with 0 would turn inf into NaN.
        return {
            self.panels_by_type["image"].name: self._fold_columns(columns),
            self.panels_by_type["coverage"].name: self._compute_coverage(is_included),
        }

    def _add_panel(
        self,
        name: str,
        panel_type: PanelType,
        slot: Slot,
        values: Array,
        *,
        is_result: bool = False,
        transposed: bool = False,
        flags: Array | None = None,
        note: str = "",
    ) -> None:
        if panel_type in ("image", "forward_input"):
            flags = self._image_flags if panel_type == "image" else self._compute_margin_flags(FORWARD)
            note = (
                ", padded"
                if max(self.window.pad + self.window.pad_end) > 0
                else ", extended" * bool(np.any(self.margins))
            )
        elif panel_type == "columns" and self._image_flags is not None:
            flags = im2col(self._image_flags, self._padded_window)[None]
        values = values if values.ndim == 3 else values.reshape(1, len(values), -1)
        if transposed:
            values, flags = values.mT, None if flags is None else flags.mT
        self.panels_by_type[panel_type] = Panel(name, panel_type, slot, values, is_result, transposed, flags, note)

    def _compute_margin_flags(self, mode: str) -> Array | None:
        if not np.any(self.margins) and not self.pooling:
            return None
        blank = ElementFlag.BLANK if self.pooling and self.pooling.method == "MAX" and mode == FORWARD else 0
        flags = np.zeros(self.example.image_shape, np.uint8)
        pads = [(begin, max(end, 0)) for begin, end in zip(self.window.pad, self.window.pad_end)]
        flags = np.pad(flags, [(0, 0), *pads], constant_values=ElementFlag.PADDING | blank)
        overhang = [(0, 0), *((0, after - end) for (_, after), (_, end) in zip(self.margins, pads))]
        return np.pad(flags, overhang, constant_values=ElementFlag.EXTRA | (ElementFlag.BLANK if self.pooling else 0))

    def _pad_image(self, image: Array) -> Array:
        return np.pad(image, [(0, 0), *self.margins])

    def _split_groups(self, matrix: Array) -> Array:
        return matrix.reshape(self.example.groups, len(matrix) // self.example.groups, -1)

    def _list_biases(self) -> list[Array]:
        """Return the bias, in a list, if this pass adds it. Without `unfolded`, a bias of zero is omitted."""
        return [bias for bias in self.example.params[1:] if self.mode == FORWARD and (self.unfolded or bias.any())]

    def _multiply_columns(self, weights: Array, columns: Array, bias: Array | None = None) -> Array:
        product = (self._split_groups(weights) @ self._split_groups(columns)).reshape(len(weights), -1)
        if bias is not None:
            product += bias[:, None]
        return product

    def _build_unfold(self) -> None:
        example, weights = self.example, self.example.params[0]
        image = example.top_diff() if self.is_deconvolution else example.x
        names = _BACKWARD_NAMES if self.is_deconvolution else _FORWARD_NAMES
        columns = im2col(image, self.window)
        biases = self._list_biases()
        product = compute_decimal_sums(self._multiply_columns, weights, columns, *biases)
        self._add_panel(names[0], "image", "source", self._pad_image(image))
        self._add_panel(names[1], "columns", "right", columns, is_result=True)
        self._add_panel("weights", "weights", "left", weights.reshape(len(weights), -1))
        for bias in biases:
            self._add_panel("bias", "bias", "left", bias)
        self._add_panel("product", "matrix", "result", product, is_result=True, note=" + bias" * len(biases))
        self._add_panel(names[2], "grid", "sink", product.reshape(example.grid_shape), is_result=True)

    def _build_fold(self) -> None:
        example, weights = self.example, self.example.params[0]
        grid = example.x if self.is_deconvolution else example.top_diff()
        names = _FORWARD_NAMES if self.is_deconvolution else _BACKWARD_NAMES
        columns = compute_decimal_sums(np.matmul, self._split_groups(weights).mT, self._split_groups(grid))
        self._add_panel(names[0], "grid", "source", grid)
        self._add_panel(f"{names[0]} rows", "matrix", "right", grid.reshape(len(grid), -1))
        self._add_panel("weights", "weights", "left", weights.reshape(len(weights), -1), transposed=True)
        for bias in self._list_biases():
            self._add_panel("bias", "bias", "left", bias)
        self._add_folded(names[1], names[2], columns.reshape(-1, self.position_count))

    def _add_folded(self, columns_name: str, image_name: str, columns: Array) -> None:
        self._add_panel(columns_name, "columns", "result", columns, is_result=True)
        self._add_panel(image_name, "image", "sink", self._fold_columns(columns), is_result=True)
        flags = None if self._image_flags is None else self._image_flags[:1] & ~np.uint8(ElementFlag.ARGMAX)
        coverage = self._compute_coverage(np.ones(self.position_count))
        self._add_panel("coverage", "coverage", "sink", coverage, is_result=True, flags=flags)

    def _fold_columns(self, columns: Array) -> Array:
        """Apply col2im, keeping the values in the padding, which the layer discards."""
        channels, *size = self.example.image_shape
        padded = (channels, *(length + sum(margin) for length, margin in zip(size, self.margins)))

        def fold(columns: Array, bias: Array | None = None) -> Array:
            image = col2im(columns, padded, self._padded_window)
            return image if bias is None else image + bias[:, None, None]

        return compute_decimal_sums(fold, columns, *self._list_biases())

    def _compute_coverage(self, is_included: Array) -> Array:
        ones = np.tile(is_included.astype(np.float32), (self.window.taps, 1))
        return col2im(ones, (1, *self.panels_by_type["image"].values.shape[1:]), self._padded_window)

    def _add_kernels(self) -> None:
        """Add a panel with the weights in the window's shape, unless there are too many kernels to display."""
        kernels = self.example.params[0].reshape(-1, *self.window.kernel)
        if self.flow == "outer" and not self.unfolded:
            gradient = self.get_matrix("weights").reshape(kernels.shape)
            self._add_panel("weight gradient", "kernels", "result", gradient, is_result=True)
        elif not self.unfolded or (self.mode == FORWARD and self.window.taps > 1 and len(kernels) <= _MAX_KERNELS):
            self._add_panel("kernels", "kernels", "source", kernels)

    def _build_outer(self) -> None:
        example = self.example
        image, grid = (example.top_diff(), example.x) if self.is_deconvolution else (example.x, example.top_diff())
        names = ("top diff", "column gradient", "input") if self.is_deconvolution else ("input", "columns", "top diff")
        self._add_panel(names[0], "image", "source", self._pad_image(image))
        self._add_panel(names[2], "grid", "source", grid)
        self._add_panel(names[1], "columns", "right", im2col(image, self.window), transposed=True, is_result=True)
        self._add_panel(f"{names[2]} rows", "matrix", "left", grid.reshape(len(grid), -1))
        gradient = self._compute_weight_gradient(grid, self.get_matrix("columns"))
        self._add_panel("weight gradient", "weights", "result", gradient, is_result=True)
        if example.params[1:]:
            self._add_panel("bias gradient", "bias", "sink", _sum_maps(example.top_diff()), is_result=True)

    def _compute_weight_gradient(self, grid: Array, columns: Array) -> Array:
        gradient = compute_decimal_sums(np.matmul, self._split_groups(grid), self._split_groups(columns).mT)
        return gradient.reshape(len(grid), -1)

    def _build_pooling(self, layer: Pooling) -> None:
        example, x, is_max = self.example, self.example.x[None], layer.method == "MAX"
        if self.mode == FORWARD:
            pooled = _pool(layer, x)[0]
            self._add_panel("input", "image", "source", self._pad_image(example.x))
            self._add_panel("columns", "columns", "right", im2col(example.x, self.window), is_result=True)
            self._add_panel("maxima" if is_max else "means", "matrix", "result", pooled, is_result=True)
            self._add_panel("output", "grid", "sink", pooled.reshape(example.grid_shape), is_result=True)
            self._add_other_rounding(layer)
        else:
            dy = example.top_diff().reshape(1, len(example.x), 1, -1)
            self._add_panel("top diff", "grid", "source", example.top_diff())
            self._add_panel("top diff rows", "matrix", "right", dy[0, :, 0])
            if is_max:
                self._add_panel("input", "forward_input", "source", self._pad_image(example.x))
                columns = layer.compute_max_gradient(x, dy)
            else:
                columns = compute_decimal_sums(partial(layer.compute_average_gradient, x), dy)
            self._add_folded("column gradient", "input gradient", columns.reshape(-1, self.position_count))
        if is_max:
            self.argmax_indices = layer.unfold_windows(x)[0].argmax(axis=1)
            is_argmax = (np.arange(self.window.taps)[:, None] == self.argmax_indices[:, None]).reshape(
                -1, self.position_count
            )
            image = self.panels_by_type["image"]
            image_argmax_mask = col2im(is_argmax, image.values.shape, self._padded_window)
            masks = {"columns": is_argmax, "image": image_argmax_mask, "forward_input": image_argmax_mask}
            for panel_type, panel in self.panels_by_type.items():
                if panel_type in masks:
                    assert panel.flags is not None
                    panel.flags = panel.flags | masks[panel_type] * np.uint8(ElementFlag.ARGMAX)

    def _add_other_rounding(self, layer: Pooling) -> None:
        spec = type(layer.spec).FromString(layer.spec.SerializeToString())
        spec.pooling_param.ClearField("ceil_mode")
        spec.pooling_param.round_mode = "FLOOR" if layer.round_up else "CEIL"
        other, x = Pooling(spec, layer.phase), self.example.x[None]
        try:
            shape = other.top_shapes([x.shape])[0][1:]
        except CaffeLabError:  # The window fits only when rounding up.
            return
        if shape == self.example.grid_shape and not self.unfolded:
            return
        values = _pool(other, x).reshape(shape)
        self._add_panel(f"with {'FLOOR' if layer.round_up else 'CEIL'}", "rounded", "sink", values, is_result=True)
        self.panels_by_type["grid"].note = f", {'CEIL' if layer.round_up else 'FLOOR'}"
        floor, ceil = sorted(
            (self.panels_by_type["grid"], self.panels_by_type["rounded"]), key=lambda panel: panel.values.size
        )
        ceil.flags = np.full(ceil.values.shape, ElementFlag.EXTRA, np.uint8)
        ceil.flags[:, : floor.values.shape[1], : floor.values.shape[2]] = 0
