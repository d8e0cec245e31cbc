"""Translating an elementwise NumPy function into CUDA statements, by calling it on symbols."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from ..symbols import Symbol

_TEMPLATES = {
    "add": "{0} + {1}",
    "subtract": "{0} - {1}",
    "multiply": "{0} * {1}",
    "divide": "{0} / {1}",
    "not_equal": "{0} != {1}",
    "sqrt": "sqrt({0})",
    "sign": "{0} == {0} ? Real(({0} > 0) - ({0} < 0)) : {0}",
    "zeros_like": "0",
    "ones_like": "1",
    "where": "{0} ? {1} : {2}",
}


class Trace(NamedTuple):
    """`statements` compute `outputs[i]` from `inputs[i]` and `scalars[i]`.

    Numbers in the function become the `constants`, which follow a call's own scalars. So two functions that differ
    only in a setting, such as `eps`, share a kernel.
    """

    statements: str
    output_count: int
    constants: tuple[float, ...]


class _Recorder:
    def __init__(self, scalar_count: int) -> None:
        self.scalar_count = scalar_count
        self.statements: list[str] = []
        self.constants: list[float] = []

    def get_name(self, operand: Any) -> str:
        if isinstance(operand, Symbol):
            return operand.value
        self.constants.append(float(operand))
        return f"scalars[{self.scalar_count + len(self.constants) - 1}]"

    def record(self, operation: str, operands: Sequence[Any]) -> Symbol:
        name = f"t{len(self.statements)}"
        self.statements.append(f"Real {name} = {_TEMPLATES[operation].format(*map(self.get_name, operands))};")
        return Symbol(self.record, name)


_traces: WeakKeyDictionary[Callable[..., Any], Trace] = WeakKeyDictionary()


def trace_function(function: Callable[..., Sequence[Any]], array_count: int, scalar_count: int) -> Trace:
    if (trace := _traces.get(function)) is None:
        recorder = _Recorder(scalar_count)
        names = [f"inputs[{i}]" for i in range(array_count)] + [f"scalars[{i}]" for i in range(scalar_count)]
        outputs = function(*(Symbol(recorder.record, name) for name in names))
        assignments = [f"outputs[{index}] = {recorder.get_name(output)};" for index, output in enumerate(outputs)]
        statements = " ".join(recorder.statements + assignments)
        trace = _traces[function] = Trace(statements, len(outputs), tuple(recorder.constants))
    return trace
