"""The reference evaluation of a graph: what Relax means, in NumPy, with nothing compiled.

An operator is its definition, and a kernel goes to the TensorIR interpreter. Each value is checked
against the StructInfo of its variable, so a wrong inference shows too.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tensormill import te, tir
from tensormill.base.errors import ExecutionError, InvalidTypeError, UnsupportedError, located
from tensormill.base.registry import get_global_func
from tensormill.ir import GlobalVar, IRModule, Op
from tensormill.relax import expr as e
from tensormill.relax.block_builder import BlockBuilder
from tensormill.relax.instance import has_instance, instantiate
from tensormill.relax.matching import leaves_of, nested_like
from tensormill.relax.op import builtin, placement
from tensormill.relax.operator import Operator, operator_of
from tensormill.relax.struct_info import ShapeExpr
from tensormill.relax.values import (
    exact_operand,
    from_python,
    match_values,
    to_python,
)
from tensormill.runtime.container import ShapeTuple
from tensormill.tir.evaluate import Evaluator
from tensormill.tir.interpreter import REFERENCE_RUNNER

# A computation that yields each call of a graph function to `_drive`, and is sent its result. So a
# graph may recurse more deeply than Python can.
Steps = Generator[Any, Any, Any]
# Given a binding, its value, and the variables and sizes in scope, it says what to go on with.
Observer = Callable[[e.Binding, Any, Mapping[e.Var, Any], Mapping[tir.Var, Any]], Any]


def evaluate(
    func: e.Function | IRModule,
    *args: Any,
    module: IRModule | None = None,
    observer: Observer | None = None,
) -> Any:
    """The result of a function, or of a module's `main`. `module` has the functions that it calls.

    Tensors are NumPy arrays, or the runtime's on the way in; scalars are numbers.
    """
    if isinstance(func, IRModule):
        func, module = func["main"], func
    if not isinstance(func, e.Function):
        raise InvalidTypeError(f"expected a Relax function, not a {type(func).__name__}")
    return _Closure(func, _Scope(IRModule() if module is None else module, observer))(*args)


def evaluate_expr(
    expr: e.Expr, mod: IRModule, values: Mapping[e.Var, Any], sizes: Mapping[tir.Var, Any]
) -> Any:
    """The value of an expression of `mod`, given those of its free variables."""
    return _drive(_Scope(mod, None, dict(values), dict(sizes)).value(expr))


def evaluate_call(call: e.Call, arrays: Sequence[np.ndarray], sizes: Mapping[tir.Var, Any]) -> Any:
    """The result of an operator, given the value of each of its `tensor_operands`."""
    instance = instantiate(call)
    _check(instance.requirements, sizes)
    inputs = dict(zip(instance.inputs, arrays))
    results = tuple(te.evaluate(output, inputs, sizes) for output in instance.outputs)
    return results if instance.is_tuple else results[0]


def _check(requirements: Sequence[tir.AssertStmt], sizes: Mapping[tir.Var, Any]) -> None:
    for requirement in requirements:
        Evaluator(sizes).check(requirement.condition, requirement.message, requirement.shown)


def _drive(steps: Steps) -> Any:
    stack, result = [steps], None
    while stack:
        try:
            stack.append(stack[-1].send(result))
            result = None
        except StopIteration as finished:
            stack.pop()
            result = finished.value
    return result


@dataclass(frozen=True, eq=False)
class _Closure:
    func: e.Function
    scope: _Scope
    last_args: tuple[Any, ...] = ()

    def __call__(self, *args: Any) -> Any:
        infos = [param.struct_info for param in self.func.params] + [None] * len(args)
        return _drive(self.steps(list(map(from_python, args, infos))))

    def steps(self, given: Sequence[Any]) -> Steps:
        params, args = self.func.params, (*given, *self.last_args)
        if len(args) != len(params):
            raise InvalidTypeError(f"the function takes {len(params)} arguments, not {len(args)}")
        scope = self.scope.copy()
        scope.define(params, args)
        result = yield from scope.sequence(self.func.body)
        match_values([("the result", self.func.ret_struct_info, result)], scope.sizes)
        return result


@dataclass(frozen=True, eq=False)
class _Scope:
    mod: IRModule
    observer: Observer | None
    values: dict[e.Var, Any] = field(default_factory=dict)
    sizes: dict[tir.Var, Any] = field(default_factory=dict)

    def copy(self) -> _Scope:
        return _Scope(self.mod, self.observer, dict(self.values), dict(self.sizes))

    def define(self, variables: Sequence[e.Var], values: Sequence[Any]) -> None:
        named = [(repr(var.name_hint), var.struct_info, x) for var, x in zip(variables, values)]
        match_values(named, self.sizes)
        self.values.update(zip(variables, values))

    def sequence(self, sequence: e.SeqExpr) -> Steps:
        scope = replace(self, sizes=dict(self.sizes))
        for binding in sequence.bindings():
            with located(binding.value.span or binding.span):
                value = yield from scope.value(binding.value)
                if self.observer:
                    value = self.observer(binding, value, scope.values, scope.sizes)
                if isinstance(binding, e.MatchCast):
                    name = repr(binding.var.name_hint)
                    match_values([(name, binding.struct_info, value)], scope.sizes)
                scope.define([binding.var], [value])
            if isinstance(binding.value, e.Function):  # which may call itself
                value.scope.values[binding.var] = value
        return (yield from scope.value(sequence.body))

    def value(self, expr: Any) -> Steps:
        match expr:
            case e.Call():
                return (yield from self._call(expr, (yield from self._values(expr.args))))
            case e.Tuple():
                return (yield from self._values(expr.fields))
            case e.TupleGetItem():
                return (yield from self.value(expr.tuple_value))[expr.index]
            case e.SeqExpr():
                return (yield from self.sequence(expr))
            case e.If():
                holds = yield from self.value(expr.cond)
                return (yield from self.sequence(expr.true_branch if holds else expr.false_branch))
            case e.While():
                state = yield from self._values(expr.initial)
                while True:
                    self.define(expr.carried, state)
                    if not (yield from self.sequence(expr.cond)):
                        return state
                    state = yield from self.sequence(expr.body)
        return self._leaf(expr)

    def _values(self, exprs: Sequence[e.Expr]) -> Steps:
        values = []
        for expr in exprs:
            values.append((yield from self.value(expr)))
        return tuple(values)

    def _leaf(self, expr: Any) -> Any:
        match expr:
            case e.Var() if expr in self.values:
                return self.values[expr]
            case e.Constant():
                (view := expr.array.view()).flags.writeable = False
                return view
            case ShapeExpr():
                return ShapeTuple([int(Evaluator(self.sizes)(n)) for n in expr.values])
            case e.PrimValue():
                return np.asarray(Evaluator(self.sizes)(expr.value))[()]
            case e.StringImm() | e.DataTypeImm():
                return expr.value
            case e.Function():
                return _Closure(expr, self.copy())
            case GlobalVar():
                return _Scope(self.mod, self.observer)._leaf(self.mod[expr])
            case tir.PrimFunc():
                return expr
            case e.ExternFunc(name):
                offers = self.mod.attrs.get("external_mods", ())
                found = next((m for m in offers if m.implements_function(name, True)), None)
                return get_global_func(name) if found is None else found.get_function(name, True)
        raise ExecutionError(f"{expr} has no value here")

    def _call(self, call: e.Call, args: tuple[Any, ...]) -> Steps:
        result = call.struct_info
        match call.op:
            case builtin.CALL_TIR | builtin.CALL_TIR_INPLACE | builtin.CALL_DPS_PACKED:
                return (yield from self._fill_results(call, *args))
            case builtin.CALL_PURE_PACKED | builtin.CALL_INPLACE_PACKED:
                return (yield from self._apply(args[0], args[1:], result))
            case builtin.INVOKE_CLOSURE | builtin.INVOKE_PURE_CLOSURE:
                return (yield from self._apply(args[0], args[1], result))
            case builtin.CALL_PY_FUNC:
                own = getattr(self.mod, "pyfuncs", {}).get(args[0])
                return (yield from self._apply(own or get_global_func(args[0]), args[1], result))
            case Op() if call.op.has_attr(e.LEGALIZE):
                return (yield from self._operator(call, args))
            case Op():
                return self._builtin(call, args)
        return (yield from self._apply((yield from self.value(call.op)), args, result))

    def _apply(self, callee: Any, args: Sequence[Any], result: Any) -> Steps:
        if isinstance(callee, _Closure):
            return (yield callee.steps(args))
        if isinstance(callee, tir.PrimFunc):
            dense = [np.asarray(x, order="C") if isinstance(x, np.ndarray) else x for x in args]
            return from_python(REFERENCE_RUNNER.get()(callee, *dense, module=self.mod), result)
        return from_python(callee(*map(to_python, args)), result)

    def _fill_results(self, call: e.Call, callee: Any, given: Any, sizes: Any = ()) -> Steps:
        infos: list[Any] = list(leaves_of(call.struct_info))
        places = getattr(call.attrs, "inplace_indices", [-1] * len(infos))
        # A constant is part of the graph, so what is overwritten is a copy of it.
        args = [
            np.require(x, None, ["C", "W"]) if at in places else x for at, x in enumerate(given)
        ]
        results = [
            args[place] if place >= 0 else np.zeros(self._leaf(info.shape), info.dtype.numpy)
            for info, place in zip(infos, places)
        ]
        new = [result for result, place in zip(results, places) if place < 0]
        yield from self._apply(callee, [*args, *new, *sizes], None)
        return nested_like(call.struct_info, iter(results), tuple)

    def _operator(self, call: e.Call, args: Sequence[Any]) -> Steps:
        """By its definition or, if that is not one tensor expression, by its legalization."""
        operator, scope = operator_of(call), replace(self, observer=None, values={})
        is_direct = operator is not None and type(operator).expand is Operator.expand
        if not (is_direct and has_instance(call)):
            call = call.replace(args=[exact_operand(arg, scope.values) for arg in args])
        if is_direct and has_instance(call):
            parts = (part for arg in args for part in (arg if type(arg) is tuple else [arg]))
            return evaluate_call(call, [x for x in parts if isinstance(x, np.ndarray)], self.sizes)
        builder, rule = BlockBuilder(self.mod), call.op.get_attr(e.LEGALIZE)
        kernels = builder.sequence(lambda: rule(builder, call), list(self.sizes))  # type: ignore[arg-type]
        if any(binding.value is call for binding in kernels.bindings()):
            raise UnsupportedError(f"the rule of {call.op.name} declines this call")
        return (yield from replace(scope, mod=builder.get()).sequence(kernels))

    def _builtin(self, call: e.Call, args: tuple[Any, ...]) -> Any:
        match call.op:
            case builtin.MAKE_CLOSURE:
                return replace(args[0], last_args=args[1])
            case builtin.SHAPE_OF:
                return ShapeTuple(args[0].shape)
            case builtin.TENSOR_TO_SHAPE:
                return ShapeTuple(args[0].tolist())
            case builtin.ALLOC_TENSOR:
                return np.zeros(args[0], call.struct_info.dtype.numpy)
            case builtin.STOP_LIFT_PARAMS | placement.TO_VDEVICE:
                return args[0]
            case builtin.NULL_VALUE:
                return None
            case builtin.PRINT:
                print(_formatted(*args))
            case builtin.ASSERT_OP:
                if not args[0]:
                    raise AssertionError(_formatted(*args[1:]) or "Assertion Failed")
            case builtin.ASSERT_SHAPE:
                if not args[0]:
                    raise ExecutionError(args[1].format(*args[2:]))
            case _:
                raise UnsupportedError(f"{call.op.name} has no rule that says what it computes")
        return ()


def _formatted(template: str, *values: Any) -> str:
    return template.format(*values) if template else " ".join(map(str, values))
