"""OpenCL C, CUDA, HIP and the Metal Shading Language, as tables for the one emitter.

None needs a header of its own. A float16 is held as 16 bits, which the device converts.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from tensormill.codegen.c.dialect import C, Dialect
from tensormill.codegen.c.helpers import Operation


@dataclass(frozen=True, kw_only=True)
class GpuDialect(Dialect):
    kernel_head: str  # of {name}, whose block has {x}, {y} and {z} threads, {threads} in all
    # A tensor's {pointer} type and {name} as parameter {number}; see also `takes_offsets`.
    tensor_parameter: str = "{pointer} {name}"
    takes_offsets: bool = False  # whether a tensor comes as some memory, and an offset in bytes
    scalars_parameter: str = ""  # if the scalars come together, in a struct of this {type}
    last_parameters: tuple[str, ...] = ()
    address_spaces: Mapping[str, str] = field(default_factory=dict)  # of a pointer, by scope
    shared_qualifier: str
    thread_indices: Mapping[str, str] = field(default_factory=dict)  # where they are not CUDA's
    barriers: Mapping[str, str]  # by the scope whose writes are seen afterwards
    extensions: Mapping[str, str] = field(default_factory=dict)  # what a word of the source needs
    has_vectors: bool = False  # with arithmetic, of any width; if not, a struct holds the lanes


def _returning(value: str, parameters: str = "$T a") -> Operation:
    return Operation(parameters, f"return {value};")


def _shuffling(value: str) -> Operation:
    return _returning(value, "$T a, int mask")


def _ptx(instruction: str, result: str, operand: str) -> Operation:
    line = f'asm("{instruction} %0, %1;" : "={result}"(result) : "{operand}"(a));'
    return Operation("$T a", f"$R result;\n  {line}\n  return result;")


def _words(text: str) -> frozenset[str]:
    return C.reserved_words | frozenset(text.split())


_SHORT_TYPES = {
    "bool": "bool", "handle": "void*", "float16": "ushort", "float32": "float",
    "int8": "char", "int16": "short", "int32": "int", "int64": "long",
    "uint8": "uchar", "uint16": "ushort", "uint32": "uint", "uint64": "ulong",
}  # fmt: skip
# A compiler's macros start with two capitals, but for the constants such as M_PI.
_MACROS_AND_TYPES = (
    r"[A-Z]{2}\w*|M_[A-Z0-9_]{2,}|\w*_t"
    r"|(packed_)?(u?(char|short|int|long|longlong)|half|b?float|double|bool|quad)(\d+(x\d+)?)?"
)
_COMMON = {
    "declares_math": False,
    "local_qualifier": "",
    "exported_qualifier": "",
    "array_qualifier": "",
    "unroll_hint": "#pragma unroll",
}
_BIT_COUNTS = {"popcount": _returning("popcount(a)"), "clz": _returning("clz(a)")}

OPENCL = GpuDialect(
    name="OpenCL C",
    preamble="#pragma OPENCL FP_CONTRACT OFF",
    types={**_SHORT_TYPES, "float64": "double"},
    literal_suffixes={"float32": "f", "uint32": "u", "uint64": "ul", "int64": "l"},
    math_suffixes={"float32": "", "float64": ""},
    math_names={"nearbyint": "rint"},
    reserved_words=_words(
        "barrier complex constant generic global imaginary kernel kernel_exec local pipe read_only "
        "read_write uniform vec_step write_only get_group_id get_local_id"
    ),
    reserved_pattern=rf"{_MACROS_AND_TYPES}|(cl|cles|pocl)_\w*|v(load|store)\d+",
    helper_qualifier="static inline",
    no_alias="restrict",
    operations={
        **_BIT_COUNTS,
        "from_half": _returning("vload_half(0, (const half*)&a)"),
        "to_half": Operation("$T a", "$R r;\n  vstore_half_rte(a, 0, (half*)&r);\n  return r;"),
    },
    kernel_head="__kernel __attribute__((reqd_work_group_size({x}, {y}, {z})))\nvoid {name}",
    takes_offsets=True,
    address_spaces={"global": "__global ", "shared": "__local "},
    shared_qualifier="__local",
    thread_indices={
        f"{index}.{axis}": f"{function}({number})"
        for index, function in (("blockIdx", "get_group_id"), ("threadIdx", "get_local_id"))
        for number, axis in enumerate("xyz")
    },
    barriers={
        "shared": "barrier(CLK_LOCAL_MEM_FENCE);",
        "global": "barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);",
    },
    extensions={r"double\d*": "#pragma OPENCL EXTENSION cl_khr_fp64 : enable"},
    has_vectors=True,
    **_COMMON,  # type: ignore[arg-type]
)

CUDA = GpuDialect(
    name="CUDA",
    preamble="// Compile this with --fmad=false.",
    types={
        "bool": "bool", "handle": "void*",
        "float16": "unsigned short", "float32": "float", "float64": "double",
        "int8": "signed char", "int16": "short", "int32": "int", "int64": "long long",
        "uint8": "unsigned char", "uint16": "unsigned short", "uint32": "unsigned",
        "uint64": "unsigned long long",
    },
    literal_suffixes=C.literal_suffixes,
    math_suffixes=C.math_suffixes,
    reserved_words=_words("assert blockDim blockIdx dim3 gridDim nvcuda threadIdx warpSize wmma"),
    reserved_pattern=rf"{_MACROS_AND_TYPES}|(cuda|hip)[A-Z]\w*",
    helper_qualifier="static __device__ inline",
    no_alias="__restrict__",
    operations={
        "popcount": _returning("__popc(($U)a)"),
        "popcount64": _returning("__popcll(a)"),
        "clz": _returning("__clz(($U)a) - (32 - $bits)"),
        "clz64": _returning("__clzll(a)"),
        "from_half": _ptx("cvt.f32.f16", "f", "h"),
        "to_half": _ptx("cvt.rn.f16.f32", "h", "f"),
        "shuffle_xor": _shuffling("__shfl_xor_sync(0xffffffffu, a, mask)"),
    },
    kernel_head='extern "C" __global__ void __launch_bounds__({threads}) {name}',
    shared_qualifier="__shared__",
    barriers=dict.fromkeys(("shared", "global"), "__syncthreads();"),
    **_COMMON,  # type: ignore[arg-type]
)  # fmt: skip

HIP = replace(CUDA, preamble="").derive(
    "HIP",
    "#pragma clang fp contract(off)",
    operations={
        "from_half": _returning("__builtin_bit_cast(_Float16, a)"),
        "to_half": _returning("__builtin_bit_cast($R, (_Float16)a)"),
        "shuffle_xor": _shuffling("__shfl_xor(a, mask)"),
    },
)

_METAL_PREAMBLE = """\
#include <metal_stdlib>
using namespace metal;
#pragma METAL fp math_mode(safe)
#pragma METAL fp contract(off)"""
_METAL_INEXACT = (
    "acos acosh asin asinh atan atan2 atanh cos cosh exp exp2 fmod log log10 log2 pow sin sinh "
    "sqrt tan tanh"
)
_HYPOT = """\
const float x = fabs(a), y = fabs(b), large = x > y ? x : y, ratio = (x > y ? y : x) / large;
  if (isinf(x) || isinf(y)) return INFINITY;
  return x == 0 && y == 0 ? 0 : large * precise::sqrt(fma(ratio, ratio, 1.0f));"""

