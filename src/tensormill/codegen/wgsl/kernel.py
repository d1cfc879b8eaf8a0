"""The statements of a device function as WGSL, and its bindings and entry points."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from tensormill import tir
from tensormill.base.errors import UnsupportedError, located
from tensormill.codegen.c.names import is_free, readable
from tensormill.codegen.c.writer import Binding, Code, indented
from tensormill.codegen.wgsl.arithmetic import constant
from tensormill.codegen.wgsl.expressions import ExpressionWriter
from tensormill.codegen.wgsl.functions import written_out
from tensormill.codegen.wgsl.library import helpers_of
from tensormill.codegen.wgsl.memory import Access, Storage, packed_storage
from tensormill.codegen.wgsl.narrowing import narrowed
from tensormill.codegen.wgsl.words import WGSL, type_of
from tensormill.codegen.wgsl.writer import negated
from tensormill.ir import walk
from tensormill.lowering.gpu.device_function import THREADS
from tensormill.runtime.abi import DEVICE_ALIGNMENT
from tensormill.runtime.gpu import webgpu_abi
from tensormill.target import Target
from tensormill.tir import Allocate, Call, PrimFunc, Stmt, builtin, op
from tensormill.tir.stmt import walk_statements

_ACCESSES: Any = (tir.BufferLoad, tir.BufferStore)
_LETS: Any = (tir.Let, tir.LetStmt)
_BUILT_INS = (
    "@builtin(workgroup_id) tm_group: vec3u, @builtin(local_invocation_id) tm_local: vec3u, "
    "@builtin(local_invocation_index) tm_rank: u32"
)


def kernel_parts(name: str, func: PrimFunc, target: Target) -> tuple[str, ...]:
    """The helpers that a device function needs, and then its own text; see `webgpu_abi`."""
    if not is_free(name, WGSL):
        raise UnsupportedError(f"a kernel in WGSL cannot be called {name!r}", at=func.span)
    func = func.with_body(written_out(func.body))
    body, assumed = narrowed(func, may_assume=True)
    bindings = _Bindings(name, func, target)
    entries = [_entry(name, bindings, narrowed(func, may_assume=False)[0] if assumed else body)]
    if assumed:
        narrow = _entry(webgpu_abi.narrow_entry(name), bindings, body)
        entries.append(f"{webgpu_abi.condition_comment(assumed)}\n{narrow}")
    text = "\n\n".join(["\n".join(bindings.declarations), *entries])
    shuffle = (
        [webgpu_abi.shuffle_helper(math.prod(bindings.threads))] if "tm_shuffle" in text else []
    )
    return (*helpers_of(text), *shuffle, text)


class _Bindings:
    """What lies outside the entry points. Each name ends with the kernel's, and so is unique."""

    def __init__(self, name: str, func: PrimFunc, target: Target) -> None:
        self.func = func
        self.threads = [int(count) for count in func.attrs[THREADS]]
        self.storages: dict[tir.Var, Storage] = {}
        self.declarations: list[str] = []
        self._name = name
        self._taken: set[str] = set()
        self._accesses: dict[tir.Var, list[Access]] = defaultdict(list)
        for access in walk(func.body, _ACCESSES):
            self._accesses[access.buffer.data].append(access)
        self._values = _let_values(func.body)
        self.launch = self._fresh("launch")
        self._declare_tensors()
        self._declare_shared(target)

    def _fresh(self, hint: str) -> str:
        stem = readable(hint) if readable(hint)[:1].isalpha() else f"v{readable(hint)}"
        while stem in self._taken:
            stem += str(len(self._taken))
        self._taken.add(stem)
        return f"{stem}__{self._name}"

    def _declare_tensors(self) -> None:
        for number, buffer in enumerate(self.func.buffers):
            accesses = self._accesses[buffer.data]
            storage = packed_storage(self._fresh(buffer.name), accesses, self._values)
            self.storages[buffer.data] = storage
            is_written = any(isinstance(access, tir.BufferStore) for access in accesses)
            space = f"var<storage, {'read_write' if is_written else 'read'}>"
            self._bind(number, f"{space} {storage.name}: array<{storage.cell_type}>")
        words = 1 + len(self.func.buffers) + sum(var.dtype.bits // 32 for var in self.scalars)
        uniform = f"var<uniform> {self.launch}: array<vec4u, {-(-words // 4)}>"
        self._bind(len(self.func.buffers), uniform)

    def _bind(self, number: int, declaration: str) -> None:
        self.declarations.append(f"@group(0) @binding({number}) {declaration};")

    def _declare_shared(self, target: Target) -> None:
        allocations = {each.buffer_var: each for each in walk_statements(self.func.body, Allocate)}
        shared = [each for each in allocations.values() if each.storage_scope == "shared"]
        # A narrow element gets a word to itself, and so needs no atomics, if there is room.
        roomy = sum(_count(each) * max(each.dtype.scalar.itemsize, 4) for each in shared)
        has_room = target.gpu is not None and roomy <= target.gpu.max_shared_bytes
        for each in shared:
            var, dtype = each.buffer_var, each.dtype.scalar
            storage = packed_storage(self._fresh(var.name), self._accesses[var], self._values)
            if storage.is_atomic and has_room:
                storage = Storage(storage.name, dtype)
            storage.length = max(-(-_count(each) * dtype.itemsize // storage.cell.itemsize), 1)
            self.storages[var] = storage
            self.declarations.append(f"var<workgroup> {storage.name}: {_array_type(storage)};")

    @property
    def scalars(self) -> list[tir.Var]:
        return [var for var in self.func.params if var not in self.func.buffer_map]

    def words(self) -> Iterator[Code]:
        for at in range(1 << 16):
            yield Code(f"{self.launch}[{at // 4}].{'xyzw'[at % 4]}", Binding.POSTFIX)


def _let_values(body: Stmt) -> dict[tir.Var, tir.PrimExpr]:
    """Of the variables that are bound in one place only."""
    lets = defaultdict(list)
    for let in walk(body, _LETS):
        lets[let.var].append(let.value)
    return {var: values[0] for var, values in lets.items() if len(values) == 1}


def _count(allocation: Allocate) -> int:
    count = op.const_int(op.product(allocation.extents))
    if count is None:
        raise UnsupportedError("an array in WGSL needs a constant size", at=allocation.span)
    return count * allocation.dtype.lanes


def _array_type(storage: Storage) -> str:
    return f"array<{storage.cell_type}, {storage.length}>"


def _entry(name: str, bindings: _Bindings, body: Stmt) -> str:
    writer, words = _StatementWriter(bindings.threads), bindings.words()
    writer.storages, writer.let_values = dict(bindings.storages), _let_values(body)
    first_block = next(words)
    writer.do(f"let tm_block = vec3i(tm_group) + vec3i(i32({first_block}), 0, 0);")
    writer.do("let tm_thread = vec3i(tm_local);")
    for buffer, word in zip(bindings.func.buffers, words):
        storage = writer.storages[buffer.data]
        cells = DEVICE_ALIGNMENT // storage.cell.itemsize
        storage.start = writer.define(buffer.name, Code(f"i32({word}) * {cells}"))
    for var in bindings.scalars:
        with located(var.span or bindings.func.span):
            type_of(var.dtype)
        held = [next(words) for _ in range(var.dtype.bits // 32)]
        writer.variables[var] = [writer.define(var.name, writer.unpacked(held, var.dtype, 1)[0])]
    writer.statement(body)
    text = "\n".join(indented(writer.lines))
    if any("tm_zero" in helper for helper in helpers_of(text)):
        text = f"  tm_zero = {first_block} >> 31u;\n{text}"
    sizes = ", ".join(map(str, bindings.threads))
    return f"@compute @workgroup_size({sizes})\nfn {name}({_BUILT_INS}) {{\n{text}\n}}"


class _StatementWriter(ExpressionWriter):
    def statement(self, stmt: Stmt) -> None:
        with located(stmt.span):
            match stmt:
                case tir.BufferStore():
                    self._store(stmt)
                case tir.SeqStmt():
                    for part in stmt.seq:
                        self.statement(part)
                case tir.For(step=None):
                    self._loop(stmt)
                case tir.While():
                    with self.aside() as lines:
                        self.begin(stmt.condition)
                        self.do(f"if {negated(self.value(stmt.condition))} {{ break; }}")
                        self.statement(stmt.body)
                    self.block("loop", lines)
                case tir.IfThenElse():
                    self.begin(stmt.condition)
                    head = f"if {self.value(stmt.condition)}"
                    self.block(head, self._lines_of(stmt.then_case), self._lines_of(stmt.else_case))
                case tir.LetStmt():
                    self.begin(stmt.value)
                    with self.bound(stmt.var, self.lanes(stmt.value)):
                        self.statement(stmt.body)
                case Allocate() if stmt.storage_scope != "shared":
                    name, length = self.names.fresh(stmt.buffer_var.name), max(_count(stmt), 1)
                    storage = Storage(name, stmt.dtype.scalar, length=length)
                    self.storages[stmt.buffer_var] = storage
                    self.do(f"var {name}: {_array_type(storage)};")
                    self.statement(stmt.body)
                case Allocate() | tir.DeclBuffer() | tir.AttrStmt():
                    self.statement(stmt.body)
                case tir.Evaluate(
                    value=Call(op=builtin.STORAGE_SYNC, args=(tir.StringImm() as scope,))
                ):
                    self.do("workgroupBarrier();")
                    if scope.value == "global":
                        self.do("storageBarrier();")
                case tir.Evaluate():
                    self.begin(stmt.value)
                    self.lanes(stmt.value)
                case _:
                    raise UnsupportedError(f"the WGSL back end cannot emit a {type(stmt).__name__}")

    def _lines_of(self, stmt: Stmt | None) -> list[str]:
        with self.aside() as lines:
            if stmt is not None:
                self.statement(stmt)
        return lines

    def _store(self, store: tir.BufferStore) -> None:
        self.begin(store.value, *store.indices, store.predicate)
        storage, dtype, values = self.storage_of(store), store.buffer.dtype, self.lanes(store.value)
        if len(values) > 1:  # every lane reads before any lane writes
            values = [self.pinned(code) for code in values]
        if (start := self.start_of_run(store)) is not None:
            self.store(storage, dtype, self.pinned(start), values)
            return
        indices, conditions = self.lanes(store.indices[0]), self.mask(store, len(values))
        if len(values) > 1:
            indices = [self.pinned(code) for code in indices]
            conditions = [code and self.pinned(code) for code in conditions]
        for index, value, condition in zip(indices, values, conditions, strict=True):
            if condition is None:
                self.store(storage, dtype, index, [value])
                continue
            with self.aside() as lines:
                self.store(storage, dtype, index, [value])
            self.block(f"if {condition}", lines)

    def _loop(self, loop: tir.For) -> None:
        """The test comes last. llvmpipe would otherwise run the body once more, masked off."""
        var, dtype = loop.loop_var, loop.extent.dtype
        self.begin(loop.min, loop.extent)
        first, extent = (self.pinned(self.value(each)) for each in (loop.min, loop.extent))
        zero, one = constant(dtype, 0), constant(dtype, 1)
        with self.aside() as whole:
            is_own = op.is_const(loop.min, 0) and var.dtype is dtype
            counter = Code(self.names.fresh(var.name if is_own else "count"))
            self.do(f"var {counter} = {zero};")
            with self.aside() as lines:
                if is_own:
                    self.variables[var] = [counter]
                    self.statement(loop.body)
                else:
                    value = self.binary(
                        tir.Add, var.dtype, first, self.cast(counter, dtype, var.dtype)
                    )
                    with self.bound(var, [value]):
                        self.statement(loop.body)
                self.do(f"{counter} = {self.binary(tir.Add, dtype, counter, one)};")
                self.do(f"if {self.binary(tir.GE, dtype, counter, extent)} {{ break; }}")
            self.block("loop", lines)
        is_entered = (op.const_int(loop.extent) or 0) > 0
        self.block("" if is_entered else f"if {self.binary(tir.GT, dtype, extent, zero)}", whole)
