"""Calling the host functions of a module's graphs, and answering their calls of Python."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from time import perf_counter_ns, time_ns
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from tensormill.base.dtype import DataType
from tensormill.base.errors import (
    InvalidTypeError,
    InvalidValueError,
    TVMError,
    did_you_mean,
    located,
)
from tensormill.base.memo import cached_property
from tensormill.base.memory import out_of_memory
from tensormill.base.registry import PackedFunc, get_global_func, register_global_func
from tensormill.runtime import allocation, graph_abi
from tensormill.runtime.boxes import Boxes, Closure, as_dense_tensor
from tensormill.runtime.calls import guarding_callbacks
from tensormill.runtime.container import ShapeTuple
from tensormill.runtime.devices import Device
from tensormill.runtime.feeds import from_python, is_python_data
from tensormill.runtime.gpu.arrays import Array, is_writable
from tensormill.runtime.graph_abi import Box, Holds, Lookup, Passing, Run
from tensormill.runtime.manifest import leaves_of
from tensormill.runtime.ndarray import Tensor, memory_of
from tensormill.runtime.watching import Clock, Instrument, WatchedKernel, Watchers, lent_arguments

if TYPE_CHECKING:
    from tensormill.runtime.module import Module

_IDLE_RUN = Run()  # it serves every call that only reads it
_IDLE_ADDRESS = ctypes.addressof(_IDLE_RUN)


class _Stack(threading.local):
    """`end` is the lowest address that a thread's host functions may use, or 0 if not known."""

    def __init__(self) -> None:
        libc, self.end = ctypes.CDLL(None), 0
        if hasattr(libc, "pthread_getattr_np"):
            attributes = ctypes.create_string_buffer(256)
            low, size = ctypes.c_size_t(), ctypes.c_size_t()
            if not libc.pthread_getattr_np(ctypes.c_void_p(threading.get_ident()), attributes):
                libc.pthread_attr_getstack(attributes, ctypes.byref(low), ctypes.byref(size))
                libc.pthread_attr_destroy(attributes)
                # The rest is for kernels and for Python. A stack without a limit gets one.
                self.end = low.value + size.value - min(size.value * 3 // 4, 2**28)


_stack = _Stack()


class GraphProgram:
    """The graphs of a module. `functions` are those that `R.call_py_func` may name.

    A graph refers to its program and that to its module, and neither refers back. So they free
    their memory as soon as they are dropped, without waiting for the garbage collector.
    """

    def __init__(
        self,
        module: Module,
        functions: Mapping[str, Any] | None = None,
        device: Device | None = None,
    ) -> None:
        self.module, self.device = module, device or module.device
        self.accelerator = self.device.accelerator()
        self.description = module.code.graphs
        self.functions = {**module.pyfuncs, **(functions or {})}
        self.instrument: Instrument | None = None

    def function(self, name: str) -> GraphFunction:
        """A graph, for the caller to keep."""
        return GraphFunction(self, name)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "accelerator": None, "instrument": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, accelerator=state["device"].accelerator())

    @property
    def constants(self) -> Array:
        return self.module.frames_on(self.device).constants

    def packed_function(self, name: str) -> Any:
        """A function of the module, or of one that it imports, or else of the global registry."""
        if name != self.module.entry_name and self.module.implements_function(name, True):
            return self.module.get_function(name, query_imports=True)
        return get_global_func(name)

    def python_function(self, name: str) -> Any:
        function = self.functions.get(name) or get_global_func(name, allow_missing=True)
        if function is None:
            hint = did_you_mean(name, self.functions)
            raise InvalidValueError(
                f"cannot find the Python function {name!r}",
                hint=hint or "give it to VirtualMachine in `functions`, or register it",
            )
        return function

    def invoke(self, closure: Closure, args: Sequence[Any]) -> Any:
        with _Call(self, None) as call:
            entry = self.module.native_function(graph_abi.INVOKE, self.device)
            entry(call.address, call.box(closure), call.box(tuple(args)))
            return call.value(call.run.result)


