"""ImageDataset: the paths and labels of a set of image files."""

import copy
import os
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from numbers import Real
from pathlib import Path
from typing import Any, Self

import numpy as np
from PIL import Image

from ..arrays import Array
from ..errors import CaffeLabError
from .directories import FileCollection
from .files import FilePath
from .image_paths import has_image_suffix
from .label_table import read_label_table
from .tensors import unwrap_tensor

UNLABELED = -1
_SPLIT_NAMES = {"train", "training", "val", "valid", "validation", "test", "testing"}


class ImageDataset:
    """The paths and labels of image files. No image is decoded until a net needs it.

    Args:
        source: A directory, with a subdirectory for each class if it has labels; a CSV file of paths and labels;
            a list of paths, or of (path, label) pairs; or a dictionary from path to label.
        labels: For a list of paths: a label, a list of labels or None for each.
        root: The directory at which relative paths start. For a CSV file, the default is the file's own.
        label_column: The name of the CSV column with the labels, or a list of names, if the file is ambiguous.
        separator: What separates several labels in a CSV cell. "" never splits one. By default, it is inferred.

    Attributes:
        paths: The absolute path of each image.
        classes: The sorted class names.
        labels: Each image's index in `classes`, or -1 if it has no label. If some image has several labels, it is a
            boolean array of images × classes.
        ignored: The files of the directory that are not images, or the CSV lines that name none.
    """

    def __init__(
        self,
        source: "DatasetSource",
        labels: Iterable[Any] | None = None,
        *,
        root: FilePath | None = None,
        label_column: str | Sequence[str] | None = None,
        separator: str | None = None,
    ) -> None:
        self.ignored: list[str] = []
        self.source = ""  # the directory or the CSV file, if it gives this dataset with the default arguments
        if labels is not None and isinstance(source, str | os.PathLike | Mapping | ImageDataset):
            raise CaffeLabError("labels= goes with a list of paths. This source has its own labels.")
        if isinstance(source, ImageDataset):
            vars(self).update(vars(source))
            return
        root_path = None if root is None else Path(root).expanduser().absolute()
        if isinstance(source, str | os.PathLike):
            path = Path(source).expanduser().absolute()
            self.source = os.fspath(source) if (root, label_column, separator) == (None,) * 3 else ""
            if os.path.isfile(path) and not has_image_suffix(path.name):
                paths, names, self.ignored = read_label_table(path, root_path or path.parent, label_column, separator)
            else:
                paths, names, self.ignored = _read_directory(source, path)
        else:
            paths, names = _read_list(source, labels, root_path or Path.cwd())
        self.paths, self.classes, self.labels = _encode_labels(paths, names or [[]] * len(paths))

    @property
    def is_multi_label(self) -> bool:
        return self.labels.ndim == 2

    def split(self, test_fraction: float = 0.2, seed: int = 0) -> tuple[Self, Self]:
        """Return a training set and a test set, which has a random `test_fraction` of each class."""
        if not isinstance(test_fraction, Real) or not 0 < test_fraction < 1 or len(self) < 2:
            raise CaffeLabError(
                f"A split needs two images and a test_fraction between 0 and 1, got {len(self)} and {test_fraction!r}."
            )
        strata = np.unique(self.labels, axis=0, return_inverse=True)[1].ravel()
        order = np.lexsort((np.random.default_rng(seed).random(len(self)), strata))
        count = min(max(round(test_fraction * len(self)), 1), len(self) - 1)
        is_test = np.zeros(len(self), bool)
        is_test[order[((np.arange(count) + 0.5) * len(self) / count).astype(int)]] = True
        return self[~is_test], self[is_test]

    def __len__(self) -> int:
        return len(self.paths)

    def __iter__(self) -> Iterator[str]:
        return iter(self.paths)

    def __getitem__(self, selection: slice | Sequence[int] | Array) -> Self:
        """Return the images that a slice, a list of indices or a boolean mask selects, with the same classes."""
        indices = np.arange(len(self))[selection]
        if np.ndim(indices) != 1:
            raise CaffeLabError("Index a dataset with a slice, a list or a mask. For one image, use dataset.paths[i].")
        subset = copy.copy(self)
        subset.paths, subset.labels, subset.source = [self.paths[i] for i in indices], self.labels[indices], ""
        return subset

    def __repr__(self) -> str:
        names = ", ".join(self.classes[:10]) + ", …" * (len(self.classes) > 10)
        classes = f"{len(self.classes):,} classes ({names})" if self.classes else "no labels"
        notes = ", multi-label" * self.is_multi_label + f", {len(self.ignored):,} ignored" * bool(self.ignored)
        return f"<ImageDataset: {len(self):,} images, {classes}{notes}>"


