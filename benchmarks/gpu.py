"""The GPU path against PyTorch with cuDNN: python -m benchmarks.gpu [float32] [tf32] [training] [cpu]

It needs CuPy, torchvision and a CUDA build of PyTorch. Each pass takes its input from the host and returns its result
there. PyTorch retains no activation that backward does not need, and counts with the faster of its two memory formats.
"""

import os
import subprocess
import sys
from copy import deepcopy
from functools import partial

import numpy as np
import torch
import torchvision
from safetensors.torch import load_file
from torch import nn

import caffelab as caffe
from caffelab.zoo.hub import fetch_file

from . import training
from .timing import time_functions

INPUT_SHAPE = (3, 224, 224)
MEMORY_FORMATS = (torch.contiguous_format, torch.channels_last)
LARGE_BATCH_SIZE, TARGET_CLASS = 64, 285
TIMING = {"rounds": 3, "pause": 0, "seconds": 0.08}


def build_densenet121():
    """Return the zoo's Caffe net, and torchvision's model with the same weights."""
    model = torchvision.models.densenet121()
    model.load_state_dict(load_file(fetch_file("timm/densenet121.tv_in1k", "model.safetensors")))
    return caffe.zoo.load("densenet121"), nn.Sequential(model, nn.Softmax(1)).eval()


def import_seeded_model(architecture):
    """Return a net and its torchvision model, which has seeded weights and the statistics of one random batch."""
    torch.manual_seed(0)
    model = nn.Sequential(torchvision.models.get_model(architecture), nn.Softmax(1))
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1
        elif isinstance(module, nn.Linear):  # A vision transformer's head starts at zero, and passes no gradient.
            module.reset_parameters()
    with torch.no_grad():
        model(torch.randn(4, *INPUT_SHAPE))
    return caffe.load_model(model.eval(), (1, *INPUT_SHAPE)), model


MODELS = {
    "DenseNet-121": build_densenet121,
    "ResNet-50, imported": partial(import_seeded_model, "resnet50"),
    "EfficientNet-B0, imported": partial(import_seeded_model, "efficientnet_b0"),
    "ViT-B/16, imported": partial(import_seeded_model, "vit_b_16"),
}


def make_caffelab_pass(net, batch_size, with_backward):
    (source,), (output,) = net.inputs, net.outputs
    net.blobs[source].reshape(batch_size, *INPUT_SHAPE)
    net.reshape()
    top_diff = np.zeros(net.blobs[output].shape, np.float32)
    top_diff[:, TARGET_CLASS] = 1

    def run_forward(x):
        return net.forward(**{source: x})[output].reshape(batch_size, -1)

    def run_both(x):
        net.clear_param_diffs()
        net.forward(**{source: x})
        return net.backward(**{output: top_diff})[source]

    return run_both if with_backward else run_forward


def capture_graph(compute):
    """Return a function that replays `compute` as a CUDA graph."""
    (stream := torch.cuda.Stream()).wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):  # PyTorch requires the warm-up to run on another stream.
        for _ in range(3):
            compute()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = compute()

    def replay():
        graph.replay()
        return result

    return replay


def make_pytorch_pass(model, batch_size, with_backward, memory_format, as_graph):
    model = deepcopy(model).to("cuda", memory_format=memory_format)
    source = torch.zeros(batch_size, *INPUT_SHAPE, device="cuda")

    def compute():
        x = source.detach().contiguous(memory_format=memory_format).requires_grad_(with_backward)
        if not with_backward:
            with torch.no_grad():
                return model(x)
        model.zero_grad()
        model(x)[:, TARGET_CLASS].sum().backward()
        return x.grad

    launch = capture_graph(compute) if as_graph else compute

    def run(x):
        source.copy_(torch.from_numpy(x))
        return launch().cpu().numpy()

    return run


def print_row(work, caffelab_time, *peer_times):
    peers = " | ".join(f"{time:.2f} | {time / caffelab_time:.2f}×" for time in peer_times)
    print(f"| {work} | {caffelab_time:.2f} | {peers} |", flush=True)


def compare_passes(tf32):
    caffe.set_tf32(tf32)
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = tf32
    for name, build in MODELS.items():
        net, model = build()
        for batch_size, with_backward in [(size, flag) for size in (1, LARGE_BATCH_SIZE) for flag in (False, True)]:
            passes = [make_caffelab_pass(net, batch_size, with_backward)] + [
                make_pytorch_pass(model, batch_size, with_backward, memory_format, as_graph)
                for as_graph in (False, True)
                for memory_format in MEMORY_FORMATS
            ]
            x = np.random.default_rng(1).standard_normal((batch_size, *INPUT_SHAPE), np.float32)
            actual, *references = (run(x) for run in passes)
            error = max(np.linalg.norm(actual - expected) / np.linalg.norm(expected) for expected in references)
            # TF32 moves enough values across a ReLU's kink to change the gradient of a deep net by tens of percent.
            assert error < (0.5 if tf32 and with_backward else 0.03), f"the results differ by {error:.3g}"
            caffelab_time, *times = time_functions(passes, x.shape, **TIMING)
            work = f"{name}: forward{' and backward' * with_backward}, batch {batch_size}{', TF32' * tf32}"
            print_row(work, caffelab_time, min(times[:2]), min(times[2:]))
    caffe.set_tf32(False)


def compare_training():
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    times = training.time_step(lambda: training.build_densenet(100), LARGE_BATCH_SIZE, steps=8, rounds=3, device="cuda")
    print_row(f"DenseNet-BC-100: a training step, batch {LARGE_BATCH_SIZE}", *times)


def time_large_batch(**timing):
    net = caffe.zoo.load("densenet121")
    passes = [make_caffelab_pass(net, LARGE_BATCH_SIZE, with_backward) for with_backward in (False, True)]
    return time_functions(passes, (LARGE_BATCH_SIZE, *INPUT_SHAPE), **timing)


def compare_with_cpu():
    """The thread count is fixed at import, so the CPU path runs in a child process."""
    code = "from benchmarks.gpu import time_large_batch; print(*time_large_batch(rounds=1))"
    output = subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"NUMBA_NUM_THREADS": "2"})
    for work, *times in zip(
        ("forward", "forward and backward"), time_large_batch(**TIMING), map(float, output.split())
    ):
        print_row(f"DenseNet-121: {work}, batch {LARGE_BATCH_SIZE}, against caffelab on two cores", *times)


def main():
    parts = {"float32": lambda: compare_passes(False), "tf32": lambda: compare_passes(True)}
    parts |= {"training": compare_training, "cpu": compare_with_cpu}
    caffe.set_mode_gpu()
    torch.backends.cudnn.benchmark = True
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, cuDNN {torch.backends.cudnn.version()}\n")
    print("| Work | caffelab, ms | Eager PyTorch, ms | Ratio | With CUDA graphs, ms | Ratio |\n" + "|---" * 6 + "|")
    for name in sys.argv[1:] or parts:
        parts[name]()


if __name__ == "__main__":
    main()
