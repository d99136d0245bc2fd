"""Compiles kernels with numba, once for each version of their source.

Kernels allocate nothing: callers pass every array in. That lets numba leave out reference counting,
which otherwise dominates both the compile time and the run time of code that passes arrays around.
"""

import functools
import hashlib
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeVar, cast

import numba
import numpy as np
import platformdirs
from numba.core import caching, codegen, compiler, event

Function = TypeVar("Function", bound=Callable[..., Any])

_PACKAGE = Path(__file__).parent.parent
_ALSO_COMPILED = ("compiler.py", "layout.py", "slots.py")  # into kernels of other files
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}

# Signed and unsigned integers mix into floats in a kernel. The type checker takes this one for an `int`.
signed = cast(Callable[[Any], int], np.int64)


class _Cache(caching.FunctionCache):  # type: ignore[misc]
    """numba's own first imports all of its compiler and SciPy's algebra, which is a third of a short run."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        return self._load_overload(signature, context)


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


class _StepCompiler(compiler.Compiler):  # type: ignore[misc]
    def define_pipelines(self) -> Any:
        self.state.library = _StepLibrary(self.state.targetctx.codegen(), self.state.func_id.func_qualname)
        return super().define_pipelines()


_jitable = functools.partial(numba.extending.register_jitable, pipeline_class=_StepCompiler, **_OPTIONS)


def kernel(function: Function) -> Function:
    """Compile a function that Python calls, and keep the machine code on disk."""
    usual = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = str(_cache_folder(function.__module__.split(".")[1]))
    try:
        compiled = numba.njit(nogil=True, **_OPTIONS)(function)
        compiled._cache = _Cache(function)
    finally:
        numba.config.CACHE_DIR = usual
    return cast(Function, compiled)


def fixed_kernel(function: Function) -> Function:
    """A kernel whose arguments' types never vary, so that numba need not work them out at each call.

    For tuples of structured arrays that takes a tenth of a millisecond.
    """
    compiled = kernel(function)
    entry_points: list[Callable[..., Any]] = []

    def call(*arguments: Any) -> Any:
        if not entry_points:
            entry_points.append(cast(Any, compiled).compile(tuple(map(numba.typeof, arguments))))
        return entry_points[0](*arguments)

    return cast(Function, call)


def step(function: Function) -> Function:
    """Mark a function that kernels call. Called from Python, it runs uncompiled."""
    return cast(Function, _jitable()(function))


def inlined_step(function: Function) -> Function:
    """A step whose call would cost more than its work, because it is passed many arrays."""
    return cast(Function, _jitable(forceinline=True)(function))


@contextmanager
def on_first_compile(announce: Callable[[], None]) -> Iterator[None]:
    """Call `announce` once, if a kernel has to be compiled within the block."""
    once = functools.cache(announce)

    class Listener(event.Listener):  # type: ignore[misc]
        def on_start(self, _: object) -> None:
            once()

        def on_end(self, _: object) -> None:
            pass

    with event.install_listener("numba:compile", Listener()):
        yield


@functools.cache
def _cache_folder(room: str) -> Path:
    # numba notices a change to a kernel's own file, but not to the steps that it calls in other files.
    digest = hashlib.sha256()
    for folder in sorted({"kernels", "stats", room}):
        for path in sorted((_PACKAGE / folder).rglob("*.py")):
            source = path.read_bytes()
            if b"kernels.compiler" in source or path.name in _ALSO_COMPILED:
                digest.update(source)
    root = os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir("tailsift")
    return Path(root, f"{room}-{digest.hexdigest()[:16]}")
