"""Image files as training samples: decoding them on demand, and augmenting them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ..arrays import Array, Shape
from ..formats.image_loading import load_images
from ..formats.images.resizing import resize_bilinear
from ..formats.preprocessing import Preprocessing, is_channels_last_shape
from ..layer_types.data.stream import RandomPurpose, Seed, create_generator

_CACHE_BYTES = 128 << 20  # of each set's preprocessed images. The others are decoded again for each batch.
_CHUNK_SIZE = 32
_MIN_CROP_FRACTION = 0.7  # of each side


class ImageArray:
    """An array of the preprocessed images at `paths`, which can be indexed only by a list of rows.

    The constructor decodes every file once. `indices` are those of the readable paths, which become the rows.
    """

    def __init__(self, paths: Sequence[str], preprocessing: Preprocessing, shape: Shape, dtype: np.dtype) -> None:
        self._arguments, self.unreadable, self.indices = (preprocessing, shape, dtype), dict[str, str](), list[int]()
        self._cache = np.empty((min(len(paths), _CACHE_BYTES // np.empty(shape, dtype).nbytes), *shape), dtype)
        for start in range(0, len(paths), _CHUNK_SIZE):
            images, errors = load_images(paths[start : start + _CHUNK_SIZE], *self._arguments)
            self.unreadable |= {paths[start + index]: str(error) for index, error in errors.items()}
            for index in sorted(set(range(len(images))) - set(errors)):
                self._cache[len(self.indices) : len(self.indices) + 1] = images[index]
                self.indices.append(start + index)
        self._paths = [paths[index] for index in self.indices]
        self.shape, self.ndim = (len(self.indices), *shape), 1 + len(shape)

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, rows: Array) -> Array:
        is_cached = rows < len(self._cache)
        images, errors = load_images([self._paths[row] for row in rows[~is_cached]], *self._arguments)
        for error in errors.values():  # The file has changed since training began.
            raise error
        batch = np.empty((len(rows), *images.shape[1:]), images.dtype)
        batch[is_cached], batch[~is_cached] = self._cache[rows[is_cached]], images
        return batch


@dataclass(frozen=True)
class Augmentation:
    """Random flips and crops, with the call signature of a data layer's Transform."""

    flip: bool
    crop: bool

    def __call__(self, images: list[Array], describe: Callable[[int], str], batch_index: int, seed: Seed) -> Array:
        generator, batch = create_generator(seed, RandomPurpose.CROPS, batch_index), np.stack(images)
        for image in np.moveaxis(batch, -1, 1) if is_channels_last_shape(batch.shape) else batch:
            size = image.shape[1:]
            if self.crop:
                height, width = np.ceil(np.multiply(size, generator.uniform(_MIN_CROP_FRACTION, 1))).astype(int)
                top, left = generator.integers(np.subtract(size, (height, width)), endpoint=True)
                image[...] = resize_bilinear(image[:, top : top + height, left : left + width], *size)
            if self.flip and generator.random() < 0.5:
                image[...] = image[..., ::-1]
        return batch
