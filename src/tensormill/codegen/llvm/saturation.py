"""From floats to integers: toward zero, within the integer's limits, and with 0 for NaN."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tensormill.base.dtype import BOOL, INT32, DataType
from tensormill.codegen.llvm.writer import Value, constant, suffix_of, type_of

if TYPE_CHECKING:
    from tensormill.codegen.llvm.expressions import ExpressionWriter


def saturated(w: ExpressionWriter, value: Value, source: DataType, dtype: DataType) -> Value:
    """LLVM has an intrinsic for this, but on most CPUs it takes its lanes one by one."""
    if w.module.architecture == "aarch64":  # where the clamp below would miss a signalling NaN
        name = f"llvm.fpto{'s' if dtype.is_signed else 'u'}i.sat"
        return w.call(type_of(dtype), f"{name}.{suffix_of(dtype)}.{suffix_of(source)}", value)

    def holds(test: str, other: float) -> Value:
        return _compared(w, test, value, constant(source, other), source)

    least, most = dtype.scalar.limits
    are_limits_exact = dtype.bits < source.bits
    if dtype.bits < 32 and source.bits >= 32:
        if dtype.is_signed:
            value = w.select(holds("ord", 0), value, constant(source, 0))
        value = w.select(holds("ogt", least), value, constant(source, least))
        value = w.select(holds("olt", most), value, constant(source, most))
        wide = _toward_zero(w, value, source, INT32.with_lanes(dtype.lanes))
        return w.convert("trunc", wide, type_of(dtype))
    whole, top = _toward_zero(w, value, source, dtype), most if are_limits_exact else most + 1
    for test, bound, result in (("oge", top, most), ("ole", least, least), ("uno", 0, 0)):
        whole = w.select(holds(test, bound), constant(dtype, result), whole)
    return whole


def _toward_zero(w: ExpressionWriter, value: Value, source: DataType, dtype: DataType) -> Value:
    """Beyond the limits the result is poison."""
    integer = type_of(dtype)
    if w.module.architecture != "riscv64" or dtype.lanes == 1:
        return w.convert("fptosi" if dtype.is_signed else "fptoui", value, integer)
    # QEMU 7, which Debian 12 has, aborts at RISC-V's truncating vector conversions.
    size = w.call(value.type, f"llvm.fabs.{suffix_of(source)}", value)
    nearest = w.convert(
        "fptoui", w.call(size.type, f"llvm.rint.{suffix_of(source)}", size), integer
    )
    is_above = _compared(w, "ogt", w.convert("uitofp", nearest, size.type), size, source)
    whole = w.compute(integer, f"sub {nearest}, {w.convert('zext', is_above, integer).name}")
    negated = w.compute(integer, f"sub {constant(dtype, 0)}, {whole.name}")
    return w.select(_compared(w, "olt", value, constant(source, 0), source), negated, whole)


def _compared(w: ExpressionWriter, test: str, a: Value, b: Value, dtype: DataType) -> Value:
    return w.compute(type_of(BOOL.with_lanes(dtype.lanes)), f"fcmp {test} {a}, {b.name}")
