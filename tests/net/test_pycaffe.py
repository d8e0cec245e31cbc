"""pycaffe's Net methods and module functions, and scripts that import `caffe`."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from google.protobuf import text_format
from hypothesis import given
from hypothesis import strategies as st

import caffelab as caffe
from caffelab.proto import caffe_pb2
from tests.support.custom_layers import Square
from tests.support.nets import (
    assert_close,
    build_linear_net,
    define_inputs,
    define_layer,
    generate_random_prototxt,
    randomize_net,
)

LOSS_NET = (
    define_inputs(x=(3, 2), target=(3, 4))
    + define_layer("ip", "InnerProduct", "x", "h", "inner_product_param { num_output: 4 bias_term: false }")
    + define_layer("half", "Power", "h", "h", "power_param { scale: 0.5 }")
    + define_layer("twice", "Power", "h", "y", "power_param { scale: 2 }")
    + define_layer("loss", "EuclideanLoss", "h target", "l", "loss_weight: 0.25")
)


@pytest.fixture
def net():
    return randomize_net(caffe.Net.from_text(LOSS_NET), 0)


def test_names_and_indices(net):
    assert list(net._layer_names) == list(net.layer_dict) == ["x", "target", "ip", "half", "twice", "loss"]
    assert list(net._blob_names) == ["x", "target", "h", "y", "l"]
    assert net._blobs == list(net.blobs.values()) == list(net.blobs.itervalues())
    assert (net.top_names["half"], net.bottom_names["loss"], net.bottom_names["x"]) == (["h"], ["h", "target"], [])
    assert (net._inputs, net._outputs, net._top_ids(4), net._bottom_ids(5)) == ([0, 1], [4, 3], [3], [2, 1])
    assert net.blob_loss_weights == {"x": 0, "target": 0, "h": 0, "y": 0, "l": 0.25}
    assert net._blob_loss_weights == [0, 0, 0, 0, 0.25]


def test_passes_by_index(net):
    x, target, weights = net.blobs["x"].data, net.blobs["target"].data, net.params["ip"][0].data
    error = x @ weights.T / 2 - target
    assert net._forward(0, 4) == 0
    assert net._forward(5, 5) == pytest.approx(0.25 * (error**2).sum() / 6)
    net._backward(5, 0)
    assert_close(net.blobs["x"].diff, 0.25 * error / 3 / 2 @ weights)


@pytest.mark.parametrize("count", [1, 3, 7])
def test_forward_all_takes_any_sample_count(net, count):
    random, weights = np.random.default_rng(count), net.params["ip"][0].data
    x, dy = random.standard_normal((count, 2)), random.standard_normal((count, 4))
    results = net.forward_all(iter(["h"]), x=x.tolist(), target=x @ weights.T / 2)
    assert_close(results["y"], x @ weights.T)
    assert_close(results["h"], x @ weights.T / 2)
    assert_close(results["l"], np.zeros(-(-count // 3)))
    results, diffs = net.forward_backward_all(x=x, target=x @ weights.T / 2, y=dy)
    assert_close(results["y"], x @ weights.T)
    assert_close(diffs["x"], dy @ weights)


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"x": np.ones((4, 2)), "target": np.ones((5, 4))}, "'x' has 4, 'target' has 5"),
        ({"x": np.ones((0, 2))}, "at least one"),
        ({"x": np.ones((4, 5))}, "the blob is 3×2"),
        ({"z": np.ones((4, 2))}, "no blob 'z'"),
    ],
)
def test_forward_all_rejects_invalid_samples(net, arrays, cause):
    with pytest.raises(caffe.CaffeLabError, match=cause):
        net.forward_all(**arrays)


def test_callbacks_run_before_and_after_each_layer():
    net, observed = build_linear_net([[2]], extra_layers=define_layer("act", "TanH", "y", "z")), []
    net.before_forward(lambda index: observed.append((index, net.blobs["y"].data.item())))
    net.after_forward(lambda index: observed.append((index, net.blobs["y"].data.item())))
    net.forward(x=3)
    assert observed == [(0, 0), (0, 0), (1, 0), (1, 6), (2, 6), (2, 6)]
    observed.clear()
    net.before_backward(observed.append)
    net.after_backward(lambda index: observed.append(~index))
    net.backward(z=1)
    assert observed == [2, ~2, 1, ~1, 0, ~0]


@given(st.integers(0, 10**6))
def test_callbacks_change_no_result(seed):
    reference, with_callbacks = (
        randomize_net(caffe.Net.from_text(generate_random_prototxt(seed, 5), dtype=float), seed) for _ in range(2)
    )
    with_callbacks.before_forward(id)
    with_callbacks.after_backward(id)
    for _ in range(2):
        results = [net.forward() for net in (reference, with_callbacks)]
        diffs = [net.backward(**results[0])["x"] for net in (reference, with_callbacks)]
        assert_close(*diffs, 1e-9)
    for name, blobs in reference.params.items():
        assert_close(with_callbacks.params[name][0].diff, blobs[0].diff, 1e-9)


def test_level_stages_and_weights_can_be_positional(tmp_path):
    extra = define_layer("act", "TanH", "y", "z", 'include { min_level: 2 stage: "a" }')
    (tmp_path / "net").write_text(build_linear_net([[1]], extra_layers=extra).to_text())
    build_linear_net([[7]]).save(tmp_path / "w")
    net = caffe.Net(tmp_path / "net", caffe.TEST, 2, ["a"], tmp_path / "w")
    assert (net.outputs, net.params["ip"][0].data) == (["z"], 7)


def test_force_backward_calls_a_layers_backward_even_with_zeros(register):
    class Counting(Square):
        def setup(self, bottom, top):
            super().setup(bottom, top)
            self.blobs.add_blob(1)

        def backward(self, top, propagate_down, bottom):
            self.blobs[0].diff[0] += 1

    register("Counting", Counting)
    net = caffe.Net.from_text(
        "force_backward: true " + define_inputs(x=(1,)) + define_layer("it", "Counting", "x", "y")
    )
    net.forward()
    net.backward()
    assert net.params["it"][0].diff == 1


def test_memory_data_takes_arrays():
    settings = "memory_data_param { batch_size: 2 channels: 1 height: 1 width: 1 }"
    net = caffe.Net.from_text(define_layer("in", "MemoryData", "", "x label", settings))
    net.set_input_arrays(np.arange(4, dtype="f").reshape(4, 1, 1, 1), np.arange(4, 8, dtype="f"))
    assert [net.forward()["label"].ravel().tolist() for _ in range(3)] == [[4, 5], [6, 7], [4, 5]]
    with pytest.raises(caffe.CaffeLabError, match="needs a MemoryData layer"):
        build_linear_net([[1]]).set_input_arrays([], [])


def test_caffe_pb2_messages_have_the_fork_fields_and_can_be_nested():
    text = define_layer("p", "Pooling", "x", "y", "pooling_param { kernel_size: 2 ceil_mode: false }")
    text += define_layer("q", "Permute", "y", "z", "permute_param { order: 1 }")
    net = text_format.Merge(define_inputs(x=(1, 2, 5, 5)) + text, caffe_pb2.NetParameter())
    net.layer.extend(caffe.to_proto(caffe.layers.Input(shape={"dim": [1]})).layer)
    net.layer[1].pooling_param.stride = 2
    solver = caffe_pb2.SolverParameter(net_param=net)
    assert caffe.Net.from_text(str(pickle.loads(pickle.dumps(solver)).net_param)).blobs["z"].shape == (2, 1, 2, 2)
    labels = text_format.Merge('item { name: "n" label: 3 display_name: "cat" }', caffe_pb2.LabelMap())
    assert (labels.item[0].label, labels.item[0].display_name) == (3, "cat")


def test_timer_and_parallel_training_functions(monkeypatch):
    monkeypatch.setattr("time.perf_counter", iter([1, 1.25]).__next__)
    timer = caffe.Timer()
    timer.start()
    timer.stop()
    assert (timer.ms, timer.ms) == (250, 250)
    monkeypatch.undo()
    assert (caffe.has_nccl(), caffe.solver_count(), caffe.solver_rank()) == (False, 1, 0)
    with pytest.raises(caffe.CaffeLabError, match="iter_size"):
        caffe.set_solver_count(2)


SCRIPT = """
import caffe, caffe.io, caffe.draw, caffe.proto.caffe_pb2 as pb
from caffe import layers as L, params as P
from caffe._caffe import Net, Blob
from caffe.pycaffe import SGDSolver
from caffe.coord_map import crop
from caffe.net_spec import layers, NetSpec
from caffe.layers import ReLU
from caffe.proto import caffe_pb2
import numpy as np

