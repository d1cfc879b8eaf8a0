"""Parameters and targets for pytest. They are plain fixtures and marks, and need no plugin."""

from __future__ import annotations

import functools
import importlib.util
import inspect
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from tensormill import runtime
from tensormill.base.errors import InvalidValueError, TVMError
from tensormill.contrib.nvcc import parse_compute_version
from tensormill.target import Target

Test = Callable[..., Any]
_GPUS = ("cuda", "rocm", "opencl", "vulkan", "metal")


def _pytest() -> Any:
    try:
        import pytest
    except ImportError:
        raise TVMError("this helper needs pytest", hint="install tensormill[test]") from None
    return pytest


def main() -> NoReturn:
    """Run the tests of the calling file, with the arguments of the command line."""
    sys.exit(_pytest().main([inspect.stack()[1].filename, *sys.argv[1:]]))


def parameter(*values: Any, ids: Sequence[str] | None = None, by_dict: Any = None) -> Any:
    """`size = parameter(1, 8)` runs each test that takes `size` once for each value."""
    if by_dict:
        if values or ids:
            raise InvalidValueError("give either values, or by_dict")
        ids, values = list(by_dict), tuple(by_dict.values())
    return _pytest().fixture(params=values, ids=ids)(lambda request: request.param)


def parameters(*value_sets: Sequence[Any], ids: Sequence[str] | None = None) -> list[Any]:
    """`m, n = parameters((1, 2), (3, 4))` varies several together, instead of in all pairs."""
    namespace = inspect.stack()[1].frame.f_globals
    shared = f"_parameter_set_{len(namespace)}"
    namespace[shared] = parameter(*value_sets, ids=ids)

    def column(position: int) -> Any:
        def pick(**given: Any) -> Any:
            return given[shared][position]

        wanted = inspect.Parameter(shared, inspect.Parameter.KEYWORD_ONLY)
        pick.__signature__ = inspect.Signature([wanted])  # type: ignore[attr-defined]
        return _pytest().fixture(pick)

    return [column(position) for position in range(len(value_sets[0]))]


def fixture(func: Test | None = None, *, cache_return_value: bool = False) -> Any:
    """A pytest fixture. It is computed again for each test, whatever `cache_return_value` hints."""
    return _pytest().fixture if func is None else _pytest().fixture(func)


def device_enabled(target: Any) -> bool:
    """Whether code for `target` can be built and run here, and TVM_TEST_TARGETS allows it."""
    try:
        kind = Target(target).kind.name
    except TVMError:
        return False
    allowed = [each.split()[0] for each in _listed_targets()]
    return bool(runtime.device(kind).exist) and (not allowed or kind in allowed)


def _listed_targets() -> list[str]:
    return [each for each in os.environ.get("TVM_TEST_TARGETS", "").split(";") if each.strip()]


def enabled_targets() -> list[tuple[str, Any]]:
    usable = filter(device_enabled, _listed_targets() or ["llvm", *_GPUS])
    return [(target, runtime.device(Target(target).kind.name)) for target in usable]


def parametrize_targets(*args: Any) -> Any:
    """Run a test that takes `target`, and perhaps `dev`, on these targets or the enabled ones."""
    if len(args) == 1 and callable(args[0]):
        return parametrize_targets()(args[0])

    def decorate(test: Test) -> Test:
        pytest, names = (
            _pytest(),
            ["target", "dev"][: 1 + ("dev" in inspect.signature(test).parameters)],
        )
        cases = []
        for target in args or [target for target, _ in enabled_targets()]:
            usable = device_enabled(target)
            device = runtime.device(Target(target).kind.name) if usable else None
            skip = pytest.mark.skipif(not usable, reason=f"{target} cannot run here")
            cases.append(pytest.param(*(target, device)[: len(names)], id=str(target), marks=skip))
        return pytest.mark.parametrize(names, cases)(test)

    return decorate


def _on_targets(action: str, reason: str) -> Callable[..., Callable[[Test], Test]]:
    def for_kinds(*kinds: str) -> Callable[[Test], Test]:
        def decorate(test: Test) -> Test:
            @functools.wraps(test)
            def guarded(*args: Any, **given: Any) -> Any:
                if str(given.get("target")).split()[0] in kinds:
                    getattr(_pytest(), action)(f"{given['target']} {reason}")
                return test(*args, **given)

            return guarded

        return decorate

    return for_kinds


exclude_targets = _on_targets("skip", "is excluded")
known_failing_targets = _on_targets("xfail", "is known to fail")


def _requires(*kinds: str) -> Callable[[Test], Test]:
    def decorate(test: Test) -> Test:
        is_missing = not any(map(device_enabled, kinds))
        return _pytest().mark.skipif(is_missing, reason=f"needs {' or '.join(kinds)}")(test)

    return decorate


requires_llvm = _requires("llvm")
requires_cuda = _requires("cuda")
requires_rocm = _requires("rocm")
requires_opencl = _requires("opencl")
requires_vulkan = _requires("vulkan")
requires_metal = _requires("metal")
requires_gpu = _requires(*_GPUS)
requires_cudagraph = requires_cuda


def requires_cuda_compute_version(major_version: int, minor_version: int = 0) -> Any:
    least, device = (major_version, minor_version), runtime.cuda()
    is_met = device_enabled("cuda") and parse_compute_version(device.compute_version) >= least
    reason = f"needs cuda of compute version {major_version}.{minor_version}"
    return _pytest().mark.skipif(not is_met, reason=reason)


def requires_tensorcore(test: Test) -> Test:
    return requires_cuda_compute_version(7)(test)


def requires_multi_gpu(test: Test) -> Test:
    is_met = any(device_enabled(kind) and runtime.device(kind, 1).exist for kind in _GPUS)
    return _pytest().mark.skipif(not is_met, reason="needs two GPUs of one kind")(test)


def requires_package(*packages: str) -> Any:
    missing = [name for name in packages if importlib.util.find_spec(name) is None]
    return _pytest().mark.skipif(bool(missing), reason=f"needs {', '.join(missing)}")


def uses_gpu(test: Test) -> Test:
    """Marks a test that uses a GPU if there is one, and so runs anywhere."""
    return test


def slow(test: Test) -> Test:
    is_unwanted = os.environ.get("SKIP_SLOW_TESTS", "").lower() in ("1", "true", "yes")
    return _pytest().mark.skipif(is_unwanted, reason="SKIP_SLOW_TESTS is set")(test)
