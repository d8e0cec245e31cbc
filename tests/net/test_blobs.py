"""Reading and writing blobs, including those that in-place layers overwrite."""

import pickle

import numpy as np
import pytest

import caffelab as caffe
from tests.support.nets import build_linear_net, define_inputs, define_layer

RELU = define_layer("relu", "ReLU", "y", "y")
CONV = define_layer("conv", "Convolution", "x", "y", "convolution_param { num_output: 2 kernel_size: 3 }")


def test_peek_returns_the_value_before_an_in_place_layer():
    net = build_linear_net([[-1]], extra_layers=RELU)
    net.forward(x=[[2]])
    assert (net.blobs["y"].data, net.peek("ip"), net.peek("relu")) == (0, -2, 0)
    assert net.forward(end="ip")["y"] == net.blobs["y"].data == -2
    net.blobs["y"].data[...] = 5
    assert net.forward(start="relu")["y"] == 5


def test_an_in_place_layer_does_not_consume_the_input():
    net = caffe.Net.from_text(
        define_inputs(x=(1,)) + define_layer("triple", "Power", "x", "x", "power_param { scale: 3 }")
    )
    for value in (2, 5):
        net.blobs["x"].data[...] = value
        assert [net.forward()["x"] for _ in range(2)] == [3 * value] * 2


def test_results_are_copies_and_blobs_are_live():
    net = build_linear_net([[2]])
    live, weights = net.blobs["y"].data[0], net.params["ip"][0].data
    first = net.forward(x=[[1]])["y"]
    net.forward(x=[[5]])
    assert (first, live) == (2, 10)
    weights[...] = 0
    net.forward()
    assert live == 0


def test_a_deferred_read_returns_the_value_of_the_last_forward():
    text = define_inputs(x=(1, 1, 3, 3)) + define_layer("scale", "Scale", "x", "h") + CONV.replace('"x"', '"h"')
    net = caffe.Net.from_text(text)
    net.forward(x=3)
    net.params["scale"][0].data[...] = net.blobs["x"].data[...] = 7
    net.backward()
    assert (net.blobs["h"].data == 3).all()


@pytest.mark.parametrize("assign", [lambda a, v: a.__setitem__(..., v), lambda a, v: a[0].fill(v), np.copyto])
def test_writing_the_current_values_of_an_in_place_blob_takes_effect(assign):
    double = define_layer("double", "Power", "y", "y", "power_param { scale: 2 }")
    net = build_linear_net([[1]], extra_layers=double + define_layer("out", "Power", "y", "z"))
    for value in (1, 2, 4):
        assign(net.blobs["y"].data, value)
        assert net.forward(start="double")["z"] == 2 * value
    for value in (1, 2, 4):
        assign(net.blobs["y"].diff, value)
        assert net.backward(start="double")["x"] == 2 * value
    # Reading is no write, and what is computed from a blob is an ordinary array.
    assert type(net.blobs["y"].data + 1) is type(pickle.loads(pickle.dumps(net.blobs["y"].data))) is np.ndarray
    assert repr(net.blobs["y"].data.sum()) == "np.float32(8.0)"
    assert net.forward(start="double")["z"] == 8


def test_a_saved_gradient_can_be_restored_after_forward():
    net = build_linear_net([[3]], extra_layers=RELU + define_layer("out", "Power", "y", "z"))
    net.forward(x=1)
    saved = net.backward(["y"], z=1)["y"]
    net.forward()
    net.blobs["y"].diff[...] = saved
    assert net.backward(start="relu")["x"] == 3
