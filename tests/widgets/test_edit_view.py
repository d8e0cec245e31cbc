"""The Params tab and the graph beside it, driven from Python as the browser would."""

import gc
import warnings

import numpy as np
import pytest

import caffelab as caffe
from caffelab.widgets import graph_view
from tests.support.edited_nets import DENSE_BLOCK, build_and_run_net, capture_net_state, define_convolution
from tests.support.nets import assert_close, define_inputs, define_layer


def open_edit_view(net, name):
    lab = caffe.Lab(net)
    lab.stepper.select(name)
    lab.tab = "Params"
    return lab, lab.view("Params")


def get_fields(view):
    return {".".join(field["path"]): field for field in view.view_state["fields"]}


def test_an_input_that_is_not_square_has_a_slider_for_each_side():
    net = build_and_run_net(define_inputs(x=(1, 3, 6, 8)) + define_convolution("a", "x"))
    _, view = open_edit_view(net, "a")
    view.handle_show(page="Net")
    assert list(get_fields(view)) == ["height", "width", "batch", "phase"]
    view.handle_set(["width"], 6, "drag", None)
    assert (net.blobs["x"].shape, get_fields(view)["width"]["in_file"]) == ((1, 3, 6, 6), 8)


def test_a_late_value_goes_to_the_layer_whose_form_sent_it():
    net = build_and_run_net(DENSE_BLOCK)
    lab, view = open_edit_view(net, "a")
    key = view.view_state["key"]
    lab.stepper.select("c")
    view.handle_set(["num_output"], 6, "typing", key)
    assert net.history == ["net.edit('a', num_output=6)"]


def test_an_inner_product_turned_convolution_in_the_menu_computes_the_same():
    net = build_and_run_net(DENSE_BLOCK)
    y = net.blobs["y"].data.copy()
    open_edit_view(net, "fc")[1].handle_rewire("retype", "Convolution")
    assert_close(net.blobs["y"].data, y[:, :, None, None], 1e-5)


def test_the_graph_is_refolded_only_when_the_topology_changes(monkeypatch):
    net = build_and_run_net(DENSE_BLOCK)
    lab, view = open_edit_view(net, "c")
    folds, fold = [], graph_view.fold_graph
    monkeypatch.setattr(graph_view, "fold_graph", lambda *arguments: folds.append(1) or fold(*arguments))
    svg = lab.graph.svg
    view.handle_set(["kernel_size"], 5, 1, view.view_state["key"])
    assert lab.graph.svg == svg
    assert "5×5" in lab.graph.view_state["tooltips"]["8-8"] and "edited" in lab.graph.view_state["marks"]["8-8"]
    view.handle_set(["num_output"], 9, 2, view.view_state["key"])
    assert "9×8×8" in lab.graph.svg and not folds
    view.handle_rewire("insert", "TanH")
    assert "tanh" in lab.graph.visible and folds


@pytest.mark.parametrize("page", ["Settings", "Values", "Net", "Prototxt"])
def test_each_page_follows_edits_of_every_layer(page):
    net = build_and_run_net(DENSE_BLOCK)
    before, (lab, view) = capture_net_state(net), open_edit_view(net, "x")
    view.handle_show(page=page, channel=3, watched_layer=8, all_edits=True)
    for name in list(net.layer_dict):
        lab.stepper.select(name)
        for operation, layer_type in [("insert", "Convolution"), ("retype", "ReLU"), ("bypass", ""), ("remove", "")]:
            view.handle_rewire(operation, layer_type)
            assert "Traceback" not in view.view_state["edit_error"].get("text", "")
            assert view.layer_names == lab.graph.visible or len(net.layers) > 20
    while net.history:
        view.handle_history(back=True)
    assert capture_net_state(net) == before


def test_a_layer_that_rejects_an_implied_shape_is_drawn():
    data = define_layer("d", "OddData", "", "x", "data_param { batch_size: 1 } transform_param { crop_size: 5 }")
    net = caffe.Net.from_text(
        data + define_convolution("a", "x") + define_layer("p", "NdPooling", "a", "p"), partial=True
    )
    assert caffe.GraphView(net).visible == ["d", "a", "p"]


def test_denormals_are_coloured_and_a_failed_edit_leaves_gc_enabled():
    net = build_and_run_net(DENSE_BLOCK)
    _, view = open_edit_view(net, "x")
    with warnings.catch_warnings(action="error"):
        net.set_values("x", 1e-44)
        view.handle_scale(1.5, "drag")
    assert not view.view_state["edit_error"]
    view.handle_rewire("remove")
    assert view.view_state["edit_error"] and gc.isenabled()


def test_every_tab_follows_a_net_that_loses_layers_and_channels():
    lab = caffe.Lab(net := caffe.zoo.load("filters"))
    edits = [lambda: net.edit("conv1", num_output=2), lambda: net.edit(size=9), lambda: net.remove("conv1")]
    for tab in list(lab.tabs.view_state["names"]):
        lab.stepper.select("conv1", channel=7)
        lab.tab = tab
        for edit in [*edits, net.undo, net.undo, net.undo]:
            edit()
            lab.stepper.sync_with_net()
            assert not lab.view(lab.tab).error and not lab.tabs.error, tab
    assert np.isfinite(net.blobs["prob"].data).all()
