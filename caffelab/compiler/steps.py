"""The compiler's output: the steps of a pass, as data that the runtime executes in order."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from ..arrays import Array, Shape
from ..backends.memory import ArrayView, BufferOffset
from ..backends.protocol import Program
from ..graph.node import Node, Value
from ..layer_types.normalization import ChannelNorm
from .constants import PackingKey


class RunProgram(NamedTuple):
    """Launch consecutive kernels."""

    program: Program


class LoadValue(NamedTuple):
    """Copy a value that no kernel of this pass produced into the data arena."""

    value: Value
    view: ArrayView


class ReferenceForward(NamedTuple):
    """Call the forward of a layer that has no applicable lowering rule."""

    node: Node
    top_shapes: list[Shape]
    is_small: bool  # whether its working memory is too small to be worth checking


class ComputeInvariants(NamedTuple):
    """Call the layers whose tops depend on parameters alone, if those have changed. It is the first step."""

    calls: list[ReferenceForward]


class ReferenceRecomputation(NamedTuple):
    """Computes the unstored top of `node` from its bottoms, with `evaluate` or else the layer's reference code."""

    node: Node
    shape: Shape
    evaluate: Callable[..., Array] | None = None


class KernelRecomputation(NamedTuple):
    """Computes the unstored `value` as `evaluate(source, coefficients)`, which rounds as its consumers did."""

    value: Value
    shape: Shape
    evaluate: Callable[..., Array]
    source: ArrayView
    coefficient_key: PackingKey
    coefficient_offset: BufferOffset | None  # None if no kernel of the pass reads these coefficients
    gate: ArrayView | None  # a third argument: see `HostFusedEvaluator`


class BindResults(NamedTuple):
    """Publish the tops of the kernels that have just run. An unstored top is computed when it is read."""

    stored: list[tuple[Value, ArrayView]]
    unstored: list[ReferenceRecomputation | KernelRecomputation]  # in graph order


@dataclass(frozen=True, eq=False)
class StatisticsUpdate:
    """An elementwise function from a batch's mean and variance, and a layer's parameters, to its running statistics."""

    layer: ChannelNorm
    sample_count: int
    slots: list[int]
    statistic_indices: list[int]  # among `slots`
    mean_range: slice  # in the data arena
    variance_range: slice

    def __call__(self, mean: Array, variance: Array, *params: Array) -> list[Array]:
        self.layer.update_running_statistics(updated := list(params), mean, variance, self.sample_count)
        return [updated[index] for index in self.statistic_indices]


class UpdateRunningStatistics(NamedTuple):
    """Update the running statistics of the fused batch normalizations. It is the last step of a forward pass."""

    updates: list[StatisticsUpdate]


class DiffDestination(NamedTuple):
    """Where a gradient from outside the kernels goes in the diff arena, and whether it is added or stored."""

    view: ArrayView
    accumulate: bool


class SeedDiff(NamedTuple):
    """Add the gradient that enters the span at `value`."""

    value: Value
    destination: DiffDestination | None  # None if the value is not in the arena


class ReferenceBackward(NamedTuple):
    """Call the backward of a layer that has no applicable lowering rule."""

    node: Node
    top_diffs: list[ArrayView | None]  # None for a diff that is not in the arena
    destinations: list[DiffDestination | None]  # for each bottom
    needs_gradient: list[bool]  # for each bottom, then each parameter


class ParamDiffView(NamedTuple):
    """A parameter's gradient in the parameter-diff buffer. `axis_order` lists its axes from outermost to innermost."""

    start: BufferOffset
    shape: Shape
    axis_order: tuple[int, ...]


ForwardStep = RunProgram | LoadValue | ComputeInvariants | ReferenceForward | BindResults | UpdateRunningStatistics
BackwardStep = RunProgram | SeedDiff | ReferenceBackward
