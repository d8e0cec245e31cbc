"""Public architectures with seeded weights, and their passes in caffelab, PyTorch and ONNX Runtime."""

import numpy as np

import caffelab as caffe

from .timing import check_and_time, time_functions

_SAMPLE_SHAPES = {"inception_v3": (3, 299, 299), "r3d_18": (3, 8, 112, 112)}
_WARM_UP_COUNT = 5  # passes, after which a loop has chosen its arena
_OPTIONS = {
    "inception_v3": {"init_weights": False, "aux_logits": False},
    "lraspp_mobilenet_v3_large": {"weights_backbone": None},
}


def create_batch(name, batch_size):
    shape = (batch_size, *_SAMPLE_SHAPES.get(name, (3, 224, 224)))
    return np.random.default_rng(1).standard_normal(shape, np.float32)


def create_module(name):
    """Return torchvision's or timm's model. Its activations are near 1, since denormal ones would slow any engine."""
    import timm
    import torch
    from torchvision import models

    torch.manual_seed(0)
    module = (
        models.get_model(name, **_OPTIONS.get(name, {})) if name in models.list_models() else timm.create_model(name)
    )
    with torch.no_grad():
        for parameter in module.parameters():
            if not parameter.any():
                parameter.normal_(std=0.02)
        if norms := [child for child in module.modules() if hasattr(child, "running_var")]:
            for norm in norms:
                norm.momentum = 1
            module.train()(torch.from_numpy(create_batch(name, 2)))
            for norm in norms:
                norm.running_var += norm.running_var.mean() / 10
    return module.eval()


def export_onnx(name, batch_size, directory):
    """Return the path of PyTorch's export of the model. A file that `directory` already has is reused."""
    path = directory / (f"{name}.onnx" if batch_size == 1 else f"{name}_batch{batch_size}.onnx")
    if not path.exists():
        import torch

        torch.onnx.export(create_module(name), (torch.from_numpy(create_batch(name, batch_size)),), path, verbose=False)
    return path


def get_output(result):
    return result["out"] if isinstance(result, dict) else result


def make_caffelab_passes(net):
    """Return a function for forward, and one for forward and backward, which returns the input's gradient."""
    (input_name,), (output_name,) = net.inputs, net.outputs
    top_diff = np.ones(net.blobs[output_name].shape, np.float32)

    def run_forward(x):
        return net.forward(**{input_name: x})[output_name]

    def run_both(x):
        run_forward(x)
        return net.backward(**{output_name: top_diff})[input_name]

    return run_forward, run_both


def make_pytorch_pass(module, memory_format):
    """Return a function for forward and backward. As in caffelab, the parameters' gradients accumulate."""
    import torch

    def run_both(x):
        x = torch.from_numpy(x).contiguous(memory_format=memory_format).requires_grad_()
        get_output(module(x)).sum().backward()
        return x.grad.numpy()

    return run_both


def copy_to_memory_formats(module, rank):
    """Yield a copy of `module` and its memory format, for each of PyTorch's two formats for inputs of `rank`."""
    from copy import deepcopy

    import torch

    for memory_format in (torch.contiguous_format, torch.channels_last if rank == 4 else torch.channels_last_3d):
        yield deepcopy(module).to(memory_format=memory_format), memory_format


def time_passes(name, batch_size, directory, rounds):
    """Return caffelab's and its peer's milliseconds for forward, forward with an inner read, and both passes."""
    import onnxruntime

    from caffelab.backends.cpu.thread_pool import THREAD_COUNT

    module, x, options = create_module(name), create_batch(name, batch_size), onnxruntime.SessionOptions()
    run_forward, run_both = make_caffelab_passes(net := caffe.load_model(module, x))
    options.intra_op_num_threads = THREAD_COUNT
    session = onnxruntime.InferenceSession(export_onnx(name, batch_size, directory), options)
    input_name = session.get_inputs()[0].name
    smallest = min(
        (node for node in net.graph.nodes if node.type == "Convolution"),
        key=lambda node: net.blobs[node.tops[0].name].count,
    )

    def run_peer(x):
        session.run(None, {input_name: x})

    def run_and_inspect(x):
        """A read of any inner blob makes the next pass store them all."""
        run_forward(x)
        net.peek(smallest.name)

    forward_times = []
    for run in (run_forward, run_and_inspect):
        for _ in range(_WARM_UP_COUNT):
            run(x)
        forward_times.append(time_functions([run, run_peer], x.shape, rounds))
    session = None
    peers = [make_pytorch_pass(*pair) for pair in copy_to_memory_formats(module, x.ndim)]
    return *forward_times, check_and_time([run_both, *peers], x, rounds)
