"""Linear centered kernel alignment (CKA) between the layers of two nets."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any

import numpy as np

from ..arrays import Array, format_shape
from ..errors import CaffeLabError, prefix_errors
from ..formats.image_dataset import ImageDataset
from ..formats.image_loading import load_images
from ..formats.tensors import unwrap_tensor
from ..graph.node import Value
from ..net.net import Net
from .features.alignment import infer_current_shapes, trace_layouts
from .features.probe import Probe
from .features.targets import LayerReference, find_main_input, get_graph, require_preprocessing, resolve_value

MIN_BATCH_SIZE, MAX_BATCH_SIZE = 4, 1024  # The unbiased estimator divides by n − 3.
_DEFAULT_BATCH_SIZE, _MAX_FEATURE_BYTES = 64, 512 << 20
_MAX_DEFAULT_LAYERS = 64
_GRAM_BLOCK_COLUMNS = 1 << 15


@dataclass(frozen=True, repr=False)
class Similarity:
    """`matrix[i, j]` is the CKA of `layers_a[i]` and `layers_b[j]`. It is NaN for a layer that is constant."""

    matrix: Array
    layers_a: list[str]
    layers_b: list[str]
    image_count: int
    unreadable: dict[str, str] = field(default_factory=dict)  # the error of each file that was skipped

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.matrix, dtype, copy=copy)

    def __repr__(self) -> str:
        skipped = f", without {len(self.unreadable)} unreadable" * bool(self.unreadable)
        return f"<Similarity of {format_shape(self.matrix.shape)} layers on {self.image_count} images{skipped}>"


def compute_similarity(
    net_a: Net,
    net_b: Net,
    images: Any,
    layers_a: Sequence[LayerReference] | None = None,
    layers_b: Sequence[LayerReference] | None = None,
    *,
    batch_size: int | None = None,
) -> Similarity:
    """Return the linear CKA of each pair of layers, from the unbiased HSIC of minibatches.

    Args:
        net_a: A net. It is not modified.
        net_b: Another net, of any architecture.
        images: An array of inputs, or an ImageDataset or its source, which each net prepares by its own preprocessing.
        layers_a: Names of layers or modules. By default, all that compute, or above 64 those with matrix products.
        layers_b: The same for `net_b`.
        batch_size: The number of images in a minibatch. By default 64, or fewer if their features exceed 512 MiB.

    Returns:
        The `matrix`, with a row for each of `layers_a` and a column for each of `layers_b`.
    """
    with prefix_errors("net_a"):
        first = _FeatureReader(net_a, layers_a)
    with prefix_errors("net_b"):
        second = _FeatureReader(net_b, layers_b)
    if batch_size is None:
        fitting_count = _MAX_FEATURE_BYTES // max(first.sample_bytes, second.sample_bytes, 1)
        batch_size = min(max(fitting_count, MIN_BATCH_SIZE), _DEFAULT_BATCH_SIZE)
    if not isinstance(batch_size, int | np.integer) or not MIN_BATCH_SIZE <= batch_size <= MAX_BATCH_SIZE:
        raise CaffeLabError(
            f"batch_size must be an integer in [{MIN_BATCH_SIZE}, {MAX_BATCH_SIZE}], got {batch_size!r}."
        )
    cross = np.zeros((len(first.values), len(second.values)))
    first_self, second_self = np.zeros(len(first.values)), np.zeros(len(second.values))
    image_count, unreadable = 0, dict[str, str]()
    for batches in _iterate_batches(images, (first, second), batch_size, unreadable):
        if (count := len(batches[0])) < MIN_BATCH_SIZE:
            continue
        a, b = first.compute_grams(batches[0]), second.compute_grams(batches[1])
        weight, image_count = 1 / (count * (count - 3)), image_count + count
        cross += weight * a @ b.T
        first_self += weight * (a * a).sum(1)
        second_self += weight * (b * b).sum(1)
    if not image_count:
        note = f" {next(iter(unreadable.values()))}" if unreadable else ""
        raise CaffeLabError(f"CKA needs at least {MIN_BATCH_SIZE} readable images in a minibatch.{note}")
    with np.errstate(all="ignore"):
        matrix = (cross / np.sqrt(np.outer(first_self, second_self))).clip(-1, 1)
    return Similarity(matrix, first.names, second.names, image_count, unreadable)


class _FeatureReader:
    """Runs a copy of `net`, and reduces the features of `layers` to Gram matrices."""

    def __init__(self, net: Net, layers: Sequence[LayerReference] | None) -> None:
        get_graph(net)
        layers = [layers] if isinstance(layers, str | int) else layers
        trace, shapes = trace_layouts(net), infer_current_shapes(net)
        values = _select_default_values(net) if layers is None else [resolve_value(net, layer) for layer in layers]
        axes = {value: trace.find_batch_axis(value) for value in values}
        if layers is None:
            values = [value for value in values if axes[value] is not None]
        if not values or any(axes[value] is None for value in values):
            raise CaffeLabError("Give at least one layer, and only layers whose tops have a row for each sample.")
        self.names = [
            layer if isinstance(layer, str) else value.producer.name for layer, value in zip(layers or values, values)
        ]
        self.net, self.probe = net, Probe(net, max(values, key=lambda value: value.index))
        self.values = [(resolve_value(self.probe.net, value), axes[value] or 0) for value in values]
        self.sample_bytes = 4 * sum(prod(shapes[value]) for value in values) // shapes[find_main_input(net)][0]

    def compute_grams(self, batch: Array) -> Array:
        """Return the flattened, U-centered Gram matrix of each layer for the inputs `batch`."""
        probe, runtime, features = self.probe, self.probe.runtime, [[] for _ in self.values]  # type: ignore[var-annotated]
        for start in range(0, len(batch), probe.batch_size):
            probe.run(chunk := batch[start : start + probe.batch_size])
            row_count = runtime.view.data[probe.source].shape[0]
            for chunks, (value, axis) in zip(features, self.values):
                rows = np.moveaxis(runtime.get_data(value), axis, 0)
                chunks.append(np.array(rows, order="C").reshape(row_count, -1)[: len(chunk)])
        return np.array([_center_gram(_compute_gram(np.concatenate(chunks))).ravel() for chunks in features])


def _select_default_values(net: Net) -> list[Value]:
    shapes = infer_current_shapes(net)
    nodes = [
        node
        for node in net.graph.nodes
        if node.bottoms and node.tops and node.tops[0].is_differentiable and shapes.get(node.tops[0])
        if not node.layer.rearranges_values
    ]
    products = [
        node
        for node in nodes
        if node.layer.count_multiply_adds([shapes[x] for x in node.bottoms], [shapes[y] for y in node.tops])
    ]
    return [node.tops[0] for node in (products if len(nodes) > _MAX_DEFAULT_LAYERS and products else nodes)]


def _compute_gram(features: Array) -> Array:
    """Return the Gram matrix of the centered rows. Centering first keeps a large mean from absorbing the variation."""
    gram = np.zeros((len(features), len(features)))
    for start in range(0, features.shape[1], _GRAM_BLOCK_COLUMNS):
        block = features[:, start : start + _GRAM_BLOCK_COLUMNS].astype(float)
        block -= block.mean(0)
        gram += block @ block.T
    return gram


def _center_gram(gram: Array) -> Array:
    """Return the matrix whose inner product with another such is n · (n − 3) times their unbiased HSIC."""
    count = len(gram)
    np.fill_diagonal(gram, 0)
    means = gram.sum(0) / (count - 2)
    means -= means.sum() / (2 * (count - 1))
    gram -= means[:, None] + means
    np.fill_diagonal(gram, 0)
    return gram


def _iterate_batches(
    images: Any, readers: Sequence[_FeatureReader], batch_size: int, unreadable: dict[str, str]
) -> Iterator[list[Array]]:
    """Yield each minibatch as the inputs of each reader, and add the files that were skipped to `unreadable`."""
    is_list = isinstance(images, list | tuple)
    if hasattr(images, "shape") or (is_list and images and hasattr(images[0], "shape")):
        array = np.asarray([unwrap_tensor(item) for item in images] if is_list else unwrap_tensor(images))
        arrays = [_fit_inputs(array, reader) for reader in readers]
        yield from ([inputs[rows] for inputs in arrays] for rows in _split_rows(len(array), batch_size))
        return
    paths = list(map(os.fspath, ImageDataset(images).paths))
    if not is_list:  # A directory or a CSV is usually sorted by class, which would bias each minibatch.
        np.random.default_rng(0).shuffle(paths)
    for rows in _split_rows(len(paths), batch_size):
        loaded = [
            load_images(paths[rows], require_preprocessing(reader.net), reader.probe.x.shape, reader.probe.x.dtype)
            for reader in readers
        ]
        errors = loaded[0][1] | loaded[1][1]
        unreadable.update((paths[rows][index], str(error)) for index, error in errors.items())
        yield [np.delete(batch, list(errors), 0) for batch, _ in loaded]


def _fit_inputs(array: Array, reader: _FeatureReader) -> Array:
    shape = reader.probe.x.shape
    if array.ndim == 4 and array.shape[1:] != shape and np.moveaxis(array, -1, 1).shape[1:] == shape:
        array = np.moveaxis(array, -1, 1)
    if array.shape[1:] != shape or array.dtype.kind not in "biuf":
        raise CaffeLabError(
            f"images must be numbers of the shape N×{format_shape(shape)}, like the net's input, but is "
            f"{format_shape(array.shape)} of {array.dtype}. Resize them, or pass their paths."
        )
    return array


def _split_rows(count: int, batch_size: int) -> list[slice]:
    """Return consecutive minibatches. The last one includes a remainder that is too small to be one."""
    starts = list(range(0, max(count - MIN_BATCH_SIZE + 1, 0), batch_size))
    return list(map(slice, starts, [*starts[1:], count]))
