"""What the compiler did to a model: a report in one page of HTML, and drawings of graphs."""

from tensormill.explain.drawing import Drawing, draw_graph
from tensormill.explain.explaining import explain_model
from tensormill.explain.kernels import KernelReport
from tensormill.explain.report import Report

__all__ = ["Drawing", "KernelReport", "Report", "draw_graph", "explain_model"]
