"""An interrupt at any event_index leaves a net that gives correct values, and no half-written file."""

import gc
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from random import Random

import numpy as np
import pytest
from hypothesis import settings
from numpy.testing import assert_array_equal

import caffelab as caffe
from tests.support.datasets import create_solver_from_text, format_dense_layer
from tests.support.interrupting import is_unlocked, run_with_interrupt
from tests.support.nets import define_inputs, define_layer

FILLER = 'weight_filler { type: "xavier" }'
TEXT = (
    define_inputs(x=(2, 2, 4, 4))
    + define_layer("conv", "Convolution", "x", "a", f"convolution_param {{ num_output: 3 kernel_size: 3 {FILLER} }}")
    + define_layer("relu", "ReLU", "a", "a")
    + define_layer("tanh", "TanH", "a", "b")
    + define_layer("sum", "Eltwise", "a b", "c")
    + format_dense_layer("y", "c", 2)
)
X = np.random.default_rng(0).standard_normal((2, 2, 2, 4, 4)).astype(np.float32)


def create_net():
    caffe.set_random_seed(0)
    net = caffe.Net.from_text(TEXT)
    net.forward(x=X[0])
    return net


def compute_results(net):
    net.clear_param_diffs()
    arrays = [
        net.forward()["y"],
        net.backward(y=1)["x"],
        *(blob.diff for blobs in net.params.values() for blob in blobs),
    ]
    return np.concatenate([array.ravel() for array in arrays]).tolist()


# Each scenario yields the net and the function to interrupt, and then what must be the same as if there had been no
# interrupt. Where the work may or may not have happened, it is finished first.
def interrupt_passes(_):
    net = create_net()
    x, y, weights = net.blobs["x"].data, net.blobs["y"].data, net.params["conv"][0].data
    weights *= 2
    net.blobs["b"].data[...] = 5
    net.params["y"][1].data[...] = 3
    yield net, lambda: (net.forward(), net.backward(y=1), net.blobs["a"].diff, net.forward(start="tanh"))
    x[...] = X[1]
    yield compute_results(net), y.tolist(), weights.tolist()


def interrupt_reshape(_):
    net = create_net()
    yield net, lambda: (net.blobs["x"].reshape(1, 2, 4, 4), net.forward())
    net.blobs["x"].reshape(1, 2, 4, 4)
    net.blobs["x"].data[...] = X[1, :1]
    yield compute_results(net)


def interrupt_first_reshape(_):
    caffe.set_random_seed(0)
    net = caffe.Net.from_text(define_layer("x", "Input", "", "x") + TEXT.split("\n", 1)[1])
    net.blobs["x"].reshape(X[0].shape)
    yield net, net.reshape
    net.reshape()
    for blobs in net.params.values():
        blobs[0].data[...] = 0.1
    net.forward(x=X[0])
    yield compute_results(net), [len(users) for users in net.runtime.view.param_users if users]


def interrupt_edit(_):
    net = create_net()
    x, before = net.blobs["x"].data, net.to_text()
    yield net, lambda: net.edit("relu", negative_slope=0.5)
    assert len(net.history) == (net.to_text() != before)
    if not net.history:
        net.edit("relu", negative_slope=0.5)
    displayed = net.blobs["y"].data.tolist()
    x[...] = X[1]
    edited = compute_results(net)
    net.undo()
    yield displayed, edited, compute_results(net), net.to_text()


def interrupt_undo(_):
    net = create_net()
    net.edit("conv", num_output=2)
    edited = net.to_text()
    yield net, net.undo
    assert len(net.history) == (net.to_text() == edited)
    if net.history:
        net.undo()
    undone = compute_results(net)
    net.redo()
    yield undone, compute_results(net), net.history


def interrupt_stepper(_):
    stepper = caffe.Stepper(net := create_net())
    yield net, lambda: (stepper.go_to(3), stepper.go_to(8), stepper.undo())
    stepper.go_to(2 * stepper.layer_count)
    yield net.blobs["x"].diff.tolist(), net.params["conv"][0].diff.tolist()


def interrupt_load(directory):
    net, other = create_net(), caffe.Net.from_text(TEXT)
    other.save(directory / "other")
    other.forward(x=X[0])
    mirror, candidates = net.params["conv"][0].data, [compute_results(net), compute_results(other)]
    yield net, lambda: net.copy_from(directory / "other")
    assert compute_results(net) in candidates
    yield np.array_equal(mirror, net.runtime.view.params[0])


def interrupt_save(directory):
    pytest.importorskip("h5py")
    net, paths = create_net(), [directory / "weights", directory / "weights.h5"]
    for path in paths:
        path.write_bytes(b"old")
    yield net, lambda: (net.save(paths[0]), net.save_hdf5(paths[1]))
    for path in paths:
        if path.read_bytes() != b"old":
            assert_array_equal(caffe.Net.from_text(TEXT, weights=path).params["y"][0].data, net.params["y"][0].data)
    net.save_hdf5(paths[1])
    yield sorted(os.listdir(directory)), compute_results(net)


