"""Double clicks, menus, keys and narrow windows, in real JupyterLab."""

from tests.support.browser import click_tab, click_when_idle, expect, read_hovered_element

OPEN_LAB = "import caffelab as caffe\nnet = caffe.zoo.load('filters')\nlab = caffe.Lab(net)\nlab"
TRAIN = """solver = caffe.ArraySolver(caffe.zoo.load("lenet", trained=False), *caffe.zoo.digits()[0], batch_size=2)
caffe.TrainingView(solver)"""
CLIPPED_CONTROLS = """lab => [...lab.querySelectorAll("button, select, input, .cl-readout")].filter((control) => {
    const [inner, outer] = [control, lab].map((element) => element.getBoundingClientRect());
    return control.checkVisibility() && !control.closest(".cl-boxes") && inner.right > outer.right;
}).map((control) => control.outerHTML)"""
DISPATCH_SECOND_CLICK = """box => document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2)
    .dispatchEvent(new MouseEvent("click", { bubbles: true, cancelable: true, detail: 2 }))"""


def press_keys(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def double_click_slowly(notebook, locator):
    """Let the view update between the two clicks, as it does under a person's double click."""
    notebook.wait_for_views()
    if notebook.page.context.browser.browser_type.name == "firefox":  # Through WebDriver BiDi, every click is a first.
        box = locator.bounding_box()
        locator.click()
        notebook.wait_for_views()
        notebook.page.evaluate(DISPATCH_SECOND_CLICK, box)
        notebook.wait_for_views()
        return
    locator.hover()
    for click_count in (1, 2):
        notebook.page.mouse.down(click_count=click_count)
        notebook.page.mouse.up(click_count=click_count)
        notebook.wait_for_views()


def check_stepping_keys(notebook):
    page = notebook.page
    expect(page.get_by_label("Sort")).to_contain_text("by contrast")
    page.get_by_label("Layers run backward").click()
    notebook.python(before="lab.stepper.go_to(lab.stepper.layer_count)")
    page.keyboard.press("ArrowLeft")  # The backward slider is at its start, so it would not move.
    assert notebook.python("lab.stepper.layer_count - lab.stepper.position") == 1

    notebook.python(before="lab.stepper.go_to(0)")
    page.locator("button.cl-forward").dblclick()
    assert notebook.python("lab.stepper.position") == 2
    read_hovered_element(notebook, ".cl-gallery canvas", 0.1, 0.1)
    page.keyboard.press("ArrowRight")
    assert notebook.python("lab.stepper.position") == 3
    indices, value = page.locator(".cl-readout").inner_text().split(" = ")
    expected = notebook.python(f"float(net.peek(2){indices})")
    assert abs(float(value.split()[0].replace("−", "-")) - expected) <= 0.01 * abs(expected)

    page.keyboard.type("g/conv2")
    page.keyboard.press("Enter")
    assert notebook.python("[net.graph.nodes[lab.stepper.cursor.layer].name, lab.stepper.position]") == ["conv2", 3]


def check_editing(notebook):
    page = notebook.page
    notebook.python(before="lab.stepper.select('relu1')")
    click_tab(notebook, "Params")
    double_click_slowly(notebook, page.get_by_label("Remove the layer"))
    assert notebook.python("net.history") == ["net.remove('relu1')"]
    page.keyboard.press("Control+z")
    assert notebook.python("net.history") == []

    notebook.python(before="lab.stepper.select('relu1')")
    page.get_by_label("Type", exact=True).focus()
    press_keys(page, "ArrowDown", "ArrowDown", "t", "Escape")
    expect(page.get_by_label("Type", exact=True)).to_have_value("ReLU")
    page.get_by_label("Insert after").focus()
    press_keys(page, "ArrowDown", "ArrowDown", "ArrowUp", "T", "a", "n")
    assert notebook.python("net.history") == []
    page.keyboard.press("Enter")
    (code,) = notebook.python("net.history")
    assert code.startswith("net.insert('relu1', 'TanH'")

    notebook.python(before="net.undo(); lab.stepper.select('conv1')")
    click_when_idle(notebook, page.get_by_role("button", name="Values"))
    click_when_idle(notebook, page.get_by_role("button", name="Paint"))
    page.get_by_label("Value to paint with").fill("7")
    for first in (0, 3):
        page.get_by_label(f"Weight {first}", exact=True).drag_to(page.get_by_label(f"Weight {first + 1}", exact=True))
    page.keyboard.press("Control+z")
    assert notebook.python("(net.params['conv1'][0].data.ravel() == 7).nonzero()[0].tolist()") == [0, 1]

    click_when_idle(notebook, page.locator("[data-key=Prototxt]"))
    expect(page.get_by_label("Prototxt", exact=True)).to_have_value(notebook.python("net.to_text()"))
    page.get_by_label("Prototxt", exact=True).fill("layer {")
    click_when_idle(notebook, page.get_by_role("button", name="Settings"))
    expect(page.locator(".cl-has-draft")).to_be_visible()
    click_when_idle(notebook, page.locator("[data-key=Prototxt]"))
    expect(page.get_by_label("Prototxt", exact=True)).to_have_value("layer {")
    click_when_idle(notebook, page.get_by_role("button", name="Discard"))
    expect(page.get_by_label("Prototxt", exact=True)).to_have_value(notebook.python("net.to_text()"))


def check_small_windows(notebook):
    page, lab = notebook.page, notebook.page.locator(".cl-lab")
    notebook.python(before="lab.show_graph(None); lab.tab = 'Maps'")
    page.set_viewport_size({"width": 1280, "height": 720})
    notebook.wait_for_views()
    assert lab.bounding_box()["height"] < page.locator(".jp-WindowedPanel-outer").bounding_box()["height"]

    page.add_style_tag(content=".cl-lab { width: 366px }")
    for name in ("Params", "im2col", "Why", "Picture", "Maps"):
        click_tab(notebook, name)
        assert lab.evaluate(CLIPPED_CONTROLS) == [], name
        if name == "Why":
            page.get_by_label("Method").select_option("Gradient")
            expect(page.locator(".cl-why code")).to_contain_text("input_gradient")
    assert page.locator(".cl-gallery").bounding_box()["width"] > 170
    read_hovered_element(notebook, ".cl-gallery canvas", 0.1, 0.1)
    assert lab.evaluate(CLIPPED_CONTROLS) == []
    page.keyboard.press("g")
    expect(page.locator(".cl-gallery")).to_be_hidden()
    assert page.locator(".cl-graph").bounding_box()["width"] > 350
    click_tab(notebook, "Maps")
    expect(page.locator(".cl-gallery")).to_be_visible()


def test_each_control_does_one_thing_in_any_window(jupyter):
    with jupyter.notebook(OPEN_LAB) as notebook:
        notebook.run_cell()
        check_stepping_keys(notebook)
        check_editing(notebook)
        check_small_windows(notebook)
        notebook.show(TRAIN)
        notebook.page.get_by_label("Walk through the next batch").click()
        double_click_slowly(notebook, notebook.page.get_by_label("Finish both passes and update the weights"))
        assert notebook.python("solver.iter") == 1
        expect(notebook.page.get_by_label("Walk through the batch after this one")).to_be_visible()
        assert notebook.errors == []
