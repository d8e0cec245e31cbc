"""The feature views on DenseNet-121: python -m benchmarks.features"""

import base64
import io

from PIL import Image

import caffelab as caffe


def encode_test_image(index, size, image_format="JPEG"):
    """Return the sample image as a file's bytes, rotated and translated differently for each `index`."""
    with Image.open(caffe.zoo.SAMPLE_PICTURE) as sample:
        image = sample.convert("RGB").rotate(7 * index, Image.Resampling.BILINEAR, translate=(index % 23, index % 17))
    image.resize(size).save(file := io.BytesIO(), image_format, quality=90)
    return file.getvalue()


KEY = "$('.cl-blob').dispatchEvent(new KeyboardEvent('keydown', { key: 'ArrowDown', bubbles: true }))"
STORE_FILES = """texts => {
    window.imageFiles = texts.map((text) =>
        new File([Uint8Array.from(atob(text), (c) => c.charCodeAt())], "image.jpg"));
}"""
UPLOAD = """const files = new DataTransfer(), input = $('.cl-controls input[type=file]');
files.items.add(imageFiles[i % imageFiles.length]);
input.files = files.files; input.dispatchEvent(new Event('change'))"""
SORT = "const menu = $('[aria-label=Sort]'); menu.selectedIndex = (i + 1) % 4; menu.dispatchEvent(new Event('change'))"
CLICK_ELEMENT = """const box = $('.cl-zoomed canvas').getBoundingClientRect();
const position = { clientX: box.x + 10 + (i * 37) % 150, clientY: box.y + 50 };
$('.cl-zoomed canvas').dispatchEvent(new MouseEvent('click', position))"""


def benchmark_browser():
    from .browser import LAB, TIMER, print_row, start_server

    print("| Event | Count | Median, ms | 95th percentile | Slowest |\n|---|---|---|---|---|")
    with start_server() as jupyter, jupyter.notebook(LAB) as notebook:
        page = notebook.page
        notebook.run_cell()
        page.wait_for_selector(".cl-zoomed canvas")

        def measure(event, action, selector, count):
            print_row(event, page.evaluate(TIMER, [action, selector, count]))

        notebook.python(before="lab.stepper.select(0)")
        measure("Show a layer's gallery, every layer", KEY, ".cl-aside", 548)
        notebook.python(before="lab.stepper.select('relu5_blk')")
        measure("Scroll through 1,024 channels", "$('.cl-gallery').scrollTop = 200 * (i + 1)", ".cl-gallery canvas", 40)
        measure("Sort them", SORT, ".cl-aside", 20)
        measure("Show an element's receptive field", CLICK_ELEMENT, ".cl-aside", 20)
        for size in ((640, 480), (4032, 3024)):
            page.evaluate(
                STORE_FILES, [base64.b64encode(encode_test_image(index, size)).decode() for index in range(3)]
            )
            measure(f"Upload a {size[0]}×{size[1]} JPEG: new maps and classes", UPLOAD, ".cl-aside", 15)
        page.get_by_role("tab", name="Why").click()
        page.wait_for_selector(".cl-why .cl-class")
        measure(
            "Grad-CAM for another class",
            "document.querySelectorAll('.cl-why .cl-class')[(i + 1) % 5].click()",
            ".cl-why .cl-content",
            20,
        )


if __name__ == "__main__":
    benchmark_browser()
