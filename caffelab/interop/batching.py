"""Rewriting a trace at one batch size into layers that run at any."""

from math import prod

from ..layer_types.shaping import Reshape
from .batch_tracking import BatchAxis, BatchPlan, BatchTracker
from .builder import NetBuilder
from .canonical.rewriting import get_bottom, get_stored_values
from .operands import LayerRecord, Operand, Tensor, Weight, get_shape
from .operations.indexing import slice_axes


def generalize_batch(builder: NetBuilder) -> None:
    """Remove the batch size from the layers' settings, or else add a layer that rejects any other batch size."""
    builder.layers.sort(key=lambda record: record.type != "Input")  # A repeated value may need any input.
    plan = BatchTracker(builder).find_plan()
    records, builder.layers = builder.layers, []
    repeats: dict[tuple[Tensor, int], Tensor] = {}
    for record, layer_batch in zip(records, plan.layers):
        for index, axis in layer_batch.repeated_bottoms:
            if (key := (record.bottoms[index], axis)) not in repeats:
                repeats[key] = _repeat_for_batch(builder, plan, record, *key)
            record.bottoms[index] = repeats[key]
        builder.layers.append(record)
        if isinstance(record.layer, Reshape):
            _generalize_reshape(builder, plan, record)
    for record in records[len(plan.layers) :][:1]:
        index, bottom = next((i, x) for i, x in enumerate(record.bottoms) if plan.axes.get(x))
        axis = plan.axes[bottom][0].axis
        with builder.enter_scope(record.scope):
            guard = builder.add_layer("FixedBatch", [bottom], {"axis": axis, "size": bottom.shape[axis]})
        record.bottoms[index] = builder.to_tensor(guard)
    builder.layers += records[len(plan.layers) :]


def _repeat_for_batch(builder: NetBuilder, plan: BatchPlan, consumer: LayerRecord, tensor: Tensor, axis: int) -> Tensor:
    """Return the first sample's part of `tensor` along `axis`, repeated for each sample."""
    part_size = tensor.shape[axis] // plan.batch_size
    part_shape = (*tensor.shape[:axis], part_size, *tensor.shape[axis + 1 :])
    with builder.enter_scope(consumer.scope):
        part: Operand | None = get_bottom(tensor, "Expand", "Repeat", "Tile")
        if part is None or get_shape(part) != part_shape:
            stored = get_stored_values(tensor)
            whole = tensor if stored is None or isinstance(stored, Weight) else stored
            part = slice_axes(builder, whole, {axis: slice(part_size)}) if plan.batch_size > 1 else tensor
        # The nearest value that has one entry for each sample keeps the drawing local.
        reference = next(
            x
            for x in (*consumer.bottoms, *builder.inputs.values())
            if [batch.axis for batch in plan.axes.get(x, ())] == [0] and x.shape[0] == plan.batch_size
        )
        return builder.to_tensor(builder.add_layer("RepeatBatch", [part, reference], {"axis": axis or None}))


def _generalize_reshape(builder: NetBuilder, plan: BatchPlan, record: LayerRecord) -> None:
    (bottom,), (top,) = record.bottoms, record.tops
    old: BatchAxis | None = next(iter(plan.axes.get(bottom, ())), None)
    new: BatchAxis | None = next(iter(plan.axes.get(top, ())), None)
    if (settings := _find_unit_axis_settings(record)) and (not old or old.axis in record.axis_map):
        builder.change_layer(record, "Reshape", settings)
        return
    if not old or not new:
        return
    keeps_axis = old.axis == new.axis and bottom.shape[old.axis] == top.shape[new.axis]
    if keeps_axis and new.axis == 0 and top.ndim == 2 < bottom.ndim:
        builder.change_layer(record, "Flatten", {})
    else:
        sizes = [*top.shape[: new.axis], 0 if keeps_axis else -1, *top.shape[new.axis + 1 :]]
        builder.change_layer(record, "Reshape", {"shape": {"dim": sizes}})


def _find_unit_axis_settings(record: LayerRecord) -> dict[str, object] | None:
    """Return settings that hold no other size, if the reshape only inserts or removes adjacent axes of size 1."""
    bottom, top, axis_map = record.bottoms[0].shape, record.tops[0].shape, record.axis_map
    removed_count, inserted_count = len(bottom) - len(axis_map), len(top) - len(axis_map)
    first = next(axis for axis in range(len(bottom) + 1) if axis_map.get(axis) != axis)
    expected = {axis: axis for axis in range(first)}
    expected |= {axis: axis + inserted_count - removed_count for axis in range(first + removed_count, len(bottom))}
    changed_sizes = bottom[first : first + removed_count] + top[first : first + inserted_count]
    if inserted_count < 0 or axis_map != expected or prod(changed_sizes) != 1:
        return None
    return {"shape": {"dim": [1] * inserted_count}, "axis": first, "num_axes": removed_count}
