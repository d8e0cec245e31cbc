"""Running a copy of a module so that a trace shows where each submodule starts and ends, and which calls are opaque.

Three custom operators carry that information: `enter_module`, `exit_module` and `call_opaque`.
"""

import re
import threading
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import partial, wraps
from typing import Any
from unittest.mock import patch

import torch
from torch import nn
from torch.autograd import Function
from torch.overrides import TorchFunctionMode
from torch.utils.checkpoint import CheckpointFunction

from .copying import copy_for_run
from .opaque_calls import AutogradFunction, OpaqueCall, StatelessModule, list_state
from .trees import KeyPath, Template, list_leaves, list_leaves_with_paths

_active_run: ContextVar["InstrumentedRun | None"] = ContextVar("active_run", default=None)
_interception_lock = threading.RLock()
# The tensor functions that return a size, or whose layers can hold one of the example's.
_SIZE_FUNCTIONS = re.compile(
    r"size|shape|numel|nelement|__len|__iter|etitem|narrow|slice|fold|interpolate|upsample|split|chunk|unbind|roll"
    r"|view|expand|tri[lu]|diag|_as$|_like$"
)


@contextmanager
def activate_run(run: "InstrumentedRun | None") -> Iterator[None]:
    token = _active_run.set(run)
    try:
        yield
    finally:
        _active_run.reset(token)


def _get_opaque_call(index: int) -> OpaqueCall:
    run = _active_run.get()
    assert run is not None
    return list(run.opaque_calls.values())[index]


