"""Finding what a model does only in training, and adding it to the trace of its present mode.

Stochastic depth and attention dropout leave no operator in a trace in eval mode. An eager run in training mode shows
them, so its calls are matched with the trace's.
"""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

import torch

from .ir import Call, Value, select_required_calls

_MASK_SAMPLE_COUNT = 64
_NUMBER_ARGUMENTS = ("self", "other", "exponent", "alpha", "value", "fill_value", "min", "max", "scale")
CallKey = tuple[str, str, int]  # the scope, the operator's name, and the number of earlier calls with those


class RandomMask(NamedTuple):
    """A multiplication of `source` by random zeros and 1 / (1 - ratio), by `calls`."""

    source: Value
    ratio: float
    shared_axes: list[int]
    calls: list[Call]


def shared_dropout(x: torch.Tensor, ratio: float, shared_axes: list[int]) -> torch.Tensor:
    """The operator that stands for a RandomMask. It has a converter, so this body runs only to fold a constant."""
    return x


def find_random_masks(calls: list[Call]) -> dict[Value, RandomMask]:
    """Return the hand-written forms of dropout in `calls`, by their results."""
    producers = {value: call for call in calls for value in call.results}
    consumers = {value: call for call in reversed(calls) for value in call.inputs}
    is_random: dict[Value, bool] = {}  # for the values that depend on no input or parameter
    masks = {}
    for call in calls:
        inputs = call.inputs
        if all(value in is_random or value.constant is not None for value in inputs):
            is_random |= dict.fromkeys(call.results, call.is_random or any(map(is_random.get, inputs)))
        elif call.name == "mul" and len(inputs) == 2 and any(map(is_random.get, inputs)):
            noise, source = inputs if is_random.get(inputs[0]) else inputs[::-1]
            noise_calls = select_required_calls(calls, [noise])
            scale, chain = _sample_mask_scale(noise_calls, noise), [call]
            if scale == 1 and (factor := _get_factor(producers.get(source))) > 1:
                scale, chain, source = factor, [producers[source], call], producers[source].inputs[0]
            elif scale == 1 and (factor := _get_factor(consumers.get(call.results[0]))) > 1:
                scale, chain = factor, [call, consumers[call.results[0]]]
            if scale > 1 and source.shape == call.results[0].shape:
                shape = (1,) * (source.ndim - noise.ndim) + noise.shape
                axes = [axis for axis, size in enumerate(shape) if size == 1 and (axis or source.shape[0] > 1)]
                masks[chain[-1].results[0]] = RandomMask(source, round(1 - 1 / scale, 6), axes, chain + noise_calls)
    return masks


def _sample_mask_scale(calls: list[Call], noise: Value) -> float:
    """Return the value of the nonzero elements of `noise`, or 0 if they have different values."""
    nonzero_values: set[float] = set()
    for sample_index in range(_MASK_SAMPLE_COUNT):
        tensors = {value: value.constant for call in calls for value in call.inputs}
        for call in calls:
            tensors |= zip(call.results, call.run(tensors))
        nonzero_values |= set(torch.unique(tensors[noise])[:3].tolist()) - {0}
        if nonzero_values and sample_index:
            break
    return float(nonzero_values.pop()) if len(nonzero_values) == 1 else 0.0


def _get_factor(call: Call | None) -> float:
    """Return the number by which `call` multiplies a tensor, or 0 if it does something else."""
    other = call.arguments.get("other") if call else None
    if call is None or call.name not in ("mul", "div") or not isinstance(other, int | float) or not other:
        return 0.0
    return other if call.name == "mul" else 1 / other


def _index_calls(calls: list[Call], excluded: Collection[Call] = ()) -> dict[CallKey, Call]:
    counts: Counter[tuple[str, str]] = Counter()
    indexed = {}
    for call in calls:
        if call not in excluded:
            indexed[call.scope, call.name, counts[call.scope, call.name]] = call
            counts[call.scope, call.name] += 1
    return indexed


def _has_other_numbers(call: Call, counterpart: Call) -> bool:
    """Return whether the two calls compute with different numbers, as `x / len(x)` does at two batch sizes."""
    pairs = ((call.arguments.get(name), counterpart.arguments.get(name)) for name in _NUMBER_ARGUMENTS)
    return any(isinstance(a, int | float) and isinstance(b, int | float) and repr(a) != repr(b) for a, b in pairs)


def merge_training_behavior(
    calls: list[Call], training_calls: list[Call], masks: dict[Value, RandomMask], is_training: bool
) -> list[Call]:
    """Return `calls` with the dropout and the `training` arguments of `training_calls`, which has `masks`.

    `is_training` says whether `calls` are for the TRAIN phase.
    """
    indexed = _index_calls(calls)
    counterparts = _index_calls(training_calls, {call for mask in masks.values() for call in mask.calls})
    masks = masks | {
        call.results[0]: RandomMask(call.inputs[0], call.arguments["p"], [], [call])
        for key, call in counterparts.items()
        if call.name == "dropout" and call.is_training and key not in indexed
    }
    producer_keys = {
        value: key for index in (indexed, counterparts) for key, call in index.items() for value in call.results
    }
    merged: list[Call] = []
    dropped: dict[Value, Value] = {}

    def apply_masks(value: Value, counterpart: Value | None) -> Value:
        if counterpart is None or counterpart not in masks:
            return value
        if counterpart not in dropped:
            mask = masks[counterpart]
            source = apply_masks(value, mask.source)
            if source is value and producer_keys.get(value) != producer_keys.get(mask.source):
                return value
            arguments = {"x": source, "ratio": mask.ratio, "shared_axes": mask.shared_axes}
            merged.append(Call(shared_dropout, arguments, [value.create_similar()], mask.calls[0].scope))
            dropped[counterpart] = merged[-1].results[0]
        return dropped[counterpart]

    for key, call in indexed.items():
        counterpart = counterparts.get(key)
        is_active = counterpart.is_training if counterpart else call.is_training or not is_training
        call = replace(call, is_training_by_phase=(is_active, call.is_training and not is_training))
        if counterpart:
            call.holds_batch_size = _has_other_numbers(call, counterpart)
            inputs = iter(counterpart.inputs)
            call.arguments = call.replace_inputs(lambda value, inputs=inputs: apply_masks(value, next(inputs, None)))  # type: ignore[misc]
            for name in ("p",) if "dropout" in call.name else ("dropout_p",):
                if name in counterpart.arguments:
                    call.arguments[name] = counterpart.arguments[name]
        merged.append(call)
    return merged
