"""Transfers a parameter's values into the shape that it has after an edit."""

from itertools import pairwise
from math import prod
from typing import NamedTuple

import numpy as np

from ..arrays import Array, Shape
from ..layer_types.base import Parameter
from ..layer_types.fillers import fill
from .channels import ChannelContext, match_channels


class TransferResult(NamedTuple):
    """The new array, and the origin of its elements. Those that are neither kept nor zeros come from the filler."""

    array: Array
    kept_count: int
    zero_count: int = 0  # the padding around enlarged kernels


class _FilterView(NamedTuple):
    """Weights seen as rows × the columns of one group × kernel."""

    shape: Shape
    row_ids: Array
    column_ids: Array  # of all groups
    rows_are_inputs: bool = False
    is_stored_transposed: bool = False  # as with InnerProduct's `transpose`


def transfer_parameter(array: Array, old: ChannelContext, new: ChannelContext, parameter: Parameter) -> TransferResult:
    """Return the array for `parameter`, with each element of `array` that has a counterpart in it."""
    shape = parameter.shape
    if (old_view := _view_filters(old, parameter.name, array.shape)) and (
        new_view := _view_filters(new, parameter.name, shape)
    ):
        return _transfer_filters(array, old_view, new_view, parameter)
    gate_count = new.gate_count
    if gate_count > 1 and array.size and gate_count == old.gate_count:  # Each gate has a block of rows.
        if shape == array.shape:
            return TransferResult(array, array.size)
        blocks = array.reshape(gate_count, -1, *array.shape[1:])
        return _transfer_overlap(blocks, (gate_count, shape[0] // gate_count, *shape[1:]), parameter)
    old_count, new_count = len(old.output_ids), len(new.output_ids)
    if parameter.name != "factor" and _is_per_channel(array.shape, old_count, shape, new_count):
        rows = match_channels(new.output_ids, old.output_ids)
        if shape != array.shape or not _is_identity(rows, old_count):
            result, is_new = array.reshape(old_count, -1).take(rows, 0), rows < 0
            np.copyto(result, fill(parameter.filler, shape, array.dtype).reshape(result.shape), where=is_new[:, None])
            return TransferResult(result.reshape(shape), (len(rows) - int(np.count_nonzero(is_new))) * result.shape[1])
    if shape == array.shape:
        return TransferResult(array, array.size)
    if array.ndim == len(shape):
        return _transfer_overlap(array, shape, parameter)
    if array.size in (1, prod(shape)):
        return TransferResult(np.resize(array, shape), prod(shape))
    return TransferResult(fill(parameter.filler, shape, array.dtype), 0)


def _is_per_channel(old: Shape, old_count: int, new: Shape, new_count: int) -> bool:
    """Return whether both shapes have one entry for each channel: along their first axis, or as 1×C×1×1."""
    if not prod(old) or not prod(new):
        return False
    is_legacy = (old, new) == ((1, old_count, 1, 1), (1, new_count, 1, 1))
    return is_legacy or (old[:1] == (old_count,) and new == (new_count, *old[1:]))


def _transfer_overlap(array: Array, shape: Shape, parameter: Parameter) -> TransferResult:
    """Keep the leading entries along each axis, with the parameter viewed in `shape`."""
    result = np.array(fill(parameter.filler, parameter.shape, array.dtype)).reshape(shape)
    overlap = tuple(map(slice, map(min, array.shape, shape)))
    result[overlap] = array[overlap]
    return TransferResult(result.reshape(parameter.shape), array[overlap].size)


def _view_filters(context: ChannelContext, name: str, shape: Shape) -> _FilterView | None:
    """Return the view of the parameter `name`, or None unless it holds filters that match the channels."""
    layout, inputs, outputs = context.filter_layouts.get(name), context.input_ids, context.output_ids
    if not layout or len(shape) < 2:
        return None
    if layout.is_dense:
        sample_shape = context.bottom_shape[1:]
        if sample_shape and shape[:: -1 if layout.is_transposed else 1] == (len(outputs), prod(sample_shape)):
            return _FilterView((len(outputs), *sample_shape), outputs, inputs, False, layout.is_transposed)
        return None
    rows, columns = (inputs, outputs) if layout.is_transposed else (outputs, inputs)
    if len(rows) == shape[0] and shape[1] and len(columns) and len(columns) % shape[1] == 0:
        return _FilterView(shape, rows, columns, layout.is_transposed)
    return None


def _transfer_filters(array: Array, old: _FilterView, new: _FilterView, parameter: Parameter) -> TransferResult:
    swaps_axes = old.rows_are_inputs != new.rows_are_inputs
    rows = match_channels(new.row_ids, old.column_ids if swaps_axes else old.row_ids)
    columns = match_channels(new.column_ids, old.row_ids if swaps_axes else old.column_ids)
    keeps_channels = (
        not swaps_axes and _is_identity(rows, len(old.row_ids)) and _is_identity(columns, len(old.column_ids))
    )
    if keeps_channels and (old.shape, old.is_stored_transposed) == (new.shape, new.is_stored_transposed):
        return TransferResult(array.reshape(parameter.shape) if array.shape != parameter.shape else array, array.size)
    filters = (array.T if old.is_stored_transposed else array).reshape(old.shape)
    kernels, overlap_size = _resize_kernels(filters, new.shape[2:])
    group_count, old_group_count = (len(view.column_ids) // view.shape[1] for view in (new, old))
    if keeps_channels and old.shape[1] == new.shape[1]:
        result, existed = kernels, np.ones((1, 1), bool)
    elif group_count == old_group_count == 1 and not swaps_axes:  # The usual case needs no table of pairs.
        kernels = kernels if _is_identity(rows, len(kernels)) else kernels.take(rows, 0)
        result, existed = _take_columns(kernels, columns), (rows >= 0)[:, None] & (columns >= 0)
    else:
        # Each new kernel connects a row to a column. It is kept if the old layer connected those two as well.
        row, column = rows[:, None], columns.reshape(group_count, -1).repeat(len(rows) // group_count, axis=0)
        row, column = np.broadcast_arrays(*((column, row) if swaps_axes else (row, column)))
        group_column = column - row // (len(old.row_ids) // old_group_count) * old.shape[1]
        existed = (row >= 0) & (group_column >= 0) & (group_column < old.shape[1]) & (column >= 0)
        result = kernels[row, group_column * existed]
    kernel_size = prod(new.shape[2:])
    missing = (np.flatnonzero(~existed)[:, None] * kernel_size + np.arange(kernel_size)).ravel()
    if new.is_stored_transposed:
        outputs, inputs = np.divmod(missing, result[0].size)
        result, missing = result.reshape(len(result), -1).T, inputs * len(result) + outputs
    result = np.ascontiguousarray(result.reshape(parameter.shape))
    if len(missing):
        result.put(missing, fill(parameter.filler, parameter.shape, array.dtype, missing))
    kernel_count = (result.size - len(missing)) // kernel_size
    return TransferResult(result, kernel_count * overlap_size, kernel_count * (kernel_size - overlap_size))


def _take_columns(kernels: Array, columns: Array) -> Array:
    """Return `kernels[:, columns]`, with zeros for a negative index. It copies runs, of which an edit makes few."""
    result = np.zeros((len(kernels), len(columns), *kernels.shape[2:]), kernels.dtype)
    is_kept = columns >= 0
    is_start = np.append(True, (columns[1:] != columns[:-1] + is_kept[:-1]) | (is_kept[1:] != is_kept[:-1]))
    for start, stop in pairwise([*np.flatnonzero(is_start).tolist(), len(columns)]):
        if is_kept[start]:
            result[:, start:stop] = kernels[:, columns[start] : columns[start] + stop - start]
    return result


def _resize_kernels(filters: Array, kernel: Shape) -> tuple[Array, int]:
    """Crop or zero-pad each kernel about its centre. Also return the number of elements that each keeps."""
    if filters.shape[2:] == kernel:
        return filters, prod(kernel)
    rank = max(len(kernel), filters.ndim - 2)
    old, new = ((*sizes, *[1] * rank)[:rank] for sizes in (filters.shape[2:], kernel))
    result = np.zeros((*filters.shape[:2], *new), filters.dtype)
    overlap = list(map(min, old, new))
    source, target = ([slice((n - k) // 2, (n - k) // 2 + k) for n, k in zip(sizes, overlap)] for sizes in (old, new))
    result[:, :, *target] = filters.reshape(*filters.shape[:2], *old)[:, :, *source]
    return result.reshape(*filters.shape[:2], *kernel), prod(overlap)


def _is_identity(indices: Array, count: int) -> bool:
    return np.array_equal(indices, np.arange(count))
