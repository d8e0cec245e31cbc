"""Running pycaffe-style layers, Python layers and custom losses."""

import logging

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import caffelab as caffe
from caffelab import cli
from caffelab import layers as L
from tests.support.custom_layers import Square, create_dense_class
from tests.support.nets import assert_close, define_inputs, define_layer

PYTHON = 'python_param {{ module: "{}" layer: "{}" param_str: "3" }}'
SCORES = define_inputs(x=(4, 3)) + define_layer(
    "ip", "InnerProduct", "x", "ip", "inner_product_param { num_output: 2 }"
)


def test_a_python_layer_runs_unchanged():
    net = caffe.Net.from_text(
        define_inputs(x=(1,))
        + define_layer("py", "Python", "x", "y", PYTHON.format("tests.support.custom_layers", "Square"))
    )
    assert (net.forward(x=2)["y"], net.backward(y=1)["x"]) == (12, 12)
    assert (net.layers[1].phase_in_setup, net.layers[1].param_str) == (caffe.TEST, "3")


@pytest.mark.parametrize(
    ("module", "name", "message"), [("os", "getcwd", "not a subclass"), ("no_such", "A", "sys.path")]
)
def test_only_layers_are_instantiated(module, name, message):
    with pytest.raises(caffe.CaffeLabError, match=f"'py'.*{message}"):
        caffe.Net.from_text(define_layer("py", "Python", "", "y", PYTHON.format(module, name)))


def test_empty_reshape_and_wrong_blob_counts_are_reported(register):
    register("Dense", create_dense_class("empty reshape"))
    with pytest.raises(caffe.CaffeLabError, match=r"'it'.*`reshape`.*top 'y'"):
        caffe.Net.from_text(define_inputs(x=(1, 4)) + define_layer("it", "Dense", "x", "y"))
    with pytest.raises(caffe.CaffeLabError, match="takes 1 `bottom`"):
        caffe.Net.from_text(define_inputs(x=(1, 4)) + define_layer("it", "Dense", "x x", "y"))


def test_custom_layer_runs_in_place_and_shares_weights_with_the_net(register, tmp_path):
    register("Square", Square)
    register("Dense", create_dense_class())
    text = define_inputs(x=(1, 4)) + define_layer("fc", "Dense", "x", "y") + define_layer("sq", "Square", "y", "y")
    net, x = caffe.Net.from_text(text), np.arange(4.0) / 9
    net.params["fc"][0].data[...] = np.eye(4)
    assert_close(net.forward(x=x)["y"][0], 3 * np.tanh(x) ** 2)
    slope = 6 * np.tanh(x) / np.cosh(x) ** 2
    for passes in (1, 2):
        assert_close(net.backward(y=1)["x"][0], slope)
        assert_close(net.params["fc"][0].diff, passes * np.outer(slope, x))
    net.save(tmp_path / "w")
    assert_array_equal(caffe.Net.from_text(text, weights=tmp_path / "w").params["fc"][0].data, np.eye(4))


def test_top_shape_may_depend_on_the_data(register):
    class Positive(caffe.Layer):
        def reshape(self, bottom, top):
            self.mask = bottom[0].data > 0
            top[0].reshape(1, 1, 1, max(self.mask.sum(), 1))

        def forward(self, bottom, top):
            top[0].data[...] = bottom[0].data[self.mask]

        def backward(self, top, propagate_down, bottom):
            bottom[0].diff[self.mask] = top[0].diff.ravel()

    register("Positive", Positive)
    pool = define_layer("mean", "Pooling", "h", "y", "pooling_param { pool: AVE global_pooling: true }")
    net = caffe.Net.from_text(define_inputs(x=(4,)) + define_layer("keep", "Positive", "x", "h") + pool)
    for x in np.array([[1, -1, 3, 8], [-1, 2, -1, -1], [4, 2, -1, -1], [1, -1, 3, 8]]):
        assert net.forward(x=x)["y"].item() == pytest.approx(x[x > 0].mean())
        assert_close(net.backward(y=1)["x"], (x > 0) / (x > 0).sum())


def test_all_pass_anywhere_in_densenet_changes_nothing(densenet, tmp_path, caplog):
    densenet.save(tmp_path / "w")
    head, *layers = densenet.to_text().split("\nlayer {")
    seed, x = np.arange(1000) == 285, densenet.blobs["data"].data
    expected = densenet.forward()["prob"], densenet.backward(prob=seed)["data"], densenet.params["conv1"][0].diff
    for indices in ([0, 2, 3, 9, 14], range(5, 549, 7), range(549)):
        parts = [head]
        for index, text in enumerate(layers):
            top = densenet.graph.nodes[index].tops[0].name
            parts.append(
                f"\nlayer {{{text}\n"
                + define_layer(f"pass{index}", "AllPass", top, top, "all_pass_param { key: 12.88 }")
                * (index in indices)
            )
        net = caffe.Net.from_text("".join(parts), weights=tmp_path / "w")
        with caplog.at_level(logging.INFO, "caffelab"):
            actual = net.forward(data=x)["prob"], net.backward(prob=seed)["data"], net.params["conv1"][0].diff
        for actual_array, expected_array in zip(actual, expected):
            assert np.linalg.norm(actual_array - expected_array) < 1e-3 * np.linalg.norm(expected_array)
    assert "AllPass pass0, forward: key = 12.88" in caplog.messages
    field = net.graph.nodes[1].spec.DESCRIPTOR.fields_by_name["all_pass_param"]
    assert (field.number, field.message_type.fields_by_number[1].name, field.message_type.fields[0].default_value) == (
        155,
        "key",
        0,
    )


