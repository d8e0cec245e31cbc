"""caffe.train trains the net that it is given: its graph, its input transform, its output and its statistics."""

import numpy as np
import pytest

import caffelab as caffe
from caffelab.formats.blobs import array_to_blobproto
from tests.support.datasets import (
    create_pixels,
    format_data_layer,
    format_dense_layer,
    get_flat_weights,
    serialize_datums,
    write_database,
)
from tests.support.nets import define_inputs, define_layer

X = np.random.default_rng(0).standard_normal((90, 4)).astype(np.float32)
Y = X[:, :3].argmax(axis=1)
INPUT = define_inputs(data=(1, 4))
FAST = {"base_lr": 0.1, "epochs": 20, "batch_size": 30, "random_seed": 0}


def predict(net, x, name):
    net.blobs["data"].reshape(*x.shape)
    return net.forward([name], data=x)[name]


def get_layer_types(net):
    return [view.type for view in net.layers]


def test_a_small_densenet_generalizes_after_a_short_run():
    train, test = caffe.zoo.digits()
    caffe.set_random_seed(0)
    net = caffe.zoo.load("densenet_bc", depth=10, growth=8, channels=1, size=28)
    caffe.train(net, *train, base_lr=0.01, random_seed=0)
    assert np.mean(predict(net, test.x, "prob").argmax(axis=1).ravel() == test.y) > 0.9


@pytest.mark.parametrize(
    ("normalization", "first_statistic"),
    [
        (define_layer("bn", "BatchNorm", "dropped", "bn"), 0),
        (define_layer("bn", "BatchNorm", "dropped", "bn", "batch_norm_param { moving_average_fraction: 0.9999 }"), 0),
        (define_layer("bn", "BatchNorm", "dropped", "bn", "batch_norm_param { scale_bias: true }"), 0),
        (define_layer("bn", "BN", "dropped", "bn", "bn_param { slope_filler { value: 1 } momentum: 0.999 }"), 2),
    ],
)
@pytest.mark.parametrize("options", [{}, {"shuffle": False, "test": (X, Y)}])
def test_statistics_are_those_of_the_final_weights(normalization, first_statistic, options):
    body = (
        format_dense_layer("hidden", "data", 5) + define_layer("drop", "Dropout", "hidden", "dropped") + normalization
    )
    net = caffe.Net.from_text(INPUT + body + format_dense_layer("ip", "bn", 3))
    order = np.argsort(Y)
    solver = caffe.train(net, X[order], Y[order], **FAST, **options)
    matrix, bias = (blob.data for blob in net.params["hidden"])
    hidden = X @ matrix.T + bias
    mean, variance = (blob.data.ravel() for blob in net.params["bn"][first_statistic:][:2])
    np.testing.assert_allclose(mean, hidden.mean(axis=0), atol=1e-4)
    np.testing.assert_allclose(variance, hidden.var(axis=0), rtol=0.1)
    if options:
        assert solver.curves["test accuracy"].last == pytest.approx(np.mean(predict(net, X, "ip").argmax(axis=1) == Y))


def test_snapshots_hold_fitted_statistics_and_resume_exactly(tmp_path):
    text = (
        INPUT
        + format_dense_layer("hidden", "data", 5)
        + define_layer("bn", "BatchNorm", "hidden", "bn")
        + format_dense_layer("ip", "bn", 3)
    )
    uninterrupted = caffe.train(text, X, Y, snapshot=7, snapshot_prefix=tmp_path / "run", **FAST)
    resumed = caffe.ArraySolver(text, X, Y, **FAST)
    resumed.restore(tmp_path / "run_iter_7.solverstate")
    matrix, bias = (blob.data for blob in resumed.net.params["hidden"])
    np.testing.assert_allclose(resumed.net.params["bn"][0].data, (X @ matrix.T + bias).mean(axis=0), atol=1e-4)
    resumed.solve()
    assert get_flat_weights(resumed.net).tolist() == get_flat_weights(uninterrupted.net).tolist()


