"""Dropout, and the fields that forks add to it."""

import numpy as np
import pytest

import caffelab as caffe
from tests.support.layer_cases import Case, run_forward_backward
from tests.support.nets import assert_close


def test_dropout_keeps_the_mean_and_uses_one_mask():
    net, seeds, (x,) = run_forward_backward(
        Case("Dropout", "dropout_param { dropout_ratio: 0.25 }", [(100, 100)]).build_net(phase=caffe.TRAIN)
    )
    mask = net.blobs["y"].data != 0
    assert mask.mean() == pytest.approx(0.75, abs=0.02)
    assert_close(net.blobs["y"].data, x.data * mask / 0.75, 1e-6)
    assert_close(x.diff, seeds["y"] * mask / 0.75, 1e-6)
    assert ((net.forward()["y"] != 0) != mask).any()


def build_dropout_net(settings, phase):
    return Case("Dropout", f"dropout_param {{ dropout_ratio: 0.75 {settings} }}", [np.ones(200)]).build_net(phase=phase)


def test_dropout_fields_of_forks():
    net = build_dropout_net("scale_train: false", caffe.TRAIN)
    y = net.forward()["y"]
    assert set(y) == {0, 1}
    np.testing.assert_array_equal(net.backward(y=1)["x0"], y)
    assert set(build_dropout_net("sample_weights_test: true", caffe.TEST).forward()["y"]) == {0, 4}
    nets = [build_dropout_net(f"random_seed: {seed}", caffe.TRAIN) for seed in (1, 1, 2)]
    masks = [[tuple(net.forward()["y"]) for _ in range(2)] for net in nets]
    assert masks[0] == masks[1]
    assert len({*masks[0], *masks[2]}) == 4
