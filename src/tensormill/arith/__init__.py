"""TVM's face of the index arithmetic in `tir.arith`."""

from tensormill.arith.analyzer import Analyzer
from tensormill.arith.bounds import ConstIntBound, IntervalSet, ModularSet, ProofStrength
from tensormill.base.surface import publish

__getattr__, __dir__ = publish(__name__, modules="analyzer")
