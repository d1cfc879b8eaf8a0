"""Between Relay's types and Relax's StructInfo."""

from __future__ import annotations

from typing import Any

from tensormill import relax, tir
from tensormill.base.dtype import INT64
from tensormill.classic.relay import ty
from tensormill.ir import substitute, walk


class Dimensions:
    """Each `Any` becomes a new variable, and what depends on such a one becomes `Any` again."""

    def __init__(self) -> None:
        self._named: dict[tir.Var, tir.Var] = {}  # by the int64 variable that stands for it
        self._twins: dict[tir.Var, tir.Var] = {}
        self._types: dict[int, tuple[Any, ty.Type]] = {}

    def struct_info(self, given: Any, defines: bool = True) -> Any:
        """Unless it `defines` new variables, a shape with an `Any` keeps only its rank."""
        match given:
            case ty.TensorType(shape, dtype):
                if not defines and any(isinstance(extent, ty.Any) for extent in shape):
                    return relax.TensorStructInfo(None, dtype, ndim=len(shape))
                return relax.TensorStructInfo([self._extent(extent) for extent in shape], dtype)
            case ty.TupleType(fields):
                return relax.TupleStructInfo(tuple(self.struct_info(x, defines) for x in fields))
            case ty.FuncType(params, result):
                infos = tuple(self.struct_info(param, False) for param in params)
                return relax.FuncStructInfo(infos, self.struct_info(result, False))
        return given.struct_info

    def _extent(self, extent: tir.PrimExpr) -> Any:
        if isinstance(extent, ty.Any):
            return tir.SizeVar("any", INT64) if extent.stands_for is None else extent.stands_for
        for var in walk(extent, tir.Var):
            if var not in self._twins:
                self._twins[var] = twin = (
                    var if var.dtype is INT64 else tir.SizeVar(var.name, INT64)
                )
                self._named[twin] = var
        if isinstance(extent, tir.Var):
            return self._twins[extent]
        return substitute(extent, {var: x.astype(var.dtype) for var, x in self._twins.items()})

    def type_of(self, info: Any) -> Any:
        if id(info) not in self._types:  # layers share their StructInfo
            self._types[id(info)] = info, self._type_of(info)
        return self._types[id(info)][1]

    def type_of_parameter(self, info: Any) -> ty.Type:
        """Its open extents keep their variables, which opaque calls and other parameters use."""
        found = self.type_of(info)
        if isinstance(found, ty.TupleType):
            return ty.TupleType(tuple(map(self.type_of_parameter, info.fields)))
        if not isinstance(found, ty.TensorType) or info.shape is None:
            return found
        return found.replace(shape=[x if type(x) is tir.IntImm else ty.Any(x) for x in info.shape])

    def _type_of(self, info: Any) -> ty.Type:
        match info:
            case relax.TensorStructInfo() if info.ndim >= 0 and info.dtype:
                extents = [None] * info.ndim if info.shape is None else info.shape.values
                return ty.TensorType(tuple(map(self._shown, extents)), info.dtype)
            case relax.TupleStructInfo(fields):
                return ty.TupleType(tuple(map(self.type_of, fields)))
            case relax.FuncStructInfo(params, result) if params is not None:
                return ty.FuncType(tuple(map(self.type_of, params)), self.type_of(result))
        return ty.OpaqueType(info)

    def _shown(self, extent: Any) -> tir.PrimExpr:
        if extent is None or any(var not in self._named for var in walk(extent, tir.Var)):
            return ty.Any()
        if isinstance(extent, tir.Var):
            return self._named[extent]
        originals = {var: self._named[var].astype(INT64) for var in walk(extent, tir.Var)}
        return substitute(extent, originals)
