"""Fetching an operand into the cache before it is needed."""

from __future__ import annotations

from tensormill.base.dtype import INT64
from tensormill.schedule.error import ScheduleError
from tensormill.schedule.tree import Tree, distinct_loads
from tensormill.target.tiling import CACHE_LINE
from tensormill.tir import BlockRealize, BufferLoad, BufferStore, For, PrimExpr, PrimFunc, op
from tensormill.tir.arith import Poly
from tensormill.tir.arith.polynomial import Leaf
from tensormill.tir.definitions import defined_in
from tensormill.tir.stmt import walk_statements

# An annotation of a loop whose key starts so holds elements to ask for each time the loop starts.
PREFETCH = "prefetch"
_MOST_LINES = 8

Element = BufferLoad | BufferStore


def prefetch(tree: Tree, block: BlockRealize, read_index: int, ahead: For, at: For) -> PrimFunc:
    """During each iteration of `ahead`, fetch the stretch of an argument that the next one reads.

    The requests are spread evenly, a few each time the inner loop `at` starts, so that memory works
    all the while that the core does. It is only a hint, and cannot change the result.
    """
    loads, inner = distinct_loads(block.block), _loops_below(tree, block, ahead, at)
    if not 0 <= read_index < len(loads) or loads[read_index].buffer not in tree.func.buffers:
        raise ScheduleError(
            "read {index} of block {block} is not an argument", index=read_index, block=block
        )
    load, between = loads[read_index], inner[: inner.index(at)]
    offset = _offset(tree, block, load)
    stride = offset.split(Leaf.of_var(ahead.loop_var))[0].constant
    requests = op.const_int(op.product(loop.extent for loop in between))
    if not offset.is_pure or not stride or stride < 0 or not requests:
        raise ScheduleError(
            "cannot prefetch {buffer}: {ahead} does not step through it by a fixed amount",
            buffer=load.buffer, ahead=ahead,
        )  # fmt: skip
    varying = defined_in(block.block) | {loop.loop_var for loop in inner}
    following = offset.without(varying) + stride
    progress = op.flat_index([loop.loop_var for loop in between], [loop.extent for loop in between])
    step = -(-stride // requests)
    # The hardware fetches the odd line between two requests, which is not worth one more each time.
    length = step - step // 8
    return _noted(tree, at, _lines(load, following.to_expr(INT64) + progress * step, length))


def prefetch_rows(tree: Tree, block: BlockRealize, ahead: For, at: For) -> PrimFunc:
    """Each time `at` starts, fetch what it will read and write in the next iteration of `ahead`.

    That is done for each argument that `ahead` moves through and `at` goes along.
    """
    inner = _loops_below(tree, block, ahead, at)
    within = inner[inner.index(at) :]
    length = op.const_int(op.product(loop.extent for loop in within)) or 1
    varying, lines = defined_in(block.block) | {loop.loop_var for loop in within}, []
    elements: list[Element] = [*distinct_loads(block.block), *walk_statements(block, BufferStore)]
    for element in elements:
        offset = _offset(tree, block, element)
        along, stride = (offset.split(Leaf.of_var(x.loop_var))[0] for x in (within[-1], ahead))
        if element.buffer in tree.func.buffers and offset.is_pure and along == 1 and stride != 0:
            lines += _lines(element, (offset + stride).without(varying).to_expr(INT64), length)
    return _noted(tree, at, lines)


def _loops_below(tree: Tree, block: BlockRealize, ahead: For, at: For) -> list[For]:
    loops = tree.loops_of(block)
    if ahead not in loops or at not in loops[loops.index(ahead) + 1 :]:
        raise ScheduleError(
            "{ahead} and then {at_loop} must be loops round block {block}",
            ahead=ahead, at_loop=at, block=block,
        )  # fmt: skip
    return loops[loops.index(ahead) + 1 :]


def _offset(tree: Tree, block: BlockRealize, element: Element) -> Poly:
    return tree.inside(block).analyzer.poly(op.flat_index(element.indices, element.buffer.shape))


def _lines(element: Element, start: PrimExpr, length: int) -> list[PrimExpr]:
    """One element in each cache line of a run, whose start counts through the whole buffer."""
    buffer, zeros = element.buffer, [op.int64(0)] * (len(element.indices) - 1)
    steps = range(0, length, max(CACHE_LINE // buffer.dtype.itemsize, 1))[:_MOST_LINES]
    return [buffer[[*zeros, start + step]] for step in steps]


def _noted(tree: Tree, loop: For, elements: list[PrimExpr]) -> PrimFunc:
    first = sum(key.startswith(PREFETCH) for key in loop.annotations)
    notes = {f"{PREFETCH}_{at}": element for at, element in enumerate(elements, first)}
    return tree.edit({loop: loop.replace(annotations={**loop.annotations, **notes})})
