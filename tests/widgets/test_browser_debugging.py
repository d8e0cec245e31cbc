"""Debugging a custom layer in real JupyterLab."""

from tests.support.browser import click_tab, expect

LAYER = """import numpy as np
import caffelab as caffe

@caffe.register_layer("Root")
class Root(caffe.Layer):
    def reshape(self, bottom, top):
        top[0].reshape(*bottom[0].shape)

    def forward(self, bottom, top):
        top[0].data[...] = np.sqrt(bottom[0].data)

    def backward(self, top, propagate_down, bottom):
        print("backward <b>ran</b>")
        if propagate_down[0]:
            bottom[0].diff[...] = top[0].diff * np.sign(bottom[0].data) / top[0].dta"""
LAB = """net = caffe.Net.from_text('''
layer { name: "x" type: "Input" top: "x" input_param { shape { dim: [1, 3] } } }
layer { name: "root" type: "Root" bottom: "x" top: "h" }
layer { name: "triple" type: "Power" bottom: "h" top: "y" power_param { scale: 3 } }''')
net.blobs["x"].data[...] = [4, -9, 1]
caffe.Lab(net)"""


def edit_and_run(notebook, old, new):
    notebook.page.evaluate(
        """([old, text]) => {
            const cell = jupyterapp.shell.currentWidget.content.model.cells.get(0).sharedModel;
            cell.setSource(cell.getSource().replace(old, text));
        }""",
        [old, new],
    )
    notebook.run_cell(0)


def test_break_on_nan_redefine_the_layer_and_resume(jupyter):
    with jupyter.notebook(LAYER, LAB, size=(1120, 1500)) as notebook:
        page, where = notebook.page, notebook.page.locator(".cl-position strong")
        notebook.run_cell(0)
        notebook.run_cell(1)
        page.locator(".cl-breaks summary").click()
        page.get_by_label("at the first NaN").check()
        page.get_by_label("Run to a breakpoint").click()
        expect(page.locator(".cl-stopped")).to_contain_text("'root' is the first layer with a value that is not finite")
        expect(page.locator(".cl-statistics")).to_contain_text("NaN or ∞ 1")

        edit_and_run(notebook, "np.sqrt(bottom[0].data)", "np.sqrt(abs(bottom[0].data))")
        expect(page.locator(".cl-statistics")).to_contain_text("mean 2")
        expect(where).to_have_text("root")
        page.get_by_label("Run to a breakpoint").click()
        expect(where).to_have_text("triple")
        assert notebook.python("net.blobs['y'].data.tolist()") == [[6, 9, 3]]

        page.get_by_label("Step backward").click()
        page.get_by_label("Step backward").click()
        expect(page.locator(".cl-stage .box[data-marks~=failed] .name")).to_have_text("root")
        expect(page.locator(".cl-controls .cl-error", has_text="AttributeError")).to_contain_text("top[0].dta")
        expect(page.locator(".cl-printed")).to_contain_text("backward <b>ran</b>")
        assert (
            notebook.python("traceback.extract_tb(sys.last_traceback)[-1].name", "import sys, traceback") == "backward"
        )

        edit_and_run(notebook, "top[0].dta", "top[0].data")
        expect(page.locator(".cl-stage .box[data-marks~=failed]")).to_have_count(0)
        page.get_by_label("Step backward").click()
        expect(where).to_have_text("root")
        click_tab(notebook, "Check")
        expect(page.locator(".cl-report")).to_contain_text("is 2 times the true one")
        edit_and_run(notebook, "/ top[0].data", "/ top[0].data / 2")
        page.get_by_label("Check its gradient").click()
        expect(page.locator(".cl-report")).to_contain_text("'root' passes")
        assert notebook.python("net.blobs['x'].diff.tolist()") == [[0, -0.5, 0]]
        assert not notebook.errors
