"""The comparison of two models in real JupyterLab."""

from tests.support.browser import expect

CODE = """import copy
import caffelab as caffe
net = caffe.zoo.load("filters")
port = copy.copy(net)
name = next(iter(port.params))
port.params[name][0].data[2] *= -1
report = caffe.compare_models(net, port)
view = caffe.ComparisonView(report)
view"""


def test_selecting_layers_and_maps(jupyter):
    with jupyter.notebook(CODE) as notebook:
        notebook.run_cell()
        view, name = notebook.page.locator(".cl-comparison"), notebook.python("name")
        expect(view.locator("h4")).to_contain_text(f"first differ at '{name}'")
        expect(view.get_by_label("map", exact=True)).to_have_value("2")
        expect(view.locator("figure img")).to_have_count(3)

        view.locator('.cl-target[data-index="0"]').click()
        expect(view).to_contain_text("Equal up to rounding")
        notebook.page.keyboard.press("ArrowRight")
        expect(view).to_contain_text("At fault")
        view.locator(".cl-target").last.click()
        expect(view).to_contain_text("Inherits its error")

        view.locator("li a").click()
        view.get_by_role("button", name="gradients").click()
        expect(view.locator("code")).to_have_text(f"expected, actual = report.get_arrays('{name}', diff=True)")
        with notebook.page.expect_download() as download:
            view.get_by_role("button", name="Export as PDF").click()
        assert download.value.path().read_bytes().startswith(b"%PDF")
        assert notebook.errors == []
