"""`python -m tests.support.fuzzing FIRST_SEED MULTIPLIER` runs each target on MULTIPLIER times its default inputs.

It is a separate process, because it limits its own memory and an out-of-bounds access in a kernel terminates it.
"""

import ctypes
import faulthandler
import mmap
import os
import resource
import sys
import tempfile
import traceback
import warnings
from itertools import count
from random import Random

import numpy as np
import psutil

import caffelab as caffe
from caffelab import machine
from caffelab.backends import host_memory
from caffelab.backends.cpu import packing, thread_pool
from tests.support import fuzz_targets
from tests.support.nets import define_inputs, define_layer

_allocation_counter = count()
_mprotect = ctypes.CDLL(None).mprotect


def limit_memory(extra_bytes):
    limit = psutil.Process().memory_info().vms + extra_bytes
    resource.setrlimit(resource.RLIMIT_AS, (limit, limit))


def allocate_guarded(size, dtype=np.float32):
    """Like `allocate_aligned`, between two guard pages. Successive arrays alternate between touching each."""
    machine.check_array((size,), dtype, "The kernels' memory")
    page, byte_count = mmap.PAGESIZE, -(-size * np.dtype(dtype).itemsize // 64) * 64
    block = np.frombuffer(mmap.mmap(-1, (-(-byte_count // page) + 2) * page), np.uint8)
    for guard_page in (block[:page], block[-page:]):
        assert _mprotect(guard_page.ctypes, page, 0) == 0
    start = page if next(_allocation_counter) % 3 == 0 else len(block) - page - byte_count
    return block[start : start + byte_count].view(dtype)[:size]


def fuzz_kernel_shapes(random):
    """Generate windows far larger than their inputs, and channel counts that do not fill a SIMD vector."""

    def format_size_pair(name, *choices):
        return f"{name}_h: {random.choice(choices)} {name}_w: {random.choice(choices)} "

    groups, size = random.choice([1, 1, 1, 2, 17]), [random.choice([1, 1, 2, 3, 8, 13, 31]) for _ in "hw"]
    channels, filters = (groups * random.choice([1, 1, 3, 15, 16, 33, 256]) for _ in "cf")
    window = (
        format_size_pair("kernel", 1, 2, 3, 3, 7)
        + format_size_pair("stride", 1, 1, 2, 9)
        + format_size_pair("pad", 0, 1, 1, 2, 6)
    )
    window = random.choice([window, window, "kernel_size: 3 pad: 1", "kernel_size: 1"])
    dilation = random.choice([1, 1, 1, 2, 5])
    layer_type, settings = random.choice(
        [
            *[("Convolution", f"num_output: {filters} group: {groups} dilation: {dilation} {window}")] * 3,
            ("Deconvolution", f"num_output: {filters % 100} group: {groups} dilation: {dilation} {window}"),
            ("Pooling", f"pool: {random.choice(['MAX', 'AVE'])} {window}"),
            ("InnerProduct", f"num_output: {filters % 50}"),
        ]
    )
    text = define_inputs(x=(random.choice([1, 2, 9]), channels % 600, *size))
    for fused_type in random.sample(["BatchNorm", "Scale", "ReLU", "PReLU"], random.randrange(3)):
        text += define_layer(fused_type, fused_type, "x", "x")
    text += define_layer(
        "it",
        layer_type,
        "x",
        "y",
        f"{layer_type.lower().replace('rp', 'r_p').removeprefix('de')}_param {{ {settings} }}",
    )
    net = caffe.Net.from_text(text, random.choice([caffe.TRAIN, caffe.TEST]))
    net.backward(**net.forward(x=1))
    assert all(blob.data.shape == blob.diff.shape for blob in net.blobs.values())


def main(first_seed, multiplier):
    for module in (host_memory, packing, thread_pool):
        module.allocate_aligned = allocate_guarded
    machine._read_available_memory = lambda: [(40 << 20, "the fuzzer")]  # Accepted inputs are then small and fast.
    limit_memory(3 << 30)
    faulthandler.enable()
    warnings.filterwarnings("error", module="caffelab")
    warnings.simplefilter("ignore", caffe.CaffeLabWarning)
    fuzz_targets.write_data_files()
    failures = []
    for target, input_count in (fuzz_targets.TARGETS | {fuzz_kernel_shapes: 150}).items():
        for seed in range(first_seed, first_seed + input_count * multiplier):
            print(target.__name__, seed, end=" ", flush=True)
            faulthandler.dump_traceback_later(120, exit=True)
            try:
                with fuzz_targets.suppress_input_errors():
                    target(Random(seed))
                    print("accepted", end="")
            except Exception:
                failures.append(f"{target.__name__} {seed}: {traceback.format_exc()}")
            print()
    sys.exit("\n".join(failures) or 0)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        main(*map(int, sys.argv[1:]))
