"""HDF5Data and HDF5Output."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np

from ...arrays import Array, Shape, format_shape
from ...errors import format_suggestion, prefix_errors
from ...formats.hdf5 import create_hdf5, open_hdf5, read_dataset, update_hdf5
from ...formats.list_files import read_file_list
from ..base import UNLIMITED, Run, require
from ..registry import register_layer
from .reader import BatchLoader, Reader
from .stream import RandomPurpose, Seed, Stream, get_permutation


class HDF5Loader(BatchLoader):
    """As in Caffe, one file at a time is in memory, and `shuffle` permutes the files and the rows within each."""

    def __init__(self, layer: Reader) -> None:
        super().__init__(layer)
        self._names, self._is_transformed = list(layer.spec.top), layer.spec.HasField("transform_param")
        self._files = [(line, os.path.abspath(path)) for line, path in read_file_list(self.param.source)]
        self._loaded: tuple[int, list[Array]] | None = None
        self._row_shapes: list[Shape] = []  # one row's shape, for each top
        self._counts = np.array([self._count_rows(index) for index in range(len(self._files))])
        require(self._counts.any(), f"the files in {self.param.source} have no rows.")
        self.shapes = list(self._row_shapes)
        if self._is_transformed:
            require(len(self.shapes[0]) == 3, f"`transform_param` needs {self._names[0]!r} to be N×C×H×W.")
            with prefix_errors(f"a row of {self._names[0]!r}"):
                self.shapes[0] = self.transform.get_output_shape(self.shapes[0])

    def read_batch(self, batch_index: int, seed: Seed) -> list[Array]:
        parts, position, end = [], batch_index * self.batch_size, (batch_index + 1) * self.batch_size
        while position < end:
            index, rows = self._locate_rows(position, end - position, seed)
            parts.append([array[rows] for array in self._load_arrays(index)])
            position += len(rows)
        tops = [np.concatenate(arrays, dtype=self.dtype) for arrays in zip(*parts)]
        if self._is_transformed:
            tops[0] = self.transform(list(tops[0]), str, batch_index, seed)
        return tops

    def _locate_rows(self, position: int, max_count: int, seed: Seed) -> tuple[int, Array]:
        """Return the index of the file that holds `position`, and up to `max_count` of its rows from there on."""
        epoch, offset = divmod(position, int(self._counts.sum()))
        files = len(self._files)
        order = get_permutation(seed, files, RandomPurpose.FILES, epoch) if self.param.shuffle else np.arange(files)
        ends = self._counts[order].cumsum()
        rank = ends.searchsorted(offset, "right")
        index, count = int(order[rank]), int(self._counts[order[rank]])
        first = offset - (ends[rank] - count)
        rows = np.arange(first, min(first + max_count, count))
        return index, get_permutation(seed, count, RandomPurpose.ORDER, epoch, index)[
            rows
        ] if self.param.shuffle else rows

    def _load_arrays(self, index: int) -> list[Array]:
        if self._loaded is None or self._loaded[0] != index:
            self._loaded = None
            with self._open_datasets(index) as datasets:
                require(len(datasets[0]) == self._counts[index], "it has changed its size. Build the net again.")
                self._loaded = (index, list(map(read_dataset, datasets)))
        return self._loaded[1]

    def _count_rows(self, index: int) -> int:
        with self._open_datasets(index) as datasets:
            return len(datasets[0])

    @contextmanager
    def _open_datasets(self, index: int) -> Iterator[list[Any]]:
        line, path = self._files[index]
        with prefix_errors(f"{self.param.source}, line {line}"), open_hdf5(path) as file:
            for name in self._names:
                require(
                    name in file,
                    f"it has no dataset named after the top {name!r}.{format_suggestion(name, list(file))}",
                )
                is_array = getattr(file[name], "shape", None) and file[name].dtype.kind in "fiu"
                require(is_array, f"its {name!r} is not an array of numbers with a row for each sample.")
            datasets = [file[name] for name in self._names]
            self._row_shapes = self._row_shapes or [dataset.shape[1:] for dataset in datasets]
            for name, dataset, row_shape in zip(self._names, datasets, self._row_shapes):
                require(
                    dataset.shape == (expected := (len(datasets[0]), *row_shape)),
                    f"its {name!r} is {format_shape(dataset.shape)}, not {format_shape(expected)}. "
                    "Each dataset in a file needs the same number of rows, and each file the same shape of row.",
                )
            yield datasets


@register_layer("HDF5Data")
class HDF5Data(Reader):
    """Each top gets rows of the dataset that has its name. `transform_param` applies to the first."""

    param_field = "hdf5_data_param"
    loader_class = HDF5Loader
    may_reshape = False


@register_layer("HDF5Output")
class HDF5Output(Stream):
    """Each pass adds its bottoms to the datasets `data` and `label`. Further bottoms use their own names."""

    family = "other"
    param_field = "hdf5_output_param"
    bottom_count = (1, UNLIMITED)
    top_count = (0, 0)

    def setup(self) -> None:
        super().setup()
        require(self.param.file_name, "it has no `file_name`. Give one in `hdf5_output_param`.")
        self._path = os.path.abspath(self.param.file_name)
        self._names = ["data", "label", *self.spec.bottom[2:]][: len(self.spec.bottom)]
        require(len(set(self._names)) == len(self._names), f"its datasets would be {self._names}. Rename a bottom.")
        self._starts: dict[int, list[int]] = {}  # each batch's first rows, in case a solver repeats it
        self._is_write_pending = self._is_copy = False

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        return []

    def has_gradient(self, bottom: int) -> bool:
        return False

    def advance(self) -> None:
        super().advance()
        self._is_write_pending = not self._is_copy

    def copy_position(self, old: Stream) -> None:
        super().copy_position(old)
        if isinstance(old, HDF5Output) and old._path == self._path:
            self._starts, self._is_copy = old._starts, old._is_copy

    def fork(self) -> Self:
        """A copy of the net writes nothing, so that the file holds each batch once."""
        other = super().fork()
        other._is_write_pending, other._is_copy = False, True
        return other

    def forward(self, run: Run) -> list[Array]:
        if self._is_write_pending:
            self._is_write_pending = False
            # Caffe gives each dataset four axes.
            self._append_rows([bottom.reshape(bottom.shape + (1,) * (4 - bottom.ndim)) for bottom in run.bottoms])
        return []

    def _append_rows(self, arrays: list[Array]) -> None:
        is_first_batch = not self._starts or not os.path.exists(self._path)
        with create_hdf5(self._path) if is_first_batch else update_hdf5(self._path) as file:
            for name, array in zip(self._names, arrays) if is_first_batch else ():
                file.create_dataset(name, (0, *array.shape[1:]), array.dtype, maxshape=(None, *array.shape[1:]))
            for name, array in zip(self._names, arrays):
                require(
                    getattr(file.get(name), "chunks", None),
                    f"{self.param.file_name} has been replaced, and has no resizable dataset {name!r}. "
                    "Build the net again, with another `file_name`.",
                )
                require(
                    file[name].shape[1:] == array.shape[1:],
                    f"it has written rows of {format_shape(file[name].shape[1:])} to {self.param.file_name}, and now "
                    f"gets {format_shape(array.shape[1:])}. Build the net again, with another `file_name`.",
                )
            datasets = [file[name] for name in self._names]
            starts = (None if is_first_batch else self._starts.get(self.batch)) or list(map(len, datasets))
            for dataset, array, start in zip(datasets, arrays, starts):
                dataset.resize(start + len(array), axis=0)
                dataset[start:] = array
        if is_first_batch:
            self._starts = {}
        self._starts[self.batch] = starts
