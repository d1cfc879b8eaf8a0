"""What the graph IR and the loop IR share: nodes, modules, rewriting, printing and passes."""

from tensormill.base.surface import publish
from tensormill.ir.dumping import dump
from tensormill.ir.equality import (
    assert_structural_equal,
    get_first_structural_mismatch,
    structural_equal,
)
from tensormill.ir.json_format import load_json, save_json
from tensormill.ir.module import BaseFunc, GlobalVar, IRModule
from tensormill.ir.nodes import EMPTY_MAP, Binds, Derived, Hint, Node, Variable, node
from tensormill.ir.op import Op, register_op_attr
from tensormill.ir.rewriting import rewrite, rule, substitute, walk
from tensormill.ir.serial import digest, structural_hash
from tensormill.ir.span import Span

__getattr__, __dir__ = publish(
    __name__,
    modules="instrument module op transform",
    internal="Binds Derived EMPTY_MAP Hint Variable digest node",
)
