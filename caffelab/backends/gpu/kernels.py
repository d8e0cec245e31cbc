"""The kernels in cuda/, and the macros and declarations that complete their source."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .. import operands
from . import arguments
from .arguments import C_TYPES, declare_struct
from .tiling import STAGE_DEPTH, Tile

THREADS, GEMM_THREADS = 256, 128
FOREACH_BLOCK_SIZE = 8 * THREADS  # elements
# The operations of pixels.cu. The last four compute the gradient of a window operation's input.
PIXEL_OPERATIONS = (
    *("COPY", "FILL_ZEROS", "ADD_SPLITS", "FLATTEN", "UNFLATTEN", "POOL_MAX", "POOL_MEAN", "POOL_WEIGHTED"),
    *("GATHER_MAX", "GATHER_MEAN", "GATHER_WEIGHTED", "GATHER_COLUMNS"),
)
_CONSTANTS = {
    "STAGE_DEPTH": STAGE_DEPTH,
    "THREADS": THREADS,
    "GEMM_THREADS": GEMM_THREADS,
    "FOREACH_BLOCK_SIZE": FOREACH_BLOCK_SIZE,
    **{name: index for index, name in enumerate(PIXEL_OPERATIONS)},
    **{name: value for name, value in vars(operands).items() if name.isupper() and isinstance(value, int)},
}
# For the files whose kernels are compiled together.
_STRUCTS = {
    "reductions": {f"{name.title().replace('_', '')}Arguments": r for name, r in arguments.REDUCTIONS.items()},
    "columns": {"Geometry": arguments.GEOMETRY},
}


class Kernel(NamedTuple):
    name: str
    file: str
    macros: tuple[tuple[str, object], ...] = ()
    record: np.dtype | None = None  # of its arguments, if it runs in a `LaunchList`
    thread_count: int = THREADS

    def get_source(self) -> str:
        structs = _STRUCTS.get(self.file, {} if self.record is None else {"Arguments": self.record})
        structs = {"BufferOffset": arguments.BUFFER_OFFSET, "Divisor": arguments.DIVISOR, **structs}
        macros = (f"#define {name} {value}\n" for name, value in (*_CONSTANTS.items(), *self.macros))
        declarations = map(declare_struct, structs, structs.values())
        return "".join([*macros, *declarations, _read_source("common"), _read_source(self.file)])

    def with_tf32(self) -> "Kernel":
        return self._replace(macros=tuple((name, 1 if name == "TF32" else value) for name, value in self.macros))


def get_reduction_kernel(name: str) -> Kernel:
    return Kernel(name, "reductions", (), arguments.REDUCTIONS[name])


def get_gemm_kernel(name: str, tile: Tile, is_vectorized: bool) -> Kernel:
    """`name` is "convolve" or "weight_gradient". With `is_vectorized`, src is loaded four channels at a time."""
    macros = dict(zip(("TILE_ROWS", "TILE_COLUMNS", "THREAD_ROWS", "THREAD_COLUMNS"), tile))
    macros |= {"IS_WEIGHT_GRADIENT": int(name == "weight_gradient"), "IS_VECTORIZED": int(is_vectorized), "TF32": 0}
    record = arguments.WEIGHT_GRADIENT if name == "weight_gradient" else arguments.CONVOLVE
    return Kernel(name, "gemm", tuple(macros.items()), record, GEMM_THREADS)


def get_pixel_kernel(operation: str, is_backward: bool) -> Kernel:
    """With `is_backward`, the result is a gradient that is backpropagated through the fused operation."""
    name = operation.lower()
    macros = (("KERNEL_NAME", name), ("OPERATION", operation), ("IS_BACKWARD", int(is_backward)))
    return Kernel(name, "pixels", macros, arguments.PIXELS)


def get_column_kernel(name: str, dtype: np.dtype) -> Kernel:
    return Kernel(f"{name}_{C_TYPES[dtype]}", "columns")


def get_foreach_kernel(statements: str, dtype: np.dtype, *counts: int) -> Kernel:
    """`counts` are those of the inputs, the scalars, the stored outputs and the summed outputs."""
    names = ("INPUT_COUNT", "SCALAR_COUNT", "STORED_COUNT", "SUMMED_COUNT")
    return Kernel("foreach", "foreach", (("Real", C_TYPES[dtype]), ("STATEMENTS", statements), *zip(names, counts)))


@cache
def _read_source(name: str) -> str:
    return f'#line 1 "{name}.cu"\n' + (Path(__file__).parent / "cuda" / f"{name}.cu").read_text("utf-8")
