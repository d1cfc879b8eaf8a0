"""The small functions that generated C may call. A module gets only those that it uses."""

from __future__ import annotations

import ctypes
from typing import Any, NamedTuple

from tensormill.runtime import abi


class Operation(NamedTuple):
    """An operation that C leaves undefined for some operands, or lacks.

    $T is the operands' type, of $bits bits; $U its unsigned twin; $W an unsigned type that is not
    promoted to int; and $R the result's type, from $least to $greatest.
    """

    parameters: str
    body: str


_SHIFTED = "$T a, $T count"

OPERATIONS = {
    "add": Operation("$T a, $T b", "return ($T)(($W)a + ($W)b);"),
    "sub": Operation("$T a, $T b", "return ($T)(($W)a - ($W)b);"),
    "mul": Operation("$T a, $T b", "return ($T)(($W)a * ($W)b);"),
    "div": Operation("$T a, $T b", "return b == 0 ? 0 : b == -1 ? ($T)(0 - ($W)a) : a / b;"),
    "mod": Operation("$T a, $T b", "return b == 0 || b == -1 ? 0 : a % b;"),
    "udiv": Operation("$T a, $T b", "return b == 0 ? 0 : a / b;"),
    "umod": Operation("$T a, $T b", "return b == 0 ? 0 : a % b;"),
    "min": Operation("$T a, $T b", "return a < b ? a : b;"),
    "max": Operation("$T a, $T b", "return a > b ? a : b;"),
    "shl": Operation(_SHIFTED, "return ($U)count < $bits ? ($T)(($W)a << count) : 0;"),
    "shr": Operation(_SHIFTED, "return a >> (($U)count < $bits ? count : $bits - 1);"),
    "ushr": Operation(_SHIFTED, "return count < $bits ? a >> count : 0;"),
    "popcount": Operation(
        "$T a", "$R n = 0; for ($W rest = ($U)a; rest; rest &= rest - 1) ++n; return n;"
    ),
    "clz": Operation(
        "$T a", "$R n = $bits; for ($W rest = ($U)a; rest; rest >>= 1) --n; return n;"
    ),
    "saturate": Operation(
        "$T a",
        "return a != a ? 0 : a <= ($T)$least ? $least : a >= ($T)$greatest ? $greatest : ($R)a;",
    ),
    "reinterpret": Operation("$T a", "union { $T from; $R to; } both = {a}; return both.to;"),
}

_STRUCT_NAMES: dict[Any, str] = {
    abi.Context: "tm_context",
    abi.DLTensor: "tm_tensor",
    abi.Payload: "tm_payload",
    abi.Argument: "tm_argument",
}
_MEMBER_TYPES: dict[Any, str] = {
    ctypes.c_int32: "int32_t",
    ctypes.c_uint32: "uint32_t",
    ctypes.c_int64: "int64_t",
    ctypes.c_uint64: "uint64_t",
    ctypes.c_double: "double",
    ctypes.c_void_p: "void*",
    ctypes.c_char_p: "const char*",
    ctypes.POINTER(ctypes.c_int64): "int64_t*",
    **_STRUCT_NAMES,
}


def structures() -> str:
    """Those of `runtime.abi`, which stays their one definition."""

    def member(name: str, kind: Any) -> str:
        if issubclass(kind, ctypes.Array):
            return f"{_MEMBER_TYPES[kind._type_]} {name}[{kind._length_}]"
        return f"{_MEMBER_TYPES[kind]} {name}"

    texts = []
    for structure, name in _STRUCT_NAMES.items():
        members = "".join(f"  {member(*field)};\n" for field in structure._fields_)
        keyword = "union" if issubclass(structure, ctypes.Union) else "struct"
        texts.append(f"typedef {keyword} {{\n{members}}} {name};")
    return "\n\n".join(texts)


# What the support functions below take from the C library.
LIBC = {
    "aligned_alloc": "void* aligned_alloc(__SIZE_TYPE__, __SIZE_TYPE__);",
    "free": "void free(void*);",
    "memcpy": "void* memcpy(void*, const void*, __SIZE_TYPE__);",
}

# The support library for one thread, so that the text needs nothing but the C library.
SUPPORT = {
    "tensormill_fail": """\
int32_t tensormill_fail(
    tm_context* context, const char* message, int64_t a, int64_t b, int64_t c, int64_t d) {
  if (context->failed) return 1;
  context->failed = 1;
  context->message = message;
  context->shown[0] = a, context->shown[1] = b, context->shown[2] = c, context->shown[3] = d;
  return 1;
}""",
    "tensormill_allocate": f"""\
void* tensormill_allocate(int64_t bytes) {{
  if (bytes < 0) return 0;
  return aligned_alloc({abi.ALIGNMENT}, ((uint64_t)bytes | {abi.ALIGNMENT - 1}) + 1);
}}""",
    "tensormill_release": """\
void tensormill_release(void* variable) {
  void* memory;
  memcpy(&memory, variable, sizeof memory);
  free(memory);
}""",
    "tensormill_reserve": """\
void* tensormill_reserve(void** memory, int64_t* size, int64_t bytes) {
  if (*memory && (uint64_t)bytes <= (uint64_t)*size) return *memory;
  free(*memory);
  *size = bytes;
  return *memory = tensormill_allocate(bytes);
}""",
    "tensormill_copy": """\
void tensormill_copy(void* to, void* from, int64_t bytes) {
  if (bytes) memcpy(to, from, bytes);
}""",
    "tensormill_call_packed": """\
int32_t tensormill_call_packed(
    tm_context* context, void* name, void* arguments, int64_t count, void* result) {
  typedef int32_t (*callback)(void*, void*, void*, int64_t, void*);
  callback call = (callback)context->callback;
  if (call && !call(context->caller, name, arguments, count, result)) return 0;
  return tensormill_fail(context, "a packed function failed, or cannot be found", 0, 0, 0, 0);
}""",
    "tensormill_enter": f"""\
int32_t tensormill_enter(tm_context* context, tm_context* nested) {{
  if (context->depth >= {abi.MAX_DEPTH}) {{
    const char* message = "function calls are nested over {{0}} deep";
    return tensormill_fail(context, message, context->depth, 0, 0, 0);
  }}
  *nested = *context;
  nested->depth += 1;
  nested->arena = nested->scratch = 0;
  return 0;
}}""",
    "tensormill_leave": """\
void tensormill_leave(tm_context* context, tm_context* nested) {
  const int64_t* shown = nested->shown;
  free(nested->arena);
  free(nested->scratch);
  if (nested->failed) {
    tensormill_fail(context, nested->message, shown[0], shown[1], shown[2], shown[3]);
  }
}""",
}
