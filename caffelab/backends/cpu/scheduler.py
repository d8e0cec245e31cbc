"""The compiled task scheduler. Each thread runs its own range of an instruction's tasks, and then steals from the rest.

Tasks are in the order of pixels, so a thread keeps to one part of the image from layer to layer, and mostly reads what
it has written itself. That matters where cores share no cache.

A program's table is an int64 array: its instructions, each followed by its kernel's arguments, then a sentinel
instruction with no kernel, and then the counters.
"""

import ctypes
import sys
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba import types

from ...arrays import Array
from .compiler_pipeline import KERNEL_OPTIONS
from .jit import inline, jit_with_cache, make_indirect_call
from .records import get_numba_type
from .simd import IS_X86, emit_call, llvm_intrinsic


class Instruction(NamedTuple):
    kernel: int  # the address of its machine code
    byte_count: int  # of the instruction and its arguments
    first_task: int
    stop_task: int
    dependency_count: int  # Its tasks may start when this many tasks of the program have completed.


_INSTRUCTION = get_numba_type(Instruction)
INSTRUCTION_BYTES = _INSTRUCTION.size
_PADDED_BYTES = 128  # Shared variables are this far apart, to prevent false sharing.
_MAX_RANGE_COUNT = 8  # Further threads share ranges, since each thread visits every range.
# Byte offsets from the sentinel: the number of ranges, the number of completed tasks, and each range's unclaimed tasks.
_RANGE_COUNT, _COMPLETED_TASKS, _RANGES = INSTRUCTION_BYTES, 2 * _PADDED_BYTES, 3 * _PADDED_BYTES
TRAILER_BYTES = _RANGES + (_MAX_RANGE_COUNT + 1) * _PADDED_BYTES
_POSITION_BITS = 32
# Byte offsets in the state that the threads of a pool share: the lock on publishing a table, the published table and
# its sentinel, the workers inside that table, the workers that poll, and the number of Python jobs submitted so far.
_LOCK, _TABLE, _SENTINEL, _ACTIVE_WORKERS, _POLLING_WORKERS, _JOB_COUNT, _STATE_BYTES = range(
    0, 7 * _PADDED_BYTES, _PADDED_BYTES
)
_SPINS_PER_YIELD = 64
_SPIN_LIMIT = 1500 * _SPINS_PER_YIELD  # before a worker sleeps: a few milliseconds

if sys.platform == "win32":
    _yield_function = ctypes.windll.kernel32.SwitchToThread
else:
    _yield_function = ctypes.CDLL(None).sched_yield
YIELD_ADDRESS = ctypes.cast(_yield_function, ctypes.c_void_p).value  # an argument, since cached code cannot embed it


