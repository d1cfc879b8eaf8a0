"""Relax: the graph level, where values are whole tensors with symbolic shapes."""

from tensormill.base.surface import publish
from tensormill.ir import GlobalVar, Span
from tensormill.relax import analysis, op, printer, transform
from tensormill.relax.block_builder import BlockBuilder
from tensormill.relax.evaluation import evaluate
from tensormill.relax.expr import (
    Binding,
    BindingBlock,
    Call,
    Constant,
    DataflowBlock,
    DataflowVar,
    DataTypeImm,
    Expr,
    ExternFunc,
    Function,
    If,
    MatchCast,
    PrimValue,
    SeqExpr,
    StringImm,
    StructInfo,
    Tuple,
    TupleGetItem,
    Var,
    VarBinding,
    While,
    const,
    extern,
)
from tensormill.relax.expr_functor import ExprFunctor, PyExprMutator, PyExprVisitor
from tensormill.relax.op.builtin import (
    call_dps_packed,
    call_pure_packed,
    call_tir,
    call_tir_inplace,
)
from tensormill.relax.operator import Operator, define_op
from tensormill.relax.pipeline import get_default_pipeline, get_pipeline, register_pipeline
from tensormill.relax.struct_info import (
    FuncStructInfo,
    ObjectStructInfo,
    PrimStructInfo,
    ShapeExpr,
    ShapeStructInfo,
    TensorStructInfo,
    TupleStructInfo,
)
from tensormill.relax.utils import convert_to_expr, get_shape_of

__getattr__, __dir__ = publish(
    __name__,
    modules="analysis backend block_builder dpl expr expr_functor op pipeline struct_info "
    "testing transform utils",
)
