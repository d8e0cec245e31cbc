"""`compare` locates differences, and reports no agreement that comes from degenerate inputs, parameters or pins."""

import numpy as np
import pytest

import caffelab as caffe
from tests.support.nets import define_inputs, define_layer, randomize_net

CONVOLUTION = "convolution_param { num_output: 3 kernel_size: 3 pad: 1 }"
POOLING = "pooling_param { pool: MAX kernel_size: 2 stride: 2 }"


def max_pool(x):
    return x.reshape(*x.shape[:2], x.shape[2] // 2, 2, -1, 2).max(axis=(3, 5))


def subsample(x):
    return x[:, :, ::2, ::2]


@pytest.mark.parametrize("input_value", [0, 3])
@pytest.mark.parametrize("weight_scale", [0, 1])
def test_constant_input_behind_a_biased_convolution(input_value, weight_scale):
    text = define_inputs(x=(1, 2, 6, 6)) + define_layer("conv", "Convolution", "x", "h", CONVOLUTION)
    net = randomize_net(caffe.Net.from_text(text + define_layer("pool", "Pooling", "h", "y", POOLING)), 0)
    net.params["conv"][0].data[...] *= weight_scale
    net.blobs["x"].data[...] = input_value
    assert not caffe.compare(net, "pool", subsample).ok
    report = caffe.compare(net, "pool", max_pool)
    assert report.ok
    assert "Random values" in str(report)
    assert (net.blobs["x"].data == input_value).all()


@pytest.mark.parametrize(
    ("layer_type", "correct", "incorrect"),
    [("ReLU", lambda x: np.maximum(x, 0), lambda x: x), ("Log", np.log, np.log2)],
)
def test_zero_input_of_an_in_place_layer(layer_type, correct, incorrect):
    net = caffe.Net.from_text(define_inputs(x=(2, 9)) + define_layer("it", layer_type, "x", "x"))
    with np.errstate(divide="ignore"):
        assert caffe.compare(net, "it", correct).ok
        assert not caffe.compare(net, "it", incorrect).ok


def test_zero_bias_does_not_hide_its_omission():
    settings = "inner_product_param { num_output: 2 }"
    net = randomize_net(
        caffe.Net.from_text(define_inputs(x=(2, 3)) + define_layer("it", "InnerProduct", "x", "y", settings)), 0
    )
    assert not caffe.compare(net, "it", lambda x, w, b: x @ w.T + b).has_random_inputs
    net.params["it"][1].data[...] = 0
    assert caffe.compare(net, "it", lambda x, w, b: x @ w.T + b).ok
    assert not caffe.compare(net, "it", lambda x, w, b: x @ w.T).ok


def test_labels_stay_valid():
    net = caffe.Net.from_text(
        define_inputs(x=(4, 3), label=(4,)) + define_layer("it", "SoftmaxWithLoss", "x label", "y")
    )

    def cross_entropy(x, labels):
        return (np.log(np.exp(x).sum(axis=1)) - x[np.arange(4), labels.astype(int)]).mean()

    assert caffe.compare(net, "it", cross_entropy).ok
    assert not caffe.compare(net, "it", lambda x, labels: np.log(3)).ok


def test_pin_on_the_top_does_not_replace_the_result():
    net = randomize_net(
        caffe.Net.from_text(define_inputs(x=(1, 2, 4, 4)) + define_layer("pool", "Pooling", "x", "y", POOLING)), 0
    )
    net.pin("y", 0)
    assert caffe.compare(net, "pool", max_pool).ok
    assert not caffe.compare(net, "pool", lambda x: 0 * subsample(x)).ok


def test_implementations_and_functions_are_compared():
    net = caffe.zoo.load("filters")
    report = caffe.compare(net, "conv2", "tuned", "winograd")
    assert report.ok
    assert report.error > 0
    assert [d.name for d in report.differences] == ["top 'conv2'", "diff of 'pool1'", "diff of parameter 0"]

    def almost(x):
        y = np.maximum(x, 0)
        y[0, 3, 10, 20] += 0.25
        return y

    report = caffe.compare(net, "relu1", almost)
    assert (report.ok, report.error, report.differences[0].element) == (False, pytest.approx(0.25), (0, 3, 10, 20))
    assert "[0, 3, 10, 20]" in report._repr_html_()
    assert not net.blobs["conv2"].data.any()
