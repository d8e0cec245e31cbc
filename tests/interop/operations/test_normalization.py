"""The normalization operations against PyTorch."""

from functools import partial

import numpy as np

from caffelab.interop.operands import Weight
from caffelab.interop.operations import normalization
from tests.support.math_operations import F, assert_matches_pytorch, create_weight, sample

X = sample(2, 4, 3, 4)
WEIGHT, BIAS = create_weight("weight", 4), create_weight("bias", 4)
MEAN, VARIANCE = (Weight(key, create_weight(key, 4).values, trainable=False) for key in ("mean", "variance"))


def test_layer_norm_with_stored_computed_and_missing_parameters():
    operation = partial(normalization.apply_layer_norm, axis=-1, eps=1e-3)
    for weight, bias, layer_types in [
        (WEIGHT, BIAS, "LayerNorm"),
        (None, BIAS, "LayerNorm"),
        (None, None, "LayerNorm"),
        (WEIGHT, sample(4), "LayerNorm Add"),
        (sample(4), BIAS, "LayerNorm Mul Add"),
    ]:
        assert_matches_pytorch(
            operation, lambda x, *affine: F.layer_norm(x, (4,), *affine, 1e-3), X, weight, bias, layer_types=layer_types
        )


def test_layer_norm_over_the_channels_and_rms_norm():
    assert_matches_pytorch(
        partial(normalization.apply_layer_norm, axis=1, eps=1e-5, axis_count=1),
        lambda x, *affine: F.layer_norm(x.movedim(1, -1), (4,), *affine).movedim(-1, 1),
        X,
        WEIGHT,
        sample(4),
    )
    operation = partial(normalization.apply_rms_norm, axis=2, eps=0.1)
    assert_matches_pytorch(operation, lambda x, w: F.rms_norm(x, (3, 4), w, 0.1), X, create_weight("weight", 3, 4))


def test_layer_norm_is_accurate_for_a_mean_far_above_the_deviation():
    x = np.float32([[4096 - 1, 4096 + 1] * 500])
    operation = partial(normalization.apply_layer_norm, weight=None, bias=None, axis=1, eps=0)
    assert_matches_pytorch(operation, lambda x: F.layer_norm(x.double(), (1000,), eps=0).float(), x)


def test_group_and_instance_norm():
    operation = partial(normalization.apply_group_norm, group_count=2, eps=1e-5)
    assert_matches_pytorch(operation, lambda x, *a: F.group_norm(x, 2, *a), X, WEIGHT, BIAS, layer_types="GroupNorm")
    assert_matches_pytorch(
        operation, lambda x, *a: F.group_norm(x, 2, *(v.repeat_interleave(2) for v in a)), X, sample(2), sample(2) + 1
    )
    operation = partial(normalization.apply_instance_norm, eps=1e-5)
    assert_matches_pytorch(operation, lambda x, *a: F.instance_norm(x, None, None, *a), sample(2, 4, 5), WEIGHT, BIAS)


def test_batch_norm():
    def compute_reference(x, weight, bias, mean, variance):
        return F.batch_norm(x, mean, variance, weight, bias, training=mean is None)

    operation = partial(normalization.apply_batch_norm, eps=1e-5)
    for x in (X, sample(3, 4, 5), sample(5, 4)):
        for affine in [(WEIGHT, BIAS), (WEIGHT, None), (None, None), (sample(4), BIAS)]:
            for statistics in [(MEAN, VARIANCE), (None, None)]:
                assert_matches_pytorch(operation, compute_reference, x, *affine, *statistics)
    computed = (MEAN.values, VARIANCE.values)
    assert_matches_pytorch(
        operation, lambda x, w, b, m, v: compute_reference(x, w, b, m.detach(), v.detach()), X, WEIGHT, BIAS, *computed
    )
