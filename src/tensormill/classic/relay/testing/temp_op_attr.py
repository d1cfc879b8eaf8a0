"""An attribute of an operator for the length of a `with`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tensormill.ir import Op

__all__ = ["TempOpAttr"]


@contextmanager
def TempOpAttr(op_name: str, attr_key: str, attr_value: Any) -> Iterator[None]:
    op = Op.get(op_name)
    older = op.get_attr(attr_key)
    op.reset_attr(attr_key)
    op.set_attr(attr_key, attr_value)
    try:
        yield
    finally:
        op.reset_attr(attr_key)
        if older is not None:
            op.set_attr(attr_key, older)
