"""Which of a model's constants are learned parameters."""

import re
from collections import defaultdict
from collections.abc import Hashable

import numpy as np

from ...arrays import Array
from ..operands import Weight
from .binding import BoundNode, Variable
from .converters.registry import Value

# Exporters give such names to what they precompute, such as a mask or a grid of anchors.
_FOLDED_CONSTANT_NAME = re.compile(r"^val_\d+$|Constant\w*_output_\d+$|^const_fold_opt")
_MAX_MERGED_SIZE = 1 << 16  # elements of a bias or a scale


class WeightTable:
    """Creates the weights of one import, each with its own key."""

    def __init__(self) -> None:
        self._key_counts: dict[str, int] = {}
        self._copies: dict[Weight, dict[Hashable, Weight]] = defaultdict(dict)  # by the use that each belongs to

    def read_value(self, variable: Variable) -> Value:
        """Return the value of `variable`. A floating-point initializer with several elements is a Weight.

        One that the exporter precomputed stays a constant, unless a layer uses it as its weight or bias.
        """
        if variable.read:
            array, variable.read = variable.read(), None
            is_weight = array.dtype.kind == "f" and array.size > 1
            is_weight = is_weight and not _FOLDED_CONSTANT_NAME.search(variable.name[-200:])
            variable.value = self._create_weight(variable.name, array) if is_weight else array
        return variable.value

    def read_input(self, node: BoundNode, index: int) -> Value:
        """Return the input of `node` at `index`. Each module has its own copy of a Weight whose elements are all equal.

        Exporters merge equal initializers, such as the zero biases of a new model, which must still learn separately.
        """
        value = self.read_value(node.inputs[index])
        if not isinstance(value, Weight):
            return value
        copies, use = self._copies[value], (node.label.path, node.operator, index)
        if use not in copies:
            values = value.values
            is_merged = copies and values.size <= _MAX_MERGED_SIZE and (values == values.ravel()[:1]).all()
            copies[use] = self._create_weight(value.key, values) if is_merged else value
        return copies[use]

    def promote_constant(self, node: BoundNode, index: int) -> Value:
        """Return the input at `index`, which a layer uses as its weight or bias, as a Weight if it can be one."""
        variable = node.inputs[index]
        if isinstance(variable.value, np.ndarray) and variable.value.dtype.kind == "f":
            variable.value = self._create_weight(variable.name, variable.value)
        return self.read_input(node, index)

    def _create_weight(self, name: str, values: Array) -> Weight:
        key = name
        while key in self._key_counts:  # Bodies reuse names.
            self._key_counts[name] += 1
            key = f"{name}_{self._key_counts[name]}"
        self._key_counts[key] = 0
        return Weight(key, values)