@pytest.mark.parametrize(("settings", "epochs"), [("batch_norm_param { use_global_stats: true }", 2), ("", 0)])
def test_statistics_that_training_does_not_update_are_kept(settings, epochs):
    net = caffe.Net.from_text(
        INPUT + define_layer("bn", "BatchNorm", "data", "bn", settings) + format_dense_layer("ip", "bn", 3)
    )
    for blob in net.params["bn"]:
        blob.data[...] = 2
    caffe.train(net, X, Y, test=(X, Y), epochs=epochs)
    assert all((blob.data == 2).all() for blob in net.params["bn"])


@pytest.mark.parametrize(("rule", "options"), [('stage: "big"', {"stages": ["big"]}), ("min_level: 2", {"level": 2})])
def test_the_nets_stages_and_level_are_trained(rule, options):
    big = format_dense_layer("hidden", "data", 8, f"include {{ {rule} }}")
    small = define_layer("skip", "Power", "data", "hidden", f"exclude {{ {rule} }}")
    net = caffe.Net.from_text(INPUT + big + small + format_dense_layer("ip", "hidden", 3), **options)
    solver = caffe.train(net, X, Y, test=(X, Y), **FAST)
    assert [list(solver_net.params) for solver_net in (solver.net, *solver.test_nets)] == [["hidden", "ip"]] * 2
    assert np.mean(predict(net, X, "ip").argmax(axis=1) == Y) > 0.9


def test_pins_and_implementations_are_part_of_the_trained_net():
    net = caffe.Net.from_text(INPUT + format_dense_layer("hidden", "data", 6) + format_dense_layer("ip", "hidden", 3))
    net.pin("hidden", 0, at=np.s_[:, :2])
    net.use("plain", "ip")
    pinned_rows = net.params["hidden"][0].data[:2].tolist()
    solver = caffe.train(net, X, Y, test=(X, Y), **FAST)
    assert net.params["hidden"][0].data[:2].tolist() == pinned_rows
    assert solver.curves["test accuracy"].last == pytest.approx(np.mean(predict(net, X, "ip").argmax(axis=1) == Y))
    assert solver.net.graph.get_node("ip").implementation == "plain"


@pytest.mark.parametrize(
    "transform",
    ["scale: 0.25", "mean_value: [1, 20, 300] scale: 0.5", 'mean_file: "mean" crop_size: 3', "crop_size: 4"],
)
@pytest.mark.parametrize("rule", ["", "include { phase: TEST }"])
def test_samples_are_transformed_as_the_data_layer_does(tmp_path, monkeypatch, transform, rule):
    monkeypatch.chdir(tmp_path)
    x, y = create_pixels(6, 3, 5, 5), np.arange(6) % 2
    (tmp_path / "mean").write_bytes(
        array_to_blobproto(create_pixels(1, 3, 5, 5, seed=1).astype(float)).SerializeToString()
    )
    net = caffe.Net.from_text(
        format_data_layer(write_database("db", serialize_datums(x, y)), 6, transform, rule=rule)
        + format_dense_layer("ip", "data", 2)
    )
    expected = net.forward(["data"])["data"]
    solver = caffe.train(net, x, y, test=(x, y), epochs=1, shuffle=False)
    np.testing.assert_array_equal(solver.test_nets[0].blobs["data"].data, expected)
    if "crop_size" not in transform:
        np.testing.assert_array_equal(solver.net.blobs["data"].data, expected)


def test_each_phase_has_its_own_transform():
    text = format_data_layer("absent", 9, "scale: 2 mirror: true", rule="include { phase: TRAIN }")
    text += format_data_layer("absent", 9, "scale: 3", rule="include { phase: TEST }") + format_dense_layer(
        "ip", "data", 3
    )
    x = X.reshape(90, 2, 2)
    solver = caffe.train(text, x, Y, test=(x, Y), epochs=1, batch_size=90, shuffle=False, random_seed=0)
    np.testing.assert_array_equal(solver.test_nets[0].blobs["data"].data[:, 0], 3 * x)
    batch = solver.net.blobs["data"].data[:, 0]
    is_mirrored = (batch != 2 * x).any(axis=(1, 2))
    assert 0 < is_mirrored.sum() < 90
    np.testing.assert_array_equal(batch[is_mirrored], 2 * x[is_mirrored, :, ::-1])


