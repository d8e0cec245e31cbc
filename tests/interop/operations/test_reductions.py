"""Reductions and sorting against PyTorch, with ties, zeros, infinities and NaN."""

from functools import partial

import numpy as np
import pytest

from caffelab.interop.operations import reductions
from tests.support.math_operations import assert_matches_pytorch, sample, torch

TIES = np.float32([[1, 3, 3, 2], [0, 2, -1, 2], [0, 5, 0, 1], [0, 0, 0, 0]])
NON_FINITE = np.float32([[1, np.nan, 3, np.nan], [-np.inf] * 4, [np.inf, 0, np.inf, 1]])
REFERENCES = {
    **{name: getattr(torch, name) for name in ("sum", "mean", "prod", "any", "all")},
    "max": torch.amax,
    "min": torch.amin,
    "l1": lambda x, *axes: x.abs().sum(*axes),
    "l2": lambda x, *axes: torch.linalg.vector_norm(x, 2, *axes),
    "sum_square": lambda x, *axes: x.square().sum(*axes),
    "log_sum": lambda x, *axes: x.sum(*axes).log(),
    "log_sum_exp": torch.logsumexp,
    "variance": lambda x, axis, keepdim: x.var(axis, keepdim=keepdim),
    "std": lambda x, axis, keepdim: x.std(axis, keepdim=keepdim),
}


def assert_reduction(name, x, axis, keepdims, **options):
    assert_matches_pytorch(
        lambda builder, x: reductions.apply_reduce(builder, name, x, [axis], keepdims, correction=1),
        lambda x: REFERENCES[name](x, axis, keepdims),
        x,
        **options,
    )


@pytest.mark.parametrize("name", REFERENCES)
def test_reductions(name):
    assert_reduction(name, abs(sample(2, 3, 4)), -2, True)
    assert_reduction(name, TIES, 1, False)
    assert_reduction(name, NON_FINITE, 1, False, checks_gradients=False)
    if name in ("sum", "prod", "max", "min", "any", "all"):
        assert_reduction(name, TIES.astype(np.int32), 0, False)
        assert_reduction(name, TIES > 1, 1, False)
    if name in ("sum", "prod", "mean", "l2", "log_sum_exp", "any", "all"):
        assert_reduction(name, np.zeros((2, 0), np.float32), 1, True)


def test_all_axes_no_axes_and_global_pooling():
    def bind(name, axes):
        return lambda builder, x: reductions.apply_reduce(builder, name, x, axes)

    x = sample(2, 3, 4, 5)
    assert_matches_pytorch(bind("sum", None), torch.sum, x)
    assert_matches_pytorch(bind("mean", [0]), lambda x: x.mean(0), np.array(2, np.float32))
    assert_matches_pytorch(bind("sum_square", ()), torch.square, x)
    assert_matches_pytorch(bind("mean", [-1, -2]), lambda x: x.mean((2, 3)), x, layer_types="Pooling Flatten")


@pytest.mark.parametrize("x", [TIES, NON_FINITE])
@pytest.mark.parametrize("name", ["max", "min"])
def test_extrema_and_their_indices(name, x):
    assert_matches_pytorch(lambda b, x: reductions.apply_extremum(b, name, x, 1), lambda x: getattr(x, name)(1), x)
    reference = getattr(torch, f"arg{name}")
    assert_matches_pytorch(lambda b, x: reductions.apply_arg_reduce(b, name, x, None), reference, x)
    assert_matches_pytorch(
        lambda b, x: reductions.apply_arg_reduce(b, name, x, -1, select_last=True),
        lambda x: 3 - reference(x.flip(1), 1),
        x,
    )


@pytest.mark.parametrize("x", [TIES, NON_FINITE, TIES.astype(np.uint8)])
@pytest.mark.parametrize("largest", [False, True])
def test_top_k_is_a_stable_sort(x, largest):
    for k in (None, 0, 2):
        assert_matches_pytorch(
            partial(reductions.apply_top_k, k=k, largest=largest),
            lambda x, k=k: tuple(top[:, :k] for top in x.sort(dim=1, descending=largest, stable=True)),
            x,
        )


def test_cumsum():
    for x in (sample(3, 200, 2), TIES > 1):
        assert_matches_pytorch(partial(reductions.apply_cumsum, axis=1), lambda x: x.cumsum(1), x)
