"""Exporting whole nets: names, edits, pins, the batch size, errors and files."""

import numpy as np
import onnx
import pytest

pytest.importorskip("onnxruntime")

import caffelab as caffe
from caffelab.interop.onnx.export import serialization
from caffelab.interop.onnx.export.writer import CONVERTERS
from caffelab.layer_types.activations import ReLU
from tests.support.exported_models import assert_export_matches, open_session
from tests.support.nets import define_inputs, define_layer, generate_random_prototxt, randomize_net

CLASSIFIER = (
    define_inputs(data=(2, 3, 8, 8))
    + define_layer("conv", "Convolution", "data", "conv", "convolution_param { num_output: 12 kernel_size: 3 }")
    + define_layer("relu", "ReLU", "conv", "conv")
    + define_layer("pool", "Pooling", "conv", "pool", "pooling_param { pool: AVE kernel_size: 3 stride: 2 }")
    + define_layer("fc", "InnerProduct", "pool", "scores", "inner_product_param { num_output: 5 }")
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def build_net(text=CLASSIFIER, **options):
    return randomize_net(caffe.Net.from_text(text, engine="plain", **options), 0)


def get_signature(session):
    return {value.name: value.shape for value in session.get_inputs() + session.get_outputs()}


def test_names_are_kept_and_the_batch_is_symbolic(path):
    session = assert_export_matches(build_net(), path)
    assert get_signature(session) == {"data": ["batch", 3, 8, 8], "scores": ["batch", 5]}
    graph = onnx.load(path).graph
    assert [node.op_type for node in graph.node] == ["Conv", "Relu", "AveragePool", "Reshape", "Gemm"]
    assert {"conv.weights", "conv.bias", "fc.weights"} <= {tensor.name for tensor in graph.initializer}


def test_the_batch_is_fixed_if_a_layer_needs_that(path):
    text = CLASSIFIER + define_layer("flat", "Reshape", "scores", "flat", "reshape_param { shape { dim: 10 } }")
    assert get_signature(assert_export_matches(build_net(text), path)) == {"data": [2, 3, 8, 8], "flat": [10]}


def test_edits_bypasses_and_pins_are_exported(path):
    net = build_net()
    net.forward()
    net.edit("conv", kernel_size=5, pad_end=[1, 2])
    net.bypass("relu")
    net.insert("pool", "GELU", name="gelu")
    net.pin("conv", 2.5, at=np.s_[:, 1])
    net.pin("pool", 0, at=np.s_[:, :, :1])
    assert get_signature(assert_export_matches(net, path))["data"][0] == "batch"
    net.pin("pool", -1, at=0)
    assert get_signature(assert_export_matches(net, path))["data"][0] == 2


def test_end_and_outputs_select_the_layers(path):
    net = build_net()
    assert list(get_signature(assert_export_matches(net, path, outputs=["pool", "relu"]))) == ["data", "pool", "conv"]
    net.export_onnx(path, end="conv")
    (before_relu,) = open_session(path).run(["conv"], {"data": np.array(net.blobs["data"].data)})
    net.forward()
    np.testing.assert_allclose(before_relu, net.peek("conv"), atol=1e-5)
    assert before_relu.min() < 0


def test_dtypes_and_colliding_names(path):
    text = define_layer("in", "Input", "", "x ids", "input_param { shape { dim: [2, 3] } dtype: [FLOAT, INT32] }")
    text += define_layer("relu", "ReLU", "x", "x") + define_layer("copy", "Split", "ids", "first second")
    net = build_net(text, dtype=np.float64)
    net.export_onnx(path)
    types = {value.name: value.type for value in open_session(path).get_outputs()}
    assert types == {"x_1": "tensor(double)", "first": "tensor(int32)", "second": "tensor(int32)"}


@pytest.mark.parametrize("seed", range(10))
def test_random_nets_pass_verification(seed, path):
    net = build_net(generate_random_prototxt(seed))
    net.export_onnx(path)
    assert {value.name for value in open_session(path).get_outputs()} == set(net.outputs)


def test_one_error_lists_the_layers_and_how_to_stop_before_them(path):
    text = CLASSIFIER + define_layer("drop", "Dropout", "scores", "dropped", "phase: TRAIN")
    net = caffe.Net.from_text(text + define_layer("mine", "Unknown", "pool", "other"), partial=True)
    expected = r"(?s)2 of the net's layers.*'drop'.*random.*'mine'.*outputs=\['pool', 'scores'\] or end='fc'"
    with pytest.raises(caffe.CaffeLabError, match=expected):
        net.export_onnx(path)
    assert not list(path.parent.iterdir())
    net.export_onnx(path, outputs=["pool", "scores"])
    assert list(path.parent.iterdir()) == [path]


def test_a_subclass_under_a_built_in_name_is_not_exported_as_the_built_in(path):
    net = build_net()

    @caffe.register_layer("ReLU")
    class ShiftedReLU(ReLU):
        def compute_value(self, x):
            return super().compute_value(x - 1)

    try:
        with pytest.raises(caffe.CaffeLabError, match=r"'relu' \(ReLU\): its class is your own"):
            net.export_onnx(path)
    finally:
        caffe.unregister_layer("ReLU")


@pytest.mark.parametrize(("operator", "message"), [("Abs", "output 'scores' differs"), ("Add", "not be valid ONNX")])
def test_a_model_that_fails_a_check_replaces_no_file(operator, message, path, monkeypatch):
    monkeypatch.setitem(CONVERTERS, ReLU, lambda writer: writer.add(operator, *writer.inputs))
    path.write_text("earlier")
    with pytest.raises(caffe.CaffeLabError, match=message):
        build_net().export_onnx(path)
    assert list(path.parent.iterdir()) == [path]
    assert path.read_text() == "earlier"


def test_large_weights_go_in_a_second_file(path, monkeypatch):
    monkeypatch.setattr(serialization, "MAX_EMBEDDED_BYTES", 1000)
    assert_export_matches(net := build_net(), path)
    assert sorted(file.name for file in path.parent.iterdir()) == ["model.onnx", "model.onnx.data"]
    assert path.stat().st_size < net.params["fc"][0].data.nbytes


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("absent/model.onnx", {}, "Cannot write"),
        ("", {}, "directory"),
        ("model.onnx", {"outputs": ["score"]}, "no layer 'score'"),
        ("model.onnx", {"outputs": []}, "nothing to export"),
        ("model.onnx", {"outputs": "pool", "end": "fc"}, "not both"),
    ],
)
def test_bad_arguments_are_errors(name, options, message, tmp_path):
    with pytest.raises(caffe.CaffeLabError, match=message):
        build_net().export_onnx(tmp_path / name, **options)


