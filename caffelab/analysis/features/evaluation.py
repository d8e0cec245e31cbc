"""Checks of an attribution: whether the target depends on the pixels it ranks first, and the map on the weights."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ...arrays import Array
from ...errors import CaffeLabError
from ...formats.images.decoding import ImageSource
from ...formats.tensors import unwrap_tensor
from ...graph.node import Node
from ...net.net import Net
from ..net_copies import copy_with_edits
from .alignment import align_attribution
from .attribution import broadcast_to_input, check_steps, create_generator
from .class_activation import grad_cam
from .maps import compute_batch_probabilities, top_classes
from .probe import Job, Objective, Probe, copy_with_picture, run_job
from .targets import (
    LayerReference,
    Target,
    find_detection_value,
    find_prediction_value,
    get_graph,
    require_image_input,
    resolve_class_index,
    resolve_value,
)

DEFAULT_CURVE_STEPS, DEFAULT_STAGES = 32, 5


@dataclass(frozen=True)
class AttributionCurves:
    """The result of `evaluate_attribution`. Each curve has the target's score at each of `fractions` of the pixels."""

    fractions: Array
    deletion: Array
    insertion: Array
    random_deletion: Array
    random_insertion: Array
    score_name: str  # "probability" for a class, or "value" for a channel or an element

    deletion_area = property(lambda self: self.compute_area(self.deletion))
    insertion_area = property(lambda self: self.compute_area(self.insertion))
    random_deletion_area = property(lambda self: self.compute_area(self.random_deletion))
    random_insertion_area = property(lambda self: self.compute_area(self.random_insertion))

    def compute_area(self, curve: Array) -> float:
        """Return the area under `curve` by the trapezoid rule."""
        return float(np.trapezoid(curve, self.fractions))

    def __repr__(self) -> str:
        return (
            f"<AttributionCurves: deletion area {self.deletion_area:.3g} (random {self.random_deletion_area:.3g}), "
            f"insertion area {self.insertion_area:.3g} (random {self.random_insertion_area:.3g})>"
        )


@dataclass(frozen=True)
class WeightRandomization:
    """The result of `check_weight_randomization`. Each stage also has the random weights of the stages before it."""

    original: Array  # the attribution with the net's own weights
    layers: list[str]  # for each stage, the earliest layer with random weights
    maps: list[Array]
    correlations: Array  # Spearman's, of each map's magnitudes with the original's; NaN if either map is constant

    def __repr__(self) -> str:
        stages = ", ".join(f"from {layer} {value:.2f}" for layer, value in zip(self.layers, self.correlations))
        return f"<WeightRandomization: rank correlation {stages}>"


def evaluate_attribution(
    net: Net,
    attribution: Array,
    target: Target = None,
    steps: int = DEFAULT_CURVE_STEPS,
    baseline: ArrayLike = 0.0,
    layer: LayerReference | None = None,
    seed: int = 0,
    sample: int = 0,
    *,
    picture: ImageSource | None = None,
) -> AttributionCurves:
    """Measure a target while pixels are deleted or inserted by descending attribution (arXiv 1806.07421).

    Args:
        net: The net. It is not modified.
        attribution: H×W; C×H×W, whose channels are summed; or one map of a layer's size, interpolated bilinearly.
        target: As for `input_gradient`, but a class is measured by its probability.
        steps: The number of equal portions of the pixels.
        baseline: The value of a deleted pixel: a number or an array in the input's units.
        layer: The layer of a map. By default, the last layer with maps of that size.
        seed: The seed of the random map, which has an independent value for each pixel.
        sample: The batch index.
        picture: An image to use instead of the sample.

    Returns:
        The `deletion` and `insertion` curves, `random_deletion` and `random_insertion`, and the area of each, such as
        `deletion_area`. A good attribution has a smaller deletion area and a larger insertion area than the random map.
    """
    net = copy_with_picture(net, picture, sample)
    return run_job(iterate_curves(net, attribution, target, steps, baseline, layer, seed, sample))


def iterate_curves(
    net: Net,
    attribution: Array,
    target: Target,
    steps: int = DEFAULT_CURVE_STEPS,
    baseline: ArrayLike = 0.0,
    layer: LayerReference | None = None,
    seed: int = 0,
    sample: int = 0,
) -> Job[AttributionCurves]:
    """Compute `evaluate_attribution` one batch at a time. A partial result has NaN for the remaining points."""
    check_steps(steps)
    require_image_input(net)
    heatmap, grid = align_attribution(net, attribution, layer)
    if not np.isfinite(heatmap).all():
        raise CaffeLabError("attribution contains NaN or infinity, so its pixels cannot be ranked.")
    resolved = resolve_target(net, target, sample)
    is_unit = isinstance(resolved, tuple)
    probe = Objective(net, resolved, sample) if is_unit else Probe(net, find_prediction_value(net.graph), sample)
    x, empty, size = probe.x, broadcast_to_input(probe, baseline, "baseline"), probe.x.shape[1:]
    heatmaps = (grid.resample_bilinear(heatmap, size) if grid else heatmap, create_generator(seed).random(size))
    ranks = [np.argsort(-values, axis=None, kind="stable").argsort().reshape(size) for values in heatmaps]
    counts = np.linspace(0, heatmaps[1].size, min(steps, heatmaps[1].size) + 1).round()
    variants = [(rank, changed, other) for rank in ranks for changed, other in ((empty, x), (x, empty))]
    # The ends are the input and the baseline for every curve, so only the first curve computes them.
    points = [
        (0, 0),
        (0, len(counts) - 1),
        *((curve, step) for step in range(1, len(counts) - 1) for curve in range(4)),
    ]
    curves = np.full((4, len(counts)), np.nan)
    for first in range(0, len(points), probe.batch_size):
        batch = points[first : first + probe.batch_size]
        probe.run(
            np.stack([np.where(variants[curve][0] < counts[step], *variants[curve][1:]) for curve, step in batch])
        )
        curves[tuple(zip(*batch))] = (
            probe.compute_scores() if isinstance(probe, Objective) else compute_batch_probabilities(probe)[:, resolved]
        )
        curves[::2, [0, -1]], curves[1::2, [-1, 0]] = curves[0, [0, -1]], curves[0, [0, -1]]
        deletion, insertion, random_deletion, random_insertion = curves.copy()
        score_name = "value" if is_unit else "probability"
        yield (
            (first + len(batch)) / len(points),
            AttributionCurves(counts / counts[-1], deletion, insertion, random_deletion, random_insertion, score_name),
        )


