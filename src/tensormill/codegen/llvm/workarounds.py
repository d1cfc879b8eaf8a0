"""Ways round faults in the back ends of LLVM 22."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tensormill.base.dtype import DataType
from tensormill.codegen.llvm.writer import Value, suffix_of, type_of
from tensormill.tir import BufferLoad, BufferStore

if TYPE_CHECKING:
    from tensormill.codegen.llvm.expressions import ExpressionWriter


def opaque_condition(w: ExpressionWriter, condition: Value) -> Value:
    """Hexagon's would turn `a > b ? a : b` into an instruction that drops a NaN."""
    if condition.type != "i1":
        lanes = range(int(condition.type[1:].split()[0]))
        return w.vector([opaque_condition(w, w.lane(condition, at)) for at in lanes])
    copy = w.call("i32", "llvm.hexagon.A2.tfr", w.convert("zext", condition, "i32"))
    return w.compute("i1", f"icmp ne {copy}, 0")


def is_mask_too_wide(w: ExpressionWriter, access: BufferLoad | BufferStore) -> bool:
    """WebAssembly's ends the process on a masked access of 32 or 64 lanes."""
    mask = access.predicate
    return w.module.architecture == "wasm32" and mask is not None and mask.dtype.lanes > 16


def spans_registers(w: ExpressionWriter, load: BufferLoad) -> bool:
    """x86's splits a masked load, and may read the whole of a part whose mask is all off."""
    bits = load.dtype.itemsize * 8
    return w.module.architecture == "x86_64" and 0 < w.module.vector_bits < bits


def load_by_registers(w: ExpressionWriter, load: BufferLoad, address: Value) -> Value:
    """Split here, such a part is folded away before the back end sees it."""
    assert load.predicate is not None
    mask, lanes, size = w.value(load.predicate), load.dtype.lanes, load.dtype.scalar.itemsize
    step = w.module.vector_bits // (8 * size)
    part_type = load.dtype.with_lanes(step)
    zero = Value(type_of(part_type, in_memory=True), "zeroinitializer")
    whole, off = Value(type_of(load.dtype, in_memory=True), "poison"), mask._replace(name=zero.name)
    for start in range(0, lanes, step):
        own = range(start, start + step)
        at = Value(f"ptr align {size}", w.offset(address, start * size).name)
        wanted = w.shuffle(mask, off, [min(lane, lanes) for lane in own])
        part = w.call(zero.type, f"llvm.masked.load.{suffix_of(part_type)}.p0", at, wanted, zero)
        spread = w.shuffle(part, part, [lane % step for lane in range(lanes)])
        whole = w.shuffle(whole, spread, [lane + lanes * (lane in own) for lane in range(lanes)])
    return whole


def masked_load(w: ExpressionWriter, load: BufferLoad, address: Value) -> Value:
    element = type_of(load.dtype.scalar, in_memory=True)
    zero = w.module.stored(Value(element, "zeroinitializer"))
    places = _places(w, load, load.dtype, address, zero)
    return w.vector([w.compute(element, f"load {element}, {place}") for place in places])


def masked_store(w: ExpressionWriter, store: BufferStore, address: Value, value: Value) -> None:
    unread = w.stack_slot(type_of(store.value.dtype.scalar, in_memory=True))
    for at, place in enumerate(_places(w, store, store.value.dtype, address, unread)):
        w.do(f"store {w.lane(value, at)}, {place}")


def _places(
    w: ExpressionWriter, access: BufferLoad | BufferStore, dtype: DataType, at: Value, spare: Value
) -> list[str]:
    """The aligned address of each lane, which is `spare` where the mask is off."""
    assert access.predicate is not None
    mask, size, places = w.value(access.predicate), dtype.scalar.itemsize, []
    for lane in range(dtype.lanes):
        own = w.offset(at, lane * size) if at.type == "ptr" else w.lane(at, lane)
        places.append(f"{w.select(w.lane(mask, lane), own, spare)}, align {size}")
    return places
