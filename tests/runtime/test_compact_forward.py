"""A forward loop that reuses the memory of its blobs gives the same values as one that stores them all."""

import copy
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import caffelab as caffe
from caffelab.backends.cpu import fused_expansion, temporaries
from caffelab.backends.cpu.simd import LANES
from caffelab.backends.host_memory import BufferPool
from caffelab.compiler import compaction
from caffelab.runtime import repeated_forward
from caffelab.runtime.repeated_forward import MIN_UNINSPECTED_COUNT
from tests.support.attention_nets import generate_attention_prototxt
from tests.support.interrupting import run_with_interrupt
from tests.support.nets import define_inputs, define_layer, generate_random_prototxt, randomize_net
from tests.support.strided_nets import generate_strided_prototxt

CONVOLUTION = "convolution_param { num_output: 8 kernel_size: 3 pad: 1 }"


@pytest.fixture(autouse=True)
def compact_small_nets(monkeypatch):
    """New arenas hold NaN, so that a kernel cannot find a value that an earlier pass left."""
    acquire = BufferPool.acquire
    monkeypatch.setattr(compaction, "MIN_SAVED_SIZE", 1)
    monkeypatch.setattr(BufferPool, "acquire", lambda *arguments: (array := acquire(*arguments)).fill(np.nan) or array)


@pytest.fixture
def replays(monkeypatch):
    calls, replay = [], repeated_forward._replay
    monkeypatch.setattr(repeated_forward, "_replay", lambda *arguments: calls.append(1) or replay(*arguments))
    return calls


def create_net(text, seed=0):
    return randomize_net(caffe.Net.from_text(text, device="cpu"), seed)


def define_chain(depth=6, size=6):
    text, x = define_inputs(x=(2, 8, size, size)), "x"
    for index in range(depth):
        text += define_layer(f"conv{index}", "Convolution", x, f"conv{index}", CONVOLUTION)
        text += define_layer(f"relu{index}", "ReLU", f"conv{index}", f"relu{index}")
        text += define_layer(f"sum{index}", "Eltwise", f"{x} relu{index}", x := f"sum{index}")
    return text


def run_passes(net, count=MIN_UNINSPECTED_COUNT + 2, seed=0):
    """Run `count` passes on different inputs. The last has the inputs of `seed`, and its outputs are returned."""
    shapes = {name: net.blobs[name].shape for name in net.inputs}
    for index in reversed(range(count)):
        random = np.random.default_rng(seed + index)
        outputs = net.forward(**{name: random.standard_normal(shape) for name, shape in shapes.items()})
    return outputs


def is_compact(net):
    """Return whether the last pass was compact, and has not been replayed."""
    arena = net.runtime._store.state.arena
    return bool(arena) and getattr(arena[1]._buffers, "func", None) is repeated_forward._replay


def read_tops(net):
    return [net.peek(index) for index in range(len(net.layers))]


def run_backward(net):
    net.backward(**dict.fromkeys(net.outputs, 1))
    layer_diffs = [net.peek(index, diff=True) for index in range(len(net.layers))]
    return layer_diffs, [blob.diff.copy() for layer in net.layers for blob in layer.blobs]


@pytest.mark.parametrize("generate", [generate_random_prototxt, generate_strided_prototxt, generate_attention_prototxt])
def test_outputs_tops_and_diffs_are_identical_to_those_of_one_pass(generate, replays):
    compact_count = 0
    for seed in range(80):
        net = create_net(generate(seed), seed)
        outputs = run_passes(net)
        if not is_compact(net):
            continue
        assert len(replays) == compact_count
        compact_count += 1
        reference = create_net(generate(seed), seed)
        np.testing.assert_equal(outputs, run_passes(reference, 1), err_msg=str(seed))
        for read in (read_tops, run_backward)[seed % 2 :]:
            np.testing.assert_equal(read(net), read(reference), err_msg=str(seed))
        assert len(replays) == compact_count
    assert compact_count >= 8


def write_weights(net):
    net.params["conv1"][0].data[...] = 0.5


def write_blob(net):
    net.blobs["sum2"].data[...] = 1
    net.forward(start="conv3")


def edit_and_undo(net):
    net.edit("relu2", negative_slope=0.5)
    net.undo()


def change_batch(net):
    net.blobs["x"].reshape(1, 8, 6, 6)
    run_passes(net, 1)


