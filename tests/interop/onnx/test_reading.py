import tracemalloc

import numpy as np
import onnx
import pytest

import caffelab as caffe
from caffelab.interop.onnx import reference
from caffelab.interop.onnx.converters.registry import CONVERTERS
from caffelab.interop.onnx.reading import read_onnx
from tests.support.onnx_models import TOKENS, parse_model

X = np.random.default_rng(0).random((1, 5, 8), np.float32)


def create_model():
    return parse_model(TOKENS, "y = MatMul(x, $w[8,3000])")


WEIGHT = onnx.numpy_helper.to_array(create_model().graph.initializer[0])


def write_external_model(path, location="data", **entries):
    model = create_model()
    (tensor,) = model.graph.initializer
    tensor.ClearField("raw_data")
    tensor.data_location = tensor.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(model.SerializeToString())
    return path


def assert_opens(path):
    np.testing.assert_allclose(caffe.load_model(path, X).forward()["y"], X @ WEIGHT, atol=1e-5)


@pytest.mark.parametrize("storage", ["raw_data", "float_data", "constant"])
def test_embedded_weights_are_not_read_with_the_structure(tmp_path, storage):
    model = create_model()
    if storage == "float_data":
        model.graph.initializer[0].CopyFrom(onnx.helper.make_tensor("w", 1, WEIGHT.shape, WEIGHT.ravel()))
    elif storage == "constant":
        model.graph.node.insert(0, onnx.helper.make_node("Constant", [], ["w"], value=model.graph.initializer.pop()))
    onnx.save(model, path := tmp_path / "model.onnx")
    assert read_onnx(path).model.ByteSize() < 1000
    assert_opens(path)


def test_external_data_in_a_subdirectory(tmp_path):
    (tmp_path / "weights").mkdir()
    (tmp_path / "weights/all").write_bytes(bytes(12) + WEIGHT.tobytes() + bytes(5))
    assert_opens(write_external_model(tmp_path / "model.onnx", "weights/all", offset=12))


@pytest.mark.parametrize("has_shared_store", [False, True])
def test_hugging_face_cache_layout(tmp_path, has_shared_store):
    blobs, snapshot = tmp_path / "models--a--b/blobs", tmp_path / "models--a--b/snapshots/1/onnx"
    write_external_model(blobs / "aa")
    (blobs / "bb").write_bytes(WEIGHT.tobytes())
    snapshot.mkdir(parents=True)
    for name, blob in {"model.onnx": "aa", "data": "bb"}.items():
        (snapshot / name).symlink_to(f"../../../blobs/{blob}")
        if has_shared_store:
            (tmp_path / "blobs" / blob).mkdir(parents=True)
            (tmp_path / "blobs/.huggingface-shared-blobs").touch()
            (blobs / blob).rename(tmp_path / "blobs" / blob / "content")
            (blobs / blob).symlink_to(f"../../blobs/{blob}/content")
    assert_opens(snapshot / "model.onnx")


@pytest.mark.parametrize("location", ["../other/data", "..\\other\\data", "{}/other/data", "link", "directory/data"])
def test_data_outside_the_directory_is_rejected(tmp_path, location):
    (tmp_path / "other").mkdir()
    (tmp_path / "other/data").write_bytes(WEIGHT.tobytes())
    path = write_external_model(tmp_path / "model/model.onnx", location.format(tmp_path))
    (tmp_path / "model/link").symlink_to(tmp_path / "other/data")
    (tmp_path / "model/directory").symlink_to(tmp_path / "other")
    with pytest.raises(caffe.CaffeLabError, match="outside the model's directory"):
        caffe.load_model(path)


def test_model_in_memory_reads_no_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").write_bytes(WEIGHT.tobytes())
    model = onnx.load(write_external_model(tmp_path / "model.onnx"), load_external_data=False)
    with pytest.raises(caffe.CaffeLabError, match="Pass the model's path"):
        caffe.load_model(model)


@pytest.mark.parametrize(
    ("content", "entries", "message"),
    [
        (None, {}, "data' is missing"),
        (WEIGHT.tobytes()[:-1], {}, "beyond the end"),
        (WEIGHT.tobytes(), {"offset": -4}, "beyond the end"),
        (WEIGHT.tobytes(), {"offset": "x"}, "must be integers"),
        (WEIGHT.tobytes(), {"length": 8}, "its shape needs 96,000"),
        (b"version https://git-lfs.github.com/spec/v1\n", {}, "git lfs pull"),
    ],
    ids=range(6),
)
def test_damaged_external_data(tmp_path, content, entries, message):
    if content:
        (tmp_path / "data").write_bytes(content)
    with pytest.raises(caffe.CaffeLabError, match=f"model.onnx.*tensor 'w'.*{message}"):
        caffe.load_model(write_external_model(tmp_path / "model.onnx", **entries))


