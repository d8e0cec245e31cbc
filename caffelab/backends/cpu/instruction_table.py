"""A list of kernel calls, and its encoding as the table that the scheduler runs."""

from collections.abc import Callable
from functools import cached_property
from math import isqrt
from typing import Any, NamedTuple

import numpy as np

from ...arrays import Array
from .jit import compile_function
from .parallel_compilation import compile_kernels
from .records import encode_record, get_address_mask
from .scheduler import INSTRUCTION_BYTES, TRAILER_BYTES, Instruction
from .thread_pool import run_table

# The cost of waking and synchronizing one more thread, in multiply-adds. The best count is √(work / this).
_THREAD_COST = 250_000


class Call(NamedTuple):
    """The arguments of one `InstructionTable.append`."""

    kernel: Callable[[Any, int, int], None]
    arguments: Any
    work: int
    concurrent: bool


class EncodedTable(NamedTuple):
    """The scheduler's table. Each word at `positions` is an offset, and the word before it is its buffer's index."""

    words: Array
    positions: Array
    stages: Array  # for each position, the number of tasks that its call waits for
    thread_count: int


class InstructionTable:
    """No call may be added after the first `run`."""

    def __init__(self) -> None:
        self.calls: list[Call] = []
        self.is_next_concurrent = False

    @property
    def last_arguments(self) -> Any:
        """Those of the last call, unless that is concurrent."""
        return self.calls[-1].arguments if self.calls and not self.calls[-1].concurrent else None

    def append(
        self, kernel: Callable[[Any, int, int], None], arguments: Any, work: int = 0, concurrent: bool = False
    ) -> None:
        """Add a call of `kernel(arguments, task, scratch)` for each task of `arguments.grid`.

        `work` is its cost in multiply-adds. It waits for all earlier calls or, if `concurrent`, for the same calls as
        the previous one.
        """
        self.calls.append(Call(kernel, arguments, work, concurrent or self.is_next_concurrent))
        self.is_next_concurrent = False

    def replace_last(self, kernel: Callable[[Any, int, int], None], arguments: Any, extra_work: int) -> None:
        """Put another call in place of the one with `last_arguments`."""
        self.append(kernel, arguments, self.calls.pop().work + extra_work)

    def compile_calls(self) -> None:
        compile_kernels(call.kernel for call in self.calls)

    def run(self, addresses: Array) -> None:
        """Run the calls. `addresses` has the address of each buffer, followed by a 0."""
        words, positions, _, thread_count = self._encoded
        if thread_count:
            run_table(words, positions, addresses, thread_count)

    def list_references(self, buffer: int) -> tuple[Array, Array]:
        """Return the offsets in `buffer` among the calls' arguments, and the stage of the call that has each."""
        words, positions, stages, _ = self._encoded
        is_selected = words[positions - 1] == buffer
        return words[positions[is_selected]], stages[is_selected]

    def relocate(self, buffer: int, offsets: Array) -> "InstructionTable":
        """Return a copy that can only be run, with `offsets` in place of those from `list_references`."""
        words, positions, other = self._encoded.words.copy(), self._encoded.positions, InstructionTable()
        words[positions[words[positions - 1] == buffer]] = offsets
        other._encoded = self._encoded._replace(words=words)
        return other

    @cached_property
    def _encoded(self) -> EncodedTable:
        self.compile_calls()
        records: list[bytes] = []
        masks: list[bytes] = []
        stages, task_count, stage = [], 0, 0
        for kernel, arguments, _, concurrent in self.calls:
            encoded, first_task = encode_record(arguments), task_count
            task_count, stage = task_count + arguments.grid.task_count, stage if concurrent else first_task
            byte_count = INSTRUCTION_BYTES + len(encoded)
            record_type: type = type(arguments)
            instruction = Instruction(compile_function(kernel), byte_count, first_task, task_count, stage)
            records += encode_record(instruction), encoded
            masks += get_address_mask(Instruction), get_address_mask(record_type)
            stages += [stage] * masks[-1].count(1)
        records.append(encode_record(Instruction(0, 0, task_count, task_count, task_count)).ljust(TRAILER_BYTES, b"\0"))
        positions = np.flatnonzero(np.frombuffer(b"".join(masks), bool))
        thread_count = max(isqrt(sum(call.work for call in self.calls) // _THREAD_COST), bool(self.calls))
        words = np.frombuffer(bytearray().join(records), np.int64)
        return EncodedTable(words, positions, np.array(stages, np.int64), int(thread_count))
