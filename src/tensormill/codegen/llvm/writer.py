"""Writing LLVM IR as text, which is several times quicker than building it from objects."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from tensormill.base.dtype import HANDLE, DataType
from tensormill.base.errors import UnsupportedError
from tensormill.runtime.abi import ALIGNMENT, SHOWN_VALUES
from tensormill.target import Target
from tensormill.target.dot_products import intrinsic_names


class Value(NamedTuple):
    type: str
    name: str

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


CONTEXT = Value("ptr", "%context")
_FLOATS = {"float16": "half", "float32": "float", "float64": "double"}


def type_of(dtype: DataType, in_memory: bool = False) -> str:
    """A bool is one bit in a register, and a byte in memory."""
    if dtype.scalar is HANDLE:
        scalar = "ptr"
    elif dtype.is_float:
        if dtype.scalar not in _FLOATS:
            raise UnsupportedError("tir.LowerHalfFloats must run first")
        scalar = _FLOATS[dtype.scalar]
    else:
        scalar = "i1" if dtype.is_bool and not in_memory else f"i{dtype.bits}"
    return scalar if dtype.lanes == 1 else f"<{dtype.lanes} x {scalar}>"


def suffix_of(dtype: DataType) -> str:
    """How the name of an overloaded intrinsic spells a type."""
    scalar = f"{'f' if dtype.is_float else 'i'}{dtype.bits}"
    return scalar if dtype.lanes == 1 else f"v{dtype.lanes}{scalar}"


def constant(dtype: DataType, number: float) -> Value:
    """`number` in every lane. A float is written as the bits of the equal double."""
    if dtype is HANDLE:
        return Value("ptr", f"inttoptr (i64 {int(number)} to ptr)")
    text = f"0x{struct.pack('>d', number).hex()}" if dtype.is_float else str(int(number))
    return Value(
        type_of(dtype), text if dtype.lanes == 1 else f"splat ({type_of(dtype.scalar)} {text})"
    )


def for_c(value: Value, dtype: DataType) -> Value:
    """An argument of a C function, which on RISC-V and on a Mac counts on its caller to extend it.

    RISC-V extends the sign of any 32-bit integer, even an unsigned one.
    """
    if value.type not in ("i1", "i8", "i16", "i32"):
        return value
    is_signed = dtype.is_signed or value.type == "i32"
    return Value(f"{value.type} {'signext' if is_signed else 'zeroext'}", value.name)


def escaped(text: str) -> str:
    """`text` for between double quotes: whatever it holds, it stays text."""
    data = text.encode(errors="backslashreplace")
    return "".join(chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\{b:02X}" for b in data)


class ModuleWriter:
    def __init__(self, target: Target) -> None:
        self.pointer_bits, self.has_threads = target.pointer_bits, target.has_threads
        self.architecture, self.has_strided_access = target.architecture, target.has_strided_access
        self.vector_bits = target.vectors.bits
        self.definitions: list[str] = []
        self.defined: set[str] = set()
        self.declarations: dict[str, str] = {}
        self.known_intrinsics = intrinsic_names(target)
        self.has_named_intrinsics = False  # which a user chose, and the CPU may lack
        self._stored: dict[Value, Value] = {}
        self._strings: dict[str, Value] = {}

    def string(self, text: str) -> Value:
        """The address of a constant C string."""
        if text not in self._strings:
            name, content = f"@.text{len(self._strings)}", text.replace("\0", "\\0")
            size = len(content.encode(errors="backslashreplace")) + 1
            self.definitions.append(
                f'{name} = private constant [{size} x i8] c"{escaped(content)}\\00"'
            )
            self._strings[text] = Value("ptr", name)
        return self._strings[text]

    def stored(self, value: Value) -> Value:
        """The address of a constant."""
        if value not in self._stored:
            self._stored[value] = Value("ptr", name := f"@.constant{len(self._stored)}")
            self.definitions.append(f"{name} = private constant {value}")
        return self._stored[value]

    def text(self) -> str:
        needed = [line for name, line in self.declarations.items() if name not in self.defined]
        return "\n".join([*needed, *self.definitions, ""])


class FunctionWriter:
    """One function that takes the context and returns a status."""

    def __init__(self, module: ModuleWriter) -> None:
        self.module = module
        self.block = "start"
        self._prologue: list[str] = []
        self._lines: list[str] = []
        self._numbers = itertools.count()

    def fresh(self, stem: str = "%v") -> str:
        return f"{stem}{next(self._numbers)}"

    def do(self, instruction: str) -> None:
        self._lines.append(f"  {instruction}")

    def compute(self, result_type: str, instruction: str) -> Value:
        name = self.fresh()
        self.do(f"{name} = {instruction}")
        return Value(result_type, name)

    def call(self, result_type: str, symbol: str, *args: Value) -> Value:
        name = f'@"{escaped(symbol)}"'
        if not symbol.startswith("llvm."):  # LLVM knows its own
            types = ", ".join(arg.type for arg in args)
            self.module.declarations[symbol] = f"declare {result_type} {name}({types})"
        instruction = f"call {result_type} {name}({', '.join(map(str, args))})"
        if result_type != "void":
            return self.compute(result_type, instruction)
        self.do(instruction)
        return Value("i32", "0")

    def lane(self, vector: Value, position: int) -> Value:
        return self.compute(
            vector.type[:-1].split()[-1], f"extractelement {vector}, i32 {position}"
        )

    def vector(self, lanes: list[Value]) -> Value:
        built = Value(f"<{len(lanes)} x {lanes[0].type}>", "poison")
        for position, lane in enumerate(lanes):
            built = self.compute(built.type, f"insertelement {built}, {lane}, i32 {position}")
        return built

    def shuffle(self, a: Value, b: Value, picks: Sequence[int]) -> Value:
        """The lanes at these places of `a` followed by `b`."""
        places = ", ".join(f"i32 {at}" for at in picks)
        result = f"<{len(picks)} x {a.type[:-1].split()[-1]}>"
        return self.compute(result, f"shufflevector {a}, {b}, <{len(picks)} x i32> <{places}>")

    def stack_slot(self, slot_type: str) -> Value:
        name = self.fresh()
        alignment = ALIGNMENT if self.module.pointer_bits == 64 else 8  # a small machine's stack
        self._prologue.append(f"  {name} = alloca {slot_type}, align {alignment}")
        return Value("ptr", name)

    def offset(self, address: Value, byte_count: int | str) -> Value:
        return self.compute("ptr", f"getelementptr i8, {address}, i64 {byte_count}")

    def load(self, value_type: str, address: Value) -> Value:
        return self.compute(value_type, f"load {value_type}, {address}")

    def fill(self, slot: Value, value: Value) -> None:
        """Store a field of `runtime.abi`, in which an address takes 8 bytes on every target."""
        if value.type == "ptr" and self.module.pointer_bits < 64:
            value = self.compute("i64", f"ptrtoint {value} to i64")
        self.do(f"store {value}, {slot}")

    def start(self, label: str) -> None:
        self._lines.append(f"{label}:")
        self.block = label

    def jump(self, label: str) -> None:
        self.do(f"br label %{label}")

    def branch(self, condition: Value, if_true: str, if_false: str) -> None:
        self.do(f"br {condition}, label %{if_true}, label %{if_false}")

    @contextmanager
    def failing_unless(self, condition: Value) -> Iterator[None]:
        """The body writes what happens before the function returns its failure."""
        fine, failure = self.fresh("fine"), self.fresh("failure")
        self.branch(condition, fine, failure)
        self.start(failure)
        yield
        self.do("ret i32 1")
        self.start(fine)

    def record_failure(self, message: str, *shown: Value) -> None:
        padding = [Value("i64", "0")] * (SHOWN_VALUES - len(shown))
        self.call("void", "tensormill_fail", CONTEXT, self.module.string(message), *shown, *padding)

    def finish(
        self, symbol: str, parameters: list[str], linkage: str = "", notes: str = ""
    ) -> None:
        signature = ", ".join([str(CONTEXT), *parameters])
        header = f'define {linkage} i32 @"{escaped(symbol)}"({signature}) #0{notes} {{'
        lines = [header, "start:", *self._prologue, *self._lines, "  ret i32 0", "}"]
        self.module.definitions.append("\n".join(lines))
        self.module.defined.add(symbol)
