"""Each fault, planted in a port of a small model, is placed at its layer and given its cause."""

import copy

import numpy as np
import pytest

import caffelab as caffe
from tests.support.ported_models import MobileNet, ResNet, ViT, create_port, import_module, import_onnx_export

FAULTS = [
    (ResNet, "bgr input", "slice", "channel order"),
    (ResNet, "input scale", "mul", "input scale"),
    (ResNet, "no padding", "stem", "padding"),
    (ResNet, "ceil mode", "pool", "ceil against floor"),
    (ResNet, "reflect padding", "second.conv1.pad", "padding"),
    (ResNet, "batch norm epsilon", "second.bn2", "epsilon"),
    (ResNet, "training:second.bn1", "second.bn1", "training mode"),
    (ResNet, "transposed:second.shortcut", "second.shortcut", "transposed weights"),
    (ResNet, "one element:second.bn1.running_mean", "second.bn1", "weights"),
    (ResNet, "missing relu", "second.conv2", "missing layer"),
    (ResNet, "extra activation", "second.tanh", "extra layer"),
    (ResNet, "detached branch", "second.detach", "backward"),
    (ResNet, "final softmax", "softmax", "extra layer"),
    (MobileNet, "sigmoid gate", "second.gate", "layer type"),
    (MobileNet, "missing residual", "head", "missing layer"),
    (MobileNet, "align corners", "resize", "align_corners"),
    (ViT, "one element:positions", "positions", "weights"),
    (ViT, "layer norm epsilon", "second.norm2", "epsilon"),
    (ViT, "tanh gelu", "second.act", "setting"),
    (ViT, "head order", "second.reshape", "element order"),
    (ViT, "attention scale", "second.scores", "scale"),
    (ViT, "softmax axis", "second.softmax", "axis"),
    (ViT, "transposed:second.proj", "second.proj", "transposed weights"),
]


def list_faults(report, old_names=None):
    return [((old_names or {}).get(fault.layer, fault.layer), fault.cause) for fault in report.faults]


@pytest.mark.parametrize("module_class", [ResNet, MobileNet, ViT])
def test_a_model_equals_its_export_and_its_port(module_class):
    net, export = import_module(module_class), import_onnx_export(module_class)
    port, _ = create_port(net, is_caffe_style=True)
    for reference, candidate in ((net, export), (export, net), (export, port), (port, net)):
        report = caffe.compare_models(reference, candidate)
        assert report.ok and report.first_divergence is None, report
        assert len(report.layers) > 15
        assert max(max(layer.error, layer.own_error) for layer in report.layers) < 1e-5
        assert all(layer.gradient_error is not None for layer in report.layers)


@pytest.mark.parametrize(("module_class", "fault", "layer", "cause"), FAULTS, ids=[row[1] for row in FAULTS])
def test_a_fault_is_placed_and_named(module_class, fault, layer, cause):
    candidate = import_module(module_class, fault)
    report = caffe.compare_models(import_module(module_class), candidate)
    assert not report.ok and report.first_divergence == layer
    assert list_faults(report) == [(layer, cause)]
    port, old_names = create_port(candidate, is_caffe_style=True)
    assert list_faults(caffe.compare_models(import_onnx_export(module_class), port), old_names) == [(layer, cause)]


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        ("batch norm epsilon", [("second.conv2", "epsilon")]),
        ("swapped:first.conv2:second.conv1", [("first.conv2", "weights"), ("second.conv1", "weights")]),
        ("swapped layers", [("second.relu1", "extra layer"), ("second.conv2", "missing layer")]),
    ],
)
def test_faults_in_an_export_with_folded_normalization(fault, expected):
    assert list_faults(caffe.compare_models(import_module(ResNet), import_onnx_export(ResNet, fault))) == expected


def test_a_scale_layer_is_told_from_its_batch_norm():
    port, old_names = create_port(import_module(ResNet, "one element:second.bn1.bias"), is_caffe_style=True)
    assert list_faults(caffe.compare_models(import_module(ResNet), port), old_names) == [
        ("second.bn1/scale", "weights")
    ]


def test_swapped_queries_and_keys_are_placed_at_their_projection():
    net = copy.copy(import_module(ViT))
    for blob in net.params["second.qkv"]:
        blob.data[:32] = np.roll(blob.data[:32], 16, 0)
    assert [fault.layer for fault in caffe.compare_models(import_module(ViT), net).faults] == ["second.qkv"]
