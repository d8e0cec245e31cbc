"""Which layers count as having no weights, and where a net says so."""

import copy
import warnings

import numpy as np
import pytest

import caffelab as caffe
from tests.support.nets import define_inputs, define_layer

FILLER = 'weight_filler { type: "xavier" }'
TEXT = (
    define_inputs(data=(1, 3, 8, 8))
    + define_layer("conv", "Convolution", "data", "c", f"convolution_param {{ num_output: 4 kernel_size: 3 {FILLER} }}")
    + define_layer("fc", "InnerProduct", "c", "f", f"inner_product_param {{ num_output: 3 {FILLER} }}")
)
CLASSIFIER = TEXT + define_layer("prob", "Softmax", "f", "prob")


def get_status(net):
    status = net.get_weight_status()
    return [node.name for node in status.unloaded], status.label


def test_a_net_without_weights_says_so_everywhere():
    net = caffe.Net.from_text(CLASSIFIER)
    assert get_status(net) == (["conv", "fc"], "no weights loaded")
    for text in (net.summary(), str(caffe.health(net)), caffe.health(net)._repr_html_(), net._repr_svg_()):
        assert "no weights" in text.lower()
    with pytest.warns(caffe.CaffeLabWarning, match="No weights are loaded"):
        caffe.top_classes(net)


def test_loaded_shared_and_written_weights_count(tmp_path):
    caffe.Net.from_text(CLASSIFIER).save(tmp_path / "w")
    loaded, shared, written = (caffe.Net.from_text(CLASSIFIER) for _ in range(3))
    loaded.copy_from(tmp_path / "w")
    shared.share_with(written)
    assert get_status(shared)[1] == "no weights loaded"
    written.params["conv"][0].data[...] = 1
    assert get_status(written) == get_status(shared) == (["fc"], "1 layer without weights")
    assert "No weights are loaded for 'fc'" in written.summary()
    assert "fc: it was left at its filler" in str(caffe.health(written))
    shared.share_with(loaded)
    for net in (loaded, copy.copy(loaded), shared, caffe.zoo.load("filters")):
        assert get_status(net) == ([], "")
        with warnings.catch_warnings(action="error"):
            caffe.top_classes(net)


def test_trained_weights_count():
    net = caffe.Net.from_text(TEXT + define_layer("loss", "Reduction", "f", "loss", "loss_weight: 1"), caffe.TRAIN)
    net.forward(data=np.ones((1, 3, 8, 8)))
    net.backward()
    assert get_status(net)[1] == "no weights loaded"
    for weights, _ in net.params.values():
        weights.data[...] -= 0.1 * weights.diff
    assert get_status(net) == ([], "")


def test_edits_and_their_undo_keep_the_status():
    net = caffe.Net.from_text(CLASSIFIER)
    net.edit("conv", kernel_size=5, num_output=6)
    net.insert("conv", "PReLU")
    assert get_status(net) == (["conv", "fc"], "no weights loaded")
    net.set_weights("conv", 1, at=(0, 0, 0, 0))
    assert get_status(net)[0] == ["fc"]
    net.undo()
    assert get_status(net) == (["conv", "fc"], "no weights loaded")


def test_a_bilinear_filler_needs_no_weights():
    settings = 'convolution_param { num_output: 3 group: 3 kernel_size: 4 weight_filler { type: "bilinear" } }'
    net = caffe.Net.from_text(define_inputs(x=(1, 3, 4, 4)) + define_layer("up", "Deconvolution", "x", "y", settings))
    assert get_status(net) == ([], "")
