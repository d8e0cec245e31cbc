"""Decomposed operations become their canonical layers. Each import also verifies the rewritten net's output."""

from functools import partial

import numpy as np
import pytest

from caffelab.interop.operations.activations import apply_softmax, apply_softplus
from caffelab.interop.operations.convolution import convolve
from caffelab.interop.operations.indexing import gather
from caffelab.interop.operations.matrices import apply_einsum, apply_matmul
from caffelab.interop.operations.normalization import apply_instance_norm
from caffelab.interop.operations.pointwise import apply_binary, apply_clip, apply_unary, apply_where
from caffelab.interop.operations.reductions import apply_reduce
from caffelab.interop.operations.resampling import pad
from caffelab.interop.operations.shaping import flatten, permute, reshape, transpose
from tests.support.built_models import create_weight, import_function, list_types

SHAPE = (2, 4, 5, 6)


class Operations:
    """Shorthand for the operations on one builder. Any other attribute is a pointwise operation."""

    def __init__(self, builder):
        self.builder = builder
        self.weight, self.reshape = partial(create_weight, builder), partial(reshape, builder)
        self.permute, self.matmul = partial(permute, builder), partial(apply_matmul, builder)

    def __getattr__(self, name):
        return lambda *operands: (apply_unary, apply_binary)[len(operands) - 1](self.builder, name, *operands)

    def mean(self, x, axis=-1):
        return apply_reduce(self.builder, "mean", x, [axis], keepdims=True)

    def softmax(self, x):
        return apply_softmax(self.builder, x, -1)


def import_operations(function):
    return import_function(lambda builder, x: function(Operations(builder), x), SHAPE)


def compute_tanh_gelu(f, x, coefficient=0.044715):
    inner = f.mul(0.7978845608, f.add(x, f.mul(coefficient, f.pow(x, 3))))
    return f.mul(f.mul(0.5, x), f.add(1.0, f.tanh(inner)))


def compute_hard_sigmoid(f, x):
    return f.div(apply_clip(f.builder, f.add(x, 3), 0, 6), 6)


def normalize_layer(f, x, axis=-1):
    variance = f.mean(f.pow(f.sub(x, mean := f.mean(x, axis)), 2), axis)
    return f.div(f.sub(x, mean), f.sqrt(f.add(variance, 1e-6)))


def normalize_channels(f, x):
    weight, bias = (f.reshape(f.weight(key, 4), [4, 1, 1]) for key in ("weight", "bias"))
    return f.add(f.mul(weight, normalize_layer(f, x, 1)), bias)


def normalize_groups(f, x):
    groups = apply_instance_norm(f.builder, f.reshape(x, [2, 2, -1]), np.ones(2), np.zeros(2), 1e-5)
    return f.add(f.mul(f.reshape(groups, SHAPE), f.weight("weight", 4, 1, 1)), f.weight("bias", 4, 1, 1))


def pad_and_convolve(f, x, **options):
    padded = pad(f.builder, x, pads={2: (0, 1), 3: (2, 1)}, **options)
    return convolve(f.builder, padded, f.weight("w", 3, 4, 3, 3), stride=2, pad=1)


def apply_exported_linear(f, x):
    product = f.matmul(f.reshape(x, [-1, 6]), f.permute(f.weight("w", 3, 6), [1, 0]))
    return f.reshape(f.add(f.weight("bias", 3), product), [2, 4, 5, 3])


