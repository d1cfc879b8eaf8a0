"""TVM's questions about the code generator."""

from __future__ import annotations

from collections.abc import Sequence

from tensormill.base.aliases import alias_names, lazy_names
from tensormill.base.host import llvm
from tensormill.target import cpus
from tensormill.target.target import Target, TargetLike

__all__ = ["llvm_version_major", "target_has_features", *alias_names(__name__)]


def llvm_version_major(allow_none: bool = False) -> int:
    return llvm().llvm_version_info[0]


def target_has_features(
    cpu_features: str | Sequence[str], target: TargetLike | None = None
) -> bool:
    """Whether code for `target`, or else for the current one, may use all of these."""
    chosen = Target(target or Target.current() or "llvm")
    wanted = [cpu_features] if isinstance(cpu_features, str) else cpu_features
    return {*chosen.features, *cpus.FAMILIES[chosen.architecture].always}.issuperset(wanted)


__getattr__ = lazy_names(__name__)
