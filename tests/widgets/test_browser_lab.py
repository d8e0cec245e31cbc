"""The lab in real JupyterLab."""

import re

import numpy as np
import pytest
from PIL import Image

from tests.support.browser import enter_text, expect, read_hovered_element
from tests.support.jupyter import jupyter_lab

OPEN_LAB = "import caffelab as caffe\nnet = caffe.zoo.load({!r})\nlab = caffe.Lab(net)\nlab"


def expect_position(page, layer, part="data"):
    expect(page.locator(".cl-position strong")).to_have_text(layer)
    expect(page.locator(f".cl-blob[data-part={part}] .cl-heading strong")).to_have_text(layer)


def test_stepping_both_ways_shows_numpys_values(jupyter):
    with jupyter.notebook(OPEN_LAB.format("filters")) as notebook:
        page = notebook.page
        notebook.run_cell()
        page.get_by_label("Back to the start").click()
        for layer in ("data", "conv1"):
            page.get_by_label("Step forward").click()
            expect_position(page, layer)
        x = np.pad(notebook.python("net.blobs['data'].data[0].tolist()"), [(0, 0), (1, 1), (1, 1)])
        weights = np.array(notebook.python("net.params['conv1'][0].data.tolist()"))
        for canvas in (".cl-zoomed canvas", ".cl-gallery canvas"):
            (_, channel, row, column), value = read_hovered_element(notebook, canvas, 0.4, 0.45)
            assert value == pytest.approx((x[:, row : row + 3, column : column + 3] * weights[channel]).sum(), rel=1e-3)
        assert channel > 0

        page.get_by_label("Step backward").click()
        expect_position(page, "prob", "diff")
        p = np.array(notebook.python("net.blobs['prob'].data[0].tolist()"))
        (_, index), value = read_hovered_element(notebook, ".cl-gallery canvas", 0.6, 0.5)
        assert (index, value) == (2, pytest.approx(-p.max() * p[2], rel=1e-3))
        enter_text(page.locator(".cl-target input"), "shadow")
        expect(page.locator(".cl-class").first).to_contain_text("shadow")
        assert read_hovered_element(notebook, ".cl-gallery canvas", 0.6, 0.5)[1] == pytest.approx(
            p[2] * (1 - p[2]), rel=1e-3
        )
        assert not notebook.errors


def test_keyboard_scrubbing_play_and_python_move_the_same_stepper(jupyter, tmp_path):
    with jupyter.notebook(OPEN_LAB.format("filters")) as notebook:
        page = notebook.page
        notebook.run_cell()
        page.locator(".cl-heading strong").click()
        for key, layer, part in [
            ("f", "relu1", "data"),
            ("ArrowLeft", "conv1", "data"),
            ("b", "prob", "diff"),
            ("b", "score", "diff"),
        ]:
            page.keyboard.press(key)
            expect_position(page, layer, part)
        expect(page.locator(".jp-Cell")).to_have_count(1)  # The B key did not reach Jupyter.
        page.get_by_label("Layers run forward").fill("4")
        expect_position(page, "pool1")
        for part in ("diff", "data"):  # With the slider focused, D D goes to the lab instead of deleting the cell.
            page.keyboard.press("d")
            expect_position(page, "pool1", part)
        page.get_by_label("Play or pause").click()
        expect_position(page, "prob")
        page.locator(".cl-stage .box", has_text="conv2").dblclick()
        expect_position(page, "conv2")
        notebook.python(before="lab.stepper.run_to('pool1', backward=True)")
        expect_position(page, "pool1", "diff")

        notebook.python(before="net.blobs['data'].data[...] = -1")
        page.get_by_text("Changed: run again").click()
        expect(page.locator(".cl-answer")).to_contain_text("shadow")
        Image.new("RGB", (40, 30), (255, 200, 0)).save(tmp_path / "yellow.png")
        page.locator("input[type=file][accept]").set_input_files(tmp_path / "yellow.png")
        expect(page.locator(".cl-answer")).to_contain_text("warm colour")
        enter_text(page.locator(".cl-target input"), "dog")
        expect(page.locator(".cl-controls .cl-error:visible")).to_contain_text("No class is called 'dog'")
        assert not notebook.errors


