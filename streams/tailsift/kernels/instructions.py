"""The LLVM instructions for each function of `intrinsics.py`. Only the compiler imports this."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, type_callable

from tailsift.kernels import intrinsics

Emitter = Callable[[Any, Any, Any, Any], Any]  # takes numba's context, a builder, the types and the values
_SPACE, _BACKSLASH, _DELETE = b" \\\x7f"
_WORD = ir.IntType(64)


def _emits(function: Callable[..., Any], result: Any, *parameters: Any) -> Callable[[Emitter], Emitter]:
    """A parameter of None takes its argument's type, and the others convert theirs."""

    def signature_of(*given: Any) -> Any:
        return result(*(each or argument for each, argument in zip(parameters, given, strict=True)))

    def register(emit: Emitter) -> Emitter:
        type_callable(function)(lambda _: _with_arity(signature_of, function))
        lower_builtin(function, types.VarArg(types.Any))(
            lambda context, builder, signature, values: (
                emit(context, builder, signature.args, values) or context.get_dummy_value()
            )
        )
        return emit

    return register


def _with_arity(typer: Any, function: Callable[..., Any]) -> Any:
    """numba reads the names of a call's arguments from the signature of its typer."""
    typer.__wrapped__ = function
    return typer


@_emits(intrinsics.copy_record, types.void, None, None)
def _copy_record(context: Any, builder: Any, kinds: Any, records: Any) -> None:
    assert kinds[0] == kinds[1]
    cgutils.raw_memcpy(builder, records[0], records[1], _WORD(kinds[0].size), 1)


@_emits(intrinsics.clear_record, types.void, None)
def _clear_record(context: Any, builder: Any, kinds: Any, records: Any) -> None:
    cgutils.memset(builder, records[0], _WORD(kinds[0].size), 0)


@_emits(intrinsics.copy_bytes, types.void, None, types.int64, None, types.int64, types.int64)
def _copy_bytes(context: Any, builder: Any, kinds: Any, values: Any) -> None:
    target = _pointer(context, builder, kinds[0], *values[:2])
    cgutils.raw_memcpy(builder, target, _pointer(context, builder, kinds[2], *values[2:4]), values[4], 1)


@_emits(intrinsics.word_at, types.uint64, None, types.int64)
def _word_at(context: Any, builder: Any, kinds: Any, values: Any) -> Any:
    pointer = _pointer(context, builder, kinds[0], *values)
    return builder.load(builder.bitcast(pointer, _WORD.as_pointer()), align=1)


@_emits(intrinsics.prefetch, types.void, None, types.int64)
def _prefetch(context: Any, builder: Any, kinds: Any, values: Any) -> None:
    flag = ir.IntType(32)
    kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, flag, flag, flag])
    pointer = builder.bitcast(_pointer(context, builder, kinds[0], *values), cgutils.voidptr_t)
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    size = context.get_abi_sizeof(context.get_data_type(kinds[0].dtype))
    for offset in {*range(0, size, 64), size - 1} if size > 8 else [0]:
        line = builder.gep(pointer, [flag(offset)])
        builder.call(function, [line, flag(0), flag(3), flag(1)])  # to read, into every cache, as data


@_emits(intrinsics.odd_bytes, types.int64, None, types.int64, types.uint8)
def _odd_bytes(context: Any, builder: Any, kinds: Any, values: Any) -> Any:
    width = intrinsics.VECTOR_BYTES
    some = _load(context, builder, kinds[0], values[0], values[1], width)
    odd = builder.icmp_signed("==", some, _spread(builder, values[2], some))
    # The bytes are taken as signed, so those beyond ASCII are below the space.
    for test, byte in (("<", _SPACE), ("==", _BACKSLASH), ("==", _DELETE)):
        odd = builder.or_(odd, builder.icmp_signed(test, some, some.type([byte] * width)))
    return builder.zext(builder.bitcast(odd, ir.IntType(width)), _WORD)


@_emits(intrinsics.among_eight, types.int64, None, types.uint64, types.uint64)
def _among_eight(context: Any, builder: Any, kinds: Any, values: Any) -> Any:
    some = _load(context, builder, kinds[0], values[0], values[1], 8)
    equal = builder.icmp_signed("==", some, _spread(builder, values[2], some))
    return builder.zext(builder.cttz(builder.bitcast(equal, ir.IntType(8)), cgutils.false_bit), _WORD)


@_emits(intrinsics.find, types.int64, None, types.int64, types.int64, types.int32)
def _find(context: Any, builder: Any, kinds: Any, values: Any) -> Any:
    array, start, end, byte = values
    first = _pointer(context, builder, kinds[0], array, start)
    size = builder.select(builder.icmp_signed("<", start, end), builder.sub(end, start), _WORD(0))
    kind = ir.FunctionType(first.type, [first.type, byte.type, _WORD])
    hit = builder.call(cgutils.get_or_insert_function(builder.module, kind, "memchr"), [first, byte, size])
    distance = builder.sub(builder.ptrtoint(hit, _WORD), builder.ptrtoint(first, _WORD))
    return builder.select(cgutils.is_null(builder, hit), end, builder.add(start, distance))


@_emits(intrinsics.folded_product, types.uint64, types.uint64, types.uint64)
def _folded_product(context: Any, builder: Any, kinds: Any, words: Any) -> Any:
    wide = ir.IntType(128)
    product = builder.mul(builder.zext(words[0], wide), builder.zext(words[1], wide))
    return builder.xor(builder.trunc(product, _WORD), builder.trunc(builder.lshr(product, wide(64)), _WORD))


def _pointer(context: Any, builder: Any, kind: Any, array: Any, at: Any) -> Any:
    return builder.gep(context.make_array(kind)(context, builder, array).data, [at])


def _load(context: Any, builder: Any, kind: Any, array: Any, at: Any, count: int) -> Any:
    vector = ir.VectorType(context.get_data_type(kind.dtype), count)
    pointer = builder.bitcast(_pointer(context, builder, kind, array, at), vector.as_pointer())
    return builder.load(pointer, align=1)


def _spread(builder: Any, value: Any, like: Any) -> Any:
    one = builder.insert_element(like.type(None), value, cgutils.int32_t(0))
    return builder.shuffle_vector(one, one, ir.VectorType(cgutils.int32_t, like.type.count)(None))