class _Call(Boxes):
    """One call of a graph that needs boxes, or is watched."""

    def __init__(self, program: GraphProgram, clock: Clock | None) -> None:
        super().__init__(program)
        self.watchers = Watchers(clock, program.instrument)
        self.watchers.attach(self.run)
        self.run.stack_end = _stack.end
        self._guard = guarding_callbacks()

    def __enter__(self) -> Self:
        if self._guard.__enter__():
            self.run.heeds_at = time_ns() + graph_abi.HEED_NANOSECONDS
        return self

    def __exit__(self, *_: object) -> None:
        self._guard.__exit__()
        super().__exit__()

    @staticmethod
    def of(run: int) -> _Call:
        return ctypes.cast(Run.from_address(run).python, ctypes.py_object).value


class GraphFunction(PackedFunc):
    """A graph, which takes and gives tensors, shapes, numbers, tuples and any other object."""

    def __init__(self, program: GraphProgram, name: str) -> None:
        signature = program.description["functions"][name]
        self._program, self._name = program, name
        self._entry = program.module.native_function(name, program.device)
        self._params, self._result = signature["params"], signature["result"]
        self._needs_boxes = signature["needs_boxes"]
        self.param_names: list[str] = signature["names"]
        self.leaves = leaves_of(self._params)
        self.result_leaves = leaves_of(self._result)
        self._is_flat = self.leaves == self._params and all(
            leaf["as"] == Passing.TENSOR and not leaf["is_written"] for leaf in self.leaves
        )
        self._result_makers = [
            allocation.result_maker(DataType(leaf["dtype"]), leaf["ndim"], program.accelerator)
            if leaf["as"] == Passing.TENSOR
            else None
            for leaf in self.result_leaves
        ]

    def __call__(self, *args: Any) -> Any:
        try:
            return self.call(args)
        except MemoryError as error:
            raise out_of_memory(f"call {self._name!r}", error) from None

    def call(self, args: Sequence[Any], clock: Clock | None = None) -> Any:
        if (
            len(args) != len(self._params)
            and self._unbound
            and len(args) == len(self._unbound._params)
        ):
            return self._unbound.call(args, clock)
        results = self.call_flat(self.flattened(args), clock=clock)
        values = [Tensor(x.array()) if isinstance(x, allocation.Result) else x for x in results]
        return values[0] if type(self._result) is dict else _nested(self._result, iter(values))

    @cached_property
    def _unbound(self) -> GraphFunction | None:
        name, graphs = self._name + graph_abi.UNBOUND, self._program.description["functions"]
        return self._program.function(name) if name in graphs else None

    def __reduce__(self) -> tuple[Any, ...]:
        return GraphFunction, (self._program, self._name)

    def flattened(self, args: Sequence[Any]) -> Sequence[Any]:
        """A value for each leaf of the parameters."""
        if len(args) != len(self._params):
            raise InvalidTypeError(
                f"{self._name!r} takes {len(self._params)} arguments "
                f"({', '.join(self.param_names)}), but got {len(args)}"
            )
        if self._is_flat and all(type(arg) is Tensor for arg in args):
            return args
        named = zip(self._params, args, self.param_names)
        return [leaf for each in named for leaf in _prepared(*each, self._program)]

    def call_flat(
        self, args: Sequence[Any], into: Sequence[Any] = (), clock: Clock | None = None
    ) -> list[Any]:
        """A value for each leaf of the result. One that is passed as a tensor is a `Result`,
        unless `into` has an array for it.
        """
        results = [make and make() for make in self._result_makers]
        for at, array in enumerate(into):
            results[at] = results[at] if array is None or results[at] is None else array
        if not self._needs_boxes and clock is None and self._program.instrument is None:
            self._entry(_IDLE_ADDRESS, *args, *results)
            return results
        with _Call(self._program, clock) as call:
            call.arguments = args
            passed = [
                call.box(arg) if leaf["as"] in (Passing.BOX, Passing.SHAPE) else arg
                for leaf, arg in zip(self.leaves, args)
            ]
            self._entry(call.address, *passed, *(each for each in results if each is not None))
            boxed = map(call.value, call.items(call.run.result) if call.run.result else ())
            return [next(boxed) if each is None else each for each in results]

    def __repr__(self) -> str:
        return f"<PackedFunc {self._name}>"


