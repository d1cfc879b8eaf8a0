"""The dataflow pattern language: describing subgraphs, finding them and rewriting them."""

from tensormill.base.surface import publish
from tensormill.relax.dpl.context import PatternContext
from tensormill.relax.dpl.pattern import *  # noqa: F403
from tensormill.relax.dpl.rewrite import (
    ExprPatternRewriter,
    OrRewriter,
    PatternMatchingRewriter,
    rewrite_bindings,
    rewrite_call,
)

__getattr__, __dir__ = publish(__name__, modules="context pattern rewrite")
