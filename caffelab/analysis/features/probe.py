"""A copy of a net that runs one sample, or other images in its place, and computes gradients."""

import copy
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np

from ...arrays import Array, is_valid_index
from ...backends.summation import compute_mean
from ...editing.inputs import is_channels_last_input
from ...errors import CaffeLabError
from ...formats.images.decoding import ImageSource
from ...formats.tensors import unwrap_tensor
from ...graph.layer_classes import create_layer, get_implementation_class, is_custom
from ...graph.node import Node, Value
from ...layer_types.base import ArrayLayer
from ...layer_types.routing import Split
from ...net.net import Net
from ...proto.caffe_pb2 import TEST, TRAIN
from ..net_copies import copy_with_edits
from .alignment import get_layout
from .layouts import ImageLayout
from .scores import Effect, trace_normalization
from .targets import (
    LayerReference,
    Target,
    Unit,
    check_channel,
    check_element,
    compute_channel_means,
    find_detection_value,
    find_main_input,
    find_prediction_value,
    find_score_index,
    find_scores_value,
    get_graph,
    require_image_input,
    require_preprocessing,
    require_shape,
    resolve_value,
)

type Job[T] = Iterator[tuple[float, T]]  # yields (fraction done, partial result) after each short step
LayerReplacer = Callable[[Node], ArrayLayer | None]
_MAX_BATCH_SIZE, _MAX_BATCH_ELEMENTS = 32, 8 * 3 * 224 * 224
_PER_SAMPLE_FAMILIES = ("convolution", "pooling", "activation", "normalization", "routing", "output")


def run_job[T](job: Job[T]) -> T:
    """Run `job` to completion, and return its final result."""
    for _, result in job:  # noqa: B007
        pass
    return result


