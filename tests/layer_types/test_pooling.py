"""Pooling, unpooling and interpolation."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import caffelab as caffe
from tests.support.layer_cases import Case, run_forward_backward
from tests.support.nets import assert_close, define_inputs, define_layer


@given(st.tuples(*[st.integers(1, 6)] * 2), st.integers(1, 3), st.integers(1, 4), st.integers(0, 2), st.integers(0, 99))
def test_mask_top_does_not_change_pooling_results(size, kernel, stride, pad, seed):
    assume(pad < kernel <= min(size))
    x = np.random.default_rng(seed).integers(-2, 2, (2, 3, *size))  # with ties
    case = Case("Pooling", f"pooling_param {{ kernel_size: {kernel} stride: {stride} pad: {pad} }}", [x])
    plain, masked = (
        run_forward_backward(variant.build_net(dtype=np.float64))[0] for variant in (case, case._replace(tops="y z"))
    )
    y, mask = masked.blobs["y"].data, masked.blobs["z"].data.astype(int).reshape(2, 3, -1)
    np.testing.assert_array_equal(y, plain.blobs["y"].data)
    assert_close(masked.blobs["x0"].diff, plain.blobs["x0"].diff, 1e-12)
    gathered = np.where(mask < 0, np.finfo(float).min, np.take_along_axis(x.reshape(2, 3, -1), mask, 2))
    np.testing.assert_array_equal(gathered.reshape(y.shape), y)


def test_stochastic_pooling_samples_in_proportion_to_values():
    text = define_inputs(x=(4000, 1, 1, 3)) + define_layer(
        "it", "Pooling", "x", "y", "pooling_param { pool: STOCHASTIC global_pooling: true }"
    )
    x = np.tile([1.0, 0, 3], (4000, 1, 1, 1))
    net = caffe.Net.from_text(text, caffe.TRAIN)
    y = net.forward(x=x)["y"]
    assert set(y.flat) == {1, 3}
    assert (y == 3).mean() == pytest.approx(0.75, abs=0.03)
    np.testing.assert_array_equal(net.backward(y=1)["x"], x == y)
    assert caffe.Net.from_text(text, caffe.TEST).forward(x=x)["y"][0] == 2.5


def test_unpooling_inverts_pooling_and_the_last_duplicate_index_wins():
    text = define_inputs(x=(1, 1, 2, 4)) + define_layer(
        "pool", "Pooling", "x", "p mask", "pooling_param { kernel_size: 2 stride: 2 }"
    )
    net = caffe.Net.from_text(text + define_layer("it", "Upsample", "p mask", "y"))
    assert net.forward(x=[[1, 2, 3, 9], [4, 1, 5, 6]])["y"].tolist() == [[[[0, 0, 0, 9], [4, 0, 0, 0]]]]
    net = Case("Upsample", "", [np.array([[[[5, 7]]]]), np.ones((1, 1, 1, 2))]).build_net()
    assert net.forward()["y"][0, 0, 0].tolist() == [0, 7, 0, 0]
    assert net.backward(y=1)["x0"].ravel().tolist() == [0, 1]


def test_interp_does_not_spread_nan_to_exact_positions():
    x = np.array([[[[1, 3, np.nan]]]])
    y = Case("Interp", "interp_param { zoom_factor: 2 }", [x]).build_net().forward()["y"]
    np.testing.assert_array_equal(y.ravel(), [1, 2, 3, np.nan, np.nan])
