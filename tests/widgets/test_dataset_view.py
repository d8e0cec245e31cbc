"""The Dataset tab's view state and handlers."""

import numpy as np
from numpy.testing import assert_allclose
from PIL import Image

import caffelab as caffe
from tests.support.image_datasets import COLORS, build_color_net, write_color_images
from tests.support.pane_requests import send_request


def test_filtering_opening_and_staleness(tmp_path):
    net = build_color_net()
    view = caffe.Lab(net).view("Dataset")
    send_request(view, "scan", source=f'"{write_color_images(tmp_path)}"')
    view.finish()
    assert (view.view_state["metrics"], view.view_state["notes"]) == ([("90.0%", "accuracy")], [])
    view.select("green", "blue")
    (image,) = view.view_state["images"]
    assert (image["path"], image["predicted"]) == (str(tmp_path / "green/0.png"), "blue")
    send_request(view, "open", path=image["path"])
    assert_allclose(caffe.input_picture(net), Image.open(image["path"]))
    assert (view.view_state["opened"], view.view_state["is_stale"]) == (image["path"], False)
    net.set_weights("fc", 0)
    view.refresh()
    assert view.view_state["notes"][0].startswith("Out of date")
    assert view.figure().get_supxlabel().startswith("Out of date")


def test_a_stopped_scan_is_marked(tmp_path):
    view = caffe.DatasetView(build_color_net(), write_color_images(tmp_path, 20))
    view.completed_fraction, view.result = next(view._job)
    view.stop()
    assert view.view_state["notes"] == ["Incomplete: stopped at 53%."]
    assert view.view_state["counts"].endswith("in 32 images")


def test_many_classes_show_the_most_confused(tmp_path):
    names = [*COLORS, *(f"kind {index}" for index in range(997))]
    paths = caffe.ImageDataset(write_color_images(tmp_path, 20)).paths
    view = caffe.DatasetView(build_color_net(names), caffe.ImageDataset(paths, [*names[100:155], *["kind 7"] * 5]))
    view.finish()
    table = view.view_state["table"]
    assert (table["caption"], table["rows"][0]["name"]) == ("The 10 most confused of 56 classes", "kind 7")
    assert sum(int(entry["text"]) for entry in table["rows"][0]["entries"] if entry) == 5
    view.select("kind 150")
    assert view.view_state["table"]["rows"][0]["name"] == view.view_state["images"][0]["label"] == "kind 150"


def test_multi_label_and_unlabeled_datasets(tmp_path):
    net, paths = build_color_net(), caffe.ImageDataset(write_color_images(tmp_path)).paths
    net.edit("prob", type="Sigmoid")
    view = caffe.DatasetView(net, caffe.ImageDataset(paths, np.ones((30, 3))))
    view.select("0", "missed")
    assert view.view_state["page"]["text"] == "1–9 of 20"
    assert view.figure().get_suptitle().startswith("1.000 mean average precision · 0.500 micro F1")
    view.scan(paths)
    view.finish()
    assert (view.view_state["metrics"], view.view_state["title"]) == ([], "Most confident predictions")
    assert view.arrays()["probabilities"].shape == (30, 3)
