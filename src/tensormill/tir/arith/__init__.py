"""Reasoning about index arithmetic, as integer polynomials over atoms with ranges."""

from tensormill.base.aliases import lazy_names
from tensormill.tir.arith.analyzer import Analyzer
from tensormill.tir.arith.polynomial import Poly
from tensormill.tir.arith.solver import solve

__getattr__ = lazy_names(__name__)
