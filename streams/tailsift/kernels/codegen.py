"""Compiles a kernel with numba. It is imported only when the cache lacks one."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numba
from numba.core import codegen, compiler

from tailsift.kernels import instructions  # noqa: F401  (it teaches numba the intrinsics)
from tailsift.kernels.machine_code import MachineCode

_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_ENTRY_POINT = "_ZN7cpython"  # how the name of numba's wrapper for Python begins


class _StepLibrary(codegen.JITCodeLibrary):  # type: ignore[misc]
    """Holds a step's code until a kernel links it.

    numba would optimise each step and make machine code of it, together with all that it calls. A step
    six calls deep would be compiled six times, though only the kernel's copy ever runs.
    """

    codegen = SimpleNamespace(set_env=lambda *_: None)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _KernelLibrary(codegen.JITCodeLibrary):  # type: ignore[misc]
    """Hides all but the entry point, so that LLVM may drop the arguments that a step does not use.

    A tuple of arrays is passed as hundreds of words, which would cost more than most steps' work.
    """

    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            if not (function.is_declaration or function.name.startswith(_ENTRY_POINT)):
                function.linkage = "internal"
        passes, builder = self._codegen._module_pass_manager(slp_vectorize=True)
        passes.run(self._final_module, builder)


def _compiler_into(library: type) -> type:
    class Compiler(compiler.Compiler):  # type: ignore[misc]
        def define_pipelines(self) -> Any:
            self.state.library = library(self.state.targetctx.codegen(), self.state.func_id.func_qualname)
            self.state.library.enable_object_caching()
            return super().define_pipelines()

    return Compiler


_StepCompiler, _KernelCompiler = _compiler_into(_StepLibrary), _compiler_into(_KernelLibrary)


def register_step(function: Callable[..., Any], is_inlined: bool) -> None:
    register = numba.extending.register_jitable(
        pipeline_class=_StepCompiler, forceinline=is_inlined, **_OPTIONS
    )
    register(function)


def compile_kernel(
    function: Callable[..., Any], arguments: tuple[Any, ...], releases_gil: bool
) -> MachineCode:
    dispatcher = numba.njit(nogil=releases_gil, pipeline_class=_KernelCompiler, **_OPTIONS)(function)
    dispatcher.compile(types := tuple(map(numba.typeof, arguments)))
    result = dispatcher.overloads[types]
    return MachineCode(
        result.library._get_compiled_object(),
        result.fndesc.llvm_cpython_wrapper_name,
        result.fndesc.env_name,
        result.library.has_dynamic_globals,
    )
