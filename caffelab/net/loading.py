"""Loading saved weights into a net, and reporting the layers that have none."""

import warnings
from typing import NamedTuple

import numpy as np

from ..backends.device import CPU
from ..errors import CaffeLabWarning
from ..formats.blobs import SavedLayer
from ..formats.caffemodel import read_weights
from ..graph.graph import MAX_LAYERS
from ..graph.node import Node
from ..runtime.filled_arrays import is_filled
from ..runtime.runtime import Runtime
from ..runtime.weight_matching import format_names, match_layers
from .arguments import Weights


class WeightStatus(NamedTuple):
    """The `unloaded` layers of a net. `is_untrained` means that no other layer has learned weights."""

    unloaded: list[Node]
    is_untrained: bool

    @property
    def label(self) -> str:
        """A few words for a header, or "" if every layer has weights."""
        if self.is_untrained:
            return "no weights loaded"
        count = len(self.unloaded)
        return f"{count:,} layer{'s' * (count > 1)} without weights" if count else ""

    @property
    def explanation(self) -> str:
        """The cause and the fix, or "" if every layer has weights."""
        if self.is_untrained:
            return (
                "No weights are loaded, so the outputs come from the fillers' initial values. "
                "Pass weights= or --weights, call net.copy_from(path), or train the net."
            )
        names = format_names([node.name for node in self.unloaded], 5)
        return names and f"No weights are loaded for {names}, so the outputs depend on the fillers' initial values."


class WeightLoader:
    """`has_loaded` is whether the net has loaded any weights."""

    def __init__(self, runtime: Runtime, has_loaded: bool = False) -> None:
        self._runtime, self.has_loaded = runtime, has_loaded

    def load_weights(self, weights: Weights, creates_parameters: bool = False) -> None:
        """With `creates_parameters`, reshape the net after loading, so that no filler runs for a loaded layer."""
        if isinstance(weights, list) and all(isinstance(layer, SavedLayer) for layer in weights):
            source, saved = "the weights", weights
        else:
            source, saved = str(weights), read_weights(weights)  # type: ignore[arg-type]
        unused_names = self._runtime.load_weights(source, saved)
        if creates_parameters:
            self._runtime.reshape()  # This determines which layers have parameters.
            unused_names = match_layers(self._runtime.graph, source, saved, requires_active=True).unmatched_names
        self.has_loaded = True
        unloaded_names = [node.name for node in self.find_unloaded_nodes()]
        if unused_names or unloaded_names:
            groups = {"saved but unused": unused_names, "left at their fillers": unloaded_names}
            details = "; ".join(f"{label}: {format_names(names)}" for label, names in groups.items() if names)
            warnings.warn(f"{source} does not match the net's layer names ({details}).", CaffeLabWarning, stacklevel=3)

    def find_unloaded_nodes(self) -> list[Node]:
        """Return the layers of the original definition whose first parameter still has its filler's values."""
        self._runtime.read_version()  # It collects the users' writes.
        view = self._runtime.view
        return [
            node
            for node in view.graph.nodes
            if node.slots
            and node.key < MAX_LAYERS
            and is_filled(view.params[node.slots[0]])
            and (self.has_loaded or not _has_final_filler(node))
        ]

    def get_status(self) -> WeightStatus:
        unloaded = self.find_unloaded_nodes()
        if not unloaded:
            return WeightStatus([], is_untrained=False)
        view = self._runtime.view
        learned_slots = (
            node.slots[0] for node in view.graph.nodes if node.slots and node.parameters and node.parameters[0].learned
        )
        return WeightStatus(unloaded, all(is_filled(view.params[slot]) for slot in learned_slots))


def _has_final_filler(node: Node) -> bool:
    """Return whether the layer's own code or a deterministic filler gives its first parameter its intended values."""
    assert node.parameters
    filler, is_frozen = node.parameters[0].filler, bool(node.spec.param) and not node.spec.param[0].lr_mult
    if isinstance(filler, np.ndarray):
        return bool(filler.any())
    filler_type = getattr(filler, "type", "")
    return filler_type == "bilinear" or (is_frozen and filler_type == "constant" and bool(getattr(filler, "value", 0)))


def are_params_equal(first: tuple[np.ndarray, ...], second: tuple[np.ndarray, ...]) -> bool:
    """Compare the parameters in the slots that both have. They may be on any device."""
    return all(map(np.array_equal, map(CPU.to_device, first), map(CPU.to_device, second)))
