"""Comparing two implementations of one layer."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter
from typing import NamedTuple

import numpy as np

from ..arrays import Array, Shape, format_shape
from ..backends.device import to_host
from ..errors import CaffeLabError
from ..graph.node import Node, Value
from ..layer_types.randomness import use_fixed_seed
from ..net.net import Net
from .checking.degenerate import REPLACEMENT_INTERVALS, is_degenerate, vary_values
from .checking.torch_operators import create_operator_probe, is_torch_operator
from .formatting import format_number
from .net_copies import run_copy_to_node
from .report import Report

# The name of an implementation or a device, or a function of the bottoms and parameters.
Implementation = str | Callable[..., object]
_TIMED_RUN_COUNT = 3


class Difference(NamedTuple):
    name: str
    error: float  # the maximum absolute difference
    element: tuple[int, ...]  # its index
    first: float
    second: float
    magnitude: float  # the maximum absolute value of the first implementation's array


@dataclass(repr=False)
class Comparison(Report):
    """The differences between two implementations of a layer, and their forward durations."""

    layer: str
    implementations: list[str]
    seconds: list[float]  # of each one's forward
    differences: list[Difference]
    has_random_inputs: bool = False

    @property
    def error(self) -> float:
        """The maximum absolute difference over all tops and gradients."""
        return max((difference.error for difference in self.differences), default=0.0)

    @property
    def ok(self) -> bool:
        """Whether they agree to within float32's rounding."""
        return all(difference.error <= 1e-4 * difference.magnitude for difference in self.differences)

    @property
    def headline(self) -> str:
        pairs = zip(self.implementations, self.seconds)
        timings = " and ".join(f"{name} ({seconds * 1000:.3g} ms)" for name, seconds in pairs)
        note = " Random values replaced its constant inputs or parameters." * self.has_random_inputs
        return f"On {self.layer!r}, {timings} {'agree' if self.ok else 'differ'}.{note}"

    def __str__(self) -> str:
        lines = (
            f"- {row.name}: largest error {format_number(row.error)} at {list(row.element)}, "
            f"{format_number(row.first, 6)} against {format_number(row.second, 6)}"
            for row in self.differences
        )
        return "\n".join([self.headline, *lines])


def compare(net: Net, layer: str | int, first: Implementation, second: Implementation | None = None) -> Comparison:
    """Run two implementations of a layer on its current inputs, and compare their tops and gradients.

    If they agree on inputs or parameters that hide differences, such as zeros, they run again on random values.

    Args:
        net: The net. It is not modified.
        layer: The layer's name or index.
        first: An implementation's name, "cpu", "gpu", a function or an autograd.Function of the bottoms and
            parameters, or a torch.nn.Module of the bottoms, which runs with the layer's parameters if they fit.
        second: Another of those. By default, `first` is compared with the layer's current implementation.

    Returns:
        A report with `ok`, the maximum `error`, and the `differences` of each array.
    """
    node = net.graph.get_node(layer)
    pair: list[Implementation | None] = [None, first] if second is None else [first, second]
    if first is None or not all(item is None or isinstance(item, str) or callable(item) for item in pair):
        raise CaffeLabError(f"Compare with a function, or with one of {net.implementations(layer)}, not {pair[-1]!r}.")
    prepared = run_copy_to_node(net, node).net
    with prepared.runtime.write() as writer:
        for top in writer.graph.nodes[node.index].tops:  # A pin on a top would replace what is being compared.
            writer.set_patches(top, ())
    comparison = _compare_outputs(prepared, node.index, pair)
    if comparison.ok and (randomized := _randomize_degenerate_inputs(prepared, node.index)):
        comparison = _compare_outputs(randomized, node.index, pair)
        comparison.has_random_inputs = True
    return comparison


def _randomize_degenerate_inputs(net: Net, index: int) -> Net | None:
    """Return a copy on which the layer at `index` has varied inputs and finite tops, or None if it needs none."""
    for interval in REPLACEMENT_INTERVALS:
        net_copy, random = copy.copy(net), np.random.default_rng(0)
        runtime, node = net_copy.runtime, net_copy.graph.nodes[index]
        # After a layer with a bias, a constant input gives maps that are not constant but still hide differences.
        sources = {
            value: vary_values(x, interval, random)
            for value in _find_data_inputs(net_copy, node)
            if is_degenerate(x := runtime.get_data(value), 0, 1)
        }
        if sources:
            runtime.forward(0, index - 1, sources)
        arrays, bottom_count = _read_inputs(net_copy, node), len(node.bottoms)
        is_varied = [*node.propagate_down, *(parameter.learned for parameter in node.parameters or [])]
        varied = {
            position: vary_values(x, interval, random)
            for position, x in enumerate(arrays)
            if is_varied[position] and x.size and is_degenerate(x, position, bottom_count)
            if not 0 < position < bottom_count
            or not node.bottoms[position].producer.is_input  # It may hold labels.
            or x.shape == arrays[0].shape
        }
        if not sources and not varied:
            return None
        with runtime.write() as writer:
            for position, x in varied.items():
                if position < bottom_count:
                    writer.set_data(node.bottoms[position], x)
                else:
                    slot = node.slots[position - bottom_count]
                    writer.set_params({slot: x.reshape(writer.params[slot].shape)})
        trial = copy.copy(net_copy).runtime
        with use_fixed_seed():
            trial.forward(index, index)
        if all(np.isfinite(trial.get_data(top)).all() for top in trial.graph.nodes[index].tops):
            return net_copy
    return None


