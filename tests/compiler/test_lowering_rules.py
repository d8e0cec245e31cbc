"""A lowering rule that is registered from outside the package gives a new layer class kernels."""

from collections import Counter
from unittest.mock import patch

import numpy as np
import pytest

import caffelab as caffe
from caffelab.backends.operands import REDUCE_WEIGHTED
from caffelab.backends.window import POINTWISE_WINDOW
from caffelab.compiler.lowering import LOWERING_RULES, LoweringRule, register_lowering
from caffelab.layer_types.base import ArrayLayer, Parameter
from tests.support.nets import assert_close, define_inputs, define_layer, randomize_net

reference_calls = Counter()


class WeightedDifference(ArrayLayer):
    """y = weight · a - b, with one weight for each channel."""

    bottom_count = 2

    def parameters(self, bottoms):
        return [Parameter("weight", (bottoms[0][1], 1, 1))]

    def forward(self, run):
        reference_calls["forward"] += 1
        return [run.params[0] * run.bottoms[0] - run.bottoms[1]]

    def backward(self, run, top_diffs):
        reference_calls["backward"] += 1
        (dy,) = top_diffs
        return [run.params[0] * dy, -dy, (dy * run.bottoms[0]).sum(axis=(0, 2, 3))[:, None, None]]


class WeightedDifferenceLowering(LoweringRule):
    """The product is a 1×1 depthwise convolution."""

    fuses_inputs = True

    def is_applicable(self):
        return self.top_shape[1] > 1

    def pack_weights(self, builder):
        return builder.pack_parameter(self.node.slots[0], builder.device.packing.pack_depthwise, self.top_shape[1])

    def emit_forward(self, builder):
        a, b = map(builder.get_input, self.node.bottoms)
        weights = self.pack_weights(builder)
        builder.program.reduce_windows(a, builder.get_output(self.top), POINTWISE_WINDOW, REDUCE_WEIGHTED, weights)
        builder.program.copy(b, builder.get_output(self.top, accumulate=True), -1.0)

    def emit_backward(self, builder):
        (a, b), dy, weights = self.node.bottoms, builder.get_diff(self.top), self.pack_weights(builder)
        if builder.get_param_gradient_flags(self.node)[0]:
            x, dst = builder.get_input(a), builder.reserve_param_diff(self.node, self.node.slots[0])
            builder.program.add_depthwise_weight_gradient(x, dy, POINTWISE_WINDOW, dst, builder.workspace)
        with builder.write_gradient(a) as dx:
            builder.program.reduce_windows_backward(dy, dx, POINTWISE_WINDOW, REDUCE_WEIGHTED, weights=weights)
        builder.copy_gradient(dy, b, -1.0)


@pytest.fixture(autouse=True)
def registered_rule(register):
    register("WeightedDifference", WeightedDifference)
    reference_calls.clear()
    with patch.dict(LOWERING_RULES):
        register_lowering(WeightedDifference)(WeightedDifferenceLowering)
        yield


def run_passes(text, phase=caffe.TEST, engine="tuned"):
    net = randomize_net(caffe.Net.from_text(text, phase, engine=engine), 0)
    net.forward()
    net.backward(y=np.random.default_rng(1).standard_normal(net.blobs["y"].shape))
    return net


def define_net(channel_count=5, layer_type="WeightedDifference", settings=""):
    shape = (2, channel_count, 3, 4)
    return define_inputs(a=shape, b=shape) + define_layer("difference", layer_type, "a b", "y", settings)


def assert_matches_formula(net):
    a, b, y, weight = (*map(net.blobs.get, "aby"), net.params["difference"][0])
    assert_close(y.data, weight.data * a.data - b.data)
    assert_close(a.diff, weight.data * y.diff)
    assert_close(weight.diff.ravel(), np.einsum("nchw,nchw->c", y.diff, a.data))


def test_kernels_compute_values_and_gradients_without_the_reference_code():
    net = run_passes(define_net())
    assert_matches_formula(net)
    assert_close(net.blobs["b"].diff, -net.blobs["y"].diff)
    assert not reference_calls
    assert net.implementations("difference") == ["tuned", "plain"]


def test_packed_weights_follow_a_parameter_write():
    net = run_passes(define_net())
    net.params["difference"][0].data[...] = 3
    assert_close(net.forward()["y"], 3 * net.blobs["a"].data - net.blobs["b"].data)
    assert not reference_calls


@pytest.mark.parametrize("phase", [caffe.TEST, caffe.TRAIN])
def test_elementwise_layers_fuse_into_the_new_kernels(phase):
    text = (
        define_inputs(x=(2, 5, 3, 4))
        + define_layer("norm", "BatchNorm", "x", "normalized")
        + define_layer("scale", "Scale", "normalized", "scaled", "scale_param { bias_term: true }")
        + define_layer("prelu", "PReLU", "scaled", "a")
        + define_layer("tanh", "TanH", "x", "b")
        + define_layer("difference", "WeightedDifference", "a b", "y")
    )
    tuned = run_passes(text, phase)
    assert not reference_calls
    assert tuned.runtime.get_layout().find_fusion_target(tuned.graph.get_node("norm")).name == "difference"
    plain = run_passes(text, phase, engine="plain")
    assert reference_calls == {"forward": 1, "backward": 1}
    blobs = ([*net.blobs.values(), *(blob for view in net.layers for blob in view.blobs)] for net in (tuned, plain))
    for actual, expected in zip(*blobs, strict=True):
        assert_close(actual.data, expected.data)
        assert_close(actual.diff, expected.diff)


@pytest.mark.parametrize(
    "options",
    [{"channel_count": 1}, {"settings": "propagate_down: [true, false]"}, {"layer_type": "Subclass"}],
    ids=["not applicable", "blocked gradient", "subclass"],
)
def test_reference_code_runs_when_no_rule_applies(register, options):
    register("Subclass", type("Subclass", (WeightedDifference,), {}))
    assert_matches_formula(run_passes(define_net(**options)))
    assert reference_calls == {"forward": 1, "backward": 1}
