"""Calls of modules and autograd functions that are kept whole, as functions from tensors to tensors."""

from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from typing import Any

import torch
from torch import nn

from ...errors import CaffeLabError, format_suggestion
from .copying import copy_module
from .redefinition import ClassReference
from .trees import Template, list_leaves

# Whether an opaque module runs in training mode. None keeps the modes that it was imported with.
training_override: ContextVar[bool | None] = ContextVar("training_override", default=None)


class OpaqueCall:
    """A function with its non-tensor arguments. It returns the result's tensors, then the arguments that it mutates."""

    def __init__(self, label: str, arguments: tuple[Any, Any], function: Callable[..., Any]) -> None:
        self.__name__ = label
        self.result_examples: list[torch.Tensor] = []  # on the meta device
        self.mutated_indices: list[int] = []
        self.is_random = False
        self.is_training = getattr(function, "is_training", False)
        self._function = function
        self._arguments = Template(arguments, torch.Tensor)

    def run_example(self, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        """Run it on the example's `tensors`, and record the structure of the result and the side effects."""
        random_state, copies = torch.get_rng_state(), self._copy_arguments(tensors)
        result = self._run(copies, [tensor.clone() for tensor in tensors[len(copies) :]])
        self.is_random = not torch.equal(random_state, torch.get_rng_state())
        self.result_template = Template(result, torch.Tensor)
        self.mutated_indices = [
            index for index, copy in enumerate(copies) if not copy.allclose(tensors[index], 0, 0, equal_nan=True)
        ]
        results = list_leaves(result, torch.Tensor) + [copies[index] for index in self.mutated_indices]
        self.result_examples = [torch.empty(tensor.shape, dtype=tensor.dtype, device="meta") for tensor in results]
        return [tensor.clone(memory_format=torch.contiguous_format) for tensor in results]

    def __call__(self, *tensors: torch.Tensor) -> list[torch.Tensor]:
        copies = self._copy_arguments(tensors)
        results = list_leaves(self._run(copies, tensors[len(copies) :]), torch.Tensor)
        if len(results) != len(self.result_template.paths):
            expected_count = len(self.result_template.paths)
            raise CaffeLabError(
                f"{self.__name__} returned {len(results)} tensors, but {expected_count} for the example."
            )
        return results + [copies[index] for index in self.mutated_indices]

    def update_definitions(self) -> bool:
        """Use the latest definitions of the user's classes, and return whether any has changed."""
        return self._function.update_definitions() if hasattr(self._function, "update_definitions") else False

    def _copy_arguments(self, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        return [tensor.clone() for tensor in tensors[: len(self._arguments.paths)]]

    def _run(self, arguments: Sequence[torch.Tensor], state: Sequence[torch.Tensor]) -> Any:
        args, kwargs = self._arguments.fill(arguments)
        return self._function(state, *args, **kwargs)


class AutogradFunction:
    """Calls the `apply` of a subclass of autograd.Function."""

    def __init__(self, function_class: type) -> None:
        self._class = ClassReference(function_class, torch.autograd.Function)

    def __call__(self, state: Sequence[torch.Tensor], /, *args: Any) -> Any:
        return self._class.latest.apply(*args)

    def update_definitions(self) -> bool:
        return self._class.update()


class StatelessModule:
    """A copy of a module that takes its parameters and buffers, in the order of `list_state`, in each call."""

    def __init__(self, module: nn.Module) -> None:
        state = list_state(module)
        state_ids = set(map(id, state.values()))
        self._keys = list(state)
        self.is_training = any(
            part.training and next(part.buffers(False), None) is not None for part in module.modules()
        )
        self._module = copy_module(module, lambda tensor: tensor.to("meta") if id(tensor) in state_ids else tensor)
        self._classes = [(part, ClassReference(type(part), nn.Module)) for part in self._module.modules()]

    def update_definitions(self) -> bool:
        """Give each submodule the methods of its class's latest definition. It keeps its attributes."""
        changed = [(part, reference) for part, reference in self._classes if reference.update()]
        for part, reference in changed:
            part.__class__ = reference.latest
        return bool(changed)

    def __call__(self, state: Sequence[torch.Tensor], /, *args: Any, **kwargs: Any) -> Any:
        device = next((tensor.device for tensor in list_leaves((args, kwargs, state), torch.Tensor)), None)
        # Each call gets a copy, so that a cache or a counter cannot make backward differ from forward.
        module = copy_module(self._module, lambda tensor: tensor if tensor.is_meta else tensor.to(device, copy=True))
        if (is_training := training_override.get()) is not None:
            module.train(is_training)
        return torch.func.functional_call(module, dict(zip(self._keys, state)), args, kwargs)


def list_state(module: nn.Module) -> dict[str, torch.Tensor]:
    return dict(module.named_parameters()) | dict(module.named_buffers())


def select_opaque_paths(module: nn.Module, selectors: Any) -> list[str]:
    """Return the paths of the submodules that `selectors` (paths, classes or instances) name."""
    is_collection = isinstance(selectors, Iterable) and not isinstance(selectors, str | nn.Module)
    submodules, selected = dict(module.named_modules(remove_duplicate=False)), []
    for selector in selectors if is_collection else [] if selectors is None else [selectors]:
        if isinstance(selector, str):
            matches = [submodules[selector]] if selector in submodules else []
            problem = (
                f"the model has no submodule {selector!r}.{format_suggestion(selector, submodules) * (not matches)}"
            )
        elif isinstance(selector, type) and issubclass(selector, torch.autograd.Function):
            continue
        elif isinstance(selector, type):
            matches = [submodule for submodule in submodules.values() if isinstance(submodule, selector)]
            problem = f"the model has no submodule of the class {selector.__name__}."
        elif isinstance(selector, nn.Module):
            matches = [submodule for submodule in submodules.values() if submodule is selector]
            problem = f"this {type(selector).__name__} is not a submodule of the model."
        else:
            matches, problem = [], f"expected a submodule's path, class or instance, got {selector!r:.60}."
        if not matches:
            raise CaffeLabError(f"opaque: {problem}")
        selected += matches
    for submodule in selected:  # A container is never called, so it stands for its children.
        if type(submodule).forward is nn.Module.forward:
            selected += submodule.children()
    selected_ids = {id(submodule) for submodule in selected if type(submodule).forward is not nn.Module.forward}
    return [
        path
        for path, submodule in module.named_modules()
        if id(submodule) in selected_ids or _is_always_opaque(submodule)
    ]


def _is_always_opaque(module: nn.Module) -> bool:
    """A backward hook may change the gradient, and a recurrent module's operator takes a state of a fixed batch."""
    return bool(module._backward_hooks or module._backward_pre_hooks) or isinstance(module, nn.RNNBase)
