"""Loading and storing a vector whose lanes are evenly spaced in memory, but not adjacent.

Where no instruction does it, each lane goes by itself. Given a vector of addresses, LLVM would take
each out of it again, at three times the cost.
"""

from __future__ import annotations

from dataclasses import dataclass

from tensormill.base.dtype import BOOL, DataType
from tensormill.codegen.llvm.writer import FunctionWriter, Value, constant, suffix_of, type_of


@dataclass(frozen=True)
class Strided:
    writer: FunctionWriter
    first: Value  # the address of lane 0
    step: Value  # in elements
    dtype: DataType

    def load(self) -> Value:
        w, element = self.writer, type_of(self.dtype.scalar, in_memory=True)
        if w.module.has_strided_access:
            return self._at_once("load", type_of(self.dtype, in_memory=True))
        is_quick = w.module.architecture in ("x86_64", "aarch64") and self.dtype.lanes >= 4
        if is_quick and self.step.name == "2":
            return self._every_other()
        return w.vector([w.compute(element, f"load {element}, {at}") for at in self._places()])

    def store(self, value: Value) -> None:
        w = self.writer
        if w.module.has_strided_access:
            self._at_once("store", "void", value)
            return
        for lane, place in enumerate(self._places()):
            w.do(f"store {w.lane(value, lane)}, {place}")

    def _every_other(self) -> Value:
        """From two whole vectors, which overlap so that the second ends with the last lane."""
        w, lanes, scalar = self.writer, self.dtype.lanes, self.dtype.scalar
        vector, element = (type_of(each, in_memory=True) for each in (self.dtype, scalar))
        second = w.compute("ptr", f"getelementptr {element}, {self.first}, i64 {lanes - 1}")
        a, b = (
            w.compute(vector, f"load {vector}, {at}, align {scalar.itemsize}")
            for at in (self.first, second)
        )
        return w.shuffle(a, b, [at + (at >= lanes) for at in range(0, 2 * lanes, 2)])

    def _at_once(self, kind: str, result: str, *stored: Value) -> Value:
        w, lanes = self.writer, self.dtype.lanes
        name = f"llvm.experimental.vp.strided.{kind}.{suffix_of(self.dtype)}.p0.i64"
        step = w.compute("i64", f"mul {self.step}, {self.dtype.scalar.itemsize}")
        every_lane = constant(BOOL.with_lanes(lanes), 1), Value("i32", str(lanes))
        return w.call(result, name, *stored, self.first, step, *every_lane)

    def _places(self) -> list[str]:
        w, scalar = self.writer, self.dtype.scalar
        start = f"getelementptr {type_of(scalar, in_memory=True)}, {self.first}"
        offsets = (w.compute("i64", f"mul {self.step}, {at}") for at in range(self.dtype.lanes))
        places = [w.compute("ptr", f"{start}, {offset}") for offset in offsets]
        return [f"{place}, align {scalar.itemsize}" for place in places]
