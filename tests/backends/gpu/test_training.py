"""Training on a GPU: the weights stay there, equal the CPU's, and are open to every tool."""

import numpy as np
import pytest

import caffelab as caffe
from caffelab.backends.device import CPU, get_gpu
from caffelab.backends.elementwise import ElementwiseCall
from tests.support.devices import use_fake_gpu
from tests.support.fake_cupy import hardware
from tests.support.nets import assert_close, define_inputs, define_layer, randomize_net

X = np.random.default_rng(1).standard_normal((8, 3, 6, 6)).astype(np.float32)
LABELS = np.arange(8) % 3
SCALE = define_layer("scale", "Scale", "n", "n", "scale_param { bias_term: true }")
NORMALISATIONS = {
    "BatchNorm": define_layer("norm", "BatchNorm", "a", "n") + SCALE,
    "frozen": define_layer("norm", "BatchNorm", "a", "n", "batch_norm_param { use_global_stats: true }") + SCALE,
    "NVCaffe": define_layer("norm", "BatchNorm", "a", "n", "batch_norm_param { scale_bias: true }"),
    "PSPNet": define_layer("norm", "BN", "a", "n", "bn_param { momentum: 0.5 }"),
    "SegNet": define_layer("norm", "BN", "a", "n", "bn_param { bn_mode: LEARN }"),
    "SegNet inference": define_layer("norm", "BN", "a", "n", "bn_param { bn_mode: INFERENCE }"),
}
FILTERS = "bias_term: false kernel_size: 3"


def build_net(device, normalisation="BatchNorm", **options):
    text = (
        define_inputs(x=(4, 3, 6, 6))
        + define_layer("a", "Convolution", "x", "a", f"convolution_param {{ num_output: 6 pad: 1 {FILTERS} }}")
        + NORMALISATIONS[normalisation]
        + define_layer("prelu", "PReLU", "n", "n")
        + define_layer("b", "Convolution", "n", "b", f"convolution_param {{ num_output: 6 group: 6 {FILTERS} }}")
        + define_layer(
            "c", "Convolution", "b", "c", f"convolution_param {{ num_output: 70 stride: 2 pad: 1 {FILTERS} }}"
        )
        + define_layer(
            "y", "InnerProduct", "c", "y", "param { lr_mult: 2 decay_mult: 0 } inner_product_param { num_output: 3 }"
        )
    )
    return randomize_net(caffe.Net.from_text(text, device=device, **options), 0)


def train_net(net, step_count=3, **settings):
    settings = {"type": "SGD", "base_lr": 0.01, "weight_decay": 0.01} | settings
    solver = caffe.ArraySolver(net, X, LABELS, batch_size=4, shuffle=False, **settings)
    solver.step(step_count)
    return solver


def assert_same_parameters(actual, expected, tolerance=2e-4):
    for name, blobs in expected.params.items():
        for actual_blob, expected_blob in zip(actual.params[name], blobs, strict=True):
            assert_close(actual_blob.data, expected_blob.data, tolerance)


@pytest.mark.parametrize(
    "settings",
    [
        *({"type": name} for name in ("SGD", "Nesterov")),
        *({"type": name, "delta": 1e-3} for name in ("AdaGrad", "RMSProp", "AdaDelta", "Adam")),
        {"regularization_type": "L1"},
        {"clip_gradients": 0.1, "iter_size": 2},
        {"larc": True, "larc_policy": "scale", "larc_eta": 1.0},
    ],
    ids=str,
)
def test_each_update_rule_gives_the_weights_and_norms_of_the_cpu(cupy, settings):
    expected, actual = (train_net(build_net(device), **settings) for device in ("cpu", "gpu"))
    assert_same_parameters(actual.net, expected.net)
    np.testing.assert_allclose(*([sizes for _, sizes in each.step_norms] for each in (actual, expected)), 1e-3, 1e-6)
    assert not np.allclose(actual.net.params["a"][0].data, build_net("cpu").params["a"][0].data)


@pytest.mark.parametrize("normalisation", NORMALISATIONS)
def test_running_statistics_and_predictions_equal_those_of_the_reference_engine(cupy, normalisation):
    nets = build_net("gpu", normalisation), build_net("cpu", normalisation, engine="plain")
    for net in nets:
        train_net(net)
    assert_same_parameters(*nets)
    assert_close(*(net.forward(x=X[:4])["y"] for net in nets))
    assert_close(*(net.peek("norm") for net in nets))


