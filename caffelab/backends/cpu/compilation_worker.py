"""The child process of `parallel_compilation`. Its arguments are its index and the symbols of functions to compile."""

import gc
import sys

import numpy as np

from .jit import fill_cache
from .layout_conversion import copy_into
from .packing import pack_winograd


def compile_data_movement() -> None:
    """Compile the scheduler, and the kernels that pack weights and load images, which are in no plan's program."""
    pack_winograd(1, np.zeros((64, 64, 3, 3), np.float32))
    for channel_count in (3, 64):
        image = np.zeros((channel_count, 64, 64), np.float32).transpose(1, 2, 0)
        copy_into(np.empty(image.shape, np.float32), image)


if __name__ == "__main__":
    gc.disable()  # The process is short-lived.
    if sys.argv[1] == "0":
        compile_data_movement()
    fill_cache(sys.argv[2:])
