"""Private copies of a module, so that the user's own is never run or changed."""

import copy
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.nn.parameter import is_lazy
from torch.utils._python_dispatch import TorchDispatchMode

from ...errors import CaffeLabError
from .trees import list_leaves

_CONTAINER_TYPES = (list, dict, set)


def unwrap_module(module: nn.Module) -> nn.Module:
    """Return the module inside DataParallel, DistributedDataParallel and torch.compile."""
    while True:
        if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
            module = module.module
        elif "_orig_mod" in module._modules:
            module = module.get_submodule("_orig_mod")
        else:
            return module


def copy_module(module: nn.Module, copy_tensor: Callable[[torch.Tensor], torch.Tensor]) -> nn.Module:
    """Return a deep copy of `module`, in which `copy_tensor` gives the contents of each tensor.

    Unlike `copy.deepcopy`, it accepts computed tensors, shares the attributes that cannot be copied, and rebinds the
    closures that refer to a submodule.
    """
    modules = list(module.modules())
    memo: dict[int, Any] = {id(original): object.__new__(type(original)) for original in modules}
    for original in modules:
        for tensor in list_leaves(list(vars(original).values()), torch.Tensor):
            if id(tensor) not in memo:
                contents = copy_tensor(tensor)
                is_parameter = isinstance(tensor, nn.Parameter)
                memo[id(tensor)] = nn.Parameter(contents, tensor.requires_grad) if is_parameter else contents
    for original in modules:
        attributes = vars(memo[id(original)])
        for name, attribute in vars(original).items():
            try:
                attributes[name] = copy.deepcopy(attribute, memo)
            except Exception:  # a lock, a file or a generator
                attributes[name] = copy.copy(attribute) if isinstance(attribute, _CONTAINER_TYPES) else attribute
        attributes.pop("_compiled_call_impl", None)
    for original in modules:
        duplicate = memo[id(original)]
        for namespace in (vars(duplicate), duplicate._forward_pre_hooks, duplicate._forward_hooks):
            namespace.update({name: _rebind_closure(item, memo) for name, item in namespace.items() if callable(item)})
    return memo[id(module)]


def copy_to_host(module: nn.Module) -> nn.Module:
    """Return a copy of `module` that shares no memory with it, on the CPU, with 16-bit floats as float32."""
    for path, submodule in module.named_modules():
        if isinstance(submodule, torch.jit.ScriptModule):
            raise CaffeLabError(
                f"{f'The submodule {path!r}' if path else 'The model'} is TorchScript, which torch.export cannot "
                "trace. Pass the nn.Module from before it was scripted or traced, or an ONNX export of it."
            )

    def copy_tensor(tensor: torch.Tensor) -> torch.Tensor:
        if is_lazy(tensor):
            raise CaffeLabError("The module has lazy parameters, which hold no values yet. Call it once first.")
        if tensor.is_meta:
            raise CaffeLabError(
                "The module has tensors on the meta device, which hold no values. Load its weights first."
            )
        is_half = tensor.dtype in (torch.float16, torch.bfloat16)
        dtype = torch.float32 if is_half else tensor.dtype
        layout: dict[str, Any] = {"memory_format": torch.contiguous_format} if tensor.layout == torch.strided else {}
        return tensor.detach().to("cpu", dtype, copy=True, **layout)

    with torch.inference_mode(False):
        result = copy_module(module, copy_tensor)
    for submodule in result.modules():
        if isinstance(submodule, nn.DataParallel):
            submodule.device_ids = []  # It then calls its module directly.
        elif (original := submodule._modules.get("_orig_mod")) is not None:
            vars(submodule)["forward"] = original.__call__
    return result


def copy_for_run(module: nn.Module) -> nn.Module:
    """Return a copy of `module` that shares its parameters' memory, and whose other state a run may change."""
    return copy_module(module, lambda tensor: tensor.detach() if isinstance(tensor, nn.Parameter) else tensor.clone())


class ParameterRestorer(TorchDispatchMode):
    """Undoes on exit the writes to the parameters of `module`, whose memory its copies for runs share."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self._storage_ids = {parameter.untyped_storage()._cdata for parameter in module.parameters()}
        self._backups: dict[int, tuple[torch.UntypedStorage, torch.UntypedStorage]] = {}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        for index, argument in enumerate(func._schema.arguments if func._schema.is_mutable else ()):
            operand = args[index] if index < len(args) else kwargs.get(argument.name)
            for tensor in list_leaves(operand, torch.Tensor) if argument.is_write else ():
                storage = tensor.untyped_storage()
                if storage._cdata in self._storage_ids and storage._cdata not in self._backups:
                    self._backups[storage._cdata] = storage, storage.clone()
        return func(*args, **kwargs)

    def __exit__(self, *exception: Any) -> None:
        super().__exit__(*exception)
        for storage, backup in self._backups.values():
            storage.copy_(backup)


def clear_caches(module: nn.Module) -> None:
    """Switch `module` to training and back. By convention, that discards what it precomputed from its parameters."""
    flags = [(submodule, submodule.training) for submodule in module.modules()]
    module.train().train(flags[0][1])
    for submodule, is_training in flags:
        submodule.training = is_training


@contextmanager
def preserve_hook_state(module: nn.Module) -> Iterator[None]:
    """Restore afterwards the lists, dictionaries and sets outside `module` in which its hooks may record values."""
    containers = {}
    for function in (function for submodule in module.modules() for function in _list_functions(submodule)):
        variables = [function.__globals__.get(name) for name in function.__code__.co_names]
        for variable in [*variables, *_list_cell_contents(function), *(function.__defaults__ or ())]:
            attributes = getattr(variable, "__dict__", None)
            is_recorder = type(attributes) is dict and not isinstance(variable, types.ModuleType | nn.Module)
            for candidate in (variable, attributes, *attributes.values()) if is_recorder and attributes else [variable]:
                if isinstance(candidate, _CONTAINER_TYPES):
                    containers[id(candidate)] = (candidate, copy.copy(candidate))
    try:
        yield
    finally:
        for container, contents in containers.values():
            container.clear()
            container.extend(contents) if isinstance(container, list) else container.update(contents)


def _list_functions(module: nn.Module) -> list[types.FunctionType]:
    """Return the plain functions among the hooks and the attributes of `module`."""
    hooks = [*module._forward_pre_hooks.values(), *module._forward_hooks.values(), vars(module).get("forward")]
    candidates = [getattr(hook, "func", hook) for hook in hooks]
    return [candidate for candidate in candidates if isinstance(candidate, types.FunctionType)]


def _list_cell_contents(function: types.FunctionType) -> list[Any]:
    contents: list[Any] = [None] * len(function.__closure__ or ())
    for index, cell in enumerate(function.__closure__ or ()):
        with suppress(ValueError):  # The variable is unbound.
            contents[index] = cell.cell_contents
    return contents


def _rebind_closure(function: Any, memo: dict[int, Any]) -> Any:
    """Return `function`, with its free variables referring to the copies in `memo` of modules and their methods."""
    if type(function) is partial:
        return partial(_rebind_closure(function.func, memo), *function.args, **function.keywords)
    if not isinstance(function, types.FunctionType) or not function.__closure__:
        return function
    cells = tuple(
        types.CellType(copy.deepcopy(content, memo)) if id(getattr(content, "__self__", content)) in memo else cell
        for cell, content in zip(function.__closure__, _list_cell_contents(function))
    )
    result = types.FunctionType(function.__code__, function.__globals__, None, function.__defaults__, cells)
    result.__kwdefaults__ = function.__kwdefaults__
    vars(result).update(vars(function))
    return result
