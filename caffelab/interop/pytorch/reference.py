"""Running the source module itself, with dropout inactive, to verify the imported net."""

from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from ...arrays import Array
from .array_conversion import to_host_array
from .copying import ParameterRestorer, copy_for_run
from .recording import bypass_autograd
from .tracing import explain_example_errors, isolate_run
from .trees import Template, list_leaves

_DROPOUT_OPERATORS = ("dropout", "dropout_", "feature_dropout", "feature_dropout_")


class _InactiveDropoutMode(TorchDispatchMode):
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = func.overloadpacket.__name__
        if name in _DROPOUT_OPERATORS:
            return args[0]
        if name == "scaled_dot_product_attention" and len(args) > 4:
            args = (*args[:4], 0.0, *args[5:])
        return func(*args, **(kwargs or {}))


def run_module(
    module: nn.Module, arguments: Template, tensors: Sequence[torch.Tensor], paths: Collection[str], seed: int
) -> tuple[list[Array], dict[str, Array]]:
    """Return the outputs of a copy of `module`, and the first result of each submodule in `paths`."""
    results: dict[str, Array] = {}

    def record_result(path: str, submodule: nn.Module, args: Any, result: Any) -> None:
        if isinstance(result, torch.Tensor) and path not in results:
            results[path] = to_host_array(result.clone())

    with isolate_run(module, seed), explain_example_errors(tensors):
        model = copy_for_run(module)
        for path, submodule in model.named_modules():
            if path in paths:
                submodule.register_forward_hook(partial(record_result, path))
        args, kwargs = arguments.fill(tensors)
        # The device context also turns off the fused transformer kernels, which zero the padded positions.
        with bypass_autograd(), torch.device("cpu"), ParameterRestorer(module), _InactiveDropoutMode():
            outputs = [tensor.clone() for tensor in list_leaves(model(*args, **kwargs), torch.Tensor)]
    return list(map(to_host_array, outputs)), results
