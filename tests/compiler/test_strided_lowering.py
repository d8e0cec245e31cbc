"""Views, broadcasts, formulas, rows and matrix products against the reference engine."""

import numpy as np
import pytest

import caffelab as caffe
from tests.support.nets import define_inputs, define_layer
from tests.support.strided_nets import (
    FORMULA_LAYERS,
    assert_engines_agree,
    generate_strided_prototxt,
    list_reference_layers,
)


@pytest.mark.parametrize("first_seed", range(0, 200, 50))
def test_random_nets(first_seed):
    for seed in range(first_seed, first_seed + 50):
        assert_engines_agree(generate_strided_prototxt(seed, size=12), None if seed % 5 else seed)


@pytest.mark.parametrize(("layer_type", "settings"), FORMULA_LAYERS)
def test_a_formula_is_accurate_over_the_whole_range(layer_type, settings):
    magnitudes = np.concatenate([np.geomspace(1e-12, 1e12, 500), np.linspace(0, 100, 2001), [np.inf, np.nan]])
    x = np.concatenate([magnitudes, -magnitudes]).astype(np.float32)[None]
    text = define_inputs(x=x.shape) + define_layer("y", layer_type, "x", "y", settings)
    tuned, exact = (caffe.Net.from_text(text, dtype=dtype, device="cpu") for dtype in (np.float32, np.float64))
    assert not list_reference_layers(tuned)
    np.testing.assert_allclose(tuned.forward(x=x)["y"], exact.forward(x=x)["y"], rtol=2e-6, atol=1e-6)
    is_moderate = abs(x) < 1e6
    actual, expected = (net.backward(y=np.ones(x.shape))["x"][is_moderate] for net in (tuned, exact))
    np.testing.assert_allclose(actual, expected, rtol=2e-6, atol=4e-6)


@pytest.mark.parametrize("layer_type", ["ELU", "Softplus"])
def test_small_values_of_a_formula_keep_their_relative_precision(layer_type):
    x = -np.geomspace(1e-20, 60, 4000, dtype=np.float32)[None]
    net = caffe.Net.from_text(define_inputs(x=x.shape) + define_layer("y", layer_type, "x", "y"), device="cpu")
    expected = np.expm1(x, dtype=float) if layer_type == "ELU" else np.logaddexp(0, x, dtype=float)
    np.testing.assert_allclose(net.forward(x=x)["y"], expected, rtol=2e-6)


@pytest.mark.parametrize("layer_type", ["Add", "Div", "Mul", "Sub"])
@pytest.mark.parametrize(("shape", "operand_shape"), [((2, 19, 3, 4), [1]), ((2, 5, 7), [1, 1]), ((1, 1, 1, 1), [1])])
def test_a_learned_scalar_of_a_lower_rank(layer_type, shape, operand_shape):
    text = define_inputs(x=shape) + define_layer(
        "h", "Convolution", "x", "h", "convolution_param { num_output: 9 kernel_size: 1 }"
    )
    text += define_layer("raw", "Parameter", "", "raw", f"parameter_param {{ shape {{ dim: {operand_shape} }} }}")
    text += define_layer("y", layer_type, "h raw", "y")
    assert not list_reference_layers(assert_engines_agree(text))


def test_log_softmax_between_two_products():
    """The pattern is attention's, except for the logarithm."""
    text = define_inputs(x=(2, 19, 5)) + define_layer(
        "scores", "MatMul", "x x", "scores", "mat_mul_param { transpose_b: true }"
    )
    text += define_layer("p", "LogSoftmax", "scores", "p", "softmax_param { axis: -1 }")
    assert not list_reference_layers(assert_engines_agree(text + define_layer("y", "MatMul", "p x", "y")))


def test_log_softmax_keeps_extreme_scores():
    net = caffe.Net.from_text(define_inputs(x=(1, 3)) + define_layer("y", "LogSoftmax", "x", "y"), device="cpu")
    np.testing.assert_array_equal(net.forward(x=np.float32([[-np.inf, 1e4, -1e4]]))["y"], [[-np.inf, 0, -2e4]])
    np.testing.assert_array_equal(net.backward(y=1)["x"], [[1, -2, 1]])


@pytest.mark.parametrize("shape", [(2, 1, 3, 4), (3, 37, 5, 6), (4, 300)])
def test_a_slope_that_all_channels_share(shape):
    text = define_inputs(x=shape) + define_layer("h", "Scale", "x", "h")
    text += define_layer("p", "PReLU", "h", "p", "prelu_param { channel_shared: true }")
    text += define_layer("y", "InnerProduct", "p", "y", "inner_product_param { num_output: 3 }")
    assert not list_reference_layers(assert_engines_agree(text))


