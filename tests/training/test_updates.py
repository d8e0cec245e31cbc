import numpy as np
import pytest

from caffelab.backends.device import CPU
from caffelab.training.rules import RULES
from caffelab.training.updates import Hyperparameters, Operands, compute_steps


@pytest.mark.parametrize("shape", [(150, 101, 3, 3), (1, 20000, 2, 2)])
def test_a_large_gradient_in_another_axis_order_updates_each_weight(shape):
    rng = np.random.default_rng(0)
    weights, velocity = rng.standard_normal((2, *shape), np.float32)
    gradient = rng.standard_normal(shape[::-1], np.float32).T
    operands, settings = Operands(gradient, weights, velocity.reshape(1, -1)), Hyperparameters(0.1, 0.9, 0, 0, 0, 0, 1)
    (result,) = compute_steps(CPU, RULES["SGD"], [operands], [settings])
    update = 0.9 * velocity + 0.1 * gradient
    np.testing.assert_allclose(result.weights, weights - update, atol=1e-6)
    expected_norms = [np.sum(np.square(x, dtype=float)) for x in (gradient, update, weights - update)]
    np.testing.assert_allclose(result.squared_norms, expected_norms, rtol=1e-4)
