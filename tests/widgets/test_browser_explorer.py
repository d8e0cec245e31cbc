"""The im2col explorer in real JupyterLab."""

import re

import numpy as np
import pytest
from PIL import Image

import caffelab as caffe
from tests.support import explorer_steps as steps
from tests.support.browser import click_tab, click_when_idle, expect, export_file
from tests.support.explorer_examples import generate_settings, read_svg_texts

SANDBOX = "import caffelab as caffe\n(explorer := caffe.ConvExplorer())"


def click_element(notebook, *arguments):
    notebook.wait_for_views()
    steps.click_element(notebook.page, *arguments)


def test_hover_playback_and_the_quiz_work_while_the_kernel_is_busy(jupyter):
    with jupyter.notebook(SANDBOX, size=(1280, 720)) as notebook:
        page, derivation = notebook.page, notebook.page.locator(".cl-derivation")
        notebook.run_cell()
        expect(derivation).to_contain_text("Point at any cell")
        notebook.python()
        expect(page.locator(".cl-explorer")).to_be_in_viewport(ratio=1)
        assert min(page.locator("canvas[data-digits]").evaluate_all("all => all.map((c) => +c.dataset.digits)")) >= 14

        kernel = "jupyterapp.shell.currentWidget.sessionContext.session.kernel"
        page.evaluate(f"void {kernel}.requestExecute({{code: 'import time; time.sleep(3600)'}})")
        is_busy = f"{kernel}.status == 'busy'"
        page.wait_for_function(is_busy)
        steps.check_pointing(page)
        steps.check_playback(page)
        steps.check_typed_quiz(page)
        assert page.evaluate(is_busy)
        notebook.command("notebook:interrupt-kernel")
        steps.check_partial_sums(page)
        assert not notebook.errors


def test_sliders_typing_quiz_copy_and_export(jupyter, download_directory):
    with jupyter.notebook(SANDBOX) as notebook:
        page, derivation = notebook.page, notebook.page.locator(".cl-derivation")
        columns = page.locator('figure[data-name="columns"] figcaption')
        notebook.run_cell()
        for name, value, shape in (
            ("pad", 0, "9×4"),
            ("kernel", 5, "16×1"),
            ("kernel", 2, "4×9"),
            ("stride", 2, "4×4"),
        ):
            page.get_by_label(name, exact=True).evaluate(
                "(input, value) => { input.value = value; input.dispatchEvent(new Event('input')) }", value
            )
            expect(columns).to_contain_text(shape)
        expect(page.locator(".cl-formula")).to_contain_text("⌊(4 + 2·0 − 2) / 2⌋ + 1 = 2")
        page.get_by_label("rectangular").check()
        page.get_by_label("size width").press("ArrowRight")
        expect(page.locator('figure[data-name="input"] figcaption')).to_contain_text("1×4×5")

        click_when_idle(notebook, page.get_by_role("button", name="strided"))
        expect(columns).to_contain_text("9×9")
        click_element(notebook, "input", 1, 5, 7, 7)
        for key in ("7", "Tab", "8", "Tab", "1", "/", "2", "Enter"):  # Tab passes over the padding.
            page.keyboard.press(key)
        expect(derivation).to_contain_text("input[0, 2, 2] = 0.5")
        assert notebook.python("explorer.sandbox.get_arrays()['input'].ravel()[4:7].tolist()") == [7, 8, 0.5]
        for _ in range(3):  # With no numbers of the user's own, a preset brings its input.
            click_when_idle(notebook, page.get_by_role("button", name="Undo"))
        click_when_idle(notebook, page.get_by_role("button", name="edge"))
        expect(page.locator('figure[data-name="input"] figcaption')).to_contain_text("1×5×5")
        click_element(notebook, "input", 0, 2, 5, 5)
        page.keyboard.type("100")
        page.keyboard.press("Enter")
        expect(derivation).to_contain_text("input[0, 0, 2] = 100")
        page.get_by_label("Show the layer's own code").click()
        page.get_by_label("Hide results").click()
        steps.hover_element(page, "output", 0, 0, 3, 3)
        expect(page.locator(".cl-result")).to_have_text("?")
        click_element(notebook, "output", 0, 0, 3, 3)
        page.keyboard.press("Enter")
        expect(page.locator(".cl-result")).to_have_text("100")
        steps.hover_element(page, "columns", 0, 0, 9, 9)
        expect(page.locator(".cl-code mark")).to_contain_text("im2col(x, window)")

        page.get_by_label("Copy as Python").click()
        expect(page.locator(".cl-copied")).to_contain_text("quiz=True")
        assert eval(page.locator(".cl-copied").inner_text()).pictures["output"][0, 0, 0] == 100
        path = export_file(page, "gif", download_directory, lambda path: path.read_bytes().endswith(b"\0;"))
        assert Image.open(path).n_frames == 9

        # A slider's move draws the numbers outside the viewport after a timeout.
        notebook.python(before="explorer.set(size=9, pad=1, channels=3)")
        expect(columns).to_contain_text("27×81")
        page.get_by_label("channels", exact=True).press("ArrowRight")
        page.wait_for_function("document.querySelector('figure[data-name=columns]').cellTexts.length === 36 * 81")
        assert not notebook.errors


