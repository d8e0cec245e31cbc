"""Solvers, against PyTorch and analytic results."""

import logging
import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import caffelab as caffe
from caffelab.proto import caffe_pb2
from caffelab.training.curves import Curve
from caffelab.training.rules import RULES
from tests.support.datasets import (
    create_pixels,
    create_solver_from_text,
    format_data_layer,
    format_dense_layer,
    get_flat_weights,
    serialize_datums,
    write_database,
)
from tests.support.nets import define_inputs, define_layer

RANDOM = np.random.default_rng(0)
X, Y = RANDOM.standard_normal((6, 4)).astype(np.float32), RANDOM.integers(3, size=6)
LOSS = define_layer("loss", "SoftmaxWithLoss", "ip label", "loss")
CLASSIFIER = define_inputs(data=X.shape, label=Y.shape) + format_dense_layer("ip", "data", 3) + LOSS
# The loss is the sum of w times x, so the gradient is x.
LINEAR = define_inputs(x=(1, 2)) + define_layer(
    "w", "InnerProduct", "x", "y", "loss_weight: 1 inner_product_param { num_output: 1 bias_term: false }"
)


def write_batch(solver):
    for net in (solver.net, *solver.test_nets):
        net.blobs["data"].data[...], net.blobs["label"].data[...] = X, Y
    return solver


def create_linear_solver(directory, settings="", text=LINEAR, **fields):
    solver = create_solver_from_text(directory, text, settings, **fields)
    solver.net.blobs["x"].data[...], solver.net.params["w"][0].data[...] = [3, 4], [1, -2]
    return solver


@pytest.mark.parametrize(
    ("settings", "name", "options"),
    [
        ("momentum: 0.9", "SGD", {"momentum": 0.9}),
        ("solver_type: NESTEROV momentum: 0.8", "SGD", {"momentum": 0.8, "nesterov": True}),
        ('type: "AdaGrad"', "Adagrad", {"eps": 1e-8}),
        ('type: "RMSProp" rms_decay: 0.9', "RMSprop", {"alpha": 0.9}),
        ('type: "AdaDelta" momentum: 0.9 delta: 1e-3', "Adadelta", {"rho": 0.9, "eps": 1e-3}),
        ('type: "Adam" momentum: 0.8 momentum2: 0.9', "Adam", {"betas": (0.8, 0.9)}),
    ],
)
def test_each_rule_matches_pytorch(tmp_path, settings, name, options):
    torch = pytest.importorskip("torch")
    solver = write_batch(create_solver_from_text(tmp_path, CLASSIFIER, settings, weight_decay=0.05))
    w, b = (torch.tensor(blob.data, requires_grad=True) for blob in solver.net.params["ip"])
    optimizer = getattr(torch.optim, name)([w, b], lr=0.1, weight_decay=0.05, **options)
    for _ in range(8):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(torch.tensor(X) @ w.T + b, torch.tensor(Y)).backward()
        optimizer.step()
    solver.step(8)
    np.testing.assert_allclose(get_flat_weights(solver.net), torch.cat([w.ravel(), b]).detach(), atol=2e-5)
    assert type(solver).__name__ == f"{solver.param.type}Solver"


@pytest.mark.parametrize("solver_type", ["SGD", "Adam"])
def test_the_rules_run_on_whole_arrays_too(tmp_path, solver_type):
    solver, zeros = create_linear_solver(tmp_path, type=solver_type), np.zeros(2)
    solver.step()
    rate = 0.1 * math.sqrt(0.001) if solver_type == "Adam" else 0.1
    update, _, _ = RULES[solver_type].function(np.array([3.0, 4.0]), zeros, zeros, rate, 0, 0.999, 1e-8)
    np.testing.assert_allclose(get_flat_weights(solver.net), [1, -2] - update, rtol=1e-4)


@pytest.mark.parametrize(
    ("settings", "spec", "update"),
    [
        ("", "", [0.3, 0.4]),
        ("weight_decay: 0.5", "lr_mult: 2 decay_mult: 4", [0.2 * (3 + 2), 0.2 * (4 - 4)]),
        ('weight_decay: 0.5 regularization_type: "L1"', "", [0.35, 0.35]),
        ("weight_decay: 0.5", "lr_mult: 0", [0, 0]),
        ("clip_gradients: 1", "", [0.06, 0.08]),
        ("clip_gradients: 5 iter_size: 2", "", [0.15, 0.2]),  # The sum is clipped, and then halved.
        ("larc: true larc_eta: 0.5", "lr_mult: 9", np.array([0.3, 0.4]) * 0.5 * math.sqrt(5) / 5),
        ('larc: true larc_eta: 0.1 larc_policy: "clip"', "", np.array([3, 4]) * 0.1 * math.sqrt(5) / 5),
    ],
)
def test_one_update_is_applied_and_stored_in_the_diff(tmp_path, settings, spec, update):
    solver = create_linear_solver(tmp_path, settings, LINEAR.replace("loss_weight", f"param {{ {spec} }} loss_weight"))
    mirror = solver.net.params["w"][0].data
    solver.step(1)
    np.testing.assert_allclose(mirror[0], np.subtract([1, -2], update), atol=1e-6)
    np.testing.assert_allclose(solver.net.params["w"][0].diff[0], update, atol=1e-6)