def _run_opaque_call(index: int, tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    call = _get_opaque_call(index)
    with activate_run(None):
        return call.run_example(tensors)


def _create_opaque_results(index: int, tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    return [torch.empty(example.shape, dtype=example.dtype) for example in _get_opaque_call(index).result_examples]


_library = torch.library.Library("caffelab", "FRAGMENT")
for _schema, _implementation in {
    "enter_module(str path) -> ()": lambda *_: None,
    "exit_module(str path, Tensor[] results, bool is_tensor) -> ()": lambda *_: None,
    "call_opaque(int index, Tensor[] tensors) -> Tensor[]": _run_opaque_call,
}.items():
    _library.impl(_library.define(_schema), _implementation, "CompositeExplicitAutograd")
torch.library.register_fake("caffelab::call_opaque", _create_opaque_results, lib=_library)
ENTER_MODULE: Any = torch.fx.node.has_side_effect(torch.ops.caffelab.enter_module.default)
EXIT_MODULE: Any = torch.fx.node.has_side_effect(torch.ops.caffelab.exit_module.default)
CALL_OPAQUE: Any = torch.ops.caffelab.call_opaque.default


class InstrumentedRun:
    """A copy of `module` for one run. A trace has no values, so it takes the `opaque_calls` of an eager run."""

    def __init__(
        self,
        module: nn.Module,
        arguments: Template,
        opaque_paths: Collection[str],
        opaque_calls: dict[tuple[Any, int], OpaqueCall] | None = None,
    ) -> None:
        self.model = copy_for_run(module).requires_grad_(False)
        self.opaque_calls = opaque_calls or {}  # by the path or the class, and the number of its earlier calls
        self.output_paths: list[KeyPath] = []
        self.module_stack: list[str] = []  # After an exception, it holds the modules that were running.
        self.uses_sizes = False
        self._arguments = arguments
        self._call_counts: Counter[Any] = Counter()
        is_trace = opaque_calls is not None
        for path, submodule in self.model.named_modules():
            if path in opaque_paths:
                self._make_opaque(path, submodule, StatelessModule(module.get_submodule(path)))
            for hooks in (submodule._forward_pre_hooks, submodule._forward_hooks) * is_trace:
                hooks.update({key: partial(self._call_hook_if_traceable, hook) for key, hook in hooks.items()})
            submodule.register_forward_pre_hook(partial(self._enter_module, path), prepend=True)
            submodule.register_forward_hook(partial(self._exit_module, path))

    def call_model(self, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        args, kwargs = self._arguments.fill(tensors)
        with activate_run(self), _intercept_functions(), _TraceableTensorMode(self):
            leaves = list_leaves_with_paths(self.model(*args, **kwargs), torch.Tensor)
        self.output_paths = [path for path, _ in leaves]
        return [tensor for _, tensor in leaves]

    def call_opaque(
        self, target: Any, label: str, function: Callable[..., Any], arguments: Any, state: Sequence[torch.Tensor] = ()
    ) -> Any:
        """Return `function(state, *args, **kwargs)`, which a trace records as one operator."""
        key, tensors = (target, self._call_counts[target]), list_leaves(arguments, torch.Tensor)
        self._call_counts[target] += 1
        call = self.opaque_calls.setdefault(key, OpaqueCall(label, arguments, function))
        results = CALL_OPAQUE(list(self.opaque_calls).index(key), [*tensors, *state])
        for index, contents in zip(call.mutated_indices, results[len(call.result_template.paths) :]):
            tensors[index].copy_(contents)
        return call.result_template.fill(results)

    def _make_opaque(self, path: str, module: nn.Module, function: StatelessModule) -> None:
        def call_module(*args: Any, **kwargs: Any) -> Any:
            state = list(list_state(module).values())
            return self.call_opaque(path, type(module).__name__, function, (args, kwargs), state)

        for name in ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks"):
            getattr(module, name).clear()  # `function` runs them.
        vars(module)["forward"] = call_module

    def _enter_module(self, path: str, module: nn.Module, args: Any) -> None:
        self.module_stack.append(path)
        ENTER_MODULE(path)

    def _exit_module(self, path: str, module: nn.Module, args: Any, result: Any) -> None:
        is_tensor = isinstance(result, torch.Tensor)
        EXIT_MODULE(path, list_leaves(result, torch.Tensor) if is_tensor or not path else [], is_tensor)
        self.module_stack.pop()

    def _call_hook_if_traceable(self, hook: Callable[..., Any], *args: Any) -> Any:
        """A hook that only logs values often cannot be traced. If one does affect the result, verification fails."""
        try:
            return hook(*args)
        except Exception:
            return None


class _TraceableTensorMode(TorchFunctionMode):
    """Replaces the tensor functions that torch.export records wrongly by equivalent ones, and sets `run.uses_sizes`."""

    def __init__(self, run: InstrumentedRun) -> None:
        super().__init__()
        self._run = run

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, getattr(func, "__name__", "")
        attribute = getattr(func, "__self__", None)
        self._run.uses_sizes |= attribute is torch._C.TensorBase.shape or bool(_SIZE_FUNCTIONS.search(name))
        if attribute is torch._C.TensorBase.data:
            if name == "__get__":
                return args[0].detach()
            args[0].detach().copy_(args[1])
            return None
        if "dropout" in name and args and not kwargs.get("inplace") and not name.endswith("_"):
            # Inactive dropout returns its argument, whose later uses the trace would then route through the dropout.
            args = (torch.ops.aten.alias(args[0]), *args[1:])
        return func(*args, **kwargs)


@contextmanager
def _intercept_functions() -> Iterator[None]:
    """Route the calls of custom autograd functions in this thread through `call_opaque`.

    PyTorch has no hook for them, and code often holds the bound method `apply`. So this replaces each class's
    `forward`, which `apply` looks up, and restores it afterwards.
    """
    classes = Function.__subclasses__()
    for function_class in classes:
        classes += function_class.__subclasses__()
    with _interception_lock, ExitStack() as stack:
        replacements = [
            (function_class, name, staticmethod(replacement))
            for function_class in dict.fromkeys(classes)
            for name, replacement in _create_replacements(function_class).items()
        ]
        for function_class, name, replacement in replacements:
            stack.enter_context(patch.object(function_class, name, replacement))
        yield


def _create_replacements(function_class: Any) -> dict[str, Callable[..., Any]]:
    if function_class.__module__.partition(".")[0] == "torch" and function_class is not CheckpointFunction:
        return {}
    forward, setup_context = function_class.forward, function_class.setup_context
    takes_context = setup_context is Function.setup_context

    @wraps(forward)
    def call_forward(*args: Any) -> Any:
        if (run := _active_run.get()) is None:
            return forward(*args)
        if function_class is CheckpointFunction:
            return args[1](*args[3:])
        arguments: tuple[Any, dict[str, Any]] = (args[takes_context:], {})
        return run.call_opaque(function_class, function_class.__name__, AutogradFunction(function_class), arguments)

    def call_setup_context(*args: Any) -> None:
        if _active_run.get() is None:
            setup_context(*args)

    return {"forward": call_forward} | ({} if takes_context else {"setup_context": call_setup_context})
