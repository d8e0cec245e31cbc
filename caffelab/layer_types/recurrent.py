"""Layers that run along the time axis of T steps × N streams, and keep their state from one pass to the next."""

from math import prod
from typing import Any, ClassVar

from ..arrays import Array, Shape, format_shape
from ..backends.primitives import multiply_matrices
from ..backends.summation import compute_sum
from .base import UNLIMITED, ArrayLayer, BottomMismatchError, Gradients, Parameter, Run, require
from .registry import register_layer

Memo = dict[str, Any]
States = list[Array]  # each N × H: the hidden state, then any others


def _flatten_to_matrix(x: Array, row_axis_count: int) -> Array:
    """Reshape `x` to a matrix, with a row for each index in its first `row_axis_count` axes."""
    return x.reshape(prod(x.shape[:row_axis_count]), prod(x.shape[row_axis_count:]))


class BaseLSTMCell(ArrayLayer):
    """One step of an LSTM. The gates' inputs z are concatenated: input, forget, output and candidate."""

    family = "convolution"

    def apply_continuation(self, values: Array, cont: Array) -> Array:
        """Return `values * cont`, with exact zeros where a sequence starts, even if `values` is NaN."""
        return self.xp.where(cont != 0, cont * values, 0)

    def compute_lstm_step(self, z: Array, cell: Array) -> tuple[Array, Array, Array]:
        """Return the new hidden state and cell, and the gates."""
        size = cell.shape[-1]
        gates = 1 / (1 + self.xp.exp(-z))
        gates[..., 3 * size :] = self.xp.tanh(z[..., 3 * size :])
        i, f, o, g = (gates[..., k * size : (k + 1) * size] for k in range(4))
        cell = f * cell + i * g
        return o * self.xp.tanh(cell), cell, gates

    def compute_lstm_step_gradient(
        self, gates: Array, previous: Array, cell: Array, dh: Array, dc: Array
    ) -> tuple[Array, Array]:
        """Return the gradients of z and of the cell state `previous`."""
        size, tanh_cell = cell.shape[-1], self.xp.tanh(cell)
        i, f, o, g = (gates[..., k * size : (k + 1) * size] for k in range(4))
        dc = dc + dh * o * (1 - tanh_cell * tanh_cell)
        derivatives = gates * (1 - gates)
        derivatives[..., 3 * size :] = 1 - g * g
        return self.xp.concatenate([dc * g, dc * previous, dh * tanh_cell, dc * i], axis=-1) * derivatives, dc * f


@register_layer("LSTMUnit")
class LSTMUnit(BaseLSTMCell):
    """One step: from the last cell, the gates' inputs and `cont`, the new cell and the hidden state."""

    family = "activation"
    bottom_count = 3
    top_count = 2
    channel_relation = "preserved"

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        cell = bottoms[0]
        require(len(cell) == 3 and cell[0] == 1, f"its first bottom must be 1×N×H, not {format_shape(cell)}.")
        if bottoms[1] != (*cell[:2], 4 * cell[2]):
            raise BottomMismatchError(0, 1, "it needs the inputs of four gates for each cell, as 1×N×4H")
        if bottoms[2] != cell[:2]:
            raise BottomMismatchError(0, 2, "it needs one `cont` for each stream, as 1×N")
        return [cell, cell]

    def has_gradient(self, bottom: int) -> bool:
        return bottom < 2

    def forward(self, run: Run) -> list[Array]:
        previous, z, cont = run.bottoms
        hidden, cell, _ = self.compute_lstm_step(z, self.apply_continuation(previous, cont[..., None]))
        return [cell, hidden]

    def backward(self, run: Run, top_diffs: list[Array]) -> Gradients:
        z, cont = run.bottoms[1], run.bottoms[2][..., None]
        previous = self.apply_continuation(run.bottoms[0], cont)
        _, cell, gates = self.compute_lstm_step(z, previous)
        dz, dc = self.compute_lstm_step_gradient(gates, previous, cell, top_diffs[1], top_diffs[0])
        return [self.apply_continuation(dc, cont), dz, None]


