"""The Params tab in real JupyterLab."""

import numpy as np

from tests.support.browser import click_tab, click_when_idle, enter_text, expect
from tests.support.nets import define_inputs, define_layer

OPEN_LAB = "import caffelab as caffe\nnet = caffe.zoo.load('filters')\nlab = caffe.Lab(net)\nlab.tab = 'Params'\nlab"
CUSTOM = """import caffelab as caffe
from typing import Literal

@caffe.register_layer("Gain")
class Gain(caffe.Layer):
    class Param:
        gain: float = 2  # What <b>each</b> value is multiplied by.
        sign: Literal["PLUS", "MINUS"] = "PLUS"

    def forward(self, bottom, top):
        top[0].data[...] = bottom[0].data * self.param.gain * (-1 if self.param.sign else 1)

net = caffe.zoo.load("filters")
net.insert("conv1", "Gain", top="conv1")
caffe.EditView(net, "gain")"""


def drag_slider(notebook, name, *fractions):
    page = notebook.page
    box = page.get_by_label(name, exact=True).bounding_box()
    for index, fraction in enumerate(fractions):
        page.mouse.move(box["x"] + 8 + fraction * (box["width"] - 16), box["y"] + box["height"] / 2)
        if not index:
            page.mouse.down()
        notebook.wait_for_views()
    page.mouse.up()


def test_slider_edit_error_undo_and_painting(jupyter):
    with jupyter.notebook(OPEN_LAB) as notebook:
        page = notebook.page
        notebook.run_cell()
        expect(page.get_by_label("kernel_size value")).to_have_value("3")
        weights = np.array(notebook.python("net.params['conv1'][0].data.tolist()"))
        drag_slider(notebook, "kernel_size", 0.2, 0, 0.4)
        expect(page.get_by_label("pad value", exact=True)).to_have_value("2")
        expect(page.locator(".cl-weight-transfer")).to_contain_text("216 kept, 384 zeros added")
        expect(page.locator(".cl-stage .box[data-marks~=edited]")).to_contain_text("conv1")
        assert notebook.python("net.history") == ["net.edit('conv1', kernel_size=5, pad=2)"]
        assert notebook.python("net.params['conv1'][0].data[..., 1:4, 1:4].tolist()") == weights.tolist()

        enter_text(page.get_by_label("group value"), "5")
        expect(page.locator("[data-name=group] .cl-edit-error")).to_contain_text("must divide")
        expect(page.get_by_label("group value")).to_have_value("1")
        page.get_by_label("Undo the edit").click()
        expect(page.get_by_label("kernel_size value")).to_have_value("3")
        expect(page.locator("[data-name=group] .cl-edit-error")).to_be_hidden()

        page.get_by_label("stride", exact=True).press("ArrowRight")
        expect(page.locator(".cl-compared")).to_contain_text("8×56×56")
        page.keyboard.press("Control+z")
        expect(page.get_by_label("stride value")).to_have_value("1")
        page.get_by_label("Bypass the layer").focus()
        for is_bypassed in ("true", "false"):  # The second Enter requires the button to have kept focus.
            page.keyboard.press("Enter")
            expect(page.get_by_label("Bypass the layer")).to_have_attribute("aria-pressed", is_bypassed)

        page.get_by_role("button", name="Values").click()
        enter_text(page.get_by_label("Weight 4"), "9")
        click_when_idle(notebook, page.get_by_role("button", name="Paint"))
        page.get_by_label("Weight 0").drag_to(page.get_by_label("Weight 3"))
        expect(page.get_by_label("Weight 3")).to_have_value("0")
        weights[0, 0, 1, 1], weights[0, 0, :2, 0] = 9, 0
        assert notebook.python("net.params['conv1'][0].data.tolist()") == weights.tolist()

        page.get_by_label("Save the prototxt").click()
        enter_text(page.get_by_label("File name"), "painted.prototxt")
        expect(page.locator(".cl-drawer")).to_contain_text("Saved painted.prototxt and painted.caffemodel")
        page.get_by_label("Save the prototxt").click()
        enter_text(page.get_by_label("File name"), "painted.prototxt")
        expect(page.locator(".cl-drawer")).to_contain_text("would be overwritten")
        assert not notebook.errors


