"""The two forms of a graph's host function: its entry point, and the one that graphs call."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from tensormill import tir
from tensormill.base.dtype import HANDLE, INT64, DataType
from tensormill.ir import GlobalVar, walk
from tensormill.ir.transform import PassContext
from tensormill.lowering import tensor_arguments
from tensormill.lowering import words as w
from tensormill.lowering.structures import quoted
from tensormill.lowering.tensor_arguments import bind_output
from tensormill.lowering.user_passes import IS_HOST
from tensormill.relax.expr import Call, Function, If, MatchCast, SeqExpr, struct_info_of
from tensormill.relax.host import routines
from tensormill.relax.host.body import Body
from tensormill.relax.host.checks import Matcher, conform
from tensormill.relax.host.frame import Owned, byte_size
from tensormill.relax.host.tables import Tables
from tensormill.relax.host.values import (
    Borrowed,
    Fields,
    Held,
    Scalar,
    Value,
    data_of,
    leaves_in,
    reference_to,
    shared,
)
from tensormill.relax.matching import extents_of, is_base_of, leaves_of
from tensormill.relax.struct_info import (
    UNKNOWN_RANK,
    PrimStructInfo,
    ShapeStructInfo,
    TensorStructInfo,
    TupleStructInfo,
)
from tensormill.runtime.graph_abi import Box, Holds, Passing, Run, Source
from tensormill.tir import AssertStmt, PrimExpr, PrimFunc, SizeVar, Stmt, op
from tensormill.tir.stmt import sequence

OUTPUT_NAMES = "output_names"
_BYTE = DataType("uint8")
_DEFAULT_STACK = 2**20  # for a caller that does not say where its stack ends


class _FunctionBody(Body):
    def __init__(self, tables: Tables, name: str) -> None:
        super().__init__(tables)
        self.name = name
        self.func: Function = tables.mod[name]

    def take_params(self, given: Sequence[Value], owner: str = "") -> None:
        frame, matcher = self.frame, Matcher(self.frame)
        for param, value in zip(self.func.params, given):
            label = quoted(param.name_hint) + owner
            self.values[param] = matcher.match(value, param.struct_info, label)
        matcher.finish()
        frame.end_prologue()

    def checked_result(self, expr: Any) -> Value:
        value, wanted = self.value_of(expr), self.func.ret_struct_info
        if is_base_of(wanted, struct_info_of(expr)):
            return value
        return conform(self.frame, value, wanted, f"the result of {quoted(self.name)}")


class Callee(_FunctionBody):
    """It takes the run, a `place` for the box of its result, and a tuple, which it releases."""

    def lower(self) -> PrimFunc:
        frame, place, given = self.frame, tir.Var("place", INT64), tir.Var("arguments", INT64)
        self._place, self._pending = place, frame.new_register()
        with frame.scope() as scope:
            _, register = frame.new_reference()
            box, count = frame.read(register), len(self.func.params)
            frame.emit(
                frame.write(register, frame.read(self._pending)), frame.write(self._pending, 0)
            )
            message = f"{quoted(self.name)} takes {count} arguments, not {{0}}"
            length = w.get(box, Box.count)
            frame.emit(AssertStmt(length == count, message, shown=(length,)))
            fields = [shared(frame, w.item(box, at)) for at in range(count)]
            self.take_params(fields, f" of {quoted(self.name)}")
            self._return(self.func.body)
        arena = frame.new_register()

        def reserve(size: PrimExpr) -> tuple[Stmt, PrimExpr]:
            new = frame.new_box(arena, Holds.TENSOR, 0, [size])
            allocate = routines.allocate(frame.run, frame.read(arena), _BYTE.dlpack)
            return sequence([new, allocate]), w.pointer(w.get(frame.read(arena), Box.tensor))

        steps = [scope.prologue, *frame.entry_checks, *frame.size_checks()]
        steps.append(frame.with_arena(scope.code, reserve))
        steps += [frame.release(frame.read(arena))] if frame.has_arena else []
        steps.append(routines.heed_signals(frame.run))
        rounds = tir.While(frame.read(self._pending) != 0, sequence(steps))
        body = sequence([*self._stack_check(), frame.write(self._pending, given), rounds])
        return PrimFunc((frame.run, place, given), frame.finish(body))

    def _stack_check(self) -> list[Stmt]:
        run, here = self.frame.run, self.frame.place_of(0)
        message = (
            f"the calls of {quoted(self.name)} are nested too deep for the thread's stack: "
            "a while loop needs none, nor does a function that ends by calling itself"
        )
        return [
            w.when(
                w.get(run, Run.stack_end) == 0, w.put(run, Run.stack_end, here - _DEFAULT_STACK)
            ),
            AssertStmt(here > w.get(run, Run.stack_end), message),
        ]

    def _return(self, body: SeqExpr) -> None:
        """A last call of the function itself only leaves its arguments for the next round."""
        bindings, result = list(body.bindings()), body.body
        while bindings and bindings[-1].var is result and not isinstance(bindings[-1], MatchCast):
            if not is_base_of(result.struct_info, struct_info_of(bindings[-1].value)):
                break
            result = bindings.pop().value
        self.bind_all(bindings)
        match result:
            case If():
                self.branch(result, self._return)
            case Call(op=GlobalVar(name)) if name == self.name and is_base_of(
                self.func.ret_struct_info, result.struct_info
            ):
                reference_to(self.frame, Fields(self.values_of(result.args)), self._pending)
            case _:
                box = reference_to(self.frame, self.checked_result(result))
                self.frame.emit(w.store(self._place, 0, box))


class Entry(_FunctionBody):
    """The function that the outside calls; see `runtime.graph_abi`."""

    def __init__(self, tables: Tables, name: str) -> None:
        super().__init__(tables, name)
        self.results: list[tuple[str, Any]] = []  # the name and StructInfo of each leaf
        self._params: list[tir.Var] = []
        self._buffers: dict[tir.Var, tir.Buffer] = {}
        self._borrowed: list[tuple[dict[str, Any], Borrowed]] = []
        self._outputs: list[tuple[tir.Var, TensorStructInfo]] = []
        self._signature: dict[str, Any] = {"names": [p.name_hint for p in self.func.params]}

    def lower(self) -> PrimFunc:
        frame, func = self.frame, self.func
        leaves = (leaf for param in func.params for leaf in leaves_of(param.struct_info))
        shapes = (extents_of(leaf) or () for leaf in leaves if _is_passed_as_tensor(leaf))
        frame.dimensions = {n for shape in shapes for n in shape if isinstance(n, tir.Var)}
        with frame.scope() as scope:
            taken = [self._param(param.struct_info, param.name_hint) for param in func.params]
            self._signature["params"] = [passing for _, passing in taken]
            self.take_params([value for value, _ in taken])
            self.bind_all(func.bindings())
            self._signature["result"] = self._give(self.checked_result(func.body.body))
        outputs, placement = self._outputs, self.tables.placement
        body = sequence([
            scope.prologue,
            *frame.entry_checks,
            *frame.size_checks(info for _, info in outputs),
            *(bind_output(x, x.name, y.dtype, y.shape, placement) for x, y in outputs),
            frame.with_arena(scope.code, placement.reserve_arena),
        ])  # fmt: skip
        PassContext.current().notify("run_after_memory_plan", self, frame.zones)
        params = (frame.run, *self._params, *(handle for handle, _ in outputs))
        attrs = {"global_symbol": func.attrs.get("global_symbol", self.name), IS_HOST: True}
        return PrimFunc(params, frame.finish(body), buffer_map=self._buffers, attrs=attrs)

    def signature(self) -> dict[str, Any]:
        """Ask once the whole module is lowered, since any function may write what is in a box."""
        for passing, memory in self._borrowed:
            may_be = memory.is_boxed and self.tables.writes_in_place
            passing["is_written"] = memory.is_written or may_be
        return {**self._signature, "needs_boxes": self.frame.has_boxes}

    def only_read(self) -> tuple[int, ...]:
        """After `signature`: the places, behind the run, of the tensors that nothing writes."""
        return tuple(1 + memory.position for way, memory in self._borrowed if not way["is_written"])

    def _param(self, info: Any, name: str) -> tuple[Value, Any]:
        """A parameter's value, and how it is passed."""
        frame = self.frame
        if isinstance(info, TupleStructInfo):
            parts = [self._param(field, f"{name}[{at}]") for at, field in enumerate(info.fields)]
            return Fields([value for value, _ in parts]), [passing for _, passing in parts]
        if isinstance(info, PrimStructInfo):
            self._params.append(number := tir.Var(name, info.dtype))
            frame.dimensions.add(number)
            return Scalar(number), {"as": Passing.SCALAR}
        if not _is_passed_as_tensor(info):
            self._params.append(box := tir.Var(name, INT64))
            is_shape = isinstance(info, ShapeStructInfo)
            return shared(frame, box), {"as": Passing.SHAPE if is_shape else Passing.BOX}
        # The wrapper checks each extent that it can compute, and the body matches the others.
        shape = [
            SizeVar("extent", INT64)
            if extent is None or not self._is_of_tensors(extent)
            else extent
            for extent in info.shape or [None] * info.ndim
        ]
        buffer = op.decl_buffer(shape, info.dtype, name)
        frame.dimensions.update(n for n in shape if isinstance(n, tir.Var))
        memory = Borrowed(buffer.data, Source.ARGUMENT, len(self._params))
        self._params.append(handle := tir.Var(f"{name}_handle", HANDLE))
        self._buffers[handle] = buffer
        passing = {"as": Passing.TENSOR, "dtype": str(info.dtype)}
        self._borrowed.append((passing, memory))
        return Held(TensorStructInfo(shape, info.dtype), memory), passing

    def _is_of_tensors(self, extent: PrimExpr) -> bool:
        return all(var in self.frame.dimensions for var in walk(extent, tir.Var))

    def _give(self, result: Value) -> Any:
        """Hand the result over, and say how each of its leaves is passed."""
        frame, leaves = self.frame, list(leaves_in(result))
        names = self.func.attrs.get(OUTPUT_NAMES, [f"output {at}" for at in range(len(leaves))])
        for leaf in leaves:  # a view that needs a box gives one to the tensor that it shows
            is_owned = isinstance(leaf, Held) and isinstance(leaf.memory, Owned)
            if is_owned and not self._fits_output(leaf):
                frame.box_of(leaf.memory)  # type: ignore[arg-type, union-attr]
        passings, boxed = [], []
        for name, leaf in zip(names, leaves, strict=True):
            self.results.append((name, getattr(leaf, "info", None)))
            if isinstance(leaf, Held) and self._fits_output(leaf):
                self._output(name, leaf)
                info = leaf.info
                passings.append({"as": Passing.TENSOR, "dtype": str(info.dtype), "ndim": info.ndim})
            else:
                boxed.append(leaf)
                passings.append({"as": Passing.BOX})
        if boxed:
            frame.emit(w.put(frame.run, Run.result, reference_to(frame, Fields(boxed))))
        return _shaped_like(result, iter(passings))

    def _fits_output(self, leaf: Value) -> bool:
        """Whether the memory for `leaf` can be bound on entry. What was overwritten is itself."""
        if not (isinstance(leaf, Held) and getattr(leaf.info, "is_known", False)):
            return False
        if not self.frame.is_known_on_entry(leaf.info.shape):
            return False
        memory = leaf.memory
        return self.frame.can_plan(memory) if isinstance(memory, Owned) else not memory.is_written

    def _output(self, name: str, tensor: Held) -> None:
        self._outputs.append((handle := tir.Var(name, HANDLE), tensor.info))
        memory, place = tensor.memory, tensor_arguments.data_of(handle)
        if isinstance(memory, Owned) and not memory.is_placed:
            self.frame.place(memory, place)
        else:  # an input, a constant, or an earlier output
            data = data_of(self.frame, tensor)
            self.frame.emit(self.tables.placement.copy(place, data, byte_size(tensor.info)))


def _is_passed_as_tensor(info: Any) -> bool:
    return isinstance(info, TensorStructInfo) and bool(info.dtype) and info.ndim != UNKNOWN_RANK


def _shaped_like(value: Value, leaves: Iterator[Any]) -> Any:
    if isinstance(value, Fields):
        return [_shaped_like(field, leaves) for field in value.fields]
    return next(leaves)
