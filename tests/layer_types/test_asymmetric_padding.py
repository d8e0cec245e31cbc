"""`pad_end`, `auto_pad` and `output_pad` in edits, in the explorer and in Winograd's algorithm."""

import numpy as np
import pytest

import caffelab as caffe
from tests.support.layer_cases import MAPS, Case, format_convolution_param
from tests.support.nets import assert_close


def build_convolution(fields, layer_type="Convolution"):
    net = Case(layer_type, format_convolution_param(f"kernel_size: 3 {fields}"), [MAPS]).build_net(engine="plain")
    net.forward()
    return net


@pytest.mark.parametrize(
    ("layer_type", "fields"),
    [
        ("Convolution", "stride: 2 pad: [1, 0] pad_end: 1"),
        ("Convolution", "stride: 2 auto_pad: SAME_UPPER"),
        ("Deconvolution", "stride: 2 pad: 1 output_pad: 1"),
    ],
)
def test_keep_size_works_with_any_padding(layer_type, fields):
    net = build_convolution(fields, layer_type)
    shape = net.blobs["y"].shape
    for kernel_size in (5, 1):
        net.edit("it", kernel_size=kernel_size, keep_size=True)
        assert net.blobs["y"].shape == shape


@pytest.mark.parametrize(
    ("layer_type", "fields", "formula"),
    [
        ("Convolution", "pad_end: [1, 2]", "width ⌊(6 + (0 + 2) − 3) / 1⌋ + 1 = 6"),
        ("Deconvolution", "stride: 2 output_pad: 1", "width (6 − 1)·2 + 3 − (0 − 1) = 14"),
    ],
)
def test_the_explorer_shows_asymmetric_padding(layer_type, fields, formula):
    net = build_convolution(fields, layer_type)
    explorer = caffe.ConvExplorer(net, "it")
    assert explorer.view_state["formula"][-1] == formula
    assert_close(explorer.pictures["output"], net.blobs["y"].data[0])
    for mode in explorer.view_state["modes"]:
        explorer.mode = mode
        for name, values in explorer.pictures.items():
            derivation = explorer.point(name, *np.subtract(values.shape, 1))
            assert not derivation.steps or derivation.value == values.flat[-1]
    explorer.close()


def test_winograd_reads_pad_end():
    net = build_convolution("pad: [0, 1] pad_end: [2, 0]")
    expected = net.forward()["y"]
    net.use("winograd", "it")
    assert_close(net.forward()["y"], expected)


@pytest.mark.parametrize(
    ("fields", "message"), [("pad: 1 auto_pad: SAME_LOWER", "Remove `pad`"), ("output_pad: 1", "only Deconvolution")]
)
def test_conflicting_settings_are_errors(fields, message):
    with pytest.raises(caffe.CaffeLabError, match=message):
        build_convolution(fields)
