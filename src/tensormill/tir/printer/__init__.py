"""How TensorIR prints as TVMScript.

A function or a module parses back structurally equal. So each node takes its short form only where
the parser would rebuild exactly that node from it, and an explicit form otherwise.
"""

from tensormill.tir.printer.functions import declare_shape_vars
