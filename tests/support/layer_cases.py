"""A table of BVLC's layers with settings, bottoms, and the same function in PyTorch."""

from typing import Any, NamedTuple

import numpy as np

import caffelab as caffe
from tests.support.nets import define_inputs, define_layer, randomize_net

MAPS = (2, 4, 5, 6)
_random = np.random.default_rng(5)


class Case(NamedTuple):
    layer_type: str
    settings: str
    bottoms: list  # each a shape, for random values, or the values
    reference: Any = None  # gets torch.nn.functional, the bottoms and the parameters, and gives the tops
    tops: str = "y"

    def build_net(self, seed=1, **options):
        bottoms = {f"x{index}": x for index, x in enumerate(self.bottoms)}
        shapes = {name: x if isinstance(x, tuple) else np.shape(x) for name, x in bottoms.items()}
        text = define_inputs(**shapes) + define_layer(
            "it", self.layer_type, " ".join(bottoms), self.tops, self.settings
        )
        net = randomize_net(caffe.Net.from_text(text, **options), seed)
        for name, x in bottoms.items():
            if not isinstance(x, tuple):
                net.blobs[name].data[...] = x
        for blob in net.params["it"][3:] if self.layer_type == "BN" else ():
            blob.data[...] = abs(blob.data) + 0.5
        return net

    def __str__(self):
        return self.layer_type


def format_convolution_param(extra):
    return f"convolution_param {{ num_output: 6 {extra} }}"


def format_dims(*sizes):
    return "{ " + " ".join(f"dim: {size}" for size in sizes) + " }"


def compute_batch_norm(f, x, mean, variance, factor):
    return f.batch_norm(x, (mean / factor).detach(), (variance / factor).detach())


def compute_lstm_step(z, cell):
    i, f, o, g = z.chunk(4, -1)
    cell = f.sigmoid() * cell + i.sigmoid() * g.tanh()
    return cell, o.sigmoid() * cell.tanh()


def compute_lstm(f, x, cont, weights, bias, hidden_weights, h=None, c=None, static=0):
    """Through PyTorch's own cell, whose gates are in the order i, f, g, o."""
    size = hidden_weights.shape[1]
    order = [*range(2 * size), *range(3 * size, 4 * size), *range(2 * size, 3 * size)]
    h, c = (x.new_zeros(x.shape[1], size) if state is None else state[0] for state in (h, c))
    outputs = []
    for step, continuation in zip(f.linear(x.flatten(2), weights, bias) + static, cont[..., None]):
        eye = f.torch.eye(4 * size, dtype=x.dtype)
        h, c = f.torch.lstm_cell(step, (h * continuation, c * continuation), eye[order], hidden_weights[order])
        outputs.append(h)
    return f.torch.stack(outputs), h[None], c[None]


def compute_rnn(f, x, cont, h, weights, bias, hidden_weights, output_weights, output_bias):
    outputs = []
    for step, continuation in zip(x, cont[..., None]):
        h = (f.linear(step, weights, bias) + f.linear(h * continuation, hidden_weights)).tanh()
        outputs.append(f.linear(h, output_weights, output_bias).tanh())
    return f.torch.cat(outputs), h


def compute_contrastive_loss(f, a, b, similar, legacy):
    squared = ((a - b) ** 2).sum(1)
    dissimilar_loss = (9 - squared).relu() if legacy else (3 - squared.sqrt()).relu() ** 2
    return squared.where(similar == 1, dissimilar_loss).mean() / 2


def compute_pyramid(f, x, pool):
    levels = [pool(x, (5, 6)), pool(x, (3, 3), padding=(1, 0), ceil_mode=True)]
    return f.torch.cat([level.flatten(1) for level in levels], 1)


LABELS = np.array([2, 0, 3])
LABEL_MAPS = _random.integers(0, 4, (2, 5, 6))
CONT = np.array([[0, 1], [1, 1], [0, 1], [1, 1]])
RECURRENT_PARAM = "recurrent_param { num_output: 3 }"
EXPOSED_RECURRENT_PARAM = "recurrent_param { num_output: 3 expose_hidden: true }"

