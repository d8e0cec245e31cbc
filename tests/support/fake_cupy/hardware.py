"""The fake CuPy's devices: their memory, their streams and graphs, and what they count."""

import threading
import weakref
from collections import Counter
from types import SimpleNamespace

import numpy as np

DEVICES = 2
counts = Counter()  # bytes "up" and "down"; "launches" from Python, "captures" and "replays"


class machine:
    """Tests may change these."""

    capacity = 8 << 30
    sm_count = 3  # so few that small nets get the tiles of large ones
    major = 9


class CUDARuntimeError(RuntimeError):
    pass


class CUDADriverError(RuntimeError):
    pass


class OutOfMemoryError(MemoryError):
    pass


class _Current(threading.local):
    device = 0
    stream = None


current = _Current()


class Memory:
    """It starts out as NaN, so that reading what nothing wrote shows."""

    live = {}  # noqa: RUF012 - the end of each allocation, by its start
    used = 0
    _bounds = None

    def __init__(self, size):
        require_no_capture("allocate")
        if Memory.used + size > machine.capacity:
            raise OutOfMemoryError(
                f"Out of memory allocating {size:,} bytes (allocated so far: {Memory.used:,} bytes)."
            )
        block = np.full(size + 512, 0xFF, np.uint8)
        self.bytes = block[-block.ctypes.data % 512 :][: size + 1]
        self.ptr, self.size, self.device_id = self.bytes.ctypes.data, size, current.device
        Memory.live[self.ptr], Memory._bounds = self.ptr + size, None
        Memory.used += size
        weakref.finalize(self, Memory._free, self.ptr, size, block)

    @staticmethod
    def _free(ptr, size, block):
        del Memory.live[ptr]
        Memory.used, Memory._bounds = Memory.used - size, None

    @staticmethod
    def get_bounds():
        if (bounds := Memory._bounds) is None:
            bounds = Memory._bounds = np.array([(0, 0), *sorted(Memory.live.copy().items())], np.uint64)
        return bounds


class MemoryPointer:
    def __init__(self, mem, offset):
        self.mem, self.ptr = mem, mem.ptr + offset

    def __add__(self, offset):
        return MemoryPointer(self.mem, self.ptr - self.mem.ptr + offset)


def getDevice():
    return current.device


def setDevice(device):
    if not 0 <= device < DEVICES:
        raise CUDARuntimeError("cudaErrorInvalidDevice: invalid device ordinal")
    current.device = device


def getDeviceCount():
    return DEVICES


def getDeviceProperties(device):
    sizes = {"multiProcessorCount": machine.sm_count, "totalGlobalMem": machine.capacity}
    return {"name": b"Fake GPU", "major": machine.major, "minor": 0, **sizes}


def memGetInfo():
    return machine.capacity - Memory.used, machine.capacity


class Device:
    def __init__(self, device):
        self.id = device

    def use(self):
        setDevice(self.id)

    def __enter__(self):
        self._before = getDevice()
        self.use()

    def __exit__(self, *error):
        setDevice(self._before)


class Stream:
    """While it captures, `recorded` is the graph's list of nodes, and `ancestors` the nodes that it has waited for."""

    def __init__(self, null=False, non_blocking=False):
        self.is_null, self.recorded, self.ancestors, self._outer_streams = null, None, frozenset(), []

    def __enter__(self):
        self._outer_streams.append(current.stream)
        current.stream = self

    def __exit__(self, *error):
        current.stream = self._outer_streams.pop()

    def synchronize(self):
        require_no_capture("wait")

    def record(self):
        return self.recorded, self.ancestors

    def wait_event(self, event):
        self.recorded, self.ancestors = event[0], self.ancestors | event[1]

    def begin_capture(self, mode=None):
        if self.is_null:
            raise RuntimeError("cannot capture on the default (legacy) stream")
        self.recorded = []

    def end_capture(self):
        counts["captures"] += 1
        if len(self.ancestors) < len(self.recorded):
            raise CUDARuntimeError("cudaErrorStreamCaptureUnjoined: capturing stream has unjoined work")
        graph, self.recorded = Graph(self.recorded), None
        return graph


class Graph:
    """Launches with their arguments as bytes. It keeps no array alive, so a stale address shows.

    It always runs the latest node that is ready, so a missing dependency changes the result.
    """

    def __init__(self, nodes):
        order, pending = {}, list(reversed(range(len(nodes))))
        while pending:
            pending.remove(index := next(index for index in pending if nodes[index][1] <= order.keys()))
            order[index] = nodes[index][0]
        self._launches = list(order.values())

    def launch(self, stream=None):
        require_no_capture("launch a graph")
        counts["replays"] += 1
        for launch in self._launches:
            launch()


_null = Stream(null=True)


def get_current_stream():
    return current.stream or _null


def enqueue(launch):
    if (stream := get_current_stream()).recorded is None:
        launch()
    else:
        stream.recorded.append((launch, stream.ancestors))
        stream.ancestors |= {len(stream.recorded) - 1}


def require_no_capture(action):
    if get_current_stream().recorded is not None:
        raise CUDARuntimeError(f"cudaErrorStreamCaptureUnsupported: cannot {action} while the stream is capturing")


runtime = SimpleNamespace(
    **{f.__name__: f for f in (getDevice, setDevice, getDeviceCount, getDeviceProperties, memGetInfo, CUDARuntimeError)}
)