def _find_data_inputs(net: Net, node: Node) -> list[Value]:
    """Return the net's inputs that `node` is computed from, except for labels, indices and overwritten paths."""
    is_written = net.runtime.view.is_written
    needed, first_bottoms = set[Value](), set[Value]()
    for other in reversed(net.graph.nodes[: node.index + 1]):
        if other is node or not needed.isdisjoint(other.tops):
            if other is not node and not other.is_input and any(map(is_written, other.tops)):
                return []  # A new forward pass would discard the values that the user wrote.
            needed.update(other.bottoms)
            first_bottoms.update(other.bottoms[:1] if other.bottoms and other.propagate_down[0] else ())
    return [value for value in net.graph.inputs if value in first_bottoms]


def _read_inputs(net: Net, node: Node) -> list[Array]:
    """Return the bottoms of `node`, then its parameters."""
    view = net.runtime.view
    tensors = [
        *(view.data[bottom] for bottom in node.bottoms),
        *node.reshape_params(view.params[slot] for slot in node.slots),
    ]
    return list(map(net.runtime.get_array, tensors))


def _compare_outputs(net: Net, index: int, pair: list[Implementation | None]) -> Comparison:
    node, differences = net.graph.nodes[index], []
    (first_outputs, first_seconds), (second_outputs, second_seconds) = (_run_layer(net, index, item) for item in pair)
    for name in (name for name in first_outputs if name in second_outputs):
        a, b = first_outputs[name], second_outputs[name]
        if a.shape != b.shape:
            raise CaffeLabError(
                f"{node.source_location}: {name} is {format_shape(a.shape)} in the first implementation "
                f"and {format_shape(b.shape)} in the second."
            )
        if a.size:
            with np.errstate(all="ignore"):
                errors = np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, np.nan_to_num(abs(a - b), nan=np.inf))
            worst = tuple(int(coordinate) for coordinate in np.unravel_index(errors.argmax(), a.shape))
            magnitude = float(abs(a[np.isfinite(a)]).max(initial=0))
            differences.append(
                Difference(name, float(errors[worst]), worst, float(a[worst]), float(b[worst]), magnitude)
            )
    names = ["the layer" if item is None else getattr(item, "__name__", str(item).partition("(")[0]) for item in pair]
    return Comparison(node.name, names, [first_seconds, second_seconds], differences)


def _run_layer(net: Net, index: int, implementation: Implementation | None) -> tuple[dict[str, Array], float]:
    """Return the tops and gradients by description, and the shortest duration of forward in seconds."""
    if is_torch_operator(implementation):
        return _run_torch_operator(net, net.graph.nodes[index], implementation)
    net = copy.copy(net)
    runtime = net.runtime
    runtime.rewind(index)  # so that choosing an implementation reruns nothing
    if isinstance(implementation, str):
        if implementation.partition(":")[0] in ("cpu", "gpu") and implementation not in net.implementations(index):
            net.device = implementation
        else:
            net.use(implementation, index)
    node, view = runtime.graph.nodes[index], runtime.view
    inputs, durations = _read_inputs(net, node), []
    for _ in range(_TIMED_RUN_COUNT):
        runtime.clear_param_diffs()  # before forward, in which a pycaffe layer may write them
        with use_fixed_seed():
            start = perf_counter()
            result = implementation(*inputs) if callable(implementation) else runtime.forward(index, index)  # type: ignore[func-returns-value]
            runtime.device.synchronize()
            durations.append(perf_counter() - start)
    if callable(implementation):
        arrays = result if isinstance(result, tuple) else (result,)
        if result is None or not arrays:
            raise CaffeLabError("The reference function must return the layer's top, or a tuple of its tops.")
        outputs = {f"top {top.name!r}": np.asarray(to_host(array), float) for top, array in zip(node.tops, arrays)}
        return outputs, min(durations)
    outputs = {f"top {top.name!r}": runtime.get_data(top) for top in node.tops}
    top_diffs = _create_top_diffs([view.data[top].shape for top in node.tops], net.dtype)
    runtime.backward(index, index, {top.name: diff for top, diff in zip(node.tops, top_diffs)})
    outputs |= {f"diff of {bottom.name!r}": runtime.get_diff(bottom) for bottom in node.bottoms}
    for position, slot in enumerate(node.slots):
        outputs[f"diff of parameter {position}"] = runtime.get_array(view.param_diffs[slot])
    return outputs, min(durations)


def _create_top_diffs(shapes: list[Shape], dtype: np.dtype) -> list[Array]:
    random = np.random.default_rng(0)
    return [random.standard_normal(shape).astype(dtype) for shape in shapes]


def _run_torch_operator(net: Net, node: Node, operator: object) -> tuple[dict[str, Array], float]:
    """The same as `_run_layer`, for an autograd.Function or a module."""
    inputs, bottom_count = _read_inputs(net, node), len(node.bottoms)
    probe, _ = create_operator_probe(operator, inputs if isinstance(operator, type) else inputs[:bottom_count])
    has_same_inputs = [x.shape for x in probe.inputs] == [x.shape for x in inputs]
    if has_same_inputs:
        probe = probe.replace_inputs({index: x.astype(probe.inputs[index].dtype) for index, x in enumerate(inputs)})
    start, tops = perf_counter(), probe.compute_tops()
    seconds = perf_counter() - start
    gradients = probe.compute_gradients(_create_top_diffs([top.shape for top in tops], net.dtype))
    outputs = {f"top {top.name!r}": array for top, array in zip(node.tops, tops)}
    for bottom, gradient in zip(node.bottoms, gradients):
        name = f"diff of {bottom.name!r}"
        outputs[name] = outputs.get(name, 0) + gradient
    for position, parameter in enumerate((node.parameters or []) if has_same_inputs else []):
        if parameter.learned:
            outputs[f"diff of parameter {position}"] = gradients[bottom_count + position]
    return outputs, seconds
