"""Modules whose Python methods, graphs and kernels call one another."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from tensormill import tir
from tensormill.base.aliases import MissingName
from tensormill.base.dtype import DataType
from tensormill.base.errors import InvalidTypeError, InvalidValueError, did_you_mean
from tensormill.base.extras import import_extra
from tensormill.base.memo import cached_property
from tensormill.base.registry import get_global_func
from tensormill.base.surface import internal
from tensormill.codegen import backend_for
from tensormill.dlight import ApplyDefaultSchedule
from tensormill.driver import graphs
from tensormill.driver.builder import build
from tensormill.ir import IRModule, substitute
from tensormill.relax import Function, StructInfo, TensorStructInfo
from tensormill.relax.matching import leaves_of
from tensormill.runtime import Device, Tensor, cpu, tensor
from tensormill.runtime.boxes import as_dense_tensor
from tensormill.runtime.container import ShapeTuple
from tensormill.runtime.ndarray import memory_of
from tensormill.runtime.vm import VirtualMachine
from tensormill.target import Target
from tensormill.tir.arith import Analyzer

__all__ = ["BasePyModule"]


@internal("called_by_graph module_of")
class BasePyModule:
    """A module, compiled. Each of its functions is an attribute.

    Python sees tensors as `tensor_format` says: "torch" or "numpy". By default that is "torch" in
    a program that has imported PyTorch. Either shares its memory with the compiled code, or is a
    copy if it cannot reach the device.
    """

    tensor_format: str | None = None

    def __init__(self, ir_mod: IRModule, device: Any = None, target: Any = None) -> None:
        if not isinstance(ir_mod, IRModule):
            raise InvalidTypeError(f"expected an IRModule, not a {type(ir_mod).__name__}")
        self.ir_mod, self.device = ir_mod, cpu() if device is None else Device(device)
        self.target = Target.from_device(self.device) if target is None else Target(target)
        self.tir_func_names = list(ir_mod.functions_of(tir.PrimFunc))
        self.relax_func_names = list(ir_mod.functions_of(Function))
        self.pyfuncs: dict[str, Callable[..., Any]] = {}
        for name in self.tir_func_names:
            vars(self)[name] = self._entry(name, self._run_kernel)
        for name in self.relax_func_names:
            vars(self)[name] = self._entry(name, self._run_graph)
        for name, func in getattr(ir_mod, "methods", {}).items():
            self.add_python_function(name, func)

    @staticmethod
    def module_of(cls: type, mod: IRModule, names: Iterable[str]) -> IRModule:
        """What `@I.ir_module` makes of a class in which `names` are Python's functions."""
        return PyIRModule(cls, mod, names)

    def add_python_function(self, name: str, func: Callable[..., Any]) -> None:
        """`func` is a method if its first parameter is `self`."""
        is_method = list(inspect.signature(func).parameters)[:1] == ["self"]
        vars(self)[name] = self.pyfuncs[name] = func.__get__(self) if is_method else func
        vars(self).pop("relax_vm", None)  # the machine is given the functions when it is made

    @cached_property
    def _executable(self) -> Any:
        return graphs.build(self.ir_mod, self.target)

    @cached_property
    def relax_vm(self) -> Any:
        """None if the module has no graph."""
        if not self.relax_func_names:
            return None
        functions = {name: functools.partial(self.called_by_graph, name) for name in self.pyfuncs}
        return VirtualMachine(self._executable, self.device, functions=functions)

    @cached_property
    def _kernels(self) -> Any:
        """Python may call the private ones too. A GPU cannot run them with no schedule."""
        named = {x: self.ir_mod[x].with_attr("global_symbol", x) for x in self.tir_func_names}
        rules = backend_for(self.target).rules if self.target.gpu else ()
        return build(ApplyDefaultSchedule(*rules, target=self.target)(IRModule(named)), self.target)

    @staticmethod
    def _entry(name: str, run: Callable[..., Any]) -> Callable[..., Any]:
        entry: Any = functools.partial(run, name)
        entry.__name__ = name
        return entry

    def _run_kernel(self, name: str, /, *args: Any) -> Any:
        return self._kernels[name](*_each(args, _detached))

    def _run_graph(self, name: str, /, *args: Any, **named: Any) -> Any:
        func = self.ir_mod[name]
        rest = [param.name_hint for param in func.params[len(args) :]]
        if named and set(named) != set(rest):
            raise InvalidTypeError(f"{name!r} still needs {rest}, but is given {list(named)}")
        given = (*args, *(named[key] for key in rest if named))
        symbol = func.attrs.get("global_symbol", name)
        return self._for_python(self.relax_vm[symbol](*_each(given, self._for_graph)))

    def _for_graph(self, value: Any) -> Any:
        """A GPU's graph copies NumPy's arrays over, so PyTorch's on the CPU go as those."""
        is_copied = self.device.type != "cpu" and getattr(value, "is_cpu", False)
        return memory_of(_detached(value)) if is_copied else _detached(value)

    def called_by_graph(self, name: str, /, *args: Any) -> Any:
        return _each(self.pyfuncs[name](*self._for_python(args)), _detached)

    def _for_python(self, value: Any) -> Any:
        kind = self.tensor_format or ("torch" if "torch" in sys.modules else "numpy")
        if kind not in ("torch", "numpy"):
            raise InvalidValueError(f'tensor_format is "torch" or "numpy", not {kind!r}')
        convert = np.asarray
        if kind == "torch":
            convert = import_extra("torch", 'tensor_format="torch"').from_dlpack
        reached = ("cpu", "cuda", "rocm") if kind == "torch" else ("cpu",)

        def shown(leaf: Any) -> Any:
            if not isinstance(leaf, Tensor):
                return leaf
            return convert(leaf if leaf.device.type in reached else leaf.copyto(cpu()))

        return _each(value, shown)

    # TVM's own examples call these two, private though they look.
    _convert_tvm_to_pytorch = _for_python

    def _convert_pytorch_to_tvm(self, tensors: Any) -> Any:
        inputs = self._inputs(tensors)
        return inputs if isinstance(tensors, list | tuple) else inputs[0]

    def _inputs(self, args: Any) -> list[Any]:
        given = map(_detached, args if isinstance(args, list | tuple) else [args])
        place = self.device.accelerator()
        return [as_dense_tensor(arg, place) if hasattr(arg, "__dlpack__") else arg for arg in given]

    def call_tir(self, tir_func: Any, args: Any, out_sinfo: Any) -> Any:
        """Call a kernel, or the one of that name, with `args` and then new tensors for results."""
        name = getattr(tir_func, "name_hint", None) or getattr(tir_func, "__name__", tir_func)
        if name not in self.tir_func_names:
            hint = did_you_mean(str(name), self.tir_func_names)
            raise InvalidValueError(f"the module has no kernel {name!r}", hint=hint)
        inputs = self._inputs(args)
        shapes = _result_shapes(self.ir_mod[name], inputs)
        return self._call_into(self._kernels[name], inputs, out_sinfo, shapes)

    def call_dps_packed(self, func_name: str, args: Any, out_sinfo: Any) -> Any:
        """The same for a registered function. As in TVM, a method of that name is just called."""
        if callable(method := getattr(self, func_name, None)):
            if func_name in self.tir_func_names:
                return self.call_tir(func_name, args, out_sinfo)
            return method(*args) if isinstance(args, list | tuple) else method(args)
        return self._call_into(get_global_func(func_name), self._inputs(args), out_sinfo, [])

    def call_py_func(self, func_name: str, args: Sequence[Any]) -> Any:
        if func_name not in self.pyfuncs:
            hint = did_you_mean(func_name, self.pyfuncs)
            raise InvalidValueError(f"the Python function {func_name!r} is not found", hint=hint)
        return self.pyfuncs[func_name](*args)

    def _call_into(self, func: Any, inputs: list[Any], out_sinfo: Any, shapes: list[Any]) -> Any:
        outputs = []
        for position, info in enumerate(_result_infos(out_sinfo)):
            known = shapes[position] if position < len(shapes) else None
            shape = info.static_shape if info.static_shape is not None else known
            zeros = np.zeros(shape or _like_an_input(info, inputs), DataType(info.dtype).numpy)
            outputs.append(tensor(zeros, self.device))
        func(*inputs, *outputs)
        return self._for_python(outputs[0] if len(outputs) == 1 else outputs)

    def get_function(self, name: str) -> Any:
        return vars(self)[name] if name in self.pyfuncs or name in self.ir_mod else None

    def list_functions(self) -> dict[str, list[str]]:
        return {"tir": self.tir_func_names, "relax": self.relax_func_names, "extern": []}

    def __getitem__(self, key: Any) -> Any:
        return self.ir_mod[key]

    def __getattr__(self, name: str) -> Any:
        """`script`, `functions` and the like are the IRModule's."""
        if name.startswith("_") or not hasattr(vars(self).get("ir_mod"), name):
            hint = did_you_mean(name, vars(self))
            raise MissingName(f"{type(self).__name__} has no {name!r}", hint=hint)
        return getattr(self.ir_mod, name)


