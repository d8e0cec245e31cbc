"""The class that backward starts from in a net without a loss."""

import numpy as np

from ..arrays import Array, is_valid_index
from ..backends.summation import compute_mean
from ..editing.labels import find_label_index
from ..errors import CaffeLabError
from ..graph.node import Value
from ..net.net import Net


class ClassTarget:
    """`index` is the target class, or None for each sample's top-scoring class."""

    def __init__(self, net: Net) -> None:
        self._net = net
        self.index: int | None = None

    def find_score_output(self) -> Value | None:
        """Return the output that holds the class scores, or None if the net has a loss."""
        graph = self._net.runtime.graph
        if any(value.loss_weight for value in graph.values) or not graph.outputs:
            return None
        return graph.get_main_output()

    def compute_scores(self) -> Array:
        """Return an N×C array: the mean of each channel of the score output, for each sample."""
        output = self.find_score_output()
        assert output
        values = np.atleast_2d(self._net.runtime.get_data(output))
        with np.errstate(all="ignore"):
            return compute_mean(values, tuple(range(2, values.ndim)))

    def resolve_index(self, target: int | str) -> int:
        """Return the class index for an index, a label, or one of a label's comma-separated synonyms."""
        if (output := self.find_score_output()) is None:
            raise CaffeLabError("This net has a loss, so backward starts from that and not from a class.")
        if isinstance(target, str):
            target = find_label_index(self._net.labels, target)
        if not is_valid_index(target, class_count := self.compute_scores().shape[1]):
            raise CaffeLabError(f"There is no class {target!r}: {output.name!r} has {class_count}, counted from 0.")
        return int(target)

    def reset_if_invalid(self) -> None:
        """Clear `index` if an edit has removed that class or added a loss."""
        if self.index is not None and (not self.find_score_output() or self.index >= self.compute_scores().shape[1]):
            self.index = None

    def create_seed_diffs(self) -> dict[str, Array]:
        """Return the outputs' diffs by name: 1 for the target class and 0 elsewhere. A net with a loss needs none."""
        if (output := self.find_score_output()) is None:
            return {}
        view = self._net.runtime.view
        seeds = {value.name: np.zeros(view.data[value].shape, self._net.dtype) for value in view.graph.outputs}
        if (scores := self.compute_scores()).size:
            classes = scores.argmax(axis=1) if self.index is None else self.resolve_index(self.index)
            np.atleast_2d(seeds[output.name])[np.arange(len(scores)), classes] = 1
        return seeds
