"""Converters for arithmetic, logic, matrix products and reductions."""

from functools import partial, reduce
from math import pi, prod

import numpy as np

from ....layer_types import arithmetic, logic
from ....layer_types.axis_reductions import CumSum, Reduce
from ....layer_types.einsum import Einsum
from ....layer_types.eltwise import Eltwise
from ....layer_types.forks.mobile import Axpy
from ....layer_types.inner_product import InnerProduct
from ....layer_types.matmul import MatMul
from ....layer_types.ranking import ArgReduce, TopK
from ....layer_types.reductions import ArgMax, Reduction
from .activations import truncate_values
from .writer import BOOL, FLOAT, INT64, LayerWriter, register_converter

# The operator for numbers, and for Booleans.
_BINARY_OPERATORS: dict[type, tuple[str, ...]] = {
    arithmetic.Add: ("Add", "Or"),
    arithmetic.Mul: ("Mul", "And"),
    arithmetic.Maximum: ("Max", "Or"),
    arithmetic.Minimum: ("Min", "And"),
    arithmetic.Sub: ("Sub",),
    arithmetic.Pow: ("Pow",),
}
_COMPARISONS = {"GREATER_EQUAL": "GreaterOrEqual", "LESS_EQUAL": "LessOrEqual", "NOT_EQUAL": "Equal"}


def _get_operands(writer: LayerWriter, bool_dtype: np.dtype = BOOL) -> tuple[str, str, np.dtype]:
    """Return the two operands of a Binary layer, and their common dtype, with `bool_dtype` in place of bool."""
    layer = writer.layer
    dtype = layer.get_operand_dtype([bottom.dtype for bottom in writer.node.bottoms])
    dtype = FLOAT if dtype == layer.dtype else bool_dtype if dtype == BOOL else dtype
    operands = [writer.get_input(index, dtype) for index in range(len(writer.inputs))]
    if layer.has_scalar:
        with np.errstate(all="ignore"):
            scalar = np.float64(layer.scalar).astype(dtype if dtype.kind == "f" else INT64).astype(dtype)
        operands.insert(not layer.scalar_first, writer.add_constant(scalar))
    return operands[0], operands[1], dtype


@register_converter(*_BINARY_OPERATORS)
def convert_binary(writer: LayerWriter) -> str:
    a, b, dtype = _get_operands(writer)
    return writer.add(_BINARY_OPERATORS[type(writer.layer)][dtype == BOOL], a, b)


def _compute_remainder(writer: LayerWriter, a: str, b: str, dtype: np.dtype) -> str:
    """Return the remainder with the sign of `b`. ONNX's Mod gives that only for integers."""
    if dtype.kind != "f":
        return writer.add("Mod", a, b)
    remainder = writer.add("Mod", a, b, fmod=1)
    has_other_sign = writer.add("Less", writer.add("Mul", remainder, writer.add("Sign", b)), 0)
    return writer.add("Where", has_other_sign, writer.add("Add", remainder, b), remainder)


@register_converter(arithmetic.Mod)
def convert_mod(writer: LayerWriter) -> str:
    a, b, dtype = _get_operands(writer)
    return writer.add("Mod", a, b, fmod=1) if writer.param.fmod else _compute_remainder(writer, a, b, dtype)


@register_converter(arithmetic.Div)
def convert_div(writer: LayerWriter) -> str:
    (a, b, dtype), rounding = _get_operands(writer), writer.layer.rounding
    if rounding == "FLOOR":
        a = writer.add("Sub", a, _compute_remainder(writer, a, b, dtype))
    quotient = writer.add("Div", a, b)
    if rounding == "NONE" or dtype.kind != "f":
        return quotient
    return writer.add("Round", quotient) if rounding == "FLOOR" else truncate_values(writer, quotient)


