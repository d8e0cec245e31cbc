"""Computing new parameters from a net's gradients."""

from collections import Counter
from dataclasses import dataclass, field
from math import hypot, sqrt
from typing import NamedTuple

import numpy as np

from ..arrays import Array, Shape
from ..backends.device import CPU
from ..backends.protocol import Device
from ..errors import CaffeLabError
from ..formats.schema import Message
from ..graph.graph import Graph
from ..graph.node import Node
from ..net.glog import logger
from ..runtime.lazy_tensors import ConstantTensor, DeferredTensor
from ..runtime.runtime import Runtime
from .rules import RULES
from .updates import Hyperparameters, Operands, compute_norms, compute_steps

# The layer's name, its occurrence count, and the parameter's index and shape. Edits that keep these keep the history.
HistoryKey = tuple[str, int, int, Shape]
History = dict[HistoryKey, Array]  # Each array is immutable, on any device, with a row for each history of the rule.


@dataclass
class LearnableParameter:
    slot: int
    node: Node  # the first layer that uses it
    name: str
    key: HistoryKey
    multipliers: dict[str, float] = field(default_factory=dict)  # `lr_mult` and `decay_mult`, where they are set

    @property
    def shape(self) -> Shape:
        return self.key[3]

    @property
    def is_learned(self) -> bool:
        return self.multipliers.get("lr_mult", 1) != 0


class StepNorms(NamedTuple):
    """The L2 norms in one parameter's step."""

    gradient: float
    update: float
    weights: float


class OptimizerStep(NamedTuple):
    """The result of one update, before it is applied. `params` and `updates` are by slot."""

    params: dict[int, Array]
    updates: dict[int, Array]
    history: History
    norms: list[tuple[LearnableParameter, StepNorms]]


def list_learnable_parameters(graph: Graph) -> list[LearnableParameter]:
    """Return each parameter once, in the order of Caffe's solver states."""
    by_slot: dict[int, LearnableParameter] = {}
    name_counts: Counter[str] = Counter()
    for node in graph.nodes:
        name_counts[node.name] += 1
        for index, (slot, parameter) in enumerate(zip(node.slots, node.parameters or [])):
            key = (node.name, name_counts[node.name], index, parameter.shape)
            multipliers = by_slot.setdefault(slot, LearnableParameter(slot, node, parameter.name, key)).multipliers
            if not parameter.learned:
                multipliers["lr_mult"] = 0
                continue
            for spec in node.spec.param[index : index + 1]:
                for name in filter(spec.HasField, ("lr_mult", "decay_mult")):
                    if multipliers.setdefault(name, getattr(spec, name)) != getattr(spec, name):
                        raise CaffeLabError(
                            f"{node.source_location}: it gives the shared parameter {spec.name!r} the `{name}` "
                            f"{getattr(spec, name):g}, but an earlier layer gives it {multipliers[name]:g}. "
                            "Make them agree."
                        )
    return list(by_slot.values())


