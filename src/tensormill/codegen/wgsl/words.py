"""WGSL's types, and the names that a variable cannot have."""

from __future__ import annotations

from tensormill.base.dtype import FLOAT32, DataType
from tensormill.base.errors import UnsupportedError
from tensormill.codegen.c.dialect import C

_KEYWORDS = """
alias break case const const_assert continue continuing default diagnostic discard else enable false
fn for if let loop override requires return struct switch true var while
"""
_RESERVED = """
NULL Self abstract active alignas alignof as asm asm_fragment async attribute auto await become
binding_array cast catch class co_await co_return co_yield coherent column_major common compile
compile_fragment concept const_cast consteval constexpr constinit crate debugger decltype delete
demote demote_to_helper do dynamic_cast enum explicit export extends extern external fallthrough
filter final finally friend from fxgroup get goto groupshared highp impl implements import inline
instanceof interface layout lowp macro macro_rules match mediump meta mod module move mut mutable
namespace new nil noexcept noinline nointerpolation non_coherent noncoherent noperspective null
nullptr of operator package packoffset partition pass patch pixelfragment precise precision premerge
priv protected pub public readonly ref regardless register reinterpret_cast require resource
restrict self set shared sizeof smooth snorm static static_assert static_cast std subroutine super
target template this thread_local throw trait try type typedef typeid typename typeof union unless
unorm unsafe unsized use using varying virtual volatile wgsl where with writeonly yield
"""
# A variable may hide these, but a kernel needs them.
_PREDECLARED = """
array atomic atomicAnd atomicLoad atomicOr atomicStore bitcast bool ceil clamp countLeadingZeros
countOneBits extractBits floor fma function max min private ptr read read_write round select sqrt
storage storageBarrier trunc uniform workgroup workgroupBarrier
"""

WGSL = C.derive(
    "WGSL",
    reserved_words=frozenset(f"{_KEYWORDS}{_RESERVED}{_PREDECLARED}".split()),
    reserved_pattern=r"[fiu](8|16|32|64)|vec\d\w?|mat\dx\d\w?",
)
PAIR = "vec2u"


def type_of(dtype: DataType) -> str:
    """Of one lane. A narrow integer fills a word."""
    if dtype.is_bool:
        return "bool"
    if dtype.scalar is FLOAT32:
        return "f32"
    if dtype.is_integer:
        return PAIR if dtype.bits == 64 else "i32" if dtype.is_signed else "u32"
    hint = "use float32, or a target that has float64" if dtype.is_float else None
    raise UnsupportedError(f"WGSL has no {dtype.scalar}", hint=hint)
