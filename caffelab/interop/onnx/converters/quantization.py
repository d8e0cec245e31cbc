"""Linear quantization, simulated in floating point."""

from functools import partial
from typing import Any

import numpy as np
from onnx import TensorProto

from ....layer_types.base import normalize_axis
from ...operands import Operand, Weight, get_shape
from ...operations.indexing import repeat_elements, slice_axes
from ...operations.pointwise import apply_binary, apply_clip, apply_unary
from ...operations.shaping import cast, reshape
from ..tensors import get_type_name, get_working_dtype
from .matrices import convert_gemm, convert_matmul
from .registry import MICROSOFT, NodeContext, register_converter, require_supported
from .windows import convert_conv, convert_global_average_pool


def _align_parameter(node: NodeContext, parameter: Operand, x: Operand, axis: int, block_size: int = 0) -> Operand:
    """Return a scale or a zero point as floats that broadcast against `x`."""
    builder, shape = node.builder, get_shape(x)
    parameter = cast(builder, parameter.values if isinstance(parameter, Weight) else parameter, builder.dtype)
    if set(get_shape(parameter)) <= {1}:
        return reshape(builder, parameter, ())
    axis = normalize_axis(shape, axis)
    if block_size:
        repeated = repeat_elements(builder, parameter, count=min(block_size, shape[axis]), axis=axis)
        return slice_axes(builder, repeated, {axis: slice(shape[axis])})
    return (
        reshape(builder, parameter, (-1, *[1] * (len(shape) - 1 - axis)))
        if len(get_shape(parameter)) == 1
        else parameter
    )


def _subtract_zero_point(
    node: NodeContext, x: Operand, zero_point: Operand | None, axis: int, block_size: int = 0
) -> Operand:
    x = cast(node.builder, x.values if isinstance(x, Weight) else x, node.builder.dtype)
    if zero_point is None or ((known := node.evaluate(zero_point)) is not None and not known.any()):
        return x
    return apply_binary(node.builder, "sub", x, _align_parameter(node, zero_point, x, axis, block_size))


@register_converter("DequantizeLinear", f"{MICROSOFT}.DequantizeLinear")
def convert_dequantize_linear(
    node: NodeContext,
    x: Operand,
    scale: Operand,
    zero_point: Operand | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Operand:
    centered = _subtract_zero_point(node, x, zero_point, axis, block_size)
    return apply_binary(node.builder, "mul", centered, _align_parameter(node, scale, x, axis, block_size))


@register_converter("QuantizeLinear", f"{MICROSOFT}.QuantizeLinear")
def convert_quantize_linear(
    node: NodeContext,
    x: Operand,
    scale: Operand,
    zero_point: Operand | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Operand:
    builder = node.builder
    data_type = output_dtype or (TensorProto.UINT8 if zero_point is None else node.element_types[-1])
    prefix, is_integer, bits = get_type_name(data_type).partition("INT")
    require_supported(is_integer, f"to {get_type_name(data_type).lower()}")
    minimum = 0 if prefix else -(1 << int(bits) - 1)
    steps = apply_unary(
        builder, "round", apply_binary(builder, "div", x, _align_parameter(node, scale, x, axis, block_size))
    )
    if zero_point is not None:
        steps = apply_binary(builder, "add", steps, _align_parameter(node, zero_point, x, axis, block_size))
    return cast(
        builder, apply_clip(builder, steps, minimum, minimum + (1 << int(bits)) - 1), get_working_dtype(data_type)
    )


@register_converter("MatMulInteger")
def convert_matmul_integer(
    node: NodeContext, a: Operand, b: Operand, a_zero_point: Operand | None = None, b_zero_point: Operand | None = None
) -> Operand:
    product = convert_matmul(
        node, _subtract_zero_point(node, a, a_zero_point, -2), _subtract_zero_point(node, b, b_zero_point, -1)
    )
    return cast(node.builder, product, np.dtype(np.int32))


@register_converter("QLinearMatMul")
def convert_qlinear_matmul(node: NodeContext, *inputs: Operand) -> Operand:
    a, b = convert_dequantize_linear(node, *inputs[:3], axis=-2), convert_dequantize_linear(node, *inputs[3:6], axis=-1)
    return convert_quantize_linear(node, convert_matmul(node, a, b), *inputs[6:], output_dtype=node.element_types[7])


@register_converter("ConvInteger")
def convert_conv_integer(
    node: NodeContext,
    x: Operand,
    weight: Operand,
    x_zero_point: Operand | None = None,
    zero_point: Operand | None = None,
    **window: Any,
) -> Operand:
    x, weight = _subtract_zero_point(node, x, x_zero_point, 1), _subtract_zero_point(node, weight, zero_point, 0)
    total = apply_unary(node.builder, "round", convert_conv(node, x, weight, **window))
    return cast(node.builder, total, np.dtype(np.int32))


@register_converter("QLinearConv")
def convert_qlinear_conv(node: NodeContext, *inputs: Operand, **window: Any) -> Operand:
    x, weight = convert_dequantize_linear(node, *inputs[:3]), convert_dequantize_linear(node, *inputs[3:6], axis=0)
    bias = _dequantize_bias(node, inputs[8], inputs[1], inputs[4]) if len(inputs) > 8 else None
    result = convert_conv(node, x, weight, bias, **window)
    return convert_quantize_linear(node, result, *inputs[6:8], output_dtype=node.element_types[7])


def _dequantize_bias(node: NodeContext, bias: Operand, x_scale: Operand, weight_scale: Operand) -> Operand:
    scale = node.get_array(x_scale, "x_scale") * node.get_array(weight_scale, "w_scale")
    return convert_dequantize_linear(node, bias, scale, axis=-1)


@register_converter(f"{MICROSOFT}.QGemm")
def convert_qgemm(node: NodeContext, *inputs: Operand, alpha: float = 1.0, transA: int = 0, transB: int = 0) -> Operand:
    a, b = convert_dequantize_linear(node, *inputs[:3]), convert_dequantize_linear(node, *inputs[3:6], axis=1 - transB)
    has_bias = len(inputs) > 6 and inputs[6] is not None
    bias = _dequantize_bias(node, inputs[6], inputs[1], inputs[4]) if has_bias else None
    result = convert_gemm(node, a, b, bias, alpha=alpha, beta=alpha, transA=transA, transB=transB)
    return convert_quantize_linear(node, result, *inputs[7:]) if len(inputs) > 7 else result


def convert_qlinear_binary(operation: str, node: NodeContext, *inputs: Operand) -> Operand:
    a, b = convert_dequantize_linear(node, *inputs[:3]), convert_dequantize_linear(node, *inputs[3:6])
    result = apply_binary(node.builder, operation, a, b)
    return convert_quantize_linear(node, result, *inputs[6:], output_dtype=node.element_types[0])


register_converter(f"{MICROSOFT}.QLinearAdd")(partial(convert_qlinear_binary, "add"))
register_converter(f"{MICROSOFT}.QLinearMul")(partial(convert_qlinear_binary, "mul"))


@register_converter(f"{MICROSOFT}.QLinearGlobalAveragePool")
def convert_qlinear_global_average_pool(node: NodeContext, *inputs: Operand, channels_last: int = 0) -> Operand:
    require_supported(not channels_last, "with `channels_last`")
    result = convert_global_average_pool(node, convert_dequantize_linear(node, *inputs[:3]))
    return convert_quantize_linear(node, result, *inputs[3:])
