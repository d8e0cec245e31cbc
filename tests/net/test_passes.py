"""Net.forward and Net.backward."""

import gc
import pickle
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import caffelab as caffe
from tests.support.nets import (
    assert_close,
    build_linear_net,
    define_inputs,
    define_layer,
    generate_random_prototxt,
    randomize_net,
)

RELU = define_layer("relu", "ReLU", "y", "y")
CONV = define_layer("conv", "Convolution", "x", "y", "convolution_param { num_output: 2 kernel_size: 3 }")


def test_backward_needs_no_force_backward_and_parameter_diffs_accumulate():
    net = build_linear_net([[2, 3]])
    net.forward(x=[[1, 4]])
    for _ in range(2):
        assert_array_equal(net.backward(y=[[1]])["x"], [[2, 3]])
    assert_array_equal(net.params["ip"][0].diff, [[2, 8]])
    net.params["ip"][0].diff[...] = 10
    net.backward()
    assert_array_equal(net.params["ip"][0].diff, [[11, 14]])
    net.clear_param_diffs()
    assert not net.params["ip"][0].diff.any()


def test_in_place_layers_get_true_gradients():
    net = build_linear_net([[1]], extra_layers=define_layer("triple", "Power", "y", "y", "power_param { scale: 3 }"))
    net.forward(x=[[1]])
    net.blobs["y"].diff[...] = 2
    for _ in range(2):
        assert net.backward()["x"] == 6


def test_large_scores_are_not_clamped():
    net = caffe.Net.from_text(
        define_inputs(x=(1, 2), label=(1,)) + define_layer("loss", "SoftmaxWithLoss", "x label", "y")
    )
    assert net.forward(x=[[0, 200]])["y"] == 200
    assert np.isnan(net.forward(x=[[0, np.nan]])["y"])


def test_end_names_a_layer():
    net = build_linear_net([[1]], "act", top="h")
    assert list(net.forward(end="act")) == ["h"]
    with pytest.raises(caffe.CaffeLabError, match="Did you mean 'act'"):
        net.forward(end="h")


def test_forward_propagates_a_reshape_only_through_the_layers_that_it_runs():
    net = caffe.Net.from_text(
        define_inputs(x=(1, 1, 4, 4))
        + CONV
        + define_layer("fc", "InnerProduct", "y", "z", "inner_product_param { num_output: 1 }")
    )
    net.blobs["x"].reshape(2, 1, 6, 6)
    with pytest.raises(caffe.CaffeLabError, match=r"'fc'.*1×32.*1×8"):
        net.reshape()
    assert net.blobs["y"].shape == (1, 2, 2, 2)
    assert net.forward(end="conv")["y"].shape == (2, 2, 4, 4)


def test_loss_weights_add_to_gradients_and_propagate_down_stops_them():
    text = define_inputs(x=(1,)) + define_layer("a", "Power", "x", "a", "power_param { scale: 2 } loss_weight: 10")
    text += define_layer("b", "Power", "a", "b", "power_param { scale: 3 } loss_weight: 1")
    text += define_layer("c", "Power", "a", "c", "loss_weight: 100 propagate_down: false")
    net = caffe.Net.from_text(text)
    net.forward()
    assert net.backward()["x"] == 2 * (10 + 3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda net: net.forward(x=np.zeros((2, 2))), r"2×2.*1×2.*reshape"),
        (lambda net: net.forward(x="cat"), "not an array of numbers"),
        (lambda net: net.forward(x=None), "not an array of numbers"),
        (lambda net: net.forward({"x": 1}), "dictionary"),
        (lambda net: net.params.update(ip=[]), "Write into"),
        (lambda net: setattr(net.blobs["x"], "data", [1, 2, 3]), "1×2 blob"),
        (pickle.dumps, "net.save"),
        (lambda net: net.forward(z=1), "no blob 'z'"),
        (lambda net: net.forward(y=1), "does not read 'y'"),
        (lambda net: net.forward(np.zeros((1, 2))), r"forward\(x=array\)"),
        (lambda net: net.forward(start="relu", end="ip"), "Swap"),
        (lambda net: net.backward(x=1), "overwrite"),
        (lambda net: net.params["relu"], "no parameters"),
        (lambda net: net.blobs["ip"], "Its top is 'y'"),
        (lambda net: net.blobs["x"].reshape(-1, 2), "negative"),
        (lambda net: net.blobs["x"].reshape(10**6, 10**6), "limit"),
        (lambda net: net.blobs["x"].reshape(1.5), "whole numbers"),
    ],
)
def test_invalid_calls_change_nothing(call, message):
    net = build_linear_net([[2, 3]], extra_layers=RELU)
    net.forward(x=[[1, 1]])
    with pytest.raises(caffe.CaffeLabError, match=message):
        call(net)
    assert net.blobs["y"].data == net.forward()["y"] == 5


def test_whole_passes_reuse_their_memory():
    caffe.set_mode_cpu()
    net = caffe.Net.from_text(
        define_inputs(x=(1, 2, 8, 8)) + define_layer("act", "ReLU", "x", "h") + CONV.replace('"x"', '"h"')
    )
    mirror, addresses = net.blobs["h"].data, set()
    for value in (1, 2, 3):
        net.forward(x=value)
        net.backward(y=1)
        addresses.add((net.peek("conv").ctypes.data, net.peek("x", diff=True).ctypes.data))
    assert len(addresses) == 1
    assert (mirror == 3).all()


def test_a_deleted_net_is_freed_without_garbage_collection():
    gc.disable()
    try:
        net = build_linear_net([[1]])
        net.forward()
        runtime = weakref.ref(net.runtime)
        del net
        assert runtime() is None
    finally:
        gc.enable()


def test_a_deep_net_evaluates_deferred_tensors_without_recursion():
    text = define_inputs(c0=(1, 1, 1, 1)) + "".join(
        define_layer(f"c{i + 1}", "Concat", f"c{i}", f"c{i + 1}") for i in range(3000)
    )
    net = caffe.Net.from_text(text)
    net.forward(c0=2)
    net.backward(c3000=5)
    assert_close([net.blobs["c1"].data.item(), net.blobs["c1"].diff.item()], [2, 5])


def test_a_failed_pass_leaves_nan_in_its_outputs():
    net = caffe.Net.from_text(
        define_inputs(x=(1, 2), label=(1,)) + define_layer("loss", "SoftmaxWithLoss", "x label", "y")
    )
    with pytest.raises(caffe.CaffeLabError):
        net.forward(label=9)
    assert np.isnan(net.blobs["y"].data)


@pytest.mark.parametrize("seed", range(30))
def test_backward_can_omit_gradients(seed):
    full, partial = (randomize_net(caffe.Net.from_text(generate_random_prototxt(seed)), seed) for _ in range(2))
    random, last = np.random.default_rng(seed), len(full.layers) - 1
    slots = frozenset(slot for node in partial.graph.nodes if random.random() < 0.5 for slot in node.slots)
    seeds = {name: random.standard_normal(full.blobs[name].shape, np.float32) for name in full.outputs}
    full.forward(), partial.forward()
    full.backward(**seeds)
    partial.runtime.backward(0, last, seeds, params=slots, inputs=False)
    for slot, diffs in enumerate(zip(*(net.runtime.view.param_diffs for net in (partial, full)))):
        actual, expected = map(partial.runtime.get_array, diffs)
        assert_close(actual, expected * (slot in slots))
    partial.runtime.backward(0, last, seeds, params=frozenset())
    assert_close(partial.blobs["x"].diff, full.blobs["x"].diff)
