"""The emitter of the C family of languages, and the back end for C itself."""

from tensormill.codegen.c.compiler import assembly, object_code, standalone
from tensormill.codegen.c.dialect import C, Dialect
from tensormill.codegen.c.module import module_text, symbol_of
