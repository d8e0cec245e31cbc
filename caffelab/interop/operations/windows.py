"""The window settings that convolutions and poolings share."""

from collections.abc import Callable, Sequence
from typing import Any

from ...arrays import Shape
from ...layer_types.axis_filters import broadcast_setting
from ...layer_types.base import require
from ..builder import NetBuilder
from ..operands import Operand, get_shape
from .shaping import squeeze, unsqueeze

type Sizes = int | Sequence[int] | None


def expand_sizes(sizes: Sizes, name: str, axis_count: int, default: int) -> Shape:
    """Return one of `sizes` for each axis. None and an empty sequence mean `default`."""
    values = [sizes] if isinstance(sizes, int) else [] if sizes is None else list(map(int, sizes))
    return tuple(broadcast_setting(values or [default], name, axis_count))


def compact_sizes(sizes: Shape, default: int | None = None) -> Shape | None:
    """Return the value of a repeated setting: one size if all are equal, and None if that is `default`."""
    return sizes if len(set(sizes)) > 1 else None if sizes[:1] == (default,) else sizes[:1]


def create_window_settings(
    kernel: Sequence[int], stride: Sizes, pad: Sizes, pad_end: Sizes, dilation: Sizes, auto_pad: str | None = None
) -> dict[str, Any]:
    """Return the settings of a window, without those that have Convolution's defaults."""
    require(len(kernel), "its window needs at least one spatial axis.")
    require(
        auto_pad in (None, "", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"), f"`auto_pad` cannot be {auto_pad!r}."
    )
    axis_count = len(kernel)
    settings: dict[str, Any] = {
        "kernel_size": compact_sizes(tuple(map(int, kernel))),
        "stride": compact_sizes(expand_sizes(stride, "stride", axis_count, 1), 1),
        "dilation": compact_sizes(expand_sizes(dilation, "dilation", axis_count, 1), 1),
    }
    if auto_pad in ("SAME_UPPER", "SAME_LOWER"):
        settings["auto_pad"] = auto_pad
    elif auto_pad != "VALID":
        begin = expand_sizes(pad, "pad", axis_count, 0)
        end = begin if pad_end is None else expand_sizes(pad_end, "pad_end", axis_count, 0)
        settings |= {"pad": compact_sizes(begin, 0), "pad_end": None if end == begin else compact_sizes(end)}
    return {name: value for name, value in settings.items() if value is not None}


def apply_to_batch(
    builder: NetBuilder, x: Operand, spatial_axis_count: int, add_layer: Callable[[Operand], list[Operand]]
) -> list[Operand]:
    """Return `add_layer(x)`. If `x` has no batch axis, it gets one for that call."""
    rank = len(get_shape(x))
    require(
        rank - spatial_axis_count in (1, 2),
        f"a window of {spatial_axis_count} axes needs an input of {spatial_axis_count + 2} axes, not {rank}.",
    )
    if rank == spatial_axis_count + 2:
        return add_layer(x)
    return [squeeze(builder, top, [0]) for top in add_layer(unsqueeze(builder, x, [0]))]
