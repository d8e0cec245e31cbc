"""Channel orders, filters, and the comparison of two images."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

import caffelab as caffe
from caffelab.analysis.features import maps
from tests.support.feature_nets import define_convolution
from tests.support.nets import assert_close, define_inputs, define_layer, randomize_net


def test_channel_orders():
    net = caffe.Net.from_text(
        define_inputs(x=(1, 3, 2, 2))
        + define_layer("ip", "InnerProduct", "x", "y", "inner_product_param { num_output: 2 }")
    )
    net.blobs["x"].data[0] = np.reshape([[1, 1, 1, 1], [-9, 0, 1, 1], [0, 0, 0, 5]], (3, 2, 2))
    net.params["ip"][0].data[1] = np.repeat([2, -1, 3], 4)
    orders = [maps.channel_order(net, "x", by, target=1).tolist() for by in maps.CHANNEL_ORDERS if by != "contrast"]
    assert orders == [[0, 1, 2], [1, 2, 0], [2, 1, 0], [2, 0, 1]]


def test_filters_of_each_layout_and_in_color():
    text = define_inputs(x=(1, 3, 4, 5)) + define_convolution("c", "x", "num_output: 6 kernel_h: 1 kernel_w: 3")
    text += define_convolution("d", "c", "num_output: 4 kernel_size: 2 group: 2", "Deconvolution")
    net = randomize_net(
        caffe.Net.from_text(
            text + define_layer("ip", "InnerProduct", "x", "y", "inner_product_param { num_output: 2 transpose: true }")
        ),
        0,
    )
    assert_array_equal(caffe.filters(net, "d")[3, 1], net.params["d"][0].data[4, 1])
    assert_array_equal(caffe.filters(net, "ip")[1].ravel(), net.params["ip"][0].data[:, 1])
    net.params["c"][0].data[0] = np.reshape([2, 0, -2], (3, 1, 1))
    for bgr, color in ((False, [255, 128, 0]), (True, [0, 128, 255])):
        net.preprocessing = caffe.Preprocessing(bgr=bgr)
        assert caffe.colour_filters(net, "c")[0].tolist() == [[color] * 3]
    with pytest.raises(caffe.CaffeLabError, match="color image"):
        caffe.colour_filters(net, "d")


def test_compare_pictures():
    net, yellow = caffe.zoo.load("filters"), Image.new("RGB", (9, 9), (255, 200, 0))
    result = maps.compare_pictures(net, "relu1", None, yellow)
    assert_close(result.maps[0], net.forward(end="relu1")["conv1"][0])
    net.set_picture(yellow)
    assert_close(result.probabilities[1], net.forward()["prob"].ravel())
    assert (result.pictures[1] == (255, 200, 0)).all()
    assert maps.top_classes(net)[0].label == "warm colour"
