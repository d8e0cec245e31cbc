"""The learning rate and the other hyperparameters continue across a snapshot."""

import numpy as np
import pytest

import caffelab as caffe
from caffelab.formats.solverstate import read_solver_state, write_solver_state
from caffelab.proto import caffe_pb2
from tests.support.datasets import create_solver_from_text, format_dense_layer, get_flat_weights
from tests.support.nets import define_layer

DATA = 'dummy_data_param { shape { dim: [1, 2] } data_filler { type: "constant" value: 0.1 } }'
NET = define_layer("data", "DummyData", "", "data", DATA) + format_dense_layer("ip", "data", 1, "loss_weight: 1")
MULTISTEP = {"lr_policy": "multistep", "gamma": 0.1}


@pytest.fixture(params=["BINARYPROTO", "HDF5"])
def create_solver(request, tmp_path):
    if request.param == "HDF5":
        pytest.importorskip("h5py")
    return lambda **fields: create_solver_from_text(tmp_path, NET, snapshot_format=request.param, **fields)


def compute_caffe_rates(stepvalues, iterations, current_step):
    """SGDSolver::GetLearningRate for `multistep`, with base_lr and gamma of 0.1."""
    rates = []
    for iteration in iterations:
        if current_step < len(stepvalues) and iteration >= stepvalues[current_step]:
            current_step += 1
        rates.append(0.1 * 0.1**current_step)
    return rates, current_step


def test_current_step_continues_under_other_stepvalues(create_solver):
    solver = create_solver(**MULTISTEP, stepvalue=[2, 4])
    solver.step(5)
    resumed = create_solver(**MULTISTEP, stepvalue=50)
    resumed.restore(solver.snapshot())
    assert resumed.learning_rate == pytest.approx(0.001)
    resumed.step()
    assert read_solver_state(resumed.snapshot()).current_step == 2


@pytest.mark.parametrize("seed", range(6))
def test_random_stepvalues_follow_caffe(create_solver, seed):
    first, second = np.random.default_rng(seed).integers(0, 12, (2, 4)).tolist()
    solver = create_solver(**MULTISTEP, stepvalue=first)
    solver.step(6)
    expected, current_step = compute_caffe_rates(first, range(6), 0)
    assert solver.curves["learning rate"].values == pytest.approx(expected)
    path = solver.snapshot()
    expected, _ = compute_caffe_rates(second, range(6, 14), current_step)
    solver.param.stepvalue[:] = second
    for _ in range(2):  # in the running solver, and again after it is rewound
        solver.step(8)
        assert solver.curves["learning rate"].values[6:] == pytest.approx(expected)
        solver.restore(path)
        solver.param.stepvalue[:] = second


@pytest.mark.parametrize(
    "policy",
    [
        {"lr_policy": "fixed"},
        {**MULTISTEP, "stepvalue": [1, 5]},
        {"lr_policy": "step", "gamma": 0.5, "stepsize": 2},
        {"lr_policy": "poly", "power": 2, "max_iter": 20},
        {"lr_policy": "fixed", "warmup_iter": 6},
    ],
)
def test_assigned_settings_survive_repeated_snapshots(create_solver, policy):
    uninterrupted = create_solver(**policy)
    uninterrupted.step(3)
    uninterrupted.param.momentum, uninterrupted.param.weight_decay, uninterrupted.param.max_iter = 0.5, 0.25, 30
    uninterrupted.learning_rate = 0.001
    resumed = create_solver(**policy)
    resumed.restore(uninterrupted.snapshot())
    assert resumed.learning_rate == pytest.approx(0.001)
    resumed.step(2)
    resumed_twice = create_solver(**policy)
    resumed_twice.restore(resumed.snapshot())
    resumed_twice.step(3)
    uninterrupted.step(5)
    assert get_flat_weights(resumed_twice.net).tolist() == get_flat_weights(uninterrupted.net).tolist()


def test_a_newer_choice_of_rate_takes_precedence(create_solver):
    solver = create_solver()
    solver.learning_rate = 0.001
    solver.step()
    path = solver.snapshot()
    edited = create_solver(base_lr=0.05)
    edited.restore(path)
    assert edited.learning_rate == pytest.approx(0.05)
    solver.learning_rate = 0.02
    solver.restore(path)
    assert solver.learning_rate == pytest.approx(0.02)
    solver.step()
    solver.restore(path)
    assert solver.learning_rate == pytest.approx(0.001)


def test_a_state_with_only_caffes_fields_is_restored(tmp_path):
    solver = create_solver_from_text(tmp_path, NET, **MULTISTEP, stepvalue=50)
    history = [{"shape": {"dim": shape}, "data": [0] * shape[-1]} for shape in ([1, 2], [1])]
    (tmp_path / "state").write_bytes(caffe_pb2.SolverState(iter=5, current_step=2, history=history).SerializeToString())
    solver.restore(tmp_path / "state")
    assert solver.learning_rate == pytest.approx(0.001)


@pytest.mark.parametrize(
    "corruption",
    [
        {"current_step": -1},
        {"setting_changes": b"[1"},
        {"setting_changes": b'{"gamma": 3}'},
        {"setting_changes": b'{"gamma": [0, "high"]}'},
    ],
)
def test_a_corrupt_state_changes_nothing(tmp_path, corruption):
    solver = create_solver_from_text(tmp_path, NET)
    write_solver_state(path := solver.snapshot(), read_solver_state(path)._replace(**corruption))
    solver.step()
    expected = get_flat_weights(solver.net).tolist()
    with pytest.raises(caffe.CaffeLabError, match=r"solver_iter_0\.solverstate"):
        solver.restore(path)
    assert (solver.iter, get_flat_weights(solver.net).tolist()) == (1, expected)
