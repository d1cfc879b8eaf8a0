"""The LLVM back end, for CPUs."""

from tensormill.codegen.llvm.machine import assembly, object_code, standalone, support_object
from tensormill.codegen.llvm.module import module_text, symbol_of
