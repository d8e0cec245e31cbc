"""Effective receptive fields against PyTorch's gradients, and their squares against a brute-force search."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import caffelab as caffe
from caffelab.analysis.features.effective_fields import EffectiveField
from tests.support.nets import assert_close, define_inputs, define_layer, randomize_net


@pytest.fixture
def net():
    def define_convolution(name, bottom, settings):
        return define_layer(name, "Convolution", bottom, name, f"convolution_param {{ num_output: 4 {settings} }}")

    net = caffe.Net.from_text(
        define_inputs(x=(2, 3, 21, 27))
        + define_convolution("first", "x", "kernel_size: 3 stride: 2")
        + define_layer("relu", "ReLU", "first", "first")
        + define_convolution("second", "first", "kernel_size: 3 dilation: 2 pad: 1")
        + define_layer("flat", "Flatten", "second", "flat")
    )
    randomize_net(net, 0)
    return net


@pytest.mark.parametrize(("cell", "channel", "sample"), [(None, None, 0), ((0, 9), 2, 1)])
def test_shares_are_the_normalized_absolute_gradient(net, cell, channel, sample):
    x = torch.tensor(net.blobs["x"].data, requires_grad=True)
    first, second = ([torch.tensor(blob.data) for blob in net.params[name]] for name in ("first", "second"))
    y = functional.conv2d(functional.conv2d(x, *first, stride=2).relu(), *second, dilation=2, padding=1)
    y[(sample, slice(None) if channel is None else channel, *(cell or (4, 5)))].sum().backward()
    expected = x.grad[sample].abs().sum(0).numpy()
    field = caffe.compute_effective_field(net, "second", cell, channel, sample)
    assert_close(field.shares, expected / expected.sum())
    assert not field.shares[~field.mask].any()
    assert not net.blobs["x"].diff.any()


@pytest.mark.parametrize("seed", range(20))
def test_the_square_is_the_smallest(seed):
    random = np.random.default_rng(seed)
    shares = random.random(random.integers(1, 9, 2)) ** 6
    shares, fraction = shares / shares.sum(), (0.3, 0.6, 0.9, 1)[seed % 4]
    top, left, bottom, right = EffectiveField(shares, shares > 0).find_square(fraction)
    assert shares[top:bottom, left:right].sum() >= fraction - 1e-9
    side = max(bottom - top, right - left) - 1
    assert all(shares[y : y + side, x : x + side].sum() < fraction - 1e-13 for y, x in np.ndindex(shares.shape))


def test_the_figure_outlines_the_field_and_the_square(net):
    (axes,) = caffe.plot_effective_fields(net, "second", 0.5).axes
    top, left, bottom, right = caffe.compute_effective_field(net, "second").find_square(0.5)
    assert axes.get_title() == f"second: field 11×11\n50% within {bottom - top}×{right - left}"
    assert [tuple(patch.get_bbox().bounds) for patch in axes.patches] == [
        (7.5, 5.5, 11, 11),
        (left - 0.5, top - 0.5, right - left, bottom - top),
    ]


def test_a_zero_gradient_is_reported(net):
    net.set_weights("second", 0)
    assert caffe.compute_effective_field(net, "second").find_square() == (0, 0, 0, 0)
    assert caffe.plot_effective_fields(net, ["first", "second"]).axes[1].get_title().endswith("no gradient")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda net: caffe.compute_effective_field(net, "flat"), "no two-dimensional maps"),
        (lambda net: caffe.compute_effective_field(net, "second", (8, 0)), "no element"),
        (lambda net: caffe.compute_effective_field(net, "second", channel=4), "4 channels"),
        (lambda net: caffe.compute_effective_field(net, "second").find_square(90), "at most 1"),
        (lambda net: caffe.plot_effective_fields(net, []), "1 to 16"),
        (lambda net: [net.set_weights("second", 3e38), caffe.compute_effective_field(net, "second")], "infinity"),
    ],
)
def test_invalid_arguments_are_explained(net, call, message):
    with pytest.raises(caffe.CaffeLabError, match=message):
        call(net)
