"""Compiling many kernels at once. Numba compiles on one thread, so child processes fill the disk cache beside it.

This process takes the functions from the first, and the children from the last. It never waits for a child: whatever
is not in the cache at its turn, it compiles itself.
"""

import gc
import os
import subprocess
import sys
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from ...errors import CaffeLabError
from ...machine import check_memory
from . import jit
from .thread_pool import THREAD_COUNT

_FUNCTIONS_PER_PROCESS = 5  # Starting a child takes as long as compiling three functions.
_MAX_CHILD_COUNT = 3
_BYTES_PER_PROCESS = 300 << 20


def compile_kernels(kernels: Iterable[Callable[..., Any]]) -> None:
    """Call `compile_function` for each of `kernels`, and for the functions that records name."""
    functions = jit.list_unloaded_functions([*jit.pop_requested_functions(), *kernels])
    symbols = [jit.get_symbol(function) for function in reversed(functions) if jit.is_missing_from_cache(function)]
    child_count = min(len(symbols) // _FUNCTIONS_PER_PROCESS, THREAD_COUNT, _MAX_CHILD_COUNT + 1) - 1
    with ExitStack() as stack:
        if symbols and gc.isenabled():  # The compiler's many objects would trigger full collections, which free little.
            gc.disable()
            stack.callback(gc.enable)
        for index in range(child_count):
            with suppress(OSError, CaffeLabError):  # The limit on processes or on memory is reached.
                check_memory((index + 2) * _BYTES_PER_PROCESS, "Compiling")
                child = stack.enter_context(_start_child(index, symbols[index::child_count]))
                stack.callback(child.kill)
        for function in functions:
            jit.compile_function(function)


def _start_child(index: int, symbols: list[str]) -> subprocess.Popen[bytes]:
    """The child imports this copy of caffelab, since the cache is beside its source."""
    paths = [str(Path(__file__).parents[3]), *filter(None, [os.environ.get("PYTHONPATH")])]
    return subprocess.Popen(
        [sys.executable, "-P", "-m", f"{__package__}.compilation_worker", str(index), *symbols],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(paths)},
    )
