"""Finding the axis of each value that carries the batch, from a trace at one batch size.

Each layer's shapes are inferred again for twice the batch. With a batch of one, a reshape can put the batch on
several axes, so those choices are searched until every later layer treats the samples independently.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from math import isqrt, prod
from typing import NamedTuple

import numpy as np

from ..arrays import Array, Shape
from ..errors import CaffeLabError
from ..graph.layer_classes import InvalidLayer
from ..layer_types.forks.rearranging import Permute
from ..layer_types.shaping import BaseReshape
from ..machine import check_array
from .builder import NetBuilder
from .evaluation import run_layer
from .operands import LayerRecord, Tensor

_STEPS_PER_LAYER = 8  # bounds the search, together with _MIN_STEPS
_MIN_STEPS = 2000
# A model never divides these by the batch size, which a trace would hold as a constant.
_SIZE_FREE_REDUCTIONS = ("MEAN", "MAX", "MIN", "VARIANCE", "STD", "ANY", "ALL")


class BatchAxis(NamedTuple):
    """The axis is `block_count` consecutive blocks, each of which has an equal part for each sample."""

    axis: int
    block_count: int = 1
    is_certain: bool = True  # False if an ambiguous reshape precedes it


class LayerBatch(NamedTuple):
    """How one layer treats the batch."""

    top_axes: tuple[tuple[BatchAxis, ...], ...] = ()  # Only a top that pairs samples has several.
    repeated_bottoms: tuple[
        tuple[int, int], ...
    ] = ()  # the index and axis of each bottom that needs one copy per sample


@dataclass
class BatchPlan:
    batch_size: int
    axes: dict[Tensor, tuple[BatchAxis, ...]] = field(default_factory=dict)
    layers: list[LayerBatch] = field(default_factory=list)  # It ends before a layer that needs this batch size.


class BatchTracker:
    """The batch is the first axis of the first input that has one, and of each other input of that length."""

    def __init__(self, builder: NetBuilder) -> None:
        self._records = builder.layers
        inputs = [tensor for tensor in builder.inputs.values() if tensor.shape and tensor.shape[0]]
        self._batch_size = inputs[0].shape[0] if inputs else 1
        self._axes: dict[Tensor, tuple[BatchAxis, ...]] = {
            x: (BatchAxis(0),) for x in inputs if x.shape[0] == self._batch_size
        }
        self._samples: dict[Tensor, Array] = {}
        self._block_counts: dict[object, list[int] | None] = {}
        self._generator = np.random.default_rng(0)

    def find_plan(self) -> BatchPlan:
        """Return the plan for all the layers, or else for as many as possible."""
        chosen: list[LayerBatch] = []
        alternatives: list[list[LayerBatch]] = []
        best = BatchPlan(self._batch_size, dict(self._axes))
        for _ in range(_MIN_STEPS + _STEPS_PER_LAYER * len(self._records)):
            if len(chosen) == len(self._records):
                return BatchPlan(self._batch_size, self._axes, chosen)
            options = self._list_options(self._records[len(chosen)])
            if not options and len(chosen) > len(best.layers):
                best = BatchPlan(self._batch_size, dict(self._axes), list(chosen))
            while not options and chosen:
                chosen.pop()
                options = alternatives.pop()
            if not options:
                break
            record = self._records[len(chosen)]
            if record.bottoms:
                self._axes.update(zip(record.tops, options[0].top_axes or [()] * len(record.tops)))
            chosen.append(options[0])
            alternatives.append(options[1:])
        return best

    def _get_axes(self, tensor: Tensor) -> tuple[BatchAxis, ...]:
        return self._axes.get(tensor, ())

    def _list_options(self, record: LayerRecord) -> list[LayerBatch]:
        batched = [bottom for bottom in record.bottoms if self._get_axes(bottom)]
        if not batched:
            return [LayerBatch()]
        if isinstance(record.layer, InvalidLayer):  # It never runs, and what follows it is only drawn.
            return [LayerBatch(tuple((BatchAxis(0),) * (x.shape[:1] == (self._batch_size,)) for x in record.tops))]
        if isinstance(record.layer, BaseReshape):
            (first, *others), (top,) = self._get_axes(batched[0]), record.tops
            axes = [] if others else self._list_reshaped_axes(record, first, batched[0].shape, top.shape)
            return [LayerBatch(((axis,),)) for axis in axes]
        option = self._analyze_layer(record, ())
        for aligns_last_axes in (True, False):  # as in broadcasting, and as in indexing
            if not option and (repeated := tuple(self._iterate_repeatable(record, batched[0], aligns_last_axes))):
                option = self._analyze_layer(record, repeated)
        return [option] if option else []

    def _list_reshaped_axes(self, record: LayerRecord, batch: BatchAxis, bottom: Shape, top: Shape) -> list[BatchAxis]:
        """Return the axes of `top` that can hold the batch without splitting it, the most likely first."""
        outer_size = prod(bottom[: batch.axis]) * batch.block_count
        candidates = [
            (axis, outer_size // prod(top[:axis]))
            for axis in ([record.axis_map[batch.axis]] if batch.axis in record.axis_map else range(len(top)))
            if all(top)
            and outer_size % prod(top[:axis]) == 0
            and prod(top[: axis + 1]) % (outer_size * self._batch_size) == 0
        ]
        # An axis of its own is the most likely, and the features' axis the least.
        candidates.sort(key=lambda item: (top[item[0]] != 1, item[0] == len(top) - 1 > 0, item[1] != 1))
        return [
            BatchAxis(axis, count, batch.is_certain and (len(candidates) == 1 or (axis, count) == batch[:2] == (0, 1)))
            for axis, count in candidates
        ]

    def _iterate_repeatable(
        self, record: LayerRecord, batched: Tensor, aligns_last_axes: bool
    ) -> Iterator[tuple[int, int]]:
        """Yield the bottoms without a batch that have an axis like that of `batched`, with equal parts along it."""
        batch = self._get_axes(batched)[0]
        for index, bottom in enumerate(record.bottoms):
            axis = batch.axis + (bottom.ndim - batched.ndim) * aligns_last_axes
            if (
                self._get_axes(bottom)
                or axis not in range(bottom.ndim)
                or bottom.shape[axis] != batched.shape[batch.axis]
            ):
                continue
            parts = np.split(self._get_sample(bottom), self._batch_size, axis) if self._batch_size > 1 else []
            if batch.block_count == 1 and all(np.allclose(x, parts[0], 1e-5, 1e-7, True) for x in parts):
                yield index, axis

    def _analyze_layer(self, record: LayerRecord, repeated: tuple[tuple[int, int], ...]) -> LayerBatch | None:
        layer, bottom_axes = record.layer, [self._get_axes(bottom) for bottom in record.bottoms]
        for index, axis in repeated:
            bottom_axes[index] = (BatchAxis(axis),)
        doubled_axes = self._find_doubled_axes(record, bottom_axes)
        if doubled_axes is None:
            return None
        batches = [batch for axes in bottom_axes for batch in axes]
        is_certain, counts = all(batch.is_certain for batch in batches), {batch.block_count for batch in batches}
        sizes = {x.shape[batch.axis] for x, axes in zip(record.bottoms, bottom_axes) for batch in axes}
        sizes |= {top.shape[axis] for top, axes in zip(record.tops, doubled_axes) for axis in axes}
        is_uniform = len(sizes) == len(counts) == 1
        block_counts: list[int] | None = None
        if all(len(axes) == 1 for axes in doubled_axes) and all(len(axes) <= 1 for axes in bottom_axes):
            is_leading = all(batch[:2] == (0, 1) for batch in batches) and all(axes == [0] for axes in doubled_axes)
            is_independent = (
                layer.is_elementwise
                or isinstance(layer, Permute)
                or (is_leading and not layer.mixes_samples([bottom.shape for bottom in record.bottoms]))
                or (is_leading and layer.uses_batch_statistics)
            )
            if not layer.is_built_in or (is_uniform and is_independent):
                block_counts = [min(counts) if is_uniform else 1] * len(record.tops)
            else:
                block_counts = self._measure_block_counts(record, bottom_axes, [axes[0] for axes in doubled_axes])
        if block_counts is None:
            # The model mixes samples. Its layers do the same at any batch size, unless they index the batch.
            is_size_free = all(doubled_axes) or record.settings.get("operation") in _SIZE_FREE_REDUCTIONS
            is_computed = not layer.is_built_in or (is_size_free and not layer.rearranges_values)
            if not (is_certain and is_uniform and is_computed):
                return None
            block_counts = [min(counts)] * len(record.tops)
        top_axes = (
            tuple(BatchAxis(a, count, is_certain) for a in axes) for axes, count in zip(doubled_axes, block_counts)
        )
        return LayerBatch(tuple(top_axes), repeated)

    def _find_doubled_axes(
        self, record: LayerRecord, bottom_axes: list[tuple[BatchAxis, ...]]
    ) -> list[list[int]] | None:
        """Return the axes of each top that double with the batch, or None if the layer does not follow the batch."""
        shapes = [bottom.shape for bottom in record.bottoms]
        doubled = [_double_axes(shape, [batch.axis for batch in axes]) for shape, axes in zip(shapes, bottom_axes)]
        try:
            top_shapes = list(map(tuple, record.layer.top_shapes(doubled)))
            parameters = [[p.shape for p in record.layer.parameters(x)] for x in (doubled, shapes) if record.weights]
        except CaffeLabError:
            return None
        if len(top_shapes) < len(record.tops) or parameters[:1] != parameters[1:]:
            return None
        result = []
        for top, shape in zip(record.tops, top_shapes):
            axes = [axis for axis, (size, other) in enumerate(zip(top.shape, shape)) if size != other]
            if shape != _double_axes(top.shape, axes) or any(top.shape[axis] % self._batch_size for axis in axes):
                return None
            result.append(axes)
        return result

    def _measure_block_counts(
        self, record: LayerRecord, bottom_axes: list[tuple[BatchAxis, ...]], top_axes: list[int]
    ) -> list[int] | None:
        """Run the layer on two batches, apart and joined. Return each top's block count, or None if they interact."""
        has_other_bottoms = not all(bottom_axes)
        signature = tuple((x.shape, x.dtype, axes and axes[0][:2]) for x, axes in zip(record.bottoms, bottom_axes))
        key = (record if has_other_bottoms else record.spec.SerializeToString(), signature)
        if key not in self._block_counts:
            first, second = (
                [self._draw_values(x) if axes else self._get_sample(x) for x, axes in zip(record.bottoms, bottom_axes)]
                for _ in range(2)
            )
            joined = [
                _join_batches(a, b, *axes[0][:2]) if axes else a for a, b, axes in zip(first, second, bottom_axes)
            ]
            try:
                results = zip(*(run_layer(record, bottoms) for bottoms in (first, second, joined)), top_axes)
                counts = [_find_block_count(a, b, both, axis, self._batch_size) for a, b, both, axis in results]
            except CaffeLabError:  # such as an index beyond the batch
                counts = [0]
            self._block_counts[key] = counts if all(counts) else None
        return self._block_counts[key]

    def _draw_values(self, tensor: Tensor) -> Array:
        check_array(tensor.shape, np.float64, "A value")
        if tensor.dtype.kind == "f":
            return np.asarray(self._generator.random(tensor.shape, np.float32), tensor.dtype)
        return np.asarray(self._generator.integers(0, 2, tensor.shape), tensor.dtype)

    def _get_sample(self, tensor: Tensor) -> Array:
        """Return possible values of a tensor that has no batch. Whatever training or the input can change is random."""
        pending = [tensor]
        while pending:
            record = pending[-1].producer
            if pending[-1] in self._samples:
                pending.pop()
            elif record.type in ("Input", "Parameter") or not record.layer.is_built_in:
                self._samples |= {top: self._draw_values(top) for top in record.tops}
            elif missing := [bottom for bottom in record.bottoms if bottom not in self._samples]:
                pending += missing
            else:
                try:
                    self._samples.update(
                        zip(record.tops, run_layer(record, [self._samples[x] for x in record.bottoms]))
                    )
                except (CaffeLabError, NotImplementedError):
                    self._samples |= {top: self._draw_values(top) for top in record.tops}
        return self._samples[tensor]


def _double_axes(shape: Shape, axes: list[int]) -> Shape:
    return tuple(size * 2 if axis in axes else size for axis, size in enumerate(shape))


def _join_batches(first: Array, second: Array, axis: int, block_count: int) -> Array:
    row_count = prod(first.shape[:axis]) * block_count
    rows = [x.reshape(row_count, x.size // max(row_count, 1)) for x in (first, second)]
    return np.concatenate(rows, 1).reshape(_double_axes(first.shape, [axis]))


def _find_block_count(first: Array, second: Array, joined: Array, axis: int, batch_size: int) -> int:
    """Return the block count for which `joined` holds both batches, or 0 if there is none."""
    size = first.shape[axis] // batch_size
    tolerance = 1e-4 * np.abs(np.nan_to_num(joined.astype(float), posinf=0, neginf=0)).max(initial=0)
    divisors = [count for count in range(1, isqrt(size) + 1) if size % count == 0]
    for count in sorted({*divisors, *(size // divisor for divisor in divisors)}):
        if np.allclose(_join_batches(first, second, axis, count), joined, 0, tolerance, equal_nan=True):
            return count
    return 0
