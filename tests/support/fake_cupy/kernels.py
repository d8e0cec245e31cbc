"""RawKernel: the very CUDA source, compiled for the CPU by g++."""

import ctypes
import hashlib
import os
import re
import subprocess
from functools import cache
from pathlib import Path

import numpy as np

from caffelab.interrupts import defer_interrupts

from . import hardware
from .arrays import check_current_device, ndarray

_HEADER = Path(__file__).with_name("cuda_on_host.h")
_BUILD_DIRECTORY = Path(__file__).with_name("__pycache__")
_GCC = ["g++", "-std=c++17", "-x", "c++", "-"]
_FLAGS = [
    "-O1",
    "-march=native",
    "-fno-strict-aliasing",
    "-fwrapv",
    "-fcf-protection=none",  # A shadow stack would reject the jumps between threads.
    "-fno-gnu-unique",
    "-fno-math-errno",
    "-shared",
    "-fPIC",
]
_FAULTS = [
    None,
    "CUDA_ERROR_MISALIGNED_ADDRESS: misaligned address",
    "CUDA_ERROR_ILLEGAL_ADDRESS: an illegal memory access was encountered",
    "not all of a block's threads reached a barrier",
]


class CompileException(Exception):
    pass


def _run_gcc(source, *arguments):
    result = subprocess.run([*_GCC, *map(str, arguments)], input=source, capture_output=True, text=True, check=False)
    if result.returncode:
        raise CompileException(result.stderr)
    return result.stdout


@cache
def _load_library(code):
    path = _BUILD_DIRECTORY / f"{hashlib.sha256(f'{_FLAGS}{_HEADER.read_text()}{code}'.encode()).hexdigest()[:24]}.so"
    if not path.exists():
        expanded = _run_gcc(code, "-E", "-P", "-D__launch_bounds__(...)=")
        for name in re.findall(r"__global__\s+void\s+(\w+)", expanded):
            code += f"""
            extern "C" void call_{name}(void** values) {{ host::call({name}, values); }}
            extern "C" int measure_{name}(int* sizes) {{ return host::get_argument_sizes({name}, sizes); }}"""
        _BUILD_DIRECTORY.mkdir(exist_ok=True)
        _run_gcc(code, *_FLAGS, "-include", _HEADER, "-o", temporary_path := path.with_suffix(f".{os.getpid()}"))
        temporary_path.replace(path)
    return ctypes.PyDLL(str(path))  # It keeps the GIL, as its shared memory is the whole process's.


def _as_bytes(argument):
    if isinstance(argument, ndarray):
        return np.array(check_current_device(argument).data.ptr, np.uint64)
    if np.size(argument) != 1:
        raise TypeError("Only numpy.ndarrays of size one can be passed by value.")
    return np.array(argument)


class RawKernel:
    def __init__(self, code, name, options=()):
        self.code, self.name = code, name

    def compile(self):
        return _load_library(self.code)

    def __call__(self, grid, block, args):
        library, values, sizes = self.compile(), list(map(_as_bytes, args)), (ctypes.c_int * 64)()
        count = getattr(library, f"measure_{self.name}")(sizes)
        assert sizes[:count] == [value.nbytes for value in values], "the arguments are not those that it declares"
        shape = np.array([(*grid, 1, 1)[:3], (*block, 1, 1)[:3]], np.uint32)
        if not shape.all() or shape[0, 0] >= 2**31 or shape[0, 1:].max() > 65535 or shape[1].prod() > 1024:
            raise hardware.CUDADriverError("CUDA_ERROR_INVALID_VALUE: invalid argument")

        @defer_interrupts()  # ctypes would turn an interrupt into an error of its own.
        def launch():
            pointers, bounds = (
                np.array([value.ctypes.data for value in values], np.uint64),
                hardware.Memory.get_bounds(),
            )
            kernel = getattr(library, f"call_{self.name}")
            if fault := library.launch(
                kernel, pointers.ctypes, shape.ctypes, bounds.ctypes, ctypes.c_long(len(bounds))
            ):
                raise hardware.CUDADriverError(f"{_FAULTS[fault]}, in {self.name}")

        hardware.counts["launches"] += 1
        hardware.enqueue(launch)
