"""Loading a training net with Input layers substituted for its data layers."""

import numpy as np
import pytest

import caffelab as caffe
from tests.support.model_files import CROPPED_DATA_SETTINGS, format_training_net, write_test_file
from tests.support.nets import define_inputs, define_layer


@pytest.mark.parametrize(
    ("layer_type", "settings", "input_shapes", "shape"),
    [
        ("Data", CROPPED_DATA_SETTINGS, {}, (1, 3, 5, 5)),
        ("Data", CROPPED_DATA_SETTINGS, (4, 1, 6, 7), (4, 1, 6, 7)),
        ("Data", "transform_param { crop_size: 5 force_gray: true }", {}, (1, 1, 5, 5)),
        ("Data", 'transform_param { mean_file: "mean" }', {}, (1, 2, 3, 4)),
        ("Data", 'transform_param { mean_file: "mean" crop_size: 2 }', {}, (1, 2, 2, 2)),
        ("ImageData", "image_data_param { new_height: 4 new_width: 6 is_color: false }", {}, (1, 1, 4, 6)),
        ("MemoryData", "memory_data_param { batch_size: 8 channels: 5 height: 2 width: 3 }", {}, (1, 5, 2, 3)),
        ("AnnotatedData", "transform_param { resize_param { height: 3 width: 4 } }", {}, (1, 3, 3, 4)),
        ("OddData", "odd_param { way: 1 }\ntransform_param { crop_size: 3 blur: 2 }", {}, (1, 3, 3, 3)),
        ("Python", 'python_param { module: "gone" layer: "Gone" }', {"data": [2, 3, 4, 4]}, (2, 3, 4, 4)),
    ],
)
def test_a_training_net_opens_without_its_data(tmp_path, monkeypatch, layer_type, settings, input_shapes, shape):
    monkeypatch.chdir(tmp_path)
    write_test_file(tmp_path, caffe.io.array_to_blobproto(np.ones((1, 2, 3, 4))).SerializeToString(), "mean")
    net = caffe.Net.from_text(format_training_net(layer_type, settings), inputs=input_shapes)
    assert (net.blobs["data"].shape, net.blobs["label"].shape) == (shape, (shape[0], 1, *shape[2:]))
    assert net.forward(data=1, label=1)["loss"] == pytest.approx(np.log(2))


def test_label_shape_matches_its_loss_and_other_layers_remain():
    assert caffe.Net.from_text(format_training_net(loss="EuclideanLoss"), inputs={}).blobs["label"].shape == (
        1,
        2,
        5,
        5,
    )
    others = define_inputs(info=(1, 3)) + define_layer(
        "d", "DummyData", "", "noise", "dummy_data_param { shape { dim: 2 } }"
    )
    others += define_layer("old", "HDF5Data", "", "data", "include { phase: TRAIN }")
    net = caffe.Net.from_text(others + format_training_net(), inputs={"data": (2, 3, 1, 1), "info": (4,)})
    assert [view.type for view in net.layers[:3]] == ["Input", "DummyData", "Input"]
    assert (net.blobs["label"].shape, net.blobs["info"].shape) == ((2,), (4,))


@pytest.mark.parametrize(
    ("input_shapes", "cause"),
    [
        ({}, r"line 1, layer 'in'.*shape of 'data'.*--input data="),
        ({"date": (1, 3, 4, 4)}, "Did you mean 'data'"),
        ({"data": "big"}, "needs a shape"),
        (5, "needs a shape"),
        ({"data": (1, -3)}, "negative"),
    ],
)
def test_missing_or_invalid_input_shape_is_rejected(input_shapes, cause):
    with pytest.raises(caffe.CaffeLabError, match=cause):
        caffe.Net.from_text(format_training_net(settings=""), inputs=input_shapes)
