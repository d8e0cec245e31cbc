"""A run that is resumed, interrupted or stepped through has the result of an uninterrupted one."""

import os
import re
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import caffelab as caffe
from caffelab.formats.solverstate import read_solver_state
from caffelab.proto import caffe_pb2
from tests.support.datasets import (
    create_pixels,
    create_solver_from_text,
    format_data_layer,
    format_dense_layer,
    get_flat_weights,
    serialize_datums,
    write_database,
)
from tests.support.nets import define_layer

DROPOUT = define_layer("drop", "Dropout", "h", "h")
SETTINGS = """base_lr: 0.05 lr_policy: "multistep" gamma: 0.5 stepvalue: [2, 6] momentum: 0.9 weight_decay: 0.01
iter_size: 2 test_iter: 2 test_interval: 3 max_iter: 9"""


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    """A net with all the state that there is: a shuffled database, random crops, BatchNorm and Dropout."""
    path = write_database(
        tmp_path_factory.mktemp("data") / "db", serialize_datums(create_pixels(11, 1, 5, 5), np.arange(11) % 3)
    )
    data = format_data_layer(path, 4, "scale: 0.01 crop_size: 4 mirror: true", "shuffle: true")
    middle = format_dense_layer("h", "data", 6) + define_layer("bn", "BatchNorm", "h", "h") + DROPOUT
    return (
        data + middle + format_dense_layer("ip", "h", 3) + define_layer("loss", "SoftmaxWithLoss", "ip label", "loss")
    )


@pytest.mark.parametrize(
    ("solver_type", "snapshot_format"), [("SGD", "BINARYPROTO"), ("Adam", "BINARYPROTO"), ("AdaDelta", "HDF5")]
)
def test_a_resumed_run_matches_an_uninterrupted_one(tmp_path, text, solver_type, snapshot_format):
    if snapshot_format == "HDF5":
        pytest.importorskip("h5py")
    options = {
        "type": solver_type,
        "snapshot_format": snapshot_format,
        "snapshot": 4,
        "snapshot_prefix": tmp_path / "new/run",
    }
    uninterrupted = create_solver_from_text(tmp_path, text, SETTINGS, **options)
    uninterrupted.solve()
    suffix = ".h5" * (snapshot_format == "HDF5")
    (tmp_path / "new").rename(tmp_path / "moved")
    names = {
        f"run_iter_{iteration}.{part}{suffix}" for iteration in (4, 8, 9) for part in ("caffemodel", "solverstate")
    }
    assert set(os.listdir(tmp_path / "moved")) == names
    resumed = create_solver_from_text(tmp_path, text, SETTINGS, **options)
    resumed.solve(tmp_path / f"moved/run_iter_4.solverstate{suffix}")
    assert get_flat_weights(resumed.net).tolist() == get_flat_weights(uninterrupted.net).tolist()
    assert resumed.curves["test loss"].values.tolist() == uninterrupted.curves["test loss"].values[2:].tolist()


def test_snapshots_use_caffes_formats(tmp_path, text):
    solver = create_solver_from_text(tmp_path, text, SETTINGS, type="Adam", snapshot_diff=True)
    solver.step(3)
    assert solver.snapshot() == f"{tmp_path}/solver_iter_3.solverstate"
    state = caffe_pb2.SolverState.FromString((tmp_path / "solver_iter_3.solverstate").read_bytes())
    assert (state.iter, state.current_step, state.learned_net) == (3, 1, f"{tmp_path}/solver_iter_3.caffemodel")
    assert [blob.shape.dim for blob in state.history] == [[6, 16], [6], [6], [6], [1], [3, 6], [3]] * 2
    assert min(state.history[0].data) < 0 <= min(state.history[7].data)  # the means, and then the squares
    saved = caffe_pb2.NetParameter.FromString((tmp_path / "solver_iter_3.caffemodel").read_bytes())
    assert list(saved.layer[1].blobs[1].diff) == solver.net.params["h"][1].diff.tolist()
    h5py = pytest.importorskip("h5py")
    solver.param.snapshot_format = solver.param.HDF5
    with h5py.File(solver.snapshot()) as file:
        assert (file["iter"][...].tolist(), file["iter"].dtype, file["current_step"][0]) == ([3], np.int32, 1)
        assert file["learned_net"][()].decode() == f"{tmp_path}/solver_iter_3.caffemodel.h5"
        assert file["history/7"][...].ravel().tolist() == list(state.history[7].data)


def test_an_invalid_snapshot_changes_nothing(tmp_path, text):
    path = create_solver_from_text(tmp_path, text, SETTINGS).snapshot()
    (tmp_path / "cut").write_bytes((tmp_path / "solver_iter_0.solverstate").read_bytes()[:300])
    (tmp_path / "solver_iter_0.caffemodel").rename(tmp_path / "weights")
    for net, fields, file, message in [
        (text, {"type": "Adam"}, path, "7 arrays of history, but Adam needs 14"),
        (text.replace("num_output: 6", "num_output: 5"), {}, path, "layer 'h': its weights is 5×16"),
        (text, {}, tmp_path / "cut", "truncated"),
        (text, {}, tmp_path / "weights", "not a solver state"),
        (text, {}, path, "needs its weights"),
    ]:
        solver = create_solver_from_text(tmp_path, net, SETTINGS, **fields)
        solver.step()
        before = get_flat_weights(solver.net).tolist()
        with pytest.raises(caffe.CaffeLabError, match=message):
            solver.restore(file)
        assert (solver.iter, get_flat_weights(solver.net).tolist()) == (1, before)


