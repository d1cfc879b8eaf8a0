"""A device function as WGSL: its bindings, its shared memory and its entry point."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from typing import Any

from tensormill import tir
from tensormill.base.errors import UnsupportedError, located
from tensormill.codegen.c.names import is_free, readable
from tensormill.codegen.c.writer import Binding, Code, indented
from tensormill.codegen.wgsl.functions import written_out
from tensormill.codegen.wgsl.library import helpers_of
from tensormill.codegen.wgsl.memory import Access, Storage, element_count, packed_storage
from tensormill.codegen.wgsl.statements import StatementWriter
from tensormill.codegen.wgsl.words import WGSL, type_of
from tensormill.ir import walk
from tensormill.lowering.gpu.device_function import THREADS
from tensormill.runtime.abi import DEVICE_ALIGNMENT
from tensormill.runtime.gpu.webgpu_abi import shuffle_helper
from tensormill.target import Target
from tensormill.tir import Allocate, PrimFunc, Stmt
from tensormill.tir.stmt import walk_statements

_ACCESSES: Any = (tir.BufferLoad, tir.BufferStore)
_LETS: Any = (tir.Let, tir.LetStmt)
_HEAD = """\
@compute @workgroup_size({threads})
fn {name}(
  @builtin(workgroup_id) tm_group: vec3u,
  @builtin(local_invocation_id) tm_local: vec3u,
  @builtin(local_invocation_index) tm_rank: u32,
) {{"""


def kernel_parts(name: str, func: PrimFunc, target: Target) -> tuple[str, ...]:
    """The helpers that a device function needs, and then its own text; see `webgpu_abi`."""
    if not is_free(name, WGSL):
        raise UnsupportedError(f"a kernel in WGSL cannot be called {name!r}", at=func.span)
    assert target.gpu is not None
    kernel = _Kernel(name, func.with_body(written_out(func.body)))
    text = kernel.text(target.gpu.max_shared_bytes)
    shuffle = [shuffle_helper(math.prod(kernel.threads))] if "tm_shuffle" in text else []
    return (*helpers_of(text), *shuffle, text)


class _Kernel:
    def __init__(self, name: str, func: PrimFunc) -> None:
        self.threads = [int(count) for count in func.attrs[THREADS]]
        self._name, self._func = name, func
        self._writer = StatementWriter(self.threads, _let_values(func.body))
        self._declarations: list[str] = []
        self._taken: set[str] = set()
        self._accesses: dict[tir.Var, list[Access]] = defaultdict(list)
        for access in walk(func.body, _ACCESSES):
            self._accesses[access.buffer.data].append(access)
        self._launch, self._word_numbers = self._global_name("launch"), itertools.count()

    def text(self, shared_limit: int) -> str:
        writer, first_block = self._writer, self._next_word()
        writer.do(f"let tm_block = vec3i(tm_group) + vec3i(i32({first_block}), 0, 0);")
        writer.do("let tm_thread = vec3i(tm_local);")
        self._take_tensors()
        self._take_scalars()
        self._declare_shared(shared_limit)
        writer.statement(self._func.body)
        if any("tm_zero" in helper for helper in helpers_of("\n".join(writer.lines))):
            writer.lines.insert(0, f"tm_zero = {first_block} >> 31u;")
        head = _HEAD.format(threads=", ".join(map(str, self.threads)), name=self._name)
        return "\n".join([*self._declarations, "", head, *indented(writer.lines), "}"])

    def _global_name(self, hint: str) -> str:
        """It ends with the kernel's, so that several kernels can stand in one module."""
        stem = readable(hint)
        if not stem[:1].isalpha() or stem.startswith("tm_"):
            stem = f"v{stem}"
        while stem in self._taken:
            stem += str(len(self._taken))
        self._taken.add(stem)
        return f"{stem}__{self._name}"

    def _next_word(self) -> Code:
        vector, lane = divmod(next(self._word_numbers), 4)
        return Code(f"{self._launch}[{vector}].{'xyzw'[lane]}", Binding.POSTFIX)

    def _bind(self, space: str, name: str, type_name: str) -> None:
        number = len(self._declarations)
        self._declarations.append(f"@group(0) @binding({number}) var<{space}> {name}: {type_name};")

    def _storage(self, var: tir.Var, hint: str) -> Storage:
        return packed_storage(self._global_name(hint), self._accesses[var], self._writer.let_values)

    def _take_tensors(self) -> None:
        for buffer in self._func.buffers:
            storage = self._writer.storages[buffer.data] = self._storage(buffer.data, buffer.name)
            is_written = any(isinstance(x, tir.BufferStore) for x in self._accesses[buffer.data])
            space = f"storage, {'read_write' if is_written else 'read'}"
            self._bind(space, storage.name, storage.type_name)
            start = f"i32({self._next_word()}) * {DEVICE_ALIGNMENT // storage.cell.itemsize}"
            storage.start = self._writer.define(buffer.name, Code(start))

    def _take_scalars(self) -> None:
        writer, func = self._writer, self._func
        for var in (var for var in func.params if var not in func.buffer_map):
            with located(var.span or func.span):
                type_of(var.dtype)
            words = [self._next_word() for _ in range(var.dtype.bits // 32)]
            writer.variables[var] = [writer.define(var.name, *writer.unpacked(words, var.dtype, 1))]
        self._bind("uniform", self._launch, f"array<vec4u, {-(-next(self._word_numbers) // 4)}>")

    def _declare_shared(self, limit: int) -> None:
        """A narrow element gets a word to itself, and so needs no atomics, if there is room."""
        allocations = {each.buffer_var: each for each in walk_statements(self._func.body, Allocate)}
        shared = [each for each in allocations.values() if each.storage_scope == "shared"]
        roomy = sum(element_count(each) * max(each.dtype.scalar.itemsize, 4) for each in shared)
        for each in shared:
            var, dtype, count = each.buffer_var, each.dtype.scalar, max(element_count(each), 1)
            storage = self._storage(var, var.name)
            storage.length = -(-count * dtype.itemsize // storage.cell.itemsize)
            if storage.is_atomic and roomy <= limit:
                storage = Storage(storage.name, dtype, length=count)
            self._writer.storages[var] = storage
            self._declarations.append(f"var<workgroup> {storage.name}: {storage.type_name};")


def _let_values(body: Stmt) -> dict[tir.Var, tir.PrimExpr]:
    """Of the variables that are bound in one place only."""
    lets = defaultdict(list)
    for let in walk(body, _LETS):
        lets[let.var].append(let.value)
    return {var: values[0] for var, values in lets.items() if len(values) == 1}
