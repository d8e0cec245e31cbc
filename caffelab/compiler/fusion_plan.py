"""The decisions that fusion patterns make: which values are never stored, and which are stored inside others."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from math import nan
from typing import Any, NamedTuple

from ..arrays import Array
from ..backends.operands import ACTIVATION_NONE, Formula
from ..graph.node import Node, Shapes, Value
from ..layer_types.normalization import ChannelNorm

# The stages of the kernels' fused operation, in the order in which they apply.
NORMALIZATION_STAGE, SCALE_STAGE, ACTIVATION_STAGE = range(3)

CoefficientRows = list[Array | float]  # indexed by MEAN_ROW, SCALE_ROW and so on
CoefficientUpdate = Callable[[Any, list[Array], CoefficientRows], None]  # called with a layer and its parameters


class FusedOp(NamedTuple):
    """One node's part of the fused operation `activation((x - mean) · scale + bias)`."""

    node: Node
    first_stage: int
    last_stage: int
    update_coefficients: CoefficientUpdate
    gradient_rows: dict[int, int]  # for each learnable slot, its row in `PartialSums`
    activation: int = ACTIVATION_NONE
    clip_max: float = nan
    formula: Formula | None = None
    batch_norm: ChannelNorm | None = None  # the layer, if it normalizes with the batch's statistics


class FusedElementwise(NamedTuple):
    """A stored value, and the ops that a kernel applies as it loads that value. `ops` may be empty."""

    source: Value
    ops: tuple[FusedOp, ...] = ()

    @property
    def batch_norm(self) -> ChannelNorm | None:
        """The first op's layer, if it normalizes with the batch's statistics."""
        return self.ops[0].batch_norm if self.ops else None


class ChannelSlice(NamedTuple):
    """The channels of `parent` that start at `first_channel`."""

    parent: Value
    first_channel: int


@dataclass
class FusionPlan:
    """Fusion patterns fill this in. Memory planning and the lowering rules read it."""

    shapes: Shapes
    channel_axes: Mapping[Value, int]
    elementwise: dict[Node, FusedElementwise] = field(default_factory=dict)  # what computes each elementwise node's top
    # The tops of elementwise nodes that every consumer recomputes, and the values inside a `FusedGroup`.
    unstored: set[Value] = field(default_factory=set)
    # Values that are stored inside another. If a parent is itself a slice, its entry must come first.
    slices: dict[Value, ChannelSlice] = field(default_factory=dict)
    concatenations: set[Value] = field(default_factory=set)  # the values that others may be stored inside

    def get_source(self, value: Value) -> FusedElementwise:
        """Return what a kernel loads in order to read `value`."""
        return self.elementwise[value.producer] if value in self.unstored else FusedElementwise(value)