def test_float64_training(cupy):
    solvers = [train_net(build_net(device, dtype=np.float64), type="Adam") for device in ("gpu", "cpu")]
    assert_same_parameters(*(solver.net for solver in solvers), tolerance=1e-9)


@pytest.mark.parametrize("engine", ["tuned", "plain"])
def test_a_step_copies_only_its_batch_and_a_few_numbers(engine):
    with use_fake_gpu():
        solver = train_net(build_net("gpu", engine=engine))
        hardware.counts.clear()
        solver.step()
        assert hardware.counts["up"] == X[:4].nbytes + 4 * 4
        assert hardware.counts["down"] < 400 < solver.net.params["y"][0].count


def test_training_moves_between_devices_and_through_a_snapshot(cupy, tmp_path):
    settings = {"type": "Adam", "delta": 1e-3, "random_seed": 0, "snapshot_prefix": str(tmp_path / "run")}
    results = []
    for device in ("gpu", "cpu"):
        solver = train_net(build_net(device), 2, **settings)
        for solver.net.device in ("cpu", device):
            solver.step()
        resumed = train_net(build_net(device), 0, **settings)
        resumed.restore(solver.snapshot())
        resumed.step(2)
        results.append(resumed.net)
    assert_same_parameters(*results)


def test_a_diverging_step_leaves_the_weights(cupy):
    solver, expected = train_net(build_net("gpu")), train_net(build_net("cpu"))
    solver.param.base_lr, solver.param.weight_decay = 1e29, 1e29
    with pytest.raises(caffe.CaffeLabError, match="the update is not finite"):
        solver.step()
    assert_same_parameters(solver.net, expected.net)


def test_weights_on_the_gpu_are_saved_edited_and_inspected(cupy, tmp_path):
    actual, expected = nets = build_net("gpu"), build_net("cpu")
    for net in nets:
        train_net(net)
        net.forward(x=X[:4])
    actual.save(tmp_path / "weights.caffemodel")
    actual.save_model(tmp_path / "model.prototxt", tmp_path / "model.caffemodel")
    for name in ("weights", "model"):
        reopened = caffe.Net(tmp_path / "model.prototxt", tmp_path / f"{name}.caffemodel", caffe.TEST)
        assert_same_parameters(reopened, expected)
    assert caffe.check_gradient(actual, "c").ok
    assert caffe.compare(actual, "c", "cpu", "gpu").ok
    assert str(caffe.health(actual)) == str(caffe.health(expected))
    assert_close(*(caffe.grad_cam(net) for net in nets), 1e-3)
    np.testing.assert_array_equal(*(caffe.receptive_field(net, "c", (0, 0)) for net in nets))
    for view in (caffe.Lab(actual), caffe.ConvExplorer(actual, "c")):
        view.close()
    for net in nets:
        net.edit("c", kernel_size=5, pad=2)
        net.set_weights("y", 0.5, at=0)
    assert_same_parameters(actual, expected)
    for net in nets:
        net.undo()
        net.undo()
        net.params["a"][0].data[0] = 1
    assert_close(*(net.forward()["y"] for net in nets))


def blend(x, y, factor, offset):
    return [x * factor + y, np.where(y != 0, offset, np.sqrt(x * x + 1))]


@pytest.mark.parametrize("shape", [(), (0, 3), (5000,), (3, 1, 70, 11), (2, 3, 2, 2, 5)])
def test_elementwise_calls_on_strided_arrays_equal_numpy(cupy, shape):
    x, y = np.random.default_rng(0).integers(-2, 3, (2, *shape)).astype(np.float32)[:, ...]
    x, y, factor = np.asarray(x), np.asarray(y).T.copy(), np.float32([3])
    results = []
    for device in (CPU, get_gpu(0)):
        arrays = [device.to_device(x).T, device.to_device(y), device.to_device(factor).reshape(())]
        outputs = device.map_elementwise([ElementwiseCall(blend, arrays, [offset]) for offset in (7.0, 8.0)])
        results.append([[CPU.to_device(output) for output in each] for each in outputs])
    np.testing.assert_allclose(*results, rtol=1e-6)
