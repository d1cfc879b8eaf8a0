"""Lowered statements as C. Parallel loops run on one thread."""

from __future__ import annotations

from collections.abc import Iterator

from tensormill import tir
from tensormill.base.dtype import BOOL, INT64
from tensormill.base.errors import UnsupportedError, located
from tensormill.codegen.c import intrinsics
from tensormill.codegen.c.arithmetic import infix, negated
from tensormill.codegen.c.dialect import Dialect
from tensormill.codegen.c.expressions import ExpressionWriter
from tensormill.codegen.c.writer import Binding, Code, ModuleWriter, converted
from tensormill.ir import walk
from tensormill.lowering.cpu_statements import require_cpu_statement
from tensormill.lowering.plan_scratch import ON_HEAP, allocated_bytes
from tensormill.tir import For, ForKind, PrimFunc, Stmt, op
from tensormill.tir.arith import Analyzer


def _callees(func: PrimFunc, dialect: Dialect) -> Iterator[str]:
    """The outside functions that `func` may call, which no variable may hide."""
    library = {"fma", "fmod"}
    for call in walk(func.body, tir.Call):
        if call.op in intrinsics.EXTERN_CALLS:
            yield call.args[0].value  # type: ignore[attr-defined]
        elif name := call.op.get_attr("libm"):
            library.add(name)
    yield from (dialect.math_name(name, of) for name in library for of in dialect.math_suffixes)


class StatementWriter(ExpressionWriter):
    def __init__(self, module: ModuleWriter, func: PrimFunc) -> None:
        super().__init__(module, _callees(func, module.dialect))
        self.element_types = {each.data: each.dtype for each in walk(func.body, tir.Buffer)}

    def statement(self, stmt: Stmt) -> None:
        require_cpu_statement(stmt)
        with located(stmt.span):
            match stmt:
                case tir.BufferStore():
                    self.begin(stmt.value, *stmt.indices, stmt.predicate)
                    self._store(stmt)
                case tir.SeqStmt():
                    for part in stmt.seq:
                        self.statement(part)
                case For(step=None):
                    self._loop(stmt)
                case tir.While():
                    self._while(stmt)
                case tir.IfThenElse():
                    self.begin(stmt.condition)
                    head = f"if ({self.value(stmt.condition)})"
                    self.block(head, self._lines_of(stmt.then_case), self._lines_of(stmt.else_case))
                case tir.LetStmt():
                    self.begin(stmt.value)
                    with self.bound(stmt.var, self.lanes(stmt.value)):
                        self.statement(stmt.body)
                case tir.Allocate() if ON_HEAP in stmt.annotations:
                    self._allocate_on_heap(stmt)
                case tir.Allocate():
                    self._allocate(stmt)
                case tir.DeclBuffer() | tir.AttrStmt():
                    self.statement(stmt.body)
                case tir.AssertStmt():
                    self.begin(stmt.condition, *stmt.shown)
                    self.check(stmt.condition, stmt.message, stmt.shown)
                    if stmt.body is not None:
                        self.statement(stmt.body)
                case tir.Evaluate():
                    self.begin(stmt.value)
                    self.discarded = stmt.value
                    self.lanes(stmt.value)
                case _:
                    name = type(stmt).__name__
                    raise UnsupportedError(f"the {self.dialect.name} back end cannot emit a {name}")

    def _lines_of(self, stmt: Stmt | None) -> list[str]:
        with self.aside() as lines:
            if stmt is not None:
                self.statement(stmt)
        return lines

    def _store(self, store: tir.BufferStore) -> None:
        places, values = self.elements(store), self.lanes(store.value)
        conditions = self.mask(store, len(places))
        if len(places) > 1:  # every lane reads before any lane writes
            values = [self.pinned(store.value.dtype, code) for code in values]
            conditions = [code and self.pinned(BOOL, code) for code in conditions]
            if list(walk(store.indices[0], tir.BufferLoad)):
                pointer = self.pointer_type(store.buffer.data, store.value.dtype)
                places = [Code(f"*{self.define('at', pointer, Code(f'&{p}'))}") for p in places]
        for place, value, condition in zip(places, values, conditions, strict=True):
            self.do(f"{'' if condition is None else f'if ({condition}) '}{place} = {value};")

    def _allocate(self, allocate: tir.Allocate) -> None:
        count = Analyzer().poly(op.max(op.product(allocate.extents), 0)).constant
        if count is None:
            raise UnsupportedError("tir.PlanScratch must run first")
        var, dtype = allocate.buffer_var, allocate.dtype
        with self.aside() as lines:
            name, element = self.names.fresh(var.name), self.dialect.type_of(dtype, in_memory=True)
            size = max(count * dtype.lanes, 1)
            self.do(f"{self.dialect.array_qualifier} {element} {name}[{size}];".lstrip())
            self.name_array(var, Code(name), dtype)
            self.statement(allocate.body)
        self.block("", lines)

    def _allocate_on_heap(self, allocate: tir.Allocate) -> None:
        var, byte_count = allocate.buffer_var, allocated_bytes(allocate)
        with self.aside() as lines:
            self.begin(byte_count)
            size, name = self.pinned(INT64, self.value(byte_count)), self.names.fresh(var.name)
            element = self.dialect.type_of(allocate.dtype, in_memory=True)
            take, release = map(self.module.support, ("tensormill_allocate", "tensormill_release"))
            # The attribute frees it on every way out of the block.
            self.do(f"{element}* {name} __attribute__((cleanup({release}))) = {take}({size});")
            failure = self.failure("out of memory: cannot allocate {0} bytes", size)
            self.block(f"if (!{name})", [failure])
            self.name_array(var, Code(name), allocate.dtype)
            self.statement(allocate.body)
        self.block("", lines)

    def _while(self, loop: tir.While) -> None:
        with self.aside() as test:
            self.begin(loop.condition)
            condition = self.value(loop.condition)
            body = self._lines_of(loop.body)
        if test:
            self.block("for (;;)", [*test, f"if ({negated(condition)}) break;", *body])
        else:
            self.block(f"while ({condition})", body)

    def _loop(self, loop: For) -> None:
        var, dtype = loop.loop_var, loop.loop_var.dtype
        self.begin(loop.min, loop.extent)
        first, extent = (self.pinned(e.dtype, self.value(e)) for e in (loop.min, loop.extent))
        most = (extent.bounds or loop.extent.dtype.limits)[1]
        counts_itself = op.is_const(loop.min, 0) and loop.extent.dtype is dtype
        counter_type = dtype if counts_itself else INT64
        if loop.extent.dtype is not counter_type and extent.binding is not Binding.LITERAL:
            extent = converted(self.dialect.type_of(counter_type), extent)
        with self.aside() as lines:
            name = self.names.fresh(var.name if counts_itself else "count")
            counter = Code(name, bounds=(0, max(min(most, counter_type.limits[1]) - 1, 0)))
            if counts_itself:
                self.variables[var] = [counter]
                self.statement(loop.body)
            else:
                value = self.binary(tir.Add, dtype, first, self.cast(counter, INT64, dtype))
                assert value is not None
                with self.bound(var, [value]):
                    self.statement(loop.body)
        start = f"{self.dialect.type_of(counter_type)} {name} = 0"
        if loop.kind is ForKind.UNROLLED and self.dialect.unroll_hint:
            self.do(self.dialect.unroll_hint)
        self.block(f"for ({start}; {infix(counter, '<', extent)}; ++{name})", lines)
