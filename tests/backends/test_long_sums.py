"""Sums of many float32 terms keep their precision. Equal terms are the worst case, since their errors do not cancel."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import caffelab as caffe
from caffelab.backends.summation import compute_mean, compute_sum, matmul
from tests.support.nets import assert_close, define_inputs, define_layer, randomize_net

TOLERANCE = 1e-5  # relative
ENGINES = ["tuned", "plain"]
GLOBAL_POOLING = "pooling_param { pool: AVE global_pooling: true }"
LARGE_MAPS = (1, 2, 1024, 1024)


def format_layer(layer_type, settings="", bottoms="x"):
    return define_layer("it", layer_type, bottoms, "y", settings)


def format_convolution(settings, layer_type="Convolution", bottom="x"):
    return format_layer(layer_type, f"convolution_param {{ {settings} }}", bottom)


def format_inner_product(settings):
    return format_layer("InnerProduct", f"inner_product_param {{ {settings} }}")


SCALE = define_layer("scale", "Scale", "x", "h", "scale_param { bias_term: true }")
# The shape of the input `x`, and the layers.
CASES = {
    "global pooling": (LARGE_MAPS, format_layer("Pooling", GLOBAL_POOLING)),
    "global pooling of one row": ((1, 17, 1, 100_000), format_layer("Pooling", GLOBAL_POOLING)),
    "overlapping pooling": (
        (1, 1, 1, 3999),
        format_layer("Pooling", "pooling_param { pool: AVE kernel_h: 1 kernel_w: 2000 }"),
    ),
    "stochastic pooling": (
        (1, 2, 200, 200),
        format_layer("Pooling", "pooling_param { pool: STOCHASTIC kernel_size: 199 }"),
    ),
    "pyramid pooling": ((1, 2, 512, 512), format_layer("SPP", "spp_param { pyramid_height: 2 pool: AVE }")),
    "convolution of large maps": (LARGE_MAPS, format_convolution("num_output: 2 kernel_size: 1")),
    "convolution of a large batch": ((3000, 1, 1, 1), format_convolution("num_output: 2 kernel_size: 1")),
    "winograd": ((1, 12, 640, 640), format_convolution("num_output: 12 kernel_size: 3 pad: 1")),
    "large kernel": ((1, 2, 512, 512), format_convolution("num_output: 3 kernel_size: 512")),
    "overlapping kernel": ((1, 1, 1, 3999), format_convolution("num_output: 1 kernel_h: 1 kernel_w: 2000")),
    "depthwise convolution of large maps": (LARGE_MAPS, format_convolution("num_output: 2 group: 2 kernel_size: 1")),
    "large depthwise kernel": ((1, 2, 256, 256), format_convolution("num_output: 2 group: 2 kernel_size: 256")),
    "deconvolution": ((1, 2, 512, 512), format_convolution("num_output: 2 kernel_size: 2 stride: 2", "Deconvolution")),
    "inner product of many inputs": ((1, 1 << 20), format_inner_product("num_output: 1")),
    "transposed inner product": ((1, 100_000), format_inner_product("num_output: 30 transpose: true")),
    "inner product of many outputs": ((1, 2), format_inner_product("num_output: 500000")),
    "inner product of a large batch": ((500_000, 2), format_inner_product("num_output: 3")),
    "scale": (LARGE_MAPS, format_layer("Scale", "scale_param { bias_term: true }")),
    "scale into pooling": (LARGE_MAPS, SCALE + format_layer("Pooling", GLOBAL_POOLING, "h")),
    "scale into a strided convolution": (
        (1, 1, 1, 200_000),
        SCALE + format_convolution("num_output: 1 kernel_h: 1 kernel_w: 2 stride: 2", bottom="h"),
    ),
    "bias": (LARGE_MAPS, format_layer("Bias")),
    "reduction": (LARGE_MAPS, format_layer("Reduction", "reduction_param { axis: 2 operation: SUMSQ }")),
    "tile": ((1, 2), format_layer("Tile", "tile_param { axis: 0 tiles: 100000 }")),
    "embed": ((100_000,), format_layer("Embed", "embed_param { input_dim: 2 num_output: 2 }")),
    "upsample": ((1, 2, 1, 1), format_layer("Interp", "interp_param { height: 5000 width: 2 }")),
    "lrn": ((1, 3001, 1, 2), format_layer("LRN", "lrn_param { local_size: 6001 alpha: 100 k: 0.001 }")),
    "axpy": (
        (1, 2, 512, 512),
        define_layer("a", "Pooling", "x", "a", GLOBAL_POOLING) + format_layer("Axpy", "", "a x x"),
    ),
}


def run_constant_net(text, **options):
    """Return every array after a forward and a backward pass in which inputs, parameters and top diffs are constant."""
    net = caffe.Net.from_text(text, **options)
    parameters = {(view.name, index): blob for view in net.layers for index, blob in enumerate(view.blobs)}
    for blob in parameters.values():
        blob.data[...] = np.float32(0.7)
    net.forward(x=np.float32(0.1))
    net.backward(y=np.float32(0.3))
    blobs = {**net.blobs, **parameters}
    return {(name, field): getattr(blob, field) for name, blob in blobs.items() for field in ("data", "diff")}


@pytest.mark.parametrize("case", CASES)
def test_float32_matches_float64(case):
    shape, layers = CASES[case]
    expected = run_constant_net(define_inputs(x=shape) + layers, dtype=np.float64)
    for engine in ENGINES:
        for key, actual in run_constant_net(define_inputs(x=shape) + layers, engine=engine).items():
            error = np.abs(actual - expected[key]).max()
            assert error <= TOLERANCE * np.abs(expected[key]).max(), (engine, key)


@pytest.mark.parametrize("engine", ENGINES)
def test_global_pooling_of_a_constant_gives_that_constant(engine):
    net = caffe.Net.from_text(define_inputs(x=LARGE_MAPS) + format_layer("Pooling", GLOBAL_POOLING), engine=engine)
    assert_allclose(net.forward(x=0.1)["y"], 0.1, rtol=TOLERANCE)


@pytest.mark.parametrize("special_value", [np.inf, -np.inf, np.nan])
def test_a_long_sum_keeps_infinity_and_nan_in_their_channel(special_value):
    x = np.ones((1, 2, 40, 40))
    x[0, 0, 3, 3] = special_value
    net = caffe.Net.from_text(define_inputs(x=x.shape) + format_layer("Pooling", GLOBAL_POOLING))
    assert_allclose(net.forward(x=x)["y"].ravel(), [special_value, 1], rtol=TOLERANCE)


@pytest.mark.parametrize(
    ("shape", "layers"),
    [
        ((2, 19, 30, 40), format_layer("Pooling", "pooling_param { pool: AVE kernel_size: 17 pad: 3 }")),
        ((2, 19, 30, 40), format_convolution("num_output: 19 group: 19 kernel_size: 13 pad: 6")),
        ((8, 2, 30, 30), SCALE + format_convolution("num_output: 3 kernel_size: 25 stride: 2", bottom="h")),
        ((3, 17_000, 2, 3), format_convolution("num_output: 37 kernel_size: 1")),
        ((8, 2, 2, 2), format_convolution("num_output: 17000 kernel_size: 2 stride: 2")),
        ((1, 12, 560, 500), format_convolution("num_output: 13 kernel_size: 3")),
        ((1, 19, 300, 300), SCALE + format_convolution("num_output: 5 kernel_size: 1", bottom="h")),
    ],
)
def test_long_sums_of_random_terms_match_the_reference_engine(shape, layers):
    """Constant terms would hide a total that is added to the wrong element."""
    nets = [randomize_net(caffe.Net.from_text(define_inputs(x=shape) + layers, engine=engine), 0) for engine in ENGINES]
    top_diff = np.random.default_rng(0).standard_normal(nets[0].blobs["y"].shape, np.float32)
    results = [
        [net.forward()["y"], net.backward(y=top_diff)["x"], *(blob.diff for view in net.layers for blob in view.blobs)]
        for net in nets
    ]
    for actual, expected in zip(*results, strict=True):
        assert_close(actual, expected)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("layers", "axes"),
    [
        (format_layer("BatchNorm", "batch_norm_param { eps: 0 use_global_stats: false }", "h"), (0, 2, 3)),
        (format_layer("MVN", "mvn_param { eps: 0 }", "h"), (2, 3)),
    ],
)
def test_statistics_of_large_maps(layers, axes, engine):
    x, top_diff = np.full((2, 1, 2, 1500, 1500), 0.1, np.float32)
    x[:, :, 500:], top_diff[:, :, 1000:] = 0.7, 0.3
    # The tuned ReLU gives channels-last maps, along whose pixels NumPy does not sum pairwise.
    net = caffe.Net.from_text(define_inputs(x=x.shape) + define_layer("relu", "ReLU", "x", "h") + layers, engine=engine)
    actual_y, actual_diff = net.forward(x=x)["y"], net.backward(y=top_diff)["x"]
    x, top_diff = x.astype(float), top_diff.astype(float)
    y = (x - x.mean(axes, keepdims=True)) / (deviation := x.std(axes, keepdims=True))
    diff = (top_diff - top_diff.mean(axes, keepdims=True) - y * (top_diff * y).mean(axes, keepdims=True)) / deviation
    assert_close(actual_y, y, TOLERANCE)
    assert_close(actual_diff, diff, TOLERANCE)


@pytest.mark.parametrize("engine", ENGINES)
def test_batch_statistics_turn_a_constant_channel_into_exact_zeros(engine):
    """Otherwise a following ReLU would pass the gradient of a dead channel."""
    text = define_inputs(x=(1, 50, 4, 6)) + format_layer("BatchNorm", "batch_norm_param { use_global_stats: false }")
    x = np.random.default_rng(0).standard_normal((1, 50, 1, 1)) * np.ones((4, 6))
    assert not caffe.Net.from_text(text, engine=engine).forward(x=x)["y"].any()


def test_softmax_over_a_long_strided_axis():
    x = np.zeros((1, 200_000, 2))
    x[:, 0] = np.log(10)
    y = caffe.Net.from_text(define_inputs(x=x.shape) + format_layer("Softmax")).forward(x=x)["y"]
    assert_allclose(y.sum(axis=1, dtype=float), 1, rtol=TOLERANCE)


def test_normalize_over_many_channels():
    text = define_inputs(x=(1, 90_000, 1, 2)) + format_layer("Normalize", "norm_param { across_spatial: false }")
    assert_allclose(caffe.Net.from_text(text).forward(x=0.1)["y"], 1 / 300, rtol=TOLERANCE)


def test_class_scores_of_large_maps():
    stepper = caffe.Stepper(net := caffe.Net.from_text(define_inputs(x=LARGE_MAPS) + format_layer("ReLU")))
    net.forward(x=0.1)
    assert_allclose(stepper.compute_scores(), 0.1, rtol=TOLERANCE)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("column_count", [1, 2, 50])
def test_array_functions_in_either_memory_order(order, column_count):
    x = np.full((100_001, column_count), 0.1, np.float32, order=order)
    results = compute_sum(x, 0), compute_mean(x, (0,)) * len(x), matmul(x.T, np.ones_like(x))
    for actual in results:
        assert actual.dtype == np.float32
        assert_allclose(actual, 10_000.1, rtol=TOLERANCE)
