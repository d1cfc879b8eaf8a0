"""Make one product of the matmuls that share their left operand.

    x @ A + a,  x @ B + b     ->     split(x @ concat(A, B) + concat(a, b))

A bias joins in, and so does an activation that all of them apply.
"""

from __future__ import annotations

import itertools
import operator
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from tensormill.ir import IRModule, Span, digest
from tensormill.ir.transform import Pass
from tensormill.relax.analysis.calls import may_overwrite
from tensormill.relax.block_builder import BlockBuilder
from tensormill.relax.expr import (
    Binding,
    Call,
    Constant,
    DataflowBlock,
    DataflowVar,
    Expr,
    Function,
    MatchCast,
    TupleGetItem,
    Var,
    VarBinding,
    operands,
)
from tensormill.relax.instance import has_instance
from tensormill.relax.matching import canonical
from tensormill.relax.mutator import Mutator, mutate_functions
from tensormill.relax.op.combine import Concat, Split
from tensormill.relax.op.elementwise import Add, Elementwise
from tensormill.relax.op.groups import DecodeGroups
from tensormill.relax.op.implementations import Pack
from tensormill.relax.op.index import SliceAxis, StridedSlice
from tensormill.relax.op.linear_algebra import Matmul
from tensormill.relax.op.manipulate import ExpandDims, PermuteDims, Reshape, Squeeze
from tensormill.relax.transform.weights import match_weights, storage_of
from tensormill.tir import op
from tensormill.tir.arith import Analyzer

Check = Callable[[Var, list[Any], list[Any], Mapping[Var, Expr]], bool]
# Layers and functions may share their weights. The parts stay, since the key has their addresses.
_Joined = dict[Hashable, tuple[Constant, Sequence[np.ndarray]]]

_INDEX_MAPS = (PermuteDims, ExpandDims, Squeeze, SliceAxis, StridedSlice, Pack)


def CombineParallelMatmul(check: Check | None = None) -> Pass:
    """`check(input, weights, biases, bindings)` may refuse a set of matmuls."""
    return Pass("CombineParallelMatmul", partial(_combined, _Combiner, check))


def CombineProjections() -> Pass:
    """`CombineParallelMatmul` where it is free, as for the queries, keys and values of attention.

    The weights are constants, and each result goes through index maps into what is no epilogue.
    So none is lost, and the split becomes one more index map.
    """
    return Pass("CombineProjections", partial(_combined, _ProjectionCombiner, None), opt_level=2)


def _combined(kind: type[_Combiner], check: Check | None, mod: IRModule) -> IRModule:
    return mutate_functions(mod, partial(kind, check, {}))


@dataclass(frozen=True, eq=False)
class _Branch:
    product: Call
    start: Var
    end: Var  # the last value that the combined product stands for
    bias: Expr | None = None

    @property
    def weight(self) -> Expr:
        return self.product.args[1]

    @property
    def columns(self) -> int:
        return op.const_int(self.weight.struct_info.shape[-1]) or 0


