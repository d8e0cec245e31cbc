"""A GPU for machines that have none: a strict fake of CuPy, which runs real CUDA source on the CPU.

It shows that the kernels' arithmetic and the engine's copying are right. It shows nothing about speed.
"""

import sys
from contextlib import contextmanager

from caffelab.backends import device

from . import cupy, hardware


@contextmanager
def install(module=cupy):
    """Inside the block, `import cupy` returns `module`; with None, it fails."""
    # The real one leaves a lazy `cupyx` behind, which would load on top of the fake CuPy.
    real = {name: sys.modules.pop(name) for name in ("cupy", "cupyx") if name in sys.modules}
    sys.modules["cupy"] = module
    device.get_gpu.cache_clear()
    try:
        yield module
    finally:
        device.get_gpu.cache_clear()
        hardware.setDevice(0)
        del sys.modules["cupy"]
        sys.modules.update(real)