class PyIRModule(IRModule):
    """An IRModule that remembers its class. Calling it compiles it, and gives an instance."""

    def __init__(self, cls: type, mod: IRModule, names: Iterable[str]) -> None:
        super().__init__(mod.functions, mod.attrs)
        is_runnable = issubclass(cls, BasePyModule)
        self._class = cls if is_runnable else type(cls.__name__, (cls, BasePyModule), {})
        self.__name__, self.ir_module = cls.__name__, self
        self.methods = {name: getattr(cls, name) for name in names}
        # For a machine that is made from this module, where there is no instance of the user's.
        self.pyfuncs = {name: functools.partial(self._call_python, name) for name in self.methods}

    def __call__(self, device: Any = None, target: Any = None) -> Any:
        instance = self._class(self, device, target)
        instance.relax_vm  # noqa: B018, so that a graph which cannot be built fails here
        return instance

    @cached_property
    def _instance(self) -> Any:
        return self._class(self, None, None)

    def _call_python(self, name: str, /, *args: Any) -> Any:
        return self._instance.called_by_graph(name, *args)


def _each(value: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, list | tuple) and not isinstance(value, ShapeTuple):
        return [_each(field, change) for field in value]
    return change(value)


def _detached(value: Any) -> Any:
    """PyTorch lends no tensor that records gradients."""
    return value.detach() if hasattr(value, "detach") else value


