"""The values that a field's slider can take."""

from functools import lru_cache
from math import ceil, floor, gcd, log10

from ...arrays import Shape
from ...editing.settings import WINDOW_PAIRS

_RANGES: dict[str, tuple[float, float]] = {
    "kernel_size": (1, 11),
    "stride": (1, 6),
    "pad": (0, 6),
    "dilation": (1, 6),
    "dropout_ratio": (0, 0.95),
    "moving_average_fraction": (0, 1),
    "negative_slope": (0, 1),
}
_RANGES |= {axis_name: _RANGES[name] for name, pair in WINDOW_PAIRS.items() for axis_name in pair}
_MAX_VALUE_COUNT = 512


@lru_cache(512)
def get_slider_values(
    name: str, is_integer: bool, anchor: float, bottom_shape: Shape, output_count: int
) -> frozenset[float]:
    """Return the slider values of the field `name`.

    `anchor` is the value in the original prototxt, not the current one, so that the scale is stable during a drag.
    """
    channels = (*bottom_shape, 0, 0)[1]
    if name == "group" and channels:
        common_divisor = gcd(channels, output_count)
        return frozenset(count for count in range(1, min(common_divisor, 4096) + 1) if common_divisor % count == 0)
    if name == "local_size":
        return frozenset(range(1, 16, 2))
    if name.endswith("axis"):
        return frozenset(range(-1, max(len(bottom_shape), 2)))
    if name == "num_output":
        return get_integer_values(1, max(2 * (anchor or channels), 16))
    if is_integer:
        return get_integer_values(*_RANGES.get(name, (min(2 * anchor, 0), max(2 * anchor, 10))))
    size = abs(anchor) or 0.5
    unit = 10.0 ** floor(log10(2 * size))
    limit = ceil(2 * size / unit) * unit
    low, high = _RANGES.get(name, (0 if 0 < anchor < 0.5 else -limit, limit))
    step = 10.0 ** floor(log10((high - low) / 40))
    return frozenset(float(f"{count * step:.4g}") for count in range(round(low / step), round(high / step) + 1))


def get_integer_values(low: float, high: float) -> frozenset[float]:
    """Return evenly spaced integers in [`low`, `high`]."""
    return frozenset(range(int(low), int(high) + 1, max(ceil((high - low) / _MAX_VALUE_COUNT), 1)))
