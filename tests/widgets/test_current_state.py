"""No view presents an old, untrained or invalid result as the net's answer."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import caffelab as caffe
from caffelab.plots.annotated_image import build_class_rows
from caffelab.plots.reports import render_report
from caffelab.widgets.kernel_sync import sync_steppers
from tests.support.lab_actions import encode_random_image
from tests.support.nets import define_inputs, define_layer, randomize_net
from tests.support.pane_requests import send_request
from tests.support.view_nets import SMALL_CLASSIFIER


@pytest.fixture
def lab():
    net = randomize_net(caffe.Net.from_text(SMALL_CLASSIFIER), 0)
    net.preprocessing, net.labels = "pytorch-imagenet", list("abcde")
    for sample in range(2):
        net.set_picture(encode_random_image(sample), sample)
    yield (lab := caffe.Lab(net))
    lab.close()


def get_header_text(lab):
    prediction = lab.controls.view_state["prediction"]
    return prediction and f"{prediction['name']} {prediction['value']}".strip()


def test_the_header_replaces_an_untrained_prediction():
    lab = caffe.Lab(caffe.Net.from_text(SMALL_CLASSIFIER))
    assert (get_header_text(lab), lab.controls.view_state["weights"]["label"]) == (None, "no weights loaded")
    assert "no weights loaded" in lab.graph.svg
    assert "no weights loaded" in lab.controls.render_static_preview()["image/svg+xml"]
    randomize_net(lab.net, 0).forward()
    sync_steppers()
    assert get_header_text(lab)
    assert "no weights" not in lab.graph.svg + lab.controls.view_state["weights"]["label"]


@pytest.mark.parametrize("move", ["undo", "forward", "reset"])
def test_a_step_does_not_bring_back_the_previous_prediction(lab, move):
    previous = get_header_text(lab)
    send_request(lab.controls, "upload", encode_random_image(7), name="new.png")
    current = get_header_text(lab)
    send_request(lab.controls, "step", move=move)
    assert get_header_text(lab) == current != previous
    lab.net.set_picture(encode_random_image(8))
    sync_steppers()
    assert get_header_text(lab) is None


@pytest.mark.parametrize(("bias", "expected"), [(np.nan, "the output is NaN"), (500, "b 1.00")])
def test_nan_and_a_probability_of_one_are_readable(lab, bias, expected):
    lab.net.set_weights("fc", bias, at=1, param=1)
    lab.stepper.select("prob")
    sync_steppers()
    assert get_header_text(lab) == expected


def test_backward_names_its_seed_among_several_outputs_or_losses(lab):
    lab.stepper.backward()
    assert lab.controls.view_state["seed"] == ""
    lab.net.insert("conv1", "TanH", top="auxiliary")
    sync_steppers()
    assert lab.controls.view_state["seed"] == "Backward starts from 'prob'. No gradient enters at 'auxiliary'."
    with lab.net.edits():
        lab.net.edit("tanh", loss_weight=0.5)
        lab.net.edit("prob", loss_weight=1)
    sync_steppers()
    assert lab.controls.view_state["seed"] == "Backward starts from the loss 0.5 × 'auxiliary' + 1 × 'prob'."


def test_backward_on_a_detector_explains_its_zeros():
    settings = "detection_output_param { num_classes: 2 keep_top_k: 5 nms_param { nms_threshold: 0.4 } }"
    text = define_inputs(loc=(1, 4), conf=(1, 2), priors=(1, 2, 4))
    lab = caffe.Lab(
        caffe.Net.from_text(text + define_layer("out", "DetectionOutput", "loc conf priors", "boxes", settings))
    )
    lab.stepper.backward()
    assert "'out' (DetectionOutput) passes no gradient" in lab.controls.view_state["seed"]
    assert not lab.controls.view_state["picks_class"]


def test_going_back_to_a_setting_restores_its_weights(lab):
    view, weights, before = lab.view("Params"), lab.net.params["conv1"][0].data.copy(), get_header_text(lab)
    arguments = {"path": ["kernel_size"], "key": lab.net.graph.get_node("conv1").key}
    for value in (3, 1):
        send_request(view, "set", value=value, gesture="drag", **arguments)
    send_request(view, "set", value=5, gesture="click", restore_weights=True, **arguments)
    assert_array_equal(lab.net.params["conv1"][0].data, weights)
    assert get_header_text(lab) == before


def test_class_lists_mark_nan_and_missing_weights(lab):
    lab.net.set_weights("fc", np.nan, at=1, param=1)
    lab.tab = "Picture"
    assert [(row["name"], row["value"]) for row in lab.view("Picture").view_state["classes"][0]] == [
        ("the output is NaN", "")
    ]
    lab.tab = "Why"
    assert lab.view("Why").view_state["subject"] == "the output is NaN"
    untrained = caffe.Net.from_text(SMALL_CLASSIFIER)
    for view in (caffe.PictureView(untrained), caffe.WhyView(untrained)):
        assert "No weights are loaded" in view.view_state["classes_note"]


@pytest.mark.parametrize(
    "change",
    [
        lambda net: setattr(net, "preprocessing", "caffe-imagenet"),
        lambda net: net.edit("relu1", negative_slope=0.5),
        lambda net: net.params["conv1"][0].data.fill(1),
        lambda net: net.pin("conv1", 0, at=(slice(None), 0)),
    ],
)
def test_a_scan_is_discarded_when_the_net_changes(lab, tmp_path, change):
    (tmp_path / "a.png").write_bytes(encode_random_image(3))
    lab.stepper.select("conv2")
    lab.tab = "Patches"
    (view := lab.view("Patches")).scan(tmp_path)
    view.finish()
    send_request(lab.controls, "upload", encode_random_image(7), name="new.png")
    assert view.view_state["patches"]
    change(lab.net)
    sync_steppers()
    assert (view.result, view.view_state.get("patches"), view.view_state["is_stale"]) == (None, None, True)
    with pytest.raises(caffe.CaffeLabError, match="as it is now"):
        view.arrays()


def test_every_footer_gives_what_its_view_shows(lab, tmp_path):
    (tmp_path / "a.png").write_bytes(other := encode_random_image(3))
    lab.stepper.select("conv2", sample=1)

    def evaluate_footer(tab):
        lab.tab = tab
        view = lab.view(tab)
        return view, eval(view.view_state["code"], {"caffe": caffe, "net": lab.net, "other": other})

    view, values = evaluate_footer("Maps")
    assert_array_equal(values[1], view.arrays()["values"])
    view, predictions = evaluate_footer("Picture")
    assert (
        build_class_rows(predictions) == view.view_state["classes"][0] != build_class_rows(caffe.top_classes(lab.net))
    )
    view.compare(other)
    assert_array_equal(evaluate_footer("Picture")[1].maps, view.arrays()["maps"])
    for method, _ in lab.view("Why").view_state["methods"]:
        if method not in ("maximise", "switch_off"):  # Their results are an optimization's, and not one array.
            lab.view("Why").set(method=method)
            view, heatmap = evaluate_footer("Why")
            assert_allclose(heatmap, view.arrays()[method], atol=1e-6, err_msg=method)
    view, reuse = evaluate_footer("Dense")
    assert_array_equal(reuse.weights, view.arrays()["weights"])
    lab.view("Patches").scan(tmp_path)
    view, patches = evaluate_footer("Patches")
    assert_array_equal(patches.values, view.arrays()["values"])
    for tab in ("Check", "Health"):
        view, report = evaluate_footer(tab)
        assert render_report(report) == view.view_state["html"]


def test_the_attention_footer_gives_the_chosen_row_of_the_chosen_sample():
    pytest.importorskip("torch")
    from tests.support.token_nets import import_vision_transformer

    view = caffe.AttentionView(net := copy.copy(import_vision_transformer()[2]), head=1, query=3)
    view.stepper.select(sample=1)
    row = eval(view.view_state["code"], {"caffe": caffe, "net": net})
    assert_allclose(row, view.arrays()["attention"][1, 3])
