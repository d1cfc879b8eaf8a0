"""The builder and its stack of frames. A frame collects what is built inside its `with` block."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Self, TypeVar

from tensormill.base.errors import InvalidValueError, located
from tensormill.base.surface import internal
from tensormill.ir import Node, Span, Variable
from tensormill.ir.nodes import set_slot
from tensormill.tir import Buffer, Var

F = TypeVar("F", bound="IRBuilderFrame")
V = TypeVar("V")

_builders: ContextVar[tuple[IRBuilder, ...]] = ContextVar("builders", default=())


@internal("close_trailing find finish innermost result span")
class IRBuilder:
    """Inside `with IRBuilder() as builder`, frames build one result, which `get` returns."""

    def __init__(self) -> None:
        self.frames: list[IRBuilderFrame] = []
        self.result: Any = None
        self.span: Span | None = None  # the place that new nodes are given

    def __enter__(self) -> Self:
        _builders.set((*_builders.get(), self))
        return self

    def __exit__(self, *error: object) -> None:
        _builders.set(_builders.get()[:-1])
        if error[0] is None:
            self.close_trailing()

    @staticmethod
    def current() -> IRBuilder:
        if not _builders.get():
            raise InvalidValueError(
                "this builds IR, but nothing is being built",
                hint="use it in a @T.prim_func or an @R.function, or inside `with IRBuilder():`",
            )
        return _builders.get()[-1]

    @staticmethod
    def is_in_scope() -> bool:
        return bool(_builders.get())

    def get(self) -> Any:
        if self.result is None:
            raise InvalidValueError("the builder has no result until its outermost frame ends")
        return self.result

    def finish(self, result: object) -> None:
        if self.result is not None:
            raise InvalidValueError(
                "a builder has one result", hint="put these in one function or module"
            )
        self.result = result

    def find(self, kind: type[F]) -> F | None:
        """The innermost frame of class `kind`."""
        return next((frame for frame in reversed(self.frames) if isinstance(frame, kind)), None)

    def innermost(self) -> IRBuilderFrame | None:
        """The frame of the innermost `with` block."""
        return next((frame for frame in reversed(self.frames) if not frame.is_trailing), None)

    def close_trailing(self) -> None:
        while self.frames and self.frames[-1].is_trailing:
            self.frames.pop().close()

    @staticmethod
    def name(s: str, v: V) -> V:
        """Name a variable or a buffer that has just been made."""
        if isinstance(v, Var | Buffer):
            set_slot(v, "name", s)
        elif isinstance(v, Variable):  # of a graph
            set_slot(v, "name_hint", s)
        if isinstance(v, Buffer) and not v.data.name:
            set_slot(v.data, "name", s)
        if isinstance(v, Buffer) and isinstance(v.elem_offset, Var) and not v.elem_offset.name:
            set_slot(v.elem_offset, "name", f"{s}_elem_offset")
        return v

    @staticmethod
    def name_many(s: Sequence[str], vs: Sequence[V]) -> list[V]:
        if len(s) != len(vs):
            raise InvalidValueError(f"{len(s)} names were given for {len(vs)} values")
        return [IRBuilder.name(name, value) for name, value in zip(s, vs)]


def is_unnamed(value: object) -> bool:
    return isinstance(value, Var | Buffer) and not value.name


def place(value: V, span: Span | None) -> V:
    """Give `span` to a node that has just been made."""
    if isinstance(value, Node) and value.span is None:
        set_slot(value, "span", span)
    return value


@internal("build builder close enter_trailing is_trailing may_trail span value")
class IRBuilderFrame:
    """A scope under construction. `with` gives its `value`; `build` runs when it ends."""

    value: Any = None
    may_trail = False  # whether a script may leave out the `with`

    def __init__(self) -> None:
        self.builder = IRBuilder.current()
        self.span = self.builder.span
        self.is_trailing = False
        self._callbacks: list[Callable[[], object]] = []

    def __enter__(self) -> Any:
        self.builder.frames.append(self)
        return self if self.value is None else self.value

    def __exit__(self, *error: object) -> None:
        if error[0] is not None:
            del self.builder.frames[self.builder.frames.index(self) :]
            return
        self.builder.close_trailing()
        while self._callbacks:
            self._callbacks.pop()()
        self.builder.frames.pop().close()

    def enter_trailing(self) -> Any:
        """Enter for the rest of the enclosing frame, as an assignment does."""
        self.is_trailing = True
        return self.__enter__()

    def add_callback(self, callback: Callable[[], object]) -> None:
        """Call `callback` just before the frame ends."""
        self._callbacks.append(callback)

    def close(self) -> None:
        with located(self.span):
            self.build()

    def build(self) -> None:
        """Hand what was collected to the enclosing frame, or to the builder."""
        raise NotImplementedError


@dataclass(frozen=True)
class meta_var:
    """In a script, `x = T.meta_var(value)` makes `x` a Python name for `value`, not a variable."""

    value: Any

    def __iter__(self) -> Iterator[meta_var]:
        return map(meta_var, self.value)