type DatasetSource = FilePath | Iterable[Any] | ImageDataset


def _read_directory(source: FilePath, directory: Path) -> tuple[list[str], list[list[str]], list[str]]:
    """Return the images, their labels and the other files. A subdirectory is a class, with all that it contains."""
    if os.path.isfile(directory):
        return [str(directory)], [], []
    if not os.fspath(source) or not os.path.isdir(directory):
        raise CaffeLabError(f"There is no directory or CSV file {os.fspath(source)!r}. Paths start at {Path.cwd()}.")
    paths, ignored = list[str](), list[str]()
    for path in FileCollection(directory):
        (paths if has_image_suffix(path) or _may_be_image(path) else ignored).append(path)
    if not paths:
        raise CaffeLabError(f"There are no images among the {len(ignored):,} files of {directory}.")
    start = len(os.path.join(directory, ""))
    parents = [path[start:].split(os.sep)[:-1] for path in paths]
    depth = 0
    # The single directory of an unpacked archive is not a class, and neither are "train" and "test".
    while any(len(parts) > depth + 1 for parts in parents):
        names = {parts[depth].lower() if len(parts) > depth else "" for parts in parents}
        if len(names) > 1 and not names <= {"", *_SPLIT_NAMES}:
            break
        depth += 1
    return paths, [parts[depth : depth + 1] for parts in parents], ignored


def _may_be_image(path: str) -> bool:
    """Return whether a path without an image's suffix is an image, or a directory that could not be listed."""
    if not os.path.isfile(path) or Path(path).suffix[1:].isalpha():
        return os.path.isdir(path)
    try:
        with Image.open(path):
            return True
    except Exception:  # The decoders raise many types.
        return False


def _read_list(source: object, labels: Iterable[Any] | None, root: Path) -> tuple[list[str], list[list[str]]]:
    items: list[Any] = (
        list(source.items() if isinstance(source, Mapping) else source) if isinstance(source, Iterable) else [source]
    )
    if labels is None and items and all(isinstance(item, tuple | list) and len(item) == 2 for item in items):
        items, labels = [path for path, _ in items], [label for _, label in items]
    if not items or not all(isinstance(item, str | os.PathLike) for item in items):
        raise CaffeLabError("source must be a directory, a CSV file, or a list with at least one image's path.")
    labels = unwrap_tensor(labels)
    if isinstance(labels, np.ndarray) and labels.ndim == 2 and np.isin(labels, (0, 1)).all() and labels.shape[1] > 1:
        labels = list(map(np.flatnonzero, labels))
    names = [] if labels is None else list(map(_parse_label, labels))
    if labels is not None and len(names) != len(items):
        raise CaffeLabError(f"There are {len(items):,} paths and {len(names):,} labels. Give one for each path.")
    return [os.path.normpath(root / os.path.expanduser(item)) for item in items], names


def _parse_label(label: object) -> list[str]:
    if isinstance(label, Iterable) and not isinstance(label, str):
        return [name for part in label for name in _parse_label(part)]
    if isinstance(label, float | np.floating):
        return [] if np.isnan(label) else [f"{label:.15g}"]
    return [] if label is None or label == "" else [str(label)]


def _encode_labels(paths: list[str], names: list[list[str]]) -> tuple[list[str], list[str], Array]:
    """Return the paths, the classes and the labels. A path that is listed with different labels gets all of them."""
    merged: dict[str, set[str]] = {}
    for path, labels in zip(paths, names):
        merged.setdefault(path, set()).update(unicodedata.normalize("NFC", label) for label in labels)
    classes = sorted(set().union(*merged.values()))
    if all(name.isdecimal() and len(name) < 20 for name in classes):
        classes.sort(key=int)
    indices = {name: index for index, name in enumerate(classes)}
    if all(len(labels) < 2 for labels in merged.values()):  # Then a repeated path stays repeated.
        return paths, classes, np.array([indices[min(merged[path])] if merged[path] else UNLABELED for path in paths])
    matrix = np.zeros((len(merged), len(classes)), bool)
    for row, label_set in zip(matrix, merged.values()):
        row[[indices[name] for name in label_set]] = True
    return list(merged), classes, matrix