class Optimizer:
    """Applies the update rule `solver_type` to the parameters of `runtime`, and owns the rule's history."""

    def __init__(self, runtime: Runtime, solver_type: str) -> None:
        self.runtime, self.solver_type, self.rule = runtime, solver_type, RULES[solver_type]
        self.history: History = {}
        self._cache_key: object = None
        self.refresh_parameters()

    def refresh_parameters(self) -> None:
        """Rebuild the lists of parameters if the graph or the number of slots has changed."""
        if self._cache_key != (key := (self.runtime.read_graph(), len(self.runtime.view.params))):
            self.learnables = list_learnable_parameters(self.runtime.graph)
            self.learned = [learnable for learnable in self.learnables if learnable.is_learned]
            self.slots = frozenset(learnable.slot for learnable in self.learned)
            self._cache_key = key

    def get_history(self, learnable: LearnableParameter, device: Device = CPU) -> Array:
        """Return an array on `device` with a row for each of the rule's histories."""
        if (history := self.history.get(learnable.key)) is not None:
            return device.to_device(history)
        with device:
            size = self.runtime.view.params[learnable.slot].size
            return device.xp.zeros((self.rule.history_count, size), self.runtime.dtype)

    def compute_step(self, param: Message, rate: float, iteration: int) -> OptimizerStep:
        """In Caffe's order: clip the summed gradients, divide by `iter_size`, add the decay, apply the rule."""
        runtime, device, step = self.runtime, self.runtime.device, OptimizerStep({}, {}, dict(self.history), [])
        if not self.learned:
            return step
        params, diffs = runtime.view.params, runtime.view.param_diffs
        with device, np.errstate(all="ignore"):
            operands = [
                Operands(
                    device.to_device(
                        runtime.get_device_array(diff)
                        if isinstance(diff := diffs[learnable.slot], ConstantTensor | DeferredTensor)
                        else diff
                    ),
                    device.to_device(params[learnable.slot]),
                    self.get_history(learnable, device),
                )
                for learnable in self.learned
            ]
            settings = self._get_hyperparameters(param, rate, iteration, operands)
            results = compute_steps(device, self.rule, operands, settings)
        for learnable, result in zip(self.learned, results):
            step.params[learnable.slot], step.updates[learnable.slot] = result.weights, result.update
            step.history[learnable.key] = result.history
            step.norms.append((learnable, StepNorms(*map(sqrt, result.squared_norms))))
        return step

    def apply_step(self, step: OptimizerStep) -> None:
        """As in Caffe, each parameter's diff is left holding the update that was subtracted from it."""
        with self.runtime.write() as writer:
            writer.set_params(step.params)
            writer.set_param_diffs(step.updates)
            self.history = step.history

    def _get_hyperparameters(
        self, param: Message, rate: float, iteration: int, operands: list[Operands]
    ) -> list[Hyperparameters]:
        device, gradient_scale, bias_correction = self.runtime.device, 1 / param.iter_size, 1.0
        if param.clip_gradients >= 0:
            norms = compute_norms(device, operands, [Hyperparameters(0, 0, 0, 0, 0, 0, 1)] * len(operands))
            gradient_scale *= _get_clipping_factor(hypot(*norms[:, 1]), param.clip_gradients)
        if self.solver_type == "Adam":
            bias_correction = sqrt(1 - param.momentum2 ** (iteration + 1)) / (1 - param.momentum ** (iteration + 1))
        shared = (param.momentum, getattr(param, self.rule.decay_field), param.delta)
        l1, l2 = (param.weight_decay, 0) if param.regularization_type == "L1" else (0, param.weight_decay)
        settings = []
        for learnable in self.learned:
            rate_mult, decay_mult = learnable.multipliers.get("lr_mult", 1), learnable.multipliers.get("decay_mult", 1)
            settings.append(
                Hyperparameters(
                    rate * rate_mult * bias_correction, *shared, l1 * decay_mult, l2 * decay_mult, gradient_scale
                )
            )
        if not param.larc:
            return settings
        rates = (_get_larc_rate(param, rate, *norms) for norms in compute_norms(device, operands, settings))
        return [setting._replace(rate=larc_rate * bias_correction) for setting, larc_rate in zip(settings, rates)]


def _get_clipping_factor(norm: float, limit: float) -> float:
    if not norm > limit:
        return 1
    logger.info(
        "Gradient clipping: scaling down gradients (L2 norm %g > %g) by scale factor %g", norm, limit, limit / norm
    )
    return limit / norm


def _get_larc_rate(param: Message, rate: float, weight_norm: float, gradient_norm: float) -> float:
    """Return NVCaffe's rate for one parameter, which replaces its `lr_mult`."""
    ratio = (1 - param.momentum) * param.larc_eta * weight_norm / gradient_norm if weight_norm and gradient_norm else 1
    return min(rate, ratio) if param.larc_policy == "clip" else rate * ratio
