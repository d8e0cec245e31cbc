"""Turning a trace into layers: each call is folded, converted, or kept as an Opaque layer."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from ...arrays import Array
from ...errors import CaffeLabError, prefix_errors
from ...layer_types.opaque import register_opaque_function
from ..builder import NetBuilder
from ..operands import Operand, Weight, get_dtype, get_shape
from ..operations.shaping import cast
from .array_conversion import to_host_array, to_numpy_dtype
from .converters import convert_call
from .decomposition import decompose_call
from .instrumentation import EXIT_MODULE
from .ir import Call, Value, select_required_calls
from .mutation import SPLITS
from .opaque_function import TorchFunction
from .tracing import Trace


class TraceConverter:
    """Adds the layers of `trace` to `builder`, given an operand for each of its inputs."""

    def __init__(self, builder: NetBuilder, trace: Trace, inputs: Iterable[Operand]) -> None:
        self._builder, self._trace = builder, trace
        self._operands: dict[Value, Operand] = dict(zip(trace.inputs, inputs))
        self._used: set[Value] = set()
        self._constants: dict[Value, Any] = {}
        # The calls that made the values which no blob can hold. An Opaque layer that reads one repeats its call.
        self._deferred_calls: dict[Value, tuple[int, Call]] = {}

    def convert_calls(self) -> list[Operand]:
        """Return the model's outputs."""
        calls = self._trace.calls
        marked = [value for call in calls if call.operator is EXIT_MODULE for value in call.inputs]
        required = set(select_required_calls(calls, marked))
        self._builder.holds_batch_size = any(call.holds_batch_size for call in required)
        self._used = {value for call in required for value in call.inputs} | set(marked)
        for index, call in enumerate(calls):
            if call.operator is EXIT_MODULE:
                if call.arguments["is_tensor"] and _fits_blob(call.inputs[0]):
                    self._builder.mark_module_output(call.scope, self._get_operand(call.inputs[0]))
            elif call in required:
                location = f"{call.name} in {call.scope or 'the model'}"
                with prefix_errors(location), self._builder.enter_scope(call.scope):
                    self._add_call(index, call)
        return [self._get_output(value) for value in calls[-1].inputs]

    def _add_call(self, index: int, call: Call) -> None:
        for value in call.inputs:
            if value.constant is not None and not (value.is_parameter and value.dtype.is_floating_point):
                self._constants[value] = value.constant
        call = replace(call, arguments=call.replace_inputs(self._substitute_number))
        are_constants = [value in self._constants for value in call.inputs]
        if not all(are_constants) and any(value.is_dynamic for value in call.results):
            self._infer_static_shapes(call)
        if all(are_constants) and not call.is_random and not (call.may_be_random and call.is_aten):
            with torch.no_grad():
                self._constants |= zip(call.results, call.run(self._constants))
            for value in call.results:
                value.set_shape(self._constants[value])
        elif not any(map(_fits_blob, call.results)):
            self._deferred_calls |= dict.fromkeys(call.results, (index, call))
        elif not all(map(_fits_blob, (*call.inputs, *call.results))) or not (
            self._convert(call) or self._decompose(index, call)
        ):
            self._add_opaque_layer(index, call, list(filter(_fits_blob, call.results)))
            self._deferred_calls |= {value: (index, call) for value in call.results if not _fits_blob(value)}

    def _substitute_number(self, value: Value) -> Any:
        return self._constants.get(value, value) if value.dtype is None else value

    def _infer_static_shapes(self, call: Call) -> None:
        """Give shapes to the results that only constants made dynamic, as in indexing by a constant mask."""
        variables = [value for value in call.inputs if value not in self._constants]
        if any(value.is_dynamic for value in variables):
            return
        tensors = {value: torch.empty(value.shape, dtype=value.dtype, device="meta") for value in variables}
        keeps_values = call.name in ("index", "masked_select", "repeat_interleave")
        for value in set(call.inputs).difference(variables):
            tensors[value] = self._constants[value].to(
                "cpu" if keeps_values and value is not call.inputs[0] else "meta"
            )
        with suppress(RuntimeError):  # The shapes do depend on the input.
            for value, example in zip(call.results, call.run(tensors)):
                value.set_shape(example)

    def _convert(self, call: Call) -> bool:
        """Return whether a converter gave the results of `call`."""
        if self._used.isdisjoint(call.results[1:]) and call.name not in SPLITS:
            call = replace(call, results=call.results[:1])  # such as indices or saved statistics
        try:
            operands = convert_call(self._builder, call, self._get_operand)
        except CaffeLabError:  # The layer type does not support these settings.
            return False
        if operands is None or list(map(get_shape, operands[: len(call.results)])) != [
            value.shape for value in call.results
        ]:
            return False
        for value, operand in zip(call.results, operands):
            dtype = self._builder.convert_dtype(to_numpy_dtype(value.dtype))
            has_dtype = self._builder.convert_dtype(get_dtype(operand)) == dtype
            self._operands[value] = operand if has_dtype else cast(self._builder, operand, dtype)
        return True

    def _decompose(self, index: int, call: Call) -> bool:
        """Return whether calls of other operators gave the results of `call`."""
        calls, results = decompose_call(call) or ([], [])
        if not results or not all(_fits_blob(value) for part in calls for value in part.results):
            return False
        self._used.update(results, *(part.inputs for part in calls))
        for part in calls:
            self._add_call(index, part)
        self._operands |= zip(call.results, map(self._get_operand, results))
        return True

    def _get_operand(self, value: Value) -> Operand:
        if value not in self._operands:
            array: Array = to_host_array(self._constants.get(value, value.constant))
            if _is_state(value) and (value.is_parameter or value.ndim):
                self._operands[value] = Weight(value.key, array, _is_trainable(value))
            else:
                self._operands[value] = array
        return self._operands[value]

    def _get_output(self, value: Value) -> Operand:
        if value in self._deferred_calls and value not in self._operands:
            if value.dtype.is_complex:
                raise CaffeLabError("The model returns a complex tensor. Return torch.view_as_real of it instead.")
            index, call = self._deferred_calls[value]
            with self._builder.enter_scope(call.scope):
                self._add_opaque_layer(index, call, [value])
        return self._get_operand(value)

    def _add_opaque_layer(self, index: int, call: Call, tops: list[Value]) -> None:
        calls, pending = {index: call}, list(call.inputs)
        for value in pending:
            if value in self._deferred_calls and self._deferred_calls[value][0] not in calls:
                calls.update([self._deferred_calls[value]])
                pending += self._deferred_calls[value][1].inputs
        inputs = [value for value in dict.fromkeys(pending) if value not in self._deferred_calls]
        state = list(filter(_is_state, inputs))
        constants = {
            value: self._constants[value] for value in inputs if value in self._constants and value not in state
        }
        bottoms = [value for value in inputs if value not in constants and value not in state]
        ordered = [calls[position] for position in sorted(calls)]
        function = TorchFunction(ordered, bottoms, state, constants, tops, self._trace.is_training)
        label = ", ".join(dict.fromkeys(part.label for part in ordered if part.results[0].dtype is not None))
        weights = [Weight(value.key, to_host_array(value.constant), _is_trainable(value)) for value in state]
        operands = self._builder.add_multi_top_layer(
            "Opaque",
            list(map(self._get_operand, bottoms)),
            len(tops),
            {"label": label, "function_id": register_opaque_function(function)},
            weights,
            operation=call.name.strip("_"),
        )
        self._operands |= zip(tops, operands)


def _fits_blob(value: Value) -> bool:
    return not value.is_dynamic and not value.dtype.is_complex and value.is_dense


def _is_state(value: Value) -> bool:
    return bool(value.key) and value.dtype.is_floating_point and value.is_dense


def _is_trainable(value: Value) -> bool:
    return isinstance(value.constant, nn.Parameter) and value.constant.requires_grad
