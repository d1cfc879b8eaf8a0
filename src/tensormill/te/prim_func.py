"""From tensor expressions to TensorIR: one block for each computed tensor."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tensormill import tir
from tensormill.base.dtype import DataType
from tensormill.base.errors import InvalidTypeError, InvalidValueError
from tensormill.ir import rewrite, rule, walk
from tensormill.ir.printer import unused_name
from tensormill.te.external import ExternOp
from tensormill.te.reduction import Reduce
from tensormill.te.tensor import ComputeOp, Operation, Tensor, producers_first
from tensormill.tir import Block, Buffer, BufferStore, IterVar, PrimExpr, PrimFunc, Stmt, Var, op
from tensormill.tir.arith import Analyzer
from tensormill.tir.index_dtype import with_index_dtype
from tensormill.tir.stmt import loop_nest, make_prim_func, root_block, sequence

_LAYOUT_FREE = "layout_free_placeholders"  # a hint for tuning, which lists tensors


def create_prim_func(
    ops: Sequence[Tensor | Var], index_dtype_override: str | None = None
) -> PrimFunc:
    """The function "main" of these tensors, inputs and outputs alike, and scalars.

    It first checks what its operators require of the open dimensions.
    """
    func = create_kernel(ops, checked=True).with_attr("global_symbol", "main")
    require_known_variables(func, [each for each in ops if isinstance(each, Tensor)])
    return with_index_dtype(func, DataType(index_dtype_override)) if index_dtype_override else func


def create_kernel(ops: Sequence[Tensor | Var], checked: bool = False) -> PrimFunc:
    """A private function. Unless it is `checked`, the caller sees to the requirements."""
    for each in ops:
        if not isinstance(each, Tensor | Var):
            raise InvalidTypeError(f"an argument is a {type(each).__name__}, not a tensor or a var")
    if len(set(map(id, ops))) != len(ops):
        raise InvalidValueError("a tensor or a variable is an argument twice")
    arguments = [each for each in ops if isinstance(each, Tensor)]
    buffers: dict[Tensor, Buffer] = {}
    names = {"root"}
    checks: list[Stmt] = []
    nests: list[Stmt] = []
    for operation in producers_first(arguments):
        name = unused_name(operation.name, names)
        names.add(name)
        for tensor in operation.outputs:
            own = name + tensor.name.removeprefix(operation.name)
            names.add(own)
            buffers[tensor] = op.decl_buffer(tensor.shape, tensor.dtype, own)
        if isinstance(operation, ComputeOp):
            nests += map(loop_nest, _compute_blocks(operation, name, buffers))
        elif isinstance(operation, ExternOp):
            nests.append(loop_nest(block_of(operation, (), name, operation.body_over(buffers))))
        elif operation.output(0) not in arguments:
            raise InvalidValueError(f"the placeholder {name!r} is used, but is not an argument")
        checks += operation.requirements if checked else ()
    scratch = [buffer for tensor, buffer in buffers.items() if tensor not in arguments]
    body = root_block(sequence(checks + nests), scratch)
    func = make_prim_func([buffers[tensor] for tensor in arguments], body)
    handles = iter(func.params)
    return func.replace(params=[each if isinstance(each, Var) else next(handles) for each in ops])


def block_of(
    operation: Operation, axes: Sequence[IterVar], name: str, body: Stmt, init: Stmt | None = None
) -> Block:
    notes = {key: value for key, value in operation.attrs.items() if key != _LAYOUT_FREE}
    return Block(tuple(axes), (), (), name, body, init, annotations=notes)


class Formulas:
    """The formulas of a compute, over buffers and over axes that no other block has."""

    def __init__(self, compute: ComputeOp, buffers: Mapping[Tensor, Buffer]) -> None:
        @rule
        def load_from_buffer(load: tir.ProducerLoad) -> PrimExpr:
            return buffers[load.producer][load.indices]

        self._rules = [load_from_buffer]
        self._analyzer = Analyzer()
        axes = (*compute.axis, *compute.reduce_axis)
        self._fresh = {axis.var: Var(f"v_{axis.var.name}", axis.var.dtype) for axis in axes}
        self.spatial = [self._translated(axis) for axis in compute.axis]
        self.reduced = [self._translated(axis) for axis in compute.reduce_axis]
        self.indices = tuple(axis.var for axis in self.spatial)
        for axis in self.spatial if compute.is_ragged else self.spatial + self.reduced:
            self._analyzer.bind(axis.var, axis.dom)

    def _translated(self, part: Any) -> Any:
        return rewrite(part, self._rules, self._fresh)

    def value(self, formula: PrimExpr) -> PrimExpr:
        return self._analyzer.simplify(self._translated(formula))

    def store(self, outputs: Sequence[Buffer], values: Sequence[PrimExpr]) -> Stmt:
        return sequence(BufferStore(*pair, self.indices) for pair in zip(outputs, values))

    def update(self, totals: Sequence[Buffer], reduction: Reduce) -> Stmt:
        """One step. Each new total may read every old one, so all are computed before a store."""
        source, condition = map(self.value, reduction.source), self.value(reduction.condition)
        step = reduction.replace(source=tuple(source), condition=condition).step
        values = step([total[self.indices] for total in totals])
        if len(totals) == 1:
            return self.store(totals, values)
        held = [Var(f"v_total_{at}", total.dtype) for at, total in enumerate(totals)]
        body = self.store(totals, held)
        for var, value in zip(held[::-1], values[::-1]):
            body = tir.LetStmt(var, value, body)
        return body


def _compute_blocks(
    compute: ComputeOp, name: str, buffers: Mapping[Tensor, Buffer]
) -> Iterator[Block]:
    outputs, reduction = [buffers[tensor] for tensor in compute.outputs], compute.reduction
    if reduction is None:
        for output, formula in zip(outputs, compute.body):
            stage = Formulas(compute, buffers)
            store = stage.store([output], [stage.value(formula)])
            yield block_of(compute, stage.spatial, output.name, store)
        return
    stage = Formulas(compute, buffers)
    kept = {formula.value_index: out for formula, out in zip(compute.body, outputs)}  # type: ignore[attr-defined]
    totals = [kept[at] for at in range(len(kept))]
    init = stage.store(totals, [stage.value(value) for value in reduction.start])
    update = stage.update(totals, reduction)
    if stage.reduced and not compute.is_ragged:
        yield block_of(compute, stage.spatial + stage.reduced, name, update, init)
        return
    # A block's domain is a box, so a reduction of any other form stays inside the block.
    for axis in reversed(stage.reduced):
        update = tir.For(axis.var, axis.dom.min, axis.dom.extent, tir.ForKind.SERIAL, update)
    yield block_of(compute, stage.spatial, name, sequence([init, update]))


def require_known_variables(func: PrimFunc, arguments: Sequence[Tensor]) -> None:
    known = {*func.params, *func.shape_vars}
    for operation in producers_first(arguments):
        if not isinstance(operation, ComputeOp):
            continue
        own = {axis.var for axis in (*operation.axis, *operation.reduce_axis)}
        if (reduction := operation.reduction) is not None:
            own |= {*reduction.combiner.lhs, *reduction.combiner.rhs}
        for formula in (*operation.body, *operation.axis):
            own |= {binding.var for binding in walk(formula, tir.Let)}
            for var in walk(formula, Var):
                if var not in known and var not in own and var.dtype != "handle":
                    raise InvalidValueError(
                        f"{operation.name!r} uses the variable {var.name!r}, which has no value",
                        hint="list it among the arguments; if it is a reduce_axis, reduce over it",
                    )