class SchedulerState:
    """The memory through which a caller publishes a table to the worker threads."""

    def __init__(self) -> None:
        self._words = np.zeros(_STATE_BYTES // 8, np.int64)
        self.address: int = self._words.ctypes.data

    def count_polling_workers(self) -> int:
        return self._words.item(_POLLING_WORKERS // 8)

    def stop_polling(self) -> None:
        """Make the workers that poll for a table return to Python."""
        self._words[_JOB_COUNT // 8] += 1


@llvm_intrinsic(_INSTRUCTION, types.int64)
def _get_instruction(builder: Any, address: Any) -> Any:
    return builder.inttoptr(address, ir.ArrayType(ir.IntType(8), INSTRUCTION_BYTES).as_pointer())


@llvm_intrinsic(types.int64, types.int64, types.int64)
def _atomic_add(builder: Any, address: Any, amount: Any) -> Any:
    return builder.atomic_rmw("add", builder.inttoptr(address, address.type.as_pointer()), amount, "seq_cst")


@llvm_intrinsic(types.int64, types.int64, types.int64)
def _atomic_exchange(builder: Any, address: Any, value: Any) -> Any:
    return builder.atomic_rmw("xchg", builder.inttoptr(address, address.type.as_pointer()), value, "seq_cst")


@llvm_intrinsic(types.boolean, *[types.int64] * 3)
def _compare_and_swap(builder: Any, address: Any, expected: Any, value: Any) -> Any:
    result = builder.cmpxchg(builder.inttoptr(address, address.type.as_pointer()), expected, value, "seq_cst")
    return builder.extract_value(result, 1)


@llvm_intrinsic(types.int64, types.int64)
def _atomic_load(builder: Any, address: Any) -> Any:
    return builder.load_atomic(builder.inttoptr(address, address.type.as_pointer()), "seq_cst", 8)


@llvm_intrinsic(types.void, types.int64)
def _call_c_function(builder: Any, address: Any) -> None:
    builder.call(builder.inttoptr(address, ir.FunctionType(ir.VoidType(), []).as_pointer()), [])


def _run_kernel(arguments: int, task: int, scratch: int) -> None:
    """The signature of a kernel, with the address of its record."""


_call_kernel = make_indirect_call(_run_kernel)


@llvm_intrinsic(types.void, types.int64)
def _pause(builder: Any, _: Any) -> None:
    if IS_X86:
        emit_call(builder, "llvm.x86.sse2.pause", ir.VoidType())


@inline
def _spin(spin_count: int, yield_address: int) -> int:
    """Pause, periodically yield the core to another thread, and return `spin_count` + 1."""
    _pause(0)
    if spin_count % _SPINS_PER_YIELD == _SPINS_PER_YIELD - 1:
        _call_c_function(yield_address)
    return spin_count + 1


@inline
def _claim_position(counter: int, start: int, stop: int, from_end: bool) -> int:
    """Return the first or the last unclaimed position in [start, stop), or 0 if there is none.

    `counter` holds the start and the stop of the unclaimed positions. Lower ones are left from an earlier instruction.
    """
    while start < stop:
        word = _atomic_load(counter)
        first, last = word >> _POSITION_BITS, word & (1 << _POSITION_BITS) - 1
        if first < start:
            first, last = start, stop
        if first >= min(last, stop):
            break
        if _compare_and_swap(counter, word, first + (not from_end) << _POSITION_BITS | last - from_end):
            return last - 1 if from_end else first
    return 0


@inline
def _run_tasks(address: int, sentinel: int, thread_index: int, scratch: int, yield_address: int) -> None:
    """Claim and run tasks of the table at `address`, and return when all its tasks have completed."""
    range_count, base = _atomic_load(sentinel + _RANGE_COUNT), 0
    while True:
        instruction, spin_count, completed_count = _get_instruction(address), 0, 0
        while _atomic_load(sentinel + _COMPLETED_TASKS) < instruction.dependency_count:
            spin_count = _spin(spin_count, yield_address)
        if not instruction.kernel:
            return
        task_count, base = instruction.stop_task - instruction.first_task, base + 1  # A task's position is from `base`.
        for distance in range(range_count):
            index = (thread_index + distance) % range_count
            start, stop = -(-task_count * index // range_count), -(-task_count * (index + 1) // range_count)
            counter = sentinel + _RANGES + index * _PADDED_BYTES
            while True:
                position = _claim_position(counter, base + start, base + stop, distance > 0)
                if not position:
                    break
                _call_kernel(instruction.kernel, address + INSTRUCTION_BYTES, position - base, scratch)
                completed_count += 1
        if completed_count:
            _atomic_add(sentinel + _COMPLETED_TASKS, completed_count)
        address, base = address + instruction.byte_count, base + task_count


@jit_with_cache(numba.jit, nogil=True, **KERNEL_OPTIONS)
def run_scheduler(
    template: Array,
    positions: Array,
    addresses: Array,
    table: Array,
    state: int,
    thread_index: int,
    thread_count: int,
    scratch: int,
    yield_address: int,
) -> None:
    """Run a copy of `template` in `table`, and publish it if `state` is the address of an unlocked `SchedulerState`.

    In that copy, each offset at `positions` is increased by the entry of `addresses` that the word before it names.

    With an empty `template`, run as a worker: poll `state` for tables, until the spin limit or a Python job. Both are
    one function so that the caller compiles all of it, and no worker holds Numba's lock during a fork.
    """
    start, spin_count = np.int64(table.ctypes.data), np.int64(0)
    if len(template):
        for index in range(len(template)):
            table[index] = template[index]
        for index in range(len(positions)):
            table[positions[index]] += addresses[table[positions[index] - 1]]
        sentinel = start + 8 * len(template) - TRAILER_BYTES
        is_published = state != 0 and _atomic_exchange(state + _LOCK, 1) == 0
        _atomic_exchange(sentinel + _RANGE_COUNT, min(thread_count, _MAX_RANGE_COUNT) if is_published else 1)
        if is_published:
            _atomic_exchange(state + _SENTINEL, sentinel)
            _atomic_exchange(state + _TABLE, start)
        _run_tasks(start, sentinel, thread_index, scratch, yield_address)
        if is_published:  # The table may be reused once this returns, so every worker must have left it.
            _atomic_exchange(state + _TABLE, 0)
            while _atomic_load(state + _ACTIVE_WORKERS):
                spin_count = _spin(spin_count, yield_address)
            _atomic_exchange(state + _LOCK, 0)
        return
    job_count = _atomic_load(state + _JOB_COUNT)
    _atomic_add(state + _POLLING_WORKERS, 1)
    while spin_count < _SPIN_LIMIT and _atomic_load(state + _JOB_COUNT) == job_count:
        if _atomic_load(state + _TABLE):
            _atomic_add(state + _ACTIVE_WORKERS, 1)
            start = _atomic_load(state + _TABLE)
            if start:
                _run_tasks(start, _atomic_load(state + _SENTINEL), thread_index, scratch, yield_address)
            _atomic_add(state + _ACTIVE_WORKERS, -1)
            spin_count = np.int64(0)
        spin_count = _spin(spin_count, yield_address)
    _atomic_add(state + _POLLING_WORKERS, -1)
