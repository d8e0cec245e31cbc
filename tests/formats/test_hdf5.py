"""Reading and writing weights in HDF5."""

from pathlib import PurePosixPath

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import caffelab as caffe
from caffelab.proto import caffe_pb2
from tests.support.model_files import build_two_layer_net
from tests.support.nets import define_inputs, define_layer, randomize_net


def test_hdf5_weights_have_caffes_layout_and_load_under_any_name(tmp_path):
    h5py = pytest.importorskip("h5py")
    net, other = randomize_net(build_two_layer_net(), 0), build_two_layer_net()
    net.backward(**net.forward())
    net.save_hdf5(path := tmp_path / "poids é", diffs=True)
    with h5py.File(path) as file:
        assert_array_equal(file["data/a/b/0"], net.params["a/b"][0].data)
        assert_array_equal(file["diff/c/1"], net.params["c"][1].diff)
    other.load_hdf5(path)
    assert_array_equal(other.forward(x=net.blobs["x"].data)["y"], net.forward()["y"])
    net.save(path, diffs=True)
    saved_diff = caffe_pb2.NetParameter.FromString(path.read_bytes()).layer[2].blobs[1].diff
    assert_array_equal(saved_diff, net.params["c"][1].diff)
    with pytest.raises(caffe.CaffeLabError, match="'c' is repeated"):
        build_two_layer_net("c", "c").save_hdf5(path)


def test_shared_parameters_and_duplicate_layer_names_load_as_in_caffe(tmp_path):
    h5py = pytest.importorskip("h5py")
    with h5py.File(tmp_path / "w", "w") as file:
        file["data/a/0"], file["data/a/1"], file["data/b/1"] = np.eye(2), [1.0, 2.0], [3.0, 4.0]
    net = build_two_layer_net("a", "b", 'param { name: "w" }')
    net.load_hdf5(tmp_path / "w")
    assert net.forward(x=10)["y"].tolist() == [[14, 16]]
    with pytest.raises(caffe.CaffeLabError, match="'b'"):
        build_two_layer_net("a", "b").load_hdf5(tmp_path / "w")
    with pytest.warns(caffe.CaffeLabWarning):
        (net := build_two_layer_net("a", "a")).load_hdf5(tmp_path / "w")
    assert [view.blobs[1].data.tolist() for view in net.layers[1:]] == [[0, 0], [1, 2]]


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ({"label": [1]}, "no group /data"),
        ({"data": [1]}, "no group /data"),
        ({"data/c/0": "text"}, "not an array of numbers"),
        ({"data/c/0": PurePosixPath("/nowhere")}, "damaged"),
        ({"data/c/again": PurePosixPath("/data")}, "loop"),
    ],
)
def test_hdf5_file_without_weights_is_rejected(tmp_path, members, cause):
    h5py = pytest.importorskip("h5py")
    with h5py.File(tmp_path / "w", "w") as file:
        for name, member in members.items():
            file[name] = h5py.SoftLink(str(member)) if isinstance(member, PurePosixPath) else member
    with pytest.raises(caffe.CaffeLabError, match=cause):
        build_two_layer_net().load_hdf5(tmp_path / "w")


@pytest.mark.parametrize("name", ["a/0", "a/1/b"])
def test_layer_name_that_collides_with_a_dataset_is_rejected(name, tmp_path):
    pytest.importorskip("h5py")
    settings = "inner_product_param { num_output: 1 }"
    text = define_inputs(x=(1, 1)) + define_layer("a", "InnerProduct", "x", "y", settings)
    caffe.Net.from_text(text + define_layer(name, "ReLU", "y", "z")).save_hdf5(tmp_path / "w.h5")
    with pytest.raises(caffe.CaffeLabError, match=f"'{name}'.*cannot name a group"):
        caffe.Net.from_text(text + define_layer(name, "InnerProduct", "y", "z", settings)).save_hdf5(tmp_path / "w.h5")


def test_published_mean_and_hdf5_weights_load(shared):
    h5py = pytest.importorskip("h5py")
    mean = caffe.io.read_mean(shared / "zoo/resnet20-cifar/cifar10_mean.binaryproto")
    assert mean.shape == (1, 3, 32, 32)
    np.testing.assert_allclose(mean.mean(axis=(0, 2, 3)), [125.3, 122.95, 113.87], atol=0.05)  # CIFAR-10's
    directory = shared / "zoo/arm-cifar"
    weights = directory / "cifar10_m4_iter_70000.caffemodel.h5"
    net = caffe.Net(directory / "cifar10_m4_train_test.prototxt", weights=weights, inputs=(1, 3, 32, 32))
    with h5py.File(weights) as file:
        assert_array_equal(net.params["ip1"][0].data, file["data/ip1/0"])
