"""Crop offsets that are derived from the graph."""

import warnings

import numpy as np
import pytest

import caffelab as caffe
from caffelab.formats.prototxt import read_definition
from caffelab.graph.graph import build_graph
from tests.support.layer_cases import MAPS, Case
from tests.support.nets import define_inputs, define_layer


def format_fcn(crop):
    """A pad of 5 and a 3×3 kernel, pooling by 2 and a deconvolution by 2 put the input's corner at 5."""
    filters = "num_output: 1 weight_filler { type: 'gaussian' }"
    return (
        define_inputs(x=(1, 1, 8, 8))
        + define_layer("conv", "Convolution", "x", "c", f"convolution_param {{ {filters} kernel_size: 3 pad: 5 }}")
        + define_layer("relu", "ReLU", "c", "c")
        + define_layer("pool", "Pooling", "c", "p", "pooling_param { kernel_size: 2 stride: 2 }")
        + define_layer("up", "Deconvolution", "p", "u", f"convolution_param {{ {filters} kernel_size: 4 stride: 2 }}")
        + define_layer("it", "Crop", "u x", "y", crop)
    )


def assert_cropped_at(net, offset):
    y = net.forward(x=np.random.default_rng(0).standard_normal((8, 8)))["y"]
    assert y.any()
    np.testing.assert_array_equal(y, net.blobs["u"].data[..., offset : offset + 8, offset : offset + 8])


def test_crop_without_settings_warns_that_it_is_ambiguous():
    with pytest.warns(caffe.CaffeLabWarning, match=r"two things.*offset 0.*\[5, 5\].*derive_offset"):
        assert_cropped_at(caffe.Net.from_text(format_fcn("")), 0)
    with warnings.catch_warnings(action="error"):
        assert_cropped_at(caffe.Net.from_text(format_fcn("crop_param { offset: 0 }")), 0)
        assert_cropped_at(caffe.Net.from_text(format_fcn("crop_param { derive_offset: true }")), 5)
        Case("Crop", "", [MAPS, (1, 1, 2, 2)]).build_net()  # No offset follows from this graph.
    with pytest.raises(caffe.CaffeLabError, match=r"'it'.*do not come from one blob"):
        Case("Crop", "crop_param { derive_offset: true }", [MAPS, MAPS]).build_net()


def test_derived_offsets_follow_an_edit_and_its_undo():
    net = caffe.Net.from_text(format_fcn("crop_param { derive_offset: true }"))
    net.edit("conv", pad=3)
    assert_cropped_at(net, 3)
    net.undo()
    assert_cropped_at(net, 5)


@pytest.mark.parametrize(("model", "offsets"), [("hed", [34, 35, 36, 38, 42]), ("fcn8s", [5, 9, 31])])
def test_derived_offsets_of_published_nets(shared, model, offsets):
    definition = read_definition(shared / "zoo" / model / "deploy.prototxt")
    for spec in definition.net.layer:
        if spec.type == "Crop":
            spec.ClearField("crop_param")
            spec.crop_param.derive_offset = True
    graph = build_graph(definition, caffe.TEST, 0, (), np.dtype("f4"))
    assert [list(node.layer.param.offset) for node in graph.nodes if node.type == "Crop"] == [[n, n] for n in offsets]
