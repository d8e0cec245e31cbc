"""The Dataset tab in real JupyterLab."""

from tests.support.browser import click_tab, click_when_idle, expect
from tests.support.image_datasets import build_color_net, write_color_images


def test_scanning_filtering_and_opening_a_mistake(jupyter, tmp_path):
    directory = write_color_images(tmp_path / "colors")
    (directory / "red/broken.png").write_text("damaged")
    build_color_net().save_model(tmp_path / "net.prototxt", tmp_path / "net.caffemodel")
    code = f"""import caffelab as caffe
net = caffe.Net({str(tmp_path / "net.prototxt")!r}, {str(tmp_path / "net.caffemodel")!r}, caffe.TEST)
lab = caffe.Lab(net)
lab"""
    with jupyter.notebook(code) as notebook:
        page = notebook.page
        notebook.run_cell()
        click_tab(notebook, "Dataset")
        page.get_by_label("Directory or CSV file").fill(str(directory))
        page.keyboard.press("Enter")
        expect(page.locator(".cl-metrics")).to_have_text("90.0% accuracy3 mistakes in 30 images")
        expect(page.locator(".cl-unreadable summary")).to_have_text("1 unreadable file")
        expect(page.locator(".cl-sample")).to_have_count(3)

        click_when_idle(notebook, page.get_by_role("button", name="green → blue: 1 image"))
        expect(page.locator(".cl-sample")).to_have_count(1)
        click_when_idle(notebook, page.locator(".cl-sample"))
        expect(page.locator(".cl-sample")).to_have_attribute("aria-pressed", "true")
        assert notebook.python("caffe.top_classes(net)[0].label") == "blue"

        notebook.python(before="net.set_weights('fc', 0)")
        expect(page.locator(".cl-dataset-notes")).to_contain_text("Out of date")
        click_when_idle(notebook, page.get_by_role("button", name="Scan"))
        expect(page.locator(".cl-metrics")).to_contain_text("33.3% accuracy")
        expect(page.locator(".cl-dataset-notes")).to_be_empty()
        assert notebook.errors == []
