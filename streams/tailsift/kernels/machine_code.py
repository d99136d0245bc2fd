"""Keeps compiled kernels on disk, for each version of their source, and links them into the process."""

import ctypes
import functools
import hashlib
import importlib.machinery
import importlib.util
import os
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm
import msgspec
import numpy as np
import platformdirs

from tailsift.files import replace_file

_PACKAGE = Path(__file__).parent.parent
_ALSO_COMPILED = ("compiler.py", "codegen.py", "instructions.py", "machine_code.py", "layout.py", "slots.py")
# numba gives a kernel the signature of a C extension's function: self, arguments and keywords.
_EntryPoint = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)


class MachineCode(msgspec.Struct):
    object_file: bytes
    entry_point: str  # the name of the function that takes Python objects
    environment: str  # the name of a pointer that must be set, though kernels read nothing through it
    has_addresses: bool  # of large constant arrays, which hold only in the process that compiled it


def folder_for(function: Callable[..., Any]) -> Path:
    """Ask as soon as the function is imported, since its source may be upgraded while the process runs."""
    root = os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir("tailsift")
    room = function.__module__.split(".")[1]
    return Path(root, f"{room}-{_version_of(room)}")


def file_name(function: Callable[..., Any], types: str) -> str:
    return f"{function.__module__}.{function.__name__}-{hashlib.sha256(types.encode()).hexdigest()[:16]}"


def read(path: Path) -> MachineCode | None:
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.msgpack.decode(path.read_bytes(), type=MachineCode)
    return None


def write(path: Path, code: MachineCode) -> None:
    """A cache that cannot be written costs the next run time, which is no reason to stop this one."""
    if code.has_addresses:
        return
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        replace_file(path, msgspec.msgpack.encode(code))


def link(code: MachineCode) -> Callable[..., Any]:
    linker = _linker()
    linker.add_object_file(llvm.ObjectFileRef.from_data(code.object_file))
    linker.finalize_object()
    ctypes.c_void_p.from_address(linker.get_global_value_address(code.environment)).value = id(None)
    entry_point = _EntryPoint(linker.get_function_address(code.entry_point))
    return lambda *arguments: entry_point(None, arguments, None)


@functools.cache
def _linker() -> Any:
    """Set up as numba's own is. The C functions that its code calls come from its extension module alone."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    spec: Any = importlib.machinery.PathFinder.find_spec("numba._helperlib", [str(_numbas_folder())])
    for name, address in importlib.util.module_from_spec(spec).c_helpers.items():
        llvm.add_symbol(f"numba_{name}", address)
    llvm.add_symbol("_Py_NoneStruct", id(None))
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(jit=True)
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)


def _numbas_folder() -> Path:
    spec: Any = importlib.util.find_spec("numba")
    return Path(spec.origin).parent


@functools.cache
def _version_of(room: str) -> str:
    """A digest of the tools, the processor, and the source that the room's kernels can include."""
    options = sorted(each for each in os.environ.items() if re.match("NUMBA_(?!CACHE_DIR)", each[0]))
    processor = llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    tools = sys.version, np.__version__, llvmlite.__version__
    digest = hashlib.sha256((_numbas_folder() / "_version.py").read_bytes())
    digest.update(repr((tools, processor, options)).encode())
    for folder in sorted({"kernels", "stats", room}):
        for path in sorted((_PACKAGE / folder).rglob("*.py")):
            source = path.read_bytes()
            if b"kernels.compiler" in source or path.name in _ALSO_COMPILED:
                digest.update(source)
    return digest.hexdigest()[:16]
