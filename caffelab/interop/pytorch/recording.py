"""Building a list of calls from an exported graph, or from an eager run."""

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import fx
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.weak import WeakIdKeyDictionary

from ...errors import CaffeLabError
from .instrumentation import CALL_OPAQUE, ENTER_MODULE, EXIT_MODULE
from .ir import Call, Value, bind_arguments, is_alias, list_results, list_values
from .opaque_calls import OpaqueCall
from .trees import list_leaves

aten = torch.ops.aten
# These return their argument itself if they have nothing to change.
_CONVERSIONS = ("to", "contiguous", "type_as", "alias", "resolve_conj", "resolve_neg", "lift_fresh")


class CallList:
    """Appends calls with their scopes, and expresses `torch.no_grad` as calls of `detach`."""

    def __init__(self, opaque_calls: Mapping[Any, OpaqueCall]) -> None:
        self.calls: list[Call] = []
        self.is_gradient_enabled = True
        self._opaque_calls = opaque_calls
        self._scopes = [""]
        self._detached: dict[Value, Value | None] = {}  # the values made under no_grad, and their detached views

    def append(self, function: Any, args: Any, kwargs: Any, example: Any, first_example: Any) -> list[Value]:
        """Return the results of a call, given examples of its result and of its first argument."""
        if function is ENTER_MODULE:
            self._scopes.append(args[0])
            return []
        scope = self._scopes.pop() if function is EXIT_MODULE else self._scopes[-1]
        if function is CALL_OPAQUE:
            function, args = list(self._opaque_calls.values())[args[0]], args[1]
        examples = list_results(example)
        call = Call(function, bind_arguments(function, args, kwargs), list(map(Value, examples)), scope)
        mutated = list_values(call.arguments[name] for name in call.mutated_names)
        call.is_view = not mutated and bool(examples) and is_alias(examples[0], first_example)
        if call.is_view and call.name in _CONVERSIONS:
            return call.inputs[:1]
        if mutated and not examples:
            call.results = [value.create_similar() for value in mutated]
        if self.is_gradient_enabled:
            call.arguments = call.replace_inputs(lambda value: self._get_detached(value, scope))
        elif mutated:
            call.arguments = call.replace_inputs(
                lambda value: self._append_detach(value, scope) if value in mutated else value
            )
        else:
            self._detached |= dict.fromkeys(call.results)
        self.calls.append(call)
        # Later calls read a mutated tensor through the same value, whichever name the trace gives it.
        return mutated if len(mutated) == len(examples) > 0 else call.results

    def get_scope(self) -> str:
        return self._scopes[-1]

    def _get_detached(self, value: Value, scope: str) -> Value:
        if value not in self._detached or value.is_dynamic or not value.dtype.is_floating_point:
            return value
        detached = self._detached[value] = self._detached[value] or self._append_detach(value, scope)
        return detached

    def _append_detach(self, value: Value, scope: str) -> Value:
        self.calls.append(Call(aten.detach.default, {"self": value}, [value.create_similar()], scope, is_view=True))
        return self.calls[-1].results[0]


def read_graph(calls: CallList, module: fx.GraphModule, inputs: Iterable[Any]) -> Any:
    """Append the calls of `module` to `calls`, given a value for each placeholder, and return its results."""
    results: dict[fx.Node, Any] = dict(zip(module.graph.find_nodes(op="placeholder"), inputs))

    def resolve(argument: Any) -> Any:
        if isinstance(argument, fx.Node):
            return results[argument]
        return list(map(resolve, argument)) if isinstance(argument, list | tuple) else argument

    for node in module.graph.nodes:
        if node.op == "output":
            return resolve(node.args[0])
        if node.op == "get_attr":
            results[node] = operator.attrgetter(node.target)(module)
        if node.op != "call_function":
            continue
        args, kwargs = resolve(node.args), {name: resolve(argument) for name, argument in node.kwargs.items()}
        if node.target is operator.getitem:
            results[node] = args[0][args[1]]
        elif node.target is torch.ops.higher_order.wrap_with_set_grad_enabled:
            # A model that runs entirely under no_grad is imported with gradients.
            is_whole_model = not any(call.is_aten for call in calls.calls) and _is_last_computation(node)
            was_enabled, calls.is_gradient_enabled = calls.is_gradient_enabled, args[0] or is_whole_model
            results[node] = read_graph(calls, args[1], args[2:])
            calls.is_gradient_enabled = was_enabled
        elif node.target is torch.ops.higher_order.wrap_with_autocast:
            results[node] = read_graph(calls, args[4], args[5:])
        elif isinstance(node.target, torch._ops.HigherOrderOperator):
            raise UntraceableError(f"it uses the control-flow operator {node.target.name()}", calls.get_scope())
        else:
            example = node.meta.get("val")
            first_example = next((source.meta.get("val") for source in node.all_input_nodes), None)
            values = calls.append(node.target, args, kwargs, example, first_example)
            results[node] = _match_structure(values, example)
    return None


class UntraceableError(CaffeLabError):
    def __init__(self, cause: str, scope: str) -> None:
        super().__init__(cause)
        self.scope = scope


def _match_structure(values: list[Value], example: Any) -> Any:
    if not isinstance(example, list | tuple):
        return values[0] if values else None
    iterator = iter(values)
    return [None if item is None else next(iterator) for item in example]


def _is_last_computation(node: fx.Node) -> bool:
    while (node := node.next).op != "output":
        if node.op == "call_function" and node.target not in (operator.getitem, EXIT_MODULE):
            return False
    return True


@contextmanager
def bypass_autograd() -> Iterator[None]:
    """Let a dispatch mode see composite operators whole.

    Inference mode does so too, but its tensors would break autograd for a model that keeps them in a global cache.
    """
    with torch.no_grad(), torch._C._AutoDispatchBelowAutograd():
        yield


class EagerRecorder(TorchDispatchMode):
    """Appends the operators that run under it to `calls`."""

    def __init__(self, calls: CallList) -> None:
        super().__init__()
        self.values = WeakIdKeyDictionary()  # by tensor
        self._calls = calls

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        values = self._calls.append(
            func,
            self._resolve(args),
            {name: self._resolve(argument) for name, argument in kwargs.items()},
            result,
            next(iter(list_leaves(args, torch.Tensor)), None),
        )
        for tensor, value in zip(list_results(result), values):
            if isinstance(tensor, torch.Tensor):
                self.values[tensor] = value
        return result

    def _resolve(self, argument: Any) -> Any:
        if isinstance(argument, torch.Tensor):
            return self.values.setdefault(argument, Value(argument))
        return list(map(self._resolve, argument)) if isinstance(argument, list | tuple) else argument


def record_eager_run(
    function: Callable[[Sequence[torch.Tensor]], Any],
    tensors: Sequence[torch.Tensor],
    opaque_calls: Mapping[Any, OpaqueCall],
) -> list[Call]:
    """Return the calls that `function(tensors)` makes."""
    calls, copies = CallList(opaque_calls), [tensor.clone() for tensor in tensors]
    with bypass_autograd(), EagerRecorder(calls):
        function(copies)
    return calls.calls
