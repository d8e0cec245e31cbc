"""Channel origins and feature reuse in dense blocks."""

import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import caffelab as caffe
from caffelab.analysis.features import origins
from caffelab.analysis.features.alignment import infer_current_shapes
from tests.support.feature_nets import define_convolution
from tests.support.nets import assert_close, define_inputs, define_layer, randomize_net


@pytest.mark.parametrize("rename", [False, True])
def test_origins_and_reuse_depend_on_the_graph_and_not_on_names(rename):
    original = caffe.zoo.load("densenet_bc", depth=22, growth=3)
    names = {view.name: f"n{-index}" if rename else view.name for index, view in enumerate(original.layers)}
    text = re.sub(r'(name|top|bottom): "(.*)"', lambda m: f'{m[1]}: "{names.get(m[2], m[2])}"', original.to_text())
    net = randomize_net(caffe.Net.from_text(text), 0)
    blocks = origins.feature_reuse(net)
    assert len(blocks) == 3
    for block, stage, entrance, width, after in zip(
        blocks, (2, 3, 4), ("conv1", "pool2", "pool3"), (6, 7, 8), ("conv2_blk", "conv3_blk", "fc6")
    ):
        sources = [names[name] for name in [entrance, *(f"conv{stage}_{unit}/x2" for unit in (1, 2, 3))]]
        targets = [names[name] for name in [*(f"conv{stage}_{unit}/x1" for unit in (1, 2, 3)), after]]
        assert (block.sources, block.targets, block.channels) == (sources, targets, [width, 3, 3, 3])
        edges, expected = np.cumsum([0, width, 3, 3, 3]), np.full((4, 4), np.nan)
        for row, column in zip(*np.triu_indices(4)):
            expected[row, column] = abs(net.params[targets[column]][0].data[:, edges[row] : edges[row + 1]]).mean()
        assert_close(block.weights, expected, 1e-6)
        expected_origins = [
            (source, channel) for source, size in zip(sources, block.channels) for channel in range(size)
        ]
        for name in (f"concat_{stage}_3", f"conv{stage}_blk/bn", f"relu{stage}_blk"):
            assert origins.channel_origins(net, names[name]) == expected_origins


def test_the_spans_of_one_value_equal_those_of_the_whole_graph():
    net = caffe.zoo.load("densenet_bc", depth=22, growth=3)
    shapes, expected = infer_current_shapes(net), origins.get_channel_spans(net)
    for value in net.graph.values:
        assert origins.find_value_spans(net, value, shapes) == expected.get(value, [])


def test_blocks_with_other_concatenation_patterns():
    text = (
        define_inputs(x=(1, 2, 3, 3))
        + define_convolution("a", "x", "num_output: 1 kernel_size: 1")
        + define_layer("xa", "Concat", "a x", "xa")
    )
    text += define_convolution("b", "xa", "num_output: 3 kernel_size: 1 group: 3") + define_layer(
        "all", "Concat", "b a x", "all"
    )
    net = caffe.Net.from_text(text)
    net.params["b"][0].data.flat = [-5, 1, 3]
    (block,) = origins.feature_reuse(net)
    assert (block.sources, block.targets) == (["x", "a", "b"], ["a", "b"])
    assert_array_equal(block.weights[:, 1], [2, 5, np.nan])
    side_by_side = "".join(define_convolution(name, "x", "num_output: 1 kernel_size: 1") for name in "ab")
    inception = define_inputs(x=(1, 2, 3, 3)) + side_by_side + define_layer("ab", "Concat", "a b", "ab")
    assert not origins.feature_reuse(
        caffe.Net.from_text(inception + define_convolution("c", "ab", "num_output: 1 kernel_size: 1"))
    )


def test_a_concatenation_of_other_channels_or_of_pooled_ones_is_no_dense_block():
    start = define_inputs(x=(1, 4, 4, 4)) + define_convolution("a", "x", "num_output: 4 kernel_size: 1")
    shuffle_unit = (
        define_layer("halves", "Slice", "a", "left right")
        + define_convolution("b", "right", "num_output: 2 kernel_size: 1")
        + define_layer("all", "Concat", "left b", "all")
    )
    reduction_unit = (
        define_layer("xa", "Concat", "other a", "xa")
        + define_layer("pool", "Pooling", "xa", "pool", "pooling_param { kernel_size: 2 stride: 2 }")
        + define_convolution("b", "xa", "num_output: 2 kernel_size: 2 stride: 2")
        + define_layer("all", "Concat", "pool b", "all")
    )
    other = define_convolution("other", "x", "num_output: 4 kernel_size: 1")
    for text in (shuffle_unit, other + reduction_unit):
        assert not origins.feature_reuse(caffe.Net.from_text(start + text))
