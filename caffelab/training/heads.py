"""Deriving the definition that trains on arrays: Input layers first, and a loss and an accuracy last."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from functools import partial
from math import prod
from typing import Any

import numpy as np

from ..arrays import Array, Shape, format_shape
from ..editing.settings import apply_settings
from ..formats.prototxt import Definition
from ..formats.schema import Message
from ..graph.graph import Graph, is_included
from ..graph.layer_classes import is_custom
from ..graph.node import Node, Value
from ..layer_types.base import require
from ..layer_types.dtypes import get_data_type_name
from ..proto.caffe_pb2 import TEST, TRAIN
from .array_inputs import Dataset, InputBinding, create_unique_name, is_input_layer
from .outputs import find_losses

Loss = str | Mapping[str, Any]  # a type, or its "type" and settings

_SOFTMAX_LOSS, _SIGMOID_LOSS = "SoftmaxWithLoss", "SigmoidCrossEntropyLoss"
_PROBABILITY_LOSSES = ("MultinomialLogisticLoss", "EuclideanLoss")  # These do not apply a softmax themselves.


class TrainingHead:
    """Builds `definition` from `graph`, adding a loss if the net has none. `dataset` holds the training samples."""

    def __init__(
        self, graph: Graph, binding: InputBinding, dataset: Dataset, batch_size: int, loss: Loss | None
    ) -> None:
        self._graph, self._binding, self._target_name = graph, binding, binding.target_name
        self._targets = dataset.arrays.get(self._target_name)
        self._is_one_hot = False  # whether y has one-hot rows, and the loss needs class indices
        self._one_hot_shape: Shape | None = None  # of one sample, if y has class indices and the loss needs one-hot
        self._metric_count = 0  # layers added after the loss
        self.definition = Definition(deepcopy(graph.definition.net), graph.definition.source, [*graph.definition.lines])
        self._remove_layers([spec for spec in self.definition.net.layer if is_input_layer(spec)])
        if self._use_existing_loss(loss):
            self._add_accuracy_for_existing_loss()
        else:
            shapes = {value: (batch_size, *dataset.sample_shapes[value.name]) for value in binding.values}
            self._add_loss(graph.infer_shapes(shapes), _parse_loss(loss))
        self._declare_outputs()

    def encode_targets(self, y: Array | None) -> Array | None:
        """Convert `y` to the encoding that the loss reads."""
        if y is not None and self._is_one_hot:
            is_valid = y.ndim > 1 and np.isin(y, (0, 1)).all() and (y.sum(axis=1) == 1).all()
            require(is_valid, "y must hold labels, or rows of one 1 and 0s.")
            return y.argmax(axis=1)
        if y is None or self._one_hot_shape is None:
            return y
        class_count, *spatial_shape = self._one_hot_shape
        require(
            y.size == len(y) * prod(spatial_shape) and np.isin(y, range(class_count)).all(),
            f"y must hold labels from 0 to {class_count - 1} for outputs of {format_shape(self._one_hot_shape)}.",
        )
        classes = np.arange(class_count).reshape(-1, *[1] * len(spatial_shape))
        return y.reshape(len(y), 1, *spatial_shape) == classes

    def add_inputs(self, dataset: Dataset, batch_size: int) -> None:
        for name, shape in reversed(dataset.sample_shapes.items()):
            input_param: dict[str, Any] = {"shape": [{"dim": (batch_size, *shape)}]}
            own_dtype = next((value.own_dtype for value in self._binding.values if value.name == name), None)
            if own_dtype is not None:
                input_param["dtype"] = [get_data_type_name(own_dtype)]
            self._insert_layer(0, name=name, type="Input", top=[name], input_param=input_param)

    def _declare_outputs(self) -> None:
        """If the net declares its outputs, replace those that the head reads or has removed by the head's own."""
        net = self.definition.net
        if net.output:
            tops, bottoms = ([name for spec in net.layer for name in getattr(spec, role)] for role in ("top", "bottom"))
            unread = [name for name in dict.fromkeys(tops) if name not in bottoms]
            net.output[:] = [name for name in unread if name in net.output or name not in self._graph.versions]

    def _use_existing_loss(self, loss: Loss | None) -> bool:
        """Return whether the net has a loss. A custom output layer that reads the targets is one, and gets a weight."""
        outputs = (value.producer for value in self._graph.outputs)
        unweighted = [
            node
            for node in outputs
            if self._target_name in node.spec.bottom and is_custom(node.layer) and not node.spec.loss_weight
        ]
        has_weighted_loss = bool(find_losses(self._graph))
        if not has_weighted_loss and not unweighted:
            return False
        require(loss is None, "The net has a loss already. Remove that layer, or leave `loss` out.")
        is_target_used = self._targets is None or self._binding.has_target_input
        require(is_target_used, "The net's loss reads no labels, so leave y out.")
        for node in () if has_weighted_loss else dict.fromkeys(unweighted):
            spec = next(spec for spec in self.definition.net.layer if spec == node.spec)
            spec.loss_weight.extend([1] + [0] * (len(spec.top) - 1))
        return True

    def _add_loss(self, shapes: Mapping[Value, Shape], settings: Mapping[str, Any]) -> None:
        """Add the loss that suits the net's output and the targets, and then apply the user's `settings` to it."""
        targets, requested_type = self._targets, settings.get("type")
        require(targets is not None, "The net has no loss, so it needs y: a label or a target for each sample.")
        assert targets is not None
        output = _find_output(self._graph)
        activation, scores, tail = self._find_activation(output)
        sample_shape = shapes[scores][1:]
        is_elementwise = targets[0].size == prod(sample_shape)
        loss_type, fields = "EuclideanLoss" if is_elementwise else _SOFTMAX_LOSS, {}
        if activation and activation.type == "Softmax":
            loss_type, fields = _SOFTMAX_LOSS, {"softmax_param": {"axis": activation.softmax_param.axis}}
            reads_scores = requested_type not in _PROBABILITY_LOSSES
            self._is_one_hot = is_elementwise and targets[0].size > 1 and requested_type != "EuclideanLoss"
        elif activation and requested_type in (None, _SIGMOID_LOSS):
            reads_scores = bool(requested_type or not is_elementwise or np.isin(targets, (0, 1)).all())
            loss_type = _SIGMOID_LOSS if reads_scores else loss_type
            self._one_hot_shape = None if is_elementwise else sample_shape
        else:
            reads_scores = False
        index = self._detach_tail(tail) if reads_scores else len(self.definition.net.layer)
        name = create_unique_name("loss", self._graph)
        bottoms = [(scores if reads_scores else output).name, self._target_name]
        spec = self._insert_layer(index, name=name, type=loss_type, bottom=bottoms, top=[name], **fields)
        if settings:
            if requested_type != _SOFTMAX_LOSS:
                spec.ClearField("softmax_param")
            apply_settings(spec, {"loss_weight": 1, **settings})
        is_sigmoid = bool(activation and activation.type == "Sigmoid")
        if self._one_hot_shape:
            self._add_one_hot_accuracy(spec)
        elif is_elementwise and (is_sigmoid or spec.type == _SIGMOID_LOSS):
            self._add_binary_accuracy(spec, threshold=0 if spec.type == _SIGMOID_LOSS else 0.5)
        elif self._is_one_hot or not is_elementwise:
            self._add_accuracy(spec, spec.bottom, activation.softmax_param.axis if activation else 1)

    def _find_activation(self, output: Value) -> tuple[Message | None, Value, list[Node]]:
        """Return the Softmax or Sigmoid that ends the net, its bottom, and the nodes from it to `output`.

        Without one, the bottom is `output`. One that only the TEST phase has counts, and has no nodes.
        """
        tail = [output.producer]
        while tail[0].layer.is_reshape:
            tail.insert(0, tail[0].bottoms[0].producer)
        if tail[0].type in ("Softmax", "Sigmoid"):
            return tail[0].spec, tail[0].bottoms[0], tail
        readers = (spec for spec in self._find_layers(TEST, "Softmax", "Sigmoid") if output.name in spec.bottom)
        return next((spec for spec in readers if not is_included(spec, self._graph.net_state)), None), output, []

    def _detach_tail(self, tail: list[Node]) -> int:
        """Remove the `tail` layers unless another layer reads them. Return the index at which the loss reads logits."""
        layers, specs = self.definition.net.layer, [node.spec for node in tail]
        if not tail:
            return len(layers)
        index, tops = list(layers).index(specs[0]), {top for spec in specs for top in spec.top}
        if any(spec not in specs and tops.intersection(spec.bottom) for spec in layers[index:]):
            return index
        self._remove_layers(specs)
        return len(layers)

    def _add_accuracy_for_existing_loss(self) -> None:
        losses = self._find_layers(TRAIN, _SOFTMAX_LOSS) or self._find_layers(TRAIN, _SIGMOID_LOSS)
        if len(losses) != 1:
            return
        (loss,) = losses
        if loss.type == _SOFTMAX_LOSS:
            self._add_accuracy(loss, loss.bottom, loss.softmax_param.axis)
        elif loss.bottom[1] == self._target_name:
            self._add_binary_accuracy(loss, threshold=0)

    def _add_accuracy(self, loss: Message, bottoms: Sequence[str], axis: int = 1) -> None:
        """Add an Accuracy with the rules and the `ignore_label` of `loss`, unless the net has its own."""
        if not self._has_accuracy():
            settings = {"axis": axis}
            if loss.loss_param.HasField("ignore_label"):
                settings["ignore_label"] = loss.loss_param.ignore_label
            self._append_metric_layer(loss, "accuracy", "Accuracy", bottoms, accuracy_param=settings)

    def _add_one_hot_accuracy(self, loss: Message) -> None:
        if not self._has_accuracy():
            labels = self._append_metric_layer(loss, "class", "ArgMax", loss.bottom[1:], argmax_param={"axis": 1})
            self._add_accuracy(loss, [loss.bottom[0], labels])

    def _add_binary_accuracy(self, loss: Message, threshold: float) -> None:
        """If the targets are 0 or 1, measure the fraction of outputs that lie on their target's side of `threshold`."""
        ignored = [loss.loss_param.ignore_label] * loss.loss_param.HasField("ignore_label")
        if self._targets is None or not np.isin(self._targets, [0, 1, *ignored]).all() or self._has_accuracy():
            return
        append = partial(self._append_metric_layer, loss)
        positive = append("positive_score", "Reshape", loss.bottom[:1], reshape_param={"shape": {"dim": [-1, 1]}})
        negative = append("negative_score", "Power", [positive], power_param={"scale": -1, "shift": 2 * threshold})
        self._add_accuracy(loss, [append("binary_scores", "Concat", [negative, positive]), loss.bottom[1]])

    def _has_accuracy(self) -> bool:
        return any(self._find_layers(phase, "Accuracy") for phase in (TRAIN, TEST))

    def _find_layers(self, phase: int, *layer_types: str) -> list[Message]:
        """Return the layers of these types that `phase` includes, at the graph's level and stages."""
        state = deepcopy(self._graph.net_state)
        state.phase = phase
        return [spec for spec in self.definition.net.layer if spec.type in layer_types and is_included(spec, state)]

    def _append_metric_layer(
        self, loss: Message, name: str, layer_type: str, bottoms: Sequence[str], **fields: object
    ) -> str:
        """Insert a layer after `loss`, with its include and exclude rules. Return the name of the new top."""
        name = create_unique_name(name, self._graph)
        self._metric_count += 1
        index = list(self.definition.net.layer).index(loss) + self._metric_count
        fields |= {"include": loss.include, "exclude": loss.exclude}
        self._insert_layer(index, name=name, type=layer_type, bottom=bottoms, top=[name], **fields)
        return name

    def _insert_layer(self, index: int, **fields: object) -> Message:
        layers, lines = self.definition.net.layer, self.definition.lines
        layers.insert(index, type(self._graph.nodes[0].spec)(**fields))
        lines[index:index] = lines[min(index, len(lines) - 1) :][:1]
        return layers[index]

    def _remove_layers(self, specs: list[Message]) -> None:
        layers, lines = self.definition.net.layer, self.definition.lines
        for index in reversed([index for index, spec in enumerate(layers) if spec in specs]):
            del layers[index], lines[index : index + 1]


def _find_output(graph: Graph) -> Value:
    """Return the main output, or the bottom of the metric that computes it."""
    output = graph.get_main_output()
    return output.producer.bottoms[0] if output.producer.layer.summarizes_scores else output


def _parse_loss(loss: Loss | None) -> Mapping[str, Any]:
    if loss is None:
        return {}
    settings = {"type": loss} if isinstance(loss, str) else loss
    require(isinstance(settings, Mapping) and "type" in settings, 'loss is a type, or {"type": ..., **settings}.')
    return settings
