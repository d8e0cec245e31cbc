"""Modifications that are applied to a blob each time its layer has run."""

import pickle
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..arrays import Array, format_shape
from ..backends.device import to_host
from ..errors import CaffeLabError
from ..layer_types.dtypes import convert_exactly


@dataclass(frozen=True, eq=False)
class Patch:
    """Sets `array[at]` to `values`, or if that is None, multiplies it by `factor`."""

    at: Any
    factor: float = 0.0
    values: Array | None = None
    pinned: bool = False  # otherwise the next forward pass removes it

    @property
    def channel(self) -> int | None:
        """The channel that it scales, or None if it sets values."""
        return self.at[1] if self.values is None else None

    def overrides(self, earlier: "Patch") -> bool:
        """Return whether it overwrites exactly the elements that `earlier` modifies."""
        return not self.factor and pickle.dumps(self.at) == pickle.dumps(earlier.at)


def apply_patches(array: Array, patches: Iterable[Patch], is_gradient: bool = False) -> Array:
    """Return a patched host copy of `array`. With `is_gradient`, the elements that a patch sets become 0."""
    array = np.array(to_host(array))
    for patch in patches:
        try:
            if patch.factor:
                array[patch.at] *= patch.factor
            elif array.dtype.kind != "f" and patch.values is not None:
                array[patch.at] = convert_exactly(patch.values, array.dtype)
            else:  # A multiplication by 0 would preserve NaN.
                array[patch.at] = 0 if is_gradient or patch.values is None else patch.values
        except (IndexError, TypeError, ValueError) as error:
            advice = "Pass an index and values that match that shape. Unpin the blob to remove an earlier change."
            raise CaffeLabError(
                f"the change does not fit a {format_shape(array.shape)} array ({error}). {advice}"
            ) from None
    return array
