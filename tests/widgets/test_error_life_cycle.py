"""An error is displayed in its own view, until it is dismissed, its action succeeds, or its cause is gone."""

import pytest

import caffelab as caffe
from tests.support.pane_requests import send_request


@pytest.fixture
def lab():
    return caffe.Lab(caffe.zoo.load("lenet"))


def raise_error(*arguments):
    raise RuntimeError("injected fault")


@pytest.mark.parametrize("name", ["Maps", "Draw", "Picture", "Why", "im2col", "Params", "Health", "graph", "controls"])
def test_a_failing_view_shows_its_error_and_the_others_update(lab, monkeypatch, name):
    lab.stepper.select("conv1")
    lab.tab = name if name not in ("graph", "controls") else "Maps"
    failing = getattr(lab, name) if name in ("graph", "controls") else lab.view(name)
    others = [pane for pane in (lab.controls, lab.graph, lab.tabs, lab.view(lab.tab)) if pane is not failing]
    graph_state = lab.graph.view_state
    with monkeypatch.context() as patch:
        patch.setattr(failing, "refresh", raise_error)
        lab.stepper.run_to("conv2")
        assert "injected fault" in failing.error and failing.has_refresh_failed
        assert [pane.error for pane in others] == [""] * 3
        assert name == "controls" or lab.controls.view_state["layer"] == "conv2"
        assert name == "graph" or lab.graph.view_state != graph_state
    lab.stepper.run_to("conv1")
    assert (failing.error, failing.has_refresh_failed) == ("", False)


def test_a_failing_observer_does_not_block_the_views(lab):
    class Observer:
        on_change = raise_error

    lab.stepper.add_observer((observer := Observer()).on_change)
    with pytest.raises(RuntimeError, match="injected fault"):
        lab.stepper.run_to("conv2")
    assert lab.controls.view_state["layer"] == "conv2"
    del observer


def test_a_tab_that_fails_to_open_shows_no_other_page(lab, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(caffe.WhyView, "__init__", raise_error)
        lab.tab = "Why"
        assert "injected fault" in lab.tabs.error and not lab.blobs.is_visible
    lab.stepper.forward()
    assert lab.tabs.error == "" and lab.view("Why").is_visible


def test_an_export_error_stays_until_the_export_is_possible(lab):
    lab.stepper.select("prob")
    assert send_request(lab.blobs, "export", file_format="png", chosen=True) == {"is_refused": True}
    send_request(lab.blobs, "viewport", width=300, height=200)
    send_request(lab.blobs, "select", channel=3)
    lab.stepper.notify_observers()
    assert "has no maps" in lab.blobs.error
    lab.stepper.select("conv1")
    assert lab.blobs.error == ""


def test_an_error_stays_until_its_action_succeeds_or_it_is_dismissed(lab):
    for _ in range(2):
        send_request(lab.controls, "upload", b"no image", name="notes.txt")
        send_request(lab.controls, "target", text="zebra")
        send_request(lab.controls, "step", move="undo")
        assert "notes.txt" in lab.controls.error and "zebra" in lab.controls.error
        send_request(lab.controls, "target", text="3")
        assert "notes.txt" in lab.controls.error and "zebra" not in lab.controls.error
        send_request(lab.controls, "dismiss_errors")
        assert lab.controls.error == ""


def test_a_channel_out_of_range_is_refused(lab):
    lab.stepper.select("conv1", channel=3)
    lab.tab = "Why"
    (view := lab.view("Why")).set(method="input_gradient", of="channel")
    assert send_request(view, "channel", channel=500)["is_refused"]
    assert (view.error, view.view_state["channel"]) == ("channel must be in [0, 19], got 500.", 3)
    send_request(view, "channel", channel=19)
    assert (view.error, view.view_state["channel"]) == ("", 19)


def test_a_refused_edit_is_marked_and_its_error_is_dismissed(lab):
    lab.stepper.select("conv1")
    lab.tab = "Params"
    view = lab.view("Params")
    reply = send_request(view, "set", path=["stride"], value=0, gesture=1, key=view.node.key)
    assert reply["is_refused"] and view.view_state["edit_error"]["source"] == "stride"
    send_request(view, "dismiss_errors")
    assert view.view_state["edit_error"] == {}


def test_an_error_about_a_layer_goes_with_the_selection(lab):
    lab.stepper.select("conv1")
    lab.tab = "Check"
    assert send_request(lab.reports, "use", implementation="winograd")["is_refused"]
    send_request(lab.reports, "run_report")
    assert "Winograd needs" in lab.reports.error
    lab.stepper.select("pool1")
    assert lab.reports.error == ""
