"""Running a list of kernel launches, from the second run on as one CUDA graph.

Kernels find their buffers through a table of addresses on the GPU. So a graph stays valid when arrays are replaced,
as they are by new weights or a snapshot, and only a new plan needs a new graph.
"""

from typing import Any, NamedTuple

import numpy as np

from ...arrays import Array
from ...errors import CaffeLabError
from ..memory import BufferOffset
from .arguments import WORKSPACE_COUNT, encode_arguments
from .context import GpuContext
from .kernels import Kernel

# A graph has two branches. The side branch computes the gradients of parameters, which no later launch reads.
# Each branch has a workspace that lasts for one run. Their buffer indices are negative, to precede the plan's own.
MAIN_BRANCH, SIDE_BRANCH = range(-WORKSPACE_COUNT, 0)
_MIN_GRAPH_SIZE = 3  # launches


class Launch(NamedTuple):
    kernel: Kernel
    block_count: int
    arguments: Array  # one of the kernel's records
    branch: int


class LaunchList:
    def __init__(self, gpu: GpuContext) -> None:
        self.gpu = gpu
        self.launches: list[Launch] = []
        self._workspace_sizes = {MAIN_BRANCH: 0, SIDE_BRANCH: 0}
        self._table: Any = None
        self._addresses = np.empty(0, np.int64)  # the contents of `_table`
        self._graphs: dict[bool, Any] = {}  # by the TF32 setting; None after the first run

    def add(self, kernel: Kernel, block_count: int, arguments: dict[str, Any], branch: int = MAIN_BRANCH) -> None:
        """A launch waits for the earlier ones of its branch. One on SIDE_BRANCH also waits for the main branch."""
        assert kernel.record is not None
        self.launches.append(Launch(kernel, block_count, encode_arguments(kernel.record, arguments), branch))

    def reserve_workspace(self, size: int, branch: int = MAIN_BRANCH) -> BufferOffset:
        """Return the start of the branch's workspace. Its launches run in order, so each operation has all of it."""
        self._workspace_sizes[branch] = max(self._workspace_sizes[branch], size)
        return BufferOffset(branch)

    def run(self, addresses: Array) -> None:
        """`addresses` has the start of each of the plan's buffers, divided by the size of a float32."""
        gpu, tf32 = self.gpu, self.gpu.allows_tf32()
        if not self.launches:
            return
        if tf32 and gpu.properties["major"] < 8:
            raise CaffeLabError(f"{gpu.describe()} has no TF32, which came with Ampere. Call caffe.set_tf32(False).")
        with gpu, gpu.launch_lock:  # Copies of a net share their plans, and so this table.
            workspaces = list(map(gpu.allocate, self._workspace_sizes.values()))
            self._update_table(np.concatenate([list(map(gpu.get_address, workspaces)), addresses]))
            if tf32 not in self._graphs or len(self.launches) < _MIN_GRAPH_SIZE:
                for launch in self.launches:
                    self._enqueue(launch, tf32)
                self._graphs[tf32] = None
                return
            if self._graphs[tf32] is None:
                self._graphs[tf32] = self._capture_graph(tf32)
            self._graphs[tf32].launch()

    def _update_table(self, addresses: Array) -> None:
        if self._table is None:
            self._table = self.gpu.xp.empty(len(addresses), np.int64)
        if not np.array_equal(addresses, self._addresses):
            self._addresses = self._addresses[:0]  # in case of an interrupt
            self._table.set(addresses)
            self._addresses = addresses

    def _enqueue(self, launch: Launch, tf32: bool) -> None:
        kernel = self.gpu.compile_kernel(launch.kernel.with_tf32() if tf32 else launch.kernel)
        kernel((launch.block_count,), (launch.kernel.thread_count,), (self._table, launch.arguments))

    def _capture_graph(self, tf32: bool) -> Any:
        """The first run has compiled the kernels, so this neither allocates, copies nor synchronizes."""
        main, side = (self.gpu.xp.cuda.Stream(non_blocking=True) for _ in range(2))
        is_forked = False
        with main:
            main.begin_capture()
            try:
                for launch in self.launches:
                    if launch.branch == SIDE_BRANCH:
                        side.wait_event(main.record())
                        is_forked = True
                    with side if launch.branch == SIDE_BRANCH else main:
                        self._enqueue(launch, tf32)
            finally:
                if is_forked:
                    main.wait_event(side.record())
                graph = main.end_capture()
        return graph