def test_the_canvases_of_random_examples_show_what_their_exports_do(jupyter, tmp_path):
    explorers = []
    for index in range(10):
        rng = np.random.default_rng(index)
        explorer = caffe.ConvExplorer(**generate_settings(rng, index), im2col=index % 3 > 0, quiz=index % 5 == 2)
        explorer.mode = str(rng.choice(explorer.view_state["modes"]))
        if index % 3 < 2:
            explorer.place = int(rng.integers(explorer.view_state["position_count"]))
        explorers.append(explorer)
    caffe.export_lesson(tmp_path / "lesson.html", explorers)
    with jupyter.browser.new_page(viewport={"width": 400, "height": 800}) as page:
        page.goto((tmp_path / "lesson.html").as_uri())
        expect(page.locator(".cl-explorer")).to_have_count(len(explorers))
        for root, explorer in zip(page.locator(".cl-explorer").all(), explorers):
            assert steps.read_drawn_texts(root) == read_svg_texts(explorer)


def test_the_labs_tab_zooms_to_a_real_layers_numbers(jupyter):
    net = caffe.zoo.load("filters")
    output = net.forward(end="conv1")["conv1"]
    with jupyter.notebook("import caffelab as caffe\ncaffe.Lab(caffe.zoo.load('filters'))") as notebook:
        page = notebook.page
        notebook.run_cell()
        click_tab(notebook, "im2col")
        expect(page.locator('figure[data-name="columns"] figcaption')).to_contain_text("27×12544")
        notebook.wait_for_views()
        steps.hover_element(page, "weights", 0, 4, 8, 27)
        expect(page.locator(".cl-derivation")).to_contain_text("weights[0, 4]")
        assert not np.any(steps.read_highlight_mask(page, "input", 8, 8))  # The whole map is outlined, not tinted.
        click_when_idle(notebook, page.get_by_role("button", name="Numbers"))
        expect(page.locator(".cl-derivation")).to_contain_text("output[0, 56, 56]")
        result, full_result = re.search(
            r"≈(\S+)  .*In full, (\S+)\.", page.locator(".cl-derivation").inner_text()
        ).groups()
        assert float(full_result.replace("−", "-")) == pytest.approx(output[0, 0, 56, 56], rel=1e-3)
        page.wait_for_function(
            "(text) => document.querySelector('figure[data-name=output]').cellTexts.some((e) => e[1] === text)",
            arg=f"≈{result}",
        )
        expect(page.locator('figure[data-name="columns"] canvas').first).to_have_attribute("data-digits", "12")
        page.get_by_label("Step forward").click()
        expect(page.locator(".cl-heading strong")).to_have_text("relu1")
        expect(page.locator(".cl-explorer")).to_be_hidden()
        assert not notebook.errors


def test_the_numbers_follow_the_theme(jupyter):
    with jupyter.notebook("import caffelab as caffe\ncaffe.ConvExplorer(preset='edge', im2col=False)") as notebook:
        notebook.run_cell()
        notebook.page.wait_for_selector('figure[data-name="input"] canvas')
        steps.check_theme(notebook.page, lambda: notebook.set_theme(dark=True))
