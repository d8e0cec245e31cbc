"""Single layers against PyTorch, at the sizes of published nets: python -m benchmarks.layers [NAME ...]

A layer is called as the engine calls it, on channels-last maps. PyTorch gets the same arrays.
Unset OPENBLAS_CORETYPE and OPENBLAS_L2_SIZE first.
"""

import sys
import time
from statistics import median

import numpy as np
import torch
from torch.nn import functional as f

import caffelab as caffe
from caffelab.runtime import layer_calls

ROUNDS = 7
PAUSE = 0.1  # for the other implementation's threads to stop spinning
rng = np.random.default_rng(0)


def make_channels_last(batch, channels, *size):
    return np.moveaxis(rng.standard_normal((batch, *size, channels), np.float32), -1, 1)


def run_pytorch_lstm(x, cont, weights, bias, hidden_weights):
    order = np.arange(len(bias)).reshape(4, -1)[[0, 1, 3, 2]].ravel()
    zeros = [x.new_zeros(1, x.shape[1], hidden_weights.shape[1])] * 2
    params = [weights[order], hidden_weights[order], bias[order], 0 * bias]
    return torch.lstm(x, zeros, params, True, 1, 0.0, torch.is_grad_enabled(), False, False)[0]


def iterate_cases():
    """Yield a layer type, its settings, its bottoms, and the same function in PyTorch."""
    cont = np.ones((50, 16), np.float32)
    cont[0] = 0
    mask = (
        f.max_pool2d(torch.from_numpy(make_channels_last(1, 64, 360, 480)), 2, return_indices=True)[1].float().numpy()
    )
    words, labels = (rng.integers(n, size=size).astype("f4") for n, size in ((9000, (50, 64)), (21, (1, 250, 250))))
    yield (
        "Interp",
        "interp_param { zoom_factor: 8 }",
        [make_channels_last(1, 150, 60, 60)],
        lambda x: f.interpolate(x, 473, mode="bilinear", align_corners=True),
    )
    yield (
        "Upsample",
        "upsample_param { scale: 2 }",
        [make_channels_last(1, 256, 52, 52)],
        lambda x: f.interpolate(x, scale_factor=2),
    )
    yield "Upsample", "", [make_channels_last(1, 64, 180, 240), mask], lambda x, mask: f.max_unpool2d(x, mask.long(), 2)
    yield "PReLU", "", [make_channels_last(1, 64, 112, 112)], f.prelu
    yield (
        "Normalize",
        "norm_param { across_spatial: false }",
        [make_channels_last(1, 512, 38, 38)],
        lambda x, a: f.normalize(x) * a,
    )
    yield (
        "ShuffleChannel",
        "shuffle_channel_param { group: 3 }",
        [make_channels_last(8, 240, 28, 28)],
        lambda x: f.channel_shuffle(x, 3),
    )
    yield (
        "Axpy",
        "",
        [make_channels_last(1, 256, 1, 1), make_channels_last(1, 256, 56, 56), make_channels_last(1, 256, 56, 56)],
        lambda a, x, y: y.addcmul(a, x),
    )
    yield "ArgMax", "argmax_param { axis: 1 }", [make_channels_last(1, 21, 500, 500)], lambda x: x.argmax(1, True)
    yield (
        "SoftmaxWithLoss",
        "",
        [make_channels_last(1, 21, 250, 250), labels],
        lambda x, t: f.cross_entropy(x, t.long()),
    )
    yield (
        "Embed",
        "embed_param { num_output: 512 input_dim: 9000 }",
        [words],
        lambda x, w, b: f.embedding(x.long(), w) + b,
    )
    yield (
        "LSTM",
        "recurrent_param { num_output: 256 }",
        [make_channels_last(50, 16, 256).copy(), cont],
        run_pytorch_lstm,
    )


def time_call(function):
    """Return the milliseconds of one call of `function`, after a warm-up call."""
    time.sleep(PAUSE)
    function()
    start = time.perf_counter()
    function()
    return 1e3 * (time.perf_counter() - start)


def make_function_pairs(layer_type, settings, bottoms, reference):
    """Return (caffelab, PyTorch) functions for forward, and for forward with backward if there is a gradient."""
    names = [f"x{index}" for index in range(len(bottoms))]
    text = "".join(f'input: "{name}" input_shape {{ dim: {list(x.shape)} }} ' for name, x in zip(names, bottoms))
    net = caffe.Net.from_text(f'{text} layer {{ name: "it" type: "{layer_type}" bottom: {names} top: "y" {settings} }}')
    node, shapes = net.graph.get_node("it"), [net.blobs["y"].shape]
    params = [rng.standard_normal(parameter.shape, np.float32) / 20 for parameter in node.parameters]
    needs_gradient = node.propagate_down + [True] * len(params)
    tensors = [torch.tensor(x, requires_grad=flag) for x, flag in zip(bottoms + params, needs_gradient)]

    def forward():
        return layer_calls.run_forward(node, bottoms, params, shapes, net.dtype)

    def forward_backward():
        run = forward()
        layer_calls.run_backward(node, [*bottoms, *params, *run.tops, top_diff], run.memo, needs_gradient, net.dtype)

    @torch.no_grad()
    def pytorch_forward():
        return reference(*tensors)

    def pytorch_forward_backward():
        torch.autograd.grad(reference(*tensors), [x for x in tensors if x.requires_grad], torch.from_numpy(top_diff))

    top_diff = np.ones_like(top := forward().tops[0])
    assert np.allclose(top, pytorch_forward(), atol=1e-3), f"{layer_type}: the results differ"
    return [(forward, pytorch_forward), (forward_backward, pytorch_forward_backward)][: 1 + any(needs_gradient)]


def main():
    print(f"{'ms: caffelab, PyTorch, ratio':36}{'forward':>24}{'with backward':>24}")
    for layer_type, settings, bottoms, reference in iterate_cases():
        if layer_type in (sys.argv[1:] or [layer_type]):
            line = f"{layer_type:18}{'×'.join(map(str, bottoms[0].shape)):18}"
            for pair in make_function_pairs(layer_type, settings, bottoms, reference):
                caffelab_time, pytorch_time = map(
                    median, zip(*([time_call(run) for run in pair] for _ in range(ROUNDS)))
                )
                line += f"{caffelab_time:9.1f}{pytorch_time:8.1f}{caffelab_time / pytorch_time:7.2f}"
            print(line, flush=True)


if __name__ == "__main__":
    main()
