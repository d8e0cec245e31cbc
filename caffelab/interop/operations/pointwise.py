"""Elementwise operations on operands that are broadcast against each other."""

from math import inf, isnan

import numpy as np

from ...layer_types.base import require
from ...layer_types.unary import UNARY_FUNCTIONS
from ..builder import NetBuilder, Settings
from ..operands import Operand, Tensor, get_dtype, get_scalar, get_shape
from .shaping import cast

_MAX_EXACT_INTEGER = 2**53  # in a `scalar` setting
_COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
_LOGICAL_OPERATIONS = ("and", "or", "xor")
_COMMUTATIVE_OPERATIONS = ("add", "mul", "maximum", "minimum")
_IDENTITY_SCALARS = {"add": 0, "sub": 0, "mul": 1, "div": 1, "pow": 1}
_BINARY_LAYERS: dict[str, tuple[str, Settings]] = {
    **{name: (name.title(), {}) for name in ("add", "sub", "mul", "div", "pow", "maximum", "minimum", "atan2")},
    "trunc_div": ("Div", {"rounding": "TRUNCATE"}),
    "floor_div": ("Div", {"rounding": "FLOOR"}),
    "remainder": ("Mod", {}),
    "fmod": ("Mod", {"fmod": True}),
    **{name: ("Compare", {"operation": name.upper()}) for name in _COMPARISONS},
    **{f"bitwise_{name}": ("Bitwise", {"operation": name.upper()}) for name in _LOGICAL_OPERATIONS},
    **{name: ("Bitwise", {"operation": name.upper()}) for name in ("shift_left", "shift_right")},
}
_UNARY_LAYERS: dict[str, tuple[str, Settings]] = {
    **{name.lower(): ("Unary", {"operation": name}) for name in UNARY_FUNCTIONS},
    "not": ("Logical", {"operation": "NOT"}),
    "isnan": ("Logical", {"operation": "IS_NAN"}),
    "isinf": ("Logical", {"operation": "IS_INF"}),
    "isfinite": ("Logical", {"operation": "IS_FINITE"}),
    "abs": ("AbsVal", {}),
    "exp": ("Exp", {}),
    "log": ("Log", {}),
    "relu": ("ReLU", {}),
    "relu6": ("ReLU6", {}),
    "sigmoid": ("Sigmoid", {}),
    "tanh": ("TanH", {}),
    "silu": ("Swish", {}),
    "hard_swish": ("HardSwish", {}),
    "mish": ("Mish", {}),
}
_RECTIFIER_BOUNDS = {"relu": (0, inf), "relu6": (0, 6)}


def is_floating(operand: Operand) -> bool:
    return get_dtype(operand).kind not in "biu"


def apply_binary(builder: NetBuilder, operation: str, a: Operand, b: Operand) -> Operand:
    """Return `a operation b`, with NumPy's broadcasting and PyTorch's type promotion."""
    if operation.startswith("bitwise_") and get_dtype(a).kind == get_dtype(b).kind == "b":
        operation = operation.removeprefix("bitwise_")
    if operation in _LOGICAL_OPERATIONS:
        return builder.add_layer("Logical", [a, b], {"operation": operation.upper()}, operation=operation)
    layer_type, settings = _BINARY_LAYERS[operation]
    is_b_scalar = _fits_scalar_setting(b, a)
    if _fits_scalar_setting(a, b) and (not is_b_scalar or isinstance(a, int | float)):
        return _add_scalar_layer(builder, operation, b, a, scalar_first=operation not in _COMMUTATIVE_OPERATIONS)
    if is_b_scalar:
        return _add_scalar_layer(builder, operation, a, b, scalar_first=False)
    if operation in _COMMUTATIVE_OPERATIONS and _depends_on_input(b) and not _depends_on_input(a):
        a, b = b, a
    # A stored operand may have the example's shape, but it must be broadcast at another batch size.
    is_sum = operation == "add" and all(_depends_on_input(x) and is_floating(x) for x in (a, b))
    if is_sum and get_shape(a) == get_shape(b):
        layer_type = "Eltwise"
    return builder.add_layer(layer_type, [a, b], settings, operation=operation)


