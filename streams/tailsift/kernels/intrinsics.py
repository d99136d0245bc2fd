"""Machine operations that numba lacks, or does slowly."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


def _type_copy_record(context: Any, target: Any, source: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, records: Any) -> None:
        cgutils.raw_memcpy(builder, records[0], records[1], ir.IntType(64)(target.size), 1)

    return types.void(target, target), emit


def _type_clear_record(context: Any, target: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, records: Any) -> None:
        cgutils.memset(builder, records[0], ir.IntType(64)(target.size), 0)

    return types.void(target), emit


def _type_copy_bytes(context: Any, target: Any, at: Any, source: Any, start: Any, count: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        into = pointer_to(context, builder, target, arguments[0], arguments[1])
        cgutils.raw_memcpy(
            builder, into, pointer_to(context, builder, source, *arguments[2:4]), arguments[4], 1
        )

    return types.void(target, types.int64, source, types.int64, types.int64), emit


def _type_word_at(context: Any, data: Any, at: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = pointer_to(context, builder, data, *arguments)
        return builder.load(builder.bitcast(pointer, ir.IntType(64).as_pointer()), align=1)

    return types.uint64(data, types.int64), emit


def _type_prefetch(context: Any, array: Any, at: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        flag = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, flag, flag, flag])
        pointer = builder.bitcast(pointer_to(context, builder, array, *arguments), cgutils.voidptr_t)
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        size = context.get_abi_sizeof(context.get_data_type(array.dtype))
        for offset in {*range(0, size, 64), size - 1} if size > 8 else [0]:
            line = builder.gep(pointer, [flag(offset)])
            builder.call(function, [line, flag(0), flag(3), flag(1)])  # to read, into every cache, as data

    return types.void(array, types.int64), emit


def pointer_to(context: Any, builder: Any, kind: Any, array: Any, at: Any) -> Any:
    return builder.gep(context.make_array(kind)(context, builder, array).data, [at])


copy_record = intrinsic(_type_copy_record)  # (target, source); an assignment goes byte by byte
clear_record = intrinsic(_type_clear_record)
copy_bytes = intrinsic(_type_copy_bytes)  # (target, at, source, start, count), which must not overlap
word_at = intrinsic(_type_word_at)  # (bytes, at): eight of them, little-endian, at any alignment
prefetch = intrinsic(_type_prefetch)  # (array, at)
