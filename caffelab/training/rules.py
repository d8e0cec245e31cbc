"""The update rules.

Each takes the gradient `g`, two history arrays and the hyperparameters. It returns the update, which is subtracted
from the parameter, and the new histories. The rules run on arrays, and `compile_fused_step` compiles the same code
for scalars, so that a step reads and writes memory once.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numba
import numpy as np
from numba.extending import register_jitable

from ..arrays import Array
from ..backends.cpu.jit import jit_with_cache

Values = Any  # an array or a scalar
RuleResult = tuple[Values, Values, Values]
_ONE = np.float32(1)  # A plain 1 would make Numba compute in float64.


@register_jitable
def apply_sgd(
    g: Values, velocity: Values, _: Values, rate: float, momentum: float, decay: float, delta: float
) -> RuleResult:
    velocity = momentum * velocity + rate * g
    return velocity, velocity, _


@register_jitable
def apply_nesterov(
    g: Values, velocity: Values, _: Values, rate: float, momentum: float, decay: float, delta: float
) -> RuleResult:
    velocity = momentum * velocity + rate * g
    return momentum * velocity + rate * g, velocity, _


@register_jitable
def apply_adagrad(
    g: Values, squares: Values, _: Values, rate: float, momentum: float, decay: float, delta: float
) -> RuleResult:
    squares = squares + g * g
    return rate * g / (np.sqrt(squares) + delta), squares, _


@register_jitable
def apply_rmsprop(
    g: Values, squares: Values, _: Values, rate: float, momentum: float, decay: float, delta: float
) -> RuleResult:
    squares = decay * squares + (_ONE - decay) * g * g
    return rate * g / (np.sqrt(squares) + delta), squares, _


@register_jitable
def apply_adadelta(
    g: Values, squares: Values, squared_updates: Values, rate: float, momentum: float, _: float, delta: float
) -> RuleResult:
    squares = momentum * squares + (_ONE - momentum) * g * g
    update = g * np.sqrt((squared_updates + delta) / (squares + delta))
    return rate * update, squares, momentum * squared_updates + (_ONE - momentum) * update * update


@register_jitable
def apply_adam(
    g: Values, mean: Values, squares: Values, rate: float, momentum: float, decay: float, delta: float
) -> RuleResult:
    """`rate` includes the bias correction."""
    mean = momentum * mean + (_ONE - momentum) * g
    squares = decay * squares + (_ONE - decay) * g * g
    return rate * mean / (np.sqrt(squares) + delta), mean, squares


@register_jitable
def add_weight_decay(g: Values, w: Values, l1: float, l2: float) -> Values:
    return g + l2 * w + l1 * np.sign(w)


class Rule(NamedTuple):
    function: Callable[..., RuleResult]
    history_count: int = 1
    decay_field: str = "rms_decay"  # the setting that is passed as `decay`
    update_is_history: bool = False  # whether the update equals the new history, so that one array holds both


RULES = {
    "SGD": Rule(apply_sgd, update_is_history=True),
    "Nesterov": Rule(apply_nesterov),
    "AdaGrad": Rule(apply_adagrad),
    "RMSProp": Rule(apply_rmsprop),
    "AdaDelta": Rule(apply_adadelta, 2),
    "Adam": Rule(apply_adam, 2, "momentum2"),
}


@cache
def compile_fused_step(rule: Rule) -> Callable[..., tuple[float, float, float]]:
    """Return a kernel that updates one flat parameter from the index `start`, where `g` is that part's gradient."""
    function, has_second = rule.function, rule.history_count == 2
    first_history_row = int(not rule.update_is_history)

    def step(
        w: Array,
        g: Array,
        first: Array,
        second: Array,
        new_w: Array,
        outputs: Array,
        settings: Array,
        gradient_scale: float,
        start: int,
    ) -> tuple[float, float, float]:
        """Fill `new_w`, and the rows of `outputs` with the update and the histories.

        Return the sums of squares of the gradient, the update and the new weights.
        """
        rate, momentum, decay, delta, l1, l2, flush_threshold = settings
        gradient_sum = update_sum = weight_sum = zero = w.dtype.type(0)
        stop = start + len(g)
        w, first, second, new_w = w[start:stop], first[start:stop], second[start:stop], new_w[start:stop]
        updates, firsts = outputs[0][start:stop], outputs[first_history_row][start:stop]
        seconds = outputs[-1][start:stop]
        for i in range(len(w)):
            gradient = gradient_scale * g[i]
            update, new_first, new_second = function(
                add_weight_decay(gradient, w[i], l1, l2),
                first[i],
                second[i] if has_second else zero,
                rate,
                momentum,
                decay,
                delta,
            )
            # The history of a dead unit would decay to denormal numbers, which are many times slower.
            firsts[i] = zero if abs(new_first) < flush_threshold else new_first
            if has_second:
                seconds[i] = zero if abs(new_second) < flush_threshold else new_second
            if first_history_row:
                updates[i] = update
            new_w[i] = w[i] - update
            gradient_sum += gradient * gradient
            update_sum += update * update
            weight_sum += new_w[i] * new_w[i]
        return gradient_sum, update_sum, weight_sum

    step.__name__ = f"{function.__name__}_step"  # Each rule has its own files in Numba's cache.
    return jit_with_cache(numba.njit, nogil=True, error_model="numpy", fastmath={"reassoc", "nsz", "contract"})(step)
