"""Which sample values are black and white, and the mapping of samples to pixels in [0, 255]."""

from numbers import Real

import numpy as np

from ...arrays import Array
from ...errors import CaffeLabError
from .raster import Raster, ValueRange

_SENSOR_BIT_DEPTHS = (8, 10, 12, 14)  # Data of these depths is commonly stored unscaled in 16 bits.
_FLOAT_TOLERANCE = 1e-5  # How far rounding may take a float image outside [0, 1].


class AmbiguousRangeError(CaffeLabError):
    """Neither the file nor the samples determine black and white. `candidates` are likely ranges, by description."""

    def __init__(self, message: str, candidates: dict[str, ValueRange] | None = None) -> None:
        super().__init__(message)
        self.candidates = candidates or {}


def validate_value_range(value_range: object) -> ValueRange | None:
    """Return a user's `value_range` as two floats, or raise CaffeLabError."""
    if value_range is None:
        return None
    match value_range.tolist() if isinstance(value_range, np.ndarray) else value_range:
        case [Real() as low, Real() as high] if -np.inf < float(low) < float(high) < np.inf:
            return float(low), float(high)
    raise CaffeLabError(
        "value_range must be two finite numbers in increasing order: the values of black and white, "
        f"such as (0, 4095). Got {value_range!r:.60}."
    )


def select_value_range(raster: Raster, value_range: ValueRange | None) -> ValueRange | None:
    """Return `value_range` if it applies to `raster`, and otherwise the declared range.

    A `value_range` that exceeds `sample_limits` describes other data, so (0, 4095) does not darken an 8-bit photo.
    """
    minimum, maximum = raster.sample_limits or (-np.inf, np.inf)
    is_applicable = value_range and minimum <= value_range[0] and value_range[1] <= maximum
    return value_range if is_applicable else raster.declared_range


def resolve_value_range(raster: Raster, value_range: ValueRange | None, syntax: str) -> ValueRange:
    """Return the selected range or else the only plausible one, or raise AmbiguousRangeError.

    `syntax` tells the user where to set a range. It has a format field for each end.
    """
    return select_value_range(raster, value_range) or _infer_value_range(raster, syntax)


def scale_samples(raster: Raster, value_range: ValueRange) -> Array:
    """Map `value_range` to [0, 255], and clip. The result is uint8 if the samples already are such pixels."""
    samples, (low, high) = raster.samples, value_range
    if samples.dtype == np.uint8 and value_range == (0, 255):
        return 255 - samples if raster.is_inverted else samples
    if samples.dtype.kind == "f" and (nan_count := np.isnan(samples).sum()):
        raise CaffeLabError(
            f"Cannot read {raster.name} as an image: {nan_count:,} of its values are NaN. "
            "Replace them, as numpy.nan_to_num does."
        )
    pixels = samples.astype(np.result_type(samples, np.float32)).clip(low, high)
    pixels -= low
    pixels /= (high - low) / 255
    pixels.clip(0, 255, out=pixels)
    return 255 - pixels if raster.is_inverted else pixels


def _infer_value_range(raster: Raster, syntax: str) -> ValueRange:
    samples = raster.samples
    finite = samples[np.isfinite(samples)] if samples.dtype.kind == "f" else samples
    low, high = (finite.min().item(), finite.max().item()) if finite.size else (0, 0)
    if low == high == 0 or (samples.dtype.kind == "f" and -_FLOAT_TOLERANCE <= low <= high <= 1 + _FLOAT_TOLERANCE):
        return 0, 1
    # 8-bit data that was scaled to 16 bits consists of multiples of 257, however dark it is.
    if samples.dtype == np.uint16 and (high >= 2 ** _SENSOR_BIT_DEPTHS[-1] or not (samples % 257).any()):
        return 0, 65535
    candidates: dict[str, ValueRange] = {}
    if low >= 0 and high > 2:
        depths = [depth for depth in (*_SENSOR_BIT_DEPTHS, 16) if high < 2**depth]
        candidates = {f"{depth}-bit": (0, 2**depth - 1) for depth in depths}
    elif -1 <= low < 0 and high <= 1:
        candidates["signed"] = (-1, 1)
    if low < high:
        candidates["observed"] = (low, high)
    raise AmbiguousRangeError(
        f"Cannot read {raster.name} as an image: its {samples.dtype} values run from {low:.7g} to {high:.7g}, and "
        "it does not declare which values are black and white. "
        f"Set value_range in {syntax.format(*next(iter(candidates.values()), (min(low, 0), max(high, 0))))}.",
        candidates,
    )
