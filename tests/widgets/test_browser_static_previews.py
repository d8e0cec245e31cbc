"""Views where there is no notebook editor: in exported HTML, and in Voilà."""

import copy

import nbformat
import pytest

from tests.support.browser import expect
from tests.support.jupyter import new_notebook

OPEN = "import caffelab as caffe\nnet = caffe.zoo.load('filters')\ncaffe.Lab(net)"
VIEWS = [
    OPEN,
    *(f"caffe.{view}(net)" for view in ("Controls", "GraphView", "BlobView", "PictureView", "WhyView", "EditView")),
    "caffe.ConvExplorer()",
    "caffe.ConvExplorer(net, 'conv1')",
    "lenet = caffe.zoo.load('lenet')\ncaffe.DigitPad(lenet)",
    "solver = caffe.ArraySolver(lenet, *caffe.zoo.digits()[0], batch_size=4)\ncaffe.TrainingView(solver)",
]


@pytest.fixture(scope="module")
def executed():
    """As `nbconvert --execute` leaves it, with the widgets' state."""
    notebook = new_notebook(
        *VIEWS, "before = caffe.TrainingView(solver).render_static_preview()", "solver.step(3)", "before"
    )
    notebook.cells[-1].source = "import base64\nprint(base64.b64encode(before['image/png']).decode())"
    return pytest.importorskip("nbclient").execute(notebook)


def get_view_data(cell):
    """The MIME bundle of the cell's view. A cold cache puts the text of a progress bar before it."""
    return next(output.data for output in cell.outputs if output.output_type == "display_data")


def test_each_view_saves_a_small_static_preview(executed):
    for cell in executed.cells[: len(VIEWS)]:
        assert get_view_data(cell).keys() & {"image/png", "image/svg+xml"}, cell.source
        assert len(str(cell.outputs)) < 250_000, cell.source
    assert len(nbformat.writes(executed)) < 3_500_000
    curves, untrained = get_view_data(executed.cells[len(VIEWS) - 1])["image/png"], executed.cells[-1].outputs[0].text
    assert curves.strip() != untrained.strip(), "the picture follows the training"


@pytest.mark.parametrize("has_state", [False, True])
def test_exported_html_shows_one_preview_of_each_view(browser, executed, has_state):
    notebook = copy.deepcopy(executed)
    if not has_state:
        del notebook.metadata["widgets"]
    html, _ = pytest.importorskip("nbconvert").HTMLExporter().from_notebook_node(notebook)
    with browser.new_page() as page:
        page.set_content(html)
        for index, code in enumerate(VIEWS):
            image = page.locator(".jp-Cell").nth(index).locator(".jp-OutputArea img:visible")
            expect(image, code).to_have_count(1)
            assert image.evaluate("image => image.decode().then(() => image.naturalWidth)") > 100, code


def test_voila(jupyter):
    pytest.importorskip("voila")
    with jupyter.notebook(OPEN, front="voila") as notebook:
        page = notebook.page
        page.get_by_label("Step forward").click()
        expect(page.locator(".cl-heading strong")).to_have_text("relu1")
        page.get_by_role("tab", name="Why").click()
        expect(page.locator(".cl-why .cl-annotated-image")).to_have_count(2)
        expect(page.locator(".cl-static-preview")).to_be_hidden()
        assert not notebook.errors
