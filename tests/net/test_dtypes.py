"""Blobs and constants whose dtype is not the net's."""

import copy

import numpy as np
import pytest

import caffelab as caffe

LARGE = 2**62 + 1  # No float holds it.
NET = """
output: "y" output: "joined" output: "half"
layer { name: "ids" type: "Input" top: "ids" input_param { shape { dim: 2 dim: 3 } dtype: INT64 } }
layer { name: "pixels" type: "Input" top: "pixels" input_param { shape { dim: 2 dim: 3 } dtype: UINT8 } }
layer { name: "x" type: "Input" top: "x" input_param { shape { dim: 2 dim: 3 } dtype: FLOAT16 } }
layer { name: "joined" type: "Concat" bottom: "ids" bottom: "ids" top: "joined" }
layer { name: "mask" type: "Cast" bottom: "ids" top: "mask" cast_param { dtype: BOOL } }
layer { name: "single" type: "Cast" bottom: "x" top: "single" }
layer { name: "relu" type: "ReLU" bottom: "pixels" top: "relu" }
layer { name: "y" type: "Eltwise" bottom: "single" bottom: "mask" bottom: "relu" top: "y"
        eltwise_param { operation: PROD } }
layer { name: "half" type: "Cast" bottom: "y" top: "half" cast_param { dtype: FLOAT16 } }
"""
INPUTS = {"ids": [[LARGE, 0, -1], [4, 0, 6]], "pixels": [[1, 2, 3], [4, 5, 255]], "x": [[0.5, 1, 2], [3, 4, 1]]}
EXPECTED = [[0.5, 0, 6], [12, 0, 255]]


def create_net(**options):
    net = caffe.Net.from_text(NET, **options)
    net.forward(**INPUTS)
    return net


def check_passes(net):
    outputs = net.forward(**INPUTS)
    assert [array.dtype for array in outputs.values()] == [net.dtype, np.int64, np.float16]
    assert outputs["y"].tolist() == outputs["half"].tolist() == EXPECTED
    assert outputs["joined"][0, 3] == net.blobs["joined"].data[0, 0] == LARGE
    gradients = net.backward(half=1, y=1, joined=1)
    assert gradients["x"].tolist() == [[2, 0, 6], [8, 0, 510]]
    assert not gradients["ids"].any() and not gradients["pixels"].any()
    assert {array.dtype for array in gradients.values()} == {net.dtype}


@pytest.mark.parametrize("options", [{}, {"engine": "plain"}, {"dtype": np.float64}])
def test_passes_keep_dtypes(options):
    check_passes(create_net(**options))


def test_passes_keep_dtypes_on_a_gpu(cupy):
    net = create_net(device="gpu")
    check_passes(net)
    net.blobs["ids"].gpu_data[0, 1] = 5
    assert net.forward()["y"][0, 1] == 2
    assert net.blobs["mask"].gpu_data.dtype == bool


def test_mirrors_have_the_dtype_before_and_after_a_pass():
    net = caffe.Net.from_text(NET)
    ids, mask = net.blobs["ids"].data, net.blobs["mask"].data
    ids[0] = LARGE
    net.forward()
    assert mask.tolist() == [[True] * 3, [False] * 3]
    assert net.blobs["ids"].diff.dtype == np.float32
    net.blobs["ids"].reshape(4, 3)
    assert net.blobs["ids"].data.dtype == np.int64


@pytest.mark.parametrize("name, values", [("ids", 0.5), ("ids", np.nan), ("pixels", 256), ("pixels", -1), ("ids", "a")])
def test_values_that_the_dtype_cannot_hold_are_refused(name, values):
    net = create_net()
    with pytest.raises(caffe.CaffeLabError, match=f"{name!r} are not an array of u?int"):
        net.forward(**{name: values})
    with pytest.raises(caffe.CaffeLabError):
        net.set_values(name, values)
    assert net.forward()["y"].tolist() == EXPECTED


