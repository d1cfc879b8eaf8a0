"""Back ends: they translate lowered functions, and decide nothing."""

from tensormill.codegen.backends import Backend, backend_for, native_code