@pytest.mark.parametrize(("batch", "tokens", "heads", "features"), [(1, 197, 3, 64), (3, 5, 2, 7), (2, 300, 1, 260)])
def test_attention_reads_its_heads_in_place(batch, tokens, heads, features):
    width = heads * features
    text = define_inputs(x=(batch, tokens, width)) + "".join(
        define_layer(tops.split()[0], layer_type, bottoms, tops, settings)
        for layer_type, bottoms, tops, settings in [
            ("LayerNorm", "x", "norm", ""),
            ("InnerProduct", "norm", "qkv", f"inner_product_param {{ axis: -1 num_output: {3 * width} }}"),
            ("Reshape", "qkv", "split", f"reshape_param {{ shape {{ dim: [0, 0, -1, {features}] }} }}"),
            ("Permute", "split", "heads", "permute_param { order: [0, 2, 1, 3] }"),
            ("Slice", "heads", "q k v", ""),
            ("MatMul", "q k", "scores", "mat_mul_param { transpose_b: true scale: 0.1 }"),
            ("Softmax", "scores", "probabilities", "softmax_param { axis: -1 }"),
            ("MatMul", "probabilities v", "y", ""),
        ]
    )
    net = assert_engines_agree(text)
    assert not list_reference_layers(net)
    assert [value.name for value in net.runtime.get_layout().memory.aliases] == ["split", "heads", "q", "k", "v"]


def test_a_block_that_concatenates_all_earlier_features_anew_is_one_buffer():
    text, features = define_inputs(x=(2, 3, 4, 5)), ["x"]
    for index in range(4):
        text += define_layer(f"cat{index}", "Concat", " ".join(features), f"cat{index}")
        features.append(f"conv{index}")
        settings = "convolution_param { num_output: 2 kernel_size: 1 }"
        text += define_layer(features[-1], "Convolution", f"cat{index}", features[-1], settings)
    net = assert_engines_agree(text + define_layer("y", "Concat", " ".join(features), "y"))
    assert {owner.name for owner in net.runtime.get_layout().memory.owners.values()} == {"y"}


@pytest.mark.parametrize("seed", range(24))
def test_depthwise_convolution_after_a_formula(seed):
    random = np.random.default_rng(seed)
    channels, size = random.choice([2, 9, 40, 70, 130]), random.choice([13, 30, 75], 2)
    kernel, stride, dilation, pad = (random.integers(1, stop, 2).tolist() for stop in (7, 4, 3, 5))
    settings = f"""convolution_param {{ num_output: {channels} group: {channels} kernel_size: {kernel}
        stride: {stride} dilation: {dilation} pad: {[amount - 1 for amount in pad]} }}"""
    text = define_inputs(x=(1 + seed % 2, channels, *size)) + define_layer("h", "Sigmoid", "x", "h")
    net = assert_engines_agree(text + define_layer("y", "Convolution", "h", "y", settings), None if seed % 4 else seed)
    assert [value.name for value in net.runtime.get_layout().fusion.unstored] == ["h"]


@pytest.mark.parametrize("seed", range(60))
def test_convolution_in_narrow_groups_and_in_one_to_three_dimensions(seed):
    random, axis_count = np.random.default_rng(seed), 1 + seed % 3
    group_size, groups = random.choice([1, 2, 4, 8, 13, 16]), random.choice([1, 3, 9])
    kernel, stride, dilation = (random.integers(1, stop, axis_count) for stop in (4, 3, 3))
    settings = f"""convolution_param {{ num_output: {group_size * groups} group: {groups} kernel_size: {kernel.tolist()}
        stride: {stride.tolist()} dilation: {dilation.tolist()} pad: {((kernel - 1) // 2 * dilation).tolist()} }}"""
    text = define_inputs(x=(1 + seed % 2, group_size * groups, *random.integers(4, 12, axis_count)))
    text += define_layer("h", "Scale", "x", "h") + define_layer("y", "Convolution", "h", "y", settings)
    assert not list_reference_layers(assert_engines_agree(text, None if seed % 7 else seed))


@pytest.mark.parametrize("seed", range(24))
def test_convolution_in_groups_of_several_vectors(seed):
    """A task's channels must hold whole groups, also where a tall window or a long line makes it narrow."""
    random = np.random.default_rng(seed)
    group_size, groups, stride = (16, 24, 32)[seed % 3], random.choice([2, 3, 5]), 1 + seed // 3 % 2
    height, dilation = random.integers(1, 4), random.choice([1, 4, 20])
    size = (random.integers(3, 16), random.choice([5, 14, 70]))
    settings = f"""convolution_param {{ num_output: {group_size * groups} group: {groups} kernel_size: [{height}, 3]
        stride: {stride} dilation: [{dilation}, 1] pad: [{height // 2 * dilation}, 1] }}"""
    text = define_inputs(x=(1 + seed % 2, group_size * groups, *size)) + define_layer("h", "ReLU", "x", "h")
    text += define_layer("y", "Convolution", "h", "y", settings)
    assert not list_reference_layers(assert_engines_agree(text, None if seed % 7 else seed))


