"""ImageData: batches from a list of image files and their labels."""

import os
from collections.abc import Callable

import numpy as np

from ...arrays import Array
from ...backends.cpu.thread_pool import THREAD_COUNT
from ...errors import prefix_errors
from ...formats.files import read_file
from ...formats.images.conversion import decode_like_opencv
from ...formats.images.raster import ValueRange
from ...formats.images.resizing import resize_bilinear
from ...formats.list_files import ImageListEntry, read_image_list
from ...formats.schema import Unsigned
from ..base import require
from ..registry import register_layer
from .reader import BatchLoader, Reader
from .stream import Seed, get_sample_indices

MAX_BYTES = 1 << 30  # of one image file


def create_image_reader(root_folder: str, is_color: bool, value_range: ValueRange | None) -> Callable[[str], Array]:
    """Return a function that decodes a listed path. Relative paths start at the current working directory."""
    working_directory = os.getcwd()

    def read_image(path: str) -> Array:
        # Caffe joins the two as text, so `root_folder` may be the start of a name, or lack its slash.
        is_directory = bool(root_folder) and os.path.isdir(os.path.join(working_directory, root_folder))
        full_path = root_folder + "/" * is_directory + path
        content = read_file(os.path.normpath(os.path.join(working_directory, full_path)), MAX_BYTES)
        with prefix_errors(path):
            return decode_like_opencv(content, is_color, value_range)

    return read_image


class ImageLoader(BatchLoader):
    thread_count = min(THREAD_COUNT, 4)

    def __init__(self, layer: Reader) -> None:
        super().__init__(layer)
        require(bool(self.param.new_height) == bool(self.param.new_width), "give both `new_height` and `new_width`.")
        self._entries = read_image_list(self.param.source)
        self._read_image = create_image_reader(self.param.root_folder, self.param.is_color, self.transform.value_range)
        first = self._entries[0]
        shape = self._load_pixels(first, resize=False).shape
        shape = (shape[0], self.param.new_height or shape[1], self.param.new_width or shape[2])
        with prefix_errors(f"{self._describe_line(first)}: {first.path}"):
            self.shapes = [self.transform.get_output_shape(shape), ()]

    def read_batch(self, batch_index: int, seed: Seed) -> list[Array]:
        first = self.get_first_position(batch_index, seed)
        rows = get_sample_indices(first, self.batch_size, len(self._entries), seed if self.param.shuffle else None)
        entries = [self._entries[row] for row in rows]
        samples = list(map(self._load_pixels, entries))
        batch = self.transform(
            samples, lambda index: f"{self._describe_line(entries[index])}: {entries[index].path}", batch_index, seed
        )
        return [batch, np.array([entry.label for entry in entries], self.dtype)]

    def _load_pixels(self, entry: ImageListEntry, resize: bool = True) -> Array:
        with prefix_errors(self._describe_line(entry)):
            pixels = self._read_image(entry.path)
        height, width = self.param.new_height, self.param.new_width
        return resize_bilinear(pixels, height, width) if height and resize else pixels

    def _describe_line(self, entry: ImageListEntry) -> str:
        return f"{self.param.source}, line {entry.line}"


@register_layer("ImageData")
class ImageData(Reader):
    """Pixels from 0 to 255, with the channels in the order blue, green, red; and labels."""

    param_field = "image_data_param"
    top_count = (1, 2)
    loader_class = ImageLoader

    class ImageDataParameter:  # NVCaffe's additions, which change no result
        threads: Unsigned = 0
        cache: bool = False
        precache: bool = False
