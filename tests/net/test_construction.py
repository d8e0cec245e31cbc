"""Building a net: its rules, shapes, settings, setup log and summary."""

import logging

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import caffelab as caffe
from tests.support.nets import build_linear_net, define_inputs, define_layer, randomize_net

RELU = define_layer("relu", "ReLU", "y", "y")
CONV = define_layer("conv", "Convolution", "x", "y", "convolution_param { num_output: 2 kernel_size: 3 }")


def test_a_convolution_and_pooling_size_mismatch_explains_the_rounding():
    text = define_inputs(x=(1, 1, 26, 26))
    text += define_layer("c", "Convolution", "x", "a", "convolution_param { num_output: 1 kernel_size: 3 stride: 2 }")
    text += define_layer("r", "ReLU", "a", "a") + define_layer(
        "p", "Pooling", "x", "b", "pooling_param { kernel_size: 3 stride: 2 }"
    )
    with pytest.raises(
        caffe.CaffeLabError, match=r"'join'.*'c'.*12×12.*'p'.*13×13.*rounds sizes down and pooling rounds up"
    ):
        caffe.Net.from_text(text + define_layer("join", "Concat", "a b", "y"))


@pytest.mark.parametrize(
    ("setting", "size"), [("ceil_mode: false", 3), ("round_mode: FLOOR", 3), ("ceil_mode: true", 4), ("", 4)]
)
def test_pooling_rounding_modes(setting, size):
    text = define_inputs(x=(1, 1, 8, 8)) + define_layer(
        "p", "Pooling", "x", "y", f"pooling_param {{ kernel_size: 3 stride: 2 {setting} }}"
    )
    assert caffe.Net.from_text(text).blobs["y"].shape == (1, 1, size, size)


@pytest.mark.parametrize(
    ("settings", "blobs", "y"),
    [
        ("", [4, 18, 2], 2),
        ("", [4, 18, 0], 8 / 1e-5**0.5),
        ("batch_norm_param { scale_bias: true }", [2, 9, 1, 3, 1], 7),
    ],
)
def test_stored_batch_norm_statistics(settings, blobs, y):
    net = caffe.Net.from_text(define_inputs(x=(1, 1, 1, 1)) + define_layer("bn", "BatchNorm", "x", "y", settings))
    for blob, value in zip(net.params["bn"], blobs, strict=True):
        blob.data[...] = value
    assert net.forward(x=8)["y"].item() == pytest.approx(y, rel=1e-5)


@pytest.mark.parametrize(
    ("shapes", "expected"), [("shape { dim: 2 }", [(2,), (2,)]), ("shape { dim: 2 } shape { dim: 3 }", [(2,), (3,)])]
)
def test_input_shapes(shapes, expected):
    net = caffe.Net.from_text(define_layer("in", "Input", "", "a b", f"input_param {{ {shapes} }}"))
    assert [blob.shape for blob in net.blobs.values()] == expected


def test_an_input_without_a_shape_defers_parameter_creation(tmp_path):
    trained = randomize_net(caffe.Net.from_text(define_inputs(x=(1, 3, 5, 5)) + CONV), 0)
    trained.save(tmp_path / "w")
    net = caffe.Net.from_text(define_layer("in", "Input", "", "x") + CONV, weights=tmp_path / "w")
    with pytest.raises(caffe.CaffeLabError, match=r"no shape yet.*reshape"):
        net.forward()
    net.blobs["x"].reshape(1, 3, 5, 5)
    net.reshape()
    assert_array_equal(net.forward(x=trained.blobs["x"].data)["y"], trained.forward()["y"])
    assert net.params["conv"][0].shape == (2, 3, 3, 3)


def test_include_and_exclude_rules_select_layers():
    rules = {
        "train": "include { phase: TRAIN }",
        "not_train": "exclude { phase: TRAIN }",
        "deep": "include { min_level: 2 }",
        "staged": 'include { stage: "a" not_stage: "b" }',
    }
    text = define_inputs(x=(1,)) + "".join(define_layer(name, "ReLU", "x", name, rule) for name, rule in rules.items())
    assert caffe.Net.from_text(text, caffe.TRAIN).outputs == ["train"]
    assert caffe.Net.from_text(text, level=2, stages=["a"]).outputs == ["deep", "not_train", "staged"]
    assert caffe.Net.from_text(text, stages=["a", "b"]).outputs == ["not_train"]


def test_setup_log_and_summary(caplog):
    with caplog.at_level(logging.INFO, "caffelab"):
        net = caffe.Net.from_text(define_inputs(x=(10, 3, 227, 227)) + define_layer("act", "ReLU", "x", "y"))
    assert "Top shape: 10 3 227 227 (1545870)" in caplog.messages
    assert "Memory required for data: 12366960" in caplog.messages
    assert "10×3×227×227" in net.summary()
    total = caffe.Net.from_text(define_inputs(x=(1, 3, 5, 5)) + CONV).summary().splitlines()[-2]
    assert total.split()[-2:] == [str(2 * 27 + 2), str(2 * 27 * 9)]


def test_float64_reaches_every_array():
    net = build_linear_net([[1 + 1e-12]], extra_layers=RELU, dtype=np.float64)
    assert net.forward(x=1)["y"] == 1 + 1e-12
    assert net.backward(y=1)["x"].dtype == net.params["ip"][0].diff.dtype == np.float64


def test_layers_before_an_unknown_one_run():
    rest = define_layer("odd", "Wobble", "y", "h", "wobble_param { amount: 2 }") + define_layer(
        "relu", "ReLU", "h", "h"
    )
    net = build_linear_net([[2, 3]], extra_layers=rest, partial=True)
    assert net.forward(x=[[1, 1]], end="ip")["y"] == 5
    assert net.backward(start="ip", y=[[1]])["x"].tolist() == [[2, 3]]
    with pytest.raises(caffe.CaffeLabError, match=r"'odd'.*'Wobble' is unknown"):
        net.forward(x=[[2, 2]])
    assert net.blobs["y"].data == 10
    assert caffe.Lab(build_linear_net([[2, 3]], extra_layers=rest, partial=True)).stepper.failed_node.name == "odd"
