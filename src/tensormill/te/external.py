"""Tensors that are defined by statements, where a formula for one element will not do."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tensormill import tir
from tensormill.base.dtype import DataType
from tensormill.base.errors import InvalidTypeError, InvalidValueError, UnsupportedError
from tensormill.base.surface import internal
from tensormill.ir import rewrite, rule, substitute, walk
from tensormill.te.tensor import Operation, Shape, Tensor, as_shape, current_tag
from tensormill.tir import Block, Buffer, PrimExpr, PrimFunc, Stmt, Var, op
from tensormill.tir.arith import Analyzer


@internal("body_over")
@dataclass(frozen=True, eq=False)
class ExternOp(Operation):
    """In `body`, the placeholders stand for the buffers of the inputs and of the outputs."""

    inputs: tuple[Tensor, ...]
    input_placeholders: tuple[Buffer, ...]
    output_placeholders: tuple[Buffer, ...]
    body: Stmt

    def output_types(self) -> list[tuple[Shape, DataType]]:
        return [(buffer.shape, buffer.dtype) for buffer in self.output_placeholders]

    @property
    def input_tensors(self) -> Sequence[Tensor]:
        return self.inputs

    def body_over(self, buffers: Mapping[Tensor, Buffer]) -> Stmt:
        """A copy of `body` on real buffers, which shares no loop or block with another copy."""

        @rule
        def renew(block: Block) -> Block:
            return block.replace(uid=0)

        @rule
        def load_from_buffer(load: tir.ProducerLoad) -> PrimExpr:
            if load.producer not in self.inputs:
                raise InvalidValueError(
                    f"{self.name!r} reads {load.producer.name!r}, which is not one of its inputs"
                )
            return buffers[load.producer][load.indices]

        own = [loop.loop_var for loop in walk(self.body, tir.For)]
        for block in walk(self.body, Block):
            own += [axis.var for axis in block.iter_vars] + [b.data for b in block.alloc_buffers]
        new: dict[Any, Any] = {var: var.replace() for var in own}
        placeholders = (*self.input_placeholders, *self.output_placeholders)
        for placeholder, tensor in zip(placeholders, (*self.inputs, *self.outputs)):
            new |= {placeholder: buffers[tensor], placeholder.data: buffers[tensor].data}
        return rewrite(self.body, [renew, load_from_buffer], new)


def extern(
    shape: Any,
    inputs: Sequence[Tensor],
    fcompute: Callable[[list[Buffer], list[Buffer]], Stmt | PrimExpr],
    name: str = "extern",
    dtype: str | Sequence[str] | None = None,
    in_buffers: Buffer | Sequence[Buffer] | None = None,
    out_buffers: Buffer | Sequence[Buffer] | None = None,
    tag: str = "",
    attrs: Mapping[str, Any] | None = None,
) -> Any:
    """The tensor that the statement `fcompute(ins, outs)` fills; a list, for a list of shapes."""
    _require_tensors(inputs, name)
    is_list = isinstance(shape, Sequence) and len(shape) > 0 and isinstance(shape[0], Sequence)
    shapes = [as_shape(each, name) for each in (shape if is_list else [shape])]
    if dtype is None and out_buffers is not None:
        dtype = [buffer.dtype for buffer in _listed(out_buffers)]
    elif dtype is None:
        if len({tensor.dtype for tensor in inputs}) != 1:
            raise InvalidTypeError(f"{name!r} needs a dtype, unless its inputs all have the same")
        dtype = inputs[0].dtype
    dtypes = [dtype] * len(shapes) if isinstance(dtype, str) else dtype
    if len(dtypes) != len(shapes):
        raise InvalidValueError(f"{name!r} has {len(shapes)} shapes, but {len(dtypes)} dtypes")
    ins = _placeholders(in_buffers, [op.decl_buffer(x.shape, x.dtype, x.name) for x in inputs])
    outs = _placeholders(out_buffers, [op.decl_buffer(*each, name) for each in zip(shapes, dtypes)])
    body = fcompute(list(ins), list(outs))
    if not isinstance(body, Stmt | PrimExpr):
        raise InvalidTypeError(
            f"the function of {name!r} must return a statement or a call, not {body!r}",
            hint="with an ir_builder, return its get()",
        )
    statement = body if isinstance(body, Stmt) else tir.Evaluate(body)
    outputs = ExternOp(
        name, tuple(inputs), ins, outs, statement, tag=current_tag(tag), attrs=dict(attrs or {})
    ).outputs
    return outputs[0] if len(outputs) == 1 else list(outputs)


def extern_primfunc(input_tensors: Sequence[Tensor], primfunc: PrimFunc, **kwargs: Any) -> Any:
    """The tensors that `primfunc` writes, given those of its parameters that it only reads."""
    _require_tensors(input_tensors, "extern_primfunc")
    if len(primfunc.buffers) != len(primfunc.params):
        raise UnsupportedError("extern_primfunc needs a function whose parameters are all buffers")
    written = {store.buffer.data for store in walk(primfunc.body, tir.BufferStore)}
    for view in reversed(list(walk(primfunc.body, tir.MatchBufferRegion))):
        if view.buffer.data in written:
            written.add(view.source.buffer.data)
    is_output = [buffer.data in written for buffer in primfunc.buffers]
    if is_output.count(False) != len(input_tensors) or not any(is_output):
        raise InvalidValueError(
            f"the function reads {is_output.count(False)} buffers and writes "
            f"{is_output.count(True)}, but was given {len(input_tensors)} tensors to read"
        )
    read = (buffer for buffer, output in zip(primfunc.buffers, is_output) if not output)
    pairs = (pair for b, x in zip(read, input_tensors) for pair in zip(b.shape, x.shape))
    sizes = {n: op.cast(size, n.dtype) for n, size in pairs if isinstance(n, Var)}
    func = substitute(primfunc, sizes)
    outs = [buffer for buffer, output in zip(func.buffers, is_output) if output]
    ins = [buffer for buffer, output in zip(func.buffers, is_output) if not output]
    body = func.body
    if isinstance(body, tir.BlockRealize) and body.block.name_hint == "root":
        body = body.replace(
            block=body.block.replace(name_hint=f"{kwargs.get('name', 'extern')}_root")
        )
    shapes = [buffer.shape for buffer in outs]
    return extern(
        shapes, input_tensors, lambda *_: body, in_buffers=ins, out_buffers=outs, **kwargs
    )


def _require_tensors(inputs: Sequence[Tensor], name: str) -> None:
    if not isinstance(inputs, Sequence) or not all(isinstance(x, Tensor) for x in inputs):
        raise InvalidTypeError(f"the inputs of {name!r} must be a list of tensors")


def _listed(buffers: Buffer | Sequence[Buffer]) -> Sequence[Buffer]:
    return [buffers] if isinstance(buffers, Buffer) else buffers


def _placeholders(
    given: Buffer | Sequence[Buffer] | None, wanted: Sequence[Buffer]
) -> tuple[Buffer, ...]:
    """The user's buffers, which must be like `wanted`; or else those."""
    buffers = tuple(wanted if given is None else _listed(given))
    if len(buffers) != len(wanted):
        raise InvalidValueError(f"{len(buffers)} buffers were given for {len(wanted)} tensors")
    equal = Analyzer().can_prove_equal
    for buffer, model in zip(buffers, wanted):
        is_alike = buffer.dtype is model.dtype and len(buffer.shape) == len(model.shape)
        if not is_alike or not all(map(equal, buffer.shape, model.shape)):
            raise InvalidValueError(
                f"the buffer {buffer.name!r} must have the shape and dtype of {model.name!r}"
            )
        if buffer.strides or not (buffer.elem_offset is None or equal(buffer.elem_offset, 0)):
            raise UnsupportedError(f"the buffer {buffer.name!r} must be dense, with no offset")
    return buffers
