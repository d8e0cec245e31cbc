"""The view state of TrainingView's layer table and thumbnails."""

from math import hypot, isfinite, log10
from typing import Any

from ..analysis.formatting import format_number
from ..graph.node import Node
from ..runtime.lazy_tensors import ConstantTensor
from ..training.optimizer import StepNorms, list_learnable_parameters
from ..training.solver import Solver
from .text import format_label
from .thumbnails import Thumbnails, build_map_thumbnails, build_weight_thumbnails

MAX_ROWS = 500
_MAX_THUMBNAILS = 30


def build_rollback_offer(solver: Solver) -> dict[str, str] | None:
    """Return the texts of the offer to roll back, or None unless the run has diverged or its loss has risen."""
    recovery = solver.recovery
    if (checkpoint := recovery.checkpoint) is None or not (recovery.has_diverged or recovery.has_loss_risen):
        return None
    symptom = "" if recovery.has_diverged else f"The loss has risen to {recovery.mean_loss:.3g}. "
    rate = recovery.compute_restored_rate(checkpoint)
    return {
        "text": symptom + recovery.describe_checkpoint(checkpoint),
        "label": f"Continue from iteration {checkpoint.iteration:,} at rate {rate:.4g}",
    }


def list_trainable_layers(solver: Solver) -> list[Node]:
    """Return the layers whose parameters `solver` updates."""
    return list(dict.fromkeys(entry.node for entry in list_learnable_parameters(solver.net.graph) if entry.is_learned))


def compute_layer_norms(solver: Solver) -> dict[int, StepNorms]:
    """Return, by layer index, the last step's L2 norms over all of the layer's parameters."""
    grouped: dict[int, list[StepNorms]] = {}
    for learnable, norms in solver.step_norms:
        grouped.setdefault(learnable.node.index, []).append(norms)
    return {index: StepNorms(*(hypot(*column) for column in zip(*entry))) for index, entry in grouped.items()}


def build_layer_rows(solver: Solver, nodes: list[Node]) -> list[dict[str, Any]]:
    norms, rows = compute_layer_norms(solver), []
    for node in nodes[:MAX_ROWS]:
        bars = [("", 0.0)] * 2
        if layer_norms := norms.get(node.index):
            bars = [
                _build_bar(layer_norms.gradient, -5, 2),
                _build_bar(layer_norms.update / layer_norms.weights if layer_norms.weights else 0, -7, 0),
            ]
        rows.append({"index": node.index, "name": format_label(node.name, 40), "bars": bars})
    return rows


def build_layer_thumbnails(solver: Solver, node: Node) -> list[Thumbnails]:
    """Return thumbnails of the weights of `node` and, after a batch, of the first sample's input and top."""
    runtime = solver.net.runtime
    source = node.tops[0] if node.tops else None
    while source and source.producer.bottoms:
        source = source.producer.bottoms[0]
    values = [
        value
        for value in (source, *node.tops[:1])
        if value and not isinstance(runtime.view.data[value], ConstantTensor)
    ]
    grids = [build_map_thumbnails(solver.net, value, 3 if value is source else _MAX_THUMBNAILS) for value in values]
    return [build_weight_thumbnails(runtime, node, _MAX_THUMBNAILS), *grids]


def _build_bar(size: float, low: int, high: int) -> tuple[str, float]:
    """Return `size` as text, and its percentage on a logarithmic scale from 10**`low` to 10**`high`."""
    fraction = (log10(size) - low) / (high - low) if size > 0 and isfinite(size) else float(size != 0)
    return format_number(size, 2), round(100 * min(max(fraction, 0), 1))
