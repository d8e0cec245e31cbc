"""From an input event to new pixels, in JupyterLab: python -m benchmarks.browser [PART ...]"""

import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright

from tests.support.jupyter import QUIET_BROWSER, find_browser, jupyter_lab

LAB = "import caffelab as caffe\nnet = caffe.zoo.load('densenet121')\nlab = caffe.Lab(net)\nlab"

# Milliseconds from `action` until the frame after `watched` has changed has been painted.
TIMER = """async ([act, watched, count]) => {
    const times = [];
    for (let i = 0; i < count; i++) {
        const changed = new Promise((resolve, reject) => {
            setTimeout(() => reject(new Error(`nothing was drawn at event ${i}`)), 10000);
            const observer = new MutationObserver(() => resolve(observer.disconnect()));
            observer.observe(document.querySelector(watched), { attributes: true, childList: true, subtree: true });
        });
        const start = performance.now();
        new Function("$", "i", act)((selector) => document.querySelector(selector), i);
        await changed;
        await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
        times.push(performance.now() - start);
        await new Promise((resolve) => setTimeout(resolve, 30));
    }
    return times;
}"""


def print_row(label, times):
    columns = " | ".join(f"{value:.0f}" for value in np.percentile(times, [50, 95, 100]))
    print(f"| {label} | {len(times)} | {columns} |", flush=True)


def build_slider_script(selector, value):
    return f"const slider = $('{selector}'); slider.value = {value}; slider.dispatchEvent(new Event('input'))"


def benchmark_lab(jupyter):
    with jupyter.notebook(LAB) as notebook:
        notebook.run_cell()
        notebook.page.wait_for_selector(".cl-zoomed canvas")

        def measure(label, action, count):
            print_row(label, notebook.page.evaluate(TIMER, [action, ".cl-gallery", count]))

        notebook.python(before="lab.stepper.run_to(0)")
        measure("Step forward, every layer", "$('button.cl-forward').click()", 548)
        measure("Step backward, every layer", "$('button.cl-backward').click()", 549)
        measure("Undo a step", "$('button.cl-undo').click()", 60)
        measure("Scrub forward to a far layer", build_slider_script("input.cl-forward", "1 + (i * 211) % 548"), 40)
        measure("Scrub backward to a far layer", build_slider_script("input.cl-backward", "1 + (i * 211) % 548"), 40)


IMPORTED_MODELS = {
    "timm's ResNet-50": "net = caffe.zoo.load('timm/resnet50.a1_in1k')",
    "transformers' ViT-B/16": """import transformers
model = transformers.ViTForImageClassification.from_pretrained("google/vit-base-patch16-224").eval()
net = caffe.load_model(model, (1, 3, 224, 224), preprocessing="-1 to 1")""",
}


def benchmark_imported(jupyter):
    """It needs timm and transformers, and downloads both models."""
    for label, source in IMPORTED_MODELS.items():
        setup = f"import caffelab as caffe\n{source}\nnet.set_picture(caffe.zoo.SAMPLE_PICTURE)\nlab = caffe.Lab(net)"
        with jupyter.notebook("lab") as notebook:
            notebook.python(before=setup, wait_for_views=False)
            notebook.run_cell()
            notebook.page.wait_for_selector(".cl-zoomed canvas")
            count = notebook.python("len(net.layers) - 1", "lab.stepper.run_to(0)")
            for direction in ("forward", "backward"):
                times = notebook.page.evaluate(TIMER, [f"$('button.cl-{direction}').click()", ".cl-blob", count])
                print_row(f"Step {direction} in {label}, every layer", times)


# Milliseconds from running the second cell until the explorer's grids have been painted.
OPENING = """async () => {
    const drawn = () => document.querySelector(".cl-diagram canvas[data-digits], .cl-diagram .cl-framed");
    const before = drawn();
    jupyterapp.shell.currentWidget.content.activeCellIndex = 1;
    const start = performance.now();
    jupyterapp.commands.execute("notebook:run-cell");
    while (!drawn() || drawn() === before) await new Promise(requestAnimationFrame);
    await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
    return performance.now() - start;
}"""
POINT = """const canvas = document.querySelectorAll('.cl-diagram figure')[i % 5].querySelector('canvas');
const box = canvas.getBoundingClientRect();
const clientX = box.x + ((i * 0.037 + 0.05) % 0.45) * box.width;
const clientY = box.y + ((i * 0.061 + 0.05) % 0.9) * box.height;
canvas.dispatchEvent(new PointerEvent('pointermove', { clientX, clientY }))"""


def benchmark_explorer(jupyter):
    prepare = "import caffelab as caffe\nnet = caffe.zoo.load('densenet121')"
    with jupyter.notebook(prepare, "caffe.ConvExplorer(net, 'conv1')") as notebook:
        notebook.run_cell()
        times = []
        for _ in range(11):
            times.append(notebook.page.evaluate(OPENING))
            notebook.page.wait_for_timeout(500)
        print_row("Open the explorer on conv1, as a kernel's first widget", times[:1])
        print_row("Open the explorer on conv1", times[1:])
        print_row("Point at an element of conv1", notebook.page.evaluate(TIMER, [POINT, ".cl-derivation", 200]))
    with jupyter.notebook("import caffelab as caffe\ncaffe.ConvExplorer()") as notebook:
        notebook.run_cell()
        notebook.page.wait_for_selector(".cl-diagram canvas")
        notebook.python()
        times = []
        for name, values in {
            "size": [5, 6, 7, 8, 9],
            "channels": [2, 3, 4],
            "filters": [3, 4],
            "kernel": [4, 5, 2],
            "stride": [2, 3, 1],
            "pad": [2, 3, 0],
        }.items():
            action = build_slider_script(f"input[aria-label={name}]", f"{values}[i % {len(values)}]")
            times += notebook.page.evaluate(TIMER, [action, ".cl-notes", 3 * len(values)])
        print_row("Move a sandbox slider, up to the largest sizes", times)


