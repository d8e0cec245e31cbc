"""The peak memory of forward and backward. Each function needs a new process, and counts from after its imports."""

import psutil

import caffelab as caffe

from .architectures import create_batch, create_module, make_caffelab_passes, make_pytorch_pass
from .timing import get_peak_memory

_PASS_COUNT = 2  # The second shows whether a pass retains the memory of the one before it.


def save_net(name, batch_size, path):
    """Import the model and save it, so that the process that measures it need not import PyTorch."""
    return caffe.load_model(create_module(name), create_batch(name, batch_size)).save_model(path)


def measure_caffelab(name, batch_size, prototxt, weights):
    baseline = psutil.Process().memory_info().rss
    _, run_both = make_caffelab_passes(caffe.Net(prototxt, weights=weights))
    for _ in range(_PASS_COUNT):
        run_both(create_batch(name, batch_size))
    return get_peak_memory() - baseline


def measure_pytorch(name, batch_size):
    """Hooks retain the output of each innermost module, and its gradient."""
    import timm  # noqa: F401
    import torch

    from . import peer

    baseline, module = psutil.Process().memory_info().rss, create_module(name)
    activations = peer.retain_activations(module)
    for _ in range(_PASS_COUNT):
        activations.clear()
        make_pytorch_pass(module, torch.contiguous_format)(create_batch(name, batch_size))
    return get_peak_memory() - baseline
