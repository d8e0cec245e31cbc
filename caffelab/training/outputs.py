"""The loss and the outputs of a pass, and Caffe's log lines about them."""

import time
from collections.abc import Iterator
from logging import INFO
from operator import attrgetter

import numpy as np

from ..arrays import Array
from ..formats.schema import Message
from ..graph.graph import Graph
from ..graph.node import Value
from ..net.glog import logger
from ..runtime.runtime import Runtime

Outputs = dict[str, Array]


def read_outputs(runtime: Runtime) -> Outputs:
    """Return read-only arrays in Caffe's order, which is by name."""
    return {value.name: runtime.get_data(value) for value in sorted(runtime.graph.outputs, key=attrgetter("name"))}


def compute_loss(runtime: Runtime, losses: list[Value] | None = None) -> float:
    losses = find_losses(runtime.graph) if losses is None else losses
    with np.errstate(all="ignore"):
        return sum(value.loss_weight * float(runtime.get_data(value).sum()) for value in losses)


def find_losses(graph: Graph) -> list[Value]:
    return [value for value in graph.values if value.loss_weight]


class OutputAverager:
    """The weighted means of the loss and the outputs over several passes."""

    def __init__(self) -> None:
        self._total_weight, self._loss_sum = 0, 0.0
        self._sums: Outputs = {}
        self._variable_shape_names: set[str] = set()  # outputs without a mean, such as detections

    def add(self, loss: float, outputs: Outputs, weight: int = 1) -> None:
        self._total_weight, self._loss_sum = self._total_weight + weight, self._loss_sum + weight * loss
        for name, array in outputs.items():
            total = self._sums.setdefault(name, np.zeros(array.shape))
            if total.shape != array.shape:
                self._variable_shape_names.add(name)
            else:
                with np.errstate(all="ignore"):
                    total += array * np.float64(weight)

    @property
    def loss(self) -> float:
        return self._loss_sum / self._total_weight

    @property
    def outputs(self) -> Outputs:
        return {
            name: total / self._total_weight
            for name, total in self._sums.items()
            if name not in self._variable_shape_names
        }


def select_scalars(outputs: Outputs) -> dict[str, float]:
    """Return the outputs that have one element."""
    return {name: array.item() for name, array in outputs.items() if array.size == 1}


def format_output_lines(graph: Graph, outputs: Outputs, weighted: bool = True) -> Iterator[str]:
    """Yield a line for each element of each output."""
    for name, array in outputs.items():
        weight = graph.versions[name][-1].loss_weight * weighted
        for value in array.ravel().tolist():
            yield f"{name} = {value:g}" + f" (* {weight:g} = {weight * value:g} loss)" * bool(weight)


def log_outputs(phase_name: str, graph: Graph, outputs: Outputs) -> None:
    if logger.isEnabledFor(INFO):
        for index, line in enumerate(format_output_lines(graph, outputs)):
            logger.info("    %s net output #%d: %s", phase_name, index, line)


class ProgressLogger:
    """Logs the lines that Caffe does every `display` iterations."""

    def __init__(self, iteration: int) -> None:
        self._previous_iteration, self._previous_time = iteration, time.perf_counter()

    def log_iteration(self, runtime: Runtime, param: Message, iteration: int, loss: float) -> None:
        now = time.perf_counter()
        iteration_count, elapsed = iteration - self._previous_iteration, now - self._previous_time
        self._previous_iteration, self._previous_time = iteration, now
        if param.debug_info and logger.isEnabledFor(INFO):
            _log_debug_info(runtime)
        throughput = f"{iteration_count / (elapsed or 1):g} iter/s, {elapsed:g}s/{param.display} iters"
        logger.info("Iteration %d (%s), loss = %g", iteration, throughput, loss)
        log_outputs("Train", runtime.graph, read_outputs(runtime))


def _log_debug_info(runtime: Runtime) -> None:
    """Log the mean absolute value of each blob and parameter, and of its diff."""
    view, nodes = runtime.view, runtime.graph.nodes
    for direction, ordered_nodes, role, field_name, blobs, params in (
        ("Forward", nodes, "top", "data", view.data, view.params),
        ("Backward", nodes[::-1], "bottom", "diff", view.diff, view.param_diffs),
    ):
        for node in ordered_nodes:
            tensors = [(f"{role} blob {value.name}", blobs[value]) for value in getattr(node, f"{role}s")]
            tensors += [(f"param blob {index}", params[slot]) for index, slot in enumerate(node.slots)]
            for label, tensor in tensors:
                array = runtime.get_array(tensor)
                mean = abs(array).sum() / (array.size or 1)
                logger.info("    [%s] Layer %s, %s %s: %g", direction, node.name, label, field_name, mean)