@register_converter(arithmetic.Atan2)
def convert_atan2(writer: LayerWriter) -> str:
    y, x, _ = _get_operands(writer)
    is_origin = writer.add("And", writer.add("Equal", y, 0), writer.add("Equal", x, 0))
    angle = writer.add("Atan", writer.add("Div", y, writer.add("Where", is_origin, 1, writer.add("Abs", x))))
    reflected = writer.add("Sub", writer.add("Where", writer.add("Less", y, 0), -pi, pi), angle)
    return writer.add("Where", writer.add("Less", x, 0), reflected, angle)


@register_converter(logic.Compare)
def convert_compare(writer: LayerWriter) -> str:
    (a, b, _), operation = _get_operands(writer, INT64), writer.layer.operation
    result = writer.add(_COMPARISONS.get(operation, operation.capitalize()), a, b)
    return writer.add("Not", result) if operation == "NOT_EQUAL" else result


@register_converter(logic.Bitwise)
def convert_bitwise(writer: LayerWriter) -> str:
    (a, b, dtype), operation = _get_operands(writer), writer.layer.operation
    if not operation.startswith("SHIFT"):
        return writer.add(f"Bitwise{operation.capitalize()}", a, b)
    # BitShift takes only unsigned integers, so a shift is a product or a floor division by a power of 2.
    power = writer.cast(writer.add("BitShift", np.uint64(1), writer.cast(b, np.uint64), direction="LEFT"), dtype)
    if operation == "SHIFT_LEFT":
        return writer.add("Mul", a, power)
    return writer.add("Div", writer.add("Sub", a, writer.add("Mod", a, power)), power)


@register_converter(logic.Logical)
def convert_logical(writer: LayerWriter) -> str:
    operation = writer.layer.operation
    if not operation.startswith("IS_"):
        return writer.add(operation.capitalize(), *(writer.get_input(i, BOOL) for i in range(len(writer.inputs))))
    x = writer.get_input(0, FLOAT)
    if operation == "IS_FINITE":
        return writer.add("Less", writer.add("Abs", x), np.inf)
    return writer.add("IsNaN" if operation == "IS_NAN" else "IsInf", x)


@register_converter(logic.Where)
def convert_where(writer: LayerWriter) -> str:
    (dtype,), condition = writer.top_dtypes, writer.get_input(0, BOOL)
    return writer.select(condition, writer.get_input(1, dtype), writer.get_input(2, dtype), dtype)


@register_converter(Eltwise)
def convert_eltwise(writer: LayerWriter) -> str:
    if (operation := writer.layer.operation) == "SUM":
        return reduce(partial(writer.add, "Add"), map(writer.apply_affine, writer.inputs, writer.layer.coefficients))
    return reduce(partial(writer.add, "Mul" if operation == "PROD" else "Max"), writer.inputs)


@register_converter(Axpy)
def convert_axpy(writer: LayerWriter) -> str:
    factors, x, y = writer.inputs
    factors = writer.reshape(factors, (*writer.shapes[1][:2], 1, 1), writer.shapes[0])
    return writer.add("Add", writer.add("Mul", x, factors), y)


@register_converter(InnerProduct)
def convert_inner_product(writer: LayerWriter) -> str:
    (shape,), param = writer.shapes, writer.param
    x = writer.reshape(writer.inputs[0], (*shape[: param.axis], prod(shape[param.axis :])), shape)
    bias = [writer.add_parameter(1)] if param.bias_term else []
    if len(writer.top_shapes[0]) == 2:
        return writer.add("Gemm", x, writer.add_parameter(0), *bias, transB=int(not param.transpose))
    y = writer.add("MatMul", x, writer.add_parameter(0, is_transposed=not param.transpose))
    return writer.add("Add", y, *bias) if bias else y


@register_converter(MatMul)
def convert_matmul(writer: LayerWriter) -> str:
    operands = [writer.get_input(index, writer.top_dtypes[0]) for index in range(2)]
    for index, is_transposed in enumerate((writer.param.transpose_a, writer.param.transpose_b)):
        if is_transposed and (rank := len(writer.shapes[index])) > 1:
            operands[index] = writer.add("Transpose", operands[index], perm=[*range(rank - 2), rank - 1, rank - 2])
    return writer.apply_affine(writer.add("MatMul", *operands), writer.param.scale)


