"""Registering classes, replacing them in live nets, and selecting implementations."""

import importlib
import os
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import caffelab as caffe
from tests.support.custom_layers import Square, create_affine_class
from tests.support.nets import assert_close, build_linear_net, define_inputs, define_layer

PYTHON = 'python_param {{ module: "{}" layer: "{}" param_str: "3" }}'


def test_reloading_a_module_that_imports_caffe_swaps_its_class(tmp_path, monkeypatch):
    source = "import caffe\nclass Add(caffe.Layer):\n    def forward(self, bottom, top): top[0].data[...] += {}\n"
    (tmp_path / "my_layers.py").write_text(source.format(1))
    (tmp_path / "net").write_text(
        define_inputs(x=(1,)) + define_layer("py", "Python", "x", "x", PYTHON.format("my_layers", "Add"))
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert caffe.GraphView(tmp_path / "net").visible == ["x", "py"]
    assert "my_layers" not in sys.modules
    net = caffe.Net(tmp_path / "net", caffe.TEST)
    assert net.forward(x=5)["x"] == 6
    (tmp_path / "my_layers.py").write_text(source.format(100))
    importlib.reload(sys.modules["my_layers"])
    assert net.blobs["x"].data == 105


def test_registering_again_swaps_live_nets_and_keeps_weights_inputs_and_settings(register):
    register("Affine", create_affine_class({"a": 0.0, "b": 0.0}))
    net = caffe.Net.from_text(
        define_inputs(x=(1, 4))
        + define_layer("it", "Affine", "x", "h", "affine_param { a: 2 b: 1 }")
        + define_layer("act", "ReLU", "h", "y")
    )
    weights, output_view = net.params["it"][0].data, net.blobs["y"].data
    weights[...] = np.eye(4)
    assert (net.forward(x=3)["y"] == 7).all()
    register("Affine", create_affine_class({"c": 10.0, "b": 0.0, "a": 0.0}))
    assert (net.blobs["h"].data == 17).all()
    assert (output_view == 17).all()
    weights *= 2
    assert (net.forward()["y"] == 23).all()
    register("Affine", create_affine_class({"a": 0.0}))
    with pytest.raises(caffe.CaffeLabError, match=r"'it'.*do not match.*\"b\""):
        net.forward()
    register("Affine", create_affine_class({"a": 0.0, "b": 0.0}))
    assert (net.forward()["y"] == 13).all()


def test_relu_replacement_is_called_once_per_layer_and_pass(densenet, register):
    calls = []

    class Counted(caffe.Layer):
        def forward(self, bottom, top):
            calls.append(self.param.negative_slope)
            top[0].data[...] = np.maximum(bottom[0].data, 0)

    before = densenet.forward()["prob"]
    register("ReLU", Counted)
    assert_close(densenet.forward()["prob"], before, 1e-5)
    assert densenet.blobs["conv3_4/x1/bn"].data.min() == densenet.peek("relu1").min() == 0
    assert calls == [0] * 121
    caffe.unregister_layer("ReLU")
    assert_array_equal(densenet.forward()["prob"], before)
    assert len(calls) == 121


def test_implementations_are_chosen_for_a_layer_or_a_net(densenet, register):
    assert densenet.implementations("conv1") == ["tuned", "im2col", "winograd"]
    before = densenet.forward()["prob"]
    with pytest.raises(caffe.CaffeLabError, match=r"'conv1'.*3×3"):
        densenet.use("winograd", "conv1")
    assert len(densenet.use("winograd")) == 58
    assert 0 < abs(densenet.blobs["prob"].data - before).max() < 1e-4
    densenet.use("tuned")
    assert_array_equal(densenet.blobs["prob"].data, before)

    register("ReLU", Square, implementation="square")
    net = build_linear_net([[2]], extra_layers=define_layer("act", "ReLU", "y", "z"))
    assert net.forward(x=1)["z"] == 2
    net.use("square", "act")
    assert net.blobs["z"].data == 12


def test_packages_add_layers_through_an_entry_point(tmp_path):
    (tmp_path / "extra-1.dist-info").mkdir()
    (tmp_path / "extra-1.dist-info/METADATA").write_text("Name: extra\nVersion: 1\n")
    (tmp_path / "extra-1.dist-info/entry_points.txt").write_text("[caffelab.layers]\nextra = extra\n")
    (tmp_path / "extra.py").write_text(
        "import caffelab\n@caffelab.register_layer('Extra')\nclass E(caffelab.Layer):\n class Param:\n  k: int = 0"
    )
    text = define_layer("it", "Extra", "", "", "extra_param { k: 4 }")
    code = f"import caffelab; print(caffelab.Net.from_text({text!r}).layers[0].param.k)"
    assert (
        subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"PYTHONPATH": str(tmp_path)}).strip()
        == b"4"
    )


def create_gain_class(shape=(3,), factor=1):
    class Gain(Square):
        def setup(self, bottom, top):
            self.blobs.add_blob(*shape)

        def forward(self, bottom, top):
            top[0].data[...] = factor * bottom[0].data * self.blobs[0].data

        def backward(self, top, propagate_down, bottom):
            bottom[0].diff[...] = factor * top[0].diff * self.blobs[0].data

    return Gain


def test_failing_class_loses_no_weights_and_the_net_recovers_after_the_fix(register):
    register("Gain", create_gain_class())
    net = caffe.Net.from_text(
        define_inputs(x=(1, 3)) + define_layer("it", "Gain", "x", "h") + define_layer("act", "ReLU", "h", "y")
    )
    net.params["it"][0].data[...] = 7
    net.forward(x=1)
    register("Gain", create_gain_class(shape=(4,)))
    with pytest.raises(ValueError, match="broadcast"):
        net.peek("act")
    with pytest.raises(caffe.CaffeLabError, match="forward pass failed"):
        net.backward(y=1)
    register("Gain", create_gain_class(factor=5))
    assert (net.blobs["y"].data == 35).all()
    assert (net.backward(y=1)["x"] == 35).all()


def test_shared_weights_stay_shared_in_a_new_shape(register):
    register("Gain", create_gain_class())
    shared = 'param { name: "w" }'
    net = caffe.Net.from_text(
        define_inputs(x=(1, 3))
        + define_layer("a", "Gain", "x", "h", shared)
        + define_layer("b", "Gain", "h", "y", shared)
    )
    register("Gain", create_gain_class(shape=(1, 3)))
    net.params["a"][0].data[...] = 3
    assert (net.forward(x=1)["y"] == 9).all()
