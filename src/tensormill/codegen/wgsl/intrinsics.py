"""Each intrinsic that reaches the generator, as WGSL. `functions` has written out the others."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from tensormill import tir
from tensormill.codegen.c.writer import Binding, Code, applied
from tensormill.codegen.emitters import Emitters
from tensormill.codegen.wgsl.arithmetic import UINT32, family, opaque, wrapped
from tensormill.codegen.wgsl.words import type_of
from tensormill.codegen.wgsl.writer import infix, integer, unsigned
from tensormill.ir import walk
from tensormill.runtime.gpu.webgpu_abi import shuffle_call
from tensormill.tir import Call, builtin

if TYPE_CHECKING:
    from tensormill.codegen.wgsl.expressions import ExpressionWriter

_EMITTERS = Emitters[list[Code]]()
_emits = _EMITTERS.emits
_BITWISE = {builtin.BITWISE_AND: "&", builtin.BITWISE_OR: "|", builtin.BITWISE_XOR: "^"}
_FUNCTIONS = {
    builtin.SQRT: "sqrt",
    builtin.FLOOR: "floor",
    builtin.CEIL: "ceil",
    builtin.TRUNC: "trunc",
    builtin.NEARBYINT: "round",
    builtin.FABS: "tm_fabs",
    builtin.COPYSIGN: "tm_copysign",
}


def emit(writer: ExpressionWriter, call: Call) -> list[Code]:
    return _EMITTERS.emit(writer, call, "WGSL")


@_emits(*_FUNCTIONS)
def _function(w: ExpressionWriter, call: Call, *args: Any) -> list[Code]:
    return [applied(_FUNCTIONS[call.op], *map(opaque, lane)) for lane in w.columns(args)]


@_emits(builtin.FMA)
def _multiply_add(w: ExpressionWriter, call: Call, *args: Any) -> list[Code]:
    """A driver may regroup a chain of these. With constant factors their order has a reason."""
    codes = []
    for a, b, c in w.columns(args):
        is_ordered = Binding.LITERAL in (a.binding, b.binding)
        addend = applied("tm_opaque", c) if is_ordered else opaque(c)
        codes.append(applied("fma", opaque(a), opaque(b), addend))
    return codes


@_emits(*_BITWISE)
def _bitwise(w: ExpressionWriter, call: Call, *args: Any) -> list[Code]:
    symbol = "!=" if call.dtype.is_bool and call.op is builtin.BITWISE_XOR else _BITWISE[call.op]
    return [infix(w.at_run_time(a), symbol, b) for a, b in w.columns(args)]


@_emits(builtin.SHIFT_LEFT, builtin.SHIFT_RIGHT)
def _shift(w: ExpressionWriter, call: Call, value: Any, places: Any) -> list[Code]:
    dtype, is_left, codes = call.dtype.scalar, call.op is builtin.SHIFT_LEFT, []
    for a, count in w.columns([value, places]):
        if places.dtype.bits == 64:
            count = applied("tm_count", count)
        else:
            count = w.cast(count, places.dtype.scalar, UINT32)
        if dtype.bits < 64 and count.bounds is not None and count.bounds[0] < 32:
            code = infix(w.at_run_time(a), "<<" if is_left else ">>", count)
        elif is_left:
            code = applied("tm_shl_64" if dtype.bits == 64 else f"tm_shl_{family(dtype)}", a, count)
        else:
            code = applied(f"tm_shr_{family(dtype)}", a, count)
        codes.append(wrapped(dtype, code) if is_left else code)
    return codes


@_emits(builtin.POPCOUNT, builtin.CLZ)
def _count_bits(w: ExpressionWriter, call: Call, value: Any) -> list[Code]:
    dtype, is_ones, codes = value.dtype.scalar, call.op is builtin.POPCOUNT, []
    for code in w.lanes(value):
        if dtype.bits == 64:
            count = applied("tm_popcount_64" if is_ones else "tm_clz_64", code)
        else:
            word = w.at_run_time(w.as_word(code, dtype))
            count = applied("countOneBits" if is_ones else "countLeadingZeros", word)
            if dtype.bits < 32 and not is_ones:
                count = infix(count, "-", unsigned(32 - dtype.bits))
        codes.append(w.cast(count, UINT32, call.dtype.scalar))
    return codes


@_emits(builtin.REINTERPRET)
def _reinterpret(w: ExpressionWriter, call: Call, value: Any) -> list[Code]:
    source, dtype, codes = value.dtype.scalar, call.dtype.scalar, w.lanes(value)
    if type_of(source) == type_of(dtype) and source.bits == dtype.bits:
        return codes
    if source.bits == dtype.bits:
        return [w.from_word(w.as_word(code, source), dtype) for code in codes]
    return w.unpacked(w.packed(codes, source), dtype, call.dtype.lanes)


@_emits(builtin.IF_THEN_ELSE)
def _if_then_else(w: ExpressionWriter, call: Call, condition: Any, *sides: Any) -> list[Code]:
    parts = (part for side in sides for part in walk(side, (tir.BufferLoad, Call)))
    if not any(not isinstance(part, Call) or part.op.get_attr("effect") for part in parts):
        return [w.choose(*lane) for lane in w.columns([condition, *sides])]
    holds, branches = w.value(condition), []
    results = [Code(w.names.fresh("chosen")) for _ in range(call.dtype.lanes)]
    for side in sides:
        with w.conditionally() as lines:
            for result, code in zip(results, w.lanes(side), strict=True):
                w.do(f"{result} = {code};")
        branches.append(lines)
    for result in results:
        w.do(f"var {result}: {type_of(call.dtype)};")
    w.block(f"if {holds}", *branches)
    return results


@_emits(builtin.THREAD_INDEX)
def _thread_index(w: ExpressionWriter, call: Call, tag: Any) -> list[Code]:
    is_thread, axis = tag.value.startswith("thread"), tag.value[-1]
    if is_thread and w.threads["xyz".index(axis)] == 1:
        return [integer(0)]  # which WGSL then knows to be the same for all threads
    return [Code(f"tm_{'thread' if is_thread else 'block'}.{axis}", Binding.POSTFIX)]


@_emits(builtin.SHUFFLE_XOR)
def _shuffle(w: ExpressionWriter, call: Call, value: Any, mask: Any) -> list[Code]:
    dtype, threads = call.dtype.scalar, math.prod(w.threads)
    words = w.packed(w.lanes(value), dtype)
    found = [
        w.define("other", Code(shuffle_call(threads, word.text, mask.value))) for word in words
    ]
    return w.unpacked(found, dtype, call.dtype.lanes)


@_emits(builtin.STORAGE_SYNC)
def _barrier(w: ExpressionWriter, call: Call, scope: Any) -> list[Code]:
    if scope.value == "global":
        w.do("storageBarrier();")
    w.do("workgroupBarrier();")
    w.note_change()
    return [integer(0)]


@_emits(builtin.PREFETCH)
def _prefetch(w: ExpressionWriter, call: Call, load: Any) -> list[Code]:
    return [integer(0)]
