"""The tuned kernels against the plain layers, on irregular shapes and with narrower vectors."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import caffelab as caffe
from caffelab.backends.cpu import simd
from tests.support.kernel_cases import (
    FUSED_LAYERS,
    LARGE_NET,
    assert_engines_agree,
    format_sizes,
    integer_pairs,
    run_in_subprocess,
)
from tests.support.nets import (
    assert_close,
    assume_same_branches,
    define_inputs,
    define_layer,
    generate_random_prototxt,
    randomize_net,
)


@given(
    batch=st.sampled_from([1, 2, 3, 8]),
    channels=st.sampled_from([1, 2, 3, 15, 16, 33, 130]),
    filters=st.sampled_from([1, 1, 5, 32, 37, 290]),
    groups=st.sampled_from([1, 1, 2, 3]),
    size=integer_pairs(1, 17),
    kernel=integer_pairs(1, 5),
    stride=integer_pairs(1, 3) | st.just((1, 1)),
    pad=integer_pairs(0, 4),
    dilation=integer_pairs(1, 3) | st.just((1, 1)),
    is_fused=st.booleans(),
    has_nan=st.booleans(),
)
@pytest.mark.parametrize("layer_type", ["Convolution", "Deconvolution"])
def test_convolution(
    layer_type, batch, channels, filters, groups, size, kernel, stride, pad, dilation, is_fused, has_nan
):
    settings = f"""convolution_param {{ num_output: {filters * groups} group: {groups}
        {format_sizes(kernel=kernel, stride=stride, pad=pad)} dilation: {list(dilation)} }}"""
    text = define_inputs(x=(batch, channels * groups, *size)) + FUSED_LAYERS * is_fused
    assert_engines_agree(
        text + define_layer("conv", layer_type, "h" if is_fused else "x", "y", settings), has_nan=has_nan
    )


@pytest.mark.parametrize("vector_count", [1, 3, 9])
def test_a_last_panel_of_one_vector_leaves_the_adjacent_channels_unchanged(vector_count):
    settings = f"convolution_param {{ num_output: {vector_count * simd.LANES} kernel_size: 1 }}"
    layers = define_layer("h", "ReLU", "x", "h")
    layers += define_layer("right", "Convolution", "x", "right", settings)
    layers += define_layer("left", "Convolution", "h", "left", settings)
    for row_count in (*range(1, 13), 49, 107):
        text = define_inputs(x=(1, 150, 1, row_count)) + layers
        assert_engines_agree(text + define_layer("y", "Concat", "left right", "y"))


@pytest.mark.parametrize("has_nan", [False, True])
@pytest.mark.parametrize(("channels", "filters", "size"), [(531, 603, 12), (7, 1100, 29), (1700, 3, 31)])
def test_gradients_of_several_blocks_of_filters_columns_and_pixels(channels, filters, size, has_nan):
    settings = f"convolution_param {{ num_output: {filters} kernel_size: 1 }}"
    text = define_inputs(x=(1, channels, size, size)) + define_layer("before", "Swish", "x", "h")
    text += define_layer("conv", "Convolution", "h", "z", settings) + define_layer("after", "GELU", "z", "y")
    assert_engines_agree(text, has_nan=has_nan)


@given(
    channels=st.integers(2, 300),
    size=integer_pairs(3, 30),
    kernel=integer_pairs(1, 3),
    stride=integer_pairs(1, 2),
    dilation=st.integers(1, 2),
)
def test_depthwise_convolution(channels, size, kernel, stride, dilation):
    settings = f"""convolution_param {{ num_output: {channels} group: {channels} pad: 1 dilation: {dilation}
        {format_sizes(kernel=kernel, stride=stride)} }}"""
    assert_engines_agree(
        define_inputs(x=(2, channels, *size)) + FUSED_LAYERS + define_layer("conv", "Convolution", "h", "y", settings)
    )


@pytest.mark.parametrize("stride", [1, 2])
def test_depthwise_lines_of_each_width(stride):
    settings = f"convolution_param {{ num_output: 19 group: 19 kernel_size: 3 pad: 1 stride: {stride} }}"
    for width in [*range(1, 18), 56, 63, 65, 70]:
        inputs = define_inputs(x=(1, 19, 3, width * stride))
        assert_engines_agree(inputs + define_layer("conv", "Convolution", "x", "y", settings))


@given(
    batch=st.integers(1, 3),
    channels=st.sampled_from([12, 16, 33, 70, 150]),
    filters=st.sampled_from([12, 17, 64, 140]),
    size=integer_pairs(14, 27),
    pad=integer_pairs(0, 3),
    is_fused=st.booleans(),
    has_nan=st.booleans(),
)
@settings(max_examples=settings().max_examples // 2)
def test_winograd(batch, channels, filters, size, pad, is_fused, has_nan):
    settings = f"convolution_param {{ num_output: {filters} kernel_size: 3 {format_sizes(pad=pad)} }}"
    text = define_inputs(x=(batch, channels, *size)) + FUSED_LAYERS * is_fused
    assert_engines_agree(
        text + define_layer("conv", "Convolution", "h" if is_fused else "x", "y", settings), has_nan=has_nan
    )


@pytest.mark.parametrize("special_value", [np.inf, -np.inf, 3e38, 1.0])
def test_winograd_does_not_spread_infinities_or_perturb_zeros(special_value):
    text = define_inputs(x=(1, 20, 15, 15)) + define_layer(
        "c", "Convolution", "x", "y", "convolution_param { num_output: 40 kernel_size: 3 pad: 1 bias_term: false }"
    )
    x = np.zeros((1, 20, 15, 15))
    x[0, 17, 5, 6] = x[0, 17, 5, 7] = x[0, 2, 14, 14] = special_value
    with np.errstate(all="ignore"):
        actual, expected = (
            randomize_net(caffe.Net.from_text(text, engine=engine), 0).forward(x=x)["y"]
            for engine in ("tuned", "plain")
        )
    assert_close(actual, expected)
    np.testing.assert_array_equal(actual == 0, expected == 0)


@given(
    channels=st.sampled_from([1, 5, 16, 70, 300]),
    size=integer_pairs(2, 30),
    normalization=st.sampled_from(
        [("BatchNorm", ""), ("BatchNorm", "batch_norm_param { scale_bias: true }"), ("BN", ""), None]
    ),
    train=st.booleans(),
    activation=st.sampled_from(
        [("ReLU6", ""), ("ReLU6", "relu6_param { negative_slope: 0.5 }"), ("PReLU", ""), ("ReLU", "")]
    ),
    consumer=st.sampled_from(["Convolution", "ConvolutionDepthwise", "BNLL"]),
)
def test_each_fused_normalization_and_activation(channels, size, normalization, train, activation, consumer):
    text = define_inputs(x=(3, channels, *size)) + define_layer(
        "shifted", "Power", "x", "h", "power_param { scale: 9 shift: 4 }"
    )
    text += (
        define_layer("norm", normalization[0], "h", "h", normalization[1] + " phase: TRAIN" * train)
        if normalization
        else ""
    )
    text += define_layer("scale", "Scale", "h", "h", "scale_param { bias_term: true }") + define_layer(
        "act", activation[0], "h", "h", activation[1]
    )
    text += define_layer("consumer", consumer, "h", "y", "convolution_param { num_output: 13 kernel_size: 3 pad: 1 }")
    nets = [randomize_net(caffe.Net.from_text(text, engine=engine), 0) for engine in ("tuned", "plain")]
    for net in nets:
        if normalization and normalization[0] == "BN":
            net.params["norm"][3].data[...] = 2
        net.forward()
    assume(all(np.array_equal(*(net.peek("scale") > threshold for net in nets)) for threshold in (0, 6)))
    for net in nets:
        net.backward(y=np.cos(np.arange(net.blobs["y"].count)).reshape(net.blobs["y"].shape))
    assert len(nets[0].runtime.get_layout().rules) == len(nets[0].layers) - 2 - (consumer == "BNLL")
    for index, views in enumerate(zip(*(net.layers for net in nets))):
        for diff in (False, True):
            assert_close(*(net.peek(index, diff=diff) for net in nets), context=(index, diff))
        for actual, expected in zip(*(view.blobs for view in views)):
            assert_close(actual.data, expected.data, context=index)
            assert_close(actual.diff, expected.diff, 2e-3, context=index)


@given(
    channels=st.sampled_from([1, 7, 16, 270]),
    size=integer_pairs(1, 12),
    kernel=integer_pairs(1, 4),
    stride=integer_pairs(1, 4),
    pad=integer_pairs(0, 3),
    method=st.sampled_from(["MAX", "AVE"]),
    rounding=st.sampled_from(["CEIL", "FLOOR"]),
    is_fused=st.booleans(),
    has_nan=st.booleans(),
    phase=st.sampled_from(["TRAIN", "TEST"]),
)
def test_pooling(channels, size, kernel, stride, pad, method, rounding, is_fused, has_nan, phase):
    window = format_sizes(kernel=kernel, stride=stride, pad=np.minimum(pad, np.subtract(kernel, 1)))
    settings = f"phase: {phase} pooling_param {{ pool: {method} round_mode: {rounding} {window} }}"
    assert_pooling_agrees((2, channels, *size), settings, is_fused, has_nan)


def assert_pooling_agrees(shape, settings, is_fused, has_nan):
    pooling = define_layer("pool", "Pooling", "h" if is_fused else "x", "y", settings)
    assert_engines_agree(define_inputs(x=shape) + FUSED_LAYERS * is_fused + pooling, has_nan=has_nan)


@given(
    channels=st.sampled_from([1, 3, 16, 35, 70]),
    size=integer_pairs(22, 41) | st.just((8, 150)),
    kernel=integer_pairs(3, 7),
    stride=integer_pairs(1, 2),
    pad=integer_pairs(0, 2),
    method=st.sampled_from(["MAX", "AVE"]),
    rounding=st.sampled_from(["CEIL", "FLOOR"]),
    is_fused=st.booleans(),
    has_nan=st.booleans(),
)
@settings(max_examples=settings().max_examples // 2)
def test_pooling_on_staged_lines(channels, size, kernel, stride, pad, method, rounding, is_fused, has_nan):
    window = format_sizes(kernel=kernel, stride=stride, pad=pad)
    settings = f"pooling_param {{ pool: {method} round_mode: {rounding} {window} }}"
    assert_pooling_agrees((2, channels, *size), settings, is_fused, has_nan)


@pytest.mark.parametrize("size", [(300_000, 1), (1, 300_000)])
def test_global_pooling_backward_takes_linear_time(size):
    """Visiting each tap for each line would take hours."""
    text = define_inputs(x=(1, 1, *size)) + define_layer(
        "it", "Pooling", "x", "y", "pooling_param { pool: AVE global_pooling: true }"
    )
    net = caffe.Net.from_text(text)
    net.forward()
    np.testing.assert_allclose(net.backward(y=300_000)["x"], 1, rtol=1e-6)


@pytest.mark.parametrize(("inputs", "outputs"), [(5, 128), (300, 200), (129, 1000), (16_500, 70)])
@pytest.mark.parametrize("has_nan", [False, True])
def test_product_of_one_row(inputs, outputs, has_nan):
    settings = f"convolution_param {{ num_output: {outputs} kernel_size: 1 }}"
    text = define_inputs(x=(1, inputs, 1, 1)) + FUSED_LAYERS + define_layer("conv", "Convolution", "h", "y", settings)
    assert_engines_agree(text, has_nan=has_nan)


@given(
    shape=st.sampled_from(
        [(1, 1), (3, 70), (2, 5, 1, 1), (1, 3, 4, 5), (30, 50, 4, 4), (2, 256, 1, 3), (2, 1, 19, 23)]
    ),
    outputs=st.sampled_from([1, 10, 64, 300]),
    is_fused=st.booleans(),
    has_nan=st.booleans(),
)
def test_inner_products(shape, outputs, is_fused, has_nan):
    settings = f"inner_product_param {{ num_output: {outputs} }}"
    text = (
        define_inputs(x=shape)
        + FUSED_LAYERS * is_fused
        + define_layer("a", "InnerProduct", "h" if is_fused else "x", "a", settings)
    )
    text += define_layer("norm", "BatchNorm", "a", "n") + define_layer(
        "leak", "ReLU", "n", "n", "relu_param { negative_slope: 0.5 }"
    )
    text += define_layer("b", "InnerProduct", "n", "b", settings) + define_layer("sum", "Eltwise", "a b", "s")
    text += define_layer("concat", "Concat", "s a", "j", "concat_param { axis: -1 }")
    assert_engines_agree(
        text + define_layer("c", "InnerProduct", "j", "y", "inner_product_param { num_output: 7 }"), has_nan=has_nan
    )


def test_large_inner_product_in_parallel_chunks():
    text = define_inputs(x=(5, 3203)) + define_layer(
        "fc", "InnerProduct", "x", "y", "inner_product_param { num_output: 701 }"
    )
    net = randomize_net(caffe.Net.from_text(text), 0)
    x, (weights, bias) = net.blobs["x"].data, (blob.data for blob in net.params["fc"])
    assert_close(y := net.forward()["y"], x @ weights.T + bias)
    assert_close(net.backward(y=y)["x"], y @ weights)
    assert_close(net.params["fc"][0].diff, y.T @ x)


@given(st.integers(0, 10**6))
def test_random_nets(seed):
    text = generate_random_prototxt(seed, size=14, vary_shapes=True)
    nets = [randomize_net(caffe.Net.from_text(text, engine=engine), seed) for engine in ("tuned", "plain")]
    for net in nets:
        net.forward()
    assume_same_branches(*nets)
    assert_engines_agree(text, seed=seed)


def test_large_layer():
    assert_engines_agree(LARGE_NET)


@pytest.mark.parametrize(("features", "lanes"), [("+sse2,+avx,+avx2,+fma", 8), ("+sse2", 4)])
def test_narrower_vectors(features, lanes, tmp_path):
    from llvmlite.binding import get_host_cpu_features

    if not all(get_host_cpu_features().get(name[1:]) for name in features.split(",")):
        pytest.skip("this processor lacks those instructions")
    if lanes == simd.LANES:
        pytest.skip("all other tests run at this width")
    code = f"""
from caffelab.backends.cpu.simd import LANES
assert LANES == {lanes}
assert_engines_agree(LARGE_NET)
settings = "convolution_param {{ num_output: 21 kernel_size: 3 pad: 1 }}"
convolution = define_layer("conv", "Convolution", "h", "y", settings)
assert_engines_agree(define_inputs(x=(2, 19, 13, 13)) + FUSED_LAYERS + convolution)
pointwise = define_layer("conv", "Convolution", "h", "z", "convolution_param {{ num_output: 70 kernel_size: 1 }}")
assert_engines_agree(define_inputs(x=(2, 150, 9, 9)) + FUSED_LAYERS + pointwise + define_layer("y", "ReLU", "z", "y"))
for seed in range(4):
    assert_engines_agree(generate_random_prototxt(seed), seed=seed)
if LANES == 4:  # The other tests run at the processor's own width.
    from tests.support import attention_nets, strided_nets
    strided_nets.assert_engines_agree(attention_nets.generate_attention_prototxt(2, (141,), (21,)))
"""
    run_in_subprocess(code, NUMBA_CPU_NAME="x86-64", NUMBA_CPU_FEATURES=features, NUMBA_CACHE_DIR=str(tmp_path))
