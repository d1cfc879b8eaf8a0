"""The context that decides which passes run, with what options, and who watches."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextvars import ContextVar
from types import MappingProxyType
from typing import Any, NamedTuple

from tensormill.base.errors import InvalidTypeError, InvalidValueError, did_you_mean
from tensormill.base.surface import internal

ADDED_PASSES = "tir.add_lower_pass"

# The keys of `PassContext.config`, and the type of each.
CONFIG_OPTIONS: dict[str, Any] = {
    ADDED_PASSES: list | tuple,
    "tir.instrument_bound_checkers": bool,
    "tir.disable_assert": bool,
    "tir.disable_storage_rewrite": bool,
    "tir.disable_vectorize": bool,
    "tir.UnrollLoop": Mapping,
    # These are hints, about work that we do not do or that cannot change a result.
    "relax.FuseOps.max_depth": int,
    "relax.backend.use_cuda_graph": bool,
    "relay.FuseOps.link_params": bool,
    "relay.FuseOps.max_depth": int,
    "relay.backend.disable_compile_engine_cache": bool,
    "relay.backend.tir_converter": str,
    "relay.backend.use_auto_scheduler": bool,  # the database in force always serves
    "relay.backend.use_meta_schedule": bool,
    "relay.backend.use_meta_schedule_dispatch": int,
    "tir.disable_cse_tir": bool,
    "tir.merge_static_smem": bool,
    "tir.ptx_ldg32": bool,
    "tir.use_async_copy": bool,
    "tir.LoopPartition": Mapping,
    "tir.Simplify": Mapping,
}


class PassInfo(NamedTuple):
    opt_level: int
    name: str
    required: tuple[str, ...] = ()


@internal("enables notify options runs_user_code")
class PassContext:
    """The options of the passes that run inside its `with` block.

    An instrument is any object with some of the methods of `instrument.PassInstrument`.
    """

    def __init__(
        self,
        opt_level: int = 2,
        required_pass: Iterable[str] | None = None,
        disabled_pass: Iterable[str] | None = None,
        instruments: Iterable[Any] | None = None,
        config: Mapping[str, Any] | None = None,
    ) -> None:
        if isinstance(required_pass, str) or isinstance(disabled_pass, str):
            raise InvalidTypeError("required_pass and disabled_pass are lists of names")
        self.opt_level = opt_level
        self.required_pass = tuple(required_pass or ())
        self.disabled_pass = tuple(disabled_pass or ())
        self.instruments = tuple(instruments or ())
        self.config = MappingProxyType({k: _checked(k, v) for k, v in (config or {}).items()})

    @staticmethod
    def current() -> PassContext:
        return _entered.get()[-1]

    @staticmethod
    def list_configs() -> dict[str, dict[str, str]]:
        return {
            key: {"type": getattr(kind, "__name__", "list")} for key, kind in CONFIG_OPTIONS.items()
        }

    def enables(self, info: PassInfo) -> bool:
        if info.name in self.disabled_pass:
            return False
        return info.name in self.required_pass or info.opt_level <= self.opt_level

    def without(self, passes: Iterable[str], instead: Iterable[str] = ()) -> PassContext:
        """A context like this one, in which `passes` do not run, and `instead` are required."""
        required, disabled = (*self.required_pass, *instead), (*self.disabled_pass, *passes)
        return PassContext(self.opt_level, required, disabled, self.instruments, self.config)

    @property
    def options(self) -> tuple[Any, ...]:
        """Unless it `runs_user_code`, all that can change a result, as arguments for a copy."""
        names = sorted(self.required_pass), sorted(self.disabled_pass)
        return self.opt_level, *names, None, dict(sorted(self.config.items()))

    @property
    def runs_user_code(self) -> bool:
        """Then the passes must really run, and in this process."""
        return bool(self.instruments or self.config.get(ADDED_PASSES))

    def notify(self, event: str, *args: object) -> list[Any]:
        """Call a method of each instrument that has it."""
        return [getattr(each, event)(*args) for each in self.instruments if hasattr(each, event)]

    def override_instruments(self, instruments: Iterable[Any] | None) -> None:
        self.notify("exit_pass_ctx")
        self.instruments = tuple(instruments or ())
        self.notify("enter_pass_ctx")

    def __enter__(self) -> PassContext:
        self.notify("enter_pass_ctx")
        _entered.set((*_entered.get(), self))
        return self

    def __exit__(self, *exception: object) -> None:
        _entered.set(_entered.get()[:-1])
        self.notify("exit_pass_ctx")


def _checked(key: str, value: Any) -> Any:
    if key not in CONFIG_OPTIONS:
        hint = (
            did_you_mean(str(key), CONFIG_OPTIONS) or f"the options are {', '.join(CONFIG_OPTIONS)}"
        )
        raise InvalidValueError(f"there is no option {key!r}", hint=hint)
    if CONFIG_OPTIONS[key] is bool and isinstance(value, int):
        return bool(value)
    if not isinstance(value, CONFIG_OPTIONS[key]):
        wanted = PassContext.list_configs()[key]["type"]
        raise InvalidTypeError(f"the option {key!r} must be a {wanted}, not {value!r}")
    return value


_DEFAULT = PassContext()
_entered: ContextVar[tuple[PassContext, ...]] = ContextVar("pass contexts", default=(_DEFAULT,))