assert caffe.io is caffelab.io and pb is caffe_pb2 is caffelab.proto.caffe_pb2 and Net is caffelab.Net and L is layers
assert caffe.io.__name__ == caffe.io.__spec__.name == "caffelab.io"
try:
    import caffe.nothing
except ModuleNotFoundError as error:
    print(error)
caffe.set_device(0)
caffe.set_mode_cpu()
n = NetSpec()
n.data = L.Input(shape=dict(dim=[10, 3, 6, 6]))
n.conv = L.Convolution(n.data, num_output=3, kernel_size=1, weight_filler=dict(type="xavier"))
n.prob = L.Pooling(ReLU(n.conv, in_place=True), pool=P.Pooling.AVE, global_pooling=True)
open("deploy.prototxt", "w").write(str(n.to_proto()))
net = caffe.Net("deploy.prototxt", caffe.TEST)
net.params["conv"][0].data.flat = np.eye(3).flat
net.save("edited.caffemodel")
caffe.init_log()
caffe.log("100% ready")
net = caffe.Net("deploy.prototxt", "edited.caffemodel", caffe.TEST)
transformer = caffe.io.Transformer({"data": net.blobs["data"].data.shape})
transformer.set_transpose("data", (2, 0, 1))
transformer.set_channel_swap("data", (2, 1, 0))
transformer.set_raw_scale("data", 255)
transformer.set_mean("data", np.array([1, 2, 3]))
net.blobs["data"].reshape(2, 3, 6, 6)
net.blobs["data"].data[...] = transformer.preprocess("data", np.ones((6, 6, 3)) * [1, 0.2, 0])
print(net.forward()["prob"][1].ravel().round(3).tolist())
"""


def test_a_script_that_imports_caffe(tmp_path):
    code = "import caffelab; caffelab.install_as_caffe(); caffelab.install_as_caffe()" + SCRIPT
    process = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert process.stdout.splitlines() == ["No module named 'caffe.nothing'", "[0.0, 49.0, 252.0]"], process.stderr
    first, *rest = process.stderr.splitlines()
    assert first.startswith("I")
    assert first.endswith("] 100% ready")
    assert rest[-1].endswith("] Network initialization done.")
