"""What the compiler did to a model: a report in one page of HTML, and drawings of graphs."""

from tensormill.base.surface import publish
from tensormill.explain.drawing import Drawing, draw_graph
from tensormill.explain.explaining import explain_model
from tensormill.explain.kernels import KernelReport
from tensormill.explain.report import Report

__getattr__, __dir__ = publish(__name__)
