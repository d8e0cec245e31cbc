"""A backward pass that reuses the memory of its diffs gives the same diffs as one that keeps them."""

import gc
import tracemalloc
import weakref

import numpy as np
import pytest
from hypothesis import settings
from hypothesis.stateful import run_state_machine_as_test

import caffelab as caffe
from caffelab.compiler import backward
from caffelab.runtime import passes, replay
from tests.support.engine_comparison import TunedAgainstPlain
from tests.support.nets import define_inputs, define_layer, generate_random_prototxt, randomize_net
from tests.support.strided_nets import generate_strided_prototxt


@pytest.fixture(autouse=True)
def reuse_all_diffs(monkeypatch):
    monkeypatch.setattr(passes, "MIN_REUSED_DIFF_SIZE", 0)
    monkeypatch.setattr(replay, "MAX_CACHED_SEGMENT_SIZE", 0)


@pytest.fixture
def replayed_segments(monkeypatch):
    segments, run_segment = [], replay.BackwardReplay._run_segment
    monkeypatch.setattr(
        replay.BackwardReplay, "_run_segment", lambda *arguments: segments.append(1) or run_segment(*arguments)
    )
    return segments


def create_residual_net(depth, width=32, rows=64):
    text, x = define_inputs(x=(rows, width)), "x"
    for index in range(depth):
        text += define_layer(
            f"fc{index}", "InnerProduct", x, f"fc{index}", f"inner_product_param {{ num_output: {width} }}"
        )
        text += define_layer(f"norm{index}", "LayerNorm", f"fc{index}", f"norm{index}")
        text += define_layer(f"sum{index}", "Eltwise", f"{x} norm{index}", x := f"sum{index}")
    return randomize_net(caffe.Net.from_text(text, device="cpu"), 0)


def run_passes(net, seed=0):
    random = np.random.default_rng(seed)
    net.forward(x=random.standard_normal(net.blobs["x"].shape))
    net.backward(**{name: random.standard_normal(net.blobs[name].shape) for name in net.outputs})


def read_diffs(net):
    layer_diffs = [net.peek(index, diff=True).copy() for index in range(len(net.layers))]
    return layer_diffs + [blob.diff.copy() for layer in net.layers for blob in layer.blobs]


@pytest.mark.parametrize("generate_prototxt", [generate_random_prototxt, generate_strided_prototxt])
def test_replayed_diffs_are_identical_to_kept_ones(generate_prototxt, monkeypatch, replayed_segments):
    for seed in range(24):
        monkeypatch.setattr(backward, "SEGMENT_TO_CHECKPOINT_RATIO", seed % 3)
        results = []
        for minimum_size in (np.inf, 0):
            monkeypatch.setattr(passes, "MIN_REUSED_DIFF_SIZE", minimum_size)
            net = randomize_net(caffe.Net.from_text(generate_prototxt(seed), device="cpu"), seed)
            caffe.set_random_seed(seed)
            run_passes(net)
            if seed % 2:  # The diffs outlive the data and the parameters from which they were computed.
                randomize_net(net, seed + 1).forward()
            results.append(read_diffs(net))
        for expected, actual in zip(*results, strict=True):
            np.testing.assert_array_equal(actual, expected, err_msg=str(seed))
    assert len(replayed_segments) > 24


def test_random_reads_writes_and_partial_passes(monkeypatch):
    monkeypatch.setattr(backward, "SEGMENT_TO_CHECKPOINT_RATIO", 1)
    run_state_machine_as_test(TunedAgainstPlain, settings=settings(max_examples=12, stateful_step_count=15))


def test_the_diffs_take_a_fraction_of_the_memory_of_the_data(monkeypatch):
    monkeypatch.setattr(replay.Evaluator, "MAX_CACHED_BYTES", 0)
    net = create_residual_net(depth=40, rows=512)
    run_passes(create_residual_net(depth=2))  # It loads the kernels.
    tracemalloc.start()
    try:
        for seed in range(2):
            run_passes(net, seed)
        assert all(net.peek(index, diff=True).any() for index in range(len(net.layers)))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 1.8 * 4 * net.runtime.get_layout().memory.size


def test_the_next_forward_pass_frees_the_data_that_a_replay_would_use():
    net = create_residual_net(depth=3)
    run_passes(net)
    arena = weakref.ref(net.runtime._store.state.arena[1].get_arena())
    gc.disable()
    try:
        net.forward()
        assert arena() is None
    finally:
        gc.enable()


def test_reading_every_diff_replays_each_segment_once(replayed_segments):
    net = create_residual_net(depth=30)
    run_passes(net)
    assert net.blobs["x"].diff.any() and not replayed_segments
    read_diffs(net)
    assert 3 <= len(replayed_segments) <= 90 / backward.SEGMENT_TO_CHECKPOINT_RATIO + 1


def test_a_retained_diff_is_refreshed_without_a_replay(replayed_segments):
    net, expected = create_residual_net(depth=3), create_residual_net(depth=3)
    diff = net.blobs["fc1"].diff
    run_passes(net)
    assert not replayed_segments
    run_passes(expected)
    np.testing.assert_array_equal(diff, expected.blobs["fc1"].diff)
