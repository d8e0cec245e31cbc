"""What the fusion patterns match, and the memory plans that result."""

import numpy as np
import pytest

import caffelab as caffe
from caffelab.compiler.fusion import FUSION_PATTERNS, register_fusion
from caffelab.compiler.fusion_plan import ChannelSlice
from caffelab.compiler.lowering import ElementwiseLowering
from tests.support.nets import assert_close, define_inputs, define_layer, randomize_net

INPUT = define_inputs(x=(2, 3, 4, 5))


def define_convolution(bottom, top):
    return define_layer(top, "Convolution", bottom, top, "convolution_param { num_output: 3 kernel_size: 1 }")


def run_forward(text, engine="tuned"):
    net = randomize_net(caffe.Net.from_text(text, engine=engine), 0)
    net.forward()
    return net


def list_unstored_names(net):
    return sorted(value.name for value in net.runtime.get_layout().fusion.unstored)


@pytest.mark.parametrize(
    ("layer_types", "expected"),
    [
        (["BatchNorm", "Scale", "ReLU"], ["h1", "h2", "h3"]),
        (["ReLU", "Scale"], ["h2"]),
        (["BN", "Scale"], ["h2"]),
        (["Scale", "BNLL"], []),
        (["Scale", "TanH"], ["h1", "h2"]),
    ],
)
def test_elementwise_layers_fuse_only_in_stage_order(layer_types, expected):
    text = define_inputs(h0=(2, 3, 4, 5))
    text += "".join(
        define_layer(f"h{i + 1}", layer_type, f"h{i}", f"h{i + 1}") for i, layer_type in enumerate(layer_types)
    )
    assert list_unstored_names(run_forward(text + define_convolution(f"h{len(layer_types)}", "y"))) == expected


@pytest.mark.parametrize(
    ("settings", "other_consumer"), [("loss_weight: 1", ""), ("", define_layer("z", "BNLL", "h", "z"))]
)
def test_a_top_that_is_needed_outside_the_kernels_is_stored(settings, other_consumer):
    text = INPUT + define_layer("h", "ReLU", "x", "h", settings) + define_convolution("h", "y") + other_consumer
    assert list_unstored_names(run_forward(text)) == []


def test_a_dense_block_is_one_buffer():
    text = INPUT + define_convolution("x", "a") + define_layer("xa", "Concat", "x a", "xa")
    net = run_forward(text + define_convolution("xa", "b") + define_layer("y", "Concat", "xa b", "y"))
    layout = net.runtime.get_layout()
    offsets = {value.name: tensor.start.offset for value, tensor in layout.memory.tensors.items()}
    assert offsets == {"y": 0, "xa": 0, "x": 0, "a": 3, "b": 6}
    assert {owner.name for owner in layout.memory.owners.values()} == {"y"}
    assert [node.name for node in net.graph.nodes if layout.is_view(node)] == ["xa", "y"]


def test_a_repeated_concat_bottom_is_copied():
    net = run_forward(INPUT + define_layer("y", "Concat", "x x", "y"))
    assert not net.runtime.get_layout().is_view(net.graph.get_node("y"))
    assert_close(net.blobs["y"].data, np.tile(net.blobs["x"].data, (1, 2, 1, 1)))


@pytest.fixture
def restored_patterns():
    original = list(FUSION_PATTERNS)
    yield
    FUSION_PATTERNS[:] = original


@pytest.mark.usefixtures("restored_patterns")
def test_a_registered_pattern_changes_the_memory_plan():
    @register_fusion
    def store_identity_in_place(span, rules, plan):
        for node, rule in rules.items():
            if isinstance(rule, ElementwiseLowering) and node.spec.relu_param.negative_slope == 1:
                plan.slices[node.bottoms[0]] = ChannelSlice(rule.top, 0)

    text = (
        INPUT + define_convolution("x", "h") + define_layer("y", "ReLU", "h", "y", "relu_param { negative_slope: 1 }")
    )
    net = run_forward(text)
    tensors = {value.name: tensor for value, tensor in net.runtime.get_layout().memory.tensors.items()}
    assert tensors["h"] == tensors["y"] != tensors["x"]
    assert_close(net.blobs["y"].data, run_forward(text, "plain").blobs["y"].data)