@pytest.mark.parametrize(
    "change",
    [
        write_weights,
        write_blob,
        edit_and_undo,
        change_batch,
        lambda net: net.edit("conv4", kernel_size=1, pad=0),
        lambda net: net.forward(start="conv3"),
        lambda net: net.forward(end="relu2", x=3),
        lambda net: caffe.Stepper(net).go_to(5),
    ],
)
def test_a_change_has_the_same_result_after_a_compact_pass(change):
    net, reference = create_net(define_chain()), create_net(define_chain())
    run_passes(net)
    run_passes(reference, 1)
    assert is_compact(net)
    change(net)
    change(reference)
    np.testing.assert_equal(read_tops(net), read_tops(reference))


def test_a_copy_reads_its_own_pass_after_later_ones():
    net, reference = create_net(define_chain()), create_net(define_chain())
    run_passes(net)
    assert is_compact(net)
    other = copy.copy(net)
    write_weights(net)
    run_passes(net, seed=100)
    run_passes(reference, 1)
    np.testing.assert_equal(read_tops(other), read_tops(reference))


@pytest.mark.parametrize("period", [1, 2, 5, 11])
def test_a_loop_that_reads_a_blob_periodically_stops_replaying(period, replays):
    net = create_net(define_chain())
    for _ in range(12):
        run_passes(net, period)
        net.peek("conv2")
    assert len(replays) == {1: 0, 2: 0, 5: 1, 11: 2}[period]
    assert not is_compact(net)


def test_memory_does_not_grow_with_the_depth():
    sizes = []
    for depth in (4, 16):
        net = create_net(define_chain(depth, size=128))
        tracemalloc.start()
        run_passes(net)
        sizes.append(tracemalloc.get_traced_memory()[0])
        tracemalloc.stop()
    assert sizes[1] < 1.2 * sizes[0]


def test_an_interrupted_replay_is_run_again():
    net, reference = create_net(define_chain()), create_net(define_chain())
    run_passes(reference, 1)

    def interrupt_read(event_index):
        net.runtime._store.last_forward.plan.replay_count = 0
        run_passes(net)
        assert is_compact(net)
        return run_with_interrupt(lambda: net.peek("conv2"), event_index)

    run_passes(net, 1)
    for event_index in range(1, interrupt_read(0)):
        interrupt_read(event_index)
        assert_array_equal(net.peek("conv2"), reference.peek("conv2"), err_msg=str(event_index))


@pytest.mark.parametrize("seed", range(30))
def test_an_expansion_that_is_computed_inside_its_reader_gives_identical_results(seed, monkeypatch):
    fused_calls, fuse = [], fused_expansion.fuse_calls
    monkeypatch.setattr(fused_expansion, "fuse_calls", lambda *calls: fused_calls.append(1) or fuse(*calls))
    for name, limit in (("MIN_FUSED_SIZE", 0), ("MIN_FUSED_WIDTH", 0), ("MAX_RECOMPUTED_FRACTION", 9)):
        monkeypatch.setattr(fused_expansion, name, limit)
    random = np.random.default_rng(seed)
    channels, group_size, first_kernel = random.choice([4, 20, 64, 136]), random.choice([1, 1, 4]), 1 + seed % 3
    kernel, stride, dilation, pad = (random.integers(1, stop, 2).tolist() for stop in (5, 3, 3, 4))
    if seed >= 24:  # groups of several vectors
        channels, group_size, kernel = 12 * LANES, LANES * (3 if seed % 2 and LANES < 16 else 2), [3, 3]
    expansion = f"num_output: {channels} kernel_size: {first_kernel} bias_term: {seed % 2}"
    groups = f"""num_output: {channels} group: {channels // group_size} kernel_size: {kernel} stride: {stride}
        dilation: {dilation} pad: {[amount - 1 for amount in pad]}"""
    has_second_reader = seed % 8 == 0
    text = (
        define_inputs(x=(1 + seed % 2, random.choice([3, 11]), *random.choice([10, 31, 80], 2)))
        + define_layer("relu", "ReLU", "x", "relu")
        + define_layer("wide", "Convolution", "relu", "wide", f"convolution_param {{ {expansion} }}")
        + define_layer("h", random.choice(["ReLU6", "Scale"] + ["Swish"] * int(group_size == 1)), "wide", "h")
        + define_layer("groups", "Convolution", "h", "groups", f"convolution_param {{ {groups} }}")
        + define_layer("y", "Convolution", "groups", "y", CONVOLUTION)
        + define_layer("other", "TanH", "wide", "other") * has_second_reader
    )
    net, reference = create_net(text), create_net(text)
    np.testing.assert_equal(run_passes(net), run_passes(reference, 1))
    assert len(fused_calls) == (channels > group_size and not has_second_reader)
    assert_array_equal(net.peek("h"), reference.peek("h"))


