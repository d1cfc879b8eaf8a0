"""Relay's operators, as functions that make calls. See `table` to add one."""

from typing import Any

from tensormill.base.aliases import lazy_names
from tensormill.base.surface import publish
from tensormill.classic.relay.lacking import OPERATOR_HOOKS, OPERATOR_MODULES
from tensormill.classic.relay.op import annotation, image, index, nn, op, reduce, tensor, transform
from tensormill.classic.relay.op.op import (
    OpPattern,
    OpStrategy,
    get,
    register,
    register_broadcast_schedule,
    register_compute,
    register_injective_schedule,
    register_legalize,
    register_pattern,
    register_reduce_schedule,
    register_schedule,
    register_shape_func,
    register_stateful,
    register_strategy,
)
from tensormill.ir import Op

# Each public function that these modules make is an operator.
OPERATORS: dict[str, Any] = {
    name: function
    for family in (tensor, reduce, transform, index)
    for name, function in vars(family).items()
    if name[0] != "_" and getattr(function, "__module__", None) == family.__name__
}
globals().update(OPERATORS, **OPERATOR_MODULES, **OPERATOR_HOOKS)
__getattr__, __dir__ = publish(
    __name__,
    modules="annotation image nn op reduce tensor transform",
    internal="OPERATORS OPERATOR_HOOKS OPERATOR_MODULES",
)
# TVM draws the lines between these elsewhere, so each offers every operator.
for _family in (tensor, reduce, transform):
    vars(_family)["__getattr__"] = lambda name: OPERATORS.get(name) or lazy_names(__name__)(name)
