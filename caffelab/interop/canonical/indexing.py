"""Gathers whose constant indices only count along an axis, which would fix that axis's size."""

import numpy as np

from ..operands import Operand, Tensor
from ..operations.indexing import gather_nd
from ..operations.shaping import add_reshape, concat
from .rewriting import Rewriter, get_stored_values


def convert_ordered_gather(rewriter: Rewriter, top: Tensor) -> Operand | None:
    """A Gather of every index in order is a reshape. Exporters write a change of strides so."""
    if (record := top.producer).type != "Gather":
        return None
    x, indices = record.bottoms[0], get_stored_values(record.bottoms[1])
    size = x.shape[record.layer.param.axis]
    is_ordered = isinstance(indices, np.ndarray) and indices.size == size and (indices.ravel() == np.arange(size)).all()
    return add_reshape(rewriter.builder, x, top.shape) if is_ordered and x.depends_on_input else None


def convert_sample_indices(rewriter: Rewriter, top: Tensor) -> Operand | None:
    """`x[arange(batch_size), i]` gathers within each sample."""
    record = top.producer
    if record.type != "GatherND" or record.layer.param.batch_axis_count:
        return None
    x, indices = record.bottoms
    if not x.depends_on_input or indices.ndim < 2 or indices.shape[0] != x.shape[0] or indices.shape[-1] < 2:
        return None
    is_joined = indices.producer.type == "Concat" and indices.producer.settings["axis"] == indices.ndim - 1
    first, *others = indices.producer.bottoms if is_joined else [indices]
    leading = get_stored_values(first)
    if not isinstance(leading, np.ndarray) or not np.equal(leading[..., 0].T, np.arange(x.shape[0])).all():
        return None
    remaining = concat(rewriter.builder, [leading[..., 1:], *others], -1)
    return gather_nd(rewriter.builder, x, remaining, batch_axis_count=1)


RULES = (convert_ordered_gather, convert_sample_indices)
