"""Calls of kernels. Each goes through a caller of the kernel's own, where a run can be watched."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensormill import tir
from tensormill.base.dtype import HANDLE, INT64, DataType
from tensormill.base.errors import InvalidTypeError, InvalidValueError
from tensormill.ir import Span, substitute, walk
from tensormill.lowering import words as w
from tensormill.lowering.placement import Placement
from tensormill.lowering.structures import quoted, read_argument
from tensormill.lowering.tensor_arguments import dense_strides
from tensormill.relax.host import routines
from tensormill.relax.host.checks import Matcher
from tensormill.relax.host.frame import Frame
from tensormill.relax.host.values import NO_VALUE, Held, Scalar, Sizes, Value, box_of, data_of
from tensormill.relax.struct_info import PrimStructInfo, TensorStructInfo
from tensormill.runtime.graph_abi import Run
from tensormill.tir import PrimExpr, PrimFunc, Stmt, Var, builtin, op
from tensormill.tir.stmt import sequence
from tensormill.tir.work import estimate_work, least

KERNEL, CALLER = "kernel.", "call."  # the prefixes of their names in the host's module
_MOST_WORK = 2.0**62


class CalledKernel:
    """A PrimFunc of the module, as the host calls it."""

    def __init__(self, name: str, func: PrimFunc) -> None:
        self.name, self.func = name, func
        self._shape_vars = func.shape_vars
        returned = (
            call.args[0].dtype for call in walk(func.body, tir.Call) if call.op is builtin.RET
        )
        self._result = next(returned, None)
        if self._result and func.ret_type not in (None, "void"):
            self._result = DataType(str(func.ret_type))

    def call(self, frame: Frame, site: int, args: Sequence[Value], span: Span | None) -> Value:
        """Check what is not proved of `args`, and call. The result is what `T.ret` gives."""
        func = self.func
        if len(args) != len(func.params):
            raise InvalidTypeError(
                f"the kernel {self.name!r} takes {len(func.params)} arguments, not {len(args)}"
            )
        values = self._bind(frame, args, span)
        passed = [values[var] for var in func.params]
        if self._result:
            slot = frame.new_register()
            frame.new_register()  # an `Argument` is two words
            passed.append(w.pointer(frame.place_of(slot)))
            frame.emit(frame.write(slot, 0))
        passed += [values[var] for var in self._shape_vars]
        frame.emit(self.statement(frame, site, str(span or ""), passed))
        if not self._result:
            return NO_VALUE
        label = f"the result of {quoted(self.name)}"
        number, checks = read_argument(w.pointer(frame.place_of(slot)), 0, self._result, label)
        frame.emit(*checks)
        return Scalar(frame.pinned(number))

    def statement(self, frame: Frame, site: int, place: str, args: Sequence[PrimExpr]) -> Stmt:
        callee = CALLER + self.name
        return w.effect(builtin.CALL_KERNEL, callee, place, frame.run, op.int64(site), *args)

    def _bind(self, frame: Frame, args: Sequence[Value], span: Span | None) -> dict[Var, PrimExpr]:
        """The value of each parameter and open dimension."""
        func, matcher = self.func, Matcher(frame, span)
        values: dict[Var, PrimExpr] = {}
        sizes: list[tuple[PrimExpr, PrimExpr, str]] = []
        for param, arg in zip(func.params, args):
            buffer = func.buffer_map.get(param)
            label = f"{quoted((buffer or param).name)} of {quoted(self.name)}"
            if buffer is not None:
                tensor = self._tensor(matcher, arg, buffer, label)
                values[param] = data_of(frame, tensor)
                sizes += _layout(buffer, tensor.info.shape.values, label)
            elif param.dtype is HANDLE:  # it gets a DLTensor
                values[param] = w.pointer(box_of(frame, arg))
            else:
                values[param] = _scalar(matcher, arg, param.dtype, label)
        for wanted, given, _ in sizes:
            if isinstance(wanted, Var) and wanted.dtype is given.dtype:
                values.setdefault(wanted, given)
        # The kernel's variables may be its caller's too, with other values.
        values |= {v: Var(v.name, v.dtype) for v in self._shape_vars if v not in values}
        for wanted, given, place in sizes:
            if isinstance(wanted, tir.IntImm) and op.is_const(given, wanted.value):
                continue
            wanted = values[wanted] if isinstance(wanted, Var) else substitute(wanted, values)
            if wanted is not given:
                matcher.expect(wanted, given, place)
        matcher.finish()
        return values

    def _tensor(self, matcher: Matcher, arg: Value, buffer: tir.Buffer, label: str) -> Held:
        info = arg.info if isinstance(arg, Held) else None
        if not (isinstance(info, TensorStructInfo) and info.is_known):
            wanted = TensorStructInfo(None, buffer.dtype, ndim=len(buffer.shape))
            arg = matcher.match(arg, wanted, label)
        elif info.dtype is not buffer.dtype or info.ndim != len(buffer.shape):
            raise InvalidValueError(
                f"{buffer.name!r} of {self.name!r} is {buffer.dtype} of rank {len(buffer.shape)}, "
                f"but gets {info}"
            )
        assert isinstance(arg, Held)
        return arg

    def description(self) -> list[dict[str, Any]]:
        """What an instrument needs, to make the arguments of the words that `caller` gives it."""

        def described(param: Var) -> dict[str, Any]:
            if (buffer := self.func.buffer_map.get(param)) is None:
                return {"dtype": str(param.dtype)}
            return {"dtype": str(buffer.dtype), "shape": list(map(op.const_int, buffer.shape))}

        return list(map(described, self.func.params))

    def caller(self, placement: Placement) -> PrimFunc:
        """It takes the run, the number of the site, and then what the kernel does."""
        func, run, site = self.func, Var("run", INT64), Var("site", INT64)
        result = [Var("result", HANDLE)] if self._result else []
        params = (*func.params, *result, *self._shape_vars)
        shown: list[PrimExpr] = []
        for param in func.params:
            shape = func.buffer_map[param].shape if param in func.buffer_map else ()
            shown += [param, *(extent for extent in shape if op.const_int(extent) is None)]
        words = op.decl_buffer([max(len(shown), 1)], INT64, "arguments")
        call = w.effect(builtin.CALL_KERNEL, KERNEL + self.name, "", *params)
        work = estimate_work(func)
        amounts = (least(x, _MOST_WORK) for x in (work.operations, work.bytes))
        counts = [op.int64(int(x)) if isinstance(x, float) else op.cast(x, INT64) for x in amounts]
        watched = sequence([
            *(w.assign(words, at, each) for at, each in enumerate(shown)),
            routines.before_kernel(run, site, words.data),
            w.when(w.get(run, Run.skips) == 0, call),
            routines.after_kernel(run, site, words.data, *counts),
        ])  # fmt: skip
        body = w.when(w.get(run, Run.is_watched) == 0, call, otherwise=w.on_stack(words, watched))
        return PrimFunc((run, site, *params), sequence([placement.enter_site(site), body]))


def _scalar(matcher: Matcher, arg: Value, dtype: DataType, label: str) -> PrimExpr:
    if isinstance(arg, Sizes) and len(arg.extents) == 1:
        arg = Scalar(arg.extents[0])
    if not isinstance(arg, Scalar) or (arg.value.dtype.is_float and not dtype.is_float):
        arg = matcher.match(arg, PrimStructInfo(dtype), label)
    assert isinstance(arg, Scalar)
    if arg.value.dtype is not dtype and not dtype.is_float:
        matcher.require_fit(arg.value, dtype, label, False)
    return op.cast(arg.value, dtype)


def _layout(
    buffer: tir.Buffer, shape: Sequence[PrimExpr], label: str
) -> list[tuple[PrimExpr, PrimExpr, str]]:
    """For each integer of the layout: what the buffer says, what a dense tensor has, its name."""
    pairs = zip(buffer.shape, shape)
    sizes = [(*pair, f"dimension {axis} of {label}") for axis, pair in enumerate(pairs)]
    if buffer.strides:
        pairs = zip(buffer.strides, dense_strides(shape))
        sizes += [(*pair, f"stride {axis} of {label}") for axis, pair in enumerate(pairs)]
    if buffer.elem_offset is not None:
        sizes.append((buffer.elem_offset, op.int64(0), f"the element offset of {label}"))
    return sizes
