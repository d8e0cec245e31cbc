"""The Params tab's prototxt draft and its channel switch."""

import copy

import numpy as np
import pytest

import caffelab as caffe
from tests.support.edited_nets import DENSE_BLOCK, build_and_run_net
from tests.support.nets import assert_close, define_inputs, define_layer
from tests.support.pane_requests import send_request


def test_refused_prototxt_is_retained_until_it_is_corrected_or_discarded():
    view = caffe.EditView(net := build_and_run_net(DENSE_BLOCK), "a")
    view.handle_show(page="Prototxt")
    view.handle_text(draft := view.text + "layer {", 1)
    view.handle_show(page="Settings")
    assert view.view_state["has_draft"] and not view.view_state["edit_error"]
    send_request(view, "set", path=["num_output"], value=5, gesture=3, key=view.view_state["key"])
    view.handle_show(page="Prototxt")
    assert view.text == draft and view.view_state["edit_error"]["line"] and view.view_state["is_draft_outdated"]
    view.handle_discard_draft()
    assert view.text == net.to_text() and not view.view_state["edit_error"]
    view.handle_text(draft, 2)
    view.handle_text(draft.removesuffix("layer {"), 2)
    assert not view.view_state["has_draft"] and not view.view_state["edit_error"]


def test_an_input_channel_can_be_switched_off_and_on():
    view = caffe.EditView(net := build_and_run_net(DENSE_BLOCK), "x")
    view.handle_show(page="Values", channel=1)
    x, y, reference = net.blobs["x"].data.copy(), net.blobs["y"].data.copy(), copy.copy(net)
    for gesture, factor in enumerate([0, 0.5, 2, 0]):
        view.handle_scale(factor, gesture)
        assert view.view_state["channel"]["factor"] == factor
        assert_close(net.blobs["x"].data[:, 1], factor * x[:, 1], 1e-6)
    view.handle_history(back=True)
    view.refresh()
    assert view.view_state["channel"]["factor"] == 2
    view.handle_history(back=False)
    exec(net.to_python(), {"net": reference})
    for other in (copy.copy(net), reference, net):
        other.scale_channel("x", 1, 1)
        assert np.array_equal(other.blobs["x"].data, x)
        assert_close(other.blobs["y"].data, y, 1e-6)


def test_switching_a_channel_on_does_not_restore_an_earlier_input():
    net = build_and_run_net(DENSE_BLOCK)
    net.scale_channel("x", 0, 0)
    net.blobs["x"].data[...] = 3
    net.scale_channel("x", 0, 1)
    assert (net.blobs["x"].data == 3).all()


@pytest.mark.parametrize(("name", "expected"), [("cardigan", 1), ("Cardigan", 0), ("CARDIGAN", 1), ("welsh corgi", 0)])
def test_an_exact_label_takes_precedence_over_a_synonym(name, expected):
    net = build_and_run_net(define_inputs(x=(1, 2)) + define_layer("prob", "Softmax", "x", "prob"))
    net.labels = ["Cardigan, Welsh corgi", "cardigan"]
    send_request(controls := caffe.Controls(net), "target", text=name)
    assert controls.stepper.target == expected