def _result_infos(out_sinfo: Any) -> list[Any]:
    """As in TVM, a bare shape stands for a tensor of float32."""
    infos: list[Any] = []
    for each in out_sinfo if isinstance(out_sinfo, list) else [out_sinfo]:
        is_shape = isinstance(each, list | tuple) and all(hasattr(n, "__index__") for n in each)
        infos += [TensorStructInfo(each)] if is_shape else leaves_of(StructInfo.coerce(each))
    for info in infos:
        if not (isinstance(info, TensorStructInfo) and info.is_known):
            raise InvalidTypeError(f"out_sinfo must give a shape and a dtype, and {info} does not")
    return infos


def _result_shapes(kernel: tir.PrimFunc, inputs: Sequence[Any]) -> list[tuple[int, ...] | None]:
    """The shape of each parameter after `inputs`, where those determine it."""
    sizes = {}
    for param, given in zip(kernel.params, inputs):
        buffer = kernel.buffer_map.get(param)
        pairs = zip(buffer.shape, getattr(given, "shape", ())) if buffer else [(param, given)]
        known = ((n, size) for n, size in pairs if isinstance(n, tir.Var) and type(size) is int)
        sizes.update({n: tir.const(size, n.dtype) for n, size in known})
    shapes: list[Any] = []
    for param in kernel.params[len(inputs) :]:
        extents = getattr(kernel.buffer_map.get(param), "shape", ())
        shape = [tir.op.const_int(Analyzer().simplify(substitute(n, sizes))) for n in extents]
        shapes.append(None if None in shape else tuple(shape))
    return shapes


def _like_an_input(info: TensorStructInfo, inputs: Sequence[Any]) -> tuple[int, ...]:
    """TVM's rule: an open dimension is that of the first input of the same rank."""
    sizes = [tir.op.const_int(extent) for extent in info.shape]
    alike = [x.shape for x in inputs if isinstance(x, Tensor) and x.ndim == info.ndim]
    is_named = all(isinstance(extent, tir.Var | tir.IntImm) for extent in info.shape)
    if None in sizes and not (alike and is_named):
        raise InvalidValueError(
            f"the arguments do not give the shape of {info}", hint="use numbers"
        )
    return tuple(alike[0][axis] if size is None else size for axis, size in enumerate(sizes))