LAYER = """import numpy as np
import caffelab as caffe

@caffe.register_layer("Gain")
class Gain(caffe.Layer):
    def forward(self, bottom, top):
        top[0].data[...] = bottom[0].data * np.random.uniform(0.5, 1.5)
"""
WITH_LAYER = """source = caffe.zoo.load("densenet121")
source.save("weights")
before = 'layer {\\n  name: "concat_3_4"'
gain = 'layer { name: "gain" type: "Gain" bottom: "conv3_4/x2" top: "conv3_4/x2" }'
net = caffe.Net.from_text(source.to_text().replace(before, gain + before), weights="weights")
net.blobs["data"].data[...] = source.blobs["data"].data
lab = caffe.Lab(net)
lab.stepper.select("fc6")
lab"""
TIME_CHECKS = """import timeit
times = [1000 * timeit.timeit(lambda: caffe.check_gradient(net, n), number=1) for n in range(1, 549, 13)]"""


def benchmark_custom(jupyter):
    with jupyter.notebook(LAYER, WITH_LAYER, size=(1120, 1500)) as notebook:
        notebook.run_cell(0)
        notebook.run_cell(1)
        notebook.page.wait_for_selector(".cl-gallery canvas")
        rerun = "jupyterapp.shell.currentWidget.content.activeCellIndex = 0;"
        rerun += "jupyterapp.commands.execute('notebook:run-cell')"
        print_row("Run a custom layer's cell again", notebook.page.evaluate(TIMER, [rerun, ".cl-aside", 20]))
        print_row("check_gradient, every 13th layer, in the kernel", notebook.python("times", TIME_CHECKS))


# For each edit, the milliseconds until its maps have been painted, and until its class scores have been too.
EDIT_TIMER = """async ([act, count]) => {
    const [panel, times] = [document.querySelector(".cl-changes"), []];
    const waitForPaint = async (isDrawn) => {
        await new Promise((resolve, reject) => {
            setTimeout(() => reject(new Error("nothing was drawn")), 10000);
            const observer = new MutationObserver(() => isDrawn() && resolve(observer.disconnect()));
            observer.observe(panel.querySelector(".cl-compared"), { childList: true, subtree: true });
        });
        await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
        return performance.now();
    };
    for (let i = 0; i < count; i++) {
        const painted = [waitForPaint(() => true), waitForPaint(() => !panel.matches(".cl-pending"))];
        const start = performance.now();
        new Function("$", "i", act)((selector) => document.querySelector(selector), i);
        times.push((await Promise.all(painted)).map((end) => end - start));
        do await new Promise((resolve) => setTimeout(resolve, 30));
        while (document.querySelector(".caffelab[data-pending]"));
    }
    return times;
}"""


def benchmark_edit(jupyter, layer_limit=None):
    """Each layer's slider is dragged through three values, and the edit is then undone."""
    drags = [
        ("Change a kernel size, every 5th convolution", "kernel_size", "[4, 2, 0][i]", "n.type == 'Convolution'", 5),
        (
            "Change num_output, every 7th convolution",
            "num_output",
            "slider.valueAsNumber + 3",
            "n.type == 'Convolution'",
            7,
        ),
        ("Change a ReLU's slope, every 10th", "negative_slope", "10 + 10 * i", "n.type == 'ReLU'", 10),
        (
            "Change a stride, each layer that can",
            "stride",
            "2 + i % 2",
            "n.name in ('conv1', 'pool1', 'pool2', 'pool3')",
            1,
        ),
    ]
    with jupyter.notebook(LAB) as notebook:
        notebook.run_cell()
        notebook.page.get_by_role("tab", name="Params").click()
        all_times = []
        for label, name, value, condition, step in drags:
            times = []
            for layer in notebook.python(f"[n.name for n in net.graph.nodes[:-2] if {condition}][::{step}]")[
                :layer_limit
            ]:
                notebook.python(before=f"lab.stepper.select({layer!r})")
                notebook.page.wait_for_selector(f".cl-layer-head strong[title='{layer}']")
                script = build_slider_script(f"input[aria-label={name}]", value)
                times += notebook.page.evaluate(EDIT_TIMER, [script, 3])
                assert not notebook.page.locator(".cl-edit-error:visible").count(), layer
                notebook.python(before="net.history and net.undo()")
            print_row(label, [maps_time for maps_time, _ in times])
            all_times += times
        print_row("All these edits", [maps_time for maps_time, _ in all_times])
        print_row("All these edits, until the class scores follow", [scores_time for _, scores_time in all_times])


@contextmanager
def start_server():
    with sync_playwright() as playwright, tempfile.TemporaryDirectory() as directory:
        browser = playwright.chromium.launch(executable_path=find_browser(playwright), args=QUIET_BROWSER)
        with jupyter_lab(Path(directory), browser) as jupyter:
            yield jupyter


def main():
    print("| Event | Count | Median, ms | 95th percentile | Slowest |\n|---|---|---|---|---|")
    parts = {"lab": benchmark_lab, "explorer": benchmark_explorer, "custom": benchmark_custom, "edit": benchmark_edit}
    parts["imported"] = benchmark_imported
    with start_server() as jupyter:
        for part in sys.argv[1:] or parts:
            parts[part](jupyter)


if __name__ == "__main__":
    main()
