"""The packed functions of TVM's virtual machine that a script may call by name."""

from __future__ import annotations

from tensormill.base.errors import InvalidValueError
from tensormill.base.registry import register_global_func
from tensormill.runtime.container import ShapeTuple
from tensormill.runtime.ndarray import Tensor


def _reshape(data: Tensor, shape: ShapeTuple) -> Tensor:
    try:
        return Tensor(data.memory.reshape(shape).copy())
    except ValueError:
        raise InvalidValueError(f"cannot reshape {list(data.shape)} to {shape}") from None


register_global_func("vm.builtin.copy", lambda value: value)  # of a reference, as in TVM
register_global_func("vm.builtin.null_value", lambda: None)
register_global_func("vm.builtin.reshape", _reshape)
register_global_func("vm.builtin.shape_of", lambda data: ShapeTuple(data.shape))
register_global_func("vm.builtin.tensor_to_shape", lambda data: ShapeTuple(data.numpy().tolist()))
register_global_func("vm.builtin.make_tuple", lambda *fields: fields)
register_global_func("vm.builtin.tuple_getitem", lambda fields, index: fields[index])
