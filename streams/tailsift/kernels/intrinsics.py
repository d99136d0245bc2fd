"""Machine operations that numba lacks or does slowly, among them SIMD tests of many bytes or keys."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from tailsift.kernels.compiler import step
from tailsift.kernels.text import Bytes

_WIDTH = 32
_SPACE, _BACKSLASH, _DELETE = b" \\\x7f"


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


@step
def is_plain(data: Bytes, start: int, end: int, also: int) -> bool:
    """Whether it is all printable ASCII, with neither a backslash nor the byte `also`."""
    while start < end and start + _WIDTH <= len(data):
        if _odd_bytes(data, start, also) & ((1 << min(end - start, _WIDTH)) - 1):
            return False
        start += _WIDTH
    while (
        start < end and _SPACE <= data[start] < _DELETE and data[start] != _BACKSLASH and data[start] != also
    ):
        start += 1
    return start >= end


def _type_odd_bytes(context: Any, data: Any, at: Any, also: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        some = _load(context, builder, data, arguments[0], arguments[1], _WIDTH)
        odd = builder.icmp_signed("==", some, _spread(builder, arguments[2], some))
        # The bytes are taken as signed, so those beyond ASCII are below the space.
        for test, byte in (("<", _SPACE), ("==", _BACKSLASH), ("==", _DELETE)):
            odd = builder.or_(odd, builder.icmp_signed(test, some, some.type([byte] * _WIDTH)))
        return builder.zext(builder.bitcast(odd, ir.IntType(_WIDTH)), ir.IntType(64))

    return types.int64(data, types.int64, types.uint8), emit


def _type_among_eight(context: Any, keys: Any, at: Any, key: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        some = _load(context, builder, keys, arguments[0], arguments[1], 8)
        equal = builder.bitcast(
            builder.icmp_signed("==", some, _spread(builder, arguments[2], some)), ir.IntType(8)
        )
        return builder.zext(builder.cttz(equal, cgutils.false_bit), ir.IntType(64))

    return types.int64(keys, types.uint64, types.uint64), emit


def _load(context: Any, builder: Any, kind: Any, array: Any, at: Any, count: int) -> Any:
    vector = ir.VectorType(context.get_data_type(kind.dtype), count)
    return builder.load(
        builder.bitcast(pointer_to(context, builder, kind, array, at), vector.as_pointer()), align=1
    )


def _spread(builder: Any, value: Any, like: Any) -> Any:
    one = builder.insert_element(like.type(None), value, cgutils.int32_t(0))
    return builder.shuffle_vector(one, one, ir.VectorType(cgutils.int32_t, like.type.count)(None))


among_eight = intrinsic(_type_among_eight)  # (keys, at, key): which of the next eight it is, or 8
_odd_bytes = intrinsic(_type_odd_bytes)  # a bit for each of the next bytes, set where it is not plain
