"""PyTorch's code inside a GPU net. On the fake CuPy, its tensors are host tensors that share the arrays' memory."""

from typing import ClassVar

import numpy as np
import pytest
import torch
from torch import nn

import caffelab as caffe
from caffelab.backends.device import get_gpu
from caffelab.interop.pytorch import opaque_function
from tests.support.nets import assert_close

X = np.random.default_rng(0).standard_normal((64, 4)).astype(np.float32)


class ScaledLinear(nn.Linear):
    def forward(self, x):
        return super().forward(x) * torch.arange(4)


class HostOnly(nn.Module):
    """It fails on its first call in a GPU net, as a conversion of a CUDA tensor to NumPy would."""

    pending_errors: ClassVar[list] = []

    def forward(self, x):
        if self.pending_errors:
            raise self.pending_errors.pop()
        return x * x


@pytest.fixture(autouse=True)
def assume_cuda_build(cupy, monkeypatch):
    monkeypatch.setattr(opaque_function, "has_cuda", lambda: True)


def run_passes(net):
    (source,), (output,) = net.inputs, net.outputs
    y = net.forward(**{source: X})[output]
    return y, net.backward(**{output: np.cos(y)})[source]


def import_between_linear_layers(middle):
    module = nn.Sequential(nn.Linear(4, 4), middle, nn.Linear(4, 4)).eval()
    return [caffe.load_model(module, X, opaque=["1"], device=device) for device in ("cpu", "gpu")]


def count_transferred_bytes(net):
    run_passes(net)
    before = get_gpu(0).transferred_bytes
    run_passes(net)
    return get_gpu(0).transferred_bytes - before


def test_an_opaque_layer_copies_nothing_to_the_host():
    on_cpu, on_gpu = import_between_linear_layers(ScaledLinear(4, 4))
    assert_close(run_passes(on_gpu), run_passes(on_cpu))
    for actual, expected in zip(on_gpu.params["1"], on_cpu.params["1"], strict=True):
        assert_close(actual.diff, expected.diff)
    assert count_transferred_bytes(on_gpu) == 4 * X.nbytes  # the input, the output, and their diffs


def test_without_a_cuda_build_it_runs_on_host_copies(monkeypatch):
    monkeypatch.setattr(opaque_function, "has_cuda", lambda: False)
    on_cpu, on_gpu = import_between_linear_layers(ScaledLinear(4, 4))
    assert_close(run_passes(on_gpu), run_passes(on_cpu))
    assert count_transferred_bytes(on_gpu) > 4 * X.nbytes


def test_code_that_fails_on_the_gpu_runs_on_the_host_after_one_warning():
    on_cpu, on_gpu = import_between_linear_layers(HostOnly())
    HostOnly.pending_errors.append(TypeError("can't convert a CUDA tensor to NumPy"))
    with pytest.warns(caffe.CaffeLabWarning, match="'1' runs on the CPU.*CUDA tensor") as warnings:
        results = [run_passes(on_gpu) for _ in range(2)]
    assert len(warnings) == 1
    assert count_transferred_bytes(on_gpu) > 4 * X.nbytes
    assert_close(results, [run_passes(on_cpu)] * 2)
