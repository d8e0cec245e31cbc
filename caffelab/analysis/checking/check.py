"""check_gradient, for a layer in a net or on its own."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ...arrays import Array, Shape, format_shape
from ...backends.device import mode
from ...debugger.masks import holds_mask, is_constant_source
from ...editing.settings import apply_settings
from ...errors import CaffeLabError, prefix_errors
from ...formats.prototxt import parse_definition
from ...formats.tensors import unwrap_tensor
from ...graph.layer_classes import get_implementation_class, is_custom, resolve_layer_class
from ...graph.node import Value
from ...layer_types.base import ArrayLayer
from ...layer_types.opaque import InvalidBackwardError
from ...layer_types.randomness import defer_state_restoration
from ...layer_types.registry import get_type_name
from ...layer_types.user_layer import Layer, MissingTopShapeError
from ...net.net import Net
from ...proto.caffe_pb2 import TRAIN
from ...runtime.runtime import Runtime
from ..formatting import format_count, format_number
from ..net_copies import run_copy_to_node
from ..report import Report
from .degenerate import REPLACEMENT_INTERVALS, is_degenerate, is_integer_valued, vary_values
from .differences import MeasuredGradient, detect_precision, measure_gradient
from .magnitudes import check_magnitudes, get_range
from .mistakes import (
    Mistake,
    describe_overwritten_bottom,
    diagnose_gradient,
    find_backward_mistakes,
    find_forward_mistakes,
    find_swapped_arguments,
)
from .probe import LayerProbe
from .second_pass import find_second_pass_mistakes
from .torch_operators import create_operator_probe, is_torch_operator

_PROBABILITY_INTERVAL = (0.1, 0.9)
_MASK_MARGIN = 5  # by which a masked element exceeds the others in magnitude


@dataclass(repr=False)
class GradientReport(Report):
    """The result of `check_gradient`. It is true if the check found no mistake."""

    layer: str
    mistakes: list[Mistake] = field(default_factory=list)
    gradients: list[MeasuredGradient] = field(default_factory=list)
    precision: str = "float64"
    input_range: tuple[float, float] | None = None  # the minimum and maximum of the bottoms tried, except for labels

    @property
    def ok(self) -> bool:
        return not self.mistakes

    def __bool__(self) -> bool:
        return self.ok

    @property
    def headline(self) -> str:
        range_note = (
            " Inputs from {} to {} were tried.".format(*map(format_number, self.input_range))
            if self.input_range
            else ""
        )
        if not self.ok:
            return f"{self.layer!r} fails the gradient check.{range_note}"
        if not self.gradients:
            return f"{self.layer!r} passes no gradient, so there is none to check."
        count = format_count(sum(len(gradient.elements) for gradient in self.gradients), "element")
        # Labels get no gradient, and each lies on a kink.
        resolution = max((gradient.resolution for gradient in self.gradients if gradient.analytic.any()), default=0)
        limit = f" Single elements could be measured only to about {resolution:.0%}." * (resolution > 0.03)
        verdict = f"{self.layer!r} passes: backward matches finite differences in {count}, in {self.precision}."
        return verdict + range_note + limit

    def __str__(self) -> str:
        return "\n".join([self.headline, *(f"- {mistake}" for mistake in self.mistakes)])


def check_gradient(
    subject: Any,
    *arguments: str | int | Shape | ArrayLike | None,
    settings: str = "",
    tops: int = 1,
    phase: int = TRAIN,
    **fields: object,
) -> GradientReport:
    """Compare a layer's backward with finite differences of its forward.

    `check_gradient(net, "name")` checks a layer on its current inputs, and does not modify the net.
    `check_gradient(MyLayer, (2, 3), labels)` checks a class or type in isolation.

    Args:
        subject: A net, a layer class, a layer type's name, a torch.autograd.Function or a torch.nn.Module.
        *arguments: For a net, the layer's name or index. Otherwise the bottoms: each is an array, or a tuple for
            random values of that shape. PyTorch code receives any other argument as it is.
        settings: The layer's settings, as the prototxt inside its `layer { }`.
        tops: The number of tops of a layer checked in isolation.
        phase: The phase of a layer checked in isolation.
        **fields: The layer's settings, as for `net.edit`.

    Returns:
        A report with `ok`, the diagnosed `mistakes`, and the `input_range` that was tested.
    """
    if is_torch_operator(subject):
        if fields or settings:
            raise CaffeLabError("PyTorch code has no settings. Pass all the arguments of its forward by position.")
        return _check_torch_operator(subject, arguments)
    if not isinstance(subject, Net):
        return _check_in_isolation(subject, arguments, settings, fields, tops, phase)
    if fields or len(arguments) != 1 or not isinstance(arguments[0], str | int):
        raise CaffeLabError('Name the layer to check, as in check_gradient(net, "conv1").')
    node = subject.graph.get_node(arguments[0])
    if node.is_input or is_constant_source(node):
        return GradientReport(node.name)
    runtime = run_copy_to_node(subject, node).net.runtime
    node = runtime.graph.nodes[node.index]
    bottoms = [_limit_mask(runtime, bottom) for bottom in node.bottoms]
    params = runtime.get_params(node)
    with prefix_errors(node.source_location):
        probe = LayerProbe(
            get_implementation_class(node.layer), node.spec, subject.phase, bottoms, params, runtime.device
        )
        return _check_probe(probe, node.tops[0].loss_weight if node.tops else 0, [])


def _limit_mask(runtime: Runtime, value: Value) -> Array:
    """Return the data of `value`. A mask's infinities would absorb every perturbation, so they become finite."""
    array = runtime.get_data(value)
    if not holds_mask(runtime, value):
        return array
    limit = abs(array[np.isfinite(array)]).max(initial=0) + _MASK_MARGIN
    return array.clip(-limit, limit)


