"""What forward and backward plans share: the working memory of a pass, and the loop over compiled steps."""

from collections.abc import Callable
from dataclasses import dataclass, field

from ..arrays import Array
from ..backends.memory import ArrayView
from ..backends.protocol import Device, Program
from ..compiler.constants import ConstantTable, PackedWeightCache
from ..compiler.layout import Layout
from ..graph.node import Node, Value
from ..interrupts import run_interruptibly
from .forward_results import ForwardResults
from .lazy_tensors import Evaluator, LazyTensor
from .state import State


@dataclass(slots=True)
class Frame:
    """The working memory of one pass."""

    state: State
    evaluate: Evaluator
    device: Device
    buffers: list[Array]
    params: list[Array]
    addresses: Array = field(init=False)  # of `buffers`
    is_replay: bool = False
    has_new_params: bool = False  # whether a forward pass has replaced an element of `params`
    results: ForwardResults | None = None
    # The remaining fields are for backward.
    seed_diffs: dict[Value, list[LazyTensor]] = field(default_factory=dict)  # the terms that enter from outside
    external_diffs: dict[Value, Array] = field(default_factory=dict)  # the sums so far, for values outside the arena
    bottom_gradients: dict[Node, list[Array | None]] = field(default_factory=dict)  # the results of reference code
    param_diffs: dict[int, Array] = field(default_factory=dict)  # the arrays that parameter gradients are added to

    def get_data(self, value: Value) -> Array:
        return self.evaluate.evaluate_on_device(self.state.data[value])

    def view_tensor(self, tensor: ArrayView) -> Array:
        """Return `tensor` as a view of its buffer."""
        return self.device.view_tensor(tensor, self.buffers[tensor.start.buffer])


StepFunction = Callable[[Frame], None]


class Plan:
    """The compiled steps of a pass over `layout`, as functions of a `Frame`."""

    def __init__(self, layout: Layout, weight_cache: PackedWeightCache) -> None:
        self.layout, self.device = layout, layout.device
        self._constants = ConstantTable(layout.device, weight_cache)
        self._steps: list[StepFunction] = []

    def _create_frame(self, state: State, evaluate: Evaluator, arenas: list[Array]) -> Frame:
        return Frame(state, evaluate, self.device, list(arenas), list(state.params))

    def _bind_buffers(self, frame: Frame) -> None:
        """Append the constants to `frame.buffers`, and set `frame.addresses`."""
        frame.buffers[:], frame.addresses = self._constants.bind_buffers(
            frame.state.params, frame.get_data, frame.buffers
        )

    def _run_steps(self, frame: Frame) -> None:
        def run_all() -> None:
            for step in self._steps:
                step(frame)

        run_interruptibly(run_all)


def run_program(program: Program, frame: Frame) -> None:
    """Run `program` on the buffers of `frame`."""
    program.run(frame.addresses)
