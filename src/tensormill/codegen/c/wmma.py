"""The operations of tensor cores, through CUDA's header for them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tensormill.base.dtype import DataType
from tensormill.codegen.c.device_intrinsics import emits
from tensormill.codegen.c.writer import Code, applied, converted
from tensormill.lowering.gpu.tensor_cores import Fragment
from tensormill.tir import Call, builtin

if TYPE_CHECKING:
    from tensormill.codegen.c.device import KernelWriter

HEADER = "#include <mma.h>\nnamespace wmma = nvcuda::wmma;"

_ELEMENTS = {"float16": "__half", "bfloat16": "__nv_bfloat16"}


def fragment_type(w: KernelWriter, kind: Fragment) -> str:
    layout = [f"wmma::{kind.layout}"] if kind.layout else []
    parts = [kind.scope.replace(".", "::"), kind.m, kind.n, kind.k, _element(w, kind), *layout]
    return f"wmma::fragment<{', '.join(map(str, parts))}>"


def _element(w: KernelWriter, kind: Fragment) -> str:
    return _ELEMENTS.get(kind.dtype) or w.dialect.type_of(DataType(kind.dtype))


def _fragment(w: KernelWriter, data: Any, index: Any) -> str:
    return f"{w.arrays[data][0]}[{w.offset(index)}]"


@emits(builtin.FILL_FRAGMENT)
def _fill(w: KernelWriter, call: Call, data: Any, *args: Any) -> None:
    kind, value = w.fragments[data], w.value(args[-1])
    value = converted(_ELEMENTS[kind.dtype], value) if kind.dtype in _ELEMENTS else value
    w.do(f"wmma::fill_fragment({_fragment(w, data, args[-2])}, {value});")


@emits(builtin.LOAD_MATRIX, builtin.STORE_MATRIX)
def _move(w: KernelWriter, call: Call, data: Any, *args: Any) -> None:
    *_, index, address, stride, layout = args
    kind, (first,) = w.fragments[data], address.args
    pointer = w.address(first.buffer, first.indices[0])
    if kind.dtype in _ELEMENTS:
        pointer = converted(w.pointer_to(first.buffer.data, _element(w, kind)), pointer)
    ends: list[Code | str] = [_fragment(w, data, index), pointer]
    name, ends = ("load", ends) if call.op is builtin.LOAD_MATRIX else ("store", ends[::-1])
    order = [] if kind.layout else [f"wmma::mem_{layout.value}"]
    w.do(f"{applied(f'wmma::{name}_matrix_sync', *ends, w.value(stride), *order)};")


@emits(builtin.MMA_SYNC)
def _multiply(w: KernelWriter, call: Call, *args: Any) -> None:
    fragments = (_fragment(w, data, index) for data, index in zip(args[::2], args[1::2]))
    w.do(f"{applied('wmma::mma_sync', *fragments)};")
