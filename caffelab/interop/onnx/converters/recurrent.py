"""RNN, GRU and LSTM, unrolled over time into layers that share their weights."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from ...builder import NetBuilder
from ...operands import Operand, Weight, get_shape
from ...operations.indexing import select
from ...operations.matrices import apply_linear
from ...operations.pointwise import apply_binary, apply_clip, apply_unary, apply_where
from ...operations.shaping import split, stack, unbind, unsqueeze
from .control_flow import check_iteration_count
from .registry import NodeContext, register_converter, require_supported

_LAYERS_PER_STEP = 20  # at most, in one direction


@dataclass
class Cell:
    """The weights and settings of one direction. Each step function maps W·x + b and the states to the next states."""

    builder: NetBuilder
    weight: Operand
    bias: Operand | None
    peepholes: Sequence[Operand]
    activations: Sequence[str]
    clip: float | None
    resets_after_linear: bool

    def activate(self, index: int, x: Operand) -> Operand:
        clipped = x if self.clip is None or index == 2 else apply_clip(self.builder, x, -self.clip, self.clip)
        return apply_unary(self.builder, self.activations[index].lower(), clipped)

    def add(self, a: Operand, b: Operand) -> Operand:
        return apply_binary(self.builder, "add", a, b)

    def multiply(self, a: Operand, b: Operand) -> Operand:
        return apply_binary(self.builder, "mul", a, b)

    def project(self, hidden: Operand) -> Operand:
        return apply_linear(self.builder, hidden, self.weight, self.bias)

    def split_gates(self, x: Operand, count: int) -> list[Operand]:
        return split(self.builder, x, [get_shape(x)[-1] // count] * count, -1)

    def step_rnn(self, x: Operand, hidden: Operand) -> list[Operand]:
        return [self.activate(0, self.add(x, self.project(hidden)))]

    def step_gru(self, x: Operand, hidden: Operand) -> list[Operand]:
        inputs, recurrences = self.split_gates(x, 3), self.split_gates(self.project(hidden), 3)
        update, reset = (self.activate(0, self.add(a, b)) for a, b in zip(inputs[:2], recurrences))
        if self.resets_after_linear:
            recurrence = self.multiply(reset, recurrences[2])
        else:
            recurrence = self.split_gates(self.project(self.multiply(reset, hidden)), 3)[2]
        candidate = self.activate(1, self.add(inputs[2], recurrence))
        return [self.add(candidate, self.multiply(update, apply_binary(self.builder, "sub", hidden, candidate)))]

    def step_lstm(self, x: Operand, hidden: Operand, memory: Operand) -> list[Operand]:
        gates = self.split_gates(self.add(x, self.project(hidden)), 4)  # input, output, forget, candidate

        def open_gate(index: int, state: Operand) -> Operand:
            gate = (
                self.add(gates[index], self.multiply(state, self.peepholes[index])) if self.peepholes else gates[index]
            )
            return self.activate(0, gate)

        retained = self.multiply(open_gate(2, memory), memory)
        memory = self.add(retained, self.multiply(open_gate(0, memory), self.activate(1, gates[3])))
        return [self.multiply(open_gate(1, memory), self.activate(2, memory)), memory]


def convert_recurrent(
    step: Callable[..., list[Operand]],
    default_activations: Sequence[str],
    node: NodeContext,
    x: Operand,
    weight: Operand,
    recurrent_weight: Operand,
    bias: Operand | None = None,
    lengths: Operand | None = None,
    initial_hidden: Operand | None = None,
    initial_memory: Operand | None = None,
    peepholes: Operand | None = None,
    *,
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int = 0,
    input_forget: int = 0,
    layout: int = 0,
    linear_before_reset: int = 0,
) -> tuple[Operand, ...]:
    builder, reversals = (
        node.builder,
        {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[direction],
    )
    activations = activations or [*default_activations] * len(reversals)
    require_supported(
        {name.lower() for name in activations} <= {"relu", "sigmoid", "softsign", "tanh"}, "with these `activations`"
    )
    require_supported(not input_forget, "with `input_forget`")
    step_count, batch_size = get_shape(x)[layout], get_shape(x)[1 - layout]
    check_iteration_count(step_count, _LAYERS_PER_STEP * len(reversals))
    if (known_lengths := node.evaluate(lengths)) is not None and (known_lengths == step_count).all():
        lengths = None
    zeros = np.broadcast_to(np.float32(0), (batch_size, get_shape(recurrent_weight)[-1]))
    initial_states = [initial_hidden, initial_memory][: 2 if step is Cell.step_lstm else 1]
    sequences, final_states = [], []
    for index, is_reversed in enumerate(reversals):
        (input_weight,), (hidden_weight,) = (_split_weight(node, w, index, 1) for w in (weight, recurrent_weight))
        input_bias, hidden_bias = (None, None) if bias is None else _split_weight(node, bias, index, 2)
        cell_peepholes = [] if peepholes is None else _split_weight(node, peepholes, index, 3)
        cell_activations = activations[index * len(default_activations) :]
        cell = Cell(
            builder, hidden_weight, hidden_bias, cell_peepholes, cell_activations, clip, bool(linear_before_reset)
        )
        states = [
            zeros if state is None else select(builder, state, axis=layout, index=index) for state in initial_states
        ]
        steps = list(enumerate(unbind(builder, apply_linear(builder, x, input_weight, input_bias), layout)))
        outputs = {}
        for time, projected in steps[::-1] if is_reversed else steps:
            new_states = step(cell, projected, *states)
            outputs[time] = new_states[0]
            if lengths is not None:
                is_active = unsqueeze(builder, apply_binary(builder, "greater", lengths, time), [1])
                outputs[time] = apply_where(builder, is_active, new_states[0], 0.0)
                new_states = [apply_where(builder, is_active, new, old) for new, old in zip(new_states, states)]
            states = new_states
        sequences.append(stack(builder, [outputs[time] for time in range(step_count)], layout))
        final_states.append(states)
    return stack(builder, sequences, 1 + layout), *(stack(builder, states, layout) for states in zip(*final_states))


def _split_weight(node: NodeContext, weight: Operand, direction_index: int, count: int) -> list[Operand]:
    """Return one direction of `weight`, in `count` equal parts along its first axis."""
    if isinstance(weight := node.as_weight(weight), Weight):
        parts = np.split(weight.values[direction_index], count)
        return [Weight(f"{weight.key}.{direction_index * count + index}", part) for index, part in enumerate(parts)]
    selected = select(node.builder, weight, axis=0, index=direction_index)
    return split(node.builder, selected, [get_shape(selected)[0] // count] * count, 0)


register_converter("RNN")(partial(convert_recurrent, Cell.step_rnn, ["Tanh"]))
register_converter("GRU")(partial(convert_recurrent, Cell.step_gru, ["Sigmoid", "Tanh"]))
register_converter("LSTM")(partial(convert_recurrent, Cell.step_lstm, ["Sigmoid", "Tanh", "Tanh"]))