def apply_unary(builder: NetBuilder, operation: str, x: Operand) -> Operand:
    """Return the function `operation` of each element of `x`."""
    if operation == "bitwise_not":
        is_boolean = get_dtype(x).kind == "b"
        return apply_unary(builder, "not", x) if is_boolean else apply_binary(builder, "bitwise_xor", x, -1)
    if not is_floating(x) and operation in _RECTIFIER_BOUNDS:
        return apply_clip(builder, x, *_RECTIFIER_BOUNDS[operation])
    is_integer_abs = operation == "abs" and not is_floating(x)  # AbsVal would return floats.
    layer_type, settings = ("Unary", {"operation": "ABS"}) if is_integer_abs else _UNARY_LAYERS[operation]
    return builder.add_layer(layer_type, [x], settings, operation=operation)


def apply_where(builder: NetBuilder, condition: Operand, a: Operand, b: Operand) -> Operand:
    """Return `a` where `condition` is true, and `b` elsewhere."""
    return builder.add_layer("Where", [condition, _match_integer_dtype(a, b), _match_integer_dtype(b, a)])


def apply_clip(
    builder: NetBuilder, x: Operand, minimum: Operand | None = None, maximum: Operand | None = None
) -> Operand:
    """Return `x` clamped from below and then from above, so that `maximum` wins if it is the smaller."""
    minimum, maximum = -inf if minimum is None else minimum, inf if maximum is None else maximum
    low, high = (get_scalar(bound) if _fits_scalar_setting(bound, x) else None for bound in (minimum, maximum))
    if is_floating(x) and low is not None and high is not None and not isnan(low) and not isnan(high):
        for operation, bounds in _RECTIFIER_BOUNDS.items():
            if (low, high) == bounds:
                return apply_unary(builder, operation, x)
        return builder.add_layer("Clip", [x], {"min": min(low, high), "max": high})
    x = x if low == -inf else apply_binary(builder, "maximum", x, minimum)
    return x if high == inf else apply_binary(builder, "minimum", x, maximum)


def _depends_on_input(operand: Operand) -> bool:
    return isinstance(operand, Tensor) and operand.depends_on_input


def _fits_scalar_setting(operand: Operand, other: Operand) -> bool:
    """Return whether `operand` is a number that a setting holds exactly, and that adds no axes to `other`."""
    scalar = get_scalar(operand)
    if scalar is None or len(get_shape(operand)) > len(get_shape(other)):
        return False
    if isinstance(scalar, bool):
        return get_dtype(other).kind != "b"
    return isinstance(scalar, float) or abs(scalar) <= _MAX_EXACT_INTEGER


def _add_scalar_layer(builder: NetBuilder, operation: str, x: Operand, scalar: Operand, scalar_first: bool) -> Operand:
    (layer_type, settings), value = _BINARY_LAYERS[operation], get_scalar(scalar)
    if is_floating(scalar) and layer_type != "Compare":  # The layer would take 2.0 for an integer.
        x = cast(builder, x, builder.dtype)
    if is_floating(x) and not scalar_first and value == _IDENTITY_SCALARS.get(operation):
        return x
    settings = {**settings, "scalar": float(value), "scalar_first": scalar_first or None}
    return builder.add_layer(layer_type, [x], settings, operation=operation)


def _match_integer_dtype(operand: Operand, other: Operand) -> Operand:
    """Give a Python integer the dtype of the integer array `other`, which it must not widen."""
    if type(operand) is not int or get_dtype(other).kind not in "iu":
        return operand
    limits = np.iinfo(get_dtype(other))
    require(limits.min <= operand <= limits.max, f"the value {operand} does not fit the dtype {limits.dtype}.")
    return np.asarray(operand, limits.dtype)
