"""`te.hybrid`, which TVMScript replaced."""

from tensormill.classic.absent import absent

__all__ = ["script"]

script = absent("te.hybrid.script", "write a T.prim_func, and wrap it with te.extern_primfunc")
