"""Work and memory follow a net's size. Calls are counted, as a test of time would depend on the machine."""

import cProfile
import tracemalloc

import pytest

import caffelab as caffe
from tests.support.deep_nets import (
    TOPOLOGIES,
    define_deep_net,
    define_dense_blocks,
    define_input_skips,
    define_sequential,
    exercise_net,
)


def count_calls(topology, count):
    profile = cProfile.Profile()
    profile.runcall(exercise_net, define_deep_net(topology, count))
    return sum(entry.callcount for entry in profile.getstats())


@pytest.mark.parametrize("topology", TOPOLOGIES)
def test_four_times_the_layers_take_about_four_times_the_work(topology):
    exercise_net(define_deep_net(topology, 20))
    assert count_calls(topology, 480) < 5 * count_calls(topology, 120)


def count_undo_calls(topology, layer_count, method):
    """To undo every step of the backward pass, which ran in one pass or step by step."""
    stepper = caffe.Stepper(caffe.Net.from_text(define_deep_net(topology, layer_count)))
    stepper.go_to(stepper.layer_count)
    while stepper.position < 2 * stepper.layer_count:
        stepper.go_to(2 * stepper.layer_count if method == "one pass" else stepper.position + 1)
    with cProfile.Profile() as profile:
        for _ in range(stepper.layer_count):
            stepper.undo()
    assert stepper.position == stepper.layer_count
    return sum(entry.callcount for entry in profile.getstats())


@pytest.mark.parametrize("method", ["one pass", "step by step"])
@pytest.mark.parametrize("topology", [define_sequential, define_dense_blocks, define_input_skips])
def test_undoing_the_backward_steps_of_ten_times_the_layers_takes_ten_times_the_work(topology, method):
    count_undo_calls(topology, 20, method)  # Compiles the kernels.
    assert count_undo_calls(topology, 600, method) < 11 * count_undo_calls(topology, 60, method)


def test_checkpoints_take_memory_in_proportion_to_the_steps():
    sizes = []
    for layer_count in (20, 100, 400):
        stepper = caffe.Stepper(caffe.Net.from_text(define_deep_net(define_sequential, layer_count)))
        stepper.go_to(stepper.layer_count)
        tracemalloc.start()
        for _ in range(stepper.layer_count):
            stepper.backward()
        sizes.append(tracemalloc.get_traced_memory()[0])
        tracemalloc.stop()
    assert sizes[2] < 5 * sizes[1]


def test_five_thousand_layers_take_about_ten_times_the_memory_of_five_hundred():
    peaks = []
    for count in (50, 500, 5000):
        tracemalloc.start()
        net = caffe.Net.from_text(define_deep_net(TOPOLOGIES[0], count))
        net.backward(**net.forward(b0=1))
        assert "<svg" in net._repr_svg_()
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 12 * peaks[1]
