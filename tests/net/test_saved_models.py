"""Saved files keep every loaded weight, reopen as the same net, and stay within BVLC Caffe's schema."""

import copy
import os
from pathlib import Path

import numpy as np
import pytest
from google.protobuf import text_format
from google.protobuf.unknown_fields import UnknownFieldSet
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as array_strategies
from numpy.testing import assert_array_equal

import caffelab as caffe
from caffelab import cli
from caffelab.proto import caffe_pb2
from tests.support.nets import build_linear_net, define_inputs, define_layer, randomize_net


def make_linear(name, bottom, top, extra="", size=3):
    settings = f'inner_product_param {{ num_output: {size} weight_filler {{ type: "gaussian" }} }}'
    return define_layer(name, "InnerProduct", bottom, top, f"{settings} {extra}")


CHAIN = define_inputs(x=(2, 3)) + make_linear("a", "x", "h") + make_linear("b", "h", "g") + make_linear("c", "g", "y")
STAGED = (
    define_inputs(x=(2, 3))
    + make_linear("big", "x", "y", 'include { stage: "big" }', size=5)
    + make_linear("deep", "x", "y", "include { min_level: 2 }", size=4)
    + make_linear("small", "x", "y", 'include { stage: "small" }', size=2)
)
AUXILIARY = CHAIN + make_linear("aux", "h", "z", "include { phase: TRAIN }")
SAMPLES = np.arange(6).reshape(2, 3)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=["w.caffemodel", "w.h5"])
def weights_path(request):
    if request.param.endswith(".h5"):
        pytest.importorskip("h5py")
    return request.param


def build_net(text, *arguments, **options):
    return randomize_net(caffe.Net.from_text(text, *arguments, **options), 0)


def get_weights(net):
    return {name: [blob.data.tolist() for blob in blobs] for name, blobs in net.params.items()}


def assert_same_outputs(actual, expected):
    np.testing.assert_equal(actual.forward(x=SAMPLES), expected.forward(x=SAMPLES))


def save_and_reopen(net, **options):
    """Also check what Caffe requires: a BVLC prototxt, and the right blob count for every saved name that it knows."""
    prototxt, caffemodel = net.save_model("m.prototxt", overwrite=True)
    definition = text_format.Parse(Path(prototxt).read_text(), caffe_pb2.NetParameter())
    reference = caffe.Net(definition, net.phase)
    weights = caffe_pb2.NetParameter.FromString(Path(caffemodel).read_bytes())
    assert not any(len(UnknownFieldSet(message)) for message in (weights, *weights.layer))
    assert reference._layer_names == net._layer_names
    for saved in weights.layer:
        if saved.name in reference.layer_dict:
            expected_shapes = [blob.shape for blob in reference.layer_dict[saved.name].blobs]
            assert [tuple(blob.shape.dim) for blob in saved.blobs] == expected_shapes
    return caffe.Net(prototxt, caffemodel, net.phase, **options)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (AUXILIARY.replace('"InnerProduct"', '"Mystery"', 1), {"partial": True}),
        (AUXILIARY.replace(define_inputs(x=(2, 3)), define_layer("x", "Input", "", "x")), {}),
        (AUXILIARY, {"phase": caffe.TEST}),
        (AUXILIARY.replace("phase: TRAIN", 'stage: "aux"'), {}),
    ],
    ids=["unknown type", "no input shape", "other phase", "other stage"],
)
def test_every_loaded_weight_is_saved(text, options, weights_path):
    (original := build_net(AUXILIARY, caffe.TRAIN)).save(weights_path)
    copy.copy(caffe.Net.from_text(text, weights=weights_path, **options)).save(weights_path)
    assert get_weights(caffe.Net.from_text(AUXILIARY, caffe.TRAIN, weights=weights_path)) == get_weights(original)


def test_pending_weights_keep_their_legacy_shapes(weights_path):
    blob = {"num": 1, "channels": 1, "height": 1, "width": 2, "data": [3, 4]}
    Path("old").write_bytes(caffe_pb2.NetParameter(layers=[{"name": "ip", "blobs": [blob]}]).SerializeToString())
    net = build_linear_net([[0, 0]])
    caffe.Net.from_text(net.to_text().replace("InnerProduct", "Mystery"), weights="old", partial=True).save(
        weights_path
    )
    net.copy_from(weights_path)
    assert get_weights(net) == {"ip": [[[3, 4]]]}


def test_an_inactive_layer_does_not_save_a_stale_shared_parameter():
    shared = 'param { name: "w" }'
    text = define_inputs(x=(2, 3)) + make_linear("a", "x", "h", shared)
    text += make_linear("aux", "h", "z", shared + " include { phase: TRAIN }")
    build_net(text, caffe.TRAIN).save("w")
    net = caffe.Net.from_text(text, weights="w")
    net.set_weights("a", 7)
    net.save("w")
    assert (caffe.Net.from_text(text, caffe.TRAIN, weights="w").params["aux"][0].data == 7).all()