class _Combiner(Mutator):
    def __init__(
        self, check: Check | None, joined: _Joined, builder: BlockBuilder, func: Function
    ) -> None:
        super().__init__(builder, func)
        self._check, self._joined = check, joined
        self._values: dict[Expr, Expr] = {each.var: each.value for each in func.bindings()}
        self._pending: dict[Expr, Binding] = {}  # in order, up to the next cast or write
        self._users: dict[Expr, Binding] = {}
        self._parts: dict[Expr, Expr] = {}

    def visit_dataflow_block_(self, block: DataflowBlock) -> Any:
        self.builder._begin_dataflow_block()
        for is_barrier, run in itertools.groupby(block.bindings, self._is_barrier):
            bindings = list(run)
            self._pending = {binding.var: binding for binding in bindings}
            self._users = {x: binding for binding in bindings for x in operands(binding.value)}
            siblings = {} if is_barrier else self._siblings(bindings)
            for binding in bindings:
                if binding.var in siblings:
                    self._combine(siblings[binding.var])
                self._emit(binding)
        return self.builder._end_block()

    def visit_call(self, var: Var, call: Call) -> Expr | None:
        return self._parts.get(var)

    def accepts(self, branch: _Branch) -> bool:
        return True

    def only_user(self, value: Expr) -> Binding | None:
        user = self._users.get(value) if self.uses[value] == 1 else None
        return user if user and isinstance(user.value, Call) and has_instance(user.value) else None

    def _is_barrier(self, binding: Binding) -> bool:
        has_scopes = not isinstance(binding.value, Call | TupleGetItem) and operands(binding.value)
        is_cast = isinstance(binding, MatchCast)
        return is_cast or bool(has_scopes) or may_overwrite(binding.value, self.overwriting)

    def _emit(self, binding: Binding) -> None:
        if self._pending.pop(binding.var, None) is not None:
            self.visit_binding(binding)

    def _siblings(self, bindings: Sequence[Binding]) -> dict[Var, list[_Branch]]:
        """The sets of matmuls that could be one, each under its first."""
        sets: dict[object, list[_Branch]] = defaultdict(list)
        for branch in filter(None, map(self._match_branch, bindings)):
            if self.accepts(branch):
                weight, data = branch.weight.struct_info, branch.product.args[0]
                dtypes = weight.dtype, branch.start.struct_info.dtype
                decoding = self._decoding(branch.weight)
                bits = decoding and decoding.attrs.bits
                sets[data, dtypes, bits, canonical(weight.shape[:-1])].append(branch)
        return {each[0].start: each for each in sets.values() if len(each) > 1}

    def _match_branch(self, binding: Binding) -> _Branch | None:
        call, var = binding.value, binding.var
        if not (isinstance(call, Call) and isinstance(call.attrs, Matmul) and has_instance(call)):
            return None
        branch = _Branch(call, var, var)
        if branch.weight.struct_info.ndim < 2 or not branch.columns or var in self.written:
            return None
        match self.only_user(var):
            case VarBinding(end, Call(args=pair, attrs=Add())) if end not in self.written:
                bias = pair[pair[0] is var]
                *leading, last = getattr(bias.struct_info, "static_shape", None) or [None]
                is_row = last == branch.columns and set(leading) <= {1}
                if is_row and end.struct_info == var.struct_info:
                    return replace(branch, end=end, bias=bias)
        return branch

    def _combine(self, branches: list[_Branch]) -> None:
        given = [branch.bias for branch in branches if branch.bias is not None]
        is_constant = all(isinstance(bias, Constant) for bias in given)
        is_alike = len(given) == len(branches) and len({x.struct_info.ndim for x in given}) == 1
        if not (is_constant or is_alike):
            branches, given = [replace(each, end=each.start, bias=None) for each in branches], []
        first, weights = branches[0], [branch.weight for branch in branches]
        early = self._pending_sources([*weights, *given])
        starts = {branch.start for branch in branches}
        if not self._pending.keys() >= starts or starts & {binding.var for binding in early}:
            return
        if self._check and not self._check(first.product.args[0], weights, given, self._values):  # type: ignore[arg-type]
            return
        for binding in early:
            self._emit(binding)
        data, span = first.product.args[0], self._span_of([each.start for each in branches])
        args = self.visit_expr(data), self._concat(weights)
        whole: Expr = first.product.replace(args=args, span=span)
        ends = [branch.end for branch in branches]
        if given:
            bias = _constant_bias(branches) if is_constant else self._concat(given)
            whole = Add()(whole, bias).replace(span=self._span_of(ends))
        if activations := self._shared_activation(ends):
            ends = [each.var for each in activations]
            whole = activations[0].value.attrs(whole).replace(span=self._span_of(ends))
        *cuts, _ = itertools.accumulate(branch.columns for branch in branches)
        parts = self.builder.leaf(Split(tuple(cuts), first.start.struct_info.ndim - 1)(whole))
        self._parts.update((end, TupleGetItem(parts, at)) for at, end in enumerate(ends))

    def _span_of(self, values: Sequence[Var]) -> Span | None:
        return Span.join(self._values[each].span for each in values if each in self._values)

    def _pending_sources(self, values: Sequence[Expr]) -> list[Binding]:
        """The bindings that `values` need and that are still to come, in order."""
        found, waiting = set(), list(values)
        while waiting:
            if (value := waiting.pop()) in self._pending and value not in found:
                found.add(value)
                waiting += operands(self._pending[value].value)
        return [binding for var, binding in self._pending.items() if var in found] if found else []

    def _shared_activation(self, values: Sequence[Var]) -> list[Any]:
        users: list[Any] = [self.only_user(value) for value in values]
        is_unary = all(
            user and isinstance(user.value.attrs, Elementwise) and len(user.value.args) == 1
            for user in users
        )
        is_shared = is_unary and len({digest(user.value.attrs) for user in users}) == 1
        return users if is_shared and self.written.isdisjoint(user.var for user in users) else []

    def _decoding(self, weight: Expr) -> Any:
        """The call that gives `weight`, if it is a quantized constant."""
        match self._values.get(weight):
            case Call(args=(Constant(), _), attrs=DecodeGroups()) as call:
                return call
        return None

    def _concat(self, tensors: Sequence[Expr]) -> Expr:
        if all(calls := [self._decoding(tensor) for tensor in tensors]):
            stored = self._concat([call.args[0] for call in calls])
            return calls[0].attrs(stored, calls[0].args[1])
        parts = tuple(map(self.visit_expr, tensors))
        arrays = [part.array for part in parts if isinstance(part, Constant)]
        if len(arrays) < len(parts):
            return Concat(parts[0].struct_info.ndim - 1)(parts)
        if (key := tuple(map(storage_of, arrays))) not in self._joined:
            self._joined[key] = Constant(np.concatenate(arrays, axis=-1)), arrays
        return self._joined[key][0]


class _ProjectionCombiner(_Combiner):
    def accepts(self, branch: _Branch) -> bool:
        value: Expr = branch.end
        while (user := self.only_user(value)) and _is_index_map(user.value):
            value = user.var
        call: Any = user and user.value
        if call and isinstance(call.attrs, Matmul):
            is_free = not (match_weights(call) or self._decoding(call.args[1]))
        else:  # as where heads are rotated, or go into a cache
            is_mapped = value is not branch.end and isinstance(value, DataflowVar)
            is_free = is_mapped and not (call and isinstance(call.attrs, Elementwise | Reshape))
        is_constant = match_weights(branch.product) or self._decoding(branch.weight)
        return bool(is_free and is_constant and isinstance(branch.bias, Constant | None))


def _constant_bias(branches: Sequence[_Branch]) -> Constant:
    """Adding -0.0 changes no number, not even a zero."""
    dtype = branches[0].start.struct_info.dtype.numpy
    rows = [
        getattr(each.bias, "array", np.full(each.columns, -0.0).astype(dtype)) for each in branches
    ]
    return Constant(np.concatenate([row.ravel() for row in rows]))


def _is_index_map(call: Any) -> bool:
    """A reshape that merges axes is a view instead, and a view needs a dense tensor."""
    if not isinstance(call.attrs, Reshape):
        return isinstance(call.attrs, _INDEX_MAPS)
    old, new = (
        list(itertools.accumulate(map(Analyzer().poly, each.struct_info.shape[::-1]), operator.mul))
        for each in (call.args[0], call)
    )
    return len(old) != len(new) and all(stride in new or stride == 1 for stride in old)