def test_the_prototxt_editor_syncs_in_both_directions(jupyter):
    with jupyter.notebook(OPEN_LAB) as notebook:
        page = notebook.page
        notebook.run_cell()
        page.get_by_role("button", name="Prototxt", exact=True).click()
        area, text = page.get_by_label("Prototxt", exact=True), notebook.python("net.to_text()")
        expect(area).to_have_value(text)
        area.fill(text.replace("num_output: 8", "num_output: eight"))
        line = text[: text.index("num_output: 8")].count("\n") + 1
        expect(page.locator(".cl-line-mark")).to_have_attribute("data-line", str(line))
        area.fill(text.replace("num_output: 8", "num_output: 6 # fewer"))
        expect(page.locator(".cl-compared")).to_contain_text("6×")
        expect(page.locator(".cl-line-mark")).to_be_hidden()
        assert "# fewer" in area.input_value()
        position = notebook.python("lab.stepper.position")
        area.press_sequentially("# bfz")  # the lab's keys for stepping
        assert notebook.python("lab.stepper.position") == position
        area.fill(text.replace("num_output: 8", "num_output: 7"))
        expect(page.locator(".cl-compared")).to_contain_text("7×")
        expect(area).to_have_value(notebook.python("net.to_text()", "net.edit('conv1', stride=2)"))


def test_a_custom_layer_has_a_form(jupyter):
    with jupyter.notebook(CUSTOM) as notebook:
        page = notebook.page
        notebook.run_cell()
        expect(page.locator("[data-name=gain] .cl-field-help")).to_have_text("What <b>each</b> value is multiplied by.")
        drag_slider(notebook, "gain", 0.75, 1)
        page.get_by_label("sign").select_option("MINUS")
        expect(page.locator(".cl-differs:enabled")).to_have_count(2)
        assert notebook.python("bool((net.peek('gain') == -4 * net.peek('conv1')).all())")


def test_the_form_fits_beside_the_other_tabs_and_a_wide_graph_opens_on_its_layer(jupyter):
    heads = "".join(define_layer(f"head{n}", "ReLU", "x", f"head{n}") for n in range(15))
    wide = f"caffe.Lab(caffe.Net.from_text({define_inputs(x=(1, 2)) + heads!r}))"
    with jupyter.notebook(OPEN_LAB, wide, size=(900, 1000)) as notebook:
        page = notebook.page
        notebook.run_cell()
        click_tab(notebook, "Picture")  # All views' styles share one page.
        expect(page.locator(".cl-edit")).to_be_hidden()
        click_tab(notebook, "Params")
        expect(page.get_by_label("kernel_size value")).to_be_visible()
        assert page.locator(".cl-edit .cl-page").evaluate("page => page.scrollWidth <= page.clientWidth")
        notebook.run_cell(1)
        stage = page.locator(".cl-stage").nth(1)
        stage.scroll_into_view_if_needed()
        expect(stage.locator(".box[data-marks~=selected]")).to_be_in_viewport(ratio=0.9)


def test_the_graph_updates_shape_labels_in_place(jupyter):
    code = "import caffelab as caffe\nnet = caffe.zoo.load('filters')\nview = caffe.GraphView(net)\nview"
    is_current = """svg => {
        const words = (root) => [...root.querySelectorAll("text")].map((each) => each.namespaceURI + each.outerHTML);
        const fresh = Object.assign(document.createElement("div"), { innerHTML: svg });
        return `${words(fresh)}` === `${words(document.querySelector(".cl-drawing"))}`;
    }"""
    with jupyter.notebook(code) as notebook:
        notebook.run_cell()
        notebook.page.locator(".cl-drawing .box").first.evaluate("box => box.isOld = true")
        for change in ("net.edit('conv1', stride=2)", "net.edit(size=1000)", "net.undo()", "net.remove('relu1')"):
            assert notebook.page.locator(".cl-drawing .box").first.evaluate("box => box.isOld")
            notebook.python(before=change)
            notebook.page.wait_for_function(is_current, arg=notebook.python("view.svg"))
        assert not notebook.errors
