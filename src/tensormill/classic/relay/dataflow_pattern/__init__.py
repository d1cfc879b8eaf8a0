"""Finding, replacing and outlining parts of a Relay graph."""

from tensormill.base.surface import publish
from tensormill.classic.relay.dataflow_pattern.patterns import (
    AltPattern,
    AttrPattern,
    CallPattern,
    ConstantPattern,
    DFPattern,
    DominatorPattern,
    ExprPattern,
    FunctionPattern,
    IfPattern,
    LetPattern,
    TupleGetItemPattern,
    TuplePattern,
    TypePattern,
    VarPattern,
    WildcardPattern,
    dominates,
    has_attr,
    has_dtype,
    has_shape,
    has_type,
    is_constant,
    is_expr,
    is_if,
    is_let,
    is_op,
    is_tuple,
    is_tuple_get_item,
    is_var,
    match,
    wildcard,
)  # fmt: skip
from tensormill.classic.relay.dataflow_pattern.replacing import (
    DFPatternCallback,
    partition,
    rewrite,
)

__getattr__, __dir__ = publish(__name__)