@pytest.mark.parametrize(
    "tail",
    [
        define_layer("prob", "Sigmoid", "ip", "prob"),
        define_layer("prob", "Sigmoid", "ip", "ip"),
        define_layer("prob", "Sigmoid", "ip", "prob") + define_layer("flat", "Flatten", "prob", "flat"),
        define_layer("prob", "Sigmoid", "ip", "prob", "include { phase: TEST }"),
        define_layer("loss", "SigmoidCrossEntropyLoss", "ip label", "loss"),
    ],
)
@pytest.mark.parametrize("y", [X[:, 0] > 0, (X[:, :3] > 0.3).astype(int)])
def test_binary_targets_get_cross_entropy_and_an_accuracy(tail, y):
    text = (
        INPUT
        + define_inputs(label=(1, y[0].size)) * ("label" in tail)
        + format_dense_layer("ip", "data", y[0].size)
        + tail
    )
    solver = caffe.train(text, X, y, test=(X[:50], y[:50]), **FAST | {"epochs": 4})
    matrix, bias = (blob.data for blob in solver.net.params["ip"])
    logits, targets = X[:50] @ matrix.T + bias, y[:50].reshape(50, -1)
    expected_loss = (np.logaddexp(0, logits) - targets * logits).sum() / 50
    assert solver.curves["test loss"].last == pytest.approx(expected_loss, rel=1e-4)
    assert solver.curves["test accuracy"].last == pytest.approx(np.mean((logits > 0) == targets))
    assert set(solver.curves) >= {"train accuracy", "train loss"}


def test_class_indices_train_one_sigmoid_for_each_class():
    net = caffe.Net.from_text(
        INPUT + format_dense_layer("ip", "data", 3) + define_layer("prob", "Sigmoid", "ip", "prob")
    )
    solver = caffe.train(net, X, Y, test=(X, Y), **FAST)
    assert "SigmoidCrossEntropyLoss" in get_layer_types(solver.net)
    assert solver.curves["test accuracy"].last == pytest.approx(np.mean(predict(net, X, "prob").argmax(axis=1) == Y))
    assert solver.curves["test accuracy"].last > 0.9
    with pytest.raises(caffe.CaffeLabError, match="labels from 0 to 2"):
        caffe.train(net, X, Y + 1)


@pytest.mark.parametrize(("y", "options"), [(1 / (1 + np.exp(X[:, 0])), {}), (X[:, 0] > 0, {"loss": "EuclideanLoss"})])
def test_a_euclidean_loss_reads_the_sigmoids_output(y, options):
    net = caffe.Net.from_text(
        INPUT + format_dense_layer("ip", "data", 1) + define_layer("prob", "Sigmoid", "ip", "prob")
    )
    solver = caffe.train(net, X, y, test=(X, y), epochs=1, **options)
    probabilities = predict(net, X, "prob")[:, 0]
    assert solver.curves["test loss"].last == pytest.approx(np.mean((probabilities - y) ** 2) / 2, rel=1e-4)
    accuracy = solver.curves.get("test accuracy")
    assert (accuracy and accuracy.last) == (pytest.approx(np.mean((probabilities > 0.5) == y)) if options else None)


@pytest.mark.parametrize(
    ("tail", "loss"),
    [
        (define_layer("flat", "Flatten", "prob", "flat"), None),
        (define_layer("best", "ArgMax", "prob", "best"), None),
        ("", "MultinomialLogisticLoss"),
    ],
)
def test_the_softmax_is_applied_exactly_once(tail, loss):
    net = caffe.Net.from_text(
        INPUT + format_dense_layer("ip", "data", 3) + define_layer("prob", "Softmax", "ip", "prob") + tail
    )
    solver = caffe.train(net, X, Y, test=(X, Y), epochs=1, loss=loss)
    probabilities = predict(net, X, "prob")
    assert solver.curves["test loss"].last == pytest.approx(-np.log(probabilities[np.arange(90), Y]).mean(), rel=1e-4)
    assert solver.curves["test accuracy"].last == pytest.approx(np.mean(probabilities.argmax(axis=1) == Y))


def test_a_saved_models_pins_are_trained(tmp_path):
    net = caffe.Net.from_text(INPUT + format_dense_layer("hidden", "data", 6) + format_dense_layer("ip", "hidden", 3))
    net.pin("hidden", 0, at=np.s_[:, :2])
    prototxt, _ = net.save_model(tmp_path / "net.prototxt")
    assert caffe.train(prototxt, X, Y, epochs=1).net.pinned == ["hidden"]