@pytest.mark.parametrize(
    ("settings", "rates"),
    [
        ('lr_policy: "step" gamma: 0.5 stepsize: 2', [1, 1, 0.5, 0.5, 0.25]),
        ('lr_policy: "multistep" gamma: 0.5 stepvalue: [1, 1, 4]', [1, 0.5, 0.25, 0.25, 0.125]),
        ('lr_policy: "exp" gamma: 0.5', [1, 0.5, 0.25]),
        ('lr_policy: "inv" gamma: 1 power: 2', [1, 1 / 4, 1 / 9]),
        ('lr_policy: "poly" power: 2 max_iter: 2', [1, 0.25, 0, 0]),
        ('lr_policy: "sigmoid" gamma: -1 stepsize: 1', [1 / (1 + math.exp(-1)), 0.5, 1 / (1 + math.e)]),
        ("rampup_interval: 2 rampup_lr: 0.2", [0.2, 0.4, 1]),
        ("warmup_iter: 2 warmup_start_lr: 0.2", [0.2, 0.6, 1]),
    ],
)
def test_policies(tmp_path, settings, rates):
    solver = create_linear_solver(tmp_path, settings, base_lr=1)
    solver.step(len(rates))
    np.testing.assert_allclose(solver.curves["learning rate"].values, rates, rtol=1e-6)
    assert get_flat_weights(solver.net)[0] == pytest.approx(1 - 3 * sum(rates), rel=1e-5)


def test_the_policy_continues_from_an_assigned_rate(tmp_path):
    solver = create_linear_solver(tmp_path, 'lr_policy: "step" gamma: 0.5 stepsize: 2')
    solver.step(3)
    solver.learning_rate = 0.8
    solver.step(2)
    assert solver.curves["learning rate"].values[3:] == pytest.approx([0.8, 0.4])
    for invalid_rate in (-1, math.nan, "1"):
        with pytest.raises(caffe.CaffeLabError, match="learning rate must be"):
            solver.learning_rate = invalid_rate
    solver.param.type = "Adam"
    with pytest.raises(caffe.CaffeLabError, match="keeps its type"):
        solver.step()


def test_a_shared_parameter_is_updated_once_with_the_sum(tmp_path):
    def define_shared_layers(lr_mult_field):
        text = LINEAR.replace("loss_weight", 'param { name: "p" lr_mult: 2 } loss_weight')
        return text + text.splitlines()[1].replace('"w"', '"v"').replace('"y"', '"z"').replace(
            "lr_mult: 2", lr_mult_field
        )

    solver = create_linear_solver(tmp_path, text=define_shared_layers(""))
    solver.step()
    np.testing.assert_allclose(solver.net.params["v"][0].data[0], [1 - 1.2, -2 - 1.6], rtol=1e-6)
    with pytest.raises(caffe.CaffeLabError, match=r"layer 'v'.*`lr_mult` 3, but an earlier layer gives it 2"):
        create_linear_solver(tmp_path, text=define_shared_layers("lr_mult: 3"))


def test_callbacks_apply_update_and_the_mean_loss(tmp_path):
    solver, observed = create_linear_solver(tmp_path, "average_loss: 2 iter_size: 2"), []
    diff = solver.net.params["w"][0].diff

    def halve_gradient():
        observed.append(diff.tolist())
        diff[...] /= 2

    solver.add_callback(lambda: observed.append(solver.iter), halve_gradient)
    solver.step(3)
    assert observed == [0, [[6, 8]], 1, [[6, 8]], 2, [[6, 8]]]
    assert solver.curves["train loss"].values == pytest.approx([-5, -6.25, -7.5])
    assert solver.loss == pytest.approx(-6.875)
    before, diff[...] = get_flat_weights(solver.net), 2
    solver.apply_update()
    assert (solver.iter, get_flat_weights(solver.net)) == (4, pytest.approx(before - 0.1))
    solver.add_callback(lambda: None, solver.stop)
    solver.step(50)
    assert solver.iter == 5


