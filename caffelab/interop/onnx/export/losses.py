"""Converters for losses and accuracy. Counts of samples are taken at run time, so that the batch stays symbolic."""

from math import prod

import numpy as np

from ....formats.schema import Message
from ....layer_types import classification, losses
from ....layer_types.forks.regions import SmoothL1Loss
from .activations import truncate_values
from .writer import FLOAT, INT64, LayerWriter, register_converter


def _sum_all(writer: LayerWriter, x: str) -> str:
    return writer.add("ReduceSum", x, keepdims=0)


def _average_over_batch(writer: LayerWriter, terms: str, factor: float = 1) -> str:
    total = writer.apply_affine(_sum_all(writer, terms), factor)
    return writer.add("Div", total, writer.add("Max", writer.count_elements(writer.inputs[0], 1), 1))


def _get_aligned_input(writer: LayerWriter, index: int) -> str:
    """Return bottom `index` in the shape of the first."""
    return writer.reshape(writer.inputs[index], writer.shapes[0], writer.shapes[index])


def _find_valid_labels(writer: LayerWriter, labels: str, settings: Message) -> str:
    """Return the mask of the float32 `labels` that `settings` does not ignore."""
    ignored = settings.ignore_label if settings.HasField("ignore_label") else np.inf
    return writer.add("Not", writer.add("Equal", truncate_values(writer, labels), ignored))


def _parse_labels(writer: LayerWriter, axis: int, settings: Message) -> tuple[str, str]:
    """Return the labels as indices along `axis` of the scores, with 0 if ignored, and the mask of the others."""
    shape = writer.shapes[0]
    labels = writer.reshape(writer.inputs[1], (*shape[:axis], 1, *shape[axis + 1 :]))
    is_valid = _find_valid_labels(writer, labels, settings)
    return writer.cast(writer.add("Where", is_valid, labels, 0), INT64), is_valid


def _normalize_loss(writer: LayerWriter, terms: str, is_valid: str, default_mode: int, batch_axis_count: int) -> str:
    """Return the sum of the valid `terms`, divided by the count that `loss_param` selects."""
    settings, total = writer.node.spec.loss_param, _sum_all(writer, writer.add("Where", is_valid, terms, 0))
    mode = losses.get_normalization_mode(settings, default_mode)
    if mode == settings.NONE:
        return total
    if mode == settings.VALID:
        count = _sum_all(writer, writer.cast(is_valid, FLOAT))
    else:
        count = writer.count_elements(terms, None if mode == settings.FULL else batch_axis_count)
    return writer.add("Div", total, writer.add("Max", count, 1))


@register_converter(classification.SoftmaxWithLoss, classification.InfogainLoss)
def convert_softmax_loss(writer: LayerWriter) -> list[str]:
    layer, settings, shape = writer.layer, writer.node.spec.loss_param, writer.shapes[0]
    axis = layer.get_class_axis(writer.shapes)
    log_probabilities = writer.add("LogSoftmax", writer.inputs[0], axis=axis)
    labels, is_valid = _parse_labels(writer, axis, settings)
    if isinstance(layer, classification.InfogainLoss):
        matrix = writer.inputs[2] if writer.inputs[2:] else writer.add_constant(layer.saved_matrix.astype(FLOAT))
        rows = writer.add("Gather", writer.reshape(matrix, (shape[axis],) * 2), writer.add("Squeeze", labels, [axis]))
        rows = writer.add("Transpose", rows, perm=[*range(axis), len(shape) - 1, *range(axis, len(shape) - 1)])
        terms = writer.reduce("ReduceSum", writer.add("Mul", rows, log_probabilities), [axis])
    else:
        terms = writer.add("GatherElements", log_probabilities, labels, axis=axis)
    if settings.weight_by_label_freqs:
        terms = writer.add("Mul", terms, writer.add("Gather", np.array(settings.class_weighting, FLOAT), labels))
    loss = _normalize_loss(writer, writer.add("Neg", terms), is_valid, settings.VALID, axis)
    return [loss, *(writer.add("Exp", log_probabilities) for _ in writer.top_shapes[1:])]


@register_converter(losses.SigmoidCrossEntropyLoss)
def convert_sigmoid_loss(writer: LayerWriter) -> str:
    x, target = writer.inputs[0], _get_aligned_input(writer, 1)
    terms = writer.add("Sub", writer.add("Softplus", x), writer.add("Mul", x, target))
    return _normalize_loss(writer, terms, _find_valid_labels(writer, target, writer.param), writer.param.BATCH_SIZE, 1)


