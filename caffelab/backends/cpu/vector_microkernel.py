"""The GEMM microkernel for a left operand of one row, as in a classifier at batch 1.

Each weight is used once, so memory sets the rate. Reading several panels side by side keeps more requests in flight.
The terms are added in the dense microkernel's order, so both give the same bits.
"""

from .jit import noinline
from .row_batches import BATCH_ROWS, fma_batch, load_batch, splat_batch, store_batch
from .simd import LANES, load_scalar
from .sizes import PANEL_WIDTH

VECTOR_PRODUCT_WIDTH = BATCH_ROWS * PANEL_WIDTH


@noinline
def multiply_vector(depth: int, a: int, b: int, panel_step: int, c: int, addend: int) -> None:
    """c = a · B + addend, for VECTOR_PRODUCT_WIDTH columns. The addend may be null."""
    low = high = splat_batch(0)
    for index in range(depth):
        factor, row = splat_batch(load_scalar(a + index)), b + index * PANEL_WIDTH
        low = fma_batch(factor, load_batch(row, panel_step, BATCH_ROWS, LANES), low)
        high = fma_batch(factor, load_batch(row + LANES, panel_step, BATCH_ROWS, LANES), high)
    if addend:
        low = low + load_batch(addend, PANEL_WIDTH, BATCH_ROWS, LANES)
        high = high + load_batch(addend + LANES, PANEL_WIDTH, BATCH_ROWS, LANES)
    store_batch(c, PANEL_WIDTH, BATCH_ROWS, LANES, low)
    store_batch(c + LANES, PANEL_WIDTH, BATCH_ROWS, LANES, high)