class BaseRecurrent(BaseLSTMCell):
    """The loop over time, in which z = the input's part + weights · the last hidden state. Its step is an LSTM's."""

    state_count: ClassVar[int] = 2
    gate_count: ClassVar[int] = 4
    channel_relation = None

    def forward_step(self, z: Array, previous: States) -> tuple[States, Any]:
        """Return the next states, and the values that `backward_step` needs."""
        hidden, cell, gates = self.compute_lstm_step(z, previous[1])
        return [hidden, cell], (gates, previous[1], cell)

    def backward_step(self, saved: Any, diffs: States) -> tuple[Array, States]:
        """Return the gradients of z, and of the previous states except the hidden one."""
        dz, dc = self.compute_lstm_step_gradient(*saved, *diffs)
        return dz, [dc]

    def clip_gradient(self, dz: Array) -> Array:
        return dz

    def get_initial_states(self, run: Run, streams: int) -> States:
        """Return the final states of the previous pass, or zeros if it had another number of streams."""
        run.memo["earlier"] = {"states": (states := run.earlier.get("states"))}
        zeros = self.xp.zeros((streams, self.param.num_output), run.bottoms[0].dtype)
        return states if states and states[0].shape == zeros.shape else [zeros] * self.state_count

    def forward_sequence(self, inputs: Array, cont: Array, weights: Array, states: States, memo: Memo) -> Array:
        """Return the hidden state after each step."""
        hidden, previous_hidden = (self.xp.empty((*cont.shape, weights.shape[1]), inputs.dtype) for _ in range(2))
        steps, is_continued = [], (cont == 1).all(axis=1).tolist()
        for t, z in enumerate(inputs):
            states = (
                states if is_continued[t] else [self.apply_continuation(state, cont[t, :, None]) for state in states]
            )
            previous_hidden[t] = states[0]
            states, saved = self.forward_step(z + states[0] @ weights.T, states)
            hidden[t] = states[0]
            steps.append((saved, None if is_continued[t] else cont[t, :, None]))
        memo.update(steps=steps, previous_hidden=previous_hidden, hidden=hidden, states=states)
        return hidden

    def backward_sequence(self, dh: Array, diffs: States, weights: Array, memo: Memo) -> tuple[Array, Array, States]:
        """Return the diffs of z, the weights and the initial states, from those of the hidden and final states."""
        diffs = diffs or [self.xp.zeros_like(state) for state in memo["states"]]
        dz = self.xp.empty((*dh.shape[:2], len(weights)), dh.dtype)
        for t, (saved, cont) in reversed(list(enumerate(memo["steps"]))):
            step_diff, others = self.backward_step(saved, [diffs[0] + dh[t], *diffs[1:]])
            dz[t] = self.clip_gradient(step_diff)
            diffs = [dz[t] @ weights, *others]
            diffs = diffs if cont is None else [self.apply_continuation(diff, cont) for diff in diffs]
        return dz, multiply_matrices(_flatten_to_matrix(dz, 2).T, _flatten_to_matrix(memo["previous_hidden"], 2)), diffs

    def require_forward(self, run: Run, steps: Shape) -> None:
        require(
            run.memo and run.memo["previous_hidden"].shape[:2] == steps, "it has not run forward on these bottoms yet."
        )

    def describe(self, bottoms: list[Shape]) -> str:
        return f"{self.param.num_output} units"