def test_a_shared_parameter_that_hdf5_omits_is_saved_for_each_pending_layer():
    h5py, shared = pytest.importorskip("h5py"), 'param { name: "w" }'
    with h5py.File("w.h5", "w") as file:
        file["data/a/0"], file["data/a/1"], file["data/b/1"] = np.eye(3), [1.0] * 3, [2.0] * 3
    layers = make_linear("a", "x", "h", shared) + make_linear("b", "h", "y", shared)
    caffe.Net.from_text(define_layer("x", "Input", "", "x") + layers, weights="w.h5").save("w")
    net = caffe.Net.from_text(define_inputs(x=(2, 3)) + layers, weights="w")
    assert_array_equal(net.forward(x=SAMPLES)["y"], SAMPLES + 3)


def test_a_layer_of_the_other_phase_survives_repeated_saves():
    original = build_net(AUXILIARY, caffe.TRAIN)
    (net := copy.copy(original)).edit(phase=caffe.TEST)
    net = save_and_reopen(save_and_reopen(net))
    assert_same_outputs(caffe.Net("m.prototxt", "m.caffemodel", caffe.TRAIN), original)
    net.edit(phase=caffe.TRAIN)
    assert_same_outputs(net, original)
    assert not net.unloaded


def test_a_bypassed_layer_reopens_bypassed_with_its_weights():
    original = build_net(CHAIN)
    (net := copy.copy(original)).bypass("b")
    assert_same_outputs(reopened := save_and_reopen(save_and_reopen(net)), net)
    assert get_weights(caffe.Net.from_text(CHAIN, weights="m.caffemodel")) == get_weights(original)
    reopened.bypass("b", False)
    assert_same_outputs(reopened, original)
    reopened.undo()
    assert_same_outputs(reopened, net)


def test_copy_from_reaches_a_bypassed_layer(weights_path):
    (expected := randomize_net(build_net(CHAIN), 1)).save(weights_path)
    (net := build_net(CHAIN)).bypass("b")
    net.copy_from(weights_path)
    net.bypass("b", False)
    assert get_weights(net) == get_weights(expected)


def test_pins_reopen_and_temporary_values_do_not():
    net = build_net(CHAIN + define_layer("relu", "ReLU", "y", "y"))
    net.scale_channel("h", 1, 0.5)
    net.pin("h")
    net.pin("c", -4, at=np.s_[0, 1:])  # the version before the in-place ReLU
    net.pin("y", [np.nan, -1], at=np.eye(2, 3, dtype=bool))
    net.set_values("g", 9)
    reopened = save_and_reopen(save_and_reopen(net))
    assert reopened.pinned == ["h", "y"]
    assert_same_outputs(reopened, net)
    reopened.unpin()
    net.unpin()
    assert_same_outputs(reopened, net)


@given(
    array_strategies.basic_indices((2, 3), allow_newaxis=True)
    | array_strategies.integer_array_indices((2, 3))
    | array_strategies.arrays(bool, (2, 3))
    | st.sampled_from([[1, 0], [], (np.int64(1), range(2)), (0, (0, 2)), [True, False], np.s_[: np.int8(1)]])
)
def test_a_pin_at_any_numpy_index_reopens(index):
    net = build_net(CHAIN)
    net.pin("h", at=index)
    assert_same_outputs(save_and_reopen(net), net)


@pytest.mark.parametrize("options", [{"stages": ["big"]}, {"level": 2}])
def test_stages_and_level_reopen(options):
    net = build_net(STAGED, **options)
    assert_same_outputs(save_and_reopen(save_and_reopen(net)), net)
    assert caffe.Net.from_text(net.to_text())._layer_names == net._layer_names


def test_explicit_stages_replace_the_saved_ones():
    save_and_reopen(save_and_reopen(net := build_net(STAGED, stages=["big"])))
    assert caffe.Net("m.prototxt", stages=["small"])._layer_names == ["x", "small"]
    with pytest.raises(caffe.CaffeLabError, match="stages="):
        net.edit_text(net.to_text().replace('stage: "big"', 'stage: "small"', 1))


def test_preprocessing_and_labels_reopen_and_reach_the_lab_notebook():
    net = caffe.zoo.load("filters")
    net.preprocessing = caffe.Preprocessing((1.1, 2, 3), 1 / 3, np.True_, value_range=(0, 4095))
    net.labels = np.array([f'猫 "{index}"\n# }}' for index in range(len(net.labels))])
    reopened = save_and_reopen(net)
    assert (reopened.preprocessing, reopened.labels) == (net.preprocessing, list(net.labels))
    assert "net.preprocessing =" not in cli.write_notebook("m.prototxt", None, Path()).read_text()


