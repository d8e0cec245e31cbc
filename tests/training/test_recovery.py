"""Continuing after a run has diverged."""

import numpy as np
import pytest

import caffelab as caffe
from caffelab.training.divergence import DivergenceError
from tests.support.datasets import format_dense_layer, get_flat_weights
from tests.support.nets import define_inputs, define_layer

X = np.random.default_rng(0).standard_normal((40, 4)).astype(np.float32)
Y = X[:, :2] - X[:, 2:]
TEXT = (
    define_inputs(data=(1, 4))
    + format_dense_layer("hidden", "data", 6)
    + define_layer("bn", "BatchNorm", "hidden", "normalized")
    + format_dense_layer("wide", "normalized", 6)
    + format_dense_layer("ip", "wide", 2)
)


def create_solver(x=X, **fields):
    caffe.set_random_seed(0)
    options = {"type": "SGD", "batch_size": 8, "random_seed": 1, "epochs": 20} | fields
    return caffe.ArraySolver(caffe.Net.from_text(TEXT, engine="plain"), x, Y, **options)


def diverge(solver, rate=5):
    solver.learning_rate = rate
    with pytest.raises(DivergenceError) as caught, np.errstate(all="ignore"):
        solver.step(500)
    return caught.value


@pytest.mark.parametrize(("solver_type", "rate"), [("SGD", 5), ("Nesterov", 1e4), ("Adam", 1e20)])
@pytest.mark.parametrize("iteration", [0, 27])
def test_a_lower_rate_continues_as_if_the_high_one_had_never_been_set(solver_type, rate, iteration):
    solver, reference = create_solver(type=solver_type), create_solver(type=solver_type)
    for each in (solver, reference):
        each.step(iteration)
    assert f"since iteration {iteration}," in diverge(solver, rate).__notes__[0]
    for each in (solver, reference):
        each.learning_rate = 0.002
        each.solve()
    np.testing.assert_array_equal(get_flat_weights(solver.net), get_flat_weights(reference.net))
    np.testing.assert_array_equal(solver.curves["train loss"].values, reference.curves["train loss"].values)


def test_roll_back_lowers_the_rate_until_training_is_stable():
    solver, rates = create_solver(base_lr=100), []
    while solver.iter < 100:
        try:
            with np.errstate(all="ignore"):
                solver.solve()
        except DivergenceError as error:
            solver.roll_back()
            assert f"rate to {solver.learning_rate:.4g}." in error.__notes__[0]
            rates.append(solver.learning_rate)
            assert len(rates) < 6
    assert rates[:3] == pytest.approx([10, 1, 0.1])
    assert solver.loss < solver.curves["train loss"].values[0] / 2


def test_clipping_also_rolls_back_and_keeps_the_rate():
    solver = create_solver()
    solver.step(15)
    diverge(solver)
    solver.param.clip_gradients = 0.001
    solver.step()
    assert (solver.iter, solver.learning_rate) == (16, 5)


def test_weights_that_the_user_loaded_after_the_error_are_kept():
    solver = create_solver()
    diverge(solver)
    iteration = solver.iter
    for name, blobs in create_solver().net.params.items():
        for target, source in zip(solver.net.params[name], blobs):
            target.data[...] = source.data
    solver.learning_rate = 0.001
    solver.step()
    assert solver.iter == iteration + 1


def test_bad_data_and_resized_parameters_give_no_rollback():
    x = X.copy()
    x[20] = np.nan
    solver = create_solver(x, shuffle=False)
    assert diverge(solver, 0.01).__notes__ == ["That iteration did not change the weights."]
    assert not solver.recovery.has_diverged
    solver.net.edit("wide", num_output=3)
    with pytest.raises(caffe.CaffeLabError, match="no checkpoint"):
        solver.roll_back()


def test_train_leaves_a_net_that_a_lower_rate_can_train():
    net = caffe.Net.from_text(TEXT, engine="plain")
    before = get_flat_weights(net)
    with pytest.raises(DivergenceError, match="weights of iteration 0 again"), np.errstate(all="ignore"):
        caffe.train(net, X, Y, type="SGD", base_lr=5, epochs=100)
    np.testing.assert_array_equal(get_flat_weights(net), before)