@pytest.mark.parametrize("seed", range(24))
def test_a_depthwise_result_that_is_stored_activated_gives_identical_results(seed, monkeypatch):
    calls, rewrite = [], temporaries.rewrite_calls
    monkeypatch.setattr(temporaries, "rewrite_calls", lambda *arguments: calls.extend(rewrite(*arguments)) or calls)
    random = np.random.default_rng(seed)
    channels, size = random.choice([16, 80, 144]), (1 + seed % 2, *random.choice([1, 3, 9, 70], 2))
    has_gate, has_other_reader, activation = seed % 3 == 0, seed % 4 == 1, random.choice(["ReLU6", "PReLU", "Swish"])
    depthwise = f"num_output: {channels} group: {channels} kernel_size: 3 pad: 1 bias_term: {seed % 5 % 2}"
    pointwise = f"convolution_param {{ num_output: {channels} kernel_size: 1 }}"
    text = (
        define_inputs(x=(size[0], channels, *size[1:]))
        + define_layer("depthwise", "Convolution", "x", "depthwise", f"convolution_param {{ {depthwise} }}")
        + define_layer("scale", "Scale", "depthwise", "scale")
        + define_layer("h", activation, "scale", "h")
        + define_layer("mean", "Pooling", "h", "mean", "pooling_param { pool: AVE global_pooling: true }") * has_gate
        + define_layer("gated", "Mul", "h mean", "gated") * has_gate
        + define_layer("product", "Convolution", "gated" if has_gate else "h", "product", pointwise)
        + define_layer("sum", "Eltwise", "x product" if seed % 2 else "product x", "sum")
        + define_layer("y", "Convolution", "sum", "y", CONVOLUTION)
        + define_layer("other", "Convolution", "depthwise", "other", pointwise) * has_other_reader
    )
    net, reference = create_net(text), create_net(text)
    np.testing.assert_equal(run_passes(net), run_passes(reference, 1))
    assert is_compact(net)
    assert bool(calls[1].arguments.output_fusion.pitch) != has_other_reader
    (sum_arguments,) = (call.arguments for call in calls if hasattr(call.arguments, "combination"))
    assert sum_arguments.product.y.address == sum_arguments.combination.y.address
    np.testing.assert_equal(read_tops(net), read_tops(reference))


@pytest.mark.parametrize("sloped_channels", [[], [0], [70], [79]])
def test_a_depthwise_result_is_clamped_only_in_the_tasks_that_have_no_slope(sloped_channels):
    depthwise = "convolution_param { num_output: 80 group: 80 kernel_size: 3 pad: 1 }"
    net = create_net(
        define_inputs(x=(1, 80, 5, 14))
        + define_layer("depthwise", "Convolution", "x", "depthwise", depthwise)
        + define_layer("h", "PReLU", "depthwise", "h")
        + define_layer("product", "Convolution", "h", "product", CONVOLUTION)
        + define_layer("y", "Convolution", "product", "y", CONVOLUTION)
    )
    net.params["h"][0].data[...] = 0.25 * np.isin(np.arange(80), sloped_channels)
    x = np.random.default_rng(0).standard_normal((1, 80, 5, 14), np.float32)
    x[0, 3, 0, 0] = np.nan
    expected = net.forward(x=x)["y"]
    for _ in range(6):
        actual = net.forward(x=x)["y"]
    assert is_compact(net)
    assert 0 < np.isnan(expected).mean() < 1
    assert_array_equal(actual, expected)


@pytest.mark.parametrize(
    ("layer_type", "settings"),
    [("FixedSize", "fixed_size_param { dim: [8, 8, 8] }"), ("Permute", "permute_param { order: [0, 3, 1, 2] }")],
)
def test_a_view_of_the_input_does_not_prevent_a_compact_pass(layer_type, settings):
    text = define_chain(size=8).replace('bottom: "x"', 'bottom: "view"')
    text = text.replace(
        inputs := define_inputs(x=(2, 8, 8, 8)), inputs + define_layer("view", layer_type, "x", "view", settings)
    )
    net, reference = create_net(text), create_net(text)
    np.testing.assert_equal(run_passes(net), run_passes(reference, 1))
    assert is_compact(net)
    np.testing.assert_equal(read_tops(net), read_tops(reference))
