"""Each intrinsic of `tir.builtin` that survives lowering, as LLVM instructions."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tensormill.base.dtype import BOOL
from tensormill.codegen.emitters import Emitters
from tensormill.codegen.llvm import calls
from tensormill.codegen.llvm.writer import CONTEXT, Value, constant, for_c, suffix_of, type_of
from tensormill.runtime.abi import Context
from tensormill.tir import Call, builtin, op

if TYPE_CHECKING:
    from tensormill.codegen.llvm.expressions import ExpressionWriter

_EMITTERS = Emitters[Value](calls.EMITTERS)
_emits = _EMITTERS.emits
_LLVM_MATH = {
    builtin.EXP: "exp", builtin.LOG: "log", builtin.SQRT: "sqrt", builtin.TANH: "tanh",
    builtin.SIN: "sin", builtin.COS: "cos", builtin.POW: "pow", builtin.FABS: "fabs",
    builtin.FLOOR: "floor", builtin.CEIL: "ceil", builtin.NEARBYINT: "nearbyint",
    builtin.COPYSIGN: "copysign", builtin.FMA: "fmuladd", builtin.EXP2: "exp2",
    builtin.LOG2: "log2", builtin.LOG10: "log10", builtin.TRUNC: "trunc", builtin.ROUND: "round",
    builtin.POPCOUNT: "ctpop",
}  # fmt: skip
_LIBRARY_MATH = (
    builtin.ERF, builtin.LOG1P, builtin.TAN, builtin.ASIN, builtin.ACOS, builtin.ATAN,
    builtin.ATAN2, builtin.SINH, builtin.COSH, builtin.ASINH, builtin.ACOSH, builtin.ATANH,
    builtin.HYPOT, builtin.NEXTAFTER, builtin.LDEXP,
)  # fmt: skip
_BITWISE = {builtin.BITWISE_AND: "and", builtin.BITWISE_OR: "or", builtin.BITWISE_XOR: "xor"}


def emit(writer: ExpressionWriter, call: Call) -> Value:
    return _EMITTERS.emit(writer, call, "LLVM")


@_emits(*_LLVM_MATH)
def _math(w: ExpressionWriter, call: Call, *args: Any) -> Value:
    if call.op is builtin.TRUNC and w.module.architecture == "riscv64":  # see `saturation`
        return w.value(op.copysign(op.floor(op.abs(*args)), *args))
    name = f"llvm.{_LLVM_MATH[call.op]}.{suffix_of(call.dtype)}"
    return w.call(type_of(call.dtype), name, *map(w.value, args))


@_emits(*_LIBRARY_MATH)
def _library_math(w: ExpressionWriter, call: Call, *args: Any) -> Value:
    scalar, operands = type_of(call.dtype.scalar), [w.value(arg) for arg in args]
    name = call.op.get_attr("libm") + ("f" if scalar == "float" else "")

    def of(values: list[Value]) -> Value:
        return w.call(scalar, name, *(for_c(x, arg.dtype.scalar) for x, arg in zip(values, args)))

    if call.dtype.lanes == 1:
        return of(operands)
    return w.vector([of([w.lane(x, at) for x in operands]) for at in range(call.dtype.lanes)])


@_emits(*_BITWISE)
def _bitwise(w: ExpressionWriter, call: Call, a: Any, b: Any) -> Value:
    return w.compute(type_of(call.dtype), f"{_BITWISE[call.op]} {w.value(a)}, {w.value(b).name}")


@_emits(builtin.CLZ)
def _count_leading_zeros(w: ExpressionWriter, call: Call, x: Any) -> Value:
    zero_is_poison = Value("i1", "0")
    count = w.call(type_of(x.dtype), f"llvm.ctlz.{suffix_of(x.dtype)}", w.value(x), zero_is_poison)
    return w.convert("zext" if x.dtype.bits < 32 else "trunc", count, type_of(call.dtype))


@_emits(builtin.ADDRESS_OF)
def _address_of(w: ExpressionWriter, call: Call, load: Any) -> Value:
    return w.address(load)


@_emits(builtin.SHIFT_LEFT, builtin.SHIFT_RIGHT)
def _shift(w: ExpressionWriter, call: Call, value: Any, places: Any) -> Value:
    name = "shl" if call.op is builtin.SHIFT_LEFT else "ashr" if call.dtype.is_signed else "lshr"
    # LLVM leaves a shift by the width or more undefined; here every bit is shifted out.
    bits, count, most = w.value(value), w.value(places), constant(call.dtype, call.dtype.bits - 1)
    mask = type_of(BOOL.with_lanes(call.dtype.lanes))
    is_within = w.compute(mask, f"icmp ule {count}, {most.name}")
    shifted = w.compute(bits.type, f"{name} {bits}, {w.select(is_within, count, most).name}")
    return shifted if name == "ashr" else w.select(is_within, shifted, constant(call.dtype, 0))


@_emits(builtin.REINTERPRET)
def _reinterpret(w: ExpressionWriter, call: Call, value: Any) -> Value:
    bits, wanted = w.value(value), type_of(call.dtype)
    if bits.type == "ptr":
        bits = w.convert("ptrtoint", bits, "i64")
    if wanted == "ptr":
        return w.convert("inttoptr", w.convert("bitcast", bits, "i64"), wanted)
    return w.convert("bitcast", bits, wanted)


@_emits(builtin.IF_THEN_ELSE)
def _if_then_else(w: ExpressionWriter, call: Call, condition: Any, *sides: Any) -> Value:
    if (padded := w.padded_load(condition, *sides)) is not None:
        return padded
    labels, end, incoming = (w.fresh("then"), w.fresh("else")), w.fresh("chosen"), []
    w.branch(w.value(condition), *labels)
    for label, side in zip(labels, sides):
        w.start(label)
        with w.conditionally():
            incoming.append(f"[ {w.value(side).name}, %{w.block} ]")
        w.jump(end)
    w.start(end)
    return w.compute(type_of(call.dtype), f"phi {type_of(call.dtype)} {', '.join(incoming)}")


@_emits(builtin.CHECKED)
def _checked(
    w: ExpressionWriter, call: Call, value: Any, condition: Any, message: Any, *shown: Any
) -> Value:
    w.check(condition, message.value, shown)
    return w.value(value)


@_emits(builtin.PREFETCH)
def _prefetch(w: ExpressionWriter, call: Call, load: Any) -> Value:
    for_reading, into_second_level, as_data = (Value("i32", text) for text in "021")
    return w.call(
        "void", "llvm.prefetch.p0", w.address(load), for_reading, into_second_level, as_data
    )


@_emits(builtin.BYTE_OFFSET)
def _byte_offset(w: ExpressionWriter, call: Call, address: Any, offset: Any) -> Value:
    return w.offset(w.value(address), w.value(offset).name)


@_emits(builtin.IS_NULL)
def _is_null(w: ExpressionWriter, call: Call, address: Any) -> Value:
    return w.compute("i1", f"icmp eq {w.value(address)}, null")


@_emits(builtin.COPY_BYTES)
def _copy_bytes(w: ExpressionWriter, call: Call, *args: Any) -> Value:
    return w.call("void", "llvm.memcpy.p0.p0.i64", *map(w.value, args), Value("i1", "0"))


@_emits(builtin.ALLOCATE_OUTPUT, builtin.RESERVE_ARENA, builtin.RESERVE_SCRATCH)
def _allocate(w: ExpressionWriter, call: Call, byte_count: Any) -> Value:
    size = w.value(byte_count)
    if call.op is builtin.ALLOCATE_OUTPUT:
        memory = w.call("ptr", "tensormill_allocate", size)
    else:
        region = Context.arena if call.op is builtin.RESERVE_ARENA else Context.scratch
        memory = w.call("ptr", "tensormill_reserve", w.offset(CONTEXT, region.offset), size)
    with w.failing_unless(w.compute("i1", f"icmp ne {memory}, null")):
        w.record_failure("out of memory: cannot allocate {0} bytes", size)
    return memory


_CONTEXT_FIELDS = {
    builtin.CONSTANTS: Context.constants,
    builtin.WORKER_COUNT: Context.threads,
    builtin.QUEUE: Context.queue,
}


@_emits(*_CONTEXT_FIELDS)
def _context_field(w: ExpressionWriter, call: Call) -> Value:
    return w.load(type_of(call.dtype), w.offset(CONTEXT, _CONTEXT_FIELDS[call.op].offset))


@_emits(builtin.WORKER_ID)
def _worker_id(w: ExpressionWriter, call: Call) -> Value:
    return w.worker or constant(call.dtype, 0)
