"""A product whose weights are a blob packs them once, and again whenever that blob changes."""

import numpy as np
import pytest

import caffelab as caffe
from caffelab.backends.cpu import packing
from caffelab.compiler import compaction
from caffelab.runtime import passes
from tests.support.nets import assert_close, define_inputs, define_layer, randomize_net
from tests.support.strided_nets import assert_engines_agree, list_reference_layers

SETTINGS = "convolution_param { num_output: 6 kernel_size: 3 pad: 1 }"
WEIGHT_SHAPE = (6, 4, 3, 3)
TAIL = (
    define_layer("conv", "DynamicConvolution", "h weights", "conv", SETTINGS)
    + define_layer("tanh", "TanH", "conv", "tanh")
    + define_layer("y", "Convolution", "tanh", "y", SETTINGS)
)
HEAD = define_inputs(x=(2, 4, 5, 5)) + define_layer("h", "Sigmoid", "x", "h")
COMPUTED = (
    HEAD
    + define_layer("raw", "Parameter", "", "raw", f"parameter_param {{ shape {{ dim: {list(WEIGHT_SHAPE)} }} }}")
    + define_layer("weights", "TanH", "raw", "weights")
    + TAIL
)
WEIGHTS = np.random.default_rng(1).standard_normal(WEIGHT_SHAPE)


def create_nets(text):
    return [randomize_net(caffe.Net.from_text(text, engine=engine, device="cpu"), 0) for engine in ("tuned", "plain")]


def assert_same_blobs(tuned, plain):
    for name in plain.blobs:
        assert_close(tuned.blobs[name].data, plain.blobs[name].data, context=name)
        assert_close(tuned.blobs[name].diff, plain.blobs[name].diff, context=name)


def write_parameter(net):
    net.params["raw"][0].data[...] = WEIGHTS
    net.forward()


def write_blob(net):
    net.blobs["weights"].data[...] = WEIGHTS
    net.forward(start="conv")


def write_blob_after_forward(net):
    net.blobs["weights"].data[...] = WEIGHTS


def edit_producer(net):
    net.insert("weights", "Sigmoid")
    net.forward()


@pytest.mark.parametrize("change", [write_parameter, write_blob, write_blob_after_forward, edit_producer])
def test_both_passes_follow_a_change_of_the_weights(change):
    nets = create_nets(COMPUTED)
    for net in nets:
        net.forward()
        net.backward(y=1)
        change(net)
        net.backward(y=1)
    assert_same_blobs(*nets)


def test_unchanged_weights_are_packed_once(monkeypatch):
    calls, pack = [], packing.pack_forward
    monkeypatch.setattr(packing, "pack_forward", lambda *arguments: calls.append(1) or pack(*arguments))
    net = create_nets(COMPUTED)[0]
    for value in range(6):
        net.forward(x=np.full(net.blobs["x"].shape, value))
    assert list_reference_layers(net) == ["raw", "weights"]
    assert len(calls) == 2


def test_weights_that_are_an_input_can_differ_in_each_pass_of_a_loop(monkeypatch):
    monkeypatch.setattr(compaction, "MIN_SAVED_SIZE", 1)
    tuned, plain = create_nets(define_inputs(weights=WEIGHT_SHAPE) + HEAD + TAIL)
    for factor in range(8):
        assert_close(*(net.forward(weights=WEIGHTS * factor / 8)["y"] for net in (tuned, plain)))
    assert not list_reference_layers(tuned)
    assert_same_blobs(tuned, plain)


def test_replayed_diffs_use_the_weights_of_their_own_pass(monkeypatch):
    monkeypatch.setattr(passes, "MIN_REUSED_DIFF_SIZE", 1)
    nets = create_nets(COMPUTED)
    for net in nets:
        net.forward()
        net.backward(y=1)
        write_parameter(net)
    assert_same_blobs(*nets)


def test_weights_that_depend_on_the_input_run_as_reference_code():
    text = define_inputs(z=WEIGHT_SHAPE) + HEAD + define_layer("weights", "TanH", "z", "weights") + TAIL
    nets = create_nets(text)
    for net in nets:
        net.forward(z=WEIGHTS)
        net.backward(y=1)
    assert list_reference_layers(nets[0]) == ["conv"]
    assert_same_blobs(*nets)


@pytest.mark.parametrize("transpose_b", [False, True])
@pytest.mark.parametrize("shape", [(1, 70), (3, 5, 70), (2, 3, 4, 70)])
def test_products_with_one_computed_matrix_add_to_its_gradient(shape, transpose_b):
    settings = f"mat_mul_param {{ transpose_b: {transpose_b} }}"
    text = define_inputs(x=shape) + define_layer(
        "raw", "Parameter", "", "raw", "parameter_param { shape { dim: [70, 70] } }"
    )
    text += define_layer("weights", "TanH", "raw", "weights") + define_layer("a", "MatMul", "x weights", "a", settings)
    text += define_layer("h", "ReLU", "a", "h") + define_layer("y", "MatMul", "h weights", "y", settings)
    assert list_reference_layers(assert_engines_agree(text)) == ["raw", "weights"]