def test_test_nets_by_state_share_the_weights_and_outlive_the_solver(tmp_path):
    rules = {"a": 'stage: "a"', "b": "min_level: 2", "c": "phase: TEST"}
    text = CLASSIFIER + "".join(
        define_layer(n, "Accuracy", "ip label", n, f"include {{ {rule} }}") for n, rule in rules.items()
    )
    (tmp_path / "other.prototxt").write_text(CLASSIFIER)
    states = 'train_state { level: 2 } test_state {} test_state { stage: "a" } test_state { level: 3 }'
    solver = write_batch(
        create_solver_from_text(
            tmp_path, text, f'test_net: "other.prototxt" test_iter: [1, 2, 1] test_interval: 5 {states}'
        )
    )
    nets = [solver.net, *solver.test_nets]
    assert [net.outputs for net in nets] == [["b", "loss"], ["loss"], ["a", "c", "loss"], ["b", "c", "loss"]]
    solver.step(11)
    assert solver.curves["test1 a"].iterations.tolist() == [0, 5, 10]
    assert solver.test(2)["loss"] == pytest.approx(solver.net.forward()["loss"])
    del solver
    assert all(np.array_equal(get_flat_weights(net), get_flat_weights(nets[0])) for net in nets)


def test_a_test_net_adopts_edits_of_the_training_net(tmp_path):
    path = write_database(tmp_path / "db", serialize_datums(create_pixels(4, 1, 2, 2), [0, 1, 2, 0]))
    text = (
        format_data_layer(path, 4, "scale: 0.01")
        + format_dense_layer("h", "data", 5)
        + define_layer("act", "ReLU", "h", "h")
    )
    solver = create_solver_from_text(
        tmp_path, text + format_dense_layer("ip", "h", 3) + LOSS, "test_iter: 1 test_interval: 2 momentum: 0.9"
    )
    solver.step(2)
    solver.net.edit("h", num_output=7)
    solver.net.edit("act", negative_slope=0.5)
    solver.step(3)
    assert solver.test()["loss"] == pytest.approx(solver.net.forward()["loss"])
    assert solver.test_nets[0].params["h"][0].shape == (7, 4)


def test_a_seed_reproduces_a_run_from_a_solver_message(tmp_path):
    def train_with_seed(seed):
        param = caffe_pb2.SolverParameter(base_lr=0.1, lr_policy="fixed", random_seed=seed)
        param.net_param.MergeFromString(caffe.Net.from_text(CLASSIFIER).graph.definition.net.SerializeToString())
        solver = write_batch(caffe.SGDSolver(param))
        solver.step(2)
        return get_flat_weights(solver.net).tolist()

    assert train_with_seed(1) == train_with_seed(1) != train_with_seed(2)


def test_initial_weights_are_loaded(tmp_path):
    source = caffe.Net.from_text(CLASSIFIER)
    source.save(tmp_path / "start.caffemodel")
    solver = create_solver_from_text(
        tmp_path, CLASSIFIER, f'weights: "{tmp_path}/start.caffemodel" test_iter: 1 test_interval: 1'
    )
    assert (
        get_flat_weights(solver.test_nets[0]).tolist()
        == get_flat_weights(solver.net).tolist()
        == get_flat_weights(source).tolist()
    )


def test_caffes_log_lines(tmp_path, caplog):
    caffe.set_mode_cpu()
    caplog.set_level(logging.INFO, "caffelab")
    settings = "display: 2 max_iter: 2 test_iter: 1 test_interval: 2 test_initialization: false debug_info: true"
    create_linear_solver(tmp_path, f"{settings} snapshot_after_train: false test_compute_loss: true").solve()
    for line in (
        "Use CPU. `solver_mode: GPU` does not choose the device.",
        "Iteration 0, lr = 0.1",
        "    [Forward] Layer w, param blob 0 data: 1.5",
        "    Train net output #0: y = -5 (* 1 = -5 loss)",
        "Iteration 2, loss = -10",
        "Iteration 2, Testing net (#0)",
        "Test loss: 0",
        "Optimization Done.",
    ):
        assert line in caplog.messages
    assert "Iteration 0, Testing net (#0)" not in caplog.messages


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ('\nlr_policy: "stepp"', "line 3: `lr_policy` is 'stepp', but it must be one of fixed, step"),
        ('lr_policy: "step"', "`stepsize` is missing"),
        ('type: "adam"', "one of SGD"),
        ('type: "AdaGrad" momentum: 0.9', "AdaGrad has none"),
        ('type: "Adam" momentum: 1', "below 1"),
        ('type: "SGD" solver_type: SGD', "both"),
        ("iter_size: 0", "at least 1"),
        ("base_lr: nan", "finite"),
        ("momentun: 1", "line 2: .*Did you mean 'momentum'"),
        ('train_net: "x"', "net and train_net"),
        ("test_iter: 1", "`test_interval` above 0"),
        ('test_net: "net.prototxt"', "0 `test_iter` for 1 test nets"),
        ('test_net: "gone.prototxt"', "line 2: Cannot read 'gone.prototxt'"),
    ],
)
def test_invalid_settings_are_explained(tmp_path, settings, message):
    with pytest.raises(caffe.CaffeLabError, match=message):
        create_solver_from_text(tmp_path, CLASSIFIER, settings)


