"""Messages, refused values and large transfers in real JupyterLab."""

import zipfile

import numpy as np
import pytest
from PIL import Image

from tests.support.browser import click_tab, enter_text, expect, export_file

LAB = """import numpy as np
import caffelab as caffe
net = caffe.zoo.load("filters")
lab = caffe.Lab(net)
lab"""
BEND = """@caffe.register_layer("Bend")
class Bend(caffe.Layer):
    def reshape(self, bottom, top):
        top[0].reshape(*bottom[0].shape)

    def forward(self, bottom, top):
        top[0].data[...] = bottom[0].{}"""
RECORD_PROGRESS = """() => {
    window.progressTexts = new Set();
    const record = () => document.querySelectorAll(".cl-transfer").forEach((e) => progressTexts.add(e.textContent));
    new MutationObserver(record).observe(document.body, { subtree: true, childList: true });
}"""

IS_END_VISIBLE = """(box) => {
    const range = document.createRange();
    range.selectNodeContents(box);
    const [text, visible] = [range.getBoundingClientRect(), box.getBoundingClientRect()];
    return text.top < visible.top && text.bottom <= visible.bottom;
}"""


@pytest.fixture(scope="module")
def notebook(jupyter):
    with jupyter.notebook(LAB, "") as notebook:
        notebook.run_cell()
        yield notebook
        assert not notebook.errors


def test_messages_over_the_websocket_limit(notebook, tmp_path, download_directory):
    page = notebook.page
    page.evaluate(RECORD_PROGRESS)
    pixels = np.random.default_rng(0).integers(256, size=(2140, 2140, 3), dtype=np.uint8) // np.uint8([1, 2, 4])
    Image.fromarray(pixels).save(path := tmp_path / "photo.bmp")
    assert path.stat().st_size > 13 * 2**20
    page.locator(".cl-controls input[type=file]").set_input_files(path)
    page.wait_for_function("progressTexts.size > 0")
    expected_error = notebook.python(
        "float(abs(net.blobs['data'].data - uploaded).max())",
        f"uploaded = net.blobs['data'].data.copy(); net.set_picture({str(path)!r})",
    )
    assert expected_error == 0

    notebook.python(before="lab.blobs.collect_arrays = lambda: {'values': np.arange(1_700_000)}")
    path = export_file(page.locator(".cl-blob"), "Arrays, NPZ", download_directory, zipfile.is_zipfile)
    assert np.array_equal(np.load(path)["values"], np.arange(1_700_000))
    assert {"Uploading 8 of 13 MiB", "Downloading 8 of 13 MiB"} <= set(page.evaluate("[...progressTexts]"))
    expect(page.locator(".cl-notice")).to_have_count(0)

    notebook.python(before="lab.controls.view_state = lab.controls.view_state | {'name': 'Big', 'x': 'x' * 2**24}")
    expect(page.locator(".cl-controls strong").first).to_have_text("Big")
    notebook.python(before="lab.stepper.rerun()")


def test_errors_stay_and_refused_values_go_back(notebook):
    page, alert = notebook.page, notebook.page.locator(".cl-blob .cl-error[role=alert]")
    notebook.python(before="lab.stepper.select('prob')")
    for is_dismissed in (True, False):
        page.locator(".cl-blob").get_by_label("Export").select_option("Chosen map, PNG")
        expect(alert).to_be_visible()
        page.locator(".cl-gallery").hover()
        notebook.wait_for_views()
        expect(alert).to_contain_text("has no maps")
        alert.click() if is_dismissed else notebook.python(before="lab.stepper.select('conv1')")
        expect(alert).to_be_hidden()

    notebook.python(before="net.edit('conv1', stride=2)")
    click_tab(notebook, "Check")
    menu = page.get_by_label("Run as")
    implementation = menu.input_value()
    menu.select_option("winograd")
    expect(page.locator(".cl-pages .cl-error", has_text="Winograd needs")).to_be_visible()
    expect(menu).to_have_value(implementation)

    notebook.python(before="lab.tab = 'Why'; lab.view('Why').set(method='input_gradient', of='channel')")
    channel = page.locator(".cl-why").get_by_label("Channel", exact=True)
    for text, expected in [("2", "2"), ("500", "2")]:
        enter_text(channel, text)
        notebook.wait_for_views()
        expect(channel).to_have_value(expected)
    expect(page.locator(".cl-why .cl-error[role=alert]")).to_contain_text("got 500")


def test_a_lost_reply_is_reported(notebook):
    notebook.python(before="lab.controls.send = lambda *arguments: vars(lab.controls).pop('send')")
    notebook.page.get_by_label("Step forward").click()
    alert = notebook.page.locator(".cl-controls .cl-error", has_text="The connection dropped")
    expect(alert).to_be_visible()
    notebook.page.get_by_label("Step forward").click()
    expect(alert).to_have_count(0)


def test_a_failing_layer_is_bypassed_from_params(notebook):
    page = notebook.page
    notebook.show(BEND.format("data"), 1)
    notebook.python(before="lab.tab = 'Params'; net.insert('conv1', 'Bend', name='bend'); net.edit('conv1', stride=1)")
    notebook.python(before="lab.stepper.run_to('prob')")
    notebook.show(BEND.format("dta"), 1)
    expect(page.locator(".cl-stage .box[data-marks~=failed] .name")).to_have_text("bend")
    expect(page.locator(".cl-controls .cl-error", has_text="AttributeError")).to_contain_text("bottom[0].dta")
    expect(page.locator(".cl-changes")).to_contain_text("The net stops at bend")

    page.set_viewport_size({"width": 480, "height": 1000})
    traceback = page.locator(".cl-controls .cl-error", has_text="AttributeError")
    expect(traceback).to_have_css("height", "150px")  # its maximum
    assert traceback.evaluate(IS_END_VISIBLE)
    assert page.get_by_label("Layer to watch").bounding_box()["width"] > 150

    page.get_by_role("button", name="Bypass").click()
    expect(page.locator(".cl-stage .box[data-marks~=failed]")).to_have_count(0)
    expect(page.locator(".cl-error:visible")).to_have_count(0)
