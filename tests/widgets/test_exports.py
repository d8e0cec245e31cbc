"""Each view's export and static preview, compared with the state that the browser draws."""

import base64
import copy
import io
import re
from types import SimpleNamespace
from unittest.mock import patch
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.text import Text
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import caffelab as caffe
from caffelab.widgets.tabs import TABS
from tests.support.feature_nets import build_scan_net, write_images
from tests.support.pane_requests import send_request


def export_figure(view, **options):
    """Return the figure that the Export menu would save."""
    with patch("caffelab.widgets.feature_pane.render_figure", return_value=b"") as render_figure:
        assert not send_request(view, "export", file_format="png", **options).get("is_refused"), view.error
    return render_figure.call_args.args[0]


def export_arrays(view):
    return np.load(io.BytesIO(send_request(view, "export", file_format="npz")["content"]))


def list_texts(figure):
    return [" ".join(text.get_text().split()) for text in figure.findobj(Text) if text.get_text()]


def decode_image(url):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))))


def assert_shows_image(axes, state):
    """Compare the pixels, position and color scale of each layer with `AnnotatedImage.to_view_state`."""
    (background, *layers), (height, width) = axes.images, state["size"]
    assert_array_equal(background.get_array(), decode_image(state["image"]))
    assert (len(layers), len(axes.patches)) == (len(state["layers"]), len(state["boxes"]))
    for image, layer in zip(layers, state["layers"]):
        alpha = image.get_alpha()
        assert_array_equal(image.to_rgba(image.get_array(), alpha, bytes=True), decode_image(layer["source"]))
        left, right, bottom, top = np.add(image.get_extent(), 0.5)
        assert_allclose(
            [left, top, right - left, bottom - top], np.multiply(layer["bounds"], [width, height] * 2) / 100
        )
        assert image.get_interpolation() == "nearest"


def assert_shows_classes(figure, rows):
    texts = "|".join(list_texts(figure))
    assert rows
    assert "|".join(f"{row['name']}|{row['value']}" for row in rows) in texts


def assert_shows_tiles(images, maps, palette):
    """Compare `images` with the tiles `maps`, colored as feature-maps.js does."""
    values = np.frombuffer(maps["values"], "<f4").reshape(-1, *maps["sampled_shape"]).astype(float)
    for image, index in images:
        low, high = maps["limits"][index]
        shades = np.floor((values[index] - low) / (high - low) * 254 + 0.5).clip(0, 254).astype(int)
        assert_array_equal(image.get_array(), np.frombuffer(palette, np.uint8).reshape(-1, 4)[shades])


def check_maps(view, directory):
    view.stepper.run_to(0, backward=True)
    view.stepper.select("concat_2_2", channel=13, diff=True, role="top", item=0)
    for options, scroll in (({"order": "index", "scale": "map"}, 200), ({"order": "strength", "scale": 1e-4}, 70)):
        view.set(**options)
        send_request(view, "viewport", width=180, height=100, scroll=scroll)
        figure, gallery = export_figure(view), view.gallery
        visible = [i for i, (_, y) in enumerate(gallery["positions"]) if y + 60 > scroll and y < scroll + 100]
        assert 0 < len(visible) == len(figure.axes[0].images) < len(gallery["channels"])
        assert_shows_tiles(zip(figure.axes[0].images, visible), gallery, view.view_state["palette"])
        assert [text for text in list_texts(figure.axes[0]) if text in gallery["names"]][: len(visible)] == [
            gallery["names"][i] for i in visible
        ]
        assert "diff" in figure.get_suptitle()
        assert any("conv2_1/x2, 4 channels" in text for text in list_texts(figure)) == (scroll == 200)
    view.stepper.select(channel=13)
    detail, overlaid = view.view_state["detail"], export_figure(view, chosen=True).axes[1]
    assert (overlaid.get_title(), list(overlaid.images[1].get_clim())) == (
        "concat_2_2 diff, channel 13",
        detail["limits"][0],
    )
    view.set(overlay=False)
    [axes] = export_figure(view, chosen=True).axes
    assert (len(axes.images), axes.get_title()) == (1, "concat_2_2 diff, channel 13")
    assert_shows_tiles([(axes.images[0], 0)], detail, view.view_state["palette"])
    view.stepper.select("prob", diff=False)
    assert_shows_classes(export_figure(view), view.view_state["classes"])


