"""The Params tab's preview of an edit: the watched layer's maps, before the later layers rerun."""

import copy

import numpy as np
import pytest

import caffelab as caffe
from caffelab.editing.preview import PreviewRequest
from tests.support.edited_nets import build_and_run_net, define_convolution
from tests.support.nets import assert_close, define_inputs, define_layer
from tests.support.pane_requests import send_request


def build_deep_net(last_layer="", layer_count=40):
    text = define_inputs(x=(1, 3, 6, 6)) + define_convolution("a", "x") + define_convolution("b0", "a")
    text += "".join(define_layer(f"b{n + 1}", "TanH", f"b{n}", f"b{n + 1}") for n in range(layer_count))
    return build_and_run_net(text + last_layer)


def record_changes(view):
    """Return a list that receives each preview, marked as pending, and each complete comparison."""
    states = []
    view.observe(lambda change: states.append(change["new"]["changes"]), "view_state")
    view.observe(
        lambda change: change["new"] and states.append(change["new"] | {"is_pending": True}), "pending_changes"
    )
    return states


def set_field(view, name, value):
    send_request(view, "set", path=[name], value=value, gesture=name, key=view.view_state["key"])


@pytest.mark.parametrize(("name", "value"), [("num_output", 7), ("kernel_size", 1), ("stride", 2)])
@pytest.mark.parametrize("watched_layer", [None, 2])
def test_the_maps_precede_the_rerun_and_equal_the_final_ones(name, value, watched_layer):
    view = caffe.EditView(net := build_deep_net(), "a")
    view.handle_show(watched_layer=watched_layer)
    reference, states = copy.copy(net), record_changes(view)
    set_field(view, name, value)
    preview, final = states
    assert preview["is_pending"] and "is_pending" not in final and not view.pending_changes
    assert (preview["maps"], preview["shapes"]) == (final["maps"], final["shapes"])
    exec(net.to_python(), {"net": reference})
    assert net.blobs["b40"].shape == reference.blobs["b40"].shape
    assert name == "num_output" or np.array_equal(net.blobs["b40"].data, reference.blobs["b40"].data)


def test_the_last_layer_has_a_preview_only_in_a_large_net():
    for layer_count, expected in ((40, [None]), (300, [True, None])):
        net = build_deep_net(define_convolution("c", f"b{layer_count}"), layer_count)
        states = record_changes(view := caffe.EditView(net, "c"))
        set_field(view, "num_output", 7)
        assert [state.get("is_pending") for state in states] == expected
        assert states[0]["maps"] == states[-1]["maps"]


def test_an_edit_that_a_later_layer_refuses_takes_back_its_preview(register):
    class RefusesSmallMaps(caffe.Layer):
        def reshape(self, bottom, top):
            top[0].reshape(*bottom[0].shape)

        def forward(self, bottom, top):
            top[0].data[...] = bottom[0].data[:, :, 5, 5, None, None]

    register("RefusesSmallMaps", RefusesSmallMaps)
    view = caffe.EditView(net := build_deep_net(define_layer("c", "RefusesSmallMaps", "b40", "c")), "a")
    expected, states = view.view_state["changes"], record_changes(view)
    set_field(view, "stride", 2)
    assert states[0]["is_pending"] and states[-1] == expected
    assert view.view_state["edit_error"] and not net.history and not view.pending_changes


def test_an_edit_whose_shapes_a_later_layer_rejects_has_no_preview():
    view = caffe.EditView(build_deep_net(define_layer("sum", "Eltwise", "a b40", "sum")), "b0")
    states = record_changes(view)
    set_field(view, "num_output", 7)
    assert view.view_state["edit_error"] and not any("is_pending" in state for state in states)


def define_random_convolution(name, bottom, settings="", extra=""):
    settings = f'num_output: 4 kernel_size: 3 pad: 1 weight_filler {{ type: "xavier" }} {settings}'
    return define_layer(name, "Convolution", bottom, name, f"{extra} convolution_param {{ {settings} }}")


