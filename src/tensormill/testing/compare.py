"""Assertions on arrays and on expressions."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensormill.arith import Analyzer


def assert_allclose(
    actual: Any, desired: Any, rtol: float = 1e-7, atol: float = 1e-7, verbose: bool = True
) -> None:
    """NumPy's check, but the shapes must be equal and not just broadcast."""
    actual, desired = np.asanyarray(actual), np.asanyarray(desired)
    if actual.shape != desired.shape:
        raise AssertionError(f"the shapes differ: {actual.shape} is not {desired.shape}")
    np.testing.assert_allclose(actual, desired, rtol=rtol, atol=atol, verbose=verbose)


def assert_prim_expr_equal(lhs: Any, rhs: Any) -> None:
    if not Analyzer().can_prove_equal(lhs, rhs):
        raise AssertionError(f"cannot show that {lhs} equals {rhs}")
