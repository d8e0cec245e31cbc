"""im2col and col2im for the layers' reference code, over any number of axes."""

from math import ceil, prod

import numpy as np

from ...arrays import Array, Shape
from ..window import Window
from .arguments import GEOMETRY
from .context import GpuContext
from .kernels import THREADS, get_column_kernel


def unfold(gpu: GpuContext, x: Array, window: Window, size: Shape, fill: float) -> Array:
    """Return the column matrices of all the feature maps, flattened."""
    count = x.size // prod(size) * window.taps * prod(window.get_output_size(size))
    return _launch(gpu, "unfold", x, count, window, size, fill)


def fold(gpu: GpuContext, columns: Array, window: Window, size: Shape) -> Array:
    count = columns.size // (window.taps * prod(window.get_output_size(size))) * prod(size)
    return _launch(gpu, "fold", columns, count, window, size, 0)


def _launch(gpu: GpuContext, name: str, source: Array, count: int, window: Window, size: Shape, fill: float) -> Array:
    """Launch a thread for each of the `count` elements of the result."""
    output, dtype = window.get_output_size(size), np.result_type(source.dtype, np.float32)
    geometry = np.zeros(1, GEOMETRY)
    geometry[["count", "fill", "axes", "taps", "area", "positions"]] = (
        *(count, fill, len(size)),
        *(window.taps, prod(size), prod(output)),
    )
    for field, sizes in {"size": size, "output": output, **vars(window)}.items():
        if field in (GEOMETRY.names or ()):
            geometry[field][0, : len(size)] = sizes
    with gpu:
        result = gpu.xp.empty(count, dtype)
        if count:
            arguments = (gpu.xp.ascontiguousarray(source, dtype), result, geometry)
            gpu.compile_kernel(get_column_kernel(name, dtype))((ceil(count / THREADS),), (THREADS,), arguments)
        return result.astype(source.dtype, copy=False)