class Probe:
    """Runs a copy of a net as far as the value `goal`. Its arrays have one row for each image of the last run.

    `replace` may return a substitute for a node's layer. `source` is the main input, and `x` its row `sample`.
    Values that have an image layout, including the input, are read and written as N×C×h×w.
    """

    def __init__(self, net: Net, goal: LayerReference, sample: int = 0, replace: LayerReplacer | None = None) -> None:
        get_graph(net)
        self.net = copy_with_edits(net)
        runtime = self.runtime = self.net.runtime
        replacements = {node: (replace and replace(node)) or _make_deterministic(node) for node in runtime.graph.nodes}
        runtime.replace_layers({node: (layer, node.implementation) for node, layer in replacements.items() if layer})
        self.goal, self.source = resolve_value(self.net, goal), find_main_input(self.net)
        self._first_index = 0 if self.source.producer.is_input else self.source.producer.index + 1
        if min(runtime.view.stale, default=self._first_index) < self._first_index:
            runtime.forward(0, self._first_index - 1)  # A data layer returns its current batch without advancing.
        self._batch = runtime.get_data(self.source)
        if not self._batch.ndim or not is_valid_index(sample, require_shape(self.net, self.source)[0]):
            raise CaffeLabError(f"There is no sample {sample!r} in the input {self.source.name!r}.")
        self._is_channels_last = self._batch.ndim == 4 and is_channels_last_input(self.source, self._batch.shape)
        self.sample = int(sample)
        self.x = np.moveaxis(self._batch[sample], -1, 0) if self._is_channels_last else self._batch[sample]
        self._rows = slice(self.sample, self.sample + 1)

    @cached_property
    def batch_size(self) -> int:
        """The number of images to pass to `run` at once."""
        if self._other_inputs is None:
            return 1
        return min(max(_MAX_BATCH_ELEMENTS // max(self.x.size, 1), 1), _MAX_BATCH_SIZE)

    def preprocess(self, image: ImageSource | None) -> Array | None:
        """Return `image` as an input batch of one, or None if it is None."""
        if image is None:
            return None
        require_image_input(self.net)
        return require_preprocessing(self.net).apply(image, self.x.shape)[None]

    def run(self, inputs: Array | None = None) -> None:
        """Run forward on `inputs`. By default, run the sample itself, unless its values are up to date."""
        last, arrays = self.goal.producer.index, {}
        first = self._first_index if inputs is not None else min(self.runtime.view.stale, default=last + 1)
        if inputs is None and first > last:
            return
        if inputs is not None and self._is_channels_last:
            inputs = np.moveaxis(inputs, 1, -1)
        if inputs is not None and (
            len(inputs) == len(self._batch) == self._rows.stop == 1 or self._other_inputs is None
        ):
            arrays[self.source] = np.array(self._batch)
            arrays[self.source][self._rows] = inputs
        elif inputs is not None and self._other_inputs is not None:
            arrays = {value: np.repeat(row[None], len(inputs), 0) for value, row in self._other_inputs.items()}
            arrays[self.source], self._rows = np.array(inputs, self.source.dtype, order="C"), slice(0, len(inputs))
        if last >= self._first_index:
            self.runtime.forward(max(first, self._first_index), last, arrays)
        elif arrays:
            with self.runtime.write() as writer:
                writer.override_data(arrays)

    def run_with_zeros(self, value: Value, channels: list[int] | None) -> None:
        """Set `channels` of `value`, by default all, to zero, also in any extra tokens. Run the layers after it."""
        batch, layout = np.array(self._get_batch(value), order="C"), self._get_layout(value)
        selection = slice(None) if channels is None else channels
        if layout:
            np.put(batch, layout.get_flat_indices(self._rows)[:, selection], 0)
        else:
            np.atleast_2d(batch[self._get_rows(batch)])[:, selection] = 0
        if value.producer.index < self.goal.producer.index:
            self.runtime.forward(value.producer.index + 1, self.goal.producer.index, {value: batch})
        else:
            with self.runtime.write() as writer:
                writer.override_data({value: batch})

    def get_data(self, value: Value) -> Array:
        return self._select_images(value, self._get_batch(value))

    def get_detections(self) -> Array:
        """Return the first image's boxes, without the image index column. `goal` must be a detector's top."""
        rows = self._get_batch(self.goal).reshape(-1, 7)
        return rows[(rows[:, 0] == self._rows.start) & (rows[:, 1] >= 0), 1:]  # Class -1 marks no detection.

    def compute_gradient(self, top_diff: Array, value: Value) -> Array:
        """Return the gradient of sum(`top_diff` × goal) at `value`, ignoring loss weights and existing diffs."""
        batch = np.zeros(self._get_batch(self.goal).shape, self.net.dtype)
        if layout := self._get_layout(self.goal):
            layout.write_maps(batch, top_diff, self._rows)
        else:
            batch[self._get_rows(batch)] = top_diff
        if value is self.goal or value.producer.index >= self.goal.producer.index:
            return self._select_images(value, batch) if value is self.goal else np.zeros_like(self.get_data(value))
        first = self._first_index if value is self.source else value.producer.index + 1
        span = self.runtime.get_span(first, self.goal.producer.index)
        with self.runtime.write() as writer:
            writer.seed_diff(span, self.goal, batch, source=value)
        self.runtime.backward(span.first, span.last, params=frozenset())
        return self._select_images(value, np.atleast_1d(self.runtime.get_diff(value)))

    def _get_layout(self, value: Value) -> ImageLayout | None:
        """Return the layout of `value`, unless it has none or is N×C×H×W already."""
        if value is self.source and not self._is_channels_last:
            return None
        layout = get_layout(self.net, value)
        return layout if layout and not layout.is_nchw else None

    def _select_images(self, value: Value, batch: Array) -> Array:
        layout = self._get_layout(value)
        return layout.gather_maps(batch, self._rows) if layout else batch[self._get_rows(batch)]

    def _get_batch(self, value: Value) -> Array:
        require_shape(self.net, value)
        return np.atleast_1d(self.runtime.get_data(value))

    def _get_rows(self, array: Array) -> slice:
        return self._rows if len(array) >= self._rows.stop else slice(0, 1)

    @cached_property
    def _other_inputs(self) -> dict[Value, Array] | None:
        """The sample's row of each other batched input, or None if the batch size cannot be changed."""
        view, count = self.runtime.view, len(self._batch)
        if view.patches:
            return None  # Patches index the batch axis.
        span = self.runtime.get_span(self._first_index, max(self.goal.producer.index, self._first_index))
        for layer in (node.layer for node in span.nodes):
            is_per_sample = layer.family in _PER_SAMPLE_FAMILIES and not layer.uses_batch_statistics
            if is_custom(layer) or layer.may_reshape or not is_per_sample:
                return None
        shapes = view.get_shapes(span.incoming)
        batched = [value for value, shape in shapes.items() if shape[:1] == (count,)]
        try:
            inferred = view.graph.infer_shapes(
                {**shapes, **{v: (count + 1, *shapes[v][1:]) for v in batched}}, span.nodes
            )
        except CaffeLabError:
            return None
        if self.goal is not self.source and inferred.get(self.goal, ())[:1] != (count + 1,):
            return None
        return {value: self._get_batch(value)[self.sample] for value in batched if value is not self.source}


class Objective(Probe):
    """A probe whose goal contains an attribution target. The constructor runs the sample.

    Without `needs_sample`, it does so only if the target depends on the sample, and otherwise `run` must come first.
    """

    def __init__(
        self, net: Net, target: Target, sample: int = 0, replace: LayerReplacer | None = None, needs_sample: bool = True
    ) -> None:
        if not (
            len(target) in (2, 3) if isinstance(target, tuple) else isinstance(target, int | str | np.integer | None)
        ):
            raise CaffeLabError(f"A target is a class, (layer, channel) or (layer, channel, cell), not {target!r}.")
        unit = Unit(*target) if isinstance(target, tuple) else None
        goal = resolve_value(net, unit.layer) if unit else find_scores_value(get_graph(net))
        # If a Softmax or Sigmoid does not end the net, it becomes an identity and the goal is the rearranged scores.
        is_final = unit or find_prediction_value(net.graph).producer.layer.score_normalization
        effects = {} if is_final else {node.index: effect for node, effect in trace_normalization(net, goal).items()}

        def replace_layer(node: Node) -> ArrayLayer | None:
            if effects.get(node.index) in (Effect.NORMALIZES, Effect.PRESERVES_LAYOUT):
                return create_layer(Split, node.spec, node.layer.phase, net.dtype)
            return replace(node) if replace else None

        super().__init__(net, goal, sample, replace_layer)
        for value in [value for value in self.runtime.view.patches if value.producer.index in effects]:
            with self.runtime.write() as writer:
                writer.set_patches(value, ())  # They hold probabilities, not scores.
        self._target: Any = unit or target
        self._index: Any = None  # of the target in the goal, once the first run has resolved it
        depends_on_scores = not unit and (target is None or find_detection_value(net.graph) is not None)
        # Scores under different softmaxes are not comparable, so they only break ties of probabilities.
        self._probabilities = Probe(net, goal, sample) if effects and depends_on_scores else None
        if needs_sample or depends_on_scores:
            self.run(self.x[None] if len(self._batch) > 1 and self._other_inputs is not None else None)

    def run(self, inputs: Array | None = None) -> None:
        super().run(inputs)
        if self._index is None:
            self._resolve_target()

    def _resolve_target(self) -> None:
        values = self.get_data(self.goal)
        if not values.size:
            raise CaffeLabError(
                f"{self.goal.producer.source_location}: its top is empty, so there is nothing to explain."
            )
        scores = compute_channel_means(values)[0]
        if unchanged := self._probabilities:
            unchanged.run()
            scores = np.lexsort((scores, compute_channel_means(unchanged.get_data(unchanged.goal))[0])).argsort()
        target, self._probabilities = self._target, None
        self.unit = target if isinstance(target, Unit) else Unit(self.goal, find_score_index(self.net, scores, target))
        check_channel(self.goal, values.shape, self.unit.channel)
        if self.unit.cell is not None:
            check_element(self.goal, values.shape, self.unit.cell)
        self._index = (slice(None), *[self.unit.channel] * (values.ndim > 1), *(self.unit.cell or ()))

    def compute_scores(self) -> Array:
        """Return the target's value for each image of the last run."""
        selected = self.get_data(self.goal)[self._index]
        return compute_mean(selected.reshape(len(selected), -1), 1)

    def compute_score_gradient(self, value: Value, negative_weight: float = 1.0) -> Array:
        """Return the gradient of the scores at `value`. Negative target elements are weighted by `negative_weight`."""
        values = self.get_data(self.goal)
        top_diff, selected = np.zeros(values.shape, self.net.dtype), values[self._index]
        top_diff[self._index] = np.where(selected < 0, negative_weight, 1) * len(top_diff) / selected.size
        return self.compute_gradient(top_diff, value)


def copy_with_picture(net: Net, picture: ImageSource | None, sample: int = 0) -> Net:
    """Return a copy of `net` whose input holds `picture` at the batch index `sample`, or `net` if `picture` is None."""
    if picture is None:
        return net
    probe = Probe(net, require_image_input(net), sample)
    batch, image = np.array(probe.runtime.get_data(probe.source)), probe.preprocess(unwrap_tensor(picture))
    assert image is not None
    batch[sample] = np.moveaxis(image[0], 0, -1) if is_channels_last_input(probe.source, batch.shape) else image[0]
    with probe.runtime.write() as writer:
        writer.write_input(probe.source, batch)
    return probe.net


def _make_deterministic(node: Node) -> ArrayLayer | None:
    """Return a TEST-phase replacement for a stochastic layer, so that results are repeatable."""
    if node.layer.phase != TRAIN or not node.layer.is_stochastic:
        return None
    spec = copy.deepcopy(node.spec)
    spec.phase = TEST
    return create_layer(get_implementation_class(node.layer), spec, TEST, node.layer.dtype)
