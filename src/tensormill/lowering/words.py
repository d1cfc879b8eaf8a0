"""Reading and writing the structures of `runtime.graph_abi`, whose addresses are int64 values."""

from __future__ import annotations

import ctypes
from typing import Any

from tensormill import tir
from tensormill.base.dtype import HANDLE, INT32, INT64, DataType
from tensormill.ir import Op
from tensormill.lowering import structures
from tensormill.runtime.graph_abi import WORD, Box
from tensormill.tir import PrimExpr, Stmt, builtin, op
from tensormill.tir.builtin import Field
from tensormill.tir.stmt import sequence

HEADER = ctypes.sizeof(Box)


def pointer(address: PrimExpr) -> PrimExpr:
    return op.reinterpret(HANDLE, address)


def as_word(value: Any) -> PrimExpr:
    """An address, an integer, or a float as the bits of a double."""
    if isinstance(value, int):
        return op.int64(int(value))
    if isinstance(value, str):
        return op.reinterpret(INT64, tir.StringImm(value))
    if value.dtype.is_float:
        return op.reinterpret(INT64, op.cast(value, "float64"))
    return op.reinterpret(INT64, value) if value.dtype is HANDLE else op.int64(value)


def from_word(word: PrimExpr, dtype: DataType) -> PrimExpr:
    return op.cast(op.reinterpret("float64", word) if dtype.is_float else word, dtype)


def load(address: PrimExpr, index: int = 0) -> PrimExpr:
    return structures.get(INT64, pointer(address), Field.WORD, index)


def store(address: PrimExpr, index: int, value: Any) -> Stmt:
    return tir.Evaluate(structures.put(pointer(address), Field.WORD, index, as_word(value)))


def get(address: PrimExpr, member: Any) -> PrimExpr:
    """`member` is a field of `Box` or of `Run`. `Box.tensor` gives the address of the data."""
    return load(address, member.offset // WORD)


def put(address: PrimExpr, member: Any, value: Any) -> Stmt:
    return store(address, member.offset // WORD, value)


def item(box: PrimExpr, index: int | PrimExpr) -> PrimExpr:
    if isinstance(index, int):
        return load(box, HEADER // WORD + index)
    return load(box + index * WORD, HEADER // WORD)


def put_item(box: PrimExpr, index: int | PrimExpr, value: Any) -> Stmt:
    if isinstance(index, int):
        return store(box, HEADER // WORD + index, value)
    return store(box + index * WORD, HEADER // WORD, value)


def dtype_of(box: PrimExpr) -> PrimExpr:
    return structures.get(INT64, pointer(box), Field.DTYPE)


def as_argument(box: PrimExpr) -> PrimExpr:
    """The `abi.Argument` in the box of a number."""
    return pointer(box + Box.holds.offset)


def retain(box: PrimExpr) -> Stmt:
    return put(box, Box.references, get(box, Box.references) + 1)


def effect(intrinsic: Op, *args: object) -> Stmt:
    return tir.Evaluate(op.call(INT32, intrinsic, *args))


def when(condition: PrimExpr, *body: Stmt, otherwise: Stmt | None = None) -> Stmt:
    return tir.IfThenElse(condition, sequence(body), otherwise)


def on_stack(words: tir.Buffer, body: Stmt) -> Stmt:
    """`body` with memory for `words`. A large `Allocate` would lie in the kernels' scratch."""
    size = op.product(words.shape) * WORD
    memory = op.call(HANDLE, builtin.STACK_ALLOCA, size)
    return tir.LetStmt(words.data, memory, tir.DeclBuffer(words, body))


def assign(words: tir.Buffer, index: int, value: Any) -> Stmt:
    return tir.BufferStore(words, as_word(value), (op.const(index),))
