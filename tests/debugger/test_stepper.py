import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import caffelab as caffe
from tests.support.deep_nets import define_deep_net, define_dense_blocks, define_fan_out, define_input_skips
from tests.support.nets import (
    assert_close,
    assume_same_branches,
    build_linear_net,
    define_inputs,
    define_layer,
    generate_random_prototxt,
    randomize_net,
)

moves = st.sampled_from(["forward", "backward", "undo", "reset"]) | st.integers(0, 1000)


@given(st.integers(0, 10**6), st.lists(moves, max_size=15))
def test_any_sequence_of_moves_matches_one_pass(seed, move_sequence):
    net, plain = (
        randomize_net(caffe.Net.from_text(generate_random_prototxt(seed, vary_shapes=True), engine=engine), seed)
        for engine in ("tuned", "plain")
    )
    stepper, reference_stepper = caffe.Stepper(net), caffe.Stepper(plain)
    for move in move_sequence:
        if isinstance(move, str):
            getattr(stepper, move)()
        else:
            stepper.go_to(move % (2 * stepper.layer_count + 1))
    if stepper.score_output:
        stepper.target = reference_stepper.target = 0
    while stepper.position < 2 * stepper.layer_count:
        stepper.backward()
    reference_stepper.go_to(stepper.position)
    assume_same_branches(net, plain)
    for name, blob in plain.blobs.items():
        assert_close(net.blobs[name].data, blob.data, 1e-3, name)
        assert_close(net.blobs[name].diff, blob.diff, 1e-3, name)
    for name, blobs in plain.params.items():
        for actual, expected in zip(net.params[name], blobs):
            assert_close(actual.data, expected.data, 1e-3, name)
            assert_close(actual.diff, expected.diff, 1e-3, name)


def test_each_step_runs_one_layer():
    net = build_linear_net([[-1]], extra_layers=define_layer("relu", "ReLU", "y", "y"))
    net.blobs["x"].data[...] = 2
    stepper, observed = caffe.Stepper(net), []
    for move in [stepper.forward] * 3 + [stepper.undo]:
        move()
        observed.append((stepper.layer, net.blobs["y"].data.item()))
    assert observed == [("x", 0), ("ip", -2), ("relu", 0), ("ip", -2)]


def test_replaying_a_backward_step_adds_nothing_twice():
    net = build_linear_net([[2, 3]])
    net.blobs["x"].data[...] = [[1, 4]]
    stepper = caffe.Stepper(net)
    for _ in range(3):
        stepper.backward()
        assert_array_equal(net.params["ip"][0].diff, [[1, 4]])
        stepper.undo()
        assert not net.params["ip"][0].diff.any()


def test_backward_starts_from_the_top_class_or_the_chosen_one():
    net = build_linear_net([[1, 0], [0, 5]])
    net.labels = ["left, port", "right"]
    net.blobs["x"].data[...] = 1
    stepper = caffe.Stepper(net)
    stepper.run_to("ip", backward=True)
    assert_array_equal(net.blobs["x"].diff, [[0, 5]])
    stepper.target = "Port"
    assert_array_equal(net.blobs["x"].diff, [[1, 0]])
    for invalid_target, message in (("rihgt", "Did you mean 'right'"), (2, "has 2")):
        with pytest.raises(caffe.CaffeLabError, match=message):
            stepper.target = invalid_target


def test_undo_keeps_the_users_writes():
    net = build_linear_net([[1]], extra_layers=define_layer("relu", "ReLU", "y", "z"))
    net.blobs["x"].data[...] = 1
    stepper = caffe.Stepper(net)
    stepper.run_to("relu")
    net.params["ip"][0].data[...] = 9
    stepper.sync_with_net()
    assert stepper.is_outdated
    stepper.undo()
    assert (net.params["ip"][0].data, net.blobs["y"].data, stepper.is_outdated) == (9, 9, False)


def test_a_failure_stops_before_its_layer_and_the_run_can_resume():
    text = (
        define_inputs(x=(1, 2), label=(1,))
        + define_layer("act", "TanH", "x", "h")
        + define_layer("loss", "SoftmaxWithLoss", "h label", "y")
    )
    net = caffe.Net.from_text(text)
    net.blobs["x"].data[...] = net.blobs["label"].data[...] = 5
    stepper = caffe.Stepper(net)
    with pytest.raises(caffe.CaffeLabError, match="label 5"):
        stepper.run_to("loss")
    assert stepper.layer == "act"
    assert_close(net.blobs["h"].data, np.tanh([[5, 5]]))
    net.blobs["label"].data[...] = 1
    stepper.forward()
    assert net.blobs["y"].data == pytest.approx(np.log(2))


def copy_arrays(net):
    blobs = [*net.blobs.values(), *(blob for view in net.layers for blob in view.blobs)]
    return [array.copy() for blob in blobs for array in (blob.data, blob.diff)]


@pytest.mark.parametrize("seed", range(6))
def test_undo_restores_every_array_of_the_step_before(seed):
    net = randomize_net(caffe.Net.from_text(generate_random_prototxt(seed, vary_shapes=True), caffe.TRAIN), seed)
    stepper, history = caffe.Stepper(net), []
    for position in range(2 * stepper.layer_count):
        history.append(copy_arrays(net))
        stepper.go_to(position + 1)
    for expected_arrays in reversed(history):
        stepper.undo()
        for actual, expected in zip(copy_arrays(net), expected_arrays, strict=True):
            assert_array_equal(actual, expected)


@pytest.mark.parametrize("topology", [define_dense_blocks, define_fan_out, define_input_skips])
def test_undo_after_one_backward_pass_matches_stepping_there(topology):
    undone, stepped = (
        caffe.Stepper(randomize_net(caffe.Net.from_text(define_deep_net(topology, 40)), 0)) for _ in range(2)
    )
    undone.go_to(2 * undone.layer_count)
    for _ in range(20):
        undone.undo()
    while stepped.position < undone.position:
        stepped.backward()
    for actual, expected in zip(copy_arrays(undone.net), copy_arrays(stepped.net), strict=True):
        assert_close(actual, expected)