def test_a_missing_loss_a_conflicting_type_and_a_net_file_are_reported(tmp_path):
    with pytest.warns(caffe.CaffeLabWarning, match="no loss"):
        create_solver_from_text(
            tmp_path, CLASSIFIER.replace(LOSS, ""), 'type: "Adam" base_lr: 1 lr_policy: "fixed"'
        ).step()
    with pytest.warns(caffe.CaffeLabWarning, match="ignores `type"):
        assert caffe.SGDSolver(tmp_path / "solver.prototxt").param.type == "SGD"
    with pytest.raises(caffe.CaffeLabError, match="describes a net, not a solver"):
        caffe.get_solver(tmp_path / "net.prototxt")


def test_nan_loss_names_the_first_non_finite_layer_and_keeps_the_weights(tmp_path):
    middle = (
        define_layer("bn", "BatchNorm", "data", "n")
        + define_layer("lg", "Log", "n", "l")
        + define_layer("t", "TanH", "l", "l")
    )
    solver = write_batch(
        create_solver_from_text(
            tmp_path, define_inputs(data=X.shape, label=Y.shape) + middle + format_dense_layer("ip", "l", 3) + LOSS
        )
    )
    before = get_flat_weights(solver.net)
    with pytest.raises(caffe.CaffeLabError, match=r"iteration 0, where the loss is NaN. The first bad layer is 'lg'"):
        solver.step(5)
    assert (solver.iter, get_flat_weights(solver.net).tolist()) == (0, before.tolist())
    assert np.isnan(solver.net.peek("lg")).any()
    solver.net.edit("lg", shift=10)
    solver.step(2)
    assert solver.iter == 2


def test_a_nan_gradient_under_a_finite_loss_is_detected(tmp_path, register):
    class NanGradient(caffe.ArrayLayer):
        def forward(self, run):
            return run.bottoms

        def backward(self, run, top_diffs):
            return [top_diffs[0] * np.nan]

    register("NanGradient", NanGradient)
    text = (
        define_inputs(data=X.shape, label=Y.shape)
        + format_dense_layer("h", "data", 3)
        + define_layer("odd", "NanGradient", "h", "ip")
        + LOSS
    )
    solver = write_batch(create_solver_from_text(tmp_path, text))
    with pytest.raises(caffe.CaffeLabError, match=r"first bad layer is 'odd' .*gradient for 'h' holds NaN"):
        solver.step()
    assert np.isfinite(get_flat_weights(solver.net)).all()


def test_concurrent_steps_are_serialized(tmp_path):
    solver = create_linear_solver(tmp_path)
    with ThreadPoolExecutor() as pool:
        list(pool.map(solver.step, [50] * 4))
    assert (solver.iter, get_flat_weights(solver.net)[0]) == (200, pytest.approx(1 - 60, rel=1e-4))
    solver.step(10**9, seconds=0.01)
    assert solver.iter < 10**6


def test_histories_never_become_denormal(tmp_path):
    solver = create_linear_solver(tmp_path, "momentum: 0.1")
    solver.step()
    solver.net.blobs["x"].data[...] = 0
    solver.step(40)
    assert not solver.net.params["w"][0].diff.any()


@given(st.lists(st.floats(-9, 9), min_size=1, max_size=70), st.integers(1, 9))
def test_a_downsampled_curve_consists_of_means(values, count):
    curve = Curve()
    for iteration, value in enumerate(values):
        curve.add_point(iteration, value)
    iterations, means = curve.downsample(count)
    size = int(2 * iterations[0] + 1)
    assert len(means) <= count
    assert means == pytest.approx(
        [np.mean(values[start : start + size]) for start in range(0, len(values), size)], abs=1e-9
    )
