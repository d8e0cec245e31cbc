"""The table of layer_cases.py, for what forks add."""

from itertools import product
from math import ceil, floor

import numpy as np

from tests.support.layer_cases import (
    BVLC,
    CONT,
    LABEL_MAPS,
    MAPS,
    Case,
    compute_lstm,
    format_convolution_param,
    format_dims,
)
from tests.support.math_cases import MATH_CASES
from tests.support.spatial_cases import SPATIAL

_random = np.random.default_rng(6)


def pool_regions(f, x, regions, edges, reduce_bin):
    """Pool each bin of a 2×2 grid."""
    bins = []
    for (image, left, top, right, bottom), i, j in product(regions.tolist(), range(2), range(2)):
        rows, columns = (slice(*(max(edge, 0) for edge in edges(*e))) for e in ((top, bottom, i), (left, right, j)))
        window = x[int(image), :, rows, columns].flatten(1)
        bins.append(reduce_bin(window if window.numel() else x.new_zeros(len(window), 1), 2 * i + j))
    return f.torch.stack(bins).reshape(len(regions), 2, 2, -1).permute(0, 3, 1, 2)


def round_half_away(x):
    return np.sign(x) * floor(abs(x) + 0.5)


def compute_roi_edges(low, high, index):
    first = int(round_half_away(low / 2))
    size = max(round_half_away(high / 2) - first + 1, 1) / 2
    return first + floor(index * size), first + ceil((index + 1) * size)


def compute_psroi_edges(low, high, index):
    first = round_half_away(low) / 2
    size = max((round_half_away(high) + 1) / 2 - first, 0.1) / 2
    return floor(first + index * size), ceil(first + (index + 1) * size)


