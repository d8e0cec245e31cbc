"""Playwright helpers for the views' tests. Importing this module skips a test file if Playwright is missing."""

import re

import pytest

from tests.support.jupyter import TIMEOUT_SECONDS, wait_until

expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=1000 * TIMEOUT_SECONDS)


def read_hovered_element(notebook, canvas_selector, x_fraction, y_fraction):
    """Hover over a point of a canvas, and return the indices and the value in the lab's readout."""
    notebook.wait_for_views()
    canvas = notebook.page.locator(canvas_selector)
    box = canvas.bounding_box()
    canvas.hover(position={"x": x_fraction * box["width"], "y": y_fraction * box["height"]})
    notebook.wait_for_views()  # Entering the gallery requests more maps.
    indices, value = re.match(r"\[(.*)\] = (\S+)", notebook.page.locator(".cl-readout").inner_text()).groups()
    return tuple(map(int, indices.split(", "))), float(value.replace("−", "-"))


def click_when_idle(notebook, locator):
    """Click a control that each update recreates. An update between press and release would drop the click."""
    notebook.wait_for_views()
    locator.click()


def click_tab(notebook, name):
    click_when_idle(notebook, notebook.page.get_by_role("tab", name=name))
    expect(notebook.page.get_by_role("tab", name=name, selected=True)).to_be_visible()
    notebook.wait_for_views()


def enter_text(locator, text):
    """Replace an input's text by typing, and press Enter. In Firefox, Playwright's `fill` causes no change event."""
    locator.press("ControlOrMeta+a")
    locator.page.keyboard.type(text)
    locator.page.keyboard.press("Enter")


def export_file(view, option, download_directory, is_complete):
    """Choose `option` in the Export menu of `view`, and return the path of the saved file once `is_complete(path)`."""
    earlier_paths = set(download_directory.iterdir())
    view.get_by_label("Export").select_option(option)

    def find_download():
        paths = set(download_directory.iterdir()) - earlier_paths
        return next((path for path in paths if path.suffix not in (".part", ".crdownload") and is_complete(path)), None)

    wait_until(find_download, "the export is saved")
    return find_download()
