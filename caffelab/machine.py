"""The limits on this process's memory and CPU time: the machine's, a container's, and those of `ulimit`.

Beyond a container's limit or the machine's memory, an allocation succeeds, and the process is killed when it writes to
it. So large arrays are checked before they are allocated.
"""

from collections.abc import Iterator
from contextlib import suppress
from math import ceil, prod
from pathlib import Path, PurePosixPath

import numpy as np
import psutil
from numpy.typing import DTypeLike

from .arrays import Shape
from .errors import CaffeLabError

MAX_UNCHECKED_BYTES = 32 << 20  # A check takes half a millisecond, so smaller allocations skip it.
FILESYSTEM_ROOT = Path("/")
# For cgroup v2 and v1: the file with the memory limit, and the entries of memory.stat that cannot be reclaimed.
_MEMORY_FILES = {"memory.max": ("anon", "shmem"), "memory.limit_in_bytes": ("total_rss", "total_shmem")}
_CPU_QUOTA_FILES = (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"])


def check_memory(size: int, description: str, is_total: bool = False) -> None:
    """Raise CaffeLabError, starting with `description`, if `size` bytes exceeds the available memory.

    With `is_total`, the allocation may replace what the process holds now, so that counts as available.
    """
    if size > MAX_UNCHECKED_BYTES:
        available, limit_name = min(_read_available_memory())
        available = max(available, 0) + (psutil.Process().memory_info().rss if is_total else 0)
        if size > available:
            raise CaffeLabError(
                f"{description} would take {size / 1e9:.2f} GB, and {limit_name} leaves {available / 1e9:.2f} GB. "
                "Use a smaller batch, input or net."
            )


def check_array(shape: Shape, dtype: DTypeLike, description: str) -> None:
    """Call `check_memory` for an array of `shape` and `dtype`."""
    if (count := prod(shape)) > MAX_UNCHECKED_BYTES // 8:
        check_memory(count * np.dtype(dtype).itemsize, description)


def read_cpu_quotas() -> Iterator[int]:
    """Yield the CPU quota of each of this process's cgroups that has one, in cores, rounded up."""
    for directory in _find_cgroup_directories("cpu"):
        for names in _CPU_QUOTA_FILES:
            with suppress(OSError, ValueError):
                quota, period = (int(word) for name in names for word in (directory / name).read_bytes().split())
                if quota > 0:
                    yield ceil(quota / period)


def _read_available_memory() -> Iterator[tuple[int, str]]:
    """Yield the bytes that each limit leaves available, with the limit's name."""
    system, process = psutil.virtual_memory(), psutil.Process()
    usage = process.memory_info()
    if not psutil.LINUX:  # macOS and Windows add swap space on demand.
        yield system.total - usage.rss, "this machine's memory"
        return
    yield system.available + psutil.swap_memory().free, "this machine's memory"
    for resource, used in ((psutil.RLIMIT_AS, usage.vms), (psutil.RLIMIT_DATA, usage.data)):
        if (limit := process.rlimit(resource)[0]) != psutil.RLIM_INFINITY:
            yield limit - used, "this process's limit on memory"
    for directory in _find_cgroup_directories("memory"):
        for name, unreclaimable in _MEMORY_FILES.items():
            with suppress(OSError, ValueError):
                if (limit := int((directory / name).read_bytes())) < system.total:
                    counts = dict(map(str.split, (directory / "memory.stat").read_text("ascii").splitlines()))
                    used = sum(int(counts.get(key, 0)) for key in unreclaimable)
                    yield limit - used, "this container's limit on memory"


def _find_cgroup_directories(controller: str) -> Iterator[Path]:
    """Yield the directories of this process's Linux cgroups for `controller`, and of their ancestors."""
    with suppress(OSError):
        for line in (FILESYSTEM_ROOT / "proc/self/cgroup").read_text("utf-8", "surrogateescape").splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or controller in controllers.split(","):  # v2 has one hierarchy for all controllers.
                mount = FILESYSTEM_ROOT / "sys/fs/cgroup" / (controllers and controller)
                cgroup = PurePosixPath(name.lstrip("/"))
                yield from (mount / path for path in (cgroup, *cgroup.parents))
