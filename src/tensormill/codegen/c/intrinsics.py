"""Each intrinsic of `tir.builtin` that survives lowering, as C."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tensormill.base.dtype import HANDLE, INT32, INT64
from tensormill.base.errors import UnsupportedError
from tensormill.codegen.c import helpers
from tensormill.codegen.c.arithmetic import infix, negated
from tensormill.codegen.c.names import mangled, string_literal
from tensormill.codegen.c.writer import Binding, Code, applied, converted
from tensormill.codegen.emitters import Emitters
from tensormill.codegen.externs import extern_call
from tensormill.tir import Call, builtin
from tensormill.tir.builtin import Field

if TYPE_CHECKING:
    from tensormill.codegen.c.expressions import ExpressionWriter

Emitted = Code | list[Code] | None

EXTERN_CALLS = (builtin.CALL_EXTERN, builtin.CALL_PURE_EXTERN)
OWN_CALLS = (builtin.CALL_KERNEL, builtin.CALL_NESTED)
WRITING = frozenset({*EXTERN_CALLS, *OWN_CALLS, builtin.STRUCT_SET, builtin.COPY_BYTES})

EMITTERS = Emitters[Emitted]()
emits = EMITTERS.emits
_FULL_WIDTH = (Field.KIND, Field.INTEGER, Field.POINTER, Field.DATA, Field.EXTENT, Field.STRIDE)
_BITWISE = {builtin.BITWISE_AND: "&", builtin.BITWISE_OR: "|", builtin.BITWISE_XOR: "^"}


def emit(writer: ExpressionWriter, call: Call, table: Emitters[Emitted] = EMITTERS) -> list[Code]:
    if call.op.get_attr("libm"):
        return _math(writer, call, *call.args)
    result = table.emit(writer, call, writer.dialect.name)
    if result is None:
        return [Code("0") if call.dtype == "void" else writer.constant(call.dtype, 0)]
    return [result] if isinstance(result, Code) else result


def function_symbol(name: str) -> str:
    return f"tm_function_{mangled(name)}"


def _math(w: ExpressionWriter, call: Call, *args: Any) -> list[Code]:
    name, types = call.op.get_attr("libm"), [w.dialect.type_of(arg.dtype) for arg in args]
    return [w.math(name, call.dtype.scalar, *lane, of=types) for lane in w.columns(args)]


@emits(builtin.FMA)
def _multiply_add(w: ExpressionWriter, call: Call, *args: Any) -> list[Code]:
    if w.module.has_fma:
        return [w.math("fma", call.dtype.scalar, *lane) for lane in w.columns(args)]
    return [infix(infix(a, "*", b), "+", c) for a, b, c in w.columns(args)]


@emits(*_BITWISE)
def _bitwise(w: ExpressionWriter, call: Call, *args: Any) -> list[Code]:
    dtype, symbol = call.dtype.scalar, _BITWISE[call.op]
    return [infix(w.typed(dtype, a, b), symbol, b) for a, b in w.columns(args)]


@emits(builtin.SHIFT_LEFT, builtin.SHIFT_RIGHT, builtin.POPCOUNT, builtin.CLZ)
def _bit_operation(w: ExpressionWriter, call: Call, *args: Any) -> list[Code]:
    dtype = args[0].dtype.scalar
    name = {
        builtin.SHIFT_LEFT: "shl",
        builtin.SHIFT_RIGHT: "shr" if dtype.is_signed else "ushr",
        builtin.POPCOUNT: "popcount",
        builtin.CLZ: "clz",
    }[call.op]
    return [w.operation(name, dtype, *lane, result=call.dtype.scalar) for lane in w.columns(args)]


@emits(builtin.REINTERPRET)
def _reinterpret(w: ExpressionWriter, call: Call, value: Any) -> list[Code]:
    source, dtype, codes = value.dtype, call.dtype, w.lanes(value)
    if source.is_bool or dtype.is_bool or source.lanes != dtype.lanes:
        before, after = (w.dialect.type_of(each, in_memory=True) for each in (source, dtype))
        members = f"{before} from[{source.lanes}]; {after} to[{dtype.lanes}];"
        both = w.define(
            "both", f"union {{ {members} }}", Code(f"{{{{{', '.join(map(str, codes))}}}}}")
        )
        codes = [Code(f"{both}.to[{lane}]", Binding.POSTFIX) for lane in range(dtype.lanes)]
        return [infix(code, "!=", Code("0")) if dtype.is_bool else code for code in codes]
    if w.dialect.type_of(source) == w.dialect.type_of(dtype):
        return codes
    return [w.operation("reinterpret", source.scalar, code, result=dtype.scalar) for code in codes]


@emits(builtin.IF_THEN_ELSE)
def _if_then_else(w: ExpressionWriter, call: Call, condition: Any, *sides: Any) -> list[Code]:
    dtype, holds = call.dtype.scalar, w.value(condition)
    # These are chosen first, so that no name inside a branch hides them.
    results = [Code(w.names.fresh("chosen")) for _ in range(call.dtype.lanes)]
    branches, values = [], []
    for side in sides:
        with w.conditionally() as lines:
            values.append(w.lanes(side))
        branches.append(lines)
    if not any(branches) and len(results) == 1:
        return [w.choose(dtype, holds, values[0][0], values[1][0])]
    for result, *chosen in zip(results, *values, strict=True):
        w.do(f"{w.dialect.type_of(dtype)} {result};")
        for lines, code in zip(branches, chosen):
            lines.append(f"{result} = {code};")
    w.block(f"if ({holds})", *branches)
    return results


@emits(builtin.CHECKED)
def _checked(
    w: ExpressionWriter, call: Call, value: Any, condition: Any, message: Any, *shown: Any
) -> list[Code]:
    w.check(condition, message.value, shown)
    return w.lanes(value)


@emits(builtin.PREFETCH)
def _prefetch(w: ExpressionWriter, call: Call, load: Any) -> None:
    """It is only a hint, and C may not even compute an address outside an array."""


@emits(builtin.ADDRESS_OF)
def _address_of(w: ExpressionWriter, call: Call, load: Any) -> Code:
    return Code(f"(void*)&{w.elements(load)[0]}", Binding.PREFIX)


@emits(builtin.BYTE_OFFSET)
def _byte_offset(w: ExpressionWriter, call: Call, address: Any, offset: Any) -> Code:
    return converted("void*", infix(converted("char*", w.value(address)), "+", w.value(offset)))


@emits(builtin.IS_NULL)
def _is_null(w: ExpressionWriter, call: Call, address: Any) -> Code:
    return negated(w.value(address))


def _member(struct: Code, index: Code, field: Field) -> tuple[Code, str]:
    """A field of a structure, and the type that a value must have to be stored there."""
    if field in (Field.KIND, Field.INTEGER, Field.REAL, Field.POINTER):
        member = field if field is Field.KIND else f"payload.{field}"
        text = f"({converted('tm_argument*', struct)})[{index}].{member}"
    elif field is Field.WORD:
        text = f"({converted('int64_t*', struct)})[{index}]"
    else:
        spelled = {Field.EXTENT: f"shape[{index}]", Field.STRIDE: f"strides[{index}]"}
        member = "data" if field is Field.ADDRESS else spelled.get(field, field)
        text = f"({converted('tm_tensor*', struct)})->{member}"
    is_pointer = field in (Field.POINTER, Field.DATA, Field.ADDRESS, Field.SHAPE, Field.STRIDES)
    held = "void*" if is_pointer else "double" if field is Field.REAL else "int64_t"
    return Code(text, Binding.POSTFIX), held


@emits(builtin.STRUCT_GET)
def _struct_get(w: ExpressionWriter, call: Call, struct: Any, index: Any, field: Any) -> Code:
    member, held = _member(w.value(struct), w.value(index), Field(field.value))
    wanted = w.dialect.type_of(call.dtype)
    is_exact = wanted == held and field.value in _FULL_WIDTH
    return w.read(call.dtype, member if is_exact else converted(wanted, member))


@emits(builtin.STRUCT_SET)
def _struct_set(
    w: ExpressionWriter, call: Call, struct: Any, index: Any, field: Any, value: Any
) -> None:
    member, held = _member(w.value(struct), w.value(index), Field(field.value))
    code = w.value(value)
    w.do(f"{member} = {code if w.dialect.type_of(value.dtype) == held else converted(held, code)};")


@emits(builtin.STACK_ALLOCA)
def _stack_alloca(w: ExpressionWriter, call: Call, byte_count: Any) -> Code:
    name = f"tm_frame_{len(w.prologue)}"
    w.prologue.append(f"int64_t {name}[{max(-(-byte_count.value // 8), 1)}];")
    return converted("void*", Code(name))


@emits(*EXTERN_CALLS)
def _call_extern(w: ExpressionWriter, call: Call, *_: Any) -> Code | None:
    name, args, fixed = extern_call(call)
    if any(part.dtype.lanes > 1 for part in (call, *args)):
        raise UnsupportedError(f"{w.dialect.name} cannot pass a vector to or from {name}")
    result = "void" if call.dtype == "void" else w.dialect.type_of(call.dtype)
    types = [w.dialect.type_of(arg.dtype) for arg in args]
    values = [w.value(arg) for arg in args]
    if fixed is not None:  # no prototype converts these
        values[fixed:] = map(converted, types[fixed:], values[fixed:])
        types[fixed:] = ["..."]
    code = applied(w.module.external(name, result, types), *values)
    if result != "void" and call is not w.discarded:
        return w.pinned(call.dtype, code)
    w.do(f"{code};")
    return None


@emits(*OWN_CALLS)
def _call_kernel(w: ExpressionWriter, call: Call, symbol: Any, place: Any, *args: Any) -> None:
    name, values = symbol.value, [code for arg in args for code in w.lanes(arg)]
    if name in w.module.functions:
        callee = w.module.functions[name]
    elif name in helpers.SUPPORT:
        callee = w.module.support(name)
    else:
        types = [w.dialect.type_of(arg.dtype) for arg in args for _ in range(arg.dtype.lanes)]
        callee = w.module.external(function_symbol(name), "int32_t", ["tm_context*", *types])
    status = applied(callee, "context", *values)
    if call.op is builtin.CALL_NESTED:
        nested, support = w.names.fresh("nested"), w.module.support
        w.do(f"tm_context {nested};")
        w.do(f"if ({support('tensormill_enter')}(context, &{nested})) return 1;")
        status = w.pinned(INT32, applied(callee, f"&{nested}", *values))
        w.do(f"{support('tensormill_leave')}(context, &{nested});")
    fence = [w.dialect.round_calls] if w.dialect.round_calls else []
    w.lines += [] if w.lines[-1:] == fence else fence
    if place.value:
        w.block(f"if ({status})", [f"context->place = {string_literal(place.value)};", "return 1;"])
    else:
        w.do(f"if ({status}) return 1;")
    w.lines += fence


@emits(builtin.RET)
def _return(w: ExpressionWriter, call: Call, *_: Any) -> None:
    w.do("return 0;")


@emits(builtin.COPY_BYTES)
def _copy_bytes(w: ExpressionWriter, call: Call, *args: Any) -> None:
    w.do(f"{applied(w.module.support('tensormill_copy'), *map(w.value, args))};")


@emits(builtin.ALLOCATE_OUTPUT, builtin.RESERVE_ARENA, builtin.RESERVE_SCRATCH)
def _allocate(w: ExpressionWriter, call: Call, byte_count: Any) -> Code:
    size = w.pinned(INT64, w.value(byte_count))
    if call.op is builtin.ALLOCATE_OUTPUT:
        request = applied(w.module.support("tensormill_allocate"), size)
    else:
        region = "&context->arena" if call.op is builtin.RESERVE_ARENA else "&context->scratch"
        request = applied(w.module.support("tensormill_reserve"), region, f"{region}_size", size)
    memory = w.pinned(HANDLE, request)
    w.block(f"if (!{memory})", [w.failure("out of memory: cannot allocate {0} bytes", size)])
    return memory


@emits(builtin.CONSTANTS)
def _constants(w: ExpressionWriter, call: Call) -> Code:
    return Code("context->constants", Binding.POSTFIX)


@emits(builtin.WORKER_COUNT, builtin.WORKER_ID)
def _only_worker(w: ExpressionWriter, call: Call) -> Code:
    return w.constant(call.dtype, int(call.op is builtin.WORKER_COUNT))
