"""The host function of a graph whose memory is all laid out at compile time.

It takes the arena, and then the addresses of its inputs, its outputs and its weights.
Nothing is boxed: what leaves a branch, or is carried round a loop, is copied to a place of its own.
A kernel's scratch is a tensor that lives for one call.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from tensormill import tir
from tensormill.base.dtype import HANDLE
from tensormill.base.errors import UnsupportedError, located
from tensormill.ir import IRModule, Span, walk
from tensormill.ir.transform import PassContext
from tensormill.lowering import words as w
from tensormill.lowering.placement import Placement
from tensormill.relax import expr as e
from tensormill.relax.host.body import Body
from tensormill.relax.host.checks import conform
from tensormill.relax.host.frame import Frame, Owned, byte_size
from tensormill.relax.host.kernels import CalledKernel
from tensormill.relax.host.tables import Tables
from tensormill.relax.host.values import Borrowed, Fields, Held, Scalar, Value, data_of, leaves_in
from tensormill.relax.memory import Lifetime, Zone, pack_by_size
from tensormill.relax.struct_info import PrimStructInfo, TensorStructInfo, TupleStructInfo
from tensormill.runtime.graph_abi import Source
from tensormill.tir import PrimExpr, PrimFunc, Stmt, Var, builtin, op
from tensormill.tir.stmt import sequence

Scratch = Mapping[str, int | None]  # the bytes that each kernel needs; None: they vary

HOW_TO_BOUND = (
    "give each input a fixed shape with --shape (shapes= in Python), and each input that decides "
    "a size a value with --constant; or use a target that has a heap, such as llvm"
)


@dataclass(frozen=True)
class StaticHost:
    func: PrimFunc  # (arena, *inputs, *outputs, *weights)
    weights: dict[Var, np.ndarray]
    arena_size: int
    output_offsets: list[int]  # where in the arena a caller may put each output
    kernels: list[str]  # those that it calls


def unbounded(reason: str) -> NoReturn:
    raise UnsupportedError(f"a static arena cannot hold this model: {reason}", hint=HOW_TO_BOUND)


def lower_to_static_host(mod: IRModule, scratch: Scratch, failing: Set[str]) -> StaticHost:
    """A kernel that has `scratch` takes it last. Only those in `failing` can fail."""
    tables = _Tables(mod, scratch, failing)
    with located(mod["main"].span):
        return _Main(tables).lower(mod["main"])


class _Frame(Frame):
    def new_tensor(self, info: TensorStructInfo) -> Owned:
        if info.static_shape is None:
            unbounded(f"the size of {info} is known only as it runs")
        return super().new_tensor(info)

    def _refuse_box(self, *_: Any) -> NoReturn:
        unbounded("it makes a value whose shape is not fixed, or calls a function")

    new_reference = box_of = new_box = _refuse_box  # type: ignore[assignment]


class _Kernel(CalledKernel):
    def __init__(self, name: str, func: PrimFunc, scratch: int, can_fail: bool) -> None:
        super().__init__(name, func)
        self._scratch, self._can_fail = scratch, can_fail

    def statement(self, frame: Frame, site: int, place: str, args: Sequence[PrimExpr]) -> Stmt:
        if self._scratch:
            scratch = frame.new_tensor(TensorStructInfo((self._scratch,), "uint8"))
            args = [*args, frame.address_of(scratch)]
        return w.effect(builtin.CALL_KERNEL, self.name, place if self._can_fail else "", *args)


class _Tables(Tables):
    def __init__(self, mod: IRModule, scratch: Scratch, failing: Set[str]) -> None:
        super().__init__(mod, Placement())
        self._scratch, self._failing = scratch, failing
        self.weights: dict[Var, np.ndarray] = {}
        self._names: dict[tuple[Any, bytes], Var] = {}

    def new_site(self, name: str, span: Span | None) -> tuple[CalledKernel, int]:
        if name not in self.kernels:
            if (scratch := self._scratch[name]) is None:
                unbounded(f"the memory that the kernel {name!r} needs is known only as it runs")
            self.kernels[name] = _Kernel(name, self.mod[name], scratch, name in self._failing)
        return super().new_site(name, span)

    def address_of(self, constant: e.Constant) -> PrimExpr:
        key = constant.array.dtype, constant.array.tobytes()
        if key not in self._names:
            self._names[key] = Var(f"weights_{len(self._names)}", HANDLE)
            self.weights[self._names[key]] = constant.array
        return self._names[key]


class _Main(Body):
    tables: _Tables

    def __init__(self, tables: _Tables) -> None:
        super().__init__(tables)
        self.frame = _Frame()

    def lower(self, func: e.Function) -> StaticHost:
        frame, arena = self.frame, Var("arena", HANDLE)
        inputs = {
            param: Borrowed(Var(param.name_hint, HANDLE), Source.ARGUMENT) for param in func.params
        }
        with frame.scope() as scope:
            self.values.update((x, Held(x.struct_info, memory)) for x, memory in inputs.items())
            frame.end_prologue()
            self.bind_all(func.bindings())
            results = leaves_in(self.value_of(func.body.body))
            homes = list(map(self._output, results))
        for param in (param for param, memory in inputs.items() if memory.is_written):
            raise UnsupportedError(f"the model overwrites its input {param.name_hint!r}")
        offsets, size = pack_by_size(tensors := [*frame.lifetimes(), *homes])
        whole = Zone(op.int64(1), size, dict(offsets), tensors)
        PassContext.current().notify("run_after_memory_plan", self, [whole])
        outputs = [home.owner for home in homes]
        output_offsets = list(map(offsets.pop, outputs))
        frame.place_at(arena, offsets)
        body = frame.finish(sequence([*frame.entry_checks, scope.code]))
        used = set(walk(body, Var))
        weights = {var: array for var, array in self.tables.weights.items() if var in used}
        params: Any = (arena, *(each.address for each in inputs.values()), *outputs, *weights)
        kernels = list(self.tables.kernels)
        return StaticHost(PrimFunc(params, body), weights, size, output_offsets, kernels)

    def _output(self, value: Value) -> Lifetime:
        """Its owner is the parameter for the output's address."""
        assert isinstance(value, Held)
        output, memory = Var("output", HANDLE), value.memory
        if isinstance(memory, Owned) and not memory.is_placed:
            self.frame.place(memory, output)
            written = memory.first.start
        else:  # an input, a constant, or an earlier output
            self._copy(output, value)
            written = self.frame.now
        if value.info.static_shape is None:
            unbounded(f"the size of the output {value.info} is known only as it runs")
        return Lifetime(output, byte_size(value.info), written, self.frame.now)

    def _copy(self, address: PrimExpr, tensor: Held) -> None:
        source = data_of(self.frame, tensor)
        self.frame.emit(self.tables.placement.copy(address, source, byte_size(tensor.info)))

    def _new_place(self, info: Any) -> Any:
        """A tensor, a register with its dtype, or a tuple of those."""
        if isinstance(info, TupleStructInfo):
            return Fields(list(map(self._new_place, info.fields)))
        if isinstance(info, PrimStructInfo):
            return self.frame.new_register(), info.dtype
        if not (isinstance(info, TensorStructInfo) and info.is_known):
            unbounded("a value changes its shape between branches, or from round to round")
        return Held(info, self.frame.new_tensor(info))

    def _read(self, place: Any) -> Value:
        if isinstance(place, Fields):
            return Fields(list(map(self._read, place.fields)))
        if isinstance(place, Held):
            return place
        register, dtype = place
        return Scalar(self.frame.pinned(w.from_word(self.frame.read(register), dtype)))

    def _assign(self, places: Any, values: Value) -> None:
        """All at once: one of `values` may lie where another is to go."""
        frame, pairs = self.frame, list(self._changes(places, values))
        overwritten = [place.memory for place, _ in pairs if isinstance(place, Held)]
        for at, (place, value) in enumerate(pairs):
            if isinstance(value, Held) and value.memory in overwritten:
                pairs[at] = place, (spare := self._new_place(place.info))
                self._copy(data_of(frame, spare), value)
        for place, value in pairs:
            if isinstance(place, Held):
                self._copy(data_of(frame, place), value)
            else:
                frame.emit(frame.write(place[0], value.value))

    def _changes(self, places: Any, values: Value) -> Iterator[tuple[Any, Any]]:
        for place, value in zip(leaves_in(places), leaves_in(values), strict=True):
            if not (isinstance(place, Held) and isinstance(value, Held)):
                yield place, value
            elif place.memory is not value.memory:
                yield place, conform(self.frame, value, place.info, "a carried value")

    def _if(self, expr: e.If) -> Value:
        result = self._new_place(expr.struct_info)
        self.branch(expr, lambda side: self._assign(result, self.value_of(side)))
        return self._read(result)

    def _while(self, loop: e.While) -> Value:
        frame, goes_on = self.frame, self.frame.new_register()
        carried = Fields([self._new_place(var.struct_info) for var in loop.carried])
        self._assign(carried, Fields(self.values_of(loop.initial)))
        with frame.scope() as one_round:
            self.values.update(zip(loop.carried, map(self._read, carried.fields)))
            frame.emit(frame.write(goes_on, self.truth_of(loop.cond)))
            frame.begin_step()
            with frame.scope() as body:
                self._assign(carried, self.value_of(loop.body))
            frame.emit(w.when(frame.read(goes_on) != 0, body.code))
        frame.emit(frame.write(goes_on, 1), tir.While(frame.read(goes_on) != 0, one_round.code))
        return self._read(carried)