def _nested(tree: Any, leaves: Iterator[Any]) -> Any:
    return next(leaves) if isinstance(tree, dict) else tuple(_nested(x, leaves) for x in tree)


def _prepared(param: Any, arg: Any, name: str, program: GraphProgram) -> Iterator[Any]:
    if not isinstance(param, dict):
        if not isinstance(arg, tuple | list) or len(arg) != len(param):
            given = f"of {len(arg)}" if isinstance(arg, tuple | list) else type(arg).__name__
            raise InvalidTypeError(f"{name!r} must be a tuple of {len(param)}, not {given}")
        for at, (field, value) in enumerate(zip(param, arg)):
            # A model's caches or weights come by the dozen, and as a rule need nothing done.
            is_plain = type(value) is Tensor and type(field) is dict and program.accelerator is None
            if is_plain and is_writable(value.memory):
                yield value
            else:
                yield from _prepared(field, value, f"{name}[{at}]", program)
        return
    try:
        if param["as"] == Passing.SHAPE and isinstance(arg, tuple | list):
            arg = ShapeTuple(arg)
        elif "dtype" in param and is_python_data(arg):
            arg = from_python(arg, param["dtype"])
        if program.accelerator is not None and _is_tensor(arg) and param["as"] != Passing.SCALAR:
            arg = _on_gpu(arg, param.get("is_written", False), program)
        elif param["as"] == Passing.TENSOR and _is_tensor(arg):
            if type(arg) is not Tensor and not (
                type(arg) is np.ndarray and allocation.is_dense(arg)
            ):
                arg = as_dense_tensor(arg)
            if param["is_written"] and not is_writable(memory := memory_of(arg)):
                arg = Tensor(memory.copy())
    except TVMError as error:
        error.at = f"the argument {name!r}"
        raise
    yield arg


def _is_tensor(arg: Any) -> bool:
    return isinstance(arg, np.generic) or hasattr(arg, "__dlpack__")


def _on_gpu(arg: Any, is_written: bool, program: GraphProgram) -> Tensor:
    """NumPy has no devices, so its arrays are copied over. Any other tensor must be there."""
    is_copied = isinstance(arg, np.ndarray | np.generic) and not is_written
    dense = as_dense_tensor(arg, program.accelerator if is_copied else None)
    if dense.device != program.device:
        raise InvalidValueError(
            f"the tensor must be on {program.device}, and is on {dense.device}",
            hint="copy it there with runtime.tensor(data, device)",
        )
    return Tensor(dense.memory.copy()) if is_written and not is_writable(dense.memory) else dense


def _call_python(run: int, lookup: int, callee: int, arguments: int) -> None:
    call = _Call.of(run)
    call.collect()
    function: Callable[..., Any]
    if (box := Box.from_address(callee)).holds == Holds.NAME:
        name, program = ctypes.string_at(box.payload).decode(), call.program
        find = program.python_function if lookup == Lookup.MODULE else program.packed_function
        function = find(name)
    elif callable(function := call.value(callee)):
        name = getattr(function, "__name__", type(function).__name__)
    else:
        raise InvalidTypeError(f"only a function can be called, not a {type(function).__name__}")
    args = call.value(arguments, copies_constants=lookup != Lookup.DESTINATION_PASSING)
    result = None
    if not call.watchers.skips(function, name, args):
        start = perf_counter_ns()
        result = function(*args)
        call.watchers.note(function, name, args, result, perf_counter_ns() - start)
    with located(f"the result of {name!r}"):
        call.run.result = call.box(None if lookup == Lookup.DESTINATION_PASSING else result)


def _watch_kernel(run: int, site: int, words: int, is_before: int) -> None:
    call = _Call.of(run)
    description = call.program.description
    name = description["sites"][site]
    with lent_arguments(description["kernels"][name], words, call.program.device) as args:
        call.run.skips = call.watchers.tell_of_kernel(
            WatchedKernel(name, site), bool(is_before), args
        )


register_global_func(graph_abi.CALL, _call_python)
register_global_func(graph_abi.HEED, lambda: None)
register_global_func(graph_abi.WATCH, _watch_kernel)
