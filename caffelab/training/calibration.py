"""Recomputing batch normalization statistics, whose moving averages lag behind the weights during training."""

from copy import deepcopy
from dataclasses import replace
from math import ceil

import numpy as np

from ..formats.prototxt import Definition
from ..graph.graph import Graph
from ..graph.node import Node
from ..layer_types.data.stream import Seed
from ..proto.caffe_pb2 import TEST
from .array_runner import ArrayRunner
from .runners import copy_device, copy_overrides

# PyTorch's. Caffe's default of 0.999 suits runs of tens of thousands of iterations.
_MOVING_AVERAGE_FRACTION = 0.9


def set_default_moving_average(definition: Definition) -> None:
    """Shorten the moving average of each BatchNorm that does not set `moving_average_fraction`."""
    for spec in definition.net.layer:
        if spec.type == "BatchNorm" and not spec.batch_norm_param.HasField("moving_average_fraction"):
            spec.batch_norm_param.moving_average_fraction = _MOVING_AVERAGE_FRACTION


class StatisticsCalibrator:
    """Measures the statistics on a second net, so the training net's blobs, gradients and position are unchanged."""

    def __init__(self, train: ArrayRunner) -> None:
        self._train = train
        self._cached: tuple[Graph, ArrayRunner] | None = None  # the second net's runner, by the training graph

    def calibrate(self, max_sample_count: int, seed: Seed) -> None:
        """Set each statistic that training updates to its mean over shuffled batches, under the current weights."""
        net = self._train.net
        nodes = list(filter(_has_running_statistics, net.graph.nodes))
        if not nodes:
            return
        runner = self._prepare_runner()
        runner.seek_batch(0, seed)
        slot_pairs = {
            slot: measured_slot
            for node in nodes
            for parameter, slot, measured_slot in zip(
                node.parameters or [], node.slots, runner.net.graph.nodes[node.index].slots
            )
            if not parameter.learned
        }
        batch_count = ceil(min(max_sample_count, runner.dataset.sample_count) / runner.batch_size)
        runtime = runner.net.runtime
        sums = {slot: np.zeros(net.runtime.view.params[slot].shape) for slot in slot_pairs}
        for _ in range(batch_count):
            runner.run_forward()
            for slot, measured_slot in slot_pairs.items():
                sums[slot] += runtime.get_array(runtime.view.params[measured_slot])
        with net.runtime.write() as writer:
            writer.set_params({slot: (total / batch_count).astype(net.dtype) for slot, total in sums.items()})

    def _prepare_runner(self) -> ArrayRunner:
        """Return the second net's runner, with the training net's current parameters, overrides and device."""
        net = self._train.net
        if self._cached is None or self._cached[0] is not net.graph:
            self._cached = (net.graph, self._train.create_variant(_create_measuring_definition(net.graph)))
        runner = self._cached[1]
        copy_device(net, runner.net)
        copy_overrides(net, runner.net)
        params, node_pairs = net.runtime.read(run_pending=False).params, zip(net.graph.nodes, runner.net.graph.nodes)
        with runner.net.runtime.write() as writer:
            writer.set_params(
                {new: params[old] for node, copy in node_pairs for old, new in zip(node.slots, copy.slots)}
            )
        return runner


def _has_running_statistics(node: Node) -> bool:
    return node.layer.uses_batch_statistics and not all(parameter.learned for parameter in node.parameters or [])


def _create_measuring_definition(graph: Graph) -> Definition:
    """Return a copy in which a pass leaves its own batch's statistics, with Dropout off as it is at inference."""
    definition = replace(graph.definition, net=deepcopy(graph.definition.net))
    specs = dict(zip(graph.keys, definition.net.layer))
    for node in graph.nodes:
        spec = specs[node.key]
        if node.layer.is_stochastic and node.layer.is_built_in and node.bottoms:
            spec.phase = TEST
        elif _has_running_statistics(node):
            node.layer.set_statistics_momentum(spec, 0)
    return definition
