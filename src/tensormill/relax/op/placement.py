"""TVM's operators that place a tensor on a device. A graph runs on one device, its target's."""

from __future__ import annotations

from typing import Any

from tensormill.ir import Op
from tensormill.relax.expr import INFER_STRUCT_INFO, PURITY, Call, Expr, StringImm, as_expr
from tensormill.runtime.devices import Device

TO_VDEVICE = Op(
    "relax.to_vdevice",
    **{INFER_STRUCT_INFO: lambda call, _: call.args[0].struct_info, PURITY: True},
)


def to_vdevice(data: Expr, dst_vdevice: Any) -> Expr:
    """`data` itself. A GPU is noted, so that a build for another kind of device is refused.

    The device may be a virtual device, a target, a device, or a name of one.
    """
    place = dst_vdevice.value if isinstance(dst_vdevice, StringImm) else dst_vdevice
    name = place["kind"] if isinstance(place, dict) else place
    kind = Device(name.partition(":")[0] if isinstance(name, str) else name).type  # "cuda:0:global"
    return as_expr(data) if kind == "cpu" else Call(TO_VDEVICE, (as_expr(data), StringImm(kind)))


def hint_on_device(data: Expr, dst_vdevice: Any, memory_scope: str = "global") -> Expr:
    return to_vdevice(data, dst_vdevice)
