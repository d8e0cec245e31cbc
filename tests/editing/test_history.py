"""Undo, redo and gestures."""

import copy
from contextlib import suppress

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import caffelab as caffe
from caffelab.editing import history
from tests.support.edited_nets import DENSE_BLOCK, EDITS, build_and_run_net, capture_net_state, define_convolution
from tests.support.nets import build_linear_net, define_layer


def define_random_data(phase, batch):
    settings = f'shape {{ dim: {batch} dim: 3 dim: 6 dim: 6 }} data_filler {{ type: "gaussian" }}'
    return define_layer("d", "DummyData", "", "x", f"include {{ phase: {phase} }} dummy_data_param {{ {settings} }}")


DATA_LAYER_NET = define_random_data("TRAIN", 4) + define_random_data("TEST", 2) + define_convolution("a", "x")


@pytest.mark.parametrize("edit", EDITS)
def test_undo_and_redo_are_exact_and_the_python_redoes_the_edit(edit):
    net = build_and_run_net(DENSE_BLOCK)
    net.backward(y=1)
    other, before = copy.copy(net), capture_net_state(net)
    edit(net)
    after = capture_net_state(net)
    assert after != before
    exec(net.to_python(), {"net": other})
    assert capture_net_state(other) == after
    for _ in range(2):
        net.undo()
        assert capture_net_state(net) == before
        net.redo()
        assert capture_net_state(net) == after


def test_each_edit_of_a_gesture_starts_from_the_initial_weights():
    net = build_and_run_net(DENSE_BLOCK)
    before = capture_net_state(net)
    for kernel in (1, 3, 1, 5):
        with net.edits(gesture="drag"):
            net.edit("b", kernel_size=kernel, keep_size=True)
    assert net.history == ["net.edit('b', kernel_size=5, pad=2)"]
    assert net.params["b"][0].data[:, :, 1:4, 1:4].tobytes() == before[0]["b", 0]
    net.undo()
    assert capture_net_state(net) == before


def test_history_stores_deltas_within_its_limits(monkeypatch):
    net = build_linear_net(np.ones((300, 300)))
    net.set_weights("ip", 2, at=(5, 5))
    assert net.editor.history.undo_stack[0].byte_count < 100
    monkeypatch.setattr(history, "MAX_BYTES", 1_000_000)
    monkeypatch.setattr(history, "MAX_STEPS", 4)
    for value in range(3, 8):
        net.set_weights("ip", value)
    assert len(net.history) == 2
    for value in range(9):
        net.set_weights("ip", value, at=(0, 0))
    assert (len(net.history), len(net.to_python().splitlines())) == (4, 17)


def test_undo_restores_a_data_layers_batch_and_dropouts_mask():
    net = build_and_run_net(DATA_LAYER_NET + define_layer("drop", "Dropout", "a", "y"), phase=caffe.TRAIN)
    net.forward()
    before, next_batch = capture_net_state(net), copy.copy(net).forward(["x"])["x"]
    for edit in (lambda: net.edit(phase="TEST"), lambda: net.remove("drop"), lambda: net.edit(batch=3, size=4)):
        edit()
        net.undo()
        assert capture_net_state(net) == before
    assert_array_equal(net.forward(["x"])["x"], next_batch)


def test_a_restored_layer_has_its_original_slots(tmp_path):
    build_and_run_net(DENSE_BLOCK).save(tmp_path / "w")
    net, other = build_and_run_net(DENSE_BLOCK, weights=tmp_path / "w"), build_and_run_net(DENSE_BLOCK)
    other.share_with(net)
    blob, slots = net.params["scale"][0], len(net.runtime.view.params)
    net.remove("scale")
    for _ in range(3):
        net.undo(), net.redo()
    net.undo()
    blob.data[...] = 5
    assert (other.params["scale"][0].data == 5).all()
    assert (net.unloaded, len(net.runtime.view.params)) == ([], slots)


@pytest.mark.parametrize("seed", range(6))
def test_changes_goes_back_many_steps_as_undo_does(seed):
    net, random = build_and_run_net(DENSE_BLOCK), np.random.default_rng(seed)
    weight_edits = [lambda net: net.set_weights("a", random.random(), at=(0, 0, 0, random.integers(3)))] * 6
    for _ in range(100):
        with suppress(caffe.CaffeLabError):
            random.choice(EDITS + weight_edits)(net)
        if len(net.history) == 8:
            break
    assert len(net.history) == 8
    clone = copy.copy(net)
    for steps in range(1, 9):
        clone.undo()
        assert capture_net_state(caffe.changes(net, steps).before) == capture_net_state(clone)
