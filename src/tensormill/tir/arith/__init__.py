"""Reasoning about index arithmetic, as integer polynomials over atoms with ranges."""

from tensormill.tir.arith.analyzer import Analyzer
from tensormill.tir.arith.polynomial import Poly
from tensormill.tir.arith.solver import solve
