"""Questions about graphs."""

from tensormill.base.surface import publish
from tensormill.relax.analysis.calls import (
    computable_at_compile_time,
    contains_impure_call,
    detect_recursion,
)
from tensormill.relax.analysis.struct_infos import (
    BaseCheckResult,
    derive_call_ret_struct_info,
    erase_to_well_defined,
    struct_info_base_check,
    struct_info_lca,
)
from tensormill.relax.analysis.variables import (
    all_global_vars,
    all_vars,
    bound_vars,
    definable_tir_vars_in_struct_info,
    defined_symbolic_vars,
    free_symbolic_vars,
    free_vars,
    get_var2val,
    name_to_binding,
    post_order_visit,
    tir_vars_in_struct_info,
    udchain,
)
from tensormill.relax.analysis.verifier import require_well_formed, well_formed

__getattr__, __dir__ = publish(__name__)
