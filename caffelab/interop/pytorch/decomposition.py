"""Expressing an operator that has no converter by PyTorch's own definition of it in terms of others."""

from functools import cache
from typing import Any

import torch
from torch._decomp import _core_aten_decompositions_post_autograd

from .converters import has_converter
from .ir import Call, Value, list_results
from .recording import CallList, EagerRecorder, bypass_autograd


@cache
def _load_decompositions() -> dict[Any, Any]:
    return dict(_core_aten_decompositions_post_autograd())


def decompose_call(call: Call) -> tuple[list[Call], list[Value]] | None:
    """Return equivalent calls that all have converters or constant inputs, and their results, or else None."""
    if not call.is_aten or call.may_be_random or call.mutated_names or has_converter(call):
        return None
    operator: Any = call.operator
    decomposition = _load_decompositions().get(operator, operator.decompose)
    tensors = {value: torch.zeros(value.shape, dtype=value.dtype) for value in call.inputs}
    arguments = call.replace_inputs(tensors.__getitem__)
    keywords = {item.name for item in operator._schema.arguments if item.kwarg_only}
    args = [argument for name, argument in arguments.items() if name not in keywords]
    calls = CallList({})
    recorder = EagerRecorder(calls)
    recorder.values.update({tensor: value for value, tensor in tensors.items()})
    try:
        with bypass_autograd(), recorder:
            result = decomposition(*args, **{name: arguments[name] for name in keywords & arguments.keys()})
        results = [recorder.values[tensor] for tensor in list_results(result)]
    except Exception:  # such as for a singular matrix
        return None
    is_constant = dict.fromkeys(call.inputs, False)
    for part in calls.calls:
        are_constants = [is_constant.get(value, value.constant is not None or None) for value in part.inputs]
        is_supported = all(are_constants) or has_converter(part)
        if None in are_constants or part.mutated_names or not is_supported:
            return None
        is_constant |= dict.fromkeys(part.results, all(are_constants))
    return (calls.calls, results) if len(results) == len(call.results) else None
