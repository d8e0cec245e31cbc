"""What undo restores after a new input, and `restore_weights`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import caffelab as caffe
from tests.support.nets import randomize_net
from tests.support.view_nets import SMALL_CLASSIFIER


def create_net():
    net = randomize_net(caffe.Net.from_text(SMALL_CLASSIFIER), 0)
    net.forward()
    return net


def copy_weights(net):
    return {(name, index): blob.data.copy() for name, blobs in net.params.items() for index, blob in enumerate(blobs)}


@pytest.mark.parametrize(
    "edit", [lambda net: net.edit(size=9), lambda net: net.edit(batch=1), lambda net: net.set_values("data", 7, (0, 0))]
)
def test_undo_restores_an_input_only_if_it_was_not_replaced(edit):
    net = create_net()
    original = net.blobs["data"].data.copy()
    edit(net)
    net.undo()
    assert_array_equal(net.blobs["data"].data, original)
    net.redo()
    net.forward(data=np.full(net.blobs["data"].shape, 0.5))
    assert_allclose(caffe.changes(net).before.blobs["data"].data, 0.5)
    net.undo()
    assert_allclose(net.blobs["data"].data, np.full(original.shape, 0.5))


def test_changes_over_several_size_edits_use_the_latest_input():
    net = create_net()
    net.edit(size=9)
    net.forward(data=(image := np.random.default_rng(0).random(net.blobs["data"].shape, np.float32)))
    net.edit(size=20)
    resampled = caffe.changes(net, None).before.blobs["data"].data
    net.undo()
    assert_array_equal(net.blobs["data"].data, image)
    net.undo()
    assert_array_equal(net.blobs["data"].data, resampled)


@pytest.mark.parametrize(
    ("name", "values", "original"),
    [("kernel_size", (3, 5, 1), 5), ("num_output", (2, 6), 4), ("bias_term", (False,), True)],
)
def test_restore_weights_returns_to_the_first_weights(name, values, original):
    net, replayed = create_net(), create_net()
    weights, scores = copy_weights(net), net.blobs["prob"].data.copy()
    for value in values:
        net.edit("conv1", keep_size=True, **{name: value})
    result = net.edit("conv1", keep_size=True, restore_weights=True, **{name: original})
    exec(net.to_python(), {"net": replayed})
    assert not result.parameters
    for edited in (net, replayed):
        np.testing.assert_equal(copy_weights(edited), weights)
        assert_allclose(edited.blobs["prob"].data, scores, rtol=1e-5)


def test_restore_weights_keeps_another_changed_setting():
    net = create_net()
    weights = copy_weights(net)
    net.edit("conv1", kernel_size=3)
    net.edit("conv1", num_output=2)
    net.edit("conv1", kernel_size=5, restore_weights=True)
    assert_array_equal(net.params["conv1"][0].data, weights["conv1", 0][:2])
