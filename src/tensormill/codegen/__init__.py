"""Back ends: they translate lowered functions, and decide nothing."""

from tensormill.base.surface import publish
from tensormill.codegen.backends import Backend, CBackend, LLVMBackend, backend_for
from tensormill.codegen.c import C, Dialect
from tensormill.codegen.native import native_code
from tensormill.codegen.object_code import ObjectCode
from tensormill.target import register_backend

__getattr__, __dir__ = publish(__name__, internal="ObjectCode backend_for native_code")
