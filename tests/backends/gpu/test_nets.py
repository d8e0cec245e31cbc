"""Nets on a GPU: what is copied and when, users' layers, the tools, and the errors."""

import sys

import numpy as np
import pytest
from hypothesis import settings
from hypothesis.stateful import run_state_machine_as_test

import caffelab as caffe
from caffelab import cli
from caffelab.backends.device import get_gpu
from tests.support import fake_cupy
from tests.support.devices import use_fake_gpu
from tests.support.engine_comparison import TunedAgainstPlain
from tests.support.fake_cupy import hardware
from tests.support.nets import assert_close, define_inputs, define_layer, randomize_net

CONV = "convolution_param { num_output: 8 kernel_size: 3 pad: 1 }"
TEXT = (
    define_inputs(x=(4, 4, 8, 8))
    + define_layer("a", "Convolution", "x", "a", CONV)
    + define_layer("relu", "ReLU", "a", "a")
    + define_layer("b", "Convolution", "a", "b", CONV)
    + define_layer("pool", "Pooling", "b", "pool", "pooling_param { kernel_size: 2 stride: 2 }")
    + define_layer("y", "InnerProduct", "pool", "y", "inner_product_param { num_output: 3 }")
)
X = np.random.default_rng(1).standard_normal((4, 4, 8, 8)).astype(np.float32)
SQUARE = """extern "C" __global__ void square(const float* x, float* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = x[i] * x[i];
}"""


def build_cpu_and_gpu_nets(text=TEXT):
    return [randomize_net(caffe.Net.from_text(text, device=device), 0) for device in ("cpu", "gpu")]


@pytest.fixture
def counts():
    """What the fake CuPy has been asked to do. It serves here even if there is a real GPU."""
    with use_fake_gpu():
        yield hardware.counts


def test_a_pass_copies_only_its_input_and_its_result_and_is_one_graph(counts):
    _, net = build_cpu_and_gpu_nets()
    for _ in range(3):
        net.forward(x=X)
    counts.clear()
    y = net.forward(x=X + 1)["y"]
    assert (counts["up"], counts["down"]) == (X.nbytes, y.nbytes)
    assert (counts["replays"], counts["launches"], counts["captures"]) == (1, 0, 0)


def test_a_blob_is_downloaded_once_and_a_view_fetches_one_sample(counts):
    _, net = build_cpu_and_gpu_nets()
    net.forward(x=X)
    view = caffe.BlobView(net, "a")
    net.forward(x=X + 1)
    counts.clear()
    view.refresh()
    assert 0 < counts["down"] < net.blobs["a"].count * 4
    counts.clear()
    assert net.blobs["b"].data.sum() == net.blobs["b"].data.sum()
    assert (counts["up"], counts["down"]) == (0, net.blobs["b"].count * 4)


def test_new_weights_are_uploaded_alone_and_an_edit_is_captured_again(counts):
    on_cpu, on_gpu = build_cpu_and_gpu_nets()
    for _ in range(3):
        on_gpu.forward(x=X)
    counts.clear()
    for net in (on_cpu, on_gpu):
        net.params["b"][1].data[...] = 2
    assert_close(on_gpu.forward()["y"], on_cpu.forward(x=X)["y"])
    assert counts["up"] < 100
    assert counts["captures"] == 0
    for net in (on_cpu, on_gpu):
        net.edit("b", dilation=2, pad=2)
    for _ in range(3):
        assert_close(on_gpu.forward()["y"], on_cpu.forward()["y"])
    assert counts["captures"] == 1


def test_writes_count_on_either_side_and_held_arrays_follow(cupy):
    on_cpu, on_gpu = build_cpu_and_gpu_nets()
    x, host_x, y = on_gpu.blobs["x"].gpu_data, on_gpu.blobs["x"].data, on_gpu.blobs["y"].gpu_data
    assert isinstance(x, cupy.ndarray)
    assert isinstance(host_x, np.ndarray)
    x[:2], host_x[2:] = cupy.asarray(X[:2]), X[2:]
    on_gpu.params["y"][1].gpu_data[...] = on_cpu.params["y"][1].data[...] = 5
    on_gpu.forward()
    assert_close(y.get(), on_cpu.forward(x=X)["y"])
    on_gpu.blobs["y"].gpu_diff[...] = 1
    on_gpu.backward()
    assert_close(on_gpu.blobs["x"].gpu_diff.get(), on_cpu.backward(y=1)["x"])
    with pytest.raises(caffe.CaffeLabError, match="on the CPU"):
        _ = on_cpu.blobs["x"].gpu_data


