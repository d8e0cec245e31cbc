"""Window and indexing operations with random settings, each with the same function in PyTorch."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from caffelab.interop.loading import create_net
from caffelab.interop.operands import Weight
from caffelab.interop.operations import convolution, indexing, pooling, resampling


@dataclass
class OperationCase:
    """A model source that consists of one operation."""

    operation: Any  # takes the builder, the inputs and the weights
    reference: Any  # takes the inputs and the weights as tensors
    inputs: list
    weights: list = field(default_factory=list)
    name: str = "operation"
    default_dtype = np.float32

    def bind_example(self, example):
        return {f"x{index}": array for index, array in enumerate(self.inputs)}

    def add_layers(self, builder, inputs):
        operands = [builder.add_input(name, array) for name, array in inputs.items()]
        results = self.operation(builder, *operands, *(Weight(f"w{i}", w) for i, w in enumerate(self.weights)))
        for index, result in enumerate(results if isinstance(results, tuple) else [results]):
            builder.add_output(f"y{index}", result)

    def run_reference(self, inputs, keys):
        return None

    def build_net(self, **options):
        return create_net(self, **options)


def draw_array(random, *shape):
    return random.standard_normal(shape, np.float32)


def draw_sizes(random, count, minimum, maximum):
    return random.integers(minimum, np.add(maximum, 1), count).tolist()


def draw_choice(random, *choices):
    return choices[random.integers(len(choices))]


def to_torch_pads(begin, end):
    return [size for pair in zip(begin[::-1], end[::-1]) for size in pair]


def draw_convolution(random):
    rank, groups = draw_choice(random, 1, 2, 2, 2, 2, 3), draw_choice(random, 1, 1, 3)
    channels, filters = draw_choice(random, (1, 1), (2, 3), (16, 16) if rank == 2 and groups == 1 else (3, 2))
    kernel = draw_choice(random, [1] * rank, [3] * rank, draw_sizes(random, rank, 1, 3))
    stride, dilation = (draw_choice(random, [1] * rank, draw_sizes(random, rank, 1, 2)) for _ in range(2))
    pad, pad_end = draw_choice(random, [0] * rank, draw_sizes(random, rank, 0, 2)), draw_sizes(random, rank, 0, 3)
    settings = {"stride": stride, "dilation": dilation, "groups": groups}
    x = draw_array(random, 2, channels * groups, *draw_sizes(random, rank, 5, 13 if rank == 2 else 6))
    weights = [draw_array(random, filters * groups, channels, *kernel), draw_array(random, filters * groups)]
    convolve = getattr(functional, f"conv{rank}d")
    return OperationCase(
        partial(convolution.convolve, pad=pad, pad_end=pad_end, **settings),
        lambda x, *params: convolve(functional.pad(x, to_torch_pads(pad, pad_end)), *params, **settings),
        *draw_choice(
            random, ([x], weights), ([x], weights), ([x], weights[:1]), ([x[0]], weights), ([x, *weights], [])
        ),
    )


def draw_transposed_convolution(random):
    rank, groups = draw_choice(random, 1, 2, 2, 2, 3), draw_choice(random, 1, 3)
    channels, filters = draw_choice(random, (1, 1), (2, 3))
    stride, pad = draw_sizes(random, rank, 1, 3), draw_sizes(random, rank, 0, 1)
    settings = {"stride": stride, "dilation": draw_sizes(random, rank, 1, 2), "groups": groups}
    settings["output_padding"] = random.integers(stride).tolist()
    return OperationCase(
        partial(convolution.convolve_transposed, pad=pad, **settings),
        partial(getattr(functional, f"conv_transpose{rank}d"), padding=pad, **settings),
        [draw_array(random, draw_choice(random, 1, 9), channels * groups, *draw_sizes(random, rank, 3, 5))],
        [
            draw_array(random, channels * groups, filters, *draw_sizes(random, rank, 1, 3)),
            draw_array(random, filters * groups),
        ],
    )


def draw_pooling(random):
    rank = draw_choice(random, 1, 2, 2, 3)
    x, kernel = draw_array(random, 2, 3, *draw_sizes(random, rank, 7, 9)), draw_sizes(random, rank, 1, 4)
    stride, pad = draw_sizes(random, rank, 1, 3), draw_sizes(random, rank, 0, np.floor_divide(kernel, 2))
    settings = {"stride": stride, "ceil_mode": draw_choice(random, False, True)}
    if random.random() < 0.5:
        settings["count_include_pad"] = draw_choice(random, False, True)
        divisor = {"divisor_override": 5} if rank > 1 and random.random() < 0.2 else {}
        operation = partial(pooling.average_pool, divisor=divisor.get("divisor_override"))
        reference = partial(getattr(functional, f"avg_pool{rank}d"), **divisor)
    else:
        settings["dilation"], has_indices = draw_choice(random, 1, 1, 2), draw_choice(random, False, False, True)
        operation = pooling.max_pool_with_indices if has_indices else pooling.max_pool
        reference = partial(getattr(functional, f"max_pool{rank}d"), return_indices=has_indices)
        x = x.round()  # with ties
    return OperationCase(
        partial(operation, kernel=kernel, pad=pad, **settings),
        partial(reference, kernel_size=kernel, padding=pad, **settings),
        [x],
    )


def draw_asymmetric_pooling(random):
    kernel, stride = draw_sizes(random, 2, 2, 4), draw_sizes(random, 2, 1, 3)
    pad, pad_end = (random.integers(kernel).tolist() for _ in range(2))
    operation, reference, fill = draw_choice(
        random, (pooling.max_pool, functional.max_pool2d, -np.inf), (pooling.average_pool, functional.avg_pool2d, 0)
    )
    return OperationCase(
        partial(operation, kernel=kernel, stride=stride, pad=pad, pad_end=pad_end),
        lambda x: reference(functional.pad(x, to_torch_pads(pad, pad_end), value=fill), kernel, stride),
        [draw_array(random, 2, 3, *draw_sizes(random, 2, 4, 8))],
    )


def draw_adaptive_pooling(random):
    rank, method = draw_choice(random, 1, 2, 3), draw_choice(random, "avg", "max")
    size = draw_choice(random, [1] * rank, draw_sizes(random, rank, 1, 7))
    return OperationCase(
        partial(pooling.adaptive_pool, size=size, method={"avg": "AVE", "max": "MAX"}[method]),
        partial(getattr(functional, f"adaptive_{method}_pool{rank}d"), output_size=size),
        [draw_array(random, 2, 3, *draw_sizes(random, rank, 3, 8))],
    )


def draw_padding(random):
    rank, mode = draw_choice(random, 1, 2, 3), draw_choice(random, "constant", "reflect", "replicate", "circular")
    begin, end = (draw_sizes(random, rank, -(mode in ("constant", "replicate")), 3) for _ in range(2))
    settings = {"mode": mode, "value": 1.5 * (mode == "constant")}
    return OperationCase(
        partial(resampling.pad, pads=dict(enumerate(zip(begin, end), 2)), **settings),
        partial(functional.pad, pad=to_torch_pads(begin, end), **settings),
        [draw_array(random, 2, 3, *draw_sizes(random, rank, 4, 6))],
    )


def draw_interpolation(random):
    rank = draw_choice(random, 1, 2, 2, 2, 3)
    modes = ["nearest", "nearest-exact", ["linear", "bilinear", "trilinear"][rank - 1], *["bicubic"] * (rank == 2)]
    settings, limit = {"mode": draw_choice(random, *modes)}, 50 if rank < 3 else 9
    if not settings["mode"].startswith("nearest"):
        settings |= {
            "align_corners": draw_choice(random, False, True),
            "antialias": rank == 2 and random.random() < 0.5,
        }
    factors = random.choice([0.3, 0.5, 0.7, 1, 1.5, 2, 7 / 3], rank).tolist()
    sizes, scales = draw_choice(random, (draw_sizes(random, rank, 1, limit), None), (None, factors))
    return OperationCase(
        partial(resampling.interpolate, sizes=sizes, scales=scales, **settings),
        partial(functional.interpolate, size=sizes, scale_factor=scales, **settings),
        [draw_array(random, 2, 2, *draw_sizes(random, rank, 4, limit))],
    )


def draw_grid_sampling(random):
    rank, padding = draw_choice(random, 2, 2, 3), draw_choice(random, "zeros", "border", "reflection")
    settings = {"mode": draw_choice(random, "nearest", "bilinear", *["bicubic"] * (rank == 2))}
    settings["align_corners"] = draw_choice(random, False, True)
    return OperationCase(
        partial(resampling.sample_grid, padding=padding, **settings),
        partial(functional.grid_sample, padding_mode=padding, **settings),
        [draw_array(random, 2, 3, *draw_sizes(random, rank, 1, 5)), draw_array(random, 2, *[3] * rank, rank)],
    )


def draw_slicing(random):
    bounds = (None, None, 0, 1, -1, -3, 4, 2**63 - 1, -(2**63))
    slices = {
        axis: slice(draw_choice(random, *bounds), draw_choice(random, *bounds), draw_choice(random, 1, 1, 2, -1, -2))
        for axis in (-1, 1)
    }
    return OperationCase(
        partial(indexing.slice_axes, slices=slices),
        lambda x: x[:, list(range(4)[slices[1]])][..., list(range(6)[slices[-1]])],
        [draw_array(random, 2, 4, 6)],
    )


def draw_advanced_indexing(random):
    shapes = [draw_choice(random, None, (3,), (2, 1)) for _ in range(draw_choice(random, 2, 3, 4))]
    indices = [shape and random.integers(-3, 3, shape) for shape in shapes]
    return OperationCase(
        partial(indexing.index_axes, indices=indices),
        lambda x: x[*(slice(None) if index is None else torch.from_numpy(index) for index in indices)],
        [draw_array(random, 3, 4, 5, 3)],
    )


def draw_scattering(random):
    reductions = {"add": "sum", "mul": "prod", "max": "amax", "min": "amin"}
    axis, reduction = draw_choice(random, 0, 1, -1), draw_choice(random, *reductions)
    return OperationCase(
        partial(indexing.scatter_elements, axis=axis, reduction=reduction),
        lambda x, indices, updates: x.scatter_reduce(axis, indices, updates, reductions[reduction]),
        [draw_array(random, 3, 4, 5).round(), random.integers(0, 3, (3, 4, 4)), draw_array(random, 3, 4, 4).round()],
    )


def draw_rearrangement(random):
    axis, count = draw_choice(random, 0, 1, 2, -1), draw_choice(random, 1, 2)
    window = {"stride": count, "dilation": 3 - count}
    operation, reference = draw_choice(
        random,
        (partial(indexing.extract_windows, axis=axis, size=2, step=count), lambda x: x.unfold(axis, 2, count)),
        (partial(indexing.roll, shifts=[count, -5], axes=[axis, 2]), lambda x: x.roll((count, -5), (axis, 2))),
        (partial(indexing.roll, shifts=[7], axes=[]), lambda x: x.roll(7)),
        (partial(indexing.select, axis=axis, index=-count), lambda x: x.select(axis, -count)),
        (partial(indexing.repeat, repeats=[2, 1, count, 1, 2]), lambda x: x.repeat(2, 1, count, 1, 2)),
        (partial(indexing.repeat_elements, count=count, axis=axis), lambda x: x.repeat_interleave(count, axis)),
        (partial(indexing.expand, shape=[count, -1, 4, -1, 6]), lambda x: x.expand(count, -1, 4, -1, 6)),
        (
            partial(convolution.unfold, kernel=2, pad=1, **window),
            lambda x: functional.unfold(x, 2, padding=1, **window),
        ),
    )
    return OperationCase(operation, reference, [draw_array(random, 2, 4, 3, 6)])


CASE_GENERATORS = [
    draw_convolution,
    draw_transposed_convolution,
    draw_pooling,
    draw_asymmetric_pooling,
    draw_adaptive_pooling,
    draw_padding,
    draw_interpolation,
    draw_grid_sampling,
    draw_slicing,
    draw_advanced_indexing,
    draw_scattering,
    draw_rearrangement,
]
