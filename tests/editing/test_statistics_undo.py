"""Undo takes back the running statistics that forward passes accumulated after an edit."""

import numpy as np
import pytest

import caffelab as caffe
from tests.support.datasets import format_dense_layer, get_flat_weights
from tests.support.nets import define_inputs, define_layer

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((8, 4)).astype(np.float32)
NORMALIZATIONS = [
    ("BatchNorm", ""),
    ("BatchNorm", "batch_norm_param { scale_bias: true }"),
    ("BN", "bn_param { slope_filler { value: 1 } }"),
]


def create_net(layer_type="BatchNorm", settings="", phase=caffe.TEST):
    text = (
        define_inputs(data=X.shape)
        + format_dense_layer("hidden", "data", 6)
        + define_layer("bn", layer_type, "hidden", "bn", settings)
    )
    net = caffe.Net.from_text(text + format_dense_layer("ip", "bn", 3), phase)
    for blob in net.params["bn"]:
        blob.data[...] = RANDOM.uniform(1, 2, blob.shape)
    net.forward(data=X)
    return net


def get_statistics(net):
    return [blob.data.tolist() for blob in net.params["bn"]]


@pytest.mark.parametrize("normalization", NORMALIZATIONS)
def test_undoing_the_train_phase_restores_the_result(normalization):
    net = create_net(*normalization)
    expected_weights, expected_output = get_flat_weights(net).tolist(), net.blobs["ip"].data.copy()
    net.edit(phase=caffe.TRAIN)
    for _ in range(2):
        net.forward()
        accumulated = get_flat_weights(net).tolist()
        assert accumulated != expected_weights
        net.undo()
        assert get_flat_weights(net).tolist() == expected_weights
        np.testing.assert_allclose(net.blobs["ip"].data, expected_output, rtol=1e-5)
        net.redo()
        assert get_flat_weights(net).tolist() == accumulated


@pytest.mark.parametrize(
    ("phase", "edit"),
    [
        (caffe.TEST, lambda net: net.edit("bn", use_global_stats=False)),
        (caffe.TEST, lambda net: net.edit("bn", phase="TRAIN")),
        (caffe.TRAIN, lambda net: net.set_weights("hidden", 3)),
        (caffe.TRAIN, lambda net: net.edit("hidden", num_output=9)),
        (caffe.TRAIN, lambda net: net.pin("hidden", 5)),
    ],
)
def test_undoing_any_edit_restores_the_statistics(phase, edit):
    net = create_net(phase=phase)
    expected = get_flat_weights(net).tolist()
    edit(net)
    net.forward()
    net.undo()
    assert get_flat_weights(net).tolist() == expected


def test_statistics_are_restored_across_several_edits():
    net = create_net()
    expected = get_flat_weights(net).tolist()
    net.set_weights("hidden", 2)
    net.edit(phase=caffe.TRAIN)
    net.forward()
    net.set_weights("ip", 1)
    net.forward()
    net.edit(phase=caffe.TEST)
    assert get_flat_weights(caffe.changes(net, steps=None).before).tolist() == expected
    for _ in range(4):
        net.undo()
    assert get_flat_weights(net).tolist() == expected


def test_statistics_stay_with_weights_that_were_trained_since():
    net = create_net()
    net.edit(phase=caffe.TRAIN)
    caffe.train(net, X, np.arange(8) % 3, epochs=3)
    expected = get_flat_weights(net).tolist()
    net.undo()
    assert get_flat_weights(net).tolist() == expected


def test_an_unrelated_write_survives_and_does_not_keep_the_statistics():
    net = create_net()
    expected = get_statistics(net)
    net.edit(phase=caffe.TRAIN)
    net.forward()
    net.params["ip"][0].data[0, 0] = 7
    net.undo()
    assert (get_statistics(net), net.params["ip"][0].data[0, 0]) == (expected, 7)


def test_undo_in_the_test_phase_keeps_written_statistics():
    net = create_net()
    net.edit("ip", num_output=2)
    net.params["bn"][0].data[...] = 7
    net.undo()
    assert get_statistics(net)[0] == [7] * 6


def test_layers_of_one_name_in_two_phases_have_the_same_parameters():
    variants = (
        define_layer("bn", "BatchNorm", "data", "bn", f"include {{ phase: {phase} }}") for phase in ("TRAIN", "TEST")
    )
    net = caffe.Net.from_text(define_inputs(data=X.shape) + "".join(variants))
    for blob in net.params["bn"]:
        blob.data[...] = 2
    initial = get_statistics(net)
    net.edit(phase=caffe.TRAIN)
    assert get_statistics(net) == initial
    net.forward(data=X)
    accumulated = get_statistics(net)
    net.edit(phase=caffe.TEST)
    assert get_statistics(net) == accumulated != initial
    net.undo()
    net.undo()
    assert get_statistics(net) == initial
