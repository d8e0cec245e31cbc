"""What the feature views show and export, without a browser."""

from xml.etree import ElementTree

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

import caffelab as caffe
from caffelab.widgets.why_view import METHODS
from tests.support.feature_nets import build_scan_net, define_convolution, write_images
from tests.support.nets import assert_close, define_inputs, define_layer, randomize_net
from tests.support.view_nets import create_dense_block_text


@pytest.fixture
def dense():
    net = caffe.zoo.load("densenet_bc", depth=16, growth=4, size=16, preprocessing="-1 to 1")
    net.labels = [f"<b>{number}$" for number in range(10)]
    return net


def test_the_gallery_is_grouped_by_origin_sorted_and_scaled(dense):
    view = caffe.BlobView(dense, "relu2_blk")
    assert [heading["name"] for heading in view.gallery["headings"]] == ["conv1", "conv2_1/x2", "conv2_2/x2"]
    assert view.gallery["origins"][13]["cursor"] == {
        "layer": dense.graph.get_node("conv2_2/x2").index,
        "item": 0,
        "channel": 1,
    }
    maps = caffe.feature_maps(dense, "relu2_blk")
    for order in ("strength", "sparsity", "class"):
        view.set(order=order)
        assert view.gallery["channels"] == caffe.channel_order(dense, "relu2_blk", order).tolist()
        assert_array_equal(np.frombuffer(view.gallery["values"], "f4"), maps[view.gallery["channels"]].ravel())
    peaks = [maps[channel].max() or 1 for channel in view.gallery["channels"]]
    for scale, ends in (("map", peaks), ("layer", maps.max()), (2.5, 2.5)):
        view.set(scale=scale)
        assert_close(np.array(view.gallery["limits"])[:, 1], np.broadcast_to(ends, 16))
    for invalid in ({"scale": -1}, {"order": "size"}, {"sort": "index"}):
        with pytest.raises(caffe.CaffeLabError):
            view.set(**invalid)


def test_a_sort_that_fails_leaves_the_gallery_as_it_was(dense):
    view = caffe.BlobView(dense, "conv1")
    view.stepper._class_target.index = 10  # as if an edit had taken that class away
    with pytest.raises(caffe.CaffeLabError, match="no class 10"):
        view.set(order="class")
    view.stepper.select("concat_2_1")
    assert (view.error, view.gallery["channels"]) == ("", list(range(12)))


def test_the_figure_aligns_each_element_with_its_input_pixels():
    net = caffe.Net.from_text(
        define_inputs(x=(1, 1, 20, 30)) + define_convolution("a", "x", "num_output: 2 kernel_size: 5 stride: 3")
    )
    view = caffe.BlobView(randomize_net(net, 0), "a")
    view.stepper.select(channel=1, cell=9 + 2)
    figure = view.figure(chosen=True)
    image = figure.axes[1].images[-1]
    # The first window is centred on pixel 2, and there are 6×9 of them, 3 apart.
    assert (list(image.get_extent()), image.get_interpolation()) == ([0.5, 27.5, 18.5, 0.5], "nearest")
    assert_array_equal(image.get_array(), net.blobs["a"].data[0, 1])
    assert (image.colorbar is not None, figure.axes[1].get_title()) == (True, "a, channel 1")
    assert_close(view.view_state["detail"]["on_image"]["bounds"], [100 / 30, 5, 90, 90])
    assert np.argwhere(view.arrays()["receptive_field"])[[0, -1]].tolist() == [[3, 6], [7, 10]]


@pytest.mark.parametrize("method", [name for name in METHODS if name != "attention_rollout"])
def test_why_view_matches_its_footer_expression(method):
    view = caffe.WhyView(net := build_scan_net(), method=method)
    net.set_picture(caffe.zoo.SAMPLE_PICTURE)
    view.stepper.sync_with_net()
    view.stepper.target = "spots"
    view.stepper.select("conv2", channel=1, cell=10)
    for of in ("class", "cell"):
        view.set(of=of)
        result, expected = view.arrays(), eval(view.view_state["code"], {"caffe": caffe, "net": net})
        assert_array_equal(
            *((result["after"], expected.after) if method == "switch_off" else (result[method], expected))
        )
    assert "conv2, channel 1" in view.view_state["subject"]
    assert view.figure()._repr_png_().startswith(b"\x89PNG")


def test_a_job_can_be_stopped_and_restarts_for_a_new_target(monkeypatch):
    monkeypatch.setattr("caffelab.widgets.feature_pane._SLICE_SECONDS", 0.002)
    view = caffe.WhyView(caffe.zoo.load("filters"), method="maximise")
    view.handle_advance()
    view.stop()
    view.stepper.select("pool1")  # The job does not depend on the selected layer.
    assert (view.progress, view.view_state["stopped"], view.result.shape) == (None, True, (112, 112, 3))
    view.stepper.target = "shadow"
    assert (view.progress, view.result) == (0, None)


