"""The packed functions that an exported `nn.Module` calls: its caches, and its debugging."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tensormill.base.errors import ExecutionError
from tensormill.base.registry import get_global_func, register_global_func
from tensormill.runtime.allocation import empty_on
from tensormill.runtime.gpu.arrays import Array, read_only
from tensormill.runtime.ndarray import Tensor, memory_of

KV_CACHE = "vm.builtin.attention_kv_cache_"
INVOKE_DEBUG_FUNC = "vm.builtin.invoke_debug_func"
DEBUG_PRINT = "vm.builtin.debug_print"


class AttentionKVCache:
    """Rows of one shape, in memory that doubles when it is full."""

    def __init__(
        self, init_data: Tensor, reserve_shape: Sequence[int], init_fill_count: int, name: str = ""
    ) -> None:
        """It starts with that many rows of `init_data`; with all, if the count is negative."""
        first = memory_of(init_data)
        self._accelerator = Tensor(first).device.accelerator()
        self._label = f"the cache {name!r}" if name else "the cache"
        if not len(reserve_shape) or min(reserve_shape) < 0:
            raise ExecutionError(f"{self._label} cannot have the shape {tuple(reserve_shape)}")
        self._rows = empty_on(self._accelerator, tuple(reserve_shape), first.dtype)
        self.length = 0
        self.append(init_data)
        if init_fill_count >= 0:
            self.popn(self.length - init_fill_count)

    def append(self, value: Tensor) -> AttentionKVCache:
        rows = self._fitting(value)
        end = self.length + len(rows)
        if end > len(self._rows):
            shape = (max(end, 2 * len(self._rows)), *rows.shape[1:])
            larger = empty_on(self._accelerator, shape, rows.dtype)
            larger[: self.length] = self._rows[: self.length]
            self._rows = larger
        self._rows[self.length : end] = rows
        self.length = end
        return self

    def update(self, value: Tensor) -> AttentionKVCache:
        """Overwrite every row."""
        rows = self._fitting(value)
        self._filled(rows.shape)[...] = rows
        return self

    def view(self, shape: Sequence[int] | None = None) -> Tensor:
        """The rows, read-only and not copied. `shape` is what the caller takes theirs to be."""
        rows = self._rows[: self.length] if shape is None else self._filled(shape)
        return Tensor(read_only(rows))

    def popn(self, count: int) -> None:
        if not 0 <= count <= self.length:
            raise ExecutionError(f"{self._label} has {self.length} rows, and cannot drop {count}")
        self.length -= count

    def _filled(self, shape: Sequence[int]) -> Array:
        rows = self._rows[: self.length]
        if tuple(shape) != rows.shape:
            raise ExecutionError(f"{self._label} has the shape {rows.shape}, not {tuple(shape)}")
        return rows

    def _fitting(self, value: Tensor) -> Array:
        rows, own = memory_of(value), self._rows
        if rows.ndim != own.ndim or (rows.dtype, rows.shape[1:]) != (own.dtype, own.shape[1:]):
            raise ExecutionError(
                f"{self._label} holds rows of {own.dtype} {own.shape[1:]}, "
                f"and cannot take a tensor of {rows.dtype} {rows.shape}"
            )
        return rows


def _as_cache(value: Any) -> AttentionKVCache:
    if not isinstance(value, AttentionKVCache):
        raise ExecutionError(
            f"expected a cache, not a {type(value).__name__}",
            hint="a method takes its inputs, then the state from _initialize_effect, then weights",
        )
    return value


def _on_cache(method: Callable[..., Any]) -> Callable[..., Any]:
    return lambda cache, *args: method(_as_cache(cache), *args)


def _pop_from_each(caches: Iterable[Any], count: int) -> None:
    for cache in caches:
        _as_cache(cache).popn(count)


def _clear_each(caches: Iterable[Any]) -> None:
    for cache in caches:
        _as_cache(cache).length = 0


def _invoke_debug_func(token: object, name: str, place: str, *args: Any) -> object:
    get_global_func(name)(place, *args)
    return token


def _debug_print(place: str, tensor: Tensor) -> None:
    print(f"{place}: shape = {tensor.shape}, dtype = {tensor.dtype}, data =\n{tensor}")


for _name in ("append", "update", "view", "popn"):
    register_global_func(KV_CACHE + _name, _on_cache(getattr(AttentionKVCache, _name)))
register_global_func(KV_CACHE + "create", AttentionKVCache)
register_global_func(KV_CACHE + "array_popn", _pop_from_each)
register_global_func(KV_CACHE + "array_clear", _clear_each)
register_global_func(INVOKE_DEBUG_FUNC, _invoke_debug_func)
register_global_func(DEBUG_PRINT, _debug_print)
