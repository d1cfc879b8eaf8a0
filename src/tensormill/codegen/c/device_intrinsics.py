"""The intrinsics that a GPU's kernel may hold: those of C that only compute, and its own."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tensormill.base.dtype import INT32
from tensormill.base.errors import UnsupportedError
from tensormill.codegen.c import intrinsics
from tensormill.codegen.c.names import string_literal
from tensormill.codegen.c.writer import Binding, Code, applied, converted
from tensormill.codegen.emitters import Emitters
from tensormill.codegen.externs import extern_call
from tensormill.tir import Call, StringImm, builtin

if TYPE_CHECKING:
    from tensormill.codegen.c.device import KernelWriter

_OF_C = (builtin.REINTERPRET, builtin.IF_THEN_ELSE, builtin.PREFETCH)
EMITTERS = Emitters[intrinsics.Emitted](
    (intrinsic, emitter)
    for intrinsic, emitter in intrinsics.EMITTERS.items()
    if intrinsic in _OF_C or intrinsic.get_attr("numpy")
)
emits = EMITTERS.emits


@emits(builtin.THREAD_INDEX)
def _thread_index(w: KernelWriter, call: Call, tag: Any) -> Code:
    index = Code(w.dialect.thread_indices.get(tag.value, tag.value), Binding.POSTFIX)
    return converted(w.dialect.type_of(INT32), index, (0, w.extent_of(tag.value) - 1))


@emits(builtin.STORAGE_SYNC)
def _storage_sync(w: KernelWriter, call: Call, scope: Any, *_: Any) -> None:
    w.do(w.dialect.barriers["global" if scope.value == "global" else "shared"])


@emits(builtin.SHUFFLE_XOR)
def _shuffle_xor(w: KernelWriter, call: Call, value: Any, mask: Any) -> list[Code]:
    if "shuffle_xor" not in w.dialect.operations:
        raise UnsupportedError(
            f"{w.dialect.name} does not promise warps", hint="leave thread_warp_size at 1"
        )
    dtype = call.dtype.scalar
    moved = dtype if dtype.bits >= 32 else INT32
    lanes = (w.operation("shuffle_xor", moved, code, w.value(mask)) for code in w.lanes(value))
    return [w.pinned(dtype, w.cast(code, moved, dtype)) for code in lanes]


@emits(builtin.ADDRESS_OF)
def _address_of(w: KernelWriter, call: Call, load: Any) -> Code:
    return Code(f"&{w.elements(load)[0]}", Binding.PREFIX)


@emits(*intrinsics.EXTERN_CALLS)
def _call_extern(w: KernelWriter, call: Call, *_: Any) -> Code | None:
    """The callee is the language's own, or imported, and so needs no prototype."""
    name, args, _fixed = extern_call(call)
    if any(part.dtype.lanes > 1 for part in (call, *args)):
        raise UnsupportedError(f"{w.dialect.name} cannot pass a vector to or from {name}")
    code = applied(name, *(_argument(w, arg) for arg in args))
    if call.dtype != "void" and call is not w.discarded:
        return w.pinned(call.dtype, code)
    w.do(f"{code};")
    return None


def _argument(w: KernelWriter, arg: Any) -> Code:
    """The type must be exact, since it chooses among functions of one name."""
    if isinstance(arg, StringImm):
        return Code(string_literal(arg.value))
    if arg in w.arrays:
        return w.arrays[arg][0]
    code = w.value(arg)
    return w.typed(arg.dtype, code, code)