def check_weight_randomization(
    net: Net,
    method: Callable[..., Array] = grad_cam,
    target: Target = None,
    stages: int = DEFAULT_STAGES,
    seed: int = 0,
    sample: int = 0,
    *,
    picture: ImageSource | None = None,
    **options: Any,
) -> WeightRandomization:
    """Repeat an attribution while the weights become random, from the last layer to the first (arXiv 1810.03292).

    Each filter is drawn from a normal distribution with its own root mean square. Vectors, such as biases and
    normalization parameters, are kept.

    Args:
        net: The net. It is not modified.
        method: An attribution function, such as `guided_backprop`. It gets a net, and `target` and `sample` by keyword.
        target: As for `input_gradient`. The top class is that of the original net.
        stages: The number of stages. The first has only the last layer with weights, and the last has all of them.
        seed: The seed of the weights.
        sample: The batch index.
        picture: An image to use instead of the sample.
        **options: Further arguments of `method`, such as `layer`.

    Returns:
        The `original` attribution, and for each stage its earliest random layer in `layers`, its attribution in `maps`,
        and that map's rank correlation with the original in `correlations`. A method whose correlations stay high does
        not depend on what the net has learned.
    """
    if not callable(method):
        raise CaffeLabError(f"method must be a function, such as caffe.grad_cam, got {type(method).__name__}.")
    net = copy_with_picture(net, picture, sample)
    resolved = resolve_target(net, target, sample)
    if "target" in inspect.signature(method).parameters:
        options["target"] = resolved

    def start_method(net: Net) -> Job[Array]:
        yield 1.0, np.asarray(unwrap_tensor(method(net, sample=sample, **options)))

    original = run_job(start_method(net))
    return run_job(iterate_randomization(net, start_method, original, resolved, stages, seed))


def iterate_randomization(
    net: Net,
    start_method: Callable[[Net], Job[Array]],
    original: Array,
    target: Target,
    stages: int = DEFAULT_STAGES,
    seed: int = 0,
) -> Job[WeightRandomization]:
    """Compute `check_weight_randomization` one step of its method at a time. A partial result has fewer stages."""
    check_steps(stages, "stages")
    net, random = copy_with_edits(net), create_generator(seed)
    goal = resolve_value(net, target[0]) if isinstance(target, tuple) else find_prediction_value(net.graph)
    nodes = [node for node in net.graph.nodes[goal.producer.index :: -1] if _list_weight_slots(node)]
    if not nodes:
        raise CaffeLabError(f"{goal.producer.source_location}: no layer up to it has weights. Choose a later target.")
    stops = np.linspace(len(nodes), 1, min(stages, len(nodes))).round().astype(int)[::-1].tolist()
    result = WeightRandomization(original, [], [], np.zeros(0))
    for stage, (start, stop) in enumerate(zip([0, *stops], stops)):
        with net.runtime.write() as writer:
            slots = [slot for node in nodes[start:stop] for slot in _list_weight_slots(node)]
            originals = {slot: net.runtime.get_array(writer.params[slot]) for slot in slots}
            writer.set_params({slot: _draw_weights(weights, random) for slot, weights in originals.items()})
        for fraction, values in start_method(net):
            if fraction == 1:
                correlations = np.append(result.correlations, _correlate_ranks(original, values))
                layers = [*result.layers, nodes[stop - 1].name]
                result = WeightRandomization(original, layers, [*result.maps, values], correlations)
            yield (stage + fraction) / len(stops), result


def resolve_target(net: Net, target: Target, sample: int) -> int | tuple:
    """Return the index of a class target, and any other target unchanged."""
    if isinstance(target, tuple):
        return target
    if target is not None:
        return resolve_class_index(net, target)
    if find_detection_value(get_graph(net)):
        return top_classes(net, 1, sample=sample)[0].number
    return Objective(net, None, sample).unit.channel


def _list_weight_slots(node: Node) -> list[int]:
    parameters = zip(node.slots, node.parameters or [])
    return [
        slot
        for slot, parameter in parameters
        if parameter.learned and len(parameter.shape) > 1 and all(parameter.shape)
    ]


def _draw_weights(weights: Array, random: np.random.Generator) -> Array:
    """Keeping each filter's magnitude keeps the running statistics of a normalization after it about right."""
    deviations = np.sqrt(np.mean(weights**2, axis=tuple(range(1, weights.ndim)), keepdims=True))
    return (deviations * random.standard_normal(weights.shape)).astype(weights.dtype)


def _correlate_ranks(*attributions: Array) -> float:
    """Return Spearman's correlation of the magnitudes at each position, since a sign can flip with the weights."""
    from scipy.stats import spearmanr  # imported here, since it would delay the opening of a lab

    magnitudes = [abs(values).reshape(-1, *values.shape[-2:]).sum(axis=0).ravel() for values in attributions]
    is_defined = all(np.isfinite(values).all() and np.ptp(values) > 0 for values in magnitudes)
    return float(spearmanr(*magnitudes).statistic) if is_defined else np.nan