def check_picture(view, directory):
    for other in (None, np.eye(9)):
        view.compare(other)
        figure, view_state = export_figure(view), view.view_state
        assert view_state["title"] in list_texts(figure)
        for axes, image, rows in zip(figure.axes, view_state["images"], view_state["classes"]):
            assert_shows_image(axes, image)
            assert_shows_classes(figure, rows)


def check_why(view, directory):
    for options in (
        {},
        {"smooth": True},
        {"method": "input_gradient"},
        {"method": "hires_cam", "check": "randomization"},
    ):
        view.set(**options)
        view.finish()
        figure, panels = export_figure(view), view.view_state["panels"]
        assert len(panels) == (6 if view.check else 2)
        for axes, panel in zip(figure.axes, panels):
            assert axes.get_title().split() == panel["title"].split()
            assert_shows_image(axes, panel["image"])
        if not view.check:
            assert_shows_classes(figure, panels[0]["classes"])
    view.set(check="curves")
    view.finish()
    for axes, chart in zip(export_figure(view).axes, view.view_state["charts"], strict=True):
        for line, curve in zip(axes.lines, chart["curves"], strict=True):
            points = np.array(re.findall(r"[\d.]+", curve["path"]), float).reshape(-1, 2)
            assert_allclose(points, line.get_xydata() / (1, -axes.get_ylim()[1]) + (0, 1), atol=1e-4)
            assert line.get_label() == curve["label"]


def check_attention(view, directory):
    view.set(head=1, query=(2, 3))
    figure, view_state = export_figure(view), view.view_state
    axes, rows = (
        {axes.get_title(): axes for axes in figure.axes},
        np.frombuffer(view_state["row_weights"], "<f4").reshape(4, -1),
    )
    assert "query: patch (2, 3)" in axes
    for title, row in {"attends to (head 1)": 1, "head 0": 0, "head 1": 1, "head 2": 2, "mean": 3}.items():
        image = axes[title].images[1]
        assert_array_equal(image.get_array().ravel(), rows[row, 1:])
        assert image.get_clim() == (0, rows[row, 1:].max())
    name, _, weight = list_texts(axes["attends to (head 1)"])[0].rpartition(" ")
    assert (name, float(weight)) == ("class token", pytest.approx(rows[1, 0], 0.05))
    matrix = axes["matrix"].images[0]
    assert_allclose(
        matrix.to_rgba(matrix.get_array(), bytes=True), decode_image(view_state["matrix"]["source"]) * 1.0, atol=5
    )


def check_dense(view, directory):
    send_request(view, "show", block=1)
    [axes], svg = export_figure(view).axes, ElementTree.fromstring(view.view_state["svg"])
    assert [text.get_text() for text in axes.texts] == [element.text for element in svg.findall("{*}text")]
    assert {"connections", "channels read", "mean absolute weight"} < set(list_texts(axes))
    arcs, shapes = axes.collections
    assert len(arcs.get_paths()) == len(svg.findall("{*}path"))
    colors = {f"rgb{tuple(color)}" for color in (shapes.get_facecolor()[:, :3] * 255).round().astype(int).tolist()}
    assert {element.get("fill") for element in svg.findall("{*}rect[@class='cl-element']")} < colors


def check_patches(view, directory):
    view.scan(write_images(directory, 10))
    view.finish()
    for axes, state in zip(export_figure(view).axes, view.view_state["patches"], strict=True):
        assert axes.get_title() == f"{state['value']}  {state['name']}"
        assert_shows_image(axes, state)


def check_dataset(view, directory):
    view.scan(caffe.ImageDataset(caffe.ImageDataset(write_images(directory, 10)).paths, ["<b>1$", "<b>2$"] * 5))
    view.select("<b>2$")
    (matrix, *grid), view_state = export_figure(view).axes, view.view_state
    entries = [entry["text"] for row in view_state["table"]["rows"] for entry in row["entries"] if entry]
    assert [text.get_text() for text in matrix.texts] == entries
    for axes, state in zip(grid[:5], view_state["images"], strict=True):
        assert_array_equal(axes.images[0].get_array(), decode_image(state["pixels"]))
        assert f"{state['predicted']} ({state['confidence']})" in axes.get_title()


def check_explorer(view, directory):
    view.point("output", 1, 2, 3)
    svg = ElementTree.fromstring(send_request(view, "export", file_format="svg")["content"])
    text = "".join(svg.itertext())
    subject, _, result, _ = view._state.get_highlight(view.pinned)["derivation"]
    assert subject in text
    assert result in text


