"""Lowered statements as LLVM instructions."""

from __future__ import annotations

from tensormill import tir
from tensormill.base import limits
from tensormill.base.dtype import INT32, INT64
from tensormill.base.errors import UnsupportedError
from tensormill.codegen.llvm.expressions import ExpressionWriter
from tensormill.codegen.llvm.writer import CONTEXT, ModuleWriter, Value, escaped, type_of
from tensormill.ir import walk
from tensormill.lowering.cpu_statements import require_cpu_statement
from tensormill.lowering.plan_scratch import ON_HEAP, allocated_bytes
from tensormill.tir import For, Stmt, op
from tensormill.tir.arith import Analyzer


class StatementWriter(ExpressionWriter):
    def __init__(self, module: ModuleWriter, symbol: str) -> None:
        super().__init__(module)
        self.symbol = symbol
        self._on_heap: list[Value] = []

    def do(self, instruction: str) -> None:
        if instruction.startswith("ret "):  # every way out gives back what is still held
            for memory in self._on_heap:
                self.call("void", "free", memory)
        super().do(instruction)

    def statement(self, stmt: Stmt) -> None:
        self.forget()
        require_cpu_statement(stmt)
        match stmt:
            case tir.BufferStore():
                self.store(stmt)
            case tir.SeqStmt():
                for part in stmt.seq:
                    self.statement(part)
            case For() if stmt.kind is tir.ForKind.PARALLEL and self._may_start_threads():
                self._parallel_loop(stmt)
            case For():
                end = self._iterations(stmt)
                self._loop(stmt, Value(end.type, "0"), end)
            case tir.IfThenElse():
                self._branch(stmt)
            case tir.LetStmt():
                self._with(stmt.var, self.value(stmt.value), stmt.body)
            case tir.While():
                self._while(stmt)
            case tir.Allocate() if ON_HEAP in stmt.annotations:
                self._heap_allocation(stmt)
            case tir.Allocate():
                count = Analyzer().poly(op.max(op.product(stmt.extents), 0)).constant
                if count is None:
                    raise UnsupportedError("tir.PlanScratch must run first", at=stmt.span)
                element = type_of(stmt.dtype, in_memory=True)
                self._with(stmt.buffer_var, self.stack_slot(f"[{count} x {element}]"), stmt.body)
            case tir.DeclBuffer() | tir.AttrStmt():
                self.statement(stmt.body)
            case tir.AssertStmt():
                self.check(stmt.condition, stmt.message, stmt.shown)
                if stmt.body is not None:
                    self.statement(stmt.body)
            case tir.Evaluate():
                self.value(stmt.value)
            case _:
                name = type(stmt).__name__
                raise UnsupportedError(f"the LLVM back end cannot emit a {name}", at=stmt.span)

    def _may_start_threads(self) -> bool:
        return self.worker is None and self.module.has_threads

    def _iterations(self, loop: For) -> Value:
        """A counter that fits one register also lets LLVM narrow what is computed from it."""
        count = op.const_int(loop.extent)
        is_short = loop.extent.dtype is INT32 or (count is not None and 0 <= count < 2**31)
        if self.module.pointer_bits == 32 and is_short:
            return self.value(op.cast(loop.extent, INT32))
        return self.value(op.int64(loop.extent))

    def _with(self, var: tir.Var, value: Value, body: Stmt) -> None:
        """Only variables in scope are kept, since a parallel loop captures those that it names."""
        self.variables[var] = value
        self.statement(body)
        del self.variables[var]

    def _heap_allocation(self, stmt: tir.Allocate) -> None:
        size = self.value(allocated_bytes(stmt))
        memory = self.call("ptr", "tensormill_allocate", size)
        with self.failing_unless(self.compute("i1", f"icmp ne {memory}, null")):
            self.record_failure("out of memory: cannot allocate {0} bytes", size)
        self._on_heap.append(memory)
        self._with(stmt.buffer_var, memory, stmt.body)
        self.call("void", "free", self._on_heap.pop())

    def _while(self, loop: tir.While) -> None:
        head, body, after = map(self.fresh, ("while", "body", "after"))
        self.jump(head)
        self.start(head)
        self.branch(self.value(loop.condition), body, after)
        self.start(body)
        self.statement(loop.body)
        self.jump(head)
        self.start(after)

    def _branch(self, stmt: tir.IfThenElse) -> None:
        labels, end = (self.fresh("then"), self.fresh("else")), self.fresh("merge")
        self.branch(self.value(stmt.condition), *labels)
        for label, side in zip(labels, (stmt.then_case, stmt.else_case)):
            self.start(label)
            if side is not None:
                self.statement(side)
            self.jump(end)
        self.start(end)

    def _loop(self, loop: For, begin: Value, end: Value) -> None:
        """The iterations of `loop` that are numbered from `begin` up to `end`."""
        first, before = self.value(loop.min), self.block
        head, body, latch, after = map(self.fresh, ("loop", "body", "latch", "after"))
        following = self.fresh()
        self.jump(head)
        self.start(head)
        count = self.compute(
            end.type, f"phi {end.type} [ {begin.name}, %{before} ], [ {following}, %{latch} ]"
        )
        self.branch(self.compute("i1", f"icmp slt {count}, {end.name}"), body, after)
        self.start(body)
        steps = self.convert("zext nneg" if first.type == "i64" else "trunc", count, first.type)
        self._with(loop.loop_var, self.compute(first.type, f"add {first}, {steps.name}"), loop.body)
        self.jump(latch)
        self.start(latch)
        self.do(f"{following} = add nsw {count}, 1")
        self.do(f"br label %{head}{self._loop_hints(loop)}")
        self.start(after)

    def _loop_hints(self, loop: For) -> str:
        count = op.const_int(loop.extent)
        if loop.kind is not tir.ForKind.UNROLLED or count is None or count > limits.UNROLLED.most:
            return ""
        name = f"!{len(self.module.definitions)}"
        hint = '!{!"llvm.loop.unroll.enable"}'
        self.module.definitions.append(f"{name} = distinct !{{{name}, {hint}}}")
        return f", !llvm.loop {name}"

    def _parallel_loop(self, loop: For) -> None:
        """The body becomes a function, and what it uses from here goes to it in a closure."""
        captured = [var for var in walk(loop, tir.Var) if var in self.variables]
        layout = f"{{ {', '.join(self.variables[var].type for var in captured)} }}"
        task = StatementWriter(self.module, self.fresh(f"{self.symbol}.task"))
        closure, passed = self.stack_slot(layout), Value("ptr", "%closure")
        for position, var in enumerate(captured):
            value, field = self.variables[var], f"i32 0, i32 {position}"
            slot = self.compute("ptr", f"getelementptr {layout}, {closure}, {field}")
            self.do(f"store {value}, {slot}")
            slot = task.compute("ptr", f"getelementptr {layout}, {passed}, {field}")
            task.variables[var] = task.load(value.type, slot)
        begin, end, task.worker = (Value("i64", name) for name in ("%begin", "%end", "%worker"))
        task._loop(loop, begin, end)
        task.finish(task.symbol, [str(v) for v in (passed, begin, end, task.worker)], "internal")

        body, extent = (
            Value("ptr", f'@"{escaped(task.symbol)}"'),
            self.value(op.cast(loop.extent, INT64)),
        )
        status = self.call("i32", "tensormill_parallel_for", CONTEXT, body, closure, extent)
        with self.failing_unless(self.compute("i1", f"icmp eq {status}, 0")):
            pass
