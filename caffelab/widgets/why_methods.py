"""The methods and checks of WhyView, and the call that it makes for the user's selection."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..analysis.features import attribution, class_activation, evaluation, maximization, rollout
from ..analysis.features.probe import Job
from ..analysis.features.targets import Target
from ..arrays import Array
from ..net.net import Net


class Method(NamedTuple):
    label: str
    note: str
    function: Callable[..., Any]  # a generator function if the method `is_iterative`
    is_iterative: bool = False
    has_layer: bool = False


ROLLOUT, MAXIMIZATION, ABLATION = "attention_rollout", "maximise", "switch_off"
METHODS = {  # by the name of the public function
    "grad_cam": Method(
        "Grad-CAM",
        "Bright where this layer's maps raise the target's score.",
        class_activation.grad_cam,
        has_layer=True,
    ),
    "hires_cam": Method(
        "HiResCAM",
        "This layer's maps times their gradient, position by position.",
        class_activation.hires_cam,
        has_layer=True,
    ),
    "layer_cam": Method(
        "LayerCAM",
        "This layer's maps times their positive gradient. It suits early layers too.",
        class_activation.layer_cam,
        has_layer=True,
    ),
    ROLLOUT: Method(
        "Rollout",
        "Each patch's share in the output, through the mean attention of every layer.",
        rollout.attention_rollout,
    ),
    "input_gradient": Method("Gradient", "The pixels that it is most sensitive to.", attribution.input_gradient),
    "smooth_grad": Method(
        "SmoothGrad", "The mean gradient over 32 noisy copies of the picture.", attribution.iterate_smooth_grad, True
    ),
    "guided_backprop": Method(
        "Guided", "The gradient along paths that raise it at every ReLU.", attribution.guided_backprop
    ),
    "integrated_gradients": Method(
        "Integrated",
        "Each pixel's share of its rise from a blank picture.",
        attribution.iterate_integrated_gradients,
        True,
    ),
    "occlusion": Method(
        "Occlusion",
        "How far it falls when a square is hidden. Red areas raise it.",
        attribution.iterate_occlusion,
        True,
    ),
    MAXIMIZATION: Method("Maximise", "A picture made to excite it.", maximization.iterate_maximization, True),
    ABLATION: Method(
        "Switch off",
        "The prediction with those values set to zero. The net itself is not changed.",
        attribution.switch_off,
    ),
}
CURVES, RANDOMIZATION = "curves", "randomization"
CHECKS = {  # the button's label, and a caption
    None: ("Map", ""),
    CURVES: (
        "Deletion and insertion",
        "Pixels are deleted, or inserted into a blank picture, in the map's order. Read both charts: scattered "
        "deletions disturb a net more than regions do, which favors the random map on the left.",
    ),
    RANDOMIZATION: (
        "Random weights",
        "The weights become random from the last layer to the first. An unchanged map does not explain them.",
    ),
}


@dataclass(frozen=True)
class MethodCall:
    """A call of a method. The repr of each argument is valid Python."""

    name: str
    target: Any  # a Target, or the (layer, channel) to switch off
    layer: str | int | None
    sample: int

    def start_job(self, net: Net, target: Target = None) -> Job[Any]:
        """Run the call on `net`. `target` replaces a target of None."""
        method, target = METHODS[self.name], target if self.target is None else self.target
        options = {"steps": maximization.DEFAULT_STEPS} if self.name == MAXIMIZATION else {"sample": self.sample}
        result = method.function(net, *self._list_arguments(target), **options)
        yield from result if method.is_iterative else [(1.0, result)]

    def start_check(self, net: Net, check: str, result: Array) -> Job[Any]:
        """Run `check` on `result`, which the call returned for `net`."""
        if check == CURVES:
            return evaluation.iterate_curves(net, result, self.target, layer=self.layer, sample=self.sample)
        target = evaluation.resolve_target(net, self.target, self.sample)
        return evaluation.iterate_randomization(net, lambda net: self.start_job(net, target), result, target)

    def format_expression(self, check: str | None) -> str:
        """Return the Python for the result of the call, or of its `check`."""
        sample = f", sample={self.sample}" * bool(self.sample)
        arguments = self._list_arguments(self.target)
        arguments = arguments[:-1] if arguments and arguments[-1] is None else arguments
        call = f"caffe.{self.name}({', '.join(['net', *map(repr, arguments)])}{sample})"
        options = f", {self.target!r}" * (self.target is not None)
        options += f", layer={self.layer!r}" * (self.layer is not None)
        if check == CURVES:
            return f"caffe.evaluate_attribution(net, {call}{options}{sample})"
        return f"caffe.check_weight_randomization(net, caffe.{self.name}{options}{sample})" if check else call

    def _list_arguments(self, target: Any) -> tuple[Any, ...]:
        if self.name in (ROLLOUT, ABLATION):
            return target if self.name == ABLATION else ()
        return (self.layer, target) if METHODS[self.name].has_layer else (target,)
