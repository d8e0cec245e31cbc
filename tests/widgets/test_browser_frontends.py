"""The views wherever notebooks run. These tests share one page of Notebook 7; the other files use JupyterLab."""

import pytest

from tests.support.browser import expect

pytest.importorskip("notebook")
LAB = "import caffelab as caffe\nnet = caffe.zoo.load('filters')\nlab = caffe.Lab(net)\nlab"
TABS = ["Maps", "Picture", "Why", "Patches", "im2col", "Params", "Check", "Health", "Profile"]

# The visible, enabled controls.
CONTROLS = """(root) => [...root.querySelectorAll("button, input, select, textarea, summary, [role=application]")]
    .filter((each) => each.checkVisibility({ visibilityProperty: true }) && !each.disabled)
    .filter((each) => !each.matches("[role=tab][aria-selected=false]"))"""
FOCUSED = """() => {
    const element = document.activeElement;
    element.wasReached = true;
    const hasRing = [element, element.parentElement].some((each) => getComputedStyle(each).outlineStyle !== "none");
    const label = element.ariaLabel || element.labels?.[0]?.textContent || element.textContent;
    return { inside: !!element.closest(".cl-lab"), hasRing, label, html: element.outerHTML.slice(0, 200) };
}"""
# The controls that extend beyond their pane.
CLIPPED_CONTROLS = f"""(root) => ({CONTROLS})(root).filter((each) => {{
    const [box, room] = [each, each.closest(".caffelab")].map((element) => element.getBoundingClientRect());
    return box.left < room.left - 1 || box.right > room.right + 1 || box.width < 7;
}}).map((each) => each.outerHTML.slice(0, 200))"""


@pytest.fixture(scope="module")
def shared_page(jupyter):
    with jupyter.notebook("", "", front="notebook", size=(1200, 1700)) as notebook:
        yield notebook


@pytest.fixture
def notebook(shared_page):
    shared_page.show("", 1)
    # After a reload, the front end restores every open widget within a fixed timeout, so earlier tests' are closed.
    shared_page.python(before="import ipywidgets; ipywidgets.Widget.close_all()", wait_for_views=False)
    shared_page.show(LAB)
    shared_page.page.wait_for_selector(".cl-zoomed canvas")
    shared_page.wait_for_views()
    yield shared_page
    assert not shared_page.errors


def open_tab(notebook, name):
    notebook.python(before=f"lab.tab = {name!r}")
    expect(notebook.page.get_by_role("tab", selected=True)).to_have_text(name)
    expect(notebook.page.locator(".cl-pages .caffelab:visible")).to_have_count(1)
    notebook.wait_for_views()


