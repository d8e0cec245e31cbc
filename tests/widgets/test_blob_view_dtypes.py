"""The Maps tab on blobs of other dtypes and ranks, and on attention that is written in a prototxt."""

import numpy as np
import pytest

import caffelab as caffe

PROTOTXT = """
layer { name: "image" type: "Input" top: "image" input_param { shape { dim: [2, 3, 8, 12] } } }
layer { name: "embed" type: "Convolution" bottom: "image" top: "embed"
        convolution_param { num_output: 6 kernel_size: 4 stride: 4 weight_filler { type: "gaussian" std: 0.1 } } }
layer { name: "heads" type: "Reshape" bottom: "embed" top: "heads" reshape_param { shape { dim: [0, 2, 3, -1] } } }
layer { name: "scores" type: "Einsum" bottom: "heads" bottom: "heads" top: "scores"
        einsum_param { equation: "nhdq,nhdk->nhqk" } }
layer { name: "softmax" type: "Softmax" bottom: "scores" top: "softmax" softmax_param { axis: -1 } }
layer { name: "mixed" type: "Einsum" bottom: "heads" bottom: "softmax" top: "mixed"
        einsum_param { equation: "nhdk,nhqk->qnhd" } }
layer { name: "positive" type: "Compare" bottom: "mixed" top: "positive" compare_param { scalar: 0 } }
layer { name: "best" type: "ArgReduce" bottom: "embed" top: "best" arg_reduce_param { keep_dims: false } }
layer { name: "volume" type: "Reshape" bottom: "image" top: "volume" reshape_param { shape { dim: [0, 3, 2, 4, 12] } } }
layer { name: "mean" type: "Reduce" bottom: "image" top: "mean" reduce_param { axis: [0, 1, 2, 3] keep_dims: false } }
"""


@pytest.fixture
def net():
    net = caffe.Net.from_text(PROTOTXT)
    net.forward(image=np.random.default_rng(0).normal(size=(2, 3, 8, 12)))
    return net


def test_every_blob_is_drawn_and_exported(net):
    view = caffe.BlobView(net)
    for node in net.graph.nodes:
        view.stepper.select(node.name, sample=1)
        assert not view.error
        values = np.frombuffer(view.view_state["detail"]["values"], "<f4")
        assert np.isin(values, net.blobs[node.name].data.astype(np.float32)).all()
        assert view.figure().axes
    view.stepper.select("positive")
    assert view.view_state["boxes"][-1]["shape"] == "6×2×2×3 bool"
    expected = net.blobs["positive"].data[:, 1].transpose(1, 2, 0).reshape(2, 3, 2, 3)
    assert np.array_equal(view.arrays()["values"], expected)


def test_attention_of_einsums_has_patches_as_queries_and_keys(net):
    arrays = caffe.AttentionView(net, query=(1, 2)).arrays()
    assert np.array_equal(arrays["maps"], net.blobs["softmax"].data[0, :, 5].reshape(2, 2, 3))