def test_labels_are_dropped_after_a_text_edit_of_the_classifier():
    net = build_net(define_inputs(x=(2, 3)) + make_linear("fc", "x", "y"))
    net.labels = ["a", "b", "c"]
    text = Path(net.save_model("m.prototxt")[0]).read_text()
    assert caffe.Net.from_text(text).labels == net.labels
    assert caffe.Net.from_text(text.replace("num_output: 3", "num_output: 2")).labels is None
    assert caffe.Net.from_text(text.replace('name: "fc"', 'name: "new"')).labels is None


@pytest.mark.parametrize(
    "entry",
    ["{", "[]", '{"warp": 1}', '{"preprocessing": {"gain": 2}}', '{"preprocessing": {"scale": 0}}', '{"bypassed": ""}'],
)
def test_invalid_metadata_names_its_line(entry):
    with pytest.raises(caffe.CaffeLabError, match="line 5"):
        caffe.Net.from_text(f"{CHAIN}# caffelab-metadata: {entry}")


@pytest.mark.parametrize("suffix", [".safetensors", ".pth", ".PT", ".npz", ".onnx", ".caffemodel.gz", ".prototxt"])
def test_weights_are_not_saved_under_another_format_s_suffix(suffix):
    net = build_linear_net([[1]])
    for save in (net.save, net.save_hdf5, lambda path: net.save_model("definition", path)):
        with pytest.raises(caffe.CaffeLabError, match=r"caffemodel \(\.caffemodel\) or HDF5 \(\.h5\)"):
            save(f"m{suffix}")
    assert not os.listdir()


@pytest.mark.parametrize("paths", [["m.onnx"], ["m.caffemodel", "m.prototxt"]])
def test_a_prototxt_is_not_saved_under_another_format_s_suffix(paths):
    with pytest.raises(caffe.CaffeLabError, match=r"prototxt \(\.prototxt\)"):
        build_linear_net([[1]]).save_model(*paths)
    assert not os.listdir()


def test_the_h5_suffix_selects_hdf5():
    h5py = pytest.importorskip("h5py")
    build_linear_net([[5]]).save("m.h5")
    with h5py.File("m.h5") as file:
        assert file["data/ip/0"][()].tolist() == [[5]]


def test_weights_that_match_no_layer_are_an_error(weights_path):
    build_linear_net([[7]], "other").save(weights_path)
    (net := build_linear_net([[1]])).save_model("m.prototxt")
    for load in (net.copy_from, lambda path: caffe.Net("m.prototxt", path)):
        with pytest.raises(caffe.CaffeLabError, match=f"{weights_path} matches no layer.*'other'.*'ip'"):
            load(weights_path)
    assert (get_weights(net), net.unloaded) == ({"ip": [[[1]]]}, [])
    with pytest.raises(SystemExit, match="matches no layer"):
        cli.main(["test", "-model", "m.prototxt", "-weights", weights_path])


@pytest.mark.parametrize("saved_name", ["aux", "x", None], ids=["inactive", "without parameters", "empty"])
def test_weights_that_reach_no_active_parameter_are_an_error(saved_name):
    (build_linear_net([[7]], saved_name) if saved_name else caffe.Net.from_text(define_inputs(x=(1,)))).save("w")
    with pytest.raises(caffe.CaffeLabError, match="matches no layer"):
        caffe.Net.from_text(AUXILIARY, weights="w")


def test_weights_for_a_layer_without_parameters_are_reported():
    build_net(CHAIN).save("w")
    with pytest.warns(caffe.CaffeLabWarning, match="unused: 'b'"):
        caffe.Net.from_text(CHAIN.replace(make_linear("b", "h", "g"), define_layer("b", "ReLU", "h", "g")), weights="w")


def test_a_net_without_active_parameters_reopens():
    (net := build_linear_net([[2]])).bypass("ip")
    assert save_and_reopen(net).forward(x=3)["y"] == 3
    assert save_and_reopen(caffe.Net.from_text(define_inputs(x=(1,)))).inputs == ["x"]


def test_names_that_are_not_utf8_keep_their_bytes(weights_path):
    Path("old").write_bytes(CHAIN.replace('"a"', '"é"').replace('"b"', '"è"').encode("cp1252"))
    net = randomize_net(caffe.Net("old"), 0)
    paths = net.save_model("m.prototxt", weights_path)
    assert b'"\xe9"' in Path(paths[0]).read_bytes()
    assert get_weights(caffe.Net(*paths)) == get_weights(net)
