"""`torch.cond` and `torch.while_loop`, as native branches and loops.

Only tensors cross the border of a branch or a round, so a number travels as a scalar.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import fx

from tensormill.base.errors import UnsupportedError
from tensormill.frontend.torch.complex_numbers import Complex
from tensormill.frontend.torch.node import Node
from tensormill.frontend.torch.shapes import bind_number
from tensormill.frontend.torch.symbols import formula_of
from tensormill.relax import Expr, TupleGetItem, Var
from tensormill.relax.expr import If, Tuple, While

if TYPE_CHECKING:
    from tensormill.frontend.torch.importer import Importer


def _packed(node: Node, values: Sequence[Any]) -> Tuple:
    if any(isinstance(value, Complex) for value in values):
        hint = "pass torch.view_as_real of it"
        raise UnsupportedError("a branch or a loop cannot give a complex tensor", hint=hint)
    return Tuple(tuple(x if isinstance(x, Expr) else node.tensor(x, "int64") for x in values))


def _unpacked(node: Node, value: Expr, traced: Any) -> Any:
    """`value` with the sizes that PyTorch has traced, whose new symbols it defines."""
    if not isinstance(traced, torch.Tensor):
        return bind_number(node, node.emit(value), traced)
    for size in traced.shape:
        if formula_of(size).is_Symbol:
            node.symbols.define(size)
    info = node.symbols.struct_info(traced)
    return value if value.struct_info == info else node.builder.match_cast(value, info)


def _results(node: Node, both: Expr) -> list[Any]:
    both = node.emit(both)
    traced = enumerate(node.call.meta["val"])
    return [_unpacked(node, node.emit(TupleGetItem(both, at)), each) for at, each in traced]


def _truth(node: Node, value: Any) -> Expr:
    return node.reshape(node.tensor(value, "bool"), ())


def branch(importer: Importer, node: Node, holds: Any, *sides_and_operands: Any) -> list[Any]:
    *sides, operands = sides_and_operands

    def converted(side: fx.GraphModule) -> Any:
        return node.builder.sequence(lambda: _packed(node, importer.inline(side, operands)))

    return _results(node, If(_truth(node, holds), *map(converted, sides)))


def loop(
    importer: Importer,
    node: Node,
    condition: fx.GraphModule,
    body: fx.GraphModule,
    first: Sequence[Any],
    constants: Sequence[Any],
) -> list[Any]:
    initial = _packed(node, first).fields
    carried = tuple(Var("carried", value.struct_info) for value in initial)

    def results(graph: fx.GraphModule) -> Any:
        sources = graph.graph.find_nodes(op="placeholder")
        # The condition and the body may have one symbol for a number, and each must read it anew.
        with node.symbols.scope():
            state = [_unpacked(node, x, source.meta["val"]) for x, source in zip(carried, sources)]
            return importer.inline(graph, [*state, *constants])

    goes_on = node.builder.sequence(lambda: _truth(node, *results(condition)))
    one_round = node.builder.sequence(lambda: _packed(node, results(body)))
    return _results(node, While(carried, initial, goes_on, one_round))


CONTROL_FLOW: dict[Any, Callable[..., list[Any]]] = {
    torch.ops.higher_order.cond: branch,
    torch.ops.higher_order.while_loop: loop,
}
