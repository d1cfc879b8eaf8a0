"""What a user does next with IR that was read. IR that fails here was no result."""

from typing import Any

import tensormill as tm
from tensormill import ir, relax, tir


def use_ir(read: Any) -> None:
    str(read)
    ir.save_json(read)
    if isinstance(read, tir.PrimFunc):
        tm.lower(read)
    elif isinstance(read, relax.Function | ir.IRModule):
        mod = read if isinstance(read, ir.IRModule) else ir.IRModule({"main": read})
        if relax.analysis.well_formed(mod):
            relax.transform.LegalizeOps()(mod)
