"""A block builder that also knows what its small tensors hold, and which inputs are behind them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from tensormill import te, tir
from tensormill.base.dtype import INT64, DataType
from tensormill.base.errors import UnsupportedError
from tensormill.frontend.common import SourceNames
from tensormill.frontend.onnx.needs import Need, NeedsInputs
from tensormill.frontend.onnx.sizes import Sizes
from tensormill.ir import Node, rewrite, rule, walk
from tensormill.relax import BlockBuilder, Call, Constant, Expr, MatchCast, ShapeStructInfo, Var
from tensormill.relax.expr import Binding, Tuple, is_pure, operands
from tensormill.relax.folding import fold, symbolic_elements, tensor_of
from tensormill.relax.instance import has_instance, instantiate, is_known, tensor_operands
from tensormill.relax.matching import canonical, dimensions_defined_by, extents_of, leaves_of
from tensormill.relax.op.builtin import tensor_to_shape
from tensormill.relax.op.manipulate import Reshape
from tensormill.relax.operator import Operator, operator_of
from tensormill.relax.struct_info import ShapeExpr, TensorStructInfo
from tensormill.relax.transform.common_subexpr import value_key
from tensormill.tir import AssertStmt, FloatImm, IntImm, PrimExpr, op
from tensormill.tir.arith import Analyzer
from tensormill.tir.arith.sizes import TOO_LARGE, is_long, is_possible
from tensormill.topi.checks import collecting_requirements, require

# Far more than a rank, since Split lists one size for each of its outputs.
_LONGEST_LIST = 1 << 16
# How many integers, and how many operators back, are followed as arithmetic on dimensions.
_MOST_FOLLOWED, _DEEPEST = 16, 8
# An input larger than this is data, which would differ on each run.
_LARGEST_SETTING = 1024


class UnknownRank(UnsupportedError):
    """An operand's rank depends on more than the inputs that a model can specialise on."""


def shape_of(tensor: Expr) -> tuple[PrimExpr, ...]:
    return tensor.struct_info.shape.values


def rank_of(tensor: Expr) -> int:
    return tensor.struct_info.ndim


def simplify(extent: Any) -> PrimExpr:
    return Analyzer().simplify(op.int64(extent))


