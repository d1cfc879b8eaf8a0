"""Building Relax. Every operator of `relax.op` is found here too."""

from __future__ import annotations

from typing import Any

from tensormill.base.surface import publish
from tensormill.script.ir_builder.relax import values
from tensormill.script.ir_builder.relax.frames import (
    arg,
    assumed,
    dataflow,
    emit,
    emit_match_cast,
    emit_te,
    emit_var_binding,
    func_attr,
    func_name,
    func_ret_struct_info,
    func_ret_value,
    function,
    match_cast,
    output,
)

call_te = emit_te


def _find(name: str) -> Any:
    return values.find(name, also=__dir__())


__getattr__, __dir__ = publish(__name__, made=(_find, values.names))