def interrupt_training(directory):
    source = 'dummy_data_param { shape { dim: [4, 3] } shape { dim: [4, 2] } data_filler { type: "gaussian" } }'
    text = define_layer("x", "DummyData", "", "x t", source) + define_layer("norm", "BatchNorm", "x", "n")
    text += (
        define_layer("drop", "Dropout", "n", "n")
        + format_dense_layer("y", "n", 2)
        + define_layer("loss", "EuclideanLoss", "y t", "loss")
    )
    solver = create_solver_from_text(directory, text, "momentum: 0.9 random_seed: 1 test_iter: 1 test_interval: 1")
    mirror = solver.test_nets[0].params["y"][0].data
    yield solver.net, lambda: solver.step(2)
    solver.step(3 - solver.iter)
    yield [blob.data.tolist() for blobs in solver.net.params.values() for blob in blobs], mirror.tolist()


SCENARIOS = [
    interrupt_passes,
    interrupt_reshape,
    interrupt_first_reshape,
    interrupt_edit,
    interrupt_undo,
    interrupt_stepper,
    interrupt_load,
    interrupt_save,
    interrupt_training,
]


def run_scenario(scenario, directory, event_index):
    net, function = next(steps := scenario(directory))
    interrupt = run_with_interrupt(function, event_index)
    assert is_unlocked(net.runtime.lock)
    assert gc.isenabled()
    return interrupt, next(steps)


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_an_interrupt_anywhere_leaves_a_net_that_gives_correct_values(scenario, tmp_path):
    run_scenario(scenario, tmp_path, 0)  # Kernels are compiled, and modules loaded.
    event_count, expected = run_scenario(scenario, tmp_path, 0)
    for event_index in Random(0).sample(range(1, event_count), min(event_count - 1, settings().max_examples // 2)):
        assert run_scenario(scenario, tmp_path, event_index)[1] == expected, event_index


def test_a_second_interrupt_escapes_user_code_that_hangs(register):
    class Hanging(caffe.Layer):
        interrupt_count = 0

        def reshape(self, bottom, top):
            top[0].reshape(*bottom[0].shape)
            while bottom[0].num == 3:
                Hanging.interrupt_count += 1
                signal.raise_signal(signal.SIGINT)

        def forward(self, bottom, top):
            top[0].data[...] = bottom[0].data

    register("Hanging", Hanging)
    net = caffe.Net.from_text(define_inputs(x=(2, 1)) + define_layer("it", "Hanging", "x", "y"))
    assert isinstance(run_with_interrupt(lambda: net.edit(batch=3), 0), KeyboardInterrupt)
    assert Hanging.interrupt_count <= 2
    assert net.forward(x=7)["y"].tolist() == [[7], [7]]


DOWNLOAD_SCRIPT = """
import signal
from caffelab.zoo.hub import fetch_file
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    fetch_file("some/net", "model.safetensors")
except KeyboardInterrupt:
    print("interrupted")
print(fetch_file("some/net", "model.safetensors").read_bytes() == bytes(range(256)) * 4096)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="one process cannot send Ctrl-C to another")
def test_an_interrupted_download_leaves_no_broken_file_in_the_cache(tmp_path):
    content, requests = bytes(range(256)) * 4096, []

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self, start=0):
            self.send_response(206 if start else 200)
            for name, value in {
                "ETag": '"1"',
                "X-Repo-Commit": "0" * 40,
                "Content-Length": len(content) - start,
            }.items():
                self.send_header(name, str(value))
            self.end_headers()

        def do_GET(self):
            if "/resolve/" not in self.path:
                self.send_error(404)
                return
            self.do_HEAD(start := int(self.headers.get("Range", "bytes=0-")[6:-1]))
            requests.append(self.path)
            if len(requests) == 1:
                self.wfile.write(content[:500_000])
                process.send_signal(signal.SIGINT)
                with suppress(ConnectionError):
                    self.rfile.read(1)  # until the client disconnects
            else:
                self.wfile.write(content[start:])

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        environment |= {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "no_proxy": "127.0.0.1"}
        environment |= {"HF_HOME": str(tmp_path), "CAFFELAB_HOME": str(tmp_path)}
        process = subprocess.Popen(
            [sys.executable, "-c", DOWNLOAD_SCRIPT], env=environment, stdout=subprocess.PIPE, text=True
        )
        output, _ = process.communicate(timeout=120)
        server.shutdown()
    assert output.split() == ["interrupted", "True"]


def test_an_interrupt_while_a_lock_is_taken_leaves_it_free():
    lock = create_net().runtime.lock

    def hold_lock():
        with lock:
            pass

    for event_index in range(1, run_with_interrupt(hold_lock, 0) + 1):
        assert isinstance(run_with_interrupt(hold_lock, event_index), KeyboardInterrupt)
        assert is_unlocked(lock), event_index