def test_time_command_reports_all_pass_and_fused_layers(tmp_path, capsys):
    text = define_inputs(data=(10, 3, 227, 227)) + define_layer(
        "ap", "AllPass", "data", "conv1", "all_pass_param { key: 12.88 }"
    )
    (tmp_path / "net").write_text(text)
    cli.main(["time", "-model", str(tmp_path / "net"), "-iterations", "2"])
    printed = capsys.readouterr().out
    for line in (
        "Top shape: 10 3 227 227 (1545870)",
        "Memory required for data: 12366960",
        "key = 12.88",
        "ap\tforward: ",
        "ap\tbackward: ",
    ):
        assert line in printed
    cli.main(["time", "--model=filters"])
    assert "fused into pool1" in capsys.readouterr().out
    with pytest.raises(SystemExit, match="GPU"):
        cli.main(["time", "-model", "filters", "-gpu", "99"])


def test_loss_may_reject_the_label_gradient(register):
    class StrictLoss(Square):
        def backward(self, top, propagate_down, bottom):
            if propagate_down[1]:
                raise Exception("cannot backpropagate to labels")
            super().backward(top, propagate_down, bottom)

    register("Picky", StrictLoss)
    net = caffe.Net.from_text(
        define_inputs(x=(1,), label=(1,)) + define_layer("it", "Picky", "x label", "y", "loss_weight: 1")
    )
    net.forward(x=2)
    assert net.backward() == {"x": 12, "label": 0}
    assert caffe.check_gradient(net, "it").ok


def test_net_spec_without_fillers_builds_and_trains():
    spec = caffe.NetSpec()
    spec.x = L.Input(shape={"dim": [1, 2]})
    spec.scores = L.InnerProduct(L.ReLU(L.InnerProduct(spec.x, num_output=16)), num_output=2)
    x = np.random.default_rng(0).standard_normal((200, 2))
    y = x[:, 0] * x[:, 1] > 0
    net = caffe.Net(spec, engine="plain")
    caffe.train(net, x, y, epochs=15, base_lr=0.05, random_seed=0)
    assert (net.forward_all(x=x)["scores"].argmax(axis=1) == y).mean() > 0.9
    net.preprocessing = "0 to 1"
    assert net.preprocessing.scale == 1 / 255


class Focal(caffe.Layer):
    """With a gamma of 0, it is SoftmaxWithLoss."""

    class Param:
        gamma: float = 2

    def reshape(self, bottom, top):
        top[0].reshape(1)

    def forward(self, bottom, top):
        exponentials, self.labels = np.exp(bottom[0].data), np.eye(bottom[0].channels)[bottom[1].data.astype(int)]
        self.p = exponentials / exponentials.sum(axis=1, keepdims=True)
        self.p_true = (self.p * self.labels).sum(axis=1, keepdims=True)
        top[0].data[...] = -((1 - self.p_true) ** self.param.gamma * np.log(self.p_true)).mean()

    def backward(self, top, propagate_down, bottom):
        gamma, p_true = self.param.gamma, self.p_true
        slope = gamma * (1 - p_true) ** (gamma - 1) * p_true * np.log(p_true) - (1 - p_true) ** gamma
        if propagate_down[0]:
            bottom[0].diff[...] = top[0].diff * slope * (self.labels - self.p) / len(p_true)


def test_custom_loss_trains_as_an_argument_or_in_the_prototxt(register):
    def weights(text, **options):
        caffe.set_random_seed(0)
        x = np.random.default_rng(0).standard_normal((4, 3))
        solver = caffe.train(text, x, [0, 1, 1, 0], epochs=3, type="SGD", shuffle=False, **options)
        return solver.net.params["ip"][0].data, set(solver.curves)

    register("Focal", Focal)
    expected, curves = weights(SCORES + define_layer("prob", "Softmax", "ip", "prob"))
    actual, same_curves = weights(
        SCORES + define_layer("prob", "Softmax", "ip", "prob"), loss={"type": "Focal", "gamma": 0}
    )
    np.testing.assert_allclose(actual, expected, atol=1e-6)
    assert same_curves == curves
    assert not np.allclose(weights(SCORES, loss="Focal")[0], expected, atol=1e-4)
    written = (
        SCORES
        + define_inputs(label=(4,))
        + define_layer("loss", "Focal", "ip label", "loss", "focal_param { gamma: 0 }")
    )
    np.testing.assert_allclose(weights(written)[0], expected, atol=1e-6)
    with pytest.raises(caffe.CaffeLabError, match="has a loss already"):
        weights(written, loss="Focal")
    register("Focal", type("Focal", (Focal,), {"default_loss_weight": 1}))
    assert dict(caffe.Net.from_text(written).blob_loss_weights)["loss"] == 1


def test_gradient_check_of_a_loss_with_labels_passes_without_qualification(register):
    report = caffe.check_gradient(register("Focal", Focal), (4, 5), np.array([0, 3, 1, 2]))
    assert report.ok
    assert "only" not in report.headline
