"""Networks with random weights, for tutorials and tests, and helpers for testing passes."""

from __future__ import annotations

from collections import Counter
from typing import Any

import numpy as np

from tensormill.base.surface import publish
from tensormill.classic.absent import absent
from tensormill.classic.relay import lacking, transform
from tensormill.classic.relay.analysis import post_order_visit
from tensormill.classic.relay.expr import Call, Expr, Function
from tensormill.classic.relay.testing.init import create_workload
from tensormill.ir import IRModule, Op
from tensormill.ir.transform import Pass, require_pass
from tensormill.runtime import Tensor, tensor

globals().update(lacking.NETWORKS)

check_grad = absent("relay.testing.check_grad", "differentiate with PyTorch, and import the result")


def run_opt_pass(expr: Any, opt_pass: Pass, import_prelude: bool = False) -> Any:
    """`expr` after the pass, with its types. A function stays one, and so does any other."""
    require_pass(opt_pass)
    main = opt_pass(transform.InferType()(IRModule.from_expr(expr)))["main"]
    return main if isinstance(expr, Function) else main.body


def run_infer_type(expr: Any) -> Any:
    return run_opt_pass(expr, transform.InferType())


def count_ops(expr: Expr) -> Counter[str]:
    """How many calls there are of each operator."""
    counts: Counter[str] = Counter()

    def count(each: Any) -> None:
        if isinstance(each, Call) and isinstance(each.op, Op):
            counts[each.op.name] += 1

    post_order_visit(expr, count)
    return counts


def rand(dtype: str, *shape: int) -> Tensor:
    return tensor(np.asarray(np.random.rand(*shape), dtype))


__getattr__, __dir__ = publish(
    __name__,
    modules="init layers mlp mobilenet resnet squeezenet temp_op_attr vgg",
    internal="absent Call Expr Function IRModule Op Pass Tensor post_order_visit "
    "require_pass tensor",
)