@pytest.mark.parametrize(
    ("prototxt", "weights"),
    [
        ("mtcnn/det1.prototxt", "det1.caffemodel"),
        ("mtcnn/det2.prototxt", "det2.caffemodel"),
        ("ultra-light/RFB-320.prototxt", "RFB-320.caffemodel"),
        ("libfacedetection/yufacedetectnet-open-v1.prototxt", "yufacedetectnet-open-v1.caffemodel"),
        ("retinaface/deploy.prototxt", "Widerface-RetinaFace.caffemodel"),
        ("resnet20-cifar/test_ResNet_20.prototxt", "cifar10_ResNet_20_iter_64000.caffemodel"),
        ("arm-cifar/cifar10_m4_train_test.prototxt", "cifar10_m4_iter_70000.caffemodel.h5"),
    ],
)
def test_trained_models_export_up_to_their_detection_layer(prototxt, weights, shared, path):
    prototxt = shared / "zoo" / prototxt
    shapes = {"inputs": {"data": (2, 3, 32, 32), "label": (2,)}} if "cifar" in str(prototxt) else {}
    net = caffe.Net(str(prototxt), caffe.TEST, weights=str(prototxt.with_name(weights)), **shapes)
    image = net.blobs[net.inputs[0]]
    image.data[...] = np.random.default_rng(0).standard_normal(image.shape)
    detector = next((node for node in net.graph.nodes if node.layer.get_detection_class_count()), None)
    outputs = detector and [bottom.name for bottom in detector.bottoms]
    assert_export_matches(net, path, tolerance=2e-4, outputs=outputs)