def test_changed_file_is_not_read_for_a_new_input_size(tmp_path):
    model = parse_model(
        "(float[N,8,H,W] x) => (float[] y)",
        "s = Shape(x) a = Conv<pads=[2,2,2,2]>(x, $w[8,8,5,5]) b = Transpose<perm=[0,3,1,2]>(a) y = Reshape(b, s)",
    )
    onnx.save(model, path := tmp_path / "model.onnx")
    net = caffe.load_model(path, (1, 8, 4, 4))
    model.producer_name = "shifts the weights"
    onnx.save(model, path)
    with pytest.raises(caffe.CaffeLabError, match="has changed since"):
        net.edit(size=6)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not an ONNX model"),
        (bytes(100_000), "not an ONNX model"),
        (create_model().SerializeToString()[:5000], "truncated"),
        (create_model().SerializeToString().replace(b"MatMul", b"Mat\xff\xfe\xfd"), "damaged"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"<!DOCTYPE html><html>", "web page"),
        (b"PK\x03\x04", "archive"),
    ],
    ids=range(7),
)
def test_damaged_file(tmp_path, content, message):
    (path := tmp_path / "model.onnx").write_bytes(content)
    with pytest.raises(caffe.CaffeLabError, match=f"model.onnx.*{message}"):
        caffe.load_model(path)


def define_doubling_functions(count, calls_itself=False):
    header = '<domain: "local", opset_import: ["" : 21, "local" : 1]>'
    calls = [f"local.F{index + 1}" for index in range(count - 1)] + ["local.F0" if calls_itself else "Relu"]
    bodies = (f"a = {call}(p) b = {call}(a) c = {call}(b) q = {call}(c)" for call in calls)
    return " ".join(f"{header} F{index} (p) => (q) {{ {body} }}" for index, body in enumerate(bodies))


FILL = "s = Constant<value_ints=[{}]>() a = ConstantOfShape<value=float[1]{{1}}>(s)"
LOOP = """y = Loop({}, x) <body = b (int64 i, bool c, float[] h) => (bool d, float[] k) {{
    d = Identity(c) k = Identity(h) }}>"""


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("(float[99999,99999,99999] x) => (float[] y)", "y = Relu(x)"), "more than the limit"),
        ((TOKENS, FILL.format("99999,99999") + " y = Relu(a)"), "more than the limit"),
        ((TOKENS, FILL.format("4000,4000") + " b = MatMul(a, a) y = MatMul(b, b)"), "constants.*limit"),
        ((TOKENS, FILL.format("40000,40000") + " y = ReduceSum(a)"), "constants.*limit"),
        ((TOKENS, "a = Constant<value_int=1>() b = Constant<value_int=9999999999>() y = Range(a, b, a)"), "the limit"),
        ((TOKENS, "y = local.F0(x)", 21, define_doubling_functions(12)), "100,000 nodes"),
        ((TOKENS, "y = local.F0(x)", 21, define_doubling_functions(2, True)), "calls itself"),
        ((TOKENS, "n = Constant<value_int=99999999>() " + LOOP.format('n, ""')), "iterations"),
        ((TOKENS, LOOP.format('"", ""')), "never ends"),
    ],
)
def test_excessive_sizes_are_rejected_before_allocation(arguments, message):
    model = parse_model(*arguments)
    tracemalloc.start()
    try:
        with pytest.raises(caffe.CaffeLabError, match=message):
            caffe.load_model(model)
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()


def test_tensor_with_less_data_than_its_shape():
    model = create_model()
    model.graph.initializer[0].dims[1] = 200_000_000
    with pytest.raises(caffe.CaffeLabError, match="does not fill its shape"):
        caffe.load_model(model)


def test_crash_of_onnx_runtime_leaves_an_unverified_net(tmp_path, monkeypatch):
    pytest.importorskip("onnxruntime")
    (script := tmp_path / "exit.py").write_text("import os; os._exit(1)")
    monkeypatch.setattr(reference, "_SCRIPT", script)
    monkeypatch.setattr(reference, "_idle_workers", {})
    with pytest.warns(caffe.CaffeLabWarning, match="not verified.*crashed"):
        assert_opens(create_model())


def test_wrong_conversion_is_reported_at_its_layer(monkeypatch):
    pytest.importorskip("onnxruntime")
    monkeypatch.setitem(CONVERTERS, "Tanh", CONVERTERS["Sigmoid"])
    with pytest.raises(caffe.CaffeLabError, match="first layer that differs is 'second'"):
        caffe.load_model(parse_model(TOKENS, "[first] a = Relu(x) [second] b = Tanh(a) [third] y = Exp(b)"))
