"""The feature views in real JupyterLab."""

import numpy as np
import pytest
from PIL import Image

from tests.support.browser import click_tab, click_when_idle, enter_text, expect, export_file, read_hovered_element
from tests.support.feature_nets import write_images

OPEN = """import numpy as np
import caffelab as caffe
caffe.set_random_seed(0)
net = caffe.zoo.load("densenet_bc", depth=22, growth=12)
lab = caffe.Lab(net)
lab"""


def test_from_an_upload_to_a_figure(jupyter, tmp_path, download_directory):
    upright, exif = np.zeros((64, 64, 3), np.uint8), Image.Exif()
    upright[:32, :32, 0], exif[0x0112] = 255, 6
    Image.fromarray(np.rot90(upright)).save(tmp_path / "phone.jpg", exif=exif)
    (tmp_path / "broken.png").write_text("no picture")
    with jupyter.notebook(OPEN) as notebook:
        page = notebook.page
        notebook.run_cell()

        click_tab(notebook, "Picture")
        page.get_by_label("The picture", exact=True).set_input_files(tmp_path / "broken.png")
        expect(page.locator(".cl-images .cl-error:visible")).to_contain_text("Cannot read broken.png")
        page.get_by_label("The picture", exact=True).set_input_files(tmp_path / "phone.jpg")
        expect(page.locator(".cl-form")).to_contain_text("Your picture goes in once")
        page.get_by_label("Preset").select_option("caffe-densenet")
        expect(page.get_by_label("scale", exact=True)).to_have_value("0.017")
        red = notebook.python("net.blobs['data'].data[0, 2, ::31, ::31].tolist()")
        assert np.allclose(red, (np.array([[255, 0], [0, 0]]) - 123.68) * 0.017, atol=0.1)
        page.get_by_label("The other picture").set_input_files(tmp_path / "phone.jpg")
        expect(page.locator(".cl-images .cl-classification")).to_have_count(2)

        click_tab(notebook, "Maps")
        notebook.python(before="lab.stepper.select('relu3_blk')")
        page.locator(".cl-gallery").evaluate("gallery => gallery.scrollTo(0, gallery.scrollHeight)")
        origin = page.locator(".cl-origin", has_text="conv3_3/x2")
        origin.hover()  # Entering the gallery requests more maps.
        click_when_idle(notebook, origin)
        expect(page.locator(".cl-heading strong")).to_have_text("conv3_3/x2")
        page.get_by_label("Sort").select_option("by strength")
        maps = np.array(notebook.python("net.peek('conv3_3/x2')[0].tolist()"))
        strongest = int(abs(maps).mean(axis=(1, 2)).argmax())
        expect(page.locator(".cl-aside h4").first).to_have_text(f"channel {strongest}")
        (_, *element), value = read_hovered_element(notebook, ".cl-gallery canvas", 0.1, 0.1)
        assert (element[0], value) == (strongest, pytest.approx(maps[tuple(element)], rel=1e-3))

        page.get_by_label("Colour scale").select_option("fixed scale")
        enter_text(page.get_by_label("End of the scale"), "12.5")
        expect(page.locator(".cl-aside .cl-range-labels").first).to_have_text("−12.512.5")

        # This block halves the resolution, so the image's pixel (9, 21) selects the element (4, 10).
        notebook.wait_for_views()
        image = page.locator(".cl-zoomed .cl-underlay").bounding_box()
        page.mouse.click(image["x"] + image["width"] * 21.5 / 32, image["y"] + image["height"] * 9.5 / 32)
        expect(page.locator(".cl-aside")).to_contain_text("(4, 10) sees20×22 px")
        expect(page.get_by_alt_text("The receptive field")).to_be_visible()

        click_tab(notebook, "Why")
        expect(page.locator(".cl-why h4").last).to_contain_text("Grad-CAM at relu4_blk")
        page.get_by_role("button", name="cell", exact=True).click()
        expect(page.locator(".cl-why code")).to_contain_text(f"('conv3_3/x2', {strongest}, (4, 10))")
        path = export_file(page.locator(".cl-why"), "Figure, PDF", download_directory, lambda path: path.stat().st_size)
        assert path.read_bytes().startswith(b"%PDF")
        notebook.python(before="caffe.analysis.features.maximization.DEFAULT_STEPS = 100_000")
        page.get_by_role("button", name="Maximise").click()
        page.wait_for_function("document.querySelector('.cl-why progress').value > 0")
        page.get_by_role("button", name="Stop", exact=True).click()
        expect(page.get_by_role("button", name="Resume")).to_be_visible()

        click_tab(notebook, "Patches")
        (write_images(tmp_path / "images", 10) / "notes.txt").write_text("no picture")
        enter_text(page.get_by_label("Folder", exact=True), str(tmp_path / "images"))
        expect(page.locator(".cl-patch-grid .cl-annotated-image")).to_have_count(9)
        expect(page.locator(".cl-unreadable")).to_contain_text("notes.txt")

        click_tab(notebook, "Dense")
        expect(page.locator(".cl-dense")).to_contain_text("3 units, 30 → 66 channels")
        page.locator(".cl-dense .cl-element").last.click()
        click_tab(notebook, "Maps")
        expect(page.locator(".cl-heading strong")).to_have_text("conv3_blk")
        assert not notebook.errors
