"""caffe-lstm's Lstm, which is not BVLC's LSTM: its steps and streams share the first axis."""

from math import prod

from ...arrays import Array, Shape, format_shape
from ...backends.primitives import multiply_matrices
from ...backends.summation import compute_sum
from ...formats.schema import Unsigned
from ...machine import check_array
from ...proto.caffe_pb2 import FillerParameter
from ..base import BottomMismatchError, Gradients, Parameter, Run, require
from ..losses import flatten_samples
from ..recurrent import BaseRecurrent
from ..registry import register_layer


@register_layer("Lstm")
class Lstm(BaseRecurrent):
    """A second bottom is 0 where a sequence starts. Without it, each pass is one sequence."""

    bottom_count = (1, 2)

    class Param:
        num_output: Unsigned
        clipping_threshold: float = 0
        weight_filler: FillerParameter
        bias_filler: FillerParameter
        batch_size: Unsigned = 1

    def setup(self) -> None:
        require(self.param.num_output and self.param.batch_size, "give a positive `num_output` and `batch_size`.")

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        x, streams = bottoms[0], self.param.batch_size
        require(
            x and x[0] % streams == 0, f"`batch_size: {streams}` must divide axis 0 of its {format_shape(x)} bottom."
        )
        check_array((streams, self.param.num_output), self.dtype, "its state")  # It has that even with no steps.
        if bottoms[1:] and prod(bottoms[1]) != x[0]:
            raise BottomMismatchError(0, 1, "its second bottom must have one value for each row of the first")
        return [(x[0], self.param.num_output)]

    def parameters(self, bottoms: list[Shape]) -> list[Parameter]:
        size, filler = self.param.num_output, self.param.weight_filler
        return [
            Parameter("input weights", (4 * size, prod(bottoms[0][1:])), filler),
            Parameter("hidden weights", (4 * size, size), filler),
            Parameter("bias", (4 * size,), self.param.bias_filler),
        ]

    def has_gradient(self, bottom: int) -> bool:
        return bottom == 0

    def clip_gradient(self, dz: Array) -> Array:
        limit = self.param.clipping_threshold
        return dz.clip(-limit, limit) if limit > 0 else dz

    def forward(self, run: Run) -> list[Array]:
        x, (input_weights, hidden_weights, bias), steps = (
            flatten_samples(run.bottoms[0]),
            run.params,
            self._get_sequence_shape(run),
        )
        cont = run.bottoms[1].ravel() != 0 if run.bottoms[1:] else self.xp.arange(len(x)) >= steps[1]
        inputs = (multiply_matrices(x, input_weights.T) + bias).reshape(*steps, len(bias))
        first = self.get_initial_states(run, steps[1])
        hidden = self.forward_sequence(inputs, cont.reshape(steps).astype(x.dtype), hidden_weights, first, run.memo)
        return [hidden.reshape(len(x), self.param.num_output)]

    def backward(self, run: Run, top_diffs: list[Array]) -> Gradients:
        self.require_forward(run, steps := self._get_sequence_shape(run))
        x, dh = run.bottoms[0], top_diffs[0].reshape(*steps, self.param.num_output)
        dz, dw_hidden, _ = self.backward_sequence(dh, [], run.params[1], run.memo)
        dz = dz.reshape(len(x), dz.shape[2])
        bottom_diffs = [multiply_matrices(dz, run.params[0]).reshape(x.shape), None][: len(run.bottoms)]
        return [*bottom_diffs, multiply_matrices(dz.T, flatten_samples(x)), dw_hidden, compute_sum(dz, 0)]

    def _get_sequence_shape(self, run: Run) -> tuple[int, int]:
        return len(run.bottoms[0]) // self.param.batch_size, self.param.batch_size

    def count_multiply_adds(self, bottoms: list[Shape], tops: list[Shape]) -> int:
        return 4 * self.param.num_output * (prod(bottoms[0]) + prod(tops[0]))
