"""Every lowered layer type consumes every other, since fusion and memory planning depend on adjacent layers."""

from collections import Counter

import numpy as np
import pytest

import caffelab as caffe
from caffelab.compiler.lowering import LOWERING_RULES, LoweringRule
from tests.support.nets import (
    assert_same_blobs_and_parameters,
    define_inputs,
    define_layer,
    generate_random_prototxt,
    randomize_net,
)
from tests.support.strided_nets import generate_strided_prototxt

CONVOLUTION_PARAM = "convolution_param { num_output: 4 kernel_size: 3 pad: 1 %s }"
# The type, the number of bottoms and the settings of each case.
CASES = {
    "convolution": ("Convolution", 1, CONVOLUTION_PARAM % ""),
    "strided convolution": ("Convolution", 1, CONVOLUTION_PARAM % "stride: 2"),
    "grouped convolution": ("DepthwiseConvolution", 1, CONVOLUTION_PARAM % "group: 4"),
    "depthwise convolution": ("ConvolutionDepthwise", 1, CONVOLUTION_PARAM % ""),
    "deconvolution": ("Deconvolution", 1, CONVOLUTION_PARAM % "stride: 2"),
    "grouped deconvolution": ("Deconvolution", 1, CONVOLUTION_PARAM % "stride: 2 group: 4"),
    "inner product": ("InnerProduct", 1, "inner_product_param { num_output: 4 }"),
    "max pooling": ("Pooling", 1, "pooling_param { pool: MAX kernel_size: 2 }"),
    "average pooling": ("Pooling", 1, "pooling_param { pool: AVE kernel_size: 2 }"),
    "sum": ("Eltwise", 2, "eltwise_param { coeff: [2, -0.5] }"),
    "concat": ("Concat", 2, ""),
    "batch norm": ("BatchNorm", 1, "batch_norm_param { eps: 0.1 }"),
    "batch normalization": ("BatchNormalization", 1, "batch_normalization_param { eps: 0.1 }"),
    "bn": ("BN", 1, "bn_param { eps: 0.1 }"),
    "scale": ("Scale", 1, "scale_param { bias_term: true }"),
    "relu": ("ReLU", 1, ""),
    "relu6": ("ReLU6", 1, ""),
    "prelu": ("PReLU", 1, ""),
}
SPATIAL_TYPES = ("Convolution", "DepthwiseConvolution", "ConvolutionDepthwise", "Deconvolution", "Pooling")


def define_case(case, bottom, top):
    layer_type, bottom_count, settings = CASES[case]
    return define_layer(top, layer_type, " ".join([bottom] * bottom_count), top, settings)


def run_passes(text, phase, engine):
    net, random = randomize_net(caffe.Net.from_text(text, phase, engine=engine), 0), np.random.default_rng(0)
    net.forward()
    net.backward(**{name: random.standard_normal(net.blobs[name].shape) for name in net.outputs})
    return net


def list_lowered_classes(net):
    return [type(node.layer) for node in net.runtime.get_layout().rules]


@pytest.mark.parametrize(("phase", "consumer_count"), [(caffe.TEST, 1), (caffe.TRAIN, 1), (caffe.TEST, 2)])
@pytest.mark.parametrize("producer", CASES)
def test_every_pair_of_kernels_matches_the_reference_engine(producer, phase, consumer_count):
    for consumer in CASES:
        if producer == "inner product" and CASES[consumer][0] in SPATIAL_TYPES:
            continue
        text = define_inputs(x=(3, 4, 4, 5)) + define_case(producer, "x", "h")
        text += "".join(define_case(consumer, "h", f"y{index}") for index in range(consumer_count))
        tuned, plain = (run_passes(text, phase, engine) for engine in ("tuned", "plain"))
        assert len(list_lowered_classes(tuned)) == 1 + consumer_count
        assert_same_blobs_and_parameters(tuned, plain, consumer)


def test_random_nets_draw_from_every_lowered_class():
    texts = [generate_random_prototxt(seed, size=14, vary_shapes=True) for seed in range(40)]
    texts += [generate_strided_prototxt(seed, size=12) for seed in range(200)]
    nets = (caffe.Net.from_text(text, device="cpu") for text in texts)
    counts = Counter(layer_class for net in nets for layer_class in list_lowered_classes(net))
    assert [layer_class for layer_class in LOWERING_RULES if counts[layer_class] < 5] == []


def test_the_cases_cover_every_class_that_needs_no_strided_kernel():
    text = define_inputs(x=(3, 4, 4, 5)) + "".join(
        define_case(case, "x", f"y{index}") for index, case in enumerate(CASES)
    )
    basic_classes = {
        layer_class
        for layer_class, (*_, rule_class) in LOWERING_RULES.items()
        if rule_class.needs_strided_kernels is LoweringRule.needs_strided_kernels
    }
    assert set(list_lowered_classes(caffe.Net.from_text(text))) >= basic_classes
