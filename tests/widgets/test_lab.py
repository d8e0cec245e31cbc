"""Opening and closing a lab, without a browser."""

import gc
import weakref

import ipywidgets
import numpy as np
from numpy.testing import assert_array_equal

import caffelab as caffe
from tests.support.nets import define_inputs, define_layer, randomize_net
from tests.support.view_nets import create_dense_block_text


def test_opening_a_lab_changes_no_parameter():
    net = randomize_net(caffe.Net.from_text(create_dense_block_text(1), caffe.TRAIN), 0)
    before = [blob.data.copy() for blob in net.params["bn1"]]
    assert caffe.Lab(net).stepper.layer == "cat1"
    for blob, values in zip(net.params["bn1"], before):
        assert_array_equal(blob.data, values)


def test_a_failing_net_still_opens():
    net = caffe.Net.from_text(
        define_inputs(x=(1, 2), label=(1,)) + define_layer("loss", "SoftmaxWithLoss", "x label", "y")
    )
    net.blobs["label"].data[...] = 7
    lab = caffe.Lab(net)
    assert "label 7" in lab.controls.view_state["failure"]
    assert "failed" in lab.graph.view_state["marks"]["2-2"]


def test_a_closed_lab_releases_its_net_and_widgets():
    instances = ipywidgets.widgets.widget._instances
    before = len(instances)
    lab = caffe.Lab(caffe.zoo.load("filters"))
    net = weakref.ref(lab.net)
    lab.close()
    del lab
    gc.collect()
    assert (net(), len(instances)) == (None, before)


def test_a_lab_opens_on_a_net_that_has_no_shapes_yet():
    net = caffe.Net.from_text(define_layer("in", "Input", "", "x") + define_layer("act", "ReLU", "x", "y"))
    lab = caffe.Lab(net)
    assert "no shape yet" in lab.controls.view_state["failure"]
    assert "<svg" in lab.render_static_preview()["image/svg+xml"]
    net.forward(x=np.ones((2, 3)))
    lab.stepper.sync_with_net()
    assert (lab.controls.view_state["failure"], lab.blobs.view_state["array"]["shape"]) == ("", (2, 3))