def test_forward_all_keeps_dtypes():
    outputs = create_net().forward_all(**{name: [*rows, rows[0]] for name, rows in INPUTS.items()})
    assert outputs["joined"][2, 0] == LARGE
    assert outputs["half"].tolist() == [*EXPECTED, EXPECTED[0]]


def test_pins_are_exact_and_saved(tmp_path):
    net = create_net()
    net.pin("joined", LARGE + 2, at=(1, 1))
    net.pin("mask", True, at=(0, 1))
    prototxt, weights = net.save_model(tmp_path / "net.prototxt")
    replayed = create_net()
    exec(net.to_python(), {"net": replayed})
    for candidate in (net, replayed, caffe.Net(prototxt, weights)):
        outputs = candidate.forward(**INPUTS)
        assert (outputs["joined"][1, 1], outputs["y"][0, 1]) == (LARGE + 2, 2)


def test_editing_a_dtype_converts_the_data_and_can_be_undone():
    net = create_net()
    net.edit("ids", dtype="DOUBLE")
    assert net.blobs["joined"].data.dtype == np.float64
    net.undo()
    assert net.blobs["joined"].data[0, 0] == LARGE
    net.edit(batch=3)
    assert net.blobs["joined"].data[2, 0] == LARGE


@pytest.mark.parametrize("suffix", ["caffemodel", "h5"])
@pytest.mark.parametrize(
    "dtype, values",
    [("INT64", [-(2**63), 2**63 - 1]), ("INT64", [-1, 2**40 + 1]), ("UINT64", [0, 2**64 - 1]), ("BOOL", [True, False])],
)
def test_constants_are_saved_exactly(tmp_path, suffix, dtype, values):
    pytest.importorskip("h5py")
    text = f'layer {{ name: "c" type: "Constant" top: "c" constant_param {{ shape {{ dim: 2 }} dtype: {dtype} }} }}'
    net = caffe.Net.from_text(text)
    net.params["c"][0].data[...] = values
    net.save(path := tmp_path / f"weights.{suffix}")
    result = caffe.Net.from_text(text, weights=path).forward()["c"]
    assert (result.dtype, result.tolist()) == (np.dtype(dtype.lower()), values)


def test_a_scalar_constant_follows_its_settings():
    net = caffe.Net.from_text('layer { name: "c" type: "Constant" top: "c" constant_param { dtype: INT32 value: 3 } }')
    net.edit("c", value=4)
    assert (net.peek("c").shape, net.peek("c").dtype, net.peek("c")) == ((), np.int32, 4)
    net.undo()
    assert net.peek("c") == 3


def test_reports_and_stepping_accept_any_dtype():
    net = create_net()
    assert "2×6 int64" in net.summary()
    assert len(caffe.health(net).layers) == len(caffe.profile(net).layers) == 9
    stepper = caffe.Stepper(copy.copy(net))
    stepper.go_to(2 * stepper.layer_count)
    stepper.go_to(4)
    assert stepper.net.peek("joined")[0, 0] == LARGE


def test_tensors_are_accepted_as_arrays():
    torch = pytest.importorskip("torch")
    net = caffe.Net.from_text(NET)
    tensors = {name: torch.tensor(values) for name, values in INPUTS.items()}
    tensors["x"] = tensors["x"].bfloat16().requires_grad_()
    assert net.forward(**tensors)["y"].tolist() == net.forward_all(**tensors)["y"].tolist() == EXPECTED
    assert net.backward(y=tensors["x"])["x"][1, 2] == 255
    net.blobs["x"].data = tensors["x"] * 2
    net.pin("relu", tensors["x"][0, 2], at=(0, torch.tensor([0])))
    assert net.forward()["y"][0].tolist() == [2, 0, 12]


def test_the_gradient_check_keeps_integer_indices():
    report = caffe.check_gradient("Gather", (4, 3), np.array([2, 0, 2]), axis=0)
    assert report.ok and len(report.gradients) == 1
