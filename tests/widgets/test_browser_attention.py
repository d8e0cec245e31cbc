"""A small vision transformer in real JupyterLab."""

import re

import numpy as np
import pytest

from tests.support.browser import click_tab, click_when_idle, expect, read_hovered_element
from tests.support.token_nets import import_vision_transformer


def test_tokens_as_maps_and_the_attention_tab(jupyter, tmp_path):
    import_vision_transformer(0)[2].save_model(tmp_path / "vit.prototxt", tmp_path / "vit.caffemodel")
    code = f"""import numpy as np
import caffelab as caffe
net = caffe.Net({str(tmp_path / "vit.prototxt")!r}, {str(tmp_path / "vit.caffemodel")!r}, caffe.TEST)
net.blobs["image"].data[...] = np.random.default_rng(0).normal(size=(3, 16, 24))
lab = caffe.Lab(net)
lab.stepper.select("blocks.0.norm1", channel=7)
lab"""
    with jupyter.notebook(code) as notebook:
        page = notebook.page
        notebook.run_cell()

        index, value = read_hovered_element(notebook, ".cl-zoomed canvas", 5.5 / 6, 2.5 / 4)
        assert index == (0, 1 + 2 * 6 + 5, 7)
        assert value == pytest.approx(notebook.python(f"float(net.peek('blocks.0.norm1')[{index}])"), rel=1e-3)
        expect(page.locator(".cl-token")).to_contain_text("class token")

        click_tab(notebook, "Attention")
        view = page.locator(".cl-attention")
        expect(view.locator("h4").first).to_have_text("query: class token")
        expect(view.locator(".cl-head")).to_have_count(4)

        def point_at(selector, row, column):
            box = view.locator(selector).bounding_box()
            page.mouse.move(box["x"] + box["width"] * (column + 0.5) / 6, box["y"] + box["height"] * (row + 0.5) / 4)

        def check_readout(layer, head, query):
            notebook.wait_for_views()
            point_at(".cl-keys .cl-patch-area", 3, 0)
            expect(view.locator(".cl-attention-readout")).to_contain_text(f"patch (3, 0)  [{query}, 19]")
            shown = re.search(r"= (\S+)", view.locator(".cl-attention-readout").inner_text())[1]
            expected = np.array(notebook.python(f"caffe.get_attention(net, {layer!r}).tolist()"))[head, query, 19]
            assert float(shown.replace("−", "-")) == pytest.approx(expected, rel=1e-3)

        point_at(".cl-query .cl-patch-area", 1, 4)
        expect(view.locator("h4").first).to_have_text("query: patch (1, 4)")
        assert notebook.python("lab.view('Attention').view_state['row']") == 0  # Pointing sends nothing.
        page.mouse.down()
        page.mouse.up()
        click_when_idle(notebook, view.get_by_role("button", name="head 2"))
        expect(view.locator(".cl-footer code")).to_contain_text("[2, 11]")
        check_readout("blocks.0", 2, 11)

        notebook.python(before="caffe.plots.attention_maps.MAX_SENT_BYTES = 0")
        view.get_by_label("The queries.").focus()
        page.keyboard.press("PageDown")
        expect(view.locator(".cl-footer code")).to_contain_text("blocks.1")
        page.keyboard.press("ArrowLeft")
        expect(view.locator(".cl-footer code")).to_contain_text("[2, 10]")
        point_at(".cl-query .cl-patch-area", 0, 0)  # Its row is now requested from the kernel.
        expect(view.locator("h4").first).to_have_text("query: patch (0, 0)")
        check_readout("blocks.1", 2, 10)

        click_tab(notebook, "Why")
        expect(page.locator(".cl-why h4").last).to_contain_text("Grad-CAM at blocks.1.norm1")
        click_when_idle(notebook, page.get_by_role("button", name="Rollout"))
        expect(page.locator(".cl-why code")).to_have_text("caffe.attention_rollout(net)")
        assert not notebook.errors
