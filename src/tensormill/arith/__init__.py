"""TVM's face of the index arithmetic in `tir.arith`."""

from tensormill.arith.analyzer import Analyzer
from tensormill.arith.bounds import ConstIntBound, IntervalSet, ModularSet, ProofStrength
from tensormill.base.aliases import lazy_names

__getattr__ = lazy_names(__name__)
