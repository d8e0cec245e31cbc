"""Class labels are dropped by the edits that change the classes, and only by those."""

import copy

import numpy as np
import pytest

import caffelab as caffe
from tests.support.datasets import format_dense_layer
from tests.support.nets import define_inputs, define_layer

LABELS = ["tench", "goldfish", "shark", "cat"]
BODY = (
    define_inputs(data=(1, 5), label=(1,))
    + format_dense_layer("hidden", "data", 6)
    + format_dense_layer("fc", "hidden", 4)
)


@pytest.fixture(
    params=[
        define_layer("prob", "Softmax", "fc", "prob") + define_layer("flat", "Flatten", "prob", "flat"),
        define_layer("loss", "SoftmaxWithLoss", "fc label", "loss"),
        define_layer("best", "ArgMax", "fc", "best"),
    ]
)
def net(request):
    net = caffe.Net.from_text(BODY + request.param)
    net.labels = LABELS
    return net


@pytest.mark.parametrize(
    "edit",
    [
        lambda net: net.edit("fc", num_output=3),
        lambda net: net.edit("fc", num_output=9),
        lambda net: net.edit_text(net.to_text().replace("num_output: 4", "num_output: 2")),
        lambda net: net.insert("fc", "InnerProduct", num_output=4),
        lambda net: net.remove("fc"),
        lambda net: net.bypass("fc"),
    ],
)
def test_other_classes_drop_the_labels_until_undo(net, edit):
    edit(net)
    assert net.labels is None
    assert caffe.changes(net).before.labels == LABELS
    net.labels = ["new"]
    net.undo()
    assert net.labels == LABELS
    net.redo()
    assert net.labels == ["new"]


@pytest.mark.parametrize(
    "edit",
    [
        lambda net: net.edit("hidden", num_output=4),
        lambda net: net.edit("fc", name="scores", bias_term=False),
        lambda net: net.edit(phase=caffe.TRAIN, batch=2),
        lambda net: net.insert("fc", "Scale"),
        lambda net: (net.bypass("fc"), net.bypass("fc", False)),
    ],
)
def test_the_same_classes_keep_the_labels(net, edit):
    edit(net)
    assert net.labels == LABELS


def test_regrown_classes_do_not_get_the_old_labels(net):
    net.edit("fc", num_output=2)
    net.edit("fc", num_output=4)
    assert net.labels is None


def test_a_gesture_that_returns_to_its_start_keeps_the_labels(net):
    for class_count in (2, 4):
        with net.edits(gesture="drag"):
            net.edit("fc", num_output=class_count)
    assert net.labels == LABELS


def test_a_copy_has_its_own_labels(net):
    edited = copy.copy(net)
    assert edited.labels == LABELS
    edited.edit("fc", num_output=2)
    assert (edited.labels, net.labels) == (None, LABELS)


def test_a_retrained_head_reports_class_numbers():
    net = caffe.Net.from_text(
        define_inputs(data=(1, 5)) + format_dense_layer("fc", "data", 4) + define_layer("prob", "Softmax", "fc", "prob")
    )
    net.labels = LABELS
    net.edit("fc", num_output=2)
    solver = caffe.train(net, np.eye(5), np.arange(5) % 2, epochs=1)
    assert solver.net.labels is None
    assert {label for _, label, _ in caffe.top_classes(net, 2)} == {"class 0", "class 1"}
