"""Relay: graphs of operators under TVM 0.19's names, which are built by way of Relax."""

from tensormill.base.surface import publish
from tensormill.classic.relay import analysis, expr, expr_functor, lacking, op, transform, ty
from tensormill.classic.relay.attrs import Attrs
from tensormill.classic.relay.converter import to_relax
from tensormill.classic.relay.expr import (
    Call,
    Constant,
    Expr,
    Function,
    If,
    Let,
    RelayExpr,
    Tuple,
    TupleGetItem,
    TupleWrapper,
    Var,
    const,
    var,
)
from tensormill.classic.relay.expr_functor import ExprFunctor, ExprMutator, ExprVisitor
from tensormill.classic.relay.op import annotation, image, nn
from tensormill.classic.relay.printer import astext, pretty_print
from tensormill.classic.relay.reader import from_relax
from tensormill.classic.relay.rewriting import bind, bind_params_by_name
from tensormill.classic.relay.scope_builder import ScopeBuilder
from tensormill.classic.relay.ty import (
    Any,
    FuncType,
    IncompleteType,
    ShapeVar,
    TensorType,
    TupleType,
    Type,
    TypeVar,
    scalar_type,
)
from tensormill.ir import GlobalVar, Span
from tensormill.ir import IRModule as Module

globals().update(op.OPERATORS, **lacking.NAMES)

__getattr__, __dir__ = publish(
    __name__,
    modules="analysis backend build_module dataflow_pattern expr expr_functor frontend loops "
    "op scope_builder testing transform ty",
)
