"""The health report."""

import numpy as np
import pytest

import caffelab as caffe
from tests.support.nets import assert_close, define_inputs, define_layer, randomize_net


def build_deep_net(std, activation="ReLU", bias=0):
    settings = f'convolution_param {{ num_output: 4 kernel_size: 1 weight_filler {{ type: "gaussian" std: {std} }}'
    settings += f" bias_filler {{ value: {bias} }} }}"
    blocks = (
        define_layer(f"c{n}", "Convolution", f"b{n}", f"b{n + 1}", settings)
        + define_layer(f"a{n}", activation, f"b{n + 1}", f"b{n + 1}")
        for n in range(12)
    )
    net = caffe.Net.from_text(define_inputs(b0=(1, 4, 6, 6)) + "".join(blocks))
    net.blobs["b0"].data[...] = np.random.default_rng(0).standard_normal((1, 4, 6, 6))
    return net


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ((0.01, "AbsVal"), "values vanish"),
        ((20, "AbsVal"), "values explode"),
        ((20, "AbsVal"), "gradients explode"),
        ((0.3, "Sigmoid"), "gradients vanish"),
        ((0.1, "ReLU", -5), "a0: 100% of its channels are dead"),
    ],
)
def test_health_detects_scale_problems_and_dead_channels(settings, message):
    assert message in str(caffe.health(build_deep_net(*settings)))


@pytest.mark.parametrize(("offset", "is_dead"), [(-3, False), (-30, True)])
def test_channels_that_one_small_map_leaves_at_zero_are_dead_only_if_far_below_it(offset, is_dead):
    net = caffe.Net.from_text(define_inputs(x=(1, 20, 5, 5)) + define_layer("relu", "ReLU", "x", "y"))
    net.blobs["x"].data[...] = np.random.default_rng(0).standard_normal((1, 20, 5, 5))
    net.blobs["x"].data[:, :14] += offset
    report = caffe.health(net)
    assert report.layers[-1].dead_fraction > 0.5
    assert ("dead" in str(report)) == is_dead


def test_health_names_the_cause_of_zero_weights_and_passes_densenet(densenet):
    settings = "param { lr_mult: 0 } convolution_param { num_output: 1 kernel_size: 4 stride: 2 }"
    net = randomize_net(caffe.Net.from_text(define_inputs(x=(1, 1, 3, 3))), 0)
    net = caffe.Net.from_text(net.to_text() + define_layer("up", "Deconvolution", "x", "y", settings))
    assert not net.forward(x=1)["y"].any()
    (finding,) = caffe.health(net).findings
    assert all(
        message in str(finding)
        for message in ("up: its weights are all zero", "weight_filler", "lr_mult: 0", "bilinear")
    )
    report = caffe.health(densenet)
    assert report.ok, report
    densenet.forward()
    assert_close(
        [report.layers[1].minimum, report.layers[1].rms],
        [(top := densenet.blobs["conv1"].data).min(), (top**2).mean() ** 0.5],
    )
