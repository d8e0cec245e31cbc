"""Converters for recurrent layers. ONNX's LSTM cannot restart a sequence at any step, so each is a Scan."""

from math import prod

import numpy as np
from onnx import TensorProto, helper

from ....layer_types.forks.lstm import Lstm
from ....layer_types.recurrent import LSTM, RNN, LSTMUnit
from .writer import BOOL, FLOAT, LayerWriter, create_node_protos, register_converter


def _apply_continuation(writer: LayerWriter, state: str, cont: str) -> str:
    return writer.add("Where", writer.add("Equal", cont, 0), 0, writer.add("Mul", state, cont))


def _compute_lstm_step(writer: LayerWriter, z: str, cell: str) -> list[str]:
    """Return the new hidden state and cell, given the inputs `z` of the four gates."""
    *gates, candidate = writer.add_multi_output("Split", 4, z, axis=-1, num_outputs=4)
    input_gate, forget_gate, output_gate = (writer.add("Sigmoid", gate) for gate in gates)
    update = writer.add("Mul", input_gate, writer.add("Tanh", candidate))
    cell = writer.add("Add", writer.add("Mul", forget_gate, cell), update)
    return [writer.add("Mul", output_gate, writer.add("Tanh", cell)), cell]


def _scan_steps(writer: LayerWriter, inputs: str, cont: str, weight_index: int, states: list[str]) -> list[str]:
    """Return the hidden state after each step, then the final states. `inputs` and `cont` are T×N×G and T×N×1."""
    graph, weights = writer.graph, writer.add_parameter(weight_index, is_transposed=True)
    first_index = len(graph.nodes)
    *previous, step_input, step_cont = arguments = [
        graph.reserve_name(f"{writer.node.name}/step") for _ in range(len(states) + 2)
    ]
    hidden, *cells = (_apply_continuation(writer, state, step_cont) for state in previous)
    z = writer.add("Add", step_input, writer.add("MatMul", hidden, weights))
    results = _compute_lstm_step(writer, z, *cells) if cells else [writer.add("Tanh", z)]
    results.append(writer.add("Identity", results[0]))
    body_inputs, body_outputs = (
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, [None, None]) for name in names]
        for names in (arguments, results)
    )
    body = helper.make_graph(create_node_protos(graph.nodes[first_index:], {}), "step", body_inputs, body_outputs)
    del graph.nodes[first_index:]
    *final_states, sequence = writer.add_multi_output(
        "Scan", len(results), *states, inputs, cont, body=body, num_scan_inputs=2
    )
    return [sequence, *final_states]


def _project(writer: LayerWriter, x: str, weight_index: int, bias_index: int) -> str:
    product = writer.add("MatMul", x, writer.add_parameter(weight_index, is_transposed=True))
    return writer.add("Add", product, writer.add_parameter(bias_index))


def _create_zero_states(writer: LayerWriter, stream_count: int) -> list[str]:
    return [writer.add_constant(np.zeros((stream_count, writer.param.num_output), FLOAT))] * writer.layer.state_count


@register_converter(LSTMUnit)
def convert_lstm_unit(writer: LayerWriter) -> list[str]:
    cell, z, cont = writer.inputs
    return _compute_lstm_step(writer, z, _apply_continuation(writer, cell, writer.add("Unsqueeze", cont, [-1])))[::-1]


@register_converter(LSTM, RNN)
def convert_recurrent(writer: LayerWriter) -> list[str]:
    (x, cont, *others), shape, layer = writer.inputs, writer.shapes[0], writer.layer
    inputs = _project(writer, writer.reshape(x, (*shape[:2], prod(shape[2:])), shape), 0, 1)
    if layer.has_static:
        static = writer.add("Gemm", writer.add("Flatten", others.pop(0)), writer.add_parameter(2), transB=1)
        inputs = writer.add("Add", inputs, static)
    states = [writer.add("Squeeze", state, [0]) for state in others] or _create_zero_states(writer, shape[1])
    y, *states = _scan_steps(writer, inputs, writer.add("Unsqueeze", cont, [-1]), 2 + layer.has_static, states)
    y = writer.add("Tanh", _project(writer, y, -2, -1)) if isinstance(layer, RNN) else y
    return [y, *(writer.add("Unsqueeze", state, [0]) for state in states[: layer.exposed_state_count])]


@register_converter(Lstm)
def convert_fork_lstm(writer: LayerWriter) -> str:
    shape, stream_count = writer.shapes[0], writer.param.batch_size
    steps = (shape[0] // stream_count, stream_count)
    inputs = _project(writer, writer.reshape(writer.inputs[0], (*steps, prod(shape[1:]))), 0, 2)
    if writer.inputs[1:]:
        cont = writer.reshape(writer.cast(writer.get_input(1, BOOL), FLOAT), (*steps, 1))
    else:  # The states start at 0, so the first step need not clear them.
        cont = writer.add(
            "Expand", np.ones(1, FLOAT), writer.add("Concat", writer.add("Shape", inputs, end=2), [1], axis=0)
        )
    sequence = _scan_steps(writer, inputs, cont, 1, _create_zero_states(writer, stream_count))[0]
    return writer.reshape(sequence, writer.top_shapes[0])
