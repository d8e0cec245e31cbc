"""Estimating from shapes how much memory reference code and a forward pass need."""

from math import prod

from ..arrays import Shape
from ..graph.node import Node
from ..layer_types.convolution import BaseConvolution, ConvolutionWindowLayer
from ..layer_types.pooling import Pooling
from ..machine import check_memory
from .layout import Layout

# Upper bounds on a layer's peak memory, results included, as multiples of its bottoms, parameters and tops.
_DEFAULT_FACTOR = 2.5
_FACTORS_BY_FAMILY = {"routing": 1, "activation": 1.2, "input": 3, "custom": 3}
_FACTORS_BY_TYPE = {
    **dict.fromkeys(("BatchReindex", "BNLL", "Eltwise", "PReLU", "ShuffleChannel", "Swish"), 2.5),
    **dict.fromkeys(("Atan2", "Bitwise", "Div", "Maximum", "Minimum", "Mod", "Mul", "Pow", "Where"), 2.5),
    **dict.fromkeys(("GELU", "HardSigmoid", "HardSwish", "Unary"), 2.5),
    **dict.fromkeys(("CumSum", "Mish", "Reduce", "Softplus", "TopK"), 4),
    **dict.fromkeys(("Embed", "HingeLoss", "InfogainLoss", "LRN", "SoftmaxWithLoss", "SPP", "Upsample"), 4.5),
    **dict.fromkeys(("ArgMax", "LSTMUnit", "ROIPooling", "PSROIPooling", "PriorBox"), 4.5),
    **dict.fromkeys(("RNN", "YoloDetectionOutput", "Yolov3DetectionOutput"), 7),
    **dict.fromkeys(("LSTM", "Lstm"), 17),
}
_TYPES_READING_WEIGHTS_IN_PLACE = ("Embed", "InnerProduct")  # Their forward allocates nothing of the weights' size.


def estimate_working_size(
    node: Node, bottom_shapes: list[Shape], top_shapes: list[Shape], is_forward: bool = False
) -> int:
    """Return the peak number of elements that the reference code of `node` allocates for these shapes."""
    # Ignore axes of length 0, since a reduction over one has a non-empty result.
    layer, count = node.layer, sum(prod(filter(None, shape)) for shape in bottom_shapes + top_shapes)
    if not (is_forward and layer.is_built_in and node.type in _TYPES_READING_WEIGHTS_IN_PLACE):
        count += sum(prod(parameter.shape) for parameter in node.parameters or ())
    size = int(count * (_FACTORS_BY_TYPE.get(node.type) or _FACTORS_BY_FAMILY.get(layer.family, _DEFAULT_FACTOR)))
    if isinstance(layer, Pooling | ConvolutionWindowLayer):  # These also allocate a padded copy and a column matrix.
        window = layer.get_window(bottom_shapes[0])
        image_shape = (top_shapes if getattr(layer, "is_transposed", False) else bottom_shapes)[0]
        first_spatial_axis = len(image_shape) - len(window.kernel)
        leading_shape, spatial_shape = image_shape[:first_spatial_axis], image_shape[first_spatial_axis:]
        map_count = leading_shape[-1] if isinstance(layer, BaseConvolution) else prod(leading_shape)
        padded_size = prod(length + sum(ends) for length, ends in zip(spatial_shape, window.get_margins(spatial_shape)))
        column_size = window.taps * prod(window.get_output_size(spatial_shape))
        size += map_count * (padded_size + column_size * (3 if isinstance(layer, Pooling) else 1))
    return size


def estimate_forward_size(layout: Layout) -> int:
    """Return the peak number of elements in a forward pass of `layout`.

    That is what the pass retains, plus the larger of one layer's temporary arrays and a copy of the outputs.
    """
    shapes, span = layout.shapes, layout.span
    temporary_size = sum(prod(shapes[value]) for value in span.produced if not value.consumers)
    for node in span.nodes:
        if node not in layout.rules:
            bottoms, tops = ([shapes[value] for value in values] for values in (node.bottoms, node.tops))
            temporary_size = max(temporary_size, estimate_working_size(node, bottoms, tops) - sum(map(prod, tops)))
    return layout.get_stored_size() + temporary_size


def check_working_memory(node: Node, bottom_shapes: list[Shape], top_shapes: list[Shape], itemsize: int) -> None:
    """Raise CaffeLabError if the reference code of `node` needs more than the available memory."""
    check_memory(estimate_working_size(node, bottom_shapes, top_shapes) * itemsize, "running it")
