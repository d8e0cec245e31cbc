"""Scaling channels of an input. No layer recomputes an input, so its unscaled values are retained here."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from ..graph.node import Value
from ..runtime.patches import Patch, apply_patches


class _ScaledChannel(NamedTuple):
    unscaled: Array
    factors: dict[float, None]  # an ordered set of all that were applied, since undo can return to any of them


@dataclass
class InputScaling:
    """A record applies only while the channel equals one of its multiples, so it cannot outlive an image."""

    records: dict[object, _ScaledChannel] = field(default_factory=dict)

    def find_factor(self, value: Value, array: Array, channel: int) -> float:
        """Return the factor by which `channel` of `array`, the data of the input `value`, is scaled."""
        factor = self._match_factor(value, array, channel)
        return 1.0 if factor is None else factor

    def scale_channel(self, value: Value, array: Array, channel: int, factor: float) -> Array:
        """Return a copy of `array` in which `factor` replaces any earlier factor of `channel`."""
        is_recorded = self._match_factor(value, array, channel) is not None
        record = self.records[value.key, channel] if is_recorded else _ScaledChannel(array[:, channel].copy(), {})
        result = np.array(array)
        result[:, channel] = _scale_array(record.unscaled, factor)
        self.records[value.key, channel] = record._replace(factors=record.factors | {factor: None})
        return result

    def _match_factor(self, value: Value, array: Array, channel: int) -> float | None:
        if record := self.records.get((value.key, channel)):
            for factor in (1.0, *reversed(record.factors)):
                if np.array_equal(_scale_array(record.unscaled, factor), array[:, channel], equal_nan=True):
                    return factor
        return None


def _scale_array(array: Array, factor: float) -> Array:
    with np.errstate(all="ignore"):
        return array if factor == 1 else apply_patches(array, [Patch(..., factor)])
