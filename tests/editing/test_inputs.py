"""Edits of the inputs' shapes."""

import numpy as np
import pytest

import caffelab as caffe
from tests.support.edited_nets import LSTM_NET, build_and_run_net, capture_net_state, define_convolution
from tests.support.nets import assert_close, define_inputs, define_layer


def test_an_edit_keeps_an_input_that_was_reshaped():
    net = build_and_run_net(define_inputs(x=(1, 3, 8, 8)) + define_convolution("a", "x"))
    net.blobs["x"].reshape(2, 3, 5, 4)
    net.forward(x=np.arange(120).reshape(2, 3, 5, 4))
    before = capture_net_state(net)
    assert net.edit("a", num_output=2).shapes == {"a": ((2, 4, 5, 4), (2, 2, 5, 4))}
    net.undo()
    assert capture_net_state(net) == before
    net.edit("x", shape=(1, 3, 8, 8))
    assert net.blobs["a"].shape == (1, 4, 8, 8)


def test_an_input_is_reshaped_by_its_blobs_name():
    header = 'input: "x" input_shape { dim: 1 dim: 3 dim: 4 dim: 4 } input: "y" input_shape { dim: 1 dim: 2 }'
    net = build_and_run_net(header + define_convolution("a", "x"))
    net.edit("x", shape=(2, 3, 5, 6))
    assert [net.blobs[name].shape for name in "xya"] == [(2, 3, 5, 6), (1, 2), (2, 4, 5, 6)]


def test_giving_an_input_its_first_shape_can_be_undone():
    net = caffe.Net.from_text(define_layer("x", "Input", "", "x") + define_convolution("a", "x"))
    with pytest.raises(caffe.CaffeLabError, match="no shape yet"):
        net.pin("a")
    net.edit("x", shape=(1, 2, 5, 5))
    net.set_weights("a", 3, at=0)
    after = capture_net_state(net)
    net.undo(), net.undo()
    assert "shape" not in net.to_text() and not net.params
    net.redo(), net.redo()
    assert capture_net_state(net) == after


def test_a_recurrent_nets_batch_is_its_streams():
    net = build_and_run_net(LSTM_NET)
    h = net.blobs["h"].data.copy()
    net.edit(batch=3)
    assert_close(net.blobs["h"].data, h[:, [0, 1, 0]], 1e-6)
