"""Cases of the window and indexing layers that Caffe lacks, in the format of `layer_cases`."""

import numpy as np

from tests.support.layer_cases import MAPS, Case, format_convolution_param

_random = np.random.default_rng(7)
VOLUMES = (2, 3, 4, 5, 3)
GRID = _random.uniform(-1.3, 1.3, (2, 3, 4, 2))
COLUMN_INDICES = _random.integers(0, 6, (2, 3, 5, 4))
COORDINATES = np.array([[1, 3], [0, 0], [1, -2]])
BATCH_COORDINATES = np.array([[[3, 1], [0, -1], [3, 1]], [[2, 2], [1, 0], [-4, 4]]])
UNPOOLING_INDICES = _random.random((2, 4, 30)).argsort()[..., :6].reshape(2, 4, 2, 3)


def scatter_rows(f, x, coordinates, updates):
    return x.index_put(tuple(coordinates.long().T), updates)


def assign_slice(f, x, updates):
    y = x.clone()
    y[:, :, 1::2] = updates
    return y


SPATIAL = [
    Case(
        "Convolution",
        format_convolution_param("kernel_size: 3 stride: 2 auto_pad: SAME_UPPER"),
        [MAPS],
        lambda f, x, *p: f.conv2d(f.pad(x, (0, 1, 1, 1)), *p, 2),
    ),
    Case(
        "Deconvolution",
        format_convolution_param("kernel_size: 3 stride: 2 pad: [1, 0] output_pad: 1"),
        [MAPS],
        lambda f, *a: f.conv_transpose2d(*a, 2, (1, 0), 1),
    ),
    Case(
        "Pooling",
        "pooling_param { pool: AVE kernel_size: 3 stride: 2 pad_end: [2, 1] round_mode: FLOOR }",
        [MAPS],
        lambda f, x: f.avg_pool2d(f.pad(x, (0, 1, 0, 2)), 3, 2),
    ),
    Case(
        "DynamicConvolution",
        format_convolution_param("kernel_size: 2 group: 2"),
        [MAPS, (6, 2, 2, 2), (6,)],
        lambda f, *a: f.conv2d(*a, groups=2),
    ),
    Case(
        "DynamicDeconvolution",
        format_convolution_param("kernel_size: 2 stride: 2"),
        [MAPS, (4, 6, 2, 2)],
        lambda f, *a: f.conv_transpose2d(*a, stride=2),
    ),
    Case("Col2im", "col2im_param { size: [3, 4] kernel_size: 2 }", [(2, 8, 6)], lambda f, x: f.fold(x, (3, 4), 2)),
    Case("MaxPool", "", [VOLUMES], lambda f, x: f.max_pool3d(x, 2)),
    Case(
        "MaxPool",
        "max_pool_param { kernel_size: 2 stride: 2 pad: 1 dilation: 2 ceil_mode: true }",
        [MAPS],
        lambda f, x: f.max_pool2d(x, 2, 2, 1, 2, True, True),
        "y z",
    ),
    Case(
        "AveragePool",
        "average_pool_param { kernel_size: 3 stride: 2 pad: 1 count_include_pad: false }",
        [MAPS],
        lambda f, x: f.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
    ),
    Case("AdaptivePool", "", [VOLUMES], lambda f, x: f.adaptive_avg_pool3d(x, 1)),
    Case(
        "AdaptivePool",
        "adaptive_pool_param { pool: MAX size: [3, 4] }",
        [MAPS],
        lambda f, x: f.adaptive_max_pool2d(x, (3, 4), True),
        "y z",
    ),
    Case(
        "MaxUnpool",
        "max_unpool_param { size: [5, 6] }",
        [(2, 4, 2, 3), UNPOOLING_INDICES],
        lambda f, x, indices: f.max_unpool2d(x, indices.long(), 2, output_size=(5, 6)),
    ),
    Case("Pad", "", [MAPS], lambda f, x: f.pad(x, [1] * 4)),
    Case(
        "Pad",
        "pad_param { begin: [2, -1] end: [3, 1] mode: REFLECT }",
        [MAPS],
        lambda f, x: f.pad(x, (-1, 1, 2, 3), "reflect"),
    ),
    Case("Resize", "", [MAPS], lambda f, x: f.interpolate(x, scale_factor=2)),
    Case(
        "Resize",
        "resize_param { size: [7, 4] mode: LINEAR }",
        [MAPS],
        lambda f, x: f.interpolate(x, (7, 4), mode="bilinear"),
    ),
    Case("GridSample", "", [MAPS, GRID], lambda f, *a: f.grid_sample(*a, align_corners=False)),
    Case(
        "GridSample",
        "grid_sample_param { mode: CUBIC padding: REFLECTION align_corners: true }",
        [MAPS, GRID],
        lambda f, *a: f.grid_sample(*a, "bicubic", "reflection", True),
    ),
    Case("DepthToSpace", "", [MAPS], lambda f, x: f.pixel_shuffle(x, 2)),
    Case("SpaceToDepth", "", [(2, 3, 4, 6)], lambda f, x: f.pixel_unshuffle(x, 2)),
    Case(
        "StridedSlice",
        "strided_slice_param { range { start: -1 drop_axis: true } range { axis: -1 stop: 0 step: -2 } }",
        [MAPS],
        lambda f, x: x[:, -1, :, [5, 3, 1]],
    ),
    Case("SliceAssign", "slice_assign_param { range { axis: 2 start: 1 step: 2 } }", [MAPS, (4, 1, 6)], assign_slice),
    Case("Gather", "gather_param { axis: 2 }", [MAPS, COORDINATES], lambda f, x, indices: x[:, :, indices.long()]),
    Case(
        "GatherElements",
        "gather_elements_param { axis: -1 }",
        [MAPS, COLUMN_INDICES],
        lambda f, x, indices: x.gather(3, indices.long()),
    ),
    Case(
        "GatherND",
        "gather_nd_param { batch_axis_count: 1 }",
        [MAPS, BATCH_COORDINATES],
        lambda f, x, indices: x[f.torch.arange(2)[:, None], *indices.long().unbind(-1)],
    ),
    Case(
        "ScatterElements",
        "scatter_elements_param { axis: 3 reduction: ADD }",
        [MAPS, COLUMN_INDICES, COLUMN_INDICES.shape],
        lambda f, x, indices, updates: x.scatter_add(3, indices.long(), updates),
    ),
    Case("ScatterND", "", [(3, 4, 5), COORDINATES, (3, 5)], scatter_rows),
    Case("Expand", "expand_param { dim: [3, 1, 2] }", [(2, 1, 4, 1)], lambda f, x: x.expand(2, 3, 4, 2)),
    Case("Repeat", "repeat_param { count: [2, 1, 3] }", [MAPS], lambda f, x: x.repeat(1, 2, 1, 3)),
    Case("Repeat", "repeat_param { count: [2, 1] interleave: true }", [MAPS], lambda f, x: x.repeat_interleave(2, 2)),
    Case("Roll", "roll_param { shift: [-2, 7] }", [MAPS], lambda f, x: x.roll((-2, 7), (2, 3))),
    Case("Identity", "", [MAPS], lambda f, x: x * 1),
]
