"""The blocks and scopes that are being built, and bringing expressions to normal form in them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from tensormill import tir
from tensormill.base import limits
from tensormill.base.errors import InvalidTypeError, InvalidValueError, located
from tensormill.ir import GlobalVar, IRModule, Span
from tensormill.ir.depth import allow_scopes
from tensormill.ir.nodes import set_slot
from tensormill.ir.rewriting import children_first
from tensormill.relax.expr import (
    Binding,
    BindingBlock,
    Call,
    DataflowBlock,
    DataflowVar,
    Expr,
    Function,
    If,
    MatchCast,
    SeqExpr,
    Tuple,
    TupleGetItem,
    Var,
    VarBinding,
    While,
    as_expr,
    is_leaf,
    struct_info_of,
)
from tensormill.relax.matching import Fit, dimensions_defined_by, fit, forget
from tensormill.relax.struct_info import ObjectStructInfo, PrimStructInfo, TensorStructInfo

_COMPOUND = (Call, Tuple, TupleGetItem, If, While, SeqExpr, Function)
_SCOPES_PER_LEVEL = 2  # a mutator opens one for a function, and another for its body


@dataclass
class _OpenBlock:
    kind: type[BindingBlock]
    bindings: list[Binding] = field(default_factory=list)
    variables: set[Var] = field(default_factory=set)
    done: dict[Hashable, Any] = field(default_factory=dict)  # see `once`


@dataclass
class _Scope:
    dimensions: set[tir.Var]  # all that are defined here, or outside
    blocks: list[BindingBlock] = field(default_factory=list)
    finished: set[SeqExpr] = field(default_factory=set)  # the branches and bodies built within it


class Normalizer:
    def __init__(self, mod: IRModule) -> None:
        self.mod = mod
        self.span: Span | None = None  # for the calls that have none
        self._values: dict[Expr, Expr] = {}
        self._blocks: list[_OpenBlock] = []
        self._scopes: list[_Scope] = []
        self._name_counts: Counter[str] = Counter()

    def lookup_binding(self, var: Expr) -> Expr | None:
        return self._values.get(var)

    def forget_values(self) -> None:
        """After a write, no earlier binding may be looked through or used again."""
        self._values.clear()
        self._open_block().done.clear()

    def is_visible(self, value: Expr) -> bool:
        """Whether `value`, an operand of an earlier binding, can be used here too."""
        return not isinstance(value, DataflowVar) or value in self._open_block().variables

    def current_block_is_dataflow(self) -> bool:
        return bool(self._blocks) and self._blocks[-1].kind is DataflowBlock

    @property
    def dimensions(self) -> set[tir.Var]:
        """The symbolic variables that have a value here."""
        return self._scopes[-1].dimensions if self._scopes else set()

    def begin_scope(self, params: Sequence[Any] | None = None) -> None:
        """`params` are variables, of the graph or symbolic, that have a value in the scope."""
        allow_scopes(len(self._scopes) // _SCOPES_PER_LEVEL, self.span)
        infos = (each.struct_info for each in params or () if isinstance(each, Var))
        symbols = (each for each in params or () if isinstance(each, tir.Var))
        self._scopes.append(_Scope({*self.dimensions, *symbols, *dimensions_defined_by(*infos)}))

    def end_scope(self) -> None:
        self._scopes.pop()

    def _begin_binding_block(self) -> None:
        self._blocks.append(_OpenBlock(BindingBlock))

    def _begin_dataflow_block(self) -> None:
        self._blocks.append(_OpenBlock(DataflowBlock))

    def _end_block(self) -> Any:
        block = self._blocks.pop()
        return block.kind(tuple(block.bindings))

    @contextmanager
    def testing_scope(self, def_vars: Sequence[Any] = ()) -> Iterator[None]:
        """A scope with an open block. `finish_sequence` gives what has been emitted in it."""
        blocks, scopes = len(self._blocks), len(self._scopes)
        self.begin_scope(def_vars)
        self._begin_binding_block()
        try:
            yield
        finally:
            del self._blocks[blocks:], self._scopes[scopes:]

    def append_block(self, block: BindingBlock) -> None:
        """Put a finished block after what has been emitted. Neighbours of one kind merge."""
        blocks, kind = self._scopes[-1].blocks, self._open_block().kind
        for each in (self._end_block(), block):
            if blocks and type(blocks[-1]) is type(each):
                blocks[-1] = each.replace(bindings=blocks[-1].bindings + each.bindings)
            elif each.bindings:
                blocks.append(each)
        self._blocks.append(_OpenBlock(kind))

    @contextmanager
    def dataflow(self) -> Iterator[None]:
        if self._open_block().kind is DataflowBlock:
            raise InvalidValueError("a dataflow block cannot be inside another")
        self._begin_dataflow_block()
        try:
            yield
        finally:
            self.append_block(self._end_block())

    def finish_sequence(self, result: Expr) -> SeqExpr:
        result = self.leaf(result)
        self.append_block(BindingBlock(()))
        sequence = SeqExpr(tuple(self._scopes[-1].blocks), result)
        outer = self._scopes[-2].dimensions if len(self._scopes) > 1 else set()
        inner = set(sequence.matched_dimensions()) - outer
        set_slot(sequence, "_struct_info", forget(struct_info_of(result), inner.__contains__))
        if len(self._scopes) > 1:
            self._scopes[-2].finished.add(sequence)
        return sequence

    def sequence(self, build: Callable[[], Expr], params: Sequence[Var] = ()) -> SeqExpr:
        """A branch or a body: what `build` emits, and then what it returns."""
        with self.testing_scope(params):
            return self.finish_sequence(build())

    def _open_block(self) -> _OpenBlock:
        if not self._blocks:
            raise InvalidValueError("nothing can be emitted outside `with builder.function(...)`")
        return self._blocks[-1]

    def once(self, key: Hashable, emit: Callable[[], Any]) -> Any:
        """What `emit` gave the first time that the open block was asked for `key`."""
        done = self._open_block().done
        if key not in done:
            done[key] = emit()
        return done[key]

    def emit_normalized(self, binding: Binding) -> Var:
        self._open_block().bindings.append(binding)
        self._open_block().variables.add(binding.var)
        if isinstance(binding, MatchCast):
            self.dimensions.update(dimensions_defined_by(binding.struct_info))
        else:
            self._values[binding.var] = binding.value
        return binding.var

    def bind_new(self, value: Expr, name_hint: str = "") -> Var:
        """Bind a value in normal form to a new variable."""
        kind, usual = (DataflowVar, "lv") if self.current_block_is_dataflow() else (Var, "gv")
        var = kind(name_hint or self._numbered(usual), struct_info_of(value))
        return self.emit_normalized(VarBinding(var, value))

    def _numbered(self, prefix: str) -> str:
        """A name for a variable that was given none: as in TVM, lv, lv1, lv2 and so on."""
        self._name_counts[prefix] += 1
        return f"{prefix}{self._name_counts[prefix] - 1 or ''}"

    def leaf(self, expr: Any) -> Any:
        """`expr` in a form that can be an operand. Outside any block it stays nested."""
        value = self.normalize(expr)
        return value if is_leaf(value) or not self._blocks else self.bind_new(value)

    def normalize(self, expr: Any) -> Any:
        """`expr` with leaves as its operands, and with its StructInfo inferred."""
        match expr := as_expr(expr):
            case GlobalVar(name):
                return self.mod.get_global_var(name) if name in self.mod else expr
            case Tuple() | Call() | TupleGetItem() if self._blocks and is_nested(expr):
                return self._normalize_nested(expr)
            case Tuple():
                return expr.map_children(self.leaf)
            case Call() | TupleGetItem():
                return self._normalize_operation(expr)
            case SeqExpr():
                return self._inlined(expr) if self._blocks else self._body(expr)
            case If():
                cond = _require_condition(self.leaf(expr.cond), expr.span or self.span)
                branches = map(self._body, (expr.true_branch, expr.false_branch))
                return If(cond, *branches, span=expr.span or self.span)
            case While():
                return self._normalize_loop(expr)
            case Function():
                return expr.replace(body=self._body(expr.body, expr.params))
        return expr

    def _normalize_nested(self, root: Expr) -> Expr:
        """From the inside out, however deep. What is shared is bound once."""
        done: dict[int, Any] = {}
        tuples: dict[int, tuple[int, int]] = {}  # the depth of each, and the count of its leaves
        for part in children_first(root, _parts):
            new: Any = part.map_children(lambda x: done.get(id(x), x)) if _parts(part) else part
            if isinstance(part, Tuple):
                depths, counts = zip((0, 0), *(tuples.get(id(x), (0, 1)) for x in part.fields))
                tuples[id(part)] = 1 + max(depths), sum(counts)
                limits.TUPLES.require(1 + max(depths), self.span)
                limits.NODES.require(sum(counts), self.span)
                new = new.map_children(lambda x: x if isinstance(x, Tuple) else self.leaf(x))
            elif isinstance(new, (Call, TupleGetItem)):
                new = self._normalize_operation(new)
            else:
                new = self.normalize(new)
            stays = part is root or isinstance(new, Tuple) or is_leaf(new)
            done[id(part)] = new if stays else self.bind_new(new)
        return done[id(root)]

    def _normalize_operation(self, expr: Call | TupleGetItem) -> Expr:
        if expr.span is None and self.span is not None:
            expr = expr.replace(span=self.span)
        expr = expr.map_children(self._operand)
        if isinstance(expr, Call) and not hasattr(expr, "_struct_info"):
            set_slot(expr, "_struct_info", expr.infer_struct_info(self))
        expr.struct_info  # noqa: B018, refuses what does not fit
        return expr

    def _operand(self, part: Any) -> Any:
        if isinstance(part, GlobalVar):
            known = self.normalize(part)
            return part if known.struct_info is part.struct_info else known
        return self.leaf(part) if isinstance(part, Expr) and not isinstance(part, Var) else part

    def _normalize_loop(self, loop: While) -> While:
        initial = tuple(map(self.leaf, loop.initial))
        cond, body = self._body(loop.cond), self._body(loop.body)
        with located(span := loop.span or self.span):
            _require_condition(cond.body, span)
            if not isinstance(body.body, Tuple) or not len(body.body) == len(initial) == len(
                loop.carried
            ):
                raise InvalidValueError("a loop needs a first and a next value for each variable")
            for var, *values in zip(loop.carried, initial, body.struct_info.fields):
                for info in (struct_info_of(values[0]), values[1]):
                    if fit(var.struct_info, info) is Fit.NEVER:
                        name = var.name_hint
                        raise InvalidValueError(
                            f"{name!r} is {var.struct_info}, and cannot be {info}"
                        )
        return While(loop.carried, initial, cond, body, span=span)

    def _body(self, body: SeqExpr, params: Sequence[Var] = ()) -> SeqExpr:
        if not params and self._scopes and body in self._scopes[-1].finished:
            return body  # or else each level of nesting would go through all those within it

        def build() -> Expr:
            for block in body.blocks:
                self._blocks.append(_OpenBlock(type(block)))
                self._emit_again(block)
                self.append_block(self._end_block())
            return body.body

        return self.sequence(build, params)

    def _inlined(self, sequence: SeqExpr) -> Any:
        for block in sequence.blocks:
            if isinstance(block, DataflowBlock) and not self.current_block_is_dataflow():
                with self.dataflow():
                    self._emit_again(block)
            else:
                self._emit_again(block)
        return self.normalize(sequence.body)

    def _emit_again(self, block: BindingBlock) -> None:
        for binding in block.bindings:
            value = (self.leaf if isinstance(binding, MatchCast) else self.normalize)(binding.value)
            self.emit_normalized(
                binding if value is binding.value else binding.replace(value=value)
            )


def _parts(expr: Any) -> list[Any]:
    """The operands of an operation or the fields of a tuple, other than the simplest leaves."""
    if not isinstance(expr, (Call, Tuple, TupleGetItem)):
        return []
    return [x for x in expr.children() if isinstance(x, _COMPOUND)]


def is_nested(expr: Expr) -> bool:
    """Whether an operand is more than a leaf or a plain tuple of leaves."""
    return any(not isinstance(part, Tuple) or _parts(part) for part in _parts(expr))


def _require_condition(cond: Expr, span: Span | None) -> Expr:
    info = struct_info_of(cond)
    is_one = isinstance(info, TensorStructInfo) and set(info.static_shape or ()) <= {1}
    if not (is_one or isinstance(info, PrimStructInfo | ObjectStructInfo)):
        raise InvalidTypeError(
            f"a condition must be a scalar or a tensor of one element, not {info}", at=span
        )
    return cond
