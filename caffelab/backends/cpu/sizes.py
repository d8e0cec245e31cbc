"""The block sizes of the kernels, and the layout of each thread's scratch buffer. All sizes count floats."""

from .simd import LANES, REGISTER_COUNT

# The microkernel's tile leaves two registers for the vectors that it loads and two for broadcasts.
PANEL_WIDTH = 2 * LANES
TILE_ROWS = 12 if REGISTER_COUNT == 32 else 6
CAN_READ_IN_PLACE = TILE_ROWS == 6  # Rows with a run-time pitch need a general register each.

# Scratch holds a block of the im2col matrix, then a block of results. The pitches avoid powers of two, which would
# map every row to the same cache set.
BLOCK_DEPTH = 128
BLOCK_ROWS = 108
BLOCK_COLUMNS = 256
IM2COL_PITCH = BLOCK_DEPTH + 16
RESULT_PITCH = BLOCK_COLUMNS + 16
RESULT_OFFSET = BLOCK_ROWS * IM2COL_PITCH
OPERAND_OFFSET = RESULT_OFFSET + (BLOCK_ROWS + TILE_ROWS) * RESULT_PITCH  # for a kernel that stages a second operand

GROUP_BLOCK_CHANNELS = 64  # of one task of a convolution in narrow groups
MAX_RUN_LENGTH = 8  # adjacent pixels whose sums are in registers: enough to hide the latency of a multiply-add

MAX_GRADIENT_FILTERS = 512  # of one task of a weight gradient by im2col
# A task of a Winograd or a depthwise weight gradient computes this many columns.
GRADIENT_COLUMNS = 64
GRADIENT_PITCH = GRADIENT_COLUMNS + 16

# The Winograd kernels need the most scratch: for each component of a tile, its inputs and two panels of products.
WINOGRAD_COMPONENTS = 16
MAX_WINOGRAD_TILES = 60  # in one task
WORKSPACE_SIZE = (
    WINOGRAD_COMPONENTS * (MAX_WINOGRAD_TILES + 1) * (IM2COL_PITCH + 64) + 4 * MAX_WINOGRAD_TILES * RESULT_PITCH
)
# The end of the workspace has the sparse microkernel's partial sums and masks, for up to BLOCK_COLUMNS rows.
MAX_SPARSE_PANELS = 5
SPARSE_SUM_OFFSET = WORKSPACE_SIZE - BLOCK_COLUMNS * MAX_SPARSE_PANELS * PANEL_WIDTH
SPARSE_MASK_OFFSET = SPARSE_SUM_OFFSET - 4 * BLOCK_COLUMNS
# The float64 totals of long sums follow that workspace. No kernel's accumulators take more than half its size.
SPILL_OFFSET = WORKSPACE_SIZE
SCRATCH_SIZE = 2 * WORKSPACE_SIZE

ROW_GROUP_SIZE = 16  # A vector of channels is processed for this many rows, so that its coefficients stay in registers.
MAX_STREAMING_COLUMNS = 1536  # A group of such rows fits between RESULT_OFFSET and OPERAND_OFFSET.
