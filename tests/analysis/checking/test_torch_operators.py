"""The gradient check, the comparisons and live replacement, for PyTorch's custom operators."""

import numpy as np
import pytest
import torch
from torch import nn

import caffelab as caffe

CELL = """
import torch

class Cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return {forward}

    @staticmethod
    def backward(ctx, dy):
        (x,) = ctx.saved_tensors
        return {backward}

class Block(torch.nn.Module):
    def forward(self, x):
        return Cube.apply(x)

class Gate(torch.nn.Linear):
    def forward(self, x):
        return super().forward(x) * {gain}
"""


def run_cell(namespace=None, forward="x**3", backward="3 * x**2 * dy", gain=1):
    exec(
        CELL.format(forward=forward, backward=backward, gain=gain), namespace := {} if namespace is None else namespace
    )
    return namespace


def import_block(namespace):
    torch.manual_seed(0)
    return caffe.load_model(nn.Sequential(nn.Linear(3, 3), namespace["Block"](), nn.Tanh()).eval(), (2, 3))


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ({}, None),
        ({"backward": "-3 * x**2 * dy"}, "wrong sign"),
        ({"backward": "x**2 * dy"}, "constant factor"),
        ({"backward": "3 * x**2"}, "top diff ignored"),
        ({"backward": "None"}, "gradient never written"),
        ({"backward": "(3 * x**2 * dy).T"}, "transposed"),
        ({"backward": "3 * x**2 * dy, dy"}, "wrong gradient count"),
        ({"backward": "3 * x.clamp(-20, 20)**2 * dy"}, "wrong branch"),
        ({"forward": "x.data.mul_(2) ** 3"}, "bottom changed by forward"),
    ],
)
def test_mistakes_in_a_function_and_in_a_module(code, expected):
    namespace = run_cell(**code)
    for subject in (namespace["Cube"], namespace["Block"]()):
        names = [mistake.name for mistake in caffe.check_gradient(subject, (2, 3)).mistakes]
        assert expected in names if expected else not names


def test_a_module_with_parameters_and_other_arguments():
    module = nn.Sequential(nn.Conv2d(2, 3, 2), nn.BatchNorm2d(3))
    report = caffe.check_gradient(module, (2, 2, 4, 4))
    assert report.ok and len(report.gradients) == 5
    assert module[1].num_batches_tracked == 0
    assert caffe.check_gradient(nn.CrossEntropyLoss(), (3, 4), torch.tensor([0, 3, 1])).ok
    with pytest.raises(caffe.CaffeLabError, match="Pass an instance"):
        caffe.check_gradient(nn.Tanh, (2, 3))


def test_compare_takes_functions_and_modules():
    net, wrong = import_block(run_cell()), run_cell(backward="x**2 * dy")
    assert caffe.compare(net, "1", run_cell()["Cube"]).ok
    differences = caffe.compare(net, "1", wrong["Cube"]).differences
    assert [difference.error > 1e-4 for difference in differences] == [False, True]
    report = caffe.compare(net, "0", nn.Linear(3, 3))
    assert report.ok and len(report.differences) == 4
    assert not caffe.compare(net, "2", nn.Sigmoid()).ok
    (fault,) = caffe.compare_models(net, import_block(wrong)).faults
    assert (fault.layer, fault.is_in_gradient) == (net.graph.get_node("1").name, True)
    assert "0.3333 times" in fault.explanation


def test_running_a_cell_again_swaps_a_function():
    net = import_block(namespace := run_cell(backward="x**2 * dy"))
    net.forward()
    assert [mistake.name for mistake in caffe.check_gradient(net, "1").mistakes] == ["constant factor"]
    version = net.runtime.read_version()
    run_cell(namespace, forward="x**2", backward="2 * x * dy")
    assert net.runtime.read_version() != version
    np.testing.assert_allclose(net.peek("2"), np.tanh(net.peek("0") ** 2), rtol=1e-5)
    assert caffe.check_gradient(net, "1").ok


def test_running_a_cell_again_swaps_a_module_and_keeps_its_weights():
    namespace = run_cell()
    net = caffe.load_model(nn.Sequential(namespace["Gate"](3, 3)).eval(), (2, 3), opaque="0")
    (before,) = net.forward().values()
    run_cell(namespace, gain=5)
    np.testing.assert_allclose(net.peek("0"), 5 * before, rtol=1e-5)
