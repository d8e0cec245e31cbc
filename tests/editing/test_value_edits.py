"""Patches and pins on blobs."""

import numpy as np
import pytest

import caffelab as caffe
from tests.support.nets import assert_close, build_linear_net, define_layer


def test_a_pin_persists_and_stops_the_gradient():
    net = build_linear_net(
        [[1, 0], [0, 1]], extra_layers=define_layer("tanh", "TanH", "y", "z") + define_layer("sum", "Power", "z", "out")
    )
    net.forward(x=[[1, 2]])
    net.scale_channel("z", 0, 3)
    assert_close(net.blobs["out"].data, np.tanh([[1, 2]]) * [3, 1])
    assert_close(net.forward()["out"], np.tanh([[1, 2]]))
    net.scale_channel("z", 0, 3)
    net.pin("z")
    net.pin("y", 0.5, at=(0, 1))
    assert_close(net.forward(x=[[2, 9]])["out"], np.tanh([[2, 0.5]]) * [3, 1])
    assert_close(net.backward(out=1)["x"], np.array([[3 / np.cosh(2) ** 2, 0]]))
    assert net.pinned == ["z", "y"]
    net.unpin()
    assert_close(net.blobs["out"].data, np.tanh([[2, 9]]))
    net.blobs["y"].data[0, 0] = 0
    net.pin("y")
    assert_close(net.forward(x=[[4, 4]])["out"], np.tanh([[0, 9]]))
    with pytest.raises(caffe.CaffeLabError, match="Unpin"):
        net.edit("ip", num_output=3)


def test_a_pin_stores_the_current_values_at_its_index_only():
    net = build_linear_net([[1, 0], [0, 1]])
    net.blobs["x"].data[...] = [[1, 2]]
    net.pin("y", at=(0, 1))
    assert net.forward(x=[[5, 6]])["y"].tolist() == [[5, 2]]
    with net.edits():
        net.unpin()
        net.set_weights("ip", 0.1)
        net.pin("y")
    assert_close(net.forward(x=0)["y"], np.array([[1.1, 1.1]]))
    assert "net.set_weights('ip', 0.1)" in net.to_python()


def test_patches_with_different_long_masks_both_apply():
    net = build_linear_net(np.ones((2000, 1)))
    net.forward(x=1)
    for index in (900, 901):
        net.set_values("y", 0, at=(0, np.arange(2000) == index))
    assert net.blobs["y"].data.sum() == 1998