def _check_in_isolation(
    subject: type | str, bottoms: Sequence[object], settings: str, fields: dict[str, object], tops: int, phase: int
) -> GradientReport:
    if not (isinstance(subject, str) or (isinstance(subject, type) and issubclass(subject, Layer | ArrayLayer))):
        raise CaffeLabError(
            f"check_gradient takes a net, a layer's class or a type's name, not {subject!r}. "
            "It also takes an autograd.Function or a module."
        )
    definition = parse_definition(f"layer {{ {settings} }}", "settings")
    if definition.unknown_fields:
        raise CaffeLabError(f"settings, {definition.unknown_fields[0]}")
    spec, random = definition.net.layer[0], np.random.default_rng(0)
    spec.name = spec.type = subject if isinstance(subject, str) else get_type_name(subject)
    apply_settings(spec, fields)
    spec.bottom.extend(f"x{index}" for index in range(len(bottoms)))
    spec.top.extend(f"y{index}" for index in range(tops))
    arrays = [_parse_bottom(x, random) for x in bottoms]
    layer_class = resolve_layer_class(spec) if isinstance(subject, str) else subject
    reads_indices = issubclass(layer_class, ArrayLayer) and layer_class.accepts_any_dtype()
    arrays = [x if reads_indices and (index or x.dtype == bool) else x.astype(float) for index, x in enumerate(arrays)]
    try:
        probe = LayerProbe(layer_class, spec, phase, arrays, None, mode.device)
    except MissingTopShapeError as error:
        return GradientReport(spec.name, [Mistake("empty reshape", str(error))])
    return _check_generated_probe(probe, bottoms, random)


def _check_torch_operator(operator: object, arguments: Sequence[Any]) -> GradientReport:
    random = np.random.default_rng(0)
    is_bottom = [isinstance(x, tuple) or hasattr(x, "shape") for x in arguments]
    if not any(is_bottom):
        raise CaffeLabError("Give its input, as a tensor, an array, or a tuple for random values of that shape.")
    parsed = [_parse_bottom(x, random) if flag else x for x, flag in zip(arguments, is_bottom)]
    probe, overwritten = create_operator_probe(operator, parsed)
    report = _check_generated_probe(probe, list(compress(arguments, is_bottom)), random)
    report.mistakes[:0] = [describe_overwritten_bottom(probe.spec.bottom[index]) for index in overwritten]
    return report


def _check_generated_probe(probe: LayerProbe, bottoms: Sequence[object], random: np.random.Generator) -> GradientReport:
    """`bottoms` are as the user gave them. The random values for a tuple may be drawn again."""
    spec, arrays = probe.spec, probe.inputs
    generated_indices = [index for index, x in enumerate(bottoms) if isinstance(x, tuple)]
    if generated_indices and not probe.has_finite_tops():  # The layer may be a logarithm or a root.
        positive = {index: random.uniform(*_PROBABILITY_INTERVAL, arrays[index].shape) for index in generated_indices}
        if (restricted := probe.replace_inputs(positive)).has_finite_tops():
            probe, generated_indices = restricted, []
    return _check_probe(probe, spec.loss_weight[0] if spec.loss_weight else 0, generated_indices)


def _parse_bottom(values: object, random: np.random.Generator) -> Array:
    try:
        array = random.standard_normal(values) if isinstance(values, tuple) else np.asarray(unwrap_tensor(values))
        return array if array.dtype.kind in "biu" else array.astype(float)
    except (TypeError, ValueError) as error:
        raise CaffeLabError(f"Give each bottom as an array, or as a tuple for its shape: {error}") from None


