"""The statements of one host function as they are written, with the memory of its values.

A tensor gets its place only when its scope ends. If nothing has needed a box for it by then, and
its size is known on entry, it lies in the function's arena. Otherwise it is allocated where it is
made. A box is released after the last step that uses it. What changes as the function runs lies in
`registers`, and not in nested bindings, so the code stays flat however long the graph is.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from tensormill import tir
from tensormill.base.dtype import HANDLE, INT64
from tensormill.ir import Node, substitute, walk
from tensormill.lowering import words as w
from tensormill.relax.host import routines
from tensormill.relax.memory import Lifetime, Zone, arena_offsets, plan_arena
from tensormill.relax.struct_info import TensorStructInfo
from tensormill.runtime.graph_abi import WORD, Box, Holds
from tensormill.tir import AssertStmt, PrimExpr, Stmt, Var, op
from tensormill.tir.arith import Analyzer, Poly
from tensormill.tir.arith.sizes import TOO_LARGE, is_possible
from tensormill.tir.stmt import NO_OP, sequence


@dataclass(eq=False)
class Step:
    """What one binding does. The steps of the scopes inside it lie between `start` and `end`."""

    start: int
    end: int = 0
    parts: list[Stmt | Owned] = field(default_factory=list)  # an `Owned` is made at that point


@dataclass(eq=False)
class Scope:
    steps: list[Step] = field(default_factory=list)
    owned: list[Owned] = field(default_factory=list)
    prologue_steps: int = 0  # of a function: those that take its parameters
    # Once it has ended:
    prologue: Stmt = NO_OP
    code: Stmt = NO_OP


@dataclass(eq=False)
class Owned:
    """A box that a scope holds a reference to, or a tensor that it makes and may need a box for."""

    scope: Scope
    first: Step
    last: Step
    address: PrimExpr  # of a tensor's data
    register: int | None = None  # of the box
    tensor: TensorStructInfo | None = None  # what the scope makes
    is_placed: bool = False  # in the memory of a result


def byte_size(info: TensorStructInfo) -> PrimExpr:
    return op.product(info.shape) * info.dtype.itemsize


class Frame:
    def __init__(self) -> None:
        self.run = Var("run", INT64)
        self.dimensions: set[Var] = set()  # those that have a value at this point
        self.known_on_entry: set[Var] = set()
        self.entry_checks: list[Stmt] = []  # they run before any memory is taken
        self.has_boxes = False
        self.zones: list[Zone] = []  # of the arena, once it is laid out
        self._registers = op.decl_buffer([1], INT64, "registers")  # its size comes last
        self._register_count = 0
        self._dimension_registers: dict[Var, int] = {}
        self._addresses: dict[Any, PrimExpr] = {}
        self._planned: list[Owned] = []
        self._scopes: list[Scope] = []
        self._time = 0

    def new_register(self) -> int:
        self._register_count += 1
        return self._register_count - 1

    def read(self, register: int) -> PrimExpr:
        return self._registers[register]

    def write(self, register: int, value: Any) -> Stmt:
        return w.assign(self._registers, register, value)

    def place_of(self, register: int) -> PrimExpr:
        return w.as_word(self._registers.data) + register * WORD

    def define(self, dimension: Var, value: PrimExpr) -> None:
        if dimension not in self._dimension_registers:
            self._dimension_registers[dimension] = self.new_register()
        self.emit(self.write(self._dimension_registers[dimension], value))
        self.dimensions.add(dimension)

    def pinned(self, value: PrimExpr, name: str = "value") -> Var:
        """A new variable with the value that `value` has now."""
        self.define(var := Var(name, value.dtype), value)
        return var

    def unbound(self, part: Node) -> list[Var]:
        return [var for var in walk(part, Var) if var not in self.dimensions]

    def is_known_on_entry(self, parts: Iterable[Node]) -> bool:
        return all(var in self.known_on_entry for part in parts for var in walk(part, Var))

    @property
    def is_outermost(self) -> bool:
        return len(self._scopes) == 1

    @property
    def now(self) -> int:
        return self._time

    def emit(self, *statements: Stmt) -> None:
        self._scopes[-1].steps[-1].parts += statements

    def begin_step(self) -> None:
        steps = self._scopes[-1].steps
        if steps:
            steps[-1].end = self._time
        self._time += 1
        steps.append(Step(self._time))

    def end_prologue(self) -> None:
        """The parameters are taken, and their dimensions may size the arena."""
        self.known_on_entry = set(self.dimensions)
        self._scopes[0].prologue_steps = len(self._scopes[0].steps)
        self.begin_step()

    @contextmanager
    def scope(self) -> Iterator[Scope]:
        """Afterwards the scope has its `code`. What was made or bound in it is gone."""
        outer = set(self.dimensions)
        self._scopes.append(scope := Scope())
        self.begin_step()
        yield scope
        scope.steps[-1].end = self._time
        self._write_code(scope)
        self._scopes.pop()
        self.dimensions = outer

    def _own(self, address: PrimExpr, **fields: Any) -> Owned:
        scope = self._scopes[-1]
        scope.owned.append(Owned(scope, scope.steps[-1], scope.steps[-1], address, **fields))
        return scope.owned[-1]

    def new_reference(self) -> tuple[Owned, int]:
        """A register that the current step must fill with a box, whose reference it gives up."""
        register, self.has_boxes = self.new_register(), True
        data = w.pointer(w.get(self.read(register), Box.tensor))
        return self._own(data, register=register), register

    def new_tensor(self, info: TensorStructInfo) -> Owned:
        tensor = self._own(Var("tensor", HANDLE), tensor=info)
        self._scopes[-1].steps[-1].parts.append(tensor)
        return tensor

    def address_of(self, owned: Owned) -> PrimExpr:
        owned.last = owned.scope.steps[-1]
        return owned.address

    def box_of(self, owned: Owned) -> PrimExpr:
        owned.last = owned.scope.steps[-1]
        if owned.register is None:
            owned.register, self.has_boxes = self.new_register(), True
        return self.read(owned.register)

    def can_plan(self, owned: Owned) -> bool:
        """A branch that is not taken may have any sizes, so only constant ones count there."""
        if owned.register is not None or owned.tensor is None:
            return False
        if owned.scope is self._scopes[0]:
            return self.is_known_on_entry(owned.tensor.shape)
        return owned.tensor.static_shape is not None

    def place(self, tensor: Owned, address: PrimExpr) -> None:
        tensor.is_placed, self._addresses[tensor.address] = True, address

    def place_at(self, arena: PrimExpr, offsets: Mapping[Any, int]) -> None:
        """`offsets` has the owners of `lifetimes`."""
        self._addresses.update((tensor, op.byte_offset(arena, n)) for tensor, n in offsets.items())

    def new_box(self, register: int, held: Holds, payload: Any, items: Sequence[Any]) -> Stmt:
        self.has_boxes = True
        new = routines.new_box(self.run, self.place_of(register), held, payload, len(items))
        box = self.read(register)
        return sequence([new, *(w.put_item(box, at, each) for at, each in enumerate(items))])

    def release(self, box: PrimExpr) -> Stmt:
        return routines.release(self.run, box)

    def _write_code(self, scope: Scope) -> None:
        releases: dict[Step, list[Stmt]] = {}
        for owned in scope.owned:
            if self.can_plan(owned):
                self._planned.append(owned)
                continue
            if owned.register is None:
                owned.register = self.new_register()
            releases.setdefault(owned.last, []).append(self.release(self.read(owned.register)))

        def code_of(steps: Sequence[Step]) -> Stmt:
            parts = (part for step in steps for part in (*step.parts, *releases.get(step, ())))
            return sequence(self._allocation(x) if isinstance(x, Owned) else x for x in parts)

        scope.prologue = code_of(scope.steps[: scope.prologue_steps])
        scope.code = code_of(scope.steps[scope.prologue_steps :])

    def _allocation(self, owned: Owned) -> Stmt:
        if owned.register is None or owned.tensor is None:
            return NO_OP
        box = self.read(owned.register)
        self._addresses[owned.address] = w.pointer(w.get(box, Box.tensor))
        new = self.new_box(owned.register, Holds.TENSOR, 0, owned.tensor.shape.values)
        return sequence([new, routines.allocate(self.run, box, owned.tensor.dtype.dlpack)])

    def size_checks(self, others: Iterable[TensorStructInfo] = ()) -> list[Stmt]:
        """Checks that the planned tensors and `others` can exist."""
        analyzer = Analyzer()
        signs: dict[Poly, PrimExpr] = {}
        limits: dict[Poly, Any] = {}
        shapes = (info.shape for info in (*(x.tensor for x in self._planned if x.tensor), *others))
        for shape in shapes:
            signs.update((analyzer.poly(extent), extent) for extent in shape)
            limits[analyzer.poly(op.product(shape))] = shape
        checks: list[Stmt] = [
            AssertStmt(extent >= 0, routines.NEGATIVE, shown=(extent,))
            for extent in signs.values()
            if not analyzer.can_prove(extent >= 0)
        ]
        for size, shape in limits.items():
            if size.constant is None or size.constant > routines.MOST_ELEMENTS:
                checks.append(AssertStmt(is_possible(shape), TOO_LARGE))
        return checks

    def lifetimes(self) -> list[Lifetime]:
        """Of the tensors that the arena holds."""
        return [
            Lifetime(owned.address, byte_size(owned.tensor), owned.first.start, owned.last.end)
            for owned in self._planned
            if owned.tensor is not None and not owned.is_placed
        ]

    def with_arena(self, body: Stmt, reserve: Callable[[PrimExpr], tuple[Stmt, PrimExpr]]) -> Stmt:
        """Lay the planned tensors out. `reserve` gives a statement, and then the memory it took."""
        self.zones = zones = plan_arena(self.lifetimes())
        arena, layout = Var("arena", HANDLE), []

        def in_register(end: PrimExpr) -> PrimExpr:
            if op.const_int(end) is not None:
                return end
            layout.append(self.write(register := self.new_register(), end))
            return self.read(register)

        offsets, size = arena_offsets(zones, in_register)
        for tensor, offset in offsets.items():
            self._addresses[tensor] = op.byte_offset(arena, offset)
        taking, memory = reserve(size)
        return sequence([*layout, taking, tir.LetStmt(arena, memory, body)]) if zones else body

    @property
    def has_arena(self) -> bool:
        return any(not owned.is_placed for owned in self._planned)

    def finish(self, body: Stmt) -> Stmt:
        """`body` with its registers, and with the values of its dimensions and addresses."""
        registers = self._registers.replace(shape=(op.const(max(self._register_count, 1)),))
        values: dict[Any, Any] = {
            var: w.from_word(registers[register], var.dtype)
            for var, register in self._dimension_registers.items()
        }
        values[self._registers] = registers
        addresses = substitute(
            tir.SeqStmt(tuple(map(tir.Evaluate, self._addresses.values()))), values
        )
        values.update(zip(self._addresses, (each.value for each in addresses.seq)))  # type: ignore[attr-defined]
        return w.on_stack(registers, substitute(body, values))
