"""Learning rate policies: functions of the SolverParameter, the iteration and Caffe's `current_step`."""

from collections.abc import Callable
from copy import deepcopy
from math import exp, inf

from ..errors import CaffeLabError
from ..formats.schema import Message


def advance_step(param: Message, iteration: int, current_step: int) -> int:
    """Return `current_step` for `iteration`, given its value at the previous iteration.

    As in Caffe, it is also the index of the next `stepvalue`, and `multistep` increments it at most once per iteration.
    """
    if param.lr_policy == "step" and param.stepsize > 0:
        return iteration // param.stepsize
    if param.lr_policy == "multistep" and current_step < len(param.stepvalue):
        return current_step + (iteration >= param.stepvalue[current_step])
    return current_step


def _compute_sigmoid(x: float) -> float:
    return 1 / (1 + exp(min(-x, 700)))


# Each maps (param, iteration, current_step) to the multiplier of `base_lr`.
POLICIES: dict[str, Callable[[Message, int, int], float]] = {
    "fixed": lambda param, iteration, step: 1,
    "step": lambda param, iteration, step: param.gamma**step,
    "multistep": lambda param, iteration, step: param.gamma**step,
    "exp": lambda param, iteration, step: param.gamma**iteration,
    "inv": lambda param, iteration, step: (1 + param.gamma * iteration) ** -param.power,
    "poly": lambda param, iteration, step: max(1 - iteration / param.max_iter, 0) ** param.power,
    "sigmoid": lambda param, iteration, step: _compute_sigmoid(param.gamma * (iteration - param.stepsize)),
}


def compute_learning_rate(param: Message, iteration: int, current_step: int) -> float:
    if iteration < param.rampup_interval:  # NVCaffe's
        return param.rampup_lr + (param.base_lr - param.rampup_lr) * (iteration / param.rampup_interval) ** 2
    if iteration < param.warmup_iter:  # Intel's
        return param.warmup_start_lr + (param.base_lr - param.warmup_start_lr) * iteration / param.warmup_iter
    try:
        return param.base_lr * POLICIES[param.lr_policy](param, iteration, current_step)
    except (OverflowError, ZeroDivisionError):
        return inf


def compute_base_lr(param: Message, iteration: int, current_step: int, rate: float) -> float:
    """Return the `base_lr` that gives `rate` at `iteration`. Under every policy the rate is affine in `base_lr`."""
    trial = deepcopy(param)
    trial.base_lr = 0
    offset = compute_learning_rate(trial, iteration, current_step)
    trial.base_lr = 1
    slope = compute_learning_rate(trial, iteration, current_step) - offset
    if not slope > 0 or not 0 <= (rate - offset) / slope < 1e38:
        raise CaffeLabError(
            f"No `base_lr` gives the rate {rate:g} at iteration {iteration} under the policy {param.lr_policy}. "
            'Set solver.param.lr_policy = "fixed" first.'
        )
    return (rate - offset) / slope
