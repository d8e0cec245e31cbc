"""The channel keys, and the scroll position of a sorted gallery."""

import numpy as np
import pytest

import caffelab as caffe
from caffelab.analysis.features.maps import CHANNEL_ORDERS
from tests.support.edited_nets import build_and_run_net
from tests.support.nets import define_inputs, define_layer
from tests.support.pane_requests import send_request

FILLER = 'weight_filler { type: "gaussian" }'
WIDE_NET = (
    define_inputs(x=(1, 3, 6, 6))
    + define_layer("a", "Convolution", "x", "a", f"convolution_param {{ num_output: 90 kernel_size: 3 {FILLER} }}")
    + define_layer("fc", "InnerProduct", "a", "fc", f"inner_product_param {{ num_output: 4 {FILLER} }}")
)


def press_channel_key(lab, offset):
    send_request(lab.controls, "move_cursor", channels=offset)
    return lab.stepper.cursor.channel


@pytest.mark.parametrize("order", CHANNEL_ORDERS)
def test_the_channel_keys_follow_the_order_and_stop_at_its_ends(order):
    lab = caffe.Lab(net := build_and_run_net(WIDE_NET))
    lab.blobs.set(order=order)
    expected = caffe.channel_order(net, "a", by=order).tolist()
    assert [press_channel_key(lab, offset) for offset in (-1, 1, 1, 500, 1, -1)] == [
        expected[position] for position in (0, 1, 2, -1, -1, -2)
    ]


@pytest.mark.parametrize(("layer", "position", "expected"), [("x", 3, 1), ("fc", 3, 2), ("a", 0, 88)])
def test_the_channel_keys_skip_the_channels_that_a_layer_lacks(layer, position, expected):
    lab = caffe.Lab(build_and_run_net(WIDE_NET))
    lab.stepper.go_to(position)
    lab.stepper.select(layer, channel=500)
    assert press_channel_key(lab, -1) == expected


def test_a_sorted_gallery_stays_at_its_top_when_the_class_changes():
    view = caffe.BlobView(net := build_and_run_net(WIDE_NET))
    view.handle_viewport(200, 150)
    view.set(order="class")
    for target in range(4):
        view.stepper.target = target
        assert view.gallery["scroll"] == 0
        assert view.gallery["channels"][0] == np.argmax(caffe.class_weights(net, "a", target))
