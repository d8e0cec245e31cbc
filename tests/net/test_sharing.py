"""Parameters that layers or nets share, and copies of a net."""

import copy

import pytest
from numpy.testing import assert_array_equal

import caffelab as caffe
from tests.support.nets import build_linear_net, define_inputs, define_layer


def test_shared_parameters_are_one_array():
    settings = 'param { name: "w" %s } inner_product_param { num_output: %d bias_term: false }'
    text = define_inputs(x=(1, 2)) + define_layer("a", "InnerProduct", "x", "h", settings % ("", 1))
    net = caffe.Net.from_text(
        text + define_layer("b", "InnerProduct", "h", "y", settings % ("share_mode: PERMISSIVE", 2))
    )
    net.params["a"][0].data[...] = [[2, 3]]
    assert_array_equal(net.params["b"][0].data, [[2], [3]])
    assert_array_equal(net.forward(x=[[1, 1]])["y"], [[10, 15]])
    net.backward(y=[[1, 0]])
    assert_array_equal(net.params["a"][0].diff, [[7, 2]])
    with pytest.raises(caffe.CaffeLabError, match=r"'b'.*2×1.*'w' is 1×2"):
        caffe.Net.from_text(text + define_layer("b", "InnerProduct", "h", "y", settings % ("", 2)))


def test_a_copy_is_independent():
    net = build_linear_net([[2]])
    net.forward(x=1)
    net.backward(y=1)
    clone = copy.deepcopy(net)
    clone.params["ip"][0].data[...] = 5
    clone.forward()
    clone.backward()
    net.backward(y=10)
    assert (net.blobs["y"].data, net.params["ip"][0].diff, clone.blobs["y"].data, clone.params["ip"][0].diff) == (
        2,
        11,
        5,
        2,
    )


def test_share_with_propagates_writes_between_nets():
    first, second, third = (build_linear_net([[k, 1]]) for k in (2, 3, 4))
    second.share_with(first)
    third.share_with(second)
    mirror = third.params["ip"][0].data
    assert mirror.tolist() == [[2, 1]]
    first.params["ip"][0].data[...] = 5
    assert second.forward(x=[[1, 1]])["y"] == 10
    assert mirror.tolist() == [[5, 5]]
    mirror[...] = 7
    assert first.params["ip"][0].data.tolist() == [[7, 7]]
    clone = copy.copy(first)
    clone.params["ip"][0].data[...] = 0
    assert (clone.forward(x=[[1, 1]])["y"], first.forward(x=[[1, 1]])["y"]) == (0, 14)
    with pytest.raises(caffe.CaffeLabError, match=r"'ip'.*1×3.*1×2"):
        build_linear_net([[1, 2, 3]]).share_with(first)
    first.edit("ip", transpose=True)
    first.params["ip"][0].data[...] = 9
    assert second.params["ip"][0].data.tolist() == [[7, 7]]
