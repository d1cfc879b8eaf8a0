"""Relay's text form."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from tensormill.classic.relay import expr as e
from tensormill.classic.relay.analysis import free_vars
from tensormill.classic.relay.attrs import Opaque
from tensormill.classic.relay.scopes import Placement, Scope
from tensormill.ir import GlobalVar, IRModule, Op, save_json
from tensormill.ir.printer import Printer, unused_name

_SUFFIXES = {"int32": "", "float32": "f", "int64": "i64", "float64": "f64", "float16": "f16"}


def pretty_print(root: Any) -> str:
    return _Printer(None).text(root)


def astext(root: Any, show_meta_data: bool = True, annotate: Any = None) -> str:
    """With `show_meta_data`, the values of the large constants follow, as JSON."""
    printer = _Printer(annotate)
    text = f'#[version = "0.0.5"]\n{printer.text(root)}'
    if printer.constants and show_meta_data:
        return f"{text}\n\n#[metadata]\n{save_json(e.Tuple(tuple(printer.constants)))}"
    note = "\n\n/* The constants are left out: show_meta_data=True includes them. */"
    return text + note * bool(printer.constants)


def _identifier(hint: str) -> str:
    """A number would be taken for that of a value."""
    name = re.sub(r"[^\w./:]", "_", hint)
    return name if name[:1].isalpha() or name[:1] == "_" else f"v{name}"


def _attribute(value: Any) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(_attribute, value))}]"
    if isinstance(value, float):
        return f"{repr(value).removesuffix('.0')}f"
    return Printer().text(value) if isinstance(value, str) else str(value)


def _attributes(call: e.Call) -> list[str]:
    """Those that differ from their defaults."""
    if isinstance(call.attrs, Opaque):
        operator = getattr(call.attrs.value, "attrs", None)
        fields = getattr(operator, "node_fields", ())
        return [f"{x.name}={_attribute(getattr(operator, x.name))}" for x in fields]
    defaults, entries = getattr(call.op, "defaults", {}), call.attrs.entries if call.attrs else {}
    shown = (key for key in entries if key not in defaults or entries[key] != defaults[key])
    return [f"{key}={_attribute(entries[key])}" for key in shown]


class _Printer:
    def __init__(self, annotate: Callable[[e.Expr], str] | None) -> None:
        self.constants: dict[e.Constant, int] = {}
        self._annotate = annotate
        self._names: dict[Any, str] = {}
        self._taken: set[str] = set()
        self._count = 0

    def text(self, root: Any) -> str:
        if isinstance(root, IRModule):
            return "\n\n".join(self._global(name, root[name]) for name in sorted(root)) + "\n"
        free = [f"free_var {self._declared(var)};" for var in free_vars(root)]
        return "\n".join([*free, *self._scope(Placement(root), None, root)])

    def _global(self, name: str, func: Any) -> str:
        if not isinstance(func, e.Function):
            return func.script(name=name)
        self._names, self._taken, self._count = {}, set(), 0
        return "\n".join(self._function(Placement(func), func, f"def @{name}"))

    def _name(self, expr: Any) -> str:
        if isinstance(expr, Op | GlobalVar):
            return expr.name if isinstance(expr, Op) else f"@{expr.name_hint}"
        if isinstance(expr, e.Constant):
            return self._constant(expr)
        if expr not in self._names:
            self._taken.add(name := unused_name(_identifier(expr.name_hint), self._taken))
            self._names[expr] = f"%{name}"
        return self._names[expr]

    def _constant(self, constant: e.Constant) -> str:
        array = constant.array
        if array.ndim == 0 and array.dtype == bool:
            return str(array.item())
        if array.ndim == 0 and array.dtype.name in _SUFFIXES:
            return str(array[()]).removesuffix(".0") + _SUFFIXES[array.dtype.name]
        number = self.constants.setdefault(constant, len(self.constants))
        return f"meta[relay.Constant][{number}]{self._note(constant)}"

    def _declared(self, var: e.Var) -> str:
        return self._name(var) + (f": {var.type_annotation}" if var.type_annotation else "")

    def _note(self, expr: e.Expr) -> str:
        if self._annotate:
            return f" {note}" if (note := self._annotate(expr)) else ""
        return f" /* ty={expr._checked_type_} */" if expr._checked_type_ else ""

    def _scope(self, placement: Placement, scope: Scope, result: Any) -> list[str]:
        """A value goes without a number if it is the result, or only that of a `Let`."""
        lines: list[str] = []
        members = [x for x in placement.members(scope) if not isinstance(x, e.Constant | GlobalVar)]
        members = [x for x in members if not isinstance(x, e.Var) or x in placement.lets]
        while isinstance(result, e.Let) and members and members[-1] is result:
            result = members.pop().body
        for earlier, expr, later in zip([None, *members], members, [*members[1:], None]):
            if isinstance(expr, e.Let):
                self._names[expr] = self._name(expr.body)
            elif isinstance(expr, e.Var):
                value = placement.lets[expr].value
                if value is not earlier or isinstance(value, e.Var | e.Let):
                    lines.append(f"let {self._declared(expr)} = {self._name(value)};")
            elif expr is result and later is None:
                return [*lines, *self._value(placement, expr)]
            else:
                text = self._value(placement, expr)
                text[0] = f"{self._defined(expr, placement.lets.get(later))} = {text[0]}"
                lines += [*text[:-1], f"{text[-1]};"]
        return [*lines, self._name(result)]

    def _defined(self, expr: e.Expr, next_let: e.Let | None) -> str:
        if next_let is not None and next_let.value is expr:
            self._names[expr] = self._name(next_let.var)
            return f"let {self._declared(next_let.var)}"
        self._names[expr], self._count = f"%{self._count}", self._count + 1
        return self._names[expr]

    def _value(self, placement: Placement, expr: Any) -> list[str]:
        match expr:
            case e.Function():
                return self._function(placement, expr, "fn ")
            case e.If(cond, first, second):
                head = f"if ({self._name(cond)}) {{"
                true, false = (
                    self._nested(placement, (expr, at), x) for at, x in ((1, first), (2, second))
                )
                return [head, *true, "} else {", *false, "}"]
            case e.Call(callee, args):
                given = ", ".join([*map(self._name, args), *_attributes(expr)])
                text = f"{self._name(callee)}({given})"
            case e.Tuple(fields):
                text = f"({', '.join(map(self._name, fields))}{',' * (len(fields) == 1)})"
            case _:
                text = f"{self._name(expr.tuple_value)}.{expr.index}"
        return [text + self._note(expr)]

    def _function(self, placement: Placement, func: e.Function, title: str) -> list[str]:
        attrs = (f"{key}={_attribute(value)}" for key, value in func.attrs.items())
        params = ", ".join([*map(self._declared, func.params), *attrs])
        result = f" -> {func.ret_type}" if func.ret_type else ""
        return [
            f"{title}({params}){result} {{",
            *self._nested(placement, (func, 0), func.body),
            "}",
        ]

    def _nested(self, placement: Placement, scope: Scope, result: Any) -> list[str]:
        return [f"  {line}" for line in self._scope(placement, scope, result)]