def press_keys(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def test_every_control_is_labelled_focusable_and_fits_a_narrow_page(notebook):
    page, lab = notebook.page, notebook.page.locator(".cl-lab")
    page.set_viewport_size({"width": 700, "height": 1700})
    for name in TABS:
        open_tab(notebook, name)
        assert not lab.evaluate(CLIPPED_CONTROLS), name
        page.locator(".cl-controls" if name == "Maps" else ".cl-pages .caffelab:visible").focus()
        for _ in range(60):
            press_keys(page, "Tab")
            if not (stop := page.evaluate(FOCUSED))["inside"]:
                break
            assert stop["hasRing"], stop
            assert stop["label"].strip(), stop
        assert not stop["inside"], f"{name} keeps the keyboard"
        container = lab if name == "Maps" else page.locator(".cl-pages")
        assert not container.evaluate(f"root => ({CONTROLS})(root).filter(e => !e.wasReached).map(e => e.outerHTML)"), (
            name
        )
    page.set_viewport_size({"width": 1200, "height": 1700})


def test_the_drawings_work_by_keyboard(notebook):
    page, heading = notebook.page, notebook.page.locator(".cl-heading strong")
    page.locator(".cl-stage").focus()
    for layer in ("relu1", "pool1"):
        press_keys(page, "ArrowDown")
        expect(heading).to_have_text(layer)
    press_keys(page, "Enter")
    expect(page.locator(".cl-position strong")).to_have_text("pool1")
    page.locator(".cl-gallery").focus()
    press_keys(page, "ArrowRight")
    expect(page.locator(".cl-aside h4").first).to_have_text("channel 1")
    page.locator(".cl-zoomed canvas").focus()
    notebook.wait_for_views()
    press_keys(page, "ArrowDown", "ArrowRight", "ArrowRight")
    indices, value = page.locator(".cl-readout").inner_text().split(" = ")
    assert indices == "[0, 1, 1, 2]"
    assert float(value) == pytest.approx(notebook.python("float(net.blobs['pool1'].data[0, 1, 1, 2])"), rel=1e-4)
    press_keys(page, "Enter")
    expect(page.locator(".cl-aside")).to_contain_text("(1, 2) sees")
    expect(page.locator(".cl-zoomed canvas")).to_be_focused()
    notebook.wait_for_views()
    page.get_by_role("tab", selected=True).focus()
    press_keys(page, "ArrowRight")
    expect(page.get_by_role("tab", selected=True)).to_have_text("Picture")
    expect(page.get_by_role("tab", selected=True)).to_be_focused()
    press_keys(page, "g")
    expect(page.locator(".cl-graph")).to_be_hidden()

    # The lab consumes the shortcuts that would add, cut, delete and convert cells, but not Save.
    press_keys(page, *"axddm")
    expect(page.locator(".jp-CodeCell")).to_have_count(2)
    with page.expect_response(lambda response: response.request.method == "PUT" and "contents" in response.url):
        press_keys(page, "Control+s")
    press_keys(page, "Escape", "Escape")
    expect(page.locator(".jp-Cell").first).to_be_focused()


def test_two_labs_are_independent_and_two_views_of_one_stay_in_sync(notebook):
    page, where = notebook.page, notebook.page.locator(".cl-position strong")
    notebook.show("other = caffe.Lab(caffe.zoo.load('filters'))\nother", 1)
    expect(where).to_have_count(2)
    page.locator(".cl-heading strong").nth(1).click()
    press_keys(page, "f")
    expect(where).to_have_text(["prob", "relu1"])

    notebook.show("lab", 1)
    expect(where).to_have_text(["prob", "prob"])
    page.locator(".cl-heading strong").nth(1).click()
    press_keys(page, "f")
    expect(where).to_have_text(["relu1", "relu1"])
    # Only one view requests playback steps. The kernel withholds its reply, so a second request would be recorded.
    notebook.python(before="asked = []\nlab.controls._msg_callbacks.callbacks[:0] = [lambda w, m, b: asked.append(m)]")
    notebook.python(before="replies = []\nlab.controls.send = lambda *reply: replies.append(reply)\nlab.play()")
    expect(where).to_have_text(["pool1", "pool1"])
    expect(page.get_by_text("Waiting for the kernel")).to_be_visible()
    assert notebook.python("[message.get('action') for message in asked].count('play')", wait_for_views=False) == 1
    release = "lab.pause()\ndel lab.controls.send\nfor reply in replies: lab.controls.send(*reply)"
    notebook.python(before=release, wait_for_views=False)

    notebook.wait_for_expression("other.graph.is_visible is False")  # Its output was replaced.
    notebook.python(before="other.stepper.run_to('conv2')")
    notebook.show("other", 1)
    expect(where.nth(1)).to_have_text("conv2")


def test_themes(notebook):
    """Jupyter's own, and the variables and marks that VS Code and Colab give a page."""
    page, pane = notebook.page, notebook.page.locator(".cl-blob")
    outline = "canvas => [...canvas.getContext('2d').getImageData(1, 20, 1, 1).data]"
    assert max(page.locator(".cl-gallery canvas").evaluate(outline)[:3]) < 60
    for toggle_theme, background, foreground in [
        ("document.body.classList.toggle('vscode-dark')", "vscode-editor-background", "vscode-editor-foreground"),
        (
            "const top = document.documentElement; top.toggleAttribute('theme') && top.setAttribute('theme', 'dark')",
            "colab-primary-surface-color",
            "colab-primary-text-color",
        ),
    ]:
        style = page.add_style_tag(
            content=f":root {{ --{background}: rgb(1, 2, 3); --{foreground}: rgb(250, 251, 252) }}"
        )
        page.evaluate(f"() => {{ {toggle_theme} }}")
        expect(pane).to_have_css("background-color", "rgb(1, 2, 3)")
        expect(pane).to_have_css("color-scheme", "dark")
        expect(page.locator(".cl-stage .name").first).to_have_css("fill", "rgb(250, 251, 252)")
        page.wait_for_function(f"({outline})(document.querySelector('.cl-gallery canvas'))[0] == 250")
        page.evaluate(f"() => {{ {toggle_theme} }}")
        style.evaluate("style => style.remove()")
    notebook.set_theme(dark=True)
    expect(pane).to_have_css("background-color", "rgb(33, 33, 33)")
    expect(pane).to_have_css("color-scheme", "dark")


LAB_WITH_MARKUP_NAMES = r"""import json
name = '<img src=x class=bad onerror="window.bad = 1">\'"\\\n</svg></style>&amp;'
text = caffe.zoo.load("filters").to_text()
for old in ("conv1", "data", "prob"):
    text = text.replace(f'"{old}"', json.dumps(name + old))
source, net = net, caffe.Net.from_text(text.replace(json.dumps(net.name), json.dumps(name)))
net.labels, net.preprocessing = [name] * len(source.labels), source.preprocessing
net.set_picture(caffe.zoo.SAMPLE_PICTURE)
lab = caffe.Lab(net)
lab"""


def test_names_are_escaped_in_every_tab(notebook):
    page = notebook.page
    notebook.show(LAB_WITH_MARKUP_NAMES)
    expect(page.locator(".cl-heading strong")).to_have_text(
        r"""<img src=x class=bad onerror="window.bad = 1">'"\\n</svg></style>&amp;conv1"""
    )
    page.get_by_label("Find a layer").fill("<img")
    expect(page.locator(".cl-results").get_by_role("option")).to_have_count(3)
    for name in TABS:
        open_tab(notebook, name)
        assert "<img src" in page.locator(".cl-pages .caffelab:visible").text_content(), name
        assert not page.locator("img.bad").count(), name
    assert page.evaluate("window.bad") is None


def test_a_reloaded_page_reconnects_and_a_dead_kernel_is_reported(notebook):
    page, where = notebook.page, notebook.page.locator(".cl-position strong")
    page.get_by_label("Step forward").click()
    expect(where).to_have_text("relu1")
    notebook.command("docmanager:save")
    page.reload()
    expect(where).to_have_text("relu1")
    page.get_by_label("Step forward").click()
    expect(page.locator(".cl-heading strong")).to_have_text("pool1")
    expect(page.locator(".cl-static-preview")).to_be_hidden()

    # The kernel exits while it handles a click.
    notebook.python(before="import os\nlab.controls.handle_step = lambda move: os._exit(1)")
    page.get_by_label("Step forward").click()
    expect(page.get_by_text("The kernel has stopped or restarted")).to_have_count(1)
    page.locator(".jp-Dialog").get_by_role("button", name="OK").click()
    page.get_by_label("Step backward").click()
    notebook.wait_for_kernel()
    notebook.run_cell()
    expect(where).to_have_text("prob")
    expect(page.locator(".cl-notice")).to_have_count(0)
