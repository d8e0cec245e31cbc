"""Reading and writing caffemodels of every version and fork."""

import struct

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import caffelab as caffe
from caffelab.proto import caffe_pb2
from tests.support.model_files import CONVOLUTION_NET, LEGACY_BLOB, build_two_layer_net, write_test_file
from tests.support.nets import build_linear_net, define_layer, randomize_net


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_saved_weights_round_trip(tmp_path, dtype):
    net = randomize_net(caffe.Net.from_text(CONVOLUTION_NET, dtype=dtype), 0)
    net.save(weights := tmp_path / "w.caffemodel")
    _, conv = caffe_pb2.NetParameter.FromString(weights.read_bytes()).layer
    assert (conv.name, conv.convolution_param.pad, conv.blobs[0].shape.dim) == ("conv", [1], [2, 4, 3, 3])
    assert_array_equal(conv.blobs[0].data or conv.blobs[0].double_data, net.params["conv"][0].data.ravel())
    path = write_test_file(tmp_path, CONVOLUTION_NET)
    for copy in (
        caffe.Net(path, caffe.TEST, weights=weights, dtype=dtype),
        caffe.Net(str(path), str(weights), caffe.TEST, dtype=dtype),
    ):
        assert_array_equal(copy.params["conv"][0].data, net.params["conv"][0].data)
    assert sorted(file.name for file in tmp_path.iterdir()) == ["net.prototxt", "w.caffemodel"]


def test_unmatched_names_load_with_one_warning(tmp_path):
    build_two_layer_net("fc_a").save(tmp_path / "w")
    net = build_two_layer_net("fc_A")
    with pytest.warns(caffe.CaffeLabWarning, match=r"unused: 'fc_a'.*fillers: 'fc_A'") as warnings:
        net.copy_from(tmp_path / "w")
    assert len(warnings) == 1
    assert [node.name for node in net.unloaded] == ["fc_A"]


def test_a_mismatched_shape_changes_no_parameter(tmp_path):
    def build_classifier(outputs):
        return build_linear_net(
            [[outputs]] * 4,
            "first",
            extra_layers=define_layer(
                "fc", "InnerProduct", "y", "z", f"inner_product_param {{ num_output: {outputs} }}"
            ),
        )

    build_classifier(3).save(tmp_path / "w")
    net = build_classifier(5)
    with pytest.raises(caffe.CaffeLabError, match=r"'fc'.*5×4.*3×4"):
        net.copy_from(tmp_path / "w")
    assert (net.params["first"][0].data == 5).all()


def encode_field(number, content):
    size, length = len(content), b""
    while size > 127:
        size, length = size >> 7, length + bytes([size & 127 | 128])
    return (bytes([number * 8 + 2]) if number < 16 else bytes([number % 16 * 8 + 130, number // 16])) + (
        length + bytes([size]) + content
    )


UNPACKED_BLOB = caffe_pb2.BlobProto(shape={"dim": [3, 4]}).SerializeToString()
UNPACKED_BLOB += b"".join(b"\x2d" + struct.pack("<f", value) for value in range(12))


@pytest.mark.parametrize(
    "content",
    [
        caffe_pb2.NetParameter(layer=[{"name": "ip", "blobs": [LEGACY_BLOB]}]).SerializeToString(),
        caffe_pb2.NetParameter(layers=[{"name": "ip", "blobs": [LEGACY_BLOB]}]).SerializeToString(),
        caffe_pb2.NetParameter(layers=[{"layer": {"name": "ip", "blobs": [LEGACY_BLOB]}}]).SerializeToString(),
        # Unpacked values, and a fork's own meaning for field 143.
        encode_field(100, b"\x0a\x02ip" + encode_field(7, UNPACKED_BLOB) + encode_field(143, b"\xff")),
    ],
    ids=["legacy shape", "V1", "V0", "fork"],
)
def test_legacy_weights_load_into_referenced_arrays(tmp_path, content):
    net = build_linear_net(np.ones((3, 4)))
    referenced = net.params["ip"][0].data
    net.copy_from(write_test_file(tmp_path, content))
    assert_array_equal(referenced, np.arange(12).reshape(3, 4))


def test_truncated_weights_are_rejected(tmp_path):
    build_linear_net(np.ones((3, 4))).save(tmp_path / "w")
    complete, net = (tmp_path / "w").read_bytes(), build_linear_net(np.zeros((3, 4)))
    for size in (0, 7, len(complete) - 1):
        with pytest.raises(caffe.CaffeLabError, match="truncated"):
            net.copy_from(write_test_file(tmp_path, complete[:size]))
    assert not net.params["ip"][0].data.any()


@pytest.mark.parametrize("size", [4, 20_000])  # Large blobs are read another way.
@pytest.mark.parametrize("encoding", ["data", "double_data", "two chunks", "unpacked", "video", "<f8", "<f4", "<f2"])
def test_every_value_encoding_is_read(tmp_path, encoding, size):
    values = np.arange(3 * size).reshape(3, size) % 999
    blob, flat = caffe_pb2.BlobProto(shape={"dim": values.shape}).SerializeToString(), values.ravel().astype("<f4")
    if encoding.endswith("data"):
        blob += caffe_pb2.BlobProto(**{encoding: flat, "diff": -flat}).SerializeToString()
    elif encoding == "two chunks":
        blob += encode_field(5, flat[:5].tobytes()) + encode_field(5, flat[5:].tobytes())
    elif encoding == "unpacked":
        blob += b"".join(b"\x2d" + value.tobytes() for value in flat)
    elif encoding == "video":  # with `length: 1`, field 7777
        blob = caffe_pb2.BlobProto(num=1, channels=1, height=3, width=size, data=flat).SerializeToString()
        blob += b"\x88\xe6\x03\x01"
    else:  # NVCaffe's raw_data, and its type after it
        blob += encode_field(12, flat.astype(encoding).tobytes()) + bytes([80, ["<f8", "<f4", "<f2"].index(encoding)])
    conflicting_fields = (
        b"\x88\x09\x01" + encode_field(143, b"\xff") + b"\x9d\x09abcd"
    )  # forks' fields 145, 143 and 147
    net = build_linear_net(np.zeros(values.shape))
    net.copy_from(
        write_test_file(tmp_path, encode_field(100, encode_field(7, blob) + conflicting_fields + b"\x0a\x02ip"))
    )
    assert_array_equal(net.params["ip"][0].data, values)