@register_converter(losses.EuclideanLoss)
def convert_euclidean_loss(writer: LayerWriter) -> str:
    difference = writer.add("Sub", writer.inputs[0], _get_aligned_input(writer, 1))
    return _average_over_batch(writer, writer.add("Mul", difference, difference), 0.5)


@register_converter(SmoothL1Loss)
def convert_smooth_l1_loss(writer: LayerWriter) -> str:
    x, target, *weights = (_get_aligned_input(writer, index) for index in range(len(writer.inputs)))
    difference, sigma_squared = writer.add("Sub", x, target), writer.layer.sigma_squared
    difference = writer.add("Mul", difference, weights[0]) if weights else difference
    slope = writer.add("Clip", writer.apply_affine(difference, sigma_squared), -1, 1)
    terms = writer.add("Mul", slope, writer.add("Sub", difference, writer.apply_affine(slope, 0.5 / sigma_squared)))
    return _average_over_batch(writer, writer.add("Mul", terms, weights[1]) if weights[1:] else terms)


@register_converter(losses.ContrastiveLoss)
def convert_contrastive_loss(writer: LayerWriter) -> str:
    first, second, labels = (
        writer.add("Flatten", x, axis=min(len(shape), 1)) for x, shape in zip(writer.inputs, writer.shapes)
    )
    squared, is_legacy = (
        writer.reduce("ReduceSumSquare", writer.add("Sub", first, second), [1]),
        writer.param.legacy_version,
    )
    violation = writer.add(
        "Relu", writer.add("Sub", writer.param.margin, squared if is_legacy else writer.add("Sqrt", squared))
    )
    is_dissimilar = writer.add("Less", writer.add("Abs", writer.reshape(labels, (writer.shapes[0][0], 1))), 1)
    terms = writer.add(
        "Where", is_dissimilar, violation if is_legacy else writer.add("Mul", violation, violation), squared
    )
    return _average_over_batch(writer, terms, 0.5)


def _encode_one_hot(writer: LayerWriter) -> tuple[str, str]:
    """Return the scores as samples × classes, and the mask of each sample's label."""
    sample_count, class_count = writer.shapes[0][0], prod(writer.shapes[0][1:])
    labels = writer.reshape(writer.get_input(1, INT64), (sample_count, 1))
    return writer.add("Flatten", writer.inputs[0]), writer.add("Equal", labels, range(class_count))


@register_converter(classification.MultinomialLogisticLoss)
def convert_multinomial_loss(writer: LayerWriter) -> str:
    probabilities, is_label = _encode_one_hot(writer)
    selected = writer.add("Where", is_label, writer.add("Max", probabilities, classification.MIN_PROBABILITY), 1)
    return _average_over_batch(writer, writer.add("Log", selected), -1)


@register_converter(classification.HingeLoss)
def convert_hinge_loss(writer: LayerWriter) -> str:
    scores, is_label = _encode_one_hot(writer)
    margins = writer.add("Relu", writer.add("Add", writer.add("Where", is_label, writer.add("Neg", scores), scores), 1))
    return _average_over_batch(
        writer, writer.add("Mul", margins, margins) if writer.param.norm == writer.param.L2 else margins
    )


@register_converter(classification.Accuracy)
def convert_accuracy(writer: LayerWriter) -> list[str]:
    x, shape, axis = writer.inputs[0], writer.shapes[0], writer.layer.get_class_axis(writer.shapes)
    labels, is_valid = _parse_labels(writer, axis, writer.param)
    is_lower = writer.add("Less", x, writer.add("GatherElements", x, labels, axis=axis))
    lower_count = writer.reduce("ReduceSum", writer.cast(is_lower, FLOAT), [axis])
    is_correct = writer.add(
        "And", is_valid, writer.add("GreaterOrEqual", lower_count, shape[axis] - writer.param.top_k)
    )

    def compute_ratio(masks: list[str], axes: list[int]) -> str:
        hits, total = (writer.reduce("ReduceSum", writer.cast(mask, FLOAT), axes, keep_dims=False) for mask in masks)
        return writer.add("Div", hits, writer.add("Max", total, 1))

    tops = [compute_ratio([is_correct, is_valid], list(range(len(shape))))]
    if len(writer.top_shapes) == 2:
        is_class = writer.add("Equal", labels, np.arange(shape[axis]).reshape(-1, *[1] * len(shape[axis + 1 :])))
        masks = [writer.add("And", mask, is_class) for mask in (is_correct, is_valid)]
        tops.append(compute_ratio(masks, [other for other in range(len(shape)) if other != axis]))
    return tops
