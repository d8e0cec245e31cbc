"""Attribution, reading every blob, stepping and editing, on an imported model."""

import time
from functools import partial
from statistics import median

import torch

import caffelab as caffe

from . import peer
from .architectures import copy_to_memory_formats, create_batch, create_module, make_caffelab_passes
from .timing import check_and_time, time_functions

_TARGET_CLASS, _PATH_STEPS, _LATENCY_TARGET = 285, 8, 100
# The module that returns each model's last feature maps or, for a transformer, the tokens that its last block mixes.
_FEATURE_MODULES = {"resnet50": "layer4", "vit_tiny_patch16_224": "blocks.11.norm1"}


def _compute_grad_cam(feature_name, module, x):
    """Autograd starts at the feature maps, which is PyTorch's fastest way."""
    outputs = []

    def record_output(_module, _inputs, output):
        outputs.append(output.requires_grad_())
        return output.clone()  # The next operation may be in place.

    with module.get_submodule(feature_name).register_forward_hook(record_output):
        (gradient,) = torch.autograd.grad(module(x)[0, _TARGET_CLASS], outputs)
    position_axes, channel_axis = ((2, 3), 1) if gradient.ndim == 4 else (1, 2)
    return (gradient.mean(position_axes, keepdim=True) * outputs[0]).sum(channel_axis).relu()


def _compute_integrated_gradients(module, x):
    path = ((torch.arange(_PATH_STEPS)[:, None, None, None] + 0.5) / _PATH_STEPS * x).requires_grad_()
    return (torch.autograd.grad(module(path)[:, _TARGET_CLASS].sum(), path)[0].mean(0) * x[0]).numpy()


def _measure_median(calls):
    durations = []
    for call in calls:
        start = time.perf_counter()
        call()
        durations.append(time.perf_counter() - start)
    return 1000 * median(durations)


def time_interfaces(name, rounds):
    """Return rows of a workload, caffelab's milliseconds, PyTorch's or None, and the target ratio or milliseconds."""
    module, x = create_module(name), create_batch(name, 1)
    net = caffe.load_model(module, x)
    run_forward, _ = make_caffelab_passes(net)
    copies = list(copy_to_memory_formats(module.requires_grad_(False), x.ndim))

    def make_functions(caffelab_function, pytorch_function):
        def run_caffelab(x):
            net.blobs[net.inputs[0]].data = x
            return caffelab_function(net, target=_TARGET_CLASS)

        def run_pytorch(module, memory_format, x):
            return pytorch_function(module, torch.from_numpy(x).contiguous(memory_format=memory_format))

        return [run_caffelab, *(partial(run_pytorch, *pair) for pair in copies)]

    def time_against_best(functions):
        caffelab_time, *pytorch_times = time_functions(functions, x.shape, rounds)
        return caffelab_time, min(pytorch_times)

    def read_blobs(x):
        run_forward(x)
        for blob in net.blobs.values():
            blob.data.item(0)

    grad_cam = make_functions(caffe.grad_cam, partial(_compute_grad_cam, _FEATURE_MODULES.get(name, "features")))
    integrate = make_functions(partial(caffe.integrated_gradients, steps=_PATH_STEPS), _compute_integrated_gradients)
    rows = [
        ("Grad-CAM", *time_against_best(grad_cam), 1),
        (f"integrated gradients, {_PATH_STEPS} steps", *check_and_time(integrate, x, rounds), 2),
    ]
    for copy, _ in copies:
        peer.retain_activations(copy)
    reading = [read_blobs, *make_functions(None, torch.nn.Module.__call__)[1:]]
    rows.append(("forward, then read every blob", *time_against_best(reading), 1))
    stepper, positions = caffe.Stepper(net), range(2 * len(net.layers) + 1)
    step_time = _measure_median(partial(stepper.go_to, position) for position in positions)
    stepper.go_to(len(net.layers))
    layer = next(node.name for node in net.graph.nodes if node.type == "Convolution")
    edit_time = _measure_median(partial(net.edit, layer, bias_term=bool(index % 2)) for index in range(6))
    return [*rows, ("a step", step_time, None, _LATENCY_TARGET), ("an edit", edit_time, None, _LATENCY_TARGET)]
