"""Merging consecutive reshapes and permutes, and folding zero padding into a convolution."""

from ..operands import Operand, Tensor
from ..operations.convolution import convolve
from ..operations.shaping import add_reshape, permute, transpose
from .rewriting import RESHAPES, Rewriter, get_bottom


def merge_permutes(rewriter: Rewriter, top: Tensor) -> Operand | None:
    middle = get_bottom(top, "Permute")
    if not middle or not (x := get_bottom(middle, "Permute")) or not rewriter.can_merge(top, x):
        return None
    first_order = get_axis_order(middle)
    return permute(rewriter.builder, x, [first_order[axis] for axis in get_axis_order(top)])


def merge_reshapes(rewriter: Rewriter, top: Tensor) -> Operand | None:
    middle = get_bottom(top, *RESHAPES)
    if not middle or not (x := get_bottom(middle, *RESHAPES)) or not rewriter.can_merge(top, x):
        return None
    first, second = middle.producer.axis_map, top.producer.axis_map
    axis_map = {axis: second[middle_axis] for axis, middle_axis in first.items() if middle_axis in second}
    return add_reshape(rewriter.builder, x, top.shape, axis_map)


def merge_reshaped_transpose(rewriter: Rewriter, top: Tensor) -> Operand | None:
    """Exporters transpose a stack of matrices by merging its leading axes, permuting, and restoring those."""
    permuted = get_bottom(top, *RESHAPES)
    x = get_bottom(get_bottom(permuted, "Permute"), *RESHAPES)
    if not permuted or not x or min(x.ndim, permuted.ndim) < 2 or not is_matrix_transpose(permuted):
        return None
    if not (top.shape == (*x.shape[:-2], *permuted.shape[-2:]) and top.shape[-2:] == x.shape[:-3:-1]):
        return None
    return transpose(rewriter.builder, x, -2, -1) if rewriter.can_merge(top, x) else None


def fold_padding(rewriter: Rewriter, top: Tensor) -> Operand | None:
    padded, record = get_bottom(top, "Convolution"), top.producer
    if not padded or not (x := get_bottom(padded, "Pad", value=0)) or record.settings.get("auto_pad"):
        return None
    pad_layer, window = padded.producer.layer, record.layer.get_window(padded.shape)
    begin, end = zip(*pad_layer.get_pads(x.shape))
    is_zero_padding = pad_layer.mode.upper() == "CONSTANT" and min(begin + end) >= 0
    if not window or not is_zero_padding or any(begin[:2] + end[:2]) or not rewriter.can_merge(top, x):
        return None
    return convolve(
        rewriter.builder,
        x,
        *record.weights,
        stride=window.stride,
        pad=list(map(sum, zip(window.pad, begin[2:]))),
        pad_end=list(map(sum, zip(window.pad_end, end[2:]))),
        dilation=window.dilation,
        groups=record.layer.param.group,
    )


def get_axis_order(permuted: Tensor) -> list[int]:
    return permuted.producer.layer.get_axis_order(permuted.producer.bottoms[0].shape)


def is_matrix_transpose(permuted: Tensor) -> bool:
    rank = permuted.ndim
    return get_axis_order(permuted) == [*range(rank - 2), rank - 1, rank - 2]


RULES = (merge_permutes, merge_reshaped_transpose, merge_reshapes, fold_padding)
