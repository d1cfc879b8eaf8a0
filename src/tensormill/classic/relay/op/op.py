"""The registry: finding an operator, and teaching the compiler a new one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tensormill import relax
from tensormill.base.errors import InvalidValueError
from tensormill.classic.relay.op.table import PATTERN, RelayOp, by_compute
from tensormill.classic.relay.op.table import OpPattern as OpPattern
from tensormill.ir import Op, register_op_attr
from tensormill.target import Target

COMPUTE, STRATEGY, LEGALIZE = "FTVMCompute", "FTVMStrategy", "FTVMLegalize"


def get(op_name: str) -> Op:
    return Op.get(op_name)


def register(op_name: str, describe: str = "") -> None:
    """Make a new operator, which `get` then finds."""
    RelayOp(op_name).description = describe


def _registrar(key: str) -> Callable[..., Any]:
    def register_attribute(op_name: str, value: Any = None, level: int = 10, **named: Any) -> Any:
        return register_op_attr(op_name, key, next(iter(named.values()), value), level)

    return register_attribute


# `compute(attrs, inputs, out_type)` gives a list of TE tensors.
register_compute = _registrar(COMPUTE)
# `strategy(attrs, inputs, out_type, target)` gives an `OpStrategy`.
register_strategy = _registrar(STRATEGY)
# `legalize(attrs, args, types)` gives an expression or None, for the pass `Legalize`.
register_legalize = _registrar(LEGALIZE)
register_pattern, register_stateful = _registrar(PATTERN), _registrar("TOpIsStateful")
# These are only hints, since the build schedules every kernel and works out its shapes.
register_schedule, register_shape_func = _registrar("FTVMSchedule"), _registrar("FShapeFunc")


def register_injective_schedule(op_name: str, level: int = 10) -> None:
    """A hint: the build gives every kernel a default schedule."""
    get(op_name)


register_broadcast_schedule = register_reduce_schedule = register_injective_schedule


class OpStrategy:
    """Of the implementations, that with the highest `plevel` is used. Its schedule is a hint."""

    def __init__(self) -> None:
        self.implementations: list[tuple[int, Any]] = []

    def add_implementation(
        self, compute: Any, schedule: Any, name: str = "default", plevel: int = 10
    ) -> None:
        self.implementations.append((plevel, compute))


def has_own_compute(op: Op) -> bool:
    return op.has_attr(COMPUTE) or op.has_attr(STRATEGY)


def own_compute(op: Op, attrs: Any, operands: Sequence[relax.Expr], out_type: Any) -> relax.Expr:
    """A call of what the user registered for `op`."""

    def compute(*inputs: Any, **entries: Any) -> Any:
        arguments, function = (attrs, list(inputs), out_type), op.get_attr(COMPUTE)
        if op.has_attr(STRATEGY):
            strategy = op.get_attr(STRATEGY)(*arguments, Target.current() or Target("llvm"))
            if not strategy.implementations:
                raise InvalidValueError("its strategy has no implementation")
            _, function = max(strategy.implementations, key=lambda each: each[0])
        outputs = function(*arguments)
        return outputs[0] if isinstance(outputs, list | tuple) and len(outputs) == 1 else outputs

    return by_compute(op.name, compute)(*operands, **(attrs.entries if attrs else {}))
