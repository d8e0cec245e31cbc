"""A training step against plain PyTorch's: python -m benchmarks.training

Both start from the same weights and take the same batches, with SGD, momentum and weight decay. They alternate,
so that both run under the same load. With --view, it times training with the view open in JupyterLab instead.
"""

import argparse
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np

import caffelab as caffe

from .timing import PAUSE

SETTINGS = {"type": "SGD", "base_lr": 0.01, "momentum": 0.9, "weight_decay": 0.0005}
BATCH_COUNT = 4


def build_lenet():
    from torch import nn

    features = [nn.Conv2d(1, 20, 5), nn.MaxPool2d(2), nn.Conv2d(20, 50, 5), nn.MaxPool2d(2)]
    model = nn.Sequential(*features, nn.Flatten(), nn.Linear(800, 500), nn.ReLU(), nn.Linear(500, 10))
    return caffe.zoo.load("lenet", trained=False), model


def build_densenet(depth):
    from . import peer

    model = peer.build_densenet([(depth - 4) // 6] * 3, growth=12, classes=10, small=True)[:-1]
    return caffe.zoo.load("densenet_bc", depth=depth, growth=12, classes=10), model


def build_resnet():
    import torch

    from . import peer

    torch.manual_seed(0)
    model = peer.build_cifar_resnet18()
    return caffe.load_model(model.eval(), torch.zeros(2, 3, 32, 32)), model.train()


def make_caffelab_step(net, x, y, batch):
    solver = caffe.ArraySolver(net, x, y, batch_size=batch, shuffle=False, **SETTINGS)

    def step():
        solver.step()
        return solver.loss

    return step


def make_pytorch_step(net, model, x, y, batch, channels_last, device):
    import torch

    if not net.graph.is_imported:  # An imported net has the weights of `model` already.
        learned = (blob for layer in net.layers if layer.type != "BatchNorm" for blob in layer.blobs)
        for parameter, blob in zip(model.parameters(), learned, strict=True):
            parameter.data = torch.tensor(blob.data).reshape(parameter.shape)
    memory_format = torch.channels_last if channels_last else torch.contiguous_format
    model.to(device, memory_format=memory_format)
    rate, momentum, decay = (SETTINGS[name] for name in ("base_lr", "momentum", "weight_decay"))
    optimizer = torch.optim.SGD(model.parameters(), rate, momentum, weight_decay=decay)
    inputs = [chunk.contiguous(memory_format=memory_format) for chunk in torch.from_numpy(x).split(batch)]
    batches = list(zip(inputs, torch.from_numpy(y).split(batch)))

    def step():
        batches.append(batches.pop(0))
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(batches[-1][0].to(device)), batches[-1][1].to(device))
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def time_step(build, batch, steps, rounds, device="cpu"):
    """Return a step's median milliseconds in caffelab, and in the faster of PyTorch's two memory formats."""
    (net, model), rng = build(), np.random.default_rng(0)
    x = rng.random((BATCH_COUNT * batch, *net.blobs[net.inputs[0]].shape[1:]), np.float32)
    y = rng.integers(10, size=len(x))
    step_functions = [make_caffelab_step(net, x, y, batch), make_pytorch_step(net, model, x, y, batch, False, device)]
    step_functions.append(make_pytorch_step(net, build()[1], x, y, batch, True, device))
    losses, *expected = ([step() for _ in range(3)] for step in step_functions)
    assert np.allclose(losses, expected, rtol=0.01), f"the losses differ: {losses}, {expected}"
    times = [[] for _ in step_functions]
    for _ in range(rounds):
        for step, step_times in zip(step_functions, times):
            time.sleep(PAUSE)
            for _ in range(steps):
                start = time.perf_counter()
                step()
                step_times.append(time.perf_counter() - start)
    caffelab_time, *pytorch_times = (1000 * median(step_times) for step_times in times)
    return caffelab_time, min(pytorch_times)


def time_training_steps(depth=100, rounds=5, name_filter="", batch=64):
    """Yield each workload's name and its two times."""
    workloads = {
        "LeNet": (build_lenet, 40),
        f"DenseNet-BC-{depth}": (lambda: build_densenet(depth), 1),
        "a CIFAR ResNet-18": (build_resnet, 1),
    }
    for name, (build, steps) in workloads.items():
        if name_filter.lower() in name.lower():
            yield f"A training step of {name}, batch {batch}", *time_step(build, batch, steps, rounds)


_NOTEBOOK_SETUP = """
import time, caffelab as caffe
from caffelab.zoo import digits
train, test = digits()

def create_solver():
    return caffe.ArraySolver(caffe.zoo.load("lenet", trained=False), *train, test=test, max_iter={iterations})

def record_times(solver):
    times = []
    solver.add_callback(lambda: None, lambda: times.append(time.perf_counter()))
    return times

create_solver().step(30)
"""


def time_training_view(rounds, iterations=800):
    """Return the median seconds of a run: in a cell with no view, and by the view's Start button."""
    from playwright.sync_api import sync_playwright

    from tests.support.jupyter import QUIET_BROWSER, find_browser, jupyter_lab

    cells = (
        _NOTEBOOK_SETUP.format(iterations=iterations),
        "solver = create_solver()\nview = caffe.TrainingView(solver)\nview",
    )
    without_view, with_view = [], []
    with sync_playwright() as playwright, tempfile.TemporaryDirectory() as directory:
        browser = playwright.chromium.launch(executable_path=find_browser(playwright), args=QUIET_BROWSER)
        with jupyter_lab(Path(directory), browser) as server, server.notebook(*cells) as notebook:
            notebook.run_cell(0)
            for _ in range(rounds):
                run = "other = create_solver(); times = record_times(other); other.solve()"
                without_view.append(notebook.python("times[-1] - times[0]", run))
                notebook.run_cell(1)
                notebook.python(before="times = record_times(solver)")
                notebook.page.get_by_label("Start or pause").click()
                # Polling at every frame, Playwright's default, would compete for the cores.
                is_done = f"document.querySelector('.cl-count strong').textContent == '{iterations}'"
                notebook.page.wait_for_function(is_done, polling=1000)
                with_view.append(notebook.python("times[-1] - times[0]", "view.close()"))
    return median(without_view), median(with_view)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--turns", dest="rounds", type=int, default=5)
    parser.add_argument("--depth", type=int, default=100, help="of DenseNet-BC")
    parser.add_argument("--only", default="", metavar="NET", help="lenet, densenet or resnet")
    parser.add_argument("--view", action="store_true")
    options = parser.parse_args()
    if options.view:
        without_view, with_view = time_training_view(options.rounds)
        overhead = with_view / without_view - 1
        print(f"LeNet: {without_view:.2f} s with no view, {with_view:.2f} s with the view open: {overhead:+.1%}")
        return
    print("| Work | caffelab, ms | PyTorch, ms | Speed-up |\n|---|---|---|---|")
    for workload, caffelab_time, pytorch_time in time_training_steps(options.depth, options.rounds, options.only):
        print(
            f"| {workload} | {caffelab_time:.1f} | {pytorch_time:.1f} | {pytorch_time / caffelab_time:.2f}× |",
            flush=True,
        )


if __name__ == "__main__":
    main()
