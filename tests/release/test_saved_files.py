"""Files that commit 81142e3 saved open with their values. generate_fixtures.py wrote them."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import caffelab as caffe


@pytest.fixture(autouse=True)
def release_files(tmp_path, monkeypatch):
    shutil.copytree(Path(__file__).parent / "81142e3/files", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def load_expected_values(name):
    with np.load(f"{name}.expected.npz") as file:
        return dict(file)


def assert_parameters_match(net, name, tolerance=0):
    actual = {f"{layer}:{i}": blob.data for layer, blobs in net.params.items() for i, blob in enumerate(blobs)}
    expected = {key: values for key, values in load_expected_values(name).items() if ":" in key}
    assert actual.keys() == expected.keys()
    for key, values in expected.items():
        assert_allclose(actual[key], values, rtol=tolerance, atol=tolerance, err_msg=key, strict=True)


def assert_output_matches(net, name):
    expected = load_expected_values(name)
    assert_allclose(net.forward(data=expected["input"])["tied"], expected["output"], rtol=1e-5, atol=1e-5, strict=True)


@pytest.mark.parametrize("engine", ["plain", "tuned"])
@pytest.mark.parametrize("weights", ["model.caffemodel", "model.caffemodel.h5", "edited.caffemodel"])
def test_saved_model_has_its_parameters_and_output(weights, engine):
    if weights.endswith(".h5"):
        pytest.importorskip("h5py")
    name = weights.partition(".")[0]
    net = caffe.Net(f"{name}.prototxt", weights=weights, engine=engine)
    assert_parameters_match(net, name)
    assert_output_matches(net, name)


def test_mean_file_has_its_values():
    assert_array_equal(caffe.io.read_mean("mean.binaryproto"), load_expected_values("model")["input"][:1])


def test_to_python_script_repeats_its_edits():
    net = caffe.Net("model.prototxt", weights="model.caffemodel")
    exec(Path("edits.py.txt").read_text(), {"net": net})
    assert net.pinned == ["pool"]
    assert_parameters_match(net, "edits")
    assert_output_matches(net, "edits")


@pytest.mark.parametrize(("name", "suffix"), [("sgd", ".solverstate"), ("adam", ".solverstate.h5")])
def test_solver_state_resumes_to_the_same_weights(name, suffix):
    """The batches and Dropout masks are random, so this fails unless the state's seed is restored."""
    if suffix.endswith(".h5"):
        pytest.importorskip("h5py")
    solver = caffe.get_solver(f"{name}.prototxt")
    solver.restore(f"{name}_iter_4{suffix}")
    assert solver.iter == 4
    assert_parameters_match(solver.net, f"{name}_iter_4")
    solver.step(4)
    assert_parameters_match(solver.net, f"{name}_iter_8", tolerance=1e-5)