def build_mixed_net():
    text = define_inputs(x=(2, 4, 6, 6)) + define_random_convolution("first", "x", extra='param { name: "first" }')
    text += define_random_convolution("plain", "first") + define_layer("relu", "ReLU", "plain", "plain")
    text += define_random_convolution("depthwise", "plain", "group: 4")
    text += define_random_convolution("shared", "x", extra='param { name: "pair" }')
    text += define_random_convolution("sharing", "x", extra='param { name: "pair" }')
    text += define_layer("twice", "Eltwise", "plain plain", "twice")
    text += define_layer("flat", "Flatten", "depthwise", "flat")
    text += define_layer("fc", "InnerProduct", "flat", "fc", "inner_product_param { num_output: 3 }")
    text += "".join(define_layer(f"t{n}", "TanH", f"t{n - 1}" if n else "fc", f"t{n}") for n in range(40))
    return build_and_run_net(text)


def edit_two_layers(net):
    with net.edits():
        net.edit("plain", num_output=8)
        net.set_weights("first", 1.0)


def edit_pinned_layer(net):
    request, net.editor.preview_request = net.editor.preview_request, None
    net.pin("depthwise", 5, at=np.s_[:, 1])
    net.editor.preview_request = request
    net.edit("depthwise", kernel_size=1, pad=0)


# The watched layer, the edit, and whether that layer alone gives the preview.
PREVIEWED_EDITS = {
    "random filters": ("plain", lambda net: net.edit("plain", num_output=8), True),
    "kernel": ("plain", lambda net: net.edit("plain", kernel_size=5, pad=2), True),
    "group": ("plain", lambda net: net.edit("plain", group=2), True),
    "in place": ("relu", lambda net: net.edit("relu", negative_slope=0.5), True),
    "repeated bottom": ("twice", lambda net: net.edit("twice", operation="PROD"), True),
    "depthwise": ("depthwise", lambda net: net.edit("depthwise", num_output=8), None),
    "type": ("relu", lambda net: net.edit("relu", type="TanH"), False),
    "bias": ("plain", lambda net: net.edit("plain", bias_term=False), False),
    "shared": ("sharing", lambda net: net.edit("sharing", stride=2), None),
    "new sharing": ("plain", lambda net: net.edit("plain", param=[{"name": "first"}]), False),
    "flattened": ("fc", lambda net: net.edit("fc", num_output=5), False),
    "earlier layer": ("depthwise", lambda net: net.edit("plain", kernel_size=1, pad=0), False),
    "two operations": ("plain", edit_two_layers, False),
    "pinned": ("depthwise", edit_pinned_layer, False),
}


@pytest.mark.parametrize(("layer", "edit", "is_isolated"), PREVIEWED_EDITS.values(), ids=PREVIEWED_EDITS)
def test_a_preview_equals_the_result_and_does_not_change_it(layer, edit, is_isolated, monkeypatch):
    net, previews, late_previews = build_mixed_net(), [], []
    reference, send_before_rerun = copy.copy(net), PreviewRequest.try_send_before_rerun
    monkeypatch.setattr(
        PreviewRequest, "try_send_before_rerun", lambda *arguments: late_previews.append(send_before_rerun(*arguments))
    )
    key = net.graph.get_node(layer).key
    net.editor.preview_request = PreviewRequest(key, lambda before, after: previews.append(after.copy()))
    for edited in (net, reference):
        caffe.set_random_seed(3)
        edit(edited)
    assert is_isolated is None or (previews and late_previews == [True] * (not is_isolated))
    for preview in previews:
        assert_close(preview, net.runtime.get_data(net.graph.get_node(layer).tops[0]))
    assert all(np.array_equal(blob.data, reference.blobs[name].data) for name, blob in net.blobs.items())


def test_a_layer_whose_bottom_is_out_of_date_has_no_preview():
    net, previews = build_mixed_net(), []
    net.params["first"][0].data[...] *= 2
    net.editor.preview_request = PreviewRequest(net.graph.get_node("plain").key, lambda *tops: previews.append(tops))
    net.edit("plain", num_output=8)
    assert not previews