CASES = {
    "swish": (lambda f, x: f.mul(x, f.sigmoid(x)), ["Swish"]),
    "swish as a quotient": (lambda f, x: f.div(x, f.add(1, f.exp(f.neg(x)))), ["Swish"]),
    "quick GELU": (lambda f, x: f.mul(f.sigmoid(f.mul(1.702, x)), x), ["Swish"]),
    "GELU": (lambda f, x: f.mul(f.mul(x, f.add(f.erf(f.div(x, 2**0.5)), 1)), 0.5), ["GELU"]),
    "tanh GELU": (compute_tanh_gelu, ["GELU"]),
    "hard sigmoid": (compute_hard_sigmoid, ["HardSigmoid"]),
    "hard swish": (lambda f, x: f.mul(x, compute_hard_sigmoid(f, x)), ["HardSwish"]),
    "Mish": (lambda f, x: f.mul(x, f.tanh(apply_softplus(f.builder, x))), ["Mish"]),
    "gate": (lambda f, x: f.mul(x, f.sigmoid(f.sin(x))), ["Unary", "Sigmoid", "Mul"]),
    "layer norm": (
        lambda f, x: f.add(f.mul(normalize_layer(f, x), f.weight("w", 6)), f.weight("bias", 6)),
        ["LayerNorm"],
    ),
    "channels-first layer norm": (normalize_channels, ["LayerNorm"]),
    "factor on another axis": (
        lambda f, x: f.mul(normalize_layer(f, x), f.weight("w", 5, 1)),
        ["LayerNorm", "Parameter", "Mul"],
    ),
    "RMS norm": (
        lambda f, x: f.mul(f.weight("w", 6), f.mul(x, f.rsqrt(f.add(f.mean(f.mul(x, x)), 1e-6)))),
        ["LayerNorm"],
    ),
    "group norm": (normalize_groups, ["GroupNorm"]),
    "linear": (apply_exported_linear, ["InnerProduct"]),
    "permutes": (lambda f, x: f.permute(f.permute(x, [0, 2, 3, 1]), [0, 2, 1, 3]), ["Permute"]),
    "inverse permutes": (lambda f, x: f.relu(f.permute(f.permute(x, [0, 2, 3, 1]), [0, 3, 1, 2])), ["ReLU"]),
    "reshapes": (lambda f, x: f.reshape(flatten(f.builder, x, 2), [2, -1]), ["Flatten"]),
    "ordered gather": (lambda f, x: gather(f.builder, f.reshape(x, [-1]), np.arange(240).reshape(2, 120)), ["Flatten"]),
    "zero padding": (pad_and_convolve, ["Convolution"]),
    "other padding": (partial(pad_and_convolve, value=1.0), ["Pad", "Convolution"]),
    "reflection": (partial(pad_and_convolve, mode="reflect"), ["Pad", "Convolution"]),
}


@pytest.mark.parametrize("name", CASES)
def test_canonical_layers(name):
    function, expected_types = CASES[name]
    assert list_types(import_operations(function)) == expected_types


def test_a_similar_function_is_not_merged():
    assert "GELU" not in list_types(import_operations(partial(compute_tanh_gelu, coefficient=0.045)))


def test_a_module_result_is_not_merged():
    def function(f, x):
        f.builder.mark_module_output("gate", gate := f.sigmoid(x))
        return f.mul(x, gate)

    assert list_types(import_operations(function)) == ["Sigmoid", "Mul"]


def test_a_value_with_another_use_is_not_merged():
    net = import_operations(lambda f, x: f.maximum(f.mul(x, gate := f.sigmoid(x)), gate))
    assert list_types(net) == ["Sigmoid", "Mul", "Maximum"]


def transpose_keys(f, x):
    return transpose(f.builder, x, -1, -2)


def compute_exported_probabilities(f, x):
    keys = f.reshape(f.permute(f.reshape(x, [-1, 5, 6]), [0, 2, 1]), [2, 4, 6, 5])
    probabilities = f.softmax(f.matmul(f.mul(x, 0.5), f.mul(keys, 0.5)))
    return apply_where(f.builder, f.isnan(probabilities), 0.0, probabilities)


@pytest.mark.parametrize(
    "compute_probabilities",
    [
        lambda f, x: f.softmax(f.matmul(f.mul(x, 0.25), transpose_keys(f, x))),
        lambda f, x: f.softmax(f.div(f.matmul(x, transpose_keys(f, x)), 4)),
        lambda f, x: f.softmax(f.mul(apply_einsum(f.builder, "bhid,bhjd->bhij", [x, x]), 0.25)),
        compute_exported_probabilities,
    ],
)
def test_attention_has_one_form(compute_probabilities):
    def function(f, x):
        with f.builder.enter_scope("attention"):
            return f.matmul(compute_probabilities(f, x), x)

    nodes = import_operations(function).graph.nodes[1:]
    assert [node.name for node in nodes] == ["attention.scores", "attention.probabilities", "attention.weighted_sum"]
    assert (nodes[0].layer.param.scale, nodes[0].layer.param.transpose_b) == (0.25, True)


def test_a_constant_fill_becomes_an_added_mask():
    def function(f, x):
        return f.softmax(apply_where(f.builder, np.tri(5) == 0, -np.inf, f.matmul(x, transpose_keys(f, x))))

    assert list_types(import_operations(function)) == ["MatMul", "Constant", "Add", "Softmax"]
