"""The Picture tab's value_range setting."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import caffelab as caffe
from tests.support.image_files import create_samples, encode_png
from tests.support.nets import define_inputs, define_layer

pytest.importorskip("imagecodecs")
XRAY = create_samples((4, 4), 4095)
PROTOTXT = define_inputs(x=(1, 1, 4, 4)) + define_layer("relu", "ReLU", "x", "y")


@pytest.fixture
def net():
    net = caffe.Net.from_text(PROTOTXT)
    net.preprocessing = "0 to 1"
    return net


def assert_output(net, expected):
    assert_allclose(net.blobs["y"].data[0, 0], expected, atol=1e-6)


def test_an_ambiguous_upload_is_held_until_a_range_is_chosen(net):
    view = caffe.PictureView(net)
    with pytest.raises(caffe.CaffeLabError, match=r"chest\.png.*0 to 4095"):
        view.handle_upload(encode_png(XRAY), "chest.png")
    assert view.view_state["form"]["range_candidates"][0] == ("12-bit", "0, 4095")
    view.handle_prepare(mean="0", scale=view.view_state["form"]["scale"], value_range="0, 4095")
    assert_output(net, XRAY / 4095)
    assert (view.view_state["form"]["preset"], view.view_state["form"].get("hint")) == ("0 to 1", None)


def test_an_ambiguous_comparison_image_is_held_too(net):
    view = caffe.PictureView(net)
    with pytest.raises(caffe.CaffeLabError, match="value_range"):
        view.handle_upload(encode_png(XRAY), "chest.png", other=True)
    assert not view.view_state["is_comparing"]
    view.handle_prepare(preset="0 to 1", value_range="0 to 4095")
    assert_allclose(view.arrays()["maps"][1].squeeze(), XRAY / 4095, atol=1e-6)


def test_a_new_window_restores_clipped_values_and_a_preset_keeps_it(net):
    net.preprocessing = caffe.Preprocessing(scale=1 / 255, value_range=(1000, 2000))
    net.set_picture(XRAY)
    view = caffe.PictureView(net)
    view.prepare("-1 to 1")
    assert_output(net, ((XRAY - 1500.0) / 500).clip(0, 1))
    view.handle_prepare(preset="0 to 1", value_range="0, 4095")
    assert_output(net, XRAY / 4095)
    with pytest.raises(caffe.CaffeLabError, match="value_range"):
        view.handle_prepare(preset="0 to 255", value_range="")
    assert net.preprocessing == caffe.Preprocessing(scale=1 / 255, value_range=(0, 4095))
    assert_output(net, XRAY / 4095)


def test_an_input_that_was_written_by_hand_is_neither_rounded_nor_replaced(net):
    net.set_picture(np.ones((4, 4)))
    net.blobs["x"].data[...] = XRAY / 2000
    caffe.PictureView(net).prepare(caffe.Preprocessing(scale=1 / 510, value_range=(0, 100)))
    assert_output(net, XRAY / 4000)


def test_a_new_range_marks_a_scan_as_stale(net, tmp_path):
    (tmp_path / "chest.png").write_bytes(encode_png(XRAY))
    net.preprocessing = caffe.Preprocessing(value_range=(0, 4095))
    caffe.Stepper.get_shared(net).select("relu")
    view = caffe.PatchView(net, tmp_path)
    view.finish()
    assert not view.view_state["is_stale"]
    caffe.PictureView(net).prepare(caffe.Preprocessing(value_range=(0, 2000)))
    view.refresh()
    assert view.view_state["is_stale"]


def test_choosing_a_range_in_jupyterlab(jupyter, tmp_path):
    from tests.support.browser import expect

    (tmp_path / "chest.png").write_bytes(encode_png(XRAY))
    with jupyter.notebook(
        f"import caffelab as caffe\nnet = caffe.Net.from_text({PROTOTXT!r})\ncaffe.PictureView(net)"
    ) as notebook:
        page = notebook.page
        notebook.run_cell()
        page.get_by_label("The picture", exact=True).set_input_files(tmp_path / "chest.png")
        expect(page.locator(".cl-form")).to_contain_text("Your picture goes in once")
        page.get_by_label("Preset").select_option("0 to 1")
        expect(page.locator(".cl-error:visible")).to_contain_text("0 to 4095")
        page.get_by_role("button", name="12-bit").click()
        expect(page.get_by_label("value_range")).to_have_value("0, 4095")
        assert_allclose(notebook.python("net.blobs['y'].data[0, 0].tolist()"), XRAY / 4095, atol=1e-6)
        page.get_by_label("value_range").fill("0, 2000")
        page.keyboard.press("Enter")
        assert_allclose(notebook.python("net.blobs['y'].data[0, 0].tolist()"), (XRAY / 2000).clip(0, 1), atol=1e-6)
        assert not notebook.errors
