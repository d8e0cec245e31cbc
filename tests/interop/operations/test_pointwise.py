"""Elementwise operations and activations against PyTorch, with ties, infinities, NaN and integers."""

import operator
from functools import partial

import numpy as np
import pytest

from caffelab.interop.builder import NetBuilder
from caffelab.interop.operations import activations
from caffelab.interop.operations.pointwise import apply_binary, apply_clip, apply_unary, apply_where
from caffelab.layer_types.unary import UNARY_FUNCTIONS
from tests.support.math_operations import F, assert_matches_pytorch, create_weight, sample, torch

FINITE = np.float32([-100, -21, -3, -2.5, -1, -0.5, -1e-4, 0, 0.3, 0.5, 1, 1.5, 3, 6, 21, 100])
NON_FINITE = np.float32([np.nan, np.inf, -np.inf, 0, 1])
INTEGERS = np.int32([-7, -2, -1, 1, 2, 5])
BOOLEANS = np.array([True, False, True])
BINARY = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "pow")},
    "div": operator.truediv,
    "remainder": operator.mod,
    "trunc_div": partial(torch.div, rounding_mode="trunc"),
    "floor_div": partial(torch.div, rounding_mode="floor"),
    "equal": torch.eq,
    **{name: getattr(torch, name) for name in ["not_equal", "less", "less_equal", "greater", "greater_equal"]},
    **{name: getattr(torch, name) for name in ["maximum", "minimum", "fmod", "atan2"]},
    **{name: getattr(torch, f"logical_{name}") for name in ("and", "or", "xor")},
}
BITWISE = {f"bitwise_{name}": getattr(torch, f"bitwise_{name}") for name in ("and", "or", "xor")}
UNARY = {
    **{name: getattr(torch, name, None) for name in map(str.lower, UNARY_FUNCTIONS)},
    **{name: getattr(torch, name) for name in ["exp", "log", "sigmoid", "tanh", "isnan", "isinf", "isfinite"]},
    **{name: getattr(F, name) for name in ["relu", "relu6", "silu", "mish", "softsign"]},
    "hard_swish": F.hardswish,
    "log_sigmoid": F.logsigmoid,
    "not": torch.logical_not,
}


def bind_binary(name):
    return lambda builder, a, b: apply_binary(builder, name, a, b)


def bind_unary(name):
    return lambda builder, x: apply_unary(builder, name, x)


@pytest.mark.parametrize("name", BINARY)
def test_binary_operations_on_all_pairs_of_values(name):
    values = FINITE[2:-2]
    divisors = values[values != 0] if name in ("div", "remainder", "fmod", "pow") else values
    assert_matches_pytorch(bind_binary(name), BINARY[name], np.repeat(values[:, None], len(divisors), 1), divisors)
    assert_matches_pytorch(bind_binary(name), BINARY[name], NON_FINITE[:, None], NON_FINITE, checks_gradients=False)
    assert_matches_pytorch(bind_binary(name), BINARY[name], INTEGERS[:, None], INTEGERS)
    assert_matches_pytorch(bind_binary(name), BINARY[name], abs(INTEGERS[:, None]), sample(3))


@pytest.mark.parametrize("name", ["add", "sub", "mul", "div", "pow", "remainder"])
@pytest.mark.parametrize("scalar", [2, 2.0, 0.1])
def test_scalars_are_promoted_as_in_pytorch(name, scalar):
    for x in (abs(sample(5)), abs(INTEGERS)):
        assert_matches_pytorch(bind_binary(name), BINARY[name], x, scalar)
        assert_matches_pytorch(bind_binary(name), BINARY[name], scalar, x, checks_gradients=name != "remainder")


def test_booleans_and_large_integers():
    for name, reference in BITWISE.items():
        assert_matches_pytorch(bind_binary(name), reference, BOOLEANS[:, None], BOOLEANS, layer_types="Logical")
        assert_matches_pytorch(bind_binary(name), reference, INTEGERS, 6, layer_types="Bitwise")
    assert_matches_pytorch(bind_binary("shift_left"), operator.lshift, INTEGERS, 2)
    assert_matches_pytorch(bind_binary("shift_right"), operator.rshift, INTEGERS, 1)
    assert_matches_pytorch(bind_unary("bitwise_not"), operator.invert, BOOLEANS)
    assert_matches_pytorch(bind_unary("bitwise_not"), operator.invert, np.uint8([0, 3, 255]))
    assert_matches_pytorch(bind_binary("mul"), operator.mul, BOOLEANS, 3)
    assert_matches_pytorch(bind_binary("mul"), operator.mul, BOOLEANS, True)
    assert_matches_pytorch(bind_binary("add"), operator.add, np.int64([1, 2]), 2**60 + 1)


