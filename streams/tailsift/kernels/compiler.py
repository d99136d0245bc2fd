"""Marks the functions that numba compiles, and runs their machine code.

Kernels allocate nothing: callers pass every array in. That lets numba leave out reference counting,
which otherwise dominates both the compile time and the run time of code that passes arrays around.

Importing numba and loading code through it would be half of a short run. So numba is imported only to
compile, in `codegen.py`, and `machine_code.py` stores and loads the result without it.
"""

import functools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np

from tailsift.kernels import machine_code

Function = TypeVar("Function", bound=Callable[..., Any])

# Signed and unsigned integers mix into floats in a kernel. The type checker takes this one for an `int`.
signed = cast(Callable[[Any], int], np.int64)

_new_steps: list[tuple[Callable[..., Any], bool]] = []  # that numba has yet to hear of, and whether inlined
_listeners: list[Callable[[], None]] = []
_loading = threading.RLock()


def kernel(function: Function) -> Function:
    """Compile a function that Python calls, once for each set of argument types. It runs without the GIL."""
    versions, folder = dict[object, Callable[..., Any]](), machine_code.folder_for(function)

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        if (types := _type_of(arguments)) not in versions:
            versions[types] = _load(function, arguments, folder, releases_gil=True)
        return versions[types](*arguments)

    return cast(Function, call)


def fixed_kernel(function: Function, releases_gil: bool = True) -> Function:
    """A kernel whose arguments' types never vary, so that they need not be worked out at each call."""
    versions, folder = list[Callable[..., Any]](), machine_code.folder_for(function)

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        if not versions:
            versions.append(_load(function, arguments, folder, releases_gil))
        return versions[0](*arguments)

    return cast(Function, call)


def short_kernel(function: Function) -> Function:
    """A fixed kernel that keeps the GIL, since to get that back from another thread would take longer."""
    return fixed_kernel(function, releases_gil=False)


def step(function: Function) -> Function:
    """Mark a function that kernels call. Called from Python, it runs uncompiled."""
    _new_steps.append((function, False))
    return function


def inlined_step(function: Function) -> Function:
    """A step whose call would cost more than its work, because it is passed many arrays."""
    _new_steps.append((function, True))
    return function


@contextmanager
def on_first_compile(announce: Callable[[], None]) -> Iterator[None]:
    """Call `announce` once, if a kernel has to be compiled within the block."""
    _listeners.append(once := functools.cache(announce))
    try:
        yield
    finally:
        _listeners.remove(once)


def _type_of(value: Any) -> object:
    """All that numba's type for a value depends on."""
    if isinstance(value, np.ndarray):
        flags = value.flags
        return value.dtype, value.ndim, flags.c_contiguous, flags.fnc, flags.writeable
    if isinstance(value, tuple):
        return type(value), *map(_type_of, value)
    return value.dtype if isinstance(value, np.generic) else type(value)


def _load(
    function: Callable[..., Any], arguments: tuple[Any, ...], folder: Path, releases_gil: bool
) -> Callable[..., Any]:
    with _loading:
        path = folder / machine_code.file_name(function, repr(_type_of(arguments)))
        if not (code := machine_code.read(path)):
            for announce in _listeners:
                announce()
            from tailsift.kernels import codegen

            while _new_steps:
                codegen.register_step(*_new_steps.pop())
            machine_code.write(path, code := codegen.compile_kernel(function, arguments, releases_gil))
        return machine_code.link(code)
