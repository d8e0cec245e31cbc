"""The training view and the digit pad in real JupyterLab."""

import numpy as np
import pytest

from tests.support.browser import enter_text, expect

TRAIN = """import caffelab as caffe
train, test = caffe.zoo.digits()
net = caffe.zoo.load("lenet", trained=False)
solver = caffe.ArraySolver(net, *train, batch_size=8, type="SGD", momentum=0, epochs=9999)
view = caffe.TrainingView(solver)
view"""
# The kernel ignores an interrupt between time slices, so this holds it inside one.
BLOCK_NEXT_ITERATION = """import time
def block_once():
    if not vars(block_once):
        block_once.has_run, view.panel.printed = True, "blocked"
        time.sleep(3600)
solver.add_callback(block_once, lambda: None)"""
DRAW = 'net = caffe.zoo.load("lenet")\nlab = caffe.Lab(net)\nlab.tab = "Draw"\nlab'


def test_training_walking_and_drawing(jupyter):
    with jupyter.notebook(TRAIN, DRAW) as notebook:
        page = notebook.page
        count, start = page.locator(".cl-count strong"), page.get_by_label("Start or pause")
        notebook.run_cell()
        page.get_by_label("Run one iteration").click()
        expect(count).to_have_text("1")
        filters = page.locator(".cl-images canvas").first
        image = filters.evaluate("canvas => canvas.toDataURL()")

        start.click()
        expect(count).not_to_have_text("1")
        enter_text(page.locator(".cl-rate input"), "0.02")
        page.locator("button.cl-layer", has_text="conv2").click()
        expect(page.locator(".cl-images")).to_contain_text("Weights 50×20×5×5")
        # Cells run while it trains.
        is_running, earlier = notebook.python("[view.is_running, solver.iter]")
        assert is_running
        page.wait_for_function(f"document.querySelector('.cl-count strong').textContent.replace(',', '') > {earlier}")
        page.locator("button.cl-layer", has_text="conv1").click()
        start.click()
        expect(start).to_have_text("Start")
        notebook.wait_for_expression("not view.is_running")
        notebook.python(before=BLOCK_NEXT_ITERATION)
        start.click()
        expect(page.locator(".cl-printed")).to_have_text("blocked")
        expect(start).to_have_text("Pause")
        page.evaluate("jupyterapp.shell.currentWidget.sessionContext.session.kernel.interrupt()")
        expect(start).to_have_text("Start")
        paused = notebook.python("solver.iter")
        expect(count).to_have_text(f"{paused:,}")
        assert notebook.python("solver.curves['learning rate'].values[[0, -1]].tolist()") == pytest.approx([0.01, 0.02])
        assert filters.evaluate("canvas => canvas.toDataURL()") != image
        assert page.locator("[data-chart=Loss] path.cl-train").get_attribute("d").count("L") > 1

        page.get_by_label("Walk through the next batch").click()
        page.get_by_label("Step forward").click()
        expect(page.locator(".cl-position strong")).to_have_text("conv1")
        for stage in ("backward", "update"):
            page.get_by_label("Run to a breakpoint").click()
            expect(page.locator(".cl-stages [aria-current=true]")).to_have_text(stage)
            if stage == "backward":
                page.get_by_label("Step backward").click()
        read = "[array.tolist() for blob in solver.net.params['ip2'][1:] for array in (blob.data, blob.diff)]"
        before, gradient = np.array(notebook.python(read))
        page.get_by_label("Finish both passes").click()
        expect(count).to_have_text(f"{paused + 1:,}")
        np.testing.assert_allclose(notebook.python(read)[0], before - 0.02 * gradient, atol=1e-7)
        page.get_by_label("Back to the curves").click()
        expect(page.locator(".cl-lab")).to_have_count(0)

        enter_text(page.locator(".cl-rate input"), "1e20")
        start.click()
        expect(page.locator(".cl-training")).to_contain_text("Training stopped")
        page.get_by_role("button", name="Continue from iteration").click()
        expect(start).to_have_text("Pause")
        expect(page.locator(".cl-training")).not_to_contain_text("Training stopped")
        expect(page.locator(".cl-rollback")).to_be_hidden()
        start.click()
        notebook.wait_for_expression("not view.is_running and solver.learning_rate < 1")

        notebook.run_cell(1)
        pad = page.locator(".cl-pad canvas")
        expect(page.locator(".cl-scores")).to_have_class("cl-scores cl-blank")
        pad.hover(position={"x": 50, "y": 40})
        page.mouse.down()
        for x, y in ((150, 40), (90, 170)):
            pad.hover(position={"x": x, "y": y})
        page.mouse.up()
        expect(page.locator(".cl-prediction span")).to_have_text("7")
        expect(page.locator(".cl-answer strong")).to_have_text("7")
        assert notebook.errors == []
