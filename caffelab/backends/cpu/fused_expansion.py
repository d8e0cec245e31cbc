"""Computing a convolution line by line, inside the tasks of the narrow-group convolution that reads it.

A mobile net's expanded maps are its largest blobs. In a pass that need not keep them, they never leave scratch.
"""

from typing import Any, NamedTuple

from ..memory import NULL_OFFSET
from . import convolution, narrow_groups
from .arguments import TaskGrid
from .convolution import multiply_block
from .jit import get_function_address
from .simd import LANES, load
from .sizes import BLOCK_DEPTH, BLOCK_ROWS, PANEL_WIDTH
from .vector_ops import add_to

MIN_FUSED_SIZE = 1 << 19  # floats. A smaller product stays in the cache anyway.
MIN_FUSED_WIDTH = 24  # pixels of a line, which share each load of the weights
MAX_RECOMPUTED_FRACTION = 0.15  # of the product's lines, which two tiles share


class FusedArguments(NamedTuple):
    """The arguments of `narrow_groups.convolve_groups`, which passes their address on to `compute_line`."""

    groups: narrow_groups.ConvolveArguments
    product: convolution.ConvolveArguments

    @property
    def grid(self) -> TaskGrid:
        return self.groups.grid


def compute_line(
    args: FusedArguments, pixels: tuple[int, int], channels: tuple[int, int], dst: tuple[int, int], scratch: int
) -> None:
    """Write the product's `pixels` and `channels`, each a (start, count), to the address and pitch `dst`."""
    product, bias = args.product, args.product.y.bias
    multiply_block(product, pixels[0], pixels[1], channels[0], channels[1], (dst[0], dst[1], 0), (0, 0, 0, 0), scratch)
    for i in range(0, channels[1] if bias else 0, LANES):
        term = load(bias + channels[0] + i, channels[1] - i)
        for row in range(pixels[1]):
            add_to(dst[0] + row * dst[1] + i, LANES, term)


def can_fuse(product: Any, groups: Any) -> bool:
    """Return whether these consecutive calls are a product and its only reader, and would be faster as one."""
    if not (isinstance(product, convolution.ConvolveArguments) and isinstance(groups, narrow_groups.ConvolveArguments)):
        return False
    x, y, grid, geometry = groups.x, product.y, product.grid, groups.x.geometry
    sample_count = groups.grid.row_count // (groups.tiling.vertical_count * groups.tiling.horizontal_count)
    read = (x.address, x.pitch, sample_count * geometry.height * geometry.width, x.channels)
    if read != (y.address, y.pitch, grid.row_count, grid.column_count) or y.accumulate:
        return False
    # With one block of depth, the bias is added in the same order as in the product's own kernel.
    depth = product.x.geometry.kernel_h * product.x.geometry.kernel_w * product.x.channels
    fits = depth <= BLOCK_DEPTH and groups.tiling.plane_size <= BLOCK_ROWS * LANES
    overlap = (geometry.kernel_h - 1) * geometry.dilation_h + 1 - geometry.stride_h
    is_cheap = overlap * (groups.tiling.vertical_count - 1) <= MAX_RECOMPUTED_FRACTION * geometry.height
    is_large = grid.row_count * grid.column_count >= MIN_FUSED_SIZE and geometry.width >= MIN_FUSED_WIDTH
    return fits and groups.grid.block_columns % PANEL_WIDTH == 0 and is_cheap and is_large


def fuse_calls(product: convolution.ConvolveArguments, groups: narrow_groups.ConvolveArguments) -> FusedArguments:
    """Return the arguments that stand for both calls, and that do not address the product's memory."""
    return FusedArguments(
        groups._replace(x=groups.x._replace(address=NULL_OFFSET), producer=get_function_address(compute_line)),
        product._replace(y=product.y._replace(address=NULL_OFFSET)),
    )