def test_nothing_goes_stale(cupy):
    caffe.set_mode_gpu()
    quick_settings = settings(max_examples=settings().max_examples // 6, stateful_step_count=20)
    run_state_machine_as_test(TunedAgainstPlain, settings=quick_settings)


def test_the_mode_moves_nets_that_chose_no_device_even_between_forward_and_backward(cupy):
    pinned, _ = build_cpu_and_gpu_nets()
    unpinned = randomize_net(caffe.Net.from_text(TEXT), 0)
    caffe.set_mode_gpu()
    assert (pinned.device, unpinned.device) == ("cpu", "gpu:0")
    assert_close(unpinned.forward()["y"], pinned.forward()["y"])
    caffe.set_mode_cpu()
    assert_close(unpinned.backward(y=1)["x"], pinned.backward(y=1)["x"])


class Square(caffe.Layer):
    def reshape(self, bottom, top):
        top[0].reshape(*bottom[0].shape)

    def forward(self, bottom, top):
        top[0].data[...] = np.square(bottom[0].data)

    def backward(self, top, propagate_down, bottom):
        bottom[0].diff[...] = 2 * bottom[0].data * top[0].diff


SQUARED = TEXT.replace('"ReLU"', '"Square"')


def test_a_numpy_layer_runs_in_a_gpu_net_and_the_profile_shows_its_copies(cupy, register):
    register("Square", Square)
    on_cpu, on_gpu = build_cpu_and_gpu_nets(SQUARED)
    assert_close(on_gpu.forward()["y"], on_cpu.forward()["y"])
    assert_close(on_gpu.backward(y=1)["x"], on_cpu.backward(y=1)["x"])
    copied = {cost.name: cost.copied_bytes for cost in caffe.profile(on_gpu, 1).layers if cost.copied_bytes}
    assert copied == {"relu": 2 * 4 * on_gpu.blobs["a"].count}


def define_layer_with_kernel(cupy, source):
    class CudaSquare(Square):
        def forward_gpu(self, bottom, top):
            count = bottom[0].count
            arguments = (bottom[0].gpu_data, top[0].gpu_data, np.int32(count))
            cupy.RawKernel(source, "square")((-(-count // 64),), (64,), arguments)

    return CudaSquare


@pytest.mark.parametrize(
    ("source", "is_correct"), [(SQUARE, True), (SQUARE.replace("x[i] * x[i]", "x[i] + x[i]"), False)]
)
def test_a_users_kernel_is_compared_with_the_cpu_in_one_line(cupy, register, source, is_correct):
    register("Square", define_layer_with_kernel(cupy, source))
    assert caffe.compare(build_cpu_and_gpu_nets(SQUARED)[1], "relu", "cpu", "gpu").ok is is_correct


def test_a_kernel_that_does_not_compile_shows_the_compilers_message(cupy, register):
    register("Square", define_layer_with_kernel(cupy, SQUARE.replace("y[i]", "misspelt[i]")))
    on_cpu, net = build_cpu_and_gpu_nets(SQUARED)
    with pytest.raises(caffe.CaffeLabError, match=r"'relu'.*does not compile(.|\n)*misspelt"):
        net.forward()
    net.device = "cpu"
    assert_close(net.forward()["y"], on_cpu.forward()["y"])


def test_stepping_checking_and_attribution(cupy):
    on_cpu, on_gpu = build_cpu_and_gpu_nets()
    for net in (on_cpu, on_gpu):
        stepper = caffe.Stepper(net)
        for _ in range(stepper.layer_count):
            stepper.forward()
        for _ in range(stepper.layer_count):
            stepper.backward()
        stepper.undo()
    assert_close(on_gpu.blobs["x"].diff, on_cpu.blobs["x"].diff)
    assert on_gpu.blobs["x"].diff.any()
    assert caffe.check_gradient(on_gpu, "y").ok
    for method in (caffe.grad_cam, caffe.input_gradient, caffe.guided_backprop):
        assert_close(method(on_gpu), method(on_cpu))


def test_the_commands_take_a_gpu(counts, tmp_path, capsys):
    (tmp_path / "net").write_text(TEXT)
    cli.main(["device_query", "-gpu", "1"])
    assert "Fake GPU" in capsys.readouterr().out
    counts.clear()
    cli.main(["time", "-model", str(tmp_path / "net"), "-gpu", "1", "-iterations", "1"])
    assert counts["launches"]


def assert_refused(cause, name="gpu"):
    caffe.set_mode_cpu()
    net = randomize_net(caffe.Net.from_text(TEXT), 0)
    before = net.forward()["y"]
    attempts = [lambda: setattr(net, "device", name), lambda: caffe.Net.from_text(TEXT, device=name)]
    for attempt in [*attempts, caffe.set_mode_gpu if name == "gpu" else lambda: caffe.set_device(int(name[4:]))]:
        with pytest.raises(caffe.CaffeLabError, match=cause):
            attempt()
    assert net.device == "cpu"
    np.testing.assert_array_equal(net.forward()["y"], before)


def test_without_cupy():
    with fake_cupy.install(None):
        assert_refused("needs CuPy.*pip install")


def test_without_a_driver(counts, monkeypatch):
    def count():
        raise hardware.CUDARuntimeError("cudaErrorInsufficientDriver")

    monkeypatch.setattr(sys.modules["cupy"].cuda.runtime, "getDeviceCount", count)
    caffe.backends.device.get_gpu.cache_clear()
    assert_refused("InsufficientDriver.*nvidia-smi")


def test_with_a_wrong_index(counts):
    assert_refused("no GPU 7: this machine has 2", "gpu:7")


def test_with_too_little_memory(counts, monkeypatch):
    on_cpu, net = build_cpu_and_gpu_nets()
    monkeypatch.setattr(hardware.machine, "capacity", hardware.Memory.used + 10_000)
    with pytest.raises(caffe.CaffeLabError, match=r'too little memory.*net\.device = "cpu"'):
        net.forward()
    net.device = "cpu"
    assert_close(net.forward()["y"], on_cpu.forward()["y"])


def test_cuda_tensors_pass_through_dlpack_with_no_host_copy(cupy):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("it needs a real GPU")
    on_cpu, on_gpu = build_cpu_and_gpu_nets()
    on_gpu.forward()
    tensor, copied_before = torch.tensor(X, device="cuda", requires_grad=True), get_gpu(0).transferred_bytes
    y = on_gpu.forward(x=tensor)["y"]
    on_gpu.blobs["y"].gpu_diff = torch.ones(4, 3, device="cuda")
    assert get_gpu(0).transferred_bytes - copied_before == y.nbytes
    assert_close(y, on_cpu.forward(x=tensor)["y"])
    on_gpu.backward()
    assert_close(torch.from_dlpack(on_gpu.blobs["x"].gpu_diff).cpu().numpy(), on_cpu.backward(y=1)["x"])