def test_densenet_opens_folded_and_can_be_searched(jupyter, densenet):
    with jupyter.notebook(OPEN_LAB.format("densenet121")) as notebook:
        page, boxes = notebook.page, notebook.page.locator(".cl-stage .box")
        notebook.run_cell()
        expect(page.locator(".cl-answer")).to_contain_text("Egyptian cat")
        expect(boxes).to_have_count(17)
        stage, last = page.locator(".cl-stage").bounding_box(), boxes.last.bounding_box()
        assert last["y"] + last["height"] <= stage["y"] + stage["height"]
        assert last["height"] >= 19, "labels are shrunk"
        boxes.filter(has_text="dense block ×6").click()
        expect(boxes).to_have_count(16 + 12)
        expect(page.locator(".cl-stage .arrow")).to_have_count(15 + 12 + 6)
        page.get_by_role("button", name="Fit the whole graph").click()
        expect(boxes).to_have_count(17)
        page.get_by_label("Find a layer").fill("concat_")
        expect(page.locator(".cl-match-count")).to_have_text("58 matches")
        page.get_by_role("option", name="concat_4_20").click()
        expect(page.locator(".cl-stage .box[data-marks~=selected] .name")).to_have_text("concat_4_20")
        enter_text(page.get_by_label("Find a layer"), "conv5_16/x1/bn")
        expect(page.locator(".cl-stage .box[data-marks~=selected] .name")).to_have_text("conv5_16/x1/bn")
        expect(page.locator(".cl-stage .box[data-marks~=selected]")).to_be_in_viewport()
        page.locator(".cl-gallery").evaluate("gallery => gallery.scrollTo(0, gallery.scrollHeight)")
        page.wait_for_function("parseInt(document.querySelector('.cl-gallery canvas').style.top) > 5000")
        indices, value = read_hovered_element(notebook, ".cl-gallery", 0.05, 0.95)  # Its canvas grows on entry.
        assert indices[1] > 980
        densenet.forward()
        assert value == pytest.approx(densenet.peek("conv5_16/x1/bn")[indices], rel=1e-3, abs=1e-6)

        page.mouse.move(0, 0)
        notebook.python(before="lab.tab = 'Picture'")
        # The page shows the tab while the kernel sleeps, before the new selection arrives.
        notebook.python(before="import time\nlab.tab = 'Maps'\ntime.sleep(0.3)\nlab.stepper.select(channel=500)")
        assert 500 in notebook.python("lab.blobs.gallery['channels']")
        assert not notebook.errors


def test_the_command_opens_a_lab_that_saves_a_static_preview(browser, tmp_path):
    with jupyter_lab(tmp_path, browser, command=("caffelab", "lab")) as server:
        with server.notebook(name="caffelab-filters.ipynb") as notebook:
            notebook.run_cell()
            expect(notebook.page.locator(".cl-answer")).to_contain_text("edges")
            expect(notebook.page.locator(".cl-static-preview")).to_be_hidden()
            notebook.page.locator(".cl-lab").evaluate("lab => { lab.dataset.original = true }")
            notebook.page.get_by_label("Step forward").click()
            expect(notebook.page.locator(".cl-static-preview img")).to_have_attribute(
                "src", re.compile("relu1 %C2%B7 forward")
            )
            expect(notebook.page.locator(".cl-lab[data-original]")).to_be_visible()
            notebook.command("docmanager:save")
        assert notebook.path.stat().st_size < 400_000
        assert notebook.path.read_text("utf-8").count("relu1 · forward") == 1
        with server.notebook(name=notebook.path.name) as reopened:
            expect(reopened.page.locator(".cl-static-preview img")).to_be_visible()
            assert (
                reopened.page.locator(".cl-static-preview img").evaluate(
                    "image => image.decode().then(() => image.naturalWidth)"
                )
                == 900
            )


def test_the_device_menu_reports_a_missing_gpu(jupyter):
    with jupyter.notebook("import sys; sys.modules['cupy'] = None\n" + OPEN_LAB.format("filters")) as notebook:
        page = notebook.page
        notebook.run_cell()
        page.get_by_label("Device").select_option("gpu")
        expect(page.locator(".cl-controls")).to_contain_text("needs CuPy")
        expect(page.get_by_label("Device")).to_have_value("cpu")
        assert notebook.python("net.device") == "cpu"
