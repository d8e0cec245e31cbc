"""A check of a whole net's values and gradients, with the likely cause of each finding."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from ..debugger.masks import holds_mask, is_constant_source
from ..debugger.stepper import Stepper
from ..graph.node import Node
from ..layer_types.randomness import use_fixed_seed
from ..net.net import Net
from .features.filters import get_filter_layout
from .formatting import format_count, format_number
from .net_copies import copy_with_edits
from .report import Report

_MAX_SCALE_RATIO = 1e5  # the factor by which values or gradients may grow or shrink through a net
_MAX_DEAD_FRACTION = 0.5
_MIN_CHANNEL_SIZE = 16  # A channel with fewer elements can be all zero by chance.
# A selective channel responds to few inputs, so with fewer elements than this, its zeros do not show that it is dead.
_CONCLUSIVE_CHANNEL_SIZE = 1024
_DEAD_MARGIN = 6  # in standard deviations of the channel's input, by which its mean is then below zero


class Finding(NamedTuple):
    layer: int
    name: str
    problem: str
    cause: str

    def __str__(self) -> str:
        return f"{self.name}: {self.problem}. {self.cause}"


class LayerStatistics(NamedTuple):
    """Statistics of a layer's first top."""

    layer: int
    name: str
    minimum: float
    maximum: float
    rms: float  # the root mean square
    dead_fraction: float  # of the channels, those that are zero everywhere
    gradient_rms: float | None  # of the top's diff, for layers with weights


@dataclass(repr=False)
class HealthReport(Report):
    """The result of `health`."""

    findings: list[Finding]
    layers: list[LayerStatistics]
    is_untrained: bool = False  # whether all weights have their fillers' values

    @property
    def ok(self) -> bool:
        return not self.findings

    @property
    def headline(self) -> str:
        counts = f"{format_count(len(self.findings), 'finding')} in {format_count(len(self.layers), 'layer')}."
        return counts + " No weights are loaded, so this checks only the initialization." * self.is_untrained

    def __str__(self) -> str:
        return "\n".join([self.headline, *(f"- {finding}" for finding in self.findings)])


@use_fixed_seed()
def health(net: Net) -> HealthReport:
    """Run a copy of a net forward and backward on its current input, and check its values and gradients.

    Args:
        net: The net. It is not modified.

    Returns:
        A report with `ok`, the `findings` with their likely causes, and statistics for each of the `layers`.
    """
    stepper = Stepper(copy_with_edits(net))
    stepper.rerun(2 * stepper.layer_count)
    with np.errstate(all="ignore"):
        statistics = {node: _compute_layer_statistics(stepper.net, node) for node in stepper.graph.nodes if node.tops}
    status = net.get_weight_status()
    unloaded_keys = set() if status.is_untrained else {node.key for node in status.unloaded}
    findings = [
        *_check_parameters(stepper.net, unloaded_keys),
        *_check_values(stepper.net, statistics),
        *_check_gradients(statistics),
    ]
    return HealthReport(
        sorted(findings, key=lambda finding: finding.layer), list(statistics.values()), status.is_untrained
    )


def _compute_layer_statistics(net: Net, node: Node) -> LayerStatistics:
    top = net.runtime.get_data(node.tops[0])
    if holds_mask(net.runtime, node.tops[0]):  # Its infinities are by design.
        top = np.where(np.isinf(top), 0, top)
    has_weights = node.slots and node.layer.family != "normalization" and not is_constant_source(node)
    gradient_rms = _compute_rms(net.runtime.get_diff(node.tops[0])) if has_weights else None
    dead_fraction = 0.0
    if top.ndim > 1 and top.size >= _MIN_CHANNEL_SIZE * top.shape[1] > 0:
        dead_fraction = 1 - float(top.any(axis=(0, *range(2, top.ndim))).mean())
    minimum, maximum = (float(top.min()), float(top.max())) if top.size else (0.0, 0.0)
    return LayerStatistics(node.index, node.name, minimum, maximum, _compute_rms(top), dead_fraction, gradient_rms)


def _compute_rms(array: Array) -> float:
    return float(np.linalg.norm(array.ravel("K").astype(float, copy=False)) / np.sqrt(max(array.size, 1)))


def _make_finding(node: Node, problem: str, cause: str) -> Finding:
    return Finding(node.index, node.name, problem, cause)


def _check_parameters(net: Net, unloaded_keys: set[int]) -> Iterator[Finding]:
    for node in (node for node in net.graph.nodes if not is_constant_source(node)):
        layer, params = node.layer, net.runtime.get_params(node)
        weights = node.parameters[0] if node.slots and node.parameters else None
        if not all(np.isfinite(array).all() for array in params):
            cause = "Training diverged, or the weights file is corrupt."
            yield _make_finding(node, "its parameters hold NaN or infinity", cause)
        elif params and layer.lacks_statistics(params):
            cause = "It divides by almost zero. Load trained weights, or use TRAIN."
            yield _make_finding(node, "it has no statistics", cause)
        elif _has_zero_weights(net, node, params):
            yield _make_finding(node, "its weights are all zero", _explain_zero_weights(net, node))
        elif node.key in unloaded_keys and (not weights or weights.learned):
            yield _make_finding(
                node, "it was left at its filler", "No weights of this name were loaded, and none were assigned."
            )
        if layer.family == "custom" and node.bottoms and not any(map(layer.has_gradient, range(len(node.bottoms)))):
            yield _make_finding(node, "no gradient passes it", "Its class has no `backward`.")