@pytest.mark.parametrize("name", UNARY)
def test_unary_operations(name):
    values = FINITE[1:-1] if name in ("exp", "expm1", "sinh", "cosh") else FINITE
    is_defined = np.isfinite(UNARY[name](torch.tensor(values)).numpy())
    assert_matches_pytorch(bind_unary(name), UNARY[name], values[is_defined])
    assert_matches_pytorch(bind_unary(name), UNARY[name], NON_FINITE, checks_gradients=False)
    if name not in ("silu", "mish", "hard_swish", "log_sigmoid"):  # PyTorch has no integer form of these.
        assert_matches_pytorch(bind_unary(name), UNARY[name], INTEGERS)


@pytest.mark.parametrize(
    ("operation", "reference"),
    [
        (partial(activations.apply_leaky_relu, negative_slope=0.2), partial(F.leaky_relu, negative_slope=0.2)),
        (partial(activations.apply_elu, alpha=1.6732632, scale=1.050701), F.selu),
        (partial(activations.apply_elu, alpha=2, input_scale=0.5), partial(F.celu, alpha=2)),
        (activations.apply_gelu, F.gelu),
        (partial(activations.apply_gelu, approximate="tanh"), partial(F.gelu, approximate="tanh")),
        (partial(activations.apply_swish, beta=1.702), lambda x: x * (1.702 * x).sigmoid()),
        (activations.apply_hard_sigmoid, F.hardsigmoid),
        (partial(activations.apply_softplus, beta=2, threshold=5), partial(F.softplus, beta=2, threshold=5)),
        (partial(activations.apply_softmax, axis=-1), lambda x: x.softmax(-1)),
        (partial(activations.apply_log_softmax, axis=0), lambda x: x.log_softmax(0)),
        (partial(activations.apply_dropout, ratio=0.5), lambda x: x + 0),
    ],
)
def test_activations(operation, reference):
    assert_matches_pytorch(operation, reference, FINITE)


def test_prelu():
    x, slopes = sample(2, 3, 3), create_weight("slopes", 3)
    assert_matches_pytorch(activations.apply_channel_prelu, F.prelu, x, slopes, layer_types="PReLU")
    assert_matches_pytorch(activations.apply_channel_prelu, F.prelu, x, create_weight("slope", 1), layer_types="PReLU")
    assert_matches_pytorch(activations.apply_channel_prelu, F.prelu, x, sample(3))
    assert_matches_pytorch(activations.apply_prelu, lambda x, slope: x.where(x > 0, x * slope), x, slopes)


def test_clip_and_where():
    x = sample(4, 5) * 4
    assert_matches_pytorch(apply_clip, torch.clamp, x, 0, 6, layer_types="ReLU6")
    assert_matches_pytorch(apply_clip, torch.clamp, x, 0, None, layer_types="ReLU")
    assert_matches_pytorch(apply_clip, torch.clamp, x, None, 1.5, layer_types="Clip")  # At a bound, Clip follows Caffe.
    assert_matches_pytorch(apply_clip, torch.clamp, x, 2, 1)
    assert_matches_pytorch(apply_clip, torch.clamp, x, sample(5), sample(4, 1))
    assert_matches_pytorch(apply_clip, torch.clamp, INTEGERS, -2, 2)
    assert_matches_pytorch(apply_where, torch.where, x > 0, -np.inf, sample(5))
    assert_matches_pytorch(apply_where, torch.where, INTEGERS > 0, INTEGERS, 0)


def test_only_a_sum_of_two_computed_values_of_one_shape_is_an_eltwise():
    assert_matches_pytorch(bind_binary("add"), torch.add, sample(1, 3), sample(1, 3), layer_types="Eltwise")
    assert_matches_pytorch(bind_binary("add"), torch.add, create_weight("table", 1, 3), sample(1, 3), layer_types="Add")


def test_operations_on_constants_are_folded():
    builder = NetBuilder()
    result = apply_unary(builder, "neg", apply_binary(builder, "floor_div", np.int32([7, -7]), 2))
    np.testing.assert_array_equal(result, np.int32([-3, 4]), strict=True)
    assert not builder.layers
