"""From tensor expressions to TensorIR: one block for each computed tensor."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tensormill.base.errors import InvalidTypeError, InvalidValueError
from tensormill.ir import rewrite, rule
from tensormill.ir.printer import unused_name
from tensormill.te.reduction import Reduce
from tensormill.te.tensor import ComputeOp, Tensor, producers_first
from tensormill.tir import Block, Buffer, BufferStore, PrimExpr, PrimFunc, ProducerLoad, Var, op
from tensormill.tir.arith import Analyzer
from tensormill.tir.stmt import loop_nest, make_prim_func, root_block, sequence


def create_prim_func(ops: Sequence[Tensor | Var]) -> PrimFunc:
    """A function of these tensors, inputs and outputs alike, and then of these scalars."""
    for each in ops:
        if not isinstance(each, Tensor | Var):
            raise InvalidTypeError(f"an argument is a {type(each).__name__}, not a tensor or a var")
    if len(set(map(id, ops))) != len(ops):
        raise InvalidValueError("a tensor or a variable is an argument twice")
    arguments = [each for each in ops if isinstance(each, Tensor)]
    buffers: dict[Tensor, Buffer] = {}
    names = {"root"}
    nests = []
    for tensor in producers_first(arguments):
        name = unused_name(tensor.name, names)
        names.add(name)
        buffers[tensor] = op.decl_buffer(tensor.shape, tensor.dtype, name)
        if isinstance(tensor.op, ComputeOp):
            nests.append(loop_nest(_block(tensor.op, buffers[tensor], buffers)))
        elif tensor not in arguments:
            raise InvalidValueError(f"the placeholder {name!r} is used, but is not an argument")
    scratch = [buffer for tensor, buffer in buffers.items() if tensor not in arguments]
    scalars = [each for each in ops if isinstance(each, Var)]
    body = root_block(sequence(nests), scratch)
    return make_prim_func([buffers[tensor] for tensor in arguments], body, scalars)


def _block(compute: ComputeOp, output: Buffer, buffers: Mapping[Tensor, Buffer]) -> Block:
    @rule
    def load_from_buffer(load: ProducerLoad) -> PrimExpr:
        return buffers[load.producer][load.indices]

    # One reduction axis may serve several computes, and each block needs its own.
    fresh = {axis.var: axis.var.replace() for axis in (*compute.axis, *compute.reduce_axis)}
    axes = tuple(
        axis.replace(var=fresh[axis.var]) for axis in (*compute.axis, *compute.reduce_axis)
    )
    analyzer = Analyzer()
    for axis in axes:
        analyzer.bind(axis.var, axis.dom)
    body = compute.body
    source = body.source if isinstance(body, Reduce) else body
    value = analyzer.simplify(rewrite(source, [load_from_buffer], fresh))
    indices = tuple(axis.var for axis in axes if not axis.is_reduction)
    if not isinstance(body, Reduce):
        return Block(axes, (), (), output.name, BufferStore(output, value, indices))
    update = BufferStore(output, body.combiner(output[indices], value), indices)
    return Block(axes, (), (), output.name, update, BufferStore(output, body.identity, indices))
