"""Sentences on the cost and the special cases of a pass. Each follows from the elements that the windows read."""

from math import prod

import numpy as np

from ...arrays import Array, Shape
from ...backends.window import Window
from ..formatting import format_count
from .diagram import FORWARD, Diagram
from .number_text import LOWEST_FLOAT_TEXT, format_element

RING_REMARK = "Rings mark each window's maximum."
_ROUTING_REMARK = "Only the maxima get a gradient: of equal ones, the first in reading order."
_CORRELATION_REMARK = "The kernel is not flipped: this is cross-correlation."


class _Axis:
    """The windows along one axis. Whatever holds for a map is a product of its two axes."""

    def __init__(self, window: Window, axis: int, length: int, position_count: int) -> None:
        starts = np.arange(position_count)[:, None] * window.stride[axis] - window.pad[axis]
        indices = starts + np.arange(window.kernel[axis]) * window.dilation[axis]  # positions × taps
        is_inside, is_past_edge = (indices >= 0) & (indices < length), indices >= length + window.pad_end[axis]
        self.coverage: Array = np.bincount(indices[is_inside], minlength=length)
        self.nonempty_window_count = int(is_inside.any(axis=1).sum())
        self.reads_padding, self.overhangs = bool((~is_inside & ~is_past_edge).any()), bool(is_past_edge.any())
        self.is_dilated = window.dilation[axis] > 1

    @property
    def is_uneven(self) -> bool:
        """Whether the coverage of the covered elements falls and then rises again, unlike a ramp at the edges."""
        differences = np.diff(self.coverage[self.coverage > 0])
        return bool((np.logical_or.accumulate(differences < 0) & (differences > 0)).any())


def _list_axes(diagram: Diagram, grid_shape: Shape) -> list[_Axis]:
    sizes = zip(diagram.example.image_shape[1:], grid_shape[1:])
    return [_Axis(diagram.window, axis, length, count) for axis, (length, count) in enumerate(sizes)]


def _count_covered_elements(axes: list[_Axis]) -> int:
    return prod(int(np.count_nonzero(axis.coverage)) for axis in axes)


def list_remarks(diagram: Diagram) -> list[str]:
    """Return the sentences that hold for `diagram`."""
    axes = _list_axes(diagram, diagram.example.grid_shape)
    if diagram.pooling:
        remarks = [*_describe_pooling(diagram, axes), _describe_rounding(diagram), describe_empty_windows(diagram)]
    else:
        remarks = [*_describe_cost(diagram, axes), *_describe_convolution(diagram, axes)]
    return list(filter(None, [*remarks, _describe_gaps(diagram, axes)]))


def describe_conventions(diagram: Diagram) -> str:
    """Return the remarks without which a quiz on `diagram` would have several defensible answers."""
    axes = _list_axes(diagram, diagram.example.grid_shape)
    if not diagram.pooling:
        return _CORRELATION_REMARK * (_CORRELATION_REMARK in _describe_convolution(diagram, axes))
    omitted = ("", RING_REMARK, _ROUTING_REMARK) if diagram.mode == FORWARD else ("",)
    return " ".join(remark for remark in _describe_pooling(diagram, axes) if remark not in omitted)


def describe_empty_windows(diagram: Diagram) -> str:
    """Return the remark on pooling windows that lie wholly past the edge, or "" if none is shown."""
    if not diagram.pooling:
        return ""
    grids = [panel.values for panel in diagram.panels if panel.panel_type in ("grid", "rounded")]
    shape = max(grids, key=np.size).shape
    count = prod(shape[1:]) - prod(axis.nonempty_window_count for axis in _list_axes(diagram, shape))
    if not count:
        return ""
    return (
        f"With CEIL, {format_count(count, 'window')} of each map {'is' if count == 1 else 'are'} empty, "
        f"wholly past the edge. {describe_empty_result(diagram)}"
    )


def describe_empty_result(diagram: Diagram) -> str:
    """Return what a pooling pass does with an empty window."""
    if diagram.mode != FORWARD:
        return "The top diff of an empty window is dropped."
    if diagram.argmax_indices is None:
        return "The layer gives 0 for an empty window."
    return f"The layer gives the lowest {diagram.example.x.dtype} for an empty window, shown as {LOWEST_FLOAT_TEXT}."


