"""Passes over Relay modules."""

from tensormill.base.surface import publish
from tensormill.classic.relay import lacking
from tensormill.classic.relay.transform.by_relax import (
    LEFT_TO_THE_BUILD,
    BackwardFoldScaleAxis,
    ConvertLayout,
    FoldExplicitPadding,
    FoldScaleAxis,
    ToMixedPrecision,
)
from tensormill.classic.relay.transform.composite import MergeComposite
from tensormill.classic.relay.transform.folding import (
    DeadCodeElimination,
    EliminateCommonSubexpr,
    FoldConstant,
    FoldConstantExpr,
)
from tensormill.classic.relay.transform.forms import (
    DefuseOps,
    Inline,
    RemoveUnusedFunctions,
    ToANormalForm,
    ToANormalFormExpr,
    ToGraphNormalForm,
)
from tensormill.classic.relay.transform.fuse_ops import FuseOps
from tensormill.classic.relay.transform.infer_type import (
    FunctionPass,
    InferType,
    InferTypeLocal,
    function_pass,
)
from tensormill.classic.relay.transform.simplify import (
    CanonicalizeOps,
    DynamicToStatic,
    Legalize,
    SimplifyExpr,
    SimplifyInference,
)
from tensormill.ir.transform import PassContext, PassInfo, PrintIR, Sequential, module_pass

globals().update(LEFT_TO_THE_BUILD, **lacking.PASSES)

__getattr__, __dir__ = publish(__name__, internal="LEFT_TO_THE_BUILD")