@register_layer("LSTM")
class LSTM(BaseRecurrent):
    """Bottoms: x (T×N×…), cont (T×N, 0 where a sequence starts), and optionally a static input (N×…).

    With `expose_hidden`, the first states follow as bottoms and the last as tops, each 1×N×H.
    """

    param_field = "recurrent_param"
    bottom_count = (2, UNLIMITED)
    top_count = (1, UNLIMITED)
    sequence_marker_bottom = 1

    def setup(self) -> None:
        require(self.param.num_output, "it has no `num_output`. Give one in `recurrent_param`.")
        self.exposed_state_count = self.state_count * self.param.expose_hidden
        self.has_static = len(self.spec.bottom) > 2 + self.exposed_state_count
        require(
            len(self.spec.bottom) == 2 + self.has_static + self.exposed_state_count
            and len(self.spec.top) == 1 + self.exposed_state_count,
            f"with `expose_hidden: {str(self.param.expose_hidden).lower()}` it takes "
            f"{2 + self.exposed_state_count} `bottom`, or one more for a static input, and "
            f"{1 + self.exposed_state_count} `top`.",
        )

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        x, size = bottoms[0], self.param.num_output
        require(len(x) >= 2, f"its first bottom must be steps × streams × features, not {format_shape(x)}.")
        if bottoms[1] != x[:2]:
            raise BottomMismatchError(0, 1, "its second bottom must be steps × streams")
        if self.has_static and bottoms[2][:1] != x[1:2]:
            raise BottomMismatchError(0, 2, "its static input must have a row for each stream")
        for index in range(2 + self.has_static, len(bottoms)):
            if bottoms[index] != (1, x[1], size):
                raise BottomMismatchError(0, index, f"each first state must be 1 × streams × {size}")
        return [(*x[:2], size), *[(1, x[1], size)] * self.exposed_state_count]

    def parameters(self, bottoms: list[Shape]) -> list[Parameter]:
        size, filler = self.param.num_output, self.param.weight_filler
        rows = self.gate_count * size
        return [
            Parameter("input weights", (rows, prod(bottoms[0][2:])), filler),
            Parameter("bias", (rows,), self.param.bias_filler),
            *([Parameter("static weights", (rows, prod(bottoms[2][1:])), filler)] if self.has_static else []),
            Parameter("hidden weights", (rows, size), filler),
        ]

    def has_gradient(self, bottom: int) -> bool:
        return bottom != 1

    def forward(self, run: Run) -> list[Array]:
        (x, cont), (weights, bias) = run.bottoms[:2], run.params[:2]
        inputs = multiply_matrices(_flatten_to_matrix(x, 2), weights.T).reshape(*cont.shape, len(bias))
        inputs += (
            bias + multiply_matrices(_flatten_to_matrix(run.bottoms[2], 1), run.params[2].T)
            if self.has_static
            else bias
        )
        first = [state[0] for state in run.bottoms[2 + self.has_static :]] or self.get_initial_states(
            run, cont.shape[1]
        )
        hidden = self.forward_sequence(inputs, cont, run.params[2 + self.has_static], first, run.memo)
        return [hidden, *(state[None] for state in run.memo["states"])]

    def backward(self, run: Run, top_diffs: list[Array]) -> Gradients:
        self.require_forward(run, run.bottoms[1].shape)
        last = [diff[0] for diff in top_diffs[1:]]
        dz, dw_hidden, first = self.backward_sequence(top_diffs[0], last, run.params[2 + self.has_static], run.memo)
        x, rows = run.bottoms[0], _flatten_to_matrix(dz, 2)
        bottom_diffs = [
            multiply_matrices(rows, run.params[0]).reshape(x.shape) if run.needs_gradient[0] else None,
            None,
        ]
        param_diffs = [multiply_matrices(rows.T, _flatten_to_matrix(x, 2)), compute_sum(rows, 0)]
        if self.has_static:
            static, summed = run.bottoms[2], compute_sum(dz, 0)
            bottom_diffs.append(multiply_matrices(summed, run.params[2]).reshape(static.shape))
            param_diffs.append(multiply_matrices(summed.T, _flatten_to_matrix(static, 1)))
        return [*bottom_diffs, *(diff[None] for diff in first[: self.exposed_state_count]), *param_diffs, dw_hidden]

    def count_multiply_adds(self, bottoms: list[Shape], tops: list[Shape]) -> int:
        sizes = {p.name: prod(p.shape) for p in self.parameters(bottoms) if len(p.shape) == 2}
        return bottoms[0][1] * sizes.pop("static weights", 0) + prod(bottoms[1]) * sum(sizes.values())


@register_layer("RNN")
class RNN(LSTM):
    """h = tanh(z), and the top is tanh(output weights · h + output bias). Its bottoms are as LSTM's."""

    state_count = gate_count = 1

    def parameters(self, bottoms: list[Shape]) -> list[Parameter]:
        size = self.param.num_output
        weights = Parameter("output weights", (size, size), self.param.weight_filler)
        return [*super().parameters(bottoms), weights, Parameter("output bias", (size,), self.param.bias_filler)]

    def forward_step(self, z: Array, previous: States) -> tuple[States, Any]:
        hidden = self.xp.tanh(z)
        return [hidden], hidden

    def backward_step(self, saved: Any, diffs: States) -> tuple[Array, States]:
        return diffs[0] * (1 - saved * saved), []

    def forward(self, run: Run) -> list[Array]:
        (hidden, *states), (weights, bias) = super().forward(run), run.params[-2:]
        return [
            self.xp.tanh(multiply_matrices(_flatten_to_matrix(hidden, 2), weights.T) + bias).reshape(hidden.shape),
            *states,
        ]

    def backward(self, run: Run, top_diffs: list[Array]) -> Gradients:
        self.require_forward(run, run.bottoms[1].shape)
        y = run.tops[0]
        dy = _flatten_to_matrix(top_diffs[0] * (1 - y * y), 2)
        gradients = super().backward(run, [multiply_matrices(dy, run.params[-2]).reshape(y.shape), *top_diffs[1:]])
        return [*gradients, multiply_matrices(dy.T, _flatten_to_matrix(run.memo["hidden"], 2)), compute_sum(dy, 0)]
