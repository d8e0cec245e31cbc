"""The result of comparing two models."""

from dataclasses import dataclass, field
from math import isfinite
from typing import Literal, NamedTuple

from ...arrays import Array
from ...errors import CaffeLabError
from ...graph.node import Value
from ...net.net import Net
from ..formatting import format_count, format_number
from ..report import Report
from .causes import Fault
from .distances import Arrangement

Status = Literal["equal", "inherited", "fault"]
MAX_LISTED_FAULTS = 10


class MatchedLayer(NamedTuple):
    """A top of the candidate and its counterpart. Each error is ‖candidate − reference‖ / ‖reference‖."""

    name: str  # the candidate's layer
    reference: str  # the reference's layer
    error: float  # of its values in a whole pass; infinite if the shapes differ
    gradient_error: float | None  # of its diff in a whole pass; None if gradients were not compared
    own_error: float  # of its values on the reference's inputs
    status: Status


@dataclass(repr=False)
class ModelComparison(Report):
    """The result of `compare_models`. `reference` and `candidate` are private copies that hold the compared pass."""

    reference: Net
    candidate: Net
    layers: list[MatchedLayer]
    faults: list[Fault]
    unmatched: list[str]  # the candidate's layers whose tops the reference does not have
    output_error: float
    pairs: list[tuple[Value, Value, Arrangement]] = field(default_factory=list)  # (candidate, reference) of `layers`

    @property
    def ok(self) -> bool:
        """Whether the models differ by no more than rounding."""
        return not self.faults

    def __bool__(self) -> bool:
        return self.ok

    @property
    def first_divergence(self) -> str | None:
        """The name of the candidate's first layer that makes an error, or None."""
        return self.faults[0].layer if self.faults else None

    @property
    def headline(self) -> str:
        outputs = f"The outputs differ by {format_error(self.output_error)}."
        if not isfinite(self.output_error):
            outputs = "The outputs differ in shape or in finiteness."
        if self.ok:
            return f"The models agree up to rounding in {format_count(len(self.layers), 'matched layer')}. {outputs}"
        subject = "gradients" if self.faults[0].is_in_gradient else "models"
        return f"The {subject} first differ at {self.first_divergence!r}. {outputs}"

    @property
    def summary(self) -> str:
        inherited_count = sum(layer.status == "inherited" for layer in self.layers)
        return (
            f"Layers: {len(self.layers):,} matched, {len(self.faults):,} at fault, {inherited_count:,} inheriting an "
            f"error, {len(self.unmatched):,} without a counterpart."
        )

    def find_layer(self, layer: str | int | None = None) -> int:
        """Return the index in `layers` of `layer`, or of the next matched layer if it has no counterpart.

        By default, return that of the first divergence, or else the last.
        """
        if layer is None:
            return self.find_layer(self.faults[0].layer) if self.faults else len(self.layers) - 1
        if not isinstance(layer, str):
            if layer not in range(len(self.layers)):
                raise CaffeLabError(f"Expected a layer's name, or an index below {len(self.layers)}, not {layer!r}.")
            return int(layer)
        names = [row.name for row in self.layers]
        if layer in names:
            return names.index(layer)
        node, indices = self.candidate.graph.get_node(layer), {pair[0]: index for index, pair in enumerate(self.pairs)}
        descendants = list(node.tops)
        for value in descendants:
            if value in indices:
                return indices[value]
            descendants += [top for consumer in value.consumers for top in consumer.tops if top not in descendants]
        raise CaffeLabError(f"The reference has no counterpart of {layer!r}. Choose a layer of report.layers.")

    def get_arrays(self, layer: str | int | None = None, diff: bool = False) -> tuple[Array, Array]:
        """Return the reference's and the candidate's values of `layer`, or with `diff` their gradients."""
        index = self.find_layer(layer)
        value, other, arrangement = self.pairs[index]
        if diff and self.layers[index].gradient_error is None:
            raise CaffeLabError(f"The gradients of {self.layers[index].name!r} were not compared.")
        expected, actual = (
            net.runtime.get_diff(top) if diff else net.runtime.get_data(top)
            for net, top in ((self.reference, other), (self.candidate, value))
        )
        return arrangement.apply(expected), actual

    def __str__(self) -> str:
        lines = [f"- {fault}{format_fault_note(fault)}" for fault in self.faults[:MAX_LISTED_FAULTS]]
        remainder = [f"- and {len(self.faults) - len(lines):,} more"] * (len(self.faults) > len(lines))
        return "\n".join([self.headline, *lines, *remainder, self.summary])


def format_error(error: float | None) -> str:
    if error is None or not isfinite(error):
        return "–" if error is None else "∞"
    return format_number(float(f"{error:.1e}"), 2)


def format_fault_note(fault: Fault) -> str:
    """Return the sentences that follow the explanation of `fault`, with a leading space."""
    error = f" Its own error is {format_error(fault.error)}." * isfinite(fault.error)
    others = ", ".join(repr(name) for name in fault.suspects[:6] if name != fault.layer)
    return error + f" The reference has no value between it and {others}, which could also be at fault." * bool(others)