def test_a_users_net_gets_its_preprocessing_from_the_form():
    view = caffe.PictureView(
        net := caffe.Net.from_text(define_inputs(x=(1, 3, 2, 2)) + define_layer("act", "ReLU", "x", "y"))
    )
    view.set_image(Image.new("RGB", (5, 5), (10, 20, 30)))
    assert "goes in once" in view.view_state["form"]["hint"]
    view.handle_prepare(mean="[1, 2, 3]", scale="1 / 2", bgr=True)
    assert_close(net.blobs["y"].data[0, :, 0, 0], [14.5, 9, 3.5])
    view.prepare("0 to 255")
    for invalid in ({"mean": "1, 2"}, {"scale": "half"}, {"scale": "0"}):
        with pytest.raises(caffe.CaffeLabError):
            view.handle_prepare(**invalid)
    assert (net.blobs["y"].data[0, :, 0, 0].tolist(), view.view_state["form"]["preset"]) == ([10, 20, 30], "0 to 255")


def test_every_view_exports_and_escapes_names(dense, tmp_path):
    lab = caffe.Lab(dense)
    lab.stepper.select("conv2_1/x2", channel=2)
    lab.view("Picture").compare(np.eye(9))
    lab.view("Patches").scan(write_images(tmp_path / "images", 12))
    for tab, key in {
        "Maps": "values",
        "Picture": "maps",
        "Why": "grad_cam",
        "Dense": "weights",
        "Patches": "paths",
    }.items():
        view = lab.view(tab)
        view.export(tmp_path / "view.npz")
        assert_array_equal(np.load(tmp_path / "view.npz")[key], view.arrays()[key])
        view.export(tmp_path / "view.svg")
        assert ElementTree.parse(tmp_path / "view.svg").getroot().tag.endswith("svg")
    with pytest.raises(caffe.CaffeLabError, match="pdf"):
        view.export(tmp_path / "view.doc")
    odd = caffe.DenseView(
        randomize_net(caffe.Net.from_text(create_dense_block_text(2, lambda name: f"<i>&'{name}")), 0)
    )
    assert "<i>&'conv1" in [element.text for element in ElementTree.fromstring(odd.view_state["svg"]).iter()]


def test_the_lab_shows_only_the_tabs_that_apply(dense):
    vectors = caffe.Net.from_text(define_inputs(x=(1, 4)) + define_layer("act", "ReLU", "x", "y"))
    optional_tabs = {"Picture", "Why", "Dense", "Patches"}
    shown = [
        optional_tabs.intersection(caffe.Lab(net).tabs.view_state["names"])
        for net in (dense, build_scan_net(), vectors)
    ]
    assert shown == [optional_tabs, optional_tabs - {"Dense"}, set()]


DETECTOR = define_inputs(x=(2, 3, 40, 80), loc=(2, 8), conf=(2, 6), priors=(1, 2, 8)) + define_layer(
    "boxes", "DetectionOutput", "loc conf priors", "boxes", "detection_output_param { num_classes: 3 }"
)


def test_a_detectors_boxes_are_drawn_over_their_image():
    net = caffe.Net.from_text(DETECTOR)
    net.blobs["priors"].data[0, 0] = [0, 0, 0.25, 0.5, 0.5, 0.25, 1, 0.75]
    net.blobs["conf"].data[1] = [0.1, 0.6, 0.3, 0.1, 0, 0.9]
    net.labels = ["nothing", "cat", "dog"]
    assert_close(caffe.detections(net, sample=1), [[2, 0.9, 40, 10, 80, 30], [1, 0.6, 0, 0, 20, 20]])
    assert caffe.detections(net).shape == (0, 6)
    assert [guess.label for guess in caffe.top_classes(net, 2, sample=1)] == ["dog", "cat"]
    lab = caffe.Lab(net)
    lab.stepper.select("boxes", sample=1)
    for view_state in (lab.blobs.view_state["predictions"], lab.view("Picture").view_state["images"][0]):
        assert (view_state["boxes"][-1]["text"], view_state["boxes"][-1]["bounds"]) == ("dog: 0.90", [50, 25, 50, 50])
    assert len(caffe.plot_picture(net, 1, threshold=0.2).axes[0].patches) == 3


def test_a_segmenters_mask_follows_its_crop():
    text = define_inputs(x=(1, 3, 8, 8)) + define_convolution(
        "small", "x", "num_output: 3 kernel_size: 2 stride: 2 pad: 4"
    )
    text += define_convolution("large", "small", "num_output: 3 kernel_size: 2 stride: 2 group: 3", "Deconvolution")
    net = caffe.Net.from_text(text + define_layer("score", "Crop", "large x", "score", "crop_param { offset: 4 }"))
    net.params["small"][0].data[...], net.params["large"][0].data[...] = np.eye(3)[..., None, None], 1
    classes = np.random.default_rng(0).integers(0, 3, (4, 4)).repeat(2, 0).repeat(2, 1)
    net.blobs["x"].data[0] = classes == np.arange(3)[:, None, None]
    assert_array_equal(caffe.segmentation(net), classes)
    assert caffe.map_grid(net, "score").extent == (-0.5, 7.5, 7.5, -0.5)
    assert len(caffe.PictureView(net).view_state["images"][0]["legend"]) == 3
