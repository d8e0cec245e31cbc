"""Training on arrays: convergence, held-out samples and invalid arguments."""

import numpy as np
import pytest

import caffelab as caffe
from tests.support.datasets import format_data_layer, format_dense_layer, get_flat_weights
from tests.support.nets import define_inputs, define_layer

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((90, 4)).astype(np.float32)
Y = X[:, :3].argmax(axis=1)
SCORES = define_inputs(data=(1, 4)) + format_dense_layer("ip", "data", 3)
SOFTMAX = SCORES + define_layer("prob", "Softmax", "ip", "prob")


@pytest.fixture(scope="module")
def digits():
    return caffe.zoo.digits()


def test_lenet_learns_the_digits_from_arrays(digits):
    (x, y), held_out = digits
    net = caffe.zoo.load("lenet", trained=False)
    solver = caffe.train(net, x, y, test=held_out, epochs=5)
    net.blobs["data"].reshape(*held_out.x.shape)
    accuracy = np.mean(net.forward(data=held_out.x)["prob"].argmax(axis=1) == held_out.y)
    assert solver.curves["test accuracy"].last == pytest.approx(accuracy)
    assert accuracy >= 0.96


@pytest.mark.parametrize(
    ("text", "y"),
    [
        (SOFTMAX, Y),
        (SOFTMAX, np.eye(3)[Y]),
        (SCORES, Y.astype(float)[:, None]),
        (
            format_data_layer("nowhere", 9)
            + format_dense_layer("ip", "data", 3)
            + define_layer("cost", "SoftmaxWithLoss", "ip label", "cost"),
            Y,
        ),
    ],
)
def test_any_classifier_trains_and_each_held_out_sample_counts_once(text, y):
    solver = caffe.train(text, X[:65], y[:65], test=(X[65:], y[65:]), batch_size=10, epochs=30, base_lr=0.05)
    w, b = (blob.data for blob in solver.net.params["ip"])
    scores = X[65:] @ w.T + b
    losses = np.log(np.exp(scores).sum(axis=1)) - scores[np.arange(25), Y[65:]]
    assert solver.curves["test loss"].last == pytest.approx(losses.mean(), rel=1e-4)
    assert solver.curves["test accuracy"].last == pytest.approx(np.mean(scores.argmax(axis=1) == Y[65:]))
    assert solver.curves["test accuracy"].last > 0.8
    assert solver.iter == 195


def test_regression_on_named_inputs_in_float64():
    text = (
        define_inputs(a=(1, 2), b=(1, 2))
        + define_layer("both", "Concat", "a b", "both")
        + format_dense_layer("ip", "both", 1)
    )
    net = caffe.Net.from_text(text, dtype=np.float64)
    caffe.train(net, {"a": X[:, :2], "b": X[:, 2:]}, X @ [1, 2, 3, 4] + 5, type="SGD", base_lr=0.1, epochs=150)
    np.testing.assert_allclose(get_flat_weights(net), [1, 2, 3, 4, 5], atol=1e-3)


def test_an_autoencoder_needs_no_labels_and_resumes_exactly(tmp_path):
    text = (
        define_inputs(data=(1, 4))
        + format_dense_layer("ip", "data", 4)
        + define_layer("loss", "EuclideanLoss", "ip data", "loss")
    )
    uninterrupted = caffe.train(text, X, snapshot=5, snapshot_prefix=tmp_path / "run")
    resumed = caffe.ArraySolver(text, X)
    resumed.solve(tmp_path / "run_iter_5.solverstate")
    assert get_flat_weights(resumed.net).tolist() == get_flat_weights(uninterrupted.net).tolist()


IMAGE_NET = define_inputs(data=(1, 3, 4, 5)) + format_dense_layer("ip", "data", 3)


@pytest.mark.parametrize(
    ("text", "arrays", "options", "message"),
    [
        (SOFTMAX, (X, Y[1:]), {}, "a row for each sample"),
        (SOFTMAX, (X[:0], Y[:0]), {}, "at least one"),
        (SOFTMAX, (X,), {}, "needs y"),
        (SOFTMAX, (X, Y.astype(str)), {}, "y must be an array of numbers"),
        (SOFTMAX, (X, Y + 1), {}, "label 3"),
        (SOFTMAX, (X[:, :3], Y), {}, "layer 'ip': a 1×3 bottom needs"),
        (SOFTMAX, ({"date": X}, Y), {}, "no input 'date'"),
        (SOFTMAX, (X * np.nan, Y), {}, "first bad layer is 'data'"),
        (SOFTMAX, (X, Y), {"test": (X[:, :3], Y)}, "held-out"),
        (SOFTMAX, (X, Y), {"test": X}, "must be a pair"),
        (SOFTMAX, (X, Y), {"batch_size": 0}, "batch_size"),
        (SOFTMAX, (X, Y), {"lr": 0.1}, "no setting 'lr'"),
        (SOFTMAX, (X, Y), {"base_lr": "fast"}, "cannot be 'fast'"),
        (SOFTMAX, (X, Y), {"iter_size": "two"}, "cannot be 'two'"),
        (IMAGE_NET, (np.zeros((90, 4, 5, 3)), Y), {}, "Channels come first"),
    ],
)
def test_invalid_arrays_and_options_leave_the_net_unchanged(text, arrays, options, message):
    net = caffe.Net.from_text(text)
    before = get_flat_weights(net).tolist()
    with pytest.raises(caffe.CaffeLabError, match=message):
        caffe.train(net, *arrays, **options)
    assert get_flat_weights(net).tolist() == before
