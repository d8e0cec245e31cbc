"""The screenshots in the README and the manual: python -m benchmarks.screenshots"""

import io
from pathlib import Path

from PIL import Image

import caffelab as caffe

from .browser import LAB, start_server

IMAGES = Path(__file__).parents[1] / "docs" / "images"
SOBEL = "weights=[[-1, 0, 1], [-2, 0, 2], [-1, 0, 1]]"
PHOTO = f"caffe.ConvExplorer(input=caffe.zoo.SAMPLE_PICTURE, {SOBEL}, im2col=False)"
# For each frame of the animation: the code to run first, and its duration in milliseconds.
FRAMES = [
    ("s = lab.stepper; s.run_to('conv1'); s.select(channel=13)", 1600),
    *[("s.forward()", 550)] * 4,
    *((f"s.run_to({name!r})", 900) for name in ("concat_2_6", "concat_3_12")),
    ("s.run_to('pool2', backward=True)", 1500),
    ("s.run_to('prob'); s.select('conv1'); lab.tab = 'im2col'", 2200),
    ("lab.tab = 'Params'", 900),
    *((f"net.edit('conv1', stride={stride})", 1100) for stride in (3, 4)),
    ("net.undo(); net.undo(); s.select('relu5_blk'); lab.tab = 'Why'", 2400),
]
# The code to run for each quarter of features.jpg.
FEATURES = [
    "s.select('relu3_4/x1', channel=140, cell=9 * 28 + 8); lab.tab = 'Maps'",
    "s.select('conv3_7/x2'); lab.tab = 'Dense'",
    "lab.tab = 'Why'",
    "lab.view('Why').set(method='guided_backprop')",
]


def capture_screenshot(notebook, selector):
    notebook.page.wait_for_timeout(1500)
    return Image.open(io.BytesIO(notebook.page.locator(selector).last.screenshot())).convert("RGB")


def record_animation(notebook):
    frames = []
    for code, _ in FRAMES:
        notebook.python(before=code)
        frames.append(capture_screenshot(notebook, ".cl-lab"))
    size = [max(sides) for sides in zip(*(frame.size for frame in frames))]
    pages = [Image.new("RGB", size, "white") for _ in frames]
    for page, frame in zip(pages, frames):
        page.paste(frame)
    durations = [duration for _, duration in FRAMES]
    pages[0].save(IMAGES / "lab.webp", save_all=True, append_images=pages[1:], duration=durations, quality=85, loop=0)


def save_feature_views(notebook):
    views, gap = [], 8
    for code in FEATURES:
        notebook.python(before=code)
        lab, tabs = (notebook.page.locator(selector).bounding_box() for selector in (".cl-lab", ".cl-tabs"))
        image = capture_screenshot(notebook, ".cl-lab")
        views.append(image.crop((tabs["x"] - lab["x"], tabs["y"] - lab["y"], *image.size)))
    width, height = (side + gap for side in views[0].size)
    sheet = Image.new("RGB", (2 * width - gap, 2 * height - gap), "white")
    for index, view in enumerate(views):
        sheet.paste(view, (index % 2 * width, index // 2 * height))
    sheet.save(IMAGES / "features.jpg", quality=88)


def main():
    caffe.plot_layers(caffe.zoo.load("densenet121")).savefig(IMAGES / "layers.png", dpi=100)
    with start_server() as jupyter, jupyter.notebook(LAB, "caffe.ConvExplorer()", PHOTO, size=(1200, 2600)) as notebook:
        notebook.run_cell()
        record_animation(notebook)
        save_feature_views(notebook)
        notebook.run_cell(1)
        notebook.page.locator('.cl-explorer:visible figure[data-name="output"] canvas').first.hover(
            position={"x": 36, "y": 36}
        )
        capture_screenshot(notebook, ".cl-explorer").save(IMAGES / "explorer.png", optimize=True)
        notebook.run_cell(2)
        capture_screenshot(notebook, ".cl-explorer").save(IMAGES / "photo.png", optimize=True)


if __name__ == "__main__":
    main()
