"""Relax: the graph level, where values are whole tensors with symbolic shapes."""

from tensormill.base.aliases import lazy_names
from tensormill.relax import op, printer, transform
from tensormill.relax.block_builder import BlockBuilder
from tensormill.relax.evaluate import evaluate
from tensormill.relax.expr import (
    BindingBlock,
    Call,
    Constant,
    DataflowBlock,
    DataflowVar,
    Expr,
    Function,
    SeqExpr,
    ShapeExpr,
    StructInfo,
    TensorStructInfo,
    Tuple,
    TupleStructInfo,
    Var,
    VarBinding,
    const,
)

__getattr__ = lazy_names(__name__)
