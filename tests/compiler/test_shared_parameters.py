"""Layers that share a parameter run as kernels if they can, and their gradients add up either way."""

import numpy as np
import pytest

import caffelab as caffe
from tests.support.nets import assert_same_blobs_and_parameters, define_inputs, define_layer, randomize_net

WEIGHTS, BIAS, BOTH = 'param { name: "w" }', 'param {} param { name: "b" }', 'param { name: "w" } param { name: "b" }'
PERMISSIVE = 'param { name: "w" share_mode: PERMISSIVE }'
CONVOLUTION = " convolution_param { num_output: 8 kernel_size: 3 pad: 1 }"
DEPTHWISE = " convolution_param { num_output: 8 kernel_size: 3 pad: 1 group: 8 }"
LINEAR = " inner_product_param { num_output: 8 axis: 3 %s }"
SCALE = " scale_param { bias_term: true }"
# The type and the settings of two consecutive layers, and the names of those that run as kernels.
CASES = {
    "convolutions": ("Convolution", BOTH + CONVOLUTION, "Convolution", BOTH + CONVOLUTION, "ab"),
    "autoencoder": ("Convolution", WEIGHTS + CONVOLUTION, "Deconvolution", WEIGHTS + CONVOLUTION, "ab"),
    "inner products": ("InnerProduct", BOTH + LINEAR % "", "InnerProduct", BOTH + LINEAR % "", "ab"),
    "one bias": ("Convolution", BIAS + CONVOLUTION, "Convolution", BIAS + DEPTHWISE, "ab"),
    "layer norms": ("LayerNorm", BOTH, "LayerNorm", BOTH, "ab"),
    "norm and product": ("LayerNorm", BIAS, "InnerProduct", BIAS + LINEAR % "", "ab"),
    "scales": ("Scale", BOTH + SCALE, "Scale", BOTH + SCALE, "ab"),
    "scale and slope": ("Scale", WEIGHTS, "PReLU", WEIGHTS, ""),
    "fused and product": ("Scale", BIAS + SCALE, "Convolution", BIAS + CONVOLUTION, ""),
    "transposed": ("InnerProduct", WEIGHTS + LINEAR % "", "InnerProduct", WEIGHTS + LINEAR % "transpose: true", ""),
    "repeated in one layer": ("Scale", WEIGHTS * 2 + SCALE, "Convolution", CONVOLUTION, "b"),
    "another shape": (
        "InnerProduct",
        PERMISSIVE + LINEAR % "",
        "InnerProduct",
        PERMISSIVE + " inner_product_param { num_output: 1 axis: 2 }",
        "a",
    ),
}


def run_passes(text, engine, phase):
    net = randomize_net(caffe.Net.from_text(text, phase, engine=engine), 0)
    for seed in range(2):  # The second pass adds to the first one's gradients.
        net.backward(b=np.random.default_rng(seed).standard_normal(net.forward()["b"].shape))
    return net


def assert_matches_plain_engine(text, lowered_names, phase=caffe.TEST):
    tuned, plain = (run_passes(text, engine, phase) for engine in ("tuned", "plain"))
    assert_same_blobs_and_parameters(tuned, plain)
    tuned.device = "cpu"
    assert "".join(node.name for node in tuned.runtime.get_layout().rules) == lowered_names


def define_pair(first_type, first_settings, second_type, second_settings):
    text = define_inputs(x=(2, 8, 8, 8)) + define_layer("a", first_type, "x", "a", first_settings)
    return text + define_layer("b", second_type, "a", "b", second_settings)


@pytest.mark.parametrize("phase", [caffe.TEST, caffe.TRAIN])
@pytest.mark.parametrize("case", CASES)
def test_shared_parameters_match_the_plain_engine(case, phase):
    *layers, lowered_names = CASES[case]
    assert_matches_plain_engine(define_pair(*layers), lowered_names, phase)


@pytest.mark.parametrize(("phase", "lowered_names"), [(caffe.TEST, "ab"), (caffe.TRAIN, "")])
def test_shared_statistics_are_lowered_unless_they_are_updated(phase, lowered_names):
    settings = "".join(f'param {{ name: "{name}" }}' for name in ("mean", "variance", "count"))
    assert_matches_plain_engine(define_pair(*["BatchNorm", settings] * 2), lowered_names, phase)
