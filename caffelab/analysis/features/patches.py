"""The image patches that most activate each channel, over a set of image files."""

from collections.abc import Iterable
from concurrent.futures import Executor
from dataclasses import dataclass, field

import numpy as np

from ...arrays import Array, is_valid_index
from ...errors import CaffeLabError
from ...formats.directories import FileCollection
from ...formats.files import FilePath
from ...graph.node import Value
from ...net.net import Net
from .alignment import compute_grids, get_image_shape, get_layout, get_maps_shape, infer_current_shapes
from .probe import Job, Probe
from .receptive_fields import get_bounding_box, receptive_field
from .scanning import Scan, run_with_progress
from .targets import LayerReference, check_channel, convert_to_image, require_preprocessing, resolve_value

_MAX_PATCH_COUNT = 1000


@dataclass
class TopActivations:
    """For each channel, the images with the largest maxima, in descending order. Ties go to the earlier file."""

    values: Array  # channels × count
    flat_indices: Array  # the flat index of each peak in its map
    file_indices: Array  # each file's index in the scan
    paths: Array
    scanned: int = 0
    unreadable: dict[str, str] = field(default_factory=dict)

    @classmethod
    def create_empty(cls, channels: int) -> "TopActivations":
        empty = np.empty((channels, 0), int)
        return cls(empty.astype(np.float32), empty, empty, empty.astype(object))

    def add(self, other: "TopActivations", count: int) -> None:
        names = ("values", "flat_indices", "file_indices", "paths")
        merged = {name: np.hstack([getattr(self, name), getattr(other, name)]) for name in names}
        order = np.lexsort((merged["file_indices"], -merged["values"]))[:, :count]
        vars(self).update({name: np.take_along_axis(array, order, axis=1) for name, array in merged.items()})
        self.scanned += other.scanned


class Patches:
    """The result of `top_patches`. `values`, `paths` and `cells` have a row for each channel, largest first."""

    def __init__(self, net: Net, goal: Value, activations: TopActivations) -> None:
        self._net, self._goal, self._shape = net, goal, get_maps_shape(net, goal)
        self.layer = goal.producer.name
        self.values, self.paths, self.scanned = activations.values, activations.paths, activations.scanned
        self.cells = np.stack(np.unravel_index(activations.flat_indices, self._shape[2:] or (1, 1)), axis=-1)
        self._unreadable = activations.unreadable
        self._boxes: dict[int, list[tuple[int, int, int, int]]] = {}

    @property
    def unreadable(self) -> dict[str, str]:
        """The reason for each file that was skipped, by path."""
        return dict(self._unreadable)

    def get_boxes(self, channel: int) -> list[tuple[int, int, int, int]]:
        """Return (top, left, bottom, right) of the receptive field of each peak of `channel`, in input pixels."""
        check_channel(self._goal, self._shape, channel)
        if channel not in self._boxes:
            indices = [tuple(index[: len(self._shape[2:])]) for index in self.cells[channel].tolist()]
            self._boxes[channel] = [
                get_bounding_box(receptive_field(self._net, self._goal, index, channel)) for index in indices
            ]
        return self._boxes[channel]

    def pictures(self, channel: int) -> list[Array]:
        """Return the patches of `channel` as height × width × 3 bytes, reading the files again."""
        net, patches = self._net, []
        shape = get_image_shape(net)[1:]
        for (top, left, bottom, right), path in zip(self.get_boxes(channel), self.paths[channel]):
            image = convert_to_image(net, require_preprocessing(net).apply(path, shape))
            patches.append(image[top : max(bottom, top + 1), left : max(right, left + 1)])
        return patches

    def get_peaks(self, channel: int) -> list[tuple[float, float]]:
        """Return the (y, x) of the peak in each patch of `channel`, or nothing if the layer has no maps."""
        grid, boxes = compute_grids(self._net).get(self._goal), self.get_boxes(channel)
        centers = [grid.get_center(*index) for index in self.cells[channel]] if grid and max(grid.size) > 1 else []
        return [(y - box[0], x - box[1]) for (y, x), box in zip(centers, boxes)]

    def __repr__(self) -> str:
        return f"<Patches of {self.layer!r}: {self.scanned:,} images, {len(self._unreadable):,} unreadable files>"


def top_patches(
    net: Net,
    layer: LayerReference,
    pictures: FilePath | Iterable[FilePath],
    count: int = 9,
    executor: Executor | None = None,
    progress: bool = True,
) -> Patches:
    """Find the image patches that most activate each channel of a layer.

    Args:
        net: The net, which needs `preprocessing`. It is not modified.
        layer: The name or index of a layer, or the name of a blob or block.
        pictures: A directory, which is searched recursively, or a list of files.
        count: The number of patches for each channel. An image contributes at most one to each.
        executor: A `concurrent.futures` executor, such as Dask's `client.get_executor()`, whose workers read the files.
        progress: Whether to show a progress bar.

    Returns:
        The patches' `values`, `paths`, `cells` and `pictures(channel)`, and the `unreadable` files.
    """
    files = FileCollection(pictures)
    return run_with_progress(iterate_scan(net, layer, files, count, executor), files.count, progress)


def iterate_scan(
    net: Net, layer: LayerReference, files: FileCollection, count: int, executor: Executor | None = None
) -> Job[Patches]:
    """Compute `top_patches` one chunk of files at a time."""
    if not is_valid_index(count, _MAX_PATCH_COUNT + 1) or not count:
        raise CaffeLabError(f"count must be an integer from 1 to {_MAX_PATCH_COUNT:,}, got {count!r}.")
    value = resolve_value(net, layer)
    layout = get_layout(net, value)
    if len(shape := layout.maps_shape if layout else infer_current_shapes(net).get(value, ())) not in (2, 4) or not all(
        shape
    ):
        raise CaffeLabError(f"{value.producer.source_location}: its top has no maps or features. Choose another layer.")
    scan, activations = Scan(net, value, executor), TopActivations.create_empty(shape[1])
    for fraction, batch in scan.iterate_batches(files, files.count, _find_peaks):
        activations.unreadable |= batch.unreadable
        if batch.value:
            repeats = (shape[1], 1)
            file_indices, paths = np.tile(batch.file_indices, repeats), np.tile(np.array(batch.paths, object), repeats)
            activations.add(TopActivations(*batch.value, file_indices, paths, len(batch.paths)), count)
        yield fraction, Patches(scan.net, scan.goal, activations)


def _find_peaks(probe: Probe, rows: list[int]) -> tuple[Array, Array]:
    """Return the maximum of each map and its flat index, as channels × images."""
    maps = probe.get_data(probe.goal)[rows]
    maps = maps.reshape(*maps.shape[:2], -1)
    return maps.max(axis=2).T, maps.argmax(axis=2).T