@register_converter(Einsum)
def convert_einsum(writer: LayerWriter) -> str:
    terms, output, _ = writer.layer.get_contraction(writer.shapes)
    operands = [writer.get_input(index, writer.top_dtypes[0]) for index in range(len(terms))]
    return writer.add("Einsum", *operands, equation=f"{','.join(terms)}->{output}")


@register_converter(Reduce)
def convert_reduce(writer: LayerWriter) -> str:
    (shape,), (dtype,), operation = writer.shapes, writer.top_dtypes, writer.layer.operation
    x, axes, keep_dims = writer.get_input(0, dtype), writer.layer.get_axes(shape), writer.param.keep_dims
    if operation not in ("VARIANCE", "STD"):
        name = {"ANY": "Max", "ALL": "Min"}.get(operation, operation.title().replace("_", ""))
        return writer.reduce(f"Reduce{name}", x, axes, keep_dims)
    centered = writer.add("Sub", x, writer.reduce("ReduceMean", x, axes))
    degrees_of_freedom = max(prod(shape[axis] for axis in axes) - writer.param.correction, 0)
    variance = writer.add("Div", writer.reduce("ReduceSumSquare", centered, axes, keep_dims), degrees_of_freedom)
    return writer.add("Sqrt", variance) if operation == "STD" else variance


@register_converter(Reduction)
def convert_reduction(writer: LayerWriter) -> str:
    name = {"SUM": "Sum", "MEAN": "Mean", "ASUM": "L1", "SUMSQ": "SumSquare"}[writer.layer.operation]
    axes = range(len(writer.shapes[0]))[writer.param.axis :]
    return writer.apply_affine(writer.reduce(f"Reduce{name}", writer.inputs[0], axes, False), writer.param.coeff)


@register_converter(CumSum)
def convert_cumsum(writer: LayerWriter) -> str:
    x, param = writer.get_input(0, writer.top_dtypes[0]), writer.param
    return writer.add("CumSum", x, np.int64(param.axis), exclusive=int(param.exclusive), reverse=int(param.reverse))


@register_converter(ArgReduce)
def convert_arg_reduce(writer: LayerWriter) -> str:
    x, param = writer.get_input(0, FLOAT if writer.dtypes[0] == BOOL else writer.dtypes[0]), writer.param
    attributes = {"axis": param.axis, "keepdims": int(param.keep_dims), "select_last_index": int(param.select_last)}
    return writer.add(f"Arg{writer.layer.operation.capitalize()}", x, **attributes)


@register_converter(TopK)
def convert_top_k(writer: LayerWriter) -> list[str]:
    axis, largest = writer.param.axis, int(writer.param.largest)
    return writer.add_multi_output("TopK", 2, *writer.inputs, [writer.top_shapes[0][axis]], axis=axis, largest=largest)


@register_converter(ArgMax)
def convert_arg_max(writer: LayerWriter) -> str:
    (x,), (shape,), layer, param = writer.inputs, writer.shapes, writer.layer, writer.param
    if layer.is_flat:
        x = writer.reshape(x, shape := (shape[0], prod(shape[1:])))
    if param.top_k == 1:
        indices = writer.add("ArgMax", x, axis=layer.axis, select_last_index=1)
    else:  # The last index wins a tie, and in ONNX the first.
        flipped = writer.slice_axes(x, {layer.axis: slice(None, None, -1)})
        ranks = writer.add_multi_output("TopK", 2, flipped, [param.top_k], axis=layer.axis)[1]
        indices = writer.add("Sub", np.int64(shape[layer.axis] - 1), ranks)
    parts = [writer.cast(indices, FLOAT)] if layer.is_flat or not param.out_max_val else []
    parts += [writer.add("GatherElements", x, indices, axis=layer.axis)] if param.out_max_val else []
    return writer.reshape(writer.add("Concat", *parts, axis=1), writer.top_shapes[0]) if layer.is_flat else parts[0]