def test_an_unwritable_directory_is_reported_before_training(tmp_path, text):
    solver = create_solver_from_text(tmp_path, text, SETTINGS, snapshot_prefix=tmp_path / "net.prototxt/run")
    with pytest.raises(caffe.CaffeLabError, match="cannot write snapshots"):
        solver.solve()
    assert solver.iter == 0


def test_caffes_resnet_restores_at_iteration_64000(shared, tmp_path):
    directory = shared / "zoo/resnet20-cifar"
    original = directory / "cifar10_ResNet_20_iter_64000.solverstate"
    without_data = caffe.get_solver(directory / "solver.prototxt", inputs={"data": (1, 3, 32, 32), "label": (1,)})
    without_data.restore(original)
    assert without_data.iter == 64000
    path = write_database(tmp_path / "db", serialize_datums(create_pixels(2, 3, 40, 40)))
    for name in ("train_ResNet_20.prototxt", "test_ResNet_20.prototxt", "solver.prototxt"):
        text = re.sub(r'source: ?".*"', f'source: "{path}"', (directory / name).read_text())
        (tmp_path / name).write_text(re.sub(r"batch_size: ?\d+", "batch_size: 2", text))
    solver = caffe.get_solver(tmp_path / "solver.prototxt", test_iter=1, snapshot_prefix=tmp_path / "again")
    solver.restore(original)
    assert (solver.iter, solver.learning_rate) == (64000, pytest.approx(0.001))
    original_state, resaved_state = read_solver_state(original), read_solver_state(solver.snapshot())
    assert resaved_state.current_step == original_state.current_step
    assert all(
        np.array_equal(a.values, b.values) for a, b in zip(resaved_state.history, original_state.history, strict=True)
    )
    solver.step()
    assert np.isfinite(solver.loss)


def test_an_interrupt_at_any_call_does_not_change_the_result(tmp_path, text):
    uninterrupted, solver = (create_solver_from_text(tmp_path, text, SETTINGS, random_seed=1) for _ in range(2))
    uninterrupted.step(30)
    calls, interruptions = 0, 0

    def interrupt(frame, event, argument):
        nonlocal calls
        if event == "call" and frame.f_code.co_name in (
            "forward",
            "backward",
            "compute_step",
            "set_params",
            "read_outputs",
        ):
            calls -= 1
            if not calls:
                raise KeyboardInterrupt

    for calls in np.random.default_rng(0).integers(1, 70, 300).tolist():  # noqa: B007
        try:
            sys.setprofile(interrupt)
            solver.step(30 - solver.iter)
        except KeyboardInterrupt:
            interruptions += 1
        finally:
            sys.setprofile(None)
    assert interruptions > 20
    assert (solver.iter, get_flat_weights(solver.net).tolist()) == (30, get_flat_weights(uninterrupted.net).tolist())


@pytest.mark.parametrize("steps", [0, 3, 10])
def test_stepping_through_a_batch_equals_that_iteration(tmp_path, text, steps):
    uninterrupted, solver = (
        create_solver_from_text(tmp_path, text.replace(DROPOUT, ""), SETTINGS, random_seed=1) for _ in range(2)
    )
    uninterrupted.step(5)
    solver.step(3)
    stepper = solver.walk()
    assert (stepper.layer, solver.walk()) == ("data", stepper)
    for position in (steps, 0, steps):
        stepper.go_to(position)
    solver.step(2)
    np.testing.assert_allclose(get_flat_weights(solver.net), get_flat_weights(uninterrupted.net), atol=1e-6)


def start_train_command(directory, *arguments):
    command = [sys.executable, "-m", "caffelab", "train", "-solver", directory / "solver.prototxt", *arguments]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True)


def wait_for_log_line(process, fragment):
    assert any(fragment in line for line in process.stderr), f"it ended before logging {fragment!r}"


def test_a_kill_while_saving_leaves_the_last_snapshot_intact(tmp_path, text):
    text = text.replace("num_output: 6", "num_output: 60000")
    solver = create_solver_from_text(tmp_path, text, 'base_lr: 0.001 lr_policy: "fixed" max_iter: 9999 snapshot: 1')
    with start_train_command(tmp_path) as process:
        wait_for_log_line(process, "solver_iter_2.caffemodel")
        deadline = time.monotonic() + 30
        while not any(name.endswith(".partial") for name in os.listdir(tmp_path)):
            assert time.monotonic() < deadline
        process.kill()
    states = list(tmp_path.glob("*.solverstate"))
    assert states
    for path in states:
        solver.restore(path)
    for path in tmp_path.glob("*.caffemodel"):
        solver.net.copy_from(path)


def test_signals_save_and_stop_the_command(tmp_path, text):
    solver = create_solver_from_text(tmp_path, text, 'base_lr: 0.001 lr_policy: "fixed" max_iter: 9999999 display: 50')
    with start_train_command(tmp_path) as process:
        wait_for_log_line(process, "Iteration 0")
        process.send_signal(signal.SIGHUP)
        wait_for_log_line(process, "Snapshotting solver state")
        wait_for_log_line(process, "Iteration")
        process.send_signal(signal.SIGINT)
        wait_for_log_line(process, "Optimization stopped early.")
        assert process.wait(30) == 0
    first, second = tmp_path.glob("*.solverstate")
    solver.restore(first)
    solver.restore(second)
