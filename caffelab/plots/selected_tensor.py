"""The tensor at a stepper's cursor, arranged as maps. BlobView and its exports draw it."""

from dataclasses import dataclass, replace
from math import prod

import numpy as np

from ..analysis.features.alignment import trace_layouts
from ..analysis.features.filters import colour_filters, reads_color_image
from ..analysis.features.maps import argsort_descending, class_weights, measure_channels
from ..analysis.features.origins import find_value_spans
from ..analysis.features.receptive_fields import receptive_field
from ..analysis.features.targets import find_image_input, find_scores_value
from ..analysis.statistics import compute_statistics
from ..arrays import Array, format_shape
from ..debugger.stepper import Stepper
from .layer_tensors import LayerTensor, list_layer_tensors
from .tiles import Tiles


@dataclass(frozen=True)
class DisplayOptions:
    order: str = "index"
    scale: str | float = "map"  # or "layer", or a fixed limit
    overlay: bool = True  # whether the selected map is drawn over the input image
    colour: bool = True  # whether filters that read a colour image are drawn as RGB


class SelectedTensor:
    def __init__(self, stepper: Stepper, options: DisplayOptions) -> None:
        self.stepper, self.net, self.cursor, self.options = stepper, stepper.net, stepper.cursor, options
        self.node = stepper.graph.nodes[self.cursor.layer]
        self.tensors = list_layer_tensors(stepper, self.node, self.cursor.diff)
        selected = [
            tensor for tensor in self.tensors if (tensor.role, tensor.index) == (self.cursor.role, self.cursor.item)
        ]
        self.tensor = (selected or self.tensors)[-1]
        self.tiles = self.read_tiles(self.tensor)
        is_weights = self.tensor.role == "param" and not self.tensor.index and not self.cursor.diff
        self.has_colour = bool(self.tiles) and is_weights and reads_color_image(self.net, self.node)
        self.colours = colour_filters(self.net, self.node.index) if self.has_colour and options.colour else None
        value = self.tensor.value
        self.trace = trace_layouts(self.net)
        layout = self.trace.layouts.get(value) if value else None
        is_rearranged = bool(self.tiles and self.tiles.map_offsets is not None)
        has_maps = bool(layout) if is_rearranged else len(self.tensor.shape or ()) == 4
        self.has_channels = bool(value and self.tiles and has_maps and not self.tiles.is_vector)
        self.grid = layout.grid if layout and self.has_channels else None
        has_origins = self.tiles and not is_rearranged
        self.channel_spans = find_value_spans(self.net, value, self.trace.shapes) if value and has_origins else []
        if self.tiles:
            self.count = len(self.tiles.maps if self.colours is None else self.colours)
            tokens, values = self.tiles.tokens, self.tiles.values
            values = values if tokens is None else np.append(values, tokens)
            self.statistics = compute_statistics(values if values.dtype.kind == "f" else values.astype(float))
            self.is_signed = self.statistics.minimum < 0 or self.cursor.diff
            self.channel = min(self.cursor.channel, self.count - 1)
            self.sort_keys = self._compute_sort_keys()
            self.order = np.arange(self.count) if self.sort_keys is None else argsort_descending(self.sort_keys)
            has_element = self.has_channels and 0 <= self.cursor.cell < self.tiles.maps[0].size
            self.element = divmod(self.cursor.cell, self.tiles.maps.shape[2]) if has_element else None

    @property
    def name(self) -> str:
        """The tensor's name. A blob takes its layer's name, which distinguishes the versions of an in-place blob."""
        value = self.tensor.value
        if not value:
            return f"{self.node.name} {self.tensor.name}"
        return value.producer.name if len(value.producer.tops) == 1 else value.name

    @property
    def title(self) -> str:
        return f"{self.name} {'diff' if self.cursor.diff else 'data'}, {format_shape(self.tensor.shape)}"

    @property
    def sample_count(self) -> int:
        value, shape = self.tensor.value, self.tensor.shape or ()
        if not value or len(shape) < 2:
            return 1
        if (layout := self.trace.layouts.get(value)) and not layout.is_nchw:
            return layout.maps_shape[0]
        batch_axis = 0 if layout else self.trace.find_batch_axis(value)
        return 1 if batch_axis is None else shape[batch_axis]

    @property
    def sample(self) -> int:
        return min(self.cursor.sample, max(self.sample_count - 1, 0))

    def find_channel_at_offset(self, offset: int) -> int:
        """Return the channel that is `offset` positions from the selected one in the gallery's order, or at its end."""
        if self.tiles and not self.tiles.is_vector:
            order = self.order.tolist()
        else:  # The channels of a vector are its elements.
            shape = self.tensor.shape or ()
            order = range(
                max(self.tiles.values.size if self.tiles else prod(shape[1:2] if self.tensor.value else shape[:1]), 1)
            )
        position = order.index(min(self.cursor.channel, len(order) - 1)) + offset
        return order[min(max(position, 0), len(order) - 1)]

    def compute_receptive_field(self) -> Array | None:
        """Return the receptive field mask of the selected element, or None."""
        if not (self.element and self.tensor.value and find_image_input(self.net)):
            return None
        return receptive_field(self.net, self.tensor.value, self.element, self.channel)

    def find_in_place_counterpart(self, tensor: LayerTensor) -> LayerTensor | None:
        namesakes = (other for other in self.tensors if other.name == tensor.name)
        return next((other for other in namesakes if {other.role, tensor.role} == {"bottom", "top"}), None)

    def get_in_place_stage(self, tensor: LayerTensor) -> str:
        return "" if not self.find_in_place_counterpart(tensor) else "before" if tensor.role == "bottom" else "after"

    def read_tiles(self, tensor: LayerTensor) -> Tiles | None:
        if tensor.storage is None or not prod(tensor.storage.shape):
            return None
        if tensor.value:
            return Tiles.from_value(self.net, tensor.value, tensor.storage, self.cursor.sample)
        array, layer = self._read_array(tensor), self.node.layer
        bottom_shapes = [other.shape or () for other in self.tensors if other.role == "bottom"]
        layout = layer.get_filter_layout(bottom_shapes) if tensor.index == 0 and all(bottom_shapes) else None
        if layout and layout.is_dense and not layout.is_transposed:
            bottom = bottom_shapes[0][layout.channel_axis :]  # Each filter has the shape of its input.
            if prod(bottom) == array.shape[1]:
                return replace(Tiles.from_array(array.reshape(len(array), *bottom)), shape=array.shape)
        return Tiles.from_array(array)

    def _read_array(self, tensor: LayerTensor) -> Array:
        assert tensor.storage is not None
        assert tensor.shape is not None
        return self.stepper.net.runtime.get_array(tensor.storage).reshape(tensor.shape)

    def _compute_sort_keys(self) -> Array | None:
        """Return the value by which each channel is sorted, or None for index order."""
        assert self.tiles
        if not (self.tensor.value and self.has_channels) or self.options.order == "index":
            return None
        if self.options.order != "class":
            return measure_channels(self.tiles.maps, self.options.order)
        graph = self.stepper.graph
        if graph.invalid_nodes or self.tensor.value.index > find_scores_value(graph).index:
            return None
        return class_weights(self.net, self.tensor.value, self.stepper.target, self.sample)
