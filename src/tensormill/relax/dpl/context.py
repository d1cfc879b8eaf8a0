"""The links between patterns, which together describe a graph that may have several results."""

from __future__ import annotations

from contextvars import ContextVar
from typing import TYPE_CHECKING, NamedTuple, Self

from tensormill.base.errors import InvalidTypeError
from tensormill.base.surface import internal
from tensormill.relax.base import later_module
from tensormill.relax.expr import BindingBlock, Expr

if TYPE_CHECKING:
    from tensormill.relax.dpl.classes import DFPattern

ANY_INDEX = -1

_open: ContextVar[tuple[PatternContext, ...]] = ContextVar("pattern_contexts", default=())


class Link(NamedTuple):
    """The value of `producer` is operand `index` of `consumer`."""

    producer: DFPattern
    consumer: DFPattern
    index: int = ANY_INDEX  # type: ignore[assignment]
    is_only_use: bool = False
    is_implied: bool = False  # by a call pattern, so that matching the consumer checks it


@internal("links same_shapes")
class PatternContext:
    """Collects the links made inside its `with`. An `incremental` one has the outer links too."""

    def __init__(self, incremental: bool = False) -> None:
        outer = self.current() if incremental else None
        self.links: list[Link] = list(outer.links) if outer else []
        self.same_shapes: list[tuple[DFPattern, ...]] = list(outer.same_shapes) if outer else []

    def __enter__(self) -> Self:
        _open.set((*_open.get(), self))
        return self

    def __exit__(self, *error: object) -> None:
        _open.set(_open.get()[:-1])

    @staticmethod
    def current() -> PatternContext | None:
        return _open.get()[-1] if _open.get() else None

    def match_dfb(self, dfb: BindingBlock) -> dict[DFPattern, Expr] | None:
        """The variable of each pattern in the first match. No two patterns get the same one."""
        if not isinstance(dfb, BindingBlock):
            raise InvalidTypeError(
                f"match_dfb takes a dataflow block, not a {type(dfb).__name__}",
                hint="a function's blocks are func.body.blocks",
            )
        search = later_module("dpl.graph_matcher").GraphSearch(self, dfb.bindings)
        return next((found for start in search.starts() for found in search.matches(start)), None)


def add_link(link: Link) -> None:
    if context := PatternContext.current():
        context.links.append(link)
