"""A layer's values for each image of a dataset."""

from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cached_property, partial
from math import prod
from typing import Literal, get_args

import numpy as np
from numpy.typing import DTypeLike

from ...arrays import Array, format_shape
from ...backends.summation import compute_mean
from ...errors import CaffeLabError
from ...formats.image_dataset import DatasetSource, ImageDataset
from ...machine import check_memory
from ...net.net import Net
from ..features.alignment import get_layout
from ..features.probe import Job, Probe
from ..features.scanning import Reducer, Scan, run_with_progress
from ..features.targets import LayerReference, resolve_value

Pooling = Literal["mean", "max", "token"]


@dataclass(frozen=True, eq=False, repr=False)
class Features:
    """The result of `extract_features`. `values`, `paths` and `labels` have a row for each image that was read."""

    dataset: ImageDataset
    values: Array
    indices: Array  # each row's index in `dataset`
    unreadable: dict[str, str]  # the reason for each file that was skipped, by path

    @cached_property
    def paths(self) -> list[str]:
        return [self.dataset.paths[index] for index in self.indices]

    @property
    def labels(self) -> Array:
        return self.dataset.labels[self.indices]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self.values, dtype, copy=copy)

    def __repr__(self) -> str:
        return f"<Features: {format_shape(self.values.shape)}, {len(self.unreadable):,} unreadable files>"


def extract_features(
    net: Net,
    layer: LayerReference,
    dataset: DatasetSource,
    pool: Pooling | None = None,
    executor: Executor | None = None,
    progress: bool = True,
) -> Features:
    """Compute a layer's top for each image. Only the layers that it depends on run.

    Args:
        net: The net, which needs `preprocessing`. It is not modified.
        layer: The name or index of a layer, or the name of a blob or block.
        dataset: An ImageDataset, or its source.
        pool: "mean" or "max" reduces each channel over the image's positions, also for tokens and channels-last
            maps. "token" takes the class token. By default a row has the layer's shape, with C×1×1 as C.
        executor: A `concurrent.futures` executor, such as Dask's `client.get_executor()`, whose workers read the files.
        progress: Whether to show a progress bar.

    Returns:
        The `values`, `paths` and `labels` of the images, in the dataset's order, and the `unreadable` files.
    """
    if pool not in (None, *get_args(Pooling)):
        raise CaffeLabError(f"pool must be None or one of {get_args(Pooling)}, got {pool!r:.60}.")
    dataset, scan = ImageDataset(dataset), Scan(net, resolve_value(net, layer), executor)
    job = iterate_rows(scan, dataset, partial(_pool_features, pool))
    return run_with_progress(job, len(dataset), progress)


def iterate_rows(scan: Scan, dataset: ImageDataset, reduce: Reducer[Array]) -> Job[Features]:
    """Collect the rows that `reduce` returns. Each partial result is a view of the final array."""
    if not len(dataset):
        raise CaffeLabError("The dataset has no images. Select at least one.")
    values, indices, count, unreadable = np.empty((0, 0)), np.empty(len(dataset), int), 0, dict[str, str]()
    for fraction, batch in scan.iterate_batches(dataset, len(dataset), reduce):
        unreadable |= batch.unreadable
        if (rows := batch.value) is not None:
            if not count:
                description = f"{format_shape(rows.shape[1:])} values for each of {len(dataset):,} images"
                check_memory(len(dataset) * rows[0].nbytes, f'Without pool="mean" or a subset, {description}')
                values = np.empty((len(dataset), *rows.shape[1:]), rows.dtype)
            if rows.shape[1:] != values.shape[1:]:
                raise CaffeLabError(f"Layer {scan.goal.producer.name!r}: its shape varies by image. Choose another.")
            values[count : count + len(rows)], indices[count : count + len(rows)] = rows, batch.file_indices
            count += len(rows)
        elif fraction == 1 and not count:
            raise CaffeLabError(f"None of the {len(dataset):,} files can be read. {next(iter(unreadable.values()))}")
        yield fraction, Features(dataset, values[:count], indices[:count], unreadable)


def _pool_features(pool: Pooling | None, probe: Probe, rows: list[int]) -> Array:
    values, location = np.atleast_1d(probe.runtime.get_data(probe.goal)), f"Layer {probe.goal.producer.name!r}"
    batch_size = probe.runtime.view.data[probe.source].shape[0]
    if pool is None and len(values) == batch_size:
        return values[rows].reshape(len(rows), -1) if prod(values.shape[2:]) == 1 else values[rows]
    layout = get_layout(probe.net, probe.goal)
    if pool == "token":
        if not layout or not layout.extra_token_count:
            raise CaffeLabError(f'{location}: its top has no class token. Use pool="mean".')
        return values.ravel()[layout.get_flat_indices()[rows, :, prod(layout.grid.size)]]
    if layout:
        maps = probe.get_data(probe.goal)[rows]
    elif pool is None and batch_size == 1:
        return values[None].copy()
    elif len(values) == batch_size and (values.ndim != 3 or values.shape[2] == 1):
        maps = values[rows]
    else:
        raise CaffeLabError(
            f"{location}: its top of {format_shape(values.shape)} is neither maps of the image nor a vector for each "
            "image. Choose another layer, or use pool=None at a batch size of 1."
        )
    if pool is None:
        return maps
    positions = maps.reshape(len(rows), prod(maps.shape[1:2]), -1)
    return positions.max(axis=2) if pool == "max" else compute_mean(positions, 2)
