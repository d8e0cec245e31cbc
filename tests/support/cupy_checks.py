"""Checks that need the real CuPy but no GPU: python -m tests.support.cupy_checks compile|names

They run in a process of their own, since the fake takes CuPy's name in the test process.
"""

import inspect
import sys
from collections import defaultdict
from types import SimpleNamespace

import cupy
import numpy as np
from cupy_backends.cuda.libs import nvrtc

from caffelab.backends.gpu import arguments, kernels, tiling
from caffelab.backends.gpu.tracing import trace_function
from tests.support import fake_cupy

_FAKE_HELPERS = ("wrap_function", "create_array", "Ufunc", "SimpleNamespace")


def use_every_traced_operation(x, y, a):
    return [np.where(x != a, np.sqrt(y) / 2, np.sign(x)) + np.zeros_like(x), x * y - np.ones_like(x)]


def list_kernels():
    variants = [*((tile, True) for tile in tiling.TILES), (tiling.DEFAULT_TILE, False)]
    gemms = [kernels.get_gemm_kernel(name, *each) for each in variants for name in ("convolve", "weight_gradient")]
    dtypes, trace = [np.dtype("f4"), np.dtype("f8")], trace_function(use_every_traced_operation, 2, 1)
    return [
        *gemms,
        *(kernel.with_tf32() for kernel in gemms),
        *(kernels.get_pixel_kernel(name, flag) for name in kernels.PIXEL_OPERATIONS for flag in (False, True)),
        *map(kernels.get_reduction_kernel, arguments.REDUCTIONS),
        *(kernels.get_column_kernel(name, dtype) for name in ("unfold", "fold") for dtype in dtypes),
        *(kernels.get_foreach_kernel(trace.statements, dtype, 2, 3, 2 - n, n) for dtype in dtypes for n in range(3)),
    ]


def compile_kernels():
    """Print the name of each kernel that compiles to machine code, and NVRTC's log to stderr."""
    kernels_by_source = defaultdict(list)
    for kernel in list_kernels():
        kernels_by_source[kernel.get_source()].append(kernel)
    for source, group in kernels_by_source.items():
        program, architecture = nvrtc.createProgram(source, "kernels.cu", [], []), 75
        if ("TF32", 1) in group[0].macros:
            architecture = 90
        try:
            nvrtc.compileProgram(program, ["--std=c++17", f"-arch=sm_{architecture}", "--Ofast-compile=max"])
        finally:
            sys.stderr.write(nvrtc.getProgramLog(program))
        machine_code = nvrtc.getCUBIN(program)
        for kernel in group:
            assert kernel.name.encode() + b"\0" in machine_code, kernel
            print(kernel.name)


def find_missing_names(fake, real, path=""):
    """Yield each name and keyword that `fake` has and `real` lacks."""
    for name, member in vars(fake).items():
        if name[0] == "_" or inspect.ismodule(member) or name in _FAKE_HELPERS:
            continue
        if not hasattr(real, name):
            yield path + name
        elif isinstance(member, SimpleNamespace) or name in ("ndarray", "Stream", "Device"):
            yield from find_missing_names(member, getattr(real, name), f"{path}{name}.")
        elif inspect.isfunction(member) and inspect.isfunction(real_function := getattr(real, name)):
            real_parameters = inspect.signature(real_function).parameters
            if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in real_parameters.values()):
                for key, parameter in inspect.signature(member).parameters.items():
                    if parameter.default is not parameter.empty and key not in real_parameters:
                        yield f"{path}{name}({key}=)"


if __name__ == "__main__":
    if sys.argv[1] == "compile":
        compile_kernels()
    else:
        print(*find_missing_names(fake_cupy.cupy, cupy))
