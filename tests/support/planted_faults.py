"""Passes that are wrong on purpose."""

from tensormill.tir.transform import prim_func_pass

from tensormill import relax, tir
from tensormill.ir import rewrite, rule
from tensormill.ir.transform import PassContext


def faulty_kernel(word, change=lambda value: value + tir.const(1, value.dtype)):
    """A context in which each kernel with `word` in its name stores changed results."""

    @prim_func_pass(opt_level=0)
    def spoil(func, mod, ctx):
        @rule
        def store(stmt: tir.BufferStore):
            is_result = stmt.buffer is func.buffers[-1]
            return stmt.replace(value=change(stmt.value)) if is_result else None

        return rewrite(func, [store]) if any(word in name for name in mod) else func

    return PassContext(config={"tir.add_lower_pass": [(0, spoil)]})


def faulty_graph(node, change=lambda call: call * relax.const(1.25, call.struct_info.dtype)):
    """A graph pass that changes each call that comes from the node of this name."""

    @relax.expr_functor.mutator
    class Spoiler(relax.PyExprMutator):
        def visit_call_(self, call):
            call = self.builder_.normalize(self.visit_expr_post_order(call))
            return change(call) if repr(node) in str(call.span) else call

    @relax.transform.function_pass(opt_level=0)
    def spoil(func, mod, ctx):
        return Spoiler(mod).visit_expr(func)

    return spoil
