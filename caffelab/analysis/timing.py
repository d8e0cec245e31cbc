"""Per-layer timing, memory use and arithmetic cost."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import prod
from time import perf_counter
from typing import NamedTuple

import numpy as np

from ..arrays import is_valid_index
from ..backends.device import CPU
from ..compiler.layout import Layout
from ..errors import CaffeLabError
from ..graph.node import Node
from ..layer_types.randomness import use_fixed_seed
from ..net.net import Net
from ..runtime.runtime import Runtime
from .formatting import format_count
from .report import Report

_DEFAULT_ITERATIONS = 3
_SLOW_PASS_SECONDS = 0.03  # Above this, a single run of each layer is long enough to time.


class LayerCost(NamedTuple):
    layer: int
    name: str
    type: str
    forward: float  # seconds, when the layer runs alone
    backward: float
    stored_bytes: int  # for its tops, in a whole pass
    multiply_adds: int
    fused: str  # how a whole pass fuses it, or empty if it runs on its own
    copied_bytes: int = 0  # between the GPU and the CPU, if it runs on NumPy; `forward` includes the transfers


@dataclass(repr=False)
class Profile(Report):
    """The cost of each layer, and the duration of whole passes."""

    layers: list[LayerCost]
    forward: float  # seconds for a whole pass
    backward: float
    device: str = "CPU"

    @property
    def headline(self) -> str:
        fused = sum(bool(cost.fused) for cost in self.layers)
        copying = [cost for cost in self.layers if cost.copied_bytes]
        copies = (
            f" Copies for {format_count(len(copying), 'layer')} on the CPU move {_format_copied_megabytes(copying)}."
            * bool(copying)
        )
        forward, backward = (f"{float(f'{seconds * 1000:.3g}'):,g}" for seconds in (self.forward, self.backward))
        return (
            f"A whole pass takes {forward} ms forward and {backward} ms backward, "
            f"with {fused} of {len(self.layers)} layers fused{f' on {self.device}' * (self.device != 'CPU')}.{copies}"
        )

    def __str__(self) -> str:
        """Use the output format of `caffe time`, which scripts parse."""
        width, lines = max(10, *(len(cost.name) for cost in self.layers)), ["Average time per layer: "]
        for cost in self.layers:
            note = f"\t(alone; fused {cost.fused})" * bool(cost.fused)
            note += f"\t(on the CPU; copies {_format_copied_megabytes([cost])})" * bool(cost.copied_bytes)
            lines.append(f"{cost.name:>{width}}\tforward: {cost.forward * 1000:.4g} ms.{note}")
            lines.append(f"{cost.name:>{width}}\tbackward: {cost.backward * 1000:.4g} ms.")
        totals = {
            "Forward pass": self.forward,
            "Backward pass": self.backward,
            "Forward-Backward": self.forward + self.backward,
        }
        return "\n".join([*lines, *(f"Average {name}: {seconds * 1000:.4g} ms." for name, seconds in totals.items())])


@use_fixed_seed()
def measure_layer_times(net: Net, iterations: int = 1) -> list[float]:
    """Return the mean duration in seconds of each layer's forward, run alone and therefore without fusion."""
    return _measure_forward_times(net.runtime.fork(), iterations)


@use_fixed_seed()
def profile(net: Net, iterations: int | None = None) -> Profile:
    """Time a copy of a net, layer by layer and in whole passes.

    Backward starts from a diff of ones at each output that has no loss weight.

    Args:
        net: The net to time. It is not modified.
        iterations: The number of timed runs to average, after a warm-up. By default 3, or 1 for a slow net.

    Returns:
        A report with the whole passes' `forward` and `backward` seconds, and a cost for each of `layers`.
    """
    if iterations is not None and not (is_valid_index(iterations, 2**31) and iterations):
        raise CaffeLabError(f"iterations must be a positive integer, got {iterations!r}.")
    runtime = copy.copy(net).runtime
    nodes, last = runtime.graph.nodes, len(runtime.graph.nodes) - 1
    whole_forward = _measure_seconds(runtime, partial(runtime.forward, 0, last), iterations or 1)
    if iterations is None and whole_forward < _SLOW_PASS_SECONDS:
        return profile(net, _DEFAULT_ITERATIONS)
    iterations = iterations or 1
    layout, shapes = runtime.get_layout(), runtime.view.get_shapes(runtime.graph.values)
    top_diffs = {v.name: np.ones(shapes[v], net.dtype) for v in runtime.graph.outputs if not v.loss_weight}
    whole_backward = _measure_seconds(runtime, partial(runtime.backward, 0, last, top_diffs), iterations)
    forward, copied = (
        _measure_forward_times(runtime, iterations),
        [_measure_copied_bytes(runtime, node) for node in nodes],
    )
    backward = [
        _measure_seconds(runtime, partial(runtime.backward, node.index, node.index), iterations) * (not node.is_input)
        for node in reversed(nodes)
    ]
    costs = []
    for node, *times in zip(nodes, forward, reversed(backward)):
        fused, tops = _describe_fusion(layout, node), [shapes[top] for top in node.tops]
        multiply_adds = node.layer.count_multiply_adds([shapes[bottom] for bottom in node.bottoms], tops)
        stored = 0 if fused else sum(map(prod, tops)) * net.dtype.itemsize
        costs.append(
            LayerCost(
                node.index, node.name, node.type, times[0], times[1], stored, multiply_adds, fused, copied[node.index]
            )
        )
    return Profile(costs, whole_forward, whole_backward, runtime.device.describe())


def _measure_forward_times(runtime: Runtime, iterations: int) -> list[float]:
    nodes = runtime.graph.nodes
    return [
        _measure_seconds(runtime, partial(_run_forward_alone, runtime, node), iterations) * (not node.is_input)
        for node in nodes
    ]


def _run_forward_alone(runtime: Runtime, node: Node) -> None:
    """Run `node`, including the transfers of its bottoms and tops that a NumPy layer costs in a GPU net."""
    device = runtime.device
    device.clear_copy_cache(uploads=False)
    runtime.forward(node.index, node.index)
    for top in node.tops if device is not CPU else ():
        device.to_device(runtime.get_device_array(runtime.view.data[top]))


def _measure_copied_bytes(runtime: Runtime, node: Node) -> int:
    device, before = runtime.device, runtime.device.transferred_bytes
    if device is not CPU and not node.is_input and node.layer.get_gpu_method("forward") is None:
        _run_forward_alone(runtime, node)
    return device.transferred_bytes - before


def _format_copied_megabytes(costs: list[LayerCost]) -> str:
    return f"{sum(cost.copied_bytes for cost in costs) / 1e6:.3g} MB"


def _measure_seconds(runtime: Runtime, function: Callable[[], None], iterations: int) -> float:
    for _ in range(1 if runtime.device is CPU else 2):  # The first run makes the plan, and the second a CUDA graph.
        function()
    runtime.device.synchronize()
    start = perf_counter()
    for _ in range(iterations):
        function()
    runtime.device.synchronize()
    return (perf_counter() - start) / iterations


def _describe_fusion(layout: Layout, node: Node) -> str:
    if layout.is_view(node):
        return "as a view of its bottoms"
    consumer = layout.find_fusion_target(node)
    return "" if consumer is None else f"into {consumer.name}"
