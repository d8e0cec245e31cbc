"""What a layer declares about its meaning, so that no caller needs to switch on its type."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Literal

import numpy as np

from ..arrays import Shape
from ..errors import CaffeLabError
from .mappings import POINTWISE, SAME_POSITION, ChannelMap, ChannelRelation, CoordinateMap, FilterLayout, count_channels

Normalization = Literal["softmax", "sigmoid"]


class LayerSemantics:
    """The base class of ArrayLayer and Layer. `setup` may set a trait that depends on the settings."""

    # Each top element depends only on the elements at the same index, in bottoms that have the top's shape.
    is_elementwise: bool = False
    preserves_positions: bool = False  # whether its tops are spatially aligned with its bottoms
    channel_relation: ChannelRelation | None = "derived"  # for the default `map_channels`; None if it mixes channels
    runs_in_place: bool = False  # whether `net.insert` gives its top the name of its bottom
    is_rectifier: bool = False  # whether guided backpropagation clips its top diff
    is_stochastic: bool = False  # whether forward draws random numbers in its present phase
    uses_batch_statistics: bool = False
    is_opaque: bool = False  # whether another framework runs it
    rearranges_values: bool = False  # whether its tops hold only copies of its bottoms' elements
    sorts_values: bool = False  # whether it orders its bottom's elements, so that it has no derivative at a tie
    is_reshape: bool = False  # whether each top holds the bottom's elements in the same order
    is_flatten: bool = False  # whether it is a reshape that only merges axes
    merge_mode: Literal["concat", "elementwise"] | None = None  # how it joins the branches of a block
    score_normalization: Normalization | None = None  # the function by which it turns scores into probabilities
    loss_normalization: Normalization | None = None  # the function that a loss applies to its first bottom
    preserves_scores: bool = False  # whether its top stands for the same class scores, as with Dropout and Log
    summarizes_scores: bool = False  # whether the prediction is its first bottom, as with Accuracy and ArgMax

    def map_channels(self, bottoms: list[Shape], tops: list[Shape]) -> Sequence[ChannelMap | None]:
        """Return a ChannelMap for each top, or None for a top whose channels correspond to no bottom's.

        By default, a top with as many channels as the first bottom corresponds to it by index.
        """
        if not bottoms or not self.channel_relation:
            return [None] * len(tops)
        count = count_channels(bottoms[0])
        relation = "preserved" if self.is_elementwise and len(bottoms) == 1 else self.channel_relation
        return [ChannelMap(range(count), relation) if count_channels(top) == count else None for top in tops]

    def map_coordinates(self, bottoms: list[Shape]) -> Sequence[CoordinateMap | None]:
        """Return a CoordinateMap for each bottom, or None for one whose positions are unrelated to the top's.

        Bottoms past the end of the list count as aligned if they have the top's spatial size. `coord_map` has no
        shapes, so it calls this with placeholders.
        """
        if self.is_elementwise:
            return [POINTWISE] * len(bottoms)
        return [SAME_POSITION] * len(bottoms) * self.preserves_positions

    def map_axes(self, bottoms: list[Shape]) -> Sequence[Sequence[int | None]] | None:
        """For a product or a reduction, return the top axis that each axis of each bottom becomes.

        An axis that is summed or reduced over has None. Other layers return None.
        """
        return None

    def get_filter_layout(self, bottoms: list[Shape]) -> FilterLayout | None:
        """Return the layout of its first parameter, or None if that is not a set of filters."""
        return None


TRAITS = tuple(LayerSemantics.__annotations__)
# A class that is registered under a built-in type's name has that type's values of these, unless it sets its own.
TYPE_TRAITS = ("score_normalization", "loss_normalization", "preserves_scores", "summarizes_scores", "merge_mode")
# A user's subclass of a built-in class may compute anything, so it must declare these again.
IMPLEMENTATION_TRAITS = ("is_elementwise", "is_rectifier", "rearranges_values")


def map_coordinates_without_shapes(layer: LayerSemantics, bottom_count: int) -> list[CoordinateMap | None]:
    """Return the layer's map for each bottom, or None where it has none or the map depends on the bottom's size."""
    for rank in (4, 5, 3, 6):  # The first that its settings accept.
        with suppress(CaffeLabError):
            small, large = (layer.map_coordinates([(1, 1, *[size] * (rank - 2))] * bottom_count) for size in (480, 720))
            maps = [
                first
                if first and second and np.allclose(first.get_coefficients(rank), second.get_coefficients(rank))
                else None
                for first, second in zip(small, large)
            ]
            return maps + [None] * (bottom_count - len(maps))
    return [None] * bottom_count
