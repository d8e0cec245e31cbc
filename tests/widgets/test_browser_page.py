"""An exported page from a file: URL, with no kernel or server. It passes the steps of the live explorer's tests."""

from contextlib import contextmanager

import numpy as np
import pytest

import caffelab as caffe
from tests.support import explorer_steps as steps
from tests.support.browser import expect
from tests.support.examples import read_code_blocks
from tests.support.explorer_examples import read_svg_texts
from tests.support.paths import REPOSITORY_ROOT

FRAME_MILLISECONDS = 1000 / 60
# Returns the derivation and the time to a finished layout for each element, without yielding to the event loop.
POINT_AT_EACH_ELEMENT = """(canvas, [rows, columns]) => [...Array(rows * columns).keys()].map((index) => {
    const { left, top, width, height } = canvas.getBoundingClientRect();
    const clientX = left + ((index % columns) + 0.5) / columns * width;
    const clientY = top + (Math.floor(index / columns) + 0.5) / rows * height;
    const start = performance.now();
    canvas.dispatchEvent(new PointerEvent("pointermove", { clientX, clientY }));
    return [document.querySelector(".cl-derivation").innerText, performance.now() - start];
})"""


@pytest.fixture(scope="module")
def explorer_path(tmp_path_factory):
    caffe.ConvExplorer().export(path := tmp_path_factory.mktemp("page") / "explorer.html")
    return path


@contextmanager
def open_page(browser, path, width=1000, **options):
    """Yield a page of `path`, and assert that it raises no error and requests nothing outside its directory."""
    with browser.new_page(viewport={"width": width, "height": 800}, **options) as page:
        errors, urls = [], []
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("request", lambda request: urls.append(request.url))
        page.goto(path.as_uri())
        yield page
        assert not errors
        assert [url for url in urls if not url.startswith(("data:", path.parent.as_uri()))] == []


def test_the_page_passes_the_steps_of_the_live_view(browser, explorer_path):
    with open_page(browser, explorer_path) as page:
        expect(page.locator(".cl-derivation")).to_contain_text("Point at any cell")
        steps.check_pointing(page)
        steps.check_playback(page)
        steps.check_typed_quiz(page)
        steps.check_partial_sums(page)
        for label in ("Export", "Copy as Python", "stride", "Undo"):
            expect(page.get_by_label(label, exact=True)).to_be_hidden()

        page.get_by_label("Show the matrices").click()
        page.get_by_role("button", name="input gradient").click()
        expect(page.get_by_label("Place of the window")).to_have_value("16")
        assert steps.read_drawn_texts(page) == read_svg_texts(caffe.ConvExplorer(mode="input gradient", im2col=False))

        page.get_by_label("Show the matrices").click()
        page.get_by_role("button", name="forward").click()
        page.get_by_label("Show the layer's own code").click()
        canvas = page.locator('figure[data-name="columns"] canvas').first
        texts, durations = zip(*canvas.evaluate(POINT_AT_EACH_ELEMENT, [9, 16]))
        assert [text.partition(" =")[0] for text in texts] == [f"columns[{y}, {x}]" for y, x in np.ndindex(9, 16)]
        assert np.median(durations) < FRAME_MILLISECONDS
        expect(page.locator(".cl-code mark")).to_contain_text("im2col(x, window)")


def test_the_manuals_sandboxed_iframe_works_and_fits_the_page(browser, explorer_path):
    (snippet,) = read_code_blocks(REPOSITORY_ROOT / "docs/teaching.md", "html")
    (course_path := explorer_path.with_name("course.html")).write_text(snippet.replace("week3", explorer_path.stem))
    with open_page(browser, course_path) as page:
        frame = page.locator("iframe").element_handle().content_frame()
        frame.keyboard = page.keyboard
        expect(frame.locator(".cl-explorer")).to_be_visible()
        steps.check_pointing(frame)
        steps.check_typed_quiz(frame)
        frame.get_by_label("Show the layer's own code").click()
        frame.wait_for_function("Math.abs(document.querySelector('.cl-explorer').offsetHeight - innerHeight) <= 1")


def test_a_lesson_works_by_touch_on_a_phone_and_follows_the_theme(browser, tmp_path):
    if browser.browser_type.name != "chromium":
        pytest.skip("Playwright sends no touch events through WebDriver BiDi")
    pooling = caffe.ConvExplorer(kind="average pooling", input=np.arange(16).reshape(4, 4), kernel=2, stride=2)
    pooling.quiz = True
    wide_text = f"|{'column|' * 12}\n|{'-|' * 12}\n|{'1|' * 12}\n\n$${'x + ' * 30}x$$\n\n    {'code ' * 40}"
    caffe.export_lesson(tmp_path / "lesson.html", [wide_text, caffe.ConvExplorer(preset="edge"), pooling], "Week 3")
    with open_page(browser, tmp_path / "lesson.html", width=360, has_touch=True) as page:
        expect(page.locator(".cl-explorer")).to_have_count(2)
        first, second = page.locator(".cl-explorer").all()
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")

        canvas, position = steps.locate_element(second, "output", 1, 1, 2, 2)
        canvas.tap(position=position)
        expect(second.get_by_label("Your answer")).to_be_focused()
        page.keyboard.type("12.5")
        second.get_by_role("button", name="Check").tap()
        expect(second.locator(".cl-feedback")).to_have_attribute("data-verdict", "right")
        expect(first.locator(".cl-derivation")).to_contain_text("Point at any cell")

        canvas, position = steps.locate_element(first, "output", 0, 2, 3, 3)
        canvas.tap(position=position)
        first.locator(".cl-notes").tap()  # The highlight outlasts the touch.
        expect(first.locator(".cl-derivation")).to_contain_text("output[0, 0, 2]")
        steps.check_theme(page, lambda: page.emulate_media(color_scheme="dark"))


def test_the_page_shows_an_image_where_scripts_are_disabled(browser, explorer_path):
    course_path = explorer_path.with_name("strict.html")
    course_path.write_text('<iframe src="explorer.html" sandbox width="900" height="560"></iframe>')
    with browser.new_page() as page:
        page.goto(course_path.as_uri())
        expect(page.frame_locator("iframe").get_by_alt_text("The im2col explorer")).to_be_visible()
