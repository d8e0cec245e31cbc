"""The time that compare_models takes for two open ResNet-50s. The target is 2 s on two idle cores.

python -m benchmarks.comparing
"""

import copy
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
import torchvision

import caffelab as caffe

TARGET_SECONDS = 2
SHAPE = (1, 3, 224, 224)


def create_candidates(model, net):
    """Yield a description, a net, and the layer at which it must first diverge."""
    yield "an equal copy", copy.copy(net), None
    with tempfile.TemporaryDirectory() as directory:
        torch.onnx.export(model, (torch.zeros(SHAPE),), path := Path(directory) / "model.onnx", verbose=False)
        yield "its ONNX export", caffe.load_model(path), None
    faulty = copy.copy(net)
    faulty.edit("layer3.2.bn2", eps=1e-3)
    yield "one wrong epsilon", faulty, "layer3.2.bn2"
    tuned, random = copy.copy(net), np.random.default_rng(0)
    for blobs in tuned.params.values():
        blobs[0].data[...] *= random.normal(1, 0.05, blobs[0].shape)
    yield "every weight changed", tuned, "conv1"


def main():
    torch.manual_seed(0)
    model = torchvision.models.resnet50().eval()
    net = caffe.load_model(model, SHAPE)
    caffe.compare_models(net, net)  # The first pass of a process loads the kernels.
    for description, candidate, expected in create_candidates(model, net):
        start, cpu_start = time.perf_counter(), time.process_time()
        report = caffe.compare_models(net, candidate)
        seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
        assert report.first_divergence == expected, report
        verdict = "meets" if seconds <= TARGET_SECONDS else "misses"
        print(f"{description:22} {seconds:5.2f} s ({cpu_seconds:.2f} s of CPU time): {verdict} {TARGET_SECONDS} s")


if __name__ == "__main__":
    main()
