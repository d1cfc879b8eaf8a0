"""Tensor intrinsics: a small computation, and a better way to carry it out."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from tensormill.base.errors import InvalidTypeError, InvalidValueError, did_you_mean
from tensormill.tir import PrimFunc
from tensormill.tir.arith import Analyzer

_REGISTERED: dict[str, TensorIntrin] = {}
# Those of the process that this one works for. A module that registers them can still be imported.
_INHERITED: dict[str, TensorIntrin] = {}


@dataclass(frozen=True, eq=False)
class TensorIntrin:
    """`desc` says in plain loops what `impl` computes. That the two agree is taken on trust.

    Both take the same buffers, in the same order, and nothing else.
    """

    desc: PrimFunc
    impl: PrimFunc

    def __post_init__(self) -> None:
        for role, func in (("description", self.desc), ("implementation", self.impl)):
            if not isinstance(func, PrimFunc):
                raise InvalidTypeError(f"the {role} must be a PrimFunc, not {type(func).__name__}")
            if len(func.buffers) != len(func.params):
                raise InvalidValueError(
                    f"each parameter of the {role} must be a buffer", at=func.span
                )
        described, implemented = self.desc.buffers, self.impl.buffers
        if len(described) != len(implemented):
            raise InvalidValueError(
                f"the description takes {len(described)} buffers, "
                f"but the implementation takes {len(implemented)}"
            )
        equal = Analyzer().can_prove_equal
        for a, b in zip(described, implemented):
            is_alike = len(a.shape) == len(b.shape) and all(map(equal, a.shape, b.shape))
            if not is_alike or a.dtype != b.dtype:
                raise InvalidValueError(
                    f"{a.name!r} is {a.dtype}{list(a.shape)} in the description, "
                    f"but {b.dtype}{list(b.shape)} in the implementation",
                    hint="both must give it one dtype and one constant shape",
                )

    @staticmethod
    def register(name: str, desc: PrimFunc, impl: PrimFunc, override: bool = False) -> None:
        """Make an intrinsic known to `Schedule.tensorize` as `name`."""
        if name in _REGISTERED and not override:
            raise InvalidValueError(
                f"the tensor intrinsic {name!r} is registered already", hint="pass override=True"
            )
        _REGISTERED[name] = TensorIntrin(desc, impl)

    @staticmethod
    def get(name: str, allow_missing: bool = False) -> TensorIntrin | None:
        known = known_intrinsics()
        if name not in known and not allow_missing:
            raise InvalidValueError(
                f"no tensor intrinsic is registered as {name!r}",
                hint=did_you_mean(str(name), known),
            )
        return known.get(name)


def known_intrinsics() -> dict[str, TensorIntrin]:
    return _REGISTERED | _INHERITED


def inherit_intrinsics(intrinsics: Mapping[str, TensorIntrin]) -> None:
    _INHERITED.clear()
    _INHERITED.update(intrinsics)
