"""Compiling kernels and the functions that they call to machine code, which is cached on disk."""

import hashlib
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, get_args

import numba
from llvmlite import binding
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target

from ...interrupts import defer_interrupts
from .compiler_pipeline import KERNEL_OPTIONS
from .compiler_pipeline import inline as inline
from .disk_cache import FaultTolerantCache
from .records import get_numba_type
from .simd import llvm_intrinsic

_RETURN_TYPES = {None: types.void, bool: types.boolean}  # by return annotation
_noinline_functions: dict[object, Callable[..., Any]] = {}  # by the stub that kernels call
_functions_by_symbol: dict[str, Callable[..., Any]] = {}  # those that are not attributes of their modules
_addresses: dict[Callable[..., Any], int] = {}
_requested_functions: list[Callable[..., Any]] = []
_loaded_code: list[Any] = []  # keeps the machine code at those addresses alive
_UNLINKED_ADDRESS = 1  # LLVM aborts on an undefined symbol.


def noinline(function: Callable[..., Any]) -> Any:
    """Return a stub that calls `function` by its symbol. Numba would compile a copy of it into each caller."""
    stub = _make_stub(
        function,
        (),
        lambda builder, callee_type: cgutils.get_or_insert_function(builder.module, callee_type, get_symbol(function)),
    )
    _noinline_functions[stub] = _functions_by_symbol[get_symbol(function)] = function
    return stub


def register_variant[F: Callable[..., Any]](function: F, *constants: object) -> F:
    """Give the closure `function` a symbol of its own, by which a child process finds it, and return it."""
    function.__name__ += "".join(f"_{constant}" for constant in constants)
    _functions_by_symbol[get_symbol(function)] = function
    return function


def make_indirect_call(prototype: Callable[..., None]) -> Any:
    """Return a stub whose first argument is the address of a compiled function with the parameters of `prototype`."""
    return _make_stub(
        prototype,
        (types.int64,),
        lambda builder, callee_type, address: builder.inttoptr(address, callee_type.as_pointer()),
    )


def _make_stub(prototype: Callable[..., Any], leading_types: tuple[Any, ...], emit_callee: Callable[..., Any]) -> Any:
    """The stub uses Numba's own calling convention. Its arguments of `leading_types` go to `emit_callee`.

    A C wrapper would copy the arguments on the stack with wide loads, which wait for all earlier stores to complete.
    """
    signature, count = _get_signature(prototype), len(leading_types)

    def emit_native_call(builder: Any, *values: Any) -> Any:
        convention, call_types = cpu_target.target_context.call_conv, (signature.return_type, signature.args)
        callee = emit_callee(builder, convention.get_function_type(*call_types), *values[:count])
        return convention.call_function(builder, callee, *call_types, values[count:])[1]  # No kernel raises.

    return llvm_intrinsic(signature.return_type, *leading_types, *signature.args)(emit_native_call)


class FunctionAddress:
    """The address of `function` in a record, which compiles it when the record is encoded, if not before."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        _requested_functions.append(function)

    def __index__(self) -> int:
        return compile_function(self._function)


get_function_address = cache(FunctionAddress)


def pop_requested_functions() -> list[Callable[..., Any]]:
    """Return the function of each `FunctionAddress` that was created since the last call."""
    functions, _requested_functions[:] = _requested_functions[:], []
    return functions


def compile_function(function: Callable[..., Any]) -> int:
    """Compile a kernel or a `noinline` function, or load it from the cache, and return its address."""
    # A symbol must be defined before the code that calls it is loaded, even from the cache.
    for unloaded in list_unloaded_functions([function]):
        _loaded_code.append(code := _load_code(unloaded))
        _addresses[unloaded] = code.library.get_pointer_to_function(code.fndesc.mangled_name)
        binding.add_symbol(get_symbol(unloaded), _addresses[unloaded])
    return _addresses[function]


def list_unloaded_functions(roots: Iterable[Callable[..., Any]]) -> list[Callable[..., Any]]:
    """Return those of `roots` and their `noinline` callees that have no machine code yet, each after its callees."""
    functions: dict[Callable[..., Any], None] = {}
    for root in roots:
        if root not in _addresses and root not in functions:
            functions |= dict.fromkeys([*list_unloaded_functions(_find_callees(root)), root])
    return list(functions)


def is_missing_from_cache(function: Callable[..., Any]) -> bool:
    """Return whether the disk cache can be written, and has no file for `function`."""
    disk_cache = _open_cache(function)
    return disk_cache is not None and disk_cache.is_empty()


def fill_cache(symbols: list[str]) -> None:
    """Compile the functions of `symbols` into the disk cache. Their callees are not linked, so none may be run."""
    for callee in _noinline_functions.values():
        binding.add_symbol(get_symbol(callee), _UNLINKED_ADDRESS)
    for symbol in symbols:
        module_name, _, name = symbol.rpartition(".")
        if function := _functions_by_symbol.get(symbol) or getattr(sys.modules[module_name], name, None):
            _load_code(function)


def _load_code(function: Callable[..., Any]) -> Any:
    with defer_interrupts():  # LLVM calls back into Python, where an interrupt is lost, and with it the machine code.
        dispatcher = jit_with_cache(numba.jit, no_cpython_wrapper=True, **KERNEL_OPTIONS)(function)
        return dispatcher.get_compile_result(_get_signature(function))


def jit_with_cache(compiler: Any, **options: Any) -> Callable[[Any], Any]:
    """Return a decorator like `compiler(cache=True, **options)`, for a `compiler` that compiles on the first call."""

    def create_dispatcher(function: Any) -> Any:
        dispatcher = compiler(**options)(function)
        dispatcher._cache = _open_cache(function) or dispatcher._cache
        return dispatcher

    return create_dispatcher


def _open_cache(function: Any) -> FaultTolerantCache | None:
    """Numba tries the package's directory and the user's cache. If neither can be written, each process compiles."""
    # Numba detects changes to a function's own file only, so the cache's name has a digest of all the others.
    function.__qualname__ = f"{function.__name__}_{_hash_sources()}"
    with suppress(RuntimeError):
        return FaultTolerantCache(function)
    return None


def _find_callees(function: Callable[..., Any]) -> Iterator[Callable[..., Any]]:
    """Yield the `noinline` functions that `function` calls, directly or through inlined ones."""
    for callee in filter(callable, map(function.__globals__.get, function.__code__.co_names)):
        if callee in _noinline_functions:
            yield _noinline_functions[callee]
        elif hasattr(callee, "py_func"):
            yield from _find_callees(callee.py_func)


def get_symbol(function: Callable[..., Any]) -> str:
    return f"{function.__module__}.{function.__name__}"


def _get_signature(function: Callable[..., Any]) -> Any:
    *parameter_hints, return_hint = function.__annotations__.values()
    return _RETURN_TYPES[return_hint](*map(_get_parameter_type, parameter_hints))


def _get_parameter_type(hint: Any) -> Any:
    """Return the Numba type for `hint`, which is `int`, `float`, a tuple of integers or an argument record."""
    if hint in (int, float):
        return types.int64 if hint is int else types.float32
    return types.UniTuple(types.int64, len(get_args(hint))) if get_args(hint) else get_numba_type(hint)


@cache
def _hash_sources() -> str:
    directory = Path(__file__).parent
    paths = [*sorted(directory.glob("*.py")), directory.parent / "operands.py", directory.parent / "summation.py"]
    sources = b"".join(path.read_bytes() for path in paths)
    return hashlib.sha256(sources).hexdigest()[:12]
