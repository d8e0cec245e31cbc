"""Reading and checking the window of a convolution or a pooling."""

from typing import Literal

from ..arrays import Shape, validate_shape
from ..backends.window import Window
from ..errors import CaffeLabError
from ..formats.schema import Message
from .base import require
from .choices import get_choice

SHAPE_FIELDS = ("kernel_shape", "stride_shape", "pad_shape")  # of NdConvolution and NdPooling
AutoPad = Literal["NONE", "SAME_UPPER", "SAME_LOWER"]  # UPPER puts the odd element of the padding at the end


def reject_shape_fields(param: Message, layer_type: str) -> None:
    for name in filter(param.HasField, SHAPE_FIELDS):
        raise CaffeLabError(f"only Nd{layer_type} reads `{name}`. Use that type, or `kernel_size`, `stride` and `pad`.")


def read_window_sizes(param: Message, field: str, axis_count: int, default: int | None) -> Shape:
    """Return one size for each spatial axis, from `field` or from its _h and _w forms."""
    sizes = getattr(param, field)
    if isinstance(sizes, int):
        sizes = [sizes] if param.HasField(field) else []
    pair = [f"{field.removesuffix('_size')}_{axis}" for axis in "hw"]
    if any(name in param.DESCRIPTOR.fields_by_name and param.HasField(name) for name in pair):
        require(not sizes, f"give `{field}`, or `{pair[0]}` and `{pair[1]}`, but not both.")
        require(axis_count == 2, f"`{pair[0]}` and `{pair[1]}` need two spatial axes, not {axis_count}. Use `{field}`.")
        require(default == 0 or all(map(param.HasField, pair)), f"give both `{pair[0]}` and `{pair[1]}`.")
        return tuple(getattr(param, name) for name in pair)
    if not sizes and default is not None:
        return (default,) * axis_count
    require(sizes or not axis_count, f"it has no `{field}`. Add one to its settings.")
    require(
        len(sizes) in (1, axis_count),
        f"`{field}` has {len(sizes)} values. Give one, or one for each of {axis_count} axes.",
    )
    return tuple(sizes) * axis_count if len(sizes) == 1 else tuple(sizes)


def apply_padding_settings(window: Window, param: Message, size: Shape, is_transposed: bool = False) -> Window:
    """Return `window` with the padding that `pad_end`, `auto_pad` and `output_pad` give an input of `size`."""
    has_output_pad = bool(getattr(param, "output_pad", ()))
    if not (param.pad_end or param.auto_pad or has_output_pad):
        return window
    require(is_transposed or not has_output_pad, "only Deconvolution reads `output_pad`. Remove it.")
    output_pad = read_window_sizes(param, "output_pad", len(size), 0) if has_output_pad else (0,) * len(size)
    pad, pad_end = window.pad, read_window_sizes(param, "pad_end", len(size), 0) if param.pad_end else window.pad
    if param.auto_pad:
        require(not any(pad + pad_end), "`auto_pad` sets the padding. Remove `pad` and `pad_end`, or `auto_pad`.")
        # The output size is the input size divided by the stride and rounded up, or if transposed, multiplied by it.
        totals = [
            max(0, span + extra - (stride if is_transposed else length % stride or stride))
            for length, span, stride, extra in zip(size, window.span, window.stride, output_pad)
        ]
        pad = tuple((total + (get_choice(param, "auto_pad") == "SAME_LOWER")) // 2 for total in totals)
        pad_end = tuple(total - begin for total, begin in zip(totals, pad))
    return window.replace_padding(pad, tuple(end - extra for end, extra in zip(pad_end, output_pad)))


def check_padded_size(window: Window, channel_count: int, size: Shape) -> None:
    """Raise CaffeLabError if the padded input is too large. With a large stride, the top's size does not bound it."""
    padded = (length + sum(margins) for length, margins in zip(size, window.get_margins(size)))
    validate_shape((channel_count, *padded), "with its padding, a sample")