@defer_state_restoration()
def _check_probe(probe: LayerProbe, loss_weight: float, generated_indices: list[int]) -> GradientReport:
    try:
        return _find_mistakes(probe, loss_weight, generated_indices)
    except InvalidBackwardError as error:
        return GradientReport(probe.spec.name, [Mistake(error.mistake, str(error))])


@np.errstate(all="ignore")
def _find_mistakes(probe: LayerProbe, loss_weight: float, generated_indices: list[int]) -> GradientReport:
    probe = _vary_degenerate_inputs(probe)
    report = GradientReport(probe.spec.name, list(find_forward_mistakes(probe)))
    tops = probe.compute_tops()
    if not any(probe.is_checked) or not tops or any(m.name != "bottom changed by forward" for m in report.mistakes):
        return report
    for name, x in list(zip(probe.names, probe.inputs))[probe.bottom_count :]:
        if not x.size:
            advice = f"{name} is {format_shape(x.shape)}, so its gradient cannot be checked. Use larger bottoms."
            report.mistakes.append(Mistake("empty parameter", advice))
    probe.exclude_labels([np.ones(top.shape) for top in tops])
    precision, random = detect_precision(probe), np.random.default_rng(0)
    report.precision = precision.name
    trials = [[random.uniform(0.5, 1.5, top.shape) * random.choice([-1, 1], top.shape) for top in tops]]
    if sum(top.size for top in tops) == 1:  # The loss weight comes first, so that the reported numbers are the net's.
        trials.insert(0, [np.full(top.shape, loss_weight or 1.0) for top in tops])
    is_float = [top.dtype.kind == "f" for top in probe.run_forward()[1].tops]  # Indices have no gradient.
    trials = [[diff if flag else 0 * diff for diff, flag in zip(trial, is_float)] for trial in trials]
    for top_diffs in trials:
        gradients, indices = probe.compute_gradients(top_diffs), probe.checked_indices
        for gradient, x, name in zip(gradients, probe.inputs, probe.names):
            if gradient.shape != x.shape:
                problem = "transposed" if gradient.shape == x.shape[::-1] else "wrong shape"
                advice = f"the gradient of {name} has the shape {gradient.shape}, not {x.shape}."
                report.mistakes.append(Mistake(problem, advice))
                return report
        report.gradients = [measure_gradient(probe, index, top_diffs, gradients[index], precision) for index in indices]
        errors = [
            diagnose_gradient(probe, index, top_diffs, gradients[index], measured)
            for index, measured in zip(indices, report.gradients)
            if not measured.ok
        ]
        if errors:
            break
    report.mistakes += find_backward_mistakes(probe, top_diffs, gradients)
    report.mistakes += errors and [*find_swapped_arguments(probe), *errors]
    if continuous_indices := _find_continuous_bottoms(probe, gradients):
        report.input_range = get_range([probe.inputs[index] for index in continuous_indices])
    # The built-in layers have no state, and tests cover their branches.
    if errors or not (is_custom(probe.layer) or probe.layer.is_opaque):
        return report
    report.mistakes += find_second_pass_mistakes(probe, continuous_indices, top_diffs, gradients, precision)
    if continuous_indices:
        is_generated = set(continuous_indices) <= set(generated_indices)
        result = check_magnitudes(probe, continuous_indices, is_generated, top_diffs, precision)
        report.input_range, report.gradients = result.input_range, result.gradients or report.gradients
        report.mistakes += result.mistakes
    return report


def _vary_degenerate_inputs(probe: LayerProbe) -> LayerProbe:
    if probe.layer.sorts_values and probe.is_checked[0]:  # Evenly spaced ranks keep the order, and have no ties.
        x = probe.inputs[0]
        ranks = x.argsort(axis=None, kind="stable").argsort().reshape(x.shape)
        return probe.replace_inputs({0: ranks / max(x.size, 1)})
    random, varied = np.random.default_rng(2), probe
    indices = [
        index for index in probe.checked_indices if is_degenerate(probe.inputs[index], index, probe.bottom_count)
    ]
    for interval in REPLACEMENT_INTERVALS if indices else ():
        varied = probe.replace_inputs({index: vary_values(probe.inputs[index], interval, random) for index in indices})
        if varied.has_finite_tops():
            break
    return varied


def _find_continuous_bottoms(probe: LayerProbe, gradients: list[Array]) -> list[int]:
    """Return the indices of the bottoms that can be scaled, unlike labels, targets and indices."""

    def is_continuous(index: int) -> bool:
        has_fractions, has_gradient = not is_integer_valued(probe.inputs[index]), bool(gradients[index].any())
        return has_fractions and has_gradient if index else has_fractions or has_gradient

    return [index for index in probe.checked_indices if index < probe.bottom_count and is_continuous(index)]
