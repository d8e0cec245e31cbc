"""Browser steps on a default ConvExplorer that need no kernel, for the live view and for an exported page."""

import numpy as np

import caffelab as caffe
from tests.support.browser import expect
from tests.support.explorer_examples import read_svg_texts

# Presses Space as soon as the derivation contains `text`. A key sent by the test could arrive steps later.
PAUSE_AT = """(text) => {
    const derivation = document.querySelector(".cl-derivation");
    const observer = new MutationObserver(() => {
        if (!derivation.textContent.includes(text)) return;
        observer.disconnect();
        document.activeElement.dispatchEvent(new KeyboardEvent("keydown", { key: " ", bubbles: true }));
    });
    observer.observe(derivation, { childList: true });
}"""


def locate_element(page, name, row, column, rows, columns):
    """Return the canvas of the grid `name`, and the position of the centre of one element."""
    canvas = page.locator(f'figure[data-name="{name}"] canvas').first
    box = canvas.bounding_box()
    return canvas, {"x": (column + 0.5) / columns * box["width"], "y": (row + 0.5) / rows * box["height"]}


def hover_element(*arguments):
    canvas, position = locate_element(*arguments)
    canvas.hover(position=position)


def click_element(*arguments):
    canvas, position = locate_element(*arguments)
    canvas.click(position=position)


def read_highlight_mask(page, name, rows, columns):
    """Return a mask of the elements whose centres are painted in the highlight colour."""
    return page.locator(f'figure[data-name="{name}"] .cl-overlay').evaluate(
        """(canvas, [rows, columns]) => [...Array(rows).keys()].map((y) => [...Array(columns).keys()].map((x) => {
            const left = 4 + ((x + 0.5) / columns) * (canvas.width - 8);
            const top = 4 + ((y + 0.5) / rows) * (canvas.height - 8);
            const [red, , blue] = canvas.getContext("2d").getImageData(left, top, 1, 1).data;
            return red - blue > 100;
        }))""",
        [rows, columns],
    )


def read_drawn_texts(root):
    """Return the text that the canvases in `root` show, by element key, and assert that each is legible."""
    elements = root.locator(".cl-tile-grid").evaluate_all("(figures) => figures.flatMap((figure) => figure.cellTexts)")
    assert min(font_size for *_, font_size in elements) >= 8.99
    return {key: text for key, text, _ in elements}


def check_pointing(page):
    reference, derivation = caffe.ConvExplorer(), page.locator(".cl-derivation")
    assert read_drawn_texts(page) == read_svg_texts(reference)
    hover_element(page, "input", 2, 3, 6, 6)
    expect(derivation).to_contain_text("copies it into 9 columns")
    np.testing.assert_array_equal(
        read_highlight_mask(page, "columns", 9, 16), reference.linked("input", 0, 2, 3)["columns"]
    )
    hover_element(page, "output", 6, 2, 9, 4)
    expect(derivation).to_contain_text(reference.point("output", 1, 1, 2).steps)
    for name, size in (("input", (6, 6)), ("weights", (2, 9)), ("columns", (9, 16))):
        np.testing.assert_array_equal(
            read_highlight_mask(page, name, *size), reference.linked("output", 1, 1, 2)[name].reshape(size)
        )


def check_playback(page):
    derivation = page.locator(".cl-derivation")
    page.locator(".cl-notes").click()
    for key, element in (("ArrowRight", "0, 0"), ("ArrowRight", "0, 1"), ("ArrowDown", "1, 1"), ("ArrowLeft", "1, 0")):
        page.keyboard.press(key)
        expect(derivation).to_contain_text(f"output[0, {element}]")
    page.evaluate(PAUSE_AT, "output[0, 1, 3]")
    page.keyboard.press(" ")
    expect(derivation).to_contain_text("output[0, 1, 3]")
    expect(page.locator(".cl-explorer[data-looping]")).to_have_count(0)
    expect(page.get_by_label("Place of the window")).to_have_value("7")
    assert np.flatnonzero(np.any(read_highlight_mask(page, "columns", 9, 16), axis=0)).tolist() == [7]
    page.keyboard.press("Escape")
    expect(page.get_by_label("Place of the window")).to_have_value("16")


def check_typed_quiz(page):
    reference = caffe.ConvExplorer(quiz=True)
    output, feedback, answer = (
        reference.pictures["output"],
        page.locator(".cl-feedback"),
        page.get_by_label("Your answer"),
    )
    page.get_by_label("Hide results").click()
    click_element(page, "output", 1, 2, 9, 4)
    expect(answer).to_be_focused()
    expect(page.locator(".cl-result")).to_have_text("?")
    value = int(output[0, 1, 2])
    for text, verdict in ((f"{value + 1}", "wrong"), ("many", "invalid"), (f"{2 * value} / 2", "right")):
        page.keyboard.type(text)
        page.keyboard.press("Enter")
        expect(feedback).to_have_attribute("data-verdict", verdict)
    page.keyboard.press("Enter")
    expect(page.locator(".cl-question")).to_contain_text("output[0, 1, 3] =")
    expect(answer).to_have_value("")
    page.get_by_role("button", name="Show answer").click()
    expect(answer).to_have_value(reference.point("output", 0, 1, 3).result)
    page.keyboard.press("ArrowRight")
    page.keyboard.type(str(int(output[0, 2, 0])))
    page.get_by_role("button", name="Next question").click()  # Leaving the input checks it.
    expect(page.locator(".cl-question")).to_contain_text("output[0, 2, 1] =")
    reference.revealed = [key for i in (6, 7, 8) for key in (f"output:0:{i // 4}:{i % 4}", f"product:0:0:{i}")]
    assert read_drawn_texts(page) == read_svg_texts(reference)
    page.get_by_label("Hide results").click()
    expect(page.locator(".cl-quiz")).to_be_hidden()
    page.keyboard.press("Escape")


def check_partial_sums(page):
    """It changes the pass, which the live view asks the kernel for."""
    reference = caffe.ConvExplorer(mode="weight gradient")
    page.get_by_role("button", name="weight gradient").click()
    expect(page.locator('figure[data-name="weight gradient"]')).to_be_visible()
    for reference.place in range(6):
        page.keyboard.press("ArrowRight")
    hover_element(page, "weight gradient", 1, 4, 2, 9)
    expected = reference.point("weight gradient", 1, 4)
    expect(page.locator(".cl-derivation")).to_contain_text(f"{expected.steps} = {expected.result}  So far, 6 of")
    assert read_drawn_texts(page) == read_svg_texts(reference)


def check_theme(page, select_dark_theme):
    """The first explorer must show the preset "edge", whose input has no light color."""
    has_light_pixel = """canvas => {
        const { data } = canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height);
        return data.some((_, i) => i % 4 == 0 && Math.min(data[i], data[i + 1], data[i + 2], data[i + 3]) > 190);
    }"""
    is_light = f"({has_light_pixel})(document.querySelector('figure[data-name=input] canvas'))"
    assert not page.evaluate(is_light)
    select_dark_theme()
    page.wait_for_function(is_light)
