"""Effective receptive fields: how much each input pixel influences an element (Luo et al., arXiv 1701.04128)."""

from bisect import bisect_left
from dataclasses import dataclass
from numbers import Real

import numpy as np

from ...arrays import Array
from ...errors import CaffeLabError
from ...formats.images.decoding import ImageSource
from ...net.net import Net
from .probe import Probe, copy_with_picture
from .receptive_fields import receptive_field
from .targets import LayerReference, require_image_input


@dataclass(frozen=True, repr=False)
class EffectiveField:
    """The result of `compute_effective_field`. Both arrays have the input's height and width."""

    shares: Array  # each pixel's fraction of the absolute gradient; all zero if there is no gradient
    mask: Array  # the receptive field

    def __repr__(self) -> str:
        return f"<EffectiveField: {self.describe_size()}>"

    def find_square(self, fraction: float = 0.9) -> tuple[int, int, int, int]:
        """Return (top, left, bottom, right) of the smallest square that holds `fraction` of the gradient.

        The last two are exclusive. The square is cropped to the input, and is empty if there is no gradient.
        """
        if not isinstance(fraction, Real) or not 0 < fraction <= 1:
            raise CaffeLabError(f"fraction must be a number above 0 and at most 1, got {fraction!r}.")
        if not self.shares.any():
            return 0, 0, 0, 0
        integral = np.pad(self.shares.cumsum(0).cumsum(1), [(1, 0), (1, 0)])

        def sum_squares(side: int) -> Array:
            height, width = np.minimum(side, self.shares.shape)
            bands = integral[height:] - integral[:-height]
            return bands[:, width:] - bands[:, :-width]

        threshold = fraction * integral[-1, -1] - 1e-12  # The sums have rounding errors.
        sides = range(1, max(self.shares.shape) + 1)
        side = sides[bisect_left(sides, True, key=lambda side: sum_squares(side).max() >= threshold)]
        sums = sum_squares(side)
        top, left = map(int, np.unravel_index(sums.argmax(), sums.shape))
        return top, left, min(top + side, self.shares.shape[0]), min(left + side, self.shares.shape[1])

    def describe_size(self, fraction: float = 0.9) -> str:
        """Return the size of the square that holds `fraction` of the gradient, as text."""
        top, left, bottom, right = self.find_square(fraction)
        return f"{100 * fraction:g}% within {bottom - top}×{right - left}" if bottom else "no gradient"


def compute_effective_field(
    net: Net,
    layer: LayerReference,
    cell: tuple[int, int] | None = None,
    channel: int | None = None,
    sample: int = 0,
    *,
    picture: ImageSource | None = None,
) -> EffectiveField:
    """Measure how one element's gradient is distributed over its receptive field, for the current image.

    Args:
        net: The net. It is not modified.
        layer: The name or index of a layer, or the name of a blob or block.
        cell: The element's (row, column). By default, the center of the map.
        channel: The element's channel. By default, the gradient is that of the sum over all channels.
        sample: The batch index.
        picture: An image to use instead of the sample.

    Returns:
        The field, with each pixel's `shares` of the absolute gradient, and the receptive field as `mask`.
    """
    require_image_input(net)
    probe = Probe(copy_with_picture(net, picture, sample), layer, sample)
    probe.run()
    top_diff = np.zeros_like(probe.get_data(probe.goal))
    location = probe.goal.producer.source_location
    if top_diff.ndim != 4:
        raise CaffeLabError(f"{location}: its top has no two-dimensional maps. Choose an earlier layer.")
    cell = (top_diff.shape[2] // 2, top_diff.shape[3] // 2) if cell is None else cell
    mask = receptive_field(net, layer, cell, channel)  # It validates `cell` and `channel`.
    top_diff[(0, slice(None) if channel is None else channel, *cell)] = 1
    magnitudes = abs(probe.compute_gradient(top_diff, probe.source)[0]).sum(axis=0, dtype=float)
    if not np.isfinite(total := magnitudes.sum()):
        raise CaffeLabError(f"{location}: its input gradient holds NaN or infinity. caffe.health(net) finds the cause.")
    return EffectiveField(magnitudes / (total or 1), mask)
