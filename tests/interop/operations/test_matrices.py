"""Linear layers, matrix products and Einstein sums against PyTorch."""

from functools import partial

import numpy as np
import pytest

from caffelab.interop.operations.matrices import apply_einsum, apply_gemm, apply_linear, apply_matmul
from tests.support.math_operations import F, assert_matches_pytorch, create_weight, sample, torch


@pytest.mark.parametrize("shape", [(4,), (2, 4), (2, 3, 4), (2, 1, 3, 4)])
def test_linear(shape):
    x, weight, bias = sample(*shape), create_weight("weight", 5, 4), create_weight("bias", 5)
    assert_matches_pytorch(apply_linear, F.linear, x, weight, bias, layer_types="InnerProduct")
    assert_matches_pytorch(apply_linear, F.linear, x, sample(5, 4), bias, layer_types="MatMul Add")
    assert_matches_pytorch(apply_matmul, torch.matmul, x, create_weight("weight", 4, 5), layer_types="InnerProduct")


@pytest.mark.parametrize("a", [(4,), (3, 4), (2, 1, 3, 4)])
@pytest.mark.parametrize("b", [(4,), (4, 5), (3, 4, 2)])
def test_matmul_broadcasts(a, b):
    assert_matches_pytorch(apply_matmul, torch.matmul, sample(*a), sample(*b), layer_types="MatMul")


def test_matmul_of_integers_and_of_large_stacks():
    assert_matches_pytorch(apply_matmul, torch.matmul, np.arange(6).reshape(2, 3), np.arange(3))
    assert_matches_pytorch(apply_matmul, torch.matmul, sample(2, 3, 40, 8) / 4, sample(3, 8, 50) / 4)


def test_gemm():
    operation = partial(apply_gemm, alpha=0.5, beta=2, transpose_a=True, transpose_b=True)
    assert_matches_pytorch(operation, lambda a, b, c: a.T @ b.T / 2 + 2 * c, sample(4, 3), sample(5, 4), sample(3, 1))
    weight, bias = create_weight("weight", 4, 5), create_weight("bias", 1, 5)
    assert_matches_pytorch(
        apply_gemm, lambda a, b, c: a @ b + c, sample(3, 4), weight, bias, layer_types="InnerProduct"
    )
    assert_matches_pytorch(partial(apply_gemm, beta=0), lambda a, b, c: a @ b, sample(3, 4), weight, np.nan)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd, bhkd -> bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("...ij,...jk", [(2, 1, 3, 4), (5, 4, 2)]),
        ("ij,jk,kl->li", [(2, 3), (3, 4), (4, 5)]),
        ("ij,ij->i", [(3, 1), (3, 4)]),
        ("...ii->...i", [(2, 3, 3)]),
        ("iij,k->k", [(3, 3, 2), (4,)]),
        ("...i->i", [(2, 3, 4)]),
        ("aB", [(2, 3)]),
        ("i,i", [(4,), (4,)]),
    ],
)
def test_einsum(equation, shapes):
    operands = [sample(*shape) for shape in shapes]
    assert_matches_pytorch(lambda b, *x: apply_einsum(b, equation, x), partial(torch.einsum, equation), *operands)
