"""An autograd.Function or a module on its own, as the code of an Opaque layer."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from ...arrays import Array
from ...errors import CaffeLabError
from ...layer_types.opaque import register_opaque_function
from .array_conversion import to_host_array
from .copying import copy_to_host, unwrap_module
from .ir import Call, Value, bind_arguments
from .opaque_calls import AutogradFunction, OpaqueCall, StatelessModule, list_state
from .opaque_function import TorchFunction


class IsolatedOperator(NamedTuple):
    settings: dict[str, str]  # the `opaque_param` of a layer that runs it
    top_count: int
    params: list[Array]  # a module's parameters and floating-point buffers
    is_training: bool
    overwritten_bottoms: list[int]  # those that forward modifies without declaring or returning them


def isolate_operator(operator: Any, arguments: Sequence[Any]) -> IsolatedOperator:
    """Prepare the call `operator(*arguments)`. The NumPy arrays among `arguments` are its layer's bottoms."""
    if isinstance(operator, type) and issubclass(operator, nn.Module):
        raise CaffeLabError(f"{operator.__name__} is a class. Pass an instance, as in {operator.__name__}(...).")
    is_module = isinstance(operator, nn.Module)
    module = copy_to_host(unwrap_module(operator)).float() if is_module else nn.Module()
    label, state = type(module).__name__ if is_module else operator.__name__, list_state(module)
    function = StatelessModule(module) if is_module else AutogradFunction(operator)
    args = tuple(_to_example(x) if isinstance(x, np.ndarray) else x for x in arguments)
    tensors = [x for x in args if isinstance(x, torch.Tensor)]
    call = OpaqueCall(label, (args, {}), function)
    try:
        with torch.no_grad(), torch.random.fork_rng([]):
            results = call.run_example([*tensors, *state.values()])
    except Exception as error:
        raise CaffeLabError(f"PyTorch raised {type(error).__name__} in {label}: {error}") from error
    if not (top_count := len(call.result_template.paths)):
        raise CaffeLabError(f"{label} returns no tensor.")
    bottoms, tops = list(map(Value, tensors)), list(map(Value, results))
    state_values = [Value(tensor, tensor, key) for key, tensor in state.items()]
    weights = [value for value in state_values if value.dtype.is_floating_point]
    constants = {value: value.constant for value in state_values if value not in weights}
    calls = [Call(call, bind_arguments(call, [*bottoms, *state_values], {}), tops, "")]
    is_training = is_module and module.training
    code = TorchFunction(calls, bottoms, weights, constants, tops[:top_count], is_training, follows_definitions=False)
    overwritten = [
        index
        for index, contents in zip(call.mutated_indices, results[top_count:])
        if not any(torch.equal(contents, result) for result in results[:top_count])
    ]
    params = [to_host_array(value.constant) for value in weights]
    settings = {"label": label, "function_id": register_opaque_function(code)}
    return IsolatedOperator(settings, top_count, params, is_training, overwritten)


def _to_example(array: Array) -> torch.Tensor:
    return torch.from_numpy(np.array(array, np.float32 if array.dtype.kind == "f" else None))