CHECKS = {
    "Maps": check_maps,
    "Picture": check_picture,
    "Why": check_why,
    "Attention": check_attention,
    "Dense": check_dense,
    "Patches": check_patches,
    "Dataset": check_dataset,
    "im2col": check_explorer,
}


@pytest.fixture(scope="module")
def dense():
    net = caffe.zoo.load("densenet_bc", depth=16, growth=4, size=16, preprocessing="-1 to 1")
    net.labels = [f"<b>{number}$" for number in range(10)]
    net.set_picture(caffe.zoo.SAMPLE_PICTURE)
    return net


@pytest.mark.parametrize("tab", TABS)
def test_the_export_matches_the_view_state(tab, dense, tmp_path):
    if not hasattr(TABS[tab].create_view, "handle_export"):
        assert tab not in CHECKS
        return
    net = (
        pytest.importorskip("tests.support.token_nets").import_vision_transformer()[2] if tab == "Attention" else dense
    )
    lab = caffe.Lab(copy.copy(net))
    lab.stepper.select("blocks.1.norm1" if tab == "Attention" else "conv2_1/x2", channel=2)
    lab.tab = tab
    CHECKS[tab](lab.view(tab), tmp_path)
    lab.close()


@pytest.fixture
def single_steps(monkeypatch):
    """Make each time slice of a job one step, and each step two images."""
    ticks = iter(range(10**6))
    monkeypatch.setattr("caffelab.widgets.feature_pane.time", SimpleNamespace(monotonic=lambda: next(ticks) * 0.1))
    monkeypatch.setattr("caffelab.analysis.features.probe._MAX_BATCH_SIZE", 2)


@pytest.fixture
def small():
    net = build_scan_net()
    net.set_picture(caffe.zoo.SAMPLE_PICTURE)
    return net


@pytest.mark.parametrize(
    ("options", "slice_count", "percent", "key"),
    [
        ({"method": "occlusion"}, 10, 40, "occlusion"),
        ({"method": "integrated_gradients"}, 8, 50, "integrated_gradients"),
        ({"method": "smooth_grad"}, 4, 25, "smooth_grad"),
        ({"method": "layer_cam", "check": "curves"}, 21, 33, "insertion"),
        ({"method": "smooth_grad", "check": "randomization"}, 20, None, "maps"),
    ],
)
def test_a_stopped_job_is_marked_and_resumes(single_steps, small, options, slice_count, percent, key):
    view = caffe.WhyView(small, **options)
    for _ in range(slice_count):
        send_request(view, "advance")
    send_request(view, "stop")
    percent = percent or int(100 * view.completed_fraction)
    assert view.view_state["status"] == f"incomplete: stopped at {percent}%"
    assert view.view_state["status"] in view.figure().get_suptitle()
    assert int(100 * export_arrays(view)["completed_fraction"]) == percent
    send_request(view, "resume")
    assert int(100 * view.progress) == percent
    arrays, expected = view.arrays(), eval(view.view_state["code"], {"caffe": caffe, "net": small})
    assert_array_equal(arrays[key], getattr(expected, key, expected))
    assert (view.view_state["status"], "completed_fraction" in arrays) == ("", False)


def test_an_export_does_not_advance_a_scan(single_steps, small, tmp_path):
    view = caffe.PatchView(small, write_images(tmp_path, 100))
    while not (view.result and view.result.scanned):
        send_request(view, "advance")
    progress = view.progress
    assert f"incomplete: running, {int(100 * progress)}%" in export_figure(view).get_suptitle()
    assert export_arrays(view)["completed_fraction"] == progress == view.progress
    send_request(view, "stop")
    assert view.progress is None
    assert view.result.scanned < 100


def test_the_static_preview_follows_the_view_without_redisplaying_it(small):
    lab = caffe.Lab(small)
    with patch("IPython.core.display_functions.display") as display, patch("caffelab.widgets.preview_display.display"):
        lab._ipython_display_()
        first = display.call_args_list[0].args[0]["image/svg+xml"]
        display.reset_mock()
        assert not lab.update_static_preview()
        lab.stepper.select("pool1")
        assert not display.called
        while send_request(lab.tabs, "update_preview")["has_updated"]:
            pass
    image, fallback = (
        call.args[0]
        for call in display.call_args_list
        if call.kwargs["display_id"] in [handle.display_id for handle in lab._preview_handles]
    )
    assert first != image["image/svg+xml"] == lab._repr_mimebundle_()[0]["image/svg+xml"]
    assert lab.model_id not in str([image, fallback])
