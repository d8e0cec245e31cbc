"""After each action of a random sequence, every visible view equals a fresh one on a copy of the net."""

import copy
from random import Random

import pytest
from hypothesis import settings

import caffelab as caffe
from caffelab.analysis.net_copies import copy_with_edits
from caffelab.widgets.controls import Controls
from caffelab.widgets.tabs import TABS, Tabs
from tests.support.lab_actions import LabActions, encode_random_image, register_fragile_layer
from tests.support.nets import randomize_net
from tests.support.view_nets import SMALL_CLASSIFIER

ACTION_COUNT = 40
SEED_COUNT = min(max(settings().max_examples // 50, 1), 30)
# The attributes that hold a user's choices in one view. The fresh view gets the same.
CHOICES = ("options", "method", "page", "all_edits", "block", "_layer", "head", "_row", "requested", "_class_index")
# These describe earlier requests, not the net.
REQUEST_KEYS = {"error", "printed", "layout", "edit_error", "version", "has_refresh_failed"}


def create_caffe_net():
    return randomize_net(caffe.Net.from_text(SMALL_CLASSIFIER), 0), (8, 12, 16)


def create_vision_transformer():
    pytest.importorskip("torch")
    from tests.support.token_nets import import_vision_transformer

    return copy.copy(import_vision_transformer()[2]), ((16, 24), (16, 16))


def copy_stepper(stepper):
    """Return a stepper in the same state on a copy of the net, for which nothing is cached."""
    net = copy.copy(stepper.net)
    net.editor.last_result = stepper.net.editor.last_result
    fresh = caffe.Stepper(net)
    for name in ("cursor", "breakpoints", "failure", "stopped", "_failed_key"):
        setattr(fresh, name, getattr(stepper, name))
    fresh._class_target.index = stepper.target
    return fresh


def read_view(view):
    """Return everything that the browser draws."""
    state = {name: getattr(view, name) for name in view.keys if not name.startswith("_")}
    state |= state.pop("view_state")
    return {name: value for name, value in state.items() if name not in REQUEST_KEYS}


def assert_equals_fresh_view(view, create_view, stepper, on_open=lambda view: None, ignored=()):
    try:
        fresh = create_view(stepper)
        vars(fresh).update({name: vars(view)[name] for name in CHOICES if name in vars(view)})
        fresh.refresh()
        on_open(fresh)
    except (caffe.CaffeLabError, ValueError):
        assert view is None or view.has_refresh_failed or stepper.failure
        return
    assert not view.has_refresh_failed, view.error
    actual, expected = read_view(view), read_view(fresh)
    fresh.layout.close()
    fresh.close()
    for name in (actual.keys() | expected.keys()) - set(ignored):
        assert repr(actual.get(name)) == repr(expected.get(name)), f"{type(view).__name__}: {name}"


def assert_prediction_is_true(lab):
    """The header may keep an earlier pass's prediction, but only one that a whole new pass would give."""
    prediction, stepper = lab.controls.view_state["prediction"], lab.stepper
    if prediction:
        fresh = caffe.Stepper(copy_with_edits(lab.net))
        fresh.cursor = stepper.cursor
        fresh.rerun(fresh.layer_count)
        expected = (controls := Controls(fresh)).view_state["prediction"]
        controls.close()
        assert (prediction["name"], prediction["value"]) == (expected["name"], expected["value"])


def assert_lab_is_current(lab):
    stepper, tab = copy_stepper(lab.stepper), TABS[lab.tab]
    assert_equals_fresh_view(lab.controls, Controls, stepper, ignored=["prediction"])
    assert_prediction_is_true(lab)
    assert_equals_fresh_view(lab.tabs, Tabs, stepper)

    def open_same_blocks(graph):
        graph._opened, graph._revealed = lab.graph._opened, lab.graph._revealed
        graph.refresh()

    # The live graph reuses its drawing after a change of settings, and sends the new tooltips separately.
    assert_equals_fresh_view(lab.graph, caffe.GraphView, stepper, open_same_blocks, ["svg", "tooltips"])
    view = lab._views.get(tab.create_view)
    if view is None or not view.view_state.get("is_stale"):  # A report that is marked as stale is not recomputed.
        assert_equals_fresh_view(view, tab.create_view, stepper, tab.on_open, ["html"] * (tab.name == "Profile"))


@pytest.mark.parametrize("seed", range(SEED_COUNT))
@pytest.mark.parametrize("create_net", [create_caffe_net, create_vision_transformer])
def test_every_view_equals_a_fresh_one_after_each_action(create_net, seed):
    register_fragile_layer(2)
    net, sizes = create_net()
    net.preprocessing = "pytorch-imagenet"
    net.set_picture(encode_random_image(0))
    lab = caffe.Lab(net)
    actions = LabActions(lab, Random(seed), sizes)
    try:
        for _ in range(ACTION_COUNT):
            actions.run_random_action()
            assert_lab_is_current(lab)
        for name in lab.tabs.view_state["names"]:
            actions.log.append(f"tab {name}")
            lab.tab = name
            assert_lab_is_current(lab)
    finally:
        print(*actions.log, sep="\n")
        lab.close()
        caffe.unregister_layer("Fragile")
