"""WindowData: R-CNN's batches of regions, cropped from images and warped to a square."""

from functools import cache
from math import copysign, floor

import numpy as np

from ...arrays import Array, format_shape, validate_shape
from ...backends.cpu.thread_pool import THREAD_COUNT
from ...errors import prefix_errors
from ...formats.images.resizing import resize_bilinear
from ...formats.list_files import WindowListEntry, read_window_list
from ..base import require
from ..registry import register_layer
from .images import create_image_reader
from .reader import BatchLoader, Reader
from .stream import RandomPurpose, Seed, create_generator


class WindowLoader(BatchLoader):
    thread_count = min(THREAD_COUNT, 4)

    def __init__(self, layer: Reader) -> None:
        super().__init__(layer)
        param, self._side = self.param, self.transform.param.crop_size
        require(self._side, "it needs a `crop_size` in `transform_param`: the side that windows are warped to.")
        require(2 * param.context_pad < self._side, "`context_pad` must be less than half of `crop_size`.")
        require(param.crop_mode in ("warp", "square"), f'`crop_mode` is "warp" or "square", not {param.crop_mode!r}.')
        require(0 <= param.fg_fraction <= 1, "`fg_fraction` must lie between 0 and 1.")
        entries = read_window_list(param.source)
        objects = [window for window in entries if np.float32(window.overlap) >= param.fg_threshold]
        limit = min(param.fg_threshold, param.bg_threshold)
        background = [window._replace(label=0) for window in entries if np.float32(window.overlap) < limit]
        for window in objects:
            require(
                window.label > 0, f"{self._describe_line(window)}: an object's label must be above 0, the background's."
            )
        count = int(np.float32(self.batch_size) * np.float32(param.fg_fraction))
        self._window_groups = [(background, self.batch_size - count), (objects, count)]
        for (windows, required_count), rule in zip(
            self._window_groups, ("below `bg_threshold`", "of at least `fg_threshold`")
        ):
            require(windows or not required_count, f"{param.source} has no window with an overlap {rule}. Change that.")
        channels = entries[-1].channels
        require(channels in (1, 3), f"{param.source} gives its images {channels} channels. Use 1 or 3.")
        read_image = create_image_reader(param.root_folder, channels == 3, self.transform.value_range)
        self._read_image = cache(read_image) if param.cache_images else read_image
        validate_shape((channels, self._side, self._side), "a crop")
        self._mean = self._crop_mean(channels)
        self.shapes = [(channels, self._side, self._side), ()]

    def read_batch(self, batch_index: int, seed: Seed) -> list[Array]:
        random, settings = create_generator(seed, RandomPurpose.CROPS, batch_index), self.transform.param
        selected = [
            windows[random.integers(len(windows))] for windows, count in self._window_groups for _ in range(count)
        ]
        batch = np.zeros((self.batch_size, *self.shapes[0]), self.dtype)
        for window, out, draw in zip(selected, batch, random.random(self.batch_size)):
            with prefix_errors(self._describe_line(window)):
                self._warp_window(window, out, mirrored=settings.mirror and draw < 0.5)
        batch *= self.param.scale * settings.scale
        return [batch, np.array([window.label for window in selected], self.dtype)]

    def _warp_window(self, window: WindowListEntry, out: Array, mirrored: bool) -> None:
        """Write the warped `window` to `out`. Context outside the image stays zero."""
        pixels, side = self._read_image(window.path), self._side
        x1, y1, x2, y2 = window.box
        has_context = self.param.context_pad > 0 or self.param.crop_mode == "square"
        require(
            x1 <= x2
            and y1 <= y2
            and (has_context or (min(x1, y1) >= 0 and y2 < pixels.shape[1] and x2 < pixels.shape[2])),
            f"the window {window.box} does not lie in {window.path}, which is {format_shape(pixels.shape[1:])}.",
        )
        if has_context:
            half_sizes = [(x2 - x1 + 1) / 2, (y2 - y1 + 1) / 2]
            centers, context_scale = (
                (x1 + half_sizes[0], y1 + half_sizes[1]),
                side / (side - 2 * self.param.context_pad),
            )
            half_sizes = [max(half_sizes)] * 2 if self.param.crop_mode == "square" else half_sizes
            x1, y1, x2, y2 = (
                _round_half_away(c + sign * half * context_scale)
                for sign in (-1, 1)
                for c, half in zip(centers, half_sizes)
            )
        rows, target_rows = _clip_window(y1, y2, pixels.shape[1], side, False)
        columns, target_columns = _clip_window(x1, x2, pixels.shape[2], side, mirrored)
        part, target = pixels[:, rows, columns], out[:, target_rows, target_columns]
        require(part.size, f"the window {window.box} lies outside {window.path}.")
        warped = resize_bilinear(part, *target.shape[1:])
        target[...] = (warped[..., ::-1] if mirrored else warped) - self._mean[:, target_rows, target_columns]

    def _crop_mean(self, channels: int) -> Array:
        mean, side = self.transform.mean, self._side
        self.transform.check_channels(channels)
        if self.transform.param.mean_file:
            require(min(mean.shape[1:]) >= side, f"its mean is {format_shape(mean.shape)}, and so smaller than a crop.")
            top, left = ((size - side) // 2 for size in mean.shape[1:])
            mean = mean[:, top : top + side, left : left + side]
        return np.broadcast_to(mean, (channels, side, side))

    def _describe_line(self, window: WindowListEntry) -> str:
        return f"{self.param.source}, line {window.line}"


def _round_half_away(value: float) -> int:
    """Round half away from zero, as in C."""
    return int(copysign(floor(abs(value) + 0.5), value))


def _clip_window(first: int, last: int, size: int, side: int, mirrored: bool) -> tuple[slice, slice]:
    """Return, for one axis, the slice of the image that a window covers, and its slice of the output."""
    before, after, scale = max(-first, 0), max(last - size + 1, 0), side / (last - first + 1)
    start = _round_half_away((after if mirrored else before) * scale)
    count = max(last - first + 1 - before - after, 0)
    return slice(first + before, first + before + count), slice(start, start + _round_half_away(count * scale))


@register_layer("WindowData")
class WindowData(Reader):
    """Windows drawn at random: background first, with the label 0, and then `fg_fraction` of objects."""

    param_field = "window_data_param"
    top_count = (2, 2)
    loader_class = WindowLoader