def _has_zero_weights(net: Net, node: Node, params: list[Array]) -> bool:
    """An imported model may start a token, a position table or a normalization's scale at zero on purpose."""
    if not params or not node.parameters or not node.parameters[0].learned or node.parameters[0].name == "bias":
        return False
    is_deliberate = net.graph.is_imported and (not node.bottoms or node.layer.family == "normalization")
    return not is_deliberate and not params[0].any()


def _explain_zero_weights(net: Net, node: Node) -> str:
    cause = "It has no `weight_filler`, or one that gives zeros, and no weights were loaded for it."
    if node.layer.family == "custom":
        cause = "`add_blob` gives zeros. Fill them in its `setup`, and run that cell again."
    if node.spec.param and not node.spec.param[0].lr_mult:
        cause += " With `lr_mult: 0` they will stay zero."
    if (layout := get_filter_layout(net, node)) and layout.is_transposed and not layout.is_dense:
        cause += ' For upsampling, add `weight_filler { type: "bilinear" }`.'
    return cause


def _has_dead_channels(net: Net, node: Node) -> bool:
    """Return whether enough channels of the activation `node` would also be zero on other inputs."""
    x = net.runtime.get_data(node.bottoms[0])
    if x.size >= _CONCLUSIVE_CHANNEL_SIZE * x.shape[1]:
        return True
    axes = (0, *range(2, x.ndim))
    is_dead = x.mean(axes) + _DEAD_MARGIN * x.std(axes) < 0
    return bool(is_dead.mean() >= _MAX_DEAD_FRACTION or not net.runtime.get_data(node.tops[0]).any())


def _check_values(net: Net, statistics: dict[Node, LayerStatistics]) -> Iterator[Finding]:
    # Token indices and raw bytes say nothing about the scale that values should have.
    input_rms = next(
        (row.rms if n.tops[0].is_differentiable else 1 for n, row in statistics.items() if not n.bottoms), 0
    )
    is_scale_reported = False
    for node, row in statistics.items():
        bottom_rows = [statistics[bottom.producer] for bottom in node.bottoms]
        if not np.isfinite([row.minimum, row.maximum]).all():
            cause = "Look for a logarithm or root of a negative value, a division by zero, or an overflow."
            problem = "it is the first layer with NaN or infinity"
            yield _make_finding(node, problem, cause if bottom_rows else "The input holds them.")
            return
        is_out_of_scale = input_rms and row.rms and not 1 / _MAX_SCALE_RATIO < row.rms / input_rms < _MAX_SCALE_RATIO
        if node.is_input and not row.rms and node.index == 0:
            yield _make_finding(node, "the input is all zeros", f"Fill net.blobs[{node.tops[0].name!r}].data.")
        elif (
            node.layer.family == "activation"
            and row.dead_fraction >= _MAX_DEAD_FRACTION > bottom_rows[0].dead_fraction
            and _has_dead_channels(net, node)
        ):
            cause = "Its bottom is negative throughout them: check the preceding biases, or lower the learning rate."
            yield _make_finding(node, f"{row.dead_fraction:.0%} of its channels are dead on this input", cause)
        elif is_out_of_scale and node.slots and node.bottoms and not is_scale_reported:
            is_scale_reported = True
            trend, size = ("explode", "large") if row.rms > input_rms else ("vanish", "small")
            problem = f"values {trend}, from {format_number(input_rms)} at the input to {format_number(row.rms)}"
            yield _make_finding(node, problem, f"The weights so far are too {size}. Try the msra filler.")


def _check_gradients(statistics: dict[Node, LayerStatistics]) -> Iterator[Finding]:
    """Yield at most one finding, at the last layer whose gradient is not finite or is out of scale."""
    gradients = [(node, row.gradient_rms) for node, row in reversed(statistics.items()) if row.gradient_rms]
    for node, rms in gradients:
        last_rms = gradients[0][1]
        if not np.isfinite(rms):
            if all(np.isfinite(row.rms) for row in statistics.values()):
                cause = "A later layer's backward produced it. Break on NaN to find that layer."
                yield _make_finding(node, "its gradient has NaN or infinity", cause)
            return
        if not last_rms / _MAX_SCALE_RATIO <= rms <= last_rms * _MAX_SCALE_RATIO:
            trend, cause = "explode", "Later weights are too large."
            if rms < last_rms:
                trend, cause = "vanish", "Later weights are too small, or Sigmoid or TanH layers are saturated."
            problem = f"gradients {trend}, from {format_number(last_rms)} at the end to {format_number(rms)}"
            yield _make_finding(node, problem, cause)
            return
