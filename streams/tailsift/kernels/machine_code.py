"""Keeps compiled kernels on disk, for each version of their source, and links them into the process."""

import builtins
import ctypes
import functools
import hashlib
import importlib.machinery
import importlib.util
import itertools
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
_numbers = itertools.count()
_linked: list[object] = []  # LLVM unloads code that nothing refers to


class MachineCode(msgspec.Struct):
    object_file: bytes
    entry_point: str  # the name of the function that takes Python objects
    environment: str  # the name of a pointer that must be set, though kernels read nothing through it
    imports: list[str]  # the names that the object file uses and does not define
    has_addresses: bool  # of large constant arrays, which hold only in the process that compiled it


def path_of(function: Callable[..., Any], types: str) -> Path:
    root = os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir("tailsift")
    room, digest = function.__module__.split(".")[1], hashlib.sha256(types.encode()).hexdigest()[:16]
    return Path(root, f"{room}-{_version_of(room)}", f"{function.__module__}.{function.__name__}-{digest}")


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
    builder, symbols = llvm.JITLibraryBuilder().add_object_img(code.object_file), _numbas_symbols()
    for name in symbols.keys() & code.imports:
        builder.import_symbol(name, symbols[name])
    builder.add_current_process().export_symbol(code.entry_point).export_symbol(code.environment)
    _linked.append(library := builder.link(_linker(), f"kernel{next(_numbers)}"))
    ctypes.c_void_p.from_address(library[code.environment]).value = id(None)
    entry_point = _EntryPoint(library[code.entry_point])
    return lambda *arguments: entry_point(None, arguments, None)


@functools.cache
def _linker() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.create_lljit_compiler()


def _numbas_folder() -> Path:
    spec: Any = importlib.util.find_spec("numba")
    return Path(spec.origin).parent


@functools.cache
def _numbas_symbols() -> dict[str, int]:
    """The C functions that numba's code calls, from its extension module alone."""
    spec = importlib.machinery.PathFinder.find_spec("numba._helperlib", [str(_numbas_folder())])
    assert spec
    helpers = importlib.util.module_from_spec(spec).c_helpers
    errors = {f"PyExc_{name}": id(each) for name, each in vars(builtins).items() if name.endswith("Error")}
    return {f"numba_{name}": address for name, address in helpers.items()} | errors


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
