"""BatchNorm, and the variants of it in forks."""

import numpy as np
import pytest

import caffelab as caffe
from caffelab.formats.blobs import SavedBlob, SavedLayer
from tests.support.nets import assert_close, define_inputs, define_layer


def test_batch_norm_accumulates_running_statistics():
    net = caffe.Net.from_text(define_inputs(x=(4, 1)) + define_layer("it", "BatchNorm", "x", "y"), caffe.TRAIN)
    mean_view = net.params["it"][0].data
    for _ in range(2):
        net.forward(x=[1, 2, 3, 6])
    assert_close([blob.data[0] for blob in net.params["it"]], np.array([3, 14 / 3, 1]) * 1.999, 1e-6)
    assert mean_view[0] == pytest.approx(3 * 1.999)


def create_saved_layers(*values):
    return [SavedLayer("it", [SavedBlob(np.full((1, 1, 1, 1), value, "f4")) for value in values])]


def test_bn_without_fields_infers_its_variant_from_saved_blobs():
    text, x = define_inputs(x=(2, 1, 1, 1)) + define_layer("it", "BN", "x", "y"), [2, 8]
    assert_close(caffe.Net.from_text(text, weights=create_saved_layers(3, 1)).forward(x=x)["y"].ravel(), [-2, 4])
    assert_close(caffe.Net.from_text(text, weights=create_saved_layers(3, 1, 2, 9)).forward(x=x)["y"].ravel(), [1, 7])
    with pytest.raises(caffe.CaffeLabError, match=r"'it'.*two layers.*bn_mode"):
        caffe.Net.from_text(text).copy_from(create_saved_layers(3, 1))


def test_five_saved_blobs_require_scale_bias():
    text = define_inputs(x=(1, 1)) + define_layer("it", "BatchNorm", "x", "y", "batch_norm_param { scale_bias: true }")
    assert_close(caffe.Net.from_text(text, weights=create_saved_layers(2, 9, 1, 3, 1)).forward(x=8)["y"], [[7]])
    with pytest.raises(caffe.CaffeLabError, match=r"'it'.*hold 5.*scale_bias: true"):
        caffe.Net.from_text(text.replace("true", "false"), weights=create_saved_layers(2, 9, 1, 3, 1))


def test_pspnet_bn_keeps_a_moving_average():
    text = define_inputs(x=(2, 1, 1, 1)) + define_layer("it", "BN", "x", "y", "bn_param { momentum: 0.75 }")
    net = caffe.Net.from_text(text, caffe.TRAIN, weights=create_saved_layers(1, 0, 1, 1))
    net.forward(x=[2, 8])
    assert [blob.data.item() for blob in net.params["it"]] == [1, 0, 2, 3]
