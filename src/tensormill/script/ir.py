"""The `I` of a script: modules."""

from tensormill.base.aliases import lazy_names
from tensormill.ir import GlobalVar
from tensormill.script.ir_builder.base import meta_var
from tensormill.script.ir_builder.ir import module_attrs
from tensormill.script.parser.modules import ir_module

__all__ = ["GlobalVar", "ir_module", "meta_var", "module_attrs"]
__getattr__ = lazy_names(__name__)
