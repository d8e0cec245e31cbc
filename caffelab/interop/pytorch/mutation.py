"""Rewriting in-place operators, also on views, so that each value is assigned once."""

from collections import Counter
from dataclasses import replace
from typing import Any

import torch

from .ir import Call, Value, list_values

aten = torch.ops.aten
PERMUTATIONS = ("permute", "transpose", "t", "swapaxes", "swapdims", "movedim", "moveaxis", "mT", "numpy_T", "mH")
RESHAPES = (
    *("view", "reshape", "_unsafe_view", "view_as", "reshape_as", "flatten", "unflatten", "ravel", "squeeze"),
    *("unsqueeze", "atleast_1d", "atleast_2d", "atleast_3d"),
)
SPLITS = ("split", "split_with_sizes", "chunk", "unsafe_chunk", "unsafe_split", "tensor_split")


def remove_mutation(calls: list[Call]) -> list[Call]:
    """Return equivalent calls in which an in-place operator only defines its result, which later calls read."""
    rewriter = _Rewriter()
    for call in calls:
        rewriter.append(call)
    return rewriter.calls


def get_axis_order(call: Call) -> list[int]:
    """Return the argument of `permute` that is equivalent to `call`, one of `PERMUTATIONS`."""
    (source,) = call.inputs
    probe = torch.empty(list(range(source.ndim)), device="meta")
    return list(call.run({source: probe})[0].shape)


class _Rewriter:
    def __init__(self) -> None:
        self.calls: list[Call] = []
        self._current: dict[Value, Value] = {}  # the value that holds the present contents of a traced one
        self._views: dict[Value, tuple[Call, Value]] = {}  # the call that made each view, and its storage's owner
        self._write_counts: Counter[Value] = Counter()  # by owner
        self._seen_write_counts: dict[Value, int] = {}  # by view

    def append(self, call: Call) -> None:
        self.calls.append(replace(call, arguments=call.replace_inputs(self._read)))
        if call.is_view:
            owner = self._get_owner(call.inputs[0])
            for view in call.results:
                self._views[view], self._seen_write_counts[view] = (call, owner), self._write_counts[owner]
        for target, contents in zip(list_values(call.arguments[name] for name in call.mutated_names), call.results):
            self._write(target, contents, call.scope)

    def _get_owner(self, value: Value) -> Value:
        return self._views[value][1] if value in self._views else value

    def _read(self, value: Value) -> Value:
        if value in self._views and self._seen_write_counts[value] != self._write_counts[self._get_owner(value)]:
            call, owner = self._views[value]
            results = [view.create_similar() for view in call.results]
            self.calls.append(replace(call, arguments=call.replace_inputs(self._read), results=results))
            self._current |= zip(call.results, results)
            self._seen_write_counts |= dict.fromkeys(call.results, self._write_counts[owner])
        return self._current.get(value, value)

    def _write(self, target: Value, contents: Value, scope: str) -> None:
        if target in self._views:
            call, owner = self._views[target]
            self._write(call.inputs[0], self._scatter(call, call.results.index(target), contents, scope), scope)
            # A detached view is taken again, so that it stays without a gradient.
            self._seen_write_counts[target] = -1 if call.name == "detach" else self._write_counts[owner]
        else:
            self._write_counts[target] += 1
        self._current[target] = contents

    def _scatter(self, call: Call, index: int, contents: Value, scope: str) -> Value:
        """Return the base of the view `call.results[index]`, after `contents` is written to that view."""
        base, arguments = self._read(call.inputs[0]), call.get_arguments_with_defaults()

        def emit(operator: Any, /, **operands: Any) -> Value:
            self.calls.append(Call(operator, operands, [base.create_similar()], scope))
            return self.calls[-1].results[0]

        def emit_slice(start: Any, end: Any, step: int = 1) -> Value:
            bounds = {"dim": arguments["dim"], "start": start, "end": end, "step": step}
            return emit(aten.slice_scatter.default, self=base, src=contents, **bounds)

        if call.name == "detach":  # Autograd does not see the write, so the gradient passes straight through.
            zeros = emit(aten.sub.Tensor, self=base, other=emit(aten.detach.default, self=base))
            return emit(aten.add.Tensor, self=emit(aten.detach.default, self=contents), other=zeros)
        if "dropout" in call.name:
            return contents
        if not base.is_dynamic and len(call.inputs) == 1 + call.name.endswith("_as"):
            if call.name in RESHAPES and contents.dtype == base.dtype:
                return emit(aten.reshape.default, self=contents, shape=list(base.shape))
            if call.name in PERMUTATIONS:
                order = get_axis_order(call)
                return emit(aten.permute.default, self=contents, dims=[order.index(axis) for axis in sorted(order)])
            if call.name == "slice":
                return emit_slice(arguments["start"], arguments["end"], arguments["step"])
            if call.name in SPLITS:
                start = sum(part.shape[arguments["dim"]] for part in call.results[:index])
                return emit_slice(start, start + contents.shape[arguments["dim"]])
            if call.name == "narrow":
                start = arguments["start"] % base.shape[arguments["dim"]]
                return emit_slice(start, start + arguments["length"])
            if call.name in ("select", "unbind"):
                position = {"dim": arguments["dim"], "index": arguments.get("index", index)}
                return emit(aten.select_scatter.default, self=base, src=contents, **position)

        def write_view(source: torch.Tensor, tensor: torch.Tensor, *others: Any) -> torch.Tensor:
            result = tensor.clone(memory_format=torch.contiguous_format)
            call.run(dict(zip(call.inputs, (result, *others))))[index].copy_(source)
            return result

        operands = (contents, *map(self._read, call.inputs))
        return emit(write_view, **{str(position): operand for position, operand in enumerate(operands)})
