"""Attribution explains the scores before their normalisation, and each analysis sees the net as edited."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

import caffelab as caffe
from caffelab.analysis.features.serialized_net import SerializedNet
from tests.support.custom_layers import Square
from tests.support.nets import assert_close, define_inputs, define_layer, randomize_net

BODY = (
    define_inputs(x=(1, 3, 8, 8))
    + define_layer("conv", "Convolution", "x", "conv", "convolution_param { num_output: 5 kernel_size: 3 }")
    + define_layer("relu", "ReLU", "conv", "conv")
    + define_layer("head", "Convolution", "conv", "head", "convolution_param { num_output: 4 kernel_size: 3 }")
    + define_layer("scores", "Pooling", "head", "scores", "pooling_param { pool: AVE global_pooling: true }")
)
SOFTMAX = define_layer("prob", "Softmax", "scores", "prob")
HEADS = {
    "flatten": SOFTMAX + define_layer("out", "Flatten", "prob", "out"),
    "sigmoid, reshape": define_layer("prob", "Sigmoid", "scores", "prob")
    + define_layer("out", "Reshape", "prob", "out", "reshape_param { shape { dim: [0, -1] } }"),
    "identities": SOFTMAX
    + "".join(define_layer(name, name, "prob", "prob") for name in ("Dropout", "Power", "ReLU", "AllPass", "Split")),
    "logarithm": SOFTMAX + define_layer("out", "Log", "prob", "out"),
    "custom flatten": SOFTMAX + define_layer("out", "MyFlatten", "prob", "out"),
    "channels last": define_layer("last", "Permute", "scores", "last", "permute_param { order: [0, 2, 3, 1] }")
    + define_layer("prob", "Softmax", "last", "prob", "softmax_param { axis: 3 }")
    + define_layer("out", "Flatten", "prob", "out"),
    "two heads": define_layer("slice", "Slice", "scores", "a b")
    + define_layer("pa", "Softmax", "a", "pa")
    + define_layer("pb", "Sigmoid", "b", "pb")
    + define_layer("out", "Concat", "pa pb", "out"),
}
ATTRIBUTIONS = [
    caffe.grad_cam,
    caffe.input_gradient,
    caffe.guided_backprop,
    lambda net, target: caffe.integrated_gradients(net, target, steps=3),
    lambda net, target: caffe.occlusion(net, target, size=4, stride=4),
    lambda net, target: caffe.class_weights(net, "relu", target),
]


class MyFlatten(caffe.Layer):
    def reshape(self, bottom, top):
        top[0].reshape(bottom[0].num, bottom[0].channels)

    def forward(self, bottom, top):
        top[0].data[...] = bottom[0].data.reshape(top[0].shape)

    def backward(self, top, propagate_down, bottom):
        bottom[0].diff[...] = top[0].diff.reshape(bottom[0].shape)


def build_net(head=""):
    net = randomize_net(caffe.Net.from_text(BODY + head), 0)
    net.preprocessing = "-1 to 1"
    return net


@pytest.mark.parametrize("head", HEADS)
def test_attribution_matches_the_net_that_ends_in_scores(register, head):
    register("MyFlatten", MyFlatten)
    net, reference = build_net(HEADS[head]), build_net()
    top_class = int(next(iter(net.forward().values())).argmax())
    for attribute in ATTRIBUTIONS:
        assert_close(attribute(net, target=2), attribute(reference, target=2))
    assert_close(caffe.input_gradient(net), caffe.input_gradient(reference, top_class))
    assert caffe.top_classes(net)[0].number == top_class


def test_class_index_follows_a_reordering_after_the_softmax():
    net = build_net(
        SOFTMAX + define_layer("out", "ShuffleChannel", "prob", "out", "shuffle_channel_param { group: 2 }")
    )
    assert_close(caffe.input_gradient(net, 1), caffe.input_gradient(build_net(), 2))


@pytest.mark.parametrize(
    "square",
    [
        define_layer("out", "Power", "prob", "out", "power_param { power: 2 }"),
        define_layer("out", "Eltwise", "prob prob", "out", "eltwise_param { operation: PROD }"),
    ],
    ids=["Power", "Eltwise"],
)
def test_layer_that_computes_from_probabilities_is_differentiated(square):
    net = build_net(SOFTMAX + square)
    net.forward()
    assert_close(caffe.input_gradient(net, 1), net.backward(out=np.eye(4)[1].reshape(1, 4, 1, 1))["x"][0])


def test_single_map_is_thresholded_at_one_half_behind_an_identity():
    text = (
        define_inputs(x=(1, 1, 4, 4))
        + define_layer("prob", "Sigmoid", "x", "prob")
        + define_layer("out", "Dropout", "prob", "out")
    )
    net = randomize_net(caffe.Net.from_text(text), 0)
    np.testing.assert_array_equal(caffe.segmentation(net), net.blobs["x"].data[0, 0] > 0)


EDITS = {
    "pinned channel": lambda net: net.pin("conv", 3, at=np.s_[:, 1]),
    "pinned goal": lambda net: net.pin("head", 9, at=np.s_[0, 2, 1, 1]),
    "scaled channel": lambda net: net.scale_channel("conv", 0, -4),
    "bypass": lambda net: net.bypass("relu"),
    "weights": lambda net: net.set_weights("conv", 0.5, at=0),
    "implementation": lambda net: net.use("square", "relu"),
}


@pytest.mark.parametrize("edit", EDITS)
def test_top_patches_match_the_feature_maps_of_the_edited_net(register, tmp_path, edit):
    register("ReLU", Square, implementation="square")
    net, paths = build_net(SOFTMAX), [tmp_path / f"{index}.png" for index in range(3)]
    for path, pixels in zip(paths, np.random.default_rng(0).integers(0, 256, (3, 8, 8, 3), np.uint8)):
        Image.fromarray(pixels).save(path)

    def compute_peaks():
        return -np.sort([-caffe.feature_maps(net, "head", path).max(axis=(1, 2)) for path in paths], axis=0).T

    unedited = compute_peaks()
    EDITS[edit](net)
    expected = compute_peaks()
    assert not np.allclose(expected, unedited)
    with ThreadPoolExecutor(1) as pool:
        for executor in (None, pool):
            assert_close(caffe.top_patches(net, "head", paths, 3, executor, progress=False).values, expected)
    rebuilt = pickle.loads(pickle.dumps(SerializedNet.from_net(net, net.graph.get_node("head").tops[0]))).build()
    assert_close(caffe.feature_maps(rebuilt, "head", paths[0]), caffe.feature_maps(net, "head", paths[0]))


def test_health_sees_an_edit_that_is_not_pinned():
    net = build_net(SOFTMAX)
    net.set_values("head", np.nan, at=(0, 0, 0, 0))
    assert caffe.health(net).findings[0].name == "head"
