"""Applying an update rule to all the learned parameters, on the device that holds their gradients."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array
from ..backends.cpu.thread_pool import parallel_for
from ..backends.device import CPU
from ..backends.elementwise import ElementwiseCall
from .rules import Rule, Values, add_weight_decay, compile_fused_step

_CHUNK_SIZE = 1 << 16  # elements for one CPU task
_FLUSH_THRESHOLDS = {4: 1e-30, 8: 1e-290}  # by item size


class Operands(NamedTuple):
    """One parameter's arrays, on the device. `history` has a row for each of the rule's histories."""

    gradient: Array
    weights: Array
    history: Array


class Hyperparameters(NamedTuple):
    """The settings of one parameter's step. `gradient_scale` applies before the weight decay is added."""

    rate: float
    momentum: float
    decay: float
    delta: float
    l1: float
    l2: float
    gradient_scale: float


class StepResult(NamedTuple):
    """`squared_norms` are those of the gradient, the update and the new weights."""

    weights: Array
    update: Array
    history: Array
    squared_norms: Sequence[float]


def compute_norms(device: Any, operands: list[Operands], settings: list[Hyperparameters]) -> Array:
    """Return a row for each parameter: the L2 norms of its weights and of its regularised gradient."""
    if device is CPU:
        terms = (_get_norm_operands(g.reshape(w.shape), w, *setting) for (g, w, _), setting in zip(operands, settings))
        # BLAS is avoided, since its threads would keep spinning and compete with the kernels.
        return np.sqrt([[np.einsum("i,i", x.ravel(), x.ravel(), dtype=float) for x in pair] for pair in terms])
    calls = [ElementwiseCall(_square_norm_operands, (g, w), setting) for (g, w, _), setting in zip(operands, settings)]
    return np.sqrt(device.map_and_sum(calls, 2)[1])


def compute_steps(
    device: Any, rule: Rule, operands: list[Operands], settings: list[Hyperparameters]
) -> list[StepResult]:
    """Return new arrays on `device`. The operands are not changed."""
    if device is CPU:
        return [_compute_step_on_cpu(rule, *pair) for pair in zip(operands, settings)]
    step, calls = _get_elementwise_step(rule), []
    for (gradient, weights, history), setting in zip(operands, settings):
        gradient = gradient if gradient.shape == weights.shape else gradient.reshape(weights.shape)
        calls.append(ElementwiseCall(step, (gradient, weights, history[0], history[-1]), setting))
    stacks, sums = device.map_and_sum(calls, 3)
    return [StepResult(stack[0], stack[1], stack[2:], squares) for stack, squares in zip(stacks, sums.tolist())]


def _get_norm_operands(gradient: Values, weights: Values, *settings: Any) -> tuple[Values, Values]:
    setting = Hyperparameters(*settings)
    return weights, add_weight_decay(setting.gradient_scale * gradient, weights, setting.l1, setting.l2)


def _square_norm_operands(*arguments: Values) -> list[Values]:
    return [x * x for x in _get_norm_operands(*arguments)]


@cache
def _get_elementwise_step(rule: Rule) -> Callable[..., list[Values]]:
    def step(gradient: Values, weights: Values, first: Values, second: Values, *settings: Any) -> list[Values]:
        rate, momentum, decay, delta, l1, l2, gradient_scale = settings
        gradient = gradient_scale * gradient
        total = add_weight_decay(gradient, weights, l1, l2)
        update, *histories = rule.function(total, first, second, rate, momentum, decay, delta)
        weights = weights - update
        return [weights, update, *histories[: rule.history_count], *(x * x for x in (gradient, update, weights))]

    return step


def _compute_step_on_cpu(rule: Rule, operands: Operands, settings: Hyperparameters) -> StepResult:
    shape, size, dtype = operands.weights.shape, operands.weights.size, operands.weights.dtype
    row_count = rule.history_count + (not rule.update_is_history)
    weights, rows = np.empty(shape, dtype), np.empty((row_count, size), dtype)
    old_weights, first, second = map(_flatten_read_only, (operands.weights, operands.history[0], operands.history[-1]))
    *scalars, gradient_scale = settings
    step, scale = compile_fused_step(rule), dtype.type(gradient_scale)
    outputs = weights.reshape(-1), rows, np.array([*scalars, _FLUSH_THRESHOLDS[dtype.itemsize]], dtype)

    def update_range(gradient: Array, start: int) -> tuple[float, ...]:
        return step(old_weights, _flatten_read_only(gradient), first, second, *outputs, scale, start)

    squared_norms = _run_in_chunks(update_range, operands.gradient)
    return StepResult(weights, rows[0].reshape(shape), rows[-rule.history_count :], squared_norms)


def _run_in_chunks(update_range: Callable[[Array, int], tuple[float, ...]], gradient: Array) -> Sequence[float]:
    """Split a large parameter among the threads. The chunks' sums are added in order, so they are deterministic.

    The kernels store a gradient in another order than its weights, so each thread reorders its chunk, in its cache.
    """
    if gradient.size <= _CHUNK_SIZE:
        return update_range(gradient, 0)
    rows = gradient.reshape(-1) if gradient.flags.c_contiguous else gradient
    row_size = rows.size // len(rows)
    step = max(1, _CHUNK_SIZE // row_size)
    sums: dict[int, tuple[float, ...]] = {}
    starts = range(0, len(rows), step)
    parallel_for(lambda row: sums.update({row: update_range(rows[row : row + step], row * row_size)}), starts)
    return [sum(terms) for terms in zip(*map(sums.get, starts))]


def _flatten_read_only(array: Array) -> Array:
    """Return a contiguous and read-only vector, so that one compiled signature serves all parameters."""
    flat = (array if array.flags.aligned else array.copy()).ravel()
    flat.flags.writeable = False
    return flat
