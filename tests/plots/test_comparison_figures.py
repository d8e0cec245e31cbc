"""The figures that compare several nets or training runs."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import caffelab as caffe
from caffelab import lessons

X, Y = np.random.default_rng(0).random((8, 1, 14, 14), np.float32), np.arange(8)


@pytest.mark.parametrize("batch_norm", [False, True])
@pytest.mark.parametrize("connection", ["plain", "residual", "dense"])
def test_gradient_flow_matches_pytorch(connection, batch_norm):
    net = lessons.build_deep_net(X, Y, connection, batch_norm, depth=3)
    weights = {name: torch.tensor(blobs[0].data, requires_grad=True) for name, blobs in net.params.items()}

    def activate(x):
        return (functional.batch_norm(x, None, None, training=True) if batch_norm else x).relu()

    tops = [x := functional.conv2d(torch.tensor(X), weights["conv0"], stride=7)]
    for index in (1, 2, 3):
        tops.append(y := functional.conv2d(activate(x), weights[f"conv{index}"], padding=1))
        x = x + y if connection == "residual" else torch.cat([x, y], 1) if connection == "dense" else y
    tops.append(activate(x).flatten(1) @ weights["scores"].T)
    gradients = torch.autograd.grad(functional.cross_entropy(tops[-1], torch.tensor(Y)), tops)
    for axes, arrays in zip(caffe.plot_gradient_flow(net).axes, (tops, gradients)):
        expected = [array.square().mean().sqrt().item() for array in arrays]
        np.testing.assert_allclose(axes.lines[0].get_ydata(), expected, rtol=1e-3)


def test_batch_norm_does_not_change_the_initial_weights():
    first, second = (lessons.build_deep_net(X, Y, "dense", batch_norm, depth=2) for batch_norm in (False, True))
    assert all(np.array_equal(blobs[0].data, second.params[name][0].data) for name, blobs in first.params.items())


def test_runs_keep_their_styles_and_labels():
    solvers = {
        label: caffe.ArraySolver(lessons.build_deep_net(X, Y, depth=1), X, Y, base_lr=rate)
        for label, rate in (("not started", 0.1), ("_slow $1$", 0.001), ("fast", 0.01))
    }
    started = list(solvers.values())[1:]
    for solver in started:
        solver.step(3)
    figure = caffe.plot_training(solvers)
    (legend,) = figure.legends
    assert [text.get_text() for text in legend.texts] == ["not started", r"_slow \$1\$", "fast"]
    assert [axes.get_title() for axes in figure.axes] == ["train loss", "train accuracy"]
    for line, handle, solver in zip(figure.axes[0].lines, legend.legend_handles[1:], started, strict=True):
        assert line.get_color() == handle.get_color()
        assert line.get_ydata()[-1] == pytest.approx(solver.curves["train loss"].last)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: caffe.plot_gradient_flow([1]), "a net or a dictionary"),
        (lambda: caffe.plot_gradient_flow({}), "1 to 24"),
        (lambda: caffe.plot_training({"a": 1}), "not int"),
        (lambda: caffe.plot_training({}), "1 to 24"),
        (lambda: lessons.build_deep_net(X, Y, "skip"), '"residual" or "dense"'),
        (lambda: lessons.build_deep_net(X, Y, depth=10**6), "0 to 200"),
        (lambda: lessons.build_deep_net(X, Y[1:]), "N labels"),
        (lambda: lessons.plot_paths([3, 3]), "kernel, stride, dilation"),
        (lambda: lessons.plot_paths([(3, 2, 1)] * 90), "limit is 2048"),
    ],
)
def test_invalid_arguments_are_explained(call, message):
    with pytest.raises(caffe.CaffeLabError, match=message):
        call()