BVLC = [
    Case("Convolution", format_convolution_param("kernel_size: 1"), [MAPS], lambda f, *a: f.conv2d(*a)),
    Case(
        "Convolution",
        format_convolution_param("kernel_size: 3 stride: 2 pad: 1 group: 2"),
        [MAPS],
        lambda f, *a: f.conv2d(*a, 2, 1, 1, 2),
    ),
    Case(
        "Convolution",
        format_convolution_param("kernel_h: 2 kernel_w: 3 dilation: 2"),
        [MAPS],
        lambda f, *a: f.conv2d(*a, dilation=2),
    ),
    Case(
        "Convolution",
        format_convolution_param("kernel_size: 2 pad: [0, 1, 1]"),
        [(1, 2, 3, 4, 3)],
        lambda f, *a: f.conv3d(*a, padding=(0, 1, 1)),
    ),
    Case(
        "Convolution",
        format_convolution_param("kernel_size: 3 bias_term: false"),
        [(2, 3, 7)],
        lambda f, *a: f.conv1d(*a),
    ),
    Case(
        "Deconvolution",
        format_convolution_param("kernel_size: 3 stride: 2 pad: 1 group: 2"),
        [MAPS],
        lambda f, *a: f.conv_transpose2d(*a, 2, 1, 0, 2),
    ),
    Case(
        "Im2col",
        format_convolution_param("kernel_size: 2 pad: 1"),
        [MAPS],
        lambda f, x: f.unfold(x, 2, padding=1).reshape(2, 16, 6, 7),
    ),
    Case(
        "Pooling",
        "pooling_param { kernel_size: 3 stride: 2 }",
        [MAPS],
        lambda f, x: f.max_pool2d(x, 3, 2, ceil_mode=True),
    ),
    Case(
        "Pooling",
        "pooling_param { kernel_size: 3 stride: 2 ceil_mode: false }",
        [MAPS],
        lambda f, x: f.max_pool2d(x, 3, 2),
    ),
    Case(
        "Pooling",
        "pooling_param { pool: AVE kernel_size: 3 stride: 2 pad: 1 }",
        [MAPS],
        lambda f, x: f.avg_pool2d(x, 3, 2, 1, True),
    ),
    Case(
        "Pooling", "pooling_param { pool: AVE global_pooling: true }", [MAPS], lambda f, x: f.adaptive_avg_pool2d(x, 1)
    ),
    Case("BatchNorm", "", [MAPS], compute_batch_norm),
    Case("BatchNorm", "phase: TRAIN", [MAPS], lambda f, x, *_: f.batch_norm(x, None, None, training=True)),
    Case(
        "BatchNorm",
        "phase: TRAIN batch_norm_param { scale_bias: true }",
        [MAPS],
        lambda f, x, *p: f.batch_norm(x, None, None, *p[3:], True),
    ),
    Case(
        "Scale", "scale_param { bias_term: true }", [MAPS], lambda f, x, a, b: x * a[:, None, None] + b[:, None, None]
    ),
    Case("Scale", "scale_param { axis: 0 }", [MAPS, (2, 4)], lambda f, x, a: x * a[..., None, None]),
    Case("ReLU", "", [MAPS], lambda f, x: f.relu(x)),
    Case("ReLU", "relu_param { negative_slope: 0.25 }", [MAPS], lambda f, x: f.leaky_relu(x, 0.25)),
    Case("Sigmoid", "", [MAPS], lambda f, x: x.sigmoid()),
    Case("AbsVal", "", [MAPS], lambda f, x: x.abs()),
    Case("ELU", "elu_param { alpha: 2 }", [MAPS], lambda f, x: f.elu(x, 2)),
    Case("Swish", "swish_param { beta: 2 }", [MAPS], lambda f, x: f.silu(2 * x) / 2),
    Case("MVN", "", [MAPS], lambda f, x: f.instance_norm(x, eps=1e-18)),
    Case("TanH", "", [(3,)], lambda f, x: x.tanh()),
    Case("Power", "power_param { power: 2 scale: 3 shift: 1 }", [(3, 2)], lambda f, x: (3 * x + 1) ** 2),
    Case("Log", "log_param { base: 2 shift: 9 }", [(3, 2)], lambda f, x: (x + 9).log2()),
    Case("Eltwise", "eltwise_param { coeff: [2, -1] }", [MAPS, MAPS], lambda f, a, b: 2 * a - b),
    Case("Eltwise", "eltwise_param { operation: PROD }", [(2, 3)] * 3, lambda f, a, b, c: a * b * c),
    Case("Eltwise", "eltwise_param { operation: MAX }", [(4, 3)] * 3, lambda f, a, b, c: a.maximum(b).maximum(c)),
    Case("Concat", "", [MAPS, (2, 1, 5, 6)], lambda f, *a: f.torch.cat(a, 1)),
    Case("Concat", "concat_param { axis: -1 }", [(2, 3), (2, 1)], lambda f, *a: f.torch.cat(a, 1)),
    Case("Flatten", "", [MAPS], lambda f, x: x.flatten(1)),
    Case("InnerProduct", "inner_product_param { num_output: 3 }", [MAPS], lambda f, x, *p: f.linear(x.flatten(1), *p)),
    Case(
        "InnerProduct",
        "inner_product_param { num_output: 3 axis: 3 transpose: true }",
        [MAPS],
        lambda f, x, w, b: x @ w + b,
    ),
    Case("Softmax", "", [MAPS], lambda f, x: x.softmax(1)),
    Case(
        "LRN", "lrn_param { local_size: 3 alpha: 0.5 k: 2 }", [MAPS], lambda f, x: f.local_response_norm(x, 3, 0.5, k=2)
    ),
    Case(
        "LRN",
        "lrn_param { local_size: 3 norm_region: WITHIN_CHANNEL }",
        [MAPS],
        lambda f, x: x / (1 + f.avg_pool2d(x * x, 3, 1, 1)) ** 0.75,
    ),
    Case("Dropout", "", [MAPS], lambda f, x: x * 1),
    Case("Slice", "slice_param { slice_point: 1 }", [MAPS], lambda f, x: (x[:, :1], x[:, 1:]), "y z"),
    Case("Split", "", [MAPS], lambda f, x: (x * 1, x * 1), "y z"),
    Case(
        "Convolution",
        format_convolution_param("kernel_size: 2"),
        [MAPS] * 2,
        lambda f, a, b, *p: (f.conv2d(a, *p), f.conv2d(b, *p)),
        "y z",
    ),
    Case(
        "Pooling",
        "pooling_param { kernel_size: 2 }",
        [MAPS],
        lambda f, x: f.max_pool2d(x, 2, 1, return_indices=True),
        "y z",
    ),
    Case(
        "Pooling",
        "pooling_param { pool: STOCHASTIC kernel_size: 2 }",
        [_random.random(MAPS)],
        lambda f, x: f.avg_pool2d(x * x, 2, 1) / f.avg_pool2d(x, 2, 1),
    ),
    Case("Pooling", "phase: TRAIN pooling_param { pool: STOCHASTIC kernel_size: 2 }", [_random.random(MAPS)]),
    Case("Dropout", "phase: TRAIN", [MAPS]),
    Case("AllPass", "", [MAPS], lambda f, x: x * 1),
    Case("Exp", "exp_param { base: 2 scale: 0.5 shift: 1 }", [MAPS], lambda f, x: 2 ** (1 + x / 2)),
    Case("Exp", "", [()], lambda f, x: x.exp()),
    Case("BNLL", "", [MAPS], lambda f, x: f.softplus(x)),
    Case("BNLL", "", [np.array([-300, 0, 300])], lambda f, x: f.softplus(x)),
    Case("Clip", "clip_param { min: -1 max: 0.5 }", [MAPS], lambda f, x: x.clamp(-1, 0.5)),
    Case("Threshold", "threshold_param { threshold: 0.5 }", [MAPS], lambda f, x: x > 0.5),
    Case("PReLU", "", [MAPS], lambda f, x, a: f.prelu(x, a)),
    Case("PReLU", "prelu_param { channel_shared: true }", [(3, 2)], lambda f, x, a: f.prelu(x, a)),
    Case("Bias", "", [MAPS], lambda f, x, b: x + b[:, None, None]),
    Case("Bias", "bias_param { axis: 0 }", [MAPS, (2, 4)], lambda f, x, b: x + b[..., None, None]),
    Case("Reshape", f"reshape_param {{ shape {format_dims(0, -1, 3)} }}", [MAPS], lambda f, x: x.reshape(2, -1, 3)),
    Case(
        "Reshape",
        f"reshape_param {{ shape {format_dims(2, 2)} axis: 1 num_axes: 1 }}",
        [MAPS],
        lambda f, x: x.unflatten(1, (2, 2)),
    ),
    Case("Reshape", f"reshape_param {{ shape {format_dims(1)} axis: -1 }}", [MAPS], lambda f, x: x[..., None]),
    Case("Tile", "tile_param { axis: -2 tiles: 3 }", [MAPS], lambda f, x: x.tile(3, 1)),
    Case("Crop", "crop_param { offset: [1, 2] }", [MAPS, (1, 1, 3, 4)], lambda f, x, _: x[..., 1:4, 2:]),
    Case("Crop", "crop_param { axis: -3 offset: 1 }", [MAPS, (2, 2, 3, 4)], lambda f, x, _: x[:, 1:3, 1:4, 1:5]),
    Case("Reduction", "reduction_param { coeff: -2 }", [MAPS], lambda f, x: -2 * x.sum()),
    Case("Reduction", "reduction_param { operation: MEAN axis: 2 }", [MAPS], lambda f, x: x.mean((2, 3))),
    Case("Reduction", "reduction_param { operation: ASUM axis: -1 }", [MAPS], lambda f, x: x.abs().sum(3)),
    Case("Reduction", "reduction_param { operation: SUMSQ axis: 1 }", [(3, 2)], lambda f, x: (x * x).sum(1)),
    Case("ArgMax", "argmax_param { axis: 1 }", [MAPS], lambda f, x: x.argmax(1, True)),
    Case(
        "ArgMax",
        "argmax_param { axis: -1 top_k: 2 out_max_val: true }",
        [_random.random(MAPS)],
        lambda f, x: x.topk(2)[0],
    ),
    Case(
        "ArgMax",
        "argmax_param { top_k: 3 out_max_val: true }",
        [_random.random(MAPS)],
        lambda f, x: f.torch.stack(x.flatten(1).topk(3)[::-1], 1)[..., None],
    ),
    Case("SPP", "spp_param { pyramid_height: 2 }", [MAPS], lambda f, x: compute_pyramid(f, x, f.max_pool2d)),
    Case("SPP", "spp_param { pyramid_height: 2 pool: AVE }", [MAPS], lambda f, x: compute_pyramid(f, x, f.avg_pool2d)),
    Case("SPP", "spp_param { pyramid_height: 1 }", [MAPS], lambda f, x: x.amax((2, 3), True)),
    Case("SPP", "spp_param { pyramid_height: 2 pool: STOCHASTIC }", [_random.random(MAPS)]),
    Case("Embed", "embed_param { num_output: 2 input_dim: 5 }", [LABEL_MAPS], lambda f, x, w, b: w[x.long()] + b),
    Case("BatchReindex", "", [(4, 3, 2), np.array([3, 0, 3, 3, 1])], lambda f, x, chosen: x[chosen.long()]),
    Case("Filter", "", [(3, 4, 2), (3,), LABELS[:, None]], lambda f, a, b, _: (a[[0, 2]], b[[0, 2]]), "y z"),
    Case("Parameter", f"parameter_param {{ shape {format_dims(*MAPS)} }}", [], lambda f, values: values * 1),
    Case("Silence", "", [MAPS, (2,)], lambda f, *_: (), ""),
    Case("SoftmaxWithLoss", "", [(3, 4), LABELS], lambda f, x, t: (f.cross_entropy(x, t.long()), x.softmax(1)), "y z"),
    Case(
        "SoftmaxWithLoss",
        "loss_param { ignore_label: 1 normalize: false }",
        [MAPS, LABEL_MAPS],
        lambda f, x, t: f.cross_entropy(x, t.long(), ignore_index=1, reduction="sum") / 2,
    ),
    Case(
        "InfogainLoss",
        "",
        [MAPS, LABEL_MAPS, _random.random((4, 4))],
        lambda f, x, t, h: -(h[t.long()].detach().movedim(3, 1) * x.log_softmax(1)).sum() / 60,
    ),
    Case(
        "MultinomialLogisticLoss", "", [_random.random((3, 4)), LABELS], lambda f, p, t: f.nll_loss(p.log(), t.long())
    ),
    Case("EuclideanLoss", "", [MAPS, (2, 120)], lambda f, a, b: f.mse_loss(a.flatten(1), b, reduction="sum") / 4),
    Case(
        "SigmoidCrossEntropyLoss",
        "",
        [MAPS, _random.random(MAPS)],
        lambda f, x, t: f.binary_cross_entropy_with_logits(x, t.detach(), reduction="sum") / 2,
    ),
    Case(
        "SigmoidCrossEntropyLoss",
        "loss_param { ignore_label: 3 normalization: VALID }",
        [(3,), np.array([1, 3, 0])],
        lambda f, x, t: f.binary_cross_entropy_with_logits(x[::2], t[::2].detach()),
    ),
    Case("HingeLoss", "", [(3, 4), LABELS], lambda f, x, t: (1 + x * (1 - 2 * f.one_hot(t.long()))).relu().sum() / 3),
    Case(
        "HingeLoss",
        "hinge_loss_param { norm: L2 }",
        [(3, 4), LABELS],
        lambda f, x, t: (1 + x * (1 - 2 * f.one_hot(t.long()))).relu().square().sum() / 3,
    ),
    Case(
        "ContrastiveLoss",
        "contrastive_loss_param { margin: 3 }",
        [(6, 3), (6, 3), np.arange(6) % 2],
        lambda f, *a: compute_contrastive_loss(f, *a, False),
    ),
    Case(
        "ContrastiveLoss",
        "contrastive_loss_param { margin: 9 legacy_version: true }",
        [(6, 3), (6, 3), np.arange(6) % 2],
        lambda f, *a: compute_contrastive_loss(f, *a, True),
    ),
    Case(
        "Accuracy",
        "accuracy_param { top_k: 2 ignore_label: 0 }",
        [MAPS, LABEL_MAPS],
        lambda f, x, t: (x.topk(2, 1)[1] == t[:, None]).any(1)[t != 0].double().mean(),
    ),
    Case(
        "LSTMUnit",
        "",
        [(1, 2, 3), (1, 2, 12), CONT[:1]],
        lambda f, c, z, cont: compute_lstm_step(z, c * cont[..., None].detach()),
        "y z",
    ),
    Case(
        "LSTM", RECURRENT_PARAM, [(4, 2, 2, 3), CONT], lambda f, x, cont, *p: compute_lstm(f, x, cont.detach(), *p)[0]
    ),
    Case(
        "LSTM",
        EXPOSED_RECURRENT_PARAM,
        [(4, 2, 5), CONT, (2, 2), (1, 2, 3), (1, 2, 3)],
        lambda f, x, cont, s, h, c, w, b, ws, wh: compute_lstm(f, x, cont.detach(), w, b, wh, h, c, s @ ws.T),
        "y z w",
    ),
    Case(
        "RNN",
        RECURRENT_PARAM,
        [(4, 2, 5), CONT / 2],
        lambda f, x, cont, *p: compute_rnn(f, x, cont.detach(), x.new_zeros(1, 2, 3), *p)[0],
    ),
    Case(
        "RNN",
        EXPOSED_RECURRENT_PARAM,
        [(4, 2, 5), CONT, (1, 2, 3)],
        lambda f, x, cont, *a: compute_rnn(f, x, cont.detach(), *a),
        "y z",
    ),
]


def run_forward_backward(net):
    """Return the net after forward and backward, its top diffs, and the blobs that have gradients."""
    tops = net.forward()
    seeds = {name: np.random.default_rng(2).standard_normal(tops[name].shape) for name in sorted(tops)}
    net.backward(**seeds)
    return net, seeds, [net.blobs[name] for name in net.inputs] + list(net.layer_dict["it"].blobs)