class GraphBuilder(BlockBuilder):
    def __init__(self) -> None:
        super().__init__()
        self.notes_source_lines = False
        self.input_names: dict[Var, str] = {}  # the parameters that a model can specialise on
        self.rank_deciders: dict[Expr, Expr] = {}  # for a tensor of unknown rank, a condition
        self._origins: dict[Node, Expr] = {}  # of each variable and each matched dimension
        self._read: dict[Expr, Sequence[PrimExpr]] = {}
        self.sizes = Sizes()
        self.converted = 0  # nodes
        self.loop: Any = None  # what `loops.repeat` has learnt of the loop that it is converting
        self.source_names: SourceNames | None = None  # kept only for the debugger

    @contextmanager
    def testing_scope(self, def_vars: Sequence[Any] = ()) -> Iterator[None]:
        """What a branch or a body checks holds only inside it."""
        outer, self.sizes = self.sizes, Sizes(self.sizes)
        try:
            with super().testing_scope(def_vars):
                yield
        finally:
            self.sizes = outer

    def require(self, requirements: Sequence[AssertStmt]) -> None:
        for each in requirements:
            if not self.sizes.analyzer.can_prove(each.condition):
                super().require([each])
                self.sizes.assume(each.condition)

    def simplest(self, size: Any) -> PrimExpr:
        """`size` in the simplest form that the checks so far allow."""
        return self.sizes.simplest(op.int64(size))

    def named(self, size: PrimExpr) -> tir.SizeVar:
        """A dimension of its own for `size`, which is known not to be negative."""

        def define() -> tir.SizeVar:
            name = tir.SizeVar("size", INT64)
            self.match_cast(ShapeExpr((size,)), ShapeStructInfo((name,)))
            return name

        return self.once(("size", canonical(size)), define)

    def emit_normalized(self, binding: Binding) -> Var:
        for info in leaves_of(binding.var.struct_info):
            self.sizes.note(extents_of(info) or () if isinstance(info, TensorStructInfo) else ())
        self._origins[binding.var] = binding.value
        if isinstance(binding, MatchCast):
            new = set(dimensions_defined_by(binding.struct_info)) - self.dimensions
            self._origins.update(dict.fromkeys(new, binding.value))
        return super().emit_normalized(binding)

    def _numbered(self, prefix: str) -> str:
        """The bindings go into dataflow blocks at the end, and so are named as in one."""
        return super()._numbered(prefix if self.current_block_is_dataflow() else "lv")

    def apply(self, operator: Operator, *args: Any) -> Expr:
        """Constants and shape arithmetic are worked out, and sizes that depend on data named."""
        call = operator(*args)
        if (folded := fold(call, self)) is not None:
            return self.with_named_dimensions(self.leaf(folded))
        if has_instance(call):
            # They would be checked later anyway, but only now can they simplify what follows.
            requirements = instantiate(call).requirements
            self.require([each for each in requirements if self.sizes.is_news(each.condition)])
        self._require_possible_size(call)
        if is_known(call.struct_info) or not is_pure(call):
            return self._with_short_sizes(self.with_named_dimensions(self.leaf(call)))
        # Exporters repeat a NonZero for each use, and its results must be seen to have one size.
        return self.once(value_key(call), lambda: self.with_named_dimensions(self.leaf(call)))

    def _require_possible_size(self, call: Call) -> None:
        """Where data gives a new size. The tensor may be fused away, and never be allocated."""
        info = call.struct_info
        if not (isinstance(info, TensorStructInfo) and info.is_known):
            return
        if read := {var for n in info.shape for var in walk(n, tir.Var) if var in self._origins}:
            shapes = (extents_of(x.struct_info) or () for x in tensor_operands(call))
            if read.difference(var for shape in shapes for n in shape for var in walk(n, tir.Var)):
                self.require([AssertStmt(is_possible(info.shape), TOO_LARGE)])

    def _with_short_sizes(self, value: Expr) -> Expr:
        """A size that grew with every layer would slow each layer down more than the last."""
        if isinstance(value, Tuple):
            return value.map_children(self._with_short_sizes)
        info = value.struct_info
        if not (isinstance(info, TensorStructInfo) and any(map(is_long, info.shape or ()))):
            return value
        shape = [self.named(size) if is_long(size) else size for size in info.shape]
        return self.match_cast(value, TensorStructInfo(shape, info.dtype))

    def reshape(self, tensor: Expr, shape: Sequence[Any]) -> Expr:
        return self.apply(Reshape(), tensor, tuple(map(simplify, shape)))

    def tensor_of(
        self, values: Sequence[Any], shape: tuple[int, ...], dtype: str = "int64"
    ) -> Expr:
        return self.leaf(tensor_of([op.cast(op.convert(x), dtype) for x in values], shape, dtype))

    def check(self, condition: PrimExpr, message: str, *shown: PrimExpr) -> None:
        """Refuse the model now if `condition` is false, or each run in which it turns out so."""
        with collecting_requirements() as requirements:
            require(condition, message, *shown)
        self.require(requirements)

    def is_in_scope(self, part: PrimExpr) -> bool:
        return all(var in self.dimensions for var in walk(part, tir.Var))

    def elements(self, tensor: Expr, what: str, depth: int = 0) -> Sequence[PrimExpr]:
        """The elements of a small tensor. One that depends on data is read when the model runs."""
        if (known := symbolic_elements(tensor, self, most=_LONGEST_LIST)) is not None:
            return known
        if tensor not in self._read or not all(map(self.is_in_scope, self._read[tensor])):
            count = math.prod(self.fixed(n, f"the length of {what}") for n in shape_of(tensor))
            if count > _LARGEST_SETTING:
                raise UnsupportedError(f"{what} gives sizes, and has {count} elements")
            followed = self._followed(tensor, what, depth) if count else []
            self._read[tensor] = self._loaded(tensor, count) if followed is None else followed
        return self._read[tensor]

    def _followed(self, tensor: Expr, what: str, depth: int) -> Sequence[PrimExpr] | None:
        """Through shape arithmetic, so that `Concat(n, data, -1)` leaves only one size open."""
        call = self.lookup_binding(tensor)
        if depth == _DEEPEST or not isinstance(call, Call) or operator_of(call) is None:
            return None
        infos = {part: part.struct_info for part in tensor_operands(call)}
        for info in infos.values():
            is_small = math.prod(info.static_shape or ()) <= _MOST_FOLLOWED
            if info.static_shape is None or not is_small or info.dtype not in ("int64", "bool"):
                return None
        known = {
            part: self.tensor_of(
                self.elements(part, what, depth + 1), info.static_shape, info.dtype
            )
            for part, info in infos.items()
        }

        @rule
        def known_operand(operand: Var) -> Expr | None:
            return known.get(operand)

        folded = fold(call.replace(args=[rewrite(x, [known_operand]) for x in call.args]), self)
        return None if folded is None else symbolic_elements(self.leaf(folded), self)

    def _loaded(self, tensor: Expr, count: int) -> list[PrimExpr]:
        """The host function holds integers only, so a float travels as its bits."""
        dtype = tensor.struct_info.dtype
        vector = self.reshape(tensor, [count])
        if dtype not in ("int32", "int64"):
            vector = self.emit_te(_as_words, vector)
        words = self._matched(vector, tir.Var)
        if not dtype.is_float:
            return [op.cast(x, dtype) for x in words]
        real, bits = _carriers(dtype)
        return [op.cast(op.reinterpret(real, op.cast(x, bits)), dtype) for x in words]

    def dimensions_in(self, tensor: Expr) -> Sequence[PrimExpr]:
        """The elements of a small int64 tensor, of which none is negative."""
        if (known := symbolic_elements(tensor, self)) is not None:
            return known
        return self._matched(self.reshape(tensor, [op.product(shape_of(tensor))]), tir.SizeVar)

    def _matched(self, vector: Expr, kind: type[tir.Var]) -> tuple[tir.Var, ...]:
        sizes = tuple(kind("size", INT64) for _ in range(vector.struct_info.static_shape[0]))
        self.match_cast(self.emit(tensor_to_shape(vector)), ShapeStructInfo(sizes))
        return sizes

    def require_rank(self, tensor: Expr) -> None:
        if tensor.struct_info.shape is None:
            error = self.undecided(self.rank_deciders.get(tensor, tensor), "the rank of an operand")
            raise error if isinstance(error, NeedsInputs) else UnknownRank(error.message)

    def constant(self, tensor: Expr, what: str) -> np.ndarray:
        if isinstance(tensor, Constant):
            return tensor.array
        info, known = tensor.struct_info, symbolic_elements(tensor, self)
        numbers = [x.value for x in known or () if isinstance(x, IntImm | FloatImm)]
        if info.static_shape is not None and len(numbers) == math.prod(info.static_shape):
            return np.array(numbers, info.dtype.numpy).reshape(info.static_shape)
        raise self.undecided(tensor, what)

    def fixed(self, extent: PrimExpr, what: str) -> int:
        if (size := op.const_int(simplify(extent))) is None:
            raise self.undecided(extent, what)
        return size

    def undecided(self, part: Node, what: str) -> UnsupportedError:
        """The error for `part`, which is not a constant and must be. It names the inputs behind."""
        axes: dict[Node, Need] = {
            extent: Need(name, axis)
            for param, name in reversed(self.input_names.items())
            for axis, extent in enumerate(shape_of(param))
        }
        needs, pending, seen = set(), [part], set()
        while pending:
            if (each := pending.pop()) in seen or isinstance(each, Constant):
                continue
            seen.add(each)
            if not isinstance(each, Var | tir.Var):
                pending += [
                    *walk(each, tir.Var),
                    *(operands(each) if isinstance(each, Expr) else ()),
                ]
            elif each in self._origins:
                pending.append(self._origins[each])
            elif each in axes:
                needs.add(axes[each])
            elif isinstance(each, Var) and each in self.input_names and _is_setting(each):
                needs.add(Need(self.input_names[each], "value"))
            else:
                return UnsupportedError(f"{what} depends on tensor data, and must be a constant")
        valued = {name for name, aspect in needs if aspect == "value"}
        needs = {need for need in needs if need.aspect == "value" or need.name not in valued}
        return NeedsInputs(what, needs) if needs else UnsupportedError(f"{what} must be a constant")


def _is_setting(param: Any) -> bool:
    shape = param.struct_info.static_shape
    return rank_of(param) == 1 if shape is None else math.prod(shape) <= _LARGEST_SETTING


def _carriers(dtype: DataType) -> tuple[str, str]:
    """A float that holds `dtype`, and an integer as wide. Not every GPU has float64."""
    return ("float64", "int64") if dtype.bits == 64 else ("float32", "int32")


def _as_words(vector: te.Tensor) -> te.Tensor:
    def word(at: PrimExpr) -> PrimExpr:
        if vector.dtype.is_float:
            real, bits = _carriers(vector.dtype)
            return op.int64(op.reinterpret(bits, op.cast(vector[at], real)))
        return op.int64(vector[at])

    return te.compute(vector.shape, word, "words")