def compute_reorg(f, x, reverse):
    """Position by position, as the fork pairs them."""
    view, y = x.reshape(2, 2, 8, 12), x.new_zeros((2, 2, 8, 12) if reverse else x.shape)
    for c, h, w in np.ndindex(x.shape[1:]):
        paired = (slice(None), c % 2, 2 * h + c // 2 // 2, 2 * w + c // 2 % 2)
        if reverse:
            y[paired] = x[:, c, h, w]
        else:
            y[:, c, h, w] = view[paired]
    return y if reverse else y.reshape(2, 32, 2, 3)


def create_resize_reference(size, crop=slice(None)):
    return lambda f, x: f.interpolate(x[..., crop, crop], size, mode="bilinear", align_corners=True)


# Small, large, reversed, partly outside, wholly outside, and with halves to round.
REGIONS = np.array([[0, 1, 1, 3, 5], [1, 0, 0, 11, 9], [1, 8, 6, 2, 2], [0, -5, 4.5, 6.5, 20], [1, 30, 2, 40, 8]])
MASK = np.array([_random.permutation(108)[:30] for _ in range(8)]).reshape(MAPS)

FORKS = [
    Case("Permute", "permute_param { order: [0, 2, 3, 1] }", [MAPS], lambda f, x: x.permute(0, 2, 3, 1)),
    Case("Permute", "permute_param { order: 2 }", [(2, 3, 4)], lambda f, x: x.permute(2, 0, 1)),
    Case("Normalize", "", [MAPS], lambda f, x, a: f.normalize(x, dim=(1, 2, 3)) * a),
    Case(
        "Normalize",
        "norm_param { across_spatial: false channel_shared: false eps: 0.25 }",
        [MAPS],
        lambda f, x, a: x / (x.square().sum(1, True) + 0.25).sqrt() * a[:, None, None],
    ),
    Case("PriorBox", "prior_box_param { min_size: 4 }", [MAPS, (2, 3, 10, 12)]),
    Case("DetectionOutput", "detection_output_param { num_classes: 3 }", [(2, 20), (2, 15), (1, 2, 20)]),
    Case(
        "YoloDetectionOutput",
        "yolo_detection_output_param { num_classes: 2 num_box: 1 biases: [1, 2] }",
        [(2, 7, 3, 3)],
    ),
    Case(
        "Yolov3DetectionOutput",
        "yolov3_detection_output_param { num_classes: 2 num_box: 1 biases: [1, 2] mask: [0, 0] anchors_scale: [2, 1] }",
        [(2, 7, 3, 3), (2, 7, 6, 6)],
    ),
    Case(
        "ROIPooling",
        "roi_pooling_param { pooled_h: 2 pooled_w: 2 spatial_scale: 0.5 }",
        [MAPS, REGIONS],
        lambda f, x, r: pool_regions(f, x, r, compute_roi_edges, lambda window, _: window.amax(1)),
    ),
    Case(
        "PSROIPooling",
        "psroi_pooling_param { spatial_scale: 0.5 output_dim: 3 group_size: 2 }",
        [(2, 12, 5, 6), REGIONS],
        lambda f, x, r: pool_regions(
            f, x, r, compute_psroi_edges, lambda window, reduce_bin: window[reduce_bin::4].mean(1)
        ),
    ),
    Case("SmoothL1Loss", "", [MAPS, MAPS], lambda f, a, b: f.smooth_l1_loss(a, b, reduction="sum") / 2),
    Case(
        "SmoothL1Loss",
        "",
        [(3, 2)] * 3,
        lambda f, a, b, w: f.smooth_l1_loss(a * w.detach(), b * w.detach(), reduction="sum") / 3,
    ),
    Case(
        "SmoothL1Loss",
        "smooth_l1_loss_param { sigma: 2 }",
        [MAPS] * 4,
        lambda f, a, b, w, v: (
            (v.detach() * f.smooth_l1_loss((a - b) * w.detach(), 0 * a, reduction="none", beta=0.25)).sum() / 2
        ),
    ),
    Case("Dropout", "dropout_param { dropout_ratio: 0.25 scale_train: false }", [MAPS], lambda f, x: x * 0.75),
    Case(
        "DepthwiseConvolution",
        format_convolution_param("kernel_size: 3 group: 2"),
        [MAPS],
        lambda f, *a: f.conv2d(*a, groups=2),
    ),
    Case(
        "ConvolutionDepthwise",
        format_convolution_param("kernel_size: 3 stride: 2 pad: 1 group: 5"),
        [MAPS],
        lambda f, *a: f.conv2d(*a, 2, 1, 1, 4),
    ),
    Case(
        "Convolution",
        format_convolution_param("kernel_size: 2 hole: 2"),
        [MAPS],
        lambda f, *a: f.conv2d(*a, dilation=2),
    ),
    Case(
        "Convolution",
        format_convolution_param("kernel_size: 2 hole_h: 1 hole_w: 3"),
        [MAPS],
        lambda f, *a: f.conv2d(*a, dilation=(1, 3)),
    ),
    Case("ReLU6", "", [_random.normal(3, 4, MAPS)], lambda f, x: f.relu6(x)),
    Case(
        "ReLU6",
        "relu6_param { negative_slope: 0.5 }",
        [_random.normal(3, 4, MAPS)],
        lambda f, x: f.leaky_relu(x, 0.5).clamp(max=6),
    ),
    Case("ELU", "elu_param { alpha: 1.67326324 lambda: 1.05070099 }", [MAPS], lambda f, x: f.selu(x)),
    Case("ShuffleChannel", "shuffle_channel_param { group: 2 }", [(2, 6, 2, 3)], lambda f, x: f.channel_shuffle(x, 2)),
    Case("Axpy", "", [(2, 4, 1, 1), MAPS, MAPS], lambda f, a, x, y: a * x + y),
    Case("AxpyFast", "", [(2, 4), MAPS, MAPS], lambda f, a, x, y: a[..., None, None] * x + y),
    Case("CropCenter", "crop_center_param { crop_size: [0, 1, 2, 1] }", [MAPS], lambda f, x: x[:, 1:3, 2:3, 1:5]),
    Case("Reorg", "reorg_param { stride: 2 }", [(2, 8, 4, 6)], lambda f, x: compute_reorg(f, x, False)),
    Case("Reorg", "reorg_param { stride: 2 reverse: true }", [(2, 8, 4, 6)], lambda f, x: compute_reorg(f, x, True)),
    Case("Upsample", "upsample_param { scale: 3 }", [MAPS], lambda f, x: f.interpolate(x, scale_factor=3)),
    Case("Upsample", "", [MAPS], lambda f, x: x * 1),
    Case("Upsample", "", [MAPS, MASK], lambda f, x, mask: f.max_unpool2d(x, mask.long(), 2)),
    Case(
        "Upsample",
        "upsample_param { pad_out_h: true }",
        [MAPS, MASK],
        lambda f, x, mask: f.max_unpool2d(x, mask.long(), 2, output_size=(9, 12)),
    ),
    Case(
        "Upsample",
        "upsample_param { upsample_h: 11 upsample_w: 11 scale: 5 }",
        [MAPS, MASK],
        lambda f, x, mask: f.max_unpool2d(x, mask.long(), 2, output_size=(11, 11)),
    ),
    Case("Interp", "interp_param { zoom_factor: 3 height: 1 width: 1 }", [MAPS], create_resize_reference((13, 16))),
    Case("Interp", "interp_param { shrink_factor: 2 }", [MAPS], create_resize_reference((3, 3))),
    Case("Interp", "interp_param { shrink_factor: 2 zoom_factor: 3 }", [MAPS], create_resize_reference((7, 7))),
    Case(
        "Interp",
        "interp_param { height: 1 width: 8 pad_beg: -1 pad_end: -2 }",
        [MAPS],
        create_resize_reference((1, 8), slice(1, -2)),
    ),
    Case("Interp", "interp_param { height: 3 width: 2 }", [(2, 4, 1, 1)], create_resize_reference((3, 2))),
    Case("BN", "bn_param { bn_mode: INFERENCE }", [MAPS], lambda f, x, a, b: x * a + b),
    Case(
        "BN",
        "bn_param { bn_mode: LEARN }",
        [MAPS],
        lambda f, x, a, b: (
            f.batch_norm(x, None, None, training=True, eps=1e-9) * a + b,
            x.mean((0, 2, 3), True),
            x.var((0, 2, 3), False, True),
        ),
        "y z w",
    ),
    Case(
        "BN",
        "bn_param { eps: 0.5 }",
        [MAPS],
        lambda f, x, a, b, *stored: f.batch_norm(x, *(s.detach().ravel() for s in stored), eps=0.5) * a + b,
    ),
    Case(
        "BN",
        "phase: TRAIN bn_param { momentum: 0.5 }",
        [(5, 3)],
        lambda f, x, a, b, *_: f.batch_norm(x, None, None, a.ravel(), b.ravel(), True),
    ),
    Case(
        "BN",
        "phase: TRAIN bn_param { frozen: true }",
        [MAPS],
        lambda f, x, *p: f.batch_norm(x, *(p[i].detach().ravel() for i in (2, 3, 0, 1))),
    ),
    Case(
        "NdConvolution",
        format_convolution_param(
            f"group: 2 kernel_shape {format_dims(2, 3, 3)} stride_shape {format_dims(1, 2, 1)} "
            f"pad_shape {format_dims(0, 1, 1)}"
        ),
        [(2, 4, 3, 5, 4)],
        lambda f, *a: f.conv3d(*a, (1, 2, 1), (0, 1, 1), 1, 2),
    ),
    Case(
        "NdConvolution",
        format_convolution_param(f"kernel_shape {format_dims(3, 1, 2)}"),
        [(2, 2, 3, 5, 4)],
        lambda f, *a: f.conv3d(*a)[:, :, 0],
    ),
    Case(
        "NdPooling",
        f"pooling_param {{ kernel_shape {format_dims(2, 2, 2)} stride_shape {format_dims(2, 2, 2)} "
        f"pad_shape {format_dims(0, 1, 0)} }}",
        [(2, 2, 3, 5, 4)],
        lambda f, x: f.max_pool3d(x, 2, 2, (0, 1, 0), ceil_mode=True),
    ),
    Case(
        "NdPooling",
        f"pooling_param {{ pool: AVE kernel_shape {format_dims(3, 3, 1)} pad_shape {format_dims(1, 1, 0)} }}",
        [(2, 2, 3, 5, 4)],
        lambda f, x: f.avg_pool3d(x, (3, 3, 1), 1, (1, 1, 0)),
    ),
    Case(
        "NdPooling",
        "pooling_param { pool: AVE global_pooling: true }",
        [(2, 2, 3, 5, 4)],
        lambda f, x: x.mean((2, 3, 4), True),
    ),
    Case(
        "Lstm",
        "lstm_param { num_output: 3 batch_size: 2 }",
        [(8, 5), CONT.ravel()],
        lambda f, x, cont, w, wh, b: compute_lstm(f, x.reshape(4, 2, 5), cont.reshape(4, 2).detach(), w, b, wh)[
            0
        ].flatten(0, 1),
    ),
    Case(
        "Lstm",
        "lstm_param { num_output: 3 }",
        [(4, 5)],
        lambda f, x, w, wh, b: compute_lstm(f, x[:, None], x.new_ones(4, 1), w, b, wh)[0][:, 0],
    ),
    Case(
        "SoftmaxWithLoss",
        "loss_param { weight_by_label_freqs: true class_weighting: [1, 0.5, 2, 0] }",
        [MAPS, LABEL_MAPS],
        lambda f, x, t: f.cross_entropy(x, t.long(), x.new_tensor([1, 0.5, 2, 0]), reduction="sum") / 60,
    ),
]

ALL_CASES = BVLC + FORKS + MATH_CASES + SPATIAL