METAL = GpuDialect(
    name="Metal",
    preamble=_METAL_PREAMBLE,
    types=_SHORT_TYPES,
    literal_suffixes=OPENCL.literal_suffixes,
    math_suffixes={"float32": ""},
    math_names={"nearbyint": "rint", **{f: f"precise::{f}" for f in _METAL_INEXACT.split()}},
    reserved_words=_words(
        "assert blockIdx constant device fragment kernel mem_flags metal object_data precise "
        "ray_data thread threadIdx threadgroup threadgroup_barrier threadgroup_imageblock vertex"
    ),
    reserved_pattern=_MACROS_AND_TYPES,
    helper_qualifier="static inline",
    no_alias="__restrict",
    operations={
        **_BIT_COUNTS,
        "from_half": _returning("as_type<half>(a)"),
        "to_half": _returning("as_type<ushort>((half)a)"),
        "hypot": Operation("$T a, $T b", _HYPOT),
        "shuffle_xor": _shuffling("simd_shuffle_xor(a, mask)"),
        "shuffle_xor64": _shuffling("as_type<$T>(simd_shuffle_xor(as_type<uint2>(a), mask))"),
    },
    kernel_head="[[max_total_threads_per_threadgroup({threads})]]\nkernel void {name}",
    tensor_parameter="{pointer} {name} [[buffer({number})]]",
    scalars_parameter="constant {type}& tm_scalars [[buffer({number})]]",
    last_parameters=(
        "uint3 blockIdx [[threadgroup_position_in_grid]]",
        "uint3 threadIdx [[thread_position_in_threadgroup]]",
    ),
    address_spaces={"global": "device ", "shared": "threadgroup ", "local": "thread "},
    shared_qualifier="threadgroup",
    barriers={
        "shared": "threadgroup_barrier(mem_flags::mem_threadgroup);",
        "global": "threadgroup_barrier(mem_flags::mem_threadgroup | mem_flags::mem_device);",
    },
    **_COMMON,  # type: ignore[arg-type]
)

DIALECTS = {"opencl": OPENCL, "cuda": CUDA, "rocm": HIP, "metal": METAL}
