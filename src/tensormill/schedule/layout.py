"""Changing where in its buffer each element lies."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tensormill.base.errors import InvalidTypeError, InvalidValueError
from tensormill.ir import substitute, walk
from tensormill.schedule.error import ScheduleError
from tensormill.schedule.independence import keeping_independence
from tensormill.schedule.operands import (
    BufferName,
    named_buffer,
    refusing,
    require_plain_use,
    with_layout,
)
from tensormill.schedule.pure_blocks import axis_of_each_index, is_plain_nest, require_pure
from tensormill.schedule.tree import Tree
from tensormill.tir import (
    Block,
    BlockRealize,
    Buffer,
    BufferStore,
    ForKind,
    IfThenElse,
    IterVar,
    PrimExpr,
    PrimFunc,
    Range,
    Stmt,
    Var,
    op,
)
from tensormill.tir.arith import Analyzer
from tensormill.tir.index_map import IndexMap, as_index_map, call_on_indices
from tensormill.tir.stmt import loop_nest, sequence, statements


def transform_layout(
    tree: Tree,
    block: BlockRealize,
    buffer: BufferName,
    index_map: IndexMap | Callable[..., Any],
    pad_value: Any = None,
    *,
    assume_injective_transform: bool = False,
) -> PrimFunc:
    """Store each element of a buffer at `index_map` of its indices, throughout the function.

    `buffer` is one of the block's: `("read", i)`, `("write", i)`, a name or a `Buffer`. If it is a
    parameter, callers must pass the new layout. Places that no element takes are padding. Where
    the function writes the buffer, it sets them to `pad_value`, a number or a function of the new
    indices; without one they are left alone. No result ever depends on the padding.

    Refused if the map cannot be shown to be one-to-one (`assume_injective_transform` takes your
    word for it), if the buffer is used through a view, an address or vectors, or if an open
    dimension could no longer be read off the shape of any parameter.
    """
    old = named_buffer(block, buffer)
    require_plain_use(tree, old, "change the layout of")
    analyzer = tree.analyzer
    with refusing("cannot change the layout of {buffer}", buffer=old):
        mapping = as_index_map(index_map, old.shape)
        _require_closed(tree, mapping, mapping.initial_indices, "the map")
        shape = [tree.count(extent) for extent in mapping.map_shape(old.shape, analyzer)]
        new = old.replace(shape=tuple(shape))
        if pad_value is not None or not assume_injective_transform:
            inverse, is_padding = mapping.non_surjective_inverse(old.shape, analyzer)
        if pad_value is not None:
            padding = _pad_value(tree, pad_value, new, inverse.initial_indices)
    func = keeping_independence(tree, with_layout(tree.func, old, new, mapping.map_indices))
    _require_known_sizes(tree.func, func, old)
    if pad_value is None or op.is_const(is_padding, 0) or not tree.writes(old):
        return func

    axes = tuple(
        IterVar(Range.of(extent), var.replace(name=f"v_{var.name}"), IterVar.DataPar)
        for var, extent in zip(inverse.initial_indices, shape)
    )
    indices = tuple(axis.var for axis in axes)
    renamed = dict(zip(inverse.initial_indices, indices))
    is_padding, padding = substitute(is_padding, renamed), substitute(padding, renamed)
    after = Tree(func)
    producer = _sole_producer(tree, old)
    if producer is None:
        fill = IfThenElse(is_padding, BufferStore(new, padding, indices))
        name = tree.unused_block_name(f"buffer_{old.name}_padding")
        last = _last_writing_statement(after, new)
        filled = sequence([last, loop_nest(Block(axes, (), (), name, fill))])
        return keeping_independence(tree, after.edit({last: filled}))
    moved: Any = after.blocks[producer.block.uid]
    sources = {axis.var: axis.dom.min for axis in producer.block.iter_vars}
    for var, source in zip(tree.writes(old)[0].node.indices, inverse.map_indices(indices)):
        if isinstance(var, Var):
            sources[var] = op.cast(source, var.dtype)
    value = op.if_then_else(is_padding, padding, substitute(moved.block.body.value, sources))
    padded = moved.block.replace(iter_vars=axes, body=BufferStore(new, value, indices))
    return after.edit({after.own_nest(moved): loop_nest(padded)})


def set_axis_separator(
    tree: Tree, block: BlockRealize, buffer: BufferName, axis_separators: Sequence[int] | None
) -> PrimFunc:
    """Refused, unless `axis_separators` is empty: the memory of every target has one dimension."""
    found = named_buffer(block, buffer)
    if axis_separators:
        raise ScheduleError(
            "cannot separate the axes of {buffer}: every buffer lies in flat memory",
            hint="use transform_layout or storage_align to arrange it", buffer=found,
        )  # fmt: skip
    return tree.func


def _require_closed(tree: Tree, value: Any, indices: Sequence[Var], what: str) -> None:
    known = {*indices, *tree.constants}
    parts = value.final_indices if isinstance(value, IndexMap) else [value]
    if not all(Analyzer().is_pure(part) and known.issuperset(walk(part, Var)) for part in parts):
        raise InvalidValueError(f"{what} may use only its indices and the function's scalars")


def _pad_value(tree: Tree, given: Any, buffer: Buffer, indices: Sequence[Var]) -> PrimExpr:
    if callable(given):
        if isinstance(given, IndexMap):
            variables, results = given.initial_indices, given.final_indices
        else:
            variables, results = call_on_indices(given, len(indices), indices[0].dtype)  # type: ignore[assignment]
        if len(results) != 1 or len(variables) != len(indices):
            raise InvalidValueError(f"pad_value must give one value for {len(indices)} indices")
        values = {var: op.cast(index, var.dtype) for var, index in zip(variables, indices)}
        (given,) = results
        given = substitute(given, values) if isinstance(given, PrimExpr) else given
    if not op.is_operand(given):
        raise InvalidTypeError(f"pad_value must be a number or a function, not {given!r}")
    value = op.convert(given)
    if value.dtype.is_float and not buffer.dtype.is_float:
        raise InvalidTypeError(f"pad_value is {value.dtype}, but the buffer holds {buffer.dtype}")
    _require_closed(tree, value, indices, "pad_value")
    return op.cast(given, buffer.dtype) if given is value else op.const(given, buffer.dtype)


def _require_known_sizes(before: PrimFunc, after: PrimFunc, buffer: Buffer) -> None:
    def readable(func: PrimFunc) -> set[PrimExpr]:
        return {extent for each in func.buffers for extent in each.shape}

    for var in before.shape_vars:
        if var in readable(before) and var not in readable(after):
            raise ScheduleError(
                "cannot change the layout of {buffer}: no parameter's shape would give {size}",
                hint="make {size} a scalar parameter", buffer=buffer, size=var.name,
            )  # fmt: skip


def _sole_producer(tree: Tree, buffer: Buffer) -> BlockRealize | None:
    """The unscheduled block that sets all of `buffer`, and so can set its padding as well."""
    write, *others = tree.writes(buffer)
    realize = write.scope.realize
    if others or realize is None or not is_plain_nest(tree, realize):
        return None
    try:
        store = require_pure(tree, realize)
    except ScheduleError:
        return None
    loops, axes = tree.loops_of(realize), axis_of_each_index(realize.block, store)
    is_nested = tree.around(realize).realize is not tree.root
    if axes is None or is_nested or loops != tree.own_loops(realize):
        return None
    if any(loop.kind is not ForKind.SERIAL or loop.annotations for loop in loops):
        return None
    domains = {axis.var: axis.dom for axis in realize.block.iter_vars}
    equal = Analyzer().can_prove_equal
    is_whole = all(
        equal(domains[var].min, 0) and equal(domains[var].extent, extent)
        for var, extent in zip(axes, buffer.shape)
        if var is not None
    )
    used = set(axes)
    is_once = all(var in used or equal(dom.extent, 1) for var, dom in domains.items())
    return realize if is_whole and is_once and realize.block.init is None else None


def _last_writing_statement(tree: Tree, buffer: Buffer) -> Stmt:
    """Among the statements of the block that holds `buffer`, the last that writes it."""
    holders = (r.block for r in tree.blocks.values() if buffer in r.block.alloc_buffers)
    body = tree.func.body
    home = next(holders, body.block if isinstance(body, BlockRealize) else None)
    parts = statements(home.body if home else body)
    writing = (p for p in reversed(parts) if any(s.buffer is buffer for s in walk(p, BufferStore)))
    return next(writing, parts[-1])
