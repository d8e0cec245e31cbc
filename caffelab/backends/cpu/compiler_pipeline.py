"""Numba's compiler, reduced to the passes that kernels need.

By default, Numba optimizes each function three times and generates its machine code, even if it is only ever inlined.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

from numba import types
from numba.core import cgutils, compiler, typed_passes, untyped_passes
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler_machinery import PassManager
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys
from numba.extending import intrinsic

_PASSES = (
    untyped_passes.TranslateByteCode,
    untyped_passes.FixupArgs,
    untyped_passes.IRProcessing,
    untyped_passes.GenericRewrites,  # It makes the constant index of a tuple static.
    untyped_passes.ReconstructSSA,
    typed_passes.NopythonTypeInference,
    typed_passes.PreLowerStripPhis,
    typed_passes.IRLegalization,
    typed_passes.NativeLowering,
    typed_passes.NoPythonBackend,
)


class _KernelLibrary(JITCodeLibrary):
    """Kernels allocate nothing, so they need neither Numba's runtime nor its passes for reference counts."""

    def add_linking_library(self, library: Any) -> None:
        if library is not rtsys.library:
            super().add_linking_library(library)

    def _optimize_functions(self, module: Any) -> None:
        """The module's pipeline includes the functions' passes."""

    def _optimize_final_module(self) -> None:
        manager, pass_builder = self._codegen._module_pass_manager()
        manager.run(self._final_module, pass_builder)


class _InlineLibrary(_KernelLibrary):
    """LLVM IR to link into callers."""

    def _optimize_final_module(self) -> None:
        """Each caller optimizes its own copy."""

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _MemoizingContext:
    """A typing context that resolves each kind of call once. Numba tries all of NumPy's templates at each use."""

    def __init__(self, context: Any) -> None:
        self._context = context

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    def resolve_function_type(self, function: Any, argument_types: Any, keyword_types: Any) -> Any:
        if keyword_types:
            return self._context.resolve_function_type(function, argument_types, keyword_types)
        return _resolve_call(function, *argument_types)


@cache
def _resolve_call(function: Any, *argument_types: Any) -> Any:
    return cpu_target.typing_context.resolve_function_type(function, argument_types, {})


class _KernelCompiler(compiler.CompilerBase):
    def define_pipelines(self) -> list[Any]:
        manager = PassManager("kernel")
        for compiler_pass in _PASSES:
            manager.add_pass(compiler_pass)
        manager.finalize()
        return [manager]

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        library_type = _InlineLibrary if self.state.flags.forceinline else _KernelLibrary
        self.state.library = library_type(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        self.state.typingctx = _MemoizingContext(self.state.typingctx)
        return super().compile_extra(function)


_TARGET_OPTIONS = {"nopython": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
KERNEL_OPTIONS = _TARGET_OPTIONS | {"pipeline_class": _KernelCompiler}  # for `numba.jit`


def inline(function: Callable[..., Any]) -> Any:
    """Return a stub that kernels call with positional arguments. Its `py_func` is `function`."""

    @cache
    def translate(*parameter_types: Any) -> Any:
        options = _TARGET_OPTIONS | {"no_cpython_wrapper": True, "forceinline": True}
        flags = cpu_target.options.parse_as_flags(compiler.Flags(), options)
        flags.no_compile = True
        contexts = cpu_target.typing_context, cpu_target.target_context
        result = _KernelCompiler(*contexts, None, parameter_types, None, flags, {}).compile_extra(function)
        result.library.finalize()
        return result

    def resolve_types(context: Any, *actual_types: Any) -> Any:
        result = translate(*map(types.unliteral, actual_types))

        def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            context.add_linking_libs([result.library])
            arguments = cgutils.unpack_tuple(builder, values[0])
            return context.call_internal_no_propagate(builder, result.fndesc, result.signature, arguments)[1]

        return result.signature.return_type(types.StarArgTuple.from_types(result.signature.args)), generate_code

    resolve_types.__name__ = function.__name__
    stub = intrinsic(resolve_types)
    stub.py_func = function
    return stub
