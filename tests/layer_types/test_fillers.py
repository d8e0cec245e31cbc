"""Fillers, and the random number generator that they use."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import caffelab as caffe
from caffelab.layer_types.randomness import get_generator, use_generator
from tests.support.nets import define_inputs, define_layer


def create_filled_weights(filler, shape=(60, 40, 3, 3)):
    settings = f"convolution_param {{ num_output: {shape[0]} kernel_size: {shape[2]} weight_filler {{ {filler} }} }}"
    return (
        caffe.Net.from_text(define_inputs(x=(1, *shape[1:])) + define_layer("it", "Convolution", "x", "y", settings))
        .params["it"][0]
        .data
    )


@pytest.mark.parametrize(
    ("filler", "mean", "variance"),
    [
        ("value: 2", 2, 0),
        ('type: "uniform" min: 1 max: 4', 2.5, 0.75),
        ('type: "gaussian" mean: 1 std: 0.5', 1, 0.25),
        ('type: "gaussian" sparse: 15', 0, 0.25),
        ('type: "xavier"', 0, 1 / 360),
        ('type: "xavier" variance_norm: FAN_OUT', 0, 1 / 540),
        ('type: "msra"', 0, 2 / 360),
        ('type: "msra" variance_norm: AVERAGE', 0, 2 / 450),
        ('type: "positive_unitball"', 1 / 360, 1 / 360**2 / 3),
    ],
)
def test_filler_mean_and_variance(filler, mean, variance):
    weights = create_filled_weights(filler)
    assert weights.mean() == pytest.approx(mean, abs=0.03 * variance**0.5)
    assert weights.var() == pytest.approx(variance, rel=0.06)


@pytest.mark.parametrize(("size", "ramp"), [(4, [0.25, 0.75, 0.75, 0.25]), (3, [0.5, 1, 0.5])])
def test_bilinear_filler(size, ramp):
    np.testing.assert_allclose(
        create_filled_weights('type: "bilinear"', (2, 1, size, size))[1, 0], np.outer(ramp, ramp)
    )


def test_generator_override_is_thread_local():
    default, other = get_generator(), np.random.default_rng(0)
    with ThreadPoolExecutor(1) as pool, use_generator(other):
        assert get_generator() is other
        assert pool.submit(get_generator).result() is default
    assert get_generator() is default


def test_seed_makes_fillers_reproducible():
    draws = []
    for seed in (5, 5, 6):
        caffe.set_random_seed(seed)
        draws.append(create_filled_weights('type: "gaussian"'))
    assert (draws[0] == draws[1]).all()
    assert (draws[0] != draws[2]).any()


def test_a_block_that_an_interrupt_abandoned_does_not_change_a_later_one():
    default, (outer, inner, later) = get_generator(), map(np.random.default_rng, range(3))
    with use_generator(outer):
        abandoned = use_generator(inner)
        abandoned.__enter__()
    assert get_generator() is default
    with use_generator(later):
        del abandoned
        assert get_generator() is later
    assert get_generator() is default


def test_seed_takes_effect_while_a_traceback_keeps_an_abandoned_block_open():
    abandoned = use_generator(np.random.default_rng(1))
    abandoned.__enter__()
    caffe.set_random_seed(5)
    expected = np.random.default_rng(5).random(2)
    assert get_generator().random() == expected[0]
    del abandoned
    assert get_generator().random() == expected[1]