def _describe_cost(diagram: Diagram, axes: list[_Axis]) -> list[str]:
    example, groups = diagram.example, diagram.example.groups
    rows, filters = example.image_shape[0] * diagram.window.taps, example.grid_shape[0]
    value_count = rows * diagram.position_count
    remarks = [f"{format_count(filters * value_count // groups, 'multiply-add')}."]
    if not diagram.unfolded:
        weights, *biases = example.params
        bias_count = sum(bias.size for bias in biases if bias.any())
        bias_text = f" and {bias_count:,} {'bias' if bias_count == 1 else 'biases'}" * bool(bias_count)
        return [*remarks, f"{format_count(weights.size, 'weight')}{bias_text}."]
    remarks.append(_describe_columns(diagram, value_count, example.image_shape[0] * _count_covered_elements(axes)))
    if groups > 1:
        filters, rows, positions = filters // groups, rows // groups, diagram.position_count
        height, depth, width = {
            "unfold": (filters, rows, positions),
            "fold": (rows, filters, positions),
            "outer": (filters, positions, rows),
        }[diagram.flow]
        remarks.append(
            f"{groups} groups split the product into {groups} small ones, each {height}×{depth} times {depth}×{width}."
        )
    return remarks


def _describe_columns(diagram: Diagram, value_count: int, covered_count: int) -> str:
    values = format_count(value_count, "value")
    if diagram.window.is_pointwise:
        step = "col2im" if diagram.flow == "fold" else "im2col"
        return f"A 1×1 kernel with stride 1 and no padding skips {step}: each map, as a row, already is the columns."
    if not covered_count:
        return "The windows cover only padding."
    if diagram.flow == "fold":
        return f"col2im adds {values} up into {covered_count:,}."
    ratio = format_element(value_count / covered_count)
    return f"The columns hold {values}, {ratio}× the {covered_count:,} that they come from."


def _describe_convolution(diagram: Diagram, axes: list[_Axis]) -> list[str]:
    if diagram.flow != "fold":
        return [_CORRELATION_REMARK] * (diagram.mode == FORWARD and diagram.window.taps > 1)
    remarks = []
    if _count_covered_elements(axes) and (uneven_axes := [axis for axis in axes if axis.is_uneven]):
        is_dilated = any(axis.is_dilated for axis in uneven_axes)
        subject = "The dilated windows" if is_dilated else "The stride does not divide the kernel, so windows"
        remarks.append(f"{subject} overlap unevenly: {'a checkerboard' if len(uneven_axes) == 2 else 'stripes'}.")
    if any(axis.reads_padding for axis in axes):
        remarks.append("What lands on the padding is dropped.")
    return remarks


def _describe_gaps(diagram: Diagram, axes: list[_Axis]) -> str:
    element_count = prod(diagram.example.image_shape[1:])
    if not (gap_count := element_count - _count_covered_elements(axes)):
        return ""
    return f"The windows miss {gap_count:,} of the {format_count(element_count, 'element')} of each map."


def _describe_pooling(diagram: Diagram, axes: list[_Axis]) -> list[str]:
    reads_padding = any(axis.reads_padding for axis in axes)
    if diagram.argmax_indices is not None:
        return [RING_REMARK, _ROUTING_REMARK, "Padding is never selected." * reads_padding]
    overhangs = any(axis.overhangs for axis in axes)
    return [
        "What lies past the edge does not count in the mean."
        if overhangs
        else f"Each mean is over {format_count(diagram.window.taps, 'element')}.",
        "Padding counts in the mean." * reads_padding,
    ]


def _describe_rounding(diagram: Diagram) -> str:
    panels, window = diagram.panels_by_type, diagram.window
    if "rounded" not in panels:
        return ""
    if panels["rounded"].values.shape != panels["grid"].values.shape:
        return "CEIL, Caffe's default, keeps the marked windows, which pass the edge. FLOOR, PyTorch's, drops them."
    grid_size, size = diagram.example.grid_shape[1:], diagram.example.image_shape[1:]
    axes = zip(window.get_input_size(grid_size), size, grid_size, window.stride, window.pad)
    # For each axis with elements left over: whether one more window would start after the input.
    is_dropped = [count * stride >= length + pad for spanned, length, count, stride, pad in axes if spanned != length]
    if not is_dropped:
        return "The windows fit exactly, so CEIL and FLOOR agree."
    return "CEIL and FLOOR agree, since Caffe drops a last window that would start after the input." * all(is_dropped)
