"""The short path of a repeated forward pass leaves the same state as the general path."""

import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import caffelab as caffe
from caffelab.backends.host_memory import BufferPool
from caffelab.runtime.repeated_forward import RepeatableForward
from tests.support.datasets import format_dense_layer
from tests.support.interrupting import is_unlocked, run_with_interrupt
from tests.support.nets import define_inputs, define_layer

CONVOLUTION = 'convolution_param { num_output: 2 kernel_size: 3 pad: 1 weight_filler { type: "xavier" } }'
TEXT = (
    define_inputs(x=(2, 2, 4, 4), z=(2, 2, 4, 4))
    + define_layer("input_relu", "ReLU", "x", "x")
    + define_layer("conv", "Convolution", "x", "a", CONVOLUTION)
    + define_layer("relu", "ReLU", "a", "a")
    + define_layer("sum", "Eltwise", "a z", "b")
    + format_dense_layer("y", "b", 2)
)
X = np.random.default_rng(0).standard_normal((4, 2, 2, 4, 4)).astype(np.float32)


@pytest.fixture
def repeats(monkeypatch):
    """A list that gets an item for each pass that takes the short path."""
    calls, run = [], RepeatableForward.run
    monkeypatch.setattr(RepeatableForward, "run", lambda *arguments: calls.append(1) or run(*arguments))
    return calls


def create_net():
    caffe.set_random_seed(0)
    net = caffe.Net.from_text(TEXT, device="cpu")
    net.forward(x=X[0])
    return net


def describe_state(net):
    """Return the state as lists. It creates no mirror, which would rule out the short path."""
    runtime = net.runtime
    view = runtime.read()
    arrays = [read(value).tolist() for value in view.graph.values for read in (runtime.get_data, runtime.get_diff)]
    visible = [runtime.get_array(view.get_tensor(("data", name))).tolist() for name in view.graph.versions]
    return arrays, visible, view.stale, view.progress, [view.is_written(value) for value in view.graph.values]


def apply_operation(net, retained, index, x):
    """`retained` has the arrays and nets that a user keeps. Return what the operation gives the user."""
    match index:
        case 0:
            return net.backward(y=x[:, :, 0, 0])["x"].tolist()
        case 1:
            net.blobs["a"].data[...] = x
        case 2:
            net.params["conv"][1].data[...] = x[0, :, 0, 0]
        case 3:
            retained["mirror"] = net.blobs["b"].data
        case 4:
            retained["peeked"], retained["copy"] = net.peek("conv"), copy.copy(net)
        case 5:
            net.edit("relu", negative_slope=float(x.item(0)))
        case 6:
            return net.forward(z=x)["y"].tolist()
        case 7:
            return net.forward(end="sum", x=x)["b"].tolist()
        case 8 | 9:
            return net.forward()["y"].tolist()
        case 10 | 11 | 12:
            retained.clear()
        case _:
            return net.forward(x=x)["y"].tolist()
    return None


def test_random_operations_give_the_same_state_as_without_the_short_path(repeats):
    rng, sessions = np.random.default_rng(0), [(create_net(), {}), (create_net(), {})]
    for _ in range(200):
        index, x, outcomes = int(rng.integers(24)), rng.standard_normal(X.shape[1:], np.float32), []
        sessions[1][0].runtime._store.last_forward = None
        for net, retained in sessions:
            result = apply_operation(net, retained, index, x)
            items = [describe_state(item) if name == "copy" else item.tolist() for name, item in retained.items()]
            outcomes.append((result, describe_state(net), items))
        assert outcomes[0] == outcomes[1]
    assert len(repeats) > 25


def test_it_copies_its_input_and_output_and_changes_the_version(repeats):
    net, x = create_net(), X[1].copy()
    version, first = net.runtime.version, net.forward(x=x)["y"]
    x[...], expected = 0, first.copy()
    assert_array_equal(net.runtime.get_data(net.graph.inputs[0]), X[1])
    assert net.runtime.version != version
    net.forward(x=X[2])
    assert_array_equal(first, expected)
    assert len(repeats) == 2


def test_an_interrupt_anywhere_leaves_the_previous_pass_or_the_next(repeats):
    net, states = create_net(), []
    for x in X[:2]:
        net.forward(x=x)
        states.append(describe_state(net))
    event_count = run_with_interrupt(lambda: net.forward(x=X[1]), 0)
    for event_index in range(1, event_count):
        net.forward(x=X[0])
        run_with_interrupt(lambda: net.forward(x=X[1]), event_index)
        assert describe_state(net) in states, event_index
        assert is_unlocked(net.runtime.lock)
    assert len(repeats) > event_count


def test_a_failed_allocation_leaves_stale_blobs_and_a_usable_net(monkeypatch, repeats):
    net, expected = create_net(), create_net().forward(x=X[1])["y"]

    def raise_memory_error(*_):
        raise MemoryError

    with monkeypatch.context() as patch:
        patch.setattr(BufferPool, "acquire", raise_memory_error)
        with pytest.raises(caffe.CaffeLabError, match="Out of memory"):
            net.forward(x=X[1])
    assert len(repeats) == 2
    assert net.graph.get_node("y").index in net.runtime.view.stale
    assert np.isnan(net.blobs["y"].data).all()
    assert_array_equal(net.forward()["y"], expected)


def test_concurrent_callers_each_get_their_own_result(repeats):
    net = create_net()
    expected = [net.forward(x=x)["y"] for x in X]
    with ThreadPoolExecutor(len(X)) as executor:
        results = executor.map(lambda x: [net.forward(x=x)["y"] for _ in range(100)], X)
    assert all(np.array_equal(result, y) for outputs, y in zip(results, expected) for result in outputs)
    assert len(repeats) == 101 * len(X)
