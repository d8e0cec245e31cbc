"""Compiling a program's functions together, some of them in a child process with their callees unlinked."""

import gc
import operator
import os
import subprocess
import sys

import pytest
from numba import TypingError

from caffelab.backends.cpu import jit
from caffelab.backends.cpu.parallel_compilation import compile_kernels
from tests.support.paths import REPOSITORY_ROOT

SCRIPT = """
import numpy as np
from numba.core.dispatcher import _FunctionCompiler
from caffelab.backends.cpu import parallel_compilation
from caffelab.backends.cpu.program import CpuProgram
from caffelab.backends.host_memory import get_address
from caffelab.backends.memory import BufferOffset

def run_child(index, symbols, start_child=parallel_compilation._start_child):
    assert (child := start_child(index, symbols)).wait() == 0
    _FunctionCompiler.compile = None  # Even the scheduler must come from the child.
    return child

parallel_compilation._start_child, parallel_compilation._FUNCTIONS_PER_PROCESS = run_child, 1
parallel_compilation.THREAD_COUNT = 2
program, rows, total = CpuProgram(), np.full((5000, 3), 2, np.float32), np.zeros(3, np.float32)
program.add_rows(BufferOffset(0), 5000, 3, 3, BufferOffset(1))  # Such a long sum calls a function that spills it.
program.run(np.array([get_address(rows), get_address(total), 0]))
print(_FunctionCompiler.compile, total.tolist())
"""


def test_the_parent_runs_what_a_child_has_compiled(tmp_path):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    output = subprocess.check_output([sys.executable, "-c", SCRIPT], cwd=REPOSITORY_ROOT, env=environment, text=True)
    assert output.strip() == "None [10000.0, 10000.0, 10000.0]"


def test_a_function_that_a_record_names_is_compiled_with_the_kernels():
    def do_nothing(count: int) -> None:
        pass

    address = jit.FunctionAddress(do_nothing)
    assert jit.list_unloaded_functions([do_nothing]) == [do_nothing]
    compile_kernels([])
    assert not jit.list_unloaded_functions([do_nothing])
    assert operator.index(address) == jit.compile_function(do_nothing) != 0


def test_a_failed_compilation_affects_neither_the_garbage_collector_nor_the_next_compilation():
    def index_an_integer(count: int) -> None:
        return count[0]

    jit.FunctionAddress(index_an_integer)
    with pytest.raises(TypingError):
        compile_kernels([])
    assert gc.isenabled()
    compile_kernels([])