@pytest.mark.parametrize("seed", range(24))
def test_deconvolution_of_a_volume(seed):
    """Some strides exceed their kernels, which leaves planes that hold only the bias."""
    random = np.random.default_rng(seed)
    groups, (channels, filters) = random.choice([1, 1, 3]), random.choice([1, 4, 13], 2)
    kernel, stride, dilation = (random.integers(1, stop, 3) for stop in (4, 4, 3))
    settings = f"""convolution_param {{ num_output: {filters * groups} group: {groups} kernel_size: {kernel.tolist()}
        stride: {stride.tolist()} dilation: {dilation.tolist()} pad: {((kernel - 1) // 2 * dilation).tolist()}
        bias_term: {seed % 3 > 0} }}"""
    text = define_inputs(x=(1 + seed % 2, channels * groups, *random.integers(1, 8, 3)))
    text += define_layer("h", "Scale", "x", "h") + define_layer("y", "Deconvolution", "h", "y", settings)
    text += define_layer("z", "TanH", "h", "z") * (seed % 4 == 0)
    assert not list_reference_layers(assert_engines_agree(text, None if seed % 7 else seed))


@pytest.mark.parametrize("shape", [(1, 10, 1, 1), (9, 3, 2, 1)])
def test_deconvolution_of_a_small_map_by_a_large_kernel(shape):
    settings = "convolution_param { num_output: 20 kernel_size: 7 }"
    text = define_inputs(x=shape) + define_layer("y", "Deconvolution", "x", "y", settings)
    assert not list_reference_layers(assert_engines_agree(text))


@pytest.mark.parametrize(
    ("shape", "group"), [((1, 70, 9, 5), 1), ((2, 96, 37), 32), ((5, 50, 2, 3, 4), 0), ((3, 36), 4)]
)
def test_group_normalization(shape, group):
    settings = f"group_norm_param {{ group: {group} }}"
    text = define_inputs(x=shape) + define_layer("h", "GroupNorm", "x", "h", settings)
    text += define_layer("y", "Add", "x h", "y")
    assert not list_reference_layers(assert_engines_agree(text))
    assert_engines_agree(text, nan_index=123)


def test_group_normalization_of_a_large_map_with_a_large_mean():
    x = np.random.default_rng(0).standard_normal((1, 4, 500, 500), np.float32) + 1000
    text = define_inputs(x=x.shape) + define_layer("y", "GroupNorm", "x", "y", "group_norm_param { group: 2 }")
    tuned, exact = (caffe.Net.from_text(text, dtype=dtype, device="cpu") for dtype in (np.float32, np.float64))
    np.testing.assert_allclose(tuned.forward(x=x)["y"], exact.forward(x=x)["y"], atol=1e-4)


@pytest.mark.parametrize("seed", range(45))
def test_max_pooling_in_one_to_three_dimensions(seed):
    """After clipping, many windows have equal maxima."""
    random, axis_count = np.random.default_rng(seed), 1 + seed % 3
    kernel, stride = (random.integers(1, stop, axis_count) for stop in (5, 4))
    pad, pad_end = (random.integers(0, kernel // 2 + 1).tolist() for _ in range(2))
    settings = f"""max_pool_param {{ kernel_size: {kernel.tolist()} stride: {stride.tolist()} pad: {pad}
        pad_end: {pad_end} ceil_mode: {seed % 2} }}"""
    text = define_inputs(x=(1 + seed % 2, random.choice([3, 20]), *random.integers(5, 14, axis_count)))
    text += define_layer("h", "Clip" if seed % 4 else "ReLU", "x", "h", "clip_param { min: 0 max: 1 }" * (seed % 4 > 0))
    net = assert_engines_agree(text + define_layer("y", "MaxPool", "h", "y", settings), None if seed % 7 else seed)
    assert not list_reference_layers(net)


@pytest.mark.parametrize("shape", [(1, 3, 5), (1, 9, 12, 12), (2, 3, 4, 5, 12)])
def test_max_pooling_of_masked_windows_gives_negative_infinity(shape):
    x = np.random.default_rng(0).standard_normal(shape)
    x[..., :3] = -np.inf
    text = define_inputs(x=shape)
    text += define_layer("y", "MaxPool", "x", "y", "max_pool_param { kernel_size: 3 stride: 1 pad: 1 }")
    tuned, plain = (caffe.Net.from_text(text, engine=engine, device="cpu") for engine in ("tuned", "plain"))
    np.testing.assert_array_equal(y := tuned.forward(x=x)["y"], plain.forward(x=x)["y"])
    assert np.isneginf(y[..., :2]).all()
    np.testing.assert_array_equal(tuned.backward(y=1)["x"], plain.backward(y=1)["x"])
