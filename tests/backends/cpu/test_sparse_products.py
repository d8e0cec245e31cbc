"""Products whose left operand has many zeros, which a microkernel of its own skips."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import caffelab as caffe
from tests.support.kernel_cases import assert_engines_agree
from tests.support.nets import assert_close, define_inputs, define_layer, randomize_net


def define_convolution(shape, filters, kernel=1):
    settings = f"convolution_param {{ num_output: {filters} kernel_size: {kernel} }}"
    return define_inputs(x=shape) + define_layer("conv", "Convolution", "x", "y", settings)


def create_sparse_array(shape, density, seed=0):
    random = np.random.default_rng(seed)
    return np.where(random.random(shape) < density, random.standard_normal(shape, np.float32), np.float32(0))


@given(
    channels=st.sampled_from([32, 45, 64, 65, 128, 200, 300]),
    filters=st.sampled_from([33, 48, 64, 80, 100, 130, 290]),
    size=st.integers(5, 20),
    kernel=st.integers(1, 2),
    has_nan=st.booleans(),
)
def test_convolution_between_rectifiers(channels, filters, size, kernel, has_nan):
    text = define_inputs(x=(1, channels, size, size)) + define_layer("before", "ReLU", "x", "h")
    settings = f"convolution_param {{ num_output: {filters} kernel_size: {kernel} }}"
    text += define_layer("conv", "Convolution", "h", "z", settings) + define_layer("after", "ReLU", "z", "y")
    assert_engines_agree(text, has_nan=has_nan)


@pytest.mark.parametrize(("channels", "filters"), [(40, 96), (128, 160), (333, 150)])
def test_a_pixel_has_the_same_bits_whatever_the_density_of_the_others(channels, filters):
    shape = (1, channels, 12, 12)
    net = randomize_net(caffe.Net.from_text(define_convolution(shape, filters)), 0)
    sparse, dense = create_sparse_array(shape, 0.3), create_sparse_array(shape, 1)
    dense[..., 5, 7] = sparse[..., 5, 7]
    first, second = (net.forward(x=x)["y"][..., 5, 7].copy() for x in (sparse, dense))
    np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize("special_value", [np.nan, np.inf])
@pytest.mark.parametrize("channel", [3, 100, 150])
def test_a_zero_does_not_hide_a_special_value_in_the_other_operand(special_value, channel):
    shape, results = (1, 160, 12, 12), []
    for engine in ("plain", "tuned"):
        net = randomize_net(caffe.Net.from_text(define_convolution(shape, 160), engine=engine), 0)
        net.params["conv"][0].data[70, channel] = special_value
        x = create_sparse_array(shape, 0.2)
        x[0, 90, channel // 16, 2] = special_value
        y = net.forward(x=x)["y"].copy()
        dx = net.backward(y=create_sparse_array(y.shape, 0.2, seed=1))["x"]
        results.append([np.where(np.isinf(a), np.nan, a) for a in (y, dx, net.params["conv"][0].diff)])
    assert np.isnan(results[0][0][0, 70]).all()
    for expected, actual in zip(*results):
        assert_close(actual, expected)
